// The faults that have been met or opened since the program started, oldest first.
#pragma once

#include "protocol/capture.h"
#include "state/answer_stream.h"

#include <QAbstractListModel>

namespace kvscope {

struct ListedFault {
    SharedCapture capture;  // has the fault
    QString origin;         // "Chat", "Lab: nan", a file's name
    QString outcome;        // what became of the fault, where that is known
};

class FaultList : public QAbstractListModel {
    Q_OBJECT

public:
    FaultList(Selection& selection, const AnswerStream& stream);

    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    const ListedFault& at(int row) const { return faults_[row]; }

    // Each of these shows the fault in the inspector.
    void choose(int row);
    void add(ListedFault fault);

    // A capture that has no fault is only shown, and one that is listed already is chosen.
    void addCapture(const SharedCapture& capture);

Q_SIGNALS:
    void chosen(int row);
    void answerCaptured(const QString& fileName);  // a fault has left a capture that holds the conversation's text

private:
    std::optional<int> rowOf(const SharedCapture& capture) const;
    void append(ListedFault fault);
    void addFromChat(const SharedCapture& capture, int sequence, const QString& outcome);

    Selection& selection_;
    std::vector<ListedFault> faults_;
};

}  // namespace kvscope
