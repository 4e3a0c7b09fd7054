// A set of token ids with constant-time look-up.
#pragma once

#include "protocol/token_id.h"

#include <algorithm>
#include <vector>

namespace kvscope {

class TokenSet {
public:
    void add(TokenId id) {
        members_.resize(std::max<std::size_t>(members_.size(), id + 1));
        members_[id] = true;
    }

    bool contains(TokenId id) const { return static_cast<std::size_t>(id) < members_.size() && members_[id]; }

private:
    std::vector<bool> members_;
};

}  // namespace kvscope
