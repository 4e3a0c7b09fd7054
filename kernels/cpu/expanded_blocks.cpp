#include "cpu/expanded_blocks.h"

#include "codebooks.h"

#include <cstring>

namespace kvscope {
namespace {

constexpr Codebooks hostCodebooks = makeCodebooks();

constexpr int blockGroups = 8;

// Only the last loop is scalar. The one before it takes the groups side by side, so that the compiler vectorises it.
template <WeightType Type>
void expandBlock(const std::uint8_t* block, ExpandedBlock& output) {
    constexpr Codebook codebook = codebookOf(Type);
    constexpr int groupEntries = 8 / codebook.entryWords;
    constexpr std::size_t entryBytes = sizeof(std::uint32_t) * codebook.entryWords;

    std::uint32_t bits[4][blockGroups];
#pragma GCC unroll 8
    for (int index = 0; index < blockGroups; ++index) {
        const CodebookBits own = codebookBitsOf<Type>(block, index);
        bits[0][index] = own.pair[0];
        bits[1][index] = own.pair[1];
        bits[2][index] = own.single;
        bits[3][index] = own.rest;
    }
    output.factor = codebookFactorOf<Type>(block);

    std::uint32_t places[groupEntries][blockGroups];
#pragma GCC unroll 1
    for (int index = 0; index < blockGroups; ++index) {
        const CodebookGroup group =
            codebookGroupOf(Type, {{bits[0][index], bits[1][index]}, bits[2][index], bits[3][index]});
        output.signs[index] = group.signs;
        output.scales[index] = group.scales[0] | group.scales[1] << 8;
#pragma GCC unroll 8
        for (int entry = 0; entry < groupEntries; ++entry) {
            places[entry][index] = group.wordOf(codebook, entry);
        }
    }

    std::uint8_t* codes = output.codes;
    for (int index = 0; index < blockGroups; ++index) {
#pragma GCC unroll 8
        for (int entry = 0; entry < groupEntries; ++entry, codes += entryBytes) {
            std::memcpy(codes, hostCodebooks.words + places[entry][index], entryBytes);
        }
    }
}

template <WeightType Type>
void expandBlocksOf(const std::uint8_t* first, std::int64_t stride, int count, ExpandedBlock* output) {
    for (int i = 0; i < count; ++i) {
        expandBlock<Type>(first + i * stride, output[i]);
    }
}

}  // namespace

void expandBlocks(WeightType type, const std::uint8_t* first, std::int64_t stride, int count, ExpandedBlock* output) {
    using enum WeightType;
    switch (type) {
    case IQ1_S: return expandBlocksOf<IQ1_S>(first, stride, count, output);
    case IQ1_M: return expandBlocksOf<IQ1_M>(first, stride, count, output);
    case IQ2_XXS: return expandBlocksOf<IQ2_XXS>(first, stride, count, output);
    case IQ2_XS: return expandBlocksOf<IQ2_XS>(first, stride, count, output);
    case IQ2_S: return expandBlocksOf<IQ2_S>(first, stride, count, output);
    case IQ3_XXS: return expandBlocksOf<IQ3_XXS>(first, stride, count, output);
    default: return expandBlocksOf<IQ3_S>(first, stride, count, output);
    }
}

}  // namespace kvscope
