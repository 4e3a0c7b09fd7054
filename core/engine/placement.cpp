#include "engine/placement.h"

#include "cpu/cpu_device.h"
#include "cuda/cuda_device.h"
#include "error.h"
#include "log.h"
#include "selftest/gpu_verdicts.h"
#include "units.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace kvscope {
namespace {

constexpr int shrunkenContext = 4096;
constexpr int placedCheckpoints = 4;

// The CPU's default chunk suits a small model. With a wide model, cancelling such a chunk would take many seconds.
// Experts are another matter: each sees only a few of a chunk's tokens, and is read once for all of them.
int suitedChunkTokens(const DeviceDescription& device, const ModelSpec& spec) {
    if (!device.sharesHostMemory) {
        return device.chunkTokens;
    }
    if (routesPerTokenOf(spec) > 0) {
        return 2 * device.chunkTokens;
    }
    return spec.hidden > 2048 ? std::min(device.chunkTokens, 96) : device.chunkTokens;
}

// Returns the smallest of the devices' chunk sizes, so that even the slowest device can be stopped quickly.
int chunkTokensFor(const ModelSpec& spec, const EngineOptions& options, const CacheShape& shape,
                   std::span<const PlacedLayers> parts) {
    int tokens = shape.contextTokens;
    for (const PlacedLayers& part : parts) {
        tokens = std::min(tokens, options.chunkTokens > 0 ? options.chunkTokens
                                                          : suitedChunkTokens(part.device->description(), spec));
    }
    return tokens;
}

void requireSplitBefore(const ModelSpec& spec, int layer) {
    int earlier = layer;
    while (!canSplitBefore(spec, earlier)) {
        --earlier;
    }
    if (earlier < layer) {
        throw Error(
            "--split changes the device at layer {}, but layers from there on share the cache or the weights of "
            "earlier ones. The nearest earlier place for a change is after {} layers.",
            layer, earlier);
    }
}

Placement placeAsNamed(const ModelSpec& spec, const std::vector<LayerShare>& shares, const EngineOptions& options,
                       const CacheShape& shape) {
    Placement placement{.shape = shape};
    int first = 0;
    for (const LayerShare& share : shares) {
        if (share.layers > 0) {
            requireSplitBefore(spec, first);
            const auto ordinal = gpuOrdinalOf(share.device);
            placement.parts.push_back(
                {ordinal ? startNamedGpu(*ordinal, options.cublasFolder) : makeCpuDevice(options.threads),
                 {first, first + share.layers}});
            first += share.layers;
        }
    }
    placement.chunkTokens = chunkTokensFor(spec, options, shape, placement.parts);
    return placement;
}

// GPUs take the last layers, and with them the head. What is left to the CPU includes the embedding table, which is
// large and costs next to no time. Routed experts are the first to be left in RAM, since a token reads few of them.
class AutomaticFit {
public:
    AutomaticFit(const Model& model, const EngineOptions& options, const CacheShape& shape)
        : model_(model), options_(options), wanted_(shape), shape_(shape), all_(allLayersOf(model.spec)) {}

    Placement place(const ProgressCallback& onProgress, const std::stop_token& stop) {
        startGpus(onProgress, stop);
        if (!fitsOnBestGpu() && options_.contextTokens == 0 && shape_.contextTokens > shrunkenContext) {
            shape_.contextTokens = shrunkenContext;
            chunkTokens_ = std::min(chunkTokens_, shrunkenContext);
        }
        const MemoryBudget whole = budgetOf(gpus_.front(), all_);
        if (fill() > 0) {
            leaveRoomForStates();
        }
        if (fill() > 0 && routesPerTokenOf(model_.spec) > 0) {
            leaveExpertsInRam();
        }
        if (fill() > 0) {
            cpu_ = {makeCpuDevice(options_.threads)};
            chunkTokens_ = std::min(chunkTokens_, chunkTokensFor(model_.spec, options_, shape_, std::span(&cpu_, 1)));
            cpu_.layers = {0, fill()};
        }
        if (cpu_.layers.end == all_.end) {
            const DeviceDescription& gpu = gpus_.front().part.device->description();
            throw Error("{}",
                        afterFailedTests(fmt::format("{} does not fit on {} ({}), and nor does its last layer. {}",
                                                     model_.name, gpu.id, gpu.name, whole.describe())));
        }
        return finish();
    }

private:
    struct Gpu {
        PlacedLayers part;
        std::uint64_t freeBytes = 0;
    };

