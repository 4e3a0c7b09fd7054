#include "layers/layer_step.h"

#include <algorithm>

namespace kvscope {
namespace {

void widenFor(const AttentionSpec& spec, BlockWidths& widths) {
    widths.projected = std::max(widths.projected, (spec.heads + 2 * spec.kvHeads) * spec.headDim);
    widths.mixed = std::max(widths.mixed, spec.heads * spec.headDim);
    widths.heads = std::max(widths.heads, spec.heads);
    widths.headDim = std::max(widths.headDim, spec.headDim);
}

void widenFor(const DenseSpec& spec, BlockWidths& widths) {
    widths.inner = std::max(widths.inner, spec.width);
}

}  // namespace

BlockWidths blockWidthsOf(const ModelSpec& spec) {
    BlockWidths widths;
    const auto widen = [&widths](const auto& block) { widenFor(block, widths); };
    for (const LayerSpec& layer : spec.layers) {
        std::visit(widen, layer.mixer);
        std::visit(widen, layer.feedForward);
    }
    return widths;
}

void LayerStep::run(const AttentionWeights& block) const {
    const AttentionSpec& spec = *block.spec;
    const auto scale = static_cast<float>(spec.scale * spec.rope.attentionFactor * spec.rope.attentionFactor);
    const AttendArguments attention{step, cache, work.projected, spec.heads, scale, work.mixed, spec.softCap};
    device.project({work.hidden, step.tokenCount, block.norm, {block.query, block.key, block.value}, work.projected});
    device.rotateAndStore({step, cache, work.projected, spec.heads, block.queryNorm, block.keyNorm,
                           block.inverseFrequencies, block.longInverseFrequencies, spec.interleavedRope});
    device.attend(attention);
    device.addProjection({step, Operation::AttentionOutput, cache.layer, work.mixed, block.output, block.postNorm,
                          work.scratch, work.hidden});
    if (probe.afterAttention) {
        probe.afterAttention(device, attention);
    }
}

void LayerStep::run(const DenseWeights& block) const {
    device.gate({work.hidden, step.tokenCount, block.norm, block.gate, block.up, block.spec->activation, work.inner});
    device.addProjection(
        {step, Operation::FeedForward, cache.layer, work.inner, block.down, block.postNorm, work.scratch, work.hidden});
}

}  // namespace kvscope
