// Names the cause of a slip, and says what to do about it in the terms of Transformers.
#pragma once

#include "explain/script_texts.h"

namespace kvscope {

Diagnosis diagnosisOf(const Slip& slip, const ScriptRun& run, const ScriptTexts& texts);

}  // namespace kvscope
