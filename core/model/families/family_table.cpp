// Which reader each model_type has, and the rules that hold in every family.
#include "model/config.h"

#include "model/config_types.h"
#include "model/families/family_draft.h"
#include "model/families/family_readers.h"
#include "model/quantisation_config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace kvscope {
namespace model_families {
namespace {

struct TextFamily {
    std::string_view modelType;
    ModelSpec (*read)(const JsonSection&);
    bool readsPerLayerConfig = false;
};

constexpr auto textFamilies = std::to_array<TextFamily>({
    {"gemma", readGemma},
    {"gemma2", readGemma2},
    {"gemma3_text", readGemma3},
    {"gemma4_text", readGemma4, true},
    {"gemma4_unified_text", readGemma4Unified, true},
    {"gpt2", readGpt2},
    {"gpt_oss", readGptOss},
    {"granite", readGranite},
    {"granitemoehybrid", readGranite4},
    {"inkling2_loop_text", readInkling2Loop},
    {"lfm2", readLfm2},
    {"lfm2_moe", readLfm2Moe},
    {"lfm3", readLfm3},
    {"llama", readLlama},
    {"ministral", readMistral},
    {"ministral3", readMinistral3},
    {"mistral", readMistral},
    {"nemotron_h", readNemotronH},
    {"phi3", readPhi3},
    {"qwen2", readQwen2},
    {"qwen3", readQwen3},
    {"qwen3_5_moe_text", readQwen35Moe},
    {"qwen3_5_text", readQwen35},
    {"qwen3_moe", readQwen3Moe},
    {"qwen3_vl_moe_text", readQwen3VlMoe},
    {"qwen3_vl_text", readQwen3Vl},
    {"smollm3", readSmolLm3},
});

// A multimodal model, of which only the text model under `text_config` runs. The head belongs to the wrapper.
struct Wrapper {
    std::string_view modelType;
    std::string_view textType;  // if it ends in "_text" it is fixed, and otherwise `text_config` may name another
    bool tiedEmbeddings = false;
};

constexpr auto wrappers = std::to_array<Wrapper>({
    {"gemma3", "gemma3_text", true},
    {"gemma4", "gemma4_text", true},
    {"gemma4_unified", "gemma4_unified_text", true},
    {"inkling2_loop", "inkling2_loop_text"},
    {"lfm2_vl", "lfm2", true},
    {"lfm3_vl", "lfm3", true},
    {"mistral3", "mistral", true},
    {"nemotron_h_omni", "nemotron_h"},
    {"qwen3_5", "qwen3_5_text"},
    {"qwen3_5_moe", "qwen3_5_moe_text"},
    {"qwen3_vl", "qwen3_vl_text"},
    {"qwen3_vl_moe", "qwen3_vl_moe_text"},
});

std::string knownModelTypes() {
    std::vector<std::string_view> types;
    for (const TextFamily& family : textFamilies) {
        if (!family.modelType.ends_with("_text")) {
            types.push_back(family.modelType);
        }
    }
    for (const Wrapper& wrapper : wrappers) {
        types.push_back(wrapper.modelType);
    }
    std::ranges::sort(types);
    return fmt::to_string(fmt::join(types, ", "));
}

// Transformers applies these keys in every family.
void requireCausalAlikeLayers(const JsonSection& config, bool readsPerLayerConfig) {
    requireFlag(config, "is_causal", true, "this model attends in both directions, and writes no text token by token");
    const Json* overrides = config.find("per_layer_config");
    if (overrides != nullptr && !overrides->empty() && !readsPerLayerConfig) {
        config.refuse("per_layer_config", "the same settings in every layer");
    }
}

ModelSpec readTextModel(const JsonSection& config, std::string_view modelType) {
    const auto* family = std::ranges::find(textFamilies, modelType, &TextFamily::modelType);
    if (family == textFamilies.end()) {
        config.refuse("model_type", "a family that it runs: " + knownModelTypes());
    }
    requireCausalAlikeLayers(config, family->readsPerLayerConfig);
    ModelSpec spec = family->read(config);
    if (std::ranges::none_of(spec.layers, [](const LayerSpec& layer) { return layer.memory().attends(); })) {
        config.refuse(keyOf(config, "hybrid_override_pattern", keyOf(config, "layers_block_type", "layer_types")),
                      "at least one layer with attention");
    }
    return spec;
}

ModelSpec readWrapped(const JsonSection& config, const Wrapper& wrapper) {
    requireCausalAlikeLayers(config, false);
    const Json defaults = Json::object();
    const bool isFixed = wrapper.textType.ends_with("_text");
    const char* key = keyOf(config, "llm_config", "text_config");
    const JsonSection text =
        isFixed ? config.section(key).value_or(JsonSection(defaults, key)) : config.requiredSection(key);
    const std::string textType(wrapper.textType);
    ModelSpec spec = readTextModel(text, isFixed ? textType : text.text("model_type", textType));
    spec.tiedEmbeddings = config.flag("tie_word_embeddings", wrapper.tiedEmbeddings || spec.tiedEmbeddings);
    return spec;
}

ModelSpec readAnyModel(const JsonSection& config) {
    const std::string modelType = config.text("model_type");
    const auto* wrapper = std::ranges::find(wrappers, modelType, &Wrapper::modelType);
    return wrapper != wrappers.end() ? readWrapped(config, *wrapper) : readTextModel(config, modelType);
}

}  // namespace
}  // namespace model_families

bool hasOwnHeadByDefault(const JsonSection& config) {
    using model_families::Wrapper, model_families::wrappers;
    const auto* wrapper = std::ranges::find(wrappers, config.text("model_type"), &Wrapper::modelType);
    const auto text = config.section(model_families::keyOf(config, "llm_config", "text_config"));
    const auto isSilent = [](const JsonSection& section) { return section.find("tie_word_embeddings") == nullptr; };
    return wrapper != wrappers.end() && !wrapper->tiedEmbeddings && isSilent(config) && (!text || isSilent(*text));
}

ModelSpec parseModelSpec(const Json& json, const std::string& source) {
    const JsonSection config(json, source);
    ModelSpec spec = model_families::readAnyModel(config);
    requireKnownQuantisation(config);
    return spec;
}

}  // namespace kvscope
