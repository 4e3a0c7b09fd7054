#include "cpu/rounding.h"

#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rounding.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

// Inputs that fit 8 bits lose nothing, and a code of a weight, which is at most 1920, can be added within 16.
constexpr int largestInputCode = 127 * 240;

constexpr hn::RebindToUnsigned<Floats> words;
using Words = hn::Vec<decltype(words)>;

// It is not finite if any input is not, because magnitudes are in the order of their bits and a NaN's are the highest.
HWY_INLINE float largestMagnitudeOf(const float* input) {
    const hn::RebindToSigned<Floats> integers;
    auto largest = hn::Zero(integers);
    HWY_UNROLL(8)
    for (int i = 0; i < roundedBlockColumns; i += lanes) {
        largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(loadAsFloats(input + i))));
    }
    return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, largest)));
}

// The parts of InputSums, still spread over the lanes.
struct LaneSums {
    Words codes;
    Words pairs;
};

// Rounds 16 inputs.
HWY_INLINE LaneSums roundHalf(const float* input, float inverseScale, std::int16_t* output) {
    const hn::RebindToSigned<Floats> integers;
    const hn::Rebind<std::int16_t, Floats> narrow;
    LaneSums sums{hn::Zero(words), hn::Zero(words)};
    HWY_UNROLL(4)
    for (int i = 0; i < 16; i += lanes) {
        const auto codeAt = [&](int column) HWY_ATTR {
            return hn::NearestInt(hn::Mul(loadAsFloats(input + column), hn::Set(Floats(), inverseScale)));
        };
        const auto codes = codeAt(i);
        sums.codes = hn::Add(sums.codes, hn::BitCast(words, codes));
#if HWY_TARGET == HWY_SCALAR
        output[i % 4 == 1 ? i + 1 : i % 4 == 2 ? i - 1 : i] = hn::GetLane(hn::DemoteTo(narrow, codes));
        const auto partners = i % 2 == 1 ? codeAt(i - 1) : hn::Zero(integers);
#else
        alignas(16) static constexpr std::int32_t order[] = {0x03020100, 0x0B0A0908, 0x07060504, 0x0F0E0D0C};
        hn::StoreU(hn::DemoteTo(narrow, hn::TableLookupBytes(codes, hn::LoadDup128(integers, order))), narrow,
                   output + i);
        const auto partners = hn::OddEven(hn::DupEven(codes), hn::Zero(integers));
#endif
        sums.pairs = hn::Sub(sums.pairs, hn::BitCast(words, hn::Mul(codes, partners)));
    }
    return sums;
}

void roundRows(const RowsToRound& rows) {
    const std::int64_t blocks = rows.columns / roundedBlockColumns;
    for (std::int64_t index = 0; index < blocks; ++index) {
        for (std::int64_t token = 0; token < rows.tokens; ++token) {
            const float* input = rows.input + token * rows.inputStride + index * roundedBlockColumns;
            RoundedBlock& block = rows.output[index * rows.outputStride + token];
            if (index + 2 < blocks) {  // a token's blocks lie too far apart for the processor to guess
                hwy::Prefetch(&block + 2 * rows.outputStride);
                hwy::Prefetch(&(&block)[2 * rows.outputStride].scale);
                prefetchStreams<2>(input, cacheLineBytes);
            }
            const float scale = largestMagnitudeOf(input) / largestInputCode;
            if (!std::isnormal(scale)) {
                block = {.scale = std::isinf(scale) ? std::numeric_limits<float>::quiet_NaN() : scale};
                continue;
            }
            const LaneSums first = roundHalf(input, 1 / scale, block.codes);
            const LaneSums second = roundHalf(input + 16, 1 / scale, block.codes + 16);
            std::uint32_t totals[4];
            sumLanesOfFour(words, {first.codes, first.pairs, second.codes, second.pairs}, totals);
            block.scale = scale;
            block.halves[0] = {static_cast<float>(static_cast<std::int32_t>(totals[0])), totals[1]};
            block.halves[1] = {static_cast<float>(static_cast<std::int32_t>(totals[2])), totals[3]};
            block.whole = {block.halves[0].codes + block.halves[1].codes, totals[1] + totals[3]};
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
