// The served requests as the rows of a table, oldest first. It takes the log's news a few times a second.
#pragma once

#include "state/served_log.h"

#include <QAbstractTableModel>
#include <QTimer>

namespace kvscope {

class FaultList;
class ModelState;

class ServedList : public QAbstractTableModel {
    Q_OBJECT

public:
    enum Column { Number, State, Question, Client, Queue, FirstToken, Speed, Cached, ColumnCount };

    ServedList(ModelState& model, FaultList& faults, ServedLimits limits = {});

    ServedLog& log() { return log_; }

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
    const ServedRow& at(int row) const { return rows_[row]; }
    std::optional<int> rowOf(std::uint64_t number) const;

    // Takes the news at once.
    void refresh();

    // Forgets every request that has ended.
    void clear();

Q_SIGNALS:
    // The rows are up to date. `events` are the new ones of the answer that the log watches.
    void refreshed(const std::vector<kvscope::Event::Content>& events);

private:
    void keepOnly(const std::vector<std::uint64_t>& numbers);

    ModelState& model_;
    FaultList& faults_;
    std::vector<ServedRow> rows_;
    QTimer refreshSoon_;
    ServedLog log_;
};

}  // namespace kvscope
