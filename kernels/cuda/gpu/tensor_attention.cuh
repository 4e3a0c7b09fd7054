// The attention of prompts on tensor cores: fp16 factors, as the cache holds them, and an online softmax in fp32.
//
// A block takes a tile of 64 rows over one split of the context, and each warp keeps 16 rows and their results in its
// registers. The context passes in three steps that overlap. The threads check the guards of 128 slots, one each. The
// keys and values of a stage of those slots are copied into shared memory. The stage before that is multiplied.
#pragma once

#include "query_tile.cuh"
#include "tensor_cores.cuh"

namespace kvscope::gpu {

inline constexpr int warpQueries = tensorAttentionRows / blockWarps;
inline constexpr int checkedSlots = blockThreads;
inline constexpr float log2OfE = 1.4426950408889634F;  // scores are kept as exponents of 2

// Weights are at most 1, and are multiplied by this before they become fp16. Otherwise the many tiny weights of a long
// context would round to zero.
inline constexpr float weightGain = 0x1p15F;

// What the guards found for checkedSlots slots in a row.
struct CheckedSlots {
    const std::uint16_t* keys[checkedSlots];  // the KV head's in that slot's page; null if the slot is not to be read
    std::uint32_t readable[blockWarps];       // the same, as a bit for each slot
};

// A slot that is not read, and whatever lies past the head's end, holds zeros.
template <int HeadDim>
struct CacheStage {
    static constexpr int slots = HeadDim <= 128 ? 2 * pageTokens : pageTokens;
    static constexpr int runs = HeadDim / runElements;
    static constexpr int slotThreads = blockThreads / slots;  // they copy a slot's runs in turn

    uint4 keys[runs][slots];
    uint4 values[runs][slots + 8 / slotThreads];  // the padding spreads the copies of one slot over the banks
};

// What one thread's guards have found so far.
struct GuardResults {
    AttendedRange attended;  // by the tile's last token, the only one that can end its sequence
    bool refused;
};

template <int HeadDim>
struct TensorAttentionShared {
    CacheStage<HeadDim> stages[2];
    CheckedSlots checked[2];
    SlotRange visible[tensorAttentionRows];
    GuardResults guards[blockThreads];  // here, since the registers are all taken
};

// `keys` has an entry for each slot of the stage. Neighbouring threads read neighbouring bytes of a page, so they take
// neighbouring slots of the keys, and neighbouring runs of the values.
template <int HeadDim>
__device__ void startStage(const LayerCache& cache, const std::uint16_t* const* keys, CacheStage<HeadDim>& stage) {
    using Stage = CacheStage<HeadDim>;
    const int headRuns = cache.headDim / runElements;
    const int keysToValues = cache.kvHeads * cache.headDim * pageTokens;
    const auto start = [&](CacheSide side, int slot, int firstRun, auto& destination) {
        const bool readable = keys[slot] != nullptr;
        const std::uint16_t* source = (readable ? keys[slot] : reinterpret_cast<const std::uint16_t*>(cache.pages)) +
                                      wholeRunOffset(side, headRuns, slot % pageTokens, firstRun) +
                                      (side == CacheSide::Values ? keysToValues : 0);
        const int presentRuns = readable ? headRuns - firstRun : 0;
        KVSCOPE_UNROLL
        for (int ahead = 0; ahead < Stage::runs; ahead += Stage::slotThreads) {
            startCopy(&destination[firstRun + ahead][slot], source + wholeRunOffset(side, headRuns, 0, ahead),
                      ahead < presentRuns);
        }
    };
    start(CacheSide::Keys, threadInBlock() % Stage::slots, threadInBlock() / Stage::slots, stage.keys);
    start(CacheSide::Values, threadInBlock() / Stage::slotThreads, threadInBlock() % Stage::slotThreads, stage.values);
}

// A bit for each of the 32 slots from `firstSlot` on that lies in `slots`.
inline __device__ std::uint32_t bitsOf(SlotRange slots, int firstSlot) {
    if (slots.last < firstSlot || slots.first - firstSlot >= 32) {
        return 0;
    }
    return allLanes << greater(slots.first - firstSlot, 0) & allLanes >> (31 - lesser(slots.last - firstSlot, 31));
}

// One lane's share of its warp's rows. It has elements of two rows, 8 apart, which are called its halves here.
template <int HeadDim>
class WarpQueries {
public:
    // Each query is scaled by its own largest element, so that fp16 holds it however large or small it is.
    __device__ WarpQueries(const AttendArguments& attend, const QueryTile& tile) {
        constexpr float largestStored = 256;
        const LayerCache& cache = attend.cache;
        KVSCOPE_UNROLL
        for (int half = 0; half < 2; ++half) {
            const int row = lesser(tileRowOf(half), tile.rows() - 1);
            const float* source = queryOf(attend, tile.tokenOf(row), tile.headOf(row));
            float2 pairs[runs] = {};
            float largest = 1e-30F;
            KVSCOPE_UNROLL
            for (int run = 0; run < runs; ++run) {
                if (elementOf(run) < cache.headDim) {
                    pairs[run] = loadVector<float2>(source + elementOf(run));
                }
                largest = fmaxf(largest, fmaxf(fabsf(pairs[run].x), fabsf(pairs[run].y)));
            }
            largest = warpMax(largest, quadLanes);
            const float factor = largestStored / largest;
            KVSCOPE_UNROLL
            for (int run = 0; run < runs; ++run) {
                queries_[run][half] = packHalves(pairs[run].x * factor, pairs[run].y * factor);
            }
            scoreFactors_[half] = largest / largestStored * attend.scale * log2OfE;
        }
    }

