// Where GGUF has no key for a setting, its value here is the one that llama.cpp or Ollama has built in.
#include "model/gguf_architectures.h"

#include "model/gguf_translator.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

namespace kvscope {
namespace {

// A summary of a split model may see no tensors, and then takes the number from the key.
void copyColumnsOrKey(GgufTranslator& file, const char* configKey, const char* tensorName, const char* name) {
    if (const GgufTensor* tensor = file.layerTensor(tensorName)) {
        file[configKey] = tensor->shape.back();
    } else {
        file.copyWhole(configKey, name);
    }
}

void translateExperts(GgufTranslator& file, const char* countKey, const char* chosenKey = "num_experts_per_tok",
                      const char* widthKey = "moe_intermediate_size") {
    file.copyWholes({{countKey, "expert_count"}, {chosenKey, "expert_used_count"}});
    if (file.has("expert_feed_forward_length")) {
        file.copyWhole(widthKey, "expert_feed_forward_length");
    } else {  // Ollama leaves the key out
        copyColumnsOrKey(file, widthKey, "ffn_down_exps.weight", "expert_feed_forward_length");
    }
}

double expertsScaleOf(const GgufTranslator& file) {
    const double scale = file.number("expert_weights_scale", 0, 0);
    return scale > 0 ? scale : 1;
}

// Returns the size of a head.
int translateRotatingShapes(GgufTranslator& file, const UsualRope& usual = {}) {
    const int headDim = file.copyShapes();
    file["rope_parameters"] = file.rope(usual, headDim);
    return headDim;
}

void translatePartlyRotatingShapes(GgufTranslator& file) {
    const int headDim = file.copyShapes();
    const int rotatedDim = file.whole("rope.dimension_count", headDim, 2, headDim);
    if (rotatedDim % 2 != 0) {
        file.refuse("rope.dimension_count", "an even number");
    }
    Json& rope = file["rope_parameters"] = file.rope({}, rotatedDim);
    // Its product with the size of a head is rounded down, so it must not fall short.
    rope["partial_rotary_factor"] = std::nextafter(static_cast<double>(rotatedDim) / headDim, 1.0);
}

void translateTwoRopes(GgufTranslator& file, const Json& full) {
    const double theta = file.number("rope.freq_base_swa", file.number("rope.local.freq_base", 1e4, 2), 2);
    file["rope_parameters"] = {{"full_attention", full},
                               {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", theta}}}};
}

// Without a pattern, no engine slides any layer, except in the families whose layers all slide.
void translateWindow(GgufTranslator& file, bool allLayersSlide) {
    const int windowTokens = file.whole("attention.sliding_window", 0, 0);
    const bool hasPattern = file.has("attention.sliding_window_pattern");
    const bool slides = windowTokens > 0 && (hasPattern || allLayersSlide);
    file["sliding_window"] = slides ? Json(windowTokens) : Json();
    file["use_sliding_window"] = slides;
    if (slides && hasPattern) {
        file.setLayerTypes(file.slidingLayers(1), "sliding_attention", "full_attention");
    }
}

// For the families whose sliding and full layers take turns. Returns the layers that slide.
LayerFlags translateMixedLayers(GgufTranslator& file, int usualPeriod, int usualWindowTokens = 0) {
    const int windowTokens = file.whole("attention.sliding_window", usualWindowTokens, 0);
    LayerFlags slides = windowTokens > 0 ? file.slidingLayers(usualPeriod) : LayerFlags(file.layers());
    file["sliding_window"] = std::max(windowTokens, 1);
    file.setLayerTypes(slides, "sliding_attention", "full_attention");
    return slides;
}

LayerFlags otherLayers(LayerFlags flags) {
    flags.flip();
    return flags;
}

void translateDense(GgufTranslator& file) {
    translateRotatingShapes(file);
    file.copyWhole("intermediate_size", "feed_forward_length");
    translateWindow(file, false);
}

void translateLlama(GgufTranslator& file) {
    translateDense(file);
    translateWindow(file, true);
    if (!file["sliding_window"].is_null()) {
        file["model_type"] = "mistral";
    }
}

// Mistral Small has this architecture too, but does not scale its queries.
void translateMistral3(GgufTranslator& file) {
    translateLlama(file);
    const double strength = file.number("attention.temperature_scale", file.number("rope.scaling_beta", 0, 0), 0);
    file["rope_parameters"]["llama_4_scaling_beta"] = strength;
    file["model_type"] = strength > 0 ? "ministral3" : "mistral";
}

void translateGranite(GgufTranslator& file) {
    translateDense(file);
    const auto scale = [&file](const char* name, double usual) {
        const double value = file.number(name, 0, 0);
        return value > 0 ? value : usual;
    };
    file["attention_multiplier"] = scale("attention.scale", 1 / std::sqrt(file["head_dim"].get<double>()));
    file["embedding_multiplier"] = scale("embedding_scale", 1);
    file["residual_multiplier"] = scale("residual_scale", 1);
    file["logits_scaling"] = scale("logit_scale", 1);
    if (!file.flag("rope.scaling.finetuned", true)) {
        file.refuse("rope.scaling.finetuned", "true: in this architecture, false stands for a model without RoPE");
    }
}

void translateSmolLm3(GgufTranslator& file) {
    translateDense(file);
    file["no_rope_layer_interval"] = 4;
    if (file.has("attention.rope_pattern")) {
        file["no_rope_layers"] = file.perLayer("attention.rope_pattern");
    }
}

void translatePhi3(GgufTranslator& file) {
    translatePartlyRotatingShapes(file);
    file.copyWhole("intermediate_size", "feed_forward_length");
    translateWindow(file, true);
}

void translateGpt2(GgufTranslator& file) {
    file.copyWholes({{"n_embd", "embedding_length"},
                     {"n_inner", "feed_forward_length"},
                     {"n_head", "attention.head_count"},
                     {"n_positions", "context_length"}});
    file["n_layer"] = file.layers();
    file.copyNumbers({{"layer_norm_epsilon", "attention.layer_norm_epsilon"}});
}

void translateQwen3Moe(GgufTranslator& file) {
    translateRotatingShapes(file);
    translateExperts(file, "num_experts");
    file["norm_topk_prob"] = file.flag("norm_top_k_prob", true);  // only Ollama writes this key
}

// Ollama marks the recurrent layers by giving them no KV heads.
LayerFlags deltaNetLayers(const GgufTranslator& file) {
    if (file.isList("attention.recurrent_layers")) {
        return file.layersWith("attention.recurrent_layers");
    }
    LayerFlags isRecurrent = otherLayers(file.layersWith("attention.head_count_kv"));
    if (!file.isList("attention.head_count_kv") || std::count(isRecurrent.begin(), isRecurrent.end(), true) == 0) {
        const int interval = file.whole("full_attention_interval", 4);
        for (int layer = 0; layer < file.layers(); ++layer) {
            isRecurrent[layer] = (layer + 1) % interval != 0;
        }
    }
    return isRecurrent;
}

// GGUF gives the total width of a recurrent layer's heads, and calls their number the rank of the time step.
void translateRecurrentHeads(GgufTranslator& file, const char* headsKey, const char* headDimKey) {
    const int heads = file.whole("ssm.time_step_rank", 0);
    const int width = file.whole("ssm.inner_size", 0);
    if (width % heads != 0) {
        file.refuse("ssm.inner_size", fmt::format("a multiple of the {} heads", heads));
    }
    file.copyWhole(headsKey, "ssm.time_step_rank");
    file[headDimKey] = width / heads;
}

// The sections of multimodal RoPE are not read, because a text token has the same position in all of them.
void translateQwen35Mixers(GgufTranslator& file) {
    translatePartlyRotatingShapes(file);
    translateRecurrentHeads(file, "linear_num_value_heads", "linear_value_head_dim");
    file.copyWholes({{"linear_conv_kernel_dim", "ssm.conv_kernel"},
                     {"linear_key_head_dim", "ssm.state_size"},
                     {"linear_num_key_heads", "ssm.group_count"}});
    file.setLayerTypes(deltaNetLayers(file), "linear_attention", "full_attention");
}

void translateQwen35(GgufTranslator& file) {
    translateQwen35Mixers(file);
    file.copyWhole("intermediate_size", "feed_forward_length");
}

void translateQwen35Moe(GgufTranslator& file) {
    translateQwen35Mixers(file);
    translateExperts(file, "num_experts");
    copyColumnsOrKey(file, "shared_expert_intermediate_size", "ffn_down_shexp.weight",
                     "expert_shared_feed_forward_length");
}

// The 27B models scale attention by their width, and are known by their number of layers.
void translateGemmaScale(GgufTranslator& file, int headDim, int layersOf27B) {
    const int widthPerHead = file["hidden_size"].get<int>() / file["num_attention_heads"].get<int>();
    file["query_pre_attn_scalar"] = file.layers() == layersOf27B ? std::max(1, widthPerHead) : headDim;
}

void translateGemma2(GgufTranslator& file) {
    translateGemmaScale(file, translateRotatingShapes(file), 46);
    file.copyWhole("intermediate_size", "feed_forward_length");
    translateMixedLayers(file, 2, 4096);
    file.copySoftCap("attn_logit_softcapping", 50);
    file.copySoftCap("final_logit_softcapping", 30);
}

void translateGemma3(GgufTranslator& file) {
    // Ollama's files of the 4B, 12B and 27B models hold the vision tower too, and leave out several keys.
    const bool isOllamas = file.has("vision.block_count");
    const int headDim = isOllamas ? file.copyShapes(131072, 1e-6) : file.copyShapes();
    translateGemmaScale(file, headDim, 62);
    file.copyWhole("intermediate_size", "feed_forward_length");
    translateMixedLayers(file, 6);
    translateTwoRopes(file, file.rope({.theta = 1e6, .factor = isOllamas ? 8.0 : 0.0}, headDim));
    // Ollama's first converter, known by this key, gave the 1B model a cap that it does not have.
    if (!file.has("rope.global.freq_base")) {
        file.copySoftCap("attn_logit_softcapping");
        file.copySoftCap("final_logit_softcapping");
    }
}

// The plain keys of a head's size are those of the full layers.
void translateGemma4(GgufTranslator& file) {
    const int fullHeadDim = file.copyShapes();
    const LayerFlags slides = translateMixedLayers(file, 6);
    const LayerFlags isFull = otherLayers(slides);
    translateTwoRopes(file, file.rope({.theta = 1e6}, fullHeadDim));
    file.copyWhole("global_head_dim", "attention.key_length", fullHeadDim);
    file.copyWhole("head_dim", "attention.key_length_swa");
    file.copyWhole("num_key_value_heads", "attention.head_count_kv", 0, slides);
    file.copyWhole("num_global_key_value_heads", "attention.head_count_kv", 0, isFull);
    file["attention_k_eq_v"] =
        file.layerTensor("attn_v.weight", isFull) == nullptr && file.layerTensor("attn_qkv.weight", isFull) == nullptr;
    file["num_kv_shared_layers"] = file.whole("attention.shared_kv_layers", 0, 0, file.layers() - 1);
    const int width = file.copyWhole("intermediate_size", "feed_forward_length");
    file["use_double_wide_mlp"] = file.perLayer("feed_forward_length").back() != width;
    file["hidden_size_per_layer_input"] = file.whole("embedding_length_per_layer_input", 0, 0);
    file["vocab_size_per_layer_input"] = Json(file["vocab_size"]);
    file.copySoftCap("final_logit_softcapping");
    if (file.whole("expert_count", 0, 0) > 0) {
        file["enable_moe_block"] = true;
        translateExperts(file, "num_experts", "top_k_experts");
    }
}

void translateGptOss(GgufTranslator& file) {
    translateRotatingShapes(
        file, {.theta = 150000, .scaling = "yarn", .factor = 32, .originalContextTokens = 4096, .roundsBlend = false});
    translateMixedLayers(file, 2);
    translateExperts(file, "num_local_experts", "num_experts_per_tok", "intermediate_size");
}

// A layer without KV heads is a convolution. Ollama's key has the MLP's width from before it was rescaled.
void translateLfmLayers(GgufTranslator& file) {
    file["norm_eps"] = Json(file["rms_norm_eps"]);
    file.copyWhole("conv_L_cache", "shortconv.l_cache");
    file["conv_bias"] = file.layerTensor("shortconv.conv.bias") != nullptr;
    file["block_auto_adjust_ff_dim"] = false;
    copyColumnsOrKey(file, "intermediate_size", "ffn_down.weight", "feed_forward_length");
    const LayerFlags attends = file.layersWith("attention.head_count_kv");
    for (int layer = 0; layer < file.layers(); ++layer) {
        if (!attends[layer]) {
            file["layer_types"][layer] = "conv";
        }
    }
}

void translateLfm2(GgufTranslator& file) {
    translateRotatingShapes(file);
    file["layer_types"] = std::vector<std::string>(file.layers(), "full_attention");
    translateLfmLayers(file);
    if (file.whole("attention.sliding_window", 0, 0) > 0) {
        file.refuse("attention.sliding_window", "0: the text models of this family have no window");
    }
}

void translateLfm2Moe(GgufTranslator& file) {
    translateLfm2(file);
    translateExperts(file, "num_experts");
    file["num_dense_layers"] = file.whole("leading_dense_block_count", 0, 0, file.layers());
    file["use_expert_bias"] = file.layerTensor("exp_probs_b.bias") != nullptr;
    file["norm_topk_prob"] = file.flag("expert_weights_norm", true);
    file["routed_scaling_factor"] = expertsScaleOf(file);
}

void translateLfm3(GgufTranslator& file) {
    translateTwoRopes(file, file.rope({.theta = 1e6}, file.copyShapes()));
    translateMixedLayers(file, 1);
    translateLfmLayers(file);
    file["use_sandwich_norm"] = file.layerTensor("post_ffw_norm.weight") != nullptr;
    file["use_attention_gate"] = file.layerTensor("attn_gate.weight") != nullptr;
}

void translateNemotronExperts(GgufTranslator& file) {
    translateExperts(file, "n_routed_experts");
    copyColumnsOrKey(file, "moe_shared_expert_intermediate_size", "ffn_down_shexp.weight",
                     "expert_shared_feed_forward_length");
    file["norm_topk_prob"] = file.flag("expert_weights_norm", false);
    file["routed_scaling_factor"] = expertsScaleOf(file);
    if (const GgufTensor* latent = file.layerTensor("ffn_latent_out.weight")) {  // Ollama's name, and it has no key
        file["moe_latent_size"] = latent->shape.back();
    } else if (file.whole("moe_latent_size", 0, 0) > 0) {
        file.copyWhole("moe_latent_size", "moe_latent_size");
    }
}

// A layer with a width is a feed-forward block, one with KV heads is attention, and one with neither is Mamba-2.
void translateNemotronH(GgufTranslator& file) {
    const char* epsilon =
        file.has("attention.layer_norm_epsilon") ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon";
    file.copyShapes(0, file.number(epsilon, requiredNumber, 0, 1));
    file["layer_norm_epsilon"] = Json(file["rms_norm_eps"]);
    translateRecurrentHeads(file, "mamba_num_heads", "mamba_head_dim");
    const LayerFlags feedsForward = file.layersWith("feed_forward_length");
    file.copyWhole("intermediate_size", "feed_forward_length", 0, feedsForward);
    file.copyWholes(
        {{"conv_kernel", "ssm.conv_kernel"}, {"ssm_state_size", "ssm.state_size"}, {"n_groups", "ssm.group_count"}});
    file["use_conv_bias"] = file.layerTensor("ssm_conv1d.bias") != nullptr;
    file["use_bias"] = file.layerTensor("ssm_in.bias") != nullptr;
    file["mlp_bias"] = file.layerTensor("ffn_down_shexp.bias") != nullptr;
    const bool hasExperts = file.whole("expert_count", 0, 0) > 0;
    if (hasExperts) {
        translateNemotronExperts(file);
    }
    const LayerFlags attends = file.layersWith("attention.head_count_kv");
    for (int layer = 0; layer < file.layers(); ++layer) {
        const char* mixer = attends[layer] ? "full_attention" : "linear_attention";
        file["layers_block_type"].push_back(!feedsForward[layer] ? mixer : hasExperts ? "moe" : "mlp");
    }
}

void translateInkling(GgufTranslator& file) {
    const int fullHeadDim = file.copyShapes();
    const LayerFlags slides = file.slidingLayers(6);
    file.setLayerTypes(slides, "hybrid_sliding", "hybrid");
    file.copyWhole("num_attention_heads", "attention.head_count", 0, otherLayers(slides));
    file.copyWhole("num_key_value_heads", "attention.head_count_kv", 0, otherLayers(slides));
    file.copyWhole("swa_num_attention_heads", "attention.head_count", 0, slides);
    file.copyWhole("swa_num_key_value_heads", "attention.head_count_kv", 0, slides);
    file.copyWhole("swa_head_dim", "attention.key_length_swa", fullHeadDim);
    file.copyWholes({{"unpadded_vocab_size", "vocab_size_unpadded"},
                     {"sliding_window_size", "attention.sliding_window"},
                     {"conv_kernel_size", "shortconv.l_cache"},
                     {"d_rel", "attention.relative_length"},
                     {"rel_extent", "attention.relative_extent"},
                     {"log_scaling_n_floor", "attention.log_scale_floor"},
                     {"n_layers_per_attn_res_block", "attn_res.block_size"},
                     {"loop_layer_index_start", "loop.start"},
                     {"loop_layer_index_end", "loop.end"},
                     {"loop_num_passes", "loop.count"},
                     {"loop_gate_rank", "loop.gate_rank"}});
    file.copyNumbers({{"log_scaling_alpha", "attention.log_scale_alpha"},
                      {"qk_l2_clip_threshold", "attention.qk_clip"},
                      {"rel_l2_clip_threshold", "attention.relative_clip"},
                      {"mlp_gate_softcap", "activation.situ_beta"},
                      {"mlp_up_softcap", "activation.situ_linear_beta"}});
    file.copySoftCap("final_logit_softcapping");
    translateExperts(file, "n_routed_experts");
    file["route_scale"] = expertsScaleOf(file);
}

constexpr auto interleavedRows = GgufArchitecture::Rope::Interleaved;
constexpr auto proportionalRope = GgufArchitecture::Rope::Proportional;

// `gptoss` and `nemotron_h_omni` are Ollama's names.
constexpr auto ggufArchitectures = std::to_array<GgufArchitecture>({
    {"llama", "llama", translateLlama, interleavedRows},
    {"gemma", "gemma", translateDense},
    {"gemma2", "gemma2", translateGemma2},
    {"gemma3", "gemma3_text", translateGemma3},
    {"gemma4", "gemma4_text", translateGemma4, proportionalRope},
    {"gpt2", "gpt2", translateGpt2},
    {"gpt-oss", "gpt_oss", translateGptOss},
    {"gptoss", "gpt_oss", translateGptOss},
    {"granite", "granite", translateGranite, interleavedRows},
    {"inkling2_loop", "inkling2_loop_text", translateInkling},
    {"lfm2", "lfm2", translateLfm2},
    {"lfm2moe", "lfm2_moe", translateLfm2Moe},
    {"lfm3", "lfm3", translateLfm3, proportionalRope},
    {"mistral3", "ministral3", translateMistral3, interleavedRows},
    {"nemotron_h", "nemotron_h", translateNemotronH},
    {"nemotron_h_moe", "nemotron_h", translateNemotronH},
    {"nemotron_h_omni", "nemotron_h", translateNemotronH},
    {"phi3", "phi3", translatePhi3},
    {"qwen2", "qwen2", translateDense},
    {"qwen3", "qwen3", translateDense},
    {"qwen3moe", "qwen3_moe", translateQwen3Moe},
    {"qwen3vl", "qwen3_vl_text", translateDense},
    {"qwen3vlmoe", "qwen3_vl_moe_text", translateQwen3Moe},
    {"qwen35", "qwen3_5_text", translateQwen35},
    {"qwen35moe", "qwen3_5_moe_text", translateQwen35Moe},
    {"smollm3", "smollm3", translateSmolLm3, interleavedRows},
});

}  // namespace

const GgufArchitecture& ggufArchitectureOf(const GgufHeader& header) {
    const char* key = "general.architecture";
    const auto* found = std::ranges::find(ggufArchitectures, header.text(key), &GgufArchitecture::name);
    if (found == ggufArchitectures.end()) {
        header.refuse(key,
                      fmt::format("an architecture that it runs: {}",
                                  fmt::join(ggufArchitectures | std::views::transform(&GgufArchitecture::name), ", ")));
    }
    return *found;
}

}  // namespace kvscope
