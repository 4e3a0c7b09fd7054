// Makes a suspected mistake in our engine, and sees whether the recorded logits, or the recorded failure, return.
#pragma once

#include "explain/model_replay.h"

namespace kvscope {

// One of the script's models, with the outcome of its right replay. Each function throws an Error or Cancelled.
struct Reproduction {
    // Plays the texts as the script's model saw them.
    bool repeatsSlip(const Slip& slip) const;

    // Feeds a bad index to our engine, whose guard must then report the same fault. Other failures give false.
    bool repeatsFailure(const Diagnosis& failure) const;

    // Looks for the cause of logits that differ although the indices are sound. `first` is an index into `checks`.
    Diagnosis diagnoseDivergence(std::size_t first) const;

    // Looks for a window or a RoPE that the recording shows, and that changes the logits by less than the tolerance.
    std::optional<Diagnosis> findSmallMistake() const;

    const ScriptRun& run;
    const ScriptModel& script;
    const ScriptTexts& texts;
    ModelReplay& replay;
    const ModelSpec& spec;                     // that of the right replay
    std::span<const LogitsCheck> checks;       // in the order of their places
    std::span<const ComparedLogits> compared;  // for each of `checks`
};

}  // namespace kvscope
