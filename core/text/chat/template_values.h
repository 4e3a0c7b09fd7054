// Turns messages and variables into what the template sees.
#pragma once

#include "protocol/message.h"
#include "text/jinja/value.h"

#include <span>

namespace kvscope {

// The `messages` variable. Its strings are marked as message text, but for plain roles and field names.
// A null `content` is left out, as in Transformers, unless `keepsNullContent`.
jinja::Value messagesValue(std::span<const Message> messages, bool keepsNullContent = false);

// JSON if `text` is that, or Python's True, False or None, and otherwise a string. Its strings are marked as message
// text if `marksText`, but for a plain word and for special tokens such as `bos_token`.
jinja::Value variableValue(std::string_view name, std::string_view text, bool marksText = true);

}  // namespace kvscope
