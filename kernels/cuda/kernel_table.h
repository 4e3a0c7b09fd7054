// What the host and the kernels agree on: each kernel's name, its one argument, and how its grid divides the work.
#pragma once

#include "expert_arguments.h"
#include "recurrent_arguments.h"
#include "row_arguments.h"

namespace kvscope::gpu {

using Bits64 = unsigned long long;  // the type that CUDA's 64-bit atomics take

// Ampere is the first with asynchronous copies and bf16 tensor cores. Below it, the kernels that use them are empty.
inline constexpr int firstTensorArchitecture = 80;
inline constexpr int tensorCoreGain = 4;  // the weakest of them do 256 multiply-adds a cycle, against 64 in fp32

inline constexpr int warpLanes = 32;
inline constexpr int blockWarps = 4;
inline constexpr int blockThreads = blockWarps * warpLanes;  // of every kernel

KVSCOPE_PORTABLE int divideRoundingUp(int count, int size) {
    return count / size + (count % size != 0 ? 1 : 0);
}

// A block per row. Norms it (if the norm is set) into whichever output is not null.
struct StageRowsArguments {
    const float* input = nullptr;
    std::int32_t columns = 0;
    Norm norm;
    float* floats = nullptr;
    std::uint16_t* bfloats = nullptr;
};

// The most input rows of a matrix-vector kernel. Each row costs it about two instructions for every weight, and
// quantised weights arrive so fast that from five rows on they are better served by tensor cores, where there are any.
inline constexpr int maxMatvecRows = 8;
inline constexpr int maxQuantisedMatvecRows = 4;

inline constexpr int matvecBlockRows = 8;  // of the weights
inline constexpr int gateBlockRows = matvecBlockRows / 2;

KVSCOPE_PORTABLE bool isVectorAligned(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
}

// Whether a matrix can be read 16 bytes at a time. A quantised one always can.
KVSCOPE_PORTABLE bool hasAlignedRows(const Matrix& matrix) {
    return matrix.columns % 8 == 0 && isVectorAligned(matrix.data);
}

// The quantised types that have loops of their own. Nearly every weight of the usual GGUF files is in one of them.
KVSCOPE_PORTABLE constexpr bool isCommonQuantisation(WeightType type) {
    return type == WeightType::Q8_0 || type == WeightType::Q4_0 || type == WeightType::Q5_0 ||
           type == WeightType::Q4_K || type == WeightType::Q5_K || type == WeightType::Q6_K ||
           type == WeightType::MXFP4;
}

enum class Epilogue : std::int32_t {
    Store,     // the linears' results, side by side
    Activate,  // activation(first linear)
    Gate,      // activation(first linear) * second linear
    Add,       // added to the output, and guarded against non-finite results
};

// A product with all that follows it: adapters, biases, and the epilogue.
//
// The matrix-vector kernels do all of it. They have a block per matvecBlockRows rows of one linear, or under
// Epilogue::Gate per gateBlockRows rows of both, and are named for the most input rows that they take.
//   matvec takes anything.
//   matvecBfloat takes one row, and only BF16 with hasAlignedRows.
//   matvecQuantised takes only isCommonQuantisation types, one type under Epilogue::Gate, and no layer norm. Its input
//     and the norm's scales must be aligned to 16 bytes.
struct FusedProductArguments {
    ProjectArguments product;
    std::int32_t outputStride = 0;
    const float* lowRank = nullptr;  // [rows, lowRankStride]: what the adapters' `down` matrices gave, side by side
    std::int32_t lowRankStride = 0;
    Epilogue epilogue = Epilogue::Store;
    Activation activation = Activation::Silu;
    Step step;  // this and what follows serve the guard of Epilogue::Add
    Operation operation = Operation::AttentionOutput;
    std::int32_t layer = 0;
};

// Adds up the splits of a product of many rows, and applies the row scales, the biases and the epilogue. A row in x, a
// thread per output column in y. The first split of a linear with an adapter has been scaled already.
struct FinishProductArguments {
    FusedProductArguments fused;
    const float* sums = nullptr;  // [splits, rows, sumStride]: the linears' results side by side, adapters included
    std::int32_t sumStride = 0;
    std::int32_t splits = 1;
};

inline constexpr int tensorTileRows = 64;       // of the input
inline constexpr int tensorTileOutputs = 128;   // weight rows
inline constexpr int tensorStageColumns = 128;  // multiplied between two barriers

// The input rows that one block of a tiled product multiplies.
struct RowTile {
    std::int32_t firstRow = 0;
    std::int32_t rows = 0;  // the block takes no more than a tile holds
    std::int32_t expert = 0;
};

// Turns a tiled product into one of experts. Each tile of the input then has weights of its own, and the product's
// matrices give only their shapes. The number of tiles is that of the worst routing, so the last ones have no rows.
struct ExpertTiles {
    KVSCOPE_PORTABLE RowTile tileAt(int index, int inputRows) const {
        return tiles != nullptr ? tiles[index] : RowTile{index * tensorTileRows, inputRows - index * tensorTileRows};
    }

