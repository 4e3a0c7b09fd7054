// Vector loads shared by the SIMD kernels. Highway compiles this once per target, hence the toggled guard.
#if defined(KVSCOPE_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSCOPE_SIMD_INL_H
#undef KVSCOPE_SIMD_INL_H
#else
#define KVSCOPE_SIMD_INL_H
#endif

#include "cpu/rows.h"

#include <hwy/highway.h>

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, widestVector>;
using Vector = hn::Vec<Floats>;
inline constexpr int lanes = static_cast<int>(hn::MaxLanes(Floats()));

// Hides where a value came from, which keeps GCC 12 from loading or building it again at each use.
template <typename AnyVector>
HWY_INLINE AnyVector inRegister(AnyVector value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
    asm("" : "+v"(value.raw));
#endif
    return value;
}

// As inRegister, and keeps these values in the order in which they are written. GCC would put off additions and spill
// the products, or run all of one kind of instruction before the next while the processor's other pipes stand idle.
template <typename AnyVector>
HWY_INLINE AnyVector inOrder(AnyVector value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
    asm volatile("" : "+v"(value.raw));
#endif
    return value;
}

template <typename Stored>
HWY_INLINE Vector widen(hn::Vec<hn::Rebind<Stored, Floats>> values) {
    if constexpr (std::is_same_v<Stored, float>) {
        return values;
    } else {
        return hn::PromoteTo(Floats(), values);
    }
}

template <typename Stored>
HWY_INLINE Vector loadAsFloats(const Stored* source) {
#if HWY_TARGET == HWY_AVX2  // one shuffle, where Highway takes a shuffle and a shift
    if constexpr (std::is_same_v<Stored, hwy::bfloat16_t>) {
        alignas(32) static constexpr std::uint32_t intoHighHalves[] = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                                                       0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
        __m256i values = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
        asm("vpshufb %1, %0, %0" : "+x"(values) : "m"(intoHighHalves));  // a full tile has no register for the pattern
        return {_mm256_castsi256_ps(values)};
    }
#endif
    return widen<Stored>(hn::LoadU(hn::Rebind<Stored, Floats>(), source));
}

// As loadAsFloats where only `available` elements may be read; the lanes past them are zero. The end of a row thus
// goes through the same instructions as its middle.
template <typename Stored>
HWY_INLINE Vector loadUpTo(const Stored* source, int available) {
    if (available >= lanes) {
        return loadAsFloats(source);
    }
#if HWY_TARGET <= HWY_AVX3  // faster, which matters where a whole row is short, as an adapter's are
    using Bits = hwy::MakeUnsigned<Stored>;
    const hn::Rebind<Bits, Floats> bits;
    const auto loaded = hn::MaskedLoad(hn::FirstN(bits, available), bits, reinterpret_cast<const Bits*>(source));
    return widen<Stored>(hn::BitCast(hn::Rebind<Stored, Floats>(), loaded));
#else
    Stored padded[lanes] = {};
    std::memcpy(padded, static_cast<const void*>(source), available * sizeof(Stored));
    return loadAsFloats(padded);
#endif
}

HWY_INLINE void storeUpTo(Vector values, float* destination, int available) {
    if (available >= lanes) {
        hn::StoreU(values, Floats(), destination);
        return;
    }
#if HWY_TARGET <= HWY_AVX3
    hn::BlendedStore(values, hn::FirstN(Floats(), available), Floats(), destination);
#else
    float padded[lanes];
    hn::StoreU(values, Floats(), padded);
    std::memcpy(destination, padded, available * sizeof(float));
#endif
}

// Calls `action(index, available)` for each vector of a row. The whole ones get a loop with no test for the row's end.
template <typename Action>
HWY_INLINE void forEachVector(std::size_t size, const Action& action) {
    std::size_t i = 0;
    for (; i + lanes <= size; i += lanes) {
        action(i, lanes);
    }
    if (i < size) {
        action(i, static_cast<int>(size - i));
    }
}

// For a lambda that is a loop's body: it takes the target's instructions, and is never left as a call.
#undef KVSCOPE_LOOP_BODY
#define KVSCOPE_LOOP_BODY HWY_ATTR __attribute__((always_inline))

HWY_INLINE float sumOfLanes(Vector values) {
    return hn::GetLane(hn::SumOfLanes(Floats(), values));
}

// The sum of each vector's lanes, by the same additions whichever of the four it is.
template <typename Tag, typename Lane>
HWY_INLINE void sumLanesOfFour([[maybe_unused]] Tag own, const hn::Vec<Tag> (&vectors)[4], Lane* totals) {
#if HWY_TARGET == HWY_SCALAR
    for (int i = 0; i < 4; ++i) {
        totals[i] = hn::GetLane(vectors[i]);
    }
#else
    const auto fold = [own](auto tag, hn::Vec<Tag> first, hn::Vec<Tag> second) HWY_ATTR {
        const auto left = hn::BitCast(tag, first);
        const auto right = hn::BitCast(tag, second);
        return hn::Add(hn::BitCast(own, hn::InterleaveLower(tag, left, right)),
                       hn::BitCast(own, hn::InterleaveUpper(tag, left, right)));
    };
    HWY_ALIGN Lane parts[lanes];
    hn::Store(
        fold(hn::Repartition<double, Floats>(), fold(own, vectors[0], vectors[1]), fold(own, vectors[2], vectors[3])),
        own, parts);
    const hn::Full128<Lane> four;
    auto total = hn::Load(four, parts);
    HWY_UNROLL(4)
    for (int part = 4; part < lanes; part += 4) {
        total = hn::Add(total, hn::Load(four, parts + part));
    }
    hn::StoreU(total, four, totals);
#endif
}

inline constexpr int cacheLineBytes = 64;

// Asks for a line without pushing anything out of the nearest cache.
HWY_INLINE void prefetchForLater(const void* address) {
    __builtin_prefetch(address, 0, 2);
}

// Asks for a line of each of several streams, a little way ahead. A core reads memory almost twice as fast from eight
// streams that lie far apart as from one, so each row of a tile of weights works through a long run of its own.
template <int Streams>
HWY_INLINE void prefetchStreams(const void* first, std::int64_t strideBytes) {
    constexpr int bytesAhead = 6 * cacheLineBytes;
    HWY_UNROLL(16)
    for (int stream = 0; stream < Streams; ++stream) {
        hwy::Prefetch(static_cast<const std::uint8_t*>(first) + stream * strideBytes + bytesAhead);
    }
}

// Calls `action` with a null pointer to the element type of a weight.
template <typename Action>
HWY_INLINE void withStoredType(WeightType type, const Action& action) {
    switch (type) {
    case WeightType::F32: return action(static_cast<const float*>(nullptr));
    case WeightType::F16: return action(static_cast<const hwy::float16_t*>(nullptr));
    default: return action(static_cast<const hwy::bfloat16_t*>(nullptr));
    }
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
