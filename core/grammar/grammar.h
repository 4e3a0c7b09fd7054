// Constrained decoding: decides which tokens may come next. This interface hides the grammar library.
#pragma once

#include "grammar/constraint_check.h"
#include "protocol/token_id.h"

#include <cstdint>
#include <memory>
#include <span>

namespace kvscope {

class AnswerFormat;
struct OfferedTools;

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

// Holds calls to the names and schemas of some tools. It is compiled when the first matcher needs it.
class CallGrammar {
public:
    // Says which parts of the schemas are not enforced, if any.
    std::optional<std::string> warning() const;

    // Starts a matcher for an answer that has only calls after its reasoning, or else what `otherwise` allows.
    std::unique_ptr<TokenMatcher> require(std::span<const TokenId> prompt, bool dropsLeadingSpace,
                                          std::unique_ptr<TokenMatcher> otherwise = nullptr) const;

    // Starts a matcher for the rest of a block of calls, which has `written` after its opening marker. This returns at
    // once, and the first mask does the work. If `written` already breaks the grammar, the matcher allows any text.
    std::unique_ptr<TokenMatcher> takeOver(std::string written) const;

private:
    friend class GrammarCompiler;
    struct Parts;
    std::shared_ptr<const Parts> parts_;
};

// Compiles constraints for one model, and caches the last few. Several threads may use it at once, and those that ask
// for the same grammar share the work.
class GrammarCompiler {
public:
    // The format's tokenizer must outlive the compiler and its matchers. No work is done before the first `start`.
    GrammarCompiler(const AnswerFormat& format, int logits, std::span<const TokenId> endTokens);

    // Starts a matcher for the answer to `prompt`. The constraint applies to the reply, after any reasoning and
    // the format's markers. Throws an Error that names the keyword or place at fault, or Cancelled. `dropsLeadingSpace`
    // means that a space at the start of the first token is left out of the answer's text.
    StartedMatcher start(const Constraint& constraint, std::span<const TokenId> prompt, const std::stop_token& stop,
                         bool dropsLeadingSpace = false);

    // No schema is refused. Throws Cancelled, or an Error for many thousands of tools.
    CallGrammar prepareCalls(const OfferedTools& offered, const std::stop_token& stop);

private:
    friend class CallGrammar;
    struct State;
    std::shared_ptr<State> state_;
};

}  // namespace kvscope
