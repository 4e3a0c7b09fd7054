// Translates a model's call format and the schemas of its tools into a grammar for XGrammar.
#pragma once

#include "grammar/offered_tools.h"
#include "grammar/translation.h"

namespace kvscope::grammar {

// A marker that is one token has no text, or none that may be spelled. The grammar has one of these bytes for it, by
// its index in the format's tokens.
inline constexpr std::string_view markerStandIns = "\20\21\22\23";

// The grammar takes the calls that make up a whole reply, or after Opening::InsideCall the rest of one block. It never
// refuses a schema: it enforces what it can, and a warning says what is left. Throws Cancelled.
Translation translateCalls(const OfferedTools& offered, const std::stop_token& stop);

}  // namespace kvscope::grammar
