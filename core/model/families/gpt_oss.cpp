// gpt-oss, with attention sinks, a window in every other layer, and experts that clamp their projections.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <nlohmann/json.hpp>

namespace kvscope::model_families {

ModelSpec readGptOss(const JsonSection& config) {
    FamilyDraft draft = readShapes(config, "gpt-oss",
                                   {.vocabulary = 201088,
                                    .hidden = 2880,
                                    .width = 2880,
                                    .layers = 36,
                                    .heads = 64,
                                    .kvHeads = 8,
                                    .headDim = 64,
                                    .contextTokens = 131072,
                                    .normEpsilon = 1e-5});
    draft.model.names.router = "mlp.router";
    readAttentionBias(config, draft, true);
    draft.attention.sinks = true;
    draft.windowTokens = readWindow(config, 128);
    const Json usualRope =
        parseJson(R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})",
                  "defaults");
    readRotations(config, draft, {.theta = 150000, .parameters = &usualRope});

    const float limit = readScale(config, "swiglu_limit", 7);
    const ExpertsSpec experts{.routing = readRouting(config, keyOf(config, "num_experts", "num_local_experts"), 128, 4),
                              .width = draft.dense.width,
                              .gating = {.kind = Gating::Kind::Clamped,
                                         .gateLimit = limit,
                                         .upLimit = limit,
                                         .sharpness = readScale(config, "swiglu_alpha", 1.702)},
                              .bias = true};
    ModelSpec spec = withLayers(config, draft, fullEvery(2, LayerType::Sliding));
    for (LayerSpec& layer : spec.layers) {
        layer.feedForward = experts;
    }
    return spec;
}

}  // namespace kvscope::model_families
