#include "cuda/products.h"

#include <algorithm>
#include <cassert>

namespace kvscope::cuda {
namespace {

constexpr std::int64_t maxPanelBytes = std::int64_t{32} << 20;
constexpr int maxPanelRows = 4096;
constexpr int tensorCoreGain = 4;  // the weakest that take bf16 do 256 multiply-adds a cycle, against 64

int outputsOf(const ProjectArguments& product) {
    int outputs = 0;
    for (const Linear& linear : product.linears) {
        outputs += linear.weight.rows;
    }
    return outputs;
}

int blocksOf(const gpu::MatvecArguments& arguments) {
    if (arguments.epilogue == gpu::Epilogue::Gate) {
        return gpu::divideRoundingUp(arguments.product.linears[0].weight.rows, gpu::gateBlockRows);
    }
    int blocks = 0;
    for (const Linear& linear : arguments.product.linears) {
        blocks += gpu::divideRoundingUp(linear.weight.rows, gpu::matvecBlockRows);
    }
    return blocks;
}

// The size of the fewest equal shares of `count` that have at most `most` each, or else 1.
int evenShare(int count, std::int64_t most) {
    return gpu::divideRoundingUp(
        count, gpu::divideRoundingUp(count, static_cast<int>(std::clamp<std::int64_t>(most, 1, count))));
}

std::uint64_t activationBytes(const WorkLimits& limits) {
    return sizeof(float) * limits.tokens * limits.columns;
}

std::uint64_t lowRankBytes(const WorkLimits& limits) {
    return sizeof(float) * std::max(limits.tokens, gpu::maxMatvecRows * maxFusedLinears) * limits.adapterRank;
}

std::int64_t panelBytes(const WorkLimits& limits) {
    const std::int64_t rowBytes = weightBytes(WeightType::BF16, limits.columns);
    return std::max(rowBytes, std::min(maxPanelRows * rowBytes, maxPanelBytes));
}

}  // namespace

Products::Products(Context& context, Cublas* cublas, const WorkLimits& limits)
    : context_(context), cublas_(cublas), limits_(limits), stagedInput_(context.allocate(activationBytes(limits))),
      upResults_(context.allocate(activationBytes(limits))), lowRank_(context.allocate(lowRankBytes(limits))),
      weightPanel_(cublas != nullptr ? context.allocate(panelBytes(limits)) : nullptr) {}

std::uint64_t Products::scratchBytes(const WorkLimits& limits, bool hasCublas) {
    return 2 * takenBytes(activationBytes(limits)) + takenBytes(lowRankBytes(limits)) +
           (hasCublas ? takenBytes(panelBytes(limits)) : 0);
}

void Products::project(const ProjectArguments& arguments) {
    const int outputs = outputsOf(arguments);
    const int rows = arguments.rows;
    if (rows <= gpu::maxMatvecRows) {
        matvec({.product = arguments, .outputStride = outputs});
        return;
    }

    // cuBLAS stays out of graphs, so that decoding keeps fp32 activations at every batch size.
    bool useCublas = cublas_ != nullptr && !context_.isCapturing();
    const int columns = arguments.linears[0].weight.columns;
    const float* input = arguments.input;
    assert(sizeof(float) * rows * columns <= activationBytes(limits_));
    const auto stage = [&] {
        if (useCublas) {
            context_.launch(kernel::stageRows, {rows},
                            {input, columns, arguments.norm, nullptr, addressOf<std::uint16_t>(stagedInput_)});
        } else if (arguments.norm.scale != nullptr) {
            context_.launch(kernel::stageRows, {rows},
                            {input, columns, arguments.norm, addressOf<float>(stagedInput_)});
            input = addressOf<float>(stagedInput_);
        }
    };
    stage();
    const auto multiply = [&](const Matrix& weight, float* output, int outputStride) {
        if (useCublas && !multiplyWithCublas({input, rows, weight, output, outputStride})) {
            useCublas = false;
            stage();
        }
        if (!useCublas) {
            multiplyInTiles({input, rows, weight, output, outputStride});
        }
    };

    float* output = arguments.output;
    for (const auto& [weight, bias, adapter] : arguments.linears) {
        if (weight.rows == 0) {
            continue;
        }
        multiply(weight, output, outputs);
        if (const int rank = adapter.down.rows; rank > 0) {
            assert(sizeof(float) * rows * rank <= lowRankBytes(limits_));
            multiply(adapter.down, addressOf<float>(lowRank_), rank);
            multiplyInTiles({addressOf<float>(lowRank_), rows, adapter.up, output, outputs, adapter.scale, true});
        }
        if (bias != nullptr || arguments.softCap != 0) {
            context_.launch(kernel::finishProduct, {blocksFor(weight.rows), rows},
                            {output, outputs, weight.rows, bias, arguments.softCap});
        }
        output += weight.rows;
    }
}

void Products::addProjection(const AddProjectionArguments& arguments) {
    const int rows = arguments.step.tokenCount;
    if (rows <= gpu::maxMatvecRows && arguments.postNorm.scale == nullptr) {
        matvec({.product = {arguments.input, rows, {}, {arguments.linear}, arguments.hidden},
                .outputStride = arguments.linear.weight.rows,
                .epilogue = gpu::Epilogue::Add,
                .step = arguments.step,
                .operation = arguments.operation,
                .layer = arguments.layer});
        return;
    }
    project({arguments.input, rows, {}, {arguments.linear}, arguments.scratch});
    context_.launch(kernel::addRows, {rows}, arguments);
}

void Products::gate(const GateArguments& arguments) {
    const int rows = arguments.rows;
    const int outputs = arguments.gate.weight.rows;
    const bool gated = arguments.up.weight.rows > 0;
    if (rows <= gpu::maxMatvecRows) {
        matvec({.product = {arguments.input, rows, arguments.norm, {arguments.gate, arguments.up}, arguments.output},
                .outputStride = outputs,
                .epilogue = gated ? gpu::Epilogue::Gate : gpu::Epilogue::Activate,
                .activation = arguments.activation});
        return;
    }
    project({arguments.input, rows, arguments.norm, {arguments.gate}, arguments.output});
    float* up = gated ? addressOf<float>(upResults_) : nullptr;
    if (gated) {
        assert(sizeof(float) * rows * outputs <= activationBytes(limits_));  // they are the next matrix's columns
        project({arguments.input, rows, arguments.norm, {arguments.up}, up});
    }
    context_.launch(kernel::applyGate, {blocksFor(outputs), rows},
                    {arguments.output, up, outputs, arguments.activation});
}

void Products::matvec(gpu::MatvecArguments arguments) {
    const ProjectArguments& product = arguments.product;
    ProjectArguments downs{product.input, product.rows, product.norm, {}, addressOf<float>(lowRank_)};
    Linear* next = downs.linears;
    for (const Linear& linear : product.linears) {
        if (linear.adapter.down.rows > 0) {
            *next++ = {linear.adapter.down};
        }
    }
    if (const int ranks = outputsOf(downs); ranks > 0) {
        assert(sizeof(float) * product.rows * ranks <= lowRankBytes(limits_));
        launchMatvec({.product = downs, .outputStride = ranks});
        arguments.lowRank = downs.output;
        arguments.lowRankStride = ranks;
    }
    launchMatvec(arguments);
}

void Products::launchMatvec(const gpu::MatvecArguments& arguments) {
    const int rows = arguments.product.rows;
    const bool allBfloat = std::ranges::all_of(arguments.product.linears, [](const Linear& linear) {
        return linear.weight.rows == 0 ||
               (linear.weight.type == WeightType::BF16 && gpu::hasAlignedRows(linear.weight));
    });
    const auto single = allBfloat ? kernel::matvecBfloat : kernel::matvec1;
    const auto narrowest = rows == 1 ? single : rows <= 4 ? kernel::matvec4 : kernel::matvec8;
    context_.launch(narrowest, {blocksOf(arguments)}, arguments);
}

void Products::multiplyInTiles(const gpu::MatmulArguments& product) {
    constexpr int tile = gpu::matmulTile;
    const int columns = product.weight.columns;
    const int outputTiles = gpu::divideRoundingUp(product.weight.rows, tile);
    const int rowTiles = gpu::divideRoundingUp(product.rows, tile);
    const std::int64_t mostTiles = mostLaunchWork(context_.properties()) / (std::int64_t{tile} * tile * columns);
    const int down = evenShare(rowTiles, mostTiles);
    const int across = evenShare(outputTiles, mostTiles / down);
    for (int rowTile = 0; rowTile < rowTiles; rowTile += down) {
        gpu::MatmulArguments part = product;
        part.input += std::int64_t{rowTile} * tile * columns;
        part.output += std::int64_t{rowTile} * tile * product.outputStride;
        part.rows -= rowTile * tile;
        for (int outputTile = 0; outputTile < outputTiles; outputTile += across) {
            part.firstOutput = outputTile * tile;
            context_.launch(kernel::matmul,
                            {std::min(across, outputTiles - outputTile), std::min(down, rowTiles - rowTile)}, part);
        }
    }
}

// The input is the one that has been staged as bf16.
bool Products::multiplyWithCublas(const gpu::MatmulArguments& product) {
    const Matrix& weight = product.weight;
    const bool converts = weight.type != WeightType::BF16;
    const std::int64_t rowBytes = weightBytes(WeightType::BF16, weight.columns);
    std::int64_t fittingRows = tensorCoreGain * mostLaunchWork(context_.properties()) / product.rows / weight.columns;
    if (converts) {
        fittingRows = std::min(fittingRows, panelBytes(limits_) / rowBytes);
    }
    // Whole groups of 8 rows keep each panel's output as aligned as the first, which cuBLAS's fastest kernels need.
    const auto panelRows = static_cast<int>(std::clamp<std::int64_t>(fittingRows / 8 * 8, 1, weight.rows));
    auto* panel = addressOf<std::uint16_t>(weightPanel_);
    for (int firstRow = 0; firstRow < weight.rows; firstRow += panelRows) {
        const int outputs = std::min(panelRows, weight.rows - firstRow);
        const void* bfloats = panel;
        if (converts) {
            const int count = outputs * weight.columns;
            context_.launch(kernel::convertWeights, {gpu::divideRoundingUp(count, gpu::convertedBlockWeights)},
                            {weight, std::int64_t{firstRow} * weight.columns, count, panel});
        } else {
            bfloats = static_cast<const std::byte*>(weight.data) + firstRow * rowBytes;
        }
        if (!cublas_->multiply({stagedInput_.get(), bfloats, product.rows, weight.columns, outputs,
                                product.output + firstRow, product.outputStride})) {
            return false;
        }
    }
    return true;
}

}  // namespace kvscope::cuda
