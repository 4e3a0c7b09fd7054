// Decides which device runs which of a model's layers.
#pragma once

#include "engine/memory_budget.h"
#include "protocol/options.h"

namespace kvscope {

struct PlacedLayers {
    std::unique_ptr<Device> device;
    LayerRange layers;
    std::unique_ptr<Device> expertHost;  // the CPU, if `device` is a GPU that leaves some experts in RAM
};

struct Placement {
    std::vector<PlacedLayers> parts;  // in the order of the layers
    CacheShape shape;
    int chunkTokens = 0;
    std::string note;  // the GPUs that `auto` left out for a failed self-test, and what it did to make the model fit
};

// How much of a GPU's memory `auto` leaves for the desktop and other programs.
std::uint64_t desktopReserveOf(std::uint64_t gpuBytes);

// Starts the devices that `options` name, or under `auto` the GPUs that the model needs. `shape` has the context that
// is wanted. Throws an Error if a named device cannot start. `auto` first tests a GPU that is new to it, and throws an
// Error if no GPU works or holds a layer, DeviceFailure if one is lost, or Cancelled.
Placement placeModel(const Model& model, const EngineOptions& options, const CacheShape& shape,
                     const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

Placement placeOnCpu(const Model& model, const EngineOptions& options, const CacheShape& shape);

}  // namespace kvscope
