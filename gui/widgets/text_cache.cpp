#include "widgets/text_cache.h"

#include <QPainter>

namespace kvscope {

void TextCache::setFont(const QFont& font) {
    if (font != font_) {
        font_ = font;
        texts_.clear();
    }
}

QStaticText TextCache::shaped(const QString& text) {
    if (const auto found = texts_.constFind(text); found != texts_.constEnd()) {
        return *found;
    }
    constexpr qsizetype mostTexts = 2048;
    if (texts_.size() == mostTexts) {
        texts_.clear();
    }
    QStaticText made(text);
    made.setTextFormat(Qt::PlainText);
    made.prepare({}, font_);
    return *texts_.insert(text, made);
}

void TextCache::draw(QPainter& painter, const QRectF& area, Qt::Alignment alignment, const QString& text) {
    const QStaticText line = shaped(text);
    const double left = alignment.testFlag(Qt::AlignRight) ? area.right() - line.size().width() : area.left();
    if (painter.font() != font_) {
        painter.setFont(font_);
    }
    painter.drawStaticText(QPointF(left, area.center().y() - line.size().height() / 2), line);
}

}  // namespace kvscope
