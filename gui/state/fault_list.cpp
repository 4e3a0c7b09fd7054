#include "state/fault_list.h"

#include "common/wording.h"
#include "files.h"

#include <algorithm>

namespace kvscope {

FaultList::FaultList(Selection& selection, const AnswerStream& stream) : selection_(selection) {
    connect(&stream, &AnswerStream::answered, this, [this](const Answer& answer) {
        if (answer.recoveredFault) {
            addFromChat(answer.recoveredCapture, answer.sequence, "The CPU took over the answer.");
        }
        if (answer.fault) {
            const bool isAlone = selection_.conversation().candidates().empty();
            const QString subject = isAlone ? "The answer" : candidateName(answer.sequence);
            addFromChat(answer.capture, answer.sequence, subject + " stopped there, and the text so far is kept.");
        }
    });
}

int FaultList::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(faults_.size());
}

QVariant FaultList::data(const QModelIndex& index, int role) const {
    if (!index.isValid() || role != Qt::DisplayRole) {
        return {};
    }
    const ListedFault& listed = at(index.row());
    return QString::fromStdString(std::string(nameOf(listed.capture->fault->kind))) + '\n' + listed.origin;
}

std::optional<int> FaultList::rowOf(const SharedCapture& capture) const {
    const auto found = std::ranges::find(faults_, capture, &ListedFault::capture);
    return found == faults_.end() ? std::nullopt : std::optional(static_cast<int>(found - faults_.begin()));
}

void FaultList::choose(int row) {
    chosen_ = at(row).capture;
    selection_.inspectFault(chosen_);
    Q_EMIT chosen(row);
}

void FaultList::append(ListedFault fault) {
    beginInsertRows({}, rowCount(), rowCount());
    faults_.push_back(std::move(fault));
    endInsertRows();
}

void FaultList::add(ListedFault fault) {
    append(std::move(fault));
    choose(rowCount() - 1);
}

void FaultList::addCapture(const SharedCapture& capture) {
    if (const std::optional<int> row = rowOf(capture)) {
        choose(*row);
    } else if (capture->fault) {
        add({capture, QString::fromStdString(toUtf8(capture->file.filename()))});
    } else {
        selection_.showRecording(capture);
    }
}

void FaultList::addServed(ListedFault fault) {
    if (rowOf(fault.capture)) {
        return;  // when a device fails, all answers share one capture
    }
    // The Faults panel shows the chosen fault, or else the first, so those two stay.
    if (std::ranges::count(faults_, true, &ListedFault::isServed) >= mostServedFaults) {
        const auto oldest = std::find_if(faults_.begin() + 1, faults_.end(), [this](const ListedFault& listed) {
            return listed.isServed && listed.capture != chosen_;
        });
        const auto row = static_cast<int>(oldest - faults_.begin());
        beginRemoveRows({}, row, row);
        faults_.erase(oldest);
        endRemoveRows();
    }
    fault.isServed = true;
    append(std::move(fault));
}

void FaultList::addFromChat(const SharedCapture& capture, int sequence, const QString& outcome) {
    if (!capture->file.empty()) {
        Q_EMIT answerCaptured(QString::fromStdString(toUtf8(capture->file.filename())));
    }
    const QString discarded = "That answer had been discarded already.";
    const bool isShown = selection_.conversation().rowOfSequence(sequence).has_value();
    const std::optional<int> row = rowOf(capture);  // when a device fails, all candidates share one capture
    if (!row) {
        isShown ? add({capture, "Chat", outcome}) : append({capture, "Chat", discarded});
    } else if (isShown && at(*row).outcome == discarded) {
        faults_[*row].outcome = outcome;
        choose(*row);
    }
}

}  // namespace kvscope
