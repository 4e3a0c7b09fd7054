#include "cpu/rows.h"

#include "cpu/blocks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/exp_inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

constexpr Floats floats;
constexpr float minusInfinity = -std::numeric_limits<float>::infinity();

// Folds a row with `add(sum, index, available)` in four chains, which hide each other's latency, and then joins them.
template <typename Add, typename Join>
HWY_INLINE Vector foldVectors(std::size_t size, Vector start, const Add& add, const Join& join) {
    constexpr std::size_t chains = 4;
    Vector sums[chains] = {start, start, start, start};
    std::size_t i = 0;
    for (; i + chains * lanes <= size; i += chains * lanes) {
        HWY_UNROLL(4)
        for (std::size_t chain = 0; chain < chains; ++chain) {
            sums[chain] = add(sums[chain], i + chain * lanes, lanes);
        }
    }
    Vector sum = join(join(sums[0], sums[1]), join(sums[2], sums[3]));
    for (; i < size; i += lanes) {
        sum = add(sum, i, static_cast<int>(std::min<std::size_t>(lanes, size - i)));
    }
    return sum;
}

template <typename Add>
HWY_INLINE float sumVectors(std::size_t size, const Add& add) {
    return sumOfLanes(foldVectors(size, hn::Zero(floats), add,
                                  [](Vector left, Vector right) KVSCOPE_LOOP_BODY { return hn::Add(left, right); }));
}

// The first `available` lanes of `values`, and `filler` in the rest.
HWY_INLINE Vector padded(Vector values, int available, float filler) {
    return available >= lanes ? values : hn::IfThenElse(hn::FirstN(floats, available), values, hn::Set(floats, filler));
}

// A lane for each of the bits from `first` on.
HWY_INLINE hn::Mask<Floats> lanesOfBits(const std::uint32_t* bits, std::size_t first) {
    const hn::RebindToUnsigned<Floats> words;
    const auto laneBits = hn::Shl(hn::Set(words, 1), hn::Iota(words, 0));
    return hn::RebindMask(floats, hn::TestBit(hn::Set(words, bits[first / 32] >> first % 32), laneBits));
}

const char* simdTargetName() {
    return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

void widenRow(const void* data, WeightType type, std::int64_t first, std::span<float> output) {
    const int size = static_cast<int>(output.size());
    withStoredType(type, [&](auto stored) HWY_ATTR {
        const auto* source = static_cast<decltype(stored)>(data) + first;
        for (int i = 0; i < size; i += lanes) {
            storeUpTo(loadUpTo(source + i, size - i), &output[i], size - i);
        }
    });
}

void narrowRowToHalf(std::span<const float> input, std::uint16_t* output) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    forEachVector(input.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        hwy::float16_t narrowed[lanes];
        hn::StoreU(hn::DemoteTo(halves, loadUpTo(&input[i], available)), halves, narrowed);
        std::memcpy(output + i, narrowed, available * sizeof(std::uint16_t));
    });
}

void normaliseRow(std::span<const float> input, const Norm& norm, float* output) {
    if (norm.scale == nullptr) {
        std::memmove(output, input.data(), input.size_bytes());
        return;
    }
    const auto size = static_cast<float>(input.size());
    const auto add = [=](Vector sum, std::size_t i, int available)
                         KVSCOPE_LOOP_BODY { return hn::Add(sum, loadUpTo(&input[i], available)); };
    const Vector mean = hn::Set(floats, norm.bias != nullptr ? sumVectors(input.size(), add) / size : 0);
    const float squares = sumVectors(input.size(), [=](Vector sum, std::size_t i, int available) KVSCOPE_LOOP_BODY {
        const Vector values = padded(hn::Sub(loadUpTo(&input[i], available), mean), available, 0);
        return hn::MulAdd(values, values, sum);
    });
    const Vector factor = hn::Set(floats, 1 / std::sqrt(squares / size + norm.epsilon));
    forEachVector(input.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        const Vector normed = hn::Mul(hn::Sub(loadUpTo(&input[i], available), mean), factor);
        const Vector scaled = hn::Mul(normed, loadUpTo(norm.scale + i, available));
        storeUpTo(norm.bias != nullptr ? hn::Add(scaled, loadUpTo(norm.bias + i, available)) : scaled, output + i,
                  available);
    });
}

void scaleRow(std::span<float> row, float factor) {
    forEachVector(row.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        storeUpTo(hn::Mul(loadUpTo(&row[i], available), hn::Set(floats, factor)), &row[i], available);
    });
}

