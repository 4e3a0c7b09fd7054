#include "cpu/expert_runner.h"

#include "cpu/panels.h"
#include "cpu/quantised_product.h"
#include "cpu/rounding.h"
#include "cpu/rows.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

// A panel of gates rounds its own results for the down projection, so it must hold whole blocks of them.
static_assert(quantisedTileRows % roundedBlockColumns == 0);

std::uint64_t placesFor(const WorkLimits& limits) {
    return static_cast<std::uint64_t>(limits.tokens) * limits.routesPerToken;
}

std::uint64_t floatBytes(std::uint64_t rows, int columns) {
    return sizeof(float) * rows * stagedStride(columns);
}

std::uint64_t blockBytes(std::uint64_t rows, int columns) {
    return sizeof(RoundedBlock) * rows * (columns / roundedBlockColumns);
}

}  // namespace

ExpertRunner::ExpertRunner(Device& device, ThreadPool& pool, FaultSink& faults, const WorkLimits& limits)
    : pool_(pool), faults_(faults), roundedTokens_(device.allocate(blockBytes(limits.tokens, limits.expertColumns))) {
    const auto rowsOf = [&](int columns) {
        return Rows{device.allocate(floatBytes(placesFor(limits), columns)),
                    device.allocate(blockBytes(placesFor(limits), columns))};
    };
    outer_ = rowsOf(limits.expertColumns);
    inner_ = rowsOf(limits.expertWidth);
    for (int thread = 0; thread < pool.size(); ++thread) {
        upPanels_.push_back(device.allocate(panelBytes(limits.tokens * limits.routesPerToken)));
    }
}

std::uint64_t ExpertRunner::scratchBytes(int threads, const WorkLimits& limits) {
    const auto rowsOf = [&](int columns) {
        return floatBytes(placesFor(limits), columns) + blockBytes(placesFor(limits), columns);
    };
    return blockBytes(limits.tokens, limits.expertColumns) + rowsOf(limits.expertColumns) + rowsOf(limits.expertWidth) +
           threads * panelBytes(limits.tokens * limits.routesPerToken);
}

float* ExpertRunner::Rows::floatsAt(int place, int columns) const {
    return rowOf(addressOf<float>(floats), place, stagedStride(columns)).data();
}

RoundedBlock* ExpertRunner::Rows::blocksOf(const Batch& batch, int columns) const {
    return rowOf(addressOf<RoundedBlock>(rounded), batch.firstPlace, columns / roundedBlockColumns).data();
}

Panel ExpertRunner::Rows::panelOf(const Batch& batch, int columns) const {
    return {.input = floatsAt(batch.firstPlace, columns),
            .inputStride = stagedStride(columns),
            .rounded = blocksOf(batch, columns),
            .tokens = batch.tokens};
}

void ExpertRunner::run(const ExpertsArguments& arguments) {
    sortRoutes(arguments);
    if (!batches_.empty()) {
        gatherInputs(arguments);
        gateAll(arguments);
        projectAllDown(arguments);
    }
    sumResults(arguments);
}

void ExpertRunner::sortRoutes(const ExpertsArguments& arguments) {
    const int routes = arguments.step.tokenCount * arguments.chosen;
    const auto isKnown = [&](int expert) { return expert >= 0 && expert < arguments.experts; };
    nextPlaces_.assign(arguments.experts, 0);
    for (int route = 0; route < routes; ++route) {
        if (const int expert = arguments.routes[route].id; isKnown(expert)) {
            ++nextPlaces_[expert];
        } else {
            const StepToken token = arguments.step.tokens[route / arguments.chosen];
            faults_.report(arguments.step, token.sequence,
                           {FaultKind::ExpertOutOfRange, Operation::Experts, arguments.layer, token.position, expert,
                            arguments.experts});
        }
    }
    batches_.clear();
    for (int expert = 0, place = 0; expert < arguments.experts; ++expert) {
        if (const int tokens = std::exchange(nextPlaces_[expert], place); tokens > 0) {
            batches_.push_back({.expert = expert, .firstPlace = place, .tokens = tokens});
            place += tokens;
        }
    }
    placeOfRoute_.assign(routes, noValue);
    tokenOfPlace_.resize(routes);
    for (int route = 0; route < routes; ++route) {
        if (const int expert = arguments.routes[route].id; isKnown(expert)) {
            placeOfRoute_[route] = nextPlaces_[expert]++;
            tokenOfPlace_[placeOfRoute_[route]] = route / arguments.chosen;
        }
    }
}

