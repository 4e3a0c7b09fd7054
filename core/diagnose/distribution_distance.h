// How far another engine's distribution over the next token is from ours, and how far rounding alone can take it.
// docs/accuracy.md has the measurements behind each number.
#pragma once

#include "protocol/diagnoses.h"

#include <cmath>
#include <numeric>

namespace kvscope {

// Throws an Error unless the user's --tolerance is a number from 0 up.
void validateTolerance(double tolerance);

// It works in double throughout, whatever the row's type.
template <typename Number>
double logSumExpOfRow(std::span<const Number> row) {
    const double largest = std::ranges::max(row);
    return largest + std::log(std::accumulate(row.begin(), row.end(), 0.0, [largest](double sum, Number value) {
               return sum + std::exp(value - largest);
           }));
}

// `theirs` are the logprobs of their likeliest tokens, and `ours` are our logprobs of the same tokens. The distance, in
// nats, joins the standard deviation of the differences with the log of the ratio of the tokens' total probabilities.
// Every token counts alike, so that a peaked distribution hides no mistake. It is taken without the rounding that their
// values show, and divided by their sharpness. The result is infinite if one of theirs is not finite.
double distanceBetween(std::span<const float> theirs, std::span<const float> ours);

// The range of the likeliest tokens' logprobs in units of 4 nats, on the side where it is smaller; but at least 1.
// Rounding errors grow with this range, and mistakes hardly do.
double sharpnessOf(std::span<const float> theirs, std::span<const float> ours);

// The largest power of two that divides every difference between the values, or 0 if there is none from 2⁻¹² to 2.
// Logits that were rounded to 16 bits keep such a step when they are shifted or turned into logprobs.
double roundingStepOf(std::span<const float> values);

// What is left of a distance once an independent error of up to `rounding` is taken out. GPT-2 needs this, since bf16
// rounds its logits of -100 to -300 in steps of 0.5 to 2.
double withoutRounding(double distance, double rounding);

// The largest distance that a right run in this precision has from the engine that `ours` describes, with a margin.
// With experts, a router's near tie can take single positions further, so leave the verdict to firstDivergenceIn.
double distanceToleranceOf(Precision theirs, const ModelSummary& ours);

// Rounding has rare large values, whereas a mistake lasts. Distances in a row may average this share of the tolerance.
inline constexpr double lastingShareOfTolerance = 1.0 / 6;

// The index at which the distances of a row's successive positions begin to be more than rounding. That is shown by one
// distance over the tolerance, or by several whose excess over its lasting share adds up to as much.
std::optional<std::size_t> firstDivergenceIn(std::span<const double> distances, double tolerance,
                                             const ModelSummary& ours);

}  // namespace kvscope
