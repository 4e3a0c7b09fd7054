// The product of many rows without tensor cores: fp32 tiles in shared memory, and 8 x 4 results in each thread.
#pragma once

#include "formats.cuh"

namespace kvscope::gpu {

inline constexpr int tileDepth = groupWeights;  // columns

// Transposed, so that a thread's operands for one column are adjacent.
struct MatmulTiles {
    float inputs[tileDepth][matmulTile];
    float weights[tileDepth][matmulTile];
};

// A thread brings one row of one tile. What lies outside the matrix is zero.
template <typename Format>
__device__ void fillTileRow(const Format& format, const Matrix& matrix, int row, int firstColumn,
                            float (&tile)[tileDepth][matmulTile]) {
    constexpr int width = Format::width;
    typename Format::Packed packed[tileDepth / width] = {};
    KVSCOPE_UNROLL
    for (int part = 0; part < tileDepth / width; ++part) {
        const int column = firstColumn + part * width;
        if (row < matrix.rows && column < matrix.columns) {
            packed[part] = format.load(std::int64_t{row} * matrix.columns + column);
        }
    }
    KVSCOPE_UNROLL
    for (int part = 0; part < tileDepth / width; ++part) {
        float values[width];
        format.unpack(packed[part], values);
        KVSCOPE_UNROLL
        for (int i = 0; i < width; ++i) {
            tile[part * width + i][threadInBlock() % matmulTile] = values[i];
        }
    }
}

inline __device__ void matmul(const MatmulArguments& arguments) {
    constexpr int threadRows = 8;
    constexpr int threadOutputs = 4;
    constexpr int threadsAcross = matmulTile / threadOutputs;
    static_assert(threadsAcross * (matmulTile / threadRows) == blockThreads && 2 * matmulTile == blockThreads);

    auto& tiles = sharedMemory<MatmulTiles>();
    const RowTile rowTile = arguments.experts.tileAt(blockY(), arguments.rows);
    if (rowTile.rows == 0) {
        return;
    }
    const Matrix weight = arguments.experts.weightOf(rowTile, arguments.weight, 0);
    const Matrix input{arguments.input, WeightType::F32, rowTile.firstRow + rowTile.rows, weight.columns};
    const int tileRow = threadInBlock() / threadsAcross * threadRows;
    const int tileOutput = threadInBlock() % threadsAcross * threadOutputs;
    const int firstRow = rowTile.firstRow + tileRow;
    const int blockOutput = arguments.firstOutput + blockX() * matmulTile;
    const int firstOutput = blockOutput + tileOutput;
    const bool hasWork = firstRow < input.rows && firstOutput < weight.rows;

    const bool bringsInputs = threadInBlock() < matmulTile;
    const Matrix brought = bringsInputs ? input : weight;
    const int broughtRow = (bringsInputs ? rowTile.firstRow : blockOutput) + threadInBlock() % matmulTile;
    const MatrixReader reader(brought);

    float sums[threadRows][threadOutputs] = {};
    for (int firstColumn = 0; firstColumn < weight.columns; firstColumn += tileDepth) {
        reader.withFormat([&](const auto& format) {
            fillTileRow(format, brought, broughtRow, firstColumn, bringsInputs ? tiles.inputs : tiles.weights);
        });
        __syncthreads();
        if (hasWork) {
            KVSCOPE_UNROLL_BY_4
            for (int column = 0; column < tileDepth; ++column) {
                float inputs[threadRows];
                float weights[threadOutputs];
                loadFloats(&tiles.inputs[column][tileRow], inputs);
                loadFloats(&tiles.weights[column][tileOutput], weights);
                KVSCOPE_UNROLL
                for (int row = 0; row < threadRows; ++row) {
                    KVSCOPE_UNROLL
                    for (int output = 0; output < threadOutputs; ++output) {
                        sums[row][output] += inputs[row] * weights[output];
                    }
                }
            }
        }
        __syncthreads();
    }

    KVSCOPE_UNROLL
    for (int row = 0; row < threadRows; ++row) {
        KVSCOPE_UNROLL
        for (int output = 0; output < threadOutputs; ++output) {
            if (firstRow + row < input.rows && firstOutput + output < weight.rows) {
                float& result = rowOf(arguments.output, firstRow + row, arguments.outputStride)[firstOutput + output];
                const float heldScale =
                    arguments.heldScales != nullptr ? arguments.heldScales[firstOutput + output] : 1;
                result = arguments.scale * sums[row][output] + (arguments.adds ? result * heldScale : 0);
            }
        }
    }
}

}  // namespace kvscope::gpu
