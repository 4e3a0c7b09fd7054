#include "diagnose/row_comparison.h"

#include "diagnose/distribution_distance.h"
#include "engine/logprobs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kvscope {
namespace {

constexpr int comparedTopTokens = 16;  // as many as a recording keeps, so that one tolerance serves both

// Engines rule a token out with minus infinity, or with a stand-in such as -9999 or their type's lowest number.
constexpr double ruledOutBelow = -5000;
constexpr double triflingProbability = 0.01;

// The significant bits of each type.
constexpr int bf16Digits = 8;
constexpr int fp16Digits = 11;

bool allFitDigits(std::span<const double> values, int digits) {
    return std::ranges::all_of(values, [digits](double value) {
        int exponent = 0;
        const double scaled = std::frexp(value, &exponent) * (1 << digits);
        return value < ruledOutBelow || scaled == std::trunc(scaled);
    });
}

bool areProbabilities(std::span<const double> row) {
    return std::ranges::all_of(row, [](double value) { return value >= 0; }) &&
           std::abs(std::accumulate(row.begin(), row.end(), 0.0) - 1) < 0.05;
}

// The step in which bf16 would round our likeliest logits. Theirs were about as large before any softmax.
double bf16StepAtTopOf(std::span<const float> ours) {
    float smallest = INFINITY;
    for (const TokenId id : likeliestIdsOf(ours, comparedTopTokens)) {
        smallest = std::min(smallest, std::abs(ours[id]));
    }
    int exponent = 0;
    std::frexp(smallest, &exponent);
    return std::ldexp(1.0, exponent - bf16Digits);
}

// Half of a type's step is enough, since our logits may lie just over a power of two, and theirs just under it.
Precision precisionOfStep(double step, double bf16Step) {
    const double fp16Step = std::ldexp(bf16Step, bf16Digits - fp16Digits);
    return step >= bf16Step / 2 ? Precision::Bf16 : step >= fp16Step / 2 ? Precision::Fp16 : Precision::Fp32;
}

// The standard deviation of the differences. One wrong token among thousands would vanish in that, so the result is at
// least an eighth of the largest deviation, which rounding seldom reaches.
double spreadOfDifferences(std::span<const double> differences) {
    const auto count = static_cast<double>(differences.size());
    const double mean = std::accumulate(differences.begin(), differences.end(), 0.0) / count;
    double squares = 0;
    double largest = 0;
    for (const double difference : differences) {
        squares += (difference - mean) * (difference - mean);
        largest = std::max(largest, std::abs(difference - mean));
    }
    return std::max(std::sqrt(squares / count), largest / 8);
}

}  // namespace

RowComparison compareRow(std::vector<double> theirs, std::span<const float> ours) {
    using Values = RowComparison::Values;
    const bool fitsFp16 = allFitDigits(theirs, fp16Digits);
    const bool fitsBf16 = fitsFp16 && allFitDigits(theirs, bf16Digits);
    RowComparison result{.distance = INFINITY};
    double leastLogprob = ruledOutBelow;
    if (areProbabilities(theirs)) {
        result.values = Values::Probabilities;
        leastLogprob = std::log(fitsFp16 ? 1e-6 : 1e-36);  // under these, fp16 and fp32 run out of digits
        std::ranges::transform(theirs, theirs.begin(), [](double value) { return std::log(value); });
    }
    const double theirTotal = logSumExpOfRow<double>(theirs);
    if (!std::isfinite(theirTotal)) {
        return result;
    }
    if (result.values == Values::Logits && std::abs(theirTotal) < 0.02) {
        result.values = Values::Logprobs;
    }

    // These leave out the tokens that they rule out.
    std::vector<float> theirLogprobs;
    std::vector<float> ourLogprobs;
    std::vector<double> differences;
    const double ourTotal = logSumExpOfRow(ours);
    double ruledOut = 0;
    for (std::size_t id = 0; id < ours.size(); ++id) {
        if (theirs[id] - theirTotal < ruledOutBelow) {
            ruledOut += std::exp(ours[id] - ourTotal);
            continue;
        }
        theirLogprobs.push_back(static_cast<float>(std::max(theirs[id] - theirTotal, leastLogprob)));
        ourLogprobs.push_back(static_cast<float>(std::max(ours[id] - ourTotal, leastLogprob)));
        differences.push_back(double{theirLogprobs.back()} - ourLogprobs.back());
    }
    std::vector<float> theirTop;
    std::vector<float> ourTop;
    for (const TokenId index : likeliestIdsOf(theirLogprobs, comparedTopTokens)) {
        theirTop.push_back(theirLogprobs[index]);
        ourTop.push_back(ourLogprobs[index]);
    }

    const double step = roundingStepOf(theirTop);
    if (fitsBf16) {
        result.precision = Precision::Bf16;
    } else if (!fitsFp16) {
        result.precision = precisionOfStep(step, bf16StepAtTopOf(ours));
    } else if (result.values == Values::Logits) {
        result.precision = Precision::Fp16;
    }
    if (ruledOut > triflingProbability) {
        result.ruledOutProbability = ruledOut;
        return result;
    }
    // Unlikely tokens may have logits of twice the size, and so twice the step.
    const double overall = withoutRounding(spreadOfDifferences(differences), step) / sharpnessOf(theirTop, ourTop);
    result.distance = std::max(distanceBetween(theirTop, ourTop), overall);
    if (!result.precision) {
        result.distance = withoutRounding(result.distance, bf16StepAtTopOf(ours));  // a step that no longer shows
    }
    return result;
}

}  // namespace kvscope
