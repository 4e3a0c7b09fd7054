// The sign that marks a cache miss, in the table of requests and on a request's card.
#pragma once

#include "widgets/theme.h"

#include <QPainter>

#include <array>

namespace kvscope {

inline constexpr int missSignSize = 14;

inline void paintMissSign(QPainter& painter, QPoint corner) {
    constexpr std::array triangle{QPointF(7, 2), QPointF(12.8, 12), QPointF(1.2, 12)};
    painter.save();
    painter.translate(corner);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(QPen(theme().warning, 1.6, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
    painter.setBrush(theme().warning);
    painter.drawPolygon(triangle.data(), triangle.size());
    painter.setPen(QPen(theme().surface, 1.6, Qt::SolidLine, Qt::RoundCap));
    painter.drawLine(QLineF(7, 5.2, 7, 8));
    painter.drawPoint(QPointF(7, 10.6));
    painter.restore();
}

}  // namespace kvscope
