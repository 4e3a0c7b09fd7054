// Gemma 1 to 3.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <cmath>

namespace kvscope::model_families {
namespace {

FamilyDraft readGemmaShapes(const JsonSection& config, std::string family, DefaultShapes defaults) {
    requireFlag(config, "use_bidirectional_attention", false, "this is an embedding model, which writes no text");
    defaults.headDim = 256;
    defaults.tiedEmbeddings = true;
    FamilyDraft draft = readShapes(config, std::move(family), defaults);
    readAttentionBias(config, draft);
    draft.model.normOffset = 1;
    draft.model.embeddingScale = std::sqrt(static_cast<float>(draft.model.hidden));
    return draft;
}

// Reads the keys that Gemma 2 and 3 have in common.
FamilyDraft readLaterGemma(const JsonSection& config, std::string family, int vocabulary, int contextTokens) {
    FamilyDraft draft = readGemmaShapes(config, std::move(family),
                                        {.vocabulary = vocabulary,
                                         .hidden = 2304,
                                         .width = 9216,
                                         .layers = 26,
                                         .heads = 8,
                                         .kvHeads = 4,
                                         .contextTokens = contextTokens});
    draft.model.postNorms = true;
    draft.model.names.feedForwardNorm = "pre_feedforward_layernorm";
    draft.dense.activation = readActivation(config, "hidden_activation", "gelu_pytorch_tanh");
    draft.attention.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
    return draft;
}

}  // namespace

ModelSpec readGemma(const JsonSection& config) {
    FamilyDraft draft = readGemmaShapes(config, "Gemma",
                                        {.vocabulary = 256000,
                                         .hidden = 3072,
                                         .width = 24576,
                                         .layers = 28,
                                         .heads = 16,
                                         .kvHeads = 16,
                                         .contextTokens = 8192});
    // Its configs say "gelu", the exact form, but it was trained with the tanh form.
    draft.dense.activation = config.text("hidden_act") == "gelu"
                                 ? Activation::GeluTanh
                                 : readActivation(config, "hidden_act", "gelu_pytorch_tanh");
    draft.windowTokens = readOptionalWindow(config);
    readRotations(config, draft);
    return withLayers(config, draft);
}

ModelSpec readGemma2(const JsonSection& config) {
    FamilyDraft draft = readLaterGemma(config, "Gemma 2", 256000, 8192);
    draft.attention.softCap = readSoftCap(config, "attn_logit_softcapping", 50);
    draft.model.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 30);
    draft.windowTokens = readWindow(config, 4096);
    readRotations(config, draft);
    return withLayers(config, draft, fullEvery(draft.windowTokens > 0 ? 2 : 1, LayerType::Sliding));
}

ModelSpec readGemma3(const JsonSection& config) {
    FamilyDraft draft = readLaterGemma(config, "Gemma 3", 262208, 131072);
    draft.attention.queryKeyNorms = true;
    draft.model.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 0);
    if (config.find("attn_logit_softcapping") != nullptr) {
        config.refuse("attn_logit_softcapping", "null: Gemma 3 has no cap on attention");
    }

    // Scaling that is not given per layer type, as in the older keys, is for the full layers only.
    const auto parameters = config.section("rope_parameters");
    const auto slidingParameters = parameters ? parameters->section("sliding_attention") : std::nullopt;
    auto fullParameters = parameters ? parameters->section("full_attention") : std::nullopt;
    if (!fullParameters && !slidingParameters) {
        fullParameters = parameters;
    }
    const auto ropeOf = [&](const std::optional<JsonSection>& section, double theta) {
        return readRope(config, section, {.theta = theta}, draft.model, draft.attention.headDim);
    };
    draft.attention.rope = ropeOf(fullParameters, config.positive("rope_theta", 1e6));
    if (const auto scaling = config.section("rope_scaling")) {
        draft.attention.rope = ropeOf(scaling, draft.attention.rope.theta);
    }
    draft.slidingRope = ropeOf(slidingParameters, config.positive("rope_local_base_freq", 10000));
    draft.windowTokens = config.whole("sliding_window", 4096, 1, maxConfigCount);
    return withLayers(config, draft, [&config](int layer) {
        return fullEvery(config.whole("sliding_window_pattern", 6, 1, maxConfigCount), LayerType::Sliding)(layer);
    });
}

}  // namespace kvscope::model_families
