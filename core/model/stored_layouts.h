// Finds the tensors that a checkpoint holds in another arrangement: experts that are stacked into one tensor, and
// Inkling's padded head and its two lists of the loop's queries.
#pragma once

#include "model/safetensors_file.h"
#include "model/tensor_copies.h"

namespace kvscope {

// Where one projection of one expert lies in the tensor that stacks them all.
struct PlaceInStack {
    std::string stack;
    int expert = 0;
    int part = 0;  // of the projections that are fused in the stack
    int parts = 1;
    bool isTransposed = false;
    bool isInterleaved = false;  // the parts' rows take turns
};

std::optional<PlaceInStack> placeInStack(const StoredTensors& tensors, const std::string& name);

// The stored tensors from which the one called `name` is taken. There are none if it is stored as it is, or missing.
std::vector<std::string> storedPartsOf(const StoredTensors& tensors, const std::string& name);

// For a tensor that has stored parts. The result is a slice of the mapped file, unless its rows do not follow each
// other there. Throws an Error if the parts do not have the shapes that `shape` calls for.
Tensor takeFromParts(const StoredTensors& tensors, const std::string& name, const Shape& shape, TensorCopies& copies);

// Whether `name` is a stack of experts that is stored as [experts, inputs, outputs].
bool isTransposedStack(const StoredTensors& tensors, const std::string& name);

// Whether `name` is a stack of experts whose matrices are transposed or interleaved, and so have to be copied.
bool isStackToCopy(const StoredTensors& tensors, const std::string& name);

}  // namespace kvscope
