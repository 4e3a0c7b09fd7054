#include "diagnose/diagnostics.h"

#include "diagnose/compared_text.h"
#include "diagnose/distribution_distance.h"
#include "diagnose/npy.h"
#include "diagnose/padding.h"
#include "error.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace kvscope {
namespace {

// Runs the tokens from `first` on as a text of their own, and passes on both rows of each position. Returns the fault
// that ended the run, and then keeps only the results before it.
template <typename Result, typename Compare>
std::optional<Fault> compareEachRow(Engine& engine, std::span<const TokenId> tokens, const NpyReader& theirs,
                                    std::size_t first, std::vector<Result>& results, Compare compare,
                                    const std::stop_token& stop) {
    const auto onRows = [&](std::span<const float> rows) {
        for (; !rows.empty(); rows = rows.subspan(theirs.columns())) {
            results.push_back(compare(theirs.row(first + results.size()), rows.first(theirs.columns())));
        }
    };
    const SharedCapture capture = engine.computeLogits(tokens.subspan(first), onRows, stop);
    if (!capture) {
        return std::nullopt;
    }
    results.resize(std::min<std::size_t>(results.size(), capture->fault->position.value_or(0)));
    return capture->fault;
}

// Position `window` is the first that no longer sees position 0. A window that is one short goes wrong just before.
std::optional<int> windowWithEdgeAt(const ModelSpec& spec, int position) {
    for (const LayerSpec& layer : spec.layers) {
        if (layer.memory().windowTokens > 0 && position > 0 && std::abs(position - layer.memory().windowTokens) <= 1) {
            return layer.memory().windowTokens;
        }
    }
    return std::nullopt;
}

constexpr const char* incompleteComparison = "KVScope's own run met a fault, so the comparison is not complete.";

std::string notFiniteAt(int position) {
    return fmt::format("Their logits are not finite at position {}.", position);
}

// What the place of a divergence suggests, with a space before it; or nothing.
std::string hintFromPlace(const Comparison& comparison) {
    if (comparison.windowTokens) {
        return fmt::format(" That is the edge of the sliding window of {} tokens: check their window's size, and "
                           "which layers have one.",
                           *comparison.windowTokens);
    }
    if (comparison.firstDivergence != comparison.paddingTokens) {
        return "";
    }
    return comparison.paddingTokens > 0
               ? " They differ from the first token after the padding: check that position_ids count from 0 there, "
                 "as attention_mask.cumsum(-1) - 1 does, and check the mask and the weights."
               : " They differ from the very first token: check for left padding, a missing or doubled BOS, or other "
                 "weights.";
}

Comparison compareRawLogits(Engine& engine, const CompareLogits& request, const NpyReader& theirs,
                            const std::stop_token& stop) {
    const double tolerance = *request.tolerance;
    Comparison comparison{.tolerance = tolerance};
    std::vector<double>& errors = comparison.errors;
    comparison.fault = compareEachRow(engine, request.tokens, theirs, 0, errors, relativeError, stop);
    const auto first = std::ranges::find_if(errors, [=](double error) { return error > tolerance; });
    if (first == errors.end()) {
        comparison.summary =
            comparison.fault ? incompleteComparison
                             : fmt::format("All {} positions agree: the largest error is {:.3g}, and the tolerance {}.",
                                           errors.size(), std::ranges::max(errors), tolerance);
        return comparison;
    }
    const auto position = static_cast<int>(first - errors.begin());
    comparison.firstDivergence = position;
    comparison.windowTokens = windowWithEdgeAt(engine.model().spec, position);
    comparison.summary =
        (std::isinf(*first) ? notFiniteAt(position)
                            : fmt::format("The logits first part at position {}, by {:.3g} (the tolerance is {}).",
                                          position, *first, tolerance)) +
        hintFromPlace(comparison);
    return comparison;
}

class DistributionComparer {
public:
    DistributionComparer(Engine& engine, const CompareLogits& request, const NpyReader& theirs, std::stop_token stop)
        : engine_(engine), request_(request), theirs_(theirs), stop_(std::move(stop)),
          special_(specialIdsOf(engine.model(), request.tokens)) {}

