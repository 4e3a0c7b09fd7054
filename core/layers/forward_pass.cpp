#include "layers/forward_pass.h"

#include <array>

namespace kvscope {
namespace {

int logitRowsFor(const WorkLimits& limits) {
    return std::max(limits.sequences, std::min(limits.tokens, 6));
}

// In the order of ForwardPass's members.
std::array<std::uint64_t, 6> activationFloats(const ModelSpec& spec, LayerRange layers, const WorkLimits& limits) {
    const std::uint64_t tokens = limits.tokens;
    return {tokens * spec.hidden,
            tokens * spec.hidden,
            tokens * (spec.heads + 2 * spec.kvHeads) * spec.headDim,
            tokens * spec.heads * spec.headDim,
            tokens * spec.feedForward,
            layers.end == std::ssize(spec.layers) ? static_cast<std::uint64_t>(logitRowsFor(limits)) * spec.vocabulary
                                                  : 1};
}

}  // namespace

ForwardPass::ForwardPass(Device& device, const ModelSpec& spec, LayerRange layers, const Weights& weights,
                         const KvCache& cache, const WorkLimits& limits)
    : device_(device), spec_(spec), layers_(layers), weights_(weights), cache_(cache),
      logitRows_(logitRowsFor(limits)) {
    const auto sizes = activationFloats(spec, layers, limits);
    for (float** activation : {&hidden_, &scratch_, &qkv_, &mixed_, &inner_, &logits_}) {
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
        device_.embed(
            {step, weights_.embedding, spec_.embeddingScale, hidden_, weights_.positions, weights_.embeddingAdapter});
    }
    for (int index = layers_.first; index < layers_.end; ++index) {
        if (probe.beforeLayer) {
            probe.beforeLayer(device_, index, hidden_);
        }
        runLayer(step, weights_.layers[index - layers_.first], cache_.layer(index), probe);
    }
}

void ForwardPass::runLayer(const Step& step, const LayerWeights& layer, const LayerCache& cache,
                           const StepProbe& probe) {
    const int tokens = step.tokenCount;
    device_.project({hidden_, tokens, layer.attentionNorm, {layer.query, layer.key, layer.value}, qkv_});
    device_.rotateAndStore({step, cache, qkv_, spec_.heads, layer.queryNorm, layer.keyNorm, layer.inverseFrequencies,
                            layer.longInverseFrequencies, spec_.interleavedRope});
    const AttendArguments attention{
        step, cache, qkv_, spec_.heads, layer.attentionScale, mixed_, spec_.attentionSoftCap};
    device_.attend(attention);
    device_.addProjection({step, Operation::AttentionOutput, cache.layer, mixed_, layer.output, layer.postAttentionNorm,
                           scratch_, hidden_});
    device_.gate({hidden_, tokens, layer.feedForwardNorm, layer.gate, layer.up, spec_.activation, inner_});
    device_.addProjection(
        {step, Operation::FeedForward, cache.layer, inner_, layer.down, layer.postFeedForwardNorm, scratch_, hidden_});
    if (probe.afterLayer) {
        probe.afterLayer(device_, attention, hidden_);
    }
}

void ForwardPass::computeLastLogits(const Step& step) {
    const float* lastRows = hidden_;
    if (step.tokenCount != step.sequenceCount) {
        device_.selectLast({step, hidden_, spec_.hidden, scratch_});
        lastRows = scratch_;
    }
    device_.project({lastRows, step.sequenceCount, weights_.finalNorm, {weights_.head}, logits_, spec_.logitSoftCap});
}

void ForwardPass::sample(const Step& step) {
    device_.sample({step, logits_, spec_.vocabulary});
}

void ForwardPass::readLogits(int tokens, const LogitsCallback& onRows) {
    for (int first = 0; first < tokens; first += logitRows_) {
        const int count = std::min(logitRows_, tokens - first);
        device_.project({hidden_ + std::int64_t{first} * spec_.hidden,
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
