// Decodes a group of 32 quantised weights from the planes of planes.h.
//
// In QuantisedFormat the type is a run-time value, on which whole warps branch alike, so one copy of the code serves
// every type. CommonFormat fixes the type at compile time, and the compiler then keeps only that type's instructions.
#pragma once

#include "codebooks.h"
#include "cuda/planes.h"
#include "threads.cuh"
#include "weight_codes.h"

namespace kvscope::gpu {

// The tables of the IQ4 types, NF4, FP4 and the 8-bit floats, one after another.
struct CodeTables {
    float values[3 * 16 + 256];
};

KVSCOPE_PORTABLE constexpr CodeTables makeCodeTables() {
    CodeTables tables{};
    for (int code = 0; code < 16; ++code) {
        tables.values[code] = nonLinearValues().of[code];
        tables.values[16 + code] = bitsandbytesValues(WeightType::NF4).of[code];
        tables.values[32 + code] = bitsandbytesValues(WeightType::FP4).of[code];
    }
    for (int code = 0; code < 256; ++code) {
        tables.values[48 + code] = e4m3Value(code);
    }
    return tables;
}

// In global memory, where L1 serves a warp's 32 different codes at once. Constant memory would take them in turns.
__device__ const CodeTables codeTables = makeCodeTables();
__device__ const Codebooks codebooks = makeCodebooks();

// Four neighbouring values of doubledE2m1Values, a byte each.
KVSCOPE_PORTABLE constexpr std::uint32_t e2m1Word(int first) {
    std::uint32_t word = 0;
    for (int code = first + 3; code >= first; --code) {
        word = word << 8 | static_cast<std::uint8_t>(doubledE2m1Values(e2m1ZeroCode).of[code]);
    }
    return word;
}

// The values for the four lowest nibbles, a byte each. One instruction looks four up in a table of eight bytes.
inline __device__ std::uint32_t lookUpE2m1(std::uint32_t nibbles) {
    constexpr std::uint32_t table[] = {e2m1Word(0), e2m1Word(4), e2m1Word(8), e2m1Word(12)};
    return __byte_perm(__byte_perm(table[0], table[1], nibbles & 0x7777),
                       __byte_perm(table[2], table[3], nibbles & 0x7777), 0x3210 | (nibbles >> 1 & 0x4444));
}

inline __device__ unsigned groupOfElement(std::int64_t element) {
    return static_cast<unsigned>(static_cast<std::uint64_t>(element) / groupWeights);
}

struct HalfScales {
    float factors[2];
    float offsets[2];
};

class QuantisedFormat {
public:
    static constexpr int width = groupWeights;

    // Nothing in it is computed from a load, so that a thread can have several groups in flight. Zeros give zeros.
    struct Packed {
        uint4 lowNibbles;
        uint4 highBits;  // the high nibbles, or the pairs in x and y, or IQ1_M's further sub-scale bytes in z and w
        std::uint32_t singleBits;
        std::uint32_t subScaleBytes[2];
        int subScaleShift;
        std::uint32_t scale;
    };

    // Where a group's fields lie.
    struct Place {
        const std::byte* planes[PlaneCount];
        int subScaleShift;
    };

    // A group's codes at a byte each, with the scales for its first 16 weights and for its last 16.
    struct Group {
        std::uint32_t codes[groupWords];
        HalfScales scales;
    };

    explicit __device__ QuantisedFormat(const Matrix& matrix) : QuantisedFormat(matrix, matrix.type) {}

    // With an index of 32 bits, each plane's address takes one instruction. That is the reason for maxMatrixGroups.
    __device__ Place placeOf(unsigned group) const {
        Place place;
        KVSCOPE_UNROLL
        for (int plane = 0; plane < PlaneCount; ++plane) {
            place.planes[plane] = data_ + planeStart(packing_, plane, groups_);
        }
        const unsigned subScalePair = group * (packing_.subScaleBits / 2U);  // of bits
        place.subScaleShift = static_cast<int>(subScalePair % 4 * 2);
        place.planes[SubScales] += subScalePair / 4;
        place.planes[Scales] += std::uint64_t{group >> packing_.blockShift} * packing_.scaleBytes;
        KVSCOPE_UNROLL
        for (int plane = 0; plane < SubScales; ++plane) {
            place.planes[plane] += group * planeBytes(packing_, plane, 1);
        }
        return place;
    }

