#include "state/conversation_model.h"

#include <QThreadPool>

namespace kvscope {

int ConversationModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : Conversation::rowCount();
}

QVariant ConversationModel::data(const QModelIndex& index, int role) const {
    return index.isValid() && role == Qt::DisplayRole ? QString::fromStdString(turns()[index.row()].text) : QVariant();
}

void ConversationModel::beginChange(RowChange change, int firstRow, int lastRow) {
    switch (change) {
    case RowChange::Insert: return beginInsertRows({}, firstRow, lastRow);
    case RowChange::Remove: return beginRemoveRows({}, firstRow, lastRow);
    case RowChange::Reset: return beginResetModel();
    }
}

void ConversationModel::endChange(RowChange change) {
    switch (change) {
    case RowChange::Insert: return endInsertRows();
    case RowChange::Remove: return endRemoveRows();
    case RowChange::Reset: return endResetModel();
    }
}

void ConversationModel::announceAnswersChanged() {
    Q_EMIT dataChanged(index(firstAnswerRow()), index(rowCount() - 1));
}

// Frees the capture on another thread. It may own a whole context's records, and freeing those takes several frames.
void ConversationModel::release(SharedCapture capture) {
    QThreadPool::globalInstance()->start([capture = std::move(capture)] {});
}

}  // namespace kvscope
