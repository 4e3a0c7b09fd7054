#include "layers/state_memory.h"

#include "units.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvscope {

void StateMemory::addLayer(Device& device, const LayerMemory& memory, int group, int slotLimit) {
    const auto layer = static_cast<std::int32_t>(layers_.size());
    std::vector<LayerState>& parts = layers_.emplace_back();
    for (const std::int64_t floats : memory.stateFloats) {
        if (storage_.empty() || &storage_.back().device != &device) {  // a device's layers are adjacent
            DeviceArray<PageEntry> directory(device, slotLimit);
            storage_.push_back({.device = device, .slotLimit = slotLimit, .directory = std::move(directory)});
        }
        Storage& storage = storage_.back();
        parts.push_back({.slots = storage.directory.address(),
                         .slotCount = slotLimit,
                         .group = group,
                         .offsetBytes = static_cast<std::int64_t>(storage.slotBytes),
                         .layer = layer});
        storage.slotBytes += statePartBytes(floats);
    }
}

std::pair<Device&, std::byte*> StateMemory::locate(int layer, int part, int slot) const {
    const LayerState& place = state(layer, part);
    const Storage& storage =
        *std::ranges::find(storage_, place.slots, [](const Storage& other) { return other.directory.address(); });
    return {storage.device, storage.slots[slot].get() + place.offsetBytes + stateTagBytes};
}

std::uint64_t StateMemory::slotBytes() const {
    std::uint64_t bytes = 0;
    for (const Storage& storage : storage_) {
        bytes += storage.device.takenBytes(storage.slotBytes);
    }
    return bytes;
}

Buffer StateMemory::allocateSlot(const Storage& storage) {
    const std::uint64_t neededBytes = storage.device.takenBytes(storage.slotBytes);
    if (const std::uint64_t freeBytes = storage.device.freeBytes(); neededBytes > freeBytes) {
        throw DeviceFailure(FaultKind::OutOfMemory, fmt::format("The recurrent state needs {} more, and {} is free.",
                                                                formatBytes(neededBytes), formatBytes(freeBytes)));
    }
    Buffer slot = storage.device.allocate(storage.slotBytes);
    storage.device.zero(slot.get(), storage.slotBytes);
    return slot;
}

void StateMemory::synchronise(const PagePool& pool) {
    for (Storage& storage : storage_) {
        onDevice(storage.device, [&] {
            storage.slots.resize(std::min(pool.size(), storage.slotLimit));
            std::vector<PageEntry> entries;
            entries.reserve(storage.slots.size());
            for (int slot = 0; slot < pool.size(); ++slot) {
                const bool isInUse = pool.holdersOf(slot) > 0;
                if (slot < storage.slotLimit) {
                    if (isInUse && !storage.slots[slot]) {
                        storage.slots[slot] = allocateSlot(storage);
                    }
                    entries.push_back({storage.slots[slot].get(), pool.generationOf(slot)});
                } else if (isInUse) {
                    throw DeviceFailure(FaultKind::OutOfMemory,
                                        fmt::format("All {} slots of recurrent state are in use.", storage.slotLimit));
                }
            }
            storage.directory.assign(entries);
        });
    }
}

bool StateMemory::releaseIdleSlots(const PagePool& pool) {
    bool hasFreed = false;
    for (Storage& storage : storage_) {
        for (int slot = 0; slot < std::ssize(storage.slots); ++slot) {
            if (storage.slots[slot] && pool.holdersOf(slot) == 0) {
                storage.slots[slot] = nullptr;
                hasFreed = true;
            }
        }
    }
    return hasFreed;
}

}  // namespace kvscope