    KVSCOPE_PORTABLE Matrix weightOf(const RowTile& tile, Matrix weight, int matrix) const {
        weight.data = tiles != nullptr ? matrices[matrix][tile.expert] : weight.data;
        return weight;
    }

    const RowTile* tiles = nullptr;  // [count]; null for a plain product
    std::int32_t count = 0;
    const void* const* matrices[2] = {};  // [experts], for each matrix of the product
};

// A block per tile of the input's rows in x, per tensorTileOutputs rows of one matrix in y, from firstTile on, and per
// split of the columns in z. A split needs at least one stage, and every matrix needs hasAlignedRows.
struct TensorProductArguments {
    const std::uint16_t* input = nullptr;  // [rows, columns], bf16
    std::int32_t rows = 0;
    Matrix weights[maxFusedLinears];  // unused ones have no rows
    float* sums = nullptr;            // [splits, rows, sumStride]: the matrices' results side by side
    std::int32_t sumStride = 0;
    std::int32_t firstTile = 0;
    ExpertTiles experts;
};

inline constexpr int matmulTile = tensorTileRows;  // so that the same RowTiles serve both

// A block per tile of the output: weight rows in x, from firstOutput on, and input rows in y.
struct MatmulArguments {
    const float* input = nullptr;
    std::int32_t rows = 0;
    Matrix weight;
    float* output = nullptr;
    std::int32_t outputStride = 0;
    float scale = 1;
    bool adds = false;                  // to what the output holds
    const float* heldScales = nullptr;  // [weight.rows], or null: they first multiply what it holds
    std::int32_t firstOutput = 0;
    ExpertTiles experts;
};

// A route is one pair of a token and an expert, and route r is of token r / chosen.
//
// The expert matrix-vector kernels multiply each route by itself: a route in y, and in x a warp per matvecBlockRows
// weight rows, or per gateBlockRows rows of both the gate and the up projection. Their names say what they take, as
// those of the other matrix-vector kernels do.
struct ExpertMatvecArguments {
    ExpertsArguments experts;
    bool isDown = false;
    const float* input = nullptr;  // a row for each token, or with `isDown` for each route
    float* output = nullptr;       // a row for each route: gated, or with `isDown` not yet scaled and biased
};

// For the kernels around the experts' tiled products, whose rows are the routes in the order of their experts.
//   groupRoutes, in one block, fills `places` and `tiles`.
//   stageRoutes, a route in x, copies the input of the route's token to its staged row.
//   gateRoutes, a route in x, turns the sums of the gate and the up projection into its staged row.
//   sumRoutes, a token in x and a thread per column in y, writes the output from the sums of the down projection.
struct GroupedRoutesArguments {
    ExpertsArguments experts;
    std::int32_t* places = nullptr;  // [routes]: each one's row. For sumRoutes, null means that route r has row r.
    RowTile* tiles = nullptr;
    std::int32_t tileCount = 0;
    const float* sums = nullptr;
    float* floats = nullptr;  // the staged rows go to whichever is not null
    std::uint16_t* bfloats = nullptr;
};

// The recurrence kernels take keys up to the size in their name. They have a sequence in x, a head in y, and this many
// rows of the head's state in z.
inline constexpr int recurrenceBlockRows = 16;

inline constexpr int attentionBlockHeads = 4;  // query heads that share one reading of a KV head

// The elements of a head whose values one block mixes. A wider head takes several blocks, which each score all of it.
inline constexpr int attentionSliceElements = 256;

// What one split of the context gave one query head.
struct AttentionPart {
    float maximum = 0;
    float sum = 0;  // of exp(score - maximum)
    AttendedRange range;
};

// The pairs of a token and a query head that share one reading of a KV head in a prompt.
inline constexpr int attentionTileRows = 32;
inline constexpr int tensorAttentionRows = 64;

// Attention for some of a step's tokens, with a split of the context in z.
//   attendSplit: a token in x, and in y one slice of up to attentionBlockHeads heads. Only it adds a distance bias.
//   attendTile, for heads up to the size in its name: a KV head in y. In x, a tile for each attentionTileRows rows of
//     a KV head and one more for each sequence, which must be numbered in the order of their tokens.
//   attendTensor: the same with tiles of tensorAttentionRows, for heads whose size is a multiple of 8.
// mergeSplits follows if there are several splits: a token in x, a head in y, mergedBlockElements of it in z.
struct SplitAttentionArguments {
    AttendArguments attend;
    std::int32_t firstToken = 0;
    std::int32_t tokenCount = 0;
    std::int32_t splits = 1;
    bool tiled = false;              // then even a split with no pages leaves its parts
    AttentionPart* parts = nullptr;  // [tokenCount, heads, splits]
    float* partValues = nullptr;     // [tokenCount, heads, splits, headDim], not yet divided by the sum
};

KVSCOPE_PORTABLE int mergedBlockElements(int splits) {
    return splits <= 8 ? blockThreads : splits <= 32 ? 32 : 16;
}

inline constexpr int sliceLogits = 2048;
inline constexpr int cutDigitBits = 11;
inline constexpr int cutBins = 1 << cutDigitBits;

// A score above a token id, packed so that the greater rank has the higher score or else the lower id. 0 is no token.
using Rank = Bits64;

struct SliceSummary {
    float maximum = 0;
    float sum = 0;                     // of exp(logit - maximum)
    float weightedSum = 0;             // of exp(logit - maximum) * (logit - maximum)
    float blockedSum = 0;              // as `sum`, of the tokens that the mask forbids
    Rank best = 0;                     // by penalised score, among the allowed tokens
    Rank top[mostTopCandidates] = {};  // only the first topCountOf(the sampler) are written
};

// What the sampling kernels hand on to each other for one sequence.
struct SamplerState {
    float maximum = 0;  // of the logits
    float sum = 0;
    float bestScore = 0;
    std::int32_t drawing = 0;     // 0 when the choice is greedy, or there is none
    std::uint32_t lowestKey = 0;  // of the scores that the finished cuts keep
    std::uint32_t topKKey = 0;    // the same before top-p
    std::uint32_t cutKey = 0;     // the digits found so far of the cut in progress
    Bits64 needed = 0;            // the weight still to be kept among the scores that have those digits
    Bits64 keptWeight = 0;
    Rank winner = 0;
    std::uint32_t finishedBlocks = 0;
    Bits64 bins[cutBins] = {};
};

// A slice of the logits in x and a sequence in y; for summariseLogits, a sequence in x.
struct SamplingArguments {
    SampleArguments sample;
    SliceSummary* summaries = nullptr;  // [sequences, slices]
    SamplerState* states = nullptr;     // [sequences]
};

enum class Cut : std::int32_t { TopK, TopP };

// Finds the digit of a cut's key that starts at bit `shift` and ends below `knownBits`.
struct NarrowCutArguments {
    SamplingArguments sampling;
    Cut cut = Cut::TopK;
    std::uint32_t knownBits = 0;
    std::int32_t shift = 0;
};

// Any grid. `sink` is written only if the memory is not all zeros.
struct ReadMemoryArguments {
    const std::byte* memory = nullptr;
    std::int64_t bytes = 0;
    std::uint32_t* sink = nullptr;
};

}  // namespace kvscope::gpu

