// The mixers and feed-forward blocks that layers are made of. Each kind has one `run`, written against Device.
#pragma once

#include "layers/step_probe.h"
#include "model/weights.h"

namespace kvscope {

// The device's buffers for one step, which every block uses in turn.
struct Workspace {
    float* hidden = nullptr;     // [tokens, hidden]: the residual stream
    float* scratch = nullptr;    // [tokens, hidden]
    float* projected = nullptr;  // [tokens, BlockWidths::projected]
    float* mixed = nullptr;      // [tokens, BlockWidths::mixed]
    float* inner = nullptr;      // [tokens, BlockWidths::inner]
};

// The largest sizes that any of a model's blocks needs.
struct BlockWidths {
    int projected = 0;
    int mixed = 0;
    int inner = 0;
    int heads = 0;
    int headDim = 0;
};

BlockWidths blockWidthsOf(const ModelSpec& spec);

// One layer's part in one step. Each `run` adds its block's result to the residual stream.
struct LayerStep {
    void run(const AttentionWeights& block) const;
    void run(const DenseWeights& block) const;

    Device& device;
    const Step& step;
    const LayerCache& cache;
    const Workspace& work;
    const StepProbe& probe;
};

}  // namespace kvscope
