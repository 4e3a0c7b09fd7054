#include "cpu/rounding.h"

#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rounding.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

// Inputs that fit 8 bits lose nothing, and a code of a weight, which is at most 1920, can be added within 16.
constexpr int largestInputCode = 127 * 240;

HWY_INLINE float scaleOf(const float* input) {
    Vector largest = hn::Zero(Floats());
    Vector zeros = hn::Zero(Floats());  // or NaN, which Max may drop
    HWY_UNROLL(8)
    for (int i = 0; i < roundedBlockColumns; i += lanes) {
        largest = hn::Max(largest, hn::Abs(loadAsFloats(input + i)));
        zeros = hn::MulAdd(loadAsFloats(input + i), hn::Zero(Floats()), zeros);
    }
    return hn::GetLane(hn::MaxOfLanes(Floats(), largest)) / largestInputCode + sumOfLanes(zeros);
}

HWY_INLINE std::uint32_t wrappingSum(hn::Vec<hn::RebindToUnsigned<Floats>> values) {
    const hn::RebindToUnsigned<Floats> words;
    const auto sumOf = [&](auto parts) HWY_ATTR { return hn::GetLane(hn::SumOfLanes(words, parts)); };
    if constexpr (lanes == 16) {  // GCC adds AVX-512's lanes as signed numbers, which must not overflow
        return sumOf(hn::And(values, hn::Set(words, 0xFFFF))) + (sumOf(hn::ShiftRight<16>(values)) << 16);
    } else {
        return sumOf(values);
    }
}

// Rounds 16 inputs.
HWY_INLINE InputSums roundHalf(const float* input, float inverseScale, std::int16_t* output) {
    const hn::RebindToSigned<Floats> integers;
    const hn::RebindToUnsigned<Floats> words;
    const hn::Rebind<std::int16_t, Floats> narrow;
    auto sums = hn::Zero(integers);
    auto pairs = hn::Zero(words);
    HWY_UNROLL(4)
    for (int i = 0; i < 16; i += lanes) {
        const auto codeAt = [&](int column) HWY_ATTR {
            return hn::NearestInt(hn::Mul(loadAsFloats(input + column), hn::Set(Floats(), inverseScale)));
        };
        const auto codes = codeAt(i);
        sums = hn::Add(sums, codes);
#if HWY_TARGET == HWY_SCALAR
        output[i % 4 == 1 ? i + 1 : i % 4 == 2 ? i - 1 : i] = hn::GetLane(hn::DemoteTo(narrow, codes));
        const auto partners = i % 2 == 1 ? codeAt(i - 1) : hn::Zero(integers);
#else
        alignas(16) static constexpr std::int32_t order[] = {0x03020100, 0x0B0A0908, 0x07060504, 0x0F0E0D0C};
        hn::StoreU(hn::DemoteTo(narrow, hn::TableLookupBytes(codes, hn::LoadDup128(integers, order))), narrow,
                   output + i);
        const auto partners = hn::OddEven(hn::DupEven(codes), hn::Zero(integers));
#endif
        pairs = hn::Sub(pairs, hn::BitCast(words, hn::Mul(codes, partners)));
    }
    return {static_cast<float>(hn::GetLane(hn::SumOfLanes(integers, sums))), wrappingSum(pairs)};
}

void roundRows(const RowsToRound& rows) {
    for (std::int64_t index = 0; index < rows.columns / roundedBlockColumns; ++index) {
        for (std::int64_t token = 0; token < rows.tokens; ++token) {
            const float* input = rows.input + token * rows.inputStride + index * roundedBlockColumns;
            RoundedBlock& block = rows.output[index * rows.outputStride + token];
            const float scale = scaleOf(input);
            if (!std::isnormal(scale)) {
                block = {.scale = scale};
                continue;
            }
            const InputSums first = roundHalf(input, 1 / scale, block.codes);
            const InputSums second = roundHalf(input + 16, 1 / scale, block.codes + 16);
            block.scale = scale;
            block.whole = {first.codes + second.codes, first.pairs + second.pairs};
            block.halves[0] = first;
            block.halves[1] = second;
        }
    }
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope {

HWY_EXPORT(roundRows);

void roundRows(const RowsToRound& rows) {
    HWY_DYNAMIC_DISPATCH(roundRows)(rows);
}

}  // namespace kvscope
#endif
