#include "model/assembler.h"

#include "cpu/rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace kvscope {

Assembler::Assembler(const ModelSpec& spec, TensorSource& tensors, TensorPlacer::Place place)
    : spec_(spec), names_(spec.names), placer_(tensors, std::move(place)) {}

void Assembler::addEmbedding(Weights& weights) {
    using Role = Piece::Role;
    prefix_.clear();
    const int tokens = spec_.vocabulary;
    weights.embedding =
        placer_.matrix(Role::Weight, names_.embedding, tokens, tokens + spec_.paddingRows, spec_.hidden);
    weights.embeddingAdapter = placer_.tableAdapter(names_.embedding, tokens, spec_.hidden);
    if (spec_.learnedPositions) {
        const int positions = spec_.maxContextTokens;
        weights.positions = placer_.matrix(Role::Weight, "wpe", positions, positions, spec_.hidden);
    }
    if (spec_.embeddingNorm) {
        weights.embeddingNorm = norm(std::string(names_.embedding) + ".embed_norm", spec_.hidden);
    }
    if (const int width = spec_.layerInputWidth * allLayersOf(spec_).end; width > 0) {
        weights.layerInputTable = placer_.matrix(Role::Table, "embed_tokens_per_layer", tokens, tokens, width);
        weights.layerInputProjection = linear("per_layer_model_projection", width, spec_.hidden);
        weights.layerInputNorm = norm("per_layer_projection_norm", spec_.layerInputWidth);
    }
}

void Assembler::addLayer(int index, Weights& weights) {
    if (spec_.loop.passOf(index) > 0) {
        weights.layers.push_back(LayerWeights(*(weights.layers.end() - spec_.loop.length())));
        return;
    }
    storedLayer_ = spec_.loop.storedLayerOf(index);
    prefix_ = fmt::format("{}.{}.", names_.layers, storedLayer_);
    LayerWeights& layer = weights.layers.emplace_back();
    std::visit([&](const auto& spec) { layer.mixer = assemble(spec); }, spec_.layers[index].mixer);
    std::visit([&](const auto& spec) { layer.feedForward = assemble(spec); }, spec_.layers[index].feedForward);
    if (const int width = spec_.layerInputWidth; width > 0) {
        layer.layerInput = {linear("per_layer_input_gate", width, spec_.hidden),
                            linear("per_layer_projection", spec_.hidden, width),
                            norm("post_per_layer_input_norm", spec_.hidden)};
    }
    if (spec_.layerScales) {
        layer.outputScale = placer_.floats(prefix_ + "layer_scalar", {1}).front();
    }
}

void Assembler::addHead(Weights& weights) {
    prefix_.clear();
    weights.finalNorm = norm(names_.finalNorm, spec_.hidden, spec_.logitScale);
    const bool tied = headIsEmbedding();
    const int storedRows = spec_.vocabulary + (tied ? spec_.paddingRows : 0);
    weights.head.weight = tied && weights.embedding.rows > 0
                              ? weights.embedding
                              : placer_.matrix(Piece::Role::Weight, tied ? names_.embedding : "lm_head",
                                               spec_.vocabulary, storedRows, spec_.hidden, &weights.head.rowScales);
    weights.head.adapter = placer_.matrixAdapter("lm_head", spec_.vocabulary, spec_.hidden);
}

// A fine-tune may keep the tying flag and yet bring a head of its own, which Transformers then uses too.
bool Assembler::headIsEmbedding() {
    TensorSource& tensors = placer_.tensors();
    if (!spec_.tiedEmbeddings || !tensors.contains("lm_head.weight")) {
        return spec_.tiedEmbeddings;
    }
    const Shape shape{spec_.vocabulary, spec_.hidden};
    return std::ranges::equal(tensors.get("lm_head.weight", shape).bytes,
                              tensors.get(std::string(names_.embedding) + ".weight", shape).bytes);
}

