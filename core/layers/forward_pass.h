// The one forward pass, for every family and every device.
#pragma once

#include "layers/kv_cache.h"
#include "layers/layer_step.h"

namespace kvscope {

class ForwardPass {
public:
    // It runs `layers`, and `weights` are theirs. All arguments must outlive it.
    ForwardPass(Device& device, const ModelSpec& spec, LayerRange layers, const Weights& weights, const KvCache& cache,
                const WorkLimits& limits);

    // The device memory that it takes for its activations.
    static std::uint64_t activationBytes(const Device& device, const ModelSpec& spec, LayerRange layers,
                                         const WorkLimits& limits);

    // The residual stream, [tokens, hidden], on its way from one device to the next.
    void readHidden(std::span<float> rows) { device_.download(std::as_writable_bytes(rows), work_.hidden); }
    void writeHidden(std::span<const float> rows) { device_.upload(work_.hidden, std::as_bytes(rows)); }

    // Leaves its last layer's output for each of the step's tokens on the device.
    void runLayers(const Step& step, const StepProbe& probe);

    // The rest is for the pass that has the model's last layer. After runLayers: the logits of each sequence's last
    // token.
    void computeLastLogits(const Step& step);

    // After computeLastLogits: draws each sequence's next token.
    void sample(const Step& step);

    // After runLayers: passes the logits of its first `tokens` tokens to `onRows`, a few rows at a time.
    void readLogits(int tokens, const LogitsCallback& onRows);

    // After sample: passes the logits that it drew from.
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
