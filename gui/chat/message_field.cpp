#include "chat/message_field.h"

#include <QAbstractTextDocumentLayout>
#include <QKeyEvent>
#include <QTextBlock>

#include <algorithm>

namespace kvscope {

MessageField::MessageField(const char* name, int mostLines, const QString& hint) : mostLines_(mostLines), hint_(hint) {
    setPlaceholderText(hint);
    setObjectName(name);
    setFont(scaledFont(font(), 1.08));
    setTabChangesFocus(true);
    setAcceptDrops(false);  // the window handles dropped folders
    connect(document()->documentLayout(), &QAbstractTextDocumentLayout::documentSizeChanged, this,
            &MessageField::fitText);
    fitText();
}

void MessageField::setText(const QString& text) {
    setPlainText(text);
    moveCursor(QTextCursor::End);
}

bool MessageField::isComposing() const {
    return !textCursor().block().layout()->preeditAreaText().isEmpty();
}

void MessageField::fitText() {
    const int lines = std::clamp(qRound(document()->size().height()), 1, mostLines_);  // the height is in lines
    setFixedHeight(lines * (fontMetrics().lineSpacing() + 1) + qRound(2 * document()->documentMargin()) + 2);
}

void MessageField::keyPressEvent(QKeyEvent* event) {
    if (event->key() != Qt::Key_Return && event->key() != Qt::Key_Enter) {
        QPlainTextEdit::keyPressEvent(event);
    } else if (isComposing()) {
        event->accept();  // the key belongs to the input method
    } else if (event->modifiers().testFlag(Qt::ShiftModifier)) {
        insertPlainText("\n");
        ensureCursorVisible();
    } else {
        Q_EMIT submitted(event->modifiers());
    }
}

void MessageField::inputMethodEvent(QInputMethodEvent* event) {
    QPlainTextEdit::inputMethodEvent(event);
    setPlaceholderText(isComposing() ? QString() : hint_);  // Qt would draw the composed text over the hint
}

}  // namespace kvscope
