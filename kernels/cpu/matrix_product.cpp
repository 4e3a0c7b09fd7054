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
    return tokens == 1 ? 8 : tokens == 4 ? 3 : 4;
}

// Each result has one vector of sums, which takes the columns in order and is reduced at the end. That is the one
// order of summation, whatever the tile's shape. The tile's rows are `rowStep` apart.
//
// A lone token fetches its own weights. Of several passes the last, which would leave the memory idle, fetches the next
// panel's.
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
    const Stored* wanted = weights + (token == 0 ? 0 : panel.rowsToNext) * columns;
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

// Takes the tokens from `token` on, `Tokens` at a time, and leaves the rest to narrower tiles.
template <int Tokens, typename Stored>
void multiplyTokens(const Panel& panel, int token) {
    constexpr int tileRows = tileRowsFor(Tokens);
    const int run = panel.rowCount / tileRows;
    for (; token + Tokens <= panel.tokens; token += Tokens) {
        for (int row = 0; row < run; ++row) {
            if (token == 0 ? Tokens == 1 : Tokens == tileTokens && token + 2 * Tokens > panel.tokens) {
                multiplyTile<tileRows, Tokens, true, Stored>(panel, row, run, token);
            } else {
                multiplyTile<tileRows, Tokens, false, Stored>(panel, row, run, token);
            }
        }
        for (int t = 0; t < Tokens; ++t) {
            for (int row = run * tileRows; row < panel.rowCount; ++row) {
                multiplyTile<1, 1, false, Stored>(panel, row, 0, token + t);
            }
        }
    }
    if constexpr (Tokens > 1) {
        multiplyTokens<Tokens / 2, Stored>(panel, token);
    }
}

void multiplyPanel(const Panel& panel) {
    withStoredType(panel.weight->type,
                   [&]<typename Stored>(const Stored*) HWY_ATTR { multiplyTokens<tileTokens, Stored>(panel, 0); });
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
