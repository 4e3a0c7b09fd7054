// The blocks that work on each token alone: dense, with experts, and the gate of a layer's own embedding.
#include "layers/layer_step.h"

namespace kvscope {
namespace {

Columns gated(const DenseWeights& block, Columns input, WorkingRows& rows, const LayerStep& at) {
    const Columns inner = rows.take(block.spec->width);
    at.device.gate(
        {input.data, at.step.tokenCount, block.norm, block.gate, block.up, block.spec->activation, inner.data});
    return inner;
}

void runRoutedExperts(const ExpertsWeights& block, Columns logits, Columns input, Columns output, const LayerStep& at) {
    const Routing& routing = block.spec->routing;
    RoutedExpert* routes = at.step.routes + std::int64_t{at.layer} * at.step.tokenCount * at.step.routesPerToken;
    at.device.route({at.step.tokenCount, logits, routing, block.selectionBias, block.expertScales, routes});
    if (at.probe.afterRouting) {
        at.probe.afterRouting(at.device, at.layer, routes);
    }
    const ExpertsArguments arguments{.step = at.step,
                                     .layer = at.layer,
                                     .experts = routing.experts,
                                     .chosen = routing.chosen,
                                     .routes = routes,
                                     .input = input.data,
                                     .gate = block.gate,
                                     .up = block.up,
                                     .down = block.down,
                                     .gating = block.spec->gating,
                                     .output = output.data};
    if (at.hostExperts != nullptr) {
        at.hostExperts->run(at.device, arguments);
    } else {
        at.device.runExperts(arguments);
    }
}

}  // namespace

void run(const DenseWeights& block, const LayerStep& at) {
    WorkingRows rows = at.work.working;
    const Columns inner = gated(block, at.work.hidden, rows, at);
    at.addProjection(Operation::FeedForward, inner, block.down, block.postNorm, rows);
}

Columns mixExperts(const ExpertsWeights& block, Columns input, WorkingRows& rows, const LayerStep& at) {
    const ExpertsSpec& spec = *block.spec;
    const int hidden = at.model.hidden;
    const Columns sum = rows.take(hidden);
    const Columns normed = rows.take(hidden);
    const Columns logits = rows.take(spec.routing.experts + block.sharedGate.weight.rows);
    at.project(input, block.routerNorm, {block.router, block.sharedGate}, logits);
    at.device.combine(at.normalising(input, normed, block.norm, hidden));
    if (spec.latentWidth > 0) {
        const Columns latent = rows.take(spec.latentWidth);
        const Columns latentSum = rows.take(spec.latentWidth);
        at.project(normed, {}, {block.toLatent}, latent);
        runRoutedExperts(block, logits, latent, latentSum, at);
        at.project(latentSum, {}, {block.fromLatent}, sum);
    } else {
        runRoutedExperts(block, logits, normed, sum, at);
    }
    if (block.routedNorm.scale != nullptr) {
        at.device.combine(at.normalising(sum, sum, block.routedNorm, hidden));
    }
    if (spec.sharing != SharedExpert::None) {
        const Columns shared = rows.take(hidden);
        at.project(gated(block.shared, input, rows, at), {}, {block.shared.down}, shared);
        CombineArguments joining = at.normalising(shared, sum, block.shared.postNorm, hidden);
        joining.addend = sum;
        if (spec.sharing == SharedExpert::Gated) {
            joining.gate = logits.from(spec.routing.experts);
            joining.gateUse = GateUse::OnePerGroup;
        }
        at.device.combine(joining);
    }
    return sum;
}

void run(const ExpertsWeights& block, const LayerStep& at) {
    WorkingRows rows = at.work.working;
    at.addResult(Operation::FeedForward, mixExperts(block, at.work.hidden, rows, at), block.postNorm);
}

void run(const LayerInputWeights& block, const LayerStep& at) {
    const int width = at.model.layerInputWidth;
    WorkingRows rows = at.work.working;
    const Columns gates = rows.take(width);
    at.project(at.work.hidden, {}, {block.gate}, gates);
    CombineArguments gating = at.copying(at.work.carried.from(at.layer * width), gates, width);
    gating.gate = gates;
    gating.activation = at.model.layerInputActivation;
    at.device.combine(gating);
    at.addProjection(Operation::FeedForward, gates, block.output, block.postNorm, rows);
}

}  // namespace kvscope
