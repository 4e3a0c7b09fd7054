// Bounds the memory that a chat's step records take. Past the budget, the oldest tokens keep only what the tint and the
// timeline need, and lose their layers, pages, checkpoints, experts and top tokens. Their answer's capture, which holds
// the same records, is released too.
#pragma once

#include "chat/conversation.h"

namespace kvscope {

inline constexpr std::int64_t recordBudgetBytes = 128 << 20;

// The size of the cache in all layers, checkpoints included, at the step that sampled the token, or 0 if that is
// unknown.
std::uint64_t cacheBytesAt(const AnswerToken& token);

// The memory of a whole record. Its page map counts unless `previous`, which may be null, shares it.
std::int64_t heldBytesOf(const StepRecord& record, const StepRecord* previous);

// The memory that a capture holds beside the records of its sampled tokens.
std::int64_t heldBytesOf(const Capture& capture);

// Returns the captures that it removed from their turns. The turns of `shown` from `firstNewest` on keep their
// captures. A call visits each turn and each new token once.
std::vector<SharedCapture> keepRecordsWithinBudget(std::span<Turn> shown, int firstNewest,
                                                   std::map<int, Turn>& setAside);

}  // namespace kvscope
