#include "state/served_prompt.h"

#include "chat/conversation_file.h"
#include "chat/conversation_prompt.h"
#include "text/chat/roles.h"
#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace kvscope {
namespace {

std::string startOfText(std::string_view text, std::size_t mostBytes) {
    if (text.size() <= mostBytes) {
        return std::string(text);
    }
    while (mostBytes > 0 && continuesCharacter(text[mostBytes])) {
        --mostBytes;
    }
    return std::string(text.substr(0, mostBytes)) + "…";
}

// Ids have no text of their own, so their turn shows their labels once those are known.
Turn turnOfIds(const std::vector<TokenId>& ids, PromptLayout* layout) {
    Turn turn{.isPlain = true};
    if (layout == nullptr) {
        turn.text = fmt::format("{}", ids);
        return turn;
    }
    for (PromptToken& token : layout->ownTokens) {
        token.message = 0;
        token.begin = static_cast<int>(turn.text.size());
        turn.text += token.label.empty() ? fmt::format("<{}>", token.id) : token.label;
        token.end = static_cast<int>(turn.text.size());
    }
    return turn;
}

bool mayContinueLastMessage(const TemplateVariables& variables) {
    const auto asked = variables.find("continue_final_message");
    return asked != variables.end() ? asked->second == "true" : !variables.contains("add_generation_prompt");
}

}  // namespace

ServedPrompt servedPromptOf(Generate command) {
    const std::optional<Constraint>& constraint = command.options.constraint;
    return {.prompt = std::move(command.prompt),
            .count = command.count,
            .firstSequence = command.firstSequence,
            .constraint = constraint ? std::optional(constraint->kind) : std::nullopt};
}

std::int64_t heldBytesOf(const Prompt& prompt) {
    constexpr std::size_t variableBytes = 128;
    std::size_t bytes = sizeof(ServedPrompt);
    for (const auto& [name, value] : prompt.variables) {
        bytes += variableBytes + name.size() + value.size();
    }
    if (const auto* messages = std::get_if<std::vector<Message>>(&prompt)) {
        for (const Message& message : *messages) {
            bytes += sizeof(Message) + message.role.size() + message.content.size() + message.otherFields.size();
        }
    } else if (const auto* text = std::get_if<std::string>(&prompt)) {
        bytes += text->size();
    } else {
        bytes += std::get<std::vector<TokenId>>(prompt).size() * sizeof(TokenId);
    }
    return static_cast<std::int64_t>(bytes);
}

void cutToSize(ServedPrompt& served, std::int64_t mostBytes) {
    constexpr std::size_t leastMessageBytes = 512;
    constexpr std::size_t longestRole = 64;
    if (heldBytesOf(served.prompt) <= mostBytes) {
        return;
    }
    const auto room = static_cast<std::size_t>(mostBytes);
    Prompt cut;
    if (const auto* messages = std::get_if<std::vector<Message>>(&served.prompt)) {
        const std::size_t count = std::min(messages->size(), room / leastMessageBytes + 1);
        for (const Message& message : std::span(*messages).first(count)) {
            std::get<std::vector<Message>>(cut).push_back({.role = startOfText(message.role, longestRole),
                                                           .content = startOfText(message.content, room / count)});
        }
    } else if (const auto* text = std::get_if<std::string>(&served.prompt)) {
        cut = startOfText(*text, room);
    } else {
        const std::span<const TokenId> ids = std::get<std::vector<TokenId>>(served.prompt);
        const std::span<const TokenId> kept = ids.first(std::min(ids.size(), room / sizeof(TokenId)));
        cut = std::vector(kept.begin(), kept.end());
    }
    std::swap(served.prompt, cut);  // an assignment could keep a string's memory
    served.isCut = true;
}

std::string questionOf(const Prompt& prompt) {
    constexpr std::size_t mostBytes = 240;
    constexpr std::size_t mostIds = 24;
    if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
        return fmt::format("Token ids {}{}", fmt::join(std::span(*ids).first(std::min(ids->size(), mostIds)), ", "),
                           ids->size() > mostIds ? ", …" : "");
    }
    std::string_view text;
    if (const auto* messages = std::get_if<std::vector<Message>>(&prompt); messages != nullptr && !messages->empty()) {
        const auto question = std::find_if(messages->rbegin(), messages->rend(),
                                           [](const Message& message) { return standardRole(message.role) == "user"; });
        text = (question != messages->rend() ? *question : messages->back()).content;
    } else if (messages == nullptr) {
        text = std::get<std::string>(prompt);
    }
    return onOneLine(repairUtf8(startOfText(text, mostBytes)));
}

std::vector<Turn> turnsOf(const Prompt& prompt, Turn answer, PromptLayout* layout) {
    std::vector<Turn> turns;
    if (const auto* messages = std::get_if<std::vector<Message>>(&prompt)) {
        for (const Message& message : *messages) {
            turns.push_back(givenTurnOf(message));
        }
        if (turns.size() > 1 && turns.back().role == Turn::Role::Assistant && turns.back().givenFields.empty() &&
            mayContinueLastMessage(prompt.variables)) {
            answer.text = std::move(turns.back().text);
            turns.pop_back();
        }
    } else {
        const auto* text = std::get_if<std::string>(&prompt);
        turns.push_back(text != nullptr ? Turn{.text = *text, .isPlain = true}
                                        : turnOfIds(std::get<std::vector<TokenId>>(prompt), layout));
        answer.isPlain = true;
    }
    turns.push_back(std::move(answer));
    turns.front().variables = prompt.variables;
    if (const auto row = static_cast<int>(turns.size()) - 1; layout != nullptr) {
        numberByRows(*layout, turns, row - 1, row);
    }
    return turns;
}

}  // namespace kvscope