#define KVSCOPE_FOR_EACH_KERNEL(KERNEL)                                                                                \
    KERNEL(embedTokens, EmbedArguments)                                                                                \
    KERNEL(selectLastRows, SelectLastArguments)                                                                        \
    KERNEL(stageRows, gpu::StageRowsArguments)                                                                         \
    KERNEL(addRows, AddProjectionArguments)                                                                            \
    KERNEL(finishProduct, gpu::FinishProductArguments)                                                                 \
    KERNEL(matvecBfloat, gpu::FusedProductArguments)                                                                   \
    KERNEL(matvec1, gpu::FusedProductArguments)                                                                        \
    KERNEL(matvec4, gpu::FusedProductArguments)                                                                        \
    KERNEL(matvec8, gpu::FusedProductArguments)                                                                        \
    KERNEL(matvecQuantised1, gpu::FusedProductArguments)                                                               \
    KERNEL(matvecQuantised4, gpu::FusedProductArguments)                                                               \
    KERNEL(matmul, gpu::MatmulArguments)                                                                               \
    KERNEL(tensorProduct, gpu::TensorProductArguments)                                                                 \
    KERNEL(routeTokens, RouteArguments)                                                                                \
    KERNEL(expertMatvec, gpu::ExpertMatvecArguments)                                                                   \
    KERNEL(expertMatvecBfloat, gpu::ExpertMatvecArguments)                                                             \
    KERNEL(expertMatvecQuantised, gpu::ExpertMatvecArguments)                                                          \
    KERNEL(groupRoutes, gpu::GroupedRoutesArguments)                                                                   \
    KERNEL(stageRoutes, gpu::GroupedRoutesArguments)                                                                   \
    KERNEL(gateRoutes, gpu::GroupedRoutesArguments)                                                                    \
    KERNEL(sumRoutes, gpu::GroupedRoutesArguments)                                                                     \
    KERNEL(combineRows, CombineArguments)                                                                              \
    KERNEL(blendStates, BlendArguments)                                                                                \
    KERNEL(convolveTokens, ConvolveArguments)                                                                          \
    KERNEL(recur128, RecurArguments)                                                                                   \
    KERNEL(recur256, RecurArguments)                                                                                   \
    KERNEL(rotateAndStoreHeads, RotateAndStoreArguments)                                                               \
    KERNEL(attendSplit, gpu::SplitAttentionArguments)                                                                  \
    KERNEL(attendTile64, gpu::SplitAttentionArguments)                                                                 \
    KERNEL(attendTile128, gpu::SplitAttentionArguments)                                                                \
    KERNEL(attendTile256, gpu::SplitAttentionArguments)                                                                \
    KERNEL(attendTensor64, gpu::SplitAttentionArguments)                                                               \
    KERNEL(attendTensor128, gpu::SplitAttentionArguments)                                                              \
    KERNEL(attendTensor256, gpu::SplitAttentionArguments)                                                              \
    KERNEL(mergeSplits, gpu::SplitAttentionArguments)                                                                  \
    KERNEL(scanLogits, gpu::SamplingArguments)                                                                         \
    KERNEL(summariseLogits, gpu::SamplingArguments)                                                                    \
    KERNEL(narrowCut, gpu::NarrowCutArguments)                                                                         \
    KERNEL(drawToken, gpu::SamplingArguments)                                                                          \
    KERNEL(readMemory, gpu::ReadMemoryArguments)

namespace kvscope::gpu {

// What a fault record names its kernel by.
#define KVSCOPE_ENUMERATOR(name, Arguments) name,
// NOLINTNEXTLINE(readability-identifier-naming): each is spelled as its kernel
enum class KernelId : std::int32_t { KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_ENUMERATOR) };
#undef KVSCOPE_ENUMERATOR

// The blocks that a multiprocessor has registers for. Asking for few keeps ptxas from spilling to fit more.
KVSCOPE_PORTABLE constexpr int residentBlocks(KernelId kernel) {
    switch (kernel) {
    case KernelId::expertMatvecBfloat:
    case KernelId::expertMatvecQuantised:
    case KernelId::matvecBfloat:
    case KernelId::matvecQuantised1:
    case KernelId::matvec1: return 4;  // they wait for memory, so they need the most loads in flight
    case KernelId::matvec8:
    case KernelId::tensorProduct:
    case KernelId::attendTile256:
    case KernelId::attendTensor128:
    case KernelId::attendTensor256: return 2;  // their sums and operands need more than 168 registers
    default: return 3;
    }
}

}  // namespace kvscope::gpu
