// The saved conversations as an item model, with what a search finds in each.
#pragma once

#include "chat/conversation_store.h"

#include <QAbstractListModel>

#include <vector>

namespace kvscope {

// Its rows are in no order, and include those that the search rules out: a proxy sorts and filters them.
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

    // Invalid if there is none.
    QModelIndex indexOf(const QString& name) const;

    void put(ConversationEntry entry);
    void remove(const QString& name);
    void markOpen(const QString& name);

    // Finds these words, in this order and in either case, in a title or in a message of any branch.
    void search(const QString& words);

Q_SIGNALS:
    void renameRequested(const QString& name, const QString& title);

private:
    struct Row {
        ConversationEntry entry;  // without its text, which moves to the next field
        QString text;
        bool matches = true;
        qsizetype found = -1;  // where in its text
    };

    void searchIn(Row& row) const;
    QString detailOf(const Row& row) const;

    std::vector<Row> rows_;
    QString open_;
    QString words_;
};

}  // namespace kvscope
