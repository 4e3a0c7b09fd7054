// The arguments of the operations that carry a state from token to token.
//
// Each starts a sequence from findStateBefore, and saves its state wherever findStateAfter says. It reports their
// failed guards under `operation`, once for each token that meets one, and at that token's position.
#pragma once

#include "arguments.h"
#include "state_layout.h"

namespace kvscope {

inline constexpr int maxConvolutionTaps = 8;

// A causal convolution of each channel by itself. With x = input * inputGate,
//   output[t] = silu(bias + the sum over i of weights[i] * x[t - (taps - 1) + i]) * outputGate[t].
// The state is the latest taps - 1 rows of x. The output overlaps none of the inputs.
struct ConvolveArguments {
    Step step;
    LayerState state;
    Operation operation = Operation::Recurrence;
    std::int32_t channels = 0;
    std::int32_t taps = 0;           // at least 2
    const float* weights = nullptr;  // [taps, channels]
    const float* bias = nullptr;     // [channels], or null
    bool appliesSilu = false;
    Columns input;
    Columns inputGate;   // may be null
    Columns outputGate;  // may be null

    // If set, [heads, taps] for each token, with the newest tap first. Times `ownWeightScale`, they are added to the
    // weights of each head's channels for that token's output.
    Columns ownWeights;
    std::int32_t heads = 1;
    float ownWeightScale = 1;

    Columns output;
};

inline constexpr int maxRecurrentDim = 256;

enum class RecurrenceRule : std::int32_t { GatedDelta, Mamba2 };

// Each head has a matrix S of valueDim by keyDim, which is the state. For each token in turn,
//   size = clamp(softplus(stepSizes + stepBias), leastStep, mostStep), and S *= exp(decayRates * size).
// GatedDelta divides k and q by sqrt(the sum of their squares + 1e-6), and q by sqrt(keyDim) as well. Then
//   S += sigmoid(strengths) * (v - S k) k', and output = S q.
// Mamba2 has S += size * v k', and output = S q + skip * v.
struct RecurArguments {
    Step step;
    LayerState state;
    RecurrenceRule rule = RecurrenceRule::GatedDelta;
    std::int32_t heads = 0;
    std::int32_t keyHeads = 0;  // a divisor of `heads`
    std::int32_t keyDim = 0;    // at most maxRecurrentDim, as is valueDim
    std::int32_t valueDim = 0;
    bool keyHeadsAlternate = false;     // head h uses key head h % keyHeads, and not h / (heads / keyHeads)
    Columns queries;                    // [keyHeads, keyDim] for each token
    Columns keys;                       // [keyHeads, keyDim]
    Columns values;                     // [heads, valueDim]
    Columns stepSizes;                  // [heads]
    Columns strengths;                  // [heads]; GatedDelta only
    const float* stepBias = nullptr;    // [heads]
    const float* decayRates = nullptr;  // [heads], all negative
    const float* skip = nullptr;        // [heads]; Mamba2 only
    float leastStep = 0;
    float mostStep = FLT_MAX;
    float* output = nullptr;  // [tokens, heads * valueDim]
};

}  // namespace kvscope
