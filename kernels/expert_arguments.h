// The arguments of the two operations of a mixture of experts: choosing each token's experts, and running them.
#pragma once

#include "arguments.h"

namespace kvscope {

inline constexpr int maxExperts = 1024;
inline constexpr int maxRoutesPerToken = 32;

// The softmax of the chosen logits alone is `Softmax` with renormalisation.
enum class ExpertScoring : std::int32_t { Softmax, Sigmoid };

struct Routing {
    std::int32_t experts = 0;
    std::int32_t chosen = 0;
    ExpertScoring scoring = ExpertScoring::Softmax;
    bool renormalises = true;  // the chosen scores are divided by their sum plus `epsilon`
    float epsilon = 0;
    float scale = 1;  // then they are multiplied by this
};

// Chooses the experts with the highest score plus selection bias, best first, and of equals the lowest id. The bias has
// no part in their weights. Whatever the logits hold, NaN included, the ids are distinct and in range.
struct RouteArguments {
    std::int32_t rows = 0;
    Columns logits;  // [experts] for each token
    Routing routing;
    const float* selectionBias = nullptr;  // [experts], or null
    const float* expertScales = nullptr;   // [experts], or null: a last factor of each expert's weight
    RoutedExpert* routes = nullptr;        // [rows, chosen]
};

// How an expert turns its gate g and its up projection u into one number.
struct Gating {
    enum class Kind : std::int32_t {
        Plain,    // activation(g) * u, or the first factor alone if the expert has no up projection
        Clamped,  // g = min(g, gateLimit), u is held within upLimit, and then g * sigmoid(sharpness * g) * (u + 1)
        Capped,   // gateLimit * tanh(g / gateLimit) * sigmoid(g) * upLimit * tanh(u / upLimit)
    };

    Kind kind = Kind::Plain;
    Activation activation = Activation::Silu;
    float gateLimit = 0;
    float upLimit = 0;
    float sharpness = 1;
};

// One projection of every expert.
struct ExpertLinears {
    KVSCOPE_PORTABLE Linear of(std::int32_t expert) const {
        const std::int64_t firstRow = std::int64_t{expert} * shape.rows;
        return {{matrices[expert], shape.type, shape.rows, shape.columns},
                bias != nullptr ? bias + firstRow : nullptr,
                {},
                rowScales != nullptr ? rowScales + firstRow : nullptr};
    }

    Matrix shape;                           // of one expert's matrix, without its data
    const void* const* matrices = nullptr;  // [experts]
    const float* bias = nullptr;            // [experts, rows], or null
    const float* rowScales = nullptr;       // [experts, rows], or null
};

// output = the sum, in the order of a token's routes, of weight * down(gating(gate(input), up(input))).
// Only the experts that a token is routed to are read. An id outside them is `expert_out_of_range`, and adds nothing.
struct ExpertsArguments {
    Step step;
    std::int32_t layer = 0;
    std::int32_t experts = 0;
    std::int32_t chosen = 0;
    const RoutedExpert* routes = nullptr;  // [tokens, chosen]
    const float* input = nullptr;          // [tokens, gate's columns]
    ExpertLinears gate;
    ExpertLinears up;  // may have no rows
    ExpertLinears down;
    Gating gating;
    float* output = nullptr;  // [tokens, down's rows]
};

}  // namespace kvscope
