#include "gguf/gguf_tokens.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr std::size_t maxGgufEndTokens = 1024;

std::optional<TokenId> asGgufToken(const GgufHeader& header, double id) {
    const std::size_t tokens = header.contains(ggufTokensKey) ? header.listSize(ggufTokensKey) : maxGgufTokens;
    return id >= 0 && id < static_cast<double>(tokens) ? std::optional(static_cast<TokenId>(id)) : std::nullopt;
}

}  // namespace

std::optional<TokenId> ggufTokenWithRole(const GgufHeader& header, std::string_view role) {
    // Sentencepiece's own ids, which the oldest files leave unsaid.
    const int usual = role == "unknown" ? 0 : role == "bos" ? 1 : role == "eos" ? 2 : -1;
    return asGgufToken(header, header.number(fmt::format("tokenizer.ggml.{}_token_id", role),
                                             header.text("tokenizer.ggml.model") == "llama" ? usual : -1, -1e19, 1e20));
}

std::vector<TokenId> ggufEndTokens(const GgufHeader& header) {
    std::vector<TokenId> tokens;
    const auto add = [&tokens](std::optional<TokenId> id) {
        if (id && std::ranges::count(tokens, *id) == 0) {
            tokens.push_back(*id);
        }
    };
    for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
        add(ggufTokenWithRole(header, role));
    }
    for (const double id : header.numbers("tokenizer.ggml.eos_token_ids", maxGgufEndTokens)) {  // Ollama's
        add(asGgufToken(header, id));
    }
    return tokens;
}

std::vector<TokenId> ggufSuppressedTokens(const GgufHeader& header) {
    std::vector<TokenId> tokens;
    for (const double number : header.numbers("tokenizer.ggml.suppress_tokens", maxGgufTokens)) {
        if (const auto id = asGgufToken(header, number)) {
            tokens.push_back(*id);
        }
    }
    return tokens;
}

}  // namespace kvscope
