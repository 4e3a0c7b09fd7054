// Unpacks a block of each quantised type, from `lanes` rows at once, into the one form that the products take.
// blocks.cpp describes the types' fields. Highway compiles this once per target.
#if defined(KVSCOPE_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSCOPE_UNPACK_INL_H
#undef KVSCOPE_UNPACK_INL_H
#else
#define KVSCOPE_UNPACK_INL_H
#endif

#include "codebooks.h"
#include "cpu/expanded_blocks.h"
#include "cpu/words_inl.h"

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

// The weights that share a scale, a row to a lane. Each is scale * (code - zeroCode) + offset.
template <typename Codes>
struct Group {
    unsigned column;  // of the first, within its block
    Vector scale;
    Vector offset;
    Codes codesOfStep;  // gives four columns, as bytes or FactoredCodes; they are unpacked only as they are used
};

template <typename Codes>
Group(unsigned, Vector, Vector, Codes) -> Group<Codes>;

struct GroupShape {
    int steps;
    int zeroCode;  // the code that stands for 0
    bool hasOffset;

    constexpr bool isSigned() const { return zeroCode == 0 && !hasOffset; }
};

constexpr GroupShape shapeOf(WeightType type) {
    using enum WeightType;
    switch (type) {
    case Q2_K: return {4, 0, true};
    case Q3_K: return {4, 4, false};
    case Q6_K: return {4, 32, false};
    case NVFP4: return {4, e2m1ZeroCode, false};
    case IQ1_M:
    case IQ2_XS:
    case IQ2_S: return {4, codebookZeroCode, false};
    case IQ1_S:
    case IQ2_XXS:
    case IQ3_XXS:
    case IQ3_S: return {8, codebookZeroCode, false};
    case MXFP4: return {8, e2m1ZeroCode, false};
    case Q2_0: return {8, 1, false};
    case Q1_0:
    case Q4_0: return {8, 8, false};
    case Q5_0: return {8, 16, false};
    case Q4_1:
    case Q5_1:
    case Q4_K:
    case Q5_K: return {8, 0, true};
    default: return {8, 0, false};
    }
}

// The type whose kernels serve this one. Once they are expanded, the codebook types differ only in their groups' size.
constexpr WeightType unpackedAs(WeightType type) {
    return !usesCodebook(type) ? type : shapeOf(type).steps == 4 ? WeightType::IQ1_M : WeightType::IQ1_S;
}

constexpr int groupsPerBlock(WeightType type) {
    // TwoByteValues and unpackEightBitFloats say why these types give each group twice.
    const bool twice = type == WeightType::NF4 || type == WeightType::FP4 || hasEightBitFloats(type);
    return factsOf(type).blockWeights / (4 * shapeOf(type).steps) * (twice ? 2 : 1);
}

inline constexpr int mostGroupsPerBlock = groupsPerBlock(WeightType::Q6_K);

// The same block of `lanes` rows.
struct Blocks {
    const std::uint8_t* first;
    std::int64_t stride;
    WeightType type;
};

// AVX-512 has the registers to take more of each row at a time.
inline constexpr int widestLoadBytes = lanes == 16 ? 32 : 16;

