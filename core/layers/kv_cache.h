// The memory behind the cache's pages: slabs on the devices, and the directories through which kernels find them.
#pragma once

#include "cache/page_tables.h"
#include "layers/device_array.h"
#include "layers/state_memory.h"
#include "model/spec.h"

#include <limits>
#include <optional>

namespace kvscope {

struct CacheShape {
    int contextTokens = 0;
    int sequences = 1;
    bool keepsEverything = false;  // sliding layers also keep the positions outside their window
    int poolTokens = 0;            // the most that all sequences and cached prefixes hold together; 0 for no such limit
    std::optional<double> checkpointMebibytes;  // for all checkpoints of recurrent state; unset for the default
};

class KvCache {
public:
    // No memory is allocated for pages yet. A page has a part on every device that runs layers of its group.
    // The devices have room for `spareCheckpoints` checkpoints of recurrent state, which limits their default number.
    KvCache(std::span<Device* const> layerDevices, const ModelSpec& spec, const CacheShape& shape, int chunkTokens,
            int spareCheckpoints = std::numeric_limits<int>::max());

    // There is always at least one.
    std::span<CacheGroup> groups() { return groups_; }

    // A layer that shares its cache gets its source's, and one that does not attend gets a cache without heads.
    const LayerCache& layer(int index) const { return layers_[index]; }

    // One part of a layer's recurrent state. The parts are those of LayerMemory::stateFloats.
    const LayerState& state(int layer, int part) const { return states_.state(layer, part); }

    const StateMemory& states() const { return states_; }

    // Where a layer's part of a page lies. The layer must attend, and the page must have memory.
    std::pair<Device&, std::byte*> locate(int layer, int page) const;

    // Allocates memory for the pages that have been handed out, and uploads the new pages and generations to the
    // devices. Slabs never move, since graphs and directories point into them. If memory is short, it first takes
    // back that of the state slots which are not in use. Throws DeviceFailure.
    void synchronise();

    // Call this after `synchronise` has run out of memory, once the step's pages have been released.
    void forgetPagesWithoutMemory();

    // For each group, how many pages the last forgetPagesWithoutMemory found without memory.
    std::span<const int> shortages() const { return shortages_; }

    // Whether `synchronise` last failed for want of memory, rather than at the limit of CacheShape::poolTokens.
    bool lackedMemory() const { return lackedMemory_; }

    // Whether some group has more free pages than a prefill chunk leaves behind. No other group can use their memory.
    bool hasSpareSlabs(int chunkTokens) const;

    // Frees the memory of all pages. No page may be in use.
    void releaseSlabs();

private:
    // One group's pages on one device.
    struct Storage {
        Device& device;
        std::size_t group = 0;
        std::int64_t pageBytes = 0;
        int pageLimit = 0;
        int budgetedPages = 0;  // the pages that one sequence needs for a full context
        std::vector<Buffer> slabs;
        std::vector<PageEntry> pages;  // the pages that have memory
        DeviceArray<PageEntry> directory;
    };

    void addLayer(Device& device, const LayerMemory& memory, const CacheShape& shape, int chunkTokens);
    void addSlab(Storage& storage);
    void provideMemory();

    std::vector<CacheGroup> groups_;
    std::vector<Storage> storage_;
    std::vector<LayerCache> layers_;
    std::vector<std::ptrdiff_t> layerStorage_;  // indices into storage_
    StateMemory states_;
    std::vector<int> shortages_;
    bool lackedMemory_ = false;
};

// A layer's keys, values and state without the guards' tags, as a step record counts them.
struct HeldBytes {
    std::uint64_t ofSequence = 0;
    std::uint64_t ofCheckpoint = 0;  // the most that a checkpoint at an earlier position adds
};

// What each layer holds for one sequence of `tokens` tokens, between two steps.
std::vector<HeldBytes> heldBytesByLayer(const ModelSpec& spec, const CacheShape& shape, int tokens);

// The peak memory of one sequence's pages and state while it grows to `tokens` tokens, not counting checkpoints.
std::uint64_t cacheBytesFor(const ModelSpec& spec, const CacheShape& shape, int chunkTokens, int tokens);

// The device memory that the slabs and slots behind those take, for the layers that this device runs.
std::uint64_t slabBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers, const CacheShape& shape,
                           int chunkTokens, int tokens);

// The device memory of one more copy of the recurrent state, with the windows that go with it. It is 0 for a model
// without such a state.
std::uint64_t stateCopyBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers,
                                const CacheShape& shape);

// The device memory that the page directories and the page tables of all sequences take.
std::uint64_t cacheTableBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers,
                                 const CacheShape& shape);

}  // namespace kvscope
