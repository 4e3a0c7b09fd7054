// The IQ1 to IQ3 types, whose weights are entries of a codebook: where their fields lie, and what those mean.
//
// A block has eight groups of 32 weights and one fp16 factor. A group has an index for every 8 weights, or in the IQ3
// types for every 4, and a scale for each of its halves. IQ2 and IQ3 give each weight a sign. IQ1's weights are -1, 0
// or 1, plus or minus an eighth, and its signs choose between those two.
#pragma once

#include "codebook_entries.h"
#include "weight_codes.h"

#include <cstring>

namespace kvscope {

struct Codebook {
    int firstWord;   // in Codebooks::words
    int entryWords;  // a word has the codes of four weights
    int highBits;    // of an index, above its low eight
    int highStride;  // from one index's high bits to the next's, in CodebookGroup::highs
};

KVSCOPE_PORTABLE constexpr Codebook codebookOf(WeightType type) {
    switch (type) {
    case WeightType::IQ1_S: return {0, 2, 3, 3};
    case WeightType::IQ1_M: return {0, 2, 3, 4};
    case WeightType::IQ2_XXS: return {4096, 2, 0, 0};
    case WeightType::IQ2_XS: return {4608, 2, 1, 8};
    case WeightType::IQ2_S: return {5632, 2, 2, 2};
    case WeightType::IQ3_XXS: return {7680, 1, 0, 0};
    default: return {7936, 1, 1, 1};
    }
}

// The codes of every entry, as they are while no sign is set.
struct alignas(8) Codebooks {
    std::uint32_t words[8448];
};

KVSCOPE_PORTABLE constexpr bool shiftsByAnEighth(WeightType type) {
    return type == WeightType::IQ1_S || type == WeightType::IQ1_M;
}

KVSCOPE_PORTABLE constexpr Codebooks makeCodebooks() {
    Codebooks codebooks{};
    for (int number = 0; number < weightTypeCount; ++number) {
        const auto type = static_cast<WeightType>(number);
        const CodebookEntries entries = codebookEntriesOf(type);
        const Codebook codebook = codebookOf(type);
        const int bits = 4 / codebook.entryWords;
        const int step = shiftsByAnEighth(type) ? 8 : 1;
        const int start = codebookZeroCode + (shiftsByAnEighth(type) ? 1 : 0);
        std::uint32_t* word = codebooks.words + codebook.firstWord;
        for (const char* digit = entries.digits; digit != nullptr && *digit != 0; word += codebook.entryWords) {
            int entry = 0;
            for (const char* end = digit + 4; digit < end; ++digit) {
                entry = entry * 16 + (*digit >= 'a' ? *digit - 'a' + 10 : *digit - '0');
            }
            for (int weight = 0; weight < 4 * codebook.entryWords; ++weight, entry >>= bits) {
                word[weight / 4] |= static_cast<std::uint32_t>(start + step * entries.levels[entry % (1 << bits)])
                                    << weight % 4 * 8;
            }
        }
    }
    return codebooks;
}

// `signs` has a byte of 1 for each code whose sign is set, and of 0 for the others. No byte carries into the next.
template <typename Word>
KVSCOPE_PORTABLE Word withSigns(WeightType type, Word codes, Word signs) {
    return shiftsByAnEighth(type) ? codes - 2 * signs : (codes ^ signs * 0xFF) + signs;
}

// A group's bits, gathered from its block but still as few as are stored. A GPU keeps them in this form.
struct CodebookBits {
    std::uint32_t pair[2];
    std::uint32_t single;
    std::uint32_t rest;  // at most 22 bits
};

template <typename Field>
std::uint32_t fieldOfBlock(const std::uint8_t* block, int offset) {
    Field field = 0;
    std::memcpy(&field, block + offset, sizeof(field));
    return field;
}

template <WeightType Type>
CodebookBits codebookBitsOf(const std::uint8_t* block, int group) {
    const auto word = [block](int offset) { return fieldOfBlock<std::uint32_t>(block, offset); };
    const auto half = [block](int offset) { return fieldOfBlock<std::uint16_t>(block, offset); };
    const auto byte = [block](int offset) { return fieldOfBlock<std::uint8_t>(block, offset); };
    const int one = 2 + 4 * group;  // where the group has one word after the factor
    const int two = 2 + 8 * group;
    switch (Type) {
    case WeightType::IQ1_S: return {{}, word(one), half(34 + 2 * group)};
    case WeightType::IQ1_M:
        return {{}, word(4 * group), half(32 + 2 * group) | (half(48 + group / 2 * 2) >> group % 2 * 6 & 63) << 16};
    case WeightType::IQ2_XXS: return {{word(two), word(two + 4)}, 0, 0};
    case WeightType::IQ2_XS: return {{word(two), word(two + 4)}, 0, byte(66 + group)};
    case WeightType::IQ2_S: return {{word(one), word(32 + one)}, 0, byte(74 + group) | byte(66 + group) << 8};
    case WeightType::IQ3_XXS: return {{word(two), word(two + 4)}, word(64 + one), 0};
    default:
        return {{word(two), word(two + 4)},
                word(72 + one),
                (byte(106 + group / 2) >> group % 2 * 4 & 15) | byte(66 + group) << 4};
    }
}

// The bits of a block's factor. IQ1_M keeps them in the top nibbles of the four words of 16 bits that have its scales.
template <WeightType Type>
std::uint16_t codebookFactorOf(const std::uint8_t* block) {
    const auto half = [block](int offset) { return fieldOfBlock<std::uint16_t>(block, offset); };
    return static_cast<std::uint16_t>(Type == WeightType::IQ1_M ? half(48) >> 12 | half(50) >> 12 << 4 |
                                                                      half(52) >> 12 << 8 | half(54) >> 12 << 12
                                                                : half(0));
}

struct CodebookGroup {
    // The place in Codebooks::words of one of the group's entries.
    KVSCOPE_PORTABLE std::uint32_t wordOf(const Codebook& codebook, int entry) const {
        const std::uint32_t low = (entry < 4 ? indices[0] : indices[1]) >> entry % 4 * 8 & 0xFF;
        const std::uint32_t high = highs >> entry * codebook.highStride & ((1U << codebook.highBits) - 1);
        return codebook.firstWord + (low | high << 8) * codebook.entryWords;
    }

