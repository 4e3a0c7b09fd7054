#include "layers/kv_cache.h"

#include "units.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace kvscope {
namespace {

constexpr std::int64_t slabBytesWanted = 8 << 20;
constexpr std::int64_t mostPagesWanted = 16;
constexpr int stateSlotsPerSequence = 2;  // the state that a step starts from, and the one that it writes
constexpr int mostStateCheckpoints = 1024;
constexpr int usualCheckpoints = 16;
constexpr int leastDefaultCheckpoints = 2;  // what one conversation's next turn needs
constexpr double defaultCheckpointMebibytes = 256;
constexpr int checkpointIntervalTokens = 512;
constexpr int checkpointIntervalWindows = 4;

int keptTokensOf(const LayerMemory& memory, const CacheShape& shape) {
    return shape.keepsEverything ? 0 : memory.windowTokens;
}

int stateSlotLimitOf(const CacheShape& shape) {
    return mostStateCheckpoints + CheckpointBudget::guestCheckpoints + stateSlotsPerSequence * shape.sequences;
}

// Returns how many bytes these layers take in a state slot.
std::uint64_t stateSlotBytesOf(const ModelSpec& spec, LayerRange layers) {
    std::uint64_t bytes = 0;
    for (int layer = layers.first; layer < layers.end; ++layer) {
        bytes += spec.layers[layer].memory().stateSlotBytes();
    }
    return bytes;
}

int pageLimitOf(const CacheShape& shape) {
    const int mostPages = (shape.sequences + 1) * pagesFor(shape.contextTokens);  // one extra for cached prefixes
    return shape.poolTokens > 0 ? std::min(mostPages, pagesFor(shape.poolTokens)) : mostPages;
}

// Returns the most pages of a group that one sequence holds while it grows to this many tokens.
int mostHeldPages(int keptTokens, int chunkTokens, int tokens) {
    return pagesFor(keptTokens > 0 ? std::min(tokens, keptTokens + chunkTokens + pageTokens) : tokens);
}

// Returns how many bytes these layers take in a page of each group. The key is the group's `keptTokens`.
std::map<int, std::int64_t> pageBytesByGroup(const ModelSpec& spec, LayerRange layers, const CacheShape& shape) {
    std::map<int, std::int64_t> pageBytes;
    for (const LayerSpec& layer : std::span(spec.layers).subspan(layers.first, layers.end - layers.first)) {
        if (const LayerMemory memory = layer.memory(); memory.ownsPages()) {
            pageBytes[keptTokensOf(memory, shape)] += memory.pageBytes();
        }
    }
    return pageBytes;
}

// A GPU rounds a slab up to whole pages of its own, so a slab grows until that wastes at most a 32nd of it. A page of
// Llama 3 8B is just over 2 MiB: three would take 8 MiB, where 31 take 64.
std::int64_t pagesPerSlab(const Device& device, std::int64_t pageBytes) {
    std::int64_t pages = std::clamp<std::int64_t>(slabBytesWanted / pageBytes, 1, mostPagesWanted);
    while (31 * device.takenBytes(pages * pageBytes) > 32 * static_cast<std::uint64_t>(pages * pageBytes)) {
        ++pages;
    }
    return pages;
}

// A state is of no use without the sliding layers' windows at the same position, so a checkpoint costs those too.
CheckpointBudget checkpointBudgetOf(const ModelSpec& spec, const CacheShape& shape, std::uint64_t slotBytes,
                                    int spareCheckpoints) {
    auto checkpointBytes = static_cast<double>(slotBytes);
    int intervalBlocks = pagesFor(checkpointIntervalTokens);
    for (const auto& [window, pageBytes] : pageBytesByGroup(spec, allLayersOf(spec), shape)) {
        if (window < shape.contextTokens) {
            checkpointBytes += static_cast<double>(pagesFor(window) * pageBytes);
            intervalBlocks = std::max(intervalBlocks, checkpointIntervalWindows * pagesFor(window));
        }
    }
    const double fitting = shape.checkpointMebibytes.value_or(defaultCheckpointMebibytes) * (1 << 20) / checkpointBytes;
    auto count = static_cast<int>(std::min<double>(fitting, mostStateCheckpoints));
    if (!shape.checkpointMebibytes) {
        count = std::clamp(spareCheckpoints, leastDefaultCheckpoints, std::max(count, usualCheckpoints));
    }
    return {count, intervalBlocks};
}

// Returns the lengths at which a text of `tokens` tokens has left checkpoints of recurrent state along its way, if
// memory is ample. The earliest make way when the budget is full, and one place goes to the text's last whole block.
std::vector<int> intervalCheckpointsOf(const ModelSpec& spec, const CacheShape& shape, int tokens) {
    std::vector<int> lengths;
    if (const std::uint64_t slotBytes = stateSlotBytesOf(spec, allLayersOf(spec)); slotBytes > 0) {
        const CheckpointBudget budget = checkpointBudgetOf(spec, shape, slotBytes, std::numeric_limits<int>::max());
        for (int block = tokens / pageTokens - 2; block >= 0 && std::ssize(lengths) + 1 < budget.most(); --block) {
            if (budget.isIntervalEnd(block)) {
                lengths.push_back((block + 1) * pageTokens);
            }
        }
    }
    return lengths;
}

}  // namespace

