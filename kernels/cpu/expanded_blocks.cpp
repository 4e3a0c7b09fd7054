#include "cpu/expanded_blocks.h"

#include "codebooks.h"

#include <array>
#include <cstring>

namespace kvscope {
namespace {

constexpr Codebooks hostCodebooks = makeCodebooks();

// Byte j of an element is bit j of its index.
constexpr auto bitsAsBytes = [] {
    std::array<std::uint64_t, 256> spread{};
    for (std::uint64_t bits = 0; bits < spread.size(); ++bits) {
        for (int bit = 0; bit < 8; ++bit) {
            spread[bits] |= (bits >> bit & 1) << 8 * bit;
        }
    }
    return spread;
}();

template <WeightType Type>
void expandBlocksOf(const std::uint8_t* block, std::int64_t stride, int count, ExpandedBlock* output) {
    constexpr Codebook codebook = codebookOf(Type);
    for (const ExpandedBlock* end = output + count; output < end; ++output, block += stride) {
        output->factor = codebookFactorOf<Type>(block);
        std::uint8_t* codes = output->codes;
        std::uint8_t* scales = output->scales;
        for (int index = 0; index < 8; ++index) {
            const CodebookGroup group = codebookGroupOf(Type, codebookBitsOf<Type>(block, index));
            *scales++ = static_cast<std::uint8_t>(group.scales[0]);
            *scales++ = static_cast<std::uint8_t>(group.scales[1]);
#pragma GCC unroll 4
            for (int run = 0; run < 4; ++run, codes += 8) {
                std::uint64_t eight = 0;
                if constexpr (codebook.entryWords == 2) {
                    std::memcpy(&eight, hostCodebooks.words + group.wordOf(codebook, run), sizeof(eight));
                } else {
                    eight = hostCodebooks.words[group.wordOf(codebook, 2 * run)] |
                            std::uint64_t{hostCodebooks.words[group.wordOf(codebook, 2 * run + 1)]} << 32;
                }
                eight = withSigns(Type, eight, bitsAsBytes[group.signs >> 8 * run & 0xFF]);
                std::memcpy(codes, &eight, sizeof(eight));
            }
        }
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
