// What the window keeps of a served request's prompt, and the turns that show it.
#pragma once

#include "chat/conversation.h"
#include "protocol/command.h"

namespace kvscope {

struct ServedPrompt {
    Prompt prompt;
    int count = 1;  // of answers
    int firstSequence = 0;
    std::optional<Constraint::Kind> constraint;
    bool isCut = false;  // it was too large to keep whole
};

ServedPrompt servedPromptOf(Generate command);

std::int64_t heldBytesOf(const Prompt& prompt);

// If the prompt is larger than `mostBytes`, only the starts of its first messages stay.
void cutToSize(ServedPrompt& served, std::int64_t mostBytes);

// The start of the last question, or of the text or the ids, on one line.
std::string questionOf(const Prompt& prompt);

// The prompt's turns, followed by `answer`. A last message of the assistant's becomes the start of that answer's text,
// unless the request closed it. `layout` may be null. Otherwise its tokens are renumbered to match the turns.
std::vector<Turn> turnsOf(const Prompt& prompt, Turn answer, PromptLayout* layout);

}  // namespace kvscope
