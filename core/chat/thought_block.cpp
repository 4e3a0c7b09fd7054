#include "chat/thought_block.h"

#include "text/thinking_tags.h"

namespace kvscope {
namespace {

constexpr std::string_view spaceRoundTags = " \t\r\n";

enum class TagForm { Absent, Letters, Token };

// Tells whether the template ended the prompt with `tag`, and whether as one token or spelled out.
TagForm formAtEnd(const PromptLayout& prompt, std::string_view tag) {
    constexpr int mostTagTokens = 12;  // one for each byte of the tag, and some white space
    std::string tail;
    bool isToken = false;
    for (int position = std::max(0, prompt.size() - mostTagTokens); position < prompt.size(); ++position) {
        const PromptToken& token = prompt.at(position);
        tail += token.label;
        isToken = isToken || token.label == tag;
        if (token.message != PromptToken::fromTemplate) {
            tail.clear();
        }
    }
    tail.erase(tail.find_last_not_of(spaceRoundTags) + 1);
    return !tail.ends_with(tag) ? TagForm::Absent : isToken ? TagForm::Token : TagForm::Letters;
}

std::optional<Thought> findThoughtIn(const ThinkingTags& tags, std::string_view text, const PromptLayout* prompt,
                                     const IsOneToken& isOneToken) {
    const auto isToken = [&](std::size_t offset, std::string_view tag) {
        return isOneToken && isOneToken({offset, offset + tag.size()});
    };
    const std::size_t first = std::min(text.find_first_not_of(spaceRoundTags), text.size());
    const bool opensItself = text.substr(first).starts_with(tags.opening);
    std::size_t closing = text.find(tags.closing);

    TagForm opening = TagForm::Absent;
    if (opensItself) {
        opening = isToken(first, tags.opening) ? TagForm::Token : TagForm::Letters;
    } else if (prompt != nullptr) {
        opening = formAtEnd(*prompt, tags.opening);
    } else if (closing < text.find(tags.opening)) {
        opening = TagForm::Letters;  // a closing tag with no opening one is the only sign
    }
    if (opening == TagForm::Absent || (opening == TagForm::Letters && prompt != nullptr && prompt->hasThinkingTokens)) {
        return std::nullopt;
    }
    while (opening == TagForm::Token && closing != std::string_view::npos && !isToken(closing, tags.closing)) {
        closing = text.find(tags.closing, closing + 1);
    }
    const bool isClosed = closing != std::string_view::npos;
    return Thought{.begin = static_cast<int>(opensItself ? first + tags.opening.size() : 0),
                   .end = static_cast<int>(isClosed ? closing : text.size()),
                   .reply = static_cast<int>(isClosed ? closing + tags.closing.size() : text.size()),
                   .isClosed = isClosed};
}

}  // namespace

std::optional<Thought> findThought(std::string_view text, const PromptLayout* prompt, const IsOneToken& isOneToken) {
    std::optional<Thought> found;
    for (const ThinkingTags& tags : knownThinkingTags) {
        // A thought that the answer opens itself may well mention another model's closing tag.
        if (const auto thought = findThoughtIn(tags, text, prompt, isOneToken);
            thought && (!found || thought->begin > 0)) {
            found = thought;
        }
    }
    return found;
}

MarkedText withThinkingTagsMarked(std::string text) {
    const Thought thought = findThought(text).value_or(Thought());
    MarkedText marked{std::move(text)};
    for (const auto& [begin, end] :
         {std::pair<std::size_t, std::size_t>(thought.begin, thought.end), {thought.reply, marked.text.size()}}) {
        if (begin < end) {
            marked.messageRanges.push_back({begin, end});
        }
    }
    return marked;
}

}  // namespace kvscope
