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

// The same, except that a matrix which would be copied has no bytes, so it is quick and needs no room in RAM.
std::unique_ptr<TensorSource> openSafetensorsForSizes(const std::filesystem::path& folder, const std::stop_token& stop);

// What a folder's headers say about its weights once they are loaded.
struct SafetensorsSizes {
    std::uint64_t copiedBytes = 0;    // of the copies, which stay in RAM whatever device runs the model
    std::uint64_t replacedBytes = 0;  // of the stored tensors that those copies stand in for
    std::uint64_t expertBytes = 0;    // of the routed experts
    std::uint64_t tableBytes = 0;     // of the per-layer embeddings
    std::string scaledType;           // "FP8", "NVFP4" or "MXFP4", whichever is the smallest there; or empty
};

// Checks the files as openSafetensors does, but not whether there is room for the copies.
SafetensorsSizes measureSafetensors(const std::filesystem::path& folder);

}  // namespace kvscope
