#include "chat/conversation_export.h"

#include "chat/conversation_file.h"
#include "text/tokenizer/pattern.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

// Escapes the text as one line that Markdown shows literally.
std::string literalLine(const std::string& text) {
    std::string line;
    for (const char character : onOneLine(text)) {
        if (std::string_view("\\`*_[]<>&#~").find(character) != std::string_view::npos) {
            line += '\\';
        }
        line += character;
    }
    return line;
}

std::string fenced(const std::string& text) {
    std::string fence = "```";
    while (text.find(fence) != std::string::npos) {
        fence += fence;
    }
    return fence + '\n' + text + '\n' + fence;
}

// The user's text is not Markdown, so it is fenced if a Markdown reader could take any of it for markup.
std::string asTyped(const std::string& text) {
    static const Pattern markup = Pattern::regex(R"([\\`*_\[<&~|]|^[ \t]*(?:[-+#>=]|[0-9]+[.)])|^(?: {4}|\t))");
    return markup.findAll(text).empty() ? text : fenced(text);
}

// Closes a code block in which the answer was cut off, as it would swallow the rest of the export.
std::string withClosedFence(const std::string& text) {
    static const Pattern fenceLine = Pattern::regex(R"(^ {0,3}(?:`{3,}[^`\n]*|~{3,}.*)$)");
    std::string open;
    std::size_t openIndent = 0;
    for (const ByteRange& range : fenceLine.findAll(text)) {
        const std::size_t begin = text.find_first_not_of(' ', range.begin);
        const std::size_t end = std::min(text.find_first_not_of(text[begin], begin), range.end);
        const std::string fence = text.substr(begin, end - begin);
        if (open.empty()) {
            open = fence;
            openIndent = begin - range.begin;
        } else if (fence.starts_with(open) && text.find_first_not_of(" \t\r", end) >= range.end) {
            open.clear();
        }
    }
    return open.empty() ? text : text + '\n' + std::string(openIndent, ' ') + open;
}

std::string markdownOf(const std::string& title, const std::string& systemPrompt, const Conversation& conversation) {
    std::string markdown = "# " + literalLine(title) + '\n';
    const auto add = [&markdown](const std::string& speaker, const std::string& text) {
        markdown += "\n## " + speaker + "\n\n" + text + '\n';
    };
    if (!systemPrompt.empty()) {
        add("System prompt", asTyped(systemPrompt));
    }
    for (const Turn& turn : conversation.turns()) {
        const std::string model = turn.modelName.empty() ? "Assistant" : turn.modelName;
        const bool isQuestion = turn.role == Turn::Role::User;
        const auto format = turn.constraint || turn.isPlain ? fenced : isQuestion ? asTyped : withClosedFence;
        if (turn.isGiven()) {
            add(literalLine(turn.givenRole), format(turn.text));
            for (const ToolCall& call : turn.toolCalls) {
                markdown += "\nTool call: " + literalLine(call.name) + "\n\n" + fenced(call.arguments) + '\n';
            }
        } else {
            add(isQuestion ? "You" : literalLine(model) + (turn.isEdited ? " (edited)" : ""), format(turn.text));
        }
    }
    return markdown;
}

}  // namespace

std::string exportConversation(SavedConversation saved, ExportFormat format) {
    Conversation conversation;
    const bool isOnlyDraft = saved.content.turns.empty();
    const std::string title =
        titleOf(saved.heading, isOnlyDraft ? saved.content.draft : saved.content.turns.front().text);
    conversation.assign(std::move(saved.content.tree), std::move(saved.content.turns));
    if (isOnlyDraft) {
        conversation.append({.role = Turn::Role::User, .text = std::move(saved.content.draft)});
    }
    if (format == ExportFormat::Markdown) {
        return markdownOf(title, saved.content.systemPrompt, conversation);
    }
    nlohmann::ordered_json list = nlohmann::ordered_json::array();
    for (const Message& message : conversation.messages(saved.content.systemPrompt)) {
        OrderedJson json{{"role", message.role}, {"content", message.content}};
        if (!message.otherFields.empty()) {
            json.update(parseOrderedJson(message.otherFields, "A message's fields"));
        }
        if (!message.content.empty() && json["content"].is_null()) {
            json["content"] = message.content;  // the user gave a text to a message that had only calls
        }
        list.push_back(std::move(json));
    }
    if (conversation.variables().empty()) {
        return list.dump(2) + '\n';
    }
    OrderedJson request{{"messages", std::move(list)}};
    for (const auto& [name, text] : conversation.variables()) {
        const OrderedJson value = OrderedJson::parse(text, nullptr, false);
        (name == "tools" ? request : request["chat_template_kwargs"])[name] =
            value.is_discarded() ? OrderedJson(text) : value;
    }
    return request.dump(2) + '\n';
}

}  // namespace kvscope
