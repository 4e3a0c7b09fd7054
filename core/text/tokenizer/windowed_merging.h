// Byte-pair encoding of a long text, a window at a time, with exactly the tokens that the whole would give. One queue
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

// A list of tokens is the encoding of its text exactly if each two neighbours are the encoding of theirs. So a window
// that starts where an earlier token does, and starts with that token again, joins on to the tokens before it. One that
// does not is tried again from further back.
//
// `encode(begin, end)` appends to `tokens` those of that range alone, and returns its end, which it may move forward.
// A window takes in at least `overlap` units of the one before.
template <typename Encode>
void mergeInWindows(std::size_t size, std::size_t overlap, std::vector<PlacedToken>& tokens, const Encode& encode) {
    constexpr std::size_t windowUnits = 1024;
    tokens.clear();
    for (std::size_t done = 0, back = overlap; done < size;) {
        std::size_t kept = tokens.size();
        while (kept > 0 && (kept == tokens.size() || done - tokens[kept].begin < back ||
                            tokens[kept - 1].begin == tokens[kept].begin)) {  // the bytes of one character
            --kept;
        }
        const std::size_t earlier = tokens.size();
        const std::size_t begin = kept > 0 ? tokens[kept].begin : 0;
        // Going well ahead of what is done again keeps the sum of the work linear.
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
