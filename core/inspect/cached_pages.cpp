#include "inspect/cached_pages.h"

#include "cpu/rows.h"

#include <cstring>

namespace kvscope {
namespace {

std::vector<std::byte> downloadLayerPage(const KvCache& cache, const LayerCache& layer, PageReference page) {
    const auto place = cache.locate(layer.layer, page.page);
    std::vector<std::byte> bytes(layerPageBytes(layer.kvHeads, layer.headDim));
    onDevice(place.first, [&] { place.first.download(bytes, place.second); });
    return bytes;
}

// Returns an element's index within one KV head's keys or values. DeviceDescription::cacheRunElements gives the order.
int storedIndexOf(bool isKey, int runElements, int headDim, int slot, int element) {
    const int runs = headDim / runElements;
    const int run = element / runElements;
    const int start = run == runs ? runs * runElements * pageTokens + slot * (headDim % runElements)
                                  : (isKey ? run * pageTokens + slot : slot * runs + run) * runElements;
    return start + element % runElements;
}

}  // namespace

CachedSlots::CachedSlots(const KvCache& cache, const PageTables& tables, int layer)
    : cache_(cache), layer_(cache.layer(layer)), table_(tables.tableOf(layer_.group)),
      page_(std::size_t{2} * pageTokens * layer_.kvHeads * layer_.headDim) {}

CachedSlots::Slot CachedSlots::at(int position) {
    if (position / pageTokens != block_) {
        download(position / pageTokens);
    }
    const int width = layer_.kvHeads * layer_.headDim;
    const int slot = position % pageTokens;
    return {rowOf(page_.data(), slot, width), rowOf(page_.data(), pageTokens + slot, width)};
}

void CachedSlots::download(int block) {
    assert(table_[block].page != noValue);
    const int runElements = cache_.locate(layer_.layer, table_[block].page).first.description().cacheRunElements;
    std::vector<float> stored(page_.size());
    widenRow(&downloadLayerPage(cache_, layer_, table_[block])[pageTagBytes], WeightType::F16, 0, stored);
    auto next = page_.begin();
    for (const int side : {0, 1}) {
        for (int slot = 0; slot < pageTokens; ++slot) {
            for (int head = 0; head < layer_.kvHeads; ++head) {
                const auto source = rowOf(stored.data(), side * layer_.kvHeads + head, layer_.headDim * pageTokens);
                for (int element = 0; element < layer_.headDim; ++element) {
                    *next++ = source[storedIndexOf(side == 0, runElements, layer_.headDim, slot, element)];
                }
            }
        }
    }
    block_ = block;
}

std::vector<StateValues> downloadStates(const KvCache& cache, const ModelSpec& spec, const PageTables& tables) {
    std::vector<StateValues> layers(spec.layers.size());
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        for (const std::int64_t floats : spec.layers[layer].memory().stateFloats) {
            const auto place =
                cache.states().locate(layer, static_cast<int>(layers[layer].size()), tables.state().page);
            const std::span values(layers[layer].emplace_back(floats));
            onDevice(place.first, [&] { place.first.download(std::as_writable_bytes(values), place.second); });
        }
    }
    return layers;
}

void copySlots(const KvCache& cache, int layer, PageReference from, PageReference to, int slotCount) {
    std::vector<std::byte> bytes = downloadLayerPage(cache, cache.layer(layer), from);
    for (int slot = 0; slot < pageTokens; ++slot) {
        SlotTag tag;
        std::memcpy(&tag, &bytes[slot * sizeof tag], sizeof tag);
        tag.generation = slot < slotCount && tag.generation == from.generation ? to.generation : 0;
        std::memcpy(&bytes[slot * sizeof tag], &tag, sizeof tag);
    }
    const auto place = cache.locate(layer, to.page);
    onDevice(place.first, [&] { place.first.upload(place.second, bytes); });
}

}  // namespace kvscope
