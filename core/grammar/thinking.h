// What a model writes before the constrained text: its reasoning, which is free, and the markers of its format.
#pragma once

#include "protocol/token_id.h"
#include "text/tokenizer/answer_format.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvscope::grammar {

// The tokens that one model's answers may have outside their constraint.
class Thinking {
public:
    // `texts` holds the bytes of each logit's token. An entry is empty if its token is never written as text.
    Thinking(AnswerFormat format, std::span<const std::string> texts);

    // The token that the model writes between its reply and its end token, if it has one.
    std::optional<TokenId> replyClosing() const { return replyClosing_; }

private:
    friend class Preamble;

    AnswerFormat format_;
    bool fitsLogits_ = true;  // the model can sample every token of its markers
    std::vector<TokenId> thoughtOpening_;
    std::vector<TokenId> replyOpening_;
    std::optional<TokenId> closing_;     // if a token closes the thought, the same name in letters is ordinary text
    std::vector<TokenId> afterThought_;  // what must follow that token or those letters
    std::optional<TokenId> replyClosing_;

    std::vector<std::uint32_t> mask_;    // of a thought
    std::vector<TokenId> mayOvershoot_;  // tokens whose text continues past the end of the closing letters
};

// Follows one answer up to its reply. `thinking` must outlive it.
class Preamble {
public:
    // `opening` is the marker that comes before the constrained text, if that is not the reply's.
    Preamble(const Thinking& thinking, std::span<const TokenId> prompt,
             std::optional<std::vector<TokenId>> opening = {});

    // For an answer that is past its preamble.
    explicit Preamble(const Thinking& thinking) : thinking_(&thinking) {}

    // Whether the next token may belong to the reply.
    bool admitsReply() const { return admitsReply_; }
    bool hasThought() const { return hasThought_; }

    // Adds the tokens with which the preamble may go on.
    void addToMask(std::span<std::uint32_t> words) const;

    // Returns false if the token belongs to the reply.
    bool accept(TokenId id);

private:
    struct Marker {
        std::vector<TokenId> rest;
        bool opensThought = false;
    };

    bool closesThought(TokenId id);

    const Thinking* thinking_;
    std::vector<TokenId> afterThought_;  // with the opening
    std::vector<Marker> markers_;        // those that the answer may be in the middle of
    std::string recent_;                 // the last bytes of the thought
    bool isThinking_ = false;
    bool hasThought_ = false;
    bool admitsReply_ = true;
};

inline void allow(std::span<std::uint32_t> words, TokenId id) {
    words[id / 32] |= 1U << (id % 32);
}

inline void forbid(std::span<std::uint32_t> words, TokenId id) {
    words[id / 32] &= ~(1U << (id % 32));
}

inline bool isAllowed(std::span<const std::uint32_t> words, TokenId id) {
    return (words[id / 32] >> (id % 32) & 1U) != 0;
}

}  // namespace kvscope::grammar
