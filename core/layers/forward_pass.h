// The one forward pass, for every family and every device.
#pragma once

#include "layers/layer_step.h"

namespace kvscope {

class ForwardPass {
public:
    // The pass runs `layers`, whose weights are `weights`. It needs `hostExperts` if some of those are in RAM. The
    // device, spec, weights, cache and `hostExperts` must outlive it.
    ForwardPass(Device& device, const ModelSpec& spec, LayerRange layers, const Weights& weights, const KvCache& cache,
                const WorkLimits& limits, HostExperts* hostExperts);

    // Returns the device memory that a pass needs for its activations.
    static std::uint64_t activationBytes(const Device& device, const ModelSpec& spec, LayerRange layers,
                                         const WorkLimits& limits);

    // These two take the residual stream, and whatever is carried beside it, from one device to the next.
    void readStream(int tokens, std::vector<float>& stream);
    void writeStream(std::span<const float> stream);

    // Runs this pass's layers, and leaves the last one's output for each of the step's tokens on the device.
    void runLayers(const Step& step, const StepProbe& probe);

    // Only the pass with the model's last layer may call the functions from here on.

    // Runs the layers, and leaves the output of only each sequence's last token. `lastTokens` is the step with just
    // those. The model's last blocks skip the other tokens if they remember nothing of them.
    void runLayersForLastTokens(const Step& step, const Step& lastTokens, const StepProbe& probe);

    // Computes the logits after runLayersForLastTokens.
    void computeLastLogits(const Step& step);

    // Samples each sequence's next token. Call it after computeLastLogits.
    void sample(const Step& step);

    // Passes the logits of the step's first `tokens` tokens to `onRows`, a few rows at a time. Call it after runLayers.
    void readLogits(int tokens, const LogitsCallback& onRows);

    // Does the same for layers' outputs from elsewhere, [rows, hidden], which are at most a step's worth.
    void readLogitsOf(std::span<const float> outputs, const LogitsCallback& onRows);

    // Passes the logits that `sample` used to `onRows`.
    void readSampledLogits(int sequences, const LogitsCallback& onRows);

private:
    void embed(const Step& step);

    // Block 2i is the mixer of layer i, and block 2i + 1 is the rest of that layer.
    void runBlocks(const Step& step, int first, int end, const Workspace& work, const StepProbe& probe);
    void projectLogits(const float* outputs, int rows);

    Device& device_;
    const ModelSpec& spec_;
    LayerRange layers_;
    const Weights& weights_;
    const KvCache& cache_;
    HostExperts* hostExperts_;
    int logitRows_;
    int firstForgetfulBlock_;
    std::vector<Buffer> buffers_;
    Workspace work_;
    Workspace lastWork_;       // with a row for each sequence, and the same working memory
    float* logits_ = nullptr;  // [logitRows_, vocabulary]
};

}  // namespace kvscope
