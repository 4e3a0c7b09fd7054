// Runs a script's texts on our engine, with the model as its files have it or with a changed spec, and measures how far
// the recorded logits are from ours.
#pragma once

#include "engine/engine.h"
#include "explain/blind_attention.h"
#include "explain/script_texts.h"

namespace kvscope {

// Recorded logits, and the token that they follow.
struct LogitsCheck {
    const RecordedLogits* logits = nullptr;
    const FedToken* token = nullptr;
    int lengthTokens = 0;  // of the longest row in its call, by which Transformers chooses LongRoPE's frequencies
};

// One of RowText::meant and RowText::seen.
using Reading = int RowText::*;

struct ReplaySettings {
    std::string model;
    EngineOptions options;
    Precision precision = Precision::Fp32;
    std::optional<double> tolerance;
    ProgressCallback onProgress;
    std::stop_token stop;
};

// It holds at most one engine, so that a model needs its memory only once.
class ModelReplay {
public:
    // Opens the model's files. `tree` must outlive the replay. Throws an Error or Cancelled.
    ModelReplay(ReplaySettings settings, const TextTree& tree, int longestTextTokens);

    Model& files() { return files_; }
    const std::stop_token& stop() const { return settings_.stop; }

    // Puts `spec` in place of the files' own, and returns the engine's summary. Throws an Error if the weights do not
    // fit it, or Cancelled.
    const ModelSummary& use(const ModelSpec& spec);

    // Whether the files' model can run this text.
    bool canRun(int text) const { return text >= 0 && isRunnable_[text]; }

    // These need `use` first. `compare` gives one result for each check, whose texts must all be able to run. It throws
    // an Error if our own run meets a fault.
    std::vector<ComparedLogits> compare(std::span<const LogitsCheck> checks, Reading reading,
                                        BlindResult blindResult = BlindResult::Zeros);
    std::optional<std::size_t> firstDivergenceOf(std::span<const ComparedLogits> compared) const;
    std::optional<Fault> faultOf(const TextTree& tree, int text, int slotLimit = INT32_MAX);

private:
    ReplaySettings settings_;
    const TextTree& tree_;
    Model files_;
    std::vector<bool> isRunnable_;
    std::unique_ptr<Engine> engine_;
};

}  // namespace kvscope
