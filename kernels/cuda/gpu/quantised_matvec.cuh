// The matrix-vector kernels for the common quantised types, which never turn a code into its weight.
//
// A lane multiplies its group's biased codes by the inputs, at two instructions for each weight. The bias, the factor
// and the offset are then applied once for the whole group, with the help of the sum of its inputs. Inputs stay fp32.
#pragma once

#include "matvec_parts.cuh"

namespace kvscope::gpu {

// A lane stages this many neighbouring inputs of a span. Their sum goes into the padding after their group.
inline constexpr int stagedRun = spanColumns / warpLanes;
static_assert(groupWeights / stagedRun == bankPadding);

// The first of a span's columns that this lane stages, and the first that it multiplies. Past the end of a row, a lane
// loads nothing, computes with what it loaded before, and discards the result. That is cheaper than a branch.
inline __device__ int stagedColumn() {
    return laneInWarp() * stagedRun;
}

inline __device__ int multipliedColumn() {
    return laneInWarp() % teamLanes * groupWeights;
}

// A lane's run of each input row, and of the norm's scales.
template <int Rows>
class InputRuns {
public:
    __device__ InputRuns(const ProjectArguments& product, int firstColumn)
        : nextInputs_(product.input + firstColumn + stagedColumn()),
          nextScales_(product.norm.scale != nullptr ? product.norm.scale + firstColumn + stagedColumn() : nextInputs_) {
    }

    // Loads the runs if they are `present`, and moves on by a round.
    __device__ void loadNext(const ProjectArguments& product, bool present, int roundColumns) {
        KVSCOPE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            if constexpr (Rows > 1) {  // so that the earlier inputs give up their registers once they are staged
                KVSCOPE_UNROLL
                for (float& input : inputs_[row]) {
                    input = 0;
                }
            }
            if (present && hasRow(product, row)) {
                loadFloats(rowOf(nextInputs_, row, product.linears[0].weight.columns), inputs_[row]);
            }
        }
        if (present && product.norm.scale != nullptr) {
            loadFloats(nextScales_, scales_);
        }
        nextInputs_ += roundColumns;
        nextScales_ += roundColumns;
    }

    // An RMS norm's factor is left to the end, so that the inputs need no pass of their own.
    __device__ void stage(const ProjectArguments& product, bool counts, MatvecShared<Rows>& shared,
                          float (&squares)[Rows]) {
        KVSCOPE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            if (hasRow(product, row)) {
                float(&inputs)[stagedRun] = inputs_[row];
                if (product.norm.scale != nullptr) {
                    float sum = squares[row];
                    KVSCOPE_UNROLL
                    for (int i = 0; i < stagedRun; ++i) {
                        sum += inputs[i] * inputs[i];
                        inputs[i] *= scales_[i];
                    }
                    squares[row] = counts ? sum : squares[row];
                }
                float* staged = shared.inputs[warpInBlock()][row];
                storeFloats(inputs, staged + stagedPlace(stagedColumn()));
                const int groupEnd = stagedPlace(stagedColumn() / groupWeights * groupWeights) + groupWeights;
                staged[groupEnd + laneInWarp() % bankPadding] = sumOf<stagedRun>(inputs);
            }
        }
    }

private:
    const float* nextInputs_;
    const float* nextScales_;  // unused without a norm
    float inputs_[Rows][stagedRun] = {};
    float scales_[stagedRun] = {};
};

// Adds the products of a lane's groups with one row of staged inputs, which their sums follow.
template <typename Format>
__device__ void addRow(const QuantisedFormat::Group (&groups)[teamRows], const float* staged, bool counts,
                       float (&dots)[teamRows]) {
    constexpr int runWeights = Format::runWeights;
    float inputSums[bankPadding];
    loadFloats(staged + groupWeights, inputSums);
    KVSCOPE_UNROLL
    for (int run = 0; run < Format::scaledRuns; ++run) {
        const float inputSum = sumOf<runWeights / stagedRun>(rowOf(inputSums, run, runWeights / stagedRun));
        float runDots[teamRows] = {-Format::codeBias * inputSum, -Format::codeBias * inputSum};
        KVSCOPE_UNROLL
        for (int first = run * runWeights; first < (run + 1) * runWeights; first += 4) {
            float inputs[4];
            loadFloats(staged + first, inputs);
            KVSCOPE_UNROLL
            for (int i = 0; i < 4; ++i) {
                runDots[0] += Format::biasedCode(groups[0], first + i) * inputs[i];
                runDots[1] += Format::biasedCode(groups[1], first + i) * inputs[i];
            }
        }
        KVSCOPE_UNROLL
        for (int row = 0; row < teamRows; ++row) {
            const HalfScales& scales = groups[row].scales;
            const float sum = dots[row] + runDots[row] * scales.factors[run] + inputSum * scales.offsets[run];
            dots[row] = counts ? sum : dots[row];
        }
    }
}

