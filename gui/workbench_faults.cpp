// The part of workbench.h that deals with faults, captures and the diagnostic tools.
#include "workbench.h"

#include "capture/capture_file.h"
#include "error.h"
#include "faults/recording.h"
#include "files.h"
#include "wording.h"

namespace kvscope {

void Workbench::followDiagnoses() {
    connect(&bridge_, &EngineBridge::deviceChanged, this, [this](const ModelSummary& model) {
        model_ = model;
        if (activity_ == Activity::Answering) {
            conversation_.forgetDevices();
        }
        restartReason_ = QString::fromStdString(model.deviceFallback);
        Q_EMIT modelChanged();
        Q_EMIT inspectedStepChanged();
    });
    connect(&bridge_, &EngineBridge::labEnded, this, [this](const LabResult& result) {
        const QString summary = QString::fromStdString(result.summary);
        noteDeviceLoss(result.capture->fault);
        setActivity(Activity::Idle);
        if (result.capture->fault) {
            addFault({result.capture, "Lab: " + QString::fromStdString(result.capture->lab.value_or("")), summary});
        } else {
            Q_EMIT commandFailed(summary);
        }
    });
    connect(&bridge_, &EngineBridge::examined, this, [this](const DoctorReport& report) {
        Q_EMIT examined(report);
        setActivity(Activity::Idle);
    });
    connect(&bridge_, &EngineBridge::compared, this, [this](const Comparison& comparison) {
        noteDeviceLoss(comparison.fault);
        Q_EMIT compared(comparison);
        setActivity(Activity::Idle);
    });
}

void Workbench::endAnswer(const Answer& answer) {
    noteEnding(answer);
    undoEmptyBranch();
    setActivity(Activity::Idle);
    listFaults(answer);
}

void Workbench::noteEnding(const Answer& answer) {
    conversation_.finish(answer);
    needsReload_ = answer.finish == Finish::Error;
    noteDeviceLoss(answer.fault);
}

void Workbench::listFaults(const Answer& answer) {
    const auto list = [&](const SharedCapture& capture, const QString& outcome) {
        if (!capture->file.empty()) {
            Q_EMIT answerCaptured(QString::fromStdString(toUtf8(capture->file.filename())));
        }
        const QString discarded = "That answer had been discarded already.";
        const bool isShown = conversation_.rowOfSequence(answer.sequence).has_value();
        const std::optional<int> row = faults_.rowOf(capture);  // a device fails for all candidates at once
        if (!row && isShown) {
            addFault({capture, "Chat", outcome});
        } else if (!row) {
            faults_.append({capture, "Chat", discarded});
        } else if (isShown && faults_.at(*row).outcome == discarded) {
            faults_.setOutcome(*row, outcome);
            chooseFault(*row);
        }
    };
    if (answer.recoveredFault) {
        list(answer.recoveredCapture, "The CPU took over the answer.");
    }
    if (answer.fault) {
        const QString subject = conversation_.candidates().empty() ? "The answer" : candidateName(answer.sequence);
        list(answer.capture, subject + " stopped there, and the text so far is kept.");
    }
}

void Workbench::noteDeviceLoss(const std::optional<Fault>& fault) {
    if (fault && fault->kind == FaultKind::DeviceLost) {
        restartReason_ = QString::fromStdString(fault->message + ' ' + fault->remedy);
    }
}

void Workbench::addFault(ListedFault fault) {
    faults_.append(std::move(fault));
    chooseFault(faults_.rowCount() - 1);
}

void Workbench::chooseFault(int row) {
    const SharedCapture& capture = faults_.at(row).capture;
    if (const auto token = findFault(*capture, conversation_.turns())) {
        closeRecording();
        inspectFault(capture, token);
    } else {
        showRecording(capture);
    }
    Q_EMIT faultChosen(row);
}

void Workbench::inspectFault(const SharedCapture& capture, std::optional<TurnSpan> token) {
    inspectedFault_ = capture;
    faultToken_ = token;
    Q_EMIT selectionChanged();
    Q_EMIT inspectedStepChanged();
}

void Workbench::showRecording(const SharedCapture& capture) {
    selectToken(std::nullopt);
    Recording recording = recordingOf(*capture);
    shownCapture_ = capture;
    recording_.assign(std::move(recording.turns));
    Q_EMIT recordingChanged();
    inspectFault(capture->fault ? capture : nullptr, recording.faultToken);
}

void Workbench::closeRecording() {
    selectToken(std::nullopt);
    if (shownCapture_) {
        shownCapture_.reset();
        recording_.clear();
        Q_EMIT recordingChanged();
        Q_EMIT inspectedStepChanged();
    }
}

void Workbench::addCapture(const SharedCapture& capture) {
    if (capture->fault) {
        addFault({capture, QString::fromStdString(toUtf8(capture->file.filename()))});
    } else {
        showRecording(capture);
    }
}

void Workbench::openCapture(const QString& file) {
    startFileJob([this, path = pathFromUtf8(file.toStdString())] {
        const auto capture = std::make_shared<const Capture>(readCapture(path));
        QMetaObject::invokeMethod(this, [this, capture] { addCapture(capture); });
    });
}

void Workbench::saveCapture(const SharedCapture& capture, const QString& file) {
    startFileJob([capture, path = pathFromUtf8(file.toStdString())] { writeCapture(*capture, path); });
}

void Workbench::startFileJob(std::function<void()> job) {
    ++fileJobs_;
    Q_EMIT fileJobsChanged();
    fileThread_.start([this, job = std::move(job)] {
        QString failure;
        try {
            job();
        } catch (const Error& error) {
            failure = error.what();
        } catch (const std::bad_alloc&) {
            failure = "There is not enough memory for this capture. Close other programs, and try again.";
        }
        QMetaObject::invokeMethod(this, [this, failure] {
            --fileJobs_;
            Q_EMIT fileJobsChanged();
            if (!failure.isEmpty()) {
                Q_EMIT commandFailed(failure);
            }
        });
    });
}

SharedCapture Workbench::captureInView() const {
    if (shownCapture_) {
        return shownCapture_;
    }
    const std::vector<Turn>& turns = conversation_.turns();
    if (const auto turn = selectedTurn()) {
        return turns[*turn].capture;
    }
    if (const auto candidate = inspectedCandidate()) {
        return conversation_.candidates()[*candidate].capture;
    }
    return turns.empty() ? nullptr : turns.back().capture;
}

void Workbench::runLab(const QString& scenario) {
    if (canSend()) {
        bridge_.runLab(scenario);
        setActivity(Activity::RunningLab);
        Q_EMIT progressed({.activity = "Fault lab: " + scenario.toStdString()});
    }
}

void Workbench::examine(const ModelChoice& model, std::optional<std::vector<TokenId>> tokens) {
    if (activity_ == Activity::Idle) {
        bridge_.examine(model.source, engineOptionsFor(model), std::move(tokens));
        setActivity(Activity::Examining);
        Q_EMIT progressed({.activity = "Reading the model’s files"});
    }
}

void Workbench::compare(std::vector<TokenId> tokens, const QString& logitsFile, double tolerance) {
    if (canSend()) {
        bridge_.compare(std::move(tokens), pathFromUtf8(logitsFile.toStdString()), tolerance);
        setActivity(Activity::Comparing);
        Q_EMIT progressed({.activity = "Computing KVScope’s logits"});
    }
}

}  // namespace kvscope
