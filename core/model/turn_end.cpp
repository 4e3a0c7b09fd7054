#include "model/turn_end.h"

#include "error.h"
#include "plain_text.h"
#include "text/tokenizer/call_format.h"

#include <algorithm>

namespace kvscope {
namespace {

// What the template writes between two words of the messages. Empty if it refuses them, or leaves one out.
std::string writtenBetween(const ChatTemplate& chatTemplate, const std::vector<Message>& messages,
                           std::string_view first, std::string_view second) {
    try {
        const std::string text = chatTemplate.render(messages).prompt.text;
        const std::size_t start = text.find(first);
        const std::size_t end = text.find(second, start);
        return end == std::string::npos ? "" : text.substr(start + first.size(), end - start - first.size());
    } catch (const Error&) {
        return "";  // rendering the user's own conversation will report the template's error
    }
}

std::string writtenAfterAnswer(const ChatTemplate& chatTemplate) {
    return writtenBetween(chatTemplate, {{"user", "Hello"}, {"assistant", "SomeAnswer"}, {"user", "SomeQuestion"}},
                          "SomeAnswer", "SomeQuestion");
}

// Some formats, such as gpt-oss's, close each part of a turn as they close the turn itself. Templates keep a turn's
// reasoning while its tool call is open, so that is where to look for such a separator.
std::string writtenInsideTurn(const ChatTemplate& chatTemplate) {
    const Message call{"assistant", "", R"({"thinking": "SomeThought", "reasoning_content": "SomeThought",
        "tool_calls": [{"id": "call00001", "type": "function", "function": {"name": "SomeTool", "arguments": {}}}]})"};
    const Message result{"tool", "Done", R"({"tool_call_id": "call00001"})"};
    return writtenBetween(chatTemplate, {{"user", "Hello"}, call, result}, "SomeThought", "SomeTool");
}

// Returns the <tag> that the text starts with, after any white space, or an empty string.
std::string_view leadingTagOf(std::string_view text) {
    text = trimmed(text);
    const std::size_t end = text.find('>');
    return text.starts_with('<') && end < text.find_first_of(" \t\r\n") ? text.substr(0, end + 1) : "";
}

}  // namespace

void addTurnEnd(const ChatTemplate& chatTemplate, const Tokenizer& tokenizer, GenerationConfig& generation) {
    const auto endsAnswers = [&](TokenId id) { return std::ranges::count(generation.endTokens, id) > 0; };
    if (const auto calls = findCallFormat(tokenizer, chatTemplate.text())) {
        if (const auto id = tokenNamed(tokenizer, calls->rules->endToken); id && !endsAnswers(*id)) {
            generation.endTokens.push_back(*id);
        }
    }
    const std::string after = writtenAfterAnswer(chatTemplate);
    const std::vector<TokenId> tokens = tokenizer.encodePrompt({after});
    for (const TokenId id : tokens) {
        if (endsAnswers(id)) {
            return;
        }
        const std::string_view bytes = tokenizer.bytesOf(id);
        if (trimmed(bytes).empty()) {
            continue;
        }
        if (!tokenizer.isControl(id)) {
            break;
        }
        if (writtenInsideTurn(chatTemplate).find(bytes) == std::string::npos) {
            generation.endTokens.push_back(id);
            return;
        }
    }
    if (const std::string_view tag = leadingTagOf(after);
        !tag.empty() && std::ranges::none_of(tokens, endsAnswers) &&
        writtenInsideTurn(chatTemplate).find(tag) == std::string::npos) {
        generation.stopStrings.emplace_back(tag);
    }
}

AnswerFormat answerFormatOf(const Model& model) {
    return AnswerFormat(*model.tokenizer, model.chatTemplate ? model.chatTemplate->text() : std::string_view());
}

void applyAnswerEnds(const AnswerFormat& format, GenerationConfig& generation) {
    if (format.rules().endTokens.empty()) {
        return;
    }
    std::erase_if(generation.endTokens, [&](TokenId id) { return format.isMarkerToken(id); });
    for (const TokenId id : format.endTokens()) {
        if (std::ranges::count(generation.endTokens, id) == 0) {
            generation.endTokens.push_back(id);
        }
    }
}

}  // namespace kvscope
