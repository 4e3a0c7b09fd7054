#include "cpu/recurrent_rows.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/recurrent_rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

void convolveChannels(std::span<const ConvolutionTap> taps, const float* bias, int first, int end, float* output) {
    forEachVector(end - first, [=](std::size_t index, int available) KVSCOPE_LOOP_BODY {
        const std::size_t i = first + index;
        Vector sum = bias != nullptr ? loadUpTo(bias + i, available) : hn::Zero(Floats());
        for (const ConvolutionTap& tap : taps) {
            const Vector input = loadUpTo(tap.input + i, available);
            sum = hn::MulAdd(hn::Add(loadUpTo(tap.weights + i, available), hn::Set(Floats(), tap.ownWeight)),
                             tap.gate != nullptr ? hn::Mul(input, loadUpTo(tap.gate + i, available)) : input, sum);
        }
        storeUpTo(sum, output + i, available);
    });
}

constexpr std::int64_t tileValues = 32;
constexpr std::int64_t passVectors = 2;  // with two sums for each, they hide the latency of a multiply-add
constexpr int lineFloats = cacheLineBytes / sizeof(float);

// One token's work on a tile. All of its rows have tileValues elements.
struct TilePass {
    const float* source;
    float* destination;  // may be the source
    std::int64_t keyDim;
    const float* key;
    const float* query;
    const float* nextKey;
    HeadUpdate update;
    float skip;
};

// recalled = S k. It is the first to read a saved state, so it asks for the memory that follows.
HWY_INLINE void recallFromTile(const float* tile, const float* key, std::int64_t keyDim, float* recalled) {
    for (std::int64_t first = 0; first < tileValues; first += passVectors * lanes) {
        Vector sums[passVectors] = {hn::Zero(Floats()), hn::Zero(Floats())};
        for (std::int64_t row = 0; row < keyDim; ++row) {
            prefetchStreams<2>(tile + (row + 16) * tileValues, cacheLineBytes);
            HWY_UNROLL(2)
            for (std::int64_t i = 0; i < passVectors; ++i) {
                sums[i] = hn::MulAdd(hn::LoadU(Floats(), tile + row * tileValues + first + i * lanes),
                                     hn::Set(Floats(), key[row]), sums[i]);
            }
        }
        for (std::int64_t i = 0; i < passVectors; ++i) {
            hn::Store(sums[i], Floats(), recalled + first + i * lanes);
        }
    }
}

// Updates the tile, and turns `values` into the token's outputs. With `LooksAhead`, the same pass computes `recalled`
// for the next token, by the very sums of recallFromTile.
template <bool LooksAhead>
HWY_INLINE void updateTile(const TilePass pass, float* values, float* recalled) {
    const auto everywhere = [](float value) KVSCOPE_LOOP_BODY { return hn::Set(Floats(), value); };
    const Vector decay = everywhere(pass.update.decay);
    for (std::int64_t first = 0; first < tileValues; first += passVectors * lanes) {
        Vector changes[passVectors];
        Vector answers[passVectors];
        Vector recalls[passVectors];
        HWY_UNROLL(2)
        for (std::int64_t i = 0; i < passVectors; ++i) {
            changes[i] = hn::MulAdd(
                hn::Load(Floats(), recalled + first + i * lanes), everywhere(pass.update.recallFactor),
                hn::Mul(hn::Load(Floats(), values + first + i * lanes), everywhere(pass.update.valueFactor)));
            answers[i] = recalls[i] = hn::Zero(Floats());
        }
        for (std::int64_t row = 0; row < pass.keyDim; ++row) {
            const Vector key = everywhere(pass.key[row]);
            const Vector query = everywhere(pass.query[row]);
            const Vector nextKey = LooksAhead ? everywhere(pass.nextKey[row]) : key;
            HWY_UNROLL(2)
            for (std::int64_t i = 0; i < passVectors; ++i) {
                const std::int64_t at = row * tileValues + first + i * lanes;
                const Vector state = hn::MulAdd(changes[i], key, hn::Mul(hn::LoadU(Floats(), pass.source + at), decay));
                hn::StoreU(state, Floats(), pass.destination + at);
                answers[i] = hn::MulAdd(state, query, answers[i]);
                if constexpr (LooksAhead) {
                    recalls[i] = hn::MulAdd(state, nextKey, recalls[i]);
                }
            }
        }
        HWY_UNROLL(2)
        for (std::int64_t i = 0; i < passVectors; ++i) {
            float* value = values + first + i * lanes;
            hn::Store(hn::MulAdd(hn::Load(Floats(), value), everywhere(pass.skip),
                                 hn::Mul(answers[i], everywhere(pass.update.queryFactor))),
                      Floats(), value);
            hn::Store(recalls[i], Floats(), recalled + first + i * lanes);
        }
    }
}

