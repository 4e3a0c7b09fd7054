// The model families. Each is a function that turns its config.json into a ModelSpec.
#include "model/config.h"

#include "model/bitsandbytes.h"
#include "model/rope_config.h"
#include "plain_text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <ranges>

namespace kvscope {
namespace {

constexpr int maxHeads = 1024;
constexpr int maxWidth = 1 << 20;

Activation readActivation(const JsonSection& config, const char* key, const std::string& fallback) {
    const std::string name = config.text(key, fallback);
    if (name == "silu" || name == "swish") {
        return Activation::Silu;
    }
    if (!isOneOf(name, {"gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_python_tanh", "gelu_accurate"})) {
        config.refuse(key, "silu or gelu_pytorch_tanh");
    }
    return Activation::GeluTanh;
}

void requireFlag(const JsonSection& config, const char* key, bool needed, std::string_view reason) {
    if (config.flag(key, needed) != needed) {
        config.refuse(key, fmt::format("{}: {}", needed, reason));
    }
}

// Transformers applies these keys in every family.
void requireCausalAlikeLayers(const JsonSection& config) {
    requireFlag(config, "is_causal", true, "this model attends in both directions, and writes no text token by token");
    if (const Json* overrides = config.find("per_layer_config"); overrides != nullptr && !overrides->empty()) {
        config.refuse("per_layer_config", "the same settings in every layer");
    }
}

// For a window and a soft cap, an absent key means the default, and null means none.
int readWindow(const JsonSection& config, int fallback) {
    const bool slides = config.find("sliding_window") != nullptr || (fallback > 0 && !config.isNull("sliding_window"));
    return slides ? config.whole("sliding_window", fallback, 1, maxConfigCount) : 0;
}

float readSoftCap(const JsonSection& config, const char* key, double fallback) {
    return config.isNull(key) ? 0 : static_cast<float>(config.number(key, fallback, 0, 1e30));
}

// A model whose layers differ only in their window and their RoPE, while it is being read.
struct FamilyDraft {
    ModelSpec model;  // `layers` has the right size, and `withLayers` fills it in
    AttentionSpec attention;
    DenseSpec dense;
};

// Reads the keys of Llama and its descendants. `draft` comes with the defaults of the family's Transformers class, in
// which a 0 for kvHeads or headDim means that it follows from the other sizes.
FamilyDraft readShapes(const JsonSection& config, FamilyDraft draft) {
    auto& [model, attention, dense] = draft;
    model.vocabulary = config.whole("vocab_size", model.vocabulary, 1, maxConfigCount);
    model.hidden = config.whole("hidden_size", model.hidden, 1, maxWidth);
    dense.width = config.whole("intermediate_size", dense.width, 1, maxWidth);
    attention.heads = config.whole("num_attention_heads", attention.heads, 1, maxHeads);
    const bool sharesKeys = attention.kvHeads > 0 && !config.isNull("num_key_value_heads");
    attention.kvHeads =
        config.whole("num_key_value_heads", sharesKeys ? attention.kvHeads : attention.heads, 1, maxHeads);
    attention.headDim = config.whole(
        "head_dim", attention.headDim > 0 ? attention.headDim : model.hidden / attention.heads, 2, maxHeadDim);
    model.maxContextTokens = config.whole("max_position_embeddings", model.maxContextTokens, 2, maxConfigCount);
    model.layers.resize(config.whole("num_hidden_layers", static_cast<int>(model.layers.size()), 1, maxLayers));
    model.normEpsilon = static_cast<float>(config.number("rms_norm_eps", model.normEpsilon, 0, 1));
    model.tiedEmbeddings = config.flag("tie_word_embeddings", model.tiedEmbeddings);
    attention.scale = 1 / std::sqrt(static_cast<float>(attention.headDim));
    if (attention.heads % attention.kvHeads != 0) {
        config.refuse("num_key_value_heads", fmt::format("a divisor of the {} attention heads", attention.heads));
    }
    if (attention.headDim % 2 != 0) {
        config.refuse("head_dim", fmt::format("an even head size, not {}", attention.headDim));
    }
    return draft;
}

// Says which layers slide, if the config has no `layer_types`.
using SlidingRule = std::function<bool(int layer)>;

ModelSpec withLayers(const JsonSection& config, FamilyDraft draft, int windowTokens, const SlidingRule& slides,
                     const RopeSpec& slidingRope, const RopeSpec& fullRope) {
    std::vector<LayerSpec>& layers = draft.model.layers;
    const Json* types = config.find("layer_types");
    const auto isKnown = [](const Json& type) {
        return type == "sliding_attention" || type == "full_attention" || type == "attention";  // an older name
    };
    if (types != nullptr &&
        (!types->is_array() || types->size() != layers.size() || !std::all_of(types->begin(), types->end(), isKnown))) {
        config.refuse("layer_types",
                      fmt::format("{} entries, each sliding_attention or full_attention", layers.size()));
    }
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        const bool isSliding =
            types != nullptr ? (*types)[layer] == "sliding_attention" : windowTokens > 0 && slides(layer);
        if (isSliding && windowTokens == 0) {
            config.refuse("layer_types", "full_attention in every layer, since no sliding_window is in use");
        }
        draft.attention.windowTokens = isSliding ? windowTokens : 0;
        draft.attention.rope = isSliding ? slidingRope : fullRope;
        layers[layer] = {draft.attention, draft.dense};
    }
    return std::move(draft.model);
}

bool noLayerSlides(int /*layer*/) {
    return false;
}

bool everyLayerSlides(int /*layer*/) {
    return true;
}

// Both types of layer have the same RoPE, unless the config gives one for each.
ModelSpec withRotatingLayers(const JsonSection& config, const FamilyDraft& draft, int windowTokens,
                             const SlidingRule& slides) {
    const Json* scaling = config.find("rope_scaling");
    const auto parameters =
        config.section(scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters");
    const auto ropeOf = [&](const char* layerType) {
        const auto own = parameters ? parameters->section(layerType) : std::nullopt;
        return readRope(config, own ? own : parameters, config.positive("rope_theta", 10000), draft.model,
                        draft.attention.headDim);
    };
    const RopeSpec full = ropeOf("full_attention");
    ModelSpec spec = withLayers(config, draft, windowTokens, slides, ropeOf("sliding_attention"), full);
    if (full.kind == RopeSpec::Kind::Yarn) {
        // Users add YaRN to a config to get a longer context, and leave max_position_embeddings as it was.
        const double stretched = std::min<double>(full.factor * full.originalContextTokens, maxConfigCount);
        spec.maxContextTokens = std::max(spec.maxContextTokens, static_cast<int>(stretched));
    }
    return spec;
}

// For the families that slide only where `layer_types` asks for it. Without that key, the window means nothing.
int readOptionalWindow(const JsonSection& config) {
    return config.find("layer_types") != nullptr ? config.whole("sliding_window", 0, 0, maxConfigCount) : 0;
}

ModelSpec readLlamaLike(const JsonSection& config, FamilyDraft draft, int windowTokens, const SlidingRule& slides) {
    draft.dense.activation = readActivation(config, "hidden_act", "silu");
    return withRotatingLayers(config, readShapes(config, std::move(draft)), windowTokens, slides);
}

FamilyDraft llamaDefaults(std::string family, int vocabulary, int feedForward, int contextTokens) {
    return {{.family = std::move(family),
             .vocabulary = vocabulary,
             .hidden = 4096,
             .maxContextTokens = contextTokens,
             .layers = std::vector<LayerSpec>(32),
             .normEpsilon = 1e-6F},
            {.heads = 32},
            {.width = feedForward}};
}

ModelSpec readLlama(const JsonSection& config) {
    FamilyDraft draft = llamaDefaults("Llama", 32000, 11008, 2048);
    draft.attention.inputBias = draft.attention.outputBias = config.flag("attention_bias", false);
    draft.dense.bias = config.flag("mlp_bias", false);
    return readLlamaLike(config, std::move(draft), readOptionalWindow(config), noLayerSlides);
}

ModelSpec readMistral(const JsonSection& config) {
    FamilyDraft draft = llamaDefaults("Mistral", 32000, 14336, 131072);
    draft.attention.kvHeads = 8;
    return readLlamaLike(config, std::move(draft), readWindow(config, 4096), everyLayerSlides);
}

ModelSpec readPhi3(const JsonSection& config) {
    FamilyDraft draft = llamaDefaults("Phi-3", 32064, 8192, 4096);
    draft.model.hidden = 3072;
    draft.model.normEpsilon = 1e-5F;
    draft.model.layout = TensorLayout::Phi3;
    draft.model.names.queryKeyValue = {"self_attn.qkv_proj"};
    draft.model.names.dense.gateAndUp = {"mlp.gate_up_proj"};
    return readLlamaLike(config, std::move(draft), readWindow(config, 0), everyLayerSlides);
}

ModelSpec readQwen(const JsonSection& config, std::string family, AttentionSpec attention) {
    FamilyDraft draft = llamaDefaults(std::move(family), 151936, 22016, 32768);
    draft.attention = std::move(attention);
    draft.attention.heads = draft.attention.kvHeads = 32;
    const int windowTokens = config.flag("use_sliding_window", false) ? readWindow(config, 4096) : 0;
    const int fullLayers = config.whole("max_window_layers", 28, 0, maxConfigCount);
    return readLlamaLike(config, std::move(draft), windowTokens, [=](int layer) { return layer >= fullLayers; });
}

ModelSpec readQwen2(const JsonSection& config) {
    return readQwen(config, "Qwen2", {.inputBias = true});
}

ModelSpec readQwen3(const JsonSection& config) {
    const bool bias = config.flag("attention_bias", false);
    return readQwen(config, "Qwen3", {.headDim = 128, .queryKeyNorms = true, .inputBias = bias, .outputBias = bias});
}

FamilyDraft readGemmaShapes(const JsonSection& config, FamilyDraft defaults) {
    requireFlag(config, "use_bidirectional_attention", false, "this is an embedding model, which writes no text");
    defaults.attention.headDim = 256;
    defaults.model.normEpsilon = 1e-6F;
    defaults.model.normOffset = 1;
    defaults.model.tiedEmbeddings = true;
    FamilyDraft draft = readShapes(config, std::move(defaults));
    draft.attention.inputBias = draft.attention.outputBias = config.flag("attention_bias", false);
    draft.model.embeddingScale = std::sqrt(static_cast<float>(draft.model.hidden));
    return draft;
}

ModelSpec readGemma(const JsonSection& config) {
    FamilyDraft draft = readGemmaShapes(config, {{.family = "Gemma",
                                                  .vocabulary = 256000,
                                                  .hidden = 3072,
                                                  .maxContextTokens = 8192,
                                                  .layers = std::vector<LayerSpec>(28)},
                                                 {.heads = 16, .kvHeads = 16},
                                                 {.width = 24576}});
    // Its configs say "gelu", the exact form, but it was trained with the tanh form.
    draft.dense.activation = config.text("hidden_act") == "gelu"
                                 ? Activation::GeluTanh
                                 : readActivation(config, "hidden_act", "gelu_pytorch_tanh");
    return withRotatingLayers(config, draft, readOptionalWindow(config), noLayerSlides);
}

// Reads the keys that Gemma 2 and 3 have in common.
FamilyDraft readLaterGemma(const JsonSection& config, std::string family, int vocabulary, int contextTokens) {
    FamilyDraft draft = readGemmaShapes(config, {{.family = std::move(family),
                                                  .vocabulary = vocabulary,
                                                  .hidden = 2304,
                                                  .maxContextTokens = contextTokens,
                                                  .layers = std::vector<LayerSpec>(26),
                                                  .postNorms = true},
                                                 {.heads = 8, .kvHeads = 4},
                                                 {.width = 9216}});
    draft.model.names.feedForwardNorm = "pre_feedforward_layernorm";
    draft.dense.activation = readActivation(config, "hidden_activation", "gelu_pytorch_tanh");
    draft.attention.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
    return draft;
}

ModelSpec readGemma2(const JsonSection& config) {
    FamilyDraft draft = readLaterGemma(config, "Gemma 2", 256000, 8192);
    draft.attention.softCap = readSoftCap(config, "attn_logit_softcapping", 50);
    draft.model.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 30);
    return withRotatingLayers(config, draft, readWindow(config, 4096), [](int layer) { return layer % 2 == 0; });
}

ModelSpec readGemma3Text(const JsonSection& config) {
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
        return readRope(config, section, theta, draft.model, draft.attention.headDim);
    };
    RopeSpec fullRope = ropeOf(fullParameters, config.positive("rope_theta", 1e6));
    if (const auto scaling = config.section("rope_scaling")) {
        fullRope = ropeOf(scaling, fullRope.theta);
    }
    const auto slides = [&config](int layer) {
        return (layer + 1) % config.whole("sliding_window_pattern", 6, 1, maxConfigCount) != 0;
    };
    return withLayers(config, draft, config.whole("sliding_window", 4096, 1, maxConfigCount), slides,
                      ropeOf(slidingParameters, config.positive("rope_local_base_freq", 10000)), fullRope);
}

