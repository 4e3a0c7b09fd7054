// Makes the prompt for a conversation. All of it reaches the model, or the conversation is refused by name.
#pragma once

#include "text/chat/chat_template.h"

namespace kvscope {

// Renders the messages in the first form of which the template drops nothing. An assistant's message at the end is
// continued. `variables` go over the template's own. Throws an Error that names what the template has no place for.
RenderedPrompt renderChatPrompt(const ChatTemplate& chatTemplate, std::span<const Message> messages,
                                const TemplateVariables& variables = {});

// For a model without a template: an answer continues its question directly, and the next question starts a new line.
// Throws an Error for tools, documents and tool calls, which only a template can write.
MarkedText renderPlainPrompt(std::span<const Message> messages, const TemplateVariables& variables = {});

// Puts `systemPrompt` first, unless one of the messages is the system's.
void addDefaultSystemPrompt(std::vector<Message>& messages, const std::string& systemPrompt);

inline constexpr const char* foldedSystemTurnNotice =
    "This model's template has no system turn, so the system prompt opens the first user turn.";

}  // namespace kvscope
