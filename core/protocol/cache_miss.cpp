#include "protocol/cache_miss.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

std::pair<const char*, const char*> nameAndReasonOf(CacheMiss::Cause cause) {
    using Cause = CacheMiss::Cause;
    switch (cause) {
    case Cause::Edit: return {"edit", "a message was edited"};
    case Cause::SystemPrompt: return {"system_prompt", "the system prompt has changed"};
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

}  // namespace

std::string_view nameOf(CacheMiss::Cause cause) {
    return nameAndReasonOf(cause).first;
}

std::string explain(const CacheMiss& miss) {
    return fmt::format("The cache missed at token {}: {}.", miss.token, nameAndReasonOf(miss.cause).second);
}

}  // namespace kvscope