    // Starts GPUs, and sorts them by free memory. A started GPU costs memory, so this stops once one fits the model.
    void startGpus(const ProgressCallback& onProgress, const std::stop_token& stop) {
        std::vector<GpuListing> listed = listGpus();
        listed.resize(std::max<std::size_t>(listed.size(), 1));  // if none is listed, starting GPU 0 tells why
        std::string firstRefusal;
        for (const GpuListing& listing : listed) {
            try {
                PlacedLayers part{startTestedGpu(listing.ordinal, options_.cublasFolder, onProgress, stop)};
                chunkTokens_ = chunkTokensFor(model_.spec, options_, shape_, std::span(&part, 1));
                const std::uint64_t freeBytes = part.device->freeBytes();
                gpus_.push_back({std::move(part), freeBytes});
            } catch (const FailedSelfTest& error) {
                logError(error.what());
                failedTests_ = afterFailedTests(error.what());
                continue;
            } catch (const Error& error) {
                logWarning(error.what());
                firstRefusal = firstRefusal.empty() ? error.what() : firstRefusal;
                continue;
            }
            std::ranges::stable_sort(gpus_, std::greater(), &Gpu::freeBytes);
            if (fitsOnBestGpu()) {
                return;
            }
        }
        if (gpus_.empty()) {
            throw Error("{}", afterFailedTests(firstRefusal));
        }
    }

    std::string afterFailedTests(const std::string& text) const {
        return failedTests_ + (failedTests_.empty() || text.empty() ? "" : " ") + text;
    }

    MemoryBudget budgetOf(const Gpu& gpu, LayerRange layers) const {
        return {*gpu.part.device, model_,       layers,
                shape_,           chunkTokens_, gpu.freeBytes - desktopReserveOf(gpu.freeBytes)};
    }

    bool fitsOnBestGpu() const { return budgetOf(gpus_.front(), all_).fitsWhole(); }

    bool holds(const Gpu& gpu, LayerRange layers) const {
        const MemoryBudget budget = budgetOf(gpu, layers);
        const int checkpoints = shape_.checkpointMebibytes == 0.0 ? 0 : placedCheckpoints;
        return budget.fitsWhole() && (!leavesRoomForStates_ || budget.spareCheckpoints() >= checkpoints);
    }

    // The GPUs are about to be filled to the brim, so they keep room for a few checkpoints of recurrent state and for
    // an inspection, unless they would then hold no layer.
    void leaveRoomForStates() {
        leavesRoomForStates_ = true;
        hostExpertsEnd_ = routesPerTokenOf(model_.spec) > 0 ? all_.end : 0;
        leavesRoomForStates_ = fill() < all_.end;
        hostExpertsEnd_ = 0;
    }

    // Leaves as few layers' experts in RAM as it can, and the first ones. It keeps the wanted context if that fits too.
    void leaveExpertsInRam() {
        const CacheShape shrunken = std::exchange(shape_, wanted_);
        hostExpertsEnd_ = all_.end;
        if (fill() > 0) {
            shape_ = shrunken;
        }
        const int leastLeft = fill();
        for (int tooFew = 0; tooFew + 1 < hostExpertsEnd_;) {
            const int enough = std::exchange(hostExpertsEnd_, std::midpoint(tooFew, hostExpertsEnd_));
            if (fill() > leastLeft) {
                tooFew = std::exchange(hostExpertsEnd_, enough);
            }
        }
    }

