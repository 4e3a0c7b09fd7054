// Relates a conversation's turns to the messages and tokens of a prompt.
#pragma once

#include "chat/conversation.h"

namespace kvscope {

// The turn for a message that a client sent, which later prompts repeat exactly.
Turn givenTurnOf(Message message);

// The message with which a prompt repeats this turn.
Message promptMessageOf(const Turn& turn);

// The engine numbers a prompt's messages from the first after the system prompt, and this converts those numbers to
// rows. The prompt was made of the turns up to `question`, after a system prompt that is no turn if
// `hasSettingsPrompt`. A token whose bytes are not in its turn's text counts as the template's.
void numberByRows(PromptLayout& layout, std::span<const Turn> turns, int question, int answer,
                  bool hasSettingsPrompt = false);

}  // namespace kvscope
