#include "inspector/timeline_plot.h"

#include "common/script_wording.h"
#include "inspector/cache_terms.h"
#include "inspector/position_view.h"
#include "state/script_view.h"
#include "widgets/widgets.h"

#include <QMouseEvent>
#include <QPainter>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int timelineMargin = 12;
constexpr int laneGap = 4;
constexpr int laneCap = 2;

Term termFor(StepMeasure measure, const TimelineSeries& series) {
    if (measure == StepMeasure::Entropy && series.holdsSurprise()) {
        return {"Surprise",
                "The chosen token’s logprob, negated. A remote engine tells too few logprobs for the entropy."};
    }
    // In the order of StepMeasure.
    static constexpr auto terms = std::to_array<Term>({
        {"Latency",
         "The time of the step that chose the token, on a logarithmic scale. An answer’s first step also reads "
         "the end of its prompt."},
        {"Entropy",
         "How unsure the model was: 0 for one certain token, and about 2.3 nats for ten that are equally likely."},
        {"Cache", "The memory that all layers held for this answer: keys, values, recurrent states and their "
                  "checkpoints."},
        {"Distance", "How far the script’s logits were from ours, on a logarithmic scale. The line is the tolerance."},
    });
    return terms.at(static_cast<std::size_t>(measure));
}

QString measureText(StepMeasure measure, float value) {
    if (!std::isfinite(value)) {
        return "unknown";
    }
    if (measure == StepMeasure::Distance) {
        return distanceText(value);
    }
    if (measure == StepMeasure::CacheBytes) {
        return bytesText(static_cast<std::uint64_t>(std::min(value, 1e18F)));
    }
    if (measure == StepMeasure::Entropy || value >= 1) {
        return QString::number(value, 'f', 2) + (measure == StepMeasure::Entropy ? " nats" : " s");
    }
    return QString::number(value * 1e3, 'f', value < 0.01F ? 2 : value < 0.1F ? 1 : 0) + " ms";
}

QColor measureColor(StepMeasure measure) {
    return measure == StepMeasure::Latency   ? theme().checkpoint
           : measure == StepMeasure::Entropy ? theme().generated
                                             : theme().accent;
}

}  // namespace

TimelinePlot::TimelinePlot(const TimelineSeries& series) : series_(series) {
    setAccessibleName("Latency, entropy and cache size by token");
    setAttribute(Qt::WA_OpaquePaintEvent);
    setFocusPolicy(Qt::StrongFocus);
    texts_.setFont(scaledFont(font(), 0.85));
}

QSize TimelinePlot::sizeHint() const {
    return minimumSizeHint() + QSize(160, 24);
}

QSize TimelinePlot::minimumSizeHint() const {
    return {260, 7 * QFontMetrics(texts_.font()).height() + 3 * laneGap};
}

void TimelinePlot::setCursorPoint(std::optional<int> point) {
    cursor_ = point;
    setAccessibleDescription(series_.script() ? "The distance from our logits takes the place of the cache size." : "");
    if (!isScrubbing_ || series_.size() > axisPoints_) {
        axisPoints_ = steadyAxisLength(series_.size());
    }
    update();
}

int TimelinePlot::shownPoint() const {
    return std::min(cursor_.value_or(series_.size()), series_.size() - 1);
}

QRect TimelinePlot::track() const {
    const int column = timelineMargin + qRound(texts_.widthOf("888.8 MiB")) + 2 * laneGap;
    return rect().adjusted(column, laneGap, -column, -QFontMetrics(texts_.font()).height() - 2);
}

TimelinePlot::Lane TimelinePlot::laneOf(StepMeasure measure) const {
    const QRect all = track();
    const int height = all.height() / static_cast<int>(stepMeasures.size());
    const auto index = static_cast<int>(std::min(measure, StepMeasure::CacheBytes));
    Lane lane{.measure = measure,
              .area = {all.left(), all.top() + index * height, all.width(), height - laneGap},
              .scale = series_.extremesOf(measure, 0, series_.size())};
    if (!lane.scale.isEmpty() && measure == StepMeasure::Distance) {
        // Distances far below the tolerance are only rounding.
        const Extremes tolerance = series_.extremesOf(StepMeasure::Tolerance, 0, series_.size());
        lane.scale = {tolerance.lowest / 100, std::max(lane.scale.highest, 4 * tolerance.highest)};
    } else if (!lane.scale.isEmpty()) {
        // The scale covers at least a factor of 4, or the jitter of a steady latency would fill the lane.
        lane.scale.lowest = measure == StepMeasure::Latency ? std::min(lane.scale.lowest, lane.scale.highest / 4) : 0;
    }
    return lane;
}

int TimelinePlot::Lane::yOf(float value) const {
    const float share = measure == StepMeasure::Latency || measure == StepMeasure::Distance
                            ? std::log(value / scale.lowest) / std::log(scale.highest / scale.lowest)
                            : value / scale.highest;
    const int room = area.height() - laneCap;
    return area.top() + room - (share > 0 ? qRound(std::min(share, 1.0F) * room) : 0);
}