    // `readable` has a bit for each slot of the stage.
    __device__ void attendTo(const CacheStage<HeadDim>& stage, const SlotRange* visible, int firstSlot,
                             std::uint32_t readable, float softCap) {
        float scores[fragments][4] = {};
        scoreKeys(stage, scores);
        KVSCOPE_UNROLL
        for (int half = 0; half < 2; ++half) {
            weighScores(half, readable & bitsOf(visible[tileRowOf(half)], firstSlot), softCap, scores);
        }
        mixValues(stage, scores);
    }

    __device__ void finish(const SplitAttentionArguments& arguments, const QueryTile& tile, AttendedRange attended) {
        KVSCOPE_UNROLL
        for (int half = 0; half < 2; ++half) {
            const AttentionPart part{maxima_[half] / log2OfE, warpSum(sums_[half], quadLanes), attended};
            if (const int row = tileRowOf(half); row < tile.rows()) {
                const HeadTarget target =
                    finishSplit(arguments, tile.tokenOf(row), tile.headOf(row), part, laneInQuad() == 0);
                const float factor = target.factor / weightGain;
                KVSCOPE_UNROLL
                for (int run = 0; run < runs; ++run) {
                    if (elementOf(run) < arguments.attend.cache.headDim) {
                        const float* mixed = rowOf(mixed_[run], half, 2);
                        storeVector(target.values + elementOf(run), float2{mixed[0] * factor, mixed[1] * factor});
                    }
                }
            }
        }
    }

private:
    static constexpr int runs = CacheStage<HeadDim>::runs;
    static constexpr int fragments = CacheStage<HeadDim>::slots / fragmentRows;  // of a stage's scores

    static __device__ int tileRowOf(int half) {
        return warpInBlock() * warpQueries + half * fragmentRows + quadInWarp();
    }

    static __device__ int elementOf(int run) { return run * runElements + 2 * laneInQuad(); }

    // One load brings two runs of 16 keys, which are the B of two fragments of scores.
    __device__ void scoreKeys(const CacheStage<HeadDim>& stage, float (&scores)[fragments][4]) const {
        const int laneRun = laneInWarp() / fragmentRows % 2;
        const int laneSlot = laneInWarp() / pageTokens * fragmentRows + laneInWarp() % fragmentRows;
        KVSCOPE_UNROLL
        for (int run = 0; run < runs; run += 2) {
            const uint4 queries{queries_[run][0], queries_[run][1], queries_[run + 1][0], queries_[run + 1][1]};
            KVSCOPE_UNROLL
            for (int fragment = 0; fragment < fragments; fragment += 2) {
                const uint4 keys = loadMatrices(&stage.keys[run + laneRun][fragment * fragmentRows + laneSlot]);
                multiplyHalves(queries, {keys.x, keys.y}, scores[fragment]);
                multiplyHalves(queries, {keys.z, keys.w}, scores[fragment + 1]);
            }
        }
    }

