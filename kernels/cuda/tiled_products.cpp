#include "cuda/tiled_products.h"

#include <algorithm>

namespace kvscope::cuda {
namespace {

// The size of the fewest equal shares of `count` that have at most `most` each, or else 1.
int evenShare(int count, std::int64_t most) {
    return gpu::divideRoundingUp(
        count, gpu::divideRoundingUp(count, static_cast<int>(std::clamp<std::int64_t>(most, 1, count))));
}

int rowTilesOf(int rows, const gpu::ExpertTiles& experts) {
    return experts.tiles != nullptr ? experts.count : gpu::divideRoundingUp(rows, gpu::tensorTileRows);
}

}  // namespace

int outputTilesOf(const gpu::TensorProductArguments& product) {
    int tiles = 0;
    for (const Matrix& weight : product.weights) {
        tiles += gpu::divideRoundingUp(weight.rows, gpu::tensorTileOutputs);
    }
    return tiles;
}

void multiplyInTiles(Context& context, const gpu::MatmulArguments& product) {
    constexpr int tile = gpu::matmulTile;
    const int columns = product.weight.columns;
    const int outputTiles = gpu::divideRoundingUp(product.weight.rows, tile);
    const int rowTiles = rowTilesOf(product.rows, product.experts);
    const std::int64_t mostTiles = mostLaunchWork(context.properties()) / (std::int64_t{tile} * tile * columns);
    const int down = evenShare(rowTiles, mostTiles);
    const int across = evenShare(outputTiles, mostTiles / down);
    for (int rowTile = 0; rowTile < rowTiles; rowTile += down) {
        gpu::MatmulArguments part = product;
        if (part.experts.tiles != nullptr) {
            part.experts.tiles += rowTile;
        } else {
            part.input += std::int64_t{rowTile} * tile * columns;
            part.output += std::int64_t{rowTile} * tile * product.outputStride;
            part.rows -= rowTile * tile;
        }
        for (int outputTile = 0; outputTile < outputTiles; outputTile += across) {
            part.firstOutput = outputTile * tile;
            context.launch(kernel::matmul,
                           {std::min(across, outputTiles - outputTile), std::min(down, rowTiles - rowTile)}, part);
        }
    }
}

void multiplyOnTensorCores(Context& context, gpu::TensorProductArguments product, int splits) {
    const int rowTiles = rowTilesOf(product.rows, product.experts);
    const int outputTiles = outputTilesOf(product);
    const std::int64_t outputTileWork =
        std::int64_t{rowTiles} * gpu::tensorTileRows * gpu::tensorTileOutputs * product.weights[0].columns;
    const int across =
        evenShare(outputTiles, gpu::tensorCoreGain * mostLaunchWork(context.properties()) / outputTileWork);
    for (; product.firstTile < outputTiles; product.firstTile += across) {
        context.launch(kernel::tensorProduct, {rowTiles, std::min(across, outputTiles - product.firstTile), splits},
                       product);
    }
}

}  // namespace kvscope::cuda
