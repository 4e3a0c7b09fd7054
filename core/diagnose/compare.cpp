#include "diagnose/diagnostics.h"

#include "diagnose/npy.h"
#include "error.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

// Position `window` is the first that no longer sees position 0. A window that is one short goes wrong just before.
std::optional<int> windowWithEdgeAt(const ModelSpec& spec, int position) {
    for (const LayerSpec& layer : spec.layers) {
        if (layer.memory().windowTokens > 0 && position > 0 && std::abs(position - layer.memory().windowTokens) <= 1) {
            return layer.memory().windowTokens;
        }
    }
    return std::nullopt;
}

std::string summarise(const Comparison& comparison) {
    const std::vector<double>& errors = comparison.errors;
    if (!comparison.firstDivergence) {
        return comparison.fault
                   ? "KVScope's own run met a fault, so the comparison is not complete."
                   : fmt::format("All {} positions agree: the largest error is {:.3g}, and the tolerance {}.",
                                 errors.size(), *std::max_element(errors.begin(), errors.end()), comparison.tolerance);
    }
    const int position = *comparison.firstDivergence;
    std::string text = std::isinf(errors[position])
                           ? fmt::format("Their logits are not finite at position {}.", position)
                           : fmt::format("The logits first part at position {}, by {:.3g} (the tolerance is {}).",
                                         position, errors[position], comparison.tolerance);
    if (comparison.windowTokens) {
        text += fmt::format(" That is the edge of the sliding window of {} tokens: check their window's size, and "
                            "which layers have one.",
                            *comparison.windowTokens);
    } else if (position == 0) {
        text += " They differ from the very first token: check for left padding, a missing or doubled BOS, or other "
                "weights.";
    }
    return text;
}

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
    const std::vector<TokenId>& tokens = request.tokens;
    const std::filesystem::path& logitsFile = request.logitsFile;
    const double tolerance = request.tolerance.value_or(0.1);
    if (!(tolerance >= 0 && std::isfinite(tolerance))) {
        throw Error("--tolerance is {}, but must be a number from 0 up.", tolerance);
    }
    const ModelSpec& spec = engine.model().spec;
    const std::size_t vocabulary = spec.vocabulary;
    const NpyReader theirs(logitsFile);
    if (theirs.rows() != tokens.size() || theirs.columns() != vocabulary) {
        throw Error("{} has the shape [{}, {}], but {} tokens of {} give [{}, {}]. Save a row of logits for every "
                    "token, from the same model.",
                    toUtf8(logitsFile), theirs.rows(), theirs.columns(), tokens.size(), engine.model().name,
                    tokens.size(), vocabulary);
    }
    Comparison comparison{.tolerance = tolerance};
    std::vector<double>& errors = comparison.errors;
    const auto onRows = [&](std::span<const float> rows) {
        for (; !rows.empty(); rows = rows.subspan(vocabulary)) {
            errors.push_back(relativeError(theirs.row(errors.size()), rows.first(vocabulary)));
        }
    };
    if (const SharedCapture capture = engine.computeLogits(tokens, onRows, stop)) {
        comparison.fault = capture->fault;
        errors.resize(std::min<std::size_t>(errors.size(), comparison.fault->position.value_or(0)));
    }
    const auto first = std::find_if(errors.begin(), errors.end(), [=](double error) { return error > tolerance; });
    if (first != errors.end()) {
        comparison.firstDivergence = static_cast<int>(first - errors.begin());
        comparison.windowTokens = windowWithEdgeAt(spec, *comparison.firstDivergence);
    }
    comparison.summary = summarise(comparison);
    return comparison;
}

}  // namespace kvscope
