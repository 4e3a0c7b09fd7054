#include "cuda/products.h"

#include "cuda/tiled_products.h"

#include <algorithm>
#include <cassert>

namespace kvscope::cuda {
namespace {

int outputsOf(const ProjectArguments& product) {
    int outputs = 0;
    for (const Linear& linear : product.linears) {
        outputs += linear.weight.rows;
    }
    return outputs;
}

int blocksOf(const gpu::FusedProductArguments& arguments) {
    if (arguments.epilogue == gpu::Epilogue::Gate) {
        return gpu::divideRoundingUp(arguments.product.linears[0].weight.rows, gpu::gateBlockRows);
    }
    int blocks = 0;
    for (const Linear& linear : arguments.product.linears) {
        blocks += gpu::divideRoundingUp(linear.weight.rows, gpu::matvecBlockRows);
    }
    return blocks;
}

// Whether every linear that is in use passes the test.
template <typename Test>
bool allLinears(const ProjectArguments& product, Test test) {
    return std::ranges::all_of(product.linears,
                               [&](const Linear& linear) { return linear.weight.rows == 0 || test(linear); });
}

bool isAlignedBfloat(const Linear& linear) {
    return linear.weight.type == WeightType::BF16 && gpu::hasAlignedRows(linear.weight);
}

bool suitsQuantisedMatvec(const gpu::FusedProductArguments& fused) {
    const ProjectArguments& product = fused.product;
    const bool mixesTypesInAWarp =
        fused.epilogue == gpu::Epilogue::Gate && product.linears[0].weight.type != product.linears[1].weight.type;
    return product.rows <= gpu::maxQuantisedMatvecRows && product.norm.bias == nullptr && !mixesTypesInAWarp &&
           gpu::isVectorAligned(product.input) && gpu::isVectorAligned(product.norm.scale) &&
           allLinears(product, [](const Linear& linear) { return gpu::isCommonQuantisation(linear.weight.type); });
}

gpu::TensorProductArguments tensorProductOf(const ProjectArguments& product, const std::uint16_t* input, float* sums) {
    gpu::TensorProductArguments tensor{
        .input = input, .rows = product.rows, .sums = sums, .sumStride = outputsOf(product)};
    std::ranges::transform(product.linears, tensor.weights, &Linear::weight);
    return tensor;
}

std::uint64_t activationBytes(const WorkLimits& limits) {
    return sizeof(float) * limits.tokens * limits.columns;
}

std::uint64_t sumBytes(const WorkLimits& limits) {
    return 2 * activationBytes(limits);
}

std::uint64_t lowRankBytes(const WorkLimits& limits) {
    return sizeof(float) * std::max(limits.tokens, gpu::maxMatvecRows * maxFusedLinears) * limits.adapterRank;
}

}  // namespace

Products::Products(Context& context, Cublas* cublas, FastKernels fast, const WorkLimits& limits)
    : context_(context), cublas_(cublas), fast_(fast), limits_(limits),
      stagedInput_(context.allocate(activationBytes(limits))), sums_(context.allocate(sumBytes(limits))),
      lowRank_(context.allocate(lowRankBytes(limits))) {}

std::uint64_t Products::scratchBytes(const WorkLimits& limits) {
    return takenBytes(activationBytes(limits)) + takenBytes(sumBytes(limits)) + takenBytes(lowRankBytes(limits));
}

void Products::project(const ProjectArguments& arguments) {
    run({.product = arguments, .outputStride = outputsOf(arguments)});
}

void Products::addProjection(const AddProjectionArguments& arguments) {
    const int rows = arguments.step.tokenCount;
    if (arguments.postNorm.scale != nullptr) {
        project({arguments.input, rows, {}, {arguments.linear}, arguments.scratch});
        context_.launch(kernel::addRows, {rows}, arguments);
        return;
    }
    run({.product = {arguments.input, rows, {}, {arguments.linear}, arguments.hidden},
         .outputStride = arguments.linear.weight.rows,
         .epilogue = gpu::Epilogue::Add,
         .step = arguments.step,
         .operation = arguments.operation,
         .layer = arguments.layer});
}

void Products::gate(const GateArguments& arguments) {
    run({.product = {arguments.input, arguments.rows, arguments.norm, {arguments.gate, arguments.up}, arguments.output},
         .outputStride = arguments.gate.weight.rows,
         .epilogue = arguments.up.weight.rows > 0 ? gpu::Epilogue::Gate : gpu::Epilogue::Activate,
         .activation = arguments.activation});
}

void Products::run(const gpu::FusedProductArguments& fused) {
    const ProjectArguments& product = fused.product;
    const bool plain = allLinears(product, [](const Linear& linear) { return !isQuantised(linear.weight.type); });
    const int mostRows = plain || !suitsTensorCores(product) ? gpu::maxMatvecRows : gpu::maxQuantisedMatvecRows;
    product.rows <= mostRows ? matvec(fused) : multiplyManyRows(fused);
}

bool Products::suitsTensorCores(const ProjectArguments& product) const {
    return fast_[TensorProducts] && allLinears(product, [](const Linear& linear) {
               return gpu::hasAlignedRows(linear.weight) && gpu::hasAlignedRows(linear.adapter.down);
           });
}

void Products::matvec(gpu::FusedProductArguments fused) {
    const ProjectArguments& product = fused.product;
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
        fused.lowRank = downs.output;
        fused.lowRankStride = ranks;
    }
    launchMatvec(fused);
}

