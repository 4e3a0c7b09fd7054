#include "widgets/code_label.h"

#include "widgets/theme.h"

#include <QRegularExpression>
#include <QTextCursor>
#include <QWheelEvent>
#include <QtMath>

#include <memory>
#include <utility>

namespace kvscope {

CodeLabel::CodeLabel(const char* look, const char* name) {
    setObjectName(name);
    setProperty("look", look);
    setProperty("isLabel", true);
    setReadOnly(true);
    setUndoRedoEnabled(false);
    setTextInteractionFlags(Qt::TextSelectableByMouse);
    setFocusPolicy(Qt::ClickFocus);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    document()->setDocumentMargin(0);
    QSizePolicy policy(QSizePolicy::Preferred, QSizePolicy::Preferred);
    policy.setHeightForWidth(true);
    setSizePolicy(policy);
}

void CodeLabel::setMessage(const QString& message) {
    if (std::exchange(message_, message) != message) {  // the same message keeps the user's selection
        fill();
    }
    setVisible(!message.isEmpty());
}

// A backtick that has no partner on its line stays in the text.
void CodeLabel::fill() {
    static const QRegularExpression codeSpan("`([^`\n]+)`");
    QTextCharFormat code;
    code.setFont(codeFont(font()));
    document()->clear();
    QTextCursor cursor(document());
    qsizetype shown = 0;
    for (const QRegularExpressionMatch& span : codeSpan.globalMatch(message_)) {
        cursor.insertText(message_.mid(shown, span.capturedStart() - shown), {});
        cursor.insertText(span.captured(1), code);
        shown = span.capturedEnd();
    }
    cursor.insertText(message_.mid(shown), {});
    moveCursor(QTextCursor::Start);
    updateGeometry();
}

int CodeLabel::heightForWidth(int width) const {
    const std::unique_ptr<QTextDocument> trial(document()->clone());
    trial->setTextWidth(width);
    return qCeil(trial->size().height());
}

QSize CodeLabel::sizeHint() const {
    return minimumSizeHint();
}

QSize CodeLabel::minimumSizeHint() const {
    return {1, fontMetrics().height()};
}

void CodeLabel::changeEvent(QEvent* event) {
    QTextEdit::changeEvent(event);
    if (event->type() == QEvent::FontChange) {
        fill();
    }
}

// QTextEdit would zoom on Ctrl and the wheel.
void CodeLabel::wheelEvent(QWheelEvent* event) {
    event->ignore();
}

}  // namespace kvscope
