#include "chat/conversation_prompt.h"

#include "chat/answer_message.h"
#include "support/json.h"
#include "text/chat/roles.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

// The calls are not part of the message's text, so each is placed at the text's end.
std::vector<ToolCall> toolCallsGivenIn(const Message& message) {
    std::vector<ToolCall> calls;
    if (message.otherFields.empty()) {
        return calls;
    }
    const auto asText = [](const OrderedJson& value) {
        return value.is_string() ? value.get<std::string>() : value.is_null() ? std::string() : value.dump();
    };
    const OrderedJson fields = parseOrderedJson(message.otherFields, "A message's fields");
    const auto end = static_cast<int>(message.content.size());
    for (const OrderedJson& call : member(fields, "tool_calls")) {
        const OrderedJson& function = call.contains("function") ? call["function"] : call;
        calls.push_back({.id = asText(member(call, "id")),
                         .name = asText(member(function, "name")),
                         .arguments = asText(member(function, "arguments")),
                         .begin = end,
                         .end = end,
                         .isComplete = true});
    }
    return calls;
}

}  // namespace

Turn givenTurnOf(Message message) {
    Turn turn;
    if (standardRole(message.role) == "assistant") {
        turn.role = Turn::Role::Assistant;
        turn.finish = Finish::Eos;
        turn.toolCalls = toolCallsGivenIn(message);
    }
    turn.text = std::move(message.content);
    turn.givenRole = std::move(message.role);
    turn.givenFields = std::move(message.otherFields);
    return turn;
}

Message promptMessageOf(const Turn& turn) {
    if (turn.isGiven()) {
        return {.role = turn.givenRole, .content = turn.text, .otherFields = turn.givenFields};
    }
    if (turn.role == Turn::Role::User) {
        return {.role = "user", .content = turn.text};
    }
    return messageOfAnswer(turn.text, thoughtOf(turn), turn.toolCalls);
}

void numberByRows(PromptLayout& layout, std::span<const Turn> turns, int question, int answer, bool hasSettingsPrompt) {
    std::vector<int> systemRows(hasSettingsPrompt ? 1 : 0, PromptToken::fromSystemPrompt);
    std::vector<int> rows;
    for (int row = question >= 0 && turns[question].isPlain ? question : 0; row <= question; ++row) {
        if (!turns[row].spoilsPrompts()) {
            (rows.empty() && turns[row].givenRole == "system" ? systemRows : rows).push_back(row);
        } else if (!rows.empty()) {
            rows.pop_back();
        }
    }
    rows.push_back(answer);

    // The tokens of all leading system messages have one number, and the offsets start again with each message.
    std::size_t systemMessage = 0;
    int systemByte = 0;
    for (PromptToken& token : layout.ownTokens) {
        if (token.message == PromptToken::fromSystemPrompt) {
            systemMessage += token.begin < std::exchange(systemByte, token.begin) ? 1 : 0;
            token.message = systemMessage < systemRows.size() ? systemRows[systemMessage] : token.message;
        } else if (token.message >= 0) {
            token.message = token.message < std::ssize(rows) ? rows[token.message] : PromptToken::fromTemplate;
        }
        if (token.message >= 0 && token.end > std::ssize(turns[token.message].text)) {
            token.message = PromptToken::fromTemplate;
        }
    }
    if (layout.droppedMessages > 0) {
        layout.droppedMessages = rows[std::min<std::size_t>(layout.droppedMessages, rows.size() - 1)];
    }
}

}  // namespace kvscope
