#include "chat/text_marks.h"

#include "widgets/theme.h"

#include <QPainter>

#include <cmath>

namespace kvscope {

void paintMark(QPainter& painter, const QRectF& area, MarkLayer::Shape shape, const QColor& color) {
    const QRectF whole(QPointF(std::round(area.left()), std::round(area.top())),
                       QPointF(std::round(area.right()), std::round(area.bottom())));
    painter.fillRect(shape == MarkLayer::Shape::Underline ? whole.adjusted(0, whole.height() - 3, 0, 0) : whole, color);
    if (shape == MarkLayer::Shape::Frame) {
        painter.setPen(theme().accent);
        painter.setBrush(Qt::NoBrush);
        painter.drawRect(whole.adjusted(0.5, 0.5, -0.5, -0.5));
    }
}

QColor colorOf(MarginMark::Kind kind) {
    return kind == MarginMark::Kind::Dropped ? theme().warning : theme().muted;
}

void paintMarginBar(QPainter& painter, const QRectF& area, MarginMark::Kind kind) {
    const QColor color = colorOf(kind);
    if (kind == MarginMark::Kind::Dropped) {
        painter.fillRect(area, color);
        return;
    }
    constexpr int period = 7;
    for (int top = static_cast<int>(std::floor(area.top() / period)) * period; top < area.bottom(); top += period) {
        painter.fillRect(QRectF(area.left(), top, area.width(), 4) & area, color);
    }
}

}  // namespace kvscope
