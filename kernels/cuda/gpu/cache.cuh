// The order of keys and values within a page, and the kernel that rotates heads and writes them there.
//
// A head is cut into runs of 8 elements, one 16-byte load each. For each KV head, keys lie as [run, slot, 8], since
// neighbouring lanes score neighbouring slots, and values as [slot, run, 8], since they mix neighbouring elements.
// If the head's size is no multiple of 8, its short last run follows in both as [slot, rest].
#pragma once

#include "rows.cuh"

namespace kvscope::gpu {

inline constexpr int runElements = 8;

enum class CacheSide { Keys, Values };

// Where a run starts among one KV head's keys or values, unless it is a short last one.
inline __device__ int wholeRunOffset(CacheSide side, int wholeRuns, int slotInPage, int run) {
    return (side == CacheSide::Keys ? run * pageTokens + slotInPage : slotInPage * wholeRuns + run) * runElements;
}

// The same for any run.
inline __device__ int runOffset(CacheSide side, int headDim, int slotInPage, int run) {
    const int wholeRuns = headDim / runElements;
    if (run == wholeRuns) {
        return wholeRuns * runElements * pageTokens + slotInPage * (headDim % runElements);
    }
    return wholeRunOffset(side, wholeRuns, slotInPage, run);
}

inline __device__ std::uint16_t* headOf(const LayerPage& page, CacheSide side, int kvHead, int headDim) {
    return rowOf(side == CacheSide::Keys ? page.keys : page.values, kvHead, std::int64_t{headDim} * pageTokens);
}

// The short last run of a head, padded with zeros.
inline __device__ void loadShortRun(const std::uint16_t* run, int headDim, float (&values)[runElements]) {
    KVSCOPE_UNROLL
    for (int i = 0; i < runElements; ++i) {
        values[i] = i < headDim % runElements ? halfToFloat(run[i]) : 0;
    }
}

inline constexpr int lanePairs = maxHeadDim / 2 / warpLanes;

// Lane l holds the pairs l + 32 j of a head, so both ends of a rotation are its own. The elements that are not
// rotated follow as pairs of neighbours.
struct LaneHead {
    int headDim = 0;
    int rotatedPairs = 0;
    bool interleaved = false;
    float pairs[lanePairs][2] = {};
};

template <typename Visit>
__device__ void forEachElement(LaneHead& head, Visit visit) {
    KVSCOPE_UNROLL
    for (int held = 0; held < lanePairs; ++held) {
        const int pair = held * warpLanes + laneInWarp();
        if (pair < head.headDim / 2) {
            const bool areNeighbours = head.interleaved || pair >= head.rotatedPairs;
            visit(areNeighbours ? 2 * pair : pair, head.pairs[held][0]);
            visit(areNeighbours ? 2 * pair + 1 : pair + head.rotatedPairs, head.pairs[held][1]);
        }
    }
}

inline __device__ void normHead(LaneHead& head, const Norm& norm) {
    if (norm.scale != nullptr) {
        float squares = 0;
        forEachElement(head, [&](int, float value) { squares += value * value; });
        const float factor = inverseRms(warpSum(squares), head.headDim, norm);
        forEachElement(head, [&](int element, float& value) { value = value * factor * norm.scale[element]; });
    }
}

inline __device__ void rotateHead(LaneHead& head, const RotateAndStoreArguments& arguments, const StepToken& token) {
    const bool isLong =
        arguments.longInverseFrequencies != nullptr && arguments.step.sequences[token.sequence].longRope;
    const float* inverseFrequencies = isLong ? arguments.longInverseFrequencies : arguments.inverseFrequencies;
    KVSCOPE_UNROLL
    for (int held = 0; held < lanePairs; ++held) {
        const int pair = held * warpLanes + laneInWarp();
        if (inverseFrequencies != nullptr && pair < head.rotatedPairs) {
            const float angle = static_cast<float>(token.encodedPosition()) * inverseFrequencies[pair];
            const float cosine = cosf(angle) * arguments.rotatedScale;
            const float sine = sinf(angle) * arguments.rotatedScale;
            const float first = head.pairs[held][0];
            const float second = head.pairs[held][1];
            head.pairs[held][0] = first * cosine - second * sine;
            head.pairs[held][1] = second * cosine + first * sine;
        }
    }
}

// A token in x; in y, a warp per query, key or value head.
inline __device__ void rotateAndStoreHeads(const RotateAndStoreArguments& arguments) {
    const LayerCache& cache = arguments.cache;
    const int headDim = cache.headDim;
    const int allHeads = projectedHeads(cache, arguments.heads);
    const int index = blockY() * blockWarps + warpInBlock();
    if (index >= allHeads) {
        return;
    }
    const StepToken token = arguments.step.tokens[blockX()];
    const bool isQuery = index < arguments.heads;
    const bool isValue = index >= arguments.heads + cache.kvHeads;
    float* source = rowOf(arguments.qkv, std::int64_t{blockX()} * allHeads + index, headDim);

    LaneHead head{headDim, (headDim - arguments.unrotatedDim) / 2, arguments.interleaved};
    forEachElement(head, [&](int element, float& value) { value = source[element]; });
    if (!isValue) {
        normHead(head, isQuery ? arguments.queryNorm : arguments.keyNorm);
        rotateHead(head, arguments, token);
    }
    if (isQuery) {
        forEachElement(head, [&](int element, float value) { source[element] = value; });
        return;
    }

    FaultSite refusal{FaultKind::None, Operation::CacheWrite};
    const LayerPage page = findPage(cache, arguments.step.sequences[token.sequence], token.slot, refusal);
    const bool ownsTag = index == arguments.heads && laneInWarp() == 0;
    ThreadFaults faults;
    if (page.tags != nullptr) {
        const int slotInPage = token.slot % pageTokens;
        const CacheSide side = isValue ? CacheSide::Values : CacheSide::Keys;
        std::uint16_t* target = headOf(page, side, (index - arguments.heads) % cache.kvHeads, headDim);
        forEachElement(head, [&](int element, float value) {
            std::uint16_t bits = floatToHalf(value);
            if (!isFinite(halfToFloat(bits))) {
                faults.note(FaultKind::NonFinite, index * headDim + element);
                bits = 0;
            }
            target[runOffset(side, headDim, slotInPage, element / runElements) + element % runElements] = bits;
        });
        if (ownsTag) {
            page.tags[slotInPage] = {token.position, page.generation};
        }
    } else if (ownsTag) {
        faults.note(refusal.kind, refusal.index, refusal.limit);
    }
    faults.report(KernelId::rotateAndStoreHeads, arguments.step, blockX(), Operation::CacheWrite, cache.layer);
}

}  // namespace kvscope::gpu
