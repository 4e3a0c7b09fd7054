#include "diagnose/compared_text.h"

#include "diagnose/distribution_distance.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

// The value that most rows have. A tie goes to the earlier choice.
template <typename Value>
Value commonestOf(const std::vector<RowComparison>& rows, Value RowComparison::* member,
                  std::initializer_list<Value> choices) {
    return std::ranges::max(choices, {}, [&](const Value& choice) { return std::ranges::count(rows, choice, member); });
}

}  // namespace

std::vector<double> ComparedText::distances() const {
    std::vector<double> result(rows.size());
    std::ranges::transform(rows, result.begin(), &RowComparison::distance);
    return result;
}

double ComparedText::distanceNear(int position) const {
    constexpr int few = 8;
    const int begin = position - padding;
    const int end = std::min(begin + few, static_cast<int>(rows.size()));
    double sum = 0;
    for (int index = begin; index < end; ++index) {
        sum += rows[index].distance;
    }
    return end > begin ? sum / (end - begin) : INFINITY;
}

RowComparison::Values ComparedText::values() const {
    using Values = RowComparison::Values;
    return commonestOf(rows, &RowComparison::values, {Values::Logits, Values::Logprobs, Values::Probabilities});
}

Allowance allowanceFor(const ComparedText& text, std::optional<Precision> given, const ModelSummary& ours) {
    const std::optional<Precision> shown =
        given
            ? given
            : commonestOf<std::optional<Precision>>(text.rows, &RowComparison::precision,
                                                    {std::nullopt, Precision::Bf16, Precision::Fp16, Precision::Fp32});
    const Precision precision = shown.value_or(Precision::Bf16);
    const std::string_view name = precisionNames.at(static_cast<std::size_t>(precision));
    ModelSummary sameWeights = ours;
    sameWeights.weightTypes.clear();

    std::vector<Allowance> choices{
        {precision, distanceToleranceOf(precision, sameWeights),
         given   ? fmt::format("The tolerance is that for {}, as given.", name)
         : shown ? fmt::format("The tolerance is that for {}, which the file's values show.", name)
                 : "The file's values do not show their precision, so the tolerance is that for bfloat16. --precision "
                   "names another."}};
    if (!given) {
        choices.push_back(
            {Precision::Bf16, distanceToleranceOf(Precision::Bf16, sameWeights),
             fmt::format("The file's values show {0}, but they differ from the first token on as those of a run in "
                         "bfloat16 do, so the tolerance is that for bfloat16. If all of the run was in {0}, "
                         "give --precision {0}.",
                         name)});
    }
    choices.push_back(
        {precision, distanceToleranceOf(precision, ours),
         fmt::format("The tolerance is wider than that for {}, because KVScope's weights are {} and theirs "
                     "seem not to be. The same weights on both sides would show smaller mistakes.",
                     name, ours.weightTypes)});

    const std::vector<double> distances = text.distances();
    Allowance chosen = choices.front();
    for (const Allowance& wider : choices) {
        if (wider.tolerance > chosen.tolerance && firstDivergenceIn(distances, chosen.tolerance, ours) &&
            distances.front() > choices.front().tolerance / 10 && distances.front() < wider.tolerance / 3 &&
            text.distanceNear(text.padding) < wider.tolerance * lastingShareOfTolerance) {
            chosen = wider;
            chosen.isWidened = true;
        }
    }
    if (choices.back().tolerance > choices.front().tolerance && firstDivergenceIn(distances, chosen.tolerance, ours) &&
        distances.front() > choices.front().tolerance / 10) {
        chosen.reason +=
            fmt::format(" If their weights are not {} too, that alone may be the cause.", ours.weightTypes);
    }
    return chosen;
}

}  // namespace kvscope