// `Bytes` of those blocks. Once a lane holds a row, a field is unpacked by the shift and mask that one row would need.
template <int Bytes>
struct Packed {
    HWY_INLINE Packed(Blocks blocks, unsigned offset) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
        if constexpr (Bytes == 32) {
            loadEightWords(blocks.first + offset, blocks.stride, words);
            return;
        }
#endif
        HWY_UNROLL(4)
        for (int byte = 0; byte < Bytes; byte += 16) {
            loadFourWords(blocks.first + offset + byte, blocks.stride, words + byte / 4);
        }
    }

    // Four fields from `first + 4 * step` on, a byte each. They are packed as for fieldAt in blocks.cpp.
    template <int Bits, int Run>
    HWY_INLINE Words codes(unsigned first, int step) const {
        constexpr unsigned fieldsPerRun = 8 / Bits * Run;
        const unsigned index = first + step / 4 * 16;
        return fieldsAt<Bits>((index / fieldsPerRun * Run + index % Run) / 4 + step % 4,
                              index % fieldsPerRun / Run * Bits);
    }

    // The `Bits` from bit `from` on of each of a word's bytes, moved to bit `To`.
    template <int Bits, int To = 0>
    HWY_INLINE Words fieldsAt(unsigned word, unsigned from) const {
        const int right = static_cast<int>(from) - To;
        const Words moved = right == 0  ? words[word]
                            : right > 0 ? hn::ShiftRightSame(words[word], right)
                                        : hn::ShiftLeftSame(words[word], -right);
        return hn::And(moved, inEveryByte(((1 << Bits) - 1) << To));
    }

    template <int Bits>
    HWY_INLINE Words bitsAt(unsigned byte, unsigned shift = 0) const {
        return hn::And(hn::ShiftRightSame(words[byte / 4], static_cast<int>(byte % 4 * 8 + shift)),
                       hn::Set(WordTag(), (1 << Bits) - 1));
    }

    HWY_INLINE Vector halfAt(int byte) const {
        return lowHalvesAsFloats(byte % 4 == 0 ? words[byte / 4] : hn::ShiftRight<16>(words[byte / 4]));
    }

    Words words[Bytes / 4];
};

HWY_INLINE Vector times(Vector factor, Words whole, int minus = 0) {
    return hn::Mul(factor,
                   hn::ConvertTo(Floats(), hn::Sub(hn::BitCast(IntegerTag(), whole), hn::Set(IntegerTag(), minus))));
}

HWY_INLINE Vector times(Vector factor, float constant) {
    return hn::Mul(factor, hn::Set(Floats(), constant));
}

template <int LowBits>
HWY_INLINE Words join(Words low, Words high) {
    return hn::Or(low, hn::ShiftLeft<LowBits>(high));
}

HWY_INLINE auto lookedUpGroup(unsigned column, Vector scale, const CodeValues<std::int8_t>& values,
                              const Packed<16>& packed) {
    return Group{column, scale, hn::Zero(Floats()),
                 [&](int step) HWY_ATTR { return lookUpBytes(values, packed.codes<4, 16>(0, step)); }};
}

alignas(16) inline constexpr CodeValues nonLinear = nonLinearValues();

HWY_INLINE void unpackQ8(Blocks blocks, const auto& take) {
    Packed<widestLoadBytes> codes(blocks, 2);
    take(Group{0, Packed<16>(blocks, 0).halfAt(0), hn::Zero(Floats()), [&](int step) HWY_ATTR {
                   if (step == widestLoadBytes / 4) {
                       codes = {blocks, 18};
                   }
                   return codes.words[step % (widestLoadBytes / 4)];
               }});
}

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <int Bits, bool HasOffset>
HWY_INLINE void unpackSmallBlock(Blocks blocks, const auto& take) {
    const Packed<16> head(blocks, 0);
    const Packed<16> low(blocks, (HasOffset ? 4 : 2) + (Bits == 5 ? 4 : 0));
    const Vector scale = head.halfAt(0);
    take(Group{0, scale, HasOffset ? head.halfAt(2) : hn::Zero(Floats()), [&](int step) HWY_ATTR {
                   const Words codes = low.codes<4, 16>(0, step);
                   const int nibble = (HasOffset ? 8 : 4) + step;  // of the head, with this step's fifth bits
                   return Bits == 5 ? hn::Or(codes, spreadNibble(head.words[nibble / 8], nibble % 8)) : codes;
               }});
}

// The types with groups of 16 keep four of them in the same 16 bytes, two bits of each byte to a group. So they go by
// quarters of a block, in which these are the groups.
constexpr unsigned groupOfQuarter(unsigned quarter, unsigned field) {
    return quarter / 2 * 8 + field * 2 + quarter % 2;
}

