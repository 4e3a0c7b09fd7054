// Inkling-2-Mini, whose middle layers run several times, and whose layers read blends of earlier blocks.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvscope::model_families {
namespace {

constexpr int maxDistanceRank = 64;

// Published configs have these keys, for variants that Transformers does not implement either.
void requireUsualInkling(const JsonSection& config) {
    requireFlag(config, "q_bias", false, "its projections have no bias");
    requireFlag(config, "o_bias", false, "its projections have no bias");
    requireFlag(config, "use_value_norm_no_gamma", true, "it normalises values without weights");
    requireFlag(config, "attn_res_normalize_values", true, "it normalises the blocks that it blends");
    config.whole("n_shared_experts", 0, 0, 0);
}

BlendedAttentionSpec readBlendedAttention(const JsonSection& config, const FamilyDraft& draft, LayerType type) {
    BlendedAttentionSpec attention{.heads = draft.attention.heads,
                                   .kvHeads = draft.attention.kvHeads,
                                   .headDim = draft.attention.headDim,
                                   .hidden = draft.model.hidden,
                                   .taps = readTaps(config, keyOf(config, "sconv_kernel_size", "conv_kernel_size"), 4),
                                   .distanceRank = config.whole("d_rel", 16, 1, maxDistanceRank),
                                   .queryKeyLength = readScale(config, "qk_l2_clip_threshold", 22.627416997969522),
                                   .distanceLength = readScale(config, "rel_l2_clip_threshold", 8)};
    if (type == LayerType::Full) {
        attention.distanceExtent = config.whole("rel_extent", 1024, 1, maxWidth);
        attention.queryScale = {.strength = static_cast<float>(config.number("log_scaling_alpha", 0.1, 0, 1e3)),
                                .tokens = config.whole("log_scaling_n_floor", 8192, 1, maxConfigCount)};
        return attention;
    }
    attention.heads = config.whole("swa_num_attention_heads", 24, 1, maxHeads);
    attention.kvHeads = readKvHeads(config, "swa_num_key_value_heads", 8, attention.heads);
    attention.headDim = readHeadDim(config, "swa_head_dim", 128);
    attention.windowTokens = config.whole(keyOf(config, "sliding_window", "sliding_window_size"), 1024, 1, maxWidth);
    attention.distanceExtent = attention.windowTokens;
    return attention;
}

ExpertsSpec readCappedExperts(const JsonSection& config) {
    if (config.text("scoring_func", "sigmoid") != "sigmoid") {
        config.refuse("scoring_func", "sigmoid");
    }
    ExpertsSpec experts{
        .routing = readRouting(config, keyOf(config, "num_local_experts", "n_routed_experts"), 128, 8),
        .width = config.whole(keyOf(config, "intermediate_size", "moe_intermediate_size"), 1152, 1, maxWidth),
        .gating = {.kind = Gating::Kind::Capped,
                   .gateLimit = readScale(config, "mlp_gate_softcap", 4),
                   .upLimit = readScale(config, "mlp_up_softcap", 25)},
        .selectionBias = true};
    experts.routing.scoring = ExpertScoring::Sigmoid;
    experts.routing.epsilon = 1e-20F;
    experts.routing.scale = readScale(config, keyOf(config, "routed_scaling_factor", "route_scale"), 8);
    return experts;
}

// The loop starts and ends between blocks. Its keys in `loop_config` override those beside it.
LoopSpec readLoop(const JsonSection& config, int storedLayers, int blockLayers) {
    const std::optional<JsonSection> nested = config.section("loop_config");
    const auto read = [&](const char* nestedKey, const char* ownKey, int fallback, int least, int most, int multiple) {
        const bool isNested = nested && nested->find(nestedKey) != nullptr;
        const JsonSection& section = isNested ? *nested : config;
        const int value = section.whole(isNested ? nestedKey : ownKey, fallback, least, most);
        if (value % multiple != 0) {
            section.refuse(isNested ? nestedKey : ownKey, fmt::format("a multiple of a block's {} layers", multiple));
        }
        return value;
    };
    LoopSpec loop;
    loop.first = read("core_start", "loop_layer_index_start", 6, 1, storedLayers - 1, blockLayers);
    loop.end = read("core_end", "loop_layer_index_end", 18, loop.first + 1, storedLayers, blockLayers);
    loop.passes = read("num_passes", "loop_num_passes", 3, 1, 1 + (maxLayers - storedLayers) / loop.length(), 1);
    loop.gateRank = read("gate_rank", "loop_gate_rank", 64, 1, maxWidth, 1);
    return loop;
}

std::vector<LayerType> readInklingTypes(const JsonSection& config, int storedLayers) {
    const std::vector<int> local = config.wholes("local_layer_ids", 0, maxConfigCount);
    const LayerRule listed = [&local](int layer) {
        return std::ranges::count(local, layer) > 0 ? LayerType::Sliding : LayerType::Full;
    };
    return readLayerTypes(config, storedLayers, {.full = "hybrid", .sliding = "hybrid_sliding"},
                          config.find("local_layer_ids") != nullptr ? listed : fullEvery(6, LayerType::Sliding));
}

}  // namespace

ModelSpec readInkling2Loop(const JsonSection& config) {
    requireUsualInkling(config);
    const FamilyDraft draft = readShapes(config, "Inkling 2",
                                         {.vocabulary = 201024,
                                          .hidden = 2304,
                                          .width = 1152,
                                          .layers = 24,
                                          .heads = 24,
                                          .kvHeads = 8,
                                          .headDim = 128,
                                          .contextTokens = 1048576});
    ModelSpec spec = draft.model;
    spec.maxContextTokens = config.whole("model_max_length", spec.maxContextTokens, 2, maxConfigCount);
    spec.vocabulary = config.whole("unpadded_vocab_size", 200058, 1, draft.model.vocabulary);
    spec.paddingRows = draft.model.vocabulary - spec.vocabulary;
    spec.tiedEmbeddings = false;
    spec.embeddingNorm = true;
    spec.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 30);

    // A blend takes every finished block and the one under way.
    const int storedLayers = allLayersOf(spec).end;
    const int leastBlockLayers = (storedLayers - 1) / (maxBlendedStates - 1) + 1;
    spec.blockLayers = config.whole("n_layers_per_attn_res_block", 6, leastBlockLayers, maxLayers);
    spec.loop = readLoop(config, storedLayers, spec.blockLayers);

    const std::vector<LayerType> types = readInklingTypes(config, storedLayers);
    const ExpertsSpec experts = readCappedExperts(config);
    spec.layers.resize(storedLayers + (spec.loop.passes - 1) * spec.loop.length());
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        const BlendedAttentionSpec attention =
            readBlendedAttention(config, draft, types[spec.loop.storedLayerOf(layer)]);
        spec.layers[layer] = {attention, BlendedExpertsSpec{experts, spec.hidden, attention.taps}};
    }
    return spec;
}

}  // namespace kvscope::model_families
