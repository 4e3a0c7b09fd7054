// One answer under way: its text, what it has to feed in next, and when it ends.
#pragma once

#include "chat/answer_text.h"
#include "engine/answer_mask.h"
#include "engine/call_watcher.h"
#include "engine/engine.h"
#include "engine/logprobs.h"
#include "protocol/capture.h"
#include "protocol/command.h"

namespace kvscope {

struct Request {
    Prompt prompt;
    AnswerOptions options;
    AnswerListener listener;
    std::stop_token stop;
    int number = 0;  // the `sequence` in this request's step records, faults and answer
    Origin origin = Origin::Chat;
    RequestId id = 0;

    // While this points to a number, the answer counts it down with each sampled token, and pauses at 0.
    std::optional<int>* allowedTokens = nullptr;
};

// A step waits this long for a grammar, and then goes on without the answer that needs it.
inline constexpr std::chrono::milliseconds grammarPatience(50);

// With nothing to do but wait for a grammar, the worker thread looks for new commands this often.
inline constexpr std::chrono::milliseconds idleWait(5);

class Generation {
public:
    // A feed, and the number of the step that it was in.
    using Event = std::pair<std::int64_t, CapturedFeed>;

    // Needs no turn on the engine, and may take long. Throws an Error if the request is refused, or Cancelled while
    // its constraint is compiled or checked.
    Generation(Engine& engine, Request request);

    const Request& request() const { return request_; }
    bool isPaused() const { return request_.allowedTokens != nullptr && *request_.allowedTokens == 0; }

    // Whether this is a turn of the user's chat on an interactive engine.
    bool isInteractiveChat() const { return isInteractiveChat_; }

    std::span<const TokenId> text() const { return context_.tokens(); }
    std::size_t droppedTurns() const { return context_.droppedTurns(); }

    // The sequence that it runs on; null before `start` and after `leave`.
    Sequence* sequence() const { return sequence_; }

    // Returns why the cache gave less of the text than had once been computed, if it did.
    std::optional<CacheMiss> start(Sequence& sequence);
    bool hasStarted() const { return hasStarted_; }
    void leave() { sequence_ = nullptr; }

    // The tokens of the text that are not in the KV cache yet. The step that feeds the last of them samples a token.
    std::span<const TokenId> pending() const { return text().subspan(sequence_->tokens().size()); }
    Feed nextFeed(int mostTokens) const;

    // Null unless the prompt still lacks logprobs. Such a feed needs a step that gives every token's logits.
    PromptScorer* scorer() { return scorer_ ? &*scorer_ : nullptr; }

    // Null while the text is free: without a constraint, and outside a tool call.
    AnswerMask* mask() const { return mask_.get(); }
    bool waitsForMask() const { return mask_ && mask_->isBusy(); }

    // Gives the sequence its mask, between a step's layers and its sampling. If the mask is not ready by the deadline,
    // the sequence abandons the step.
    void applyMask(std::chrono::steady_clock::time_point deadline);

    // Takes in the result of a step that had no fault. This may end the answer.
    void absorb(std::int64_t step, const Sample& sample, StepRecord record);

    // Records a feed that met a fault.
    void noteFailed(std::int64_t step, const Feed& feed, int position);

    // Returns why the answer has ended or should end now, or nothing if it goes on.
    std::optional<Finish> ending() const;

    void notify(const std::string& notice) const;

    // The feeds since the context last shifted.
    std::vector<Event>& events() { return events_; }
    CapturedSequence captured() const;

    Answer& answer() { return answer_; }
    Answer finish(Finish finish);

private:
    std::optional<CacheMiss> resume();
    void setSampler();
    void askForCheckpoints();
    GeneratedToken accept(const Sample& sample);
    void reportPromptLogprobs();
    void reportDelta(const Sample* sample);
    AnswerText::Beginning beginning() const;
    void constrain();
    void followCalls(std::unique_ptr<TokenMatcher> ofNewBlock);
    void open();
    void force(TokenId id);
    std::string write(TokenId id);
    std::optional<Finish> afterToken();
    std::optional<Finish> endOfText() const;
    bool shift();
    void layOut(std::optional<std::vector<std::string>> openingPieces = {});
    int sampledTokens() const;
    bool reachedLimit() const;
    bool isEndToken(TokenId id) const;

    Engine& engine_;
    Request request_;
    bool isInteractiveChat_;
    OnFull onFull_;
    ContextWindow context_;
    SamplerSettings sampler_;
    std::shared_ptr<const CallSetting> calls_;  // null if the answer can call no tool
    AnswerText text_;
    std::optional<CallWatcher> watcher_;  // only if the text is free until a call begins
    std::unique_ptr<AnswerMask> mask_;
    std::optional<PromptScorer> scorer_;
    Sequence* sequence_ = nullptr;
    std::vector<Event> events_;
    std::vector<TokenId> openingTextTokens_;
    std::vector<int> messageBounds_;  // positions in the text
    Answer answer_;
    std::optional<Finish> finish_;
    int reusedTokens_ = 0;
    bool hasStarted_ = false;
};

}  // namespace kvscope
