// Writes texts under a constraint as a model would, token by token and only where the mask allows.
#pragma once

#include "grammar/grammar.h"
#include "support/test_support.h"
#include "text/tokenizer/answer_format.h"
#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <map>

namespace kvscope::test {

inline Constraint schema(std::string_view text) {
    return {Constraint::Kind::JsonSchema, std::string(text), "schema.json"};
}

inline Constraint regex(std::string_view text) {
    return {Constraint::Kind::Regex, std::string(text), "--regex"};
}

class Speller {
public:
    static constexpr int logits = 320;
    static constexpr TokenId endToken = 2;

    // Its 300 tokens include every byte.
    explicit Speller(const std::filesystem::path& folder = fixturePath("models/llama"))
        : tokenizer(folder), compiler(AnswerFormat(tokenizer), logits, std::array{endToken}) {
        for (TokenId id = 0; id < tokenizer.size(); ++id) {
            ids_.emplace(tokenizer.bytesOf(id), id);
        }
    }

    TokenId idOf(std::string_view bytes) const { return ids_.at(bytes); }

    std::unique_ptr<TokenMatcher> start(const Constraint& constraint, std::string_view prompt = "") {
        return compiler.start(constraint, tokenizer.encode(prompt), {}).matcher;
    }

    static std::vector<TokenId> allowed(TokenMatcher& matcher) {
        std::vector<TokenId> ids;
        const auto words = maskOf(matcher);
        for (TokenId id = 0; id < logits; ++id) {
            if ((words[id / 32] >> (id % 32) & 1) != 0) {
                ids.push_back(id);
            }
        }
        return ids;
    }

    static bool allows(TokenMatcher& matcher, TokenId id) { return (maskOf(matcher)[id / 32] >> (id % 32) & 1) != 0; }

    static bool write(TokenMatcher& matcher, TokenId id) {
        const bool isAllowed = allows(matcher, id);
        if (isAllowed) {
            matcher.accept(id);
        }
        return isAllowed;
    }

    // Byte by byte.
    bool write(TokenMatcher& matcher, std::string_view text) const {
        return std::ranges::all_of(text, [&](char byte) { return write(matcher, idOf({&byte, 1})); });
    }

    bool finishes(const Constraint& constraint, std::string_view text, std::string_view prompt = "") {
        const auto matcher = start(constraint, prompt);
        return write(*matcher, text) && allows(*matcher, endToken) && !matcher->violation();
    }

    Tokenizer tokenizer;
    GrammarCompiler compiler;

private:
    static std::array<std::uint32_t, logits / 32> maskOf(TokenMatcher& matcher) {
        std::array<std::uint32_t, logits / 32> words{};
        words.fill(~0U);
        matcher.fillMask(words);
        return words;
    }

    std::map<std::string_view, TokenId> ids_;
};

}  // namespace kvscope::test
