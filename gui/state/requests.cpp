#include "state/requests.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

// When decoding uses every core, painting a frame delays one decode thread, and the others then wait for that thread.
// So the more a frame costs, the further apart frames are scheduled.
constexpr double frameShareOfTime = 0.03;
constexpr int shortestWaitMilliseconds = 16;
constexpr double longestWaitMilliseconds = 200;

}  // namespace

Requests::Requests(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {
    backend_->setListener([this](bool canWait) {
        QMetaObject::invokeMethod(&frame_, [this, canWait] { scheduleFrame(canWait); }, Qt::QueuedConnection);
    });
    sinceFrame_.start();
    frame_.setSingleShot(true);
    framePainted_.setSingleShot(true);
    connect(&frame_, &QTimer::timeout, this, [this] {
        sinceFrame_.start();
        deliverEvents();
        framePainted_.start(0);  // it fires after the layouts and repaints that are now queued
    });
    connect(&framePainted_, &QTimer::timeout, this, [this] {
        // One slow frame, such as the first with a new font, must not slow the next dozen.
        const double took = std::min(static_cast<double>(sinceFrame_.nsecsElapsed()) / 1e6,
                                     2 * frameShareOfTime * longestWaitMilliseconds);
        frameMilliseconds_ += (took - frameMilliseconds_) / 4;
    });
}

void Requests::scheduleFrame(bool canWait) {
    const auto spacing = static_cast<qint64>(std::min(frameMilliseconds_ / frameShareOfTime, longestWaitMilliseconds));
    const auto wait =
        static_cast<int>(std::max<qint64>(canWait ? spacing - sinceFrame_.elapsed() : 0, shortestWaitMilliseconds));
    if (!frame_.isActive() || wait < frame_.remainingTime()) {
        frame_.start(wait);
    }
}

void Requests::deliverEvents() {
    RequestId stepping = 0;
    std::vector<SharedStepRecord> records;
    const auto flush = [&] {
        if (!records.empty()) {
            Q_EMIT stepped(stepping, std::exchange(records, {}));
        }
    };
    for (const Event& event : backend_->takeEvents()) {
        const auto* record = std::get_if<SharedStepRecord>(&event.content);
        if (record == nullptr || event.request != stepping) {
            flush();
        }
        if (record != nullptr) {
            stepping = event.request;
            records.push_back(*record);
        } else {
            Q_EMIT received(event);
        }
    }
    flush();
}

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
