// The spellings of a model's tokens, by id and by text.
#pragma once

#include "protocol/token_id.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// Tables are indexed by id, so this limit keeps one stray id from making them huge. It is 16 times Gemma's highest id.
inline constexpr TokenId maxTokenId = (1 << 22) - 1;

// Many short strings in one allocation: a vocabulary has hundreds of thousands, and loads at every start.
class StringList {
public:
    void add(std::string_view text) {
        bytes_ += text;
        offsets_.push_back(bytes_.size());
    }

    std::string_view operator[](std::size_t index) const {
        return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
    }

    std::size_t size() const { return offsets_.size() - 1; }

private:
    std::string bytes_;
    std::vector<std::size_t> offsets_{0};
};

class Vocabulary {
public:
    // `ids[i]` is the id of `spellings[i]`, from 0 to maxTokenId. If two spellings are equal, `find` returns the later.
    Vocabulary(StringList spellings, std::vector<TokenId> ids);

    std::optional<TokenId> find(std::string_view spelling) const;
    bool has(TokenId id) const { return id >= 0 && id < idLimit() && entryById_[id] != noEntry; }
    std::string_view spellingOf(TokenId id) const { return spellings_[entryById_[id]]; }

    // One more than the highest id; more than `count` if there are gaps.
    TokenId idLimit() const { return static_cast<TokenId>(entryById_.size()); }
    TokenId count() const { return count_; }

private:
    static constexpr std::uint32_t noEntry = UINT32_MAX;

    std::size_t slotOf(std::string_view spelling) const;

    StringList spellings_;
    std::vector<TokenId> ids_;
    std::vector<std::uint32_t> entryById_;
    std::vector<std::uint32_t> slots_;  // entries by hash, with linear probing
    TokenId count_ = 0;
};

}  // namespace kvscope
