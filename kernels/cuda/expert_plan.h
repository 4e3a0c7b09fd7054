// Chooses the kernels that run a layer's experts. Their grids follow from the number of tokens and never from the
// routes, which stay on the GPU, so that one graph serves every token.
//
// A few tokens take a matrix-vector product for each route. More are grouped by expert, so that a tile of them shares
// one reading of the expert's weights.
#pragma once

#include "cuda/context.h"

namespace kvscope::cuda {

class Experts {
public:
    // `context` must outlive this. If the limits have no experts, it takes no memory.
    Experts(Context& context, FastKernels fast, const WorkLimits& limits);

    static std::uint64_t scratchBytes(const WorkLimits& limits);

    void run(const ExpertsArguments& arguments);

private:
    void multiplyEachRoute(const gpu::ExpertMatvecArguments& product);
    void multiplyInGroups(gpu::GroupedRoutesArguments grouped, bool isDown);

    Context& context_;
    FastKernels fast_;
    WorkLimits limits_;
    Buffer stagedRows_;  // [routes, columns] and then [routes, width], as fp32 or bf16
    Buffer sums_;        // [routes, 2 * width] and then [routes, columns]
    Buffer places_;      // [routes]
    Buffer tiles_;
};

}  // namespace kvscope::cuda
