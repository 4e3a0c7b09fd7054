// Reads a GGUF file's metadata, which takes the place of config.json and generation_config.json.
#pragma once

#include "gguf/gguf_header.h"
#include "model/config.h"

namespace kvscope {

// `tensors` holds the tensors of all parts. The caller reads RoPE's divisors, since they are tensor data. Throws an
// Error that says why the model cannot be run.
ModelSpec readGgufSpec(const GgufHeader& header, const GgufTensors& tensors);

GenerationConfig readGgufGeneration(const GgufHeader& header);

}  // namespace kvscope
