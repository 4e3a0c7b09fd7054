// Tells the left padding of a row of token ids from its text, when there is no attention mask to say so.
#pragma once

#include "protocol/diagnoses.h"

#include <algorithm>
#include <span>
#include <vector>

namespace kvscope {

struct SpecialIds {
    std::vector<TokenId> pad;
    std::vector<TokenId> bos;  // also any other token with which a right text may begin
    std::vector<TokenId> eos;
};

// How many leading tokens of `row` are padding. That is a run of one pad, EOS or BOS token, since scripts pad with all
// three. If the token is a BOS, the last of the run begins the text. Exactly two of a BOS are a double BOS and no
// padding, unless that token is also the pad token or the EOS. At least one token is always left as the text.
inline int leadingPaddingOf(std::span<const TokenId> row, const SpecialIds& special) {
    if (row.empty()) {
        return 0;
    }
    const TokenId first = row.front();
    const auto isIn = [first](const std::vector<TokenId>& ids) { return std::ranges::count(ids, first) > 0; };
    const auto run =
        static_cast<int>(std::ranges::find_if(row, [first](TokenId id) { return id != first; }) - row.begin());
    const bool pads = isIn(special.pad) || isIn(special.eos);
    if (isIn(special.bos)) {
        return pads || run > 2 ? run - 1 : 0;
    }
    return pads ? std::min(run, static_cast<int>(row.size()) - 1) : 0;
}

}  // namespace kvscope
