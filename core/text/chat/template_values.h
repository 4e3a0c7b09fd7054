// Turns messages and variables into what the template sees.
#pragma once

#include "protocol/message.h"
#include "text/jinja/value.h"

#include <span>

namespace kvscope {

struct CallRules;

// Builds the `messages` variable. Its strings are marked as message text, except for plain roles and field names. A
// null `content` is left out, as in Transformers, unless `keepsNullContent` is set. With `spelling`, a message's
// tool calls are also written into its content.
jinja::Value messagesValue(std::span<const Message> messages, bool keepsNullContent = false,
                           const CallRules* spelling = nullptr);

// Parses `text` as JSON or as Python's True, False or None, and otherwise takes it as a string. With `marksText`, its
// strings are marked as message text, except for a plain word and for special tokens such as `bos_token`.
jinja::Value variableValue(std::string_view name, std::string_view text, bool marksText = true);

}  // namespace kvscope
