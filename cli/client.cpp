#include "client.h"

#include "output_files.h"

#include <algorithm>
#include <utility>

namespace kvscope {

Client::Client(const RemoteOptions& remote)
    : isRemote_(!remote.url.empty()), backend_(isRemote_ ? startRemoteBackend(remote) : startLocalBackend()) {
    backend_->setListener([this, backend = backend_.get()](bool /*canWait*/) { deliver(*backend); });
}

void Client::deliver(Backend& backend) {
    const std::lock_guard lock(mutex_);
    for (Event& event : backend.takeEvents()) {
        if (const auto* change = std::get_if<DeviceChanged>(&event.content)) {
            model_ = change->model;
        }
        try {
            if (onEvent_) {
                onEvent_(event);
            }
        } catch (...) {
            thrown_ = std::current_exception();
            onEvent_ = {};
        }
        if (thrown_ || std::holds_alternative<RequestEnded>(event.content)) {
            changed_.notify_one();
        }
    }
}

void Client::serve(const Handler& onEvent, const std::function<bool()>& advance, std::chrono::milliseconds period) {
    std::unique_lock lock(mutex_);
    onEvent_ = onEvent;
    try {
        while (!thrown_ && advance()) {
            changed_.wait_for(lock, period);
        }
    } catch (...) {
        thrown_ = std::current_exception();
    }
    onEvent_ = {};
    bar_.clear();
    if (thrown_) {
        std::rethrow_exception(std::exchange(thrown_, nullptr));
    }
}

void Client::run(Command command, const std::stop_token& stop, const Handler& onEvent,
                 const std::function<void(const std::string&)>& onNotice) {
    const bool isAnswer = std::holds_alternative<Generate>(command);  // an answer's notices report a lost GPU
    std::optional<RequestEnded> ended;
    const auto handle = [&](Event& event) {
        if (const auto* progress = std::get_if<Progress>(&event.content)) {
            bar_.callback()(*progress);
            return;
        }
        bar_.clear();
        if (const auto* notice = std::get_if<Notice>(&event.content)) {
            onNotice(notice->text);
        } else if (const auto* ending = std::get_if<RequestEnded>(&event.content)) {
            ended = *ending;
        } else if (std::holds_alternative<DeviceChanged>(event.content) && !isAnswer) {
            notePlacement(false);
        } else if (onEvent) {
            onEvent(event);
        }
    };
    std::optional<std::stop_callback<std::function<void()>>> cancelOnStop;
    serve(handle, [&] {
        if (!cancelOnStop) {
            const RequestId id = backend_->submit(std::move(command));
            cancelOnStop.emplace(stop, [this, id] { backend_->control(id, Control::Cancel); });
        }
        return !ended;
    });
    if (ended->wasCancelled) {
        throw Cancelled();
    }
    if (ended->failure) {
        throw Error(ended->failure->kind, "{}", ended->failure->message);
    }
}

Answer Client::generate(Prompt prompt, AnswerOptions options, const std::stop_token& stop,
                        const std::function<void(const StepRecord&)>& onStep,
                        const std::function<void(const std::string&)>& onNotice,
                        const std::function<void(AnswerDelta&)>& onDelta) {
    Answer answer;
    const auto onEvent = [&](Event& event) {
        if (const auto* record = std::get_if<SharedStepRecord>(&event.content)) {
            onStep(**record);
        } else if (auto* delta = std::get_if<AnswerDelta>(&event.content)) {
            onDelta(*delta);
        } else if (auto* ended = std::get_if<Answer>(&event.content)) {
            answer = std::move(*ended);
        }
    };
    run(Generate{.prompt = std::move(prompt), .options = std::move(options), .givesDeltas = true}, stop, onEvent,
        onNotice);
    return answer;
}

void Client::load(const Arguments& arguments, const LoadModel& command, const std::stop_token& stop,
                  const std::function<void(const ModelOpened&)>& onOpened) {
    if (!command.synthetic && !isRemote_) {
        requireOutputsSpareModel(arguments, bar_.callback(), stop);
    }
    run(command, stop, [&](const Event& event) {
        if (const auto* opened = std::get_if<ModelOpened>(&event.content)) {
            std::ranges::for_each(opened->notes, printNote);
            if (onOpened) {
                onOpened(*opened);
            }
        } else if (const auto* loaded = std::get_if<ModelLoaded>(&event.content)) {
            model_ = loaded->model;
        }
    });
    notePlacement(!command.options.cublasFolder.empty());
}

void Client::load(const Arguments& arguments, ModelParts parts, const std::stop_token& stop) {
    load(arguments, {arguments.model, arguments.engine, parts}, stop);
}

void Client::notePlacement(bool withAdvice) const {
    if (!model_.deviceFallback.empty()) {
        printNote("Running on the CPU. " + model_.deviceFallback);
    }
    if (!model_.placement.empty()) {
        printNote(model_.placement);
    }
    if (withAdvice && !model_.deviceAdvice.empty()) {
        printNote(model_.deviceAdvice);
    }
}

}  // namespace kvscope