AttentionWeights Assembler::assemble(const AttentionSpec& spec) {
    const int queryWidth = spec.heads * spec.headDim;
    const int keyWidth = spec.kvHeads * spec.headDim;
    const int interleaved = spec.interleavedRope ? spec.headDim : 0;
    const bool hasKeys = spec.sourceLayer == noValue;
    AttentionWeights block{&spec, norm(names_.mixerNorm, spec_.hidden)};
    const std::array parts{
        LinearPart{&block.query, spec.outputGate == OutputGate::WithQueries ? 2 * queryWidth : queryWidth, interleaved},
        LinearPart{&block.key, keyWidth, interleaved}, LinearPart{&block.value, keyWidth}};
    const std::size_t count = !hasKeys ? 1 : spec.valuesFromKeys ? 2 : 3;
    const auto modules = std::span(names_.queryKeyValue).first(std::min(count, names_.queryKeyValue.size()));
    placer_.addLinears(prefix_, modules, spec_.hidden, spec.inputBias, std::span(parts).first(count));
    if (spec.valuesFromKeys) {
        block.value = block.key;
    }
    block.output = linear(names_.output, spec_.hidden, queryWidth, spec.outputBias, spec_.residualScale);
    block.inverseFrequencies = placer_.place(inverseFrequencies(spec.rope, spec.headDim));
    block.longInverseFrequencies = placer_.place(inverseFrequencies(spec.rope, spec.headDim, RopeRange::Long));
    if (spec.queryKeyNorms) {
        block.queryNorm = norm(names_.queryNorm, spec.headDim);
        block.keyNorm = hasKeys ? norm(names_.keyNorm, spec.headDim) : Norm{};
    }
    if (spec.sinks) {
        block.sinks = vector("self_attn.sinks", {spec.heads});
    }
    if (spec.outputGate == OutputGate::PerHead) {
        block.headGate = linear("self_attn.g_proj", spec.heads, spec_.hidden);
    }
    block.postNorm = postNorm(names_.mixerPostNorm);
    return block;
}

DeltaNetWeights Assembler::assemble(const DeltaNetSpec& spec) {
    const int valueWidth = spec.valueHeads * spec.valueDim;
    return {.spec = &spec,
            .norm = norm(names_.mixerNorm, spec_.hidden),
            .queryKeyValue = linear("linear_attn.in_proj_qkv", spec.channels(), spec_.hidden),
            .gate = linear("linear_attn.in_proj_z", valueWidth, spec_.hidden),
            .strength = linear("linear_attn.in_proj_b", spec.valueHeads, spec_.hidden),
            .stepSize = linear("linear_attn.in_proj_a", spec.valueHeads, spec_.hidden),
            .convolution = convolution("linear_attn.conv1d", spec.channels(), spec.taps, false),
            .recurrence = recurrence("linear_attn", spec.valueHeads, spec.valueDim),
            .output = linear("linear_attn.out_proj", spec_.hidden, valueWidth)};
}

ShortConvolutionWeights Assembler::assemble(const ShortConvolutionSpec& spec) {
    return {.spec = &spec,
            .norm = norm(names_.mixerNorm, spec_.hidden),
            .input = linear("conv.in_proj", 3 * spec.channels, spec_.hidden, spec.bias),
            .convolution = convolution("conv.conv", spec.channels, spec.taps, spec.bias),
            .output = linear("conv.out_proj", spec_.hidden, spec.channels, spec.bias),
            .postNorm = postNorm(names_.mixerPostNorm)};
}

Mamba2Weights Assembler::assemble(const Mamba2Spec& spec) {
    const int width = spec.heads * spec.headDim;
    return {.spec = &spec,
            .norm = norm(names_.mixerNorm, spec_.hidden),
            .input = linear("mixer.in_proj", width + spec.channels() + spec.heads, spec_.hidden, spec.projectionBias),
            .convolution = convolution("mixer.conv1d", spec.channels(), spec.taps, spec.convolutionBias),
            .recurrence = recurrence("mixer", spec.heads, width),
            .skip = vector("mixer.D", {spec.heads}),
            .output = linear("mixer.out_proj", spec_.hidden, width, spec.projectionBias)};
}

