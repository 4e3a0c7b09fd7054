// Compares a whole row of another engine's output with our logits, and tells what kind of numbers the row holds.
#pragma once

#include "protocol/diagnoses.h"

namespace kvscope {

struct RowComparison {
    enum class Values { Logits, Logprobs, Probabilities };

    // The larger of distanceBetween for their likeliest tokens, and its like for the whole vocabulary. It is infinite
    // if their row has a NaN, or rules out tokens that we find likely.
    double distance = 0;
    double ruledOutProbability = 0;  // what we give to the tokens that they rule out, if that is more than a trifle
    Values values = Values::Logits;
    std::optional<Precision> precision;  // empty if the values were rounded again after a softmax, or are not finite
};

// `theirs` may be logits, logprobs or probabilities.
RowComparison compareRow(std::vector<double> theirs, std::span<const float> ours);

}  // namespace kvscope
