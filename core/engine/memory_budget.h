// How the needs of a model's layers compare with a device's free memory.
#pragma once

#include "layers/kv_cache.h"
#include "model/model.h"

namespace kvscope {

WorkLimits workLimitsFor(const Model& model, const CacheShape& shape, int chunkTokens);

struct MemoryBudget {
    // Against `freeOnDevice`. Each allocation counts for what it takes on `device`, which may round it up.
    MemoryBudget(const Device& device, const Model& model, LayerRange layers, const CacheShape& shape, int chunkTokens,
                 std::uint64_t freeOnDevice);

    bool fitsWhole() const { return fittingTokens == contextTokens; }

    // "It needs … and … is free.", and what context would fit if not the whole one.
    std::string describe() const;

    std::uint64_t weightBytes = 0;
    std::uint64_t activationBytes;  // and all else that is neither weights nor the cache's pages
    std::uint64_t cacheBytes;       // for the whole context
    std::uint64_t freeBytes;
    int contextTokens;
    int fittingTokens = 0;  // at most contextTokens
};

}  // namespace kvscope
