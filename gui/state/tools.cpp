#include "state/tools.h"

namespace kvscope {

Tools::Tools(Requests& requests, FaultList& faults) : lab(requests), doctor(requests), comparison(requests) {
    for (const RequestSlot* tool : {&lab, &doctor, &comparison}) {
        connect(tool, &RequestSlot::started, this, &Tools::activityChanged);
        connect(tool, &RequestSlot::ended, this, &Tools::activityChanged);
    }
    lab.on<LabResult>(this, [this, &faults](const LabResult& result) {
        const QString summary = QString::fromStdString(result.summary);
        if (result.capture->fault) {
            faults.add({result.capture, "Lab: " + QString::fromStdString(result.capture->lab.value_or("")), summary});
        } else {
            Q_EMIT labFailed(summary);
        }
    });
    connect(&lab, &RequestSlot::ended, this, [this](const RequestEnded& ending) {
        if (ending.failure) {
            Q_EMIT labFailed(QString::fromStdString(ending.failure->message));
        }
    });
}

void Tools::runLab(const QString& scenario) {
    lab.start(RunLab{scenario.toStdString()}, "Fault lab: " + scenario);
}

}  // namespace kvscope
