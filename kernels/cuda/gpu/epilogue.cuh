// What follows a product: a soft cap, an activation, a gate or a residual sum, and the kernel that applies them to the
// products of many rows.
#pragma once

#include "rows.cuh"

namespace kvscope::gpu {

// Writes one element of the output. `resultOf(0)` gives its linear's result, and under a gate `resultOf(1)` gives the
// second linear's.
template <typename ResultOf>
__device__ void writeResult(KernelId kernel, const FusedProductArguments& arguments, int row, int column,
                            ResultOf resultOf) {
    const float result = resultOf(0);
    float& output = rowOf(arguments.product.output, row, arguments.outputStride)[column];
    switch (arguments.epilogue) {
    case Epilogue::Store: output = softCapped(result, arguments.product.softCap); break;
    case Epilogue::Activate: output = activate(arguments.activation, result); break;
    case Epilogue::Gate: output = activate(arguments.activation, result) * resultOf(1); break;
    case Epilogue::Add:
        output += result;
        if (!isFinite(output)) {
            ThreadFaults faults;
            faults.note(FaultKind::NonFinite, column);
            faults.report(kernel, arguments.step, row, arguments.operation, arguments.layer);
        }
    }
}

inline __device__ float biasOf(const Linear& linear, int row) {
    return linear.bias != nullptr ? linear.bias[row] : 0;
}

inline __device__ float rowScaleOf(const Linear& linear, int row) {
    return linear.rowScales != nullptr ? linear.rowScales[row] : 1;
}

// The splits are added in their order, so a result does not depend on which block finished first.
inline __device__ void finishProduct(const FinishProductArguments& arguments) {
    const FusedProductArguments& fused = arguments.fused;
    const int column = blockY() * blockThreads + threadInBlock();
    if (column >= fused.outputStride) {
        return;
    }
    writeResult(KernelId::finishProduct, fused, blockX(), column, [&](int linear) {
        const int sumColumn = linear * fused.outputStride + column;
        const float* first = rowOf(arguments.sums, blockX(), arguments.sumStride) + sumColumn;
        const std::int64_t splitStride = std::int64_t{fused.product.rows} * arguments.sumStride;
        const Linear* owner = fused.product.linears;
        int row = sumColumn;
        for (; row >= owner->weight.rows; ++owner) {
            row -= owner->weight.rows;
        }
        const float scale = rowScaleOf(*owner, row);
        const int scaledSplits = owner->adapter.down.rows > 0 ? 1 : 0;
        float sum = biasOf(*owner, row);
        forEachLoaded<8>(
            0, arguments.splits, 1, [&](int split) { return *rowOf(first, split, splitStride); },
            [&](int split, float part) { sum += split < scaledSplits ? part : part * scale; });
        return sum;
    });
}

}  // namespace kvscope::gpu
