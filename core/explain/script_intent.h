// What a script meant by a call, where the call does not say so: which tokens are padding, and whether a token that
// comes without a past was meant to continue a text. Each rule errs towards calling the script right.
#pragma once

#include "protocol/script_run.h"

namespace kvscope {

// For each row of a call that starts new texts, the leading tokens that are padding although no mask hides them.
std::vector<int> unmaskedLeftPaddingOf(const RecordedCall& call, const RecordedTokens& tokens);

// Whether the row's newest token was chosen from the logits of the padding that ends the row in the call before.
bool continuesRightPadding(const ScriptRun& run, int call, int row);

// Whether `id` is the likeliest token after the row's last column, or has at least this probability.
bool wasPredicted(const RecordedCall& call, int row, TokenId id, double leastProbability = 1);

// Whether the call's `cache_position` or its mask counts on slots before those that its cache has.
bool claimsMissingSlots(const RecordedCall& call);

// Returns the earlier call whose rows this one continues, although it has none of their keys.
std::optional<int> callContinuedWithoutCache(const ScriptRun& run, int call);

}  // namespace kvscope
