// How a layer finds its keys and values, and the guards on the way there. Both back ends use these.
#pragma once

#include "step.h"

#include <cstddef>

namespace kvscope {

inline constexpr int pageTokens = 16;

// Written with a slot's key and value, and checked whenever they are read.
struct SlotTag {
    std::int32_t position = 0;
    std::uint32_t generation = 0;  // the page's; a new slab is zeroed, and generations start at 1
};

// An entry of a cache group's page directory.
struct PageEntry {
    std::byte* address = nullptr;  // null until the page's slab exists
    std::uint32_t generation = 0;  // advances when the page is freed

    bool operator==(const PageEntry&) const = default;
};

// Layers with the same window form a group. They share page tables, and a page holds a part for each of them.
struct LayerCache {
    const PageEntry* pages = nullptr;  // [pageCount]
    std::int32_t pageCount = 0;
    std::int32_t group = 0;
    std::int64_t offsetBytes = 0;  // of this layer's part within a page
    std::int32_t layer = 0;
    std::int32_t windowTokens = 0;  // a token sees itself and windowTokens - 1 before it; 0 sees all
    std::int32_t kvHeads = 0;
    std::int32_t headDim = 0;
    bool isBorrowed = false;  // the part is an earlier layer's, which this layer only reads
};

// The heads in a token's row of queries, keys and values. A layer that borrows its cache has only queries.
KVSCOPE_PORTABLE std::int32_t projectedHeads(const LayerCache& cache, std::int32_t queryHeads) {
    return queryHeads + (cache.isBorrowed ? 0 : 2 * cache.kvHeads);
}

// A layer's part is pageTokens tags, then fp16 keys, then fp16 values, kvHeads * headDim * pageTokens of each, in an
// order that is the back end's own. Its size is a multiple of 64 bytes, and so is its address.
inline constexpr std::int64_t pageTagBytes = pageTokens * sizeof(SlotTag);

KVSCOPE_PORTABLE std::int64_t layerPageBytes(std::int32_t kvHeads, std::int32_t headDim) {
    return pageTagBytes + std::int64_t{2} * kvHeads * headDim * pageTokens * 2;
}

KVSCOPE_PORTABLE std::int32_t firstVisibleSlot(const LayerCache& cache, std::int32_t slot) {
    return cache.windowTokens > 0 && slot >= cache.windowTokens ? slot - cache.windowTokens + 1 : 0;
}

struct LayerPage {
    SlotTag* tags = nullptr;  // null if a guard failed
    std::uint16_t* keys = nullptr;
    std::uint16_t* values = nullptr;
    std::uint32_t generation = 0;
};

// The page that holds `slot`. If a guard fails, `fault`, whose operation is set, gets its kind, index and limit.
KVSCOPE_PORTABLE LayerPage findPage(const LayerCache& cache, const StepSequence& sequence, std::int32_t slot,
                                    FaultSite& fault) {
    const auto refuse = [&fault](FaultKind kind, std::int32_t index, std::int32_t limit) {
        fault.kind = kind;
        fault.index = index;
        fault.limit = limit;
        return LayerPage{};
    };
    if (slot < 0 || slot >= sequence.slotLimit) {
        return refuse(FaultKind::CacheOverflow, slot, sequence.slotLimit);
    }
    const PageReference reference = sequence.tables[cache.group * sequence.tableBlocks + slot / pageTokens];
    if (reference.page == noValue) {
        return fault.operation == Operation::CacheWrite
                   ? refuse(FaultKind::CacheOverflow, slot, slot / pageTokens * pageTokens)
                   : refuse(FaultKind::CacheNotFilled, slot, noValue);
    }
    if (reference.page < 0 || reference.page >= cache.pageCount) {
        return refuse(FaultKind::StalePage, reference.page, cache.pageCount);
    }
    const PageEntry entry = cache.pages[reference.page];
    if (entry.address == nullptr || entry.generation != reference.generation) {
        return refuse(FaultKind::StalePage, reference.page, noValue);
    }
    std::byte* part = entry.address + cache.offsetBytes;
    auto* keys = reinterpret_cast<std::uint16_t*>(part + pageTagBytes);
    return {reinterpret_cast<SlotTag*>(part), keys, keys + std::int64_t{cache.kvHeads} * cache.headDim * pageTokens,
            entry.generation};
}

// Whether `slot` was written since its page was handed out, and by the token of that position.
KVSCOPE_PORTABLE bool checkTag(const LayerPage& page, std::int32_t slot, FaultSite& fault) {
    const SlotTag tag = page.tags[slot % pageTokens];
    if (tag.generation == page.generation && tag.position == slot) {
        return true;
    }
    const bool written = tag.generation == page.generation;
    fault.kind = written ? FaultKind::PositionMismatch : FaultKind::CacheNotFilled;
    fault.index = written ? tag.position : slot;
    fault.limit = written ? slot : noValue;
    return false;
}

}  // namespace kvscope
