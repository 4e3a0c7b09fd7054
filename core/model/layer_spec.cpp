#include "model/layer_spec.h"

#include <numeric>

namespace kvscope {
namespace {

std::int64_t historyFloats(int channels, int taps) {
    return std::int64_t{channels} * (taps - 1);
}

LayerMemory memoryOf(const AttentionSpec& spec) {
    return {spec.kvHeads, spec.headDim, spec.windowTokens, spec.sourceLayer};
}

LayerMemory memoryOf(const DeltaNetSpec& spec) {
    return {.stateFloats = {historyFloats(spec.channels(), spec.taps),
                            std::int64_t{spec.valueHeads} * spec.valueDim * spec.keyDim}};
}

LayerMemory memoryOf(const ShortConvolutionSpec& spec) {
    return {.stateFloats = {historyFloats(spec.channels, spec.taps)}};
}

LayerMemory memoryOf(const Mamba2Spec& spec) {
    return {.stateFloats = {historyFloats(spec.channels(), spec.taps),
                            std::int64_t{spec.heads} * spec.headDim * spec.stateDim}};
}

LayerMemory memoryOf(const BlendedAttentionSpec& spec) {
    const std::int64_t keyHistory = historyFloats(spec.kvHeads * spec.headDim, spec.taps);
    return {.kvHeads = spec.kvHeads,
            .headDim = spec.headDim,
            .windowTokens = spec.windowTokens,
            .stateFloats = {keyHistory, keyHistory, historyFloats(spec.hidden, spec.taps)}};
}

LayerMemory memoryOf(const NoBlock& /*spec*/) {
    return {};
}

}  // namespace

std::int64_t LayerMemory::stateBytes() const {
    return std::accumulate(stateFloats.begin(), stateFloats.end(), std::int64_t{0}) * std::int64_t{sizeof(float)};
}

std::int64_t LayerMemory::stateSlotBytes() const {
    return std::transform_reduce(stateFloats.begin(), stateFloats.end(), std::int64_t{0}, std::plus(), statePartBytes);
}

LayerMemory LayerSpec::memory() const {
    LayerMemory memory = std::visit([](const auto& kind) { return memoryOf(kind); }, mixer);
    if (const auto* blended = std::get_if<BlendedExpertsSpec>(&feedForward)) {
        memory.stateFloats.push_back(historyFloats(blended->hidden, blended->taps));
    }
    return memory;
}

const ExpertsSpec* LayerSpec::experts() const {
    const auto* blended = std::get_if<BlendedExpertsSpec>(&feedForward);
    return blended != nullptr ? &blended->experts : std::get_if<ExpertsSpec>(&feedForward);
}

}  // namespace kvscope
