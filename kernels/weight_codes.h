// What the codes stand for in the types whose steps are uneven. A weight is its code's value times its
// block's scale. These are functions because a GPU kernel cannot index a constant of the host.
#pragma once

#include "weight_types.h"

namespace kvscope {

template <typename Value>
struct CodeValues {
    Value of[16];
};

// IQ4_NL and IQ4_XS.
KVSCOPE_PORTABLE constexpr CodeValues<std::int8_t> nonLinearValues() {
    return {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
}

// MXFP4 and NVFP4 hold E2M1 floats. These are twice their values, which are whole numbers, plus `zeroCode`.
KVSCOPE_PORTABLE constexpr CodeValues<std::int8_t> doubledE2m1Values(int zeroCode = 0) {
    CodeValues<std::int8_t> values{{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};
    for (std::int8_t& value : values.of) {
        value = static_cast<std::int8_t>(value + zeroCode);
    }
    return values;
}

inline constexpr int e2m1ZeroCode = 12;  // the least that leaves no value negative

// In the codebook types, a weight is (code - codebookZeroCode) * codebookUnit * its scale * its block's factor.
inline constexpr int codebookZeroCode = 128;
inline constexpr float codebookUnit = 0.125F;

// A sign, four bits of exponent and three of fraction. No quantiser writes the two codes for NaN, which give ±480 here.
KVSCOPE_PORTABLE constexpr float e4m3Value(int code) {
    const int exponent = code >> 3 & 15;
    const int units = exponent == 0 ? code & 7 : (8 + (code & 7)) << (exponent - 1);
    return static_cast<float>((code & 0x80) != 0 ? -units : units) / 512;
}

// NF4's are quantiles of the normal distribution. FP4's are a sign bit and a three-bit float, divided by its largest.
KVSCOPE_PORTABLE constexpr CodeValues<float> bitsandbytesValues(WeightType type) {
    if (type == WeightType::NF4) {
        return {{-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F, -0.28444138169288635F,
                 -0.18477343022823334F, -0.09105003625154495F, 0.0F, 0.07958029955625534F, 0.16093020141124725F,
                 0.24611230194568634F, 0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
                 0.7229568362236023F, 1.0F}};
    }
    return {{0.0F, 0.0625F / 12, 8.0F / 12, 1.0F, 4.0F / 12, 6.0F / 12, 2.0F / 12, 3.0F / 12, 0.0F, -0.0625F / 12,
             -8.0F / 12, -1.0F, -4.0F / 12, -6.0F / 12, -2.0F / 12, -3.0F / 12}};
}

}  // namespace kvscope
