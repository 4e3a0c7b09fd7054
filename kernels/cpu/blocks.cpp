#include "cpu/blocks.h"

#include "codebooks.h"
#include "cpu/expanded_blocks.h"
#include "weight_codes.h"

#include <bit>
#include <cstring>

namespace kvscope {
namespace {

using Bytes = const std::uint8_t*;

float halfAt(Bytes bytes) {
    const std::uint32_t bits = bytes[0] | bytes[1] << 8;
    const std::uint32_t shifted = (bits & 0x7FFF) << 13;
    // The product moves the exponent's bias from 15 to 127, and is right for subnormals too.
    const float magnitude = (bits & 0x7C00) == 0x7C00 ? std::bit_cast<float>(shifted | 0x7F800000)
                                                      : std::bit_cast<float>(shifted) * 0x1p112F;
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float floatAt(Bytes bytes) {
    float value = 0;
    std::memcpy(&value, bytes, sizeof(value));
    return value;
}

// Every type packs its fields alike: a run of `Run` bytes holds `Run` fields in the lowest `Bits` bits, the next `Run`
// above those, and so on until the bytes are full and the next run begins.
template <int Bits, int Run>
int fieldAt(Bytes bytes, unsigned index) {
    constexpr unsigned fieldsPerRun = 8 / Bits * Run;
    return bytes[index / fieldsPerRun * Run + index % Run] >> (index % fieldsPerRun / Run * Bits) & ((1 << Bits) - 1);
}

// Weight i of `Groups` groups of `Size` is scale(group) * code(i) + offset(group).
template <int Groups, int Size>
void widenGroups(float* output, const auto& scale, const auto& code, const auto& offset) {
    for (int group = 0; group < Groups; ++group) {
        const float groupScale = scale(group);
        const float groupOffset = offset(group);
        for (int i = group * Size; i < (group + 1) * Size; ++i) {
            output[i] = groupScale * static_cast<float>(code(i)) + groupOffset;
        }
    }
}

float noOffset(int /*group*/) {
    return 0;
}

// An fp16 scale, in Q4_1 and Q5_1 an fp16 offset, and the codes.
void widenSmallBlock(Bytes block, float* output, bool hasOffset, const auto& code) {
    widenGroups<1, 32>(
        output, [&](int) { return halfAt(block); }, code, [&](int) { return hasOffset ? halfAt(block + 2) : 0; });
}

// 4 bytes of fifth bits, then 16 of the low four.
int fiveBitCode(Bytes codes, int i) {
    return fieldAt<4, 16>(codes + 4, i) | fieldAt<1, 1>(codes, i) << 4;
}

// 16 bytes of a 4-bit scale below a 4-bit minimum, 64 of codes, and an fp16 factor for each of the first two.
void widenQ2K(Bytes block, float* output) {
    widenGroups<16, 16>(
        output, [&](int group) { return halfAt(block + 80) * (block[group] & 15); },
        [&](int i) { return fieldAt<2, 32>(block + 16, i); },
        [&](int group) { return -halfAt(block + 82) * (block[group] >> 4); });
}

// 32 bytes of third bits, 64 of the low two, 8 and 4 of the scales' low four and high two bits, and an fp16 factor.
void widenQ3K(Bytes block, float* output) {
    widenGroups<16, 16>(
        output,
        [&](int group) {
            const int scale = fieldAt<4, 8>(block + 96, group) | fieldAt<2, 4>(block + 104, group) << 4;
            return halfAt(block + 108) * (scale - 32);
        },
        [&](int i) { return (fieldAt<2, 32>(block + 32, i) | fieldAt<1, 32>(block, i) << 2) - 4; }, noOffset);
}

// Q4_K and Q5_K: two fp16 factors, then 12 bytes of 6-bit scales and minimums. Those of the first four groups take a
// byte each; the rest have their high two bits above them, and their low four in the last four bytes.
void widenWithMinimums(Bytes block, float* output, const auto& code) {
    const auto sixBits = [fields = block + 4](int group, int kind) {
        const int first = fields[4 * kind + group % 4];
        return group < 4 ? first & 63 : (fields[4 + group] >> 4 * kind & 15) | first >> 6 << 4;
    };
    widenGroups<8, 32>(
        output, [&](int group) { return halfAt(block) * sixBits(group, 0); }, code,
        [&](int group) { return -halfAt(block + 2) * sixBits(group, 1); });
}

// 128 bytes of low four bits, 64 of the high two, 16 signed scales, and an fp16 factor.
void widenQ6K(Bytes block, float* output) {
    widenGroups<16, 16>(
        output, [&](int group) { return halfAt(block + 208) * static_cast<std::int8_t>(block[192 + group]); },
        [&](int i) { return (fieldAt<4, 64>(block, i) | fieldAt<2, 32>(block + 128, i) << 4) - 32; }, noOffset);
}

constexpr CodeValues nonLinear = nonLinearValues();

// An fp16 factor, 2 and 4 bytes of the scales' high two and low four bits, and 128 of codes.
void widenIq4Xs(Bytes block, float* output) {
    widenGroups<8, 32>(
        output,
        [&](int group) {
            return halfAt(block) * ((fieldAt<4, 1>(block + 4, group) | fieldAt<2, 1>(block + 2, group) << 4) - 32);
        },
        [&](int i) { return nonLinear.of[fieldAt<4, 16>(block + 8, i)]; }, noOffset);
}

// A block whose weights all have one scale.
template <int Size>
void widenScaled(float* output, float scale, const auto& code) {
    widenGroups<1, Size>(output, [&](int) { return scale; }, code, noOffset);
}

constexpr CodeValues doubledE2m1 = doubledE2m1Values();

// A byte with an fp32's exponent, and 16 of codes. The least exponent gives 0 for 2^-127, and the greatest is no
// number.
void widenMxfp4(Bytes block, float* output) {
    widenScaled<32>(output, std::bit_cast<float>(std::uint32_t{block[0]} << 23) / 2,
                    [&](int i) { return doubledE2m1.of[fieldAt<4, 16>(block + 1, i)]; });
}

// Four E4M3 scales without a sign, and 8 bytes of codes for each.
void widenNvfp4(Bytes block, float* output) {
    widenGroups<4, 16>(
        output, [&](int group) { return e4m3Value(block[group] & 0x7F) / 2; },
        [&](int i) { return doubledE2m1.of[fieldAt<4, 8>(block + 4, i)]; }, noOffset);
}

void widenFromCodebook(Bytes block, WeightType type, float* output) {
    ExpandedBlock expanded;
    expandBlocks(type, block, 0, 1, &expanded);
    const float factor = halfAt(reinterpret_cast<Bytes>(&expanded.factor)) * codebookUnit;
    widenGroups<16, 16>(
        output, [&](int half) { return factor * (expanded.scales[half / 2] >> half % 2 * 8 & 0xFF); },
        [&](int i) {
            const auto sign = static_cast<int>(expanded.signs[i / 32] >> i % 32 & 1);
            return withSigns<int>(type, expanded.codes[i], sign) - codebookZeroCode;
        },
        noOffset);
}

void widenBitsandbytes(Bytes block, float* output, const CodeValues<float>& values) {
    widenScaled<64>(output, floatAt(block), [&](int i) { return values.of[fieldAt<4, 16>(block + 4, i)]; });
}

void widenBlock(Bytes block, WeightType type, float* output) {
    using enum WeightType;
    switch (type) {
    case Q8_0:
        return widenSmallBlock(block, output, false, [&](int i) { return static_cast<std::int8_t>(block[2 + i]); });
    case Q4_0: return widenSmallBlock(block, output, false, [&](int i) { return fieldAt<4, 16>(block + 2, i) - 8; });
    case Q4_1: return widenSmallBlock(block, output, true, [&](int i) { return fieldAt<4, 16>(block + 4, i); });
    case Q5_0: return widenSmallBlock(block, output, false, [&](int i) { return fiveBitCode(block + 2, i) - 16; });
    case Q5_1: return widenSmallBlock(block, output, true, [&](int i) { return fiveBitCode(block + 4, i); });
    case Q2_K: return widenQ2K(block, output);
    case Q3_K: return widenQ3K(block, output);
    case Q4_K: return widenWithMinimums(block, output, [&](int i) { return fieldAt<4, 32>(block + 16, i); });
    case Q5_K:
        return widenWithMinimums(
            block, output, [&](int i) { return fieldAt<4, 32>(block + 48, i) | fieldAt<1, 32>(block + 16, i) << 4; });
    case Q6_K: return widenQ6K(block, output);
    case Q1_0:
        return widenScaled<128>(output, halfAt(block), [&](int i) { return 2 * fieldAt<1, 1>(block + 2, i) - 1; });
    case Q2_0: return widenScaled<64>(output, halfAt(block), [&](int i) { return fieldAt<2, 1>(block + 2, i) - 1; });
    case MXFP4: return widenMxfp4(block, output);
    case NVFP4: return widenNvfp4(block, output);
    case IQ4_NL:
        return widenSmallBlock(block, output, false, [&](int i) { return nonLinear.of[fieldAt<4, 16>(block + 2, i)]; });
    case IQ4_XS: return widenIq4Xs(block, output);
    case F8_E4M3: return widenScaled<32>(output, 1, [&](int i) { return e4m3Value(block[i]); });
    case F8_B128: return widenScaled<128>(output, floatAt(block), [&](int i) { return e4m3Value(block[4 + i]); });
    case NF4:
    case FP4: return widenBitsandbytes(block, output, bitsandbytesValues(type));
    default: return widenFromCodebook(block, type, output);
    }
}

}  // namespace

void widenBlocks(const std::uint8_t* blocks, WeightType type, std::span<float> output) {
    const WeightTypeFacts facts = factsOf(type);
    for (std::size_t i = 0; i < output.size(); i += facts.blockWeights, blocks += facts.blockBytes) {
        widenBlock(blocks, type, &output[i]);
    }
}

}  // namespace kvscope