BlendedAttentionWeights Assembler::assemble(const BlendedAttentionSpec& spec) {
    const bool isFull = spec.windowTokens == 0;
    const int queryWidth = spec.heads * spec.headDim;
    const int keyWidth = spec.kvHeads * spec.headDim;
    const auto inputOf = [&](int role) {
        return blendedInput(role, storedLayer_ > 0 ? "attention_input" : "", isFull ? 3 : 1,
                            isFull ? fmt::format("{}_input_layernorm", "qkv"[role]) : names_.mixerNorm);
    };
    const auto convolved = [&](int role) {
        const std::string module = fmt::format("self_attn.{}_proj.", "qkv"[role]);
        return ConvolvedProjection{
            .input = inputOf(role),
            .linear = linear(module + "linear", keyWidth, spec_.hidden),
            .ownWeights =
                isFull ? linear(module + "sconv.weight_proj", spec.kvHeads * spec.taps, spec_.hidden) : Linear{},
            .convolution = residualConvolution(module + "sconv", keyWidth, spec.taps, isFull)};
    };
    const std::string distance = "self_attn.relative_position_bias.";
    return {.spec = &spec,
            .input = inputOf(0),
            .query = linear("self_attn.q_proj.linear", queryWidth, spec_.hidden),
            .gate = linear("self_attn.o_proj.gate_proj", queryWidth, spec_.hidden),
            .sinks = linear("self_attn.sink_proj", spec.heads, spec_.hidden),
            .distanceQuery = linear(distance + "linear", spec.heads * spec.distanceRank, spec_.hidden),
            .queryWeights = vector("self_attn.q_proj.norm.scale", {spec.heads, spec.headDim}),
            .distanceWeights = vector(distance + "norm.scale", {spec.heads, spec.distanceRank}),
            .distanceKeys = vector(distance + "proj", {spec.distanceRank, spec.distanceExtent}),
            .key = convolved(1),
            .value = convolved(2),
            .output = linear("self_attn.o_proj.linear", spec_.hidden, queryWidth),
            .convolution = residualConvolution("post_attention_convolution", spec_.hidden, spec.taps, false)};
}

DenseWeights Assembler::assemble(const DenseSpec& spec) {
    const Norm inputNorm = norm(names_.feedForwardNorm, spec_.hidden);
    const Norm resultNorm = postNorm(names_.feedForwardPostNorm);
    DenseWeights block = dense(spec, names_.dense, spec_.residualScale);
    block.norm = inputNorm;
    block.postNorm = resultNorm;
    return block;
}

ExpertsWeights Assembler::assemble(const ExpertsSpec& spec) {
    const int count = spec.routing.experts;
    const int columns = spec.latentWidth > 0 ? spec.latentWidth : spec_.hidden;
    const auto experts = [&](const char* projection, int outputs, int inputs) {
        return placer_.expertLinears(prefix_ + names_.experts, count, projection, outputs, inputs, spec.bias);
    };
    ExpertsWeights block{.spec = &spec,
                         .norm = norm(names_.feedForwardNorm, spec_.hidden),
                         .router = linear(names_.router, count, spec_.hidden, spec.bias),
                         .selectionBias = spec.selectionBias ? vector(names_.selectionBias, {count}) : nullptr,
                         .gate = experts(spec.gated ? "gate_proj" : "up_proj", spec.width, columns),
                         .up = spec.gated ? experts("up_proj", spec.width, columns) : ExpertLinears{},
                         .down = experts("down_proj", columns, spec.width),
                         .postNorm = postNorm(names_.feedForwardPostNorm)};
    block.routerNorm = block.norm;
    if (spec.latentWidth > 0) {
        block.toLatent = linear("mixer.fc1_latent_proj", columns, spec_.hidden, spec.shared.bias);
        block.fromLatent = linear("mixer.fc2_latent_proj", spec_.hidden, columns, spec.shared.bias);
    }
    if (spec.sharing != SharedExpert::None) {
        block.shared = dense(spec.shared, spec.sharing == SharedExpert::Beside ? names_.dense : names_.sharedExpert, 1);
        block.shared.norm = block.norm;
    }
    if (spec.sharing == SharedExpert::Gated) {
        block.sharedGate = linear("mlp.shared_expert_gate", 1, spec_.hidden);
    } else if (spec.sharing == SharedExpert::Beside) {
        std::vector<float> scale = placer_.floats(prefix_ + "router.scale", {spec_.hidden});
        scaleRow(scale, 1 / std::sqrt(static_cast<float>(spec_.hidden)));
        block.routerNorm = {placer_.place(scale), spec_.normEpsilon};
        block.expertScales = vector("router.per_expert_scale", {count});
        block.norm = norm("pre_feedforward_layernorm_2", spec_.hidden);
        block.routedNorm = norm("post_feedforward_layernorm_2", spec_.hidden);
        block.shared.postNorm = norm("post_feedforward_layernorm_1", spec_.hidden);
    }
    return block;
}

BlendedExpertsWeights Assembler::assemble(const BlendedExpertsSpec& spec) {
    return {.spec = &spec,
            .input = blendedInput(3, "mlp_input", 1, ""),
            .experts = assemble(spec.experts),
            .convolution = residualConvolution("post_mlp_convolution", spec_.hidden, spec.taps, false),
            .outputQuery = placer_.place(placer_.floats("final_input.query", {spec_.hidden}))};
}

