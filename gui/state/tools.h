// The requests of the fault lab, the doctor and the comparison of logits. Each can run beside an answer and the others.
#pragma once

#include "state/fault_list.h"

namespace kvscope {

class Tools : public QObject {
    Q_OBJECT

public:
    Tools(Requests& requests, FaultList& faults);

    // The fault that the scenario makes is added to the list.
    void runLab(const QString& scenario);

    RequestSlot lab;
    RequestSlot doctor;      // its dialog starts it, and takes the report
    RequestSlot comparison;  // likewise

Q_SIGNALS:
    void activityChanged();  // a tool has started or ended
    void labFailed(const QString& message);
};

}  // namespace kvscope
