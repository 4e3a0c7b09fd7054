// The Backend that runs models in this process. Its worker thread loads the model, runs the scheduler, and starts a
// thread for each side request.
#include "model/synthetic.h"
#include "service/answer_requests.h"
#include "service/backend.h"

#include <map>
#include <thread>

namespace kvscope {
namespace {

Model openModelFor(const LoadModel& command, const RequestLink& link) {
    if (command.synthetic) {
        return makeSyntheticModel(command.model, *command.synthetic);
    }
    return openModel(command.model, command.parts, {command.options.chatTemplate, command.options.adapter},
                     link.onProgress(), link.stop.get_token());
}

class LocalBackend final : public Backend {
public:
    LocalBackend() : worker_([this](const std::stop_token& closing) { serve(closing); }) {}

    ~LocalBackend() override {
        const std::lock_guard lock(mutex_);
        for (auto& [request, stop] : stops_) {
            stop.request_stop();
        }
        worker_.request_stop();
    }

    void setListener(Listener listener) override { listener_ = std::move(listener); }

    RequestId submitAll(std::vector<Command> commands) override {
        const std::lock_guard lock(mutex_);
        const RequestId first = newestRequest_ + 1;
        for (Command& command : commands) {
            const RequestId id = ++newestRequest_;
            RequestLink link{id, stops_[id], [this, id](Event::Content content) { post({id, std::move(content)}); }};
            inbox_.emplace_back([this, command = std::move(command), link = std::move(link)]() mutable {
                start(std::move(command), link);
            });
        }
        inboxFilled_.notify_one();
        return first;
    }

    void control(RequestId request, Control control) override {
        const std::lock_guard lock(mutex_);
        if (const auto stop = stops_.find(request); stop != stops_.end() && control == Control::Cancel) {
            stop->second.request_stop();
        }
        inbox_.emplace_back([this, request, control] {
            if (answers_) {
                answers_->control(request, control);
            }
        });
        inboxFilled_.notify_one();
    }

    std::vector<Event> takeEvents() override {
        const std::lock_guard lock(mutex_);
        return std::exchange(events_, {});
    }

private:
    struct SideThread {
        std::stop_source stop;
        std::future<void> ended;
    };

    void post(Event event) {
        const bool isProgress = std::holds_alternative<Progress>(event.content);
        const bool canWait = isProgress || std::holds_alternative<SharedStepRecord>(event.content);
        std::unique_lock lock(mutex_);
        if (std::holds_alternative<RequestEnded>(event.content)) {
            stops_.erase(event.request);
        }
        const bool noneWaiting = events_.empty();
        if (!noneWaiting && isProgress && events_.back().request == event.request &&
            std::holds_alternative<Progress>(events_.back().content)) {
            events_.pop_back();
        }
        events_.push_back(std::move(event));
        lock.unlock();
        if (noneWaiting || !canWait) {
            listener_(canWait);
        }
    }

    void serve(const std::stop_token& closing) {
        for (bool isBusy = false; !closing.stop_requested(); isBusy = answers_ && answers_->advance()) {
            std::unique_lock lock(mutex_);
            inboxFilled_.wait(lock, closing, [&] { return isBusy || !inbox_.empty(); });
            const std::vector<std::function<void()>> arrived = std::exchange(inbox_, {});
            lock.unlock();
            for (const auto& handle : arrived) {
                handle();
            }
        }
        unload();
    }

    void start(Command command, const RequestLink& link) {
        link.attempt([&] {
            if (auto* generate = std::get_if<Generate>(&command)) {
                requireModel(served_.get());
                answers_->add(std::move(*generate), link);
                return;
            }
            throwIfCancelled(link.stop.get_token());
            if (const auto* wanted = std::get_if<LoadModel>(&command)) {
                load(*wanted, link);
            } else if (std::holds_alternative<UnloadModel>(command)) {
                unload();
                link.post(ModelUnloaded{});
            } else {
                startSideThread(std::move(command), link);
                return;
            }
            link.post(RequestEnded{});
        });
    }

    void startSideThread(Command command, const RequestLink& link) {
        std::erase_if(sideThreads_, [](const SideThread& thread) {
            return thread.ended.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
        });
        auto work = [command = std::move(command), link, served = served_.get()] {
            if (link.attempt([&] { serveSideRequest(command, served, link); })) {
                link.post(RequestEnded{});
            }
        };
        sideThreads_.push_back({link.stop, std::async(std::launch::async, std::move(work))});
    }

    void load(const LoadModel& command, const RequestLink& link) {
        Model model = openModelFor(command, link);
        link.post(ModelOpened{model.name, static_cast<int>(model.spec.layers.size()), blockWidthsOf(model.spec).heads,
                              model.notes});
        EngineOptions options = command.options;
        if (options.contextTokens == 0) {
            options.contextTokens = std::min(command.preferredContextTokens, model.spec.maxContextTokens);
        }
        Engine::check(model, options);
        throwIfCancelled(link.stop.get_token());
        if (served_) {
            unload();
            link.post(ModelUnloaded{});
        }
        served_ = std::make_unique<ServedModel>(std::move(model), options, link);
        served_->engine.onDeviceChanged = [this, served = served_.get()] {
            served->idleInspector.reset();
            post({0, DeviceChanged{served->engine.summary()}});
        };
        answers_.emplace(*served_);
        link.post(ModelLoaded{served_->engine.summary()});
    }

    void unload() {
        for (SideThread& thread : sideThreads_) {
            thread.stop.request_stop();
        }
        if (answers_) {
            answers_->cancelAll();
        }
        sideThreads_.clear();
        answers_.reset();
        served_.reset();
    }

    Listener listener_;

    // Only the worker thread touches these three.
    std::unique_ptr<ServedModel> served_;
    std::optional<AnswerRequests> answers_;
    std::vector<SideThread> sideThreads_;

    std::mutex mutex_;  // guards the members from here on
    std::condition_variable_any inboxFilled_;
    std::vector<std::function<void()>> inbox_;     // commands and controls, for the worker thread to handle in order
    std::map<RequestId, std::stop_source> stops_;  // one for each request that has not ended
    RequestId newestRequest_ = 0;
    std::vector<Event> events_;

    std::jthread worker_;  // last, so that it is joined first
};

}  // namespace

std::unique_ptr<Backend> startLocalBackend() {
    return std::make_unique<LocalBackend>();
}

}  // namespace kvscope
