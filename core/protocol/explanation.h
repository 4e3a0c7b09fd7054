// What `explain` finds in a script's recording.
#pragma once

#include "protocol/diagnoses.h"

#include <fmt/core.h>

namespace kvscope {

// The first ten are the faults of the same names.
enum class Cause {
    CacheOverflow,
    CacheNotFilled,
    StalePage,
    PositionMismatch,
    TokenOutOfRange,
    MaskMismatch,
    GrammarDeadEnd,
    NonFinite,
    OutOfMemory,
    DeviceLost,
    PaddingAttended,
    CacheDropped,
    WrongWindow,
    WrongRope,
    DoubleBos,
    DifferentWeights,
    Unknown,
};

inline constexpr auto causeNames = std::to_array<std::string_view>(
    {"cache_overflow", "cache_not_filled", "stale_page", "position_mismatch", "token_out_of_range", "mask_mismatch",
     "grammar_dead_end", "non_finite", "out_of_memory", "device_lost", "padding_attended", "cache_dropped",
     "wrong_window", "wrong_rope", "double_bos", "different_weights", "unknown"});

inline std::string_view nameOf(Cause cause) {
    return causeNames.at(static_cast<std::size_t>(cause));
}

// One token that a script fed in.
struct RunPlace {
    int call = 0;
    int row = 0;
    int column = 0;    // in that call's input_ids
    int position = 0;  // in the row's text, which leaves out the padding

    auto operator<=>(const RunPlace&) const = default;
};

inline std::string describe(const RunPlace& place) {
    return fmt::format("call {}, row {}, position {}", place.call, place.row, place.position);
}

struct Diagnosis {
    Cause cause = Cause::Unknown;
    std::optional<RunPlace> place;  // empty if the script failed before its first call
    std::string message;
    std::string remedy;
    std::optional<int> layer;
    bool isReproduced = false;  // the same mistake in our engine gave the recorded logits, or met the same fault
};

// One of RecordedResult::logits, beside the logits of a right run.
struct ComparedLogits {
    RunPlace place;
    double distance = 0;
    double tolerance = 0;
    std::vector<float> logprobs;   // ours, for each of RecordedLogits::ids
    std::vector<ScoredToken> top;  // ours, the likeliest first
};

struct TokenSpelling {
    std::string label;  // as in ScoredToken
    std::string piece;  // what the token adds to a text; valid UTF-8
};

struct Explanation {
    std::optional<Diagnosis> diagnosis;  // empty for a right run
    std::string summary;                 // what was checked, and how closely it agreed
    std::vector<std::string> notes;      // what could not be checked, and what else the user should know
    int calls = 0;                       // of the run when it was explained

    // The rest is empty without the weights.
    std::optional<ModelSummary> model;           // that of the diagnosis, or else the first that was replayed
    std::vector<ComparedLogits> compared;        // in the order of their places; padding has none
    std::map<TokenId, TokenSpelling> spellings;  // of the ids that the recording holds, if there is a tokenizer
};

}  // namespace kvscope
