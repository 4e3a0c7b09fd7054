// Checkpoints that bitsandbytes has quantised to 4 bits.
#pragma once

#include "model/safetensors_file.h"
#include "model/tensor_copies.h"

namespace kvscope {

// A quantised checkpoint may still keep any of its weights in 16 bits, so this is asked for each weight.
bool isPacked4Bit(const StoredTensors& tensors, const std::string& name);

// Returns the size of a 4-bit weight's repacked or widened copy.
std::uint64_t repackedBytesOf(const StoredTensors& tensors, const std::string& name);

// Repacks the weight as NF4 or FP4 blocks, or widens it to F32 if its rows or scales do not line up with those blocks.
Tensor repack4Bit(const StoredTensors& tensors, const std::string& name, const Shape& shape, TensorCopies& copies);

}  // namespace kvscope
