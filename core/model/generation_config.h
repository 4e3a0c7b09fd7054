// Reads how a Hugging Face folder wants its model's answers sampled and ended.
#pragma once

#include "model/config.h"
#include "support/json_section.h"

namespace kvscope {

// `model` is the folder's config.json, which has the settings if there is no generation_config.json. Throws an Error
// that names a setting which changes Transformers' answers and cannot be applied.
GenerationConfig readGenerationConfig(const std::filesystem::path& folder, const JsonSection& model, int vocabulary);

}  // namespace kvscope