HWY_INLINE void unpackQ2K(Blocks blocks, const auto& take) {
    const Packed<16> scales(blocks, 0);
    const Packed<16> end(blocks, 68);
    const Vector factor = end.halfAt(12);
    const Vector minimumFactor = hn::Neg(end.halfAt(14));
    for (unsigned quarter = 0; quarter < 4; ++quarter) {
        const Packed<16> codes(blocks, 16 + 16 * quarter);
        HWY_UNROLL(4)
        for (unsigned field = 0; field < 4; ++field) {
            const unsigned i = groupOfQuarter(quarter, field);
            take(Group{16 * i, times(factor, scales.bitsAt<4>(i)), times(minimumFactor, scales.bitsAt<4>(i, 4)),
                       [&](int step) HWY_ATTR { return codes.codes<2, 16>(16 * field, step); }});
        }
    }
}

HWY_INLINE void unpackQ3K(Blocks blocks, const auto& take) {
    const Packed<16> end(blocks, 94);
    const Vector factor = end.halfAt(14);
    for (unsigned quarter = 0; quarter < 4; ++quarter) {
        const Packed<16> high(blocks, quarter % 2 * 16);
        const Packed<16> low(blocks, 32 + 16 * quarter);
        HWY_UNROLL(4)
        for (unsigned field = 0; field < 4; ++field) {
            const unsigned i = groupOfQuarter(quarter, field);
            const Vector scale =
                times(factor, join<4>(end.bitsAt<4>(2 + i % 8, i / 8 * 4), end.bitsAt<2>(10 + i % 4, i / 4 * 2)), 32);
            take(Group{16 * i, scale, hn::Zero(Floats()), [&](int step) HWY_ATTR {
                           return join<2>(low.codes<2, 16>(16 * field, step), high.codes<1, 16>(i / 2 * 16, step));
                       }});
        }
    }
}

// Q4_K and Q5_K.
template <int Bits>
HWY_INLINE void unpackWithMinimums(Blocks blocks, const auto& take) {
    const Packed<16> head(blocks, 0);
    const Vector factor = head.halfAt(0);
    const Vector minimumFactor = hn::Neg(head.halfAt(2));
    // These get a byte for each of four groups, of which the next one's is always the lowest.
    Words scales = hn::And(head.words[1], inEveryByte(63));
    Words minimums = hn::And(head.words[2], inEveryByte(63));
    const auto lastFour = [](Words firstFour, Words low) HWY_ATTR {
        return hn::Or(hn::And(low, inEveryByte(15)), hn::And(hn::ShiftRight<2>(firstFour), inEveryByte(48)));
    };
    // std::exchange is not compiled for this target, so it would garble a vector wherever it is not inlined.
    const auto takeByte = [](Words& bytes) HWY_ATTR {
        const Words lowest = hn::And(bytes, inRegister(hn::Set(WordTag(), 255)));
        bytes = hn::ShiftRight<8>(bytes);
        return lowest;
    };

    const Packed<32> high(blocks, 16);
    for (unsigned pair = 0; pair < 4; ++pair) {
        if (pair == 2) {
            scales = lastFour(head.words[1], head.words[3]);
            minimums = lastFour(head.words[2], hn::ShiftRight<4>(head.words[3]));
        }
        const Packed<32> low(blocks, (Bits == 5 ? 48 : 16) + 32 * pair);
        HWY_UNROLL(2)
        for (unsigned nibble = 0; nibble < 2; ++nibble) {
            const unsigned column = 64 * pair + 32 * nibble;
            take(Group{column, times(factor, takeByte(scales)), times(minimumFactor, takeByte(minimums)),
                       [&](int step) HWY_ATTR {
                           const Words codes = low.codes<4, 32>(32 * nibble, step);
                           return Bits == 5 ? join<4>(codes, high.fieldsAt<1>(step, column / 32)) : codes;
                       }});
        }
    }
}

