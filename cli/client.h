// The command line's side of the Backend. It waits for requests, and shows their progress.
#pragma once

#include "command_line.h"
#include "console.h"
#include "service/backend.h"

#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace kvscope {

// Handlers run on the backend's threads, one at a time, and the engine waits for them. Output therefore keeps pace with
// decoding, and a failed write stops an answer at the token that it belongs to.
class Client {
public:
    using Handler = std::function<void(Event&)>;

    // Without an address in `remote`, the requests go to our own engine.
    explicit Client(const RemoteOptions& remote = {});

    Backend& backend() { return *backend_; }
    const ModelSummary& model() const { return model_; }
    ProgressBar& bar() { return bar_; }

    // Refuses an output that would overwrite one of the model's files. Then loads the model, and prints its notes.
    void load(const Arguments& arguments, const LoadModel& command, const std::stop_token& stop,
              const std::function<void(const ModelOpened&)>& onOpened = {});
    void load(const Arguments& arguments, ModelParts parts, const std::stop_token& stop);

    // Runs one request to its end, and cancels it on `stop`. Notices are printed unless there is `onNotice`. Throws
    // the request's Error, Cancelled, or what a handler throws.
    void run(Command command, const std::stop_token& stop, const Handler& onEvent = {},
             const std::function<void(const std::string&)>& onNotice = printNote);

    // Like `run`, for a request that gives a single result. Returns that result.
    template <typename Result>
    Result resultOf(Command command, const std::stop_token& stop) {
        Result result{};
        run(std::move(command), stop, on<Result>([&result](Result& given) { result = std::move(given); }));
        return result;
    }

    Answer generate(Prompt prompt, AnswerOptions options, const std::stop_token& stop,
                    const std::function<void(const StepRecord&)>& onStep,
                    const std::function<void(const std::string&)>& onNotice,
                    const std::function<void(AnswerDelta&)>& onDelta);

    // Makes a handler for one type of event.
    template <typename Content>
    static Handler on(std::function<void(Content&)> handle) {
        return [handle = std::move(handle)](Event& event) {
            if (auto* content = std::get_if<Content>(&event.content)) {
                handle(*content);
            }
        };
    }

    // Passes events to `onEvent` until `advance` returns false. `advance` runs on this thread, never at the same time
    // as `onEvent`: once at the start, after a request has ended, and once in each `period`. Throws what they throw.
    void serve(const Handler& onEvent, const std::function<bool()>& advance,
               std::chrono::milliseconds period = std::chrono::hours(1));

private:
    void deliver(Backend& backend);
    void notePlacement(bool withAdvice) const;

    std::mutex mutex_;
    std::condition_variable changed_;
    Handler onEvent_;
    std::exception_ptr thrown_;
    ProgressBar bar_;
    ModelSummary model_;
    bool isRemote_;
    std::unique_ptr<Backend> backend_;  // last, so that its threads end first
};

}  // namespace kvscope
