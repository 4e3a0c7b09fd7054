#include "model/gguf_config.h"

#include "gguf/gguf_file.h"
#include "gguf/gguf_tokens.h"
#include "model/gguf_architectures.h"
#include "model/gguf_tensors.h"
#include "model/gguf_translator.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace kvscope {
namespace {

void requireModelFile(const GgufHeader& header) {
    if (header.whole("split.no", 0, 0, maxConfigCount) > 0) {
        throw Error("{} is a later part of a split model. Choose the first part.", header.source());
    }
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
}

void requireOwnWeights(const GgufHeader& header, const GgufTensors& tensors) {
    if (tensors.empty() && ggufPartCount(header) == 1) {
        throw Error("{} holds a vocabulary and no weights, so it serves only `kvscope-cli tokenize` and `template`. "
                    "Choose a whole model.",
                    header.source());
    }
    for (const std::string& key : header.keysStartingWith("prism.hadamard.")) {
        header.refuse(key, "weights that have not been rotated");
    }
}

void requireDecoder(const GgufTranslator& file) {
    if (!file.flag("attention.causal", true)) {
        file.refuse("attention.causal", "true: this is an embedding model, which writes no text");
    }
    if (file.whole("pooling_type", 0, -1) > 0) {
        file.refuse("pooling_type", "0: this is an embedding or ranking model, which writes no text");
    }
    if (file.number("rope.scaling.alpha", 0, 0) > 0) {
        file.refuse("rope.scaling.alpha", "0: it does not have that kind of RoPE scaling");
    }
}

// Applies what no config.json can say: how the converter changed the weights, and the biases that the file has.
void adaptToStoredWeights(ModelSpec& spec, const GgufTranslator& file, GgufArchitecture::Rope storedRope) {
    spec.normOffset = 0;  // the converter has added Gemma's and Qwen3.5's 1 to the weights
    const bool inputBias = file.layerTensor("attn_q.bias") != nullptr || file.layerTensor("attn_qkv.bias") != nullptr;
    const bool outputBias = file.layerTensor("attn_output.bias") != nullptr;
    const bool denseBias = file.layerTensor("ffn_down.bias") != nullptr;
    for (LayerSpec& layer : spec.layers) {
        if (auto* attention = std::get_if<AttentionSpec>(&layer.mixer)) {
            attention->interleavedRope = storedRope == GgufArchitecture::Rope::Interleaved;
            attention->inputBias = attention->inputBias || inputBias;
            attention->outputBias = attention->outputBias || outputBias;
            RopeSpec& rope = attention->rope;
            const bool hasDivisors = storedRope == GgufArchitecture::Rope::Proportional
                                         ? attention->windowTokens == 0
                                         : file.hasTensor(ropeDivisorsTensor);
            if (rope.kind != RopeSpec::Kind::None) {
                rope.attentionFactor *= file.number("rope.scaling.attn_factor", 1, 1e-3, 1e3);
                if (hasDivisors) {
                    rope.divisors.assign((attention->headDim - rope.unrotatedDim) / 2, 1);
                }
            }
        } else if (auto* deltaNet = std::get_if<DeltaNetSpec>(&layer.mixer)) {
            // The two orders differ only if several key heads have several value heads each. The key is Ollama's.
            deltaNet->keyHeadsAlternate = deltaNet->keyHeads > 1 && deltaNet->valueHeads > deltaNet->keyHeads &&
                                          file.flag("ssm.v_head_reordered", true);
        }
        if (auto* dense = std::get_if<DenseSpec>(&layer.feedForward)) {
            dense->bias = dense->bias || denseBias;
        }
    }
}

// GGUF can describe models that no config.json of the family can, mostly with a number for each layer. This refuses
// a key that the translation has not carried over.
class GgufAgreement {
public:
    explicit GgufAgreement(const GgufTranslator& file) : file_(file) {}

    void require(const ModelSpec& spec) {
        for (int index = 0; index < std::ssize(spec.layers); ++index) {
            const LayerSpec& layer = spec.layers[index];
            layer_ = spec.loop.storedLayerOf(index);
            if (const auto* attention = std::get_if<AttentionSpec>(&layer.mixer)) {
                requireHeads(*attention);
                requireRope(*attention);
            } else if (const auto* blended = std::get_if<BlendedAttentionSpec>(&layer.mixer)) {
                requireHeads(*blended);
            }
            if (const ExpertsSpec* experts = layer.experts()) {
                requireExperts(*experts);
            }
            const auto* dense = std::get_if<DenseSpec>(&layer.feedForward);
            if (dense != nullptr && file_.isList("feed_forward_length")) {
                requireValue("feed_forward_length", dense->width);
            }
        }
        if (routesPerTokenOf(spec) == 0 && file_.whole("expert_count", 0, 0) > 0) {
            file_.refuse("expert_count", "0: it does not run mixtures of experts in this architecture");
        }
    }

private:
    void requireValue(const char* name, int value) {
        if (!file_.has(name)) {
            return;
        }
        std::vector<int>& values = lists_[name];
        if (values.empty()) {
            values = file_.perLayer(name);
        }
        if (values[layer_] != value) {
            file_.refuse(name, fmt::format("{} in layer {}, as the rest of the model calls for", value, layer_));
        }
    }

