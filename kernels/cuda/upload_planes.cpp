#include "cuda/upload_planes.h"

#include "codebooks.h"
#include "cuda/planes.h"
#include "error.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

namespace kvscope::cuda {
namespace {

using gpu::eachByte;
using gpu::groupWords;

constexpr std::int64_t batchGroups = 1 << 16;  // at most 2.2 MB, sorted while the batch before is being copied

// The loops over these are unrolled so that every shift is a constant, which sorts most types several times as fast.
using CodeWords = std::array<std::uint32_t, groupWords>;

struct Group {
    CodeWords codes{};
    std::uint32_t subScales = 0;
};

// One block as it is stored.
class Block {
public:
    explicit Block(const std::byte* bytes) : bytes_(bytes) {}

    std::uint32_t byteAt(int offset) const { return std::to_integer<std::uint32_t>(bytes_[offset]); }

    std::uint32_t wordAt(int offset) const {
        std::uint32_t word = 0;
        std::memcpy(&word, bytes_ + offset, sizeof(word));
        return word;
    }

    // Of each of 32 bytes, `bits` bits from `from` on, which go to a code's bit `to`.
    void addFields(int offset, int from, int bits, int to, CodeWords& codes) const {
#pragma GCC unroll 8
        for (int word = 0; word < groupWords; ++word) {
            codes[word] |= (wordAt(offset + 4 * word) >> from & eachByte * ((1U << bits) - 1)) << to;
        }
    }

    // 16 bytes, of which byte j has the weights j and j + 16.
    void addNibbles(int offset, CodeWords& codes) const {
#pragma GCC unroll 8
        for (int word = 0; word < groupWords; ++word) {
            codes[word] |= wordAt(offset + word % 4 * 4) >> (word / 4 * 4) & eachByte * 15;
        }
    }

    // A word, of which bit j goes to bit `to` of weight j. The product moves four neighbouring bits a byte apart.
    void addSingleBits(int offset, int to, CodeWords& codes) const {
#pragma GCC unroll 8
        for (int word = 0; word < groupWords; ++word) {
            codes[word] |= ((wordAt(offset) >> (4 * word) & 15) * 0x00204081U & eachByte) << to;
        }
    }

    // 8 bytes, of which each has four neighbouring weights.
    void addBitPairs(int offset, CodeWords& codes) const {
#pragma GCC unroll 8
        for (int word = 0; word < groupWords; ++word) {
            const std::uint32_t pairs = byteAt(offset + word) * 0x1001U;
            codes[word] |= (pairs | pairs << 6) & eachByte * 3;
        }
    }

