// One HTTP request in its wire format: the commands that it comes to, and the reply that their events make. Nothing
// here touches a socket or the engine.
#pragma once

#include "chat/request_body.h"
#include "protocol/command.h"
#include "protocol/event.h"

namespace kvscope {

// Whose clients a route serves, which decides how its errors are written.
enum class Dialect { OpenAi, Anthropic };

struct HttpError {
    int status = 400;
    std::string code;  // "context_length_exceeded", or a fault's kind
    std::string message;
};

HttpError httpErrorOf(const Failure& failure);

// The error with which an answer ended, if it did: a fault, a lost file, or a cancellation by the engine.
std::optional<HttpError> httpErrorOf(const Answer& answer);

std::string errorBody(Dialect dialect, const HttpError& error);

// The server submits the commands together, and passes their events to `take`. It calls `finish` once all have ended.
// If one of them fails, the server cancels the others. It then sends errorBody, or `abort` if a stream has begun.
class Exchange {
public:
    virtual ~Exchange() = default;

    // Called once. There may be none. The server sets the `origin` and `isInspected` of each Generate.
    virtual std::vector<Command> takeCommands() = 0;

    // Whether the reply is a stream of server-sent events, and not one JSON body.
    virtual bool streams() const = 0;

    // `command` is an index into the commands. Returns what a stream sends now, and otherwise nothing. A stream sends
    // nothing before its first AnswerStarted, so that a refusal still has its status. Throws an Error to refuse.
    virtual std::string take(int command, const Event::Content& event) = 0;

    // Returns the JSON body, or the last events of a stream.
    virtual std::string finish() = 0;

    // Returns the events that end a stream with this error.
    virtual std::string abort(const HttpError& error) = 0;
};

// What a request is read against. An exchange copies what it needs of it.
struct ExchangeContext {
    const ModelSummary& model;
    const AnswerOptions& defaults;  // the request's own options go over these
    const PromptDefaults& promptDefaults;
    std::string id;  // letters and digits that no other request has, for the reply's ids
};

struct Route {
    std::string_view method;
    std::string_view path;
    Dialect dialect = Dialect::OpenAi;

    // Throws an Error for a bad request, before any work that is not linear in its size.
    std::unique_ptr<Exchange> (*open)(std::string_view body, const ExchangeContext&) = nullptr;
};

// Every route but /health and /metrics, which the server answers itself. A path that ends in a slash is a prefix.
std::span<const Route> routes();

}  // namespace kvscope
