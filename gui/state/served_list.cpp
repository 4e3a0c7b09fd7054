#include "state/served_list.h"

#include "common/served_wording.h"
#include "state/fault_list.h"
#include "state/model_state.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

constexpr int servedRefreshMilliseconds = 250;

// In the order of ServedList::Column.
constexpr std::array<Term, ServedList::ColumnCount> servedColumns{{
    {"#", "Requests are numbered as they arrive"},
    {"State", "How far the request has come, or how it ended"},
    {"Request", "The start of its last question"},
    {"Client", "The program that sent it, or else its route"},
    {"Queue", "From its arrival to the start of its prefill"},
    {"1st token", "From its arrival to its first token"},
    {"tok/s", "Tokens a second after the first token, of all its answers together"},
    {"Cached", "The share of its prompt that came from the cache. A warning sign marks a miss."},
}};

std::uint64_t numberOfRow(const ServedRow& row) {
    return row.request.number;
}

QString cachedShareOf(const ServedRequest& request) {
    if (request.promptTokens == 0) {
        return {};
    }
    const qint64 percent = 100LL * request.cachedTokens / request.promptTokens;
    return percent == 0 && request.cachedTokens > 0 ? "<1%" : QString("%1%").arg(percent);
}

QString cellTextOf(const ServedRow& row, int column) {
    const ServedRequest& request = row.request;
    switch (column) {
    case ServedList::Number: return QString::number(request.number);
    case ServedList::State: return stateTextOf(request);
    case ServedList::Question:
        return QString::fromStdString(row.prompts > 0 ? row.question : request.error).simplified();
    case ServedList::Client: return senderOf(request);
    case ServedList::Queue: return durationText(request.queueSeconds);
    case ServedList::FirstToken: return durationText(request.firstTokenSeconds);
    case ServedList::Speed:
        return request.tokensPerSecond ? speedText(*request.tokensPerSecond).section(' ', 0, 0) : "";
    default: return cachedShareOf(request);
    }
}

QString toolTipOf(const ServedRow& row) {
    const ServedRequest& request = row.request;
    QStringList lines{QString::fromStdString(row.question), originOf(request), tokenCountsOf(request),
                      request.cacheMiss ? QString::fromStdString(explain(*request.cacheMiss)) : "",
                      QString::fromStdString(request.error)};
    lines.removeAll(QString());
    return plainToolTip(lines.join('\n'));
}

}  // namespace

ServedList::ServedList(ModelState& model, FaultList& faults, ServedLimits limits)
    : model_(model), faults_(faults), log_(limits, [this] {
          QMetaObject::invokeMethod(this, [this] { refreshSoon_.start(); }, Qt::QueuedConnection);
      }) {
    refreshSoon_.setSingleShot(true);
    refreshSoon_.setInterval(servedRefreshMilliseconds);
    connect(&refreshSoon_, &QTimer::timeout, this, &ServedList::refresh);
}

int ServedList::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(rows_.size());
}

int ServedList::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : ColumnCount;
}

QVariant ServedList::data(const QModelIndex& index, int role) const {
    if (!index.isValid() || (role != Qt::DisplayRole && role != Qt::ToolTipRole)) {
        return {};
    }
    return role == Qt::DisplayRole ? cellTextOf(at(index.row()), index.column()) : toolTipOf(at(index.row()));
}

QVariant ServedList::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal) {
        return {};
    }
    const bool isNumeric = section == Number || section >= Queue;
    switch (role) {
    case Qt::DisplayRole: return QString(servedColumns.at(section).name);
    case Qt::ToolTipRole: return QString(servedColumns.at(section).meaning);
    case Qt::TextAlignmentRole: return ((isNumeric ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter).toInt();
    default: return {};
    }
}

std::optional<int> ServedList::rowOf(std::uint64_t number) const {
    const auto found = std::ranges::lower_bound(rows_, number, {}, numberOfRow);
    return found != rows_.end() && found->request.number == number
               ? std::optional(static_cast<int>(found - rows_.begin()))
               : std::nullopt;
}

void ServedList::keepOnly(const std::vector<std::uint64_t>& numbers) {
    const auto hasGone = [&](int row) { return !std::ranges::binary_search(numbers, numberOfRow(rows_[row])); };
    for (int last = rowCount() - 1; last >= 0; --last) {
        if (hasGone(last)) {
            int first = last;
            while (first > 0 && hasGone(first - 1)) {
                --first;
            }
            beginRemoveRows({}, first, last);
            rows_.erase(rows_.begin() + first, rows_.begin() + last + 1);
            endRemoveRows();
            last = first;
        }
    }
}

void ServedList::refresh() {
    ServedNews news = log_.takeNews();
    keepOnly(news.numbers);
    const std::uint64_t newest = rows_.empty() ? 0 : numberOfRow(rows_.back());
    const auto firstNew = std::ranges::upper_bound(news.changed, newest, {}, numberOfRow);
    for (ServedRow& changed : std::span(news.changed.begin(), firstNew)) {
        if (const std::optional<int> row = rowOf(numberOfRow(changed))) {
            rows_[*row] = std::move(changed);
            Q_EMIT dataChanged(index(*row, 0), index(*row, ColumnCount - 1));
        } else {
            // Its first update came after that of a later request.
            const auto place = std::ranges::lower_bound(rows_, numberOfRow(changed), {}, numberOfRow);
            beginInsertRows({}, static_cast<int>(place - rows_.begin()), static_cast<int>(place - rows_.begin()));
            rows_.insert(place, std::move(changed));
            endInsertRows();
        }
    }
    if (firstNew != news.changed.end()) {
        beginInsertRows({}, rowCount(), rowCount() + static_cast<int>(news.changed.end() - firstNew) - 1);
        std::move(firstNew, news.changed.end(), std::back_inserter(rows_));
        endInsertRows();
    }
    for (const ServedFault& fault : news.faults) {
        faults_.addServed(
            {fault.capture, QString("Request %1").arg(fault.request), "It happened in a client’s request."});
    }
    model_.noteDeviceLoss(news.deviceLoss);
    if (news.needsReload) {
        model_.setNeedsReload(*news.needsReload);
    }
    Q_EMIT refreshed(news.events);
}

void ServedList::clear() {
    log_.clearEnded();
    refresh();
}

}  // namespace kvscope
