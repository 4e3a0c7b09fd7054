// Constrained decoding: which tokens may come next. All that knows the grammar library lies behind this.
#pragma once

#include "grammar/constraint_check.h"
#include "protocol/token_id.h"

#include <cstdint>
#include <memory>
#include <span>

namespace kvscope {

class Tokenizer;

// Follows one sequence's answer. One thread uses it at a time, which need not be the one that made it.
class TokenMatcher {
public:
    virtual ~TokenMatcher() = default;

    // Sets a bit per logit, lowest first, for the tokens that may come next. End tokens are among them only where the
    // text is complete, and other control tokens and ids without a token never. Throws an Error if that takes too
    // long, or Cancelled for the `stop` that it was started with. The matcher allows nothing after either.
    virtual void fillMask(std::span<std::uint32_t> words) = 0;

    // `id` is one that the last mask allowed.
    virtual void accept(TokenId id) = 0;

    // Whether the text so far matches as a whole.
    virtual bool isComplete() const = 0;

    // For a complete text: a sentence that names a keyword which it breaks, of those that no mask can enforce.
    virtual std::optional<std::string> violation() const = 0;
};

struct StartedMatcher {
    std::unique_ptr<TokenMatcher> matcher;
    std::vector<std::string> warnings;
};

// Compiles constraints for one model, and keeps the last few. Several threads may use it at once.
class GrammarCompiler {
public:
    // `tokenizer` must outlive it and its matchers. It does no work before the first `start`.
    GrammarCompiler(const Tokenizer& tokenizer, int logits, std::span<const TokenId> endTokens);
    ~GrammarCompiler();

    // A matcher for the answer to `prompt`. If the model may think first, the constraint holds from the end of its
    // thinking block. Throws an Error that names the keyword or place at fault, or Cancelled.
    // `dropsLeadingSpace` says that the answer's text will leave out a space with which its first token starts.
    StartedMatcher start(const Constraint& constraint, std::span<const TokenId> prompt, const std::stop_token& stop,
                         bool dropsLeadingSpace = false);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace kvscope
