#include "model/gguf_names.h"

#include "model/gguf_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace kvscope {

// Goes through a model's blocks as the assembler does. Where several places are listed, the first is llama.cpp's usual
// one, and the others are its fused forms or Ollama's names.
class GgufNames::Lister {
public:
    Lister(GgufNames& result, const ModelSpec& spec, const GgufTensors& tensors)
        : result_(result), spec_(spec), names_(spec.names), tensors_(tensors) {}

    void addEnds() {
        linear(names_.embedding, {{"token_embd"}});
        linear("lm_head", {{.name = "output", .storedRows = spec_.paddingRows > 0 ? paddedVocabulary() : 0}});
        if (spec_.learnedPositions) {
            linear("wpe", {{"position_embd"}});
        }
        if (spec_.embeddingNorm) {
            norm(std::string(names_.embedding) + ".embed_norm", {{"token_embd_norm"}});
            norm(names_.finalNorm, {{"output_norm"}});
        } else {
            norm(names_.finalNorm, {{"output_norm"}, {"token_embd_norm"}});  // the second is LFM2's
        }
        if (spec_.layerInputWidth > 0) {
            modules({{"embed_tokens_per_layer", "per_layer_token_embd"},
                     {"per_layer_model_projection", "per_layer_model_proj"},
                     {"per_layer_projection_norm", "per_layer_proj_norm"}});
        }
        if (spec_.blockLayers > 0) {
            tensor("final_input.query", {{"output_res_query.weight"}});
        }
        if (spec_.loop.length() > 0) {
            const auto nameIn = [](int layer) { return fmt::format("blk.{}.loop_msg_query.weight", layer); };
            GgufPlace queries{nameIn(spec_.loop.first), Form::SplitByLayer};
            for (int layer = spec_.loop.first + 1; layer < spec_.loop.end; ++layer) {
                result_.read_.insert(queries.laterNames.emplace_back(nameIn(layer)));
            }
            tensor("message_input.query", {queries});
        }
    }

    void addLayer(const LayerSpec& layer, int storedLayer) {
        prefix_ = fmt::format("{}.{}.", names_.layers, storedLayer);
        storedPrefix_ = fmt::format("blk.{}.", storedLayer);
        std::visit([this](const auto& mixer) { add(mixer); }, layer.mixer);
        std::visit([this](const auto& block) { add(block); }, layer.feedForward);
        addNorms(layer);
        if (spec_.layerInputWidth > 0) {
            modules({{"per_layer_input_gate", "inp_gate"},
                     {"per_layer_projection", "proj"},
                     {"post_per_layer_input_norm", "post_norm"}});
        }
        if (spec_.layerScales) {
            tensor("layer_scalar", {{"layer_output_scale.weight"}});
        }
        if (storedLayer >= spec_.loop.first && storedLayer < spec_.loop.end) {
            addLoopGates();
        }
    }

private:
    using Form = GgufPlace::Form;
    using Places = std::vector<GgufPlace>;

    std::int64_t paddedVocabulary() const { return std::int64_t{spec_.vocabulary} + spec_.paddingRows; }

    void addNorms(const LayerSpec& layer) {
        if (std::holds_alternative<NoBlock>(layer.mixer)) {
            norm(names_.feedForwardNorm, {{"attn_norm"}});
            return;
        }
        norm(names_.mixerNorm, {{"attn_norm"}});
        if (spec_.postNorms) {
            modules({{names_.mixerPostNorm, "post_attention_norm"},
                     {names_.feedForwardNorm, "ffn_norm"},
                     {names_.feedForwardPostNorm, "post_ffw_norm"}});
        } else if (!std::holds_alternative<NoBlock>(layer.feedForward)) {
            norm(names_.feedForwardNorm, {{"ffn_norm"}, {"post_attention_norm"}});
        }
    }

    void add(const NoBlock& /*spec*/) {}

    void add(const AttentionSpec& spec) {
        addQueryKeyValue(spec);
        linear(names_.output, {{"attn_output"}, {"attn_out"}}, spec.outputBias);
        if (spec.queryKeyNorms) {
            modules({{names_.queryNorm, "attn_q_norm"}, {names_.keyNorm, "attn_k_norm"}});
        }
        if (spec.sinks) {
            tensor("self_attn.sinks", {{"attn_sinks.weight"}, {"attn_sinks"}});
        }
        if (spec.outputGate == OutputGate::PerHead) {
            linear("self_attn.g_proj", {{"attn_gate"}});
        }
        if (spec.sourceLayer != noValue) {  // some files keep the weights that a sharing layer has no use for
            for (const char* module : {"attn_k.", "attn_v.", "attn_k_norm."}) {
                result_.unreadPrefixes_.insert(storedPrefix_ + module);
            }
        }
    }

