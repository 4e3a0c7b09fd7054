#include "text/tokenizer/added_tokens.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/pattern.h"
#include "utf8.h"

namespace kvscope {
namespace {

bool isWordCharacterAt(std::string_view text, std::size_t offset) {
    static const Pattern wordCharacter = Pattern::regex(R"([\w\x{200C}\x{200D}])");
    return !wordCharacter.findAll(text.substr(offset, nextCharacter(text, offset) - offset)).empty();
}

bool touchesWord(std::string_view text, std::size_t begin, std::size_t end) {
    return (begin > 0 && isWordCharacterAt(text, previousCharacter(text, begin))) ||
           (end < text.size() && isWordCharacterAt(text, end));
}

}  // namespace

AddedTokenSplitter::AddedTokenSplitter(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    std::vector<std::string> contents;
    contents.reserve(tokens_.size());
    for (const AddedToken& token : tokens_) {
        contents.push_back(token.content);
    }
    matcher_ = StringMatcher(contents);
}

const AddedToken* AddedTokenSplitter::longestAllowed(StringMatcher::Match match, TracedView input, TextKind kind,
                                                     const TokenSet& control) const {
    for (int index = match.string; index != StringMatcher::none; index = matcher_.nextShorter(index)) {
        const AddedToken& token = tokens_[index];
        const TracedView covered = input.slice(match.offset, match.offset + token.content.size());
        if (kind == TextKind::Plain ? !token.promptOnly : !(control.contains(token.id) && covered.touchesMessage())) {
            return &token;
        }
    }
    return nullptr;
}

// As in the tokenizers library, matching resumes at the end of a token's own text. This holds even if the token is
// skipped for being inside a word, and even if it absorbs the white space that follows.
std::vector<AddedTokenSplitter::Part> AddedTokenSplitter::split(TracedView input, TextKind kind,
                                                                const TokenSet& control) const {
    std::vector<Part> parts;
    std::size_t matchedUpTo = 0;
    std::size_t takenUpTo = 0;
    std::size_t whiteSpaceEnd = 0;  // remembered, so that no run is scanned twice
    for (const StringMatcher::Match& match : matcher_.findLongest(input.text)) {
        const AddedToken* token = match.offset < matchedUpTo ? nullptr : longestAllowed(match, input, kind, control);
        if (token == nullptr) {
            continue;
        }
        matchedUpTo = match.offset + token->content.size();
        const bool writtenByTemplate = kind == TextKind::ChatPrompt && control.contains(token->id);
        if (token->singleWord && !writtenByTemplate && touchesWord(input.text, match.offset, matchedUpTo)) {
            continue;
        }
        TracedView before = input.slice(std::min(takenUpTo, match.offset), match.offset);
        if (token->stripLeft) {
            before = before.slice(0, startOfTrailingWhiteSpace(before.text));
        }
        if (!before.text.empty()) {
            parts.push_back({before, std::nullopt});
        }
        if (token->stripRight) {
            whiteSpaceEnd = skipWhiteSpace(input.text, std::max(whiteSpaceEnd, matchedUpTo));
        }
        const std::size_t end = token->stripRight ? whiteSpaceEnd : matchedUpTo;
        // A left-stripping token is dropped if it lies within white space that an earlier token has absorbed.
        if (!token->stripLeft || end > takenUpTo) {
            parts.push_back({{}, token->id});
        }
        takenUpTo = end;
    }
    if (takenUpTo < input.text.size()) {
        parts.push_back({input.slice(takenUpTo, input.text.size()), std::nullopt});
    }
    return parts;
}

}  // namespace kvscope
