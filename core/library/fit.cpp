#include "library/fit.h"

#include "cuda/cuda_device.h"
#include "engine/placement.h"
#include "platform/system.h"
#include "units.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvscope {
namespace {

std::uint64_t shareOfWeights(const LibraryEntry& entry, double share) {
    return static_cast<std::uint64_t>(static_cast<double>(entry.sizeBytes + entry.growthBytes) *
                                      std::clamp(share, 0.0, 1.0));
}

std::uint64_t bytesWithoutExperts(const LibraryEntry& entry) {
    return shareOfWeights(entry, 1 - entry.sparseParts.expertShare) + entry.cacheBytes;
}

std::uint64_t wholeBytes(const LibraryEntry& entry) {
    return entry.sizeBytes + entry.growthBytes + entry.cacheBytes;
}

// The first layer is the first to go to the CPU, which looks the per-layer embeddings up in the mapped file.
std::uint64_t bytesWithoutTable(const LibraryEntry& entry) {
    return wholeBytes(entry) - shareOfWeights(entry, entry.sparseParts.tableShare);
}

}  // namespace

MemoryRoom measureMemoryRoom(std::string_view device) {
    MemoryRoom room{.ramBytes = availableMemoryBytes()};
    for (const GpuListing& gpu : device == "cpu" ? std::vector<GpuListing>() : listGpus()) {
        if (device == "auto" || gpuOrdinalOf(device) == gpu.ordinal) {
            room.gpuBytes += gpu.totalBytes - std::min(gpu.totalBytes, desktopReserveOf(gpu.totalBytes));
        }
    }
    return room;
}

Fit fitOf(const LibraryEntry& entry, const MemoryRoom& room) {
    if (entry.format == ModelFormat::Adapter || entry.sizeBytes == 0) {
        return Fit::Unknown;
    }
    const std::uint64_t allRoomBytes = room.gpuBytes + room.ramBytes;
    if (entry.copiedBytes > room.ramBytes || bytesWithoutTable(entry) > allRoomBytes) {
        return Fit::No;
    }
    if (wholeBytes(entry) <= room.gpuBytes) {
        return Fit::Gpu;
    }
    if (entry.sparseParts.expertShare > 0 && room.gpuBytes > 0 && bytesWithoutExperts(entry) <= room.gpuBytes &&
        wholeBytes(entry) <= allRoomBytes) {
        return Fit::ExpertsInRam;
    }
    return room.gpuBytes > 0 ? Fit::PartlyGpu : Fit::Ram;
}

std::string explainFit(const LibraryEntry& entry, const MemoryRoom& room) {
    const Fit fit = fitOf(entry, room);
    if (fit == Fit::Unknown) {
        return entry.format == ModelFormat::Adapter ? "An adapter fits where its base does." : "Its size is not known.";
    }
    const std::string gpu = room.gpuBytes > 0 ? formatBytes(room.gpuBytes) + " of GPU memory and " : "";
    const std::string experts =
        fit == Fit::ExpertsInRam ? fmt::format(" The GPU needs only about {} of that, since experts can stay in RAM.",
                                               formatBytes(bytesWithoutExperts(entry)))
                                 : "";
    const std::string copies =
        entry.copiedBytes > 0
            ? fmt::format(" Loading copies {} of its weights into RAM, on any device.", formatBytes(entry.copiedBytes))
            : "";
    const bool gpuHoldsTable = fit == Fit::Gpu || fit == Fit::ExpertsInRam;
    return fmt::format("Needs about {} {}, and {}{} of RAM can be used.{}{}",
                       formatBytes(gpuHoldsTable ? wholeBytes(entry) : bytesWithoutTable(entry)),
                       entry.cacheBytes > 0 ? "for up to 4,096 tokens" : "for its weights", gpu,
                       formatBytes(room.ramBytes), experts, copies);
}

std::string explainActiveSize(const LibraryEntry& entry) {
    const SparseParts& parts = entry.sparseParts;
    const bool hasExperts = parts.expertShare > 0 && parts.experts > 0;
    if (entry.sizeBytes == 0 || (!hasExperts && parts.tableShare == 0)) {
        return {};
    }
    const double idleShare =
        parts.tableShare + (hasExperts ? parts.expertShare * (parts.experts - parts.chosenExperts) / parts.experts : 0);
    return fmt::format("A token {}, and reads about {}.",
                       hasExperts ? fmt::format("uses {} of its {} experts", parts.chosenExperts, parts.experts)
                                  : "looks up one row of its per-layer embeddings",
                       formatBytes(shareOfWeights(entry, 1 - idleShare)));
}

}  // namespace kvscope
