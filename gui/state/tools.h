// The requests of the fault lab, the doctor and the comparison of logits. Each can run beside an answer and the others.
#pragma once

#include "state/fault_list.h"

namespace kvscope {

class Tools : public QObject {
    Q_OBJECT

public:
    Tools(Requests& requests, FaultList& faults);

    // Runs a fault lab scenario, and adds the resulting fault to the fault list.
    void runLab(const QString& scenario);

    RequestSlot lab;
    RequestSlot doctor;      // started by the doctor's dialog, which also receives the report
    RequestSlot comparison;  // started by the comparison's dialog, which also receives the result

Q_SIGNALS:
    void activityChanged();  // a tool has started or ended
    void labFailed(const QString& message);
};

}  // namespace kvscope
