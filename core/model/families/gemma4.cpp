// Gemma 4. Its full layers have wider heads than its sliding ones, and its last layers may read earlier layers' caches.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>

namespace kvscope::model_families {
namespace {

constexpr int maxLayerInputWidth = 4096;

AttentionSpec& attentionAt(ModelSpec& spec, int layer) {
    return std::get<AttentionSpec>(spec.layers[layer].mixer);
}

// Transformers saves the full layers' shapes by layer, in place of the `global_` keys that it reads.
void readPerLayerShapes(const JsonSection& config, ModelSpec& spec) {
    const JsonSection layers = config.requiredSection("per_layer_config");
    for (const auto& [name, overrides] : config.find("per_layer_config")->items()) {
        int layer = -1;
        const char* end = name.data() + name.size();
        if (std::from_chars(name.data(), end, layer).ptr != end || layer < 0 || layer >= std::ssize(spec.layers)) {
            config.refuse("per_layer_config", fmt::format("keys from 0 to {}", spec.layers.size() - 1));
        }
        const JsonSection own = layers.requiredSection(name.c_str());
        for (const auto& [key, value] : overrides.items()) {
            if (key != "head_dim" && key != "num_key_value_heads") {
                own.refuse(key.c_str(), "layers that differ only in head_dim and num_key_value_heads");
            }
        }
        AttentionSpec& attention = attentionAt(spec, layer);
        attention.headDim = readHeadDim(own, "head_dim", attention.headDim);
        attention.kvHeads = readKvHeads(own, "num_key_value_heads", attention.kvHeads, attention.heads);
    }
}

void readGemma4Attention(const JsonSection& config, ModelSpec& spec) {
    const bool listsShapes = config.find("per_layer_config") != nullptr;
    if (listsShapes) {
        readPerLayerShapes(config, spec);
    }
    const Json usualRope = parseJson(R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention":
        {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})",
                                     "defaults");
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        AttentionSpec& attention = attentionAt(spec, layer);
        const bool isFull = attention.windowTokens == 0;
        attention.valuesFromKeys = isFull && config.flag("attention_k_eq_v", false);
        if (isFull && !listsShapes) {
            attention.headDim = readHeadDim(config, "global_head_dim", 512);
        }
        if (attention.valuesFromKeys && !listsShapes) {
            attention.kvHeads = readKvHeads(config, "num_global_key_value_heads", attention.kvHeads, attention.heads);
        }
        attention.rope = readRopeOf(config, isFull ? LayerType::Full : LayerType::Sliding, {.parameters = &usualRope},
                                    spec, attention.headDim);
    }
}

// Each of the last layers reads the cache of the last layer of its own type that has one.
void shareCaches(const JsonSection& config, ModelSpec& spec) {
    const int layers = allLayersOf(spec).end;
    const int firstSharing = layers - config.whole("num_kv_shared_layers", 0, 0, layers - 1);
    for (int layer = firstSharing; layer < layers; ++layer) {
        AttentionSpec& attention = attentionAt(spec, layer);
        int source = firstSharing - 1;
        while (source >= 0 && attentionAt(spec, source).windowTokens != attention.windowTokens) {
            --source;
        }
        if (source < 0 || attentionAt(spec, source).headDim != attention.headDim ||
            attentionAt(spec, source).kvHeads != attention.kvHeads) {
            config.refuse(
                "num_kv_shared_layers",
                fmt::format("an earlier layer with a cache of the type and shape that layer {} reads", layer));
        }
        attention.sourceLayer = source;
        attention.valuesFromKeys = false;
        std::get<DenseSpec>(spec.layers[layer].feedForward).width *= config.flag("use_double_wide_mlp", false) ? 2 : 1;
    }
}

ModelSpec readGemma4Layers(const JsonSection& config, int contextTokens, int windowTokens) {
    if (const Json* both = config.find("use_bidirectional_attention"); both != nullptr && *both != "vision") {
        config.refuse("use_bidirectional_attention", "null or vision: this model writes no text token by token");
    }
    FamilyDraft draft = readShapes(config, "Gemma 4",
                                   {.vocabulary = 262144,
                                    .hidden = 2304,
                                    .width = 9216,
                                    .layers = 30,
                                    .heads = 8,
                                    .kvHeads = 4,
                                    .headDim = 256,
                                    .contextTokens = contextTokens,
                                    .tiedEmbeddings = true});
    draft.model.embeddingScale = std::sqrt(static_cast<float>(draft.model.hidden));
    draft.model.postNorms = true;
    draft.model.layerScales = true;
    draft.model.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 0);
    draft.model.names.feedForwardNorm = "pre_feedforward_layernorm";
    draft.model.names.router = "router.proj";
    draft.model.names.experts = "experts";
    readAttentionBias(config, draft);
    draft.attention.scale = 1;
    draft.attention.queryKeyNorms = true;
    draft.attention.valueNorm = true;
    draft.dense.activation = readActivation(config, "hidden_activation", "gelu_pytorch_tanh");
    draft.model.layerInputActivation = draft.dense.activation;
    draft.windowTokens = config.whole("sliding_window", windowTokens, 1, maxConfigCount);
    ModelSpec spec = withLayers(config, draft, fullEvery(6, LayerType::Sliding));
    spec.layers.back().mixer = draft.attention;  // Transformers makes the last layer full, whatever the config says
    readGemma4Attention(config, spec);
    shareCaches(config, spec);
    return spec;
}

void addExpertsBesideDenseBlocks(const JsonSection& config, ModelSpec& spec) {
    const char* widthKey = keyOf(config, "expert_intermediate_size", "moe_intermediate_size");
    for (LayerSpec& layer : spec.layers) {
        const DenseSpec dense = std::get<DenseSpec>(layer.feedForward);
        layer.feedForward = ExpertsSpec{.routing = readRouting(config, "num_experts", 0, 0, "top_k_experts"),
                                        .width = config.whole(widthKey, 0, 1, maxWidth),
                                        .gating = {.activation = dense.activation},
                                        .sharing = SharedExpert::Beside,
                                        .shared = dense};
    }
}

}  // namespace

ModelSpec readGemma4(const JsonSection& config) {
    ModelSpec spec = readGemma4Layers(config, 131072, 512);
    spec.layerInputWidth = config.whole("hidden_size_per_layer_input", 256, 0, maxLayerInputWidth);
    if (spec.layerInputWidth > 0) {
        config.whole("vocab_size_per_layer_input", spec.vocabulary, spec.vocabulary, spec.vocabulary);
    }
    if (config.flag("enable_moe_block", false)) {
        addExpertsBesideDenseBlocks(config, spec);
    }
    return spec;
}

ModelSpec readGemma4Unified(const JsonSection& config) {
    return readGemma4Layers(config, 262144, 1024);
}

}  // namespace kvscope::model_families
