// What the matrix-vector kernels share. They multiply up to 8 input rows by weights that are read once, with the norm
// before the product and the adapter, bias, gate or residual sum after it in the same kernel.
//
// A block owns 8 weight rows, and its warps take their columns in turns, a span of 256 at a time. A warp's four teams
// of 8 lanes read two rows each. The inputs of a span pass through shared memory: they are normed once for all 8 rows,
// and a lane can then read the 32 neighbours that a quantised group needs, which L1 would serve a lane at a time.
#pragma once

#include "epilogue.cuh"

namespace kvscope::gpu {

inline constexpr int teamLanes = 8;
inline constexpr int teamRows = matvecBlockRows * teamLanes / warpLanes;
inline constexpr int laneWeights = groupWeights;  // of each row, in a span
inline constexpr int spanColumns = teamLanes * laneWeights;
inline constexpr int bankPadding = 4;  // floats after every 32, so that a team's vectors lie in different banks

inline __device__ int stagedPlace(unsigned columnInSpan) {
    return static_cast<int>(columnInSpan + columnInSpan / warpLanes * bankPadding);
}

template <int Rows>
struct MatvecShared {
    float inputs[blockWarps][Rows][teamLanes * (laneWeights + bankPadding)];
    float dots[Rows][matvecBlockRows][blockWarps * teamLanes + bankPadding];
    float squares[Rows][blockWarps];
    RowMoments moments[Rows];  // under a layer norm
};

struct WeightRow {
    const Linear* linear = nullptr;
    int row = 0;           // in a linear's last block, it may be past the end
    int outputColumn = 0;  // of the row's result
    int firstRank = 0;     // of the linear's part of FusedProductArguments::lowRank
};

inline __device__ WeightRow findWeightRow(const FusedProductArguments& arguments, int rowInBlock) {
    const Linear* linear = arguments.product.linears;
    if (arguments.epilogue == Epilogue::Gate) {
        const int row = blockX() * gateBlockRows + rowInBlock % gateBlockRows;
        return rowInBlock < gateBlockRows ? WeightRow{linear, row, row, 0}
                                          : WeightRow{linear + 1, row, row, linear->adapter.down.rows};
    }
    WeightRow found{linear, blockX() * matvecBlockRows, rowInBlock, 0};
    while (found.row >= found.linear->weight.rows) {
        found.row -= divideRoundingUp(found.linear->weight.rows, matvecBlockRows) * matvecBlockRows;
        found.outputColumn += found.linear->weight.rows;
        found.firstRank += found.linear->adapter.down.rows;
        ++found.linear;
    }
    return {found.linear, found.row + rowInBlock, found.outputColumn + found.row, found.firstRank};
}

// In an unrolled loop, the first row needs no test.
inline __device__ bool hasRow(const ProjectArguments& product, int row) {
    return row == 0 || row < product.rows;
}

// `Warps` warps share some weight rows, and take a span of each round.
template <int Warps>
__device__ int firstColumnOfWarp() {
    return warpInBlock() % Warps * spanColumns;
}

template <int Rows>
struct LaneSums {
    float dots[Rows][teamRows] = {};
    float squares[Rows] = {};
};

// Runs this warp's spans, and leaves its lanes' sums in shared memory.
template <int Rows, typename SumSpans>
__device__ void sumWarpSpans(const FusedProductArguments& arguments, MatvecShared<Rows>& shared, SumSpans sumSpans) {
    const ProjectArguments& product = arguments.product;
    const int columns = product.linears[0].weight.columns;
    const int firstRowInBlock = laneInWarp() / teamLanes * teamRows;
    const WeightRow first = findWeightRow(arguments, firstRowInBlock);
    const Matrix& weight = first.linear->weight;
    const std::int64_t rowStarts[teamRows] = {std::int64_t{lesser(first.row, weight.rows - 1)} * columns,
                                              std::int64_t{lesser(first.row + 1, weight.rows - 1)} * columns};
    LaneSums<Rows> sums;
    sumSpans(product, weight, rowStarts, shared, sums);

    const bool hasSquares = isRmsNorm(product.norm) && warpInBlock() * spanColumns < columns;
    KVSCOPE_UNROLL
    for (int row = 0; row < Rows; ++row) {
        if (hasRow(product, row)) {
            const int part = warpInBlock() * teamLanes + laneInWarp() % teamLanes;
            shared.dots[row][firstRowInBlock][part] = sums.dots[row][0];
            shared.dots[row][firstRowInBlock + 1][part] = sums.dots[row][1];
            const float sum = hasSquares ? warpSum(sums.squares[row]) : 0;
            if (laneInWarp() == 0) {
                shared.squares[row][warpInBlock()] = sum;
            }
        }
    }
}

template <int Count>
__device__ float sumOf(const float* values) {
    if constexpr (Count == 1) {
        return *values;
    } else {
        return sumOf<Count / 2>(values) + sumOf<Count - Count / 2>(values + Count / 2);
    }
}

template <int Count>
__device__ float sumOfShared(const float* aligned) {
    float values[Count];
    loadFloats(aligned, values);
    return sumOf<Count>(values);
}

// What a linear gives for one of the block's weight rows and one input row.
template <int Rows>
__device__ float resultOf(const FusedProductArguments& arguments, const MatvecShared<Rows>& shared, int rowInBlock,
                          int inputRow) {
    const WeightRow found = findWeightRow(arguments, rowInBlock);
    const Linear& linear = *found.linear;
    float result =
        sumOfShared<blockWarps * teamLanes>(shared.dots[inputRow][rowInBlock]) * rowScaleOf(linear, found.row);
    if (const Norm& norm = arguments.product.norm; isRmsNorm(norm)) {
        result *= inverseRms(sumOfShared<blockWarps>(shared.squares[inputRow]), linear.weight.columns, norm);
    }
    if (linear.adapter.down.rows > 0) {
        const float* lowRank = rowOf(arguments.lowRank, inputRow, arguments.lowRankStride) + found.firstRank;
        result += adapterUpdate(linear.adapter, found.row, [lowRank](int rank) { return lowRank[rank]; });
    }
    return result + biasOf(linear, found.row);
}

// A thread per weight row and input row.
template <int Rows>
__device__ void writeResults(KernelId kernel, const FusedProductArguments& arguments,
                             const MatvecShared<Rows>& shared) {
    const int rowInBlock = threadInBlock() % matvecBlockRows;
    const int inputRow = threadInBlock() / matvecBlockRows;
    const WeightRow found = findWeightRow(arguments, rowInBlock);
    if (inputRow >= arguments.product.rows || found.row >= found.linear->weight.rows ||
        (arguments.epilogue == Epilogue::Gate && rowInBlock >= gateBlockRows)) {
        return;
    }
    writeResult(kernel, arguments, inputRow, found.outputColumn,
                [&](int linear) { return resultOf(arguments, shared, rowInBlock + linear * gateBlockRows, inputRow); });
}

// `sumSpans(product, weight, rowStarts, shared, sums)` is the kernel's own loop over one warp's spans.
template <int Rows, typename SumSpans>
__device__ void matvec(KernelId kernel, const FusedProductArguments& arguments, SumSpans sumSpans) {
    static_assert(teamRows == 2 && laneWeights == warpLanes && Rows * matvecBlockRows <= blockThreads);
    auto& shared = sharedMemory<MatvecShared<Rows>>();
    if (const ProjectArguments& product = arguments.product; isLayerNorm(product.norm)) {
        const int columns = product.linears[0].weight.columns;
        for (int row = 0; row < product.rows; ++row) {
            const RowMoments moments = momentsOf(rowOf(product.input, row, columns), columns, product.norm);
            if (threadInBlock() == 0) {
                shared.moments[row] = moments;
            }
        }
        __syncthreads();
    }
    sumWarpSpans(arguments, shared, sumSpans);
    __syncthreads();
    writeResults(kernel, arguments, shared);
}

}  // namespace kvscope::gpu
