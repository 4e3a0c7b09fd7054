// Text to token ids and back, for any of the tokenizer files that a model may bring.
#pragma once

#include "protocol/token_id.h"
#include "text/marked_text.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// Every `text` must be valid UTF-8.
class Tokenizer {
public:
    // `place` is a model's folder or a GGUF file. Throws an Error for any other file, or a damaged one.
    static bool existsIn(const std::filesystem::path& place);

    // In a folder, tokenizer.json is preferred to tokenizer.model. `stopTokens` are the ids that end a turn according
    // to the model's configs. As with special tokens, a message's text never encodes to them.
    explicit Tokenizer(const std::filesystem::path& place, std::span<const TokenId> stopTokens = {});
    ~Tokenizer();

    // Special tokens are recognised, and nothing is added.
    std::vector<TokenId> encode(std::string_view text) const;

    // For plain completion: as `encode`, with one BOS in front if the tokenizer's settings ask for it.
    std::vector<TokenId> encodeCompletion(std::string_view text) const;

    // For a rendered chat: the template's special tokens always become ids, those in messages stay text.
    std::vector<TokenId> encodePrompt(const MarkedText& prompt) const;

    // The reverse of `encode`, special tokens included. Throws an Error for an id without a token.
    std::string decode(std::span<const TokenId> tokens) const;

    // One more than the highest id. It may be more or less than the model's number of logits.
    int size() const;
    bool hasToken(TokenId id) const;

    // Whether the token gives a chat its structure, as BOS or <|im_end|> do, rather than being text.
    bool isControl(TokenId id) const;

    // Returns the bytes that the token adds in mid-text, possibly part of a character. Empty for an id without a token.
    std::string_view bytesOf(TokenId id) const;

    // Valid UTF-8 to show for this token alone, with the bytes of a partial character written as <0xE6>.
    std::string labelOf(TokenId id) const;

    // Whether encoding adds a space before a text, which decoding removes again.
    bool addsLeadingSpace() const;

    // Returns the EOS that the tokenizer's files name, if any. For a GGUF file it adds the usual end-of-turn tokens.
    std::vector<TokenId> endTokens() const;

    // The pad token that the files of a model's folder name.
    std::optional<TokenId> padToken() const;

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace kvscope
