#include "library/plan.h"

#include "engine/engine.h"
#include "engine/placement.h"
#include "engine/step_recording.h"
#include "error.h"
#include "library/describe.h"
#include "library/find_outline.h"
#include "library/fit.h"
#include "units.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace kvscope {
namespace {

void requirePlannable(const EngineOptions& options) {
    if (!options.adapter.empty()) {
        throw Error("A plan cannot follow --lora. An adapter adds about its file's size to the weights, and nothing to "
                    "the cache. Leave the option out.");
    }
    if (!options.split.empty()) {
        throw Error("A plan cannot follow --split, since it counts all devices together. Leave the option out.");
    }
}

bool namesGpu(const EngineOptions& options) {
    return options.device != "auto" && options.device != "cpu";
}

// A model's needs at any context. The CPU sizes the working memory for a GPU too, which would otherwise have to start.
class Needs {
public:
    Needs(const Model& model, const ModelOutline& outline, EngineOptions options, const MemoryRoom& room)
        : model_(model), options_(std::move(options)), room_(room),
          entry_{.sizeBytes = model.weights.totalBytes, .copiedBytes = outline.copiedBytes} {
        library::readSparseParts(entry_, outline);
        if (options_.chunkTokens == 0 && room.gpuBytes > 0) {
            options_.chunkTokens = gpuChunkTokens;
        }
        cpu_ = placeOnCpu(model, options_, shapeAt(model.spec.maxContextTokens));
    }

    CacheShape shapeAt(int tokens) const {
        EngineOptions options = options_;
        options.contextTokens = tokens;
        return Engine::cacheShapeFor(options);
    }

    int chunkTokensAt(int tokens) const { return std::min(cpu_.chunkTokens, tokens); }

    MemoryBudget budgetAt(int tokens) const {
        return {*cpu_.parts.front().device, model_, allLayersOf(model_.spec), shapeAt(tokens),
                chunkTokensAt(tokens),      0};
    }

    // A model with both recurrent state and windows keeps windows along a long text, and its trace counts them.
    std::uint64_t checkpointWindowBytesAt(int tokens) const {
        const auto heldBytes = [&](const CacheShape& shape) {
            const std::vector<HeldBytes> held = heldBytesByLayer(model_.spec, shape, tokens - 1);
            return std::transform_reduce(held.begin(), held.end(), std::uint64_t{0}, std::plus(),
                                         std::mem_fn(&HeldBytes::ofSequence));
        };
        CacheShape withoutCheckpoints = shapeAt(tokens);
        withoutCheckpoints.checkpointMebibytes = 0;
        return heldBytes(shapeAt(tokens)) - heldBytes(withoutCheckpoints);
    }

    // A GPU that the user names has no fallback.
    Fit fitAt(int tokens) const {
        const MemoryBudget budget = budgetAt(tokens);
        LibraryEntry entry = entry_;
        entry.cacheBytes = budget.cacheBytes + checkpointWindowBytesAt(tokens) + budget.activationBytes;
        const Fit fit = fitOf(entry, room_);
        return namesGpu(options_) && fit != Fit::Gpu ? Fit::No : fit;
    }

    int largestContext(bool (*isEnough)(Fit)) const {
        int enough = 0;
        for (int tooMany = model_.spec.maxContextTokens + 1; enough + 1 < tooMany;) {
            const int tokens = std::midpoint(enough, tooMany);
            (isEnough(fitAt(tokens)) ? enough : tooMany) = tokens;
        }
        return enough;
    }

private:
    const Model& model_;
    EngineOptions options_;
    MemoryRoom room_;
    LibraryEntry entry_;
    Placement cpu_;
};

// The last token of a full context is sampled and never fed in, so the cache holds one token fewer.
void addCacheByLayer(const ModelSpec& spec, const CacheShape& shape, MemoryPlan& plan) {
    const std::vector<LayerSummary> layers = layerSummariesOf(spec);
    const std::vector<HeldBytes> held = heldBytesByLayer(spec, shape, shape.contextTokens - 1);
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
        LayerKindPlan& kind = plan.layerKinds[static_cast<std::size_t>(cacheKindOf(layers[layer]))];
        ++kind.layers;
        kind.cacheBytes += held[layer].ofSequence;
        plan.cacheBytes += held[layer].ofSequence;
        plan.checkpointBytes += held[layer].ofCheckpoint;
    }
}

}  // namespace

MemoryPlan planMemory(const ModelOutline& outline, const EngineOptions& options, const MemoryRoom& room) {
    requirePlannable(options);
    const Model model{.name = outline.name, .spec = outline.spec, .weights = outline.weights};
    Engine::check(model, options);
    const int tokens = Engine::contextTokensFor(model, options);
    if (options.cacheTokens > 0 && options.cacheTokens < tokens) {
        throw Error(
            "--cache-tokens is {}, which leaves no room for a full sequence of {} tokens. Lower --ctx to match.",
            options.cacheTokens, tokens);
    }
    const Needs needs(model, outline, options, room);
    const MemoryBudget budget = needs.budgetAt(tokens);
    MemoryPlan plan{.name = library::tidied(model.name),
                    .family = model.spec.family,
                    .isFromConfig = outline.isFromConfig,
                    .contextTokens = tokens,
                    .maxContextTokens = model.spec.maxContextTokens,
                    .chunkTokens = needs.chunkTokensAt(tokens),
                    .weightBytes = model.weights.totalBytes,
                    .peakCacheBytes = budget.cacheBytes + needs.checkpointWindowBytesAt(tokens),
                    .workingBytes = budget.activationBytes,
                    .room = room,
                    .fit = needs.fitAt(tokens),
                    .gpuContextTokens = needs.largestContext([](Fit fit) { return fit == Fit::Gpu; }),
                    .fittingContextTokens = needs.largestContext([](Fit fit) { return fit != Fit::No; })};
    for (const WeightType type : model.weights.types) {
        plan.weightTypes.emplace_back(factsOf(type).name);
    }
    std::ranges::transform(outline.notes, std::back_inserter(plan.notes), library::tidied);
    if (const std::uint64_t tableBytes = model.weights.layerInputTableBytes; tableBytes > 0) {
        plan.notes.push_back(fmt::format("Of the weights, {} are per-layer embeddings. The CPU looks them up in the "
                                         "file, so they count towards the fit only where a GPU runs layer 0.",
                                         formatBytes(tableBytes)));
    }
    addCacheByLayer(model.spec, needs.shapeAt(tokens), plan);
    return plan;
}

MemoryPlan planMemory(const std::string& model, const EngineOptions& options, const std::stop_token& stop) {
    requirePlannable(options);
    const MemoryRoom room = measureMemoryRoom(options.device);
    if (namesGpu(options) && room.gpuBytes == 0) {
        throw Error("--device {} cannot be used: this machine has no such GPU that KVScope can run on.",
                    options.device);
    }
    return planMemory(findOutline(model, stop), options, room);
}

}  // namespace kvscope
