// Vectors in which each lane holds four bytes of another row of weights, and their dot products with 16-bit inputs.
// What Highway 1.0.3 has no operation for is here, for x86 and in a portable form. Highway compiles this once per
// target.
#if defined(KVSCOPE_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSCOPE_WORDS_INL_H
#undef KVSCOPE_WORDS_INL_H
#else
#define KVSCOPE_WORDS_INL_H
#endif

#include "cpu/simd_inl.h"
#include "weight_codes.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

using WordTag = hn::RebindToUnsigned<Floats>;
using IntegerTag = hn::RebindToSigned<Floats>;
using Words = hn::Vec<WordTag>;
using Integers = hn::Vec<IntegerTag>;

HWY_INLINE Words inEveryByte(std::uint32_t byte) {
    return inRegister(hn::Set(WordTag(), byte * 0x01010101U));
}

HWY_INLINE Vector lowHalvesAsFloats(Words words) {
    const auto halves = hn::TruncateTo(hn::Rebind<std::uint16_t, Floats>(), words);
    return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves));
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3

using ByteTag = hn::Repartition<std::uint8_t, Floats>;

// 16 bytes from each of the rows 0, 4, 8 and 12, as far as the vector has room.
HWY_INLINE Words loadEveryFourthRow(const std::uint8_t* first, std::int64_t stride) {
    const auto row = [&](int index)
                         HWY_ATTR { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(first + index * stride)); };
#if HWY_TARGET <= HWY_AVX3
    const __m512i half = _mm512_mask_broadcast_i32x4(_mm512_castsi128_si512(row(0)), 0x00F0, row(4));
    return {_mm512_mask_broadcast_i32x4(_mm512_mask_broadcast_i32x4(half, 0x0F00, row(8)), 0xF000, row(12))};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_inserti128_si256(_mm256_castsi128_si256(row(0)), row(4), 1)};
#else
    return {row(0)};
#endif
}

// Within each 16 bytes, words[i] gets word i of a, b, c and d.
HWY_INLINE void transposeFours(Words a, Words b, Words c, Words d, Words* words) {
    const WordTag narrow;
    const hn::Repartition<std::uint64_t, Floats> wide;
    const auto lowAb = hn::BitCast(wide, hn::InterleaveLower(narrow, a, b));
    const auto lowCd = hn::BitCast(wide, hn::InterleaveLower(narrow, c, d));
    const auto highAb = hn::BitCast(wide, hn::InterleaveUpper(narrow, a, b));
    const auto highCd = hn::BitCast(wide, hn::InterleaveUpper(narrow, c, d));
    words[0] = hn::BitCast(narrow, hn::InterleaveLower(wide, lowAb, lowCd));
    words[1] = hn::BitCast(narrow, hn::InterleaveUpper(wide, lowAb, lowCd));
    words[2] = hn::BitCast(narrow, hn::InterleaveLower(wide, highAb, highCd));
    words[3] = hn::BitCast(narrow, hn::InterleaveUpper(wide, highAb, highCd));
}

// Reads 16 bytes of `lanes` rows. Lane r of words[i] gets bytes 4i to 4i + 3 of row r.
HWY_INLINE void loadFourWords(const std::uint8_t* first, std::int64_t stride, Words* words) {
    transposeFours(loadEveryFourthRow(first, stride), loadEveryFourthRow(first + stride, stride),
                   loadEveryFourthRow(first + 2 * stride, stride), loadEveryFourthRow(first + 3 * stride, stride),
                   words);
}

