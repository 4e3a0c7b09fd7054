// The mixers that read the residual stream and add to it: attention, and the recurrent kinds.
#include "layers/layer_step.h"

namespace kvscope {
namespace {

// Fills `qkv`, and returns the gates of attention's result, if there are any.
Columns projectForAttention(const AttentionWeights& block, Columns qkv, WorkingRows& rows, const LayerStep& at) {
    const AttentionSpec& spec = *block.spec;
    const int queryWidth = spec.heads * spec.headDim;
    if (spec.outputGate == OutputGate::WithQueries) {
        const Columns all = rows.take(qkv.stride + queryWidth);
        at.project(at.work.hidden, block.norm, {block.query, block.key, block.value}, all);
        CombineArguments queries = at.copying(all, qkv, spec.headDim, spec.heads);
        queries.inputGroupStride = 2 * spec.headDim;
        at.device.combine(queries);
        at.device.combine(at.copying(all.from(2 * queryWidth), qkv.from(queryWidth), spec.headDim, 2 * spec.kvHeads));
        return all.from(spec.headDim);
    }
    at.project(at.work.hidden, block.norm, {block.query, block.key, block.value}, qkv);
    if (spec.outputGate == OutputGate::PerHead) {
        const Columns gates = rows.take(spec.heads);
        at.project(at.work.hidden, block.norm, {block.headGate}, gates);
        return gates;
    }
    return {};
}

void rotateAndStore(const AttentionWeights& block, Columns qkv, const LayerStep& at) {
    const AttentionSpec& spec = *block.spec;
    const LayerCache& cache = at.cache.layer(at.layer);
    if (spec.valueNorm && !cache.isBorrowed) {
        const Columns values = qkv.from((spec.heads + spec.kvHeads) * spec.headDim);
        at.device.combine(at.normalising(values, values, at.unweightedNorm(), spec.headDim, spec.kvHeads));
    }
    at.device.rotateAndStore(
        {.step = at.step,
         .cache = cache,
         .qkv = qkv.data,
         .heads = spec.heads,
         .queryNorm = block.queryNorm,
         .keyNorm = block.keyNorm,
         .inverseFrequencies = block.inverseFrequencies,
         .longInverseFrequencies = block.longInverseFrequencies,
         .interleaved = spec.interleavedRope,
         .unrotatedDim = spec.rope.unrotatedDim,
         .rotatedScale = spec.rope.unrotatedDim > 0 ? static_cast<float>(spec.rope.attentionFactor) : 1});
    if (spec.queryScale.strength != 0) {
        CombineArguments scaling = at.copying(qkv, qkv, spec.headDim, spec.heads);
        scaling.positionScale = spec.queryScale;
        at.device.combine(scaling);
    }
}

// Where whole heads are rotated, RoPE's factor is a part of the scores' scale.
float scoreScaleOf(const AttentionSpec& spec) {
    const double factor = spec.rope.unrotatedDim > 0 ? 1 : spec.rope.attentionFactor;
    return static_cast<float>(spec.scale * factor * factor);
}

}  // namespace

void run(const AttentionWeights& block, const LayerStep& at) {
    const AttentionSpec& spec = *block.spec;
    const LayerCache& cache = at.cache.layer(at.layer);
    WorkingRows rows = at.work.working;
    const Columns qkv = rows.take(projectedHeads(cache, spec.heads) * spec.headDim);
    const Columns mixed = rows.take(spec.heads * spec.headDim);
    const Columns gates = projectForAttention(block, qkv, rows, at);
    rotateAndStore(block, qkv, at);
    const AttendArguments attention{.step = at.step,
                                    .cache = cache,
                                    .qkv = qkv.data,
                                    .heads = spec.heads,
                                    .scale = scoreScaleOf(spec),
                                    .output = mixed.data,
                                    .softCap = spec.softCap,
                                    .sinks = {const_cast<float*>(block.sinks), 0}};
    at.device.attend(attention);
    if (at.probe.afterAttention) {
        at.probe.afterAttention(at.device, attention);
    }
    if (gates.data != nullptr) {
        CombineArguments gating = at.copying(mixed, mixed, spec.headDim, spec.heads);
        gating.gate = gates;
        if (spec.outputGate == OutputGate::PerHead) {
            gating.gateUse = GateUse::OnePerGroup;
        } else {
            gating.gateGroupStride = 2 * spec.headDim;
        }
        at.device.combine(gating);
    }
    at.addProjection(Operation::AttentionOutput, mixed, block.output, block.postNorm, rows);
}

void run(const DeltaNetWeights& block, const LayerStep& at) {
    const DeltaNetSpec& spec = *block.spec;
    const int keyWidth = spec.keyHeads * spec.keyDim;
    WorkingRows rows = at.work.working;
    const Columns qkv = rows.take(spec.channels());
    const Columns unconvolved = WorkingRows(rows).take(spec.channels());  // the buffers below use this memory again
    at.project(at.work.hidden, block.norm, {block.queryKeyValue}, unconvolved);
    ConvolveArguments convolution = at.convolving(block.convolution, 0, spec.channels(), spec.taps, unconvolved, qkv);
    convolution.appliesSilu = true;
    at.device.convolve(convolution);

    const Columns mixed = rows.take(spec.valueHeads * spec.valueDim);
    const Columns gates = rows.take(mixed.stride + 2 * spec.valueHeads);
    const Columns perHead = gates.from(mixed.stride);
    at.project(at.work.hidden, block.norm, {block.gate, block.strength, block.stepSize}, gates);
    at.device.recur({.step = at.step,
                     .state = at.cache.state(at.layer, 1),
                     .rule = RecurrenceRule::GatedDelta,
                     .heads = spec.valueHeads,
                     .keyHeads = spec.keyHeads,
                     .keyDim = spec.keyDim,
                     .valueDim = spec.valueDim,
                     .keyHeadsAlternate = spec.keyHeadsAlternate,
                     .queries = qkv,
                     .keys = qkv.from(keyWidth),
                     .values = qkv.from(2 * keyWidth),
                     .stepSizes = perHead.from(spec.valueHeads),
                     .strengths = perHead,
                     .stepBias = block.recurrence.stepBias,
                     .decayRates = block.recurrence.decayRates,
                     .output = mixed.data});

    const Norm headNorm{block.recurrence.resultNorm, at.model.normEpsilon};
    CombineArguments gating = at.normalising(mixed, mixed, headNorm, spec.valueDim, spec.valueHeads);
    gating.gate = gates;
    gating.activation = Activation::Silu;
    at.device.combine(gating);
    at.addProjection(Operation::AttentionOutput, mixed, block.output, {}, rows);
}

void run(const ShortConvolutionWeights& block, const LayerStep& at) {
    const int channels = block.spec->channels;
    WorkingRows rows = at.work.working;
    const Columns projected = rows.take(3 * channels);
    const Columns mixed = rows.take(channels);
    at.project(at.work.hidden, block.norm, {block.input}, projected);
    ConvolveArguments convolution =
        at.convolving(block.convolution, 0, channels, block.spec->taps, projected.from(2 * channels), mixed);
    convolution.inputGate = projected;
    convolution.outputGate = projected.from(channels);
    at.device.convolve(convolution);
    at.addProjection(Operation::AttentionOutput, mixed, block.output, block.postNorm, rows);
}

void run(const Mamba2Weights& block, const LayerStep& at) {
    const Mamba2Spec& spec = *block.spec;
    const int width = spec.heads * spec.headDim;
    WorkingRows rows = at.work.working;
    const Columns projected = rows.take(width + spec.channels() + spec.heads);
    const Columns convolved = rows.take(spec.channels());
    const Columns mixed = rows.take(width);
    at.project(at.work.hidden, block.norm, {block.input}, projected);

    ConvolveArguments convolution =
        at.convolving(block.convolution, 0, spec.channels(), spec.taps, projected.from(width), convolved);
    convolution.appliesSilu = true;
    at.device.convolve(convolution);
    at.device.recur({.step = at.step,
                     .state = at.cache.state(at.layer, 1),
                     .rule = RecurrenceRule::Mamba2,
                     .heads = spec.heads,
                     .keyHeads = spec.groups,
                     .keyDim = spec.stateDim,
                     .valueDim = spec.headDim,
                     .queries = convolved.from(width + spec.groups * spec.stateDim),
                     .keys = convolved.from(width),
                     .values = convolved,
                     .stepSizes = projected.from(width + spec.channels()),
                     .stepBias = block.recurrence.stepBias,
                     .decayRates = block.recurrence.decayRates,
                     .skip = block.skip,
                     .leastStep = spec.leastStep,
                     .mostStep = spec.mostStep,
                     .output = mixed.data});

    const Norm groupNorm{block.recurrence.resultNorm, at.model.normEpsilon};
    CombineArguments gating = at.normalising(mixed, mixed, groupNorm, width / spec.groups, spec.groups);
    gating.weightsPerGroup = true;
    gating.gate = projected;
    gating.activation = Activation::Silu;
    gating.gateUse = GateUse::BeforeNorm;
    at.device.combine(gating);
    at.addProjection(Operation::AttentionOutput, mixed, block.output, {}, rows);
}

}  // namespace kvscope
