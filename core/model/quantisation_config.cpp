#include "model/quantisation_config.h"

#include "error.h"
#include "plain_text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <initializer_list>

namespace kvscope {
namespace {

using Choices = std::initializer_list<std::string_view>;

[[noreturn]] void refuseQuantisation(const JsonSection& section, const char* key, std::string_view expected) {
    section.refuse(key,
                   fmt::format("{}. Use a GGUF, bitsandbytes 4-bit or unquantised version of the model", expected));
}

// An absent key stands for `fallback`.
std::string chosenAmong(const JsonSection& section, const char* key, Choices choices,
                        const std::string& fallback = {}) {
    std::string value = section.text(key, fallback);
    if (std::ranges::find(choices, value) == choices.end()) {
        refuseQuantisation(section, key, fmt::format("{}", fmt::join(choices, " or ")));
    }
    return value;
}

void requireUsualFp8Blocks(const JsonSection& section, const char* key) {
    if (const std::vector<int> sides = section.wholes(key, 1, INT32_MAX);
        !sides.empty() && sides != std::vector{128, 128}) {
        refuseQuantisation(section, key, "blocks of 128 by 128");
    }
}

void requireUsualNvfp4Groups(const JsonSection& section) {
    if (section.whole("group_size", 16, 1, INT32_MAX) != 16) {
        refuseQuantisation(section, "group_size", "16, as NVFP4 has");
    }
}

std::string checkBitsandbytes(const JsonSection& quantisation) {
    if (quantisation.flag("load_in_8bit", false)) {
        refuseQuantisation(quantisation, "load_in_8bit", "false: it does not run LLM.int8()");
    }
    if (!quantisation.flag("load_in_4bit", false)) {
        refuseQuantisation(quantisation, "load_in_4bit", "true");
    }
    return upperCased(quantisation.text("bnb_4bit_quant_type", "fp4"));
}

std::string checkFp8(const JsonSection& quantisation) {
    chosenAmong(quantisation, "fmt", {"e4m3"}, "e4m3");
    chosenAmong(quantisation, "expert_dtype", {"fp8"}, "fp8");
    chosenAmong(quantisation, "scale_fmt", {"float"}, "float");
    requireUsualFp8Blocks(quantisation, "weight_block_size");
    return "FP8";
}

// The AWQ variants are left out, because they scale a layer's inputs too.
bool checkModelOptAlgorithm(const JsonSection& section) {
    const bool isNvfp4 =
        chosenAmong(section, "quant_algo", {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO"})
            .ends_with("NVFP4");
    if (isNvfp4) {
        requireUsualNvfp4Groups(section);
    }
    return isNvfp4;
}

std::string checkModelOpt(const JsonSection& quantisation) {
    const bool isMixed = quantisation.text("quant_algo") == "MIXED_PRECISION";
    bool hasNvfp4 = false;
    for (const JsonSection& part : isMixed ? membersOf(quantisation, "quantized_layers") : std::vector{quantisation}) {
        hasNvfp4 = checkModelOptAlgorithm(part) || hasNvfp4;
    }
    return hasNvfp4 ? "NVFP4" : "FP8";
}

// Returns whether the weights are NVFP4 rather than FP8.
bool checkCompressedWeights(const JsonSection& weights) {
    chosenAmong(weights, "type", {"float"}, "int");
    if (!weights.flag("symmetric", true)) {
        refuseQuantisation(weights, "symmetric", "true");
    }
    const int bits = weights.whole("num_bits", 8, 1, 64);
    if (bits == 4) {
        requireUsualNvfp4Groups(weights);
        chosenAmong(weights, "strategy", {"tensor_group"}, "tensor_group");
    } else if (bits == 8) {
        chosenAmong(weights, "strategy", {"tensor", "channel", "block"}, "tensor");
        requireUsualFp8Blocks(weights, "block_structure");
    } else {
        refuseQuantisation(weights, "num_bits", "4 or 8");
    }
    return bits == 4;
}

std::string checkCompressedTensors(const JsonSection& quantisation) {
    if (const Json* transforms = quantisation.find("transform_config"); transforms != nullptr && !transforms->empty()) {
        refuseQuantisation(quantisation, "transform_config", "weights that were not rotated");
    }
    if (const auto sparsity = quantisation.section("sparsity_config")) {
        chosenAmong(*sparsity, "format", {"dense"}, "dense");
    }
    std::string name;  // a checkpoint may have scales for its KV cache alone
    for (const JsonSection& group : membersOf(quantisation, "config_groups")) {
        if (const auto weights = group.section("weights")) {
            chosenAmong(group.find("format") != nullptr ? group : quantisation, "format",
                        {"float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mixed-precision"});
            name = checkCompressedWeights(*weights) || name == "NVFP4" ? "NVFP4" : "FP8";
        }
    }
    return name;
}

// Returns a name for the weights' type.
std::string checkQuantisation(const JsonSection& quantisation) {
    // Without a quant_method, a format is known by its own keys.
    const bool isModelOpt = quantisation.find("quant_algo") != nullptr;
    for (const auto& [key, format] : {std::pair{"desc_act", "GPTQ"}, {"zero_point", "AWQ"}, {"group_size", "MLX"}}) {
        if (quantisation.find("quant_method") == nullptr && !isModelOpt && quantisation.find(key) != nullptr) {
            refuseQuantisation(quantisation, key, fmt::format("a format other than {}'s", format));
        }
    }
    const std::string method = quantisationMethodOf(quantisation);
    return method == "bitsandbytes" ? checkBitsandbytes(quantisation)
           : method == "fp8"        ? checkFp8(quantisation)
           : method == "mxfp4"      ? "MXFP4"
           : method == "modelopt"   ? checkModelOpt(quantisation)
                                    : checkCompressedTensors(quantisation);
}

}  // namespace

std::optional<JsonSection> quantisationSectionOf(const JsonSection& config) {
    const auto text = config.section("text_config");
    return (text && config.find("quantization_config") == nullptr ? *text : config).section("quantization_config");
}

std::vector<JsonSection> membersOf(const JsonSection& section, const char* key) {
    std::vector<JsonSection> members;
    if (const auto object = section.section(key)) {
        for (const auto& member : section.find(key)->items()) {
            members.push_back(object->requiredSection(member.key().c_str()));
        }
    }
    return members;
}

std::string quantisationMethodOf(const JsonSection& quantisation) {
    return chosenAmong(quantisation, "quant_method", {"bitsandbytes", "fp8", "mxfp4", "modelopt", "compressed-tensors"},
                       quantisation.find("quant_algo") != nullptr ? "modelopt" : "bitsandbytes");
}

void addModelOptSettings(Json& config, const Json& modelOptConfig) {
    const auto settings = modelOptConfig.find("quantization");
    if (settings != modelOptConfig.end() && settings->contains("quant_algo") &&
        settings->at("quant_algo").is_string() && config.is_object()) {
        config["quantization_config"] = *settings;
    }
}

void requireKnownQuantisation(const JsonSection& config) {
    if (const auto quantisation = quantisationSectionOf(config)) {
        checkQuantisation(*quantisation);
    }
}

std::string quantisationNameOf(const JsonSection& config) {
    const auto quantisation = quantisationSectionOf(config);
    try {
        return quantisation ? checkQuantisation(*quantisation) : "";
    } catch (const Error&) {  // a model that is refused is listed too
        return upperCased(quantisation->text("quant_method"));
    }
}

}  // namespace kvscope
