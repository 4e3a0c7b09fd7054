// A conversation that tells Qt's views when its rows change.
#pragma once

#include "chat/conversation.h"

#include <QAbstractListModel>

namespace kvscope {

class ConversationModel : public QAbstractListModel, public Conversation {
public:
    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;

private:
    void beginChange(RowChange change, int firstRow, int lastRow) override;
    void endChange(RowChange change) override;
    void announceAnswersChanged() override;
    void release(SharedCapture capture) override;
};

}  // namespace kvscope
