#include "library/fit.h"

#include "cuda/cuda_device.h"
#include "engine/placement.h"
#include "platform/system.h"
#include "units.h"

#include <fmt/core.h>

namespace kvscope {

MemoryRoom measureMemoryRoom() {
    MemoryRoom room{.ramBytes = availableMemoryBytes()};
    for (const GpuListing& gpu : listGpus()) {
        room.gpuBytes += gpu.totalBytes - std::min(gpu.totalBytes, desktopReserveOf(gpu.totalBytes));
    }
    return room;
}

Fit fitOf(const LibraryEntry& entry, const MemoryRoom& room) {
    const std::uint64_t neededBytes = entry.sizeBytes + entry.cacheBytes;
    if (entry.format == ModelFormat::Adapter || entry.sizeBytes == 0) {
        return Fit::Unknown;
    }
    if (neededBytes <= room.gpuBytes) {
        return Fit::Gpu;
    }
    if (neededBytes > room.gpuBytes + room.ramBytes) {
        return Fit::No;
    }
    return room.gpuBytes > 0 ? Fit::PartlyGpu : Fit::Ram;
}

std::string explainFit(const LibraryEntry& entry, const MemoryRoom& room) {
    if (fitOf(entry, room) == Fit::Unknown) {
        return entry.format == ModelFormat::Adapter ? "An adapter fits where its base does." : "Its size is not known.";
    }
    const std::string gpu = room.gpuBytes > 0 ? formatBytes(room.gpuBytes) + " of GPU memory and " : "";
    return fmt::format(
        "Needs about {} {}, and {}{} of RAM can be used.", formatBytes(entry.sizeBytes + entry.cacheBytes),
        entry.cacheBytes > 0 ? "for up to 4,096 tokens" : "for its weights", gpu, formatBytes(room.ramBytes));
}

}  // namespace kvscope