    // `groups` is a multiple of 8, and so a whole number of blocks. If it is a constant, a load needs no new address.
    __device__ Place placeAfter(Place place, int groups) const {
        KVSCOPE_UNROLL
        for (int plane = 0; plane < PlaneCount; ++plane) {
            place.planes[plane] += planeBytes(packing_, plane, groups);
        }
        return place;
    }

    __device__ Packed load(std::int64_t element) const { return load(placeOf(groupOfElement(element))); }

    __device__ Packed load(const Place& place) const {
        Packed packed{.subScaleShift = place.subScaleShift};
        if (has(LowNibbles)) {
            packed.lowNibbles = loadStreaming(place.planes[LowNibbles]);
        }
        if (has(HighNibbles)) {
            packed.highBits = loadStreaming(place.planes[HighNibbles]);
        } else if (has(BitPairs)) {
            const auto pairs = loadField<uint2>(place.planes[BitPairs]);
            packed.highBits = {pairs.x, pairs.y, 0, 0};
        }
        if (has(SingleBits)) {
            packed.singleBits = loadField<std::uint32_t>(place.planes[SingleBits]);
        }
        if (packing_.subScaleBits == 16) {
            packed.subScaleBytes[0] = loadField<std::uint16_t>(place.planes[SubScales]);
        } else if (packing_.subScaleBits == 8) {
            packed.subScaleBytes[0] = loadField<std::uint8_t>(place.planes[SubScales]);
        } else if (packing_.subScaleBits > 0) {  // this may reach past the last group, into the plane of scales
            packed.subScaleBytes[0] = loadField<std::uint8_t>(place.planes[SubScales]);
            packed.subScaleBytes[1] = loadField<std::uint8_t>(place.planes[SubScales] + 1);
            if (packing_.subScaleBits > 16) {
                packed.highBits.z = loadField<std::uint8_t>(place.planes[SubScales] + 2);
                packed.highBits.w = loadField<std::uint8_t>(place.planes[SubScales] + 3);
            }
        }
        if (packing_.scaleBytes == 4) {
            packed.scale = loadField<std::uint32_t>(place.planes[Scales]);
        } else if (packing_.scaleBytes == 2) {
            packed.scale = loadField<std::uint16_t>(place.planes[Scales]);
        }
        return packed;
    }

    __device__ void unpack(const Packed& packed, float* values) const {
        const auto [codes, scales] = usesCodebook(type_)       ? lookedUpGroupOf(packed)
                                     : hasFourBitFloats(type_) ? e2m1GroupOf(packed)
                                                               : piecedGroupOf(packed);
        if (type_ >= WeightType::IQ4_NL) {
            const int start = type_ == WeightType::NF4 ? 16 : type_ == WeightType::FP4 ? 32 : 0;
            const float* table = codeTables.values + (hasEightBitFloats(type_) ? 48 : start);
            KVSCOPE_UNROLL
            for (int i = 0; i < width; ++i) {
                values[i] = table[byteOf(codes[i / 4], i % 4)] * scales.factors[0];
            }
            return;
        }
        const float zero = byteBias + static_cast<float>(packing_.zeroCode);
        KVSCOPE_UNROLL
        for (int i = 0; i < width; ++i) {
            values[i] = (biasedByte(codes[i / 4], i % 4) - zero) * scales.factors[i / 16] + scales.offsets[i / 16];
        }
    }

protected:
    __device__ QuantisedFormat(const Matrix& matrix, WeightType type)
        : data_(static_cast<const std::byte*>(matrix.data)), type_(type), packing_(packingOf(type)),
          groups_(static_cast<unsigned>(matrix.rows) * (static_cast<unsigned>(matrix.columns) / groupWeights)) {}

