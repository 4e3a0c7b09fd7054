#include "inspector/position_view.h"

#include "cache_layout.h"
#include "common/wording.h"
#include "widgets/widgets.h"

#include <QApplication>
#include <QMouseEvent>
#include <QPainter>
#include <QPushButton>
#include <QScrollBar>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace kvscope {
namespace {

// A pitch is measured in pixels per position.
constexpr double widestPitch = 60;
constexpr double levelLabelsPitch = 44;
constexpr double turnedLabelsPitch = 12;
constexpr double slotBordersPitch = 6;
constexpr double pageBordersPitch = 0.75;

constexpr int turnedLabelsHeight = 56;
constexpr double wheelNotch = 120;

}  // namespace

int steadyAxisLength(int count) {
    constexpr int shortest = 64;
    const int needed = count + count / 16;
    const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(needed)));
    return std::max(needed <= power / 4 * 3 ? power / 4 * 3 : power, shortest);
}

PositionView::PositionView() {
    setFrameShape(QFrame::NoFrame);
    viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
    viewport()->setMouseTracking(true);
    connect(horizontalScrollBar(), &QScrollBar::actionTriggered, this,
            [this] { panTo(horizontalScrollBar()->sliderPosition()); });
}

QWidget* PositionView::makeZoomButtons(const QString& name) {
    auto* buttons = new QWidget;
    auto* row = makeRow(buttons, {.margins = {}, .spacing = 0});
    const auto add = [&](const QString& suffix, const QString& text, const QString& purpose, double factor) {
        QPushButton* button = makeButton("", text, "segment");
        button->setObjectName(name + suffix);
        button->setToolTip(purpose);
        button->setAccessibleName(purpose.section(" (", 0, 0));
        connect(button, &QPushButton::clicked, this, [this, factor] { zoom(factor); });
        const auto enable = [this, button, factor] {
            button->setEnabled(factor > 1 ? rowCount_ > 0 && span() > narrowestSpan() : zoomedSpan_.has_value());
        };
        connect(this, &PositionView::zoomChanged, button, enable);
        enable();
        row->addWidget(button);
    };
    add("ZoomOut", "−", "Zoom out (−, or Ctrl and the wheel)", 0.5);
    add("ZoomIn", "+", "Zoom in (+, or Ctrl and the wheel). Drag to pan", 2);
    add("ZoomFit", "Fit", "Show every position (0)", 0);
    return buttons;
}

void PositionView::setTrack(int left, int right, PositionRange axis, int head) {
    const bool followsHead = head != head_ && isInView(head_);
    trackLeft_ = left;
    trackRight_ = std::max(right, left + 1);
    axis_ = {axis.begin, std::max(axis.end, axis.begin + 1)};
    head_ = head;
    if (staysZoomedIn_) {
        axis_.end = std::max(axis_.end, axis_.begin + static_cast<int>(narrowestSpan()));
        zoomedSpan_ = narrowestSpan();
    }
    axisHeight_ = 2 * QFontMetrics(scaledFont(font(), 0.85)).height() + 8;
    tokenTexts_.setFont(codeFont(scaledFont(font(), 0.85)));
    settleView();
    if (followsHead && !isInView(head) && !drag_) {
        first_ = std::round(head - span() / 2);
        settleView();
    }
}

void PositionView::settleView() {
    if (zoomedSpan_) {
        zoomedSpan_ = std::max(*zoomedSpan_, narrowestSpan());
    }
    if (span() >= axis_.end - axis_.begin) {
        zoomedSpan_.reset();
    }
    first_ = std::clamp<double>(first_, axis_.begin, std::max<double>(axis_.begin, axis_.end - span()));
}

void PositionView::setRows(int count, int height) {
    rowCount_ = count;
    rowHeight_ = std::max(1, height);
    QScrollBar* down = verticalScrollBar();
    down->setSingleStep(rowHeight_);
    down->setPageStep(roomForRows());
    down->setMaximum(std::max(0, count * rowHeight_ - roomForRows()));

    QScrollBar* across = horizontalScrollBar();
    const int last = static_cast<int>(std::ceil(axis_.end - span()));
    zoomedSpan_ ? across->setRange(axis_.begin, last) : across->setRange(0, 0);
    across->setPageStep(qRound(span()));
    across->setValue(qRound(first_));

    if (pointed_ && (pointed_->row >= count || pointed_->position > head_ || pointed_->position < axis_.begin)) {
        point(std::nullopt);
    }
    viewport()->update();
    Q_EMIT zoomChanged();
}