    void addQueryKeyValue(const AttentionSpec& spec) {
        if (names_.queryKeyValue.size() == 1) {
            linear(names_.queryKeyValue[0], {{"attn_qkv"}}, spec.inputBias);
            return;
        }
        const std::int64_t queryRows =
            std::int64_t{spec.heads} * spec.headDim * (spec.outputGate == OutputGate::WithQueries ? 2 : 1);
        const std::int64_t keyRows = std::int64_t{spec.kvHeads} * spec.headDim;
        const std::array<std::int64_t, 3> firstRows{0, queryRows, queryRows + keyRows};
        for (int part = 0; part < (spec.valuesFromKeys ? 2 : 3); ++part) {
            linear(names_.queryKeyValue[part],
                   {{fmt::format("attn_{}", "qkv"[part])}, fused("attn_qkv", firstRows[part], queryRows + 2 * keyRows)},
                   spec.inputBias);
        }
    }

    void add(const DeltaNetSpec& spec) {
        const std::int64_t rows = spec.channels() + std::int64_t{spec.valueHeads} * spec.valueDim;
        const std::int64_t heads = spec.valueHeads;
        linear("linear_attn.in_proj_qkv", {{"attn_qkv"}, fused("attn_qkv_gate", 0, rows)});
        linear("linear_attn.in_proj_z", {{"attn_gate"}, fused("attn_qkv_gate", spec.channels(), rows)});
        linear("linear_attn.in_proj_b", {{"ssm_beta"}, fused("ssm_beta_alpha", 0, 2 * heads)});
        linear("linear_attn.in_proj_a", {{"ssm_alpha"}, fused("ssm_beta_alpha", heads, 2 * heads)});
        addRecurrence("linear_attn.", false, false);
    }

    void add(const Mamba2Spec& spec) {
        linear("mixer.in_proj", {{"ssm_in"}}, spec.projectionBias);
        tensor("mixer.D", {{"ssm_d"}});
        addRecurrence("mixer.", spec.convolutionBias, spec.projectionBias);
    }

    void addRecurrence(const std::string& module, bool convolutionBias, bool outputBias) {
        linear(module + "conv1d", {{"ssm_conv1d"}}, convolutionBias);
        tensor(module + "A_log", {{"ssm_a", Form::NegativeExponential}});
        tensor(module + "dt_bias", {{"ssm_dt.bias"}, {"ssm_dt"}});
        linear(module + "norm", {{"ssm_norm", Form::Reshaped}});  // Mamba-2's has a row for each group
        linear(module + "out_proj", {{"ssm_out"}}, outputBias);
    }

    void add(const ShortConvolutionSpec& spec) {
        for (const std::string module : {"in_proj", "conv", "out_proj"}) {
            linear("conv." + module, {{"shortconv." + module}}, spec.bias);
        }
    }

    void add(const BlendedAttentionSpec& spec) {
        modules({{"self_attn.q_proj.linear", "attn_q"},
                 {"self_attn.k_proj.linear", "attn_k"},
                 {"self_attn.v_proj.linear", "attn_v"},
                 {"self_attn.o_proj.linear", "attn_output"},
                 {"self_attn.o_proj.gate_proj", "attn_gate"},
                 {"self_attn.sink_proj", "attn_sink_proj"},
                 {"self_attn.relative_position_bias.linear", "attn_rel"},
                 {"post_attention_convolution.conv1d", "attn_post_conv"}});
        tensor("attention_input.query", {{"attn_res_query.weight"}});
        tensor("self_attn.q_proj.norm.scale", {{"attn_q_clip.weight"}});
        tensor("self_attn.relative_position_bias.norm.scale", {{"attn_rel_clip.weight"}});
        tensor("self_attn.relative_position_bias.proj", {{"attn_rel_bias.weight", Form::Transposed}});
        for (const char role : {'k', 'v'}) {
            const std::string module = fmt::format("self_attn.{}_proj.sconv.", role);
            const std::string stored = fmt::format("attn_{}_conv", role);
            if (spec.windowTokens > 0) {
                linear(module + "conv1d", {{stored}});
            } else {
                tensor(module + "static_weight", {{stored + ".weight", Form::ReversedAndTransposed}});
                linear(module + "weight_proj", {{stored + "_proj"}});
            }
        }
        if (spec.windowTokens == 0) {
            modules({{"q_input_layernorm", "attn_q_inp_norm"},
                     {"k_input_layernorm", "attn_k_inp_norm"},
                     {"v_input_layernorm", "attn_v_inp_norm"}});
        }
    }

