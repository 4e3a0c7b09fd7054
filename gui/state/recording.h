// Reads a capture as the turns of a chat, and finds its fault in them and in the cache. No widgets.
#pragma once

#include "chat/conversation.h"
#include "protocol/capture.h"
#include "state/cache_spans.h"

namespace kvscope {

struct Recording {
    std::vector<Turn> turns;  // a prompt and an answer for each sequence
    std::optional<TurnSpan> faultToken;
};

Recording recordingOf(const Capture& capture);

// The rest are for a capture that has a fault.

// Of the fault's own sequence. Null if its first step met the fault.
SharedStepRecord lastRecordBeforeFault(const Capture& capture);

CacheMark cacheMarkOf(const Capture& capture);

// The answer's token that met the fault, or else the question before it. Empty if the answer is not among `turns`.
std::optional<TurnSpan> findFault(const Capture& capture, const std::vector<Turn>& turns);

}  // namespace kvscope
