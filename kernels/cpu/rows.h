// SIMD operations on one row of numbers, dispatched at run time to the best target that the processor has.
#pragma once

#include "expert_arguments.h"

#include <optional>
#include <span>

namespace kvscope {

inline constexpr int widestVector = 16;  // floats

constexpr int divideUp(int count, int size) {
    return (count + size - 1) / size;
}

template <typename Element>
std::span<Element> rowOf(Element* rows, int index, int width) {
    return {rows + std::int64_t{index} * width, static_cast<std::size_t>(width)};
}

const char* simdTargetName();

// Widens `output.size()` elements, starting at element `first` of `data`. Both are whole numbers of blocks.
void widenRow(const void* data, WeightType type, std::int64_t first, std::span<float> output);

void narrowRowToHalf(std::span<const float> input, std::uint16_t* output);

// With no scale it copies. `output` may be `input`.
void normaliseRow(std::span<const float> input, const Norm& norm, float* output);

void scaleRow(std::span<float> row, float factor);

void addRow(std::span<const float> addend, float* sum);

void multiplyRow(std::span<const float> factors, float* product);

void addScaledRow(std::span<const float> addend, float factor, float* sum);

float dotOfRows(std::span<const float> left, const float* right);

// gate = activation(gate) * up, or the first factor alone if `up` is null.
void gateRow(Activation activation, std::span<float> gate, const float* up);

// As gateRow, by any of the experts' rules.
void gateExpertRow(const Gating& gating, std::span<float> gate, const float* up);

// Each finite x becomes cap * tanh(x / cap). A cap of 0 changes nothing.
void softCapRow(std::span<float> row, float cap);

// The first element that is NaN or whose magnitude is over `largest`.
std::optional<int> findBeyond(std::span<const float> row, float largest);

// Each pair (x, y) of a head is turned by its angle. Pair i is elements i and i + pairs, or 2i and 2i + 1.
void rotatePairs(std::span<float> head, bool interleaved, const float* cosines, const float* sines);

// Of the angles position * frequency, each rounded to fp32 first.
void cosinesAndSines(float position, std::span<const float> frequencies, float* cosines, float* sines);

float largestOf(std::span<const float> row);

struct SoftmaxSums {
    float total = 0;     // of exp(x - largest)
    float weighted = 0;  // of exp(x - largest) * (x - largest)
};

// Of finite elements.
SoftmaxSums softmaxSumsOf(std::span<const float> row, float largest);

// The sum of exp((x - largest) / temperature) over the elements from `lowest` up.
float weightFrom(std::span<const float> row, float lowest, float largest, float temperature);

// Copies `row`, with minus infinity for each element whose bit is clear.
void maskRow(std::span<const float> row, const std::uint32_t* allowed, float* output);

// The sum of exp(x - largest) over the elements whose bit is clear.
float blockedWeightOf(std::span<const float> row, float largest, const std::uint32_t* allowed);

// Loads from every cache line, at `streams` places at a time, to show how fast the memory can be read.
float sweepRow(std::span<const float> row, int streams);

}  // namespace kvscope
