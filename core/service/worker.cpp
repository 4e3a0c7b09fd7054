#include "service/worker.h"

#include "capture/capture_file.h"
#include "diagnose/compare.h"
#include "diagnose/doctor.h"
#include "diagnose/lab.h"
#include "engine/scheduler.h"
#include "error.h"
#include "log.h"
#include "service/inspection_queue.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

namespace kvscope {

using EventContent = decltype(WorkerEvent::content);

struct Worker::State {
    // Returns the job's closing event.
    using Work = std::function<EventContent(JobId, const std::stop_token&)>;

    struct Job {
        JobId id = 0;
        std::stop_token stop;
        Work work;
    };

    JobId submit(Work work) {
        const std::lock_guard lock(mutex);
        newestJobStop.request_stop();
        newestJobStop = {};
        jobs.push_back({++newestJob, newestJobStop.get_token(), std::move(work)});
        jobArrived.notify_one();
        return newestJob;
    }

    void post(JobId job, EventContent content) {
        const bool canWait =
            std::holds_alternative<SharedStepRecord>(content) || std::holds_alternative<Progress>(content);
        std::unique_lock lock(mutex);
        const bool noneWaiting = events.empty();
        if (!noneWaiting && std::holds_alternative<Progress>(content) &&
            std::holds_alternative<Progress>(events.back().content)) {
            events.pop_back();
        }
        events.push_back({job, std::move(content)});
        lock.unlock();
        if (noneWaiting || !canWait) {
            onEvents(canWait);
        }
    }

    void serve(const std::stop_token& closing) {
        std::unique_lock lock(mutex);
        while (jobArrived.wait(lock, closing, [this] { return !jobs.empty() || inspections.hasWork(); })) {
            if (jobs.empty()) {
                newestJobStop = {};  // which the next job stops
                serveInspection(lock, newestJobStop.get_token());
                continue;
            }
            const Job job = std::move(jobs.front());
            jobs.pop_front();
            lock.unlock();
            inspections.releasePages();
            post(job.id, perform(job));
            lock.lock();
        }
        lock.unlock();
        inspections.releasePages();
        engine.reset();
    }

    void serveInspection(std::unique_lock<std::mutex>& lock, const std::stop_token& interruption) {
        lock.unlock();
        if (std::optional<Inspected> result = inspections.serve(engine.get(), interruption)) {
            post(0, std::move(*result));
        }
        lock.lock();
    }

    AnswerListener listenerFor(JobId job) {
        return {.onStep =
                    [this, job](const SharedStepRecord& record) {
                        drewToken = drewToken || record->generated;
                        post(job, record);
                    },
                .onNotice = [this, job](const std::string& text) { post(job, Notice{text}); },
                .onLayout = [this, job](PromptLaidOut laidOut) { post(job, std::move(laidOut)); }};
    }

    // Every step of an answer comes through here.
    std::vector<Answer> stepWhenAllowed(Scheduler& scheduler, const std::stop_token& stop) {
        std::unique_lock lock(mutex);
        do {
            jobArrived.wait(lock, stop, [this] { return allowedTokens != 0 || inspections.hasWork(); });
            if (inspections.hasWork() && !stop.stop_requested()) {
                serveInspection(lock, stop);
            }
        } while (allowedTokens == 0 && !stop.stop_requested());
        const bool isCounted = allowedTokens.has_value();
        lock.unlock();
        inspections.releasePages();
        drewToken = false;
        std::vector<Answer> ended = scheduler.step();
        lock.lock();
        if (isCounted && drewToken && allowedTokens > 0) {
            --*allowedTokens;
        }
        return ended;
    }

    JobId submitAnswer(Prompt prompt, AnswerOptions options) {
        return submitToEngine([this, prompt = std::move(prompt), options = std::move(options)](
                                  Engine& loaded, JobId job, const std::stop_token& stop) -> EventContent {
            Scheduler scheduler(loaded, 1);
            scheduler.add({prompt, options, listenerFor(job), stop});
            std::vector<Answer> ended;
            while (ended.empty()) {
                ended = stepWhenAllowed(scheduler, stop);
            }
            return std::move(ended.front());
        });
    }

    // For a job that needs the loaded model.
    JobId submitToEngine(std::function<EventContent(Engine&, JobId, const std::stop_token&)> work) {
        return submit([this, work = std::move(work)](JobId job, const std::stop_token& stop) {
            if (!engine) {
                throw Error("No model is loaded. Open one first.");
            }
            const std::string device = engine->summary().deviceId;
            EventContent result = work(*engine, job, stop);
            if (engine->summary().deviceId != device) {
                post(job, DeviceChanged{engine->summary()});
            }
            return result;
        });
    }

    static EventContent perform(const Job& job) {
        try {
            return job.work(job.id, job.stop);
        } catch (const Cancelled&) {
            return JobCancelled{};
        } catch (const Error& error) {
            return JobFailed{error.what(), error.kind() == ErrorKind::NeedsBaseModel};
        } catch (const std::exception& error) {
            logError(fmt::format("Unexpected failure: {}", error.what()));
            return JobFailed{fmt::format("KVScope met an unexpected failure: {}.", error.what())};
        }
    }

    std::function<void(bool canWait)> onEvents;
    std::unique_ptr<Engine> engine;  // the worker's thread alone touches it
    bool drewToken = false;          // and this: in the step under way
    std::atomic<bool> hasModel = false;
    InspectionQueue inspections;

