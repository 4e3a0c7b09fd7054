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
    {0, "F32"},     {1, "F16"},     {2, "Q4_0"},       {3, "Q4_1"},    {7, "Q8_0"},    {8, "Q5_0"},    {9, "Q5_1"},
    {10, "Q2_K"},   {11, "Q3_K_S"}, {12, "Q3_K_M"},    {13, "Q3_K_L"}, {14, "Q4_K_S"}, {15, "Q4_K_M"}, {16, "Q5_K_S"},
    {17, "Q5_K_M"}, {18, "Q6_K"},   {19, "IQ2_XXS"},   {20, "IQ2_XS"}, {21, "Q2_K_S"}, {22, "IQ3_XS"}, {23, "IQ3_XXS"},
    {24, "IQ1_S"},  {25, "IQ4_NL"}, {26, "IQ3_S"},     {27, "IQ3_M"},  {28, "IQ2_S"},  {29, "IQ2_M"},  {30, "IQ4_XS"},
    {31, "IQ1_M"},  {32, "BF16"},   {38, "MXFP4_MOE"}, {39, "NVFP4"},  {40, "Q1_0"},   {41, "Q2_0"},   {42, "F8_E4M3"}};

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
        if (!isBundledGgufTensor(name)) {
            weights[static_cast<int>(weightTypeOf(name, tensor, header.source()))] +=
                static_cast<double>(tensor.elements);
        }
    }
    return factsOf(static_cast<WeightType>(std::max_element(weights.begin(), weights.end()) - weights.begin())).name;
}

bool isBundledGgufTensor(std::string_view ggufName) {
    return std::ranges::any_of(std::array{"v.", "a.", "mm.", "model.vision_tower.", "mtp."},
                               [ggufName](const char* prefix) { return ggufName.starts_with(prefix); });
}

}  // namespace kvscope