#if HWY_TARGET <= HWY_AVX3
// As loadFourWords for 32 bytes of each row, with half as many loads for each word.
HWY_INLINE void loadEightWords(const std::uint8_t* first, std::int64_t stride, Words* words) {
    __m512i pairs[2][4];  // [h][r] has rows 8h + r and 8h + r + 4
    std::int64_t thrice = 3 * stride;
    HWY_UNROLL(2)
    for (auto& ofHalf : pairs) {
        const std::uint8_t* second = first + 4 * stride;
        asm("" : "+r"(first), "+r"(second), "+r"(thrice));  // or GCC keeps sixteen addresses, and spills them
        HWY_UNROLL(4)
        for (int row = 0; row < 4; ++row) {
            const std::int64_t offset = row == 3 ? thrice : row * stride;
            const __m256i low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(first + offset));
            const __m256i high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(second + offset));
            ofHalf[row] = _mm512_mask_broadcast_i64x4(_mm512_castsi256_si512(low), 0xF0, high);
        }
        first = second + 4 * stride;
    }
    const auto low = [&](int row) HWY_ATTR { return Words{_mm512_shuffle_i32x4(pairs[0][row], pairs[1][row], 0x88)}; };
    const auto high = [&](int row) HWY_ATTR { return Words{_mm512_shuffle_i32x4(pairs[0][row], pairs[1][row], 0xDD)}; };
    transposeFours(low(0), low(1), low(2), low(3), words);
    transposeFours(high(0), high(1), high(2), high(3), words + 4);
}
#endif

HWY_INLINE Words lookUpBytes(const CodeValues<std::int8_t>& values, Words codes) {
    return hn::TableLookupBytes(hn::LoadDup128(ByteTag(), reinterpret_cast<const std::uint8_t*>(values.of)), codes);
}

// Byte j becomes 16 if bit 4 * nibble + j of its lane is set, and else 0.
HWY_INLINE Words spreadNibble(Words bits, int nibble) {
    alignas(16) static constexpr std::uint32_t laneStarts[] = {0, 0x04040404, 0x08080808, 0x0C0C0C0C};
    alignas(16) static constexpr CodeValues<std::int8_t> sixteenIfAny = {{0, 16, 16, 0, 16, 0, 0, 0, 16}};
    const Words copies =
        hn::TableLookupBytes(bits, hn::Add(hn::LoadDup128(WordTag(), laneStarts), inEveryByte(nibble / 2)));
    const Words bit = hn::And(copies, inRegister(hn::Set(WordTag(), 0x08040201U << nibble % 2 * 4)));
    return nibble % 2 == 0
               ? lookUpBytes(sixteenIfAny, bit)
               : hn::BitCast(WordTag(), hn::Min(hn::BitCast(ByteTag(), bit), hn::BitCast(ByteTag(), inEveryByte(16))));
}

