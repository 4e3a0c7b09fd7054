// Why an answer could not reuse all of the KV cache that had been computed before.
#pragma once

#include "protocol/request_id.h"

#include <optional>
#include <string>

namespace kvscope {

// Where a prompt's text parts from that of the closest earlier prompt. It quotes that prompt, which may be another
// client's, so only the window shows it, and no file holds it.
struct PromptDiff {
    RequestId earlierRequest = 0;

    // All four are valid UTF-8 and at most a few hundred bytes. The earlier prompt reads `before`, `removed`, `after`.
    std::string before;
    std::string removed;
    std::string added;
    std::string after;  // empty if the two do not meet again soon
};

struct CacheMiss {
    enum class Cause {
        Edit,
        SystemPrompt,
        TemplateRewrite,
        DroppedTurns,
        WindowMovedOn,
        Eviction,
        RopeRange,
        NoCheckpoint,
        Tools,
    };

    // What kind of text differs at `token`.
    enum class Change { Other, Timestamp, Identifier, Number, WhiteSpace, Order };

    Cause cause = Cause::Edit;
    int token = 0;  // the position from which the cause applies
    Change change = Change::Other;
    int recomputedTokens = 0;  // the prompt's tokens that an earlier prompt had too, and that were computed again
    std::optional<PromptDiff> diff;
    bool hasMessages = true;  // false if the prompt is a plain text or token ids
};

// "edit", "window_moved_on"
std::string_view nameOf(CacheMiss::Cause cause);

// "timestamp", "white_space"
std::string_view nameOf(CacheMiss::Change change);

// Explains the miss and its cost in one sentence, which quotes no prompt.
std::string explain(const CacheMiss& miss);

}  // namespace kvscope