    // Gives each GPU in turn as many of the remaining layers as it holds, and returns how many are left.
    int fill() {
        int left = all_.end;
        for (Gpu& gpu : gpus_) {
            int first = left;
            for (int next = left - 1; next >= 0 && holds(gpu, {next, left, hostExpertsEnd_}); --next) {
                first = canSplitBefore(model_.spec, next) ? next : first;
            }
            gpu.part.layers = {first, left, hostExpertsEnd_};
            left = first;
        }
        return left;
    }

    Placement finish() {
        Placement placement{.shape = shape_, .chunkTokens = chunkTokens_};
        std::vector<std::string> shares;
        const auto add = [&](PlacedLayers& part, const std::string& remark) {
            if (const int count = part.layers.end - part.layers.first; count > 0) {
                shares.push_back(fmt::format("{} layer{} on {}{}", count, count == 1 ? "" : "s",
                                             part.device->description().id, remark));
                placement.parts.push_back(std::move(part));
            }
        };
        add(cpu_, "");
        std::uint64_t hostExpertBytes = 0;
        for (auto gpu = gpus_.rbegin(); gpu != gpus_.rend(); ++gpu) {
            const LayerRange layers = gpu->part.layers;
            const WeightFacts& weights = model_.weights;
            if (const auto bytes = weights.bytesOf({layers.first, layers.end}) - weights.bytesOf(layers); bytes > 0) {
                gpu->part.expertHost = makeCpuDevice(options_.threads);
                hostExpertBytes += bytes;
            }
            add(gpu->part, fmt::format(" ({} free, of which {} is left to the desktop)", formatBytes(gpu->freeBytes),
                                       formatBytes(desktopReserveOf(gpu->freeBytes))));
        }
        const bool shrank = shape_.contextTokens < wanted_.contextTokens;
        if (shrank || shares.size() > 1 || hostExpertBytes > 0) {
            const std::string context =
                fmt::format("has a context of {} tokens, not {}, and ", shape_.contextTokens, wanted_.contextTokens);
            placement.note = fmt::format("To fit in GPU memory, {} {}runs {}.", model_.name, shrank ? context : "",
                                         fmt::join(shares, " and "));
        }
        if (hostExpertBytes > 0) {
            placement.note +=
                fmt::format(" Of its experts, {} stay in RAM and run on the CPU.", formatBytes(hostExpertBytes));
        }
        placement.note = afterFailedTests(placement.note);
        return placement;
    }

    const Model& model_;
    const EngineOptions& options_;
    CacheShape wanted_;
    CacheShape shape_;
    LayerRange all_;
    int chunkTokens_ = 0;
    int hostExpertsEnd_ = 0;
    bool leavesRoomForStates_ = false;
    std::vector<Gpu> gpus_;
    PlacedLayers cpu_;
    std::string failedTests_;  // the reports of the failed self-tests
};

}  // namespace

std::uint64_t desktopReserveOf(std::uint64_t gpuBytes) {
    return std::min(gpuBytes / 8, std::uint64_t{1} << 30);
}

Placement placeModel(const Model& model, const EngineOptions& options, const CacheShape& shape,
                     const ProgressCallback& onProgress, const std::stop_token& stop) {
    if (!options.split.empty()) {
        return placeAsNamed(model.spec, parseSplit(options.split), options, shape);
    }
    if (options.device != "auto") {
        return placeAsNamed(model.spec, {{options.device, allLayersOf(model.spec).end}}, options, shape);
    }
    try {
        return AutomaticFit(model, options, shape).place(onProgress, stop);
    } catch (const DeviceFailure& failure) {
        if (failure.kind == FaultKind::DeviceLost) {
            throw;
        }
        throw Error("{}", failure.what());
    }
}

Placement placeOnCpu(const Model& model, const EngineOptions& options, const CacheShape& shape) {
    return placeAsNamed(model.spec, {{"cpu", allLayersOf(model.spec).end}}, options, shape);
}

}  // namespace kvscope
