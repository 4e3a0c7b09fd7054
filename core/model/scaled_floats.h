// Checkpoints whose matrices are floats of 8 or 4 bits, with scales in tensors of their own: FP8, NVFP4 and MXFP4.
// The tensors' names, types and shapes show how each matrix is stored, so a checkpoint may mix all of them.
#pragma once

#include "model/safetensors_file.h"
#include "model/tensor_copies.h"

namespace kvscope {

// The stored tensors that make up the matrix called `name`. There are none unless it is of these types.
std::vector<std::string> scaledPartsOf(const StoredTensors& tensors, const std::string& name);

// For a matrix that has such parts. FP8 with a scale for each row, or for all of them, is read in place. The others are
// repacked into blocks, or widened to F32 if a row is not whole blocks. Throws an Error if a part is missing or unfit.
Tensor takeScaledFloats(const StoredTensors& tensors, const std::string& name, const Shape& shape,
                        TensorCopies& copies);

// The size of the blocks into which a stored tensor will be repacked. It is 0 for a tensor that needs no blocks.
std::uint64_t scaledBlockBytesOf(const StoredTensors& tensors, const std::string& storedName);

// Whether the tensor only says how another engine should round activations or its KV cache. KVScope rounds neither to
// fewer than 16 bits, which brings it closer to the model that was quantised.
bool scalesActivations(std::string_view storedName);

}  // namespace kvscope
