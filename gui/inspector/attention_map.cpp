#include "inspector/attention_map.h"

#include "inspector/cache_terms.h"
#include "widgets/theme.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace kvscope {

QString weightText(double weight) {
    const double percent = 100 * weight;
    return percent < 0.001 ? "<0.001%" : QString::number(percent, 'f', percent < 0.1 ? 3 : percent < 1 ? 2 : 1) + '%';
}

AttentionMap::AttentionMap() {
    setAccessibleName("Attention by position");
}

int AttentionMap::prepare(PositionRange axis) {
    decades_ = std::max(2, static_cast<int>(std::ceil(std::log10(2.0 * (axis.end - axis.begin) + 1))));
    const bool hasSinks = std::ranges::any_of(rows(), [](const HeatRow& row) { return row.sink.has_value(); });
    sinkWidth_ = hasSinks ? qRound(texts().widthOf("sink")) : 0;
    return hasSinks ? sinkWidth_ + 2 * labelGap : 0;
}

float AttentionMap::intensityOf(float weight) const {
    return weight > 0 ? 1 + std::log10(weight) / static_cast<float>(decades_) : 0;
}

QRect AttentionMap::sinkAreaOf(int row) const {
    return {trackLeft() - sinkWidth_ - 2 * labelGap, rowTop(row), sinkWidth_, rowHeight()};
}

void AttentionMap::paintOverRow(QPainter& painter, int row) const {
    const HeatRow& shown = rows()[row];
    if (shown.first > positionsInView().begin) {
        paintSpan(painter, areaOf({0, shown.first}, rowTop(row), rowHeight()), SpanKind::LeftWindow);
    }
    if (shown.sink) {
        painter.fillRect(sinkAreaOf(row), colorOf(*shown.sink));
    }
}

void AttentionMap::paintLegend(QPainter& painter) const {
    if (sinkWidth_ > 0) {
        writeOnAxis(painter, sinkAreaOf(0).left(), Qt::AlignLeft, "sink");
    }
    if (!readout().isEmpty()) {
        return;
    }
    int x = margin;
    writeInLegend(painter, x, "Weight " + QString::number(100 * std::pow(10.0, -decades_), 'f', decades_ - 2) + '%');
    paintScale(painter, x);
    writeInLegend(painter, x, "100%, logarithmic");
    if (std::ranges::any_of(rows(), [this](const HeatRow& row) { return row.first != rows().front().first; })) {
        paintSpan(painter, swatchInLegend(x), SpanKind::LeftWindow);
        writeInLegend(painter, x, termFor(SpanKind::LeftWindow).name);
    }
}

QString AttentionMap::describe(QPoint point) const {
    const std::optional<int> row = rowAt(point.y());
    if (rows().empty() || (row && isOnTrack(point.x()))) {
        return {};
    }
    if (row && rows()[*row].sink && sinkAreaOf(*row).contains(point)) {
        return QString("%1: the sink takes %2\nA sink is a learned score that belongs to no position. Its share adds "
                       "nothing to the head’s result.")
            .arg(rows()[*row].name, weightText(*rows()[*row].sink));
    }
    return QString("How much each earlier position weighed in the step that chose the selected token. A row adds up "
                   "to 100%") +
           (sinkWidth_ > 0 ? " with its sink" : "") +
           ", and positions that share a pixel show their largest weight.\nClick a row to choose that layer or head. "
           "Ctrl and the wheel zoom in to the tokens.";
}

}  // namespace kvscope
