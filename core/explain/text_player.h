// Runs the texts of a tree on an engine, and computes each shared beginning once.
#pragma once

#include "engine/engine.h"
#include "explain/text_tree.h"

namespace kvscope {

using NodeLogitsCallback = std::function<void(int node, std::span<const float> logits)>;

// Gives the logits after each of `nodes` once, in no particular order. `lengthTokens` is the length by which a LongRoPE
// model chooses its frequencies. It stops at a fault and returns it, and the last logits before that may be wrong.
// `slotLimit` makes the cache end there. Throws an Error or Cancelled.
std::optional<Fault> playTexts(Engine& engine, const TextTree& tree, std::span<const int> nodes, int lengthTokens,
                               const NodeLogitsCallback& onLogits, const std::stop_token& stop,
                               std::optional<int> slotLimit = {});

}  // namespace kvscope