void addRow(std::span<const float> addend, float* sum) {
    forEachVector(addend.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        storeUpTo(hn::Add(loadUpTo(sum + i, available), loadUpTo(&addend[i], available)), sum + i, available);
    });
}

void multiplyRow(std::span<const float> factors, float* product) {
    forEachVector(factors.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        storeUpTo(hn::Mul(loadUpTo(product + i, available), loadUpTo(&factors[i], available)), product + i, available);
    });
}

void addScaledRow(std::span<const float> addend, float factor, float* sum) {
    forEachVector(addend.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        storeUpTo(hn::MulAdd(loadUpTo(&addend[i], available), hn::Set(floats, factor), loadUpTo(sum + i, available)),
                  sum + i, available);
    });
}

float dotOfRows(std::span<const float> left, const float* right) {
    return sumVectors(left.size(), [=](Vector sum, std::size_t i, int available) KVSCOPE_LOOP_BODY {
        return hn::MulAdd(loadUpTo(&left[i], available), loadUpTo(right + i, available), sum);
    });
}

// Unlike hn::Clamp, this keeps a NaN.
HWY_INLINE Vector heldWithin(Vector x, float least, float most) {
    const Vector low = hn::Set(floats, least);
    const Vector high = hn::Set(floats, most);
    return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

HWY_INLINE Vector sigmoidOf(Vector x) {
    const Vector one = hn::Set(floats, 1.0F);
    return hn::Div(one, hn::Add(one, expWithinReach(heldWithin(hn::Neg(x), -exponentReach, exponentReach))));
}

// cap * tanh(x / cap), and NaN for NaN.
HWY_INLINE Vector cappedAt(Vector x, float cap) {
    const Vector caps = hn::Set(floats, cap);
    const Vector flatFrom = hn::Set(floats, 10.0F);  // from here on, tanh rounds to 1
    const Vector capped = hn::Mul(caps, hn::Tanh(floats, hn::Clamp(hn::Div(x, caps), hn::Neg(flatFrom), flatFrom)));
    return hn::IfThenElse(hn::Eq(x, x), capped, x);  // NOLINT(misc-redundant-expression)
}

// Replaces each vector of `gate` by `function(gate, up)`. A null `up` counts as ones.
template <typename Function>
HWY_INLINE void mapGates(std::span<float> gate, const float* up, const Function& function) {
    const int size = static_cast<int>(gate.size());
    for (int i = 0; i < size; i += lanes) {
        const Vector factor = up != nullptr ? loadUpTo(up + i, size - i) : hn::Set(floats, 1.0F);
        storeUpTo(function(loadUpTo(&gate[i], size - i), factor), &gate[i], size - i);
    }
}

void gateRow(Activation activation, std::span<float> gate, const float* up) {
    if (activation != Activation::Silu && activation != Activation::GeluTanh) {
        mapGates(gate, up, [=](Vector x, Vector factor) KVSCOPE_LOOP_BODY {
            const Vector positive = hn::IfThenZeroElse(hn::Lt(x, hn::Zero(floats)), x);
            return hn::Mul(activation == Activation::SquaredRelu ? hn::Mul(positive, positive)
                           : activation == Activation::Sigmoid   ? sigmoidOf(x)
                                                                 : cappedAt(x, 1),
                           factor);
        });
        return;
    }
    // Both are x / (1 + exp(z)): SiLU with z = -x, and GELU's tanh form with z = -2 √(2/π) (x + 0.044715 x³).
    const bool gelu = activation == Activation::GeluTanh;
    const Vector linear = hn::Set(floats, gelu ? -1.5957691F : -1.0F);
    const Vector cubic = hn::Set(floats, gelu ? -1.5957691F * 0.044715F : 0.0F);
    // In three short loops: one would be so long a chain that the processor could not overlap its turns.
    constexpr std::size_t pieceFloats = 256;
    HWY_ALIGN float divisors[pieceFloats];
    for (std::size_t first = 0; first < gate.size(); first += pieceFloats) {
        const std::size_t size = std::min(pieceFloats, gate.size() - first);
        float* piece = &gate[first];
        forEachVector(size, [&](std::size_t i, int available) KVSCOPE_LOOP_BODY {
            const Vector x = loadUpTo(piece + i, available);
            const Vector z = hn::Mul(x, hn::MulAdd(hn::Mul(cubic, x), x, linear));
            hn::Store(hn::Clamp(z, hn::Set(floats, -exponentReach), hn::Set(floats, exponentReach)), floats,
                      divisors + i);
        });
        for (std::size_t i = 0; i < size; i += lanes) {
            hn::Store(hn::Add(hn::Set(floats, 1.0F), expWithinReach(hn::Load(floats, divisors + i))), floats,
                      divisors + i);
        }
        forEachVector(size, [&](std::size_t i, int available) KVSCOPE_LOOP_BODY {
            const Vector activated = hn::Div(loadUpTo(piece + i, available), hn::Load(floats, divisors + i));
            storeUpTo(up != nullptr ? hn::Mul(activated, loadUpTo(up + first + i, available)) : activated, piece + i,
                      available);
        });
    }
}

void gateExpertRow(const Gating& gating, std::span<float> gate, const float* up) {
    if (gating.kind == Gating::Kind::Plain) {
        HWY_NAMESPACE::gateRow(gating.activation, gate, up);
    } else if (gating.kind == Gating::Kind::Clamped) {
        mapGates(gate, up, [gating](Vector x, Vector factor) KVSCOPE_LOOP_BODY {
            const Vector held = heldWithin(x, minusInfinity, gating.gateLimit);
            return hn::Mul(hn::Mul(held, sigmoidOf(hn::Mul(held, hn::Set(floats, gating.sharpness)))),
                           hn::Add(heldWithin(factor, -gating.upLimit, gating.upLimit), hn::Set(floats, 1.0F)));
        });
    } else {
        mapGates(gate, up, [gating](Vector x, Vector factor) KVSCOPE_LOOP_BODY {
            return hn::Mul(hn::Mul(cappedAt(x, gating.gateLimit), sigmoidOf(x)), cappedAt(factor, gating.upLimit));
        });
    }
}

void softCapRow(std::span<float> row, float cap) {
    if (cap != 0) {
        mapGates(row, nullptr, [=](Vector x, Vector /*factor*/) KVSCOPE_LOOP_BODY {
            return hn::IfThenElse(hn::IsFinite(x), cappedAt(x, cap), x);
        });
    }
}

std::optional<int> findBeyond(std::span<const float> row, float largest) {
    // Magnitudes are in the order of their bits, and a NaN's are past infinity's.
    const hn::RebindToSigned<Floats> words;
    const auto higher = [=](Vector left, Vector right) KVSCOPE_LOOP_BODY {
        return hn::BitCast(floats, hn::Max(hn::BitCast(words, left), hn::BitCast(words, right)));
    };
    const auto add = [=](Vector most, std::size_t i, int available)
                         KVSCOPE_LOOP_BODY { return higher(most, hn::Abs(loadUpTo(&row[i], available))); };
    if (hn::AllTrue(floats, hn::Le(foldVectors(row.size(), hn::Zero(floats), add, higher), hn::Set(floats, largest)))) {
        return std::nullopt;
    }
    return static_cast<int>(std::ranges::find_if_not(row, [=](float x) { return std::abs(x) <= largest; }) -
                            row.begin());
}

void rotatePairs(std::span<float> head, bool interleaved, const float* cosines, const float* sines) {
    const std::size_t pairs = head.size() / 2;
    std::size_t i = 0;
    for (; i + lanes <= pairs; i += lanes) {
        Vector x;
        Vector y;
        if (interleaved) {
            hn::LoadInterleaved2(floats, &head[2 * i], x, y);
        } else {
            x = hn::LoadU(floats, &head[i]);
            y = hn::LoadU(floats, &head[i + pairs]);
        }
        const Vector cosine = hn::LoadU(floats, cosines + i);
        const Vector sine = hn::LoadU(floats, sines + i);
        const Vector turnedX = hn::Sub(hn::Mul(x, cosine), hn::Mul(y, sine));
        const Vector turnedY = hn::Add(hn::Mul(y, cosine), hn::Mul(x, sine));
        if (interleaved) {
            hn::StoreInterleaved2(turnedX, turnedY, floats, &head[2 * i]);
        } else {
            hn::StoreU(turnedX, floats, &head[i]);
            hn::StoreU(turnedY, floats, &head[i + pairs]);
        }
    }
    for (; i < pairs; ++i) {
        float& x = head[interleaved ? 2 * i : i];
        float& y = head[interleaved ? 2 * i + 1 : i + pairs];
        const float turnedX = x * cosines[i] - y * sines[i];
        y = y * cosines[i] + x * sines[i];
        x = turnedX;
    }
}

void cosinesAndSines(float position, std::span<const float> frequencies, float* cosines, float* sines) {
    // Whole turns come off in double precision: an angle may be a million radians.
    constexpr double turn = 2 * std::numbers::pi;
    constexpr double rounder = 0x1.8p52;
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
        const double turns = static_cast<double>(position * frequencies[i]) * (1 / turn);
        sines[i] = static_cast<float>((turns - (turns + rounder - rounder)) * turn);
    }
    forEachVector(frequencies.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        const Vector angle = loadUpTo(sines + i, available);
        storeUpTo(hn::Cos(floats, angle), cosines + i, available);
        storeUpTo(hn::Sin(floats, angle), sines + i, available);
    });
}