    // Twice 8 bytes, of which byte j has the weights j and j + 8.
    void addNibblesOfHalves(int offset, CodeWords& codes) const {
#pragma GCC unroll 8
        for (int word = 0; word < groupWords; ++word) {
            codes[word] |= wordAt(offset + word / 4 * 8 + word % 2 * 4) >> (word / 2 % 2 * 4) & eachByte * 15;
        }
    }

private:
    const std::byte* bytes_;
};

// Sixteen 6-bit numbers: their low nibbles in 8 bytes, then their high bits in 4.
std::uint32_t q3SubScale(const Block& block, int index) {
    constexpr int offset = 96;
    return (block.byteAt(offset + index % 8) >> (index / 8 * 4) & 15) |
           (block.byteAt(offset + 8 + index % 4) >> (index / 4 * 2) & 3) << 4;
}

// Four groups have a byte for each of their two 6-bit numbers. The other four have a nibble, and those bytes' top bits.
std::uint32_t q4SubScales(const Block& block, int group) {
    constexpr int offset = 4;
    const std::uint32_t factor = block.byteAt(offset + group % 4);
    const std::uint32_t minimum = block.byteAt(offset + 4 + group % 4);
    if (group < 4) {
        return (factor & 63) | (minimum & 63) << 6;
    }
    const std::uint32_t nibbles = block.byteAt(offset + 4 + group);
    return (nibbles & 15) | factor >> 6 << 4 | (nibbles >> 4 | minimum >> 6 << 4) << 6;
}

template <WeightType Type>
Group readGroup(const Block& block, int index) {
    Group group;
    auto& [codes, subScales] = group;
    const int half = index / 4;  // of a block of 256 weights
    const int inHalf = index % 4;
    switch (Type) {
    case WeightType::Q8_0:
        block.addFields(2, 0, 8, 0, codes);
        std::ranges::for_each(codes, [](std::uint32_t& word) { word ^= eachByte << 7; });
        break;
    case WeightType::Q5_0:
    case WeightType::Q5_1:
        block.addSingleBits(gpu::packingOf(Type).scaleBytes, 4, codes);
        block.addNibbles(gpu::packingOf(Type).scaleBytes + 4, codes);
        break;
    case WeightType::Q2_K:
        block.addFields(16 + 32 * half, 2 * inHalf, 2, 0, codes);
        subScales = block.byteAt(2 * index) | block.byteAt(2 * index + 1) << 8;
        break;
    case WeightType::Q3_K:
        block.addFields(32 + 32 * half, 2 * inHalf, 2, 0, codes);
        block.addFields(0, index, 1, 2, codes);
        subScales = q3SubScale(block, 2 * index) | q3SubScale(block, 2 * index + 1) << 6;
        break;
    case WeightType::Q4_K:
        block.addFields(16 + index / 2 * 32, index % 2 * 4, 4, 0, codes);
        subScales = q4SubScales(block, index);
        break;
    case WeightType::Q5_K:
        block.addFields(48 + index / 2 * 32, index % 2 * 4, 4, 0, codes);
        block.addFields(16, index, 1, 4, codes);
        subScales = q4SubScales(block, index);
        break;
    case WeightType::Q6_K:
        block.addFields(64 * half + inHalf % 2 * 32, inHalf / 2 * 4, 4, 0, codes);
        block.addFields(128 + 32 * half, 2 * inHalf, 2, 4, codes);
        subScales = block.byteAt(192 + 2 * index) | block.byteAt(193 + 2 * index) << 8;
        break;
    case WeightType::Q1_0: block.addSingleBits(2 + 4 * index, 0, codes); break;
    case WeightType::Q2_0: block.addBitPairs(2 + 8 * index, codes); break;
    case WeightType::MXFP4:
        block.addNibbles(1, codes);
        subScales = block.byteAt(0);
        break;
    case WeightType::NVFP4:
        block.addNibblesOfHalves(4 + 16 * index, codes);
        subScales = block.wordAt(0) >> (16 * index) & 0xFFFF;
        break;
    case WeightType::F8_E4M3:
    case WeightType::F8_B128: block.addFields(gpu::packingOf(Type).scaleBytes + 32 * index, 0, 8, 0, codes); break;
    case WeightType::IQ4_XS:
        block.addNibbles(8 + 16 * index, codes);
        subScales = (block.wordAt(4) >> (4 * index) & 15) | (block.wordAt(2) >> (2 * index) & 3) << 4;
        break;
    default: block.addNibbles(gpu::packingOf(Type).scaleBytes + 16 * index, codes);
    }
    return group;
}

using PlaneEnds = std::array<std::byte*, gpu::PlaneCount>;

void appendBytes(const void* source, int count, std::byte*& end) {
    end = std::copy_n(static_cast<const std::byte*>(source), count, end);
}

template <int CodeBits, gpu::Plane CodePlane>
void appendPiece(const CodeWords& codes, std::byte*& end) {
    constexpr gpu::CodePiece piece = gpu::pieceOf(CodeBits, CodePlane);
    if constexpr (piece.bits > 0) {
        constexpr int perByte = 8 / piece.bits;
        std::array<std::uint32_t, piece.bits> words{};
#pragma GCC unroll 8
        for (int word = 0; word < groupWords; ++word) {
            words[word / perByte] |= (codes[word] >> piece.shift & eachByte * ((1U << piece.bits) - 1))
                                     << (word % perByte * piece.bits);
        }
        appendBytes(words.data(), sizeof(words), end);
    }
}

// Appends a group's codes to their planes, and returns its sub-scales.
template <WeightType Type>
std::uint32_t appendCodes(const std::byte* block, int index, PlaneEnds& ends) {
    constexpr int codeBits = gpu::packingOf(Type).codeBits;
    if constexpr (usesCodebook(Type)) {
        const CodebookBits bits = codebookBitsOf<Type>(reinterpret_cast<const std::uint8_t*>(block), index);
        appendBytes(bits.pair, 4 * gpu::pieceOf(codeBits, gpu::BitPairs).bits, ends[gpu::BitPairs]);
        appendBytes(&bits.single, 4 * gpu::pieceOf(codeBits, gpu::SingleBits).bits, ends[gpu::SingleBits]);
        return bits.rest;
    } else {
        const Group group = readGroup<Type>(Block(block), index);
        appendPiece<codeBits, gpu::LowNibbles>(group.codes, ends[gpu::LowNibbles]);
        appendPiece<codeBits, gpu::HighNibbles>(group.codes, ends[gpu::HighNibbles]);
        appendPiece<codeBits, gpu::BitPairs>(group.codes, ends[gpu::BitPairs]);
        appendPiece<codeBits, gpu::SingleBits>(group.codes, ends[gpu::SingleBits]);
        return group.subScales;
    }
}

template <WeightType Type>
void appendScale(const std::byte* block, std::byte*& end) {
    constexpr int scaleBytes = gpu::packingOf(Type).scaleBytes;
    if constexpr (usesCodebook(Type)) {
        const std::uint16_t factor = codebookFactorOf<Type>(reinterpret_cast<const std::uint8_t*>(block));
        appendBytes(&factor, scaleBytes, end);
    } else {
        constexpr bool comesLast = Type == WeightType::Q2_K || Type == WeightType::Q3_K || Type == WeightType::Q6_K;
        appendBytes(block + (comesLast ? factsOf(Type).blockBytes - scaleBytes : 0), scaleBytes, end);
    }
}

// `planes` becomes the layout of a matrix that has only these blocks.
template <WeightType Type>
void sortIntoPlanes(std::span<const std::byte> blocks, std::byte* planes) {
    constexpr gpu::Packing packing = gpu::packingOf(Type);
    constexpr int blockGroups = 1 << packing.blockShift;
    constexpr int blockBytes = factsOf(Type).blockBytes;
    static_assert(blockGroups * gpu::groupWeights == factsOf(Type).blockWeights &&
                  gpu::planeStart(packing, gpu::PlaneCount, blockGroups) == blockBytes);

    PlaneEnds ends{};
    for (int plane = 0; plane < gpu::PlaneCount; ++plane) {
        ends[plane] = planes + gpu::planeStart(packing, plane, std::ssize(blocks) / blockBytes * blockGroups);
    }
    for (std::size_t start = 0; start < blocks.size(); start += blockBytes) {
        std::uint32_t waiting = 0;  // sub-scales' bits that do not fill a byte yet
        int waitingBits = 0;
        for (int index = 0; index < blockGroups; ++index) {
            waiting |= appendCodes<Type>(&blocks[start], index, ends) << waitingBits;
            for (waitingBits += packing.subScaleBits; waitingBits >= 8; waitingBits -= 8, waiting >>= 8) {
                *ends[gpu::SubScales]++ = static_cast<std::byte>(waiting);
            }
        }
        appendScale<Type>(&blocks[start], ends[gpu::Scales]);
    }
}

constexpr int firstQuantised = static_cast<int>(WeightType::Q8_0);

template <int... Index>
constexpr auto sortersOf(std::integer_sequence<int, Index...> /*indices*/) {
    return std::array{sortIntoPlanes<static_cast<WeightType>(firstQuantised + Index)>...};
}

constexpr auto sorters = sortersOf(std::make_integer_sequence<int, weightTypeCount - firstQuantised>());

}  // namespace

void uploadPlanes(Context& context, const Matrix& destination, std::int32_t firstRow, std::span<const std::byte> rows) {
    const gpu::Packing packing = gpu::packingOf(destination.type);
    const std::int64_t rowGroups = destination.columns / gpu::groupWeights;
    if (destination.rows * rowGroups > gpu::maxMatrixGroups) {
        throw Error("A quantised matrix of {} by {} weights is too large for a GPU, which takes at most {}.",
                    destination.rows, destination.columns, gpu::maxMatrixGroups * gpu::groupWeights);
    }
    const auto batchBytes = static_cast<std::size_t>(weightBytes(destination.type, batchGroups * gpu::groupWeights));
    auto* matrix = static_cast<std::byte*>(const_cast<void*>(destination.data));
    std::vector<std::byte> planes(std::min(rows.size(), batchBytes));
    for (std::int64_t firstGroup = firstRow * rowGroups; !rows.empty(); firstGroup += batchGroups) {
        const auto batch = rows.first(std::min(rows.size(), batchBytes));
        const std::int64_t groups = std::ssize(batch) / factsOf(destination.type).blockBytes << packing.blockShift;
        sorters.at(static_cast<int>(destination.type) - firstQuantised)(batch, planes.data());
        for (int plane = 0; plane < gpu::PlaneCount; ++plane) {
            context.upload(matrix + gpu::planeStart(packing, plane, destination.rows * rowGroups) +
                               gpu::planeBytes(packing, plane, firstGroup),
                           std::span(planes).subspan(gpu::planeStart(packing, plane, groups),
                                                     gpu::planeBytes(packing, plane, groups)));
        }
        rows = rows.subspan(batch.size());
    }
}

}  // namespace kvscope::cuda
