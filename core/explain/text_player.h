// Runs the texts of a tree on an engine, and computes each shared beginning once.
#pragma once

#include "engine/engine.h"
#include "explain/blind_attention.h"

namespace kvscope {

using NodeLogitsCallback = std::function<void(int node, std::span<const float> logits)>;

struct PlaySettings {
    int lengthTokens = 0;       // the length by which a LongRoPE model chooses its frequencies
    int slotLimit = INT32_MAX;  // where the cache ends
    BlindResult blindResult = BlindResult::Zeros;
};

// Gives the logits after each of `nodes` once, in no particular order. It stops at a fault and returns it, and the last
// logits before that may be wrong. Throws an Error or Cancelled.
std::optional<Fault> playTexts(Engine& engine, const TextTree& tree, std::span<const int> nodes,
                               const PlaySettings& settings, const NodeLogitsCallback& onLogits,
                               const std::stop_token& stop);

}  // namespace kvscope