KvCache::KvCache(std::span<Device* const> layerDevices, const ModelSpec& spec, const CacheShape& shape, int chunkTokens,
                 int spareCheckpoints) {
    for (const LayerSpec& layer : spec.layers) {
        addLayer(*layerDevices[layers_.size()], layer.memory(), shape, chunkTokens);
    }
    for (std::size_t layer = 0; layer < spec.layers.size(); ++layer) {
        states_.addLayer(*layerDevices[layer], spec.layers[layer].memory(), static_cast<int>(groups_.size()),
                         stateSlotLimitOf(shape));
    }
    if (states_.slotBytes() > 0) {
        groups_.push_back({.isRecurrent = true,
                           .checkpoints = checkpointBudgetOf(spec, shape, states_.slotBytes(), spareCheckpoints)});
    } else if (groups_.empty()) {
        groups_.emplace_back();  // no layer remembers anything, so its pages need no memory
    }
}

void KvCache::addLayer(Device& device, const LayerMemory& memory, const CacheShape& shape, int chunkTokens) {
    const auto index = static_cast<std::int32_t>(layers_.size());
    if (!memory.ownsPages()) {
        LayerCache cache = memory.attends() ? layers_[memory.sourceLayer] : LayerCache{};
        cache.layer = index;
        cache.isBorrowed = memory.attends();
        layerStorage_.push_back(memory.attends() ? layerStorage_[memory.sourceLayer] : noValue);
        layers_.push_back(cache);
        return;
    }
    const int pageLimit = pageLimitOf(shape);
    const int keptTokens = keptTokensOf(memory, shape);
    const std::size_t group = std::ranges::find(groups_, keptTokens, &CacheGroup::keptTokens) - groups_.begin();
    if (group == groups_.size()) {
        groups_.push_back({keptTokens});
    }
    auto found = std::ranges::find_if(
        storage_, [&](const Storage& other) { return &other.device == &device && other.group == group; });
    if (found == storage_.end()) {
        DeviceArray<PageEntry> directory(device, pageLimit);
        storage_.push_back({.device = device,
                            .group = group,
                            .pageLimit = pageLimit,
                            .budgetedPages = mostHeldPages(keptTokens, chunkTokens, shape.contextTokens),
                            .directory = std::move(directory)});
        found = std::prev(storage_.end());
    }
    Storage& storage = *found;
    layerStorage_.push_back(found - storage_.begin());
    layers_.push_back({.pages = storage.directory.address(),
                       .pageCount = pageLimit,
                       .group = static_cast<std::int32_t>(group),
                       .offsetBytes = storage.pageBytes,
                       .layer = index,
                       .windowTokens = memory.windowTokens,
                       .kvHeads = memory.kvHeads,
                       .headDim = memory.headDim});
    storage.pageBytes += memory.pageBytes();
}

