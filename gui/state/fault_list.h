// The faults that have occurred or been opened from captures since the program started, oldest first.
#pragma once

#include "protocol/capture.h"
#include "state/answer_stream.h"

#include <QAbstractListModel>

namespace kvscope {

struct ListedFault {
    SharedCapture capture;  // always contains a fault
    QString origin;         // "Chat", "Lab: nan", a file's name
    QString outcome;        // what became of the fault, where that is known
    bool isServed = false;
};

inline constexpr int mostServedFaults = 20;

class FaultList : public QAbstractListModel {
    Q_OBJECT

public:
    FaultList(Selection& selection, const AnswerStream& stream);

    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    const ListedFault& at(int row) const { return faults_[row]; }

    // `choose`, `add` and `addCapture` all show the fault in the inspector.
    void choose(int row);
    void add(ListedFault fault);

    // A capture without a fault is shown but not listed. A capture that is already listed is chosen again.
    void addCapture(const SharedCapture& capture);

    // Lists a served request's fault, and leaves the inspector as it is. Older ones make room for it.
    void addServed(ListedFault fault);

Q_SIGNALS:
    void chosen(int row);
    void answerCaptured(const QString& fileName);  // a fault's capture file contains the conversation's text

private:
    std::optional<int> rowOf(const SharedCapture& capture) const;
    void append(ListedFault fault);
    void addFromChat(const SharedCapture& capture, int sequence, const QString& outcome);

    Selection& selection_;
    std::vector<ListedFault> faults_;
    SharedCapture chosen_;
};

}  // namespace kvscope