double TimelinePlot::xOf(double point) const {
    const QRect all = track();
    return all.left() + all.width() * point / axisPoints_;
}

// The tokens that are drawn in this column of pixels, or the nearest one.
PositionRange TimelinePlot::pointsAt(int x) const {
    const QRect all = track();
    const auto pointAt = [&](qint64 column) {
        return static_cast<int>(column * axisPoints_ / std::max(1, all.width()));
    };
    const int column = std::clamp(x - all.left(), 0, std::max(0, all.width()));
    const int begin = std::min(pointAt(column), series_.size() - 1);
    return {begin, std::clamp(pointAt(column + 1), begin + 1, series_.size())};
}

QPoint TimelinePlot::placeOf(StepMeasure measure, int point) const {
    const int first = static_cast<int>(std::ceil(xOf(point)));
    const int last = static_cast<int>(std::ceil(xOf(point + 1))) - 1;
    return {last < first ? last : (first + last) / 2,
            laneOf(measure).yOf(series_.extremesOf(measure, point, point + 1).highest)};
}

void TimelinePlot::paintEvent(QPaintEvent* event) {
    QPainter painter(this);
    painter.fillRect(event->rect(), theme().window);
    if (series_.size() == 0) {
        paintPlaceholder(
            painter, rect(), 32,
            series_.script()
                ? "The tokens that the script generates are plotted here."
                : "Each token’s latency, entropy and cache size are plotted here as the model writes. Drag "
                  "along them to see the cache and the logits as they were.");
        return;
    }
    for (const StepMeasure measure : series_.lanes()) {
        paintLane(painter, laneOf(measure));
    }
    paintAxis(painter);
    paintCheckpoints(painter);
    const QRect all = track();
    if (hasFocus()) {
        painter.setPen(theme().accent);
        painter.drawRect(all.adjusted(-2, -2, 1, -laneGap));
    }
    if (cursor_) {
        const int x = placeOf(StepMeasure::Entropy, shownPoint()).x();
        painter.fillRect(x, all.top(), 2, all.height(), theme().text);
        painter.fillRect(x - 2, all.top() - laneGap, 6, laneGap, theme().text);
    }
}

void TimelinePlot::paintLane(QPainter& painter, const Lane& lane) const {
    const QRect& area = lane.area;
    painter.fillRect(area, theme().raised);
    const auto firstColumnOf = [&](qint64 point) {
        return static_cast<int>((point * area.width() + axisPoints_ - 1) / axisPoints_);
    };
    const int columns = std::min(firstColumnOf(series_.size()), area.width());
    for (int column = 0, begin = 0; column < columns && begin < series_.size();) {
        const auto reach = static_cast<int>(qint64{column + 1} * axisPoints_ / area.width());
        const int end = std::clamp(reach, begin + 1, series_.size());
        const int next = std::max(column + 1, axisPoints_ > area.width() ? 0 : firstColumnOf(end));
        if (const Extremes values = series_.extremesOf(lane.measure, begin, end); !values.isEmpty()) {
            const int left = area.left() + column;
            const int width = next - column > 4 ? next - column - 1 : next - column;
            const int top = lane.yOf(values.highest);
            const int bottom = lane.yOf(values.lowest) + laneCap;
            const Extremes tolerance = lane.measure == StepMeasure::Distance
                                           ? series_.extremesOf(StepMeasure::Tolerance, begin, end)
                                           : Extremes();
            const bool isOver = !tolerance.isEmpty() && values.highest > tolerance.highest;
            const QColor color = isOver ? theme().danger : measureColor(lane.measure);
            painter.fillRect(left, bottom, width, area.bottom() + 1 - bottom, blend(color, theme().raised, 0.3F));
            painter.fillRect(left, top, width, bottom - top, color);
            if (!tolerance.isEmpty()) {
                painter.fillRect(left, lane.yOf(tolerance.highest), next - column, 1, theme().text);
            }
        }
        column = next;
        begin = end;
    }

    const int line = QFontMetrics(texts_.font()).height() - 1;
    const auto write = [&](int x, int top, const QColor& pen, const QString& text) {
        painter.setPen(pen);
        texts_.draw(painter, QRectF(x, top, 0, line), Qt::AlignLeft, text);
    };
    const float value = series_.extremesOf(lane.measure, shownPoint(), shownPoint() + 1).highest;
    write(timelineMargin, area.center().y() - line, theme().muted, termFor(lane.measure, series_).name);
    write(timelineMargin, area.center().y(), theme().text, measureText(lane.measure, value));
    if (!lane.scale.isEmpty()) {
        const int x = area.right() + 2 * laneGap;
        write(x, area.top() - 1, theme().muted, measureText(lane.measure, lane.scale.highest));
        if (area.height() >= 3 * line) {
            write(x, area.bottom() + 2 - line, theme().muted,
                  lane.scale.lowest > 0 ? measureText(lane.measure, lane.scale.lowest) : "0");
        }
    }
}

QRect TimelinePlot::checkpointAreaOf(int point) const {
    constexpr int side = 12;
    const QRect all = track();
    return {qRound(xOf(point + 0.5)) - side / 2, all.bottom() - laneGap - side, side, side};
}

