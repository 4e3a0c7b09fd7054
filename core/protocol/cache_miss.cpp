#include "protocol/cache_miss.h"

#include <fmt/core.h>

#include <utility>

namespace kvscope {
namespace {

std::pair<const char*, const char*> nameAndReasonOf(CacheMiss::Cause cause) {
    using Cause = CacheMiss::Cause;
    switch (cause) {
    case Cause::Edit: return {"edit", "a message was edited"};
    case Cause::SystemPrompt: return {"system_prompt", "the system prompt has changed"};
    case Cause::Tools: return {"tools", "the tool list has changed"};
    case Cause::TemplateRewrite:
        return {"template_rewrite", "the template rewrote the history, or an answer's text gives other tokens"};
    case Cause::DroppedTurns: return {"dropped_turns", "old turns were dropped to fit the context"};
    case Cause::WindowMovedOn: return {"window_moved_on", "the sliding layers' window had moved on"};
    case Cause::Eviction: return {"eviction", "its pages had been evicted"};
    case Cause::NoCheckpoint:
        return {"no_checkpoint", "a recurrent state cannot be rewound, and it had no later checkpoint"};
    default: return {"rope_range", "the text's length calls for other position frequencies"};
    }
}

std::pair<const char*, const char*> nameAndPhraseOf(CacheMiss::Change change) {
    using Change = CacheMiss::Change;
    switch (change) {
    case Change::Timestamp: return {"timestamp", "a timestamp"};
    case Change::Identifier: return {"identifier", "a changing id"};
    case Change::Number: return {"number", "a changing number"};
    case Change::WhiteSpace: return {"white_space", "different white space"};
    case Change::Order: return {"order", "the same content in another order"};
    default: return {"other", nullptr};
    }
}

// Returns the start of a sentence that goes on with the kind of change, or null if the cause says more than that.
const char* placeOfChange(const CacheMiss& miss) {
    using Cause = CacheMiss::Cause;
    switch (miss.cause) {
    case Cause::Edit: return miss.hasMessages ? "A message has" : "The prompt has";
    case Cause::SystemPrompt: return "The system prompt has";
    case Cause::Tools: return "The tool list has";
    case Cause::TemplateRewrite: return miss.change == CacheMiss::Change::Timestamp ? "The template writes" : nullptr;
    default: return nullptr;
    }
}

std::string costOfMiss(int tokens) {
    if (tokens <= 1) {
        return tokens == 1 ? "; 1 token was computed again" : "";
    }
    std::string digits = std::to_string(tokens);
    for (auto end = std::ssize(digits); end > 3; end -= 3) {
        digits.insert(end - 3, ",");
    }
    return fmt::format("; {} tokens were computed again", digits);
}

}  // namespace

std::string_view nameOf(CacheMiss::Cause cause) {
    return nameAndReasonOf(cause).first;
}

std::string_view nameOf(CacheMiss::Change change) {
    return nameAndPhraseOf(change).first;
}

std::string explain(const CacheMiss& miss) {
    const std::string cost = costOfMiss(miss.recomputedTokens);
    const char* place = placeOfChange(miss);
    if (const char* change = nameAndPhraseOf(miss.change).second; place != nullptr && change != nullptr) {
        return fmt::format("{} {} at token {}{}.", place, change, miss.token, cost);
    }
    const bool isPlainEdit = miss.cause == CacheMiss::Cause::Edit && !miss.hasMessages;
    return fmt::format("The cache missed at token {}: {}{}.", miss.token,
                       isPlainEdit ? "the prompt has changed" : nameAndReasonOf(miss.cause).second, cost);
}

}  // namespace kvscope
