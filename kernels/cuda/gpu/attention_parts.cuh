// What the attention of decoding and of prompts share: the slots that a token sees, their splits, and the results,
// which go straight to the output or into a part for each split that mergeSplits then adds up.
#pragma once

#include "cache.cuh"

#include <cfloat>

namespace kvscope::gpu {

// Empty if last < first.
struct SlotRange {
    int first = 0;
    int last = noValue;
};

inline __device__ bool includes(SlotRange slots, int slot) {
    return slot >= slots.first && slot <= slots.last;
}

inline __device__ SlotRange findVisibleSlots(const AttendArguments& attend, const StepToken& token) {
    // The cache write has reported a slot past the limit, and a wild one must not start a walk of 2^31.
    return {firstVisibleSlot(attend.cache, token.slot),
            lesser(token.slot, attend.step.sequences[token.sequence].slotLimit - 1)};
}

inline __device__ const float* queryOf(const AttendArguments& attend, int token, int head) {
    const std::int64_t firstHead = std::int64_t{token} * projectedHeads(attend.cache, attend.heads);
    return rowOf(attend.qkv, firstHead + head, attend.cache.headDim);
}

// The page of `slot`, with no tags if a guard fails.
inline __device__ LayerPage findFilledPage(const LayerCache& cache, const StepSequence& sequence, int slot,
                                           FaultSite& refusal) {
    const LayerPage page = findPage(cache, sequence, slot, refusal);
    return page.tags != nullptr && checkTag(page, slot, refusal) ? page : LayerPage{};
}

// How the pages of some slots are dealt to the splits, in whole multiples of `turnPages`.
class DealtPages {
public:
    __device__ DealtPages(SlotRange slots, int splits, int turnPages)
        : firstPage_(slots.first / pageTokens), pages_(greater(slots.last / pageTokens - firstPage_ + 1, 1)),
          splitPages_(divideRoundingUp(pages_, splits * turnPages) * turnPages) {}

    __device__ int usedSplits() const { return divideRoundingUp(pages_, splitPages_); }  // at least 1
    __device__ int firstOf(int split) const { return firstPage_ + split * splitPages_; }
    __device__ int endOf(int split) const { return firstPage_ + lesser((split + 1) * splitPages_, pages_); }

private:
    int firstPage_;
    int pages_;
    int splitPages_;
};

inline __device__ AttentionPart emptyPart() {
    return {-FLT_MAX, 0, {INT32_MAX, noValue}};
}

inline __device__ int firstPartOf(const SplitAttentionArguments& arguments, int token, int head) {
    return ((token - arguments.firstToken) * arguments.attend.heads + head) * arguments.splits;
}

// Where a head's mixed values belong, and what they must be multiplied by.
struct HeadTarget {
    float* values = nullptr;
    float factor = 1;
};

// Of the threads that share a head, the one with `leads` also notes what the head attended to.
inline __device__ HeadTarget finishHead(const AttendArguments& attend, int token, int head, const AttentionPart& whole,
                                        bool leads) {
    if (const Step& step = attend.step; leads && head == 0) {
        const int sequence = step.tokens[token].sequence;
        if (token == step.sequences[sequence].firstToken + step.sequences[sequence].tokenCount - 1) {
            rowOf(step.attended, sequence, step.layerCount)[attend.cache.layer] =
                whole.range.last == noValue ? AttendedRange{} : whole.range;
        }
    }
    // A sink far above every score makes this infinite, and the result zero.
    const float sink = attend.sinks.data != nullptr ? expf(attend.sinks.of(token)[head] - whole.maximum) : 0;
    // Testing for equality lets a NaN through to the guard after the next projection.
    return {rowOf(attend.output, std::int64_t{token} * attend.heads + head, attend.cache.headDim),
            whole.sum == 0 ? 0 : 1 / (whole.sum + sink)};
}

// The same for the split in z, which may be the only one.
inline __device__ HeadTarget finishSplit(const SplitAttentionArguments& arguments, int token, int head,
                                         const AttentionPart& part, bool leads) {
    if (arguments.splits == 1) {
        return finishHead(arguments.attend, token, head, part, leads);
    }
    const int index = firstPartOf(arguments, token, head) + blockZ();
    if (leads) {
        arguments.parts[index] = part;
    }
    return {rowOf(arguments.partValues, index, arguments.attend.cache.headDim)};
}

// One element of one head, summed over parts that each have a maximum of their own.
struct MergedElement {
    AttentionPart part;
    float value = 0;
};

inline __device__ void absorb(MergedElement& merged, const MergedElement& other) {
    const float maximum = fmaxf(merged.part.maximum, other.part.maximum);
    const float own = expf(merged.part.maximum - maximum);
    const float others = expf(other.part.maximum - maximum);
    const AttendedRange range{lesser(merged.part.range.first, other.part.range.first),
                              greater(merged.part.range.last, other.part.range.last)};
    merged = {{maximum, merged.part.sum * own + other.part.sum * others, range},
              merged.value * own + other.value * others};
}

struct MergeShared {
    MergedElement elements[blockThreads];
};

// The threads of one element take its parts in turn, so that hundreds of splits cost few waits for memory.
inline __device__ void mergeSplits(const SplitAttentionArguments& arguments) {
    const AttendArguments& attend = arguments.attend;
    const int headDim = attend.cache.headDim;
    const int token = arguments.firstToken + blockX();
    const int elements = mergedBlockElements(arguments.splits);
    const int element = blockZ() * elements + threadInBlock() % elements;
    const int firstPart = firstPartOf(arguments, token, blockY());
    const int parts =
        arguments.tiled ? arguments.splits
                        : DealtPages(findVisibleSlots(attend, attend.step.tokens[token]), arguments.splits, blockWarps)
                              .usedSplits();
    MergedElement merged{emptyPart()};
    if (element < headDim) {
        forEachLoaded<8>(
            firstPart + threadInBlock() / elements, firstPart + parts, blockThreads / elements,
            [&](int part) {
                return MergedElement{arguments.parts[part], rowOf(arguments.partValues, part, headDim)[element]};
            },
            [&](int, const MergedElement& other) { absorb(merged, other); });
    }
    auto& shared = sharedMemory<MergeShared>();
    shared.elements[threadInBlock()] = merged;
    __syncthreads();
    if (threadInBlock() < elements && element < headDim) {
        for (int thread = threadInBlock() + elements; thread < blockThreads; thread += elements) {
            absorb(merged, shared.elements[thread]);
        }
        const HeadTarget target = finishHead(attend, token, blockY(), merged.part, element == 0);
        target.values[element] = merged.value * target.factor;
    }
}

}  // namespace kvscope::gpu