std::pair<Device&, std::byte*> KvCache::locate(int layer, int page) const {
    const Storage& storage = storage_[layerStorage_[layer]];
    return {storage.device, storage.pages[page].address + layers_[layer].offsetBytes};
}

// The budgeted pages come in the slabs that slabBytesFor counts. Any other slab takes at most half of the free memory,
// which leaves some for the other groups.
void KvCache::addSlab(Storage& storage) {
    const std::int64_t pagesLeft = storage.pageLimit - std::ssize(storage.pages);
    if (pagesLeft == 0) {
        lackedMemory_ = false;
        throw DeviceFailure(
            FaultKind::OutOfMemory,
            fmt::format("The cache is at its limit of {} tokens (--cache-tokens).", storage.pageLimit * pageTokens));
    }
    const std::uint64_t freeBytes = storage.device.freeBytes();
    const auto takenBy = [&](std::int64_t pages) { return storage.device.takenBytes(pages * storage.pageBytes); };
    const std::int64_t budgetLeft = storage.budgetedPages - std::ssize(storage.pages);
    std::int64_t pageCount =
        std::min({pagesPerSlab(storage.device, storage.pageBytes), pagesLeft, budgetLeft > 0 ? budgetLeft : pagesLeft});
    if (budgetLeft <= 0 || takenBy(pageCount) > freeBytes) {
        while (pageCount > 1 && takenBy(pageCount) > freeBytes / 2) {
            --pageCount;
        }
    }
    if (takenBy(pageCount) > freeBytes) {
        throw DeviceFailure(FaultKind::OutOfMemory,
                            fmt::format("The cache needs {} more, and {} is free.", formatBytes(takenBy(pageCount)),
                                        formatBytes(freeBytes)));
    }
    const std::uint64_t bytes = pageCount * storage.pageBytes;
    std::byte* slab = storage.slabs.emplace_back(storage.device.allocate(bytes)).get();
    storage.device.zero(slab, bytes);
    for (std::int64_t page = 0; page < pageCount; ++page) {
        storage.pages.push_back({slab + page * storage.pageBytes});
    }
}

void KvCache::synchronise() {
    try {
        provideMemory();
    } catch (const DeviceFailure& failure) {
        if (failure.kind != FaultKind::OutOfMemory || !lackedMemory_ ||
            !states_.releaseIdleSlots(groups_.back().pool)) {
            throw;
        }
        provideMemory();
    }
}

void KvCache::provideMemory() {
    lackedMemory_ = true;
    for (Storage& storage : storage_) {
        const PagePool& pool = groups_[storage.group].pool;
        onDevice(storage.device, [&] {
            while (std::ssize(storage.pages) < pool.size()) {
                addSlab(storage);
            }
            for (int page = 0; page < pool.size(); ++page) {
                storage.pages[page].generation = pool.generationOf(page);
            }
            storage.directory.assign(storage.pages);
        });
    }
    states_.synchronise(groups_.back().pool);
    lackedMemory_ = false;
}

void KvCache::forgetPagesWithoutMemory() {
    shortages_.assign(groups_.size(), 0);
    for (const Storage& storage : storage_) {
        PagePool& pool = groups_[storage.group].pool;
        shortages_[storage.group] += std::max(0, pool.size() - static_cast<int>(storage.pages.size()));
        pool.shrinkTo(static_cast<int>(storage.pages.size()));
    }
}

bool KvCache::hasSpareSlabs(int chunkTokens) const {
    return groups_.size() > 1 && std::ranges::any_of(groups_, [&](const CacheGroup& group) {
               return !group.isRecurrent && group.pool.size() - group.pool.usedCount() > pagesFor(chunkTokens) + 1;
           });
}

void KvCache::releaseSlabs() {
    states_.releaseIdleSlots(groups_.back().pool);
    for (Storage& storage : storage_) {
        groups_[storage.group].pool.shrinkTo(0);
        storage.directory.assign(std::vector<PageEntry>(storage.pages.size()));
        storage.pages.clear();
        storage.slabs.clear();
    }
}

