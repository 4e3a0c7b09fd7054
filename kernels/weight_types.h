// The types in which weights are stored.
#pragma once

#include "portable.h"

#include <cstdint>

namespace kvscope {

// A row of a quantised matrix is a whole number of blocks. Q8_0 to F8_E4M3 have GGUF's blocks.
//
// F8_E4M3 has no scale of its own, so its block is merely 32 floats of 8 bits. F8_B128 is a block of our own for the
// checkpoints that scale runs of such floats: an fp32 scale, then 128 of them.
//
// NF4 and FP4 are bitsandbytes' codes in a block of our own: an fp32 scale, then two halves of 16 bytes. Byte j of a
// half holds the code of its weight j in the low four bits, and that of weight j + 16 in the high four.
// NOLINTBEGIN(readability-identifier-naming): spelled as people know them
enum class WeightType : std::int32_t {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    Q1_0,
    Q2_0,
    MXFP4,
    NVFP4,
    IQ1_S,
    IQ1_M,
    IQ2_XXS,
    IQ2_XS,
    IQ2_S,
    IQ3_XXS,
    IQ3_S,
    IQ4_NL,
    IQ4_XS,
    F8_E4M3,
    F8_B128,
    NF4,
    FP4,
};
// NOLINTEND(readability-identifier-naming)

inline constexpr int weightTypeCount = static_cast<int>(WeightType::FP4) + 1;
inline constexpr int ggufTypeCount = static_cast<int>(WeightType::F8_E4M3) + 1;  // they come first

struct WeightTypeFacts {
    const char* name;
    int blockWeights;
    int blockBytes;
};

KVSCOPE_PORTABLE constexpr WeightTypeFacts factsOf(WeightType type) {
    switch (type) {
    case WeightType::F32: return {"F32", 1, 4};
    case WeightType::F16: return {"F16", 1, 2};
    case WeightType::BF16: return {"BF16", 1, 2};
    case WeightType::Q8_0: return {"Q8_0", 32, 34};
    case WeightType::Q4_0: return {"Q4_0", 32, 18};
    case WeightType::Q4_1: return {"Q4_1", 32, 20};
    case WeightType::Q5_0: return {"Q5_0", 32, 22};
    case WeightType::Q5_1: return {"Q5_1", 32, 24};
    case WeightType::Q2_K: return {"Q2_K", 256, 84};
    case WeightType::Q3_K: return {"Q3_K", 256, 110};
    case WeightType::Q4_K: return {"Q4_K", 256, 144};
    case WeightType::Q5_K: return {"Q5_K", 256, 176};
    case WeightType::Q6_K: return {"Q6_K", 256, 210};
    case WeightType::Q1_0: return {"Q1_0", 128, 18};
    case WeightType::Q2_0: return {"Q2_0", 64, 18};
    case WeightType::MXFP4: return {"MXFP4", 32, 17};
    case WeightType::NVFP4: return {"NVFP4", 64, 36};
    case WeightType::IQ1_S: return {"IQ1_S", 256, 50};
    case WeightType::IQ1_M: return {"IQ1_M", 256, 56};
    case WeightType::IQ2_XXS: return {"IQ2_XXS", 256, 66};
    case WeightType::IQ2_XS: return {"IQ2_XS", 256, 74};
    case WeightType::IQ2_S: return {"IQ2_S", 256, 82};
    case WeightType::IQ3_XXS: return {"IQ3_XXS", 256, 98};
    case WeightType::IQ3_S: return {"IQ3_S", 256, 110};
    case WeightType::IQ4_NL: return {"IQ4_NL", 32, 18};
    case WeightType::IQ4_XS: return {"IQ4_XS", 256, 136};
    case WeightType::F8_E4M3: return {"F8_E4M3", 32, 32};
    case WeightType::F8_B128: return {"F8_B128", 128, 132};
    case WeightType::NF4: return {"NF4", 64, 36};
    default: return {"FP4", 64, 36};
    }
}

KVSCOPE_PORTABLE constexpr bool isQuantised(WeightType type) {
    return type > WeightType::BF16;
}

// The types that codebooks.h describes.
KVSCOPE_PORTABLE constexpr bool usesCodebook(WeightType type) {
    return type >= WeightType::IQ1_S && type <= WeightType::IQ3_S;
}

KVSCOPE_PORTABLE constexpr bool hasEightBitFloats(WeightType type) {
    return type == WeightType::F8_E4M3 || type == WeightType::F8_B128;
}

KVSCOPE_PORTABLE constexpr bool hasFourBitFloats(WeightType type) {
    return type == WeightType::MXFP4 || type == WeightType::NVFP4;
}

// `elements` is a whole number of blocks.
KVSCOPE_PORTABLE constexpr std::int64_t weightBytes(WeightType type, std::int64_t elements) {
    return elements / factsOf(type).blockWeights * factsOf(type).blockBytes;
}

}  // namespace kvscope