    __device__ Group piecedGroupOf(const Packed& packed) const {
        Group group{{}, scalesOf(packed)};
        addPiece<LowNibbles, 4>(packed.lowNibbles, group.codes);
        addPiece<HighNibbles, 4>(packed.highBits, group.codes);
        addPiece<BitPairs, 2>(packed.highBits, group.codes);
        addPiece<SingleBits, 1>({packed.singleBits, 0, 0, 0}, group.codes);
        return group;
    }

    __device__ Group e2m1GroupOf(const Packed& packed) const {
        // An E4M3 float's bits are the highest of an fp16 that is 256 times smaller, and E2M1's codes are doubled.
        const auto factorOf = [this, subScales = packed.subScaleBytes[0]](int half) {
            return type_ == WeightType::MXFP4
                       ? __uint_as_float(subScales << 23) / 2
                       : halfToFloat(static_cast<std::uint16_t>((subScales >> 8 * half & 0x7F) << 7)) * 128;
        };
        Group group{{}, {{factorOf(0), factorOf(1)}, {0, 0}}};
        const uint4 nibbles = packed.lowNibbles;
        const std::uint32_t words[4] = {nibbles.x, nibbles.y, nibbles.z, nibbles.w};
        KVSCOPE_UNROLL
        for (int word = 0; word < groupWords; word += 2) {  // the nibbles of two code words alternate
            const std::uint32_t low = lookUpE2m1(words[word / 2]);
            const std::uint32_t high = lookUpE2m1(words[word / 2] >> 16);
            group.codes[word] = __byte_perm(low, high, 0x6420);
            group.codes[word + 1] = __byte_perm(low, high, 0x7531);
        }
        return group;
    }

private:
    __device__ bool has(Plane codePlane) const { return pieceOf(packing_.codeBits, codePlane).bits > 0; }

    template <typename Field>
    static __device__ Field loadField(const std::byte* address) {
        return __ldg(reinterpret_cast<const Field*>(address));
    }

    template <Plane CodePlane, int Bits>
    __device__ void addPiece(uint4 packed, std::uint32_t (&codes)[groupWords]) const {
        if (has(CodePlane)) {
            constexpr int perByte = 8 / Bits;
            const std::uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
            const int shift = pieceOf(packing_.codeBits, CodePlane).shift;
            KVSCOPE_UNROLL
            for (int word = 0; word < groupWords; ++word) {
                codes[word] |= (words[word / perByte] >> (word % perByte * Bits) & eachByte * ((1U << Bits) - 1))
                               << shift;
            }
        }
    }

    __device__ Group lookedUpGroupOf(const Packed& packed) const {
        const std::uint32_t rest =
            packed.subScaleBytes[0] | packed.subScaleBytes[1] << 8 | packed.highBits.z << 16 | packed.highBits.w << 24;
        const CodebookGroup fields = codebookGroupOf(
            type_, {{packed.highBits.x, packed.highBits.y}, packed.singleBits, rest >> packed.subScaleShift});
        const Codebook codebook = codebookOf(type_);
        const float factor = halfToFloat(static_cast<std::uint16_t>(packed.scale)) * codebookUnit;
        Group group{
            {},
            {{factor * static_cast<float>(fields.scales[0]), factor * static_cast<float>(fields.scales[1])}, {0, 0}}};
        KVSCOPE_UNROLL
        for (int word = 0; word < groupWords; ++word) {
            const std::uint32_t place =
                codebook.entryWords == 2 ? fields.wordOf(codebook, word / 2) + word % 2 : fields.wordOf(codebook, word);
            const std::uint32_t signs = (fields.signs >> 4 * word & 15) * 0x00204081U & eachByte;  // a byte apart
            group.codes[word] = withSigns(type_, codebooks.words[place], signs);
        }
        return group;
    }

