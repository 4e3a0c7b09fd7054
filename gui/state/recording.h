// Converts a capture into chat turns, and locates its fault in the turns and in the KV cache. It uses no widgets.
#pragma once

#include "chat/conversation.h"
#include "protocol/capture.h"
#include "state/cache_spans.h"

namespace kvscope {

struct ScriptView;
using SharedScriptView = std::shared_ptr<const ScriptView>;

// One token that a script fed in, after which its model predicted the next.
struct ScriptStep {
    int call = 0;
    int row = 0;
    int column = 0;

    auto operator<=>(const ScriptStep&) const = default;
};

// What is shown in place of the conversation.
struct Recording {
    std::vector<Turn> turns;  // it ends with an answer; a capture has a prompt and an answer for each sequence
    std::optional<TurnSpan> faultToken;
    ExpertLoad expertLoad;
    std::shared_ptr<const ModelSummary> model;  // null if none was loaded
    SharedCapture capture;                      // null unless it is a capture
    SharedScriptView script;                    // null unless it is a script's run
};

Recording recordingOf(const Capture& capture);

// The functions below require a capture that has a fault.

// Returns the last record of the sequence that faulted, or null if the fault was in that sequence's first step.
SharedStepRecord lastRecordBeforeFault(const Capture& capture);

CacheMark cacheMarkOf(const Capture& capture);

// Returns the answer token that faulted, or else the question before it. Empty if the answer is not in `turns`.
std::optional<TurnSpan> findFault(const Capture& capture, const std::vector<Turn>& turns);

}  // namespace kvscope
