// Tokens that are cut out of a text whole, before the model sees the rest.
#pragma once

#include "protocol/token_id.h"
#include "text/tokenizer/string_matcher.h"
#include "text/tokenizer/token_set.h"
#include "text/tokenizer/traced_text.h"

#include <optional>

namespace kvscope {

inline constexpr std::size_t maxAddedTokenBytes = 4 << 20;  // in all; the matcher needs some 50 bytes for each

struct AddedToken {
    TokenId id = 0;
    std::string content;
    std::string spelling;  // what the decoder gets in place of `content`; or empty
    bool special = false;
    bool normalized = false;  // looked for in the normalized text
    bool singleWord = false;  // not found inside a word
    bool stripLeft = false;   // takes in the white space before it
    bool stripRight = false;
    bool promptOnly = false;  // not looked for in plain text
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

    // Takes the leftmost and then the longest token first. One of `control` stays text where it touches a message.
    std::vector<Part> split(TracedView input, TextKind kind, const TokenSet& control) const;

private:
    const AddedToken* longestAllowed(StringMatcher::Match match, TracedView input, TextKind kind,
                                     const TokenSet& control) const;

    std::vector<AddedToken> tokens_;
    StringMatcher matcher_;
};

}  // namespace kvscope
