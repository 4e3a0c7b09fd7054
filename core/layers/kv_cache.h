// The memory behind the cache's pages: slabs on the devices, and the directories through which kernels find them.
#pragma once

#include "cache/page_tables.h"
#include "layers/device_array.h"
#include "model/spec.h"

namespace kvscope {

struct CacheShape {
    int contextTokens = 0;
    int sequences = 1;
    bool keepsEverything = false;  // even in sliding layers
    int poolTokens = 0;            // the most that all sequences and cached prefixes hold together; 0 for no such limit
};

class KvCache {
public:
    // Takes no memory for pages yet. A page has a part on every device that runs layers of its group.
    KvCache(std::span<Device* const> layerDevices, const ModelSpec& spec, const CacheShape& shape, int chunkTokens);

    std::span<CacheGroup> groups() { return groups_; }
    const LayerCache& layer(int index) const { return layers_[index]; }

    // Where a layer's part of a page lies. The page must have memory.
    std::pair<Device&, std::byte*> locate(int layer, int page) const;

    // Gives memory to the pages that have been handed out, and tells the device of new pages and generations. Slabs
    // never move, since graphs and directories point into them. Throws DeviceFailure.
    void synchronise();

    // After a `synchronise` that ran out of memory, and once the step's pages are released.
    void forgetPagesWithoutMemory();

    // Per group: how many pages that was.
    std::span<const int> shortages() const { return shortages_; }

    // Whether a group has more free pages than a chunk leaves behind. No other group can use their memory.
    bool hasSpareSlabs(int chunkTokens) const;

    // Gives all pages' memory back. None may be in use.
    void releaseSlabs();

    // What each layer holds for a sequence, and attended to in its last step.
    std::vector<LayerRecord> describe(const PageTables& tables, std::span<const AttendedRange> attended) const;

private:
    // One group's pages on one device.
    struct Storage {
        Device& device;
        std::size_t group = 0;
        std::int64_t pageBytes = 0;
        int pageLimit = 0;
        int budgetedPages = 0;  // those of one sequence with a full context
        std::vector<Buffer> slabs;
        std::vector<PageEntry> pages;  // those with memory
        DeviceArray<PageEntry> directory;
    };

    static void addSlab(Storage& storage);

    std::vector<CacheGroup> groups_;
    std::vector<Storage> storage_;
    std::vector<LayerCache> layers_;
    std::vector<std::ptrdiff_t> layerStorage_;  // indices into storage_
    std::vector<int> shortages_;
};

// The most memory that one sequence's pages take on the way to this many tokens, checkpoints aside.
std::uint64_t cacheBytesFor(const ModelSpec& spec, const CacheShape& shape, int chunkTokens, int tokens);

// How much of a device's free memory the slabs of those pages take, for the layers that it runs.
std::uint64_t slabBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers, const CacheShape& shape,
                           int chunkTokens, int tokens);

// The same for the directories of pages, and for the page tables of all sequences.
std::uint64_t cacheTableBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers,
                                 const CacheShape& shape);

}  // namespace kvscope