float largestOf(std::span<const float> row) {
    const auto higher = [](Vector left, Vector right) KVSCOPE_LOOP_BODY { return hn::Max(left, right); };
    const auto add = [=](Vector most, std::size_t i, int available) KVSCOPE_LOOP_BODY {
        return hn::Max(most, padded(loadUpTo(&row[i], available), available, minusInfinity));
    };
    return hn::GetLane(hn::MaxOfLanes(floats, foldVectors(row.size(), hn::Set(floats, minusInfinity), add, higher)));
}

SoftmaxSums softmaxSumsOf(std::span<const float> row, float largest) {
    Vector total = hn::Zero(floats);
    Vector weighted = hn::Zero(floats);
    forEachVector(row.size(), [&](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        // What lies out of reach weighs exp(-80), which is lost beside the largest element's 1.
        const Vector exponent =
            hn::Max(hn::Sub(loadUpTo(&row[i], available), hn::Set(floats, largest)), hn::Set(floats, -exponentReach));
        const Vector weight = padded(expWithinReach(exponent), available, 0);
        total = hn::Add(total, weight);
        weighted = hn::MulAdd(weight, exponent, weighted);
    });
    return {sumOfLanes(total), sumOfLanes(weighted)};
}

float weightFrom(std::span<const float> row, float lowest, float largest, float temperature) {
    Vector total = hn::Zero(floats);
    forEachVector(row.size(), [&](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        const Vector x = padded(loadUpTo(&row[i], available), available, minusInfinity);
        const Vector weight = expOrZero(hn::Div(hn::Sub(x, hn::Set(floats, largest)), hn::Set(floats, temperature)));
        total = hn::Add(total, hn::IfThenElseZero(hn::Ge(x, hn::Set(floats, lowest)), weight));
    });
    return sumOfLanes(total);
}

