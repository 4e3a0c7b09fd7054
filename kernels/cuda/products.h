// Chooses the kernels for the operations that multiply by weights.
//
// Up to 8 rows take one fused matrix-vector kernel, after one more if there are adapters. More rows are normed into
// scratch memory, multiplied by cuBLAS or by the tiled kernel, and finished in a pass over the result.
#pragma once

#include "cuda/cublas.h"

namespace kvscope::cuda {

class Products {
public:
    // `cublas` may be null. Both must outlive this.
    Products(Context& context, Cublas* cublas, const WorkLimits& limits);

    static std::uint64_t scratchBytes(const WorkLimits& limits, bool hasCublas);

    void project(const ProjectArguments& arguments);
    void addProjection(const AddProjectionArguments& arguments);
    void gate(const GateArguments& arguments);

private:
    void matvec(gpu::MatvecArguments arguments);
    void launchMatvec(const gpu::MatvecArguments& arguments);
    void multiplyInTiles(const gpu::MatmulArguments& product);
    bool multiplyWithCublas(const gpu::MatmulArguments& product);

    Context& context_;
    Cublas* cublas_;
    WorkLimits limits_;
    Buffer stagedInput_;  // [tokens, columns], as fp32 or bf16
    Buffer upResults_;    // [tokens, columns]
    Buffer lowRank_;      // [tokens, rank], or a matrix-vector kernel's rows of three ranks each
    Buffer weightPanel_;  // some rows of a matrix of another type, as bf16
};

}  // namespace kvscope::cuda
