// The keys of a GGUF file's vocabulary that the model, the tokenizer and the chat template all need.
#pragma once

#include "gguf/gguf_header.h"
#include "protocol/token_id.h"

#include <optional>

namespace kvscope {

inline constexpr const char* ggufTokensKey = "tokenizer.ggml.tokens";
inline constexpr std::size_t maxGgufTokens = 1 << 22;

// `role` is "bos", "eos", "eot", "padding" or the like. An id outside the vocabulary counts as none: some files write
// 4294967295 for that.
std::optional<TokenId> ggufTokenWithRole(const GgufHeader& header, std::string_view role);

// Returns the ids that end a text, a turn, a message or a code model's fill-in-the-middle.
std::vector<TokenId> ggufEndTokens(const GgufHeader& header);

// The ids that are never sampled.
std::vector<TokenId> ggufSuppressedTokens(const GgufHeader& header);

}  // namespace kvscope