void Products::launchMatvec(const gpu::FusedProductArguments& fused) {
    const int rows = fused.product.rows;
    auto chosen = rows == 1 ? kernel::matvec1 : rows <= 4 ? kernel::matvec4 : kernel::matvec8;
    if (fast_[QuantisedMatvec] && suitsQuantisedMatvec(fused)) {
        chosen = rows == 1 ? kernel::matvecQuantised1 : kernel::matvecQuantised4;
    } else if (rows == 1 && allLinears(fused.product, isAlignedBfloat)) {
        chosen = kernel::matvecBfloat;
    }
    context_.launch(chosen, {blocksOf(fused)}, fused);
}

void Products::multiplyManyRows(const gpu::FusedProductArguments& fused) {
    const ProjectArguments& product = fused.product;
    const int rows = product.rows;
    const int columns = product.linears[0].weight.columns;
    const int outputs = outputsOf(product);
    const bool onTensorCores = suitsTensorCores(product);
    // cuBLAS is for BF16 weights, which it needs no pass to convert, and for more than one tile of rows, where the wait
    // is no longer for memory. It stays out of graphs, where a call that it declines could spoil the whole capture.
    const bool triesCublas = onTensorCores && fast_[CublasProducts] && rows > gpu::tensorTileRows &&
                             !context_.isCapturing() && allLinears(product, isAlignedBfloat);
    const int splits = onTensorCores && !triesCublas ? splitsFor(product) : 1;
    const bool inPlace = fused.epilogue == gpu::Epilogue::Store && splits == 1;
    float* const sums = inPlace ? product.output : addressOf<float>(sums_);
    assert(sizeof(float) * rows * columns <= activationBytes(limits_));
    assert(inPlace || sizeof(float) * splits * rows * outputs <= sumBytes(limits_));

    const float* floats = product.input;
    auto* const bfloats = addressOf<std::uint16_t>(stagedInput_);
    if (onTensorCores) {
        context_.launch(kernel::stageRows, {rows}, {product.input, columns, product.norm, nullptr, bfloats});
        const gpu::TensorProductArguments tensor = tensorProductOf(product, bfloats, sums);
        if (!triesCublas || !multiplyWithCublas(tensor)) {
            multiplyOnTensorCores(context_, tensor, splits);
        }
    } else if (product.norm.scale != nullptr) {
        context_.launch(kernel::stageRows, {rows}, {floats, columns, product.norm, addressOf<float>(stagedInput_)});
        floats = addressOf<float>(stagedInput_);
    }

    float* linearSums = sums;
    for (const auto& [weight, bias, adapter, rowScales] : product.linears) {
        if (weight.rows > 0 && !onTensorCores) {
            multiplyInTiles(context_, {floats, rows, weight, linearSums, outputs});
        }
        if (const int rank = adapter.down.rows; rank > 0) {
            auto* const lowRank = addressOf<float>(lowRank_);
            assert(sizeof(float) * rows * rank <= lowRankBytes(limits_));
            onTensorCores ? multiplyOnTensorCores(context_, {bfloats, rows, {adapter.down}, lowRank, rank}, 1)
                          : multiplyInTiles(context_, {floats, rows, adapter.down, lowRank, rank});
            multiplyInTiles(context_, {lowRank, rows, adapter.up, linearSums, outputs, adapter.scale, true, rowScales});
        }
        linearSums += weight.rows;
    }

    if (!inPlace || product.softCap != 0 || !allLinears(product, [](const Linear& linear) {
            return linear.bias == nullptr && linear.rowScales == nullptr;
        })) {
        context_.launch(kernel::finishProduct, {rows, blocksFor(fused.outputStride)}, {fused, sums, outputs, splits});
    }
}

// A product with too few tiles to fill the chip is split along its columns, as far as the scratch memory allows.
int Products::splitsFor(const ProjectArguments& product) const {
    const gpu::TensorProductArguments tensor = tensorProductOf(product, nullptr, nullptr);
    const int tiles = outputTilesOf(tensor) * gpu::divideRoundingUp(product.rows, gpu::tensorTileRows);
    const int wave = context_.properties().multiprocessors * gpu::residentBlocks(gpu::KernelId::tensorProduct);
    const int stages = gpu::divideRoundingUp(tensor.weights[0].columns, gpu::tensorStageColumns);
    const std::uint64_t fitting = sumBytes(limits_) / (sizeof(float) * product.rows * tensor.sumStride);
    return std::max(
        static_cast<int>(std::min<std::uint64_t>(fitting, std::min({wave / tiles, stages, limits_.splits}))), 1);
}

// False if cuBLAS declined some part of the product.
bool Products::multiplyWithCublas(const gpu::TensorProductArguments& product) {
    const int columns = product.weights[0].columns;
    const std::int64_t fittingRows =
        gpu::tensorCoreGain * mostLaunchWork(context_.properties()) / product.rows / columns;
    float* sums = product.sums;
    for (const Matrix& weight : product.weights) {
        // Whole groups of 8 rows keep each call's output as aligned as the first, which cuBLAS's fastest kernels need.
        const auto callRows = static_cast<int>(std::clamp<std::int64_t>(fittingRows / 8 * 8, 1, INT32_MAX / 2));
        for (int firstRow = 0; firstRow < weight.rows; firstRow += callRows) {
            const void* rows = static_cast<const std::uint16_t*>(weight.data) + std::int64_t{firstRow} * columns;
            if (!cublas_->multiply({product.input, rows, product.rows, columns,
                                    std::min(callRows, weight.rows - firstRow), sums + firstRow, product.sumStride})) {
                return false;
            }
        }
        sums += weight.rows;
    }
    return true;
}

}  // namespace kvscope::cuda
