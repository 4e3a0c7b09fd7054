// Nemotron-H, whose layers have one operation each: Mamba-2, attention without RoPE, a dense block or experts.
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cfloat>

namespace kvscope::model_families {
namespace {

// Returns a letter for each layer, as in `hybrid_override_pattern`.
std::string readLayerLetters(const JsonSection& config) {
    const char* key = keyOf(config, "layer_types", keyOf(config, "layers_block_type", "hybrid_override_pattern"));
    const Json* list = config.find(key);
    std::string letters;
    if (list != nullptr && list->is_array()) {
        for (const Json& type : *list) {
            letters += type == "linear_attention" || type == "mamba"     ? 'M'
                       : type == "full_attention" || type == "attention" ? '*'
                       : type == "mlp"                                   ? '-'
                       : type == "moe"                                   ? 'E'
                                                                         : '?';
        }
    } else {
        letters = config.text(key, "ME*-");
    }
    if (letters.empty() || letters.size() > maxLayers || letters.find_first_not_of("M*-E") != std::string::npos) {
        config.refuse(key, fmt::format("1 to {} layers, each mamba (M), attention (*), mlp (-) or moe (E)", maxLayers));
    }
    return letters;
}

void readStepLimits(const JsonSection& config, Mamba2Spec& mamba) {
    const char* key = keyOf(config, "mamba_dt_limit", "time_step_limit");
    const Json* limits = config.find(key);
    if (limits == nullptr) {
        return;
    }
    const auto limit = [limits](int index) {
        const Json& value = (*limits)[index];
        const bool isInfinite = member(value, "__float__") == "Infinity";  // as Transformers 5 saves it
        return isInfinite ? FLT_MAX : value.is_number() ? std::clamp<double>(value.get<double>(), -1, FLT_MAX) : -1;
    };
    if (!limits->is_array() || limits->size() != 2 || limit(0) < 0 || limit(1) < limit(0)) {
        config.refuse(key, "the least and the most step size, from 0 up");
    }
    mamba.leastStep = static_cast<float>(limit(0));
    mamba.mostStep = static_cast<float>(limit(1));
}

Mamba2Spec readMamba2(const JsonSection& config) {
    requireSilu(config, "mamba_hidden_act");
    const int heads = config.whole("mamba_num_heads", 128, 1, maxHeads);
    Mamba2Spec mamba{.heads = heads,
                     .headDim = config.whole("mamba_head_dim", 64, 1, maxRecurrentDim),
                     .groups = readKvHeads(config, keyOf(config, "mamba_n_groups", "n_groups"), 8, heads),
                     .stateDim = config.whole("ssm_state_size", 128, 1, maxRecurrentDim),
                     .taps = readTaps(config, keyOf(config, "mamba_d_conv", "conv_kernel"), 4),
                     .convolutionBias = config.flag(keyOf(config, "mamba_conv_bias", "use_conv_bias"), true),
                     .projectionBias = config.flag("use_bias", false)};
    readStepLimits(config, mamba);
    return mamba;
}

ExpertsSpec readNemotronExperts(const JsonSection& config, const DenseSpec& dense) {
    if (config.whole("n_group", 1, 1, maxExperts) > config.whole("topk_group", 1, 1, maxExperts)) {
        config.refuse("n_group", "1: it chooses among all experts, and not first among groups of them");
    }
    ExpertsSpec experts{.routing = readRouting(config, keyOf(config, "num_local_experts", "n_routed_experts"), 8, 2),
                        .width = config.whole("moe_intermediate_size", 7688, 1, maxWidth),
                        .gating = {.activation = dense.activation},
                        .gated = false,
                        .selectionBias = true,
                        .latentWidth = config.optionalWhole("moe_latent_size", 1, maxWidth).value_or(0),
                        .sharing = SharedExpert::Added,
                        .shared = dense};
    experts.shared.width = config.whole("moe_shared_expert_intermediate_size", 7688, 1, maxWidth);
    experts.routing.scoring = ExpertScoring::Sigmoid;
    experts.routing.renormalises = config.flag("norm_topk_prob", true);
    experts.routing.epsilon = 1e-20F;
    experts.routing.scale = readScale(config, "routed_scaling_factor", 1);
    return experts;
}

}  // namespace

ModelSpec readNemotronH(const JsonSection& config) {
    FamilyDraft draft = readShapes(config, "Nemotron-H",
                                   {.vocabulary = 131072,
                                    .width = 21504,
                                    .kvHeads = 8,
                                    .headDim = readHeadDim(config, "attention_head_dim", 128),
                                    .contextTokens = 4096});
    draft.attention.rope.kind = RopeSpec::Kind::None;  // whatever rope_theta says
    draft.dense.activation = readActivation(config, "mlp_hidden_act", "relu2");
    draft.dense.gated = false;
    draft.dense.bias = config.flag("mlp_bias", false);

    ModelSpec spec = std::move(draft.model);
    spec.normEpsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5, 0, 1));
    spec.names = {.finalNorm = "norm_f",
                  .mixerNorm = "norm",
                  .queryKeyValue = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"},
                  .output = "mixer.o_proj",
                  .feedForwardNorm = "norm",
                  .dense = {{"mixer.up_proj"}, "mixer.down_proj"},
                  .router = "mixer.gate",
                  .selectionBias = "mixer.gate.e_score_correction_bias",
                  .experts = "mixer.experts",
                  .sharedExpert = {{"mixer.shared_experts.up_proj"}, "mixer.shared_experts.down_proj"}};
    spec.layers.clear();
    for (const char letter : readLayerLetters(config)) {
        switch (letter) {
        case 'M': spec.layers.push_back({readMamba2(config), NoBlock{}}); break;
        case '*': spec.layers.push_back({draft.attention, NoBlock{}}); break;
        case '-': spec.layers.push_back({NoBlock{}, draft.dense}); break;
        default: spec.layers.push_back({NoBlock{}, readNemotronExperts(config, draft.dense)});
        }
    }
    return spec;
}

}  // namespace kvscope::model_families
