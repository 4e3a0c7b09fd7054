// Why an answer could not reuse all of the KV cache that had been computed before.
#pragma once

#include <string>

namespace kvscope {

struct CacheMiss {
    enum class Cause {
        Edit,
        SystemPrompt,
        TemplateRewrite,
        DroppedTurns,
        WindowMovedOn,
        Eviction,
        RopeRange,
        NoCheckpoint
    };

    Cause cause = Cause::Edit;
    int token = 0;  // the position from which the cause applies
};

// "edit", "window_moved_on"
std::string_view nameOf(CacheMiss::Cause cause);

// Explains the miss to the user in one sentence.
std::string explain(const CacheMiss& miss);

}  // namespace kvscope
