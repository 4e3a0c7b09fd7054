// The one forward pass, for every family and every device.
#pragma once

#include "layers/kv_cache.h"
#include "layers/layer_step.h"

namespace kvscope {

class ForwardPass {
public:
    // The pass runs `layers`, whose weights are `weights`. The device, spec, weights and cache must outlive it.
    ForwardPass(Device& device, const ModelSpec& spec, LayerRange layers, const Weights& weights, const KvCache& cache,
                const WorkLimits& limits);

    // Returns the device memory that a pass needs for its activations.
    static std::uint64_t activationBytes(const Device& device, const ModelSpec& spec, LayerRange layers,
                                         const WorkLimits& limits);

    // These two carry the residual stream, [tokens, hidden], from one device to the next.
    void readHidden(std::span<float> rows) { device_.download(std::as_writable_bytes(rows), work_.hidden); }
    void writeHidden(std::span<const float> rows) { device_.upload(work_.hidden, std::as_bytes(rows)); }

    // Runs this pass's layers, and leaves the last one's output for each of the step's tokens on the device.
    void runLayers(const Step& step, const StepProbe& probe);

    // Only the pass with the model's last layer may call the functions from here on. After runLayers, this one computes
    // the logits of each sequence's last token.
    void computeLastLogits(const Step& step);

    // Samples each sequence's next token. Call it after computeLastLogits.
    void sample(const Step& step);

    // Passes the logits of the step's first `tokens` tokens to `onRows`, a few rows at a time. Call it after runLayers.
    void readLogits(int tokens, const LogitsCallback& onRows);

    // Passes the logits that `sample` used to `onRows`.
    void readSampledLogits(int sequences, const LogitsCallback& onRows);

private:
    Device& device_;
    const ModelSpec& spec_;
    LayerRange layers_;
    const Weights& weights_;
    const KvCache& cache_;
    int logitRows_;
    std::vector<Buffer> buffers_;
    Workspace work_;
    float* logits_ = nullptr;  // [logitRows_, vocabulary]
};

}  // namespace kvscope
