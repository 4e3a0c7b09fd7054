// A model on its devices, with its cache and the scheduler that all of its answers share.
#pragma once

#include "chat/context_window.h"
#include "engine/sequence_store.h"
#include "engine/turn_lock.h"
#include "grammar/grammar.h"
#include "protocol/answer.h"
#include "protocol/answer_delta.h"
#include "protocol/step_record.h"

namespace kvscope {

class Scheduler;

// Any of these callbacks may be empty.
struct AnswerListener {
    std::function<void(const SharedStepRecord&)> onStep;
    NoticeCallback onNotice;
    std::function<void(PromptLaidOut)> onLayout;
    std::function<void(Answer)> onEnd;
    std::function<void(AnswerStarted)> onStart;
    std::function<void(AnswerDelta)> onDelta;
    std::function<void(PromptLogprobs)> onPromptLogprobs;
};

using FeedResult = std::variant<StepOutcome, Fault>;

inline std::optional<Fault> faultOf(const FeedResult& result) {
    const Fault* fault = std::get_if<Fault>(&result);
    return fault != nullptr ? std::optional(*fault) : std::nullopt;
}

// The number of sequences in the fault lab's largest scenario.
inline constexpr int labSequences = 4;

// Threads that share an engine hold `turns()` while they use it. What never changes after the load needs no lock: the
// model, the options, the grammars, and the parts of the summary that do not describe devices.
class Engine {
public:
    // Chooses the devices and puts the model on them. Throws an Error or Cancelled.
    Engine(Model model, const EngineOptions& options, const ProgressCallback& onProgress = {},
           const std::stop_token& stop = {});
    ~Engine();

    // Throws the Error that the constructor would throw for these options, without touching a device.
    static void check(const Model& model, const EngineOptions& options);
    static int contextTokensFor(const Model& model, const EngineOptions& options);
    static CacheShape cacheShapeFor(const EngineOptions& options);  // their context must be set

    const Model& model() const { return model_; }
    const ModelSummary& summary() const { return summary_; }
    const EngineOptions& options() const { return options_; }
    GrammarCompiler& grammars();  // throws an Error if the model has no tokenizer
    TurnLock& turns() { return turns_; }
    Scheduler& scheduler() { return *scheduler_; }
    Decoder& decoder() { return *decoder_; }
    SequenceStore& sequences() { return *sequences_; }

    // Runs the scheduler until this answer ends. Throws an Error if the prompt or the options are refused, or Cancelled
    // while a constraint is compiled. Anything that goes wrong after that is in the Answer.
    Answer generate(const Prompt& prompt, const AnswerOptions& options, AnswerListener listener = {},
                    const std::stop_token& stop = {});

    // Runs Decoder::step, and turns failed guards and a failed device into faults. If memory is short, it frees pages
    // and tries again.
    std::vector<FeedResult> step(std::span<const Feed> feeds, Sampling sampling, const StepProbe& probe = {});

    // Under `auto`, moves the model to the CPU if this fault lost the GPU, and returns whether it did. The decoder and
    // the sequences are then new ones, and `onDeviceChanged` is called.
    bool recoverOnCpu(const Fault& fault);
    std::function<void()> onDeviceChanged;

    // If the GPU was lost before the model was on it, as in its self-test, the first call gives that fault's capture,
    // so that the first answer can report it. Otherwise the result is null.
    SharedCapture takeEarlyLoss(std::span<const TokenId> prompt);

    // The rest is for guests: inspections and diagnostics, which run steps of their own between the scheduler's.

    // When an answer runs out of memory, it evicts the pages of guest sequences first. Throws DeviceFailure.
    std::shared_ptr<Sequence> makeGuestSequence();

    // A guest calls this before each step. It lets the threads that are waiting have their turns, and returns how many
    // tokens the step may have. Throws Cancelled, or an Error if the guests have lost their pages in the meantime.
    int giveWay(const std::stop_token& stop);

    // Feeds any number of tokens, chunk by chunk, until there is a fault. Throws an Error or Cancelled.
    std::optional<Fault> feedAll(const Feed& feed, const std::stop_token& stop);

    // Passes on each token's logits, a few rows at a time. Returns null, or the capture of a fault, in which case the
    // rows from the fault's position on are meaningless. Throws an Error or Cancelled.
    SharedCapture computeLogits(std::span<const TokenId> tokens, const LogitsCallback& onRows,
                                const std::stop_token& stop = {});

private:
    void place(const EngineOptions& options, const ProgressCallback& onProgress, const std::stop_token& stop);
    void startOn(Placement placement, const ProgressCallback& onProgress, const std::stop_token& stop);
    bool makeRoomFor(const Sequence* needy);
    Fault reportOf(const StepOutcome& outcome, const Feed& feed, int firstPosition) const;

    Model model_;
    EngineOptions options_;  // with the context resolved
    ModelSummary summary_;
    std::optional<Fault> earlyLoss_;
    std::shared_ptr<Decoder> decoder_;  // a guest's sequence keeps it alive after a change of device
    std::unique_ptr<SequenceStore> sequences_;
    std::unique_ptr<GrammarCompiler> grammars_;
    std::unique_ptr<Scheduler> scheduler_;
    std::vector<Sequence*> guestSequences_;
    int guestEvictions_ = 0;
    TurnLock turns_;
};

}  // namespace kvscope
