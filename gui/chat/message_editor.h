// Stands in for a message of the chat while it is edited.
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

    // The text stays while it cannot be sent.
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
