// Token ids as people type them.
#pragma once

#include "protocol/token_id.h"

#include <string_view>
#include <vector>

namespace kvscope {

// Reads "1,2,3", "1 2 3", "[1, 2, 3]", or one row as Python prints it: a tensor, an array, or a tokenizer's result with
// its `input_ids`. `source` names it in an Error.
std::vector<TokenId> parseTokenList(std::string_view text, std::string_view source);

}  // namespace kvscope