template <typename Format, int Rows>
__device__ void addGroups(const Format& format, const ProjectArguments& product,
                          const QuantisedFormat::Packed (&packed)[teamRows], const MatvecShared<Rows>& shared,
                          bool counts, float (&dots)[Rows][teamRows]) {
    const QuantisedFormat::Group groups[teamRows] = {format.groupOf(packed[0]), format.groupOf(packed[1])};
    KVSCOPE_UNROLL
    for (int row = 0; row < Rows; ++row) {
        if (hasRow(product, row)) {
            const float* staged = shared.inputs[warpInBlock()][row] + stagedPlace(multipliedColumn());
            addRow<Format>(groups, staged, counts, dots[row]);
        }
    }
}

// A warp loads the weights of several spans, waits for them once, and multiplies them while the other warps wait.
// Loading the next spans during that arithmetic would gain nothing: ptxas tracks all the loads that cross a loop's end
// with one counter, so the wait for the oldest is a wait for the newest too.
template <int Warps, typename Format, int Rows>
__device__ void sumCommonSpans(const Format& format, const ProjectArguments& product,
                               const std::int64_t (&rowStarts)[teamRows], MatvecShared<Rows>& shared,
                               LaneSums<Rows>& sums) {
    constexpr int heldSpans = Rows > 1 ? 1 : Format::codeBits == 4 ? 4 : 2;
    constexpr int roundColumns = Warps * spanColumns;
    constexpr int roundGroups = roundColumns / groupWeights;
    const int warpColumn = firstColumnOfWarp<Warps>();
    QuantisedFormat::Place places[teamRows] = {
        format.placeOf(groupOfElement(rowStarts[0] + warpColumn + multipliedColumn())),
        format.placeOf(groupOfElement(rowStarts[1] + warpColumn + multipliedColumn()))};
    // The columns that the row has left, from the warp's span on and from this lane's two parts of it on.
    int warpLeft = product.linears[0].weight.columns - warpColumn;
    int stagedLeft = warpLeft - stagedColumn();
    int multipliedLeft = warpLeft - multipliedColumn();

    QuantisedFormat::Packed weights[heldSpans][teamRows] = {};
    InputRuns<Rows> inputs(product, warpColumn);
    KVSCOPE_DO_NOT_UNROLL
    while (warpLeft > 0) {
        KVSCOPE_UNROLL
        for (int held = 0; held < heldSpans; ++held) {
            KVSCOPE_UNROLL
            for (int row = 0; row < teamRows; ++row) {
                if (multipliedLeft > held * roundColumns) {
                    weights[held][row] = format.load(format.placeAfter(places[row], held * roundGroups));
                }
                weights[held][row].subScaleShift =
                    places[row].subScaleShift;  // which then needs no register of its own
            }
        }
        inputs.loadNext(product, stagedLeft > 0, roundColumns);
        KVSCOPE_UNROLL
        for (int held = 0; held < heldSpans; ++held) {
            const int passed = held * roundColumns;
            if (warpLeft <= passed) {
                return;
            }
            inputs.stage(product, stagedLeft > passed, shared, sums.squares);
            if (held + 1 < heldSpans) {
                inputs.loadNext(product, stagedLeft > passed + roundColumns, roundColumns);
            }
            __syncwarp();
            addGroups(format, product, weights[held], shared, multipliedLeft > passed, sums.dots);
            __syncwarp();
        }
        warpLeft -= heldSpans * roundColumns;
        stagedLeft -= heldSpans * roundColumns;
        multipliedLeft -= heldSpans * roundColumns;
        places[0] = format.placeAfter(places[0], heldSpans * roundGroups);
        places[1] = format.placeAfter(places[1], heldSpans * roundGroups);
    }
}

template <int Warps, typename... Operands>
__device__ void sumQuantisedSpans(const ProjectArguments& product, const Matrix& weight, Operands&... operands) {
    withCommonFormat(weight, [&](const auto& format) { sumCommonSpans<Warps>(format, product, operands...); });
}

template <int Rows>
__device__ void matvecQuantised(KernelId kernel, const FusedProductArguments& arguments) {
    matvec<Rows>(kernel, arguments, [](auto&... operands) { sumQuantisedSpans<blockWarps>(operands...); });
}

inline __device__ void matvecQuantised1(const FusedProductArguments& arguments) {
    matvecQuantised<1>(KernelId::matvecQuantised1, arguments);
}

inline __device__ void matvecQuantised4(const FusedProductArguments& arguments) {
    matvecQuantised<maxQuantisedMatvecRows>(KernelId::matvecQuantised4, arguments);
}

}  // namespace kvscope::gpu
