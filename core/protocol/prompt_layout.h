// The exact tokens that a model saw before its answer, and where in the messages each came from.
#pragma once

#include "protocol/token_id.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace kvscope {

struct PromptToken {
    static constexpr int fromTemplate = -1;
    static constexpr int fromSystemPrompt = -2;

    TokenId id = 0;
    std::string label;           // valid UTF-8
    int message = fromTemplate;  // counted from the first message after the system prompt; in the GUI, a turn's row
    int begin = 0;               // the token's byte range within that message
    int end = 0;
    bool isSpecial = false;  // it gives the chat its structure, rather than being text

    bool operator==(const PromptToken&) const = default;
};

struct PromptLayout;
using SharedPromptLayout = std::shared_ptr<const PromptLayout>;

// A chat's prompts mostly start alike, so each layout stores only the tokens that it adds to an earlier one. If an
// answer was continued from existing text, that text is included as the last message.
struct PromptLayout {
    SharedPromptLayout base;  // null if it shares nothing
    int sharedTokens = 0;     // the number of leading tokens that are taken from `base`
    std::vector<PromptToken> ownTokens;

    std::string model;               // the ModelSummary::fingerprint of the model that the ids belong to
    int droppedMessages = 0;         // how many of the oldest messages after the system prompt a full context dropped
    int firstAnswerToken = 0;        // the first token sampled with this prompt; a context shift starts a new prompt
    int droppedAnswerTokens = 0;     // how many of the answer's oldest tokens were dropped; the rest follow the prompt
    bool hasThinkingTokens = false;  // the model has thinking tokens, so a tag spelled in other tokens is plain text

    int size() const { return sharedTokens + static_cast<int>(ownTokens.size()); }
    const PromptToken& at(int position) const;

    // Returns all tokens in order, as contiguous runs. Iterating over them is faster than calling `at` for each token.
    std::vector<std::span<const PromptToken>> runs() const;
};

// Returns `whole`, which has no base yet, with its common prefix shared with `base`. `base` may be null.
PromptLayout sharingWith(PromptLayout whole, const SharedPromptLayout& base);

}  // namespace kvscope
