// Chooses each token's experts. A warp serves a token, and finds the best remaining expert once for each route.
#pragma once

#include "ranks.cuh"
#include "rows.cuh"

#include <cfloat>

namespace kvscope::gpu {

// A lane keeps every 32nd expert, and reads only what it has written itself.
struct RoutingShared {
    float selectionScores[blockWarps][maxExperts];
};

// A token in x for each warp.
inline __device__ void routeTokens(const RouteArguments& arguments) {
    static_assert(maxRoutesPerToken <= warpLanes);
    const Routing& routing = arguments.routing;
    const int token = blockX() * blockWarps + warpInBlock();
    if (token >= arguments.rows) {
        return;
    }
    const float* logits = arguments.logits.of(token);
    float* scores = sharedMemory<RoutingShared>().selectionScores[warpInBlock()];
    const auto forEachExpert = [&](auto action) {
        KVSCOPE_UNROLL_BY_4
        for (int expert = laneInWarp(); expert < routing.experts; expert += warpLanes) {
            action(expert);
        }
    };

    const bool isSoftmax = routing.scoring == ExpertScoring::Softmax;
    float maximum = -FLT_MAX;
    float sum = 0;
    if (isSoftmax) {
        forEachExpert([&](int expert) { maximum = fmaxf(maximum, logits[expert]); });
        maximum = warpMax(maximum, warpLanes);
        forEachExpert([&](int expert) { sum += expf(logits[expert] - maximum); });
        sum = warpSum(sum);
    }
    const auto scoreOfExpert = [&](int expert) {
        return isSoftmax ? expf(logits[expert] - maximum) / sum : sigmoid(logits[expert]);
    };
    forEachExpert([&](int expert) {
        const float bias = arguments.selectionBias != nullptr ? arguments.selectionBias[expert] : 0;
        scores[expert] = fmaxf(scoreOfExpert(expert) + bias, -INFINITY);  // a NaN comes last
    });

    // No two ranks are equal, so the experts that remain are those below the latest choice. Lane i keeps route i.
    Rank latest = ~Rank{0};
    int chosen = 0;
    for (int route = 0; route < routing.chosen; ++route) {
        Rank best = 0;
        forEachExpert([&](int expert) {
            const Rank rank = rankOf(scores[expert], expert);
            best = rank < latest ? greater(best, rank) : best;
        });
        latest = warpReduce(best, [](Rank first, Rank second) { return greater(first, second); });
        chosen = route == laneInWarp() ? idOf(latest) : chosen;
    }

    const bool hasRoute = laneInWarp() < routing.chosen;
    const float score = hasRoute ? scoreOfExpert(chosen) : 0;
    const float divisor = routing.renormalises ? warpSum(score) + routing.epsilon : 1;
    if (hasRoute) {
        const float expertScale = arguments.expertScales != nullptr ? arguments.expertScales[chosen] : 1;
        const float weight = score / divisor * routing.scale * expertScale;
        rowOf(arguments.routes, token, routing.chosen)[laneInWarp()] = {chosen, weight};
    }
}

}  // namespace kvscope::gpu
