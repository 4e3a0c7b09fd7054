// One answer under way: its text, what it has to feed in next, and when it ends.
#pragma once

#include "engine/engine.h"
#include "protocol/capture.h"
#include "text/tokenizer/text_stream.h"

namespace kvscope {

struct Request {
    Prompt prompt;
    AnswerOptions options;
    AnswerListener listener;
    std::stop_token stop;
    int number = 0;  // names it in its records, its faults and its answer
};

class Generation {
public:
    // A feed, and the number of the step that it was in.
    using Event = std::pair<std::int64_t, CapturedFeed>;

    // Throws an Error if the request is refused, or Cancelled while its constraint is compiled or checked.
    Generation(Engine& engine, Request request);

    std::span<const TokenId> text() const { return context_.tokens(); }

    // The sequence that it runs on; null before `start` and after `leave`.
    Sequence* sequence() const { return sequence_; }
    void start(Sequence& sequence);
    void leave() { sequence_ = nullptr; }

    // What the sequence lacks of the text. Feeding in all of it draws a token.
    std::span<const TokenId> pending() const { return text().subspan(sequence_->tokens().size()); }
    Feed nextFeed(int mostTokens) const;

    // Under a constraint: the first may run on another thread while the device works, and the second follows it.
    bool isConstrained() const { return matcher_ != nullptr; }
    void computeMask();
    void applyMask() { sequence_->setMask(mask_); }

    // After a clean step, which has left `record`. It may end the answer.
    void absorb(std::int64_t step, const Sample& sample, StepRecord record);

    // A feed that met a fault.
    void noteFailed(std::int64_t step, const Feed& feed, int position);

    // Why it has ended, or should end now.
    std::optional<Finish> ending() const;

    void notify(const std::string& notice) const;

    // Since the context last shifted.
    std::vector<Event>& events() { return events_; }
    CapturedSequence captured() const;

    Answer& answer() { return answer_; }
    Answer finish(Finish finish);

private:
    std::optional<CacheMiss> resume();
    TokenizedChat chat() const;
    GeneratedToken accept(const Sample& sample);
    void open();
    void force(TokenId id);
    std::string write(TokenId id);
    std::optional<Finish> afterToken();
    std::optional<Finish> endOfText() const;
    bool shift();
    void announceLayout(std::optional<std::vector<std::string>> openingPieces = {}) const;
    bool reachedLimit() const;
    bool isEndToken(TokenId id) const;
    std::string pushToText(TokenId id);

    Engine& engine_;
    Request request_;
    bool isInteractiveChat_;
    ContextWindow context_;
    SamplerSettings sampler_;
    TextStream text_;
    std::unique_ptr<TokenMatcher> matcher_;
    TokenMask mask_;
    bool lacksMask_ = false;                // its computation was cancelled or took too long
    std::optional<std::string> maskError_;  // in the latter case
    Sequence* sequence_ = nullptr;
    std::vector<Event> events_;
    std::vector<TokenId> openingTextTokens_;
    Answer answer_;
    std::optional<Finish> finish_;
    int reusedTokens_ = 0;
    bool hasStarted_ = false;
    bool dropsLeadingSpace_ = false;
};

}  // namespace kvscope