    // Turns one row's scores into weights, and rescales its running sums to the new maximum.
    __device__ void weighScores(int half, std::uint32_t usable, float softCap, float (&scores)[fragments][4]) {
        const auto forEachScore = [&](auto action) {
            KVSCOPE_UNROLL
            for (int held = 0; held < 2 * fragments; ++held) {
                action(scores[held / 2][2 * half + held % 2], held / 2 * fragmentRows + held % 2);
            }
        };
        forEachScore([&](float& score, int) { score *= scoreFactors_[half]; });
        if (softCap != 0) {  // tanh(x) = 1 - 2 / (1 + e^2x), in far fewer instructions than tanhf
            const float cap = softCap * log2OfE;
            const float slope = __fdividef(2, softCap);
            forEachScore([&](float& score, int) { score = cap - __fdividef(2 * cap, 1 + fastExp2(score * slope)); });
        }
        usable >>= 2 * laneInQuad();
        float maximum = maxima_[half];
        forEachScore([&](float& score, int bit) {
            score = (usable >> bit & 1) != 0 ? score : -INFINITY;
            maximum = fmaxf(maximum, score);
        });
        maximum = warpMax(maximum, quadLanes);
        if (maximum != maxima_[half]) {  // rare, deep in a context
            const float rescale = fastExp2(maxima_[half] - maximum);
            maxima_[half] = maximum;
            sums_[half] *= rescale;
            KVSCOPE_UNROLL
            for (int held = 0; held < 2 * runs; ++held) {
                mixed_[held / 2][2 * half + held % 2] *= rescale;
            }
        }
        forEachScore([&](float& score, int) {
            score = fastExp2(score - maximum);
            sums_[half] += score;
        });
    }

    // Two fragments of weights lie in the lanes just as one A does. One load brings two runs of 16 values.
    __device__ void mixValues(const CacheStage<HeadDim>& stage, const float (&weights)[fragments][4]) {
        const int laneRun = laneInWarp() / pageTokens;
        const int laneSlot = laneInWarp() % pageTokens;
        KVSCOPE_UNROLL
        for (int fragment = 0; fragment < fragments; fragment += 2) {
            const float(&first)[4] = weights[fragment];
            const float(&second)[4] = weights[fragment + 1];
            const auto pack = [](const float* pair) { return packHalves(pair[0] * weightGain, pair[1] * weightGain); };
            const uint4 halves{pack(first), pack(first + 2), pack(second), pack(second + 2)};
            KVSCOPE_UNROLL
            for (int run = 0; run < runs; run += 2) {
                const uint4 values =
                    loadMatricesTransposed(&stage.values[run + laneRun][fragment * fragmentRows + laneSlot]);
                multiplyHalves(halves, {values.x, values.y}, mixed_[run]);
                multiplyHalves(halves, {values.z, values.w}, mixed_[run + 1]);
            }
        }
    }

