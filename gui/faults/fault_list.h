// The faults met since the program started, oldest first. No widgets.
#pragma once

#include "protocol/capture.h"

#include <QAbstractListModel>

#include <algorithm>
#include <optional>

namespace kvscope {

struct ListedFault {
    SharedCapture capture;  // has the fault
    QString origin;         // "Chat", "Lab: nan", a file's name
    QString outcome;        // what became of it, where that is known
};

class FaultList : public QAbstractListModel {
public:
    int rowCount(const QModelIndex& parent = {}) const override {
        return parent.isValid() ? 0 : static_cast<int>(faults_.size());
    }

    QVariant data(const QModelIndex& index, int role) const override {
        if (!index.isValid() || role != Qt::DisplayRole) {
            return {};
        }
        const ListedFault& listed = at(index.row());
        return QString::fromStdString(std::string(nameOf(listed.capture->fault->kind))) + '\n' + listed.origin;
    }

    const ListedFault& at(int row) const { return faults_[row]; }

    std::optional<int> rowOf(const SharedCapture& capture) const {
        const auto found = std::ranges::find(faults_, capture, &ListedFault::capture);
        return found == faults_.end() ? std::nullopt : std::optional(static_cast<int>(found - faults_.begin()));
    }

    void setOutcome(int row, const QString& outcome) {
        faults_[row].outcome = outcome;
        Q_EMIT dataChanged(index(row), index(row));
    }

    void append(ListedFault fault) {
        beginInsertRows({}, rowCount(), rowCount());
        faults_.push_back(std::move(fault));
        endInsertRows();
    }

private:
    std::vector<ListedFault> faults_;
};

}  // namespace kvscope