HWY_INLINE void unpackQ6K(Blocks blocks, const auto& take) {
    const Packed<16> scales(blocks, 192);
    const Vector factor = Packed<16>(blocks, 194).halfAt(14);
    constexpr unsigned together = widestLoadBytes / 16;  // quarters
    for (unsigned first = 0; first < 4; first += together) {
        const Packed<widestLoadBytes> high(blocks, 128 + 16 * first);
        HWY_UNROLL(2)
        for (unsigned run = 0; run < 2; ++run) {
            const Packed<widestLoadBytes> low(blocks, first / 2 * 64 + 32 * run + first % 2 * 16);
            HWY_UNROLL(4)
            for (unsigned i = 0; i < 2 * together; ++i) {
                const unsigned nibble = i % 2;
                const unsigned odd = together == 2 ? i / 2 : first % 2;
                const unsigned field = 2 * nibble + run;
                const Words four = scales.words[first / 2 * 2 + nibble];
                const auto top =
                    hn::BitCast(IntegerTag(), hn::ShiftLeftSame(four, static_cast<int>(24 - 16 * run - 8 * odd)));
                const Vector scale = hn::Mul(factor, hn::ConvertTo(Floats(), hn::ShiftRight<24>(top)));
                const unsigned column = 16 * (first / 2 * 8 + field * 2 + odd);
                take(Group{column, scale, hn::Zero(Floats()), [&](int step) HWY_ATTR {
                               const unsigned word = i / 2 * 4 + step;
                               return hn::Or(low.fieldsAt<4>(word, 4 * nibble), high.fieldsAt<2, 4>(word, 2 * field));
                           }});
            }
        }
    }
}

HWY_INLINE void unpackIq4Xs(Blocks blocks, const auto& take) {
    const Packed<16> head(blocks, 0);
    const Vector factor = head.halfAt(0);
    for (unsigned i = 0; i < 8; ++i) {
        const Vector scale = times(factor, join<4>(head.bitsAt<4>(4, 4 * i), head.bitsAt<2>(2, 2 * i)), 32);
        take(lookedUpGroup(32 * i, scale, nonLinear, {blocks, 8 + 16 * i}));
    }
}

// Q1_0 and Q2_0 keep neighbouring weights in neighbouring bits. Q1_0's codes become 0 and 16, on either side of 8.
template <int Bits>
HWY_INLINE void unpackFewBits(Blocks blocks, const auto& take) {
    const Vector scale = times(Packed<16>(blocks, 0).halfAt(0), Bits == 1 ? 0.125F : 1.0F);
    const Packed<16> packed(blocks, 2);
    for (unsigned i = 0; i < 4 / Bits; ++i) {
        take(Group{32 * i, scale, hn::Zero(Floats()), [&](int step) HWY_ATTR {
                       if constexpr (Bits == 1) {
                           return spreadNibble(packed.words[i], step);
                       } else {
                           const Words four = packed.bitsAt<8>(8 * i + step / 4 * 4, step % 4 * 8);
                           const Words pairs = hn::Or(four, hn::ShiftLeft<12>(four));
                           return hn::And(hn::Or(pairs, hn::ShiftLeft<6>(pairs)), inEveryByte(3));
                       }
                   }});
    }
}

// Codes without a sign are widened in fewer instructions.
alignas(16) inline constexpr CodeValues e2m1Codes = doubledE2m1Values(e2m1ZeroCode);

HWY_INLINE void unpackMxfp4(Blocks blocks, const auto& take) {
    const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(Packed<16>(blocks, 0).bitsAt<8>(0)));
    take(lookedUpGroup(0, times(power, 0.5F), e2m1Codes, {blocks, 1}));
}

