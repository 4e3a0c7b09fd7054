// The saved conversations as an item model, with the search match in each.
#pragma once

#include "chat/conversation_store.h"

#include <QAbstractListModel>

#include <vector>

namespace kvscope {

// The rows are unordered, and include those that do not match the search. A proxy model sorts and filters them.
class ConversationList : public QAbstractListModel {
    Q_OBJECT

public:
    enum Role {
        NameRole = Qt::UserRole,
        UpdatedRole,
        DetailRole,  // the date, the text that the search found, or why it cannot be opened
        MatchesRole,
        IsOpenRole,
        HasTextRole,
        IsReadableRole,
    };

    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    Qt::ItemFlags flags(const QModelIndex& index) const override;
    bool setData(const QModelIndex& index, const QVariant& value, int role) override;

    // Returns an invalid index if no conversation has this name.
    QModelIndex indexOf(const QString& name) const;

    void put(ConversationEntry entry);
    void remove(const QString& name);
    void markOpen(const QString& name);

    // Searches titles and the messages of every branch for these words, in this order, ignoring case.
    void search(const QString& words);

Q_SIGNALS:
    void renameRequested(const QString& name, const QString& title);

private:
    struct Row {
        ConversationEntry entry;  // its text has been moved to `text`
        QString text;
        bool matches = true;
        qsizetype found = -1;  // the offset of the match in `text`
    };

    void searchIn(Row& row) const;
    QString detailOf(const Row& row) const;

    std::vector<Row> rows_;
    QString open_;
    QString words_;
};

}  // namespace kvscope
