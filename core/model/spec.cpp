#include "model/spec.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace kvscope {
namespace {

constexpr double fullTurn = 2 * std::numbers::pi;

// Returns the share of a pair's frequency that is left unscaled. Pairs that rotated many times within the original
// context are not scaled. Llama 3 blends by the number of rotations, and YaRN by the pair's index.
double keptShare(const RopeSpec& rope, int headDim, int pair, double frequency) {
    if (rope.kind == RopeSpec::Kind::Llama3) {
        const double turns = rope.originalContextTokens * frequency / fullTurn;
        return std::clamp((turns - rope.lowFrequencyFactor) / (rope.highFrequencyFactor - rope.lowFrequencyFactor), 0.0,
                          1.0);
    }
    if (rope.kind == RopeSpec::Kind::Yarn) {
        const auto pairThatTurns = [&](double turns) {
            return headDim * std::log(rope.originalContextTokens / (turns * fullTurn)) / (2 * std::log(rope.theta));
        };
        const double fast = pairThatTurns(rope.highFrequencyFactor);
        const double slow = pairThatTurns(rope.lowFrequencyFactor);
        const double first = std::max(rope.roundsBlend ? std::floor(fast) : fast, 0.0);
        const double last = std::min(rope.roundsBlend ? std::ceil(slow) : slow, headDim - 1.0);
        return 1 - std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
    }
    return rope.kind == RopeSpec::Kind::Linear ? 0 : 1;
}

}  // namespace

std::vector<float> inverseFrequencies(const RopeSpec& rope, int headDim, RopeRange range) {
    const std::vector<double>& divisors = range == RopeRange::Long ? rope.longDivisors : rope.divisors;
    if (rope.kind == RopeSpec::Kind::None || (range == RopeRange::Long && divisors.empty())) {
        return {};
    }
    const int rotatedDim = headDim - rope.unrotatedDim;
    std::vector<float> frequencies;
    for (int pair = 0; pair < rotatedDim / 2 - rope.stillPairs; ++pair) {
        double frequency = std::pow(rope.theta, -2.0 * pair / rotatedDim);
        const double kept = keptShare(rope, rotatedDim, pair, frequency);
        frequency *= kept + (1 - kept) / rope.factor;
        frequencies.push_back(static_cast<float>(divisors.empty() ? frequency : frequency / divisors[pair]));
    }
    frequencies.resize(rotatedDim / 2);
    return frequencies;
}

int LoopSpec::passOf(int layer) const {
    return layer >= first && layer < first + passes * length() ? (layer - first) / length() : 0;
}

int LoopSpec::storedLayerOf(int layer) const {
    return layer - (layer >= first + passes * length() ? passes - 1 : passOf(layer)) * length();
}

bool canSplitBefore(const ModelSpec& spec, int layer) {
    const LoopSpec& loop = spec.loop;
    if (loop.passes > 1 && layer > loop.first && layer < loop.first + loop.passes * loop.length()) {
        return false;
    }
    return std::none_of(spec.layers.begin() + layer, spec.layers.end(), [layer](const LayerSpec& later) {
        const int source = later.memory().sourceLayer;
        return source != noValue && source < layer;
    });
}

int routesPerTokenOf(const ModelSpec& spec) {
    int routes = 0;
    for (const LayerSpec& layer : spec.layers) {
        routes = std::max(routes, layer.experts() != nullptr ? layer.experts()->routing.chosen : 0);
    }
    return routes;
}

int longestShortRopeSequence(const ModelSpec& spec) {
    for (const LayerSpec& layer : spec.layers) {
        const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
        if (attention != nullptr && !attention->rope.longDivisors.empty()) {
            return attention->rope.originalContextTokens;
        }
    }
    return std::numeric_limits<int>::max();
}

}  // namespace kvscope
