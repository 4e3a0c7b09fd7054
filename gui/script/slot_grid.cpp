#include "script/slot_grid.h"

#include "common/script_wording.h"
#include "widgets/widgets.h"

#include <QPaintEvent>
#include <QPainter>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int narrowestSpelledCell = 24;
constexpr std::size_t mostKeptRows = 64;

}  // namespace

SlotGrid::SlotGrid() {
    setObjectName("slotGrid");
    setAccessibleName("Tokens, positions and mask by row and slot");
    startZoomedIn();
    connect(this, &PositionView::rowClicked, this, &SlotGrid::choosePointedCell);
    connect(this, &PositionView::pointed, this,
            [this] { setReadout(pointedCell() ? describeCell(*pointedCell()) : QString()); });
}

void SlotGrid::setStep(SharedScriptView script, std::optional<ScriptStep> step) {
    if (script != script_ || !step || !step_ || step->call != step_->call) {
        rows_.clear();
    }
    script_ = std::move(script);
    const bool isNew = std::exchange(step_, step) != step;
    slots_ = 0;
    for (int row = 0; step && row < std::ssize(script_->steps.call(step->call).rows); ++row) {
        const int end = script_->steps.textOf({step->call, row, 0}).call;
        slots_ = std::max({slots_, script_->steps.slotCountOf(step->call), script_->steps.slotCountOf(end)});
    }
    const PositionRange before = positionsInView();
    const int slot = step ? script_->steps.slotOf(*step) : noValue;
    const bool wasInView = before.begin <= slot && slot < before.end;
    arrange();
    if (wasInView) {
        reveal(slot);  // the view would follow the end of a growing text
    }
    if (isNew && step) {
        wasInView ? revealRow(step->row) : revealStep();
    }
    setReadout(pointedCell() ? describeCell(*pointedCell()) : QString());
}

void SlotGrid::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
    revealStep();
}

void SlotGrid::revealStep() {
    if (step_) {
        const int slot = script_->steps.slotOf(*step_);
        const PositionRange shown = positionsInView();
        reveal(std::min(slot + 1, slots_ - 1));
        reveal(std::max(0, slot - (shown.end - shown.begin) / 2));  // what led up to the step matters too
        reveal(slot);
        revealRow(step_->row);
    }
}

void SlotGrid::arrange() {
    texts().setFont(scaledFont(font(), 0.85));
    tokens_.setFont(codeFont(scaledFont(font(), 0.85)));
    const int rows = step_ ? static_cast<int>(script_->steps.call(step_->call).rows.size()) : 0;
    const int left = labelGap + qRound(std::max(texts().widthOf("Row"), texts().widthOf(countText(rows)))) + labelGap;
    setTrack(left, width() - margin, {0, slots_}, slots_ - 1);
    setRows(rows, 2 * QFontMetrics(texts().font()).height() + 6);
}

const RowSlot& SlotGrid::slotAt(Cell cell) const {
    if (!rows_.contains(cell.row)) {
        if (rows_.size() >= mostKeptRows) {
            rows_.clear();
        }
        const CallRow end = script_->steps.textOf({step_->call, cell.row, 0});
        std::vector<RowSlot>& slots = rows_[cell.row] = slotsOf(script_->steps.run(), end.call, end.row);
        slots.resize(slots_);
        std::ranges::copy(slotsOf(script_->steps.run(), step_->call, cell.row), slots.begin());
    }
    return rows_[cell.row][cell.position];
}

std::optional<ScriptStep> SlotGrid::stepAt(Cell cell) const {
    const RowSlot& slot = slotAt(cell);
    if (slot.call == noValue) {
        return std::nullopt;
    }
    const ScriptStep step{.call = slot.call, .row = slot.row, .column = slot.column};
    return step == script_->steps.badStep() ? step : script_->steps.firstFeedOf(step);
}

void SlotGrid::mousePressEvent(QMouseEvent* event) {
    mouseMoveEvent(event);  // a tap comes with no movement before it
    PositionView::mousePressEvent(event);
}

void SlotGrid::choosePointedCell() {
    if (const std::optional<ScriptStep> step = pointedCell() ? stepAt(*pointedCell()) : std::nullopt) {
        Q_EMIT stepChosen(*step);
    }
}