// Each token is rounded once, and then copied to its places.
void ExpertRunner::gatherInputs(const ExpertsArguments& arguments) {
    const int tokens = arguments.step.tokenCount;
    const int columns = arguments.gate.shape.columns;
    const bool gateRounds = isQuantised(arguments.gate.shape.type);
    const bool upRounds = arguments.up.shape.rows > 0 ? isQuantised(arguments.up.shape.type) : gateRounds;
    auto* rounded = addressOf<RoundedBlock>(roundedTokens_);
    const int blocks = gateRounds || upRounds ? columns / roundedBlockColumns : 0;
    if (blocks > 0) {
        pool_.run(divideUp(tokens, tokensPerStagingTask), [&](int task, int) {
            const int first = task * tokensPerStagingTask;
            roundRows({rowOf(arguments.input, first, columns).data(), columns,
                       std::min(tokensPerStagingTask, tokens - first), columns, rounded + first, tokens});
        });
    }
    const int tasks = tokens == 1 ? 1 : static_cast<int>(batches_.size());  // a token's copies are not worth sharing
    pool_.run(tasks, [&](int task, int) {
        for (const Batch& batch : std::span(batches_).subspan(task, batches_.size() / tasks)) {
            const std::span own = std::span(tokenOfPlace_).subspan(batch.firstPlace, batch.tokens);
            RoundedBlock* gathered = outer_.blocksOf(batch, columns);
            for (int block = 0; block < blocks; ++block) {
                for (const int token : own) {
                    *gathered++ = rowOf(rounded, block, tokens)[token];
                }
            }
            for (int index = 0; !(gateRounds && upRounds) && index < batch.tokens; ++index) {
                std::ranges::copy(rowOf(arguments.input, own[index], columns),
                                  outer_.floatsAt(batch.firstPlace + index, columns));
            }
        }
    });
}

// Calls `action(batch, panel, thread)` for the panels of every batch's matrix, in one run of the pool.
template <typename Action>
void ExpertRunner::forEachPanel(const Matrix& shape, int unitRows, const Rows& inputs, const Action& action) {
    constexpr int leastTasksPerThread = 4;
    const int leastPanels = divideUp(leastTasksPerThread * pool_.size(), static_cast<int>(batches_.size()));
    const auto cutOf = [&](const Batch& batch) { return PanelCut(shape.rows, unitRows, batch.tokens, leastPanels, 1); };
    int tasks = 0;
    for (Batch& batch : batches_) {
        batch.firstTask = tasks;
        tasks += cutOf(batch).count();
    }
    pool_.run(tasks, [&](int task, int thread) {
        const Batch& batch = *std::prev(std::ranges::upper_bound(batches_, task, {}, &Batch::firstTask));
        Panel panel = cutOf(batch).panel(inputs.panelOf(batch, shape.columns), task - batch.firstTask);
        panel.rowsToNext = panel.rowCount * pool_.size();
        action(batch, panel, thread);
    });
}

void ExpertRunner::gateAll(const ExpertsArguments& arguments) {
    const int width = arguments.gate.shape.rows;
    const bool hasUp = arguments.up.shape.rows > 0;
    forEachPanel(arguments.gate.shape, quantisedTileRows, outer_, [&](const Batch& batch, Panel gates, int thread) {
        gates.output = inner_.floatsAt(batch.firstPlace, width) + gates.firstRow;
        gates.outputStride = stagedStride(width);
        multiplyByLinear(arguments.gate.of(batch.expert), gates);
        Panel ups = gates;
        ups.output = addressOf<float>(upPanels_[thread]);
        ups.outputStride = ups.rowCount;
        if (hasUp) {
            multiplyByLinear(arguments.up.of(batch.expert), ups);
        }
        for (int token = 0; token < batch.tokens; ++token) {
            gateExpertRow(arguments.gating, rowOf(gates.output + token * gates.outputStride, 0, gates.rowCount),
                          hasUp ? ups.output + token * ups.outputStride : nullptr);
        }
        if (isQuantised(arguments.down.shape.type)) {
            const std::int64_t firstBlock = gates.firstRow / roundedBlockColumns;
            roundRows({gates.output, gates.outputStride, batch.tokens, gates.rowCount,
                       inner_.blocksOf(batch, width) + firstBlock * batch.tokens, batch.tokens});
        }
    });
}

void ExpertRunner::projectAllDown(const ExpertsArguments& arguments) {
    const Matrix& shape = arguments.down.shape;
    const int unitRows =
        isQuantised(shape.type) ? quantisedTileRows : 2 * denseTileRows;  // whole tiles of one token too
    forEachPanel(shape, unitRows, inner_, [&](const Batch& batch, Panel panel, int /*thread*/) {
        panel.output = outer_.floatsAt(batch.firstPlace, shape.rows) + panel.firstRow;
        panel.outputStride = stagedStride(shape.rows);
        multiplyByLinear(arguments.down.of(batch.expert), panel);
    });
}

// A token's results are added in the order of its routes, whichever places they had.
void ExpertRunner::sumResults(const ExpertsArguments& arguments) {
    const int width = arguments.down.shape.rows;
    pool_.run(arguments.step.tokenCount, [&](int token, int) {
        const std::span sum = rowOf(arguments.output, token, width);
        std::ranges::fill(sum, 0.0F);
        for (int route = token * arguments.chosen; route < (token + 1) * arguments.chosen; ++route) {
            if (const int place = placeOfRoute_[route]; place != noValue) {
                addScaledRow({outer_.floatsAt(place, width), sum.size()}, arguments.routes[route].weight, sum.data());
            }
        }
    });
}

}  // namespace kvscope
