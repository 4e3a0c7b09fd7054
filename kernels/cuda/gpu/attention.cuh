// The attention of decoding, with an online softmax, so that no row of scores is ever held whole.
//
// A block serves one token, up to four query heads of one KV head, and one split of the context. Its warps take the
// split's pages in turn, each with a running softmax of its own, and merge them at the end. A warp's registers
// hold the mixed values of 256 elements, so a wider head has a block for each slice of that size.
#pragma once

#include "attention_parts.cuh"

namespace kvscope::gpu {

struct AttentionShared {
    float queries[attentionBlockHeads][maxHeadDim];  // scaled, and padded with zeros
    float weights[blockWarps][pageTokens][attentionBlockHeads];
    const std::uint16_t* values[blockWarps][pageTokens];  // the KV head's in that slot's page; null skips the slot
    float mixed[attentionBlockHeads][blockThreads][runElements];
    float sums[attentionBlockHeads][blockThreads];
    float maxima[attentionBlockHeads][blockWarps];
    AttendedRange range;
};

inline constexpr int cacheLoadDepth = 8;  // a page of heads of 128 waits for memory once for keys, once for values

// One lane's part of a warp's running softmax: one run of the values, over every slotStride-th slot.
struct RunningSoftmax {
    float maxima[attentionBlockHeads] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
    float sums[attentionBlockHeads] = {};
    float mixed[attentionBlockHeads][runElements] = {};
};

// The query heads that a block serves, and its slice of them.
struct BlockHeads {
    int kvHead = 0;
    int first = 0;
    int count = 0;
    int firstElement = 0;
};

inline __device__ BlockHeads findBlockHeads(const AttendArguments& attend) {
    const int slices = divideRoundingUp(attend.cache.headDim, attentionSliceElements);
    const int groupHeads = attend.heads / attend.cache.kvHeads;
    const int groupBlocks = divideRoundingUp(groupHeads, attentionBlockHeads);
    const int kvHead = blockY() / slices / groupBlocks;
    const int firstInGroup = blockY() / slices % groupBlocks * attentionBlockHeads;
    return {kvHead, kvHead * groupHeads + firstInGroup, lesser(groupHeads - firstInGroup, attentionBlockHeads),
            blockY() % slices * attentionSliceElements};
}

// The lanes that share one slot's values: the runs of a slice, rounded up to a power of two.
inline __device__ int lanesPerValue(int headDim) {
    static_assert(attentionSliceElements == warpLanes * runElements);
    int lanes = 1;
    while (lanes * runElements < lesser(headDim, attentionSliceElements)) {
        lanes *= 2;
    }
    return lanes;
}

// Two lanes, 16 apart, share a slot and take its key's runs in turn.
inline __device__ void scoreKey(const AttentionShared& shared, const std::uint16_t* keys, int headDim,
                                float (&scores)[attentionBlockHeads]) {
    const int slotInPage = laneInWarp() % pageTokens;
    const auto addRun = [&](int run, const float(&key)[runElements]) {
        const int element = run * runElements;
        KVSCOPE_UNROLL
        for (int head = 0; head < attentionBlockHeads; ++head) {
            float query[runElements];
            loadFloats(&shared.queries[head][element], query);
            KVSCOPE_UNROLL
            for (int i = 0; i < runElements; ++i) {
                scores[head] += query[i] * key[i];
            }
        }
    };
    const int wholeRuns = headDim / runElements;
    float key[runElements];
    forEachLoaded<cacheLoadDepth>(
        laneInWarp() / pageTokens, wholeRuns, 2,
        [&](int run) { return loadVector<uint4>(keys + runOffset(CacheSide::Keys, headDim, slotInPage, run)); },
        [&](int run, uint4 packed) {
            VectorFormat<WeightType::F16>::unpack(packed, key);
            addRun(run, key);
        });
    if (headDim % runElements != 0 && laneInWarp() < pageTokens) {
        loadShortRun(keys + runOffset(CacheSide::Keys, headDim, slotInPage, wholeRuns), headDim, key);
        addRun(wholeRuns, key);
    }
}

// Adds up the parts that a slot's two lanes hold, and caps the sums.
inline __device__ void finishScores(float softCap, float (&scores)[attentionBlockHeads]) {
    KVSCOPE_UNROLL
    for (float& score : scores) {
        score = softCapped(score + __shfl_xor_sync(allLanes, score, pageTokens), softCap);
    }
}

inline __device__ void addDistanceBias(const DistanceBias& bias, int token, const BlockHeads& heads, int distance,
                                       float (&scores)[attentionBlockHeads]) {
    const float* queries = rowOf(bias.queries.of(token), heads.first, bias.rank);
    KVSCOPE_UNROLL_BY_4
    for (int rank = 0; rank < (distance < bias.extent ? bias.rank : 0); ++rank) {
        const float key = rowOf(bias.keys, rank, bias.extent)[distance];
        KVSCOPE_UNROLL
        for (int head = 0; head < attentionBlockHeads; ++head) {
            scores[head] += head < heads.count ? rowOf(queries, head, bias.rank)[rank] * key : 0;
        }
    }
}

// Turns a page's scores into weights in shared memory, and rescales the running sums to the new maximum.
inline __device__ void weighScores(AttentionShared& shared, const float (&scores)[attentionBlockHeads], bool usable,
                                   RunningSoftmax& softmax) {
    KVSCOPE_UNROLL
    for (int head = 0; head < attentionBlockHeads; ++head) {
        const float score = scores[head];
        const float maximum = fmaxf(softmax.maxima[head], warpMax(usable ? score : -FLT_MAX, pageTokens));
        const float rescale = expf(softmax.maxima[head] - maximum);
        softmax.maxima[head] = maximum;
        softmax.sums[head] *= rescale;
        KVSCOPE_UNROLL
        for (float& mixed : softmax.mixed[head]) {
            mixed *= rescale;
        }
        if (usable && laneInWarp() < pageTokens) {
            shared.weights[warpInBlock()][laneInWarp()][head] = expf(score - maximum);
        }
    }
}

inline __device__ void mixValues(const AttentionShared& shared, int headDim, int firstElement,
                                 RunningSoftmax& softmax) {
    const int lanes = lanesPerValue(headDim);
    const int run = firstElement / runElements + laneInWarp() % lanes;
    const auto& sources = shared.values[warpInBlock()];
    const auto sourceOf = [&](int slot) { return sources[slot] + runOffset(CacheSide::Values, headDim, slot, run); };
    float value[runElements];
    const auto addValue = [&](int slot) {
        float weights[attentionBlockHeads];
        loadFloats(shared.weights[warpInBlock()][slot], weights);
        KVSCOPE_UNROLL
        for (int head = 0; head < attentionBlockHeads; ++head) {
            softmax.sums[head] += weights[head];
            KVSCOPE_UNROLL
            for (int element = 0; element < runElements; ++element) {
                softmax.mixed[head][element] += weights[head] * value[element];
            }
        }
    };
    if (run < headDim / runElements) {
        forEachLoaded<cacheLoadDepth>(
            laneInWarp() / lanes, pageTokens, warpLanes / lanes,
            [&](int slot) { return sources[slot] != nullptr ? loadVector<uint4>(sourceOf(slot)) : uint4{}; },
            [&](int slot, uint4 packed) {
                if (sources[slot] != nullptr) {
                    VectorFormat<WeightType::F16>::unpack(packed, value);
                    addValue(slot);
                }
            });
    } else if (run * runElements < headDim) {
        for (int slot = laneInWarp() / lanes; slot < pageTokens; slot += warpLanes / lanes) {
            if (sources[slot] != nullptr) {
                loadShortRun(sourceOf(slot), headDim, value);
                addValue(slot);
            }
        }
    }
}

// Runs this warp's pages of the block's split, and leaves its running softmax in shared memory.
inline __device__ void attendToPages(AttentionShared& shared, const AttendArguments& attend, int token,
                                     SlotRange visible, const DealtPages& pages, const BlockHeads& heads) {
    const LayerCache& cache = attend.cache;
    const StepSequence& sequence = attend.step.sequences[attend.step.tokens[token].sequence];
    const int endPage = pages.endOf(blockZ());
    RunningSoftmax softmax;
    ThreadFaults faults;
    AttendedRange range;
    for (int pageIndex = pages.firstOf(blockZ()) + warpInBlock(); pageIndex < endPage; pageIndex += blockWarps) {
        const int slot = pageIndex * pageTokens + laneInWarp() % pageTokens;
        const std::uint16_t* values = nullptr;
        float scores[attentionBlockHeads] = {};
        if (includes(visible, slot)) {
            FaultSite refusal{FaultKind::None, Operation::Attention};
            if (const LayerPage page = findFilledPage(cache, sequence, slot, refusal); page.tags != nullptr) {
                scoreKey(shared, headOf(page, CacheSide::Keys, heads.kvHead, cache.headDim), cache.headDim, scores);
                values = headOf(page, CacheSide::Values, heads.kvHead, cache.headDim);
                range = {range.first == noValue ? slot : range.first, slot};
            } else if (blockY() == 0 && laneInWarp() < pageTokens) {  // every head meets the same guards
                faults.note(refusal.kind, refusal.index, refusal.limit);
            }
        }
        finishScores(attend.softCap, scores);
        if (attend.distanceBias.queries.data != nullptr && values != nullptr) {
            addDistanceBias(attend.distanceBias, token, heads, attend.step.tokens[token].slot - slot, scores);
        }
        weighScores(shared, scores, values != nullptr, softmax);
        if (laneInWarp() < pageTokens) {
            shared.values[warpInBlock()][laneInWarp()] = values;
        }
        __syncwarp();
        mixValues(shared, cache.headDim, heads.firstElement, softmax);
        __syncwarp();
    }

    KVSCOPE_UNROLL
    for (int head = 0; head < attentionBlockHeads; ++head) {
        KVSCOPE_UNROLL
        for (int element = 0; element < runElements; ++element) {
            shared.mixed[head][threadInBlock()][element] = softmax.mixed[head][element];
        }
        shared.sums[head][threadInBlock()] = softmax.sums[head];
        if (laneInWarp() == 0) {
            shared.maxima[head][warpInBlock()] = softmax.maxima[head];
        }
    }
    if (range.last != noValue) {
        atomicMin(&shared.range.first, range.first);
        atomicMax(&shared.range.last, range.last);
    }
    faults.report(KernelId::attendSplit, attend.step, token, Operation::Attention, cache.layer);
}

// `element` counts from the start of the slice.
inline __device__ MergedElement mergeWarps(const AttentionShared& shared, int headDim, int head, int element) {
    MergedElement merged{{-FLT_MAX, 0, shared.range}};
    for (const float maximum : shared.maxima[head]) {
        merged.part.maximum = fmaxf(merged.part.maximum, maximum);
    }
    const int lanes = lanesPerValue(headDim);
    for (int warp = 0; warp < blockWarps; ++warp) {
        const float rescale = expf(shared.maxima[head][warp] - merged.part.maximum);
        for (int lane = element / runElements; lane < warpLanes; lane += lanes) {
            merged.part.sum += shared.sums[head][warp * warpLanes + lane] * rescale;
            merged.value += shared.mixed[head][warp * warpLanes + lane][element % runElements] * rescale;
        }
    }
    return merged;
}

inline __device__ void attendSplit(const SplitAttentionArguments& arguments) {
    const AttendArguments& attend = arguments.attend;
    const int token = arguments.firstToken + blockX();
    const SlotRange visible = findVisibleSlots(attend, attend.step.tokens[token]);
    const DealtPages pages(visible, arguments.splits, blockWarps);
    if (blockZ() >= pages.usedSplits()) {
        return;
    }
    const int headDim = attend.cache.headDim;
    const BlockHeads heads = findBlockHeads(attend);

    auto& shared = sharedMemory<AttentionShared>();
    const int paddedDim = divideRoundingUp(headDim, runElements) * runElements;
    for (int element = threadInBlock(); element < paddedDim; element += blockThreads) {
        KVSCOPE_UNROLL
        for (int head = 0; head < attentionBlockHeads; ++head) {
            shared.queries[head][element] = head < heads.count && element < headDim
                                                ? queryOf(attend, token, heads.first + head)[element] * attend.scale
                                                : 0;
        }
    }
    if (threadInBlock() == 0) {
        shared.range = emptyPart().range;
    }
    __syncthreads();
    attendToPages(shared, attend, token, visible, pages, heads);
    __syncthreads();

    const int elements = lesser(headDim - heads.firstElement, attentionSliceElements);
    for (int index = threadInBlock(); index < heads.count * elements; index += blockThreads) {
        const int head = heads.first + index / elements;
        const int element = heads.firstElement + index % elements;
        const MergedElement merged = mergeWarps(shared, headDim, index / elements, index % elements);
        const HeadTarget target = finishSplit(arguments, token, head, merged.part, element == 0);
        target.values[element] = merged.value * target.factor;
    }
}

}  // namespace kvscope::gpu
