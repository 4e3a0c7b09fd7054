// The matrix-vector kernels that turn weights into fp32 before they multiply: one for any mix of types, and one for
// BF16.
#pragma once

#include "matvec_parts.cuh"

namespace kvscope::gpu {

// A lane's share of a span's inputs: every 32nd.
inline constexpr int laneInputs = spanColumns / warpLanes;

// What lies past the last column is zero.
inline __device__ void loadInputs(const float* row, int columns, int firstColumn, float (&values)[laneInputs]) {
    const int column = firstColumn + laneInWarp();
    KVSCOPE_UNROLL
    for (int i = 0; i < laneInputs; ++i) {
        const int step = i * warpLanes;
        values[i] = step < columns - column ? (row + column)[step] : 0;
    }
}

// A lane's share of a span's inputs and of the norm's scales, as they were loaded.
template <int Rows>
struct SpanInputs {
    float values[Rows][laneInputs] = {};
    float scales[laneInputs] = {};
};

template <int Rows>
__device__ SpanInputs<Rows> loadSpanInputs(const ProjectArguments& product, int columns, int firstColumn) {
    SpanInputs<Rows> inputs;
    KVSCOPE_UNROLL
    for (int row = 0; row < Rows; ++row) {
        if (hasRow(product, row)) {
            loadInputs(rowOf(product.input, row, columns), columns, firstColumn, inputs.values[row]);
        }
    }
    if (product.norm.scale != nullptr) {
        loadInputs(product.norm.scale, columns, firstColumn, inputs.scales);
    }
    return inputs;
}

// An RMS norm's factor is left to the end, so that the inputs need no pass of their own.
template <int Rows>
__device__ void stageSpan(const ProjectArguments& product, int columns, int firstColumn, SpanInputs<Rows> inputs,
                          MatvecShared<Rows>& shared, float (&squares)[Rows]) {
    const Norm& norm = product.norm;
    const auto forEachValue = [&](auto action) {
        KVSCOPE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            if (hasRow(product, row)) {
                KVSCOPE_UNROLL
                for (int i = 0; i < laneInputs; ++i) {
                    action(row, i, inputs.values[row][i]);
                }
            }
        }
    };
    if (norm.scale != nullptr) {
        if (norm.bias != nullptr) {
            float biases[laneInputs];
            loadInputs(norm.bias, columns, firstColumn, biases);
            forEachValue([&](int row, int i, float& value) {
                value = (value - shared.moments[row].mean) * shared.moments[row].factor * inputs.scales[i] + biases[i];
            });
        } else {
            forEachValue([&](int row, int i, float& value) {
                squares[row] += value * value;
                value *= inputs.scales[i];
            });
        }
    }
    forEachValue([&](int row, int i, float value) {
        shared.inputs[warpInBlock()][row][stagedPlace(i * warpLanes) + laneInWarp()] = value;
    });
}

// One lane's weights in a span. What lies past the last column is zero.
struct LaneSpan {
    float weights[teamRows][laneWeights];
    // Where the inputs for the first four of them are staged, and the steps from there to the next four and eight.
    int firstPlace;
    int stepToFour;
    int stepToEight;
};

// The same as they are stored. A team's lanes take turns, a load each, so that together they read neighbouring bytes.
template <typename Format>
class PackedSpan {
public:
    __device__ PackedSpan(const Format& format, const std::int64_t (&rowStarts)[teamRows], int columns,
                          int firstColumn) {
        KVSCOPE_UNROLL
        for (int load = 0; load < laneWeights / width; ++load) {
            if (stepTo(load * width) < columns - firstColumn - laneColumn()) {
                KVSCOPE_UNROLL
                for (int row = 0; row < teamRows; ++row) {
                    packed_[load][row] =
                        format.load(rowStarts[row] + (firstColumn + laneColumn()) + stepTo(load * width));
                }
            }
        }
    }

    __device__ void unpack(const Format& format, LaneSpan& span) const {
        KVSCOPE_UNROLL
        for (int load = 0; load < laneWeights / width; ++load) {
            KVSCOPE_UNROLL
            for (int row = 0; row < teamRows; ++row) {
                format.unpack(packed_[load][row], rowOf(span.weights[row], load, width));
            }
        }
        span.firstPlace = stagedPlace(laneColumn());
        span.stepToFour = stagedPlace(stepTo(4));
        span.stepToEight = stagedPlace(stepTo(8));
    }

private:
    static constexpr int width = Format::width;
    static constexpr int turn = width < 4 ? 4 : width;

