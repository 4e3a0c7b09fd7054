// The arguments of each operation, as plain structs that go unchanged to a CPU or CUDA kernel.
//
// Every pointer is an address on the device. Activations are fp32, row after row with no padding.
#pragma once

#include "cache_layout.h"
#include "weight_types.h"

namespace kvscope {

struct Matrix {
    const void* data = nullptr;  // [rows, columns]; on the CPU it may lie at any address of a mapped file
    WeightType type = WeightType::F32;
    std::int32_t rows = 0;
    std::int32_t columns = 0;
};

// A LoRA update, scale * up * down. Its matrices are never quantised.
struct Adapter {
    Matrix down;  // [rank, columns]; with no rows, there is no adapter
    Matrix up;    // [rows, rank]
    float scale = 0;
};

// out = rowScales * (weight * in) + bias + adapter * in
struct Linear {
    Matrix weight;
    const float* bias = nullptr;  // [rows], or null
    Adapter adapter;
    const float* rowScales = nullptr;  // [rows], or null
};

// Some columns of a buffer that has a row for each token. Column i of token t is data[t * stride + i].
struct Columns {
    float* data = nullptr;  // null where an operation can do without them
    std::int32_t stride = 0;

    KVSCOPE_PORTABLE float* of(std::int32_t token) const { return data + std::int64_t{token} * stride; }
    KVSCOPE_PORTABLE Columns from(std::int32_t column) const { return {data + column, stride}; }
};

// RMS norm: x / sqrt(mean(x²) + epsilon) * scale. With a bias it is a layer norm: the mean is taken off x first, and
// the bias is added last. The norms of query and key heads, and post-norms, never have one.
struct Norm {
    const float* scale = nullptr;  // null: no norm. Gemma's + 1 is already added.
    float epsilon = 0;
    const float* bias = nullptr;
};

enum class Activation : std::int32_t { Silu, GeluTanh, SquaredRelu, Sigmoid, Tanh };

// hidden[t] = (table[id] + adapter.scale * adapter.up * adapter.down[id]) * scale + positions[position].
// An id past the table is `token_out_of_range`. A position past `positions` is `position_mismatch`, with their number
// as its limit. Either gives zeros.
struct EmbedArguments {
    Step step;
    Matrix table;
    float scale = 1;
    float* hidden = nullptr;  // [tokens, table.columns]
    Matrix positions;         // [positions, table.columns]; no rows unless the model learned its positions
    Adapter adapter;          // here `down` is [table.rows, rank], a row per token
};

inline constexpr int maxFusedLinears = 3;

// Norms each row, and writes the results of up to three linears side by side.
struct ProjectArguments {
    const float* input = nullptr;  // [rows, columns]
    std::int32_t rows = 0;
    Norm norm;
    Linear linears[maxFusedLinears];  // unused ones have no rows
    float* output = nullptr;          // [rows, the linears' rows summed]
    float softCap = 0;                // unless 0, a finite result x becomes softCap * tanh(x / softCap)
};

// Norms each query and key head (if the norms are set), rotates them, and writes keys, values and tags to the cache.
// Pair i of a head is turned by the angle float(position) * inverseFrequencies[i].
// A key or value that is not finite in fp16 is `non_finite` (index: its column in `qkv`) and is stored as zero.
// With a borrowed cache there are only queries, and nothing is written.
struct RotateAndStoreArguments {
    Step step;
    LayerCache cache;
    float* qkv = nullptr;  // [tokens, projectedHeads * headDim]; the queries are rotated in place
    std::int32_t heads = 0;
    Norm queryNorm;
    Norm keyNorm;
    const float* inverseFrequencies = nullptr;      // [pairs]; null turns nothing
    const float* longInverseFrequencies = nullptr;  // if set, for the sequences with StepSequence::longRope
    bool interleaved = false;                       // pair i is elements 2i and 2i + 1, not i and i + pairs
    std::int32_t unrotatedDim = 0;  // a head's last elements, which are left alone; pairs is half of the others
    float rotatedScale = 1;         // multiplies the cosines and sines
};

inline constexpr int maxHeadDim = 512;

// A learned bias on a score: the dot product of the head's query here with the column for the slot's distance behind
// the token. A slot that is `extent` or more behind has none.
struct DistanceBias {
    Columns queries;              // [heads, rank] for each token; null for no bias
    const float* keys = nullptr;  // [rank, extent]
    std::int32_t rank = 0;
    std::int32_t extent = 0;
};

// Each token attends to the slots from firstVisibleSlot(its slot) to its own. A slot that fails its guard is skipped;
// with no slot left the result is zero. Fills Step::attended with the lowest and highest slot used.
struct AttendArguments {
    Step step;
    LayerCache cache;
    const float* qkv = nullptr;
    std::int32_t heads = 0;
    float scale = 1;
    float* output = nullptr;  // [tokens, heads * headDim]
    float softCap = 0;        // as in ProjectArguments, on the scaled scores

    // [heads] for each token, with a stride of 0 if all tokens share them. A sink is one more score in the softmax,
    // whose value is zero. It is neither scaled nor capped.
    Columns sinks;
    DistanceBias distanceBias;  // added to the scaled scores
};

// hidden += postNorm(linear(input)). A result that is not finite is `non_finite`, and is left as it is.
struct AddProjectionArguments {
    Step step;
    Operation operation = Operation::AttentionOutput;
    std::int32_t layer = 0;
    const float* input = nullptr;  // [tokens, columns]
    Linear linear;
    Norm postNorm;
    float* scratch = nullptr;  // [tokens, linear's rows]
    float* hidden = nullptr;   // [tokens, linear's rows]
};

// output = activation(gate(norm(input))) * up(norm(input)), or the first factor alone if `up` has no rows.
struct GateArguments {
    const float* input = nullptr;  // [rows, columns]
    std::int32_t rows = 0;
    Norm norm;
    Linear gate;
    Linear up;
    Activation activation = Activation::Silu;
    float* output = nullptr;  // [rows, gate's rows]
};

// Copies the row of each sequence's last token.
struct SelectLastArguments {
    Step step;
    const float* hidden = nullptr;  // [tokens, width]
    std::int32_t width = 0;
    float* output = nullptr;  // [sequences, width]
};

// Fills Step::samples. A logit that is not finite is `non_finite` under Operation::Logits; the mask's faults are
// under Operation::Sample. After a fault the sample means nothing.
struct SampleArguments {
    Step step;
    const float* logits = nullptr;  // [sequences, vocabulary]
    std::int32_t vocabulary = 0;
};

}  // namespace kvscope
