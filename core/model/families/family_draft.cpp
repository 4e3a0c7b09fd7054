#include "model/families/family_draft.h"

#include "plain_text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace kvscope::model_families {

FamilyDraft readShapes(const JsonSection& config, std::string family, const DefaultShapes& defaults) {
    ModelSpec model{.family = std::move(family),
                    .vocabulary = config.whole("vocab_size", defaults.vocabulary, 1, maxConfigCount),
                    .hidden = config.whole("hidden_size", defaults.hidden, 1, maxWidth),
                    .maxContextTokens =
                        config.whole("max_position_embeddings", defaults.contextTokens, 2, maxConfigCount),
                    .layers = std::vector<LayerSpec>(config.whole("num_hidden_layers", defaults.layers, 1, maxLayers)),
                    .normEpsilon = static_cast<float>(config.number("rms_norm_eps", defaults.normEpsilon, 0, 1)),
                    .tiedEmbeddings = config.flag("tie_word_embeddings", defaults.tiedEmbeddings)};
    const int heads = config.whole("num_attention_heads", defaults.heads, 1, maxHeads);
    const bool sharesKeys = defaults.kvHeads > 0 && !config.isNull("num_key_value_heads");
    AttentionSpec attention{
        .heads = heads,
        .kvHeads = readKvHeads(config, "num_key_value_heads", sharesKeys ? defaults.kvHeads : heads, heads),
        .headDim = readHeadDim(config, "head_dim", defaults.headDim > 0 ? defaults.headDim : model.hidden / heads)};
    attention.scale = 1 / std::sqrt(static_cast<float>(attention.headDim));
    return {std::move(model), attention, {.width = config.whole("intermediate_size", defaults.width, 1, maxWidth)}};
}

int readKvHeads(const JsonSection& config, const char* key, int fallback, int heads) {
    const int kvHeads = config.whole(key, fallback, 1, maxHeads);
    if (heads % kvHeads != 0) {
        config.refuse(key, fmt::format("a divisor of the {} heads", heads));
    }
    return kvHeads;
}

int readHeadDim(const JsonSection& config, const char* key, int fallback) {
    const int headDim = config.whole(key, fallback, 2, maxHeadDim);
    if (headDim % 2 != 0) {
        config.refuse(key, fmt::format("an even head size, not {}", headDim));
    }
    return headDim;
}

const char* keyOf(const JsonSection& config, const char* preferred, const char* other) {
    return config.find(preferred) != nullptr ? preferred : other;
}

Activation readActivation(const JsonSection& config, const char* key, const std::string& fallback) {
    const std::string name = config.text(key, fallback);
    if (name == "silu" || name == "swish") {
        return Activation::Silu;
    }
    if (name == "relu2") {
        return Activation::SquaredRelu;
    }
    if (!isOneOf(name, {"gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_python_tanh", "gelu_accurate"})) {
        config.refuse(key, "silu, gelu_pytorch_tanh or relu2");
    }
    return Activation::GeluTanh;
}

void requireSilu(const JsonSection& config, const char* key) {
    if (!isOneOf(config.text(key, "silu"), {"silu", "swish"})) {
        config.refuse(key, "silu");
    }
}

void requireFlag(const JsonSection& config, const char* key, bool needed, std::string_view reason) {
    if (config.flag(key, needed) != needed) {
        config.refuse(key, fmt::format("{}: {}", needed, reason));
    }
}

void readAttentionBias(const JsonSection& config, FamilyDraft& draft, bool fallback) {
    draft.attention.inputBias = draft.attention.outputBias = config.flag("attention_bias", fallback);
}

float readScale(const JsonSection& config, const char* key, double fallback) {
    return static_cast<float>(config.positive(key, fallback));
}

int readTaps(const JsonSection& config, const char* key, int fallback) {
    return config.whole(key, fallback, 2, maxConvolutionTaps);
}

int readWindow(const JsonSection& config, int fallback) {
    const bool slides = config.find("sliding_window") != nullptr || (fallback > 0 && !config.isNull("sliding_window"));
    return slides ? config.whole("sliding_window", fallback, 1, maxConfigCount) : 0;
}

float readSoftCap(const JsonSection& config, const char* key, double fallback) {
    return config.isNull(key) ? 0 : static_cast<float>(config.number(key, fallback, 0, 1e30));
}

int readOptionalWindow(const JsonSection& config) {
    return config.find("layer_types") != nullptr ? config.whole("sliding_window", 0, 0, maxConfigCount) : 0;
}

