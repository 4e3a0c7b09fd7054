#include "history/conversation_export.h"

#include "history/conversation_file.h"

#include <QRegularExpression>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

// One line that Markdown shows as it is.
std::string literalLine(const QString& text) {
    std::string line;
    for (const char character : text.simplified().toStdString()) {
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

// The user's own text is no Markdown, so it is fenced if a reader could take any of it for markup.
std::string asTyped(const std::string& text) {
    static const QRegularExpression markup(R"([\\`*_\[<&~|]|^\s*(?:[-+#>=]|\d+[.)])|^(?: {4}|\t))",
                                           QRegularExpression::MultilineOption);
    return QString::fromStdString(text).contains(markup) ? fenced(text) : text;
}

// An answer that was cut off inside a block of code would take all that follows into it.
std::string withClosedFence(const std::string& text) {
    static const QRegularExpression fenceLine("^( {0,3})(`{3,}(?=[^`\\n]*$)|~{3,})(.*)$",
                                              QRegularExpression::MultilineOption);
    QString indent;
    QString open;
    for (const QRegularExpressionMatch& line : fenceLine.globalMatch(QString::fromStdString(text))) {
        if (open.isEmpty()) {
            indent = line.captured(1);
            open = line.captured(2);
        } else if (line.captured(2).startsWith(open) && line.captured(3).trimmed().isEmpty()) {
            open.clear();
        }
    }
    return open.isEmpty() ? text : text + '\n' + (indent + open).toStdString();
}

std::string markdownOf(const QString& title, const std::string& systemPrompt, const Conversation& conversation) {
    std::string markdown = "# " + literalLine(title) + '\n';
    const auto add = [&markdown](const std::string& speaker, const std::string& text) {
        markdown += "\n## " + speaker + "\n\n" + text + '\n';
    };
    if (!systemPrompt.empty()) {
        add("System prompt", asTyped(systemPrompt));
    }
    for (const Turn& turn : conversation.turns()) {
        const QString model = turn.modelName.isEmpty() ? "Assistant" : turn.modelName;
        const bool isQuestion = turn.role == Turn::Role::User;
        const auto format = turn.constraint || turn.isPlain ? fenced : isQuestion ? asTyped : withClosedFence;
        add(isQuestion ? "You" : literalLine(model) + (turn.isEdited ? " (edited)" : ""), format(turn.text));
    }
    return markdown;
}

}  // namespace

std::string exportConversation(SavedConversation saved, ExportFormat format) {
    Conversation conversation;
    const bool isOnlyDraft = saved.content.turns.empty();
    const QString title = titleOf(saved.heading, isOnlyDraft ? saved.content.draft : saved.content.turns.front().text);
    conversation.assign(std::move(saved.content.tree), std::move(saved.content.turns));
    if (isOnlyDraft) {
        conversation.append({.role = Turn::Role::User, .text = std::move(saved.content.draft)});
    }
    if (format == ExportFormat::Markdown) {
        return markdownOf(title, saved.content.systemPrompt, conversation);
    }
    nlohmann::ordered_json list = nlohmann::ordered_json::array();
    for (const Message& message : conversation.messages(saved.content.systemPrompt)) {
        list.push_back({{"role", message.role}, {"content", message.content}});
    }
    return list.dump(2) + '\n';
}

}  // namespace kvscope
