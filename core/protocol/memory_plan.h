// What a model would take in memory at some context, and how that compares with this machine's memory.
#pragma once

#include "protocol/layer_summary.h"

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace kvscope {

struct MemoryRoom {
    std::uint64_t gpuBytes = 0;  // of all GPUs, less what is left for the desktop
    std::uint64_t ramBytes = 0;
};

enum class Fit {
    Unknown,  // an adapter, or a model of unknown size
    Gpu,
    ExpertsInRam,  // the GPU holds all but some of the routed experts
    PartlyGpu,
    Ram,
    No,
};

// The layers of one CacheKind.
struct LayerKindPlan {
    int layers = 0;
    std::uint64_t cacheBytes = 0;
};

// The strings may hold text from a model's files.
struct MemoryPlan {
    std::uint64_t totalBytes() const { return weightBytes + peakCacheBytes + workingBytes; }

    std::string name;
    std::string family;
    std::vector<std::string> weightTypes;  // the one with the most bytes first
    bool isFromConfig = false;             // the types follow from config.json, and not from the weights' own headers
    int contextTokens = 0;
    int maxContextTokens = 0;
    int chunkTokens = 0;

    std::uint64_t weightBytes = 0;
    std::uint64_t cacheBytes = 0;  // the sum of the layers' bytes in the last step record of a full context
    std::array<LayerKindPlan, cacheKindNames.size()> layerKinds;  // in the order of CacheKind
    std::uint64_t checkpointBytes = 0;                            // the most that one more checkpoint adds
    std::uint64_t peakCacheBytes = 0;                             // during prefill, with the guards' tags
    std::uint64_t workingBytes = 0;

    MemoryRoom room;
    Fit fit = Fit::Unknown;        // at `contextTokens`
    int gpuContextTokens = 0;      // the largest context at which the GPUs hold everything, or 0
    int fittingContextTokens = 0;  // the largest context that fits at all, or 0
    std::vector<std::string> notes;
};

}  // namespace kvscope
