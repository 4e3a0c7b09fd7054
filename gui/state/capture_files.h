// Opens and saves captures. A file may be large, so this happens on another thread, in the order of the commands.
#pragma once

#include "state/fault_list.h"

#include <QThreadPool>

namespace kvscope {

class CaptureFiles : public QObject {
    Q_OBJECT

public:
    explicit CaptureFiles(FaultList& faults) : faults_(faults) { thread_.setMaxThreadCount(1); }

    void open(const QString& file);
    void save(const SharedCapture& capture, const QString& file);
    bool isBusy() const { return jobs_ > 0; }

Q_SIGNALS:
    void busyChanged();
    void failed(const QString& message);

private:
    void start(std::function<void()> job);

    FaultList& faults_;
    int jobs_ = 0;
    QThreadPool thread_;  // declared last, so that a save finishes before the other members are destroyed
};

}  // namespace kvscope
