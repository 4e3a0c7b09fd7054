// The arithmetic of attention: a few queries over one block of the context, and the merging of blocks.
//
// Blocks start at fixed absolute positions, and a query's sums keep one order whichever queries are beside it.
#pragma once

#include "arguments.h"

#include <span>

namespace kvscope {

inline constexpr int attentionBlockPages = 8;
inline constexpr int attentionBlockSlots = attentionBlockPages * pageTokens;
inline constexpr int mostTileQueries = 6;  // two vectors of sums for each leave AVX2 just enough registers

// One key head's share of a page.
struct VisiblePage {
    const std::uint16_t* keys = nullptr;    // [headDim, pageTokens]
    const std::uint16_t* values = nullptr;  // [pageTokens, headDim]
    int firstSlot = 0;
    std::uint32_t soundSlots = 0;  // a bit for each that passed its guard
};

struct AttentionQuery {
    const float* elements = nullptr;  // [headDim]
    int firstSlot = 0;                // it sees these and those between
    int lastSlot = -1;
    const float* biasElements = nullptr;  // [rank], if there is a DistanceBias
    int ownSlot = 0;                      // from which that measures distances
};

// A query's attention to some of its slots, before the division by `total`. With no slots, the rest means nothing.
struct alignas(64) PartialAttention {
    float mixed[maxHeadDim];  // the sum of exp(score - largest) * value
    float largest;
    float total;  // of exp(score - largest)
    int slots;
};

// `pages` lie in one block, in ascending order. Writes a result for each of up to mostTileQueries queries.
void attendBlock(const AttendArguments& arguments, std::span<const VisiblePage> pages,
                 std::span<const AttentionQuery> queries, PartialAttention* results);

// Adds the next block to those before it.
void mergeAttention(const PartialAttention& block, int headDim, PartialAttention& sum);

}  // namespace kvscope
