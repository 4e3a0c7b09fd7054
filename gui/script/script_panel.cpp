#include "script/script_panel.h"

#include "common/script_wording.h"
#include "inspector/logits_model.h"
#include "script/slot_grid.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QHeaderView>
#include <QLabel>
#include <QScopedValueRollback>
#include <QTableView>

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

constexpr auto callHeadings = std::to_array<ColumnHeading>({
    {"Call", "The forward calls, counted from 0."},
    {"Input", "The call’s rows, and the tokens in each."},
    {"Distance", "How far the call’s worst logits are from ours. A ! marks a distance above the tolerance."},
});

// "chat.py:12 · generate · positions given · mask of 12"
QString factsOfCall(const RecordedCall& call) {
    return dotted({recordedName(call.line), call.via == RecordedCall::Via::Generate ? "generate" : "",
                   call.maskLength ? "mask of " + countText(*call.maskLength) : "no mask",
                   call.givesPositions ? "positions given" : "no positions given",
                   call.cachePosition ? "cache_position " + countText(*call.cachePosition) : "",
                   call.opaque.empty() ? "" : "not replayed: " + recordedName(call.opaque)});
}

}  // namespace

class CallTable : public HeadedTable {
public:
    enum Column { Number, Input, Distance };

    explicit CallTable(QObject* parent) : HeadedTable(callHeadings, parent) {}

    // A run that only grows keeps the table's scroll position.
    void setScript(const SharedScriptView& script) {
        const int count = script ? script->steps.callCount() : 0;
        if (count < rowCount()) {
            beginResetModel();
            script_ = script;
            endResetModel();
        } else if (count > rowCount()) {
            beginInsertRows({}, rowCount(), count - 1);
            script_ = script;
            endInsertRows();
        } else if (std::exchange(script_, script) == script) {
            return;
        }
        if (count > 0) {
            Q_EMIT dataChanged(index(0, 0), index(count - 1, Distance));
        }
    }

    int rowCount(const QModelIndex& parent = {}) const override {
        return script_ && !parent.isValid() ? script_->steps.callCount() : 0;
    }

    QVariant data(const QModelIndex& index, int role) const override {
        if (!index.isValid()) {
            return {};
        }
        switch (role) {
        case Qt::DisplayRole: return textOf(index.row(), index.column());
        case Qt::TextAlignmentRole: return headerData(index.column(), Qt::Horizontal, role);
        case Qt::ToolTipRole: return plainToolTip(factsOfCall(script_->steps.call(index.row())));
        case Qt::ForegroundRole: return isWrong(index.row()) ? theme().danger : theme().text;
        default: return {};
        }
    }

private:
    bool isWrong(int call) const {
        const ScriptSteps& steps = script_->steps;
        return steps.hasFailed(call) || (steps.badStep() && steps.badStep()->call == call) ||
               (steps.worstOf(call) != nullptr && isTooFar(*steps.worstOf(call)));
    }

    QString textOf(int index, int column) const {
        const RecordedCall& call = script_->steps.call(index);
        if (column != Distance) {
            return column == Number ? countText(index)
                                    : countText(std::ssize(call.rows)) + " × " + countText(call.columns);
        }
        if (!call.result) {
            return script_->steps.hasFailed(index) ? "failed" : "no result";
        }
        const ComparedLogits* worst = script_->steps.worstOf(index);
        return worst == nullptr ? "" : (isTooFar(*worst) ? "! " : "") + distanceText(worst->distance);
    }

    SharedScriptView script_;
};

ScriptPanel::ScriptPanel(Selection& selection)
    : selection_(selection), calls_(new CallTable(this)), table_(makePlainTable()), grid_(new SlotGrid),
      summary_(makeLabel({}, "muted", "scriptSummary")), tools_(grid_->makeZoomButtons("slots")) {
    summary_->setParent(this);
    tools_->setParent(this);
    setUpCalls();
    makeRow(this, {.margins = {8, 0, 0, 2}, .spacing = 4}, {table_, {grid_, 1}});
    connect(grid_, &SlotGrid::stepChosen, &selection, &Selection::selectScriptStep);
    connect(&selection, &Selection::inspectedStepChanged, this, &ScriptPanel::refresh);
}

void ScriptPanel::setUpCalls() {
    table_->setObjectName("callsTable");
    table_->setAccessibleName("The script’s calls");
    table_->setModel(calls_);
    table_->setSelectionMode(QAbstractItemView::SingleSelection);
    table_->setSelectionBehavior(QAbstractItemView::SelectRows);
    table_->setWordWrap(false);
    table_->setFont(scaledFont(font(), 0.92));
    const QFontMetrics metrics(table_->font());
    table_->verticalHeader()->setDefaultSectionSize(metrics.height() + 4);
    QHeaderView* columns = table_->horizontalHeader();
    columns->setFont(table_->font());
    columns->setHighlightSections(false);
    columns->resizeSection(CallTable::Number, metrics.horizontalAdvance("8,888") + 8);
    columns->resizeSection(CallTable::Input, metrics.horizontalAdvance("88 × 888") + 8);
    columns->resizeSection(CallTable::Distance, metrics.horizontalAdvance("Distance") + 12);
    constexpr int scrollBarWidth = 12;
    table_->setFixedWidth(columns->length() + scrollBarWidth);
    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this](const QModelIndex& index) { chooseCall(index.row()); });
    connect(table_, &QTableView::clicked, this, [this](const QModelIndex& index) { chooseCall(index.row()); });
}

// The inspected row stays the same from call to call, but the bad call is shown at its bad step.
void ScriptPanel::chooseCall(int call) {
    const std::optional<ScriptStep> inspected = selection_.inspectedScriptStep();
    if (!isRefreshing_ && call >= 0 && inspected) {
        const ScriptSteps& steps = selection_.shownScript()->steps;
        const std::optional<ScriptStep> bad = steps.badStep();
        selection_.selectScriptStep(bad && bad->call == call ? *bad : steps.lastStepOf(call, inspected->row));
    }
}

void ScriptPanel::showEvent(QShowEvent* /*event*/) {
    refresh();
}

void ScriptPanel::resizeEvent(QResizeEvent* /*event*/) {
    table_->scrollTo(table_->currentIndex());
}

void ScriptPanel::refresh() {
    const QScopedValueRollback refreshing(isRefreshing_, true);
    const SharedScriptView script = isVisible() ? selection_.shownScript() : nullptr;
    const std::optional<ScriptStep> step = script ? selection_.inspectedScriptStep() : std::nullopt;
    calls_->setScript(script);
    grid_->setStep(script, step);
    summary_->setText(step ? factsOfCall(script->steps.call(step->call)) : "");
    summary_->setToolTip(step ? plainToolTip(summary_->text()) : "");
    if (step && table_->currentIndex().row() != step->call) {
        table_->doItemsLayout();  // otherwise the table cannot yet scroll to calls that have just been added
        table_->scrollTo(calls_->index(std::max(0, step->call - 2), 0));  // the calls that led up to it matter too
        table_->setCurrentIndex(calls_->index(step->call, 0));
    }
}

}  // namespace kvscope
