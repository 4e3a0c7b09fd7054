// A field for a message, as tall as its text. Enter submits it, unless an input method is composing.
#pragma once

#include "widgets/widgets.h"

#include <QPlainTextEdit>

namespace kvscope {

class MessageField : public QPlainTextEdit {
    Q_OBJECT

public:
    // `hint` is shown while the field is empty, unless an input method is composing.
    MessageField(const char* name, int mostLines, const QString& hint = {});

    QString text() const { return typedText(*this); }
    void setText(const QString& text);
    bool isBlank() const { return text().trimmed().isEmpty(); }
    bool isComposing() const;

Q_SIGNALS:
    void submitted(Qt::KeyboardModifiers modifiers);

protected:
    void keyPressEvent(QKeyEvent* event) override;
    void inputMethodEvent(QInputMethodEvent* event) override;

private:
    void fitText();

    int mostLines_;
    QString hint_;
};

}  // namespace kvscope
