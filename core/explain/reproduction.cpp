#include "explain/reproduction.h"

#include "diagnose/distribution_distance.h"
#include "error.h"
#include "explain/failures.h"
#include "explain/spec_variants.h"

namespace kvscope {
namespace {

constexpr int followingTokens = 32;  // how far past the first bad token a mistake must go on giving the recorded logits

// A mistake within the tolerance must come this many times closer than a right run, and by a share of the tolerance
// that chance does not reach. Rounding takes up much less of float32's tolerance than of the others'.
constexpr double smallMistakeRatio = 3;
constexpr double leastGainInFp32 = 1.0 / 200;
constexpr double leastGainIn16Bits = 1.0 / 20;

// Empty if our engine cannot make the mistake, which has then not been reproduced.
std::vector<ComparedLogits> replayWith(ModelReplay& replay, const ModelSpec& spec, std::span<const LogitsCheck> checks,
                                       Reading reading, BlindResult blindResult = BlindResult::Zeros) {
    try {
        replay.use(spec);
        return replay.compare(checks, reading, blindResult);
    } catch (const Error&) {
        return {};
    }
}

// Some of a run's checks, on which a suspected mistake is tried.
class Trial {
public:
    explicit Trial(const Reproduction& context) : context_(context) {}

    void add(std::size_t index) {
        checks_.push_back(context_.checks[index]);
        rightDistances_.push_back(context_.compared[index].distance);
    }

    bool isEmpty() const { return checks_.empty(); }

