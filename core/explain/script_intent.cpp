#include "explain/script_intent.h"

#include <cmath>
#include <ranges>

namespace kvscope {
namespace {

// Sampling seldom picks a token below this, and an unrelated token seldom reaches it.
constexpr double plausibleProbability = 0.02;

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
    return (isPad || isEos) && run > 1 ? run : 0;  // one token that every row begins with is a start token
}

std::optional<int> neighbourOf(const ScriptRun& run, int call, int direction) {
    for (int distance = 1; distance <= mostInterleavedCalls; ++distance) {
        const int other = call + direction * distance;
        if (other >= 0 && other < std::ssize(run.calls) && run.calls[other]->model == run.calls[call]->model) {
            return other;
        }
    }
    return std::nullopt;
}

bool hasNoPast(const RecordedCall& call) {
    return call.via == RecordedCall::Via::Forward && call.firstSlot == 0 && !call.origin &&
           !call.rows.front().ids.empty();
}

bool isLoneToken(const RecordedCall& call) {
    return hasNoPast(call) && call.columns == 1;
}

// One repeated token is a warm-up's input, and ids that count up come from `torch.arange`. Neither has padding.
bool isMadeUp(const std::vector<TokenId>& ids) {
    const auto breaksCount = [](TokenId id, TokenId next) { return std::int64_t{id} + 1 != next; };
    return runLengthOf(ids, ids.front()) == std::ssize(ids) ||
           std::ranges::adjacent_find(ids, breaksCount) == ids.end();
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

bool predicts(const RecordedLogits& logits, TokenId id, double leastProbability) {
    const auto rank = std::ranges::find(logits.ids, id) - logits.ids.begin();
    return rank < std::ssize(logits.ids) && (logits.logits[rank] == logits.logits.front() ||
                                             std::exp(logits.logits[rank] - logits.logSumExp) >= leastProbability);
}

// Whether each row of `call` begins with the likeliest token after `origin`, as far as that has logits at its end.
bool followsGreedily(const RecordedCall& call, const RecordedCall& origin) {
    bool hasLogits = false;
    for (std::size_t row = 0; row < call.rows.size(); ++row) {
        const RecordedLogits* logits = recordedLogitsAt(origin, call.origin->rows[row], origin.columns - 1);
        if (logits != nullptr && (call.rows[row].ids.empty() || !predicts(*logits, call.rows[row].ids.front(), 1))) {
            return false;
        }
        hasLogits = hasLogits || logits != nullptr;
    }
    return hasLogits;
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
        if (!isMadeUp(ids)) {
            padding[row] = leftPaddingOf(ids.front(), runLengthOf(ids, ids.front()), shortestRun, tokens);
        }
    }
    return padding;
}

bool continuesRightPadding(const ScriptRun& run, int call, int row) {
    const RecordedCall& later = *run.calls[call];
    const std::vector<TokenId>& ids = later.rows[row].ids;
    if (!later.origin) {  // a loop without a cache feeds the same row again, with one more token
        const std::optional<int> before = later.firstSlot == 0 ? neighbourOf(run, call, -1) : std::nullopt;
        const RecordedCall& earlier = *run.calls[before.value_or(call)];
        return earlier.columns + 1 == later.columns && earlier.rows.size() == later.rows.size() &&
               std::ranges::equal(earlier.rows[row].ids, std::span(ids).first(earlier.columns)) &&
               ids.back() != ids[earlier.columns - 1] && wasPredicted(earlier, row, ids.back(), plausibleProbability) &&
               unmaskedRightPaddingOf(earlier, row, run.tokens) > 0;
    }
    const RecordedCall& prefill = *run.calls[later.origin->call];
    const int prefillRow = later.origin->rows[row];
    const RecordedRow& padded = prefill.rows[prefillRow];
    if (prefill.firstSlot > 0 || later.firstSlot != prefill.columns || padded.ids.empty()) {
        return false;
    }
    if (padded.hidden.empty()) {
        return ids.front() != padded.ids.back() && unmaskedRightPaddingOf(prefill, prefillRow, run.tokens) > 0;
    }
    // Hidden padding has no recorded logits. It shows only in a greedy loop, as a token that the text did not predict.
    const int lastReal = padded.hidden.back().begin - 1;
    const RecordedLogits* logits = recordedLogitsAt(prefill, prefillRow, lastReal);
    const std::optional<int> after = neighbourOf(run, call, 1);
    return later.columns == 1 && padded.hidden.back().end >= prefill.columns && logits != nullptr &&
           !predicts(*logits, ids.front(), 1) && after && followsGreedily(later, prefill) &&
           run.calls[*after]->origin && run.calls[*after]->origin->call == call &&
           followsGreedily(*run.calls[*after], later);
}

bool wasPredicted(const RecordedCall& call, int row, TokenId id, double leastProbability) {
    const RecordedLogits* logits = recordedLogitsAt(call, row, call.columns - 1);
    return logits != nullptr && predicts(*logits, id, leastProbability);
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
    const RecordedCall& later = *run.calls[call];
    const std::optional<int> before = hasNoPast(later) ? neighbourOf(run, call, -1) : std::nullopt;
    if (!before) {
        return std::nullopt;
    }
    const RecordedCall& earlier = *run.calls[*before];
    if (!earlier.result || earlier.rows.size() != later.rows.size() || earlier.rows.front().ids.empty()) {
        return std::nullopt;
    }
    bool goesOnCounting = true;
    bool isPredicted = true;
    bool startsOver = true;
    for (int row = 0; row < std::ssize(later.rows); ++row) {
        const TokenId id = later.rows[row].ids.front();
        const int position = later.rows[row].positions.front();
        goesOnCounting = goesOnCounting && position > 0 && position - 1 == earlier.rows[row].positions.back();
        isPredicted = isPredicted && wasPredicted(earlier, row, id, plausibleProbability);
        startsOver = startsOver && (isAmong(run.tokens.bos, id) || id == earlier.rows[row].ids.front());
    }
    if (later.columns > 1) {  // it is the next chunk of a prompt, unless it is the same text at other positions
        return goesOnCounting && later.rows.front().ids != earlier.rows.front().ids ? before : std::nullopt;
    }
    if (goesOnCounting || claimsMissingSlots(later)) {
        return before;
    }
    const std::optional<int> after = neighbourOf(run, call, 1);
    const bool isInLoop = after && isLoneToken(*run.calls[*after]);
    if (earlier.firstSlot + earlier.columns == 1) {
        // A prompt of one token needs two predictions to tell its loop from a sweep over the vocabulary.
        const std::optional<int> beforeThat = neighbourOf(run, *before, -1);
        const bool isPrompt = !beforeThat || !isLoneToken(*run.calls[*beforeThat]);
        return isPrompt && isPredicted && !startsOver && isInLoop &&
                       wasPredicted(later, 0, run.calls[*after]->rows.front().ids.front(), plausibleProbability)
                   ? before
                   : std::nullopt;
    }
    const bool isOwnPrediction = wasPredicted(earlier, 0, later.rows.front().ids.front());
    return (startsOver ? isOwnPrediction && isInLoop : isPredicted || isInLoop) ? before : std::nullopt;
}

}  // namespace kvscope
