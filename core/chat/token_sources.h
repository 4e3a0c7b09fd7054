// Finds the bytes of the messages that a prompt's tokens came from, through the template and the tokenizer.
#pragma once

#include "protocol/message.h"
#include "protocol/prompt_layout.h"
#include "text/marked_text.h"

namespace kvscope {

class Tokenizer;

// `ids` are the tokens of `rendered`, which was made from `messages`. The first non-system message gets the number
// `firstNumber`. Text that the template has changed, other than by trimming or cutting it, counts as the template's.
std::vector<PromptToken> traceTokens(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                                     const MarkedText& rendered, std::span<const Message> messages, int firstNumber);

}  // namespace kvscope
