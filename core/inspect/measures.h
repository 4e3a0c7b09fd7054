// The arithmetic of an inspection, which is little enough to be done on the host.
#pragma once

#include "inspect/cached_pages.h"
#include "protocol/findings.h"

namespace kvscope {

class Tokenizer;

// What one token's step left behind in one layer.
struct LayerTrace {
    std::vector<float> queries;  // [heads, headDim], rotated
    std::vector<float> output;   // the residual stream
    float scale = 1;
    float softCap = 0;
};

// In each of these, `view` is the positions that the token attends to. They throw DeviceFailure.
LayerAttention attentionOf(const LayerTrace& trace, int headDim, CachedSlots slots, PositionRange view);
LayerNorms normsOf(CachedSlots slots, PositionRange view);
LayerDifference differenceOf(const LayerTrace& trace, CachedSlots slots, const LayerTrace& freshTrace,
                             CachedSlots freshSlots, PositionRange view);

float euclideanNormOf(std::span<const float> vector);

// The logits must be finite. `tokenizer` may be null.
Prediction predictionOf(std::span<const float> logits, std::optional<TokenId> actual, const Tokenizer* tokenizer);

}  // namespace kvscope