// Bytes `first` and `first + 2` of each lane, in 16 bits each.
template <bool Signed>
HWY_INLINE Words widenBytes(Words bytes, int first) {
    if (!Signed && first == 0) {
        return hn::And(bytes, inRegister(hn::Set(WordTag(), 0x00FF00FF)));
    }
    const auto pairs =
        hn::BitCast(hn::Repartition<std::conditional_t<Signed, std::int16_t, std::uint16_t>, Floats>(), bytes);
    return hn::BitCast(WordTag(), hn::ShiftRight<8>(first == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
}

// Adds each half of a lane to its like.
HWY_INLINE Words addHalves(Words left, Words right) {
    const hn::Repartition<std::uint16_t, Floats> halves;
    return hn::BitCast(WordTag(), hn::Add(hn::BitCast(halves, left), hn::BitCast(halves, right)));
}

// Multiplies each half of a lane by its like, modulo 2^16.
HWY_INLINE Words multiplyHalves(Words left, Words right) {
    const hn::Repartition<std::uint16_t, Floats> halves;
    return hn::BitCast(WordTag(), hn::Mul(hn::BitCast(halves, left), hn::BitCast(halves, right)));
}

// Adds each lane's two products of signed 16-bit numbers, modulo 2^32.
HWY_INLINE Integers addProducts(Integers sums, Words weights, Words inputs) {
#if HWY_TARGET <= HWY_AVX3
    sums.raw = _mm512_add_epi32(sums.raw, _mm512_madd_epi16(weights.raw, inputs.raw));
#elif HWY_TARGET == HWY_AVX2
    sums.raw = _mm256_add_epi32(sums.raw, _mm256_madd_epi16(weights.raw, inputs.raw));
#else
    sums.raw = _mm_add_epi32(sums.raw, _mm_madd_epi16(weights.raw, inputs.raw));
#endif
    return inOrder(sums);
}

#else

HWY_INLINE void loadFourWords(const std::uint8_t* first, std::int64_t stride, Words* words) {
    for (std::int64_t i = 0; i < 4; ++i) {
        std::uint32_t ofRows[lanes];
        for (int row = 0; row < lanes; ++row) {
            std::memcpy(&ofRows[row], first + row * stride + 4 * i, 4);
        }
        words[i] = hn::LoadU(WordTag(), ofRows);
    }
}

HWY_INLINE Words lookUpBytes(const CodeValues<std::int8_t>& values, Words codes) {
    std::uint32_t words[lanes];
    hn::StoreU(codes, WordTag(), words);
    for (std::int8_t& byte : std::span(reinterpret_cast<std::int8_t*>(words), sizeof(words))) {
        byte = values.of[static_cast<std::uint8_t>(byte)];
    }
    return hn::LoadU(WordTag(), words);
}

HWY_INLINE Words spreadNibble(Words bits, int nibble) {
    const Words four = hn::And(hn::ShiftRightSame(bits, 4 * nibble), hn::Set(WordTag(), 15));
    return hn::And(hn::Mul(four, hn::Set(WordTag(), 0x02040810)), inEveryByte(16));
}

template <bool Signed>
HWY_INLINE Words widenBytes(Words bytes, int first) {
    const Words pairs = hn::And(hn::ShiftRightSame(bytes, 8 * first), hn::Set(WordTag(), 0x00FF00FF));
    const Words signs = hn::And(pairs, hn::Set(WordTag(), Signed ? 0x00800080 : 0));
    return hn::Or(pairs, hn::Mul(signs, hn::Set(WordTag(), 0xFF00 / 0x80)));
}

HWY_INLINE Words addHalves(Words left, Words right) {
    const Words low = hn::Set(WordTag(), 0xFFFF);
    return hn::Or(hn::And(hn::Add(left, right), low), hn::Add(hn::AndNot(low, left), hn::AndNot(low, right)));
}

HWY_INLINE Words multiplyHalves(Words left, Words right) {
    const Words low = hn::Set(WordTag(), 0xFFFF);
    return hn::Or(hn::And(hn::Mul(left, right), low), hn::Mul(hn::AndNot(low, left), hn::ShiftRight<16>(right)));
}

HWY_INLINE Integers addProducts(Integers sums, Words weights, Words inputs) {
    const auto high = [](Words pairs) HWY_ATTR { return hn::ShiftRight<16>(hn::BitCast(IntegerTag(), pairs)); };
    const auto low = [&](Words pairs) HWY_ATTR { return high(hn::ShiftLeft<16>(pairs)); };
    const auto bits = [](Integers values) HWY_ATTR { return hn::BitCast(WordTag(), values); };
    const Words products =
        hn::Add(bits(hn::Mul(low(weights), low(inputs))), bits(hn::Mul(high(weights), high(inputs))));
    return hn::BitCast(IntegerTag(), hn::Add(bits(sums), products));
}

#endif

// Four codes that are too large for a byte each, as the products of unsigned and signed bytes.
struct FactoredCodes {
    Words unsignedFactors;
    Words signedFactors;
};

template <bool Signed>
HWY_INLINE Words widenBytes(const FactoredCodes& codes, int first) {
    static_assert(Signed);
    return multiplyHalves(widenBytes<false>(codes.unsignedFactors, first),
                          widenBytes<true>(codes.signedFactors, first));
}

// VNNI does `addProducts` in one instruction. A Highway target for it would cost another
// compilation of every kernel, so it is written in assembly, which needs no target.
inline constexpr bool mayHaveVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
inline bool hasVnni() {
    return lanes == 16 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
}

HWY_INLINE Integers addProductsWithVnni(Integers sums, Words weights, Words inputs) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(weights.raw), "x"(inputs.raw));
#else
    asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(inputs.raw));
#endif
    return sums;
}
#else
bool hasVnni();  // named only in code that `mayHaveVnni` discards
Integers addProductsWithVnni(Integers sums, Words weights, Words inputs);
#endif

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
