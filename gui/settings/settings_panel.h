// The settings: those of the chat apply to the next answer, and those of the engine by reloading the model.
#pragma once

#include "common/background_job.h"

#include <QWidget>

class QComboBox;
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
    void addRow(const char* name, const QString& label, const QString& meaning, QWidget* field);
    QLineEdit* addField(const char* name, const QString& label, const QString& meaning);
    QLineEdit* addPathField(const char* name, const QString& label, const QString& meaning, bool isFolder);
    QPlainTextEdit* addTextBox(const char* name, const QString& label, const QString& placeholder, int lines);

    void showDefaults();
    void showAdapter();
    void showChatSettings();
    void applyChatSettings();
    void applyEngineOptions();

    ModelState& modelState_;
    AnswerSettings& answerSettings_;
    QFormLayout* form_;
    QFormLayout* footer_;  // stays in view while the form scrolls

    QPlainTextEdit* systemPrompt_ = nullptr;
    QLineEdit* temperature_ = nullptr;
    QLineEdit* topK_ = nullptr;
    QLineEdit* topP_ = nullptr;
    QLineEdit* minP_ = nullptr;
    QLineEdit* repeatPenalty_ = nullptr;
    QLineEdit* seed_ = nullptr;
    QLineEdit* maxTokens_ = nullptr;
    QLabel* chatProblem_ = nullptr;

    QComboBox* device_ = nullptr;
    QLineEdit* split_ = nullptr;
    QLineEdit* cublasFolder_ = nullptr;
    QLineEdit* adapter_ = nullptr;
    QString shownAdapter_;  // the adapter that the model last had, so that text being typed is left alone
    QLineEdit* threads_ = nullptr;
    QLineEdit* contextTokens_ = nullptr;
    QLineEdit* chunkTokens_ = nullptr;
    QLineEdit* parallel_ = nullptr;
    QLineEdit* cacheTokens_ = nullptr;
    QComboBox* cache_ = nullptr;
    QComboBox* onFull_ = nullptr;
    QLineEdit* templateFile_ = nullptr;
    QPlainTextEdit* templateVariables_ = nullptr;
    QLabel* engineProblem_ = nullptr;
    bool hasListedGpus_ = false;
    BackgroundJob gpuListing_;
};

}  // namespace kvscope