    static __device__ int laneColumn() { return laneInWarp() % teamLanes * turn; }
    static __device__ int stepTo(int weight) { return weight / turn * teamLanes * turn + weight % turn; }

    typename Format::Packed packed_[laneWeights / width][teamRows] = {};
};

inline __device__ void addSpan(const LaneSpan& span, const float* staged, float (&dots)[teamRows]) {
    KVSCOPE_UNROLL
    for (int quad = 0; quad < laneWeights / 4; ++quad) {
        float inputs[4];
        const int place = span.firstPlace + quad % 2 * span.stepToFour + quad / 2 * span.stepToEight;
        loadFloats(staged + place, inputs);
        KVSCOPE_UNROLL
        for (int i = 0; i < 4; ++i) {
            dots[0] += span.weights[0][4 * quad + i] * inputs[i];
            dots[1] += span.weights[1][4 * quad + i] * inputs[i];
        }
    }
}

// For any mix of types. A span's weights are fp32 by the time that the teams, which may differ in type, meet again.
template <int Warps, int Rows>
__device__ void sumAnySpans(const ProjectArguments& product, const Matrix& weight,
                            const std::int64_t (&rowStarts)[teamRows], MatvecShared<Rows>& shared,
                            LaneSums<Rows>& sums) {
    const int columns = product.linears[0].weight.columns;
    const MatrixReader reader(weight);
    for (int firstColumn = firstColumnOfWarp<Warps>(); firstColumn < columns; firstColumn += Warps * spanColumns) {
        stageSpan(product, columns, firstColumn, loadSpanInputs<Rows>(product, columns, firstColumn), shared,
                  sums.squares);
        LaneSpan span;
        reader.withFormat(
            [&](const auto& format) { PackedSpan(format, rowStarts, columns, firstColumn).unpack(format, span); });
        __syncwarp();
        KVSCOPE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            if (hasRow(product, row)) {
                addSpan(span, shared.inputs[warpInBlock()][row], sums.dots[row]);
            }
        }
        __syncwarp();
    }
}

// With one type, weights can stay packed until they are used. The same registers then hold two spans, and the inputs
// arrive while those do: one wait for memory does the work of four.
template <int Warps>
__device__ void sumBfloatSpans(const ProjectArguments& product, const Matrix& weight,
                               const std::int64_t (&rowStarts)[teamRows], MatvecShared<1>& shared, LaneSums<1>& sums) {
    using Format = VectorFormat<WeightType::BF16>;
    constexpr int roundColumns = Warps * spanColumns;
    const Format format{weight.data};
    const int columns = product.linears[0].weight.columns;
    const auto add = [&](const PackedSpan<Format>& packed) {
        __syncwarp();
        LaneSpan span;
        packed.unpack(format, span);
        addSpan(span, shared.inputs[warpInBlock()][0], sums.dots[0]);
        __syncwarp();
    };
    for (int firstColumn = firstColumnOfWarp<Warps>(); firstColumn < columns; firstColumn += 2 * roundColumns) {
        const int secondColumn = firstColumn + roundColumns;
        SpanInputs<1> inputs = loadSpanInputs<1>(product, columns, firstColumn);
        const PackedSpan first(format, rowStarts, columns, firstColumn);
        const PackedSpan second(format, rowStarts, columns, secondColumn);
        stageSpan(product, columns, firstColumn, inputs, shared, sums.squares);
        if (secondColumn < columns) {
            inputs = loadSpanInputs<1>(product, columns, secondColumn);
        }
        add(first);
        if (secondColumn < columns) {
            stageSpan(product, columns, secondColumn, inputs, shared, sums.squares);
            add(second);
        }
    }
}

template <int Rows>
__device__ void matvecAny(KernelId kernel, const FusedProductArguments& arguments) {
    matvec<Rows>(kernel, arguments, [](auto&... operands) { sumAnySpans<blockWarps>(operands...); });
}

inline __device__ void matvecBfloat(const FusedProductArguments& arguments) {
    matvec<1>(KernelId::matvecBfloat, arguments, [](auto&... operands) { sumBfloatSpans<blockWarps>(operands...); });
}

inline __device__ void matvec1(const FusedProductArguments& arguments) {
    matvecAny<1>(KernelId::matvec1, arguments);
}

inline __device__ void matvec4(const FusedProductArguments& arguments) {
    matvecAny<4>(KernelId::matvec4, arguments);
}

inline __device__ void matvec8(const FusedProductArguments& arguments) {
    matvecAny<maxMatvecRows>(KernelId::matvec8, arguments);
}

}  // namespace kvscope::gpu
