#include "inspector/attention_map.h"

#include "inspector/cache_map.h"
#include "widgets/widgets.h"

#include <QPaintEvent>
#include <QPainter>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace kvscope {
namespace {

constexpr int shadeCount = 128;
constexpr int tallestHeatRow = 28;
constexpr int lowestHeatRow = 3;

// Returns the row's weights for these positions, clipped to the positions that the row covers.
std::span<const float> weightsIn(const AttentionRow& row, PositionRange positions) {
    const auto count = static_cast<int>(row.weights.size());
    const int begin = std::clamp(positions.begin - row.first, 0, count);
    return std::span(row.weights).subspan(begin, std::clamp(positions.end - row.first, begin, count) - begin);
}

}  // namespace

QString weightText(double weight) {
    const double percent = 100 * weight;
    return percent < 0.001 ? "<0.001%" : QString::number(percent, 'f', percent < 0.1 ? 3 : percent < 1 ? 2 : 1) + '%';
}

AttentionMap::AttentionMap() {
    setAccessibleName("Attention by position");
    mixShades();
}

// The shades are of one hue, whose contrast with the background grows steadily.
void AttentionMap::mixShades() {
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

void AttentionMap::changeEvent(QEvent* event) {
    PositionView::changeEvent(event);
    if (event->type() == QEvent::StyleChange) {
        mixShades();
    }
}

int AttentionMap::shadeOf(float weight) const {
    const float share = weight > 0 ? 1 + std::log10(weight) / static_cast<float>(decades_) : 0;
    return static_cast<int>(std::clamp(share, 0.0F, 1.0F) * (shadeCount - 1));
}

QColor AttentionMap::colorOf(float weight) const {
    return shades_[shadeOf(weight)];
}

void AttentionMap::setWeights(std::vector<AttentionRow> rows, std::optional<int> markedRow) {
    rows_ = std::move(rows);
    markedRow_ = markedRow;
    arrange();
}

void AttentionMap::setNotice(const QString& notice) {
    if (notice != notice_) {
        notice_ = notice;
        viewport()->update();
    }
}

std::optional<float> AttentionMap::weightAt(Cell cell) const {
    const auto weights = weightsIn(rows_[cell.row], {cell.position, cell.position + 1});
    return weights.empty() ? std::nullopt : std::optional(weights.front());
}

int AttentionMap::positionAmong(int row, PositionRange positions) const {
    const auto weights = weightsIn(rows_[row], positions);
    if (weights.empty()) {
        return positions.begin;
    }
    return rows_[row].first + static_cast<int>(&*std::ranges::max_element(weights) - rows_[row].weights.data());
}

void AttentionMap::arrange() {
    PositionRange axis{rows_.empty() ? 0 : rows_.front().first, 0};
    for (const AttentionRow& row : rows_) {
        axis = {std::min(axis.begin, row.first), std::max(axis.end, row.first + static_cast<int>(row.weights.size()))};
    }
    decades_ = std::max(2, static_cast<int>(std::ceil(std::log10(2.0 * (axis.end - axis.begin) + 1))));
    heat_ = {};
    texts().setFont(scaledFont(font(), 0.85));
    const auto count = static_cast<int>(rows_.size());
    setTrack(margin + qRound(texts().widthOf("mean")) + labelGap, width() - margin - 2 * labelGap, axis, axis.end - 1);
    setRows(count, std::clamp((roomForRows() - 2) / std::max(1, count), lowestHeatRow, tallestHeatRow));
}

void AttentionMap::drawHeat() {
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

void AttentionMap::paintEvent(QPaintEvent* event) {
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
            if (rows_[row].first > positionsInView().begin) {
                paintSpan(painter, areaOf({0, rows_[row].first}, rowTop(row), rowHeight()), SpanKind::LeftWindow);
            }
            if (rowHeight() >= 3 * lowestHeatRow) {
                painter.fillRect(trackLeft(), rowTop(row), width, 1, theme().window);
            }
        }
        paintBorders(painter, false);
        paintFrame(painter);
        paintRowNames(painter);  // last, since the first name may be taller than its row
        if (readout().isEmpty()) {
            paintLegend(painter);
        }
    }
    if (!notice_.isEmpty()) {
        QColor veil = theme().window;
        veil.setAlphaF(0.8F);
        painter.fillRect(viewport()->rect(), veil);
        painter.setFont(font());
        paintPlaceholder(painter, viewport()->rect(), 32, notice_);
    }
}

void AttentionMap::paintRowNames(QPainter& painter) const {
    const int every = (QFontMetrics(texts().font()).ascent() + rowHeight() - 1) / rowHeight();
    const PositionRange shown = rowsInView();
    for (int row = shown.begin; row < shown.end; ++row) {
        const bool isMarked = row == markedRow_;
        if (isMarked) {
            painter.fillRect(trackLeft() - 5, rowTop(row), 3, rowHeight(), theme().generated);
        }
        if ((row - markedRow_.value_or(1)) % every == 0) {
            painter.setPen(isMarked ? theme().text : theme().muted);
            texts().draw(painter, QRectF(margin, rowTop(row), 0, rowHeight()), Qt::AlignLeft, rows_[row].name);
        }
    }
}

void AttentionMap::paintLegend(QPainter& painter) const {
    const QRectF line(0, 0, 0, axisHeight() / 2.0 - 4);
    int x = margin;
    const auto write = [&](const QString& text) {
        texts().draw(painter, line.translated(x, 0), Qt::AlignLeft, text);
        x += qRound(texts().widthOf(text)) + labelGap / 2;
    };
    painter.setPen(theme().muted);
    write("Weight " + QString::number(100 * std::pow(10.0, -decades_), 'f', decades_ - 2) + '%');
    for (int shade = 0; shade < shadeCount; shade += 2) {
        painter.fillRect(x++, 3, 1, qRound(line.height()) - 6, QColor(shades_[shade]));
    }
    x += labelGap / 2;
    write("100%, logarithmic");
    if (std::ranges::any_of(rows_, [this](const AttentionRow& row) { return row.first != rows_.front().first; })) {
        paintSpan(painter, QRectF(x + labelGap, 3, 14, line.height() - 6), SpanKind::LeftWindow);
        x += labelGap + 18;
        write(termFor(SpanKind::LeftWindow).name);
    }
}

QString AttentionMap::describe(QPoint point) const {
    if (rows_.empty() || (rowAt(point.y()) && isOnTrack(point.x()))) {
        return {};
    }
    return "How much each earlier position weighed in the step that chose the selected token. A row adds up to "
           "100%, and positions that share a pixel show their largest weight.\nClick a row to choose that layer or "
           "head. Ctrl and the wheel zoom in to the tokens.";
}

}  // namespace kvscope
