#include "model/gguf_translator.h"

#include "gguf/gguf_tokens.h"
#include "model/config.h"
#include "model/gguf_tensors.h"
#include "plain_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kvscope {

GgufTranslator::GgufTranslator(const GgufHeader& header, const GgufTensors& tensors)
    : header_(header), tensors_(tensors), architecture_(header.text("general.architecture")) {
    const int blocks = whole("block_count", 0, 1, maxLayers);
    predictionLayers_ = whole("nextn_predict_layers", 0, 0, blocks - 1);
    layers_ = blocks - predictionLayers_;
}

int GgufTranslator::whole(const char* name, int fallback, int least, int most) const {
    return static_cast<int>(header_.whole(key(name), fallback, least, most));
}

double GgufTranslator::number(const char* name, double fallback, double least, double most) const {
    return header_.number(key(name), fallback, least, most);
}

std::vector<int> GgufTranslator::perLayer(const char* name, int fallback) const {
    if (!isList(name)) {
        return std::vector(layers_, whole(name, fallback, 0));
    }
    const std::vector<double> numbers = header_.numbers(key(name), maxLayers);
    const auto isCount = [](double value) {
        return value >= 0 && value <= maxConfigCount && value == std::floor(value);
    };
    if (std::ssize(numbers) < layers_ || std::ssize(numbers) > layers_ + predictionLayers_ ||
        !std::ranges::all_of(numbers, isCount)) {
        refuse(name, fmt::format("a flag or a whole number for each of the {} layers", layers_));
    }
    std::vector<int> counts(layers_);
    std::transform(numbers.begin(), numbers.begin() + layers_, counts.begin(),
                   [](double value) { return static_cast<int>(value); });
    return counts;
}

LayerFlags GgufTranslator::layersWith(const char* name) const {
    const std::vector<int> counts = perLayer(name);
    return {counts.begin(), counts.end()};
}

LayerFlags GgufTranslator::slidingLayers(int usualPeriod) const {
    const char* name = "attention.sliding_window_pattern";
    if (isList(name)) {
        return layersWith(name);
    }
    const int period = whole(name, usualPeriod, 0);  // with 0, no layer is full
    LayerFlags slides;
    for (int layer = 1; layer <= layers_; ++layer) {
        slides.push_back(period == 0 || layer % period != 0);
    }
    return slides;
}

const GgufTensor* GgufTranslator::layerTensor(const char* name, const LayerFlags& among) const {
    for (int layer = 0; layer < layers_; ++layer) {
        const auto found = tensors_.find(fmt::format("blk.{}.{}", layer, name));
        if (found != tensors_.end() && (among.empty() || among[layer])) {
            return &found->second;
        }
    }
    return nullptr;
}

int GgufTranslator::copyWhole(const char* configKey, const char* name, int fallback, const LayerFlags& among) {
    int value = isList(name) ? 0 : whole(name, fallback);
    const std::vector<int> counts = perLayer(name);
    for (int layer = 0; layer < layers_ && value == 0; ++layer) {
        value = among.empty() || among[layer] ? counts[layer] : 0;
    }
    if (value > 0) {
        config_[configKey] = value;
        origins_[configKey] = key(name);
    } else if (among.empty() || std::count(among.begin(), among.end(), true) > 0) {
        refuse(name, "a number above 0 in the layers that use it");
    }
    return value;
}

void GgufTranslator::copyWholes(std::initializer_list<std::pair<const char*, const char*>> configKeysAndNames) {
    for (const auto& [configKey, name] : configKeysAndNames) {
        copyWhole(configKey, name);
    }
}

void GgufTranslator::copyNumbers(std::initializer_list<std::pair<const char*, const char*>> configKeysAndNames) {
    for (const auto& [configKey, name] : configKeysAndNames) {
        config_[configKey] = number(name, requiredNumber, 0);
        origins_[configKey] = key(name);
    }
}

void GgufTranslator::copySoftCap(const char* name, double fallback) {
    const double cap = number(name, fallback, 0, 1e9);
    config_[name] = cap > 1e-9 ? Json(cap) : Json();
}

// The table may have more rows than there are tokens, or fewer.
void GgufTranslator::copyVocabulary() {
    config_["tie_word_embeddings"] = !hasTensor("output.weight");
    const auto table = tensors_.find("token_embd.weight");
    if (table != tensors_.end()) {
        config_["vocab_size"] = table->second.shape.front();
        origins_["vocab_size"] = "the number of rows in token_embd.weight";
    } else {
        copyWhole("vocab_size", "vocab_size", static_cast<int>(header_.listSize(ggufTokensKey)));
    }
}