std::vector<HeldBytes> heldBytesByLayer(const ModelSpec& spec, const CacheShape& shape, int tokens) {
    const std::vector<int> checkpoints = intervalCheckpointsOf(spec, shape, tokens);
    std::vector<HeldBytes> held;
    for (const LayerSpec& layer : spec.layers) {
        const LayerMemory memory = layer.memory();
        const int window = keptTokensOf(memory, shape);
        const std::uint64_t pageBytes = memory.ownsPages() ? pageTokens * memory.tokenBytes() : 0;
        const CacheGroup group{window};
        const int firstRecent = window > 0 ? firstRecentBlock(window, tokens) : 0;
        int releasedPages = firstRecent;
        for (const int length : checkpoints) {
            releasedPages -= std::max(0, std::min(length / pageTokens, firstRecent) - group.firstBlockInView(length));
        }
        const int checkpointPages = std::min(releasedPages, pagesFor(window) + 2);
        held.push_back({memory.stateBytes() + (pagesFor(tokens) - releasedPages) * pageBytes,
                        (shape.checkpointMebibytes == 0.0 ? 0 : memory.stateBytes()) + checkpointPages * pageBytes});
    }
    return held;
}

std::uint64_t cacheBytesFor(const ModelSpec& spec, const CacheShape& shape, int chunkTokens, int tokens) {
    std::uint64_t bytes = stateSlotsPerSequence * stateSlotBytesOf(spec, allLayersOf(spec));
    for (const auto& [keptTokens, pageBytes] : pageBytesByGroup(spec, allLayersOf(spec), shape)) {
        bytes += mostHeldPages(keptTokens, chunkTokens, tokens) * pageBytes;
    }
    return bytes;
}

std::uint64_t slabBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers, const CacheShape& shape,
                           int chunkTokens, int tokens) {
    const std::uint64_t slotBytes = stateSlotBytesOf(spec, layers);
    std::uint64_t bytes = slotBytes > 0 ? stateSlotsPerSequence * device.takenBytes(slotBytes) : 0;
    for (const auto& [keptTokens, pageBytes] : pageBytesByGroup(spec, layers, shape)) {
        const std::int64_t pages = mostHeldPages(keptTokens, chunkTokens, tokens);
        const std::int64_t slabPages = pagesPerSlab(device, pageBytes);
        bytes += pages / slabPages * device.takenBytes(slabPages * pageBytes);
        bytes += pages % slabPages > 0 ? device.takenBytes(pages % slabPages * pageBytes) : 0;
    }
    return bytes;
}

std::uint64_t stateCopyBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers,
                                const CacheShape& shape) {
    if (stateSlotBytesOf(spec, allLayersOf(spec)) == 0) {
        return 0;
    }
    const std::uint64_t slotBytes = stateSlotBytesOf(spec, layers);
    std::uint64_t bytes = slotBytes > 0 ? device.takenBytes(slotBytes) : 0;
    for (const auto& [keptTokens, pageBytes] : pageBytesByGroup(spec, layers, shape)) {
        bytes += keptTokens < shape.contextTokens ? pagesFor(keptTokens) * pageBytes : 0;
    }
    return bytes;
}

std::uint64_t cacheTableBytesFor(const Device& device, const ModelSpec& spec, LayerRange layers,
                                 const CacheShape& shape) {
    const std::size_t groups = pageBytesByGroup(spec, allLayersOf(spec), shape).size() +
                               (stateSlotBytesOf(spec, allLayersOf(spec)) > 0 ? 1 : 0);
    const std::size_t tableEntries = groups * pagesFor(shape.contextTokens);
    const std::uint64_t stateDirectoryBytes =
        stateSlotBytesOf(spec, layers) > 0 ? device.takenBytes(stateSlotLimitOf(shape) * sizeof(PageEntry)) : 0;
    return pageBytesByGroup(spec, layers, shape).size() * device.takenBytes(pageLimitOf(shape) * sizeof(PageEntry)) +
           stateDirectoryBytes + shape.sequences * device.takenBytes(tableEntries * sizeof(PageReference));
}

}  // namespace kvscope