    void addLoopGates() {
        for (const auto& [role, storedRole] : {std::pair("q", "q"), {"k", "k"}, {"v", "v"}, {"mlp", "ffn"}}) {
            const std::string module = fmt::format("{}_message_gate.", role);
            const std::string stored = fmt::format("loop_{}_ctrl_", storedRole);
            linear(module + "down_proj", {{stored + "down"}});
            linear(module + "forget_gate_proj", {{stored + "forget"}});
            linear(module + "message_gate_proj", {{stored + "gain"}});
        }
    }

    void add(const DenseSpec& spec) { addDense(spec, names_.dense, ""); }

    void addDense(const DenseSpec& spec, const DenseNames& names, const std::string& suffix) {
        if (names.gateAndUp.size() > 1) {
            linear(names.gateAndUp.front(), {{"ffn_gate" + suffix}}, spec.bias);
        }
        linear(names.gateAndUp.back(), {{"ffn_up" + suffix}}, spec.bias);
        linear(names.down, {{"ffn_down" + suffix}}, spec.bias);
    }

    void add(const ExpertsSpec& spec) {
        linear(names_.router, {{"ffn_gate_inp"}}, spec.bias);
        if (spec.selectionBias) {
            tensor(names_.selectionBias, {{"exp_probs_b.bias"}, {"exp_probs_b"}});
        }
        addRoutedExperts(spec);
        if (spec.latentWidth > 0) {
            linear("mixer.fc1_latent_proj", {{"ffn_latent_down"}, {"ffn_latent_in"}}, spec.shared.bias);
            linear("mixer.fc2_latent_proj", {{"ffn_latent_up"}, {"ffn_latent_out"}}, spec.shared.bias);
        }
        if (spec.sharing == SharedExpert::Beside) {
            add(spec.shared);
            modules({{"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                     {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                     {"post_feedforward_layernorm_2", "post_ffw_norm_2"}});
            // These two are named like the scales of quantised matrices. The second does include those, if there are
            // any.
            tensor("router.scale", {{"ffn_gate_inp.scale"}});
            tensor("router.per_expert_scale", {{"ffn_down_exps.scale"}, {"ffn_gate_inp.per_expert_scale"}});
        } else if (spec.sharing != SharedExpert::None) {
            addDense(spec.shared, names_.sharedExpert, "_shexp");
        }
        if (spec.sharing == SharedExpert::Gated) {
            linear("mlp.shared_expert_gate", {{"ffn_gate_inp_shexp"}});
        }
    }

    void addRoutedExperts(const ExpertsSpec& spec) {
        const auto projection = [&](const char* name, Places places) {
            for (GgufPlace& place : places) {
                place.experts = spec.routing.experts;
            }
            linear(fmt::format("{}.#.{}", names_.experts, name), places, spec.bias);
        };
        Places gate{{"ffn_gate_exps"}};
        Places up{{"ffn_up_exps"}};
        // In Ollama's first files of gpt-oss, the fused tensor's gate and up rows take turns, which no slice undoes.
        if (spec.gated && spec.gating.kind != Gating::Kind::Clamped) {
            gate.push_back(fused("ffn_gate_up_exps", 0, 2 * std::int64_t{spec.width}));
            up.push_back(fused("ffn_gate_up_exps", spec.width, 2 * std::int64_t{spec.width}));
        }
        if (spec.gated) {
            projection("gate_proj", gate);
        }
        projection("up_proj", up);
        projection("down_proj", {{"ffn_down_exps"}});
    }

    void add(const BlendedExpertsSpec& spec) {
        add(spec.experts);
        tensor("mlp_input.query", {{"ffn_res_query.weight"}});
        linear("post_mlp_convolution.conv1d", {{"ffn_post_conv"}});
    }

    static GgufPlace fused(const char* name, std::int64_t firstRow, std::int64_t storedRows) {
        return {.name = name, .storedRows = storedRows, .firstRow = firstRow};
    }

    // Each pair is a module that has only a weight, by its name in Transformers and in GGUF.
    void modules(std::initializer_list<std::pair<const char*, const char*>> pairs) {
        for (const auto& [module, stored] : pairs) {
            linear(module, {{stored}});
        }
    }

    void norm(const std::string& module, const Places& places) { linear(module, places, spec_.layerNorms); }

    // A fused weight may have separate biases, so each chooses its own place.
    void linear(const std::string& module, const Places& places, bool hasBias = false) {
        tensor(module + ".weight", places, ".weight");
        if (hasBias) {
            tensor(module + ".bias", places, ".bias");
        }
    }

    void tensor(const std::string& name, Places places, const char* ending = "") {
        for (GgufPlace& place : places) {
            place.name = storedPrefix_ + place.name + ending;
        }
        const auto stored =
            std::ranges::find_if(places, [this](const GgufPlace& place) { return tensors_.contains(place.name); });
        const GgufPlace& place = stored != places.end() ? *stored : places.front();
        result_.read_.insert(place.name);
        result_.places_[prefix_ + name] = place;
    }

    GgufNames& result_;
    const ModelSpec& spec_;
    const ModuleNames& names_;
    const GgufTensors& tensors_;
    std::string prefix_;
    std::string storedPrefix_;
};

GgufNames::GgufNames(const ModelSpec& spec, const GgufTensors& tensors, int predictionLayers)
    : family_(spec.family), read_{ropeDivisorsTensor, shortRopeDivisorsTensor, longRopeDivisorsTensor} {
    Lister lister(*this, spec, tensors);
    lister.addEnds();
    int storedLayers = 0;
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        if (spec.loop.passOf(layer) == 0) {
            lister.addLayer(spec.layers[layer], storedLayers++);
        }
    }
    for (int layer = storedLayers; layer < storedLayers + predictionLayers; ++layer) {
        unreadPrefixes_.insert(fmt::format("blk.{}.", layer));
    }
}

std::optional<GgufPlace> GgufNames::placeOf(const std::string& name) const {
    constexpr std::string_view marker = ".experts.";
    std::string pattern = name;
    int expert = 0;
    if (const std::size_t markerStart = name.find(marker); markerStart != std::string::npos) {
        const char* digits = name.data() + markerStart + marker.size();
        const char* end = std::from_chars(digits, name.data() + name.size(), expert).ptr;
        pattern.replace(digits - name.data(), end - digits, "#");
    }
    const auto found = places_.find(pattern);
    if (found == places_.end() || expert < 0 || expert >= std::max(found->second.experts, 1)) {
        return std::nullopt;
    }
    GgufPlace place = found->second;
    place.expert = expert;
    return place;
}

std::optional<std::string> GgufNames::scalesOf(const std::string& ggufName) const {
    std::string scales = ggufName.substr(0, ggufName.rfind('.')) + ".scale";
    return ggufName.ends_with(".weight") && !read_.contains(scales) ? std::optional(std::move(scales)) : std::nullopt;
}

bool GgufNames::isCompanion(const std::string& ggufName, std::string_view ending) const {
    return ggufName.ends_with(ending) &&
           read_.contains(ggufName.substr(0, ggufName.size() - ending.size()) + ".weight");
}

// The scales of inputs, keys and values serve engines that round those to 4 or 8 bits.
bool GgufNames::isUnread(const std::string& ggufName) const {
    const auto after = unreadPrefixes_.upper_bound(ggufName);
    return isBundledGgufTensor(ggufName) || isCompanion(ggufName, ".input_scale") ||
           isCompanion(ggufName, ".k_scale") || isCompanion(ggufName, ".v_scale") ||
           (after != unreadPrefixes_.begin() && ggufName.starts_with(*std::prev(after)));
}

void GgufNames::requireKnownTensors(const GgufHeader& header) const {
    for (const auto& [name, tensor] : header.tensors()) {
        if (isUnread(name)) {
            continue;
        }
        if (!read_.contains(name) && !isCompanion(name, ".scale")) {
            refuseLeftOver(name, header.source());
        }
        weightTypeOf(name, tensor, header.source());
    }
}

void GgufNames::refuseLeftOver(std::string_view ggufName, const std::string& source) const {
    throw Error("{} has the tensor {}, for which KVScope's {} has no place, and the results would be wrong without "
                "it. Choose another model, or another conversion of this one.",
                source, printableName(ggufName), family_);
}

bool ggufReordersModule(const ModelSpec& spec, std::string_view module) {
    return std::ranges::any_of(spec.layers, [module](const LayerSpec& layer) {
        if (const auto* deltaNet = std::get_if<DeltaNetSpec>(&layer.mixer)) {
            return deltaNet->keyHeadsAlternate && module.find(".linear_attn.") != std::string_view::npos;
        }
        // Nemotron-H has no RoPE, so nothing shows whether its queries and keys were interleaved, as llama.cpp's
        // converter does and Ollama's does not.
        return std::holds_alternative<Mamba2Spec>(layer.mixer) &&
               (module.ends_with(".q_proj") || module.ends_with(".k_proj"));
    });
}

}  // namespace kvscope
