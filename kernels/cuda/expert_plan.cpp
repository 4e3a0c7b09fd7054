#include "cuda/expert_plan.h"

#include "cuda/tiled_products.h"

#include <algorithm>
#include <array>
#include <cassert>

namespace kvscope::cuda {
namespace {

// Each expert with any routes may leave its last tile partly empty.
int mostTilesFor(int routes, int experts) {
    return routes / gpu::tensorTileRows + std::min(routes, experts);
}

// Of the buffers in Experts, in their order.
std::array<std::uint64_t, 4> expertBufferSizes(const WorkLimits& limits) {
    const int routes = limits.experts > 0 ? limits.tokens * limits.routesPerToken : 0;
    return {sizeof(float) * routes * std::max(limits.expertColumns, limits.expertWidth),
            sizeof(float) * routes * std::max(limits.expertColumns, 2 * limits.expertWidth),
            sizeof(std::int32_t) * routes, sizeof(gpu::RowTile) * mostTilesFor(routes, limits.experts)};
}

// The projections that multiply the same rows. The second may have no rows.
std::array<ExpertLinears, 2> projectionsOf(const ExpertsArguments& arguments, bool isDown) {
    return isDown ? std::array{arguments.down, ExpertLinears{}} : std::array{arguments.gate, arguments.up};
}

}  // namespace

Experts::Experts(Context& context, FastKernels fast, const WorkLimits& limits)
    : context_(context), fast_(fast), limits_(limits) {
    if (limits.experts > 0) {
        const auto [stagedRows, sums, places, tiles] = expertBufferSizes(limits);
        stagedRows_ = context.allocate(stagedRows);
        sums_ = context.allocate(sums);
        places_ = context.allocate(places);
        tiles_ = context.allocate(tiles);
        // Both hold indices, which must be in range even on a GPU whose groupRoutes fails the self-test.
        context.zero(places_.get(), places);
        context.zero(tiles_.get(), tiles);
    }
}

std::uint64_t Experts::scratchBytes(const WorkLimits& limits) {
    std::uint64_t total = 0;
    for (const std::uint64_t bytes : expertBufferSizes(limits)) {
        total += bytes > 0 ? takenBytes(bytes) : 0;
    }
    return total;
}

void Experts::run(const ExpertsArguments& arguments) {
    const int tokens = arguments.step.tokenCount;
    const int routes = tokens * arguments.chosen;
    assert(routes <= limits_.tokens * limits_.routesPerToken && arguments.experts <= limits_.experts);
    assert(arguments.gate.shape.rows <= limits_.expertWidth && arguments.gate.shape.columns <= limits_.expertColumns);
    assert(arguments.down.shape.rows <= limits_.expertColumns);
    gpu::GroupedRoutesArguments grouped{.experts = arguments, .sums = addressOf<float>(sums_)};

    // With at most half as many routes as experts, few routes share an expert, so grouping would save little.
    if (tokens <= gpu::maxMatvecRows || 2 * routes <= arguments.experts) {
        multiplyEachRoute({arguments, false, arguments.input, addressOf<float>(stagedRows_)});
        multiplyEachRoute({arguments, true, addressOf<float>(stagedRows_), addressOf<float>(sums_)});
    } else {
        grouped.places = addressOf<std::int32_t>(places_);
        grouped.tiles = addressOf<gpu::RowTile>(tiles_);
        grouped.tileCount = mostTilesFor(routes, arguments.experts);
        context_.launch(kernel::groupRoutes, {}, grouped);
        multiplyInGroups(grouped, false);
        multiplyInGroups(grouped, true);
    }
    context_.launch(kernel::sumRoutes, {tokens, blocksFor(arguments.down.shape.rows)}, grouped);
}

void Experts::multiplyEachRoute(const gpu::ExpertMatvecArguments& product) {
    const auto [first, second] = projectionsOf(product.experts, product.isDown);
    const Matrix& shape = first.shape;
    const bool isPair = second.shape.rows > 0;
    const bool hasOneType = !isPair || second.shape.type == shape.type;
    auto chosen = kernel::expertMatvec;
    if (hasOneType && fast_[QuantisedMatvec] && gpu::isCommonQuantisation(shape.type) &&
        gpu::isVectorAligned(product.input)) {
        chosen = kernel::expertMatvecQuantised;
    } else if (hasOneType && shape.type == WeightType::BF16 && gpu::hasAlignedRows(shape)) {
        chosen = kernel::expertMatvecBfloat;
    }
    const int blockRows = gpu::blockWarps * (isPair ? gpu::gateBlockRows : gpu::matvecBlockRows);
    const int routes = product.experts.step.tokenCount * product.experts.chosen;
    context_.launch(chosen, {gpu::divideRoundingUp(shape.rows, blockRows), routes}, product);
}

// Stages the rows that the gate and the up projection read, or those that the down projection does, and multiplies.
void Experts::multiplyInGroups(gpu::GroupedRoutesArguments grouped, bool isDown) {
    const auto [first, second] = projectionsOf(grouped.experts, isDown);
    const int routes = grouped.experts.step.tokenCount * grouped.experts.chosen;
    const bool onTensorCores = fast_[TensorProducts] && gpu::hasAlignedRows(first.shape);
    grouped.floats = onTensorCores ? nullptr : addressOf<float>(stagedRows_);
    grouped.bfloats = onTensorCores ? addressOf<std::uint16_t>(stagedRows_) : nullptr;
    context_.launch(isDown ? kernel::gateRoutes : kernel::stageRoutes, {routes}, grouped);

    float* sums = addressOf<float>(sums_);
    const int sumStride = first.shape.rows + second.shape.rows;
    if (onTensorCores) {
        multiplyOnTensorCores(context_,
                              {.input = grouped.bfloats,
                               .rows = routes,
                               .weights = {first.shape, second.shape},
                               .sums = sums,
                               .sumStride = sumStride,
                               .experts = {grouped.tiles, grouped.tileCount, {first.matrices, second.matrices}}},
                              1);
        return;
    }
    for (const ExpertLinears& linears : {first, second}) {
        if (linears.shape.rows > 0) {
            multiplyInTiles(context_, {.input = grouped.floats,
                                       .rows = routes,
                                       .weight = linears.shape,
                                       .output = sums,
                                       .outputStride = sumStride,
                                       .experts = {grouped.tiles, grouped.tileCount, {linears.matrices}}});
        }
        sums += linears.shape.rows;
    }
}

}  // namespace kvscope::cuda
