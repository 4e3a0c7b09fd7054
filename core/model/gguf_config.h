// Reads a GGUF file's metadata, which takes the place of config.json and generation_config.json.
#pragma once

#include "gguf/gguf_header.h"
#include "model/config.h"

namespace kvscope {

// `tensors` are those of all parts. RoPE's divisors are left to the caller, since they are in the tensors' data.
// Throws an Error that says why the model cannot be run.
ModelSpec readGgufSpec(const GgufHeader& header, const GgufTensors& tensors);

GenerationConfig readGgufGeneration(const GgufHeader& header);

}  // namespace kvscope
