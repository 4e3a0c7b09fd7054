// Granite is Llama with four scales. Granite 4's class also has Mamba-2 and experts, and runs here only without them.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

namespace kvscope::model_families {
namespace {

FamilyDraft readScaledLlama(const JsonSection& config) {
    FamilyDraft draft = readShapes(config, "Granite", {.vocabulary = 32000, .width = 11008, .contextTokens = 2048});
    readAttentionBias(config, draft);
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    draft.attention.scale = readScale(config, "attention_multiplier", 1);
    draft.model.embeddingScale = readScale(config, "embedding_multiplier", 1);
    draft.model.residualScale = readScale(config, "residual_multiplier", 1);
    draft.model.logitScale = 1 / readScale(config, "logits_scaling", 1);
    draft.typeNames.sliding = nullptr;
    return draft;
}

}  // namespace

ModelSpec readGranite(const JsonSection& config) {
    FamilyDraft draft = readScaledLlama(config);
    draft.dense.bias = config.flag("mlp_bias", false);
    readRotations(config, draft);
    return withLayers(config, draft);
}

ModelSpec readGranite4(const JsonSection& config) {
    FamilyDraft draft = readScaledLlama(config);
    const char* typesKey = keyOf(config, "layers_block_type", "layer_types");
    const auto isMamba = [&](int /*layer*/) -> LayerType { config.refuse(typesKey, "attention in every layer"); };
    readLayerTypes(config, allLayersOf(draft.model).end, draft.typeNames, isMamba, typesKey);
    if (config.whole("num_local_experts", 8, 0, maxConfigCount) > 0) {
        config.refuse("num_local_experts", "0: it runs Granite only without experts");
    }
    draft.dense.width = config.whole("shared_intermediate_size", 1024, 1, maxWidth);
    draft.model.names.dense = {{"shared_mlp.input_linear"}, "shared_mlp.output_linear"};
    if (config.text("position_embedding_type") == "rope") {
        readRotations(config, draft);
    } else {
        draft.attention.rope.kind = RopeSpec::Kind::None;
    }
    return withLayers(config, draft);
}

}  // namespace kvscope::model_families
