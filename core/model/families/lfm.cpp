// LFM2, LFM2.5 and LFM3, in which most layers have a short convolution in place of attention.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace kvscope::model_families {
namespace {

FamilyDraft readLfmShapes(const JsonSection& config, std::string family, DefaultShapes defaults, int taps) {
    defaults.contextTokens = 128000;
    defaults.normEpsilon = 1e-5;
    defaults.tiedEmbeddings = true;
    FamilyDraft draft = readShapes(config, std::move(family), defaults);
    draft.model.normEpsilon = static_cast<float>(config.number("norm_eps", draft.model.normEpsilon, 0, 1));
    draft.model.tiedEmbeddings = config.flag("tie_embedding", draft.model.tiedEmbeddings);
    draft.model.names = {.finalNorm = "embedding_norm",
                         .mixerNorm = "operator_norm",
                         .mixerPostNorm = "post_operator_norm",
                         .feedForwardNorm = "ffn_norm",
                         .dense = {{"feed_forward.w1", "feed_forward.w3"}, "feed_forward.w2"},
                         .feedForwardPostNorm = "post_ffn_norm",
                         .router = "feed_forward.gate",
                         .selectionBias = "feed_forward.expert_bias",
                         .experts = "feed_forward.experts"};
    draft.attention.queryKeyNorms = true;
    draft.recurrent = ShortConvolutionSpec{draft.model.hidden, readTaps(config, "conv_L_cache", taps),
                                           config.flag("conv_bias", false)};
    draft.typeNames.recurrent = "conv";
    return draft;
}

ModelSpec withLfm2Layers(const JsonSection& config, FamilyDraft draft) {
    draft.model.names.queryNorm = "self_attn.q_layernorm";
    draft.model.names.keyNorm = "self_attn.k_layernorm";
    draft.model.names.output = "self_attn.out_proj";
    draft.typeNames.sliding = nullptr;
    readRotations(config, draft, {.theta = 1e6});
    const std::vector<int> attending = config.wholes("full_attn_idxs", 0, maxConfigCount);
    return withLayers(config, draft, [&](int layer) {
        const bool attends = config.find("full_attn_idxs") == nullptr || std::ranges::count(attending, layer) > 0;
        return attends ? LayerType::Full : LayerType::Recurrent;
    });
}

// The config gives the width of an ungated block, from which that of the gated one follows as in Meta's Llama code.
int readAdjustedWidth(const JsonSection& config, int listedWidth) {
    const int width = config.whole("block_ff_dim", listedWidth, 1, maxWidth);
    if (!config.flag("block_auto_adjust_ff_dim", true)) {
        return width;
    }
    double adjusted = std::floor(2.0 * width / 3);
    if (!config.isNull("block_ffn_dim_multiplier")) {
        const int multiple = config.whole("block_multiple_of", 256, 1, maxWidth);
        adjusted =
            std::ceil(std::floor(config.positive("block_ffn_dim_multiplier", 1) * adjusted) / multiple) * multiple;
    }
    if (adjusted < 1 || adjusted > maxWidth) {
        config.refuse("block_ffn_dim_multiplier", fmt::format("one that gives a width from 1 to {}", maxWidth));
    }
    return static_cast<int>(adjusted);
}

}  // namespace

ModelSpec readLfm2(const JsonSection& config) {
    FamilyDraft draft =
        readLfmShapes(config, "LFM2", {.vocabulary = 65536, .hidden = 2560, .width = 12288, .kvHeads = 8}, 3);
    draft.dense.width = readAdjustedWidth(config, draft.dense.width);
    return withLfm2Layers(config, draft);
}

ModelSpec readLfm2Moe(const JsonSection& config) {
    ModelSpec spec =
        withLfm2Layers(config, readLfmShapes(config, "LFM2 MoE",
                                             {.vocabulary = 65536, .hidden = 2048, .width = 7168, .kvHeads = 8}, 3));
    ExpertsSpec experts{.routing = readRouting(config, "num_experts", 32, 4),
                        .width = config.whole("moe_intermediate_size", 1792, 1, maxWidth),
                        .selectionBias = config.flag("use_expert_bias", true)};
    experts.routing.scoring = ExpertScoring::Sigmoid;
    experts.routing.renormalises = config.flag("norm_topk_prob", true);
    experts.routing.epsilon = 1e-6F;
    experts.routing.scale = readScale(config, "routed_scaling_factor", 1);
    for (int layer = config.whole("num_dense_layers", 2, 0, maxLayers); layer < std::ssize(spec.layers); ++layer) {
        spec.layers[layer].feedForward = experts;
    }
    return spec;
}

ModelSpec readLfm3(const JsonSection& config) {
    FamilyDraft draft = readLfmShapes(
        config, "LFM3",
        {.vocabulary = 128000, .hidden = 2048, .width = 7680, .layers = 24, .heads = 16, .kvHeads = 4, .headDim = 128},
        7);
    draft.model.postNorms = config.flag("use_sandwich_norm", true);
    readAttentionBias(config, draft);
    draft.attention.outputGate = config.flag("use_attention_gate", true) ? OutputGate::PerHead : OutputGate::None;
    draft.windowTokens = readWindow(config, 256);

    // The published config calls its RoPE "default" and gives a partial factor, which the class in Transformers then
    // ignores. That class's own default is proportional RoPE, and llama.cpp reads the config so too.
    const Json usualRope = parseJson(R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention":
        {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1e6}})",
                                     "defaults");
    readRotations(config, draft, {.theta = 1e6, .partial = PartialRope::Proportional, .parameters = &usualRope});
    return withLayers(config, draft, [](int layer) {
        return layer % 4 == 2                ? LayerType::Full
               : layer % 4 == 0 && layer > 0 ? LayerType::Sliding
                                             : LayerType::Recurrent;
    });
}

}  // namespace kvscope::model_families
