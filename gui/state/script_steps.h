// Answers the panels' questions about the calls of a script's recording and their explanation. It never changes once
// it is made, so another thread can make it. No widgets.
#pragma once

#include "protocol/command.h"
#include "protocol/event.h"
#include "protocol/explanation.h"
#include "protocol/script_run.h"
#include "state/recording.h"

namespace kvscope {

struct CallRow {
    int call = noValue;
    int row = 0;

    auto operator<=>(const CallRow&) const = default;
};

// A row *continues* an earlier one if it uses that row's cache, or if it feeds that row's tokens in again with more
// after them, as a loop without a cache does. A *text* is a chain of such rows, and is known by its last.
class ScriptSteps {
public:
    // `explanation` may be null, or of the run as it was earlier.
    ScriptSteps(SharedScriptRun run, SharedExplanation explanation);

    const ScriptRun& run() const { return *run_; }
    const SharedExplanation& explanation() const { return explanation_; }
    int callCount() const { return static_cast<int>(run_->calls.size()); }
    const RecordedCall& call(int index) const { return *run_->calls[index]; }
    bool hasFailed(int call) const;

    int slotOf(ScriptStep step) const { return call(step.call).firstSlot + step.column; }
    int slotCountOf(int index) const { return call(index).firstSlot + call(index).columns; }
    ScriptStep lastStepOf(int call, int row) const;  // a row that the call lacks stands for its last
    std::optional<ScriptStep> badStep() const;

    // While the script runs, this passes over a call that has not returned yet.
    std::optional<ScriptStep> newestStep() const;

    // The texts in the order of their ends. Beams that were given up are left out.
    const std::vector<CallRow>& texts() const { return texts_; }
    CallRow textOf(ScriptStep step) const { return linkOf({step.call, step.row}).end; }
    CallRow startOf(CallRow row) const;

    // A loop without a cache feeds a token in many times. This is the step that has its logits, or else the first.
    ScriptStep firstFeedOf(ScriptStep step) const;

    // The token that followed the step's own, or noValue.
    TokenId nextOf(ScriptStep step) const;

    // Without a tokenizer, a token is spelled by its id.
    std::string labelOf(TokenId id) const;
    std::string pieceOf(TokenId id) const;

    // These three are null if nothing was recorded, or compared.
    const RecordedLogits* logitsAt(ScriptStep step) const;
    const ComparedLogits* comparedAt(ScriptStep step) const;
    const ComparedLogits* worstOf(int call) const;

    // The script's `count` likeliest tokens, with `next` as the chosen one. What was not recorded is NaN.
    GeneratedToken predictionAt(ScriptStep step, TokenId next, int count) const;

    // The cache after the call, or before it if the call has not returned. Null if it had none.
    const RecordedCache* cacheOf(int call) const;

    // That cache, in which a layer's `slots` are its capacity, or 0 if it can grow.
    SharedStepRecord cacheRecordOf(int call) const;
    std::optional<CacheMark> cacheMarkOf(int call) const;

private:
    struct Link {
        CallRow previous;
        CallRow end;
        TokenId next = noValue;
    };

    const Link& linkOf(CallRow row) const { return links_[row.call][row.row]; }
    void linkToEarlierCall(int index);
    void findTexts();

    SharedScriptRun run_;
    SharedExplanation explanation_;
    std::vector<std::vector<Link>> links_;  // [calls, rows]
    std::vector<CallRow> texts_;
    std::vector<const ComparedLogits*> worst_;  // [calls]
};

inline bool isTooFar(const ComparedLogits& compared) {
    return !(compared.distance <= compared.tolerance);
}

}  // namespace kvscope
