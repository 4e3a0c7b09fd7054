#include "chat/message_editor.h"

#include "chat/message_field.h"
#include "widgets/widgets.h"

#include <QKeyEvent>
#include <QLabel>
#include <QPushButton>

namespace kvscope {

MessageEditor::MessageEditor(QWidget* parent)
    : QFrame(parent), box_(new MessageField("editedMessage", 12)),
      accept_(makeButton("acceptEdit", "Send", "primary")) {
    setObjectName("messageEditor");
    setCursor(Qt::ArrowCursor);
    setAttribute(Qt::WA_NoMousePropagation);
    setFocusProxy(box_);
    box_->setAccessibleName("Edited message");
    QPushButton* cancel = makeButton("cancelEdit", "Cancel");
    cancel->setToolTip("Leave the message as it was (Esc)");
    QLabel* hint = makeWrappingLabel("The old message stays as another branch.", "muted");
    hint->setFont(scaledFont(font(), 0.92));

    auto* buttons = makeRow(nullptr, {.margins = {4, 0, 0, 0}, .spacing = 8}, {{hint, 1}, cancel, accept_});
    makeColumn(this, {.margins = {8, 7, 8, 8}, .spacing = 2}, {box_, buttons});

    connect(box_, &MessageField::textChanged, this, &MessageEditor::refresh);
    connect(box_, &MessageField::textChanged, this, &MessageEditor::textChanged);
    connect(box_, &MessageField::submitted, accept_, &QPushButton::click);
    connect(accept_, &QPushButton::clicked, this, &MessageEditor::accepted);
    connect(cancel, &QPushButton::clicked, this, &MessageEditor::cancelled);
    hide();
}

void MessageEditor::open(const QString& text, bool isQuestion) {
    accept_->setText(isQuestion ? "Send" : "Save");
    show();
    box_->setText(text);
    box_->setFocus();
}

QString MessageEditor::text() const {
    return box_->text();
}

void MessageEditor::setAllowed(bool isAllowed) {
    isAllowed_ = isAllowed;
    refresh();
}

void MessageEditor::refresh() {
    accept_->setEnabled(isAllowed_ && !box_->isBlank());
    accept_->setToolTip(isAllowed_ ? "Use this text (Enter)" : "This needs a model that is loaded and not busy");
}

// Esc propagates here from the field. It must not reach the window, where it would stop an answer.
bool MessageEditor::event(QEvent* event) {
    if (event->type() == QEvent::ShortcutOverride || event->type() == QEvent::KeyPress) {
        const int key = static_cast<QKeyEvent*>(event)->key();
        if (key == Qt::Key_Escape) {
            event->accept();
            if (event->type() == QEvent::KeyPress && !box_->isComposing()) {
                Q_EMIT cancelled();
            }
            return true;
        }
    }
    const bool isHandled = QFrame::event(event);
    if (event->type() == QEvent::LayoutRequest) {
        Q_EMIT heightWanted();
    }
    return isHandled;
}

}  // namespace kvscope
