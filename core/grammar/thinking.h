// A model's thinking block, which comes before the constrained text and is free.
#pragma once

#include "protocol/token_id.h"
#include "text/thinking_tags.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvscope {
class Tokenizer;
}

namespace kvscope::grammar {

class Thinking {
public:
    enum class Phase { MayStart, Running, Over };

    // `texts` has the bytes of each logit's token, and none for one that is never written as text.
    Thinking(const Tokenizer& tokenizer, std::span<const std::string> texts);

    Phase phaseAfter(std::span<const TokenId> prompt) const;

    // The token that is the opening tag. There is one wherever the phase is `MayStart`.
    TokenId openingToken() const { return *opening_; }

    // `recent` is the end of the thought so far, which `closes` keeps.
    void fillMask(std::span<std::uint32_t> words, const std::string& recent) const;
    bool closes(std::string& recent, TokenId id) const;

private:
    const Tokenizer& tokenizer_;
    ThinkingTags tags_ = knownThinkingTags.front();

    // Both or neither. With them, the letters of a tag are only text.
    std::optional<TokenId> opening_;
    std::optional<TokenId> closing_;

    std::vector<std::uint32_t> mask_;
    std::vector<TokenId> mayOvershoot_;  // they go on after the closing tag's last letter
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
