// Carries the backend's events to the server's thread. That thread competes with decoding for the cores, so it is woken
// only when it has something to send.
#pragma once

#include "service/backend.h"

#include <chrono>
#include <mutex>
#include <set>

namespace kvscope {

using ServerClock = std::chrono::steady_clock;

struct TimedEvent {
    Event event;
    ServerClock::time_point time;  // when the backend gave it
};

class EventInbox {
public:
    // Events that no client is waiting for pile up for about `patience`.
    explicit EventInbox(std::chrono::milliseconds patience) : patience_(patience) {}

    // For the backend's listener. Returns whether to wake the server's thread, which must then call `take`.
    bool collect(Backend& backend, bool canWait);

    // This request's deltas go to a stream, so they cannot wait.
    void markStreamed(RequestId request);

    std::vector<TimedEvent> take();

private:
    std::chrono::milliseconds patience_;
    std::mutex mutex_;  // guards the members from here on
    std::vector<TimedEvent> events_;
    std::set<RequestId> streamed_;
    bool isWaking_ = false;
};

}  // namespace kvscope
