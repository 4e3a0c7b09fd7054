// A model in a GGUF file, or in the several files of a split one.
#pragma once

#include "gguf/gguf_header.h"
#include "model/config.h"
#include "model/tensor_source.h"

#include <memory>

namespace kvscope {

struct GgufSummary {
    ModelSpec spec;  // enough for sizes, but not for running: it lacks whatever is in tensor data or later parts
    std::string weightType;  // "Q4_K_M"
};

// Reads only the header, which for a split model must be the first part's. Throws an Error that says why the model
// cannot be run.
GgufSummary summariseGguf(const GgufHeader& header);

struct GgufModel {
    ModelConfig config;
    std::unique_ptr<TensorSource> tensors;
};

// `file` may be any part of a split model.
GgufModel openGguf(const std::filesystem::path& file);

}  // namespace kvscope
