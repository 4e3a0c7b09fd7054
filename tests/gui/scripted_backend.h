// A Backend whose events a test writes. It can also pass requests on to a real one, and take over only some of them.
#pragma once

#include "service/backend.h"

#include <algorithm>
#include <map>
#include <utility>

namespace kvscope::test {

// Only the test's own thread may use it.
class ScriptedBackend : public Backend {
public:
    explicit ScriptedBackend(std::unique_ptr<Backend> real = nullptr) : real_(std::move(real)) {}

    // The real backend never sees the requests that are submitted from now on.
    void takeOver() { hasTakenOver_ = true; }

    // Queues an event, for the newest request unless another is named.
    void give(Event::Content content) { give(newest_, std::move(content)); }
    void give(RequestId request, Event::Content content) { events_.push_back({request, std::move(content)}); }

    RequestId newest() const { return newest_; }
    int requestCount() const { return static_cast<int>(commands_.size()); }
    const std::vector<Control>& controlsOf(RequestId request) { return controls_[request]; }

    template <typename Kind>
    const Kind& newestCommand() const {
        return std::get<Kind>(commands_.at(newest_));
    }

    void setListener(Listener listener) override {
        if (real_) {
            real_->setListener(std::move(listener));
        }
    }

    RequestId submitAll(std::vector<Command> commands) override {
        const RequestId first = real_ && !hasTakenOver_ ? real_->submitAll(commands) : newest_ + 1;
        newest_ = first - 1;
        for (Command& command : commands) {
            commands_.emplace(++newest_, std::move(command));
        }
        return first;
    }

    void control(RequestId request, Control control) override {
        controls_[request].push_back(control);
        if (real_) {
            real_->control(request, control);
        }
    }

    std::unique_ptr<Backend> connect() override {
        return real_ ? real_->connect() : std::make_unique<ScriptedBackend>();
    }

    std::vector<Event> takeEvents() override {
        std::vector<Event> events = real_ ? real_->takeEvents() : std::vector<Event>();
        std::ranges::move(events_, std::back_inserter(events));
        events_.clear();
        return events;
    }

private:
    std::unique_ptr<Backend> real_;
    bool hasTakenOver_ = false;
    RequestId newest_ = 0;
    std::map<RequestId, Command> commands_;
    std::map<RequestId, std::vector<Control>> controls_;
    std::vector<Event> events_;
};

}  // namespace kvscope::test
