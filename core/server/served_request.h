// What the server tells its owner about each request for an answer: the Requests panel and the log are made of this.
#pragma once

#include "protocol/command.h"
#include "protocol/event.h"

#include <chrono>

namespace kvscope {

struct ServedRequest {
    enum class State {
        Queued,
        Prefilling,
        Decoding,
        Done,
        Disconnected,  // the client left, or stopped reading
        Refused,
        Failed,  // by a fault, or by another error after it was accepted
    };

    bool hasEnded() const { return state >= State::Done; }

    std::uint64_t number = 0;  // counts a server's requests from 1
    std::string route;
    std::string client;  // its User-Agent, shortened, as valid UTF-8 with no control characters
    std::chrono::system_clock::time_point arrival;
    State state = State::Queued;
    int status = 0;         // of the HTTP reply, once that is known
    std::string errorCode;  // as in HttpError
    std::string error;      // it may quote the request, so no log holds it

    // The first two count from the arrival. The speed is that of all its answers together, from their first token on.
    std::optional<double> queueSeconds;
    std::optional<double> firstTokenSeconds;
    std::optional<double> tokensPerSecond;

    int promptTokens = 0;  // of all its prompts, each counted once however many answers it has
    int cachedTokens = 0;
    int outputTokens = 0;
    std::optional<CacheMiss> cacheMiss;
    std::filesystem::path captureFile;  // of its fault, if one was saved
};

// "queued", "disconnected"
std::string_view nameOf(ServedRequest::State state);

// One line with the request's figures and the reason for its cache miss. It holds no text that a client sent.
std::string logLineOf(const ServedRequest& request);

// The first update of a request comes when it arrives, and its last one is the first that `hasEnded`.
struct RequestUpdate {
    struct CommandEvent {
        int command = 0;  // an index into the first update's `commands`
        Event event;
    };

    ServedRequest request;

    // These two are filled only if the server is inspected.
    std::vector<Generate> commands;    // in the first update alone
    std::vector<CommandEvent> events;  // since the previous update, without deltas and logprobs
};

}  // namespace kvscope
