// The safetensors files of a Hugging Face folder, memory-mapped.
#pragma once

#include "model/tensor_source.h"

#include <filesystem>
#include <memory>
#include <stop_token>

namespace kvscope {

// Opens model.safetensors, or the folder's shards. A tensor that is not stored as the kernels read it is copied when it
// is first asked for, which `stop` cancels.
std::unique_ptr<TensorSource> openSafetensors(const std::filesystem::path& folder, const std::stop_token& stop = {});

}  // namespace kvscope
