// The Backend that runs models in this process. Its worker thread loads the model, runs the scheduler, and starts a
// thread for each side request.
#include "model/synthetic.h"
#include "service/answer_requests.h"
#include "service/request_runner.h"

#include <condition_variable>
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

class LocalRunner final : public RequestRunner {
public:
    LocalRunner() : worker_([this](const std::stop_token& closing) { serve(closing); }) {}

    void start(std::vector<SubmittedRequest> requests) override {
        enqueue([this, requests = std::move(requests)]() mutable {
            for (auto& [command, link] : requests) {
                startOne(std::move(command), link);
            }
        });
    }

    void control(RequestId request, Control control) override {
        enqueue([this, request, control] {
            if (answers_) {
                answers_->control(request, control);
            }
        });
    }

private:
    struct SideThread {
        std::stop_source stop;
        std::future<void> ended;
    };

    void enqueue(std::function<void()> work) {
        const std::lock_guard lock(mutex_);
        inbox_.push_back(std::move(work));
        inboxFilled_.notify_one();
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

    void startOne(Command command, const RequestLink& link) {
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
        served_->engine.onDeviceChanged = [announce = link.announce, served = served_.get()] {
            served->idleInspector.reset();
            announce(DeviceChanged{served->engine.summary()});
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

    // Only the worker thread touches these three.
    std::unique_ptr<ServedModel> served_;
    std::optional<AnswerRequests> answers_;
    std::vector<SideThread> sideThreads_;

    std::mutex mutex_;  // guards the inbox
    std::condition_variable_any inboxFilled_;
    std::vector<std::function<void()>> inbox_;  // commands and controls, for the worker thread to handle in order

    std::jthread worker_;  // last, so that it is joined first
};

}  // namespace

std::unique_ptr<Backend> startLocalBackend() {
    return connectTo(std::make_unique<LocalRunner>());
}

}  // namespace kvscope
