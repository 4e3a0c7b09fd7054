// The attention of prompts in fp32: a tile of queries shares each page of keys and values through shared memory.
//
// A block takes a tile of 32 rows over one split of the context. A team of 16 lanes holds four rows and their results
// in registers, each lane every 16th quad of elements. A lane also stands for one slot of the page: it meets that
// slot's guards, and weighs its scores.
#pragma once

#include "query_tile.cuh"

namespace kvscope::gpu {

inline constexpr int teamQueries = attentionTileRows * pageTokens / blockThreads;
inline constexpr int quadElements = 4;

inline __device__ int laneSlot() {
    return threadInBlock() % pageTokens;
}

inline __device__ int teamInBlock() {
    return threadInBlock() / pageTokens;
}

template <int HeadDim>
struct TileShared {
    // Zeros for a slot that is not read, and past the head's end. The padding spreads the slots over the banks.
    float keys[pageTokens][HeadDim + quadElements];
    float values[pageTokens][HeadDim + quadElements];
    float weights[blockThreads][teamQueries];  // [team, slot, query]
    SlotRange visible[attentionTileRows];
};

// The teams take the runs of the lane's slot in turn.
template <int HeadDim>
__device__ void stagePage(const LayerPage& page, int headDim, TileShared<HeadDim>& shared) {
    constexpr int teams = blockThreads / pageTokens;
    constexpr int turns = HeadDim / runElements / teams;
    const auto sourceOf = [&](CacheSide side, int run) {
        return headOf(page, side, blockY(), headDim) + runOffset(side, headDim, laneSlot(), run);
    };
    const int wholeRuns = page.tags != nullptr ? headDim / runElements : 0;
    uint4 keys[turns] = {};
    uint4 values[turns] = {};
    KVSCOPE_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
        if (const int run = turn * teams + teamInBlock(); run < wholeRuns) {
            keys[turn] = loadVector<uint4>(sourceOf(CacheSide::Keys, run));
            values[turn] = loadVector<uint4>(sourceOf(CacheSide::Values, run));
        }
    }
    float elements[runElements];
    KVSCOPE_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
        const int element = (turn * teams + teamInBlock()) * runElements;
        VectorFormat<WeightType::F16>::unpack(keys[turn], elements);
        storeFloats(elements, &shared.keys[laneSlot()][element]);
        VectorFormat<WeightType::F16>::unpack(values[turn], elements);
        storeFloats(elements, &shared.values[laneSlot()][element]);
    }
    if (page.tags != nullptr && headDim % runElements != 0 && wholeRuns % teams == teamInBlock()) {
        loadShortRun(sourceOf(CacheSide::Keys, wholeRuns), headDim, elements);
        storeFloats(elements, &shared.keys[laneSlot()][wholeRuns * runElements]);
        loadShortRun(sourceOf(CacheSide::Values, wholeRuns), headDim, elements);
        storeFloats(elements, &shared.values[laneSlot()][wholeRuns * runElements]);
    }
}

// One lane's share of its team's rows, and of their running softmax.
template <int HeadDim>
class TeamQueries {
public:
    __device__ TeamQueries(const AttendArguments& attend, const QueryTile& tile) {
        const LayerCache& cache = attend.cache;
        KVSCOPE_UNROLL
        for (int query = 0; query < teamQueries; ++query) {
            const int row = lesser(tileRowOf(query), tile.rows() - 1);
            const float* source = queryOf(attend, tile.tokenOf(row), tile.headOf(row));
            KVSCOPE_UNROLL
            for (int held = 0; held < laneElements; ++held) {
                queries_[query][held] = elementOf(held) < cache.headDim ? source[elementOf(held)] * attend.scale : 0;
            }
            maxima_[query] = -FLT_MAX;
        }
    }

    // `slot` is the lane's, or noValue if it was not read.
    __device__ void attendToPage(TileShared<HeadDim>& shared, int slot, float softCap) {
        const Scores scores = scoreSlots<pageTokens>(shared, 0);
        float weights[teamQueries];
        KVSCOPE_UNROLL
        for (int query = 0; query < teamQueries; ++query) {
            const bool usable = includes(shared.visible[tileRowOf(query)], slot);
            const float score = softCapped(scores.of[query], softCap);
            const float maximum = fmaxf(maxima_[query], warpMax(usable ? score : -FLT_MAX, pageTokens));
            const float rescale = expf(maxima_[query] - maximum);
            weights[query] = usable ? expf(score - maximum) : 0;
            maxima_[query] = maximum;
            sums_[query] = sums_[query] * rescale + weights[query];
            KVSCOPE_UNROLL
            for (float& mixed : mixed_[query]) {
                mixed *= rescale;
            }
        }
        storeFloats(weights, shared.weights[threadInBlock()]);
        __syncwarp();
        mixValues(shared);
    }

    // `attended` is what this lane's slots gave the tile's last token, the only one that can be its sequence's last.
    __device__ void finish(const SplitAttentionArguments& arguments, const QueryTile& tile, AttendedRange attended) {
        const AttendedRange range{-warpMax(-attended.first, pageTokens), warpMax(attended.last, pageTokens)};
        KVSCOPE_UNROLL
        for (int query = 0; query < teamQueries; ++query) {
            const AttentionPart part{maxima_[query], warpSum(sums_[query], pageTokens), range};
            if (const int row = tileRowOf(query); row < tile.rows()) {
                const HeadTarget target =
                    finishSplit(arguments, tile.tokenOf(row), tile.headOf(row), part, laneSlot() == 0);
                KVSCOPE_UNROLL
                for (int held = 0; held < laneElements; ++held) {
                    if (elementOf(held) < arguments.attend.cache.headDim) {
                        target.values[elementOf(held)] = mixed_[query][held] * target.factor;
                    }
                }
            }
        }
    }

private:
    static constexpr int laneElements = HeadDim / pageTokens;

