// Finds the thinking block with which an answer may begin.
#pragma once

#include "protocol/prompt_layout.h"
#include "text/marked_text.h"

#include <functional>
#include <optional>

namespace kvscope {

// In bytes of the answer's text.
struct Thought {
    int begin = 0;  // what lies between the tags
    int end = 0;
    int reply = 0;  // where the text after the closing tag starts
    bool isClosed = false;
};

// Whether one token wrote all these bytes of an answer.
using IsOneToken = std::function<bool(ByteRange)>;

// The answer opens it with a tag, or else its template did; a tag anywhere later is only text. Where the opening tag is
// one token, only a token closes it. `prompt` is null if the one that the answer began from is not known.
std::optional<Thought> findThought(std::string_view text, const PromptLayout* prompt = nullptr,
                                   const IsOneToken& isOneToken = {});

// The text of an answer, marked so that its thought's tags, and nothing else in it, may become special tokens.
MarkedText withThinkingTagsMarked(std::string text);

}  // namespace kvscope