double PositionView::narrowestSpan() const {
    return std::max(1.0, (trackRight_ - trackLeft_) / widestPitch);
}

int PositionView::labelsHeight() const {
    if (!labels_ || pitch() < turnedLabelsPitch || head_ < 0) {
        return 0;
    }
    return pitch() < levelLabelsPitch ? turnedLabelsHeight : axisHeight_ / 2;
}

int PositionView::roomForRows() const {
    return viewport()->height() - axisHeight_ - labelsHeight();
}

int PositionView::rowTop(int row) const {
    return axisHeight_ + row * rowHeight_ - verticalScrollBar()->value();
}

int PositionView::rowsBottom() const {
    return std::min(rowTop(rowCount_), axisHeight_ + roomForRows());
}

std::optional<int> PositionView::rowAt(int y) const {
    return axisHeight_ <= y && y < rowsBottom() ? std::optional((y - rowTop(0)) / rowHeight_) : std::nullopt;
}

PositionRange PositionView::rowsInView() const {
    return {rowAt(axisHeight_).value_or(0), rowAt(rowsBottom() - 1).value_or(-1) + 1};
}

PositionRange PositionView::positionsInView() const {
    return {static_cast<int>(first_), std::min(static_cast<int>(std::ceil(first_ + span())), axis_.end)};
}

bool PositionView::isInView(int position) const {
    constexpr double rounding = 1e-6;
    return first_ <= position + rounding && position + 1 <= first_ + span() + rounding;
}

QPoint PositionView::pointOf(int row, int position) const {
    return {qRound(xOf(position + 0.5)), rowTop(row) + rowHeight_ / 2};
}

QRectF PositionView::areaOf(PositionRange positions, double top, double height) const {
    if (positions.end <= first_ || positions.begin >= first_ + span()) {
        return {};
    }
    const double left = std::max<double>(std::round(xOf(positions.begin)), trackLeft_);
    const double right = std::min<double>(std::round(xOf(positions.end)), trackRight_);
    return {left, top, std::max(1.0, right - left), height};
}

void PositionView::panTo(double first) {
    first_ = first;
    arrange();
}

void PositionView::reveal(int position) {
    if (!isInView(position)) {
        panTo(position < first_ ? position : position + 1 - span());
    }
}

void PositionView::revealRow(int row) {
    QScrollBar* down = verticalScrollBar();
    down->setValue(std::min(std::max(down->value(), (row + 1) * rowHeight_ - roomForRows()), row * rowHeight_));
}

// The anchor position stays where it is on the screen. Without an anchor, the pointed cell or the write head is
// centred. A factor of 0 shows the whole axis.
void PositionView::zoom(double factor, std::optional<double> anchor) {
    const int wanted = pointed_ ? pointed_->position : head_;
    const double centre = anchor.value_or(isInView(wanted) ? wanted + 0.5 : first_ + span() / 2);
    const std::optional<double> x = anchor ? std::optional(xOf(centre)) : std::nullopt;
    staysZoomedIn_ = staysZoomedIn_ && factor >= 1;
    zoomedSpan_ = factor > 0 ? std::optional(span() / factor) : std::nullopt;
    settleView();
    arrange();  // this may change the track
    panTo(centre - (x ? (*x - trackLeft_) / pitch() : span() / 2));
}

void PositionView::setReadout(const QString& text) {
    if (text != readout_) {
        readout_ = text;
        setAccessibleDescription(text);
        viewport()->update();
    }
}

void PositionView::point(std::optional<Cell> cell) {
    if (cell != pointed_) {
        pointed_ = cell;
        viewport()->update();
        Q_EMIT pointed();
    }
}

std::optional<PositionView::Cell> PositionView::cellAt(QPoint place) const {
    const std::optional<int> row = rowAt(place.y());
    const auto begin = static_cast<int>(positionAt(place.x()));
    if (!row || !isOnTrack(place.x()) || begin > head_) {
        return std::nullopt;
    }
    const int end = std::clamp(static_cast<int>(std::ceil(positionAt(place.x() + 1))), begin + 1, head_ + 1);
    return Cell{*row, pitch() < 2 ? positionAmong(*row, {begin, end}) : begin};
}

