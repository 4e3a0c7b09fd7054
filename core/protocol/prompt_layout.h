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
    int message = fromTemplate;  // counted from the first after the system prompt; in the window, a turn's row
    int begin = 0;               // its bytes of that message
    int end = 0;
    bool isSpecial = false;  // it gives the chat its structure, rather than being text

    bool operator==(const PromptToken&) const = default;
};

struct PromptLayout;
using SharedPromptLayout = std::shared_ptr<const PromptLayout>;

// A chat's prompts mostly start alike, so each holds only what it adds to an earlier one. An answer that was continued
// from its text has that text here too, as the last message.
struct PromptLayout {
    SharedPromptLayout base;  // null if it shares nothing
    int sharedTokens = 0;     // it starts with so many of the base's
    std::vector<PromptToken> ownTokens;

    std::string model;            // ModelSummary::fingerprint: whose ids these are
    int droppedMessages = 0;      // the oldest after the system prompt, for which a full context had no room
    int firstAnswerToken = 0;     // the first that was drawn with this prompt: a shift starts a new one in mid-answer
    int droppedAnswerTokens = 0;  // the answer's oldest, likewise dropped; the rest follow the prompt
    bool hasThinkingTokens = false;  // its model has a token for a thinking tag, whose letters are then only text

    int size() const { return sharedTokens + static_cast<int>(ownTokens.size()); }
    const PromptToken& at(int position) const;

    // All its tokens, in order. Going through these is quicker than calling `at` for each.
    std::vector<std::span<const PromptToken>> runs() const;
};

// `whole`, which shares nothing, without the tokens that `base` starts with too. `base` may be null.
PromptLayout sharingWith(PromptLayout whole, const SharedPromptLayout& base);

}  // namespace kvscope
