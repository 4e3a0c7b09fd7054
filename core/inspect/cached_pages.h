// Reads KV cache pages onto the host, whichever device holds them and however it orders their elements.
#pragma once

#include "layers/kv_cache.h"

namespace kvscope {

// One layer's keys and values, read from a sequence's pages as they are asked for.
class CachedSlots {
public:
    // Each span is [kvHeads, headDim], and is valid until the next call of `at`.
    struct Slot {
        std::span<const float> keys;
        std::span<const float> values;
    };

    // `cache` and `tables` must outlive this object.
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

// Copies a layer's first `slotCount` slots. A slot with a stale tag in `from` is stale in `to`. Throws DeviceFailure.
void copySlots(const KvCache& cache, int layer, PageReference from, PageReference to, int slotCount);

}  // namespace kvscope