    Comparison run() {
        adopt(runWithout(leadingPaddingOf(request_.tokens, special_)));
        if (allowance_.isWidened || divergenceIn(text_, allowance_)) {
            tryOtherPaddings();
        }
        if (text_.padding > 0) {
            notes_ += fmt::format(" The first {} padding, which KVScope's run leaves out.",
                                  text_.padding == 1 ? "token is" : fmt::format("{} tokens are", text_.padding));
        }
        leaveOutRightPadding();

        Comparison comparison{.errors = text_.distances(),
                              .tolerance = allowance_.tolerance,
                              .precision = allowance_.precision,
                              .paddingTokens = text_.padding,
                              .firstDivergence = divergenceIn(text_, allowance_),
                              .fault = text_.fault};
        comparison.errors.insert(comparison.errors.begin(), text_.padding, 0);
        comparison.attendsToPadding = comparison.firstDivergence && matchesAttending_;
        if (comparison.firstDivergence && !matchesAttending_) {
            comparison.windowTokens =
                windowWithEdgeAt(engine_.model().spec, *comparison.firstDivergence - text_.padding);
        }
        comparison.summary = verdictOn(comparison) + notes_ + noteOnValues();
        return comparison;
    }

private:
    ComparedText runWithout(int padding) const {
        ComparedText text{.padding = padding};
        text.fault = compareEachRow(engine_, request_.tokens, theirs_, padding, text.rows, compareRow, stop_);
        return text;
    }

    void adopt(ComparedText text) {
        text_ = std::move(text);
        allowance_ = allowanceFor(text_, request_.precision, engine_.summary());
    }

    std::optional<int> divergenceIn(const ComparedText& text, const Allowance& allowance) const {
        const auto index = firstDivergenceIn(text.distances(), allowance.tolerance, engine_.summary());
        return index ? std::optional(text.padding + static_cast<int>(*index)) : std::nullopt;
    }

    // The ids do not say what their mask hid. It may have hidden all of the leading run, all but a BOS at its end, or
    // nothing. Another reading is taken if it fits the tokens after the run much better.
    void tryOtherPaddings() {
        const int run = leadingRunOf(request_.tokens);
        if (run == std::ssize(request_.tokens) || (run == 1 && !special_.pads(request_.tokens.front()))) {
            return;
        }
        std::optional<ComparedText> best;
        for (const int padding : std::set{0, run - 1, run}) {
            if (padding == text_.padding) {
                continue;
            }
            ComparedText other = runWithout(padding);
            if (other.distanceNear(run) < (best ? best->distanceNear(run) : text_.distanceNear(run) / 2)) {
                best = std::move(other);
            }
        }
        if (!best) {
            return;
        }
        const Allowance allowance = allowanceFor(*best, request_.precision, engine_.summary());
        if (divergenceIn(*best, allowance).value_or(run + 1) <= run) {
            return;
        }
        if (best->padding > 0) {
            adopt(std::move(*best));
        } else if (run == 1 && mayBeginAText(request_.tokens.front())) {
            notes_ += " Their run attends to the first token. If that is padding, pass the attention mask.";
            adopt(std::move(*best));
        } else {
            matchesAttending_ = true;
            allowance_ = allowance;
        }
    }

    // Some programs put one EOS before a text on purpose, and some configs name an ordinary token as their pad token.
    bool mayBeginAText(TokenId id) const {
        const Tokenizer* tokenizer = engine_.model().tokenizer.get();
        return std::ranges::count(special_.eos, id) > 0 || tokenizer == nullptr || !tokenizer->isControl(id);
    }