Routing readRouting(const JsonSection& config, const char* key, int experts, int chosen, const char* chosenKey) {
    const int count = config.whole(key, experts, 1, maxExperts);
    return {.experts = count, .chosen = config.whole(chosenKey, chosen, 1, std::min(count, maxRoutesPerToken))};
}

std::optional<JsonSection> ropeParametersOf(const JsonSection& config, const Json* fallback) {
    const Json* scaling = config.find("rope_scaling");
    const auto own = config.section(scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters");
    return own || fallback == nullptr ? own : JsonSection(*fallback, "The default rope_parameters");
}

RopeSpec readRopeOf(const JsonSection& config, LayerType type, const RopeDefaults& defaults, const ModelSpec& model,
                    int headDim) {
    const auto parameters = ropeParametersOf(config, defaults.parameters);
    const char* typeName = type == LayerType::Sliding ? "sliding_attention" : "full_attention";
    const auto own = parameters ? parameters->section(typeName) : std::nullopt;
    RopeDefaults fallback = defaults;
    fallback.theta = config.positive("rope_theta", defaults.theta);
    return readRope(config, own ? own : parameters, fallback, model, headDim);
}

void readRotations(const JsonSection& config, FamilyDraft& draft, const RopeDefaults& defaults) {
    const RopeSpec full = readRopeOf(config, LayerType::Full, defaults, draft.model, draft.attention.headDim);
    draft.slidingRope = readRopeOf(config, LayerType::Sliding, defaults, draft.model, draft.attention.headDim);
    draft.attention.rope = full;
    if (full.kind == RopeSpec::Kind::Yarn) {
        // Users add YaRN to a config to get a longer context, and leave max_position_embeddings as it was.
        const double stretched = std::min<double>(full.factor * full.originalContextTokens, maxConfigCount);
        draft.model.maxContextTokens = std::max(draft.model.maxContextTokens, static_cast<int>(stretched));
    }
}

std::vector<LayerType> readLayerTypes(const JsonSection& config, int count, const LayerTypeNames& names,
                                      const LayerRule& rule, const char* key) {
    std::vector<LayerType> types;
    const Json* list = config.find(key);
    for (int layer = 0; layer < count; ++layer) {
        if (list == nullptr) {
            types.push_back(rule(layer));
            continue;
        }
        const auto is = [&](const char* name) {
            return name != nullptr && list->is_array() && std::ssize(*list) == count && (*list)[layer] == name;
        };
        if (!is(names.full) && !is("attention") && !is(names.sliding) && !is(names.recurrent)) {  // an older name
            std::vector known{names.recurrent, names.sliding, names.full};
            std::erase(known, nullptr);
            config.refuse(key, fmt::format("{} entries, each {}", count, fmt::join(known, " or ")));
        }
        types.push_back(is(names.recurrent) ? LayerType::Recurrent
                        : is(names.sliding) ? LayerType::Sliding
                                            : LayerType::Full);
    }
    return types;
}

LayerType alwaysFull(int /*layer*/) {
    return LayerType::Full;
}

LayerRule slidesEverywhere(const FamilyDraft& draft) {
    return [type = draft.windowTokens > 0 ? LayerType::Sliding : LayerType::Full](int /*layer*/) { return type; };
}

LayerRule fullEvery(int period, LayerType betweenThem) {
    return [=](int layer) { return (layer + 1) % period == 0 ? LayerType::Full : betweenThem; };
}

ModelSpec withLayers(const JsonSection& config, FamilyDraft draft, const LayerRule& rule) {
    AttentionSpec sliding = draft.attention;
    sliding.windowTokens = draft.windowTokens;
    sliding.rope = draft.slidingRope;
    const std::vector<LayerType> types = readLayerTypes(config, allLayersOf(draft.model).end, draft.typeNames, rule);
    draft.model.layers.clear();
    for (const LayerType type : types) {
        if (type == LayerType::Sliding && draft.windowTokens == 0) {
            config.refuse("layer_types", "no sliding layer, since no sliding_window is in use");
        }
        LayerSpec& layer = draft.model.layers.emplace_back(LayerSpec{draft.recurrent, draft.dense});
        if (type != LayerType::Recurrent) {
            layer.mixer = type == LayerType::Sliding ? sliding : draft.attention;
        }
    }
    return std::move(draft.model);
}

}  // namespace kvscope::model_families
