// Finds where another engine's logits part from ours.
#pragma once

#include "engine/engine.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// ‖theirs − ours‖ / ‖ours‖, or infinity if that is not finite.
double relativeError(std::span<const double> theirs, std::span<const float> ours);

// `logitsFile` is a .npy file with a row for each token. Throws an Error or Cancelled.
Comparison compareLogits(Engine& engine, std::span<const TokenId> tokens, const std::filesystem::path& logitsFile,
                         double tolerance, const std::stop_token& stop = {});

}  // namespace kvscope