bool TimelinePlot::isHeld(const TimelineSeries::Checkpoints& taken) const {
    return taken.point <= shownPoint() &&
           std::ranges::any_of(taken.lengths, [this](int length) { return std::ranges::binary_search(held_, length); });
}

void TimelinePlot::paintCheckpoints(QPainter& painter) const {
    int free = 0;
    for (const TimelineSeries::Checkpoints& taken : series_.checkpoints()) {
        if (const QRect area = checkpointAreaOf(taken.point); area.left() >= free || isHeld(taken)) {
            paintCheckpoint(painter, area, isHeld(taken));
            free = area.center().x();
        }
    }
}

// Answers are numbered where they start, as far as there is room. A script's answers have the numbers of their rows.
void TimelinePlot::paintAxis(QPainter& painter) const {
    const QRect all = track();
    const QRectF line(0, all.bottom() - 1, 0, height() - all.bottom());
    painter.setPen(theme().muted);
    texts_.draw(painter, line.translated(timelineMargin, 0), Qt::AlignLeft, series_.script() ? "Row" : "Answer");
    double free = 0;
    int number = 0;
    for (const TimelineSeries::Run& run : series_.runs()) {
        ++number;
        const double x = std::ceil(all.left() + static_cast<double>(all.width()) * run.firstPoint / axisPoints_);
        if (x >= free) {
            const QString label = countText(series_.script() ? series_.script()->texts[run.turn / 2].end.row : number);
            const int top = number == 1 ? all.bottom() - laneGap : all.top();
            painter.fillRect(QRectF(x - 1, top, 1, line.bottom() - laneGap - top),
                             blend(theme().muted, theme().raised, 0.5F));
            texts_.draw(painter, line.translated(x + 3, 0), Qt::AlignLeft, label);
            free = x + texts_.widthOf(label) + (series_.runs().size() > 20 ? 40 : 8);
        }
    }
}

void TimelinePlot::choose(int point) {
    Q_EMIT pointChosen(std::clamp(point, 0, series_.size() - 1));
}

void TimelinePlot::mousePressEvent(QMouseEvent* event) {
    isScrubbing_ = event->button() == Qt::LeftButton && event->pos().x() >= track().left() - laneGap;
    mouseMoveEvent(event);
}

void TimelinePlot::mouseMoveEvent(QMouseEvent* event) {
    if (isScrubbing_ && series_.size() > 0) {
        choose(pointsAt(event->pos().x()).begin);
    }
}

void TimelinePlot::mouseReleaseEvent(QMouseEvent* /*event*/) {
    isScrubbing_ = false;
}

void TimelinePlot::keyPressEvent(QKeyEvent* event) {
    if (series_.size() == 0) {
        QWidget::keyPressEvent(event);
        return;
    }
    const int point = shownPoint();
    const int step = event->modifiers().testFlag(Qt::ShiftModifier) ? 10 : 1;
    const TimelineSeries::Run run = series_.runAt(point);
    switch (event->key()) {
    case Qt::Key_Left: choose(point - step); break;
    case Qt::Key_Right: choose(point + step); break;
    case Qt::Key_PageUp: choose(series_.runAt(std::max(0, point - 1)).firstPoint); break;
    case Qt::Key_PageDown: choose(run.firstPoint + run.tokens); break;
    case Qt::Key_Home: choose(0); break;
    case Qt::Key_End: Q_EMIT liveRequested(); break;
    default: QWidget::keyPressEvent(event);
    }
}

QString TimelinePlot::describe(QPoint place) const {
    for (const TimelineSeries::Checkpoints& taken : series_.checkpoints()) {
        if (checkpointAreaOf(taken.point).contains(place)) {
            return QString("The state was saved %1, and is %2 at the step that is shown.\n%3")
                .arg(checkpointsText(taken.lengths), isHeld(taken) ? "kept" : "not kept",
                     termFor(SpanKind::SavedState).meaning);
        }
    }
    for (const StepMeasure measure : series_.lanes()) {
        const QRect area = laneOf(measure).area;
        if (series_.size() == 0 || place.y() > area.bottom() + laneGap) {
            continue;
        }
        if (place.x() < area.left() || place.x() >= xOf(series_.size())) {
            return termFor(measure, series_).meaning;
        }
        const PositionRange points = pointsAt(place.x());
        const Extremes values = series_.extremesOf(measure, points.begin, points.end);
        const QString highest = measureText(measure, values.highest);
        const QString reading =
            points.end - points.begin == 1 || values.isEmpty()
                ? highest
                : QString("%1 to %2, over %3")
                      .arg(measureText(measure, values.lowest), highest, countText(points.end - points.begin, "token"));
        return QString(termFor(measure, series_).name) + ": " + reading + '\n' + termFor(measure, series_).meaning;
    }
    return {};
}

bool TimelinePlot::event(QEvent* event) {
    return answerToolTip(event, this, [this](QPoint place) { return describe(place); }) || QWidget::event(event);
}

}  // namespace kvscope
