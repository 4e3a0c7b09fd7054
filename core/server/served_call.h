// One accepted request, from the submission of its commands until the last of them has ended. It passes their events
// through its Exchange to the client, and cancels them if one fails or the client leaves.
#pragma once

#include "server/http_listener.h"
#include "server/request_figures.h"

namespace kvscope {

// Like failureOf, but an unexpected exception's message stays out of the log, since it may quote the request.
HttpError httpErrorOf(const std::exception& exception);

class ServedCall {
public:
    struct Client {
        ConnectionId connection = 0;
        Dialect dialect = Dialect::OpenAi;
        ReplyHeaders headers;
    };

    ServedCall(Backend& backend, HttpListener& listener, Client client, std::unique_ptr<Exchange> exchange,
               RequestFigures figures);

    // Returns the commands' request ids.
    std::vector<RequestId> submit(std::vector<Command> commands, bool isInspected);

    bool streams() const { return streams_; }
    ConnectionId connection() const { return client_.connection; }  // 0 once the reply has ended
    bool hasEnded() const { return figures_.request().hasEnded(); }
    const RequestFigures& figures() const { return figures_; }

    // What the events give a stream is held until `flush`, so that one step makes one write.
    void take(TimedEvent timed);

    // Sends what is held. Once every command has ended, it ends the reply and the call.
    void flush();

    // These two end the reply and cancel the commands. The call goes on until the engine has let go of them.
    void fail(const HttpError& error);
    void abandon();

    // Ends the call without waiting for the engine.
    void stop(const HttpError& error);

    // Returns the observer's next update, if the state has changed or the last one is `interval` old.
    std::optional<RequestUpdate> takeUpdate(std::chrono::milliseconds interval);

private:
    void pass(int command, const Event::Content& content);
    void send(bool isLast);
    void endReply(ServedRequest::State outcome);

    Backend& backend_;
    HttpListener& listener_;
    Client client_;
    std::unique_ptr<Exchange> exchange_;  // null once the reply has ended
    RequestFigures figures_;
    bool streams_;

    RequestId firstRequest_ = 0;
    std::set<RequestId> unended_;
    ServedRequest::State outcome_ = ServedRequest::State::Done;

    bool hasStreamContent_ = false;  // from then on, an error is an event of the stream and has no status of its own
    bool hasSentHead_ = false;
    std::string unsent_;

    RequestUpdate update_;
    std::map<RequestId, int> inspectedCommands_;  // their indexes in the first update
    std::optional<ServerClock::time_point> lastUpdate_;
    ServedRequest::State reportedState_ = ServedRequest::State::Queued;
};

}  // namespace kvscope
