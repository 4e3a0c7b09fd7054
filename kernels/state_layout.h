// How a recurrent layer finds its state, and the guards on the way there. Both back ends use these.
//
// The state of all recurrent layers lies in a *slot*, which is a page of a cache group of its own. Entry b of that
// group's page table, if it is set, holds the state after the sequence's latest token in block b. A step never writes
// the slot that it starts from, so a failed step leaves the state as it was.
#pragma once

#include "cache_layout.h"

namespace kvscope {

// One operation's part of a state slot: a tag, and then fp32 values in an order that is the back end's own.
struct LayerState {
    const PageEntry* slots = nullptr;  // [slotCount]
    std::int32_t slotCount = 0;
    std::int32_t group = 0;
    std::int64_t offsetBytes = 0;  // of the part within a slot
    std::int32_t layer = 0;
};

inline constexpr std::int64_t stateTagBytes = 64;  // a SlotTag, padded so that the values stay aligned

KVSCOPE_PORTABLE constexpr std::int64_t statePartBytes(std::int64_t floats) {
    return stateTagBytes + (floats * 4 + 63) / 64 * 64;
}

struct StatePart {
    SlotTag* tag = nullptr;
    float* values = nullptr;  // null if there is no part to read or write
    std::uint32_t generation = 0;

    // Whoever writes the values after `token` also calls this, from one thread.
    KVSCOPE_PORTABLE void markWrittenBy(const StepToken& token) const { *tag = {token.position, generation}; }
};

KVSCOPE_PORTABLE StatePart findStatePart(const LayerState& state, PageReference slot, FaultSite& fault) {
    const bool within = slot.page >= 0 && slot.page < state.slotCount;
    if (!within || state.slots[slot.page].address == nullptr || state.slots[slot.page].generation != slot.generation) {
        fault.kind = FaultKind::StaleState;
        fault.index = slot.page;
        fault.limit = within ? noValue : state.slotCount;
        return {};
    }
    std::byte* part = state.slots[slot.page].address + state.offsetBytes;
    return {reinterpret_cast<SlotTag*>(part), reinterpret_cast<float*>(part + stateTagBytes), slot.generation};
}

// Returns the state before `first`, which is the sequence's first token in this step. Without values, the state is all
// zeros: either the text starts here, or a guard has failed, and then `fault` has its kind, index and limit.
KVSCOPE_PORTABLE StatePart findStateBefore(const LayerState& state, const StepSequence& sequence,
                                           const StepToken& first, FaultSite& fault) {
    if (first.slot == 0) {
        return {};
    }
    const bool isSet = sequence.state.page != noValue;
    const StatePart part = isSet ? findStatePart(state, sequence.state, fault) : StatePart{};
    if (isSet && part.values == nullptr) {
        return {};
    }
    const bool written = isSet && part.tag->generation == part.generation;
    if (written && part.tag->position == first.slot - 1) {
        return part;
    }
    fault.kind = written ? FaultKind::PositionMismatch : FaultKind::CacheNotFilled;
    fault.index = written ? part.tag->position : first.slot - 1;
    fault.limit = written ? first.slot - 1 : noValue;
    return {};
}

// Returns where the state after `token` is to be kept. That is somewhere for the sequence's last token in the step, and
// for the last token of a block that has a checkpoint. If a guard fails, `fault` gets its kind, index and limit.
KVSCOPE_PORTABLE StatePart findStateAfter(const LayerState& state, const StepSequence& sequence, const StepToken& token,
                                          bool isLast, FaultSite& fault) {
    if (!isLast && token.slot % pageTokens != pageTokens - 1) {
        return {};
    }
    const bool within = token.slot >= 0 && token.slot < sequence.slotLimit;
    const PageReference slot =
        within ? sequence.tables[state.group * sequence.tableBlocks + token.slot / pageTokens] : PageReference{};
    if (slot.page != noValue) {
        return findStatePart(state, slot, fault);
    }
    if (isLast) {
        fault.kind = FaultKind::CacheOverflow;
        fault.index = token.slot;
        fault.limit = within ? token.slot / pageTokens * pageTokens : sequence.slotLimit;
    }
    return {};
}

}  // namespace kvscope
