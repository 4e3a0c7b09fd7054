// Tells the left padding of a row of token ids from its text, when there is no attention mask to say so.
#pragma once

#include "protocol/token_id.h"

#include <span>
#include <vector>

namespace kvscope {

struct Model;

struct SpecialIds {
    std::vector<TokenId> pad;
    std::vector<TokenId> bos;  // the tokens with which a right text may begin
    std::vector<TokenId> eos;

    // Whether it is a pad token or an EOS, which scripts pad with alike.
    bool pads(TokenId id) const;
    bool begins(TokenId id) const;
};

// What the model's files name. Any other special token that `row` begins with twice is taken for a pad token.
SpecialIds specialIdsOf(const Model& model, std::span<const TokenId> row);

// How many times the row's first token comes before any other.
int leadingRunOf(std::span<const TokenId> row);

// How many leading tokens of `row` are padding. That is a run of one pad, EOS or BOS token, since scripts pad with all
// three. If the token is a BOS, the last of the run begins the text. Exactly two of a BOS are a double BOS and no
// padding, unless that token is also the pad token or the EOS. At least one token is always left as the text.
int leadingPaddingOf(std::span<const TokenId> row, const SpecialIds& special);

}  // namespace kvscope
