#include "cpu/token_rows.h"

#include "cpu/rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace kvscope {
namespace {

// One group of one token's columns. It is worked on in pieces on the stack, so the output may be any of the inputs.
class CombinedGroup {
public:
    CombinedGroup(const CombineArguments& arguments, int token, int group)
        : arguments_(arguments), token_(token), group_(group) {}

    // `factor` multiplies the gated and normed input.
    void write(float factor) {
        const int columns = arguments_.groupColumns;
        const bool hasGate = arguments_.gate.data != nullptr;
        if (hasGate && arguments_.gateUse == GateUse::OnePerGroup) {
            float gate = arguments_.gate.of(token_)[group_];
            gateRow(arguments_.activation, {&gate, 1}, nullptr);
            factor *= gate;
        }
        const bool isNormed = arguments_.norm != GroupNorm::None;
        factor *= isNormed ? normFactor() : 1;
        for (int first = 0; first < columns; first += pieceColumns) {
            const bool isLoaded = isNormed && columns <= pieceColumns;
            const std::span piece = isLoaded ? std::span(values_).first(columns) : load(first);
            if (factor != 1) {
                scaleRow(piece, factor);
            }
            if (arguments_.norm == GroupNorm::Rms) {
                applyWeights(first, piece);
            }
            if (hasGate && arguments_.gateUse == GateUse::AfterNorm) {
                applyGate(first, piece);
            }
            if (arguments_.addend.data != nullptr) {
                addRow({startOf(arguments_.addend, 0) + first, piece.size()}, piece.data());
            }
            if (arguments_.scale != 1) {
                scaleRow(piece, arguments_.scale);
            }
            std::ranges::copy(piece, startOf(arguments_.output, 0) + first);
        }
    }

private:
    static constexpr int pieceColumns = 1024;

    float* startOf(Columns columns, int groupStride) const {
        return columns.of(token_) + std::int64_t{group_} * (groupStride != 0 ? groupStride : arguments_.groupColumns);
    }

    // Returns the piece from column `first` on, as the norm measures it.
    std::span<float> load(int first) {
        const std::span piece = std::span(values_).first(std::min(pieceColumns, arguments_.groupColumns - first));
        std::copy_n(startOf(arguments_.input, arguments_.inputGroupStride) + first, piece.size(), piece.begin());
        if (arguments_.gate.data != nullptr && arguments_.gateUse == GateUse::BeforeNorm) {
            applyGate(first, piece);
        }
        if (arguments_.norm == GroupNorm::Clip) {
            applyWeights(first, piece);
        }
        return piece;
    }

    float normFactor() {
        float squares = 0;
        for (int first = 0; first < arguments_.groupColumns; first += pieceColumns) {
            const std::span piece = load(first);
            squares += dotOfRows(piece, piece.data());
        }
        return arguments_.norm == GroupNorm::Rms
                   ? 1 / std::sqrt(squares / static_cast<float>(arguments_.groupColumns) + arguments_.normConstant)
                   : std::min(arguments_.normConstant / (std::sqrt(squares) + 1e-6F), 1.0F);
    }

    void applyWeights(int first, std::span<float> piece) const {
        if (arguments_.weights != nullptr) {
            const std::span weights =
                rowOf(arguments_.weights, arguments_.weightsPerGroup ? group_ : 0, arguments_.groupColumns);
            multiplyRow(weights.subspan(first, piece.size()), piece.data());
        }
    }

    void applyGate(int first, std::span<float> piece) {
        const std::span gates = std::span(gates_).first(piece.size());
        std::copy_n(startOf(arguments_.gate, arguments_.gateGroupStride) + first, gates.size(), gates.begin());
        gateRow(arguments_.activation, gates, nullptr);
        multiplyRow(gates, piece.data());
    }

