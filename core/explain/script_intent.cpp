#include "explain/script_intent.h"

#include <cmath>
#include <ranges>

namespace kvscope {
namespace {

// Sampling seldom picks a token below this, and an unrelated token seldom reaches it.
constexpr double plausibleProbability = 0.02;

// Calls of other models, such as a draft model's, may lie between two calls of one loop.
constexpr int mostCallsBetween = 16;

bool isAmong(const std::vector<TokenId>& ids, TokenId id) {
    return std::ranges::find(ids, id) != ids.end();
}

int runLengthOf(const auto& ids, TokenId id) {
    return static_cast<int>(std::ranges::find_if(ids, [id](TokenId other) { return other != id; }) - ids.begin());
}

// A script that hides anything has a mask of its own, and that mask is believed.
bool mayHaveUnmaskedPadding(const RecordedCall& call) {
    return std::ranges::all_of(call.rows,
                               [](const RecordedRow& row) { return !row.ids.empty() && row.hidden.empty(); });
}

// The rows of a batch differ in their padding, and a text that has none tells how much of the run is text.
int leftPaddingOf(TokenId id, int run, int shortestRun, const RecordedTokens& tokens) {
    const bool isPad = isAmong(tokens.pad, id);
    const bool isEos = isAmong(tokens.eos, id);
    if (const int excess = run - shortestRun; excess > 0) {
        const bool isDoubleBos = !isPad && run == 2 && isAmong(tokens.bos, id);
        // pad_sequence and hand-written padding fill with 0.
        return !isDoubleBos && (isPad || (excess > 1 && (isEos || id == 0))) ? excess : 0;
    }
    if (isAmong(tokens.bos, id)) {
        return (isPad || isEos) && run > 2 ? run - 1 : 0;
    }
    return (isPad && !isEos) || ((isPad || isEos) && run > 1) ? run : 0;
}

std::optional<int> neighbourOf(const ScriptRun& run, int call, int direction) {
    for (int distance = 1; distance <= mostCallsBetween; ++distance) {
        const int other = call + direction * distance;
        if (other >= 0 && other < std::ssize(run.calls) && run.calls[other]->model == run.calls[call]->model) {
            return other;
        }
    }
    return std::nullopt;
}

bool isLoneToken(const RecordedCall& call) {
    return call.via == RecordedCall::Via::Forward && call.columns == 1 && call.firstSlot == 0 && !call.origin &&
           !call.rows.front().ids.empty();
}

}  // namespace

std::vector<int> unmaskedLeftPaddingOf(const RecordedCall& call, const RecordedTokens& tokens) {
    std::vector<int> padding(call.rows.size());
    if (!mayHaveUnmaskedPadding(call)) {
        return padding;
    }
    const TokenId firstId = call.rows.front().ids.front();
    int shortestRun = call.columns;  // it is 0 unless all rows begin with the same token
    for (const RecordedRow& row : call.rows) {
        shortestRun = std::min(shortestRun, runLengthOf(row.ids, firstId));
    }
    for (std::size_t row = 0; row < padding.size(); ++row) {
        const std::vector<TokenId>& ids = call.rows[row].ids;
        // A row of one repeated token is a warm-up's input, and not padding.
        if (const int run = runLengthOf(ids, ids.front()); run < call.columns) {
            padding[row] = leftPaddingOf(ids.front(), run, shortestRun, tokens);
        }
    }
    return padding;
}

int unmaskedRightPaddingOf(const RecordedCall& call, int row, const RecordedTokens& tokens) {
    const std::vector<TokenId>& ids = call.rows[row].ids;
    if (ids.empty() || !isAmong(tokens.pad, ids.back()) || !mayHaveUnmaskedPadding(call) ||
        std::ranges::all_of(call.rows, [&](const RecordedRow& other) { return other.ids.back() == ids.back(); })) {
        return 0;
    }
    const int run = runLengthOf(std::views::reverse(ids), ids.back());
    return run < call.columns && (run > 1 || !isAmong(tokens.eos, ids.back())) ? run : 0;
}

bool wasPredicted(const RecordedCall& call, int row, TokenId id, double leastProbability) {
    if (!call.result) {
        return false;
    }
    const std::vector<RecordedLogits>& all = call.result->logits;
    const auto placeOf = [](const RecordedLogits& logits) { return std::pair(logits.row, logits.column); };
    const std::pair last(row, call.columns - 1);
    const auto logits = std::ranges::lower_bound(all, last, {}, placeOf);
    if (logits == all.end() || placeOf(*logits) != last) {
        return false;
    }
    const auto rank = std::ranges::find(logits->ids, id) - logits->ids.begin();
    return rank < std::ssize(logits->ids) && (logits->logits[rank] == logits->logits.front() ||
                                              std::exp(logits->logits[rank] - logits->logSumExp) >= leastProbability);
}

bool claimsMissingSlots(const RecordedCall& call) {
    const int held = call.cache ? call.cache->length : 0;
    if (held > 0 || call.firstSlot > 0) {
        return call.firstSlot > held;
    }
    // The mask of a static cache may be as long as the cache, if it hides the slots that are still to come.
    const std::vector<PositionRange>& hidden = call.rows.front().hidden;
    const int length = call.maskLength.value_or(0);
    const int visibleEnd = !hidden.empty() && hidden.back().end >= length ? hidden.back().begin : length;
    const bool isFixed = call.cache && std::ranges::count(call.cache->layers, length, &RecordedLayer::capacity) > 0;
    return call.cachePosition.value_or(0) > 0 || (visibleEnd > call.columns && !isFixed);
}

std::optional<int> callContinuedWithoutCache(const ScriptRun& run, int call) {
    const RecordedCall& lone = *run.calls[call];
    const std::optional<int> before = isLoneToken(lone) ? neighbourOf(run, call, -1) : std::nullopt;
    if (!before) {
        return std::nullopt;
    }
    const RecordedCall& earlier = *run.calls[*before];
    if (!earlier.result || earlier.rows.size() != lone.rows.size() || earlier.rows.front().ids.empty()) {
        return std::nullopt;
    }
    bool goesOnCounting = true;
    bool isPredicted = true;
    bool startsOver = true;
    for (int row = 0; row < std::ssize(lone.rows); ++row) {
        const TokenId id = lone.rows[row].ids.front();
        const int position = lone.rows[row].positions.front();
        goesOnCounting = goesOnCounting && position > 0 && position - 1 == earlier.rows[row].positions.back();
        isPredicted = isPredicted && wasPredicted(earlier, row, id, plausibleProbability);
        startsOver = startsOver && (isAmong(run.tokens.bos, id) || id == earlier.rows[row].ids.front());
    }
    if (goesOnCounting || claimsMissingSlots(lone)) {
        return before;
    }
    const std::optional<int> after = neighbourOf(run, call, 1);
    const bool isInLoop = after && isLoneToken(*run.calls[*after]);
    const bool followsText = earlier.firstSlot + earlier.columns > 1;
    const bool isOwnPrediction = wasPredicted(earlier, 0, lone.rows.front().ids.front());
    return followsText && (startsOver ? isOwnPrediction && isInLoop : isPredicted || isInLoop) ? before : std::nullopt;
}

}  // namespace kvscope
