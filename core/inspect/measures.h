// The arithmetic of an inspection, which is little enough to be done on the host.
#pragma once

#include "inspect/cached_pages.h"
#include "protocol/findings.h"

namespace kvscope {

class Tokenizer;

// What one token's step left behind in one layer.
struct LayerTrace {
    std::vector<float> output;  // the residual stream

    // The rest is of its attention, as in AttendArguments. A vector is empty where the layer has no such thing.
    std::vector<float> queries;  // [heads, headDim], rotated
    float scale = 1;
    float softCap = 0;
    std::vector<float> sinks;            // [heads]
    std::vector<float> distanceQueries;  // [heads, rank]
    std::vector<float> distanceKeys;     // [rank, distanceExtent]
    int distanceExtent = 0;
};

// Reads the attention of a step's first token into its trace. Throws DeviceFailure.
void traceAttention(Device& device, const AttendArguments& attention, LayerTrace& trace);

// In each of these, `view` is the positions that the token attends to. They throw DeviceFailure.
LayerAttention attentionOf(const LayerTrace& trace, int headDim, CachedSlots slots, PositionRange view);
LayerNorms normsOf(CachedSlots slots, PositionRange view);

// Sets the result's `slot` and `position`.
void compareSlots(CachedSlots slots, CachedSlots freshSlots, PositionRange view, LayerDifference& result);

// ‖ours − fresh‖ / ‖fresh‖
double relativeDifference(std::span<const float> ours, std::span<const float> fresh);

float euclideanNormOf(std::span<const float> vector);

// The logits must be finite. `tokenizer` may be null.
Prediction predictionOf(std::span<const float> logits, std::optional<TokenId> actual, const Tokenizer* tokenizer);

}  // namespace kvscope
