#include "history/conversation_list.h"

#include "common/wording.h"

#include <QDateTime>
#include <QStringMatcher>

#include <algorithm>

namespace kvscope {
namespace {

QString whenText(Timestamp time) {
    const QDateTime local = QDateTime::fromMSecsSinceEpoch(time.time_since_epoch().count());
    const QLocale english(QLocale::English);
    const qint64 days = local.date().daysTo(QDate::currentDate());
    if (days == 0 || days == 1) {
        return (days == 0 ? "Today, " : "Yesterday, ") + english.toString(local, "HH:mm");
    }
    return english.toString(local, local.date().year() == QDate::currentDate().year() ? "d MMMM" : "d MMMM yyyy");
}

}  // namespace

int ConversationList::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(rows_.size());
}

QString ConversationList::detailOf(const Row& row) const {
    constexpr qsizetype lead = 14;
    constexpr qsizetype longest = 160;
    const ConversationEntry& entry = row.entry;
    if (entry.state != ConversationEntry::State::Readable) {
        return entry.state == ConversationEntry::State::Newer ? "From a newer KVScope" : "Cannot be read";
    }
    if (row.found < 0) {
        return whenText(entry.updated);
    }
    qsizetype start = row.found;
    while (start > 0 && row.found - start < lead && row.text[start - 1] != '\n') {
        --start;
    }
    start += row.text[start].isLowSurrogate() ? 1 : 0;
    const bool isCut = start > 0 && row.text[start - 1] != '\n';
    return (isCut ? "…" : "") + row.text.mid(start, longest).section('\n', 0, 0).simplified();
}

QVariant ConversationList::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) {
        return {};
    }
    const Row& row = rows_[index.row()];
    const ConversationEntry& entry = row.entry;
    switch (role) {
    case Qt::DisplayRole:
    case Qt::EditRole: return QString::fromStdString(entry.title);
    case Qt::ToolTipRole:
        return plainToolTip(entry.problem.empty()
                                ? shortened(entry.title, 400) + '\n' + whenText(entry.updated)
                                : QString::fromStdString(entry.problem) + "\nThe file is left as it is.");
    case Qt::AccessibleDescriptionRole:
    case DetailRole: return detailOf(row);
    case NameRole: return QString::fromStdString(entry.name);
    case UpdatedRole: return qint64{entry.updated.time_since_epoch().count()};
    case MatchesRole: return row.matches;
    case IsOpenRole: return entry.name == open_.toStdString();
    case HasTextRole: return entry.hasText;
    case IsReadableRole: return entry.problem.empty();
    default: return {};
    }
}

Qt::ItemFlags ConversationList::flags(const QModelIndex& index) const {
    return QAbstractListModel::flags(index).setFlag(Qt::ItemIsEditable, index.data(IsReadableRole).toBool());
}

// This only requests the rename. The row is updated once the file has been changed.
bool ConversationList::setData(const QModelIndex& index, const QVariant& value, int role) {
    const QString title = value.toString().simplified();
    if (role != Qt::EditRole || !index.isValid() || title == index.data()) {
        return false;
    }
    Q_EMIT renameRequested(index.data(NameRole).toString(), title);
    return true;
}

QModelIndex ConversationList::indexOf(const QString& name) const {
    const auto found = std::ranges::find(rows_, name.toStdString(),
                                         [](const Row& row) -> const std::string& { return row.entry.name; });
    return found == rows_.end() ? QModelIndex() : index(static_cast<int>(found - rows_.begin()));
}

void ConversationList::put(ConversationEntry entry) {
    QString text = QString::fromStdString(std::exchange(entry.text, {}));
    Row row{.entry = std::move(entry), .text = std::move(text)};
    searchIn(row);
    if (const QModelIndex known = indexOf(QString::fromStdString(row.entry.name)); known.isValid()) {
        rows_[known.row()] = std::move(row);
        Q_EMIT dataChanged(known, known);
    } else {
        beginInsertRows({}, rowCount(), rowCount());
        rows_.push_back(std::move(row));
        endInsertRows();
    }
}

void ConversationList::remove(const QString& name) {
    if (const QModelIndex known = indexOf(name); known.isValid()) {
        beginRemoveRows({}, known.row(), known.row());
        rows_.erase(rows_.begin() + known.row());
        endRemoveRows();
    }
}

void ConversationList::markOpen(const QString& name) {
    for (const QString& changed : {std::exchange(open_, name), name}) {
        if (const QModelIndex known = indexOf(changed); known.isValid()) {
            Q_EMIT dataChanged(known, known, {IsOpenRole});
        }
    }
}

void ConversationList::searchIn(Row& row) const {
    row.found = words_.isEmpty() ? -1 : QStringMatcher(words_, Qt::CaseInsensitive).indexIn(row.text);
    row.matches = row.found >= 0 || QString::fromStdString(row.entry.title).contains(words_, Qt::CaseInsensitive);
}

void ConversationList::search(const QString& words) {
    const bool isNarrower = words.trimmed().contains(words_);
    words_ = words.trimmed();
    for (Row& row : rows_) {
        if (row.matches || !isNarrower) {
            searchIn(row);
        }
    }
    if (!rows_.empty()) {
        Q_EMIT dataChanged(index(0), index(rowCount() - 1));
    }
}

}  // namespace kvscope
