// Constrained decoding: decides which tokens may come next. This interface hides the grammar library.
#pragma once

#include "grammar/constraint_check.h"
#include "protocol/token_id.h"

#include <cstdint>
#include <memory>
#include <span>

namespace kvscope {

class AnswerFormat;

// Tracks one sequence's answer. Only one thread may use it at a time, not necessarily the one that created it.
class TokenMatcher {
public:
    virtual ~TokenMatcher() = default;

    // Sets one bit per logit, lowest bit first, for the tokens that may come next. End tokens are allowed only when the
    // text is complete; other control tokens and ids without a token never are. Throws an Error if this takes too long,
    // or Cancelled if the `stop` passed to `start` fires. After either, the matcher allows no token.
    virtual void fillMask(std::span<std::uint32_t> words) = 0;

    // `id` must be a token that the last mask allowed.
    virtual void accept(TokenId id) = 0;

    // Whether the text so far matches as a whole.
    virtual bool isComplete() const = 0;

    // Checks a complete text against the keywords that no mask can enforce, and describes one that it violates, if any.
    virtual std::optional<std::string> violation() const = 0;
};

struct StartedMatcher {
    std::unique_ptr<TokenMatcher> matcher;
    std::vector<std::string> warnings;
};

// Compiles constraints for one model, and caches the last few. Several threads may use it at once.
class GrammarCompiler {
public:
    // The format's tokenizer must outlive the compiler and its matchers. No work is done before the first `start`.
    GrammarCompiler(const AnswerFormat& format, int logits, std::span<const TokenId> endTokens);
    ~GrammarCompiler();

    // Starts a matcher for the answer to `prompt`. The constraint applies to the reply, after any reasoning and
    // the format's markers. Throws an Error that names the keyword or place at fault, or Cancelled. `dropsLeadingSpace`
    // means that a space at the start of the first token is left out of the answer's text.
    StartedMatcher start(const Constraint& constraint, std::span<const TokenId> prompt, const std::stop_token& stop,
                         bool dropsLeadingSpace = false);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace kvscope
