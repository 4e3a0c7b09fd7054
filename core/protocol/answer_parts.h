// The reply and the tool calls of a finished answer, as they are shown and sent.
#pragma once

#include "protocol/thought.h"
#include "protocol/tool_call.h"
#include "support/json.h"

#include <optional>
#include <span>
#include <string>

namespace kvscope {

// The answer's text without its reasoning, its calls and the white space that sets them off. A blank line joins the
// texts that calls part. It is what the answer's Reply pieces join to.
std::string replyOf(std::string_view text, const std::optional<Thought>& thought, std::span<const ToolCall> calls);

// OpenAI's `tool_calls`, in which the arguments are a string.
OrderedJson toolCallsJson(std::span<const ToolCall> calls);

}  // namespace kvscope