void PositionView::movePointer(int rows, int positions) {
    if (rowCount_ == 0 || head_ < axis_.begin) {
        return;
    }
    Cell cell{rowsInView().begin, isInView(head_) ? head_ : static_cast<int>(first_ + span() / 2)};
    if (pointed_) {
        cell = {pointed_->row + rows, pointed_->position + positions};
    } else if (std::abs(positions) > head_) {
        cell.position += positions;
    }
    cell = {std::clamp(cell.row, 0, rowCount_ - 1), std::clamp(cell.position, axis_.begin, head_)};
    reveal(cell.position);
    revealRow(cell.row);
    point(cell);
}

void PositionView::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
}

void PositionView::wheelEvent(QWheelEvent* event) {
    const QPoint turn = event->angleDelta();
    const QPoint place = event->position().toPoint();
    const bool isSideways = std::abs(turn.x()) > std::abs(turn.y());
    const bool canScroll = verticalScrollBar()->maximum() > 0 && place.y() >= axisHeight_;
    if (isSideways || event->modifiers().testFlag(Qt::ShiftModifier)) {
        panTo(first_ - (isSideways ? turn.x() : turn.y()) / wheelNotch * span() / 8);
    } else if (event->modifiers().testFlag(Qt::ControlModifier) || !canScroll) {
        zoom(std::exp2(turn.y() / wheelNotch / 2), positionAt(std::clamp(place.x(), trackLeft_, trackRight_) + 0.5));
    } else {
        QAbstractScrollArea::wheelEvent(event);
    }
    point(cellAt(place));
    event->accept();
}

void PositionView::keyPressEvent(QKeyEvent* event) {
    const double stride = event->modifiers().testFlag(Qt::ShiftModifier) ? span() / 2 : 4 / pitch();
    const int step = std::max(1, static_cast<int>(stride));
    switch (event->key()) {
    case Qt::Key_Plus:
    case Qt::Key_Equal: zoom(2); break;
    case Qt::Key_Minus: zoom(0.5); break;
    case Qt::Key_0: zoom(0); break;
    case Qt::Key_Left: movePointer(0, -step); break;
    case Qt::Key_Right: movePointer(0, step); break;
    case Qt::Key_Up: movePointer(-1, 0); break;
    case Qt::Key_Down: movePointer(1, 0); break;
    case Qt::Key_Home: movePointer(0, -head_ - 1); break;
    case Qt::Key_End: movePointer(0, head_ + 1); break;
    case Qt::Key_Space:
    case Qt::Key_Return:
    case Qt::Key_Enter:
        if (pointed_) {
            Q_EMIT rowClicked(pointed_->row);
        }
        break;
    default: QAbstractScrollArea::keyPressEvent(event);
    }
}

void PositionView::focusOutEvent(QFocusEvent* event) {
    point(std::nullopt);
    QAbstractScrollArea::focusOutEvent(event);
}

void PositionView::hideEvent(QHideEvent* /*event*/) {
    point(std::nullopt);
}

void PositionView::mousePressEvent(QMouseEvent* event) {
    if (event->button() == Qt::LeftButton) {
        drag_ = Drag{.x = event->pos().x(), .first = first_};
    }
}

void PositionView::mouseMoveEvent(QMouseEvent* event) {
    const int moved = drag_ ? event->pos().x() - drag_->x : 0;
    if (drag_ && (drag_->hasMoved || std::abs(moved) >= QApplication::startDragDistance())) {
        drag_->hasMoved = true;
        panTo(drag_->first - moved / pitch());
    }
    point(cellAt(event->pos()));
}

void PositionView::mouseReleaseEvent(QMouseEvent* event) {
    const std::optional<Drag> drag = std::exchange(drag_, std::nullopt);
    if (const std::optional<int> row = rowAt(event->pos().y()); row && drag && !drag->hasMoved) {
        Q_EMIT rowClicked(*row);
    }
}

bool PositionView::viewportEvent(QEvent* event) {
    if (event->type() == QEvent::Leave) {
        point(std::nullopt);
    }
    return answerToolTip(event, viewport(), [this](QPoint place) { return describe(place); }) ||
           QAbstractScrollArea::viewportEvent(event);
}

