#include "state/request_slot.h"

namespace kvscope {

RequestSlot::RequestSlot(Requests& requests) : requests_(requests) {
    connect(&requests, &Requests::stepped, this, [this](RequestId id, const std::vector<SharedStepRecord>& records) {
        if (id == id_) {
            Q_EMIT stepped(records);
        }
    });
    on<Progress>(this, [this](const Progress& progress) { Q_EMIT progressed(progress); });
    on<RequestEnded>(this, [this](const RequestEnded& ending) {
        id_ = 0;
        Q_EMIT ended(ending);
    });
}

void RequestSlot::start(Command command, const QString& activity) {
    abandon();
    id_ = requests_.backend_->submit(std::move(command));
    Q_EMIT started();
    Q_EMIT progressed({.activity = activity.toStdString()});
}

void RequestSlot::control(Control control) {
    if (isRunning()) {
        requests_.backend_->control(id_, control);
    }
}

void RequestSlot::abandon() {
    cancel();
    id_ = 0;
}

}  // namespace kvscope