    std::mutex mutex;  // guards the members from here on
    std::condition_variable_any jobArrived;
    std::deque<Job> jobs;
    JobId newestJob = 0;
    std::stop_source newestJobStop;  // every older job has been stopped already
    std::vector<WorkerEvent> events;
    std::optional<int> allowedTokens;  // empty unless paused

    std::jthread thread;  // last, so that it is joined first
};

Worker::Worker(std::function<void(bool canWait)> onEvents) : state_(std::make_unique<State>()) {
    state_->onEvents = std::move(onEvents);
    state_->thread = std::jthread([state = state_.get()](const std::stop_token& closing) { state->serve(closing); });
}

Worker::~Worker() {
    inspect(nullptr);
    stop();
}

JobId Worker::load(std::string model, EngineOptions options) {
    options.interactive = true;
    options.captureFolder = defaultCaptureFolder();
    return state_->submit([&state = *state_, name = std::move(model),
                           options = std::move(options)](JobId job, const std::stop_token& stop) -> EventContent {
        const auto onProgress = [&](const Progress& progress) { state.post(job, progress); };
        throwIfCancelled(stop);
        Model opened =
            openModel(name, ModelParts::ChatTemplate, {options.chatTemplate, options.adapter}, onProgress, stop);
        Engine::check(opened, options);
        state.hasModel = false;
        state.engine.reset();
        state.engine = std::make_unique<Engine>(std::move(opened), options, onProgress, stop);
        state.hasModel = true;
        return ModelLoaded{state.engine->summary()};
    });
}

JobId Worker::unload() {
    return state_->submit([&state = *state_](JobId, const std::stop_token&) {
        state.hasModel = false;
        state.engine.reset();
        return ModelUnloaded{};
    });
}

JobId Worker::answer(std::vector<Message> messages, AnswerOptions options) {
    return state_->submitAnswer(std::move(messages), std::move(options));
}

JobId Worker::complete(std::string text, AnswerOptions options) {
    return state_->submitAnswer(std::move(text), std::move(options));
}

JobId Worker::answerSeveral(std::vector<Message> messages, AnswerOptions options, int count) {
    options.sampling.seed = options.sampling.seed.value_or(std::random_device()());
    return state_->submitToEngine([&state = *state_, prompt = Prompt(std::move(messages)), options = std::move(options),
                                   count](Engine& engine, JobId job, const std::stop_token& stop) {
        if (count < 1 || count > engine.options().parallel) {
            throw Error("{} answers were asked for, but from 1 to {} can run side by side.", count,
                        engine.options().parallel);
        }
        Scheduler scheduler(engine, count);
        for (Request request{prompt, options, state.listenerFor(job), stop}; request.number < count; ++request.number) {
            scheduler.add(request);
            ++*request.options.sampling.seed;
            request.listener.onNotice = {};  // they would all say the same
        }
        while (!scheduler.isIdle()) {
            for (Answer& answer : state.stepWhenAllowed(scheduler, stop)) {
                state.post(job, CandidateEnded{std::move(answer)});
            }
        }
        return AllCandidatesEnded{};
    });
}

void Worker::inspect(std::shared_ptr<const InspectionRequest> request) {
    const std::lock_guard lock(state_->mutex);
    state_->inspections.replace(std::move(request));
    state_->jobArrived.notify_one();
}

JobId Worker::runLab(std::string scenario) {
    return state_->submitToEngine([scenario = std::move(scenario)](Engine& engine, JobId, const std::stop_token& stop) {
        return kvscope::runLab(engine, scenario, stop);
    });
}

JobId Worker::examine(std::string model, EngineOptions options, std::optional<std::vector<TokenId>> tokens) {
    return state_->submit(
        [&state = *state_, request = DoctorRequest{std::move(model), std::move(options), std::move(tokens)}](
            JobId job, const std::stop_token& stop) {
            const auto onProgress = [&](const Progress& progress) { state.post(job, progress); };
            return examineModel(request, state.engine.get(), onProgress, stop);
        });
}

JobId Worker::compare(std::vector<TokenId> tokens, std::filesystem::path logitsFile, double tolerance) {
    return state_->submitToEngine([tokens = std::move(tokens), file = std::move(logitsFile),
                                   tolerance](Engine& engine, JobId, const std::stop_token& stop) {
        return compareLogits(engine, tokens, file, tolerance, stop);
    });
}

void Worker::stop() {
    const std::lock_guard lock(state_->mutex);
    state_->newestJobStop.request_stop();
}

void Worker::pause() {
    const std::lock_guard lock(state_->mutex);
    state_->allowedTokens = 0;
}

void Worker::stepOneToken() {
    const std::lock_guard lock(state_->mutex);
    state_->allowedTokens = state_->allowedTokens.value_or(0) + 1;
    state_->jobArrived.notify_one();
}

void Worker::resume() {
    const std::lock_guard lock(state_->mutex);
    state_->allowedTokens.reset();
    state_->jobArrived.notify_one();
}

bool Worker::hasModel() const {
    return state_->hasModel;
}

std::vector<WorkerEvent> Worker::takeEvents() {
    const std::lock_guard lock(state_->mutex);
    return std::exchange(state_->events, {});
}

}  // namespace kvscope