    std::uint32_t queries_[runs][2];  // pairs of fp16, padded with zeros
    float scoreFactors_[2];
    float mixed_[runs][4] = {};
    float maxima_[2] = {-FLT_MAX, -FLT_MAX};
    float sums_[2] = {};  // over this lane's slots
};

// Every thread of the block must call it, for a slot of its own. Only those in `wanted` are read.
inline __device__ void checkSlot(const AttendArguments& attend, const QueryTile& tile, int slot, SlotRange wanted,
                                 SlotRange lastRowSlots, CheckedSlots& checked, GuardResults& results) {
    const std::uint16_t* keys = nullptr;
    if (includes(wanted, slot)) {
        FaultSite refusal{FaultKind::None, Operation::Attention};
        if (const LayerPage page = findFilledPage(attend.cache, tile.sequence(), slot, refusal); page.tags != nullptr) {
            keys = headOf(page, CacheSide::Keys, blockY(), attend.cache.headDim);
        }
        results.refused = results.refused || keys == nullptr;
    }
    if (keys != nullptr && includes(lastRowSlots, slot)) {
        results.attended = {lesser(results.attended.first, slot), slot};
    }
    checked.keys[threadInBlock()] = keys;
    const std::uint32_t readable = warpReduce(keys != nullptr ? 1U << laneInWarp() : 0U,
                                              [](std::uint32_t first, std::uint32_t second) { return first | second; });
    if (laneInWarp() == 0) {
        checked.readable[warpInBlock()] = readable;
    }
}

template <int HeadDim>
__device__ void attendWithTensorCores(KernelId kernel, const SplitAttentionArguments& arguments) {
    constexpr int stageSlots = CacheStage<HeadDim>::slots;
    const AttendArguments& attend = arguments.attend;
    const QueryTile tile(arguments, tensorAttentionRows);
    if (tile.rows() <= 0) {
        return;
    }
    auto& shared = sharedMemory<TensorAttentionShared<HeadDim>>();
    const SlotRange tileSlots = findTileSlots(attend, tile, shared.visible);
    const DealtPages pages(tileSlots, arguments.splits, 1);
    const int firstSlot = pages.firstOf(blockZ()) * pageTokens;
    const int slotCount = pages.endOf(blockZ()) * pageTokens - firstSlot;
    const SlotRange wanted{tileSlots.first, lesser(tileSlots.last, firstSlot + slotCount - 1)};
    const bool warpHasRows = warpInBlock() * warpQueries < tile.rows();
    const auto checkedAt = [&](unsigned done) -> CheckedSlots& { return shared.checked[done / checkedSlots % 2]; };
    const auto stageAt = [&](unsigned done) -> auto& { return shared.stages[done / stageSlots % 2]; };

    WarpQueries<HeadDim> queries(attend, tile);
    GuardResults& guards = shared.guards[threadInBlock()];
    guards = {emptyPart().range, false};
    // Each turn starts the copies of one stage, and multiplies the stage before it.
    KVSCOPE_DO_NOT_UNROLL
    for (int next = 0; next < slotCount + stageSlots; next += stageSlots) {
        if (next % checkedSlots == 0) {
            checkSlot(attend, tile, firstSlot + next + threadInBlock(), wanted, shared.visible[tile.rows() - 1],
                      checkedAt(next), guards);
        }
        finishCopies();
        __syncthreads();
        if (next < slotCount) {
            startStage(attend.cache, checkedAt(next).keys + next % checkedSlots, stageAt(next));
        }
        if (const int done = next - stageSlots; done >= 0 && warpHasRows) {
            const std::uint32_t readable = checkedAt(done).readable[done % checkedSlots / 32] >> done % 32;
            queries.attendTo(stageAt(done), shared.visible, firstSlot + done, readable, attend.softCap);
        }
    }

    const AttendedRange attended{-blockMax(-guards.attended.first), blockMax(guards.attended.last)};
    if (warpHasRows) {
        queries.finish(arguments, tile, attended);
    }
    for (int row = 0; guards.refused && row < tile.rows(); ++row) {
        reportRefusals(kernel, attend, tile, row, shared.visible[row],
                       {firstSlot + threadInBlock(), firstSlot + slotCount, checkedSlots});
    }
}

template <int HeadDim>
__device__ void attendTensor(KernelId kernel, const SplitAttentionArguments& arguments) {
    if constexpr (hasTensorCores) {
        attendWithTensorCores<HeadDim>(kernel, arguments);
    }
}

inline __device__ void attendTensor64(const SplitAttentionArguments& arguments) {
    attendTensor<64>(KernelId::attendTensor64, arguments);
}

inline __device__ void attendTensor128(const SplitAttentionArguments& arguments) {
    attendTensor<128>(KernelId::attendTensor128, arguments);
}

inline __device__ void attendTensor256(const SplitAttentionArguments& arguments) {
    attendTensor<256>(KernelId::attendTensor256, arguments);
}

}  // namespace kvscope::gpu
