// Finds the thinking block in an answer's text, which may have been saved or edited since AnswerText wrote it.
#pragma once

#include "protocol/prompt_layout.h"
#include "protocol/thought.h"
#include "text/marked_text.h"

#include <functional>
#include <optional>

namespace kvscope {

// Whether one token wrote all these bytes of an answer.
using IsOneToken = std::function<bool(ByteRange)>;

// A thinking block opens with a tag at the answer's start or the prompt's end; a later tag is plain text. If the
// opening tag is a single token, the closing tag must be one too. `prompt` is null if the answer's prompt is unknown.
std::optional<Thought> findThought(std::string_view text, const PromptLayout* prompt = nullptr,
                                   const IsOneToken& isOneToken = {});

// Marks an answer's text so that only the tags of its thinking block may be encoded as special tokens.
MarkedText withThinkingTagsMarked(std::string text);

}  // namespace kvscope
