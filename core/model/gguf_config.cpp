#include "model/gguf_config.h"

#include "gguf/gguf_file.h"
#include "gguf/gguf_tokens.h"
#include "model/gguf_tensors.h"
#include "model/rope_config.h"
#include "support/json_section.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

namespace kvscope {
namespace {

constexpr std::array<std::string_view, 8> architectures = {"llama", "gemma", "gemma2", "gemma3",
                                                           "phi3",  "qwen2", "qwen3",  "gpt2"};

std::string architectureOf(const GgufHeader& header) {
    const std::string_view name = header.text("general.architecture");
    const std::string_view type = header.text("general.type");
    if (name == "clip" || type == "mmproj") {
        throw Error("{} is a vision projector (mmproj), which goes with a model and writes no text. Choose the "
                    "model's own GGUF file.",
                    header.source());
    }
    if (type == "adapter") {
        throw Error("{} is a LoRA adapter in GGUF form, not a model. Choose the base model, and give the adapter as "
                    "its PEFT folder.",
                    header.source());
    }
    if (type == "imatrix") {
        throw Error("{} is an importance matrix for a quantiser, not a model. Choose the model's own GGUF file.",
                    header.source());
    }
    if (std::ranges::count(architectures, name) == 0) {
        header.refuse("general.architecture",
                      fmt::format("an architecture that it runs: {}", fmt::join(architectures, ", ")));
    }
    return std::string(name);
}

// Writes the config.json that the metadata stands for, so that each family is defined in one place. Where GGUF has no
// key, the value is the one that llama.cpp or Ollama has built in.
class Translator {
public:
    Translator(const GgufHeader& header, const GgufTensors& tensors)
        : header_(header), tensors_(tensors), architecture_(architectureOf(header)) {}

    ModelSpec translate() {
        requirePlainDecoder();
        config_["model_type"] = architecture_ == "gemma3" ? "gemma3_text" : architecture_;
        config_["tie_word_embeddings"] = !tensors_.contains("output.weight");
        translateVocabulary();
        if (architecture_ == "gpt2") {
            translateGpt2();
            return parse();
        }
        translateShapes();
        translateRope();
        if (architecture_ == "gemma2" || architecture_ == "gemma3") {
            translateLaterGemma();
        } else if (const int window = whole("attention.sliding_window", 0, 0); window > 0) {
            translateWindow(window);
        }
        ModelSpec spec = parse();
        spec.normOffset = 0;  // Gemma's 1 was added to the weights when they were converted
        for (LayerSpec& layer : spec.layers) {
            auto& attention = std::get<AttentionSpec>(layer.mixer);
            requireWholeHeads(attention.headDim);
            attention.interleavedRope = architecture_ == "llama";
            attention.inputBias = attention.inputBias || tensors_.contains("blk.0.attn_q.bias");
            attention.outputBias = tensors_.contains("blk.0.attn_output.bias");
            attention.rope.attentionFactor *= attentionFactor("rope.scaling.attn_factor");
            std::get<DenseSpec>(layer.feedForward).bias = tensors_.contains("blk.0.ffn_down.bias");
        }
        return spec;
    }

private:
    std::string key(const char* name) const { return architecture_ + "." + name; }
    bool has(const char* name) const { return header_.contains(key(name)); }

    int whole(const char* name, int fallback, int least = 1, int most = maxConfigCount) const {
        return static_cast<int>(header_.whole(key(name), fallback, least, most));
    }

    double positive(const char* name, double fallback) const { return header_.number(key(name), fallback, 1e-9, 1e15); }

    double ropeBase(const char* name, double fallback) const { return header_.number(key(name), fallback, 2, 1e15); }
    double attentionFactor(const char* name) const { return header_.number(key(name), 1, 1e-3, 1e3); }

    int copyWhole(const char* configKey, const char* name, int fallback = 0, int most = maxConfigCount) {
        const int value = whole(name, fallback, 1, most);
        config_[configKey] = value;
        origins_[configKey] = key(name);
        return value;
    }

