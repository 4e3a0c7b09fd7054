// Where the user writes the JSON Schema or regular expression that answers must match, and sees what is wrong with it.
#pragma once

#include "common/background_job.h"
#include "grammar/constraint_check.h"

#include <QFrame>
#include <QTimer>

class QLabel;
class QListWidget;
class QPlainTextEdit;
class QPushButton;

namespace kvscope {

class AnswerSettings;
class Selection;

class ConstraintEditor : public QFrame {
    Q_OBJECT

public:
    ConstraintEditor(AnswerSettings& settings, const Selection& selection);

    // This button names the constraint in force, and shows or hides the editor. The message box takes ownership of it.
    QPushButton* toggle() const { return toggle_; }

Q_SIGNALS:
    void closed();

protected:
    void changeEvent(QEvent* event) override;

private:
    QLayout* makeHeader();
    QPlainTextEdit* makeTextBox(const char* name, const QString& placeholder);
    QPlainTextEdit* textBox() const { return kind_ == Constraint::Kind::Regex ? regex_ : schema_; }

    void setOpen(bool isOpen);
    void showConstraint();
    void setKind(std::optional<Constraint::Kind> kind);
    void replaceText(const QString& text);
    void openFile(const QString& file);
    void apply();
    void check();
    void showCheck(const ConstraintCheck& result);
    void showStatus(const QString& text, const char* look);

    AnswerSettings& settings_;
    std::optional<Constraint::Kind> kind_;
    QPushButton* toggle_;
    QPushButton* examples_;
    QPushButton* open_;
    QPlainTextEdit* schema_;  // each kind of constraint keeps its own text and undo history
    QPlainTextEdit* regex_;
    QLabel* status_;
    QListWidget* problems_;
    QTimer pause_;
    BackgroundJob checking_;
    BackgroundJob reading_;
};

}  // namespace kvscope
