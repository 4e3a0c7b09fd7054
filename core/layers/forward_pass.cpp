#include "layers/forward_pass.h"

#include <array>

namespace kvscope {
namespace {

int logitRowsFor(const WorkLimits& limits) {
    return std::max(limits.sequences, std::min(limits.tokens, 6));
}

// The sizes of the Workspace's buffers, in order, and then that of the logits.
std::array<std::uint64_t, 6> activationFloats(const ModelSpec& spec, LayerRange layers, const WorkLimits& limits) {
    const std::uint64_t tokens = limits.tokens;
    const BlockWidths widths = blockWidthsOf(spec);
    return {tokens * spec.hidden,
            tokens * spec.hidden,
            tokens * widths.projected,
            tokens * widths.mixed,
            tokens * widths.inner,
            layers.end == std::ssize(spec.layers) ? static_cast<std::uint64_t>(logitRowsFor(limits)) * spec.vocabulary
                                                  : 1};
}

}  // namespace

ForwardPass::ForwardPass(Device& device, const ModelSpec& spec, LayerRange layers, const Weights& weights,
                         const KvCache& cache, const WorkLimits& limits)
    : device_(device), spec_(spec), layers_(layers), weights_(weights), cache_(cache),
      logitRows_(logitRowsFor(limits)) {
    const auto sizes = activationFloats(spec, layers, limits);
    for (float** activation : {&work_.hidden, &work_.scratch, &work_.projected, &work_.mixed, &work_.inner, &logits_}) {
        buffers_.push_back(device.allocate(sizes[buffers_.size()] * sizeof(float)));
        *activation = addressOf<float>(buffers_.back());
    }
}

std::uint64_t ForwardPass::activationBytes(const Device& device, const ModelSpec& spec, LayerRange layers,
                                           const WorkLimits& limits) {
    std::uint64_t bytes = 0;
    for (const std::uint64_t floats : activationFloats(spec, layers, limits)) {
        bytes += device.takenBytes(floats * sizeof(float));
    }
    return bytes;
}

void ForwardPass::runLayers(const Step& step, const StepProbe& probe) {
    if (layers_.first == 0) {
        device_.embed({step, weights_.embedding, spec_.embeddingScale, work_.hidden, weights_.positions,
                       weights_.embeddingAdapter});
    }
    for (int index = layers_.first; index < layers_.end; ++index) {
        if (probe.beforeLayer) {
            probe.beforeLayer(device_, index, work_.hidden);
        }
        const LayerWeights& layer = weights_.layers[index - layers_.first];
        const LayerStep layerStep{device_, step, cache_.layer(index), work_, probe};
        std::visit([&](const auto& mixer) { layerStep.run(mixer); }, layer.mixer);
        std::visit([&](const auto& block) { layerStep.run(block); }, layer.feedForward);
        if (probe.afterLayer) {
            probe.afterLayer(device_, index, work_.hidden);
        }
    }
}

void ForwardPass::computeLastLogits(const Step& step) {
    const float* lastRows = work_.hidden;
    if (step.tokenCount != step.sequenceCount) {
        device_.selectLast({step, work_.hidden, spec_.hidden, work_.scratch});
        lastRows = work_.scratch;
    }
    device_.project({lastRows, step.sequenceCount, weights_.finalNorm, {weights_.head}, logits_, spec_.logitSoftCap});
}

void ForwardPass::sample(const Step& step) {
    device_.sample({step, logits_, spec_.vocabulary});
}

void ForwardPass::readLogits(int tokens, const LogitsCallback& onRows) {
    for (int first = 0; first < tokens; first += logitRows_) {
        const int count = std::min(logitRows_, tokens - first);
        device_.project({work_.hidden + std::int64_t{first} * spec_.hidden,
                         count,
                         weights_.finalNorm,
                         {weights_.head},
                         logits_,
                         spec_.logitSoftCap});
        readSampledLogits(count, onRows);
    }
}

void ForwardPass::readSampledLogits(int sequences, const LogitsCallback& onRows) {
    std::vector<float> rows(static_cast<std::size_t>(sequences) * spec_.vocabulary);
    device_.download(std::as_writable_bytes(std::span(rows)), logits_);
    onRows(rows);
}

}  // namespace kvscope
