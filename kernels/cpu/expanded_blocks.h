// Looks up the blocks of the codebook types, and leaves them in one plain form. Vectors gather no faster than scalar
// code loads, so this is compiled once rather than for each SIMD target.
#pragma once

#include "weight_types.h"

namespace kvscope {

// Weight i is (codes[i] - codebookZeroCode) * codebookUnit * scales[i / 16] * factor.
struct alignas(32) ExpandedBlock {
    std::uint8_t codes[256];
    std::uint8_t scales[16];
    std::uint16_t factor;  // fp16
};

// Expands `count` blocks that lie `stride` bytes apart.
void expandBlocks(WeightType type, const std::uint8_t* first, std::int64_t stride, int count, ExpandedBlock* output);

}  // namespace kvscope
