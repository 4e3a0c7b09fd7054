// Added tokens, which are split out of a text whole before the tokenizer's model encodes the rest.
#pragma once

#include "protocol/token_id.h"
#include "text/tokenizer/string_matcher.h"
#include "text/tokenizer/token_set.h"
#include "text/tokenizer/traced_text.h"

#include <optional>

namespace kvscope {

inline constexpr std::size_t maxAddedTokenBytes = 4 << 20;  // in total; the matcher needs about 50 bytes per byte

struct AddedToken {
    TokenId id = 0;
    std::string content;
    std::string spelling;  // if not empty, the decoder gets this in place of `content`
    bool special = false;
    bool normalized = false;  // matched in the normalized text
    bool singleWord = false;  // not matched inside a word
    bool stripLeft = false;   // absorbs the white space before it
    bool stripRight = false;
    bool promptOnly = false;  // matched only in chat prompts, not in plain text
};

enum class TextKind { Plain, ChatPrompt };

class AddedTokenSplitter {
public:
    struct Part {
        TracedView text;
        std::optional<TokenId> token;  // empty for the text between tokens
    };

    AddedTokenSplitter() = default;
    explicit AddedTokenSplitter(std::vector<AddedToken> tokens);

    // Matches leftmost first, then longest first. A token in `control` stays text where it overlaps a message.
    std::vector<Part> split(TracedView input, TextKind kind, const TokenSet& control) const;

private:
    const AddedToken* longestAllowed(StringMatcher::Match match, TracedView input, TextKind kind,
                                     const TokenSet& control) const;

    std::vector<AddedToken> tokens_;
    StringMatcher matcher_;
};

}  // namespace kvscope