    const CombineArguments& arguments_;
    int token_;
    int group_;
    alignas(64) std::array<float, pieceColumns> values_;
    alignas(64) std::array<float, pieceColumns> gates_;
};

void takeSoftmax(std::span<float> scores) {
    const float largest = largestOf(scores);
    for (float& score : scores) {
        score = std::exp(score - largest);
    }
    scaleRow(scores, 1 / std::accumulate(scores.begin(), scores.end(), 0.0F));
}

}  // namespace

void combineToken(const CombineArguments& arguments, int token, FaultSink& faults) {
    const Step& step = arguments.step;
    const PositionScale& growth = arguments.positionScale;
    const float factor =
        arguments.inputScale * (growth.strength != 0 ? growth.at(step.tokens[token].encodedPosition()) : 1);
    for (int group = 0; group < arguments.groups; ++group) {
        CombinedGroup(arguments, token, group).write(factor);
        if (arguments.checkedLayer == noValue) {
            continue;
        }
        const std::span results = rowOf(arguments.output.of(token), group, arguments.groupColumns);
        if (const auto column = findBeyond(results, std::numeric_limits<float>::max())) {
            faults.report(step, step.tokens[token].sequence,
                          {FaultKind::NonFinite, arguments.operation, arguments.checkedLayer,
                           step.tokens[token].position, group * arguments.groupColumns + *column});
        }
    }
}

void blendToken(const BlendArguments& arguments, int token) {
    const int count = arguments.earlierCount + 1;
    const auto width = static_cast<float>(arguments.width);
    const auto stateAt = [&](int index) {
        return index < arguments.earlierCount ? rowOf(arguments.earlier.of(token), index, arguments.width)
                                              : rowOf(arguments.latest.of(token), 0, arguments.width);
    };
    std::array<float, maxBlendedStates> normFactors;
    std::array<float, maxBlendedStates> shares;
    for (int index = 0; index < count; ++index) {
        const std::span state = stateAt(index);
        normFactors[index] = 1 / std::sqrt(dotOfRows(state, state.data()) / width + 1e-6F);
        shares[index] = dotOfRows(state, arguments.query) * normFactors[index] / std::sqrt(width);
    }
    takeSoftmax(std::span(shares).first(count));
    const std::span output = rowOf(arguments.output, token, arguments.width);
    std::ranges::fill(output, 0.0F);
    for (int index = 0; index < count; ++index) {
        addScaledRow(stateAt(index), shares[index] * normFactors[index], output.data());
    }
}

void routeToken(const RouteArguments& arguments, int token) {
    const Routing& routing = arguments.routing;
    std::array<float, maxExperts> storage;
    const std::span scores = std::span(storage).first(routing.experts);
    std::copy_n(arguments.logits.of(token), scores.size(), scores.begin());
    if (routing.scoring == ExpertScoring::Softmax) {
        takeSoftmax(scores);
    } else {
        gateRow(Activation::Sigmoid, scores, nullptr);
    }

    // The best so far stay in order, and each one's `weight` holds what it is ranked by.
    const std::span routes = rowOf(arguments.routes, token, routing.chosen);
    for (int id = 0; id < routing.experts; ++id) {
        const float biased = scores[id] + (arguments.selectionBias != nullptr ? arguments.selectionBias[id] : 0);
        const float rank = std::isnan(biased) ? -std::numeric_limits<float>::infinity() : biased;
        int place = std::min(id, routing.chosen);
        for (; place > 0 && rank > routes[place - 1].weight; --place) {
            if (place < routing.chosen) {
                routes[place] = routes[place - 1];
            }
        }
        if (place < routing.chosen) {
            routes[place] = {id, rank};
        }
    }

    float total = 0;
    for (const RoutedExpert& route : routes) {
        total += scores[route.id];
    }
    for (RoutedExpert& route : routes) {
        route.weight = scores[route.id] / (routing.renormalises ? total + routing.epsilon : 1) * routing.scale *
                       (arguments.expertScales != nullptr ? arguments.expertScales[route.id] : 1);
    }
}

}  // namespace kvscope