void maskRow(std::span<const float> row, const std::uint32_t* allowed, float* output) {
    forEachVector(row.size(), [=](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        storeUpTo(hn::IfThenElse(lanesOfBits(allowed, i), loadUpTo(&row[i], available), hn::Set(floats, minusInfinity)),
                  output + i, available);
    });
}

float blockedWeightOf(std::span<const float> row, float largest, const std::uint32_t* allowed) {
    Vector total = hn::Zero(floats);
    forEachVector(row.size(), [&](std::size_t i, int available) KVSCOPE_LOOP_BODY {
        if (allowed[i / 32] != ~0U) {
            const Vector x = padded(loadUpTo(&row[i], available), available, minusInfinity);
            const Vector weight = expOrZero(hn::Sub(x, hn::Set(floats, largest)));
            total = hn::Add(total, hn::IfThenZeroElse(lanesOfBits(allowed, i), weight));
        }
    });
    return sumOfLanes(total);
}

float sweepRow(std::span<const float> row, int streams) {
    constexpr std::size_t lineFloats = 16;
    // An odd number of lines keeps the streams in different cache sets.
    const std::size_t lines = row.size() / lineFloats;
    const std::size_t streamFloats = std::min((lines + streams - 1) / streams | 1, lines) * lineFloats;
    const std::size_t floatsAhead = 1024 / streams;
    Vector bits = hn::Zero(floats);
    for (std::size_t i = 0; i < streamFloats; i += lineFloats) {
        for (std::size_t at = i; at + lineFloats <= row.size(); at += streamFloats) {
            hwy::Prefetch(&row[std::min(at + floatsAhead, row.size() - 1)]);
            bits = hn::Or(bits, hn::LoadU(floats, &row[at]));
        }
    }
    return sumOfLanes(bits);
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope {

HWY_EXPORT(simdTargetName);
HWY_EXPORT(widenRow);
HWY_EXPORT(narrowRowToHalf);
HWY_EXPORT(normaliseRow);
HWY_EXPORT(scaleRow);
HWY_EXPORT(addRow);
HWY_EXPORT(multiplyRow);
HWY_EXPORT(addScaledRow);
HWY_EXPORT(dotOfRows);
HWY_EXPORT(gateRow);
HWY_EXPORT(gateExpertRow);
HWY_EXPORT(softCapRow);
HWY_EXPORT(findBeyond);
HWY_EXPORT(largestOf);
HWY_EXPORT(rotatePairs);
HWY_EXPORT(cosinesAndSines);
HWY_EXPORT(softmaxSumsOf);
HWY_EXPORT(weightFrom);
HWY_EXPORT(maskRow);
HWY_EXPORT(blockedWeightOf);
HWY_EXPORT(sweepRow);

const char* simdTargetName() {
    return HWY_DYNAMIC_DISPATCH(simdTargetName)();
}

void widenRow(const void* data, WeightType type, std::int64_t first, std::span<float> output) {
    if (isQuantised(type)) {
        widenBlocks(static_cast<const std::uint8_t*>(data) + weightBytes(type, first), type, output);
    } else {
        HWY_DYNAMIC_DISPATCH(widenRow)(data, type, first, output);
    }
}

void narrowRowToHalf(std::span<const float> input, std::uint16_t* output) {
    HWY_DYNAMIC_DISPATCH(narrowRowToHalf)(input, output);
}

void normaliseRow(std::span<const float> input, const Norm& norm, float* output) {
    HWY_DYNAMIC_DISPATCH(normaliseRow)(input, norm, output);
}

void scaleRow(std::span<float> row, float factor) {
    HWY_DYNAMIC_DISPATCH(scaleRow)(row, factor);
}

void addRow(std::span<const float> addend, float* sum) {
    HWY_DYNAMIC_DISPATCH(addRow)(addend, sum);
}

void multiplyRow(std::span<const float> factors, float* product) {
    HWY_DYNAMIC_DISPATCH(multiplyRow)(factors, product);
}

void addScaledRow(std::span<const float> addend, float factor, float* sum) {
    HWY_DYNAMIC_DISPATCH(addScaledRow)(addend, factor, sum);
}

float dotOfRows(std::span<const float> left, const float* right) {
    return HWY_DYNAMIC_DISPATCH(dotOfRows)(left, right);
}

void gateRow(Activation activation, std::span<float> gate, const float* up) {
    HWY_DYNAMIC_DISPATCH(gateRow)(activation, gate, up);
}

void gateExpertRow(const Gating& gating, std::span<float> gate, const float* up) {
    HWY_DYNAMIC_DISPATCH(gateExpertRow)(gating, gate, up);
}

void softCapRow(std::span<float> row, float cap) {
    HWY_DYNAMIC_DISPATCH(softCapRow)(row, cap);
}

std::optional<int> findBeyond(std::span<const float> row, float largest) {
    return HWY_DYNAMIC_DISPATCH(findBeyond)(row, largest);
}

float largestOf(std::span<const float> row) {
    return HWY_DYNAMIC_DISPATCH(largestOf)(row);
}

void rotatePairs(std::span<float> head, bool interleaved, const float* cosines, const float* sines) {
    HWY_DYNAMIC_DISPATCH(rotatePairs)(head, interleaved, cosines, sines);
}

void cosinesAndSines(float position, std::span<const float> frequencies, float* cosines, float* sines) {
    HWY_DYNAMIC_DISPATCH(cosinesAndSines)(position, frequencies, cosines, sines);
}

SoftmaxSums softmaxSumsOf(std::span<const float> row, float largest) {
    return HWY_DYNAMIC_DISPATCH(softmaxSumsOf)(row, largest);
}

float weightFrom(std::span<const float> row, float lowest, float largest, float temperature) {
    return HWY_DYNAMIC_DISPATCH(weightFrom)(row, lowest, largest, temperature);
}

void maskRow(std::span<const float> row, const std::uint32_t* allowed, float* output) {
    HWY_DYNAMIC_DISPATCH(maskRow)(row, allowed, output);
}

float blockedWeightOf(std::span<const float> row, float largest, const std::uint32_t* allowed) {
    return HWY_DYNAMIC_DISPATCH(blockedWeightOf)(row, largest, allowed);
}

float sweepRow(std::span<const float> row, int streams) {
    return HWY_DYNAMIC_DISPATCH(sweepRow)(row, streams);
}

}  // namespace kvscope
#endif
