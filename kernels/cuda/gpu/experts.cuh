// Runs the experts that the routes name: a matrix-vector product for each route, or the steps around a tiled product.
//
// Every kernel skips a route whose expert does not exist, and sumRoutes, which ends both ways, reports it.
#pragma once

#include "matvec.cuh"
#include "quantised_matvec.cuh"

namespace kvscope::gpu {

inline __device__ bool hasExpert(const ExpertsArguments& experts, int expert) {
    return expert >= 0 && expert < experts.experts;
}

// Applies the row's scale and bias to the product of one row of an expert's weights.
inline __device__ float finishExpertRow(const ExpertLinears& linears, int expert, int row, float product) {
    const Linear linear = linears.of(expert);
    return product * rowScaleOf(linear, row) + biasOf(linear, row);
}

// From the products of one row of the gate and of the up projection. The second is ignored if there is none.
inline __device__ float gatedRow(const ExpertsArguments& experts, int expert, int row, float gate, float up) {
    const Gating& gating = experts.gating;
    gate = finishExpertRow(experts.gate, expert, row, gate);
    up = experts.up.shape.rows > 0 ? finishExpertRow(experts.up, expert, row, up) : 1;
    switch (gating.kind) {
    case Gating::Kind::Plain: return activate(gating.activation, gate) * up;
    case Gating::Kind::Clamped:
        gate = lesser(gate, gating.gateLimit);
        return gate * sigmoid(gating.sharpness * gate) * (clamped(up, -gating.upLimit, gating.upLimit) + 1);
    default:
        return gating.gateLimit * tanhf(gate / gating.gateLimit) * sigmoid(gate) * gating.upLimit *
               tanhf(up / gating.upLimit);
    }
}

// An expert's rows are too short to give a span to each warp of a block, so a warp takes all the spans of its own 8
// rows. With an up projection, the warp's first half has four rows of the gate, and its second half the same of that.
template <typename SumSpans>
__device__ void multiplyRoute(const ExpertMatvecArguments& arguments, SumSpans sumSpans) {
    constexpr int halfWarp = warpLanes / 2;
    const ExpertsArguments& experts = arguments.experts;
    const bool isPair = !arguments.isDown && experts.up.shape.rows > 0;
    const bool isUp = isPair && laneInWarp() >= halfWarp;
    const ExpertLinears& linears = arguments.isDown ? experts.down : isUp ? experts.up : experts.gate;
    const int warpRows = isPair ? gateBlockRows : matvecBlockRows;
    const int warpRow = (blockX() * blockWarps + warpInBlock()) * warpRows;
    const int expert = experts.routes[blockY()].id;
    if (!hasExpert(experts, expert) || warpRow >= linears.shape.rows) {
        return;
    }
    const Matrix weight = linears.of(expert).weight;
    const int firstRow = warpRow + laneInWarp() / teamLanes * teamRows % warpRows;
    const std::int64_t rowStarts[teamRows] = {std::int64_t{lesser(firstRow, weight.rows - 1)} * weight.columns,
                                              std::int64_t{lesser(firstRow + 1, weight.rows - 1)} * weight.columns};
    const int inputRow = arguments.isDown ? blockY() : blockY() / experts.chosen;
    const ProjectArguments product{rowOf(arguments.input, inputRow, weight.columns), 1, {}, {{weight}}};
    LaneSums<1> sums;
    sumSpans(product, weight, rowStarts, sharedMemory<MatvecShared<1>>(), sums);

    // The first two lanes of a team finish one of its rows each.
    const float first = warpSum(sums.dots[0][0], teamLanes);
    const float second = warpSum(sums.dots[0][1], teamLanes);
    const int rowInTeam = laneInWarp() % teamLanes;
    const float own = rowInTeam == 0 ? first : second;
    const float up = __shfl_xor_sync(allLanes, own, halfWarp);
    if (const int row = firstRow + rowInTeam; rowInTeam < teamRows && row < weight.rows && !isUp) {
        rowOf(arguments.output, blockY(), weight.rows)[row] =
            arguments.isDown ? own : gatedRow(experts, expert, row, own, up);
    }
}

inline __device__ void expertMatvec(const ExpertMatvecArguments& arguments) {
    multiplyRoute(arguments, [](auto&... operands) { sumAnySpans<1>(operands...); });
}

inline __device__ void expertMatvecBfloat(const ExpertMatvecArguments& arguments) {
    multiplyRoute(arguments, [](auto&... operands) { sumBfloatSpans<1>(operands...); });
}

inline __device__ void expertMatvecQuantised(const ExpertMatvecArguments& arguments) {
    multiplyRoute(arguments, [](auto&... operands) { sumQuantisedSpans<1>(operands...); });
}

struct RouteCounts {
    int ofExperts[maxExperts];  // each one's routes, and later the row for its next route
    int threadRows[blockThreads];
    int threadTiles[blockThreads];
};

// A counting sort. The order of one expert's routes may vary from run to run, but no result depends on its row.
inline __device__ void groupRoutes(const GroupedRoutesArguments& arguments) {
    const ExpertsArguments& experts = arguments.experts;
    auto& counts = sharedMemory<RouteCounts>();
    const auto forEachRoute = [&](auto action) {
        forEachLoaded<8>(
            threadInBlock(), experts.step.tokenCount * experts.chosen, blockThreads,
            [&](int route) { return experts.routes[route].id; },
            [&](int route, int expert) {
                if (hasExpert(experts, expert)) {
                    action(route, counts.ofExperts[expert]);
                }
            });
    };
    const int threadExperts = divideRoundingUp(experts.experts, blockThreads);
    const int firstExpert = threadInBlock() * threadExperts;
    const int endExpert = lesser(firstExpert + threadExperts, experts.experts);
    for (int expert = firstExpert; expert < endExpert; ++expert) {
        counts.ofExperts[expert] = 0;
    }
    __syncthreads();
    forEachRoute([](int, int& count) { atomicAdd(&count, 1); });
    __syncthreads();

    int ownRows = 0;
    int ownTiles = 0;
    for (int expert = firstExpert; expert < endExpert; ++expert) {
        ownRows += counts.ofExperts[expert];
        ownTiles += divideRoundingUp(counts.ofExperts[expert], tensorTileRows);
    }
    counts.threadRows[threadInBlock()] = ownRows;
    counts.threadTiles[threadInBlock()] = ownTiles;
    for (int tile = threadInBlock(); tile < arguments.tileCount; tile += blockThreads) {
        arguments.tiles[tile] = {};
    }
    __syncthreads();

    int row = 0;
    int tile = 0;
    for (int earlier = 0; earlier < threadInBlock() && ownRows > 0; ++earlier) {
        row += counts.threadRows[earlier];
        tile += counts.threadTiles[earlier];
    }
    for (int expert = firstExpert; expert < endExpert; ++expert) {
        const int rows = counts.ofExperts[expert];
        for (int done = 0; done < rows; done += tensorTileRows) {
            arguments.tiles[tile++] = {row + done, rows - done, expert};
        }
        counts.ofExperts[expert] = row;
        row += rows;
    }
    __syncthreads();
    forEachRoute([&](int route, int& nextRow) { arguments.places[route] = atomicAdd(&nextRow, 1); });
}

// Fills the staged row of the block's route with `valueOf(expert, row, column)`.
template <typename ValueOf>
__device__ void stageRoute(const GroupedRoutesArguments& arguments, int columns, ValueOf valueOf) {
    const int expert = arguments.experts.routes[blockX()].id;
    if (!hasExpert(arguments.experts, expert)) {
        return;
    }
    const int row = arguments.places[blockX()];
    for (int column = threadInBlock(); column < columns; column += blockThreads) {
        const float value = valueOf(expert, row, column);
        if (arguments.floats != nullptr) {
            rowOf(arguments.floats, row, columns)[column] = value;
        } else {
            rowOf(arguments.bfloats, row, columns)[column] = floatToBfloat(value);
        }
    }
}

inline __device__ void stageRoutes(const GroupedRoutesArguments& arguments) {
    const int columns = arguments.experts.gate.shape.columns;
    const float* input = rowOf(arguments.experts.input, blockX() / arguments.experts.chosen, columns);
    stageRoute(arguments, columns, [input](int, int, int column) { return input[column]; });
}

inline __device__ void gateRoutes(const GroupedRoutesArguments& arguments) {
    const ExpertsArguments& experts = arguments.experts;
    const int width = experts.gate.shape.rows;
    const int upRows = experts.up.shape.rows;  // 0 or the same
    stageRoute(arguments, width, [&](int expert, int row, int column) {
        const float* sums = rowOf(arguments.sums, row, width + upRows);
        return gatedRow(experts, expert, column, sums[column], sums[upRows + column]);
    });
}

inline __device__ void sumRoutes(const GroupedRoutesArguments& arguments) {
    const ExpertsArguments& experts = arguments.experts;
    const int columns = experts.down.shape.rows;
    const int column = blockY() * blockThreads + threadInBlock();
    if (column >= columns) {
        return;
    }
    const int firstRoute = blockX() * experts.chosen;
    float sum = 0;
    ThreadFaults faults;
    KVSCOPE_UNROLL_BY_4
    for (int route = firstRoute; route < firstRoute + experts.chosen; ++route) {
        const RoutedExpert routed = experts.routes[route];
        if (hasExpert(experts, routed.id)) {
            const int row = arguments.places != nullptr ? arguments.places[route] : route;
            const float product = rowOf(arguments.sums, row, columns)[column];
            sum += routed.weight * finishExpertRow(experts.down, routed.id, column, product);
        } else if (column == 0) {
            faults.note(FaultKind::ExpertOutOfRange, routed.id, experts.experts);
        }
    }
    rowOf(experts.output, blockX(), columns)[column] = sum;
    faults.report(KernelId::sumRoutes, experts.step, blockX(), Operation::Experts, experts.layer);
}

}  // namespace kvscope::gpu
