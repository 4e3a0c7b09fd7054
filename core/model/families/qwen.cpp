// Qwen2, Qwen3 with and without experts, the text models of Qwen3-VL, and Qwen3.5 to 3.8.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <algorithm>

namespace kvscope::model_families {
namespace {

int readQwenWindow(const JsonSection& config) {
    return config.flag("use_sliding_window", false) ? readWindow(config, 4096) : 0;
}

ModelSpec withLateLayersSliding(const JsonSection& config, FamilyDraft draft) {
    draft.windowTokens = readQwenWindow(config);
    const int fullLayers = config.whole("max_window_layers", 28, 0, maxConfigCount);
    return withLayers(config, draft, [&](int layer) {
        return draft.windowTokens > 0 && layer >= fullLayers ? LayerType::Sliding : LayerType::Full;
    });
}

// The multimodal families' RoPE has sections for time, height and width. Text has one position in all three, so they
// make no difference here.
FamilyDraft readQwen3Shapes(const JsonSection& config, std::string family, const DefaultShapes& shapes,
                            const RopeDefaults& rope) {
    FamilyDraft draft = readShapes(config, std::move(family), shapes);
    readAttentionBias(config, draft);
    draft.attention.queryKeyNorms = true;
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    readRotations(config, draft, rope);
    return draft;
}

ExpertsSpec readQwenExperts(const JsonSection& config, int experts, int chosen, int width) {
    return {.routing = readRouting(config, keyOf(config, "num_local_experts", "num_experts"), experts, chosen),
            .width = config.whole("moe_intermediate_size", width, 1, maxWidth),
            .gating = {.activation = readActivation(config, "hidden_act", "silu")}};
}

ModelSpec withSparseLayers(const JsonSection& config, ModelSpec spec, const ExpertsSpec& experts) {
    const std::vector<int> denseLayers = config.wholes("mlp_only_layers", 0, maxConfigCount);
    const int period = config.whole("decoder_sparse_step", 1, 1, maxConfigCount);
    for (int layer = period - 1; layer < std::ssize(spec.layers); layer += period) {
        if (std::ranges::count(denseLayers, layer) == 0) {
            spec.layers[layer].feedForward = experts;
        }
    }
    return spec;
}

ModelSpec readWithDeltaNet(const JsonSection& config, std::string family, const DefaultShapes& shapes) {
    requireFlag(config, "attn_output_gate", true, "this family's attention has a gate");
    requireSilu(config, "hidden_act");  // the convolution uses it too
    requireSilu(config, "output_gate_type");
    FamilyDraft draft = readQwen3Shapes(config, std::move(family), shapes,
                                        {.partial = PartialRope::LeadingSlice, .rotatedShare = 0.25});
    draft.model.normOffset = 1;
    draft.attention.outputGate = OutputGate::WithQueries;
    const int valueHeads = config.whole("linear_num_value_heads", 32, 1, maxHeads);
    draft.recurrent = DeltaNetSpec{.keyHeads = readKvHeads(config, "linear_num_key_heads", 16, valueHeads),
                                   .valueHeads = valueHeads,
                                   .keyDim = config.whole("linear_key_head_dim", 128, 1, maxRecurrentDim),
                                   .valueDim = config.whole("linear_value_head_dim", 128, 1, maxRecurrentDim),
                                   .taps = readTaps(config, "linear_conv_kernel_dim", 4)};
    draft.typeNames = {.sliding = nullptr, .recurrent = "linear_attention"};
    const int period = config.whole("full_attention_interval", 4, 1, maxConfigCount);
    return withLayers(config, draft, fullEvery(period, LayerType::Recurrent));
}

}  // namespace

ModelSpec readQwen2(const JsonSection& config) {
    FamilyDraft draft =
        readShapes(config, "Qwen2", {.vocabulary = 151936, .width = 22016, .kvHeads = 32, .contextTokens = 32768});
    draft.attention.inputBias = true;
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    readRotations(config, draft);
    return withLateLayersSliding(config, draft);
}

ModelSpec readQwen3(const JsonSection& config) {
    const DefaultShapes shapes{
        .vocabulary = 151936, .width = 22016, .kvHeads = 32, .headDim = 128, .contextTokens = 32768};
    return withLateLayersSliding(config, readQwen3Shapes(config, "Qwen3", shapes, {}));
}

ModelSpec readQwen3Moe(const JsonSection& config) {
    const DefaultShapes shapes{
        .vocabulary = 151936, .hidden = 2048, .width = 6144, .layers = 24, .kvHeads = 4, .contextTokens = 32768};
    FamilyDraft draft = readQwen3Shapes(config, "Qwen3 MoE", shapes, {});
    draft.windowTokens = readQwenWindow(config);
    ExpertsSpec experts = readQwenExperts(config, 128, 8, 768);
    experts.routing.renormalises = config.flag("norm_topk_prob", false);
    return withSparseLayers(config, withLayers(config, draft, slidesEverywhere(draft)), experts);
}

ModelSpec readQwen3Vl(const JsonSection& config) {
    const DefaultShapes shapes{
        .vocabulary = 151936, .width = 22016, .kvHeads = 32, .headDim = 128, .contextTokens = 128000};
    return withLayers(config, readQwen3Shapes(config, "Qwen3-VL", shapes, {.theta = 5e5}));
}

ModelSpec readQwen3VlMoe(const JsonSection& config) {
    const DefaultShapes shapes{.vocabulary = 151936,
                               .hidden = 2048,
                               .width = 5632,
                               .layers = 24,
                               .heads = 16,
                               .kvHeads = 16,
                               .contextTokens = 128000,
                               .tiedEmbeddings = true};
    return withSparseLayers(config, withLayers(config, readQwen3Shapes(config, "Qwen3-VL MoE", shapes, {.theta = 5e5})),
                            readQwenExperts(config, 60, 4, 1408));
}

ModelSpec readQwen35(const JsonSection& config) {
    return readWithDeltaNet(
        config, "Qwen3.5",
        {.vocabulary = 248320, .width = 12288, .heads = 16, .kvHeads = 4, .headDim = 256, .contextTokens = 32768});
}

ModelSpec readQwen35Moe(const JsonSection& config) {
    ModelSpec spec = readWithDeltaNet(config, "Qwen3.5 MoE",
                                      {.vocabulary = 248320,
                                       .hidden = 2048,
                                       .width = 512,
                                       .layers = 40,
                                       .heads = 16,
                                       .kvHeads = 2,
                                       .headDim = 256,
                                       .contextTokens = 32768});
    ExpertsSpec experts = readQwenExperts(config, 256, 8, 512);
    experts.sharing = SharedExpert::Gated;
    experts.shared.width = config.whole("shared_expert_intermediate_size", 512, 1, maxWidth);
    for (LayerSpec& layer : spec.layers) {
        layer.feedForward = experts;
    }
    return spec;
}

}  // namespace kvscope::model_families
