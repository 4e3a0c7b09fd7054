// Launches the two products of many rows, in parts that are each short enough for one launch.
#pragma once

#include "cuda/context.h"

namespace kvscope::cuda {

int outputTilesOf(const gpu::TensorProductArguments& product);

void multiplyInTiles(Context& context, const gpu::MatmulArguments& product);
void multiplyOnTensorCores(Context& context, gpu::TensorProductArguments product, int splits);

}  // namespace kvscope::cuda
