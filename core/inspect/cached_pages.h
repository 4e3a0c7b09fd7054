// Reads KV cache pages and recurrent states onto the host, whichever device holds them and however it orders their
// elements.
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

// A layer's recurrent state: the values of each part, in the back end's own order. It has no parts if the layer has
// none.
using StateValues = std::vector<std::vector<float>>;

// Reads every layer's state after the sequence's tokens, of which there must be some. Throws DeviceFailure.
std::vector<StateValues> downloadStates(const KvCache& cache, const ModelSpec& spec, const PageTables& tables);

// Copies a layer's first `slotCount` slots. A slot with a stale tag in `from` is stale in `to`. Throws DeviceFailure.
void copySlots(const KvCache& cache, int layer, PageReference from, PageReference to, int slotCount);

}  // namespace kvscope
