#include "model/gguf_tensors.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

// The type names, indexed by GGML's number. A name that equals a WeightType's name stands for that type.
constexpr std::array<std::string_view, 44> typeNames = {
    "F32",        "F16",        "Q4_0",       "Q4_1",  "Q4_2",     "Q4_3",     "Q5_0",     "Q5_1",    "Q8_0",
    "Q8_1",       "Q2_K",       "Q3_K",       "Q4_K",  "Q5_K",     "Q6_K",     "Q8_K",     "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS",    "IQ1_S",      "IQ4_NL",     "IQ3_S", "IQ2_S",    "IQ4_XS",   "I8",       "I16",     "I32",
    "I64",        "F64",        "IQ1_M",      "BF16",  "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",
    "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4", "NVFP4",    "Q1_0",     "Q2_0",     "F8_E4M3"};

// The values of general.file_type whose tensors can all be run.
constexpr std::pair<int, const char*> mixNames[] = {
    {0, "F32"},     {1, "F16"},     {2, "Q4_0"},    {3, "Q4_1"},    {7, "Q8_0"},    {8, "Q5_0"},    {9, "Q5_1"},
    {10, "Q2_K"},   {11, "Q3_K_S"}, {12, "Q3_K_M"}, {13, "Q3_K_L"}, {14, "Q4_K_S"}, {15, "Q4_K_M"}, {16, "Q5_K_S"},
    {17, "Q5_K_M"}, {18, "Q6_K"},   {21, "Q2_K_S"}, {25, "IQ4_NL"}, {30, "IQ4_XS"}, {32, "BF16"}};

constexpr int ggufTypeCount = static_cast<int>(WeightType::IQ4_XS) + 1;

// A module's name in Transformers and in GGUF, with # for the number of the layer.
struct ModuleName {
    std::string_view transformers;
    std::string_view gguf;
};

