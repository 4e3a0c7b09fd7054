// How the needs of a model's layers compare with a device's free memory.
#pragma once

#include "layers/kv_cache.h"
#include "model/model.h"

namespace kvscope {

WorkLimits workLimitsFor(const Model& model, const CacheShape& shape, int chunkTokens);

struct MemoryBudget {
    // Compares the needs with `freeOnDevice`. Each allocation counts at its size on `device`, which may round it up.
    MemoryBudget(const Device& device, const Model& model, LayerRange layers, const CacheShape& shape, int chunkTokens,
                 std::uint64_t freeOnDevice);

    bool fitsWhole() const { return fittingTokens == contextTokens; }

    // How many checkpoints of recurrent state fit beside the whole context and an inspection's states, if `keptBytes`
    // stay free. It is negative if not even the inspection fits.
    int spareCheckpoints(std::uint64_t keptBytes = 0) const;

    // How many contexts' worth of idle pages a server's prefix cache may keep, if `keptBytes` stay free. They take a
    // third of the spare memory, which leaves the rest to the running answers and to other programs. It may be 0.
    std::uint64_t spareContexts(std::uint64_t keptBytes) const;

    // Returns "It needs … and … is free.", followed by the context that would fit if the whole one does not.
    std::string describe() const;

    std::uint64_t weightBytes = 0;
    std::uint64_t activationBytes;   // includes everything else that is neither weights nor KV cache pages
    std::uint64_t cacheBytes;        // for the whole context
    std::uint64_t stateCopyBytes;    // for each checkpoint, and for each of an inspection's states
    std::uint64_t idleContextBytes;  // for each context's worth of idle pages in the prefix cache
    std::uint64_t freeBytes;
    int contextTokens;
    int fittingTokens = 0;  // at most contextTokens

private:
    std::uint64_t spareBytes(std::uint64_t keptBytes) const;
};

}  // namespace kvscope
