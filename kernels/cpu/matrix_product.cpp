#include "cpu/matrix_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/matrix_product.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

// A tile's sums fill the registers: 32 with AVX-512, else 16.
constexpr int tileTokens = lanes == 16 ? 6 : lanes == 1 ? 1 : 4;

constexpr int tileRowsFor(int tokens) {
    return tokens == 1 ? 8 : lanes == 16 ? (tokens <= 4 ? 6 : 4) : (tokens == 2 ? 4 : 3);
}

// Each result has one vector of sums, which takes the columns in order and is reduced at the end. That is the one
// order of summation, whatever the tile's shape. The tile's rows are `rowStep` apart.
//
// A tile that fetches asks for its own weights. The last of several passes, which would leave the memory idle, asks for
// the next panel's instead.
template <int Rows, int Tokens, bool Fetches, typename Stored>
HWY_NOINLINE void multiplyTile(const Panel& panel, int row, int rowStep, int token) {
    const std::int64_t columns = panel.weight->columns;
    const Stored* weights = static_cast<const Stored*>(panel.weight->data) + (panel.firstRow + row) * columns;
    const std::int64_t weightStride = rowStep * columns;
    const float* input = panel.input + token * panel.inputStride;
    const std::int64_t inputStride = panel.inputStride;

    Vector sums[Rows][Tokens];
    const auto forEachSum = [&](const auto& action) HWY_ATTR {
        HWY_UNROLL(24)
        for (int i = 0; i < Rows * Tokens; ++i) {
            action(i % Rows, i / Rows);
        }
    };
    forEachSum([&](int r, int t) HWY_ATTR { sums[r][t] = hn::Zero(Floats()); });
    const auto addColumns = [&](std::int64_t column) HWY_ATTR {
        Vector rowWeights[Rows];
        Vector tokenInputs;
        forEachSum([&](int r, int t) HWY_ATTR {
            if (r == 0) {
                tokenInputs = inRegister(loadAsFloats(input + t * inputStride + column));
            }
            if (t == 0) {
                rowWeights[r] = loadAsFloats(weights + r * weightStride + column);
            }
            sums[r][t] = inOrder(hn::MulAdd(rowWeights[r], tokenInputs, sums[r][t]));
        });
    };

    constexpr int lineColumns = cacheLineBytes / sizeof(Stored);
    constexpr int furtherAhead = lanes == 16 && Tokens > 1 ? 24 * lineColumns : 0;  // these have fewer streams
    const bool isLastOfSeveral = token > 0 && token + Tokens == panel.tokens;
    const Stored* wanted = weights + (isLastOfSeveral ? panel.rowsToNext * columns : furtherAhead);
    std::int64_t column = 0;
    for (; Fetches && column + lineColumns <= columns; column += lineColumns) {
        prefetchStreams<Rows>(wanted + column, weightStride * sizeof(Stored));
        HWY_UNROLL(4)
        for (int part = 0; part < lineColumns; part += lanes) {
            addColumns(column + part);
        }
    }
    for (; column + lanes <= columns; column += lanes) {
        addColumns(column);
    }
    if (const int left = static_cast<int>(columns - column); left > 0) {
        Vector lastWeights[Rows];
        Vector lastInputs[Tokens];
        for (int r = 0; r < Rows; ++r) {
            lastWeights[r] = loadUpTo(weights + r * weightStride + column, left);
        }
        for (int t = 0; t < Tokens; ++t) {
            lastInputs[t] = loadUpTo(input + t * inputStride + column, left);
        }
        forEachSum([&](int r, int t) HWY_ATTR { sums[r][t] = hn::MulAdd(lastWeights[r], lastInputs[t], sums[r][t]); });
    }

    float totals[divideUp(Rows * Tokens, 4) * 4];
    HWY_UNROLL(6)
    for (int i = 0; i < Rows * Tokens; i += 4) {
        const auto sumAt = [&](int at) HWY_ATTR { return sums[at % Rows][at / Rows % Tokens]; };
        sumLanesOfFour(Floats(), {sumAt(i), sumAt(i + 1), sumAt(i + 2), sumAt(i + 3)}, totals + i);
    }
    float* output = panel.output + token * panel.outputStride + row;
    const float* bias = panel.bias != nullptr ? panel.bias + panel.firstRow + row : nullptr;
    const auto writeResults = [&](const auto& addendOf) HWY_ATTR {
        forEachSum([&](int r, int t) HWY_ATTR {
            float& result = output[t * panel.outputStride + std::int64_t{r} * rowStep];
            result = totals[t * Rows + r] + addendOf(result, std::int64_t{r} * rowStep);
        });
    };
    if (panel.accumulates || bias != nullptr) {
        writeResults([&](const float& before, std::int64_t at) { return panel.accumulates ? before : bias[at]; });
    } else {
        writeResults([](const float&, std::int64_t) { return 0.0F; });
    }
}

// Takes `tokens` tokens, which are at most `Tokens`, past all of the panel's rows.
template <int Tokens, typename Stored>
void multiplyPass(const Panel& panel, int token, int tokens) {
    if constexpr (Tokens > 1) {
        if (tokens < Tokens) {
            multiplyPass<Tokens - 1, Stored>(panel, token, tokens);
            return;
        }
    }
    constexpr int tileRows = tileRowsFor(Tokens);
    const int run = panel.rowCount / tileRows;
    // A prompt's first pass relies on the panel before it. Narrow tiles always fetch, which spares compiling each
    // twice.
    const bool fetches = token == 0 ? panel.tokens <= 2 * Tokens : token + Tokens == panel.tokens;
    for (int row = 0; row < run; ++row) {
        if (fetches) {
            multiplyTile<tileRows, Tokens, true, Stored>(panel, row, run, token);
        } else {
            multiplyTile<tileRows, Tokens, (Tokens < tileTokens), Stored>(panel, row, run, token);
        }
    }
    for (int t = 0; t < Tokens; ++t) {
        for (int row = run * tileRows; row < panel.rowCount; ++row) {
            multiplyTile<1, 1, false, Stored>(panel, row, 0, token + t);
        }
    }
}

// The passes share the tokens evenly, because one with few tokens spends its time loading and widening the weights.
void multiplyPanel(const Panel& panel) {
    withStoredType(panel.weight->type, [&]<typename Stored>(const Stored*) HWY_ATTR {
        for (int token = 0, passes = divideUp(panel.tokens, tileTokens); passes > 0; --passes) {
            const int tokens = divideUp(panel.tokens - token, passes);
            multiplyPass<tileTokens, Stored>(panel, token, tokens);
            token += tokens;
        }
    });
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope {

HWY_EXPORT(multiplyPanel);

void multiplyPanel(const Panel& panel) {
    HWY_DYNAMIC_DISPATCH(multiplyPanel)(panel);
}

}  // namespace kvscope
#endif