void SlotGrid::paintEvent(QPaintEvent* event) {
    QPainter painter(viewport());
    painter.fillRect(event->rect(), theme().window);
    if (!step_) {
        paintPlaceholder(painter, viewport()->rect(), 32, "Each call’s tokens, positions and mask appear here.");
        return;
    }
    const PositionRange rows = rowsInView();
    const PositionRange slots = positionsInView();
    const int end = std::min(slots.end, slots_);
    const int stride = std::max(1, static_cast<int>(1 / pitch()));
    for (int row = rows.begin; row < rows.end; ++row) {
        painter.setPen(theme().muted);
        texts().draw(painter, QRectF(labelGap, rowTop(row), 0, rowHeight()), Qt::AlignLeft, countText(row));
        painter.setClipRect(trackLeft(), 0, trackRight() - trackLeft(), height());
        for (int slot = slots.begin; slot < end; slot += stride) {
            paintCell(painter, {row, slot});
        }
        if (const std::optional<ScriptStep> bad = script_->steps.badStep()) {
            if (const Cell cell{row, script_->steps.slotOf(*bad)}; cell.position < end && stepAt(cell) == bad) {
                paintOutline(painter, cell, theme().danger);
            }
        }
        painter.setClipping(false);
    }
    if (step_ != script_->steps.badStep()) {
        paintOutline(painter, {step_->row, script_->steps.slotOf(*step_)}, theme().accent);
    }
    paintFrame(painter);
    painter.setPen(theme().muted);
    writeOnAxis(painter, labelGap, Qt::AlignLeft, "Row");
    if (readout().isEmpty()) {
        painter.setFont(texts().font());
        paintElided(painter, QRect(labelGap, 0, width() - 2 * labelGap, painter.fontMetrics().height()),
                    "Each slot’s token and position. The mask hides those that are hatched.", theme().muted);
    }
}

void SlotGrid::paintCell(QPainter& painter, Cell cell) const {
    const ScriptSteps& steps = script_->steps;
    const RowSlot& slot = slotAt(cell);
    const bool isSpelled = pitch() >= narrowestSpelledCell;
    const std::optional<ScriptStep> step = stepAt(cell);
    const bool isBad = step && step == steps.badStep();
    const QRectF area(std::round(xOf(cell.position)), rowTop(cell.row) + 1,
                      isSpelled ? std::floor(pitch()) - 2 : std::ceil(pitch()), rowHeight() - 2);
    const bool isLater = cell.position >= steps.slotCountOf(step_->call);
    if (isLater && !step) {
        return;
    }
    const QColor ground = isLater                    ? theme().window
                          : isBad                    ? blend(theme().danger, theme().window, 0.3F)
                          : slot.call == step_->call ? blend(theme().prompt, theme().window, 0.35F)
                                                     : theme().raised;
    painter.fillRect(area, slot.isHidden && !isBad ? theme().window : ground);
    if (isLater && isSpelled) {
        painter.setPen(theme().border);
        painter.drawRect(area.adjusted(0, 0, -1, -1));
    }
    if (slot.isHidden) {
        painter.fillRect(area, QBrush(blend(theme().muted, theme().window, 0.4F), Qt::BDiagPattern));
    }
    if (const ComparedLogits* compared = step ? steps.comparedAt(*step) : nullptr;
        compared != nullptr && isTooFar(*compared)) {
        painter.fillRect(area.adjusted(0, area.height() - 3, 0, 0), theme().danger);
    }
    if (!isSpelled || !step) {
        return;
    }
    const auto write = [&](TextCache& texts, int line, QString text) {
        if (texts.widthOf(text) > area.width() - 2) {
            text = QFontMetrics(texts.font()).elidedText(text, Qt::ElideRight, qRound(area.width()) - 2);
        }
        const double height = (area.height() - 4) / 2;
        const QRectF place(area.center().x() - texts.widthOf(text) / 2, area.top() + 1 + line * height, 0, height);
        texts.draw(painter, place, Qt::AlignLeft, text);
    };
    painter.setPen(slot.isHidden || isLater ? theme().muted : theme().text);
    write(tokens_, 0, visibleToken(steps.labelOf(slot.id)));
    painter.setPen(isBad ? theme().text : theme().muted);
    write(texts(), 1, countText(slot.position));
}

void SlotGrid::paintOutline(QPainter& painter, Cell cell, const QColor& color) const {
    const QRectF area = areaOf({cell.position, cell.position + 1}, rowTop(cell.row), rowHeight());
    if (!area.isEmpty()) {
        painter.setPen(QPen(color, 2));
        painter.drawRect(area.adjusted(1, 2, pitch() >= narrowestSpelledCell ? -3 : 0, -2));
    }
}

QString SlotGrid::describeCell(Cell cell) const {
    const ScriptSteps& steps = script_->steps;
    const RowSlot& slot = slotAt(cell);
    const QString place = QString("row %1, slot %2").arg(countText(cell.row), countText(cell.position));
    const QString mask = slot.isHidden ? "hidden" : "";
    const std::optional<ScriptStep> step = stepAt(cell);
    if (!step) {
        return dotted({place, mask, "no recorded call wrote it"});
    }
    const ComparedLogits* compared = steps.comparedAt(*step);
    return dotted({place, "“" + visibleToken(steps.labelOf(slot.id)) + "”", "position " + countText(slot.position),
                   mask, step == steps.badStep() ? "first bad step" : "", "call " + countText(step->call),
                   compared != nullptr ? "distance " + distanceText(compared->distance) : "",
                   slot.id != noValue ? QString("id %1").arg(slot.id) : ""});
}

QString SlotGrid::describe(QPoint point) const {
    if (const std::optional<Cell> cell = cellAt(point)) {
        return describeCell(*cell);
    }
    return step_ ? "The axis counts slots. Blue cells are this call’s input, grey ones were in the cache, and hollow "
                   "ones come later. A red bar marks logits that are too far from ours. Click a cell to see the step "
                   "that read it."
                 : "";
}

}  // namespace kvscope
