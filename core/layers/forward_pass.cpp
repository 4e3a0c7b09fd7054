#include "layers/forward_pass.h"

#include <array>
#include <numbers>

namespace kvscope {
namespace {

int logitRowsFor(const WorkLimits& limits) {
    return std::max(limits.sequences, std::min(limits.tokens, 6));
}

// From this block on, none keeps anything of a token: no keys, no state and no record of its experts.
int firstForgetfulBlockOf(const ModelSpec& spec, LayerRange layers) {
    int first = layers.end;
    for (; first > layers.first; --first) {
        const LayerSpec& layer = spec.layers[first - 1];
        if (layer.memory().ownsPages() || !layer.memory().stateFloats.empty() || layer.experts() != nullptr) {
            return 2 * first - (std::holds_alternative<DenseSpec>(layer.feedForward) ? 1 : 0);
        }
    }
    return 2 * first;
}

enum ActivationBuffer { Hidden, Carried, Output, Working, LastHidden, LastCarried, Logits, ActivationBufferCount };

std::array<std::uint64_t, ActivationBufferCount> activationFloats(const ModelSpec& spec, LayerRange layers,
                                                                  const WorkLimits& limits) {
    const std::uint64_t tokens = limits.tokens;
    const bool isLast = layers.end == std::ssize(spec.layers);
    const std::uint64_t lastTokens = isLast ? limits.sequences : 0;
    const BlockWidths widths = blockWidthsOf(spec);
    return {tokens * spec.hidden,
            tokens * widths.carried,
            spec.blockLayers > 0 ? tokens * spec.hidden : 0,
            tokens * widths.working,
            lastTokens * spec.hidden,
            lastTokens * widths.carried,
            isLast ? static_cast<std::uint64_t>(logitRowsFor(limits)) * spec.vocabulary : 0};
}

}  // namespace

ForwardPass::ForwardPass(Device& device, const ModelSpec& spec, LayerRange layers, const Weights& weights,
                         const KvCache& cache, const WorkLimits& limits, HostExperts* hostExperts)
    : device_(device), spec_(spec), layers_(layers), weights_(weights), cache_(cache), hostExperts_(hostExperts),
      logitRows_(logitRowsFor(limits)), firstForgetfulBlock_(firstForgetfulBlockOf(spec, layers)) {
    for (const std::uint64_t floats : activationFloats(spec, layers, limits)) {
        buffers_.push_back(floats > 0 ? device.allocate(floats * sizeof(float)) : nullptr);
    }
    const auto address = [this](ActivationBuffer buffer) { return addressOf<float>(buffers_[buffer]); };
    const BlockWidths widths = blockWidthsOf(spec);
    work_ = {.hidden = {address(Hidden), spec.hidden},
             .carried = {address(Carried), widths.carried},
             .output = {address(spec.blockLayers > 0 ? Output : Hidden), spec.hidden},
             .working = {address(Working), limits.tokens, widths.working}};
    lastWork_ = work_;
    lastWork_.hidden.data = lastWork_.output.data = address(LastHidden);
    lastWork_.carried.data = address(LastCarried);
    logits_ = address(Logits);
    if (widths.carried > 0) {  // blocks that are not finished yet cross to the next device too
        device.zero(work_.carried.data, sizeof(float) * limits.tokens * widths.carried);
    }
}

std::uint64_t ForwardPass::activationBytes(const Device& device, const ModelSpec& spec, LayerRange layers,
                                           const WorkLimits& limits) {
    std::uint64_t bytes = 0;
    for (const std::uint64_t floats : activationFloats(spec, layers, limits)) {
        bytes += floats > 0 ? device.takenBytes(floats * sizeof(float)) : 0;
    }
    return bytes;
}

void ForwardPass::readStream(int tokens, std::vector<float>& stream) {
    const std::size_t hiddenFloats = static_cast<std::size_t>(tokens) * spec_.hidden;
    stream.resize(hiddenFloats + static_cast<std::size_t>(tokens) * work_.carried.stride);
    device_.download(std::as_writable_bytes(std::span(stream).first(hiddenFloats)), work_.hidden.data);
    if (work_.carried.stride > 0) {
        device_.download(std::as_writable_bytes(std::span(stream).subspan(hiddenFloats)), work_.carried.data);
    }
}

void ForwardPass::writeStream(std::span<const float> stream) {
    const std::size_t hiddenFloats = stream.size() / (spec_.hidden + work_.carried.stride) * spec_.hidden;
    device_.upload(work_.hidden.data, std::as_bytes(stream.first(hiddenFloats)));
    if (work_.carried.stride > 0) {
        device_.upload(work_.carried.data, std::as_bytes(stream.subspan(hiddenFloats)));
    }
}

void ForwardPass::embed(const Step& step) {
    const StepProbe none;
    const LayerStep at{device_, step, spec_, noValue, cache_, work_, none, nullptr};
    device_.embed({step, weights_.embedding, spec_.embeddingScale, work_.hidden.data, weights_.positions,
                   weights_.embeddingAdapter});
    if (spec_.embeddingNorm) {
        device_.combine(at.normalising(work_.hidden, work_.hidden, weights_.embeddingNorm, spec_.hidden));
    }
    if (const int width = spec_.layerInputWidth; width > 0) {
        const Columns lookedUp = WorkingRows(work_.working).take(work_.carried.stride);
        device_.embed({step, weights_.layerInputTable, std::sqrt(static_cast<float>(width)), lookedUp.data});
        at.project(work_.hidden, {}, {weights_.layerInputProjection}, work_.carried);
        CombineArguments sum =
            at.normalising(work_.carried, work_.carried, weights_.layerInputNorm, width, step.layerCount);
        sum.normConstant *= static_cast<float>(spec_.hidden);  // in place of dividing its input by sqrt(hidden)
        sum.addend = lookedUp;
        sum.scale = 1 / std::numbers::sqrt2_v<float>;
        device_.combine(sum);
    }
}

void ForwardPass::runBlocks(const Step& step, int first, int end, const Workspace& work, const StepProbe& probe) {
    for (int next = first; next < end; ++next) {
        const int index = next / 2;
        const LayerWeights& layer = weights_.layers[index - layers_.first];
        HostExperts* host = layers_.keepsExpertsOnHost(spec_, index) ? hostExperts_ : nullptr;
        const LayerStep at{device_, step, spec_, index, cache_, work, probe, host};
        if (next % 2 == 0) {
            if (probe.beforeLayer) {
                probe.beforeLayer(device_, index, work.hidden.data);
            }
            std::visit([&](const auto& mixer) { run(mixer, at); }, layer.mixer);
            continue;
        }
        std::visit([&](const auto& block) { run(block, at); }, layer.feedForward);
        if (spec_.layerInputWidth > 0) {
            run(layer.layerInput, at);
        }
        if (layer.outputScale != 1) {
            CombineArguments scaling = at.copying(work.hidden, work.hidden, spec_.hidden);
            scaling.scale = layer.outputScale;
            device_.combine(scaling);
        }
        if (probe.afterLayer) {
            probe.afterLayer(device_, index, work.output.data);
        }
    }
}

void ForwardPass::runLayers(const Step& step, const StepProbe& probe) {
    if (layers_.first == 0) {
        embed(step);
    }
    runBlocks(step, 2 * layers_.first, 2 * layers_.end, work_, probe);
}

void ForwardPass::runLayersForLastTokens(const Step& step, const Step& lastTokens, const StepProbe& probe) {
    if (step.tokenCount == step.sequenceCount) {
        runLayers(step, probe);
        return;
    }
    const int end = 2 * layers_.end;
    const int narrowed = probe.looksInside() ? end : firstForgetfulBlock_;
    if (layers_.first == 0) {
        embed(step);
    }
    runBlocks(step, 2 * layers_.first, narrowed, work_, probe);
    device_.selectLast({step, work_.output.data, spec_.hidden, lastWork_.hidden.data});
    if (narrowed < end && work_.carried.stride > 0) {
        device_.selectLast({step, work_.carried.data, work_.carried.stride, lastWork_.carried.data});
    }
    runBlocks(lastTokens, narrowed, end, lastWork_, probe);
}

void ForwardPass::projectLogits(const float* outputs, int rows) {
    device_.project({outputs, rows, weights_.finalNorm, {weights_.head}, logits_, spec_.logitSoftCap});
}

void ForwardPass::computeLastLogits(const Step& step) {
    projectLogits((step.tokenCount == step.sequenceCount ? work_ : lastWork_).output.data, step.sequenceCount);
}

void ForwardPass::sample(const Step& step) {
    device_.sample({step, logits_, spec_.vocabulary});
}

void ForwardPass::readLogits(int tokens, const LogitsCallback& onRows) {
    for (int first = 0; first < tokens; first += logitRows_) {
        const int count = std::min(logitRows_, tokens - first);
        projectLogits(work_.output.of(first), count);
        readSampledLogits(count, onRows);
    }
}

void ForwardPass::readLogitsOf(std::span<const float> outputs, const LogitsCallback& onRows) {
    device_.upload(work_.output.data, std::as_bytes(outputs));
    readLogits(static_cast<int>(outputs.size()) / spec_.hidden, onRows);
}

void ForwardPass::readSampledLogits(int sequences, const LogitsCallback& onRows) {
    std::vector<float> rows(static_cast<std::size_t>(sequences) * spec_.vocabulary);
    device_.download(std::as_writable_bytes(std::span(rows)), logits_);
    onRows(rows);
}

}  // namespace kvscope
