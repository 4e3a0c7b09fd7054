#include "diagnose/distribution_distance.h"

#include "error.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvscope {
namespace {

// By Precision. Each includes the rounding of our own keys and values to fp16.
constexpr std::array<double, 3> tolerancesOnCpu{0.1, 0.4, 1.2};

constexpr double toleranceOfCudaPrefill = 0.8;  // which multiplies in bf16

// A token that a near tie sends to another expert also moves the tokens after it, in any precision.
constexpr double leastToleranceWithExperts = 0.75;
constexpr double farthestNearTie = 3;

bool routesToExperts(const ModelSummary& model) {
    return std::ranges::any_of(model.layers, [](const LayerSummary& layer) { return layer.experts > 0; });
}

// GGUF's types, such as Q4_K and IQ2_S, approximate the weights that Transformers runs. The digit is their bits. The
// other quantised types are those of the checkpoint itself, but an engine may round its activations to them too.
double toleranceOfWeights(std::string_view types) {
    const std::string_view largestShare = types.substr(0, types.find(','));
    if (const std::size_t letter = largestShare.find('Q'); letter != std::string_view::npos) {
        // Four bits can move a small model further than this, but a wider tolerance would let any logits pass.
        return largestShare.substr(letter + 1, 1) == "8" ? 2.5 : 6;
    }
    return largestShare.starts_with("F8") || largestShare == "NVFP4" ? 4 : 0;
}

// A mistake may begin with distances that rounding could have given, but that stand far above this run's own.
std::size_t onsetBefore(std::span<const double> distances, std::size_t first) {
    constexpr std::size_t fewestToJudgeBy = 8;
    if (first < fewestToJudgeBy) {
        return first;
    }
    std::vector<double> earlier(distances.begin(), distances.begin() + static_cast<std::ptrdiff_t>(first));
    const auto upperQuartile = earlier.begin() + std::ssize(earlier) * 3 / 4;
    std::ranges::nth_element(earlier, upperQuartile);
    const double usual = std::max(4 * *upperQuartile, tolerancesOnCpu.front() * lastingShareOfTolerance);
    while (first > 0 && distances[first - 1] > usual) {
        --first;
    }
    return first;
}

}  // namespace

void validateTolerance(double tolerance) {
    if (!(tolerance >= 0 && std::isfinite(tolerance))) {
        throw Error("--tolerance is {}, but must be a number from 0 up.", tolerance);
    }
}

double distanceBetween(std::span<const float> theirs, std::span<const float> ours) {
    if (theirs.empty()) {
        return INFINITY;
    }
    double sum = 0;
    double squares = 0;
    for (std::size_t index = 0; index < theirs.size(); ++index) {
        const double difference = double{theirs[index]} - ours[index];
        sum += difference;
        squares += difference * difference;
    }
    const auto count = static_cast<double>(theirs.size());
    const double variance = squares / count - std::pow(sum / count, 2);
    if (!std::isfinite(variance)) {
        return INFINITY;
    }
    const double distance =
        std::hypot(std::sqrt(std::max(variance, 0.0)), logSumExpOfRow(theirs) - logSumExpOfRow(ours));
    return withoutRounding(distance, roundingStepOf(theirs) / 2) / sharpnessOf(theirs, ours);
}

double sharpnessOf(std::span<const float> theirs, std::span<const float> ours) {
    const auto rangeOf = [](std::span<const float> values) {
        return std::ranges::max(values) - std::ranges::min(values);
    };
    return std::max(1.0, std::min(rangeOf(theirs), rangeOf(ours)) / 4.0);
}

double roundingStepOf(std::span<const float> values) {
    constexpr double slack = 2e-5;  // for the rounding of logprobs to float
    for (int exponent = 1; exponent >= -12 && values.size() > 1; --exponent) {
        const double step = std::ldexp(1.0, exponent);
        if (std::ranges::all_of(values, [&](float value) {
                return std::abs(std::remainder(double{value} - values.front(), step)) < slack;
            })) {
            return step;
        }
    }
    return 0;
}

double withoutRounding(double distance, double rounding) {
    constexpr double alwaysKept = 0.05;  // so that a run's usual distance still shows
    return std::max(std::sqrt(std::max(distance * distance - rounding * rounding, 0.0)),
                    std::min(distance, alwaysKept));
}

double distanceToleranceOf(Precision theirs, const ModelSummary& ours) {
    const double onCpu = tolerancesOnCpu.at(static_cast<std::size_t>(theirs));
    const double rounding = ours.deviceId == "cpu" ? onCpu : std::hypot(onCpu, toleranceOfCudaPrefill);
    return std::max({std::round(10 * rounding) / 10, toleranceOfWeights(ours.weightTypes),
                     routesToExperts(ours) ? leastToleranceWithExperts : 0});
}

std::optional<std::size_t> firstDivergenceIn(std::span<const double> distances, double tolerance,
                                             const ModelSummary& ours) {
    // With experts it takes four distances, or one that no near tie explains.
    const bool hasNearTies = routesToExperts(ours);
    const double mostCounted = hasNearTies ? 0.4 * tolerance : INFINITY;
    const double mostAlone = hasNearTies ? std::max(tolerance, farthestNearTie) : tolerance;
    const double lasting = lastingShareOfTolerance * tolerance;
    double excess = 0;
    std::size_t first = 0;
    constexpr int settledAfter = 3;
    int settled = 0;
    for (std::size_t index = 0; index < distances.size(); ++index) {
        // A large rounding error shortly before a mistake is not its beginning, if the distances settled in between.
        first = excess > 0 && settled < settledAfter ? first : index;
        settled = distances[index] <= lasting ? settled + 1 : 0;
        excess = std::max(0.0, excess + std::min(distances[index], mostCounted) - lasting);
        if (!(distances[index] <= mostAlone) || excess > tolerance - lasting) {
            return onsetBefore(distances, first);
        }
    }
    return std::nullopt;
}

}  // namespace kvscope
