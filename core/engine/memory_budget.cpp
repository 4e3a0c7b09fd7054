#include "engine/memory_budget.h"

#include "cache/prefix_index.h"
#include "engine/bias_row.h"
#include "engine/sequence.h"
#include "engine/step_block.h"
#include "layers/forward_pass.h"
#include "units.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace kvscope {
namespace {

// A check of the cache holds the inspected state while a second sequence steps from one state to the next.
constexpr int inspectionStates = 3;

std::uint64_t workingBytesFor(const Device& device, const Model& model, LayerRange layers, const CacheShape& shape,
                              int chunkTokens) {
    const ModelSpec& spec = model.spec;
    const WorkLimits limits = workLimitsFor(model, shape, chunkTokens);
    const int layerCount = allLayersOf(spec).end;
    // The device that samples holds two masks for each sequence: the tokens seen so far, and the tokens allowed next.
    const int masks = layers.end == layerCount ? 2 * shape.sequences : 0;
    // As with pages, there is always room for one answer's bias, and further answers get theirs as memory allows.
    const int biasRows = layers.end == layerCount ? 1 : 0;
    return ForwardPass::activationBytes(device, spec, layers, limits) + device.scratchBytes(limits) +
           device.takenBytes(StepBlock::bytesFor(limits, layerCount)) +
           cacheTableBytesFor(device, spec, layers, shape) +
           masks * device.takenBytes(TokenMask(spec.vocabulary).words().size_bytes()) +
           biasRows * device.takenBytes(BiasRow::bytesFor(spec.vocabulary));
}

std::uint64_t idleContextBytesFor(const ModelSpec& spec, LayerRange layers, const CacheShape& shape) {
    std::uint64_t bytes = 0;
    for (int layer = layers.first; layer < layers.end; ++layer) {
        if (const LayerMemory memory = spec.layers[layer].memory(); memory.ownsPages()) {
            const int keptTokens = shape.keepsEverything ? 0 : memory.windowTokens;
            bytes += PrefixIndex::idlePagesPerContext(keptTokens, shape.contextTokens) * memory.pageBytes();
        }
    }
    return bytes;
}

}  // namespace

WorkLimits workLimitsFor(const Model& model, const CacheShape& shape, int chunkTokens) {
    const ModelSpec& spec = model.spec;
    const BlockWidths widths = blockWidthsOf(spec);
    return {.tokens = std::max(chunkTokens, shape.sequences),
            .sequences = shape.sequences,
            .columns = widths.columns,
            .heads = widths.heads,
            .headDim = widths.headDim,
            .vocabulary = spec.vocabulary,
            .contextTokens = shape.contextTokens,
            .adapterRank = model.weights.adapterRank,
            .experts = widths.experts,
            .routesPerToken = routesPerTokenOf(spec),
            .expertWidth = widths.expertWidth,
            .expertColumns = widths.expertColumns};
}

MemoryBudget::MemoryBudget(const Device& device, const Model& model, LayerRange layers, const CacheShape& shape,
                           int chunkTokens, std::uint64_t freeOnDevice)
    : activationBytes(workingBytesFor(device, model, layers, shape, chunkTokens)),
      cacheBytes(slabBytesFor(device, model.spec, layers, shape, chunkTokens, shape.contextTokens)),
      stateCopyBytes(stateCopyBytesFor(device, model.spec, layers, shape)),
      idleContextBytes(idleContextBytesFor(model.spec, layers, shape)), freeBytes(freeOnDevice),
      contextTokens(shape.contextTokens) {
    for (const std::uint64_t bytes : model.weights.piecesOf(layers)) {
        weightBytes += device.takenBytes(bytes);
    }
    // The CPU looks the rows of the per-layer embeddings up in the mapped file.
    if (device.description().sharesHostMemory && layers.first == 0 && model.spec.layerInputWidth > 0) {
        weightBytes -= device.takenBytes(model.weights.layerInputTableBytes);
    }
    for (int tooMany = contextTokens + 1; fittingTokens + 1 < tooMany;) {
        const int tokens = (fittingTokens + tooMany) / 2;
        const std::uint64_t needed =
            weightBytes + activationBytes + slabBytesFor(device, model.spec, layers, shape, chunkTokens, tokens);
        (needed <= freeBytes ? fittingTokens : tooMany) = tokens;
    }
}

std::uint64_t MemoryBudget::spareBytes(std::uint64_t keptBytes) const {
    return freeBytes - std::min(freeBytes, weightBytes + activationBytes + cacheBytes + keptBytes);
}

std::uint64_t MemoryBudget::spareContexts(std::uint64_t keptBytes) const {
    return idleContextBytes > 0 ? spareBytes(keptBytes) / 3 / idleContextBytes
                                : std::numeric_limits<std::uint64_t>::max();
}

int MemoryBudget::spareCheckpoints(std::uint64_t keptBytes) const {
    constexpr int plenty = std::numeric_limits<int>::max();
    if (stateCopyBytes == 0) {
        return plenty;
    }
    return static_cast<int>(std::min<std::uint64_t>(spareBytes(keptBytes) / stateCopyBytes, plenty)) - inspectionStates;
}

std::string MemoryBudget::describe() const {
    std::string text =
        fmt::format("It needs {} ({} of weights, {} to work in and {} for a context of {} tokens), and {} is free.",
                    formatBytes(weightBytes + activationBytes + cacheBytes), formatBytes(weightBytes),
                    formatBytes(activationBytes), formatBytes(cacheBytes), contextTokens, formatBytes(freeBytes));
    if (fittingTokens == 0) {
        text += " No context would fit.";
    } else if (fittingTokens < contextTokens) {
        text += fmt::format(" A context of {0} tokens would fit (--ctx {0}).", fittingTokens);
    }
    return text;
}

}  // namespace kvscope
