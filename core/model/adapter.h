// A PEFT LoRA adapter on top of a model's tensors.
#pragma once

#include "model/spec.h"
#include "model/tensor_source.h"

#include <filesystem>
#include <memory>

namespace kvscope {

// GGUF may store a norm or a bias differently from Transformers, so an adapter cannot replace those in a GGUF base.
enum class BaseFormat { Safetensors, Gguf };

// Returns the base's tensors with the adapter's low-rank updates. Tensors that the adapter saved whole replace the
// base's. Sets the spec's vocabulary to the size of the adapter's embedding tables.
std::unique_ptr<TensorSource> applyAdapter(const std::filesystem::path& folder, std::unique_ptr<TensorSource> base,
                                           BaseFormat format, ModelSpec& spec);

}  // namespace kvscope
