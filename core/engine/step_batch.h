// The answers that share one step, with what each feeds in and what it needs from inside the step.
#pragma once

#include "engine/generation.h"

namespace kvscope {

// Either every member has a scorer, or none has, since a step gives every token's logits or samples, but not both.
struct StepBatch {
    // Adds the next tokens of a running answer, and returns how many there were.
    int add(Generation& generation, int mostTokens);

    // The probe that gives logits to the scorers, and masks to the constrained sequences. It starts the masks'
    // computation, and must not outlive the batch.
    StepProbe makeProbe(std::size_t vocabulary) const;

    std::vector<Generation*> members;
    std::vector<Feed> feeds;
    std::vector<int> positions;  // of each feed's first token
    bool samples = false;        // whether any feed reaches the end of its text
};

}  // namespace kvscope
