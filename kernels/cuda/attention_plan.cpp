#include "cuda/attention_plan.h"

#include <algorithm>
#include <array>
#include <cassert>

namespace kvscope::cuda {
namespace {

using gpu::divideRoundingUp;

// A step whose chunks add fewer tokens than this would leave its tiles mostly empty.
constexpr int leastTiledTokens = 8;

struct AttentionKernel {
    Kernel<gpu::SplitAttentionArguments> kernel;
    gpu::KernelId id;
    int blockRows;  // pairs of a token and a query head
    int headDim;    // that it computes, padding included
    int gain = 1;   // its arithmetic's speed against fp32
};

#define KVSCOPE_KERNEL(name) kernel::name, gpu::KernelId::name
constexpr std::array<AttentionKernel, 3> tileKernels{{{KVSCOPE_KERNEL(attendTile64), gpu::attentionTileRows, 64},
                                                      {KVSCOPE_KERNEL(attendTile128), gpu::attentionTileRows, 128},
                                                      {KVSCOPE_KERNEL(attendTile256), gpu::attentionTileRows, 256}}};
constexpr std::array<AttentionKernel, 3> tensorKernels{
    {{KVSCOPE_KERNEL(attendTensor64), gpu::tensorAttentionRows, 64, gpu::tensorCoreGain},
     {KVSCOPE_KERNEL(attendTensor128), gpu::tensorAttentionRows, 128, gpu::tensorCoreGain},
     {KVSCOPE_KERNEL(attendTensor256), gpu::tensorAttentionRows, 256, gpu::tensorCoreGain}}};
#undef KVSCOPE_KERNEL

AttentionKernel splitKernelFor(int headDim) {
    return {kernel::attendSplit, gpu::KernelId::attendSplit, gpu::attentionBlockHeads, headDim};
}

AttentionKernel tileKernelFor(int headDim, bool hasTensorCores) {
    const auto& kernels = hasTensorCores && headDim % 8 == 0 ? tensorKernels : tileKernels;
    return *std::ranges::lower_bound(kernels, headDim, {}, &AttentionKernel::headDim);
}

// A few blocks more would wait for a second wave, and double the time.
int blocksInOneWave(const GpuProperties& gpu, const AttentionKernel& kernel) {
    return gpu.multiprocessors * gpu::residentBlocks(kernel.id);
}

int mostSplitsFor(int pages) {
    return divideRoundingUp(pages, gpu::blockWarps);
}

int pagesSpannedBy(int slots) {
    return divideRoundingUp(slots, pageTokens) + 1;
}

// Splits never make more than one wave, so the parts stop growing with the context.
std::uint64_t mostParts(const GpuProperties& gpu, const WorkLimits& limits) {
    int waveRows = 0;
    for (const AttentionKernel& kernel : {splitKernelFor(limits.headDim), tileKernels[0], tensorKernels[0]}) {
        waveRows = std::max(waveRows, blocksInOneWave(gpu, kernel) * kernel.blockRows);
    }
    const auto rows = static_cast<std::uint64_t>(limits.tokens) * limits.heads;
    return std::min<std::uint64_t>(waveRows, rows * mostSplitsFor(pagesSpannedBy(limits.contextTokens)));
}

std::uint64_t partBytes(const GpuProperties& gpu, const WorkLimits& limits) {
    return mostParts(gpu, limits) * sizeof(gpu::AttentionPart);
}

std::uint64_t partValueBytes(const GpuProperties& gpu, const WorkLimits& limits) {
    return mostParts(gpu, limits) * limits.headDim * sizeof(float);
}

}  // namespace

Attention::Attention(Context& context, bool usesTensorCores, const WorkLimits& limits)
    : context_(context), usesTensorCores_(usesTensorCores), limits_(limits),
      parts_(context.allocate(partBytes(context.properties(), limits))),
      partValues_(context.allocate(partValueBytes(context.properties(), limits))) {}

std::uint64_t Attention::scratchBytes(const GpuProperties& gpu, const WorkLimits& limits) {
    return takenBytes(partBytes(gpu, limits)) + takenBytes(partValueBytes(gpu, limits));
}

void Attention::attend(const AttendArguments& arguments) {
    const LayerCache& cache = arguments.cache;
    const Step& step = arguments.step;
    const GpuProperties& properties = context_.properties();
    assert(cache.headDim <= limits_.headDim);
    const bool suitsTiles =
        cache.headDim <= tileKernels.back().headDim && arguments.distanceBias.queries.data == nullptr;
    const bool tiled = suitsTiles && step.tokenCount - step.sequenceCount >= leastTiledTokens;
    const AttentionKernel chosen =
        tiled ? tileKernelFor(cache.headDim, usesTensorCores_) : splitKernelFor(cache.headDim);
    const int groupHeads = arguments.heads / cache.kvHeads;
    const int slices = divideRoundingUp(cache.headDim, gpu::attentionSliceElements);
    const auto gridFor = [&](int tokens) {
        return tiled
                   ? Grid{tokens * groupHeads / chosen.blockRows + std::min(tokens, step.sequenceCount), cache.kvHeads}
                   : Grid{tokens, cache.kvHeads * divideRoundingUp(groupHeads, chosen.blockRows) * slices};
    };
    const auto blocksOf = [&](int tokens) { return std::int64_t{gridFor(tokens).x} * gridFor(tokens).y; };

    const int blockTokens = tiled ? divideRoundingUp(chosen.blockRows, groupHeads) : 0;
    const int window = cache.windowTokens > 0 ? std::min(cache.windowTokens, limits_.contextTokens) : INT32_MAX / 2;
    const int pages = pagesSpannedBy(std::min(window + blockTokens, limits_.contextTokens));
    const std::int64_t blockWork = std::int64_t{2} * chosen.blockRows * chosen.headDim * pages * pageTokens;
    int launchTokens = step.tokenCount;
    while (launchTokens > 1 && blocksOf(launchTokens) * blockWork > chosen.gain * mostLaunchWork(properties)) {
        launchTokens = divideRoundingUp(launchTokens, 2);
    }

    for (int firstToken = 0; firstToken < step.tokenCount; firstToken += launchTokens) {
        const int tokens = std::min(launchTokens, step.tokenCount - firstToken);
        Grid grid = gridFor(tokens);
        grid.z = std::clamp(static_cast<int>(blocksInOneWave(properties, chosen) / blocksOf(tokens)), 1,
                            std::min(mostSplitsFor(pages), limits_.splits));
        assert(grid.z == 1 || std::uint64_t{1} * tokens * arguments.heads * grid.z <= mostParts(properties, limits_));
        const gpu::SplitAttentionArguments split{arguments,
                                                 firstToken,
                                                 tokens,
                                                 grid.z,
                                                 tiled,
                                                 addressOf<gpu::AttentionPart>(parts_),
                                                 addressOf<float>(partValues_)};
        context_.launch(chosen.kernel, grid, split);
        if (grid.z > 1) {
            const int headBlocks = divideRoundingUp(cache.headDim, gpu::mergedBlockElements(grid.z));
            context_.launch(kernel::mergeSplits, {tokens, arguments.heads, headBlocks}, split);
        }
    }
}

}  // namespace kvscope::cuda
