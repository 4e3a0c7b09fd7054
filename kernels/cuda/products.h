// Chooses the kernels for the operations that multiply by weights.
//
// A few rows take one fused matrix-vector kernel, after one more if there are adapters. More rows are normed into
// scratch memory, multiplied on tensor cores, by cuBLAS or in fp32 tiles, and finished in a pass over the result.
#pragma once

#include "cuda/cublas.h"

namespace kvscope::cuda {

class Products {
public:
    // `context` and `cublas` must outlive this. `cublas` may be null unless it is among the `fast` kernels to use.
    Products(Context& context, Cublas* cublas, FastKernels fast, const WorkLimits& limits);

    static std::uint64_t scratchBytes(const WorkLimits& limits);

    void project(const ProjectArguments& arguments);
    void addProjection(const AddProjectionArguments& arguments);
    void gate(const GateArguments& arguments);

private:
    void run(const gpu::FusedProductArguments& fused);
    bool suitsTensorCores(const ProjectArguments& product) const;

    void matvec(gpu::FusedProductArguments fused);
    void launchMatvec(const gpu::FusedProductArguments& fused);

    void multiplyManyRows(const gpu::FusedProductArguments& fused);
    int splitsFor(const ProjectArguments& product) const;
    bool multiplyWithCublas(const gpu::TensorProductArguments& product);

    Context& context_;
    Cublas* cublas_;
    FastKernels fast_;
    WorkLimits limits_;
    Buffer stagedInput_;  // [tokens, columns], as fp32 or bf16
    Buffer sums_;         // [tokens, 2 * columns] for a gate, or the splits of a smaller product
    Buffer lowRank_;      // [tokens, rank], or a matrix-vector kernel's rows of three ranks each
};

}  // namespace kvscope::cuda