    struct Scores {
        float of[teamQueries] = {};
    };

    static __device__ int tileRowOf(int query) { return teamInBlock() * teamQueries + query; }

    static __device__ int elementOf(int held) {
        return (held / quadElements * pageTokens + laneSlot()) * quadElements + held % quadElements;
    }

    // Calls `use(query, held, element)` for the lane's share of a key or value.
    template <typename Use>
    static __device__ void forEachTerm(const float* staged, Use use) {
        KVSCOPE_UNROLL
        for (int held = 0; held < laneElements; held += quadElements) {
            float quad[quadElements];
            loadFloats(staged + elementOf(held), quad);
            KVSCOPE_UNROLL
            for (int i = 0; i < quadElements; ++i) {
                KVSCOPE_UNROLL
                for (int query = 0; query < teamQueries; ++query) {
                    use(query, held + i, quad[i]);
                }
            }
        }
    }

    // Each `Slots` neighbouring lanes sum their shares of that many slots' scores, and keep a slot each. Trading half
    // of the slots at every level takes one shuffle per score, where summing each in all lanes would take four.
    template <int Slots>
    __device__ Scores scoreSlots(const TileShared<HeadDim>& shared, int firstSlot) const {
        Scores scores;
        if constexpr (Slots == 1) {
            forEachTerm(shared.keys[firstSlot],
                        [&](int query, int held, float key) { scores.of[query] += queries_[query][held] * key; });
        } else {
            constexpr int half = Slots / 2;
            const Scores lower = scoreSlots<half>(shared, firstSlot);
            const Scores upper = scoreSlots<half>(shared, firstSlot + half);
            const bool keepsUpper = (laneSlot() & half) != 0;
            KVSCOPE_UNROLL
            for (int query = 0; query < teamQueries; ++query) {
                const float low = lower.of[query];
                const float high = upper.of[query];
                const float kept = keepsUpper ? high : low;
                const float traded = keepsUpper ? low : high;
                scores.of[query] = kept + __shfl_xor_sync(allLanes, traded, half);
            }
        }
        return scores;
    }

    __device__ void mixValues(const TileShared<HeadDim>& shared) {
        KVSCOPE_UNROLL_BY_4
        for (int slot = 0; slot < pageTokens; ++slot) {
            float weights[teamQueries];
            loadFloats(shared.weights[teamInBlock() * pageTokens + slot], weights);
            forEachTerm(shared.values[slot],
                        [&](int query, int held, float value) { mixed_[query][held] += weights[query] * value; });
        }
    }

    float queries_[teamQueries][laneElements];  // scaled, and padded with zeros
    float mixed_[teamQueries][laneElements] = {};
    float maxima_[teamQueries];
    float sums_[teamQueries] = {};  // over this lane's slots
};

template <int HeadDim>
__device__ void attendTile(KernelId kernel, const SplitAttentionArguments& arguments) {
    const AttendArguments& attend = arguments.attend;
    const QueryTile tile(arguments, attentionTileRows);
    if (tile.rows() <= 0) {
        return;
    }
    auto& shared = sharedMemory<TileShared<HeadDim>>();
    const SlotRange tileSlots = findTileSlots(attend, tile, shared.visible);
    const DealtPages pages(tileSlots, arguments.splits, 1);
    const bool warpHasRows = warpInBlock() * (attentionTileRows / blockWarps) < tile.rows();

    TeamQueries<HeadDim> team(attend, tile);
    AttendedRange attended = emptyPart().range;
    bool refused = false;
    for (int pageIndex = pages.firstOf(blockZ()); pageIndex < pages.endOf(blockZ()); ++pageIndex) {
        int slot = pageIndex * pageTokens + laneSlot();
        LayerPage page;
        if (includes(tileSlots, slot)) {
            FaultSite refusal{FaultKind::None, Operation::Attention};
            page = findFilledPage(attend.cache, tile.sequence(), slot, refusal);
            refused = refused || page.tags == nullptr;
        }
        slot = page.tags != nullptr ? slot : noValue;
        if (includes(shared.visible[tile.rows() - 1], slot)) {
            attended = {lesser(attended.first, slot), slot};
        }
        stagePage(page, attend.cache.headDim, shared);
        __syncthreads();
        if (warpHasRows) {
            team.attendToPage(shared, slot, attend.softCap);
        }
        __syncthreads();
    }
    if (warpHasRows) {
        team.finish(arguments, tile, attended);
    }
    if (refused) {
        const ThreadSlots slots{pages.firstOf(blockZ()) * pageTokens + laneSlot(), pages.endOf(blockZ()) * pageTokens,
                                pageTokens};
        for (int row = teamInBlock() * teamQueries; row < (teamInBlock() + 1) * teamQueries; ++row) {
            reportRefusals(kernel, attend, tile, row, shared.visible[row], slots);
        }
    }
}

inline __device__ void attendTile64(const SplitAttentionArguments& arguments) {
    attendTile<64>(KernelId::attendTile64, arguments);
}

inline __device__ void attendTile128(const SplitAttentionArguments& arguments) {
    attendTile<128>(KernelId::attendTile128, arguments);
}

inline __device__ void attendTile256(const SplitAttentionArguments& arguments) {
    attendTile<256>(KernelId::attendTile256, arguments);
}

}  // namespace kvscope::gpu
