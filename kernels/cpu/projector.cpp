#include "cpu/projector.h"

#include "cpu/panels.h"
#include "cpu/quantised_product.h"
#include "cpu/rows.h"

#include <algorithm>
#include <array>
#include <cassert>

namespace kvscope {
namespace {

constexpr int adapterPanelRows = 4;

std::uint64_t stagedBytes(const WorkLimits& limits) {
    return sizeof(float) * limits.tokens * stagedStride(limits.columns);
}

std::uint64_t roundedBytes(const WorkLimits& limits) {
    return sizeof(RoundedBlock) * limits.tokens * (limits.columns / roundedBlockColumns);
}

std::uint64_t lowRankBytes(const WorkLimits& limits) {
    return sizeof(float) * maxFusedLinears * limits.tokens * limits.adapterRank;
}

}  // namespace

Projector::Projector(Device& device, ThreadPool& pool, const WorkLimits& limits)
    : pool_(pool), limits_(limits), stagedInput_(device.allocate(stagedBytes(limits))),
      roundedInput_(device.allocate(roundedBytes(limits))), lowRank_(device.allocate(lowRankBytes(limits))) {
    for (int thread = 0; thread < pool.size(); ++thread) {
        upPanels_.push_back(device.allocate(panelBytes(limits.tokens)));
    }
}

std::uint64_t Projector::scratchBytes(int threads, const WorkLimits& limits) {
    return stagedBytes(limits) + roundedBytes(limits) + lowRankBytes(limits) + threads * panelBytes(limits.tokens);
}

float* Projector::lowRank(int slot) const {
    return addressOf<float>(lowRank_) + std::int64_t{slot} * limits_.tokens * limits_.adapterRank;
}

// Norms the rows into aligned scratch memory if need be, rounds them if a weight is quantised, takes them through the
// adapters' first halves, and returns a panel that reads them.
Panel Projector::stage(const float* input, int tokens, const Norm& norm, std::span<const Linear> linears) {
    const int columns = linears.front().weight.columns;
    const bool rounds =
        std::ranges::any_of(linears, [](const Linear& linear) { return isQuantised(linear.weight.type); });
    const bool copies = norm.scale != nullptr || !rounds;
    auto* copy = addressOf<float>(stagedInput_);
    auto* rounded = rounds ? addressOf<RoundedBlock>(roundedInput_) : nullptr;
    const Panel staged{.input = copies ? copy : input,
                       .inputStride = copies ? stagedStride(columns) : columns,
                       .rounded = rounded,
                       .tokens = tokens};
    pool_.run(divideUp(tokens, tokensPerStagingTask), [&](int task, int) {
        const int first = task * tokensPerStagingTask;
        const int count = std::min(tokensPerStagingTask, tokens - first);
        for (int token = first; copies && token < first + count; ++token) {
            normaliseRow(rowOf(input, token, columns), norm, copy + token * staged.inputStride);
        }
        if (rounds) {
            roundRows({staged.input + first * staged.inputStride, staged.inputStride, count, columns, rounded + first,
                       tokens});
        }
    });

    for (int slot = 0; slot < std::ssize(linears); ++slot) {
        const Adapter& adapter = linears[slot].adapter;
        const int rank = adapter.down.rows;
        if (rank == 0) {
            continue;
        }
        assert(rank <= limits_.adapterRank);
        pool_.run(divideUp(rank, adapterPanelRows), [&](int index, int) {
            Panel panel = staged;
            panel.weight = &adapter.down;
            panel.firstRow = index * adapterPanelRows;
            panel.rowCount = std::min(adapterPanelRows, rank - panel.firstRow);
            panel.output = lowRank(slot) + panel.firstRow;
            panel.outputStride = rank;
            multiplyPanel(panel);
        });
        scaleRow(rowOf(lowRank(slot), 0, tokens * rank), adapter.scale);
    }
    return staged;
}

// `slot` is the linear's place among those that were staged.
void Projector::applyLinear(const Linear& linear, int slot, Panel panel) const {
    multiplyByLinear(linear, panel);
    if (const int rank = linear.adapter.down.rows; rank > 0) {
        panel.weight = &linear.adapter.up;
        panel.input = lowRank(slot);
        panel.inputStride = rank;
        panel.accumulates = true;
        multiplyPanel(panel);
    }
}

template <typename Action>
void Projector::forEachPanel(Panel staged, int rows, const Action& action) {
    const int unitRows = staged.tokens == 1          ? widestVector
                         : staged.rounded != nullptr ? quantisedTileRows
                                                     : denseTileRows;
    // Each thread gets as many panels as the others, so that none is left to finish alone.
    const PanelCut cut(rows, unitRows, staged.tokens, 2 * pool_.size(), pool_.size());
    staged.outputStride = rows;
    pool_.run(cut.count(), [&](int index, int thread) {
        Panel panel = cut.panel(staged, index);
        panel.rowsToNext = panel.rowCount * pool_.size();
        action(panel, thread);
    });
}

void Projector::project(const ProjectArguments& arguments) {
    int width = 0;
    for (const Linear& linear : arguments.linears) {
        width += linear.weight.rows;
    }
    const Panel staged = stage(arguments.input, arguments.rows, arguments.norm, arguments.linears);
    forEachPanel(staged, width, [&](Panel panel, int /*thread*/) {
        const int begin = panel.firstRow;
        const int end = begin + panel.rowCount;
        int offset = 0;
        for (int slot = 0; slot < maxFusedLinears; ++slot) {
            const Linear& linear = arguments.linears[slot];
            panel.firstRow = std::max(begin - offset, 0);
            panel.rowCount = std::min(end - offset, linear.weight.rows) - panel.firstRow;
            if (panel.rowCount > 0) {
                panel.output = arguments.output + offset + panel.firstRow;
                applyLinear(linear, slot, panel);
            }
            offset += linear.weight.rows;
        }
        for (int token = 0; arguments.softCap != 0 && token < arguments.rows; ++token) {
            softCapRow(rowOf(arguments.output, token, width).subspan(begin, end - begin), arguments.softCap);
        }
    });
}

void Projector::gate(const GateArguments& arguments) {
    const int width = arguments.gate.weight.rows;
    const bool hasUp = arguments.up.weight.rows > 0;
    const Panel staged =
        stage(arguments.input, arguments.rows, arguments.norm, std::array{arguments.gate, arguments.up});
    forEachPanel(staged, width, [&](Panel gatePanel, int thread) {
        gatePanel.output = arguments.output + gatePanel.firstRow;
        Panel upPanel = gatePanel;
        upPanel.output = addressOf<float>(upPanels_[thread]);
        upPanel.outputStride = upPanel.rowCount;
        applyLinear(arguments.gate, 0, gatePanel);
        if (hasUp) {
            applyLinear(arguments.up, 1, upPanel);
        }
        for (int token = 0; token < arguments.rows; ++token) {
            gateRow(arguments.activation,
                    {gatePanel.output + token * gatePanel.outputStride, static_cast<std::size_t>(gatePanel.rowCount)},
                    hasUp ? upPanel.output + token * upPanel.outputStride : nullptr);
        }
    });
}

}  // namespace kvscope
