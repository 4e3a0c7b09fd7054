// Llama, and the families that change only its windows, its RoPE or how its tensors are fused.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace kvscope::model_families {

ModelSpec readLlama(const JsonSection& config) {
    FamilyDraft draft = readShapes(config, "Llama", {.vocabulary = 32000, .width = 11008, .contextTokens = 2048});
    readAttentionBias(config, draft);
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    draft.dense.bias = config.flag("mlp_bias", false);
    draft.windowTokens = readOptionalWindow(config);
    readRotations(config, draft);
    return withLayers(config, draft);
}

ModelSpec readMistral(const JsonSection& config) {
    FamilyDraft draft =
        readShapes(config, "Mistral", {.vocabulary = 32000, .width = 14336, .kvHeads = 8, .contextTokens = 131072});
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    draft.windowTokens = readWindow(config, 4096);
    readRotations(config, draft);
    return withLayers(config, draft, slidesEverywhere(draft));
}

ModelSpec readMinistral3(const JsonSection& config) {
    FamilyDraft draft = readShapes(config, "Ministral 3",
                                   {.vocabulary = 131072,
                                    .width = 14336,
                                    .layers = 34,
                                    .kvHeads = 8,
                                    .headDim = 128,
                                    .contextTokens = 262144,
                                    .normEpsilon = 1e-5});
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    draft.windowTokens = readWindow(config, 0);
    const Json usualRope = parseJson(R"({"type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
        "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})",
                                     "defaults");
    const JsonSection rope = *ropeParametersOf(config, &usualRope);
    draft.attention.queryScale = {
        .strength = static_cast<float>(rope.number("llama_4_scaling_beta", 0, 0, 1e3)),
        .tokens = rope.whole("original_max_position_embeddings", draft.model.maxContextTokens, 1, maxConfigCount),
        .inSteps = true};
    readRotations(config, draft, {.parameters = &usualRope});
    return withLayers(config, draft, slidesEverywhere(draft));
}

ModelSpec readPhi3(const JsonSection& config) {
    FamilyDraft draft =
        readShapes(config, "Phi-3",
                   {.vocabulary = 32064, .hidden = 3072, .width = 8192, .contextTokens = 4096, .normEpsilon = 1e-5});
    draft.model.layout = TensorLayout::Phi3;
    draft.model.names.queryKeyValue = {"self_attn.qkv_proj"};
    draft.model.names.dense.gateAndUp = {"mlp.gate_up_proj"};
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    draft.windowTokens = readWindow(config, 0);
    readRotations(config, draft, {.partial = PartialRope::LeadingSlice});
    return withLayers(config, draft, slidesEverywhere(draft));
}

ModelSpec readSmolLm3(const JsonSection& config) {
    FamilyDraft draft = readShapes(config, "SmolLM3",
                                   {.vocabulary = 128256,
                                    .hidden = 2048,
                                    .width = 11008,
                                    .layers = 36,
                                    .heads = 16,
                                    .kvHeads = 4,
                                    .contextTokens = 32768,
                                    .tiedEmbeddings = true});
    readAttentionBias(config, draft);
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    draft.dense.bias = config.flag("mlp_bias", false);
    readRotations(config, draft, {.theta = 2e6});

    // Despite the key's name, a 1 means that the layer uses RoPE.
    const std::vector<int> listed = config.wholes("no_rope_layers", 0, 1);
    if (config.find("no_rope_layers") != nullptr && listed.size() < draft.model.layers.size()) {
        config.refuse("no_rope_layers", fmt::format("{} entries", draft.model.layers.size()));
    }
    const int interval = config.whole("no_rope_layer_interval", 4, 1, maxConfigCount);
    const auto rotates = [&](int layer) { return listed.empty() ? (layer + 1) % interval != 0 : listed[layer] == 1; };
    draft.windowTokens = config.flag("use_sliding_window", false) ? readWindow(config, 0) : readOptionalWindow(config);
    ModelSpec spec = withLayers(config, draft, [&](int layer) {
        return draft.windowTokens > 0 && !rotates(layer) ? LayerType::Sliding : LayerType::Full;
    });
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        if (!rotates(layer)) {
            std::get<AttentionSpec>(spec.layers[layer].mixer).rope = {.kind = RopeSpec::Kind::None};
        }
    }
    return spec;
}

}  // namespace kvscope::model_families
