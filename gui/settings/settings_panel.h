// The settings panel. A chat's settings apply to the next answer, and the engine's apply when the model is reloaded.
#pragma once

#include "common/background_job.h"
#include "protocol/option_table.h"

#include <QWidget>

class QFormLayout;
class QLabel;
class QLineEdit;
class QPlainTextEdit;

namespace kvscope {

class AnswerSettings;
class ModelState;

class SettingsPanel : public QWidget {
public:
    SettingsPanel(ModelState& modelState, AnswerSettings& answerSettings);

protected:
    void showEvent(QShowEvent* event) override;

private:
    void addChatSection();
    void addEngineSection();
    void addFooter();
    void addHeading(const QString& text);
    void addOption(const Option& option, const OptionValues& values);
    void addBrowseAction(QLineEdit* field, const QString& title, bool isFolder);
    QPlainTextEdit* addTextBox(const QString& label, const QString& placeholder, int lines);

    QLineEdit* lineOf(const std::string& flag) const;  // null unless the option has a single-line field
    OptionValues typedOptions(bool forSampling) const;
    void showDefaults();
    void showAdapter();
    void showChatSettings();
    void applyChatSettings();
    void applyEngineOptions();

    ModelState& modelState_;
    AnswerSettings& answerSettings_;
    QFormLayout* form_;
    QFormLayout* footer_;  // stays in view while the form scrolls

    std::map<std::string, QWidget*> fields_;  // keyed by the option's flag
    QPlainTextEdit* systemPrompt_ = nullptr;
    QLabel* chatProblem_ = nullptr;
    QString shownAdapter_;  // the adapter that was last shown, so that text being typed is left alone
    QLabel* engineProblem_ = nullptr;
    bool hasListedGpus_ = false;
    BackgroundJob gpuListing_;
};

}  // namespace kvscope
