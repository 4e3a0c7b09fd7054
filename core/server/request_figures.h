// Follows the events of a served request, and keeps its state, its token counts and its times.
#pragma once

#include "server/event_inbox.h"
#include "server/exchange.h"
#include "server/served_request.h"

#include <map>

namespace kvscope {

class RequestFigures {
public:
    // The request arrives now.
    RequestFigures(std::uint64_t number, std::string_view route, std::string_view userAgent);

    const ServedRequest& request() const { return request_; }

    // How each of its answers has ended so far.
    const std::vector<Finish>& finishes() const { return finishes_; }

    // The mean time from one token of an answer to the next.
    std::optional<double> secondsPerToken() const;

    double secondsSinceArrival() const { return secondsTo(ServerClock::now()); }

    void take(const TimedEvent& timed);
    void setStatus(int status) { request_.status = status; }
    void setError(const HttpError& error);
    void end(ServedRequest::State state) { request_.state = state; }

private:
    // Times count from the arrival.
    struct AnswerTimes {
        int tokens = 0;
        double firstSeconds = 0;
        double lastSeconds = 0;
    };

    double secondsTo(ServerClock::time_point time) const;
    void countTokens(RequestId command, int sequence, int tokens, double seconds);

    ServedRequest request_;
    ServerClock::time_point arrival_ = ServerClock::now();
    std::set<RequestId> startedCommands_;
    std::map<std::pair<RequestId, int>, AnswerTimes> answers_;  // by command and sequence, from their first token on
    std::vector<Finish> finishes_;
};

}  // namespace kvscope
