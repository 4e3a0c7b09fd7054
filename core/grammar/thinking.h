// A model's thinking block, which comes before the constrained text and is not itself constrained.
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

    // `texts` holds the bytes of each logit's token. An entry is empty if its token is never written as text.
    Thinking(const Tokenizer& tokenizer, std::span<const std::string> texts);

    Phase phaseAfter(std::span<const TokenId> prompt) const;

    // Returns the token of the opening tag. It exists whenever the phase is `MayStart`.
    TokenId openingToken() const { return *opening_; }

    // `recent` holds the last bytes of the thought so far. `closes` keeps it up to date.
    void fillMask(std::span<std::uint32_t> words, const std::string& recent) const;
    bool closes(std::string& recent, TokenId id) const;

private:
    const Tokenizer& tokenizer_;
    ThinkingTags tags_ = knownThinkingTags.front();

    // Both tag tokens are set, or neither. If they are set, a tag spelled out in other tokens is ordinary text.
    std::optional<TokenId> opening_;
    std::optional<TokenId> closing_;

    std::vector<std::uint32_t> mask_;
    std::vector<TokenId> mayOvershoot_;  // tokens whose text continues past the end of the closing tag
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
