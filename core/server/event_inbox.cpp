#include "server/event_inbox.h"

#include <utility>

namespace kvscope {

bool EventInbox::collect(Backend& backend, bool canWait) {
    const std::lock_guard lock(mutex_);
    const auto now = ServerClock::now();
    bool isDue = !canWait || (!events_.empty() && now - events_.front().time > patience_);
    for (Event& event : backend.takeEvents()) {
        const auto* delta = std::get_if<AnswerDelta>(&event.content);
        const bool hasNews = delta != nullptr && (!delta->pieces.empty() || delta->logprobs);
        isDue = isDue || (hasNews && streamed_.contains(event.request));
        events_.push_back({std::move(event), now});
    }
    return isDue && !std::exchange(isWaking_, true);
}

void EventInbox::markStreamed(RequestId request) {
    const std::lock_guard lock(mutex_);
    streamed_.insert(request);
}

std::vector<TimedEvent> EventInbox::take() {
    const std::lock_guard lock(mutex_);
    isWaking_ = false;
    for (const TimedEvent& timed : events_) {
        if (std::holds_alternative<RequestEnded>(timed.event.content)) {
            streamed_.erase(timed.event.request);
        }
    }
    return std::exchange(events_, {});
}

}  // namespace kvscope
