// The editor that replaces a chat message on screen while the message is being edited.
#pragma once

#include <QFrame>

class QPushButton;

namespace kvscope {

class MessageField;

class MessageEditor : public QFrame {
    Q_OBJECT

public:
    explicit MessageEditor(QWidget* parent);

    void open(const QString& text, bool isQuestion);
    QString text() const;

    // Sets whether the edit can be submitted. The text is kept while it cannot.
    void setAllowed(bool isAllowed);

Q_SIGNALS:
    void textChanged();
    void accepted();
    void cancelled();
    void heightWanted();

protected:
    bool event(QEvent* event) override;

private:
    void refresh();

    MessageField* box_;
    QPushButton* accept_;
    bool isAllowed_ = true;
};

}  // namespace kvscope