ModelSpec readGemma3(const JsonSection& config) {
    const Json defaults = Json::object();
    const JsonSection text = config.section("text_config").value_or(JsonSection(defaults, "text_config"));
    requireCausalAlikeLayers(text);
    ModelSpec spec = readGemma3Text(text);
    spec.tiedEmbeddings = config.flag("tie_word_embeddings", true);  // the head belongs to the outer model
    return spec;
}

ModelSpec readGpt2(const JsonSection& config) {
    requireFlag(config, "scale_attn_by_inverse_layer_idx", false, "it scales every layer's attention alike");
    requireFlag(config, "add_cross_attention", false, "it runs no encoder");
    // Transformers also takes the other families' names for the sizes, and prefers them.
    const auto keyOf = [&config](const char* own, const char* common) {
        return config.find(common) != nullptr ? common : own;
    };
    const char* headsKey = keyOf("n_head", "num_attention_heads");
    ModelSpec model{.family = "GPT-2",
                    .vocabulary = config.whole("vocab_size", 50257, 1, maxConfigCount),
                    .hidden = config.whole(keyOf("n_embd", "hidden_size"), 768, 1, maxWidth / 4),
                    .maxContextTokens =
                        config.whole(keyOf("n_positions", "max_position_embeddings"), 1024, 2, maxConfigCount),
                    .normEpsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5, 0, 1)),
                    .tiedEmbeddings = config.flag("tie_word_embeddings", true),
                    .layerNorms = true,
                    .learnedPositions = true,
                    .layout = TensorLayout::Gpt2,
                    .names = {.embedding = "wte",
                              .layers = "h",
                              .finalNorm = "ln_f",
                              .mixerNorm = "ln_1",
                              .queryKeyValue = {"attn.c_attn"},
                              .output = "attn.c_proj",
                              .feedForwardNorm = "ln_2",
                              .dense = {{"mlp.c_fc"}, "mlp.c_proj"}}};
    model.layers.resize(config.whole(keyOf("n_layer", "num_hidden_layers"), 12, 1, maxLayers));
    const int heads = config.whole(headsKey, 12, 1, maxHeads);
    AttentionSpec attention{
        .heads = heads, .kvHeads = heads, .headDim = model.hidden / heads, .inputBias = true, .outputBias = true};
    if (model.hidden % (2 * heads) != 0 || attention.headDim > maxHeadDim) {
        config.refuse(headsKey, fmt::format("heads of an even size up to {} that fill n_embd", maxHeadDim));
    }
    if (config.flag("scale_attn_weights", true)) {
        attention.scale = 1 / std::sqrt(static_cast<float>(attention.headDim));
    }
    const DenseSpec dense{.width = config.whole("n_inner", 4 * model.hidden, 1, maxWidth),
                          .activation = readActivation(config, "activation_function", "gelu_new"),
                          .gated = false,
                          .bias = true};
    const RopeSpec unrotated{.kind = RopeSpec::Kind::None};
    return withLayers(config, {model, attention, dense}, readOptionalWindow(config), noLayerSlides, unrotated,
                      unrotated);
}

struct Family {
    std::string_view modelType;
    ModelSpec (*read)(const JsonSection&);
};

constexpr std::array families{
    Family{"gemma", readGemma},     Family{"gemma2", readGemma2},
    Family{"gemma3", readGemma3},   Family{"gemma3_text", readGemma3Text},
    Family{"gpt2", readGpt2},       Family{"llama", readLlama},
    Family{"mistral", readMistral}, Family{"ministral", readMistral},
    Family{"phi3", readPhi3},       Family{"qwen2", readQwen2},
    Family{"qwen3", readQwen3},
};

}  // namespace

ModelSpec parseModelSpec(const Json& json, const std::string& source) {
    const JsonSection config(json, source);
    const auto* family = std::ranges::find(families, config.text("model_type"), &Family::modelType);
    if (family == families.end()) {
        config.refuse("model_type", fmt::format("a family that it runs: {}",
                                                fmt::join(families | std::views::transform(&Family::modelType), ", ")));
    }
    requireCausalAlikeLayers(config);
    ModelSpec spec = family->read(config);
    if (const auto quantisation = config.section("quantization_config")) {
        requireBitsandbytes4Bit(*quantisation);
    }
    return spec;
}

}  // namespace kvscope