    // If the recorded logits return, this gives their summed distance from the check `from` on. The tolerance may hide
    // a small mistake, so that must also be well below the right replay's, or as small as rounding usually is.
    std::optional<double> distanceWith(const ModelSpec& spec, Reading reading, const RunPlace& from,
                                       BlindResult blindResult = BlindResult::Zeros) const {
        if (!std::ranges::all_of(checks_, [&](const LogitsCheck& check) {
                return context_.replay.canRun(check.token->text.*reading);
            })) {
            return std::nullopt;
        }
        const std::vector<ComparedLogits> compared = replayWith(context_.replay, spec, checks_, reading, blindResult);
        if (compared.empty()) {
            return std::nullopt;
        }
        double distance = 0;
        double rightDistance = 0;
        double usualRounding = 0;
        for (std::size_t index = 0; index < compared.size(); ++index) {
            if (compared[index].place >= from) {
                distance += compared[index].distance;
                rightDistance += rightDistances_[index];
                usualRounding += lastingShareOfTolerance * compared[index].tolerance;
            }
        }
        const bool isCloser = distance <= rightDistance / 2 || distance <= std::min(usualRounding, rightDistance);
        const bool returns = isCloser && !context_.replay.firstDivergenceOf(compared);
        return returns ? std::optional(distance) : std::nullopt;
    }

private:
    const Reproduction& context_;
    std::vector<LogitsCheck> checks_;
    std::vector<double> rightDistances_;
};

// The checks along one text: those before the first bad one, which must stay right, and some after it.
Trial trialAround(const Reproduction& context, std::size_t first) {
    const TextTree& tree = context.texts.tree();
    int end = context.checks[first].token->text.meant;
    const int longest = tree.lengthOf(end) + followingTokens;
    for (const LogitsCheck& later : context.checks.subspan(first + 1)) {
        const int text = later.token->text.meant;
        if (later.token->place.row == context.checks[first].token->place.row && tree.lengthOf(text) <= longest &&
            tree.lengthOf(text) > tree.lengthOf(end) && tree.beginsWith(text, end)) {
            end = text;
        }
    }
    std::vector<bool> isPending(tree.size());
    for (int node = end; node != emptyText; node = tree[node].parent) {
        isPending[node] = true;
    }
    // Earlier calls may have run the same text rightly, so the latest run of it up to the bad one is taken.
    std::vector<std::size_t> indices;
    const auto take = [&](std::size_t index) {
        if (const int node = context.checks[index].token->text.meant; isPending[node]) {
            isPending[node] = false;
            indices.push_back(index);
        }
    };
    for (std::size_t index = first + 1; index-- > 0;) {
        if (tree.lengthOf(context.checks[index].token->text.meant) <= longest - followingTokens) {
            take(index);
        }
    }
    for (std::size_t index = first + 1; index < context.checks.size(); ++index) {
        take(index);
    }
    std::ranges::sort(indices);
    Trial trial(context);
    std::ranges::for_each(indices, [&trial](std::size_t index) { trial.add(index); });
    return trial;
}

Diagnosis diagnosisOfVariant(const Reproduction& context, const SpecVariant& variant, const FedToken& token) {
    Diagnosis diagnosis{variant.cause, token.place, variant.mistake, variant.remedy, std::nullopt, true};
    // A window goes wrong at its edge, even if the script computed no logits there.
    if (const auto edge = firstWindowEdgeBetween(context.spec, variant.spec)) {
        const std::vector<const FedToken*> text = context.texts.textUpTo(token);
        const auto atEdge =
            std::ranges::find(text, edge->position, [](const FedToken* earlier) { return earlier->place.position; });
        diagnosis.place = atEdge != text.end() ? (*atEdge)->place : token.place;
        diagnosis.layer = edge->layer;
    }
    return diagnosis;
}

std::optional<Diagnosis> trySmallMistake(const Reproduction& context, const SpecVariant& variant, double leastGain) {
    const auto edge = firstWindowEdgeBetween(context.spec, variant.spec);
    const int firstAffected = edge ? edge->position : 1;  // the first token is not rotated
    std::vector<LogitsCheck> checks;
    std::vector<double> rightDistances;
    for (std::size_t index = 0; index < context.checks.size(); ++index) {
        if (context.texts.tree()[context.checks[index].token->text.meant].depth >= firstAffected) {
            checks.push_back(context.checks[index]);
            rightDistances.push_back(context.compared[index].distance);
        }
    }
    if (checks.empty()) {
        return std::nullopt;
    }
    const std::vector<ComparedLogits> compared = replayWith(context.replay, variant.spec, checks, &RowText::meant);
    if (compared.empty()) {
        return std::nullopt;
    }
    const FedToken* first = nullptr;
    double totalGain = 0;
    for (std::size_t index = 0; index < checks.size(); ++index) {
        const double gain = rightDistances[index] - smallMistakeRatio * compared[index].distance -
                            leastGain * compared[index].tolerance;
        first = first == nullptr && gain > 0 ? checks[index].token : first;
        totalGain += gain;
    }
    if (first == nullptr || !(totalGain > 0)) {
        return std::nullopt;
    }
    return diagnosisOfVariant(context, variant, *first);
}

Diagnosis unknownCause(const RecordedCall& call, const ComparedLogits& compared) {
    const char* remedy =
        call.isTraining ? "The model is in training mode, where dropout changes the logits. Call `model.eval()`."
        : compared.place.position == 0
            ? "They differ from the very first token, so look for a hook, a patch or an adapter that changes a layer."
            : "Look at what the script does just before this call: a hook, a patch, a write to a weight's `.data`, or "
              "a change to the cache or the mask.";
    return {
        Cause::Unknown, compared.place,
        fmt::format("The logits differ from those of a right run by {:.3g}, where rounding explains {:.3g}. No known "
                    "mistake gives the same logits.",
                    compared.distance, compared.tolerance),
        remedy};
}

}  // namespace

bool Reproduction::repeatsSlip(const Slip& slip) const {
    const RunPlace from{slip.place.call, slip.place.row, slip.place.column};
    Trial trial(*this);
    for (std::size_t index = 0; index < checks.size(); ++index) {
        const FedToken& token = *checks[index].token;
        if (token.place >= from && token.place.row == from.row && token.place.call < from.call + followingTokens &&
            replay.canRun(token.text.seen) &&
            (token.text.seen != token.text.meant || slip.kind == Slip::Kind::TrimmedCache)) {
            trial.add(index);
        }
    }
    const auto returnsWith = [&](const ModelSpec& variant, BlindResult blindResult = BlindResult::Zeros) {
        return !trial.isEmpty() && trial.distanceWith(variant, &RowText::seen, from, blindResult);
    };
    if (slip.kind == Slip::Kind::TrimmedCache) {
        return returnsWith(withWindowOfAtMost(spec, slip.found + run.calls[slip.place.call]->columns));
    }
    return returnsWith(spec) ||
           (slip.kind == Slip::Kind::MaskForgotten && returnsWith(spec, BlindResult::MeanOfValues));
}

bool Reproduction::repeatsFailure(const Diagnosis& failure) const {
    const RunPlace& place = *failure.place;
    const RecordedCall& call = *run.calls[place.call];
    const FedToken& token = texts.at(place.call, place.row, place.column);
    std::optional<Fault> fault;
    if (failure.cause == Cause::CacheOverflow && replay.canRun(token.text.meant)) {
        const int capacity = call.cache->layers[*failure.layer].capacity;
        replay.use(spec);
        fault = replay.faultOf(texts.tree(), token.text.meant, capacity - token.text.paddingTokens);
    } else if (failure.cause == Cause::TokenOutOfRange || failure.cause == Cause::PositionMismatch) {
        // A table is looked up before any other token matters.
        TextTree alone;
        const int text = alone.extend(emptyText, token.id, call.rows[place.row].positions[place.column]);
        replay.use(spec);
        fault = replay.faultOf(alone, text);
    }
    return fault && nameOf(fault->kind) == nameOf(failure.cause);
}

Diagnosis Reproduction::diagnoseDivergence(std::size_t first) const {
    const FedToken& token = *checks[first].token;
    const RecordedCall& call = *run.calls[token.place.call];
    const Trial trial = trialAround(*this, first);
    const auto distanceWith = [&](const ModelSpec& variant, Reading reading = &RowText::meant) {
        return trial.distanceWith(variant, reading, token.place);
    };

    if (auto mask = findMaskOfWrongLength(call, token.place)) {
        return *mask;
    }
    if (token.text.seen != token.text.meant && distanceWith(spec, &RowText::seen)) {
        return {.cause = Cause::PositionMismatch,
                .place = token.place,
                .message = "The row's positions do not start at 0, and with this model that changes the logits.",
                .remedy = "Start each row's `position_ids` at 0 on its first real token.",
                .isReproduced = true};
    }
    for (const SpecVariant& variant : recordedVariantsOf(spec, run.models[call.model], script, call)) {
        if (distanceWith(variant.spec)) {
            return diagnosisOfVariant(*this, variant, token);
        }
    }
    if (script.spec && distanceWith(*script.spec)) {
        return {.place = token.place,
                .message = "The script's config differs from the model's files, in something other than the window "
                           "or RoPE.",
                .remedy = "Compare `model.config` with config.json, and leave out what the script overrides.",
                .isReproduced = true};
    }
    std::optional<Diagnosis> best;
    double bestDistance = INFINITY;
    for (const SpecVariant& variant : guessedVariantsOf(spec, texts.tree()[token.text.meant].depth)) {
        if (const auto distance = distanceWith(variant.spec); distance && *distance < bestDistance) {
            bestDistance = *distance;
            best = diagnosisOfVariant(*this, variant, token);
        }
    }
    return best ? *best : unknownCause(call, compared[first]);
}

std::optional<Diagnosis> Reproduction::findSmallMistake() const {
    if (checks.empty()) {
        return std::nullopt;
    }
    const RecordedCall& call = *run.calls[checks.back().token->place.call];
    const RecordedModel& model = run.models[call.model];
    const bool isFp32 = std::max(call.precision, model.precision) == Precision::Fp32;
    for (const SpecVariant& variant : recordedVariantsOf(spec, model, script, call)) {
        if (auto found = trySmallMistake(*this, variant, isFp32 ? leastGainInFp32 : leastGainIn16Bits)) {
            return found;
        }
    }
    return std::nullopt;
}

}  // namespace kvscope
