// One layer's part in one step. Each kind of mixer and feed-forward block has one `run`, written against Device.
#pragma once

#include "layers/host_experts.h"
#include "layers/kv_cache.h"
#include "layers/step_probe.h"
#include "layers/workspace.h"
#include "model/weights.h"

#include <algorithm>

namespace kvscope {

struct LayerStep {
    // The arguments of a `combine` that copies `groups` groups of columns. A caller sets what else it is to do.
    CombineArguments copying(Columns input, Columns output, int groupColumns, int groups = 1) const;

    // The same with an RMS norm of each group, if `norm` has a scale or an epsilon.
    CombineArguments normalising(Columns input, Columns output, const Norm& norm, int groupColumns,
                                 int groups = 1) const;

    Norm unweightedNorm() const { return {.epsilon = std::max(model.normEpsilon, FLT_MIN)}; }

    // The arguments of a convolution with one of the parts of the layer's state. A caller sets the gates.
    ConvolveArguments convolving(const Convolution& convolution, int statePart, int channels, int taps, Columns input,
                                 Columns output) const;

    // Writes the linears' results side by side.
    void project(Columns input, const Norm& norm, std::initializer_list<Linear> linears, Columns output) const;

    // These two add a block's result to the residual stream, and check that the sum is finite.
    void addProjection(Operation operation, Columns input, const Linear& linear, const Norm& postNorm,
                       WorkingRows rows) const;
    void addResult(Operation operation, Columns result, const Norm& postNorm) const;

    Device& device;
    const Step& step;
    const ModelSpec& model;
    int layer;
    const KvCache& cache;
    const Workspace& work;
    const StepProbe& probe;
    HostExperts* hostExperts;  // set if this layer's experts are in RAM, and the device is a GPU
};

void run(const AttentionWeights& block, const LayerStep& at);
void run(const DeltaNetWeights& block, const LayerStep& at);
void run(const ShortConvolutionWeights& block, const LayerStep& at);
void run(const Mamba2Weights& block, const LayerStep& at);
void run(const BlendedAttentionWeights& block, const LayerStep& at);
void run(const DenseWeights& block, const LayerStep& at);
void run(const ExpertsWeights& block, const LayerStep& at);
void run(const BlendedExpertsWeights& block, const LayerStep& at);
void run(const LayerInputWeights& block, const LayerStep& at);
inline void run(const NoBlock& /*block*/, const LayerStep& /*at*/) {}

// Returns the result of the routed and the shared experts for `input`, in a buffer that it takes from `rows`.
Columns mixExperts(const ExpertsWeights& block, Columns input, WorkingRows& rows, const LayerStep& at);

}  // namespace kvscope
