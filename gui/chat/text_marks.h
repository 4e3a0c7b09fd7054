// The marks that the chat draws on and beside its text to annotate tokens.
#pragma once

#include <QColor>
#include <QRectF>
#include <QString>

#include <vector>

class QPainter;

namespace kvscope {

// Colours some bytes of a turn's text.
struct ByteMark {
    int begin = 0;
    int end = 0;
    QColor color;
};

struct MarkLayer {
    enum class Shape { Fill, Underline, Frame };

    Shape shape = Shape::Fill;
    std::vector<ByteMark> marks;  // in order, and none overlaps another
};

// A bar beside the text from the start of one turn up to a byte of another.
struct MarginMark {
    enum class Kind { LeftWindow, Dropped };

    Kind kind = Kind::LeftWindow;
    int firstTurn = 0;
    int lastTurn = 0;
    int endByte = 0;
    QString explanation;

    bool operator==(const MarginMark&) const = default;
};

void paintMark(QPainter& painter, const QRectF& area, MarkLayer::Shape shape, const QColor& color);

// Draws dashes for text that has left the window, and a solid line for text that was dropped. The dashes are counted
// from y = 0.
void paintMarginBar(QPainter& painter, const QRectF& area, MarginMark::Kind kind);
QColor colorOf(MarginMark::Kind kind);

}  // namespace kvscope
