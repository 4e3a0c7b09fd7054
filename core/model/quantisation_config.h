// Decides from a config's `quantization_config` alone whether a checkpoint's weights can be read.
//
// Only the weights matter. What a config says of rounding activations or the KV cache is accepted and not done, since
// KVScope keeps both more precisely than any of these formats asks.
#pragma once

#include "support/json_section.h"

namespace kvscope {

// `config` is the whole of config.json. Throws an Error that names the method or setting that KVScope does not run.
void requireKnownQuantisation(const JsonSection& config);

// A short name for the library's list, such as "NF4" or "NVFP4". It is empty if the checkpoint is not quantised.
std::string quantisationNameOf(const JsonSection& config);

}  // namespace kvscope
