// Byte-pair encodes a long text one window at a time, with exactly the same result as encoding it whole. A single queue
// of all its merges would outgrow the processor's caches, and cost more per byte the longer the text is.
#pragma once

#include "protocol/token_id.h"

#include <algorithm>
#include <vector>

namespace kvscope {

struct PlacedToken {
    TokenId id = 0;
    std::size_t begin = 0;
    std::size_t end = 0;

    bool operator==(const PlacedToken&) const = default;
};

// A token list is the encoding of its text if and only if each adjacent pair is the encoding of that pair's text. So a
// window that starts at an earlier token, and yields that token again, can be joined to the tokens before it. A window
// that does not is retried from further back.
// `encode(begin, end)` encodes that range on its own, appends the result to `tokens`, and returns the range's end,
// which it may move forward. Each window overlaps the previous one by at least `overlap` units.
template <typename Encode>
void mergeInWindows(std::size_t size, std::size_t overlap, std::vector<PlacedToken>& tokens, const Encode& encode) {
    constexpr std::size_t windowUnits = 1024;
    tokens.clear();
    for (std::size_t done = 0, back = overlap; done < size;) {
        std::size_t kept = tokens.size();
        while (kept > 0 && (kept == tokens.size() || done - tokens[kept].begin < back ||
                            tokens[kept - 1].begin == tokens[kept].begin)) {  // keep a character's byte tokens together
            --kept;
        }
        const std::size_t earlier = tokens.size();
        const std::size_t begin = kept > 0 ? tokens[kept].begin : 0;
        // Advancing much further than the part that is encoded again keeps the total work linear.
        const std::size_t end = encode(begin, std::min(size, done + std::max(windowUnits, 8 * (done - begin))));
        if (kept > 0 && (earlier == tokens.size() || tokens[earlier] != tokens[kept])) {
            tokens.resize(earlier);
            back = 2 * (done - begin);
            continue;
        }
        tokens.erase(tokens.begin() + static_cast<std::ptrdiff_t>(kept),
                     tokens.begin() + static_cast<std::ptrdiff_t>(earlier));
        done = end;
        back = overlap;
    }
}

}  // namespace kvscope