    __device__ HalfScales scalesOf(const Packed& packed) const {
        const float factor = halfToFloat(static_cast<std::uint16_t>(packed.scale));
        const float offset = halfToFloat(static_cast<std::uint16_t>(packed.scale >> 16));
        const std::uint32_t subScales =
            (packed.subScaleBytes[0] + packed.subScaleBytes[1] * 256) >> packed.subScaleShift;
        const auto field = [subScales](int from, int bits) {
            return static_cast<float>(subScales >> from & ((1U << bits) - 1));
        };
        const auto signedByte = [subScales](int from) {
            return static_cast<float>(static_cast<std::int8_t>(subScales >> from));
        };
        const auto both = [](float first, float second) { return HalfScales{{first, first}, {second, second}}; };
        switch (type_) {
        case WeightType::Q2_K:
            return {{factor * field(0, 4), factor * field(8, 4)}, {-offset * field(4, 4), -offset * field(12, 4)}};
        case WeightType::Q3_K: return {{factor * (field(0, 6) - 32), factor * (field(6, 6) - 32)}, {0, 0}};
        case WeightType::Q4_K:
        case WeightType::Q5_K: return both(factor * field(0, 6), -offset * field(6, 6));
        case WeightType::Q6_K: return {{factor * signedByte(0), factor * signedByte(8)}, {0, 0}};
        case WeightType::Q1_0: return both(2 * factor, -factor);
        case WeightType::IQ4_XS: return both(factor * (field(0, 6) - 32), 0);
        case WeightType::F8_E4M3: return both(1, 0);
        case WeightType::F8_B128:
        case WeightType::NF4:
        case WeightType::FP4: return both(__uint_as_float(packed.scale), 0);
        default: return both(factor, offset);
        }
    }

    const std::byte* data_;
    WeightType type_;
    Packing packing_;
    unsigned groups_;
};

// A weight is (biasedCode - codeBias) * factor + offset. Leaving the bias in a code saves an instruction for each
// weight, since a kernel can take it off once for the whole group.
template <WeightType Type>
class CommonFormat : public QuantisedFormat {
public:
    static_assert(isCommonQuantisation(Type));
    static constexpr int codeBits = packingOf(Type).codeBits;
    static constexpr bool hasSmallCodes = codeBits < 8;
    static constexpr float codeBias = hasSmallCodes ? smallByteBias + packingOf(Type).zeroCode : 0;
    static constexpr int scaledRuns = Type == WeightType::Q6_K ? 2 : 1;  // parts of a group with scales of their own
    static constexpr int runWeights = width / scaledRuns;

    explicit __device__ CommonFormat(const Matrix& matrix) : QuantisedFormat(matrix, Type) {}

    __device__ Group groupOf(const Packed& packed) const {
        if constexpr (hasFourBitFloats(Type)) {
            return e2m1GroupOf(packed);
        } else {
            return piecedGroupOf(packed);
        }
    }

    static __device__ float biasedCode(const Group& group, int weight) {
        constexpr float zero = byteBias + packingOf(Type).zeroCode;
        const std::uint32_t word = group.codes[weight / 4];
        return hasSmallCodes ? biasedSmallByte(word, weight % 4) : biasedByte(word, weight % 4) - zero;
    }

    // A weight can be off by 2^-16 of its factor, so this suits only values that will be rounded to 16 bits.
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): formats are chosen at compile time
    __device__ void unpack(const Packed& packed, float* values) const {
        const Group group = groupOf(packed);
        KVSCOPE_UNROLL
        for (int i = 0; i < width; ++i) {
            const float factor = group.scales.factors[i / runWeights];
            values[i] = biasedCode(group, i) * factor + (group.scales.offsets[i / runWeights] - codeBias * factor);
        }
    }
};

// Calls `action` with the matrix's CommonFormat. The matrix must have one.
template <typename Action>
__device__ void withCommonFormat(const Matrix& matrix, Action action) {
    switch (matrix.type) {
    case WeightType::Q4_0: action(CommonFormat<WeightType::Q4_0>(matrix)); break;
    case WeightType::Q5_0: action(CommonFormat<WeightType::Q5_0>(matrix)); break;
    case WeightType::Q4_K: action(CommonFormat<WeightType::Q4_K>(matrix)); break;
    case WeightType::Q5_K: action(CommonFormat<WeightType::Q5_K>(matrix)); break;
    case WeightType::Q6_K: action(CommonFormat<WeightType::Q6_K>(matrix)); break;
    case WeightType::MXFP4: action(CommonFormat<WeightType::MXFP4>(matrix)); break;
    default: action(CommonFormat<WeightType::Q8_0>(matrix));
    }
}

}  // namespace kvscope::gpu
