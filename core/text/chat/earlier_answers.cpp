#include "text/chat/earlier_answers.h"

#include "error.h"
#include "text/chat/message_forms.h"
#include "text/thinking_tags.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

// Templates drop old reasoning, but write that of a last message, as they do for training.
bool hasReasoningField(const ChatTemplate& chatTemplate) {
    const std::vector<Message> messages{{"user", "Hello"},
                                        {"assistant", "SomeAnswer", R"({"reasoning_content": "SomeThought"})"}};
    try {
        const std::string text = chatTemplate.with({{"add_generation_prompt", "false"}}).render(messages).prompt.text;
        return text.find("SomeThought") != std::string::npos;
    } catch (const Error&) {
        return false;  // rendering the conversation itself will report the template's error
    }
}

}  // namespace

void placeReasoning(std::vector<Message>& messages, const ChatTemplate& chatTemplate) {
    if (std::ranges::none_of(messages, [](const Message& message) { return message.thought.has_value(); })) {
        return;
    }
    const bool hasField = hasReasoningField(chatTemplate);
    const bool wrapsReplies = chatTemplate.text().find(responseInvitation) != std::string::npos;
    for (Message& message : messages) {
        if (!message.thought) {
            continue;
        }
        Thought& thought = *message.thought;
        if (hasField) {
            OrderedJson fields = otherFieldsOf(message);
            fields["reasoning_content"] = thought.reasoningIn(message.content);
            message = {message.role, std::string(thought.replyIn(message.content)), fields.dump()};
        } else if (wrapsReplies && thought.isClosed) {
            message.content.insert(thought.reply, responseTags.opening).append(responseTags.closing);
            thought.reply += static_cast<int>(responseTags.opening.size());
        }
    }
}

}  // namespace kvscope
