// The likeliest tokens of one step as a table. The chosen token always has a row.
#pragma once

#include "protocol/step_record.h"

#include <QAbstractTableModel>

#include <span>

namespace kvscope {

// "75.0%", "<0.01%"
QString probabilityText(float probability);

// What the constraint did at this step, in a line. Empty if there was none.
QString blockingOf(const GeneratedToken& token);

struct ColumnHeading {
    const char* name;
    const char* meaning;
    Qt::AlignmentFlag side = Qt::AlignRight;  // for the column's cells too
};

// Answers headerData for a table with these columns.
QVariant headingOf(std::span<const ColumnHeading> headings, int section, Qt::Orientation orientation, int role);

class LogitsModel : public QAbstractTableModel {
public:
    enum Column { Rank, Token, Probability, Sampled, Logit, Id, ColumnCount };
    enum Role {
        ShareRole = Qt::UserRole,  // the probability as a number
        ChosenRole,                // whether the row was sampled
        BlockedRole,               // whether the constraint ruled it out
        CutRole,                   // whether it or a sampler did
    };

    using QAbstractTableModel::QAbstractTableModel;

    // Null empties the table. `rank` is the chosen token's, from 1, if that is known beyond the top.
    void setToken(const GeneratedToken* token, std::optional<int> rank = {});

    const ScoredToken& tokenAt(int row) const { return rows_[row].token; }
    bool hasPenalties() const;

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

    // -1 when the table is empty.
    int chosenRow() const;

private:
    struct Row {
        ScoredToken token;
        QString rank;
        bool isChosen = false;
    };

    static QString textOf(const Row& row, int column);
    QString toolTipOf(const Row& row) const;

    std::vector<Row> rows_;
    bool isForced_ = false;
};

}  // namespace kvscope
