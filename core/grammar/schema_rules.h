// The grammar of the JSON texts that are written for a schema. Each of them is valid; not every valid text is one.
#pragma once

#include "grammar/rules.h"
#include "grammar/schema.h"

namespace kvscope::grammar {

class ArgumentRules;

// These throw a Refusal, also if there is no such text.
Rule addSchemaRules(const Schema& root, Rules& rules, Effort& effort);
Rule addArgumentRules(const Schema& root, ArgumentRules& arguments);  // for the object of a tool call

}  // namespace kvscope::grammar
