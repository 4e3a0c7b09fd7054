// The arguments of the operations that work on each token's row by itself, with no matrix and no cache.
#pragma once

#include "arguments.h"

#include <cmath>

namespace kvscope {

// A factor that grows with the logarithm of a token's position, which some models apply to their queries.
struct PositionScale {
    KVSCOPE_PORTABLE float at(std::int32_t position) const {
        if (strength == 0 || position < tokens) {
            return 1;
        }
        const std::int32_t wholeSpans = position / tokens;
        const float spans = static_cast<float>(position + 1) / static_cast<float>(tokens);
        return 1 + strength * logf(inSteps ? static_cast<float>(1 + wholeSpans) : spans);
    }

    float strength = 0;
    std::int32_t tokens = 1;  // the factor is 1 below this position
    bool inSteps = false;
};

enum class GroupNorm : std::int32_t {
    None,
    Rms,   // x / sqrt(mean(x²) + normConstant) * weights
    Clip,  // y = x * weights, and then y * min(1, normConstant / (sqrt(sum(y²)) + 1e-6))
};

enum class GateUse : std::int32_t {
    AfterNorm,
    BeforeNorm,
    OnePerGroup,  // after the norm, from [groups] values for each token
};

// Cuts each token's columns into groups, such as heads, and computes
//   output = (gated(norm(input)) * inputScale * positionScale + addend) * scale.
// Every part is optional, so this also copies, adds and scales. The output may be any of the inputs.
struct CombineArguments {
    Step step;
    Columns input;
    std::int32_t inputGroupStride = 0;  // from one group's first column to the next one's; 0 if they are adjacent
    std::int32_t groups = 1;
    std::int32_t groupColumns = 0;

    GroupNorm norm = GroupNorm::None;
    float normConstant = 0;
    const float* weights = nullptr;  // [groupColumns], or null for ones
    bool weightsPerGroup = false;    // they are [groups, groupColumns]

    Columns gate;                      // multiplies by activation(gate)
    std::int32_t gateGroupStride = 0;  // as inputGroupStride
    Activation activation = Activation::Sigmoid;
    GateUse gateUse = GateUse::AfterNorm;

    float inputScale = 1;
    PositionScale positionScale;
    Columns addend;
    float scale = 1;
    Columns output;

    // If the layer is set, a group's first result that is not finite is `non_finite`, with its column as the index.
    std::int32_t checkedLayer = noValue;
    Operation operation = Operation::FeedForward;
};

inline constexpr int maxBlendedStates = 32;

// Attention over a token's own earlier states. Each state is divided by sqrt(its mean square + 1e-6), and the output is
// their mean, weighted by the softmax of their dot products with the query over sqrt(width).
struct BlendArguments {
    std::int32_t rows = 0;
    std::int32_t width = 0;
    Columns earlier;                // [earlierCount, width] for each token
    std::int32_t earlierCount = 0;  // below maxBlendedStates
    Columns latest;                 // one more state
    const float* query = nullptr;   // [width]
    float* output = nullptr;        // [rows, width]; it overlaps no state
};

}  // namespace kvscope
