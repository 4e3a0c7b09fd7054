// The most likely tokens of one step as a table. The sampled token always has a row.
#pragma once

#include "protocol/step_record.h"

#include <QAbstractTableModel>

#include <limits>
#include <map>
#include <span>

namespace kvscope {

// "75.0%", "<0.01%", or nothing for NaN
QString probabilityText(float probability);

// Describes in one line what the constraint did at this step. Empty if there was no constraint.
QString blockingOf(const GeneratedToken& token);

struct ColumnHeading {
    const char* name;
    const char* meaning;
    Qt::AlignmentFlag side = Qt::AlignRight;  // also aligns the column's cells
};

// The base class of the logits table and the layers table.
class HeadedTable : public QAbstractTableModel {
public:
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

protected:
    HeadedTable(std::span<const ColumnHeading> headings, QObject* parent)
        : QAbstractTableModel(parent), headings_(headings) {}

    // A model reset loses the scroll position and repaints the header, so it is used only when the row count changes.
    template <typename Row>
    void replaceRows(std::vector<Row>& rows, std::vector<Row> replacement) {
        if (rows.size() != replacement.size()) {
            beginResetModel();
            rows = std::move(replacement);
            endResetModel();
        } else if (!rows.empty()) {
            rows = std::move(replacement);
            Q_EMIT dataChanged(index(0, 0), index(rowCount() - 1, columnCount() - 1));
        }
    }

private:
    std::span<const ColumnHeading> headings_;
};

class LogitsModel : public HeadedTable {
public:
    enum Column { Rank, Token, Probability, Ours, Sampled, Logit, Id };
    enum Role {
        ShareRole = Qt::UserRole,  // the column's probability as a number
        ChosenRole,                // whether the row was sampled
        BlockedRole,               // whether the constraint blocked the token
        CutRole,                   // whether the constraint or a sampler removed the token
    };

    explicit LogitsModel(QObject* parent = nullptr);

    // A null `token` empties the table. `rank` is the chosen token's rank, from 1, for use if it is outside the top.
    void setToken(const GeneratedToken* token, std::optional<int> rank = {});

    // Shows a script's prediction, which may lack a chosen token. `ours` has the probabilities of a right run, by id.
    void setScriptToken(const GeneratedToken& token, std::optional<int> rank, const std::map<TokenId, float>& ours);

    const ScoredToken& tokenAt(int row) const { return rows_[row].token; }
    bool hasPenalties() const;

    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;

    // Returns -1 when the table is empty.
    int chosenRow() const;

private:
    struct Row {
        ScoredToken token;
        QString rank;
        bool isChosen = false;
        float ours = std::numeric_limits<float>::quiet_NaN();
    };

    static std::vector<Row> rowsOf(const GeneratedToken& token, std::optional<int> rank);
    static QString textOf(const Row& row, int column);
    QString toolTipOf(const Row& row) const;

    std::vector<Row> rows_;
    bool isForced_ = false;
};

}  // namespace kvscope
