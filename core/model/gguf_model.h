// A model in a GGUF file, or in the several files of a split one.
#pragma once

#include "gguf/gguf_header.h"
#include "model/config.h"
#include "model/tensor_source.h"

#include <memory>

namespace kvscope {

struct GgufSummary {
    ModelSpec spec;          // good for sizes, not for running: it lacks what only data or later parts can tell
    std::string weightType;  // "Q4_K_M"
};

// From the header alone; for a split model, that of the first part. Throws an Error that says why the model cannot be
// run.
GgufSummary summariseGguf(const GgufHeader& header);

struct GgufModel {
    ModelConfig config;
    std::unique_ptr<TensorSource> tensors;
};

// `file` may be any part of a split model.
GgufModel openGguf(const std::filesystem::path& file);

}  // namespace kvscope