// An E4M3 float's bits are the highest of an fp16 that is 256 times smaller.
HWY_INLINE void unpackNvfp4(Blocks blocks, const auto& take) {
    const Packed<16> head(blocks, 0);
    for (unsigned half = 0; half < 2; ++half) {
        const Packed<16> packed(blocks, 4 + 16 * half);
        HWY_UNROLL(2)
        for (unsigned i = 0; i < 2; ++i) {
            const Vector scale = lowHalvesAsFloats(hn::ShiftLeft<7>(head.bitsAt<7>(0, 16 * half + 8 * i)));
            take(Group{32 * half + 16 * i, times(scale, 128.0F), hn::Zero(Floats()), [&](int step) HWY_ATTR {
                           return lookUpBytes(e2m1Codes, packed.fieldsAt<4>(2 * i + step % 2, step / 2 * 4));
                       }});
        }
    }
}

// A sign takes 2 off a code of IQ1. In the other types it mirrors the code around 128, as (code - 1) ^ 255 does.
template <int Steps>
HWY_INLINE void unpackFromCodebook(Blocks blocks, const auto& take) {
    alignas(16) static constexpr CodeValues<std::int8_t> subtrahends[] = {{{0, 1}}, {{0, 2}}};
    alignas(16) static constexpr CodeValues<std::int8_t> flips[] = {{{0, -1}}, {{0, 0}}};
    const int kind = shiftsByAnEighth(blocks.type) ? 1 : 0;
    ExpandedBlock expanded[lanes];
    expandBlocks(blocks.type, blocks.first, blocks.stride, lanes, expanded);
    const Blocks plain{reinterpret_cast<const std::uint8_t*>(expanded), sizeof(ExpandedBlock), blocks.type};
    const Packed<32> signs(plain, offsetof(ExpandedBlock, signs));
    const Packed<32> scales(plain, offsetof(ExpandedBlock, scales));
    const Vector factor = times(Packed<16>(plain, offsetof(ExpandedBlock, factor) - 12).halfAt(12), codebookUnit);
    for (unsigned column = 0; column < 256; column += 4 * Steps) {
        const Packed<4 * Steps> codes(plain, column);
        const Words ownSigns = hn::ShiftRightSame(signs.words[column / 32], static_cast<int>(column % 32));
        const Vector scale = times(factor, scales.bitsAt<8>(column / 32 * 4, column % 32 / 2));
        take(Group{column, scale, hn::Zero(Floats()), [&](int step) HWY_ATTR {
                       const Words isSet = hn::ShiftRight<4>(spreadNibble(ownSigns, step));
                       return hn::Xor(hn::Sub(codes.words[step], lookUpBytes(subtrahends[kind], isSet)),
                                      lookUpBytes(flips[kind], isSet));
                   }});
    }
}

// As a whole number, an E4M3 float needs 19 bits, which would overflow a dot product. So each group is multiplied
// twice, first with only its weights below 2 and then with the others, and no weight is rounded. In units of 2^-10 or
// 2^-2, a weight is a number up to 30 that its low nibble gives, times a signed power of 4 that its high nibble gives.
HWY_INLINE void unpackEightBitFloats(const Packed<32>& packed, unsigned column, Vector scale, const auto& take) {
    using Table = CodeValues<std::int8_t>;
    alignas(16) static constexpr Table powers[] = {{{1, 4, 16, 64, 0, 0, 0, 0, -1, -4, -16, -64, 0, 0, 0, 0}},
                                                   {{0, 0, 0, 0, 1, 4, 16, 64, 0, 0, 0, 0, -1, -4, -16, -64}}};
    alignas(16) static constexpr Table numbers = {{8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24, 26, 28, 30}};
    alignas(16) static constexpr Table excessIfSubnormal = {{8, 7, 6, 5, 4, 3, 2, 1}};
    alignas(16) static constexpr Table hasLeastPower = {{-1, 0, 0, 0, 0, 0, 0, 0, -1}};
    for (int part = 0; part < 2; ++part) {
        take(Group{column, times(scale, part == 0 ? 0x1p-10F : 0x1p-2F), hn::Zero(Floats()), [&](int step) HWY_ATTR {
                       const Words low = packed.fieldsAt<4>(step, 0);
                       const Words high = packed.fieldsAt<4>(step, 4);
                       const Words excess =
                           hn::And(lookUpBytes(excessIfSubnormal, low), lookUpBytes(hasLeastPower, high));
                       return FactoredCodes{hn::Sub(lookUpBytes(numbers, low), excess),
                                            lookUpBytes(powers[part], high)};
                   }});
    }
}