std::vector<ModuleName> moduleNamesOf(const ModelSpec& spec) {
    if (spec.layout == TensorLayout::Gpt2) {
        return {{"wte", "token_embd"},
                {"wpe", "position_embd"},
                {"ln_f", "output_norm"},
                {"lm_head", "output"},
                {"h.#.ln_1", "blk.#.attn_norm"},
                {"h.#.attn.c_attn", "blk.#.attn_qkv"},
                {"h.#.attn.c_proj", "blk.#.attn_output"},
                {"h.#.ln_2", "blk.#.ffn_norm"},
                {"h.#.mlp.c_fc", "blk.#.ffn_up"},
                {"h.#.mlp.c_proj", "blk.#.ffn_down"}};
    }
    std::vector<ModuleName> names = {
        {"embed_tokens", "token_embd"},
        {"norm", "output_norm"},
        {"lm_head", "output"},
        {"layers.#.input_layernorm", "blk.#.attn_norm"},
        {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
        {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
        {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
        {"layers.#.post_attention_layernorm", spec.postNorms ? "blk.#.post_attention_norm" : "blk.#.ffn_norm"},
        {"layers.#.mlp.down_proj", "blk.#.ffn_down"}};
    if (spec.postNorms) {
        names.insert(names.end(), {{"layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm"},
                                   {"layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm"}});
    }
    if (spec.layout == TensorLayout::Phi3) {
        names.insert(names.end(), {{"layers.#.self_attn.qkv_proj", "blk.#.attn_qkv"},
                                   {"layers.#.mlp.gate_up_proj", "blk.#.ffn_up"}});
    } else {
        names.insert(names.end(), {{"layers.#.self_attn.q_proj", "blk.#.attn_q"},
                                   {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
                                   {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
                                   {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
                                   {"layers.#.mlp.up_proj", "blk.#.ffn_up"}});
    }
    return names;
}

// "blk.12.attn_q.weight" is "blk.#.attn_q", "12" and ".weight".
struct NameParts {
    std::string module;
    std::string layer;
    std::string ending;
};

NameParts partsOf(std::string_view name) {
    const std::size_t lastDot = std::min(name.rfind('.'), name.size());
    NameParts parts{.module = std::string(name.substr(0, lastDot)), .ending = std::string(name.substr(lastDot))};
    if (const std::size_t dot = parts.module.find('.'); dot != std::string::npos) {
        parts.layer = parts.module.substr(dot + 1, parts.module.find('.', dot + 1) - dot - 1);
        parts.module.replace(dot + 1, parts.layer.size(), "#");
    }
    return parts;
}

}  // namespace

WeightType weightTypeOf(const std::string& name, const GgufTensor& tensor, const std::string& source) {
    const std::string typeName =
        tensor.type < typeNames.size() ? std::string(typeNames[tensor.type]) : fmt::format("number {}", tensor.type);
    std::string supported;
    for (int index = 0; index < ggufTypeCount; ++index) {
        const auto type = static_cast<WeightType>(index);
        const WeightTypeFacts facts = factsOf(type);
        if (typeName != facts.name) {
            supported += fmt::format("{}{}", index == 0 ? "" : ", ", facts.name);
        } else if (tensor.shape.back() % facts.blockWeights == 0) {
            return type;
        } else {
            throw Error("{}: {} has rows of {} weights, which are not whole {} blocks of {}. Download the file again.",
                        source, printableName(name), tensor.shape.back(), facts.name, facts.blockWeights);
        }
    }
    throw Error("{}: {} is of type {}, which KVScope does not run. Get another version of the model, such as Q4_K_M. "
                "These types work: {}.",
                source, printableName(name), typeName, supported);
}

std::uint32_t ggmlNumberOf(WeightType type) {
    return static_cast<std::uint32_t>(std::ranges::find(typeNames, factsOf(type).name) - typeNames.begin());
}

std::string weightTypeNameOf(const GgufHeader& header) {
    const double mix = header.number("general.file_type", -1, -1, 1e10);
    for (const auto& [number, name] : mixNames) {
        if (number == mix) {
            return name;
        }
    }
    if (header.tensors().empty()) {
        header.refuse("general.file_type", "a mix of types that it runs, such as Q4_K_M (15)");
    }
    std::array<double, ggufTypeCount> weights{};
    for (const auto& [name, tensor] : header.tensors()) {
        if (!isGgufVisionTensor(name)) {
            weights[static_cast<int>(weightTypeOf(name, tensor, header.source()))] +=
                static_cast<double>(tensor.elements);
        }
    }
    return factsOf(static_cast<WeightType>(std::max_element(weights.begin(), weights.end()) - weights.begin())).name;
}

std::string ggufNameOf(std::string_view name, const ModelSpec& spec) {
    const NameParts parts = partsOf(name);
    for (const ModuleName& module : moduleNamesOf(spec)) {
        if (module.transformers == parts.module) {
            std::string result(module.gguf);
            if (const std::size_t place = result.find('#'); place != std::string::npos) {
                result.replace(place, 1, parts.layer);
            }
            return result + parts.ending;
        }
    }
    return {};
}

bool isGgufVisionTensor(std::string_view ggufName) {
    return ggufName.starts_with("v.") || ggufName.starts_with("mm.");
}

void requireKnownTensors(const GgufHeader& header, const ModelSpec& spec) {
    const std::vector<ModuleName> modules = moduleNamesOf(spec);
    for (const auto& [name, tensor] : header.tensors()) {
        if (isGgufVisionTensor(name)) {
            continue;
        }
        const NameParts parts = partsOf(name);
        const bool isRope =
            name == ropeDivisorsTensor || name == shortRopeDivisorsTensor || name == longRopeDivisorsTensor;
        const bool isParameter = parts.ending == ".weight" || (parts.ending == ".bias" && parts.module != "output");
        if (!isRope && !(isParameter && std::ranges::count(modules, parts.module, &ModuleName::gguf) > 0)) {
            refuseLeftOverTensor(name, spec, header.source());
        }
        weightTypeOf(name, tensor, header.source());
    }
}

void refuseLeftOverTensor(std::string_view ggufName, const ModelSpec& spec, const std::string& source) {
    throw Error("{} has the tensor {}, for which KVScope's {} has no place, and the results would be wrong without "
                "it. Choose another model.",
                source, printableName(ggufName), spec.family);
}

}  // namespace kvscope
