// The cache's pages as the host sees them, whichever device holds them and in whichever order.
#pragma once

#include "layers/kv_cache.h"

namespace kvscope {

// One layer's keys and values, read from a sequence's pages as they are asked for.
class CachedSlots {
public:
    // Each is [kvHeads, headDim], and lasts until the next `at`.
    struct Slot {
        std::span<const float> keys;
        std::span<const float> values;
    };

    // Both must outlive it.
    CachedSlots(const KvCache& cache, const PageTables& tables, int layer);

    // The sequence must hold the position's page. Throws DeviceFailure.
    Slot at(int position);

private:
    void download(int block);

    const KvCache& cache_;
    const LayerCache& layer_;
    std::span<const PageReference> table_;
    int block_ = noValue;
    std::vector<float> page_;  // [keys and values, pageTokens, kvHeads, headDim]
};

// Copies a layer's first `slotCount` slots. A tag that was unsound in `from` is unsound in `to`. Throws DeviceFailure.
void copySlots(const KvCache& cache, int layer, PageReference from, PageReference to, int slotCount);

}  // namespace kvscope
