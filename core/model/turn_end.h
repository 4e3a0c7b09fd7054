// Learns from a chat template what ends an assistant's turn, which a fine-tune's configs often leave out.
#pragma once

#include "model/config.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace kvscope {

// Adds the control token that the template writes after an answer to the end tokens. Where the template writes a tag
// such as <|im_end|> that is no control token, and no end token either, the tag becomes a stop string.
void addTurnEnd(const ChatTemplate& chatTemplate, const Tokenizer& tokenizer, GenerationConfig& generation);

}  // namespace kvscope
