#include "remote/remote_cache_view.h"

#include "common/wording.h"
#include "widgets/widgets.h"

#include <QHeaderView>
#include <QLabel>
#include <QProgressBar>
#include <QStandardItemModel>
#include <QTableView>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int metricsPauseMilliseconds = 2000;
constexpr int failedMetricsPauseMilliseconds = 15000;

QString remoteReuseText(const StepRecord* step) {
    if (step == nullptr) {
        return "Each answer’s cached prompt tokens appear here.";
    }
    if (step->promptTokens < 0 || step->cachedTokens < 0) {
        return "The server has not told how many prompt tokens were cached.";
    }
    return QString("%1 of %2 came from the cache.")
        .arg(countText(step->cachedTokens), countText(step->promptTokens, "prompt token"));
}

QString metricValueText(double value) {
    const bool isWhole = value == std::trunc(value) && std::abs(value) < 1e15;
    return isWhole ? countText(static_cast<qint64>(value)) : QString::number(value, 'g', 4);
}

// The series on the cache come first, and then those on the queue.
int metricRank(const std::string& name) {
    const auto has = [&name](const char* word) { return name.find(word) != std::string::npos; };
    return has("cache") || has("token_usage") ? 0 : has("running") || has("waiting") || has(":requests_") ? 1 : 2;
}

}  // namespace

RemoteCacheView::RemoteCacheView(Requests& requests, const Selection& selection)
    : selection_(selection), reuse_(makeWrappingLabel({}, "", "remoteReuse")), share_(new QProgressBar),
      problem_(makeWrappingLabel({}, "muted", "remoteMetricsProblem")), rows_(new QStandardItemModel(0, 2, this)),
      table_(makePlainTable()), reading_(requests) {
    share_->setAccessibleName("Cached share of the prompt");
    share_->setTextVisible(false);
    rows_->setHorizontalHeaderLabels({"The server’s /metrics", "Value"});
    rows_->horizontalHeaderItem(0)->setTextAlignment(Qt::AlignLeft | Qt::AlignVCenter);
    rows_->horizontalHeaderItem(1)->setTextAlignment(Qt::AlignRight | Qt::AlignVCenter);
    table_->setObjectName("remoteMetrics");
    table_->setAccessibleName("The server’s metrics");
    table_->setModel(rows_);
    table_->setEditTriggers(QAbstractItemView::NoEditTriggers);
    table_->setWordWrap(false);
    table_->horizontalHeader()->setSectionResizeMode(0, QHeaderView::Stretch);
    table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 3);
    problem_->hide();
    makeColumn(this, {.margins = {12, 2, 12, 6}, .spacing = 5},
               {reuse_,
                share_,
                makeWrappingLabel("A remote engine does not show its layers or pages.", "muted"),
                problem_,
                {table_, 1}});

    nextReading_.setSingleShot(true);
    connect(&nextReading_, &QTimer::timeout, this, [this] { reading_.start(ReadMetrics{}); });
    reading_.on<EngineMetrics>(this, [this](const EngineMetrics& metrics) { showMetrics(metrics); });
    connect(&reading_, &RequestSlot::ended, this, &RemoteCacheView::endReading);
    connect(&selection, &Selection::inspectedStepChanged, this, &RemoteCacheView::showReuse);
    showReuse();
}

void RemoteCacheView::showEvent(QShowEvent* /*event*/) {
    nextReading_.start(0);
}

void RemoteCacheView::hideEvent(QHideEvent* /*event*/) {
    nextReading_.stop();
}

void RemoteCacheView::endReading(const RequestEnded& ending) {
    showText(problem_, ending.failure ? messageOf(*ending.failure) : "");
    if (ending.failure) {
        rows_->setRowCount(0);  // old figures would pass for current ones
    }
    if (isVisible()) {
        nextReading_.start(ending.failure ? failedMetricsPauseMilliseconds : metricsPauseMilliseconds);
    }
}

void RemoteCacheView::showReuse() {
    const SharedStepRecord step = selection_.inspectedStep().record;
    const bool isTold = step && step->promptTokens > 0 && step->cachedTokens >= 0;
    reuse_->setText(remoteReuseText(step.get()));
    share_->setMaximum(isTold ? step->promptTokens : 1);
    share_->setValue(isTold ? std::min(step->cachedTokens, step->promptTokens) : 0);
}

void RemoteCacheView::showMetrics(const EngineMetrics& metrics) {
    std::vector<std::pair<std::string, double>> series(metrics.values.begin(), metrics.values.end());
    std::ranges::stable_sort(series, {}, [](const auto& each) { return metricRank(each.first); });
    rows_->setRowCount(static_cast<int>(series.size()));
    for (int row = 0; row < rows_->rowCount(); ++row) {
        const QString name = QString::fromStdString(series[row].first);
        rows_->setItemData(rows_->index(row, 0), {{Qt::DisplayRole, name}, {Qt::ToolTipRole, plainToolTip(name)}});
        rows_->setItemData(rows_->index(row, 1),
                           {{Qt::DisplayRole, metricValueText(series[row].second)},
                            {Qt::TextAlignmentRole, static_cast<int>(Qt::AlignRight | Qt::AlignVCenter)}});
    }
}

}  // namespace kvscope
