// Gives the reasoning of the model's earlier answers back to a template, in the form that the template expects.
#pragma once

#include "text/chat/chat_template.h"

#include <vector>

namespace kvscope {

// Rewrites each message that has a `thought`. If the template has a field for reasoning, the reasoning moves there.
// Otherwise it stays in the content, whose tags then count as the template's own text and may become special tokens.
void placeReasoning(std::vector<Message>& messages, const ChatTemplate& chatTemplate);

}  // namespace kvscope