    std::uint32_t indices[2];  // the low byte of each
    std::uint32_t highs;
    std::uint32_t signs;      // a bit for each weight
    std::uint32_t scales[2];  // each fits a byte
};

// Each byte has seven signs. The eighth is not stored, since it makes the number of minus signs even.
KVSCOPE_PORTABLE std::uint32_t withEighthSigns(std::uint32_t sevens) {
    std::uint32_t parities = sevens ^ sevens >> 4;
    parities ^= parities >> 2;
    parities ^= parities >> 1;
    return sevens | (parities & 0x01010101U) << 7;
}

KVSCOPE_PORTABLE CodebookGroup codebookGroupOf(WeightType type, const CodebookBits& bits) {
    const std::uint32_t first = bits.pair[0];
    const std::uint32_t second = bits.pair[1];
    const std::uint32_t rest = bits.rest;
    const auto odd = [](std::uint32_t scale, std::uint32_t mask) { return 2 * (scale & mask) + 1; };
    switch (type) {
    case WeightType::IQ1_S:
        return {{bits.single, 0}, rest, 0 - (rest >> 15 & 1), {odd(rest >> 12, 7), odd(rest >> 12, 7)}};
    case WeightType::IQ1_M: {  // each index has a nibble, of three high bits below a sign for all of its weights
        const std::uint32_t signs =
            (rest >> 3 & 1) | (rest << 1 & 1U << 8) | (rest << 5 & 1U << 16) | (rest << 9 & 1U << 24);
        return {{bits.single, 0}, rest, signs * 0xFF, {odd(rest >> 16, 7), odd(rest >> 19, 7)}};
    }
    case WeightType::IQ2_XS: {  // each entry has 16 bits, of a 9-bit index below seven signs
        const auto evenBytes = [](std::uint32_t word) { return (word & 0xFF) | (word >> 8 & 0xFF00); };
        const std::uint32_t highs = evenBytes(first >> 8) | evenBytes(second >> 8) << 16;
        return {{evenBytes(first) | evenBytes(second) << 16, 0},
                highs,
                withEighthSigns(highs >> 1 & 0x7F7F7F7FU),
                {odd(rest, 15), odd(rest >> 4, 15)}};
    }
    case WeightType::IQ2_S: return {{first, 0}, rest >> 8, second, {odd(rest, 15), odd(rest >> 4, 15)}};
    case WeightType::IQ3_S: return {{first, second}, rest >> 4, bits.single, {8 * odd(rest, 15), 8 * odd(rest, 15)}};
    default: {  // IQ2_XXS and IQ3_XXS end with a word of four times seven signs below a scale
        const std::uint32_t last = type == WeightType::IQ2_XXS ? second : bits.single;
        const std::uint32_t sevens =
            (last & 0x7F) | (last << 1 & 0x7F00) | (last << 2 & 0x7F0000) | (last << 3 & 0x7F000000);
        const std::uint32_t scale = odd(last >> 28, 15) * (type == WeightType::IQ2_XXS ? 1 : 2);
        return {{first, second}, 0, withEighthSigns(sevens), {scale, scale}};
    }
    }
}

}  // namespace kvscope