// Rounding NF4's and FP4's values to a byte would move some by 0.4% of the largest. So each is the sum of
// a coarse byte and a fine one, and each group is multiplied twice.
struct TwoByteValues {
    static constexpr float units[2] = {1.0F / 127, 1.0F / 127 / 254};

    explicit constexpr TwoByteValues(CodeValues<float> values) {
        for (int part = 0; part < 2; ++part) {
            for (int code = 0; code < 16; ++code) {
                const float exact = values.of[code] / units[part];
                parts[part].of[code] = static_cast<std::int8_t>(exact < 0 ? exact - 0.5F : exact + 0.5F);
                values.of[code] -= parts[part].of[code] * units[part];
            }
        }
    }

    alignas(16) CodeValues<std::int8_t> parts[2] = {};
};

template <WeightType Type>
HWY_INLINE void unpackBitsandbytes(Blocks blocks, const auto& take) {
    static constexpr TwoByteValues values(bitsandbytesValues(Type));
    const Vector scale = hn::BitCast(Floats(), Packed<16>(blocks, 0).words[0]);
    for (unsigned half = 0; half < 2; ++half) {
        const Packed<16> codes(blocks, 4 + 16 * half);
        for (int part = 0; part < 2; ++part) {
            take(lookedUpGroup(32 * half, times(scale, TwoByteValues::units[part]), values.parts[part], codes));
        }
    }
}

// Calls `take` with each of the block's groups. It reads no byte outside the block.
template <WeightType Type>
HWY_INLINE void unpack(Blocks blocks, const auto& take) {
    using enum WeightType;
    if constexpr (Type == Q8_0) {
        unpackQ8(blocks, take);
    } else if constexpr (Type == Q4_0 || Type == Q4_1 || Type == Q5_0 || Type == Q5_1) {
        unpackSmallBlock<Type == Q4_0 || Type == Q4_1 ? 4 : 5, shapeOf(Type).hasOffset>(blocks, take);
    } else if constexpr (Type == Q2_K) {
        unpackQ2K(blocks, take);
    } else if constexpr (Type == Q3_K) {
        unpackQ3K(blocks, take);
    } else if constexpr (Type == Q4_K || Type == Q5_K) {
        unpackWithMinimums<Type == Q4_K ? 4 : 5>(blocks, take);
    } else if constexpr (Type == Q6_K) {
        unpackQ6K(blocks, take);
    } else if constexpr (Type == IQ4_NL) {
        take(lookedUpGroup(0, Packed<16>(blocks, 0).halfAt(0), nonLinear, {blocks, 2}));
    } else if constexpr (Type == IQ4_XS) {
        unpackIq4Xs(blocks, take);
    } else if constexpr (Type == Q1_0 || Type == Q2_0) {
        unpackFewBits<Type == Q1_0 ? 1 : 2>(blocks, take);
    } else if constexpr (Type == MXFP4) {
        unpackMxfp4(blocks, take);
    } else if constexpr (Type == NVFP4) {
        unpackNvfp4(blocks, take);
    } else if constexpr (usesCodebook(Type)) {
        unpackFromCodebook<shapeOf(Type).steps>(blocks, take);
    } else if constexpr (Type == F8_E4M3) {
        unpackEightBitFloats({blocks, 0}, 0, hn::Set(Floats(), 1), take);
    } else if constexpr (Type == F8_B128) {
        const Vector scale = hn::BitCast(Floats(), Packed<16>(blocks, 0).words[0]);
        for (unsigned column = 0; column < 128; column += 32) {
            unpackEightBitFloats({blocks, 4 + column}, column, scale, take);
        }
    } else {
        unpackBitsandbytes<Type>(blocks, take);
    }
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
