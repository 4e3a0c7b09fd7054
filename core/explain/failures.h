// Finds what made a script's call fail or its numbers break: a bad index, an exception, NaN, or an empty token mask.
#pragma once

#include "explain/script_texts.h"

namespace kvscope {

// Returns the first failure. An exception in the script's own code is none, unless it shows a misuse of the model.
std::optional<Diagnosis> findFailure(const ScriptRun& run, std::span<const ScriptModel> models,
                                     const ScriptTexts& texts);

// Says so if the call's attention mask is not as long as its slots, which Transformers does not always refuse.
std::optional<Diagnosis> findMaskOfWrongLength(const RecordedCall& call, const RunPlace& place);

// "IndexError at chat.py:12: index out of range in self"
std::string describe(const RecordedError& error);

}  // namespace kvscope
