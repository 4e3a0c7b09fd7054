// Turns the chunks of one streamed completion or chat completion into the events of an answer.
#pragma once

#include "protocol/command.h"
#include "remote/remote_connection.h"
#include "remote/remote_request.h"
#include "service/request_link.h"

#include <nlohmann/json.hpp>

#include <chrono>
#include <map>

namespace kvscope {

// The text has the same form as our own engine's: any reasoning between thinking tags, and then the reply. Each tool
// call follows as a line of JSON.
class RemoteAnswer {
public:
    // This is answer number `index` of the command, whose options must have a seed. The references must outlive it.
    RemoteAnswer(const RemoteConnection& connection, const RemoteEngine& engine, const Generate& command, int index,
                 const RequestLink& link);

    // Runs until the answer ends, and keeps whatever goes wrong for `finish`.
    void run();

    bool hasStarted() const { return hasStarted_; }
    const std::optional<Failure>& failure() const { return failure_; }

    // Posts the Answer.
    void finish();

private:
    void request();
    bool leaveOutRefused(const RemoteRefusal& refusal);
    void takeChunk(const Json& chunk);
    void takeCounts(const Json& chunk);
    void takeCalls(const Json& calls);
    void takeFinish(const std::string& reason, const Json& choice);
    void write(AnswerPiece::Kind kind, const std::string& text);
    void closeThought();
    void postTokens(std::vector<PositionLogprobs> tokens);
    void postToken(const std::optional<PositionLogprobs>& token, std::size_t textEnd, double seconds);
    void writeCalls();
    void settleTokens();
    void checkConstraint();

    const RemoteConnection& connection_;
    const RemoteEngine& engine_;
    const Generate& command_;
    const RequestLink& link_;
    const char* route_;
    AnswerOptions options_;
    OrderedJson body_;

    Answer answer_;
    std::vector<ToolCall> calls_;
    std::map<int, std::size_t> callPlaces_;  // in `calls_`, by the server's index, since their pieces may interleave
    std::vector<AnswerPiece> pieces_;        // for the next delta
    std::size_t postedBytes_ = 0;            // of the text
    std::size_t callBytes_ = 0;
    int toldTokens_ = noValue;  // how many tokens the server says that it has sampled
    bool endsWithSilentToken_ = false;
    bool hasLogprobs_ = false;
    bool isCompletion_ = false;  // whether any chunk had the form of one
    bool hasStarted_ = false;
    bool hasFinished_ = false;
    std::optional<Failure> failure_;
    std::chrono::steady_clock::time_point lastToken_;
};

}  // namespace kvscope
