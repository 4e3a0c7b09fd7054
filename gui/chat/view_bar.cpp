#include "chat/view_bar.h"

#include "chat/chat_overlay.h"
#include "widgets/layouts.h"
#include "widgets/widgets.h"

#include <QPushButton>

namespace kvscope {

ViewBar::ViewBar(ChatOverlay& overlay)
    : chat_(makeSegment("showChat", "Chat")), raw_(makeSegment("showRaw", "Raw tokens")), tint_(new Switch("tint")) {
    chat_->setChecked(true);
    chat_->setToolTip("The conversation as text (Ctrl+Shift+R)");
    raw_->setToolTip("The exact tokens of the inspected answer and its prompt, with plain completion (Ctrl+Shift+R)");
    tint_->setText("Tint by probability");
    tint_->setToolTip("Colour each token by how little the model expected it (Ctrl+T)");
    makeRow(this, {.margins = {0, 6, 0, 4}, .spacing = 2}, {chat_, raw_, spareRoom, tint_});
    connect(raw_, &QPushButton::toggled, this, &ViewBar::viewChanged);
    connect(tint_, &Switch::toggled, &overlay, &ChatOverlay::setTints);
}

bool ViewBar::showsRaw() const {
    return raw_->isChecked();
}

void ViewBar::toggleRaw() {
    (showsRaw() ? chat_ : raw_)->setChecked(true);
}

void ViewBar::toggleTint() {
    tint_->toggle();
}

}  // namespace kvscope
