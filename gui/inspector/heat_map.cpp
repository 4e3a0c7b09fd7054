#include "inspector/heat_map.h"

#include "widgets/widgets.h"

#include <QPaintEvent>
#include <QPainter>

#include <algorithm>
#include <array>
#include <span>

namespace kvscope {
namespace {

constexpr int shadeCount = 128;
constexpr int tallestHeatRow = 28;
constexpr int lowestHeatRow = 3;

// Returns the row's weights for these positions, clipped to the positions that the row covers.
std::span<const float> weightsIn(const HeatRow& row, PositionRange positions) {
    const auto count = static_cast<int>(row.weights.size());
    const int begin = std::clamp(positions.begin - row.first, 0, count);
    return std::span(row.weights).subspan(begin, std::clamp(positions.end - row.first, begin, count) - begin);
}

}  // namespace

HeatMap::HeatMap() {
    mixShades();
}

// The shades are of one hue, whose contrast with the background grows steadily.
void HeatMap::mixShades() {
    const Theme& colors = theme();
    const bool isLight = colors.window.lightness() > colors.text.lightness();
    const std::array stops = {colors.raised, isLight ? colors.prompt : colors.reused,
                              isLight ? colors.reused : colors.prompt, blend(colors.text, colors.reused, 0.8F)};
    shades_.clear();
    for (int shade = 0; shade < shadeCount; ++shade) {
        const float along = static_cast<float>(shade * (std::ssize(stops) - 1)) / shadeCount;
        const auto stop = static_cast<std::size_t>(along);
        shades_ << blend(stops[stop + 1], stops[stop], along - static_cast<float>(stop)).rgb();
    }
    heat_ = {};
}

void HeatMap::changeEvent(QEvent* event) {
    PositionView::changeEvent(event);
    if (event->type() == QEvent::StyleChange) {
        mixShades();
    }
}

int HeatMap::shadeOf(float weight) const {
    return static_cast<int>(std::clamp(intensityOf(weight), 0.0F, 1.0F) * (shadeCount - 1));
}

QColor HeatMap::colorOf(float weight) const {
    return shades_[shadeOf(weight)];
}

void HeatMap::setWeights(std::vector<HeatRow> rows, std::optional<int> markedRow) {
    rows_ = std::move(rows);
    markedRow_ = markedRow;
    arrange();
}

void HeatMap::setNotice(const QString& notice) {
    if (notice != notice_) {
        notice_ = notice;
        viewport()->update();
    }
}

std::optional<float> HeatMap::weightAt(Cell cell) const {
    const auto weights = weightsIn(rows_[cell.row], {cell.position, cell.position + 1});
    return weights.empty() ? std::nullopt : std::optional(weights.front());
}

int HeatMap::positionAmong(int row, PositionRange positions) const {
    const auto weights = weightsIn(rows_[row], positions);
    if (weights.empty()) {
        return positions.begin;
    }
    return rows_[row].first + static_cast<int>(&*std::ranges::max_element(weights) - rows_[row].weights.data());
}

void HeatMap::arrange() {
    PositionRange axis{rows_.empty() ? 0 : rows_.front().first, 0};
    for (const HeatRow& row : rows_) {
        axis = {std::min(axis.begin, row.first), std::max(axis.end, row.first + static_cast<int>(row.weights.size()))};
    }
    heat_ = {};
    texts().setFont(scaledFont(font(), 0.85));
    const auto count = static_cast<int>(rows_.size());
    namesRight_ = margin + qRound(texts().widthOf("mean")) + labelGap;
    setTrack(namesRight_ + prepare(axis), width() - margin - 2 * labelGap, axis, axis.end - 1);
    setRows(count,
            std::clamp((roomForRows() - 2) / std::max(1, count), lowestRow(), std::max(lowestRow(), tallestHeatRow)));
}

int HeatMap::lowestRow() const {
    return lowestHeatRow;
}

void HeatMap::drawHeat() {
    const double scale = devicePixelRatioF();
    const int columns = std::max(1, qRound((trackRight() - trackLeft()) * scale));
    heat_ = QImage(columns, static_cast<int>(rows_.size()), QImage::Format_RGB32);
    std::vector<PositionRange> covered(columns);
    for (int column = 0; column < columns; ++column) {
        const auto begin = static_cast<int>(positionAt(trackLeft() + (column + (pitch() < 2 ? 0 : 0.5)) / scale));
        const auto end = static_cast<int>(positionAt(trackLeft() + (column + 1) / scale) + 1e-6);
        covered[column] = {begin, std::max(begin + 1, pitch() < 2 ? end : 0)};
    }
    for (int row = 0; row < heat_.height(); ++row) {
        const std::span line(reinterpret_cast<QRgb*>(heat_.scanLine(row)), columns);
        for (int column = 0; column < columns; ++column) {
            const auto weights = weightsIn(rows_[row], covered[column]);
            line[column] = shades_.at(weights.empty() ? 0 : shadeOf(std::ranges::max(weights)));
        }
    }
}

void HeatMap::paintEvent(QPaintEvent* event) {
    QPainter painter(viewport());
    painter.fillRect(event->rect(), theme().window);
    if (!rows_.empty()) {
        if (heat_.isNull()) {
            drawHeat();
        }
        const int width = trackRight() - trackLeft();
        painter.drawImage(QRect(trackLeft(), rowTop(0), width, heat_.height() * rowHeight()), heat_);
        const PositionRange shown = rowsInView();
        for (int row = shown.begin; row < shown.end; ++row) {
            paintOverRow(painter, row);
            if (rowHeight() >= 3 * lowestHeatRow) {
                painter.fillRect(namesRight_, rowTop(row), trackRight() - namesRight_, 1, theme().window);
            }
        }
        paintBorders(painter, false);
        paintFrame(painter);
        paintRowNames(painter);  // last, since the first name may be taller than its row
        painter.setPen(theme().muted);
        paintLegend(painter);
    }
    if (!notice_.isEmpty()) {
        QColor veil = theme().window;
        veil.setAlphaF(0.8F);
        painter.fillRect(viewport()->rect(), veil);
        painter.setFont(font());
        paintPlaceholder(painter, viewport()->rect(), 32, notice_);
    }
}

void HeatMap::paintRowNames(QPainter& painter) const {
    const int every = (QFontMetrics(texts().font()).ascent() + rowHeight() - 1) / rowHeight();
    const PositionRange shown = rowsInView();
    for (int row = shown.begin; row < shown.end; ++row) {
        const bool isMarked = row == markedRow_;
        if (isMarked) {
            painter.fillRect(namesRight_ - 5, rowTop(row), 3, rowHeight(), theme().generated);
        }
        if ((row - markedRow_.value_or(0)) % every == 0) {
            painter.setPen(isMarked ? theme().text : theme().muted);
            texts().draw(painter, QRectF(margin, rowTop(row), 0, rowHeight()), Qt::AlignLeft, rows_[row].name);
        }
    }
}

void HeatMap::writeInLegend(QPainter& painter, int& x, const QString& text) const {
    painter.setPen(theme().muted);
    texts().draw(painter, QRectF(x, 0, 0, axisHeight() / 2.0 - 4), Qt::AlignLeft, text);
    x += qRound(texts().widthOf(text)) + labelGap / 2;
}

void HeatMap::paintScale(QPainter& painter, int& x) const {
    for (int shade = 0; shade < shadeCount; shade += 2) {
        painter.fillRect(x++, 3, 1, axisHeight() / 2 - 10, QColor(shades_[shade]));
    }
    x += labelGap / 2;
}

QRectF HeatMap::swatchInLegend(int& x) const {
    const QRectF area(x + labelGap, 3, 14, axisHeight() / 2.0 - 10);
    x += labelGap + 18;
    return area;
}

}  // namespace kvscope
