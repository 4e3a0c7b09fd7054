// The arithmetic of the operations that carry a state. A token gets the same instructions in a chunk as alone.
#pragma once

#include "recurrent_arguments.h"

#include <span>

namespace kvscope {

// One of the rows that a convolution reads: x = input * gate.
struct ConvolutionTap {
    const float* input = nullptr;    // [channels]
    const float* gate = nullptr;     // [channels], or null
    const float* weights = nullptr;  // [channels]
    float ownWeight = 0;             // added to each of them
};

// Writes the bias, if there is one, plus the taps' weighted rows to output[first] up to output[end].
void convolveChannels(std::span<const ConvolutionTap> taps, const float* bias, int first, int end, float* output);

// The numbers by which one token changes one head, in a form that serves both rules. With k and q as they are given,
//   S = decay * S + (valueFactor * v + recallFactor * S k) k', and output = queryFactor * S q + skip * v.
struct HeadUpdate {
    float decay = 1;
    float valueFactor = 0;
    float recallFactor = 0;
    float queryFactor = 1;
};

// One head's run through a sequence's tokens of a step.
//
// A head's state is cut into tiles of 32 values, or fewer in the last, and each tile is [keyDim, its values]. A lane
// thus has a value of its own, nothing is summed across lanes, and a tile stays in the core's nearest cache.
struct HeadRun {
    int keyDim = 0;
    int valueDim = 0;
    bool recalls = false;  // else every recallFactor is 0
    float skip = 0;
    Columns queries;  // these four start at the head's columns of the run's first token
    Columns keys;
    Columns values;
    Columns output;
    std::span<const HeadUpdate> updates;  // one for each token
    const float* before = nullptr;        // every head's state, or null for zeros
    float* const* after = nullptr;        // for each token, where every head's state is saved, or null
    std::int64_t stateOffset = 0;         // of this head within those
};

void runHead(const HeadRun& run);

}  // namespace kvscope
