// Checkpoints whose matrices are floats of 8 or 4 bits, with scales in tensors of their own: FP8, NVFP4 and MXFP4.
// The tensors' names, types and shapes show how each matrix is stored, so a checkpoint may mix all of them.
#pragma once

#include "model/safetensors_file.h"
#include "model/tensor_copies.h"

namespace kvscope {

// The stored tensors that make up the matrix called `name`. There are none unless it is of these types.
std::vector<std::string> scaledPartsOf(const StoredTensors& tensors, const std::string& name);

// For a matrix that has such parts. FP8 with a scale for each row, or for all of them, is read in place. The others are
// repacked into blocks, or widened to F16 if a row is not whole blocks. Throws an Error if a part is missing or unfit.
Tensor takeScaledFloats(const StoredTensors& tensors, const std::string& name, const Shape& shape,
                        TensorCopies& copies);

// The type of a stored tensor of codes, if it is one. F8_E4M3 stands for FP8 with any scales.
std::optional<WeightType> scaledTypeOf(const StoredTensors& tensors, const std::string& codes);

// The size of the copies that will be made of a stored tensor of codes, or 0 if it is read in place.
std::uint64_t scaledCopyBytesOf(const StoredTensors& tensors, const std::string& codes);

// Whether the tensor only says how another engine should round activations or its KV cache. KVScope rounds neither to
// fewer than 16 bits, which brings it closer to the model that was quantised.
bool scalesActivations(std::string_view storedName);

}  // namespace kvscope
