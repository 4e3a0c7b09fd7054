// The queries that one block of a prompt's attention serves, the slots that they see, and their failed guards.
//
// A sequence's queries of one KV head are its rows, token after token, and a tile is a run of them.
#pragma once

#include "attention_parts.cuh"

namespace kvscope::gpu {

// A block's rows.
class QueryTile {
public:
    // Every sequence starts a tile, at a place that follows from its first token alone. Some places stay empty.
    __device__ QueryTile(const SplitAttentionArguments& arguments, int tileRows)
        : groupHeads_(arguments.attend.heads / arguments.attend.cache.kvHeads) {
        const Step& step = arguments.attend.step;
        const int endToken = arguments.firstToken + arguments.tokenCount;
        const int firstSequence = step.tokens[arguments.firstToken].sequence;
        const auto firstTokenOf = [&](int index) {
            return greater(step.sequences[index].firstToken, arguments.firstToken);
        };
        const auto placeOf = [&](int index) {
            return (firstTokenOf(index) - arguments.firstToken) * groupHeads_ / tileRows + index - firstSequence;
        };
        int found = firstSequence;
        for (int highest = step.tokens[endToken - 1].sequence; found < highest;) {
            const int middle = (found + highest + 1) / 2;
            if (placeOf(middle) <= blockX()) {
                found = middle;
            } else {
                highest = middle - 1;
            }
        }
        sequence_ = &step.sequences[found];
        firstRow_ = firstTokenOf(found) * groupHeads_ + (blockX() - placeOf(found)) * tileRows;
        const int endRow = lesser(sequence_->firstToken + sequence_->tokenCount, endToken) * groupHeads_;
        rows_ = lesser(endRow - firstRow_, tileRows);
    }

    __device__ const StepSequence& sequence() const { return *sequence_; }
    __device__ int rows() const { return rows_; }  // not positive in an empty place
    __device__ int tokenOf(int row) const { return (firstRow_ + row) / groupHeads_; }
    __device__ int headOf(int row) const { return blockY() * groupHeads_ + (firstRow_ + row) % groupHeads_; }

private:
    int groupHeads_;
    const StepSequence* sequence_;
    int firstRow_;
    int rows_;
};

// Fills `visible` for each row, and returns a range that covers them all. Every thread of the block must call it.
template <int TileRows>
__device__ SlotRange findTileSlots(const AttendArguments& attend, const QueryTile& tile,
                                   SlotRange (&visible)[TileRows]) {
    if (const int row = threadInBlock(); row < TileRows) {
        visible[row] =
            row < tile.rows() ? findVisibleSlots(attend, attend.step.tokens[tile.tokenOf(row)]) : SlotRange{};
    }
    __syncthreads();
    SlotRange all{INT32_MAX, noValue};
    for (const SlotRange& slots : visible) {
        if (slots.first <= slots.last) {
            all = {lesser(all.first, slots.first), greater(all.last, slots.last)};
        }
    }
    return all.last == noValue ? SlotRange{} : all;
}

// The slots whose guards one thread checks.
struct ThreadSlots {
    int first = 0;
    int end = 0;
    int stride = 1;
};

// Checks a thread's slots again for one row, and reports those that fail. A kernel calls this only once it has seen a
// guard fail, so a sound step keeps no faults in its registers.
inline __device__ void reportRefusals(KernelId kernel, const AttendArguments& attend, const QueryTile& tile, int row,
                                      SlotRange visible, ThreadSlots slots) {
    if (row >= tile.rows() || tile.headOf(row) != 0) {  // every head meets the same guards
        return;
    }
    ThreadFaults faults;
    for (int slot = slots.first; slot < slots.end; slot += slots.stride) {
        FaultSite refusal{FaultKind::None, Operation::Attention};
        if (includes(visible, slot) && findFilledPage(attend.cache, tile.sequence(), slot, refusal).tags == nullptr) {
            faults.note(refusal.kind, refusal.index, refusal.limit);
        }
    }
    faults.report(kernel, attend.step, tile.tokenOf(row), Operation::Attention, attend.cache.layer);
}

}  // namespace kvscope::gpu
