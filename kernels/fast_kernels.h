// A GPU's fast kernels. An fp32 kernel can do the work of each, on a GPU where it gives wrong results.
#pragma once

#include <bitset>
#include <string>

namespace kvscope {

// Verdicts of the self-test store these numbers, but hold for one build only.
enum FastKernel { CublasProducts, TensorProducts, TensorAttention, QuantisedMatvec, FastKernelCount };

using FastKernels = std::bitset<FastKernelCount>;

// "cuBLAS and tensor-core attention"
inline std::string nameOf(FastKernels kernels) {
    constexpr const char* names[FastKernelCount] = {"cuBLAS", "tensor-core products", "tensor-core attention",
                                                    "quantised matrix-vector products"};
    std::string list;
    for (int kernel = 0; kernel < FastKernelCount; ++kernel) {
        if (kernels[kernel]) {
            kernels.reset(kernel);
            list.append(list.empty() ? "" : kernels.any() ? ", " : " and ").append(names[kernel]);
        }
    }
    return list;
}

}  // namespace kvscope
