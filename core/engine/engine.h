// A loaded model that answers prompts. It keeps what it has computed, so that a text's start is not computed again.
#pragma once

#include "chat/context_window.h"
#include "engine/chat_history.h"
#include "engine/sequence_store.h"
#include "grammar/grammar.h"
#include "protocol/answer.h"
#include "protocol/step_record.h"

namespace kvscope {

// Any may be empty.
struct AnswerListener {
    std::function<void(const SharedStepRecord&)> onStep;
    NoticeCallback onNotice;
    std::function<void(PromptLaidOut)> onLayout;
};

using FeedResult = std::variant<StepOutcome, Fault>;

inline std::optional<Fault> faultOf(const FeedResult& result) {
    const Fault* fault = std::get_if<Fault>(&result);
    return fault != nullptr ? std::optional(*fault) : std::nullopt;
}

// The sequences of the lab's largest scenario.
inline constexpr int labSequences = 4;

// One thread uses it at a time.
class Engine {
public:
    // Chooses the devices and puts the model on them. Throws an Error or Cancelled.
    Engine(Model model, const EngineOptions& options, const ProgressCallback& onProgress = {},
           const std::stop_token& stop = {});

    // Throws the Error that the constructor would for these options, without touching a device.
    static void check(const Model& model, const EngineOptions& options);
    static int contextTokensFor(const Model& model, const EngineOptions& options);

    const Model& model() const { return model_; }
    const ModelSummary& summary() const { return summary_; }
    const EngineOptions& options() const { return options_; }

    // Throws an Error if the prompt or the options are refused, or Cancelled while a constraint is compiled. Anything
    // that goes wrong after that is in the Answer.
    Answer generate(const Prompt& prompt, const AnswerOptions& options, const AnswerListener& listener = {},
                    const std::stop_token& stop = {});

    // Passes on each token's logits, a few rows at a time. Returns null, or the capture of a fault, from whose position
    // on the rows mean nothing. Throws an Error or Cancelled.
    SharedCapture computeLogits(std::span<const TokenId> tokens, const LogitsCallback& onRows,
                                const std::stop_token& stop = {});

    // Of several devices, the rate at which their weights can be read one after another.
    double measureReadBandwidth();

    // What follows is for the code that drives steps itself: answers, replays and the doctor.

    Decoder& decoder() { return *decoder_; }
    SequenceStore& sequences() { return *sequences_; }
    ChatHistory& chatHistory() { return chatHistory_; }
    GrammarCompiler& grammars();  // throws an Error if the model has no tokenizer

    // As Decoder::step, with failed guards and a failed device turned into reports. Short of memory, it has the store
    // make room, and tries again.
    std::vector<FeedResult> step(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe = {});

    // Feeds any number of tokens, chunk by chunk, until a fault. Throws an Error or Cancelled.
    std::optional<Fault> feedAll(const Feed& feed, const std::stop_token& stop);

    // Under `auto`, moves the model to the CPU if this fault lost the GPU, and returns whether it did. The decoder and
    // the sequences are then new ones.
    bool recoverOnCpu(const Fault& fault);

    // If the GPU was lost before the model was on it, as in its self-test: once, the capture of that fault, for the
    // first answer to report as it would a loss of its own. Else null.
    SharedCapture takeEarlyLoss(std::span<const TokenId> prompt);

private:
    CacheShape cacheShape() const;
    std::unique_ptr<Sequence> makeSequence();
    void startOn(Placement placement, const ProgressCallback& onProgress, const std::stop_token& stop);
    Fault reportOf(const StepOutcome& outcome, const Feed& feed, int firstPosition) const;

    Model model_;
    EngineOptions options_;  // with the context resolved
    ModelSummary summary_;
    std::optional<Fault> earlyLoss_;
    std::unique_ptr<Decoder> decoder_;
    std::unique_ptr<SequenceStore> sequences_;
    ChatHistory chatHistory_;
    std::unique_ptr<GrammarCompiler> grammars_;
};

}  // namespace kvscope