    // Sliding layers may have a key of their own.
    void requireSize(const char* name, const char* slidingName, int windowTokens, int value) {
        requireValue(windowTokens > 0 && file_.has(slidingName) ? slidingName : name, value);
    }

    template <typename Attention>
    void requireHeads(const Attention& spec) {
        requireValue("attention.head_count", spec.heads);
        requireValue("attention.head_count_kv", spec.kvHeads);
        requireSize("attention.key_length", "attention.key_length_swa", spec.windowTokens, spec.headDim);
        requireSize("attention.value_length", "attention.value_length_swa", spec.windowTokens, spec.headDim);
        if (file_.isList("attention.sliding_window_pattern") && file_.whole("attention.sliding_window", 0, 0) > 0) {
            requireValue("attention.sliding_window_pattern", spec.windowTokens > 0 ? 1 : 0);
        }
    }

    void requireRope(const AttentionSpec& spec) {
        const bool rotates = spec.rope.kind != RopeSpec::Kind::None;
        requireValue("attention.rope_pattern", rotates ? 1 : 0);
        if (!rotates) {
            return;
        }
        requireSize("rope.dimension_count", "rope.dimension_count_swa", spec.windowTokens,
                    spec.headDim - spec.rope.unrotatedDim);
        if (spec.windowTokens > 0 && file_.number("rope.freq_base_swa", spec.rope.theta) != spec.rope.theta) {
            file_.refuse("rope.freq_base_swa", fmt::format("the base of the other layers, {}", spec.rope.theta));
        }
    }

    void requireExperts(const ExpertsSpec& spec) {
        requireValue("expert_used_count", spec.routing.chosen);
        requireValue("expert_feed_forward_length", spec.width);
        requireValue("expert_gating_func", spec.routing.scoring == ExpertScoring::Sigmoid ? 2 : 1);
        const int groups = file_.whole("expert_group_count", 0, 0);
        if (groups > 1 && file_.whole("expert_group_used_count", 0, 0) != groups) {
            file_.refuse("expert_group_count", "1: it does not choose experts by their groups");
        }
        const auto scale = static_cast<float>(file_.number("expert_weights_scale", 0, 0));
        if (scale > 0 && scale != spec.routing.scale) {
            file_.refuse("expert_weights_scale", fmt::format("{} in this architecture", spec.routing.scale));
        }
    }

    const GgufTranslator& file_;
    int layer_ = 0;
    std::map<std::string_view, std::vector<int>> lists_;
};

}  // namespace

GgufSpec readGgufSpec(const GgufHeader& header, const GgufTensors& tensors) {
    requireModelFile(header);
    const GgufArchitecture& architecture = ggufArchitectureOf(header);
    requireOwnWeights(header, tensors);
    GgufTranslator file(header, tensors);
    requireDecoder(file);
    if (file.hasTensor(fmt::format("blk.{}.attn_norm.weight", file.layers())) && file.predictionLayers() > 0 &&
        file.layerTensor("attn_norm.weight") == nullptr && ggufPartCount(header) == 1) {
        throw Error("{} holds only a model's multi-token prediction layers, which go with that model. Choose the "
                    "model's own GGUF file.",
                    header.source());
    }
    file["model_type"] = architecture.modelType;
    file.copyVocabulary();
    architecture.translate(file);
    ModelSpec spec = file.parse();
    adaptToStoredWeights(spec, file, architecture.rope);
    GgufAgreement(file).require(spec);
    return {std::move(spec), file.predictionLayers()};
}

GenerationConfig readGgufGeneration(const GgufHeader& header) {
    GenerationConfig result{.endTokens = ggufEndTokens(header)};
    for (const auto& [role, tokens] :
         {std::pair("padding", &result.padTokens), std::pair("bos", &result.beginTokens)}) {
        if (const auto id = ggufTokenWithRole(header, role)) {
            tokens->push_back(*id);
        }
    }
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