// A whole tile is read from the old slot and written to the new one directly. A narrow one is padded in `working`.
HWY_INLINE void runTile(const HeadRun& run, int firstValue) {
    const std::int64_t width = std::min<std::int64_t>(tileValues, run.valueDim - firstValue);
    const std::int64_t offset = run.stateOffset + std::int64_t{firstValue} * run.keyDim;
    const int tokens = static_cast<int>(run.updates.size());
    alignas(64) float working[maxRecurrentDim * tileValues];
    const float* source = working;
    if (run.before != nullptr && width == tileValues) {
        source = run.before + offset;
    } else {
        std::fill_n(working, run.keyDim * tileValues, 0.0F);
        for (int row = 0; run.before != nullptr && row < run.keyDim; ++row) {
            std::copy_n(run.before + offset + row * width, width, working + row * tileValues);
        }
    }

    alignas(64) float recalled[tileValues] = {};
    alignas(64) float values[tileValues] = {};
    if (run.recalls) {
        recallFromTile(source, run.keys.data, run.keyDim, recalled);
    }
    for (int token = 0; token < tokens; ++token) {
        if (const int ahead = token + 2; ahead < tokens) {  // tokens' rows lie too far apart for the processor to guess
            for (int i = 0; i < run.keyDim; i += lineFloats) {
                hwy::Prefetch(run.keys.of(ahead) + i);
                hwy::Prefetch(run.queries.of(ahead) + i);
            }
            for (int i = 0; i < width; i += lineFloats) {
                hwy::Prefetch(run.values.of(ahead) + firstValue + i);
                hwy::Prefetch(run.output.of(ahead) + firstValue + i);
            }
        }
        float* saved = run.after[token] != nullptr ? run.after[token] + offset : nullptr;
        const bool looksAhead = run.recalls && token + 1 < tokens;
        const TilePass pass{.source = source,
                            .destination = saved != nullptr && width == tileValues ? saved : working,
                            .keyDim = run.keyDim,
                            .key = run.keys.of(token),
                            .query = run.queries.of(token),
                            .nextKey = looksAhead ? run.keys.of(token + 1) : nullptr,
                            .update = run.updates[token],
                            .skip = run.skip};
        for (int i = 0; i < width; i += lanes) {
            hn::Store(loadUpTo(run.values.of(token) + firstValue + i, static_cast<int>(width) - i), Floats(),
                      values + i);
        }
        if (looksAhead) {
            updateTile<true>(pass, values, recalled);
        } else {
            updateTile<false>(pass, values, recalled);
        }
        for (int i = 0; i < width; i += lanes) {
            storeUpTo(hn::Load(Floats(), values + i), run.output.of(token) + firstValue + i,
                      static_cast<int>(width) - i);
        }
        source = pass.destination;
        for (int row = 0; saved != nullptr && width < tileValues && row < run.keyDim; ++row) {
            std::copy_n(working + row * tileValues, width, saved + row * width);
        }
    }
}

void runHead(const HeadRun& run) {
    for (int firstValue = 0; firstValue < run.valueDim; firstValue += tileValues) {
        runTile(run, firstValue);
    }
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope {

HWY_EXPORT(convolveChannels);
HWY_EXPORT(runHead);

void convolveChannels(std::span<const ConvolutionTap> taps, const float* bias, int first, int end, float* output) {
    HWY_DYNAMIC_DISPATCH(convolveChannels)(taps, bias, first, end, output);
}

void runHead(const HeadRun& run) {
    HWY_DYNAMIC_DISPATCH(runHead)(run);
}

}  // namespace kvscope
#endif
