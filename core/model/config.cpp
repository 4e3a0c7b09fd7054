#include "model/config.h"

#include "error.h"
#include "files.h"
#include "model/bitsandbytes.h"
#include "model/families.h"
#include "model/generation_config.h"

#include <nlohmann/json.hpp>

namespace kvscope {

ModelSpec parseModelSpec(const Json& config, const std::string& source) {
    const JsonSection root(config, source);
    ModelSpec spec = readFamily(root);
    if (const auto quantisation = root.section("quantization_config")) {
        requireBitsandbytes4Bit(*quantisation);
    }
    return spec;
}

ModelConfig readModelConfig(const std::filesystem::path& folder) {
    const auto modelPath = folder / "config.json";
    if (!isPresent(modelPath)) {
        throw Error("{} has no config.json. Choose a Hugging Face model folder: it holds config.json and "
                    ".safetensors files.",
                    toUtf8(folder));
    }
    const Json model = readJsonFile(modelPath);
    ModelConfig config{.spec = parseModelSpec(model, toUtf8(modelPath))};
    config.generation = readGenerationConfig(folder, JsonSection(model, toUtf8(modelPath)), config.spec.vocabulary);
    return config;
}

}  // namespace kvscope
