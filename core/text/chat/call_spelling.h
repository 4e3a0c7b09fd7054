// Writes earlier tool calls into their message's text, for templates that ask for calls but cannot write them.
#pragma once

#include "support/json.h"
#include "text/jinja/text.h"
#include "text/tokenizer/call_format.h"

namespace kvscope {

// Returns the format that the template asks for if it never reads `tool_calls`, and otherwise null.
const CallRules* rulesOfUnwrittenCalls(std::string_view chatTemplate);

// Appends OpenAI's `tool_calls` as the model would have written them. Only the format's markers are template text.
void appendCalls(jinja::Text& content, OrderedJson calls, const CallRules& rules);

}  // namespace kvscope