    // Padding at the right changes no token before it, but its own rows differ from ours if their mask hides it.
    void leaveOutRightPadding() {
        const std::vector<TokenId>& tokens = request_.tokens;
        const auto count = static_cast<std::size_t>(
            std::find_if(tokens.rbegin(), tokens.rend(), [this](TokenId id) { return !special_.pads(id); }) -
            tokens.rbegin());
        if (text_.fault || count >= text_.rows.size() || !divergenceIn(text_, allowance_)) {
            return;
        }
        ComparedText without = text_;
        std::ranges::fill(std::span(without.rows).last(count), RowComparison{.values = text_.values()});
        if (!divergenceIn(without, allowance_)) {
            text_ = std::move(without);
            notes_ += fmt::format(" From position {} on there is only padding, which is not compared.",
                                  tokens.size() - count);
        }
    }

    std::string verdictOn(const Comparison& comparison) const {
        const std::vector<double>& errors = comparison.errors;
        if (!comparison.firstDivergence) {
            return comparison.fault
                       ? incompleteComparison
                       : fmt::format(
                             "All {} positions agree: the largest distance is {:.3g}, and the tolerance {}.{}",
                             text_.rows.size(), std::ranges::max(errors), comparison.tolerance,
                             std::ranges::max(errors) > comparison.tolerance
                                 ? " Single positions may exceed it, where a router's near tie chose another expert."
                                 : "");
        }
        const int position = *comparison.firstDivergence;
        const RowComparison& row = text_.rows[position - text_.padding];
        std::string text;
        if (row.ruledOutProbability > 0) {
            text = fmt::format(
                "At position {}, their logits rule out tokens to which KVScope gives a probability of {:.2g}. "
                "Save the logits from before any logits processor.",
                position, row.ruledOutProbability);
        } else if (std::isinf(row.distance)) {
            text = notFiniteAt(position);
        } else {
            text = fmt::format(
                "The distributions first part at position {}, by {:.3g} (the tolerance is {}, or {:.2g} where a "
                "distance lasts).",
                position, row.distance, comparison.tolerance, comparison.tolerance * lastingShareOfTolerance);
        }
        return text +
               (comparison.attendsToPadding
                    ? " Their run attends to the padding: KVScope gets their logits when it does the same. Pass the "
                      "attention mask, and position_ids that count from 0 after the padding."
                    : hintFromPlace(comparison));
    }

    std::string noteOnValues() const {
        if (text_.rows.empty()) {
            return "";
        }
        switch (text_.values()) {
        case RowComparison::Values::Logprobs: return " The file holds logprobs. " + allowance_.reason;
        case RowComparison::Values::Probabilities: return " The file holds probabilities. " + allowance_.reason;
        case RowComparison::Values::Logits: break;
        }
        return ' ' + allowance_.reason;
    }

    Engine& engine_;
    const CompareLogits& request_;
    const NpyReader& theirs_;
    std::stop_token stop_;
    SpecialIds special_;
    ComparedText text_;  // against the run that theirs should have been
    Allowance allowance_;
    bool matchesAttending_ = false;
    std::string notes_;  // sentences, each after a space
};

}  // namespace

double relativeError(std::span<const double> theirs, std::span<const float> ours) {
    double difference = 0;
    double size = 0;
    for (std::size_t index = 0; index < ours.size(); ++index) {
        difference += std::pow(theirs[index] - ours[index], 2);
        size += std::pow(double{ours[index]}, 2);
    }
    const double error = difference == 0 ? 0 : std::sqrt(difference / size);
    return std::isfinite(error) ? error : INFINITY;
}

Comparison compareLogits(Engine& engine, const CompareLogits& request, const std::stop_token& stop) {
    validateTolerance(request.tolerance.value_or(0));
    const std::size_t tokens = request.tokens.size();
    const std::size_t vocabulary = engine.model().spec.vocabulary;
    const NpyReader theirs(request.logitsFile);
    if (theirs.rows() != tokens || theirs.columns() != vocabulary) {
        throw Error("{} has the shape [{}, {}], but {} tokens of {} give [{}, {}]. Save a row of logits for every "
                    "token, from the same model.",
                    toUtf8(request.logitsFile), theirs.rows(), theirs.columns(), tokens, engine.model().name, tokens,
                    vocabulary);
    }
    return request.tolerance ? compareRawLogits(engine, request, theirs, stop)
                             : DistributionComparer(engine, request, theirs, stop).run();
}

}  // namespace kvscope
