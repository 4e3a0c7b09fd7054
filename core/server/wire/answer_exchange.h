// What every format does to follow its answers: it counts their tokens, sees how they end, and collects a stream's
// events. A format adds only its own JSON.
#pragma once

#include "server/wire/wire_request.h"

namespace kvscope {

enum class AnswerEnding { EndOfTurn, StopString, TokenLimit, FullContext, ToolCalls };

struct WireUsage {
    int promptTokens = 0;  // each prompt counts once, however many answers it has
    int cachedTokens = 0;
    int outputTokens = 0;
    int reasoningTokens = 0;
};

class AnswerExchange : public Exchange {
public:
    std::vector<Command> takeCommands() final;
    bool streams() const final { return request_.streams; }
    std::string take(int command, const Event::Content& event) final;
    std::string finish() final;
    std::string abort(const HttpError& error) final;

protected:
    // One answer. Those of the first prompt come first.
    struct Choice {
        WireUsage usage;
        int attributedTokens = 0;  // the tokens up to the latest piece
        std::optional<CacheMiss> cacheMiss;
        std::vector<PositionLogprobs> logprobs;  // of each sampled token so far, if the request asks for them
        std::optional<AnswerEnding> ending;
        std::string stopString;
        bool endsInEos = false;
    };

    explicit AnswerExchange(WireRequest request);

    // All of these are called whether or not the reply is a stream. `onBegin` comes once, before any delta or end.
    virtual void onBegin() {}
    virtual void onPromptLogprobs(int /*prompt*/, const PromptLogprobs& /*logprobs*/) {}
    virtual void onDelta(int choice, const AnswerDelta& delta) = 0;
    virtual void onEnd(int choice) = 0;

    // One of these three is called last.
    virtual OrderedJson body() = 0;
    virtual void closeStream() = 0;
    virtual void failStream(const HttpError& error) = 0;

    // These add a server-sent event, unless the reply is no stream. A typed event is named after its `type`.
    void send(const OrderedJson& data);
    void sendTyped(const OrderedJson& data);
    void sendDone();

    // Adds what the client should know about its request under `kvscope.notes`, if there is anything.
    OrderedJson withNotes(OrderedJson reply) const;

    WireUsage usage() const;
    const std::vector<Choice>& choices() const { return choices_; }
    int answersPerPrompt() const { return answersPerPrompt_; }
    bool givesLogprobs() const { return givesLogprobs_; }
    const std::string& id() const { return request_.id; }
    const std::string& modelName() const { return request_.model; }
    std::int64_t createdSeconds() const { return createdSeconds_; }

private:
    void begin();
    void addDelta(int index, const AnswerDelta& delta);
    void addAnswer(int index, const Answer& answer);

    WireRequest request_;
    int answersPerPrompt_;
    bool givesLogprobs_;
    std::vector<std::string> stopStrings_;
    std::int64_t createdSeconds_;
    std::vector<Choice> choices_;
    bool hasBegun_ = false;
    std::string unsent_;
};

}  // namespace kvscope
