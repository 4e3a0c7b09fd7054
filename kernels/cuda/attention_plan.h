// Chooses attention's kernels and grids. They follow from the limits and never from a position, so that one graph
// serves every position.
#pragma once

#include "cuda/context.h"

namespace kvscope::cuda {

class Attention {
public:
    // `context` must outlive this.
    Attention(Context& context, bool usesTensorCores, const WorkLimits& limits);

    static std::uint64_t scratchBytes(const GpuProperties& gpu, const WorkLimits& limits);

    void attend(const AttendArguments& arguments);

private:
    Context& context_;
    bool usesTensorCores_;
    WorkLimits limits_;
    Buffer parts_;
    Buffer partValues_;
};

}  // namespace kvscope::cuda
