// Kernels that pass once over rows: the embedding, norms and residual sums.
#pragma once

#include "formats.cuh"
#include "guards.cuh"

#include <cmath>

namespace kvscope::gpu {

inline __device__ float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

// Each keeps a NaN, so that the next guard sees it.
inline __device__ float activate(Activation activation, float x) {
    constexpr float sqrtTwoOverPi = 0.7978845608F;
    switch (activation) {
    case Activation::Silu: return x / (1 + expf(-x));
    case Activation::GeluTanh: return 0.5F * x * (1 + tanhf(sqrtTwoOverPi * (x + 0.044715F * x * x * x)));
    case Activation::SquaredRelu: return x < 0 ? 0 : x * x;
    case Activation::Sigmoid: return sigmoid(x);
    default: return tanhf(x);
    }
}

// Unlike fminf and fmaxf, this keeps a NaN.
inline __device__ float clamped(float x, float least, float most) {
    return lesser(greater(x, least), most);
}

inline __device__ float softCapped(float x, float softCap) {
    return softCap != 0 && isFinite(x) ? softCap * tanhf(x / softCap) : x;
}

// One row of scale * up * low, where `low(rank)` gives what came of the adapter's `down`.
template <typename Low>
__device__ float adapterUpdate(const Adapter& adapter, int row, Low low) {
    float sum = 0;
    KVSCOPE_UNROLL_BY_4
    for (int rank = 0; rank < adapter.up.columns; ++rank) {
        sum += plainWeightAt(adapter.up, std::int64_t{row} * adapter.up.columns + rank) * low(rank);
    }
    return adapter.scale * sum;
}

inline __device__ bool isRmsNorm(const Norm& norm) {
    return norm.scale != nullptr && norm.bias == nullptr;
}

inline __device__ bool isLayerNorm(const Norm& norm) {
    return norm.scale != nullptr && norm.bias != nullptr;
}

inline __device__ float inverseRms(float sumOfSquares, int count, const Norm& norm) {
    return rsqrtf(sumOfSquares / static_cast<float>(count) + norm.epsilon);
}

// A norm gives (x - mean) * factor, before its scale and bias.
struct RowMoments {
    float mean = 0;
    float factor = 1;
};

inline constexpr int rowLoadDepth = 12;  // a row of up to 1,536 waits for memory once

// Every thread of the block must call it. The mean has a pass of its own, as it may dwarf the deviations from it.
inline __device__ RowMoments momentsOf(const float* row, int columns, const Norm& norm) {
    const auto sumOver = [=](auto term) {
        float sum = 0;
        forEachLoaded<rowLoadDepth>(
            threadInBlock(), columns, blockThreads, [row](int column) { return row[column]; },
            [&](int, float value) { sum += term(value); });
        return blockSum(sum);
    };
    const float mean = isLayerNorm(norm) ? sumOver([](float x) { return x; }) / static_cast<float>(columns) : 0;
    return {mean, inverseRms(sumOver([mean](float x) { return (x - mean) * (x - mean); }), columns, norm)};
}

// Calls `use(column, value)` for each element of norm(row) + addends, spread over the block. `addends` may be null.
template <typename Use>
__device__ void forEachNormed(const float* row, int columns, const Norm& norm, const float* addends, Use use) {
    struct Element {
        float value, scale, bias, addend;
    };
    const RowMoments moments = norm.scale != nullptr ? momentsOf(row, columns, norm) : RowMoments{};
    forEachLoaded<rowLoadDepth>(
        threadInBlock(), columns, blockThreads,
        [&](int column) {
            return Element{row[column], norm.scale != nullptr ? norm.scale[column] : 1,
                           isLayerNorm(norm) ? norm.bias[column] : 0, addends != nullptr ? addends[column] : 0};
        },
        [&](int column, const Element& element) {
            use(column,
                (element.value - moments.mean) * moments.factor * element.scale + element.bias + element.addend);
        });
}

inline __device__ float embeddingAt(const EmbedArguments& arguments, const StepToken& token, int column) {
    float value = weightAt(arguments.table, token.id, column);
    if (const Matrix& down = arguments.adapter.down; down.rows > 0) {
        value += adapterUpdate(arguments.adapter, column, [&](int rank) {
            return plainWeightAt(down, std::int64_t{token.id} * down.columns + rank);
        });
    }
    value *= arguments.scale;
    const Matrix& positions = arguments.positions;
    return positions.rows > 0 ? value + weightAt(positions, token.encodedPosition(), column) : value;
}

// A token in x, a thread per column in y.
inline __device__ void embedTokens(const EmbedArguments& arguments) {
    const Matrix& table = arguments.table;
    const int positions = arguments.positions.rows;
    const StepToken token = arguments.step.tokens[blockX()];
    const bool knownId = token.id >= 0 && token.id < table.rows;
    const int position = token.encodedPosition();
    const bool knownPosition = positions == 0 || (position >= 0 && position < positions);
    const int column = blockY() * blockThreads + threadInBlock();
    if (column < table.columns) {
        rowOf(arguments.hidden, blockX(), table.columns)[column] =
            knownId && knownPosition ? embeddingAt(arguments, token, column) : 0;
    }
    ThreadFaults faults;
    if (column == 0 && !knownId) {
        faults.note(FaultKind::TokenOutOfRange, token.id, table.rows);
    } else if (column == 0 && !knownPosition) {
        faults.note(FaultKind::PositionMismatch, position, positions);
    }
    faults.report(KernelId::embedTokens, arguments.step, blockX(), Operation::Embed, noValue);
}

// A sequence in x, a thread per column in y.
inline __device__ void selectLastRows(const SelectLastArguments& arguments) {
    const StepSequence& sequence = arguments.step.sequences[blockX()];
    const float* last = rowOf(arguments.hidden, sequence.firstToken + sequence.tokenCount - 1, arguments.width);
    const int column = blockY() * blockThreads + threadInBlock();
    if (column < arguments.width) {
        rowOf(arguments.output, blockX(), arguments.width)[column] = last[column];
    }
}

inline __device__ void stageRows(const StageRowsArguments& arguments) {
    const std::int64_t start = std::int64_t{blockX()} * arguments.columns;
    forEachNormed(arguments.input + start, arguments.columns, arguments.norm, nullptr, [&](int column, float value) {
        if (arguments.floats != nullptr) {
            arguments.floats[start + column] = value;
        } else {
            arguments.bfloats[start + column] = floatToBfloat(value);
        }
    });
}

// A block per token: hidden += postNorm(scratch).
inline __device__ void addRows(const AddProjectionArguments& arguments) {
    const int width = arguments.linear.weight.rows;
    float* hidden = rowOf(arguments.hidden, blockX(), width);
    ThreadFaults faults;
    const float* product = rowOf(arguments.scratch, blockX(), width);
    forEachNormed(product, width, arguments.postNorm, hidden, [&](int column, float sum) {
        hidden[column] = sum;
        if (!isFinite(sum)) {
            faults.note(FaultKind::NonFinite, column);
        }
    });
    faults.report(KernelId::addRows, arguments.step, blockX(), arguments.operation, arguments.layer);
}

inline __device__ void readMemory(const ReadMemoryArguments& arguments) {
    constexpr std::int64_t blockBytes = blockThreads * sizeof(uint4);
    const std::int64_t first = blockX() * blockBytes + threadInBlock() * std::int64_t{sizeof(uint4)};
    std::uint32_t bits = 0;
    KVSCOPE_UNROLL_BY_4
    for (std::int64_t offset = first; offset < arguments.bytes; offset += gridDim.x * blockBytes) {
        const uint4 vector = loadStreaming(arguments.memory + offset);
        bits |= vector.x | vector.y | vector.z | vector.w;
    }
    if (bits != 0) {
        atomicExch(arguments.sink, bits);
    }
}

}  // namespace kvscope::gpu