void PositionView::writeOnAxis(QPainter& painter, int x, Qt::Alignment alignment, const QString& text) const {
    texts_.draw(painter, QRectF(x, axisHeight_ / 2.0 - 4, 0, axisHeight_ / 2.0), alignment, text);
}

void PositionView::paintFrame(QPainter& painter) const {
    const int width = viewport()->width();
    if (pointed_) {
        const QRectF cell = areaOf({pointed_->position, pointed_->position + 1}, rowTop(pointed_->row), rowHeight_);
        if (!cell.isEmpty()) {
            painter.setPen(theme().text);
            painter.drawRect(cell.adjusted(-1, -1, 0, 0));
        }
    }
    painter.fillRect(0, 0, width, axisHeight_, theme().window);
    painter.fillRect(0, rowsBottom(), width, viewport()->height() - rowsBottom(), theme().window);
    paintAxis(painter);
    if (labelsHeight() > 0) {
        paintLabels(painter);
    }
    if (!readout_.isEmpty()) {
        const QFontMetrics metrics(texts_.font());
        painter.setFont(texts_.font());
        painter.setPen(theme().text);
        painter.drawText(margin, metrics.ascent(), metrics.elidedText(readout_, Qt::ElideRight, width - 2 * margin));
    }
}

void PositionView::paintBorders(QPainter& painter, bool ofPagesToo) const {
    if (pitch() < (ofPagesToo ? pageBordersPitch : slotBordersPitch) || !(zoomedSpan_ || pitch() >= slotBordersPitch)) {
        return;
    }
    const PositionRange shown = positionsInView();
    const int step = pitch() >= slotBordersPitch ? 1 : pageTokens;
    for (int position = (shown.begin / step + 1) * step; position < shown.end; position += step) {
        const bool startsPage = ofPagesToo && position % pageTokens == 0;
        const int thickness = startsPage && step == 1 ? 2 : 1;
        painter.fillRect(qRound(xOf(position)) + 1 - thickness, axisHeight_, thickness, rowsBottom() - axisHeight_,
                         startsPage ? theme().text : theme().window);
    }
}

QString PositionView::axisLabelOf(int position) const {
    return countText(position);
}

void PositionView::paintAxis(QPainter& painter) const {
    const PositionRange shown = positionsInView();
    const double spacing = texts_.widthOf(countText(axis_.end)) + 2 * labelGap;
    int step = 1;
    while (step < shown.end && step * pitch() < spacing) {
        step *= 2;
    }
    // A wide slot has its number over its middle, and a narrow one over its start.
    const double offset = pitch() >= slotBordersPitch ? 0.5 : 0;
    painter.setPen(theme().muted);
    for (int position = shown.begin / step * step; position <= shown.end; position += step) {
        if (const int x = qRound(xOf(position + offset)); isOnTrack(x)) {
            const int tick = std::min(x, trackRight_ - 1);
            const QString label = axisLabelOf(position);
            painter.drawLine(tick, axisHeight_ - 4, tick, axisHeight_ - 1);
            writeOnAxis(painter, tick - qRound(texts_.widthOf(label) / 2), Qt::AlignLeft, label);
        }
    }
}

void PositionView::paintLabels(QPainter& painter) const {
    const bool isTurned = pitch() < levelLabelsPitch;
    const int room = static_cast<int>(isTurned ? turnedLabelsHeight - 4 : pitch() - 2);
    const QFontMetrics metrics(tokenTexts_.font());
    const PositionRange shown = positionsInView();
    for (int position = shown.begin; position < std::min(shown.end, head_ + 1); ++position) {
        const double middle = std::round(xOf(position + 0.5));
        if (!isOnTrack(middle)) {
            continue;
        }
        QString label = labels_(position);
        if (tokenTexts_.widthOf(label) > room) {
            label = metrics.elidedText(label, Qt::ElideRight, room);
        }
        painter.setPen(pointed_ && pointed_->position == position ? theme().accent : theme().text);
        if (isTurned) {
            painter.setTransform(QTransform::fromTranslate(middle, rowsBottom() + 3).rotate(-90));
            tokenTexts_.draw(painter, QRectF(), Qt::AlignRight, label);
        } else {
            const QRectF line(middle - tokenTexts_.widthOf(label) / 2, rowsBottom(), 0, labelsHeight());
            tokenTexts_.draw(painter, line, Qt::AlignLeft, label);
        }
    }
    painter.resetTransform();
}

}  // namespace kvscope
