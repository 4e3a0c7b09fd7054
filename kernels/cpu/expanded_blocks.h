// Looks up the blocks of the codebook types, and leaves them in one plain form. Vectors gather no faster than scalar
// code loads, so this is compiled once rather than for each SIMD target.
#pragma once

#include "weight_types.h"

namespace kvscope {

// Weight i is (its code with its sign - codebookZeroCode) * codebookUnit * its scale * factor. The signs are left for
// vectors to apply, as withSigns in codebooks.h says.
struct alignas(32) ExpandedBlock {
    std::uint8_t codes[256];
    std::uint32_t signs[8];   // a bit for each weight
    std::uint32_t scales[8];  // the two lowest bytes are for the halves of a group of 32
    std::uint16_t factor;     // fp16
};

// Expands `count` blocks that lie `stride` bytes apart.
void expandBlocks(WeightType type, const std::uint8_t* first, std::int64_t stride, int count, ExpandedBlock* output);

}  // namespace kvscope
