// The part of turn_layout.h that paints.
#include "chat/turn_layout.h"
#include "widgets/theme.h"

#include <QFontMetricsF>
#include <QPainter>

#include <algorithm>

namespace kvscope {
namespace {

const ByteMark* markOverByte(const MarkLayer& layer, int byte) {
    const auto found = std::ranges::upper_bound(layer.marks, byte, {}, &ByteMark::end);
    return found != layer.marks.end() && found->begin <= byte ? &*found : nullptr;
}

}  // namespace

std::vector<QTextLine> TurnLayout::Box::linesIn(const QRectF& visible) const {
    std::vector<QTextLine> lines;
    if (area.bottom() >= visible.top() && area.top() <= visible.bottom()) {
        for (int index = 0; index < layout->lineCount(); ++index) {
            const QTextLine line = layout->lineAt(index);
            const double top = area.top() + line.y();
            if (top + line.height() >= visible.top() - 1 && top <= visible.bottom() + 1) {
                lines.push_back(line);
            }
        }
    }
    return lines;
}

std::pair<int, int> TurnLayout::bytesIn(const QRectF& visible) const {
    int begin = std::numeric_limits<int>::max();
    int end = 0;
    for (const Box& box : boxes_) {
        for (const QTextLine& line : box.linesIn(visible)) {
            for (const int source : std::span(box.passage.sources).subspan(line.textStart(), line.textLength())) {
                begin = source == Passage::noSource ? begin : std::min(begin, source);
                end = std::max(end, source + 1);
            }
        }
    }
    return {std::min(begin, end), end};
}

void TurnLayout::paintGround(QPainter& painter, const QRectF& visible) const {
    painter.setPen(Qt::NoPen);
    for (const Panel& panel : panels_) {
        if (panel.area.intersects(visible)) {
            painter.setBrush(panel.fill);
            painter.drawRoundedRect(panel.area, panel.radius, panel.radius);
        }
    }
}

// A layout's own selections would do, but it draws its text once more for each of them.
void TurnLayout::paintMarks(QPainter& painter, const QRectF& visible, const MarkLayer& layer) const {
    for (const Box& box : boxes_) {
        const std::vector<int>& sources = box.passage.sources;
        for (const QTextLine& line : box.linesIn(visible)) {
            const int end = line.textStart() + line.textLength();
            for (int first = line.textStart(), last = first; first < end; first = ++last) {
                const ByteMark* mark = markOverByte(layer, sources[first]);
                if (mark == nullptr) {
                    continue;
                }
                while (last + 1 < end && sources[last + 1] >= mark->begin && sources[last + 1] < mark->end) {
                    ++last;
                }
                const QRectF area(QPointF(line.cursorToX(first), line.y()),
                                  QPointF(line.cursorToX(last + 1), line.y() + line.height()));
                paintMark(painter, area.normalized().translated(box.area.topLeft()), layer.shape, mark->color);
            }
        }
    }
}

void TurnLayout::paintText(QPainter& painter, const QRectF& visible, std::span<const TextMark> marks) const {
    painter.setFont(font_);
    for (int index = 0; index < std::ssize(boxes_); ++index) {
        const Box& box = boxes_[index];
        if (box.area.bottom() < visible.top() || box.area.top() > visible.bottom()) {
            continue;
        }
        QList<QTextLayout::FormatRange> backgrounds;
        for (const TextMark& mark : marks) {
            if (mark.begin.passage <= index && index <= mark.end.passage) {
                const int start = index == mark.begin.passage ? mark.begin.offset : 0;
                const int end = index == mark.end.passage ? mark.end.offset : static_cast<int>(box.passage.text.size());
                backgrounds.append({.start = start, .length = end - start});
                backgrounds.back().format.setBackground(mark.color);
            }
        }
        painter.setPen(box.passage.inThought || box.passage.kind == Passage::Kind::Fold ? theme().muted : theme().text);
        box.layout->draw(&painter, box.area.topLeft(), backgrounds, visible);

        if (const QString& marker = box.passage.marker; !marker.isEmpty()) {
            constexpr double markerGap = 7;
            const QTextLine line = box.layout->lineAt(0);
            const double width = QFontMetricsF(font_).horizontalAdvance(marker) + markerGap;
            painter.setPen(theme().muted);
            painter.drawText(box.area.topLeft() + QPointF(-width, line.y() + line.ascent()), marker);
        }
    }
    paintCaptions(painter, visible);
}

void TurnLayout::paintCaptions(QPainter& painter, const QRectF& visible) const {
    QFont font = captionFont();
    painter.setPen(theme().muted);
    painter.setFont(font);
    for (const Caption& caption : captions_) {
        if (caption.area.adjusted(-2, -2, 2, 2).intersects(visible)) {
            painter.drawText(caption.area, caption.flags | Qt::TextDontClip, caption.text);
        }
    }
    if (isAnswer_ && visible.top() < lineHeight()) {
        font.setBold(true);
        painter.setFont(font);
        painter.drawText(QRectF(0, 0, width_, lineHeight()), Qt::AlignVCenter | Qt::TextSingleLine,
                         QFontMetricsF(font).elidedText(heading_, Qt::ElideRight, width_));
    }
}

void TurnLayout::paintRemark(QPainter& painter, const QString& remark) const {
    const QFontMetricsF metrics(captionFont());
    const double width = metrics.horizontalAdvance(remark) + 16;
    const double right = isAnswer_ || buttons_.empty() ? width_ : buttons_.front().area.left() - 6;
    const double middle = isAnswer_ ? lineHeight() / 2 : height_ - buttonSize / 2;
    const QRectF area(right - width, middle - metrics.height() / 2 - 2, width, metrics.height() + 4);
    painter.setPen(Qt::NoPen);
    painter.setBrush(blend(theme().warning, theme().surface, 0.18F));
    painter.drawRoundedRect(area, 6, 6);
    painter.setPen(theme().text);
    painter.setFont(captionFont());
    painter.drawText(area, Qt::AlignCenter, remark);
}

}  // namespace kvscope
