// Turns a finished answer into the message that stands for it in the next prompt.
#pragma once

#include "protocol/message.h"
#include "protocol/tool_call.h"

#include <span>

namespace kvscope {

// The message has the complete calls as `tool_calls`, and the rest of the text as its content. A call that was cut
// short stays in the text, because no template can write half of one.
Message messageOfAnswer(std::string_view text, const std::optional<Thought>& thought, std::span<const ToolCall> calls);

}  // namespace kvscope
