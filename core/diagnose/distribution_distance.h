// How far another engine's distribution over the next token is from ours, and how far rounding alone can take it.
#pragma once

#include "protocol/diagnoses.h"

namespace kvscope {

// `theirs` are the logprobs of their likeliest tokens, and `ours` are our logprobs of the same tokens. The result is
// infinite if one of theirs is not finite.
double distanceBetween(std::span<const float> theirs, std::span<const float> ours);

// The largest distance that a right run in this precision has from the engine that `ours` describes.
double distanceToleranceOf(Precision theirs, const ModelSummary& ours);

}  // namespace kvscope