int GgufTranslator::copyShapes(int usualContextTokens, double usualEpsilon) {
    const int hidden = copyWhole("hidden_size", "embedding_length");
    const int heads = copyWhole("num_attention_heads", "attention.head_count");
    config_["num_hidden_layers"] = layers_;
    origins_["num_hidden_layers"] = key("block_count");
    config_["num_key_value_heads"] = heads;  // stays if no layer has any, which only some families allow
    copyWhole("num_key_value_heads", "attention.head_count_kv", heads, layersWith("attention.head_count_kv"));
    contextTokens_ = copyWhole("max_position_embeddings", "context_length", usualContextTokens);
    config_["rms_norm_eps"] = number("attention.layer_norm_rms_epsilon", usualEpsilon, 0, 1);
    const int headDim = whole("attention.key_length", hidden / heads, 1, maxHeadDim);
    return copyWhole("head_dim", "attention.key_length", headDim);
}

Json GgufTranslator::rope(const UsualRope& usual, int rotatedDim) const {
    const std::string_view type = header_.text(key("rope.scaling.type"), usual.scaling);
    const bool isUnscaled = isOneOf(type, {"none", "default", ""});  // Ollama copies the last two from config.json
    if (!isUnscaled && !isOneOf(type, {"linear", "yarn", "longrope"})) {
        refuse("rope.scaling.type", "none, linear, yarn or longrope");
    }
    const char* factorName = has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    const double factor = number(factorName, usual.factor, 0, 1e9);
    int originalTokens = whole("rope.scaling.original_context_length", 0, 0);
    originalTokens = originalTokens > 1 ? originalTokens : usual.originalContextTokens;
    Json rope = {{"rope_type", "default"},
                 {"rope_theta", number("rope.freq_base", number("rope.global.freq_base", usual.theta, 2), 2)},
                 {"original_max_position_embeddings", originalTokens > 1 ? originalTokens : contextTokens_}};
    if (type == "longrope" || hasTensor(longRopeDivisorsTensor)) {
        const std::vector<double> ones(rotatedDim / 2, 1);  // the factors are tensor data
        rope.update(
            {{"rope_type", "longrope"}, {"short_factor", ones}, {"long_factor", ones}, {"attention_factor", 1}});
    } else if (!isUnscaled && factor != 0 && factor != 1) {
        rope.update({{"rope_type", type}, {"factor", number(factorName, factor)}});
    }
    if (rope["rope_type"] == "yarn") {
        addYarn(rope, usual);
    }
    return rope;
}

// Where two keys give one value, the inner is Ollama's.
void GgufTranslator::addYarn(Json& rope, const UsualRope& usual) const {
    rope["beta_fast"] = number("rope.scaling.yarn_beta_fast", number("rope.scaling.beta_fast", 32));
    rope["beta_slow"] = number("rope.scaling.yarn_beta_slow", number("rope.scaling.beta_slow", 1));
    rope["truncate"] = flag("rope.scaling.yarn_truncate", usual.roundsBlend);
    rope["mscale"] = number("rope.scaling.mscale", 1, 0, 1e3);
    rope["mscale_all_dim"] =
        number("rope.scaling.yarn_log_multiplier", number("rope.scaling.mscale_all_dim", 0, 0, 1e3), 0, 1e3);
    if (has("rope.scaling.yarn_attn_factor")) {
        rope["attention_factor"] = number("rope.scaling.yarn_attn_factor", 1, 1e-3, 1e3);
    }
}

void GgufTranslator::setLayerTypes(const LayerFlags& flags, const char* typeIfSet, const char* typeOtherwise) {
    Json& types = config_["layer_types"] = Json::array();
    for (const bool isSet : flags) {
        types.push_back(isSet ? typeIfSet : typeOtherwise);
    }
}

ModelSpec GgufTranslator::parse() const {
    try {
        return parseModelSpec(config_, header_.source());
    } catch (const Error& error) {
        std::string message = error.what();
        for (const auto& [configKey, origin] : origins_) {
            const std::string start = fmt::format("{}: {} is ", header_.source(), configKey);
            if (message.starts_with(start)) {
                message.replace(header_.source().size() + 2, configKey.size(), origin);
            }
        }
        throw Error("{}", message);
    }
}

}  // namespace kvscope
