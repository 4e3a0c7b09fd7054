// Reads a GGUF file's metadata, which takes the place of config.json and generation_config.json.
#pragma once

#include "gguf/gguf_header.h"
#include "model/config.h"

namespace kvscope {

struct GgufSpec {
    ModelSpec model;           // RoPE's divisors are tensor data, so they are all 1 here in the layers that have any
    int predictionLayers = 0;  // the blocks after the model's last, which predict further tokens and are not run
};

// `tensors` holds the tensors of all parts. Throws an Error that says why the model cannot be run.
GgufSpec readGgufSpec(const GgufHeader& header, const GgufTensors& tensors);

GenerationConfig readGgufGeneration(const GgufHeader& header);

}  // namespace kvscope
