#include "model/families.h"

#include "model/rope_config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

namespace kvscope {
namespace {

constexpr int maxHeads = 1024;
constexpr int maxWidth = 1 << 20;

Activation readActivation(const JsonSection& config, const char* key, const std::string& fallback) {
    const std::string name = config.text(key, fallback);
    if (name == "silu" || name == "swish") {
        return Activation::Silu;
    }
    constexpr std::array tanhForms{"gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_python_tanh", "gelu_accurate"};
    if (std::ranges::count(tanhForms, name) == 0) {
        config.refuse(key, "silu or gelu_pytorch_tanh");
    }
    return Activation::GeluTanh;
}

void requireFlag(const JsonSection& config, const char* key, bool needed, std::string_view reason) {
    if (config.flag(key, needed) != needed) {
        config.refuse(key, fmt::format("{}: {}", needed, reason));
    }
}

// Transformers heeds these keys whatever the family.
void requireCausalAlikeLayers(const JsonSection& config) {
    requireFlag(config, "is_causal", true, "this model attends in both directions, and writes no text token by token");
    if (const Json* overrides = config.find("per_layer_config"); overrides != nullptr && !overrides->empty()) {
        config.refuse("per_layer_config", "the same settings in every layer");
    }
}

// For these two, null turns off what absence leaves at its default.
int readWindow(const JsonSection& config, int fallback) {
    const bool slides = config.find("sliding_window") != nullptr || (fallback > 0 && !config.isNull("sliding_window"));
    return slides ? config.whole("sliding_window", fallback, 1, maxConfigCount) : 0;
}

float readSoftCap(const JsonSection& config, const char* key, double fallback) {
    return config.isNull(key) ? 0 : static_cast<float>(config.number(key, fallback, 0, 1e30));
}

// The keys of Llama and its descendants. `spec` comes with the defaults of the family's Transformers class; a default
// of 0 for kvHeads or headDim stands for one that follows from the other sizes.
ModelSpec readShapes(const JsonSection& config, ModelSpec spec) {
    spec.vocabulary = config.whole("vocab_size", spec.vocabulary, 1, maxConfigCount);
    spec.hidden = config.whole("hidden_size", spec.hidden, 1, maxWidth);
    spec.feedForward = config.whole("intermediate_size", spec.feedForward, 1, maxWidth);
    spec.heads = config.whole("num_attention_heads", spec.heads, 1, maxHeads);
    const bool sharesKeys = spec.kvHeads > 0 && !config.isNull("num_key_value_heads");
    spec.kvHeads = config.whole("num_key_value_heads", sharesKeys ? spec.kvHeads : spec.heads, 1, maxHeads);
    spec.headDim = config.whole("head_dim", spec.headDim > 0 ? spec.headDim : spec.hidden / spec.heads, 2, maxHeadDim);
    spec.maxContextTokens = config.whole("max_position_embeddings", spec.maxContextTokens, 2, maxConfigCount);
    spec.layers.resize(config.whole("num_hidden_layers", static_cast<int>(spec.layers.size()), 1, maxLayers));
    spec.normEpsilon = static_cast<float>(config.number("rms_norm_eps", spec.normEpsilon, 0, 1));
    spec.tiedEmbeddings = config.flag("tie_word_embeddings", spec.tiedEmbeddings);
    spec.attentionScale = 1 / std::sqrt(static_cast<float>(spec.headDim));
    if (spec.heads % spec.kvHeads != 0) {
        config.refuse("num_key_value_heads", fmt::format("a divisor of the {} attention heads", spec.heads));
    }
    if (spec.headDim % 2 != 0) {
        config.refuse("head_dim", fmt::format("an even head size, not {}", spec.headDim));
    }
    return spec;
}

// Which layers slide, where the config has no `layer_types` to say so.
using SlidingRule = std::function<bool(int layer)>;

void assignLayers(const JsonSection& config, const LayerSpec& sliding, const RopeSpec& full, const SlidingRule& slides,
                  ModelSpec& spec) {
    const Json* types = config.find("layer_types");
    const auto isKnown = [](const Json& type) {
        return type == "sliding_attention" || type == "full_attention" || type == "attention";  // an older name
    };
    if (types != nullptr && (!types->is_array() || types->size() != spec.layers.size() ||
                             !std::all_of(types->begin(), types->end(), isKnown))) {
        config.refuse("layer_types",
                      fmt::format("{} entries, each sliding_attention or full_attention", spec.layers.size()));
    }
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        const bool isSliding =
            types != nullptr ? (*types)[layer] == "sliding_attention" : sliding.windowTokens > 0 && slides(layer);
        if (isSliding && sliding.windowTokens == 0) {
            config.refuse("layer_types", "full_attention in every layer, since no sliding_window is in use");
        }
        spec.layers[layer] = isSliding ? sliding : LayerSpec{0, full};
    }
}

bool noLayerSlides(int /*layer*/) {
    return false;
}

bool everyLayerSlides(int /*layer*/) {
    return true;
}

// Both types of layer have the same rotation, unless the config gives one for each.
void readRotatingLayers(const JsonSection& config, int windowTokens, const SlidingRule& slides, ModelSpec& spec) {
    const Json* scaling = config.find("rope_scaling");
    const auto parameters =
        config.section(scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters");
    const auto ropeOf = [&](const char* layerType) {
        const auto own = parameters ? parameters->section(layerType) : std::nullopt;
        return readRope(config, own ? own : parameters, config.positive("rope_theta", 10000), spec);
    };
    const RopeSpec full = ropeOf("full_attention");
    assignLayers(config, {windowTokens, ropeOf("sliding_attention")}, full, slides, spec);
    if (full.kind == RopeSpec::Kind::Yarn) {  // users add it to a config to get this context, and change nothing else
        const double stretched = std::min<double>(full.factor * full.originalContextTokens, maxConfigCount);
        spec.maxContextTokens = std::max(spec.maxContextTokens, static_cast<int>(stretched));
    }
}

// For the families that slide only where `layer_types` asks for it. Without that key, the window means nothing.
int readOptionalWindow(const JsonSection& config) {
    return config.find("layer_types") != nullptr ? config.whole("sliding_window", 0, 0, maxConfigCount) : 0;
}

ModelSpec readLlamaLike(const JsonSection& config, ModelSpec defaults, int windowTokens, const SlidingRule& slides) {
    ModelSpec spec = readShapes(config, std::move(defaults));
    spec.activation = readActivation(config, "hidden_act", "silu");
    readRotatingLayers(config, windowTokens, slides, spec);
    return spec;
}

ModelSpec llamaDefaults(std::string family, int vocabulary, int feedForward, int contextTokens) {
    return {.family = std::move(family),
            .vocabulary = vocabulary,
            .hidden = 4096,
            .feedForward = feedForward,
            .heads = 32,
            .maxContextTokens = contextTokens,
            .layers = std::vector<LayerSpec>(32),
            .normEpsilon = 1e-6F};
}

ModelSpec readLlama(const JsonSection& config) {
    ModelSpec spec =
        readLlamaLike(config, llamaDefaults("Llama", 32000, 11008, 2048), readOptionalWindow(config), noLayerSlides);
    spec.attentionBias = spec.outputBias = config.flag("attention_bias", false);
    spec.feedForwardBias = config.flag("mlp_bias", false);
    return spec;
}

ModelSpec readMistral(const JsonSection& config) {
    ModelSpec defaults = llamaDefaults("Mistral", 32000, 14336, 131072);
    defaults.kvHeads = 8;
    return readLlamaLike(config, std::move(defaults), readWindow(config, 4096), everyLayerSlides);
}

ModelSpec readPhi3(const JsonSection& config) {
    ModelSpec defaults = llamaDefaults("Phi-3", 32064, 8192, 4096);
    defaults.hidden = 3072;
    defaults.normEpsilon = 1e-5F;
    defaults.layout = TensorLayout::Phi3;
    return readLlamaLike(config, std::move(defaults), readWindow(config, 0), everyLayerSlides);
}

ModelSpec readQwen(const JsonSection& config, std::string family, int usualHeadDim) {
    ModelSpec defaults = llamaDefaults(std::move(family), 151936, 22016, 32768);
    defaults.kvHeads = 32;
    defaults.headDim = usualHeadDim;
    const int windowTokens = config.flag("use_sliding_window", false) ? readWindow(config, 4096) : 0;
    const int fullLayers = config.whole("max_window_layers", 28, 0, maxConfigCount);
    return readLlamaLike(config, std::move(defaults), windowTokens, [=](int layer) { return layer >= fullLayers; });
}

ModelSpec readQwen2(const JsonSection& config) {
    ModelSpec spec = readQwen(config, "Qwen2", 0);
    spec.attentionBias = true;
    return spec;
}

ModelSpec readQwen3(const JsonSection& config) {
    ModelSpec spec = readQwen(config, "Qwen3", 128);
    spec.attentionBias = spec.outputBias = config.flag("attention_bias", false);
    spec.queryKeyNorms = true;
    return spec;
}

ModelSpec readGemmaShapes(const JsonSection& config, ModelSpec defaults) {
    requireFlag(config, "use_bidirectional_attention", false, "this is an embedding model, which writes no text");
    defaults.headDim = 256;
    defaults.normEpsilon = 1e-6F;
    defaults.normOffset = 1;
    defaults.tiedEmbeddings = true;
    ModelSpec spec = readShapes(config, std::move(defaults));
    spec.attentionBias = spec.outputBias = config.flag("attention_bias", false);
    spec.embeddingScale = std::sqrt(static_cast<float>(spec.hidden));
    return spec;
}

ModelSpec readGemma(const JsonSection& config) {
    ModelSpec spec = readGemmaShapes(config, {.family = "Gemma",
                                              .vocabulary = 256000,
                                              .hidden = 3072,
                                              .feedForward = 24576,
                                              .heads = 16,
                                              .kvHeads = 16,
                                              .maxContextTokens = 8192,
                                              .layers = std::vector<LayerSpec>(28)});
    // Its configs say "gelu", the exact form, but it was trained with the tanh form.
    spec.activation = config.text("hidden_act") == "gelu" ? Activation::GeluTanh
                                                          : readActivation(config, "hidden_act", "gelu_pytorch_tanh");
    readRotatingLayers(config, readOptionalWindow(config), noLayerSlides, spec);
    return spec;
}

// What Gemma 2 and 3 have in common.
ModelSpec readLaterGemma(const JsonSection& config, std::string family, int vocabulary, int contextTokens) {
    ModelSpec spec = readGemmaShapes(config, {.family = std::move(family),
                                              .vocabulary = vocabulary,
                                              .hidden = 2304,
                                              .feedForward = 9216,
                                              .heads = 8,
                                              .kvHeads = 4,
                                              .maxContextTokens = contextTokens,
                                              .layers = std::vector<LayerSpec>(26),
                                              .postNorms = true});
    spec.activation = readActivation(config, "hidden_activation", "gelu_pytorch_tanh");
    spec.attentionScale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
    return spec;
}

ModelSpec readGemma2(const JsonSection& config) {
    ModelSpec spec = readLaterGemma(config, "Gemma 2", 256000, 8192);
    spec.attentionSoftCap = readSoftCap(config, "attn_logit_softcapping", 50);
    spec.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 30);
    readRotatingLayers(config, readWindow(config, 4096), [](int layer) { return layer % 2 == 0; }, spec);
    return spec;
}

ModelSpec readGemma3Text(const JsonSection& config) {
    ModelSpec spec = readLaterGemma(config, "Gemma 3", 262208, 131072);
    spec.queryKeyNorms = true;
    spec.logitSoftCap = readSoftCap(config, "final_logit_softcapping", 0);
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
    RopeSpec fullRope = readRope(config, fullParameters, config.positive("rope_theta", 1e6), spec);
    if (const auto scaling = config.section("rope_scaling")) {
        fullRope = readRope(config, scaling, fullRope.theta, spec);
    }
    const LayerSpec sliding{config.whole("sliding_window", 4096, 1, maxConfigCount),
                            readRope(config, slidingParameters, config.positive("rope_local_base_freq", 10000), spec)};
    const auto slides = [&config](int layer) {
        return (layer + 1) % config.whole("sliding_window_pattern", 6, 1, maxConfigCount) != 0;
    };
    assignLayers(config, sliding, fullRope, slides, spec);
    return spec;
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
    ModelSpec spec{.family = "GPT-2",
                   .vocabulary = config.whole("vocab_size", 50257, 1, maxConfigCount),
                   .hidden = config.whole(keyOf("n_embd", "hidden_size"), 768, 1, maxWidth / 4),
                   .heads = config.whole(headsKey, 12, 1, maxHeads),
                   .maxContextTokens =
                       config.whole(keyOf("n_positions", "max_position_embeddings"), 1024, 2, maxConfigCount),
                   .activation = readActivation(config, "activation_function", "gelu_new"),
                   .normEpsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5, 0, 1)),
                   .attentionBias = true,
                   .outputBias = true,
                   .feedForwardBias = true,
                   .tiedEmbeddings = config.flag("tie_word_embeddings", true),
                   .layerNorms = true,
                   .gated = false,
                   .learnedPositions = true,
                   .layout = TensorLayout::Gpt2};
    spec.feedForward = config.whole("n_inner", 4 * spec.hidden, 1, maxWidth);
    spec.kvHeads = spec.heads;
    spec.headDim = spec.hidden / spec.heads;
    if (spec.hidden % (2 * spec.heads) != 0 || spec.headDim > maxHeadDim) {
        config.refuse(headsKey, fmt::format("heads of an even size up to {} that fill n_embd", maxHeadDim));
    }
    if (config.flag("scale_attn_weights", true)) {
        spec.attentionScale = 1 / std::sqrt(static_cast<float>(spec.headDim));
    }
    spec.layers.resize(config.whole(keyOf("n_layer", "num_hidden_layers"), 12, 1, maxLayers));
    const RopeSpec unrotated{.kind = RopeSpec::Kind::None};
    assignLayers(config, {readOptionalWindow(config), unrotated}, unrotated, noLayerSlides, spec);
    return spec;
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

ModelSpec readFamily(const JsonSection& config) {
    const std::string type = config.text("model_type");
    std::vector<std::string_view> known;
    for (const Family& family : families) {
        if (family.modelType == type) {
            requireCausalAlikeLayers(config);
            return family.read(config);
        }
        known.push_back(family.modelType);
    }
    config.refuse("model_type", fmt::format("a family that it runs: {}", fmt::join(known, ", ")));
}

}  // namespace kvscope