    // The family's checks name config.json's keys, so their errors are reworded with the GGUF keys that the user knows.
    ModelSpec parse() const {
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

    void requirePlainDecoder() const {
        if (whole("expert_count", 0, 0) > 0) {
            header_.refuse(key("expert_count"), "0: it does not run mixtures of experts");
        }
        if (!header_.flag(key("attention.causal"), true)) {
            header_.refuse(key("attention.causal"), "true: this is an embedding model, which writes no text");
        }
        if (whole("pooling_type", 0, -1) > 0) {
            header_.refuse(key("pooling_type"), "0: this is an embedding or ranking model, which writes no text");
        }
        if (header_.contains("prism.hadamard.version")) {
            header_.refuse("prism.hadamard.version", "weights that have not been rotated");
        }
        const std::vector<double> rotates = header_.numbers(key("attention.rope_pattern"), maxLayers);
        if (std::ranges::count(rotates, 0) > 0) {
            header_.refuse(key("attention.rope_pattern"), "RoPE in every layer");
        }
    }

    void requireWholeHeads(int headDim) const {
        for (const char* name : {"attention.value_length", "rope.dimension_count"}) {
            if (whole(name, headDim) != headDim) {
                header_.refuse(key(name), fmt::format("the size of a head, {}", headDim));
            }
        }
    }

    // The table may have more rows than there are tokens, or fewer.
    void translateVocabulary() {
        const auto table = tensors_.find("token_embd.weight");
        if (table != tensors_.end()) {
            config_["vocab_size"] = table->second.shape.front();
            origins_["vocab_size"] = "the number of rows in token_embd.weight";
        } else {
            copyWhole("vocab_size", "vocab_size", static_cast<int>(header_.listSize(ggufTokensKey)));
        }
    }

    void translateGpt2() {
        copyWhole("n_embd", "embedding_length");
        copyWhole("n_inner", "feed_forward_length");
        copyWhole("n_head", "attention.head_count");
        copyWhole("n_layer", "block_count");
        copyWhole("n_positions", "context_length");
        config_["layer_norm_epsilon"] = header_.number(key("attention.layer_norm_epsilon"), requiredNumber, 0, 1);
    }

    void translateShapes() {
        hidden_ = copyWhole("hidden_size", "embedding_length");
        heads_ = copyWhole("num_attention_heads", "attention.head_count");
        layers_ = copyWhole("num_hidden_layers", "block_count", 0, maxLayers);
        headDim_ = copyWhole("head_dim", "attention.key_length", hidden_ / heads_, maxHeadDim);
        copyWhole("num_key_value_heads", "attention.head_count_kv", heads_);
        copyWhole("intermediate_size", "feed_forward_length");
        contextTokens_ = copyWhole("max_position_embeddings", "context_length", isOllamaGemma3() ? 131072 : 0);
        config_["rms_norm_eps"] =
            header_.number(key("attention.layer_norm_rms_epsilon"), isOllamaGemma3() ? 1e-6 : requiredNumber, 0, 1);
    }

    // Ollama's files of Gemma 3 4B, 12B and 27B hold the vision tower too, and leave out several keys.
    bool isOllamaGemma3() const { return architecture_ == "gemma3" && has("vision.block_count"); }

    void translateRope() {
        const double theta = ropeBase("rope.global.freq_base", architecture_ == "gemma3" ? 1e6 : 1e4);
        config_["rope_theta"] = ropeBase("rope.freq_base", theta);

        const std::string_view type = header_.text(key("rope.scaling.type"), "linear");
        const char* factorName = has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
        const double factor = header_.number(key(factorName), isOllamaGemma3() ? 8 : 0, 0, 1e9);
        const int originalTokens = whole("rope.scaling.original_context_length", 0, 0);
        Json scaling = {{"original_max_position_embeddings", originalTokens > 1 ? originalTokens : contextTokens_}};
        if (type != "none" && type != "linear" && type != "yarn" && type != "longrope") {
            header_.refuse(key("rope.scaling.type"), "none, linear, yarn or longrope");
        }
        if (type == "longrope" || tensors_.contains(longRopeDivisorsTensor)) {
            const std::vector<double> ones(headDim_ / 2, 1);
            scaling.update(
                {{"rope_type", "longrope"}, {"short_factor", ones}, {"long_factor", ones}, {"attention_factor", 1}});
        } else if (type == "none" || factor == 0 || factor == 1) {
            return;
        } else {
            scaling.update({{"rope_type", type}, {"factor", positive(factorName, factor)}});
        }
        if (scaling["rope_type"] == "yarn") {
            translateYarn(scaling);
        }
        config_["rope_scaling"] = scaling;
    }

    void translateYarn(Json& scaling) const {
        scaling["beta_fast"] = positive("rope.scaling.yarn_beta_fast", positive("rope.scaling.beta_fast", 32));
        scaling["beta_slow"] = positive("rope.scaling.yarn_beta_slow", positive("rope.scaling.beta_slow", 1));
        scaling["truncate"] = header_.flag(key("rope.scaling.yarn_truncate"), true);
        if (has("rope.scaling.yarn_attn_factor")) {
            scaling["attention_factor"] = attentionFactor("rope.scaling.yarn_attn_factor");
        }
    }

    void translateWindow(int windowTokens) {
        if (has("attention.sliding_window_pattern")) {
            translateLayerTypes(windowTokens, 1);
            config_["use_sliding_window"] = true;
        } else if (architecture_ != "llama" && architecture_ != "phi3") {
            return;  // the file does not say which layers slide, and no engine slides them
        }
        if (architecture_ == "llama") {
            config_["model_type"] = "mistral";
        }
        config_["sliding_window"] = windowTokens;
    }

    void translateLaterGemma() {
        const bool isGemma2 = architecture_ == "gemma2";
        const bool is27B = layers_ == (isGemma2 ? 46 : 62);
        config_["query_pre_attn_scalar"] = is27B ? std::max(1, hidden_ / heads_) : headDim_;
        config_["rope_local_base_freq"] = ropeBase("rope.freq_base_swa", ropeBase("rope.local.freq_base", 1e4));
        for (const auto& [name, gemma2Cap] :
             {std::pair{"attn_logit_softcapping", 50}, {"final_logit_softcapping", 30}}) {
            const double cap = header_.number(key(name), isGemma2 ? gemma2Cap : 0, 0, 1e9);
            // Ollama's first converter, known by this key, gave Gemma 3 1B a cap that the model does not have.
            config_[name] = cap > 1e-9 && !has("rope.global.freq_base") ? Json(cap) : Json();
        }

        const int windowTokens = whole("attention.sliding_window", isGemma2 ? 4096 : 0, 0);
        config_["sliding_window"] = std::max(windowTokens, 1);
        translateLayerTypes(windowTokens, isGemma2 ? 2 : 6);
    }

    void translateLayerTypes(int windowTokens, int usualPeriod) {
        for (const double slides : slidingPattern(usualPeriod)) {
            config_["layer_types"].push_back(slides != 0 && windowTokens > 0 ? "sliding_attention" : "full_attention");
        }
    }

    // The key holds either a sliding flag for each layer, or the period of the full-attention layers.
    std::vector<double> slidingPattern(int usualPeriod) const {
        const char* name = "attention.sliding_window_pattern";
        std::vector<double> slides;
        if (header_.listSize(key(name)) > 0) {
            slides = header_.numbers(key(name), maxLayers);
            if (std::ssize(slides) != layers_) {
                header_.refuse(key(name), fmt::format("a flag for each of the {} layers", layers_));
            }
            return slides;
        }
        const int period = whole(name, usualPeriod, 0);  // with 0, no layer is full
        for (int layer = 1; layer <= layers_; ++layer) {
            slides.push_back(period > 0 ? layer % period : 1);
        }
        return slides;
    }

    const GgufHeader& header_;
    const GgufTensors& tensors_;
    std::string architecture_;
    Json config_ = Json::object();
    std::map<std::string, std::string> origins_;  // for each config key, the GGUF key that it came from
    int hidden_ = 0;
    int heads_ = 0;
    int headDim_ = 0;
    int layers_ = 0;
    int contextTokens_ = 0;
};

}  // namespace

ModelSpec readGgufSpec(const GgufHeader& header, const GgufTensors& tensors) {
    if (header.whole("split.no", 0, 0, maxConfigCount) > 0) {
        throw Error("{} is a later part of a split model. Choose the first part.", header.source());
    }
    Translator translator(header, tensors);
    if (tensors.empty() && ggufPartCount(header) == 1) {
        throw Error("{} holds a vocabulary and no weights, so it serves only `kvscope-cli tokenize` and `template`. "
                    "Choose a whole model.",
                    header.source());
    }
    return translator.translate();
}

GenerationConfig readGgufGeneration(const GgufHeader& header) {
    GenerationConfig result{.endTokens = ggufEndTokens(header)};
    const std::string prefix = "general.sampling.";
    for (const char* name : {"temp", "top_k", "top_p", "min_p"}) {
        result.choosesSampling = result.choosesSampling || header.contains(prefix + name);
    }
    const auto setting = [&](const char* name, double fallback, double least, double most) {
        return static_cast<float>(header.number(prefix + name, fallback, least, most));
    };
    const auto topK = header.whole(prefix + "top_k", 0, -1, std::numeric_limits<std::int32_t>::max());
    result.sampler = {.repeatPenalty = setting("penalty_repeat", 1, 1e-30, 1e30),
                      .temperature = setting("temp", result.choosesSampling ? 1 : 0, 0, 1e30),
                      .topK = std::max(0, static_cast<std::int32_t>(topK)),
                      .topP = setting("top_p", 1, 0, 1),
                      .minP = setting("min_p", 0, 0, 1)};
    result.suppressedTokens = ggufSuppressedTokens(header);

    // As in llama.cpp, the file's penalty counts 64 tokens unless it says otherwise; -1 counts all, and 0 none.
    const int usualRange = header.contains(prefix + "penalty_repeat") ? 64 : -1;
    const auto range = header.whole(prefix + "penalty_last_n", usualRange, -1, std::numeric_limits<int>::max());
    result.penaltyRangeTokens = std::max(0, static_cast<int>(range));
    if (range == 0) {
        result.sampler.repeatPenalty = 1;
    }
    for (const char* name : {"mirostat", "xtc_probability"}) {
        if (setting(name, 0, -1e30, 1e30) > 0) {
            header.refuse(prefix + name, "0: it does not have that sampler. Set the key to 0 with gguf-set-metadata");
        }
    }
    return result;
}

}  // namespace kvscope
