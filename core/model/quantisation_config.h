// Decides from a config's `quantization_config` alone whether a checkpoint's weights can be read.
//
// Only the weights matter. What a config says of rounding activations or the KV cache is accepted and not done, since
// KVScope keeps both more precisely than any of these formats asks.
#pragma once

#include "support/json_section.h"

namespace kvscope {

// ModelOpt may keep its settings in this file alone.
inline constexpr const char* modelOptConfigName = "hf_quant_config.json";

// Makes that file's settings the config's `quantization_config`, if they quantise the weights.
void addModelOptSettings(Json& config, const Json& modelOptConfig);

// Finds `quantization_config` in the whole of config.json.
std::optional<JsonSection> quantisationSectionOf(const JsonSection& config);

// Returns "bitsandbytes", "fp8", "mxfp4", "modelopt" or "compressed-tensors", and throws an Error for any other.
std::string quantisationMethodOf(const JsonSection& quantisation);

// The values of the object under `key`, which must all be objects. There are none if the key is absent.
std::vector<JsonSection> membersOf(const JsonSection& section, const char* key);

// `config` is the whole of config.json. Throws an Error that names the method or setting that KVScope does not run.
void requireKnownQuantisation(const JsonSection& config);

// A short name for the library's list, such as "NF4" or "NVFP4". It is empty if the checkpoint is not quantised.
std::string quantisationNameOf(const JsonSection& config);

}  // namespace kvscope
