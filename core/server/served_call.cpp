#include "server/served_call.h"

#include "log.h"
#include "server/admission.h"

#include <typeinfo>
#include <utility>

namespace kvscope {

HttpError httpErrorOf(const std::exception& exception) {
    if (dynamic_cast<const Error*>(&exception) != nullptr) {
        return httpErrorOf(failureOf(exception));
    }
    logError(fmt::format("A request met an unexpected {}.", typeid(exception).name()));
    return httpErrorOf(
        Failure{ErrorKind::Unexpected, fmt::format("KVScope met an unexpected failure: {}.", exception.what())});
}

ServedCall::ServedCall(Backend& backend, HttpListener& listener, Client client, std::unique_ptr<Exchange> exchange,
                       RequestFigures figures)
    : backend_(backend), listener_(listener), client_(std::move(client)), exchange_(std::move(exchange)),
      figures_(std::move(figures)), streams_(exchange_->streams()) {}

std::vector<RequestId> ServedCall::submit(std::vector<Command> commands, bool isInspected) {
    std::vector<std::size_t> inspected;
    for (std::size_t index = 0; index < commands.size(); ++index) {
        if (auto* generate = std::get_if<Generate>(&commands[index])) {
            generate->origin = Origin::Server;
            generate->isInspected = isInspected;
            generate->givesDeltas = true;  // the figures come from them
            if (isInspected) {
                update_.commands.push_back(*generate);
                inspected.push_back(index);
            }
        }
    }
    const std::size_t count = commands.size();
    firstRequest_ = count > 0 ? backend_.submitAll(std::move(commands)) : 0;
    for (std::size_t index = 0; index < count; ++index) {
        unended_.insert(firstRequest_ + index);
    }
    for (const std::size_t index : inspected) {
        inspectedCommands_.emplace(firstRequest_ + index, static_cast<int>(inspectedCommands_.size()));
    }
    return {unended_.begin(), unended_.end()};
}

void ServedCall::take(TimedEvent timed) {
    const auto& [request, content] = timed.event;
    figures_.take(timed);
    if (std::holds_alternative<RequestEnded>(content)) {
        unended_.erase(request);
    }
    try {
        if (exchange_) {
            pass(static_cast<int>(request - firstRequest_), content);
        }
    } catch (const std::exception& exception) {
        fail(httpErrorOf(exception));
    }
    const auto inspected = inspectedCommands_.find(request);
    if (inspected != inspectedCommands_.end() && !std::holds_alternative<AnswerDelta>(content) &&
        !std::holds_alternative<PromptLogprobs>(content)) {
        update_.events.push_back({inspected->second, std::move(timed.event)});
    }
}

void ServedCall::pass(int command, const Event::Content& content) {
    const auto* answer = std::get_if<Answer>(&content);
    const auto* ended = std::get_if<RequestEnded>(&content);
    if (const auto error = answer != nullptr ? httpErrorOf(*answer) : std::nullopt) {
        fail(*error);
    } else if (ended != nullptr && ended->failure) {
        fail(httpErrorOf(*ended->failure));
    } else if (ended != nullptr && ended->wasCancelled) {
        fail({503, "cancelled", "The model was replaced or unloaded before the request was answered."});
    } else {
        unsent_ += exchange_->take(command, content);
        hasStreamContent_ =
            hasStreamContent_ || (streams_ && (!unsent_.empty() || std::holds_alternative<AnswerStarted>(content)));
    }
}

void ServedCall::flush() {
    if (exchange_ && unended_.empty()) {
        try {
            unsent_ += exchange_->finish();
            send(true);
            endReply(ServedRequest::State::Done);
        } catch (const std::exception& exception) {
            fail(httpErrorOf(exception));
        }
    } else if (exchange_ && hasStreamContent_ && (!hasSentHead_ || !unsent_.empty())) {
        send(false);
    }
    if (unended_.empty()) {
        figures_.end(outcome_);
    }
}

void ServedCall::send(bool isLast) {
    if (!std::exchange(hasSentHead_, true)) {
        ServerReply reply{.headers = client_.headers, .body = std::exchange(unsent_, {}), .isStream = streams_};
        if (streams_) {
            reply.contentType = "text/event-stream; charset=utf-8";
            reply.headers.emplace_back("X-Accel-Buffering", "no");  // or nginx would hold the events back
        }
        figures_.setStatus(reply.status);
        listener_.reply(client_.connection, reply);
    }
    if (streams_ && (isLast || !unsent_.empty())) {
        listener_.stream(client_.connection, std::exchange(unsent_, {}), isLast);
    }
}

void ServedCall::fail(const HttpError& error) {
    if (!exchange_) {
        return;
    }
    figures_.setError(error);
    if (hasStreamContent_) {
        unsent_ += exchange_->abort(error);
        send(true);
    } else {
        figures_.setStatus(error.status);
        listener_.reply(client_.connection, errorReply(client_.dialect, error, client_.headers));
    }
    const bool isRefusal = error.status < 500 && figures_.request().state == ServedRequest::State::Queued;
    endReply(isRefusal ? ServedRequest::State::Refused : ServedRequest::State::Failed);
}

void ServedCall::abandon() {
    if (exchange_) {
        endReply(ServedRequest::State::Disconnected);
    }
}

void ServedCall::stop(const HttpError& error) {
    fail(error);
    figures_.end(outcome_);
}

void ServedCall::endReply(ServedRequest::State outcome) {
    outcome_ = outcome;
    exchange_.reset();
    client_.connection = 0;
    for (const RequestId request : unended_) {
        backend_.control(request, Control::Cancel);
    }
}

std::optional<RequestUpdate> ServedCall::takeUpdate(std::chrono::milliseconds interval) {
    const auto now = ServerClock::now();
    if (lastUpdate_ && now - *lastUpdate_ < interval && figures_.request().state == reportedState_) {
        return std::nullopt;
    }
    lastUpdate_ = now;
    reportedState_ = figures_.request().state;
    update_.request = figures_.request();
    return std::exchange(update_, {});
}

}  // namespace kvscope
