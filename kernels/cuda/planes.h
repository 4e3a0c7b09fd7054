// How a quantised matrix lies in a GPU's memory.
//
// Its blocks, of 18, 34 or 210 bytes, would leave no load aligned. So their fields are sorted into planes that each
// span the whole matrix and together are as large as the blocks. Every type is cut into groups of 32 weights, and its
// codes into pieces of 4, 2 and 1 bits in one order, so that one decoder serves them all. The codebook types have no
// codes for single weights, so those planes hold the members of their CodebookBits instead.
#pragma once

#include "weight_codes.h"

namespace kvscope::gpu {

inline constexpr int groupWeights = 32;
inline constexpr int groupWords = 8;  // of a group's codes at a byte each; word k has the weights 4k to 4k + 3
inline constexpr std::uint32_t eachByte = 0x01010101U;
inline constexpr std::int64_t maxMatrixGroups = std::int64_t{1} << 29;  // 17 billion weights

// A weight is (code - zeroCode) * factor + offset, or a table's value for the code * factor. The factor and the offset
// come from the block's scale and the group's sub-scales.
struct Packing {
    int codeBits = 0;
    int zeroCode = 0;
    int subScaleBits = 0;  // per group
    int scaleBytes = 0;    // per block: none, an fp16 factor, that and an fp16 for the offset, or an fp32 factor
    int blockShift = 0;    // a block has 1 << blockShift groups
};

KVSCOPE_PORTABLE constexpr Packing packingOf(WeightType type) {
    switch (type) {
    case WeightType::Q8_0: return {8, 128, 0, 2, 0};
    case WeightType::Q4_0: return {4, 8, 0, 2, 0};
    case WeightType::Q4_1: return {4, 0, 0, 4, 0};
    case WeightType::Q5_0: return {5, 16, 0, 2, 0};
    case WeightType::Q5_1: return {5, 0, 0, 4, 0};
    case WeightType::Q2_K: return {2, 0, 16, 4, 3};  // for each half, 4 bits for the factor and 4 for the offset
    case WeightType::Q3_K: return {3, 4, 12, 2, 3};  // for each half, 6 bits less 32
    case WeightType::Q4_K: return {4, 0, 12, 4, 3};  // 6 bits for the factor and 6 for the offset
    case WeightType::Q5_K: return {5, 0, 12, 4, 3};
    case WeightType::Q6_K: return {6, 32, 16, 2, 3};  // for each half, a signed byte
    case WeightType::Q1_0: return {1, 0, 0, 2, 2};
    case WeightType::Q2_0: return {2, 1, 0, 2, 1};
    case WeightType::MXFP4: return {4, e2m1ZeroCode, 8, 0, 0};   // an fp32's exponent
    case WeightType::NVFP4: return {4, e2m1ZeroCode, 16, 0, 1};  // for each half, an E4M3 float
    case WeightType::IQ1_S: return {1, codebookZeroCode, 16, 2, 3};
    case WeightType::IQ1_M: return {1, codebookZeroCode, 22, 2, 3};
    case WeightType::IQ2_XXS: return {2, codebookZeroCode, 0, 2, 3};
    case WeightType::IQ2_XS: return {2, codebookZeroCode, 8, 2, 3};
    case WeightType::IQ2_S: return {2, codebookZeroCode, 16, 2, 3};
    case WeightType::IQ3_XXS: return {3, codebookZeroCode, 0, 2, 3};
    case WeightType::IQ3_S: return {3, codebookZeroCode, 12, 2, 3};
    case WeightType::IQ4_NL: return {4, 0, 0, 2, 0};
    case WeightType::IQ4_XS: return {4, 0, 6, 2, 3};  // 6 bits less 32
    case WeightType::F8_E4M3: return {8, 0, 0, 0, 0};
    case WeightType::F8_B128: return {8, 0, 0, 4, 2};
    case WeightType::NF4:
    case WeightType::FP4: return {4, 0, 0, 4, 1};
    default: return {};
    }
}

// In their order in memory, which leaves each one aligned. A plane of n-bit pieces has n words for a group, and the
// piece of code word k lies in each byte of word k / (8 / n), from bit k % (8 / n) * n on.
enum Plane : std::int32_t {
    LowNibbles,
    HighNibbles,
    BitPairs,
    SingleBits,
    SubScales,  // one stream of bits, the lowest first
    Scales,
    PlaneCount,
};

// The bits of a code that a plane holds.
struct CodePiece {
    int bits = 0;
    int shift = 0;
};

KVSCOPE_PORTABLE constexpr CodePiece pieceOf(int codeBits, int plane) {
    switch (plane) {
    case LowNibbles: return {codeBits >= 4 ? 4 : 0, 0};
    case HighNibbles: return {codeBits == 8 ? 4 : 0, 4};
    case BitPairs: return {codeBits & 2, codeBits & 4};
    default: return {codeBits & 1, codeBits & 6};
    }
}

// `groups` are those of whole blocks.
KVSCOPE_PORTABLE constexpr std::int64_t planeBytes(const Packing& packing, int plane, std::int64_t groups) {
    switch (plane) {
    case SubScales: return groups * packing.subScaleBits >> 3;
    case Scales: return (groups >> packing.blockShift) * packing.scaleBytes;
    default: return groups * pieceOf(packing.codeBits, plane).bits * (groupWeights / 8);
    }
}

KVSCOPE_PORTABLE constexpr std::int64_t planeStart(const Packing& packing, int plane, std::int64_t groups) {
    std::int64_t start = 0;
    for (int earlier = 0; earlier < plane; ++earlier) {
        start += planeBytes(packing, earlier, groups);
    }
    return start;
}

}  // namespace kvscope::gpu