DenseWeights Assembler::dense(const DenseSpec& spec, const DenseNames& names, float scale) {
    DenseWeights block{&spec};
    const std::array parts{LinearPart{&block.gate, spec.width}, LinearPart{&block.up, spec.width}};
    placer_.addLinears(prefix_, names.gateAndUp, spec_.hidden, spec.bias, std::span(parts).first(spec.gated ? 2 : 1));
    block.down = linear(names.down, spec_.hidden, spec.width, spec.bias, scale);
    return block;
}

Linear Assembler::linear(const std::string& module, int rows, int columns, bool hasBias, float scale) {
    return placer_.linear(prefix_ + module, rows, columns, hasBias, scale);
}

const float* Assembler::vector(const std::string& name, const Shape& shape) {
    return placer_.place(placer_.floats(prefix_ + name, shape));
}

Norm Assembler::norm(const std::string& module, int size, float factor) {
    std::vector<float> scale = placer_.floats(prefix_ + module + ".weight", {size});
    for (float& value : scale) {
        value = (value + spec_.normOffset) * factor;
    }
    return {placer_.place(scale), spec_.normEpsilon, spec_.layerNorms ? vector(module + ".bias", {size}) : nullptr};
}

Norm Assembler::postNorm(const char* module) {
    return spec_.postNorms ? norm(module, spec_.hidden) : Norm{};
}

Convolution Assembler::convolution(const std::string& module, int channels, int taps, bool hasBias) {
    return {placer_.place(transposed(placer_.floats(prefix_ + module + ".weight", {channels, 1, taps}), channels)),
            hasBias ? vector(module + ".bias", {channels}) : nullptr};
}

// Inkling adds a convolution's input to its result, and divides by the root of the number of terms. Both fit into the
// weights.
Convolution Assembler::residualConvolution(const std::string& module, int channels, int taps, bool hasOwnWeights) {
    std::vector<float> weights;
    if (hasOwnWeights) {
        const std::vector<float> newestFirst = placer_.floats(prefix_ + module + ".static_weight", {taps, channels});
        for (int tap = taps - 1; tap >= 0; --tap) {
            std::ranges::copy(rowOf(newestFirst.data(), tap, channels), std::back_inserter(weights));
        }
    } else {
        weights = transposed(placer_.floats(prefix_ + module + ".conv1d.weight", {channels, 1, taps}), channels);
    }
    for (float& weight : rowOf(weights.data(), taps - 1, channels)) {
        weight += 1;
    }
    const float scale = 1 / std::sqrt(static_cast<float>((hasOwnWeights ? 2 * taps : taps) + 1));
    scaleRow(weights, scale);
    return {.weights = placer_.place(weights), .ownWeightScale = scale};
}

RecurrenceWeights Assembler::recurrence(const std::string& module, int heads, int normSize) {
    std::vector<float> rates = placer_.floats(prefix_ + module + ".A_log", {heads});
    for (float& rate : rates) {
        rate = -std::exp(rate);
    }
    return {vector(module + ".dt_bias", {heads}), placer_.place(rates), vector(module + ".norm.weight", {normSize})};
}

// The roles are 0 to 3 for queries, keys, values and experts. Either module's name may be empty.
BlendedInput Assembler::blendedInput(int role, const std::string& blendModule, int queries,
                                     const std::string& normModule) {
    constexpr std::array roles{"q", "k", "v", "mlp"};
    const int width = spec_.hidden;
    BlendedInput input{.norm = normModule.empty() ? Norm{} : norm(normModule, width)};
    if (!blendModule.empty()) {
        const auto all =
            placer_.floats(prefix_ + blendModule + ".query", queries > 1 ? Shape{queries, width} : Shape{width});
        input.query = placer_.place(rowOf(all.data(), queries > 1 ? role : 0, width));
    }
    if (const LoopSpec& loop = spec_.loop; storedLayer_ >= loop.first && storedLayer_ < loop.end) {
        const auto all = placer_.floats("message_input.query", {loop.length(), std::ssize(roles), width});
        const int row = (storedLayer_ - loop.first) * static_cast<int>(roles.size()) + role;
        const std::string gate = fmt::format("{}_message_gate.", roles[role]);
        input.messageQuery = placer_.place(rowOf(all.data(), row, width));
        input.gateDown = linear(gate + "down_proj", loop.gateRank, 2 * width);
        input.forgetGate = linear(gate + "forget_gate_proj", width, loop.gateRank);
        input.messageGate = linear(gate + "message_gate_proj", width, loop.gateRank);
    }
    return input;
}

}  // namespace kvscope
