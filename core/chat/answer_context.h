// The model's context while it wrote an answer. It maps positions to the chat's text, and back.
#pragma once

#include "chat/conversation.h"

#include <functional>

namespace kvscope {

// A token of the prompt of the answer in row `turn`, as it stood in that turn's `prompts[prompt]`.
struct PromptTokenRef {
    int turn = 0;
    int prompt = 0;
    int position = 0;

    bool operator==(const PromptTokenRef&) const = default;
};

// A short-lived view of a turn. Any change to the conversation invalidates it.
class AnswerContext {
public:
    // The context when `token` was sampled, or the latest one. It is empty if the turn has no prompt layout.
    static std::optional<AnswerContext> of(std::span<const Turn> turns, int turn, std::optional<int> token = {});
    static std::optional<AnswerContext> of(std::span<const Turn> turns, PromptTokenRef token);

    int turn() const { return row_; }
    const PromptLayout& prompt() const { return *turn_->prompts[prompt_]; }

    // The number of positions: the prompt's tokens, then the answer's up to its end or the next context shift.
    int size() const;

    // The token ids at the first `count` positions. An id is negative where a recording lacks it.
    std::vector<TokenId> ids(int count) const;
    TokenId idAt(int position) const;
    std::string labelAt(int position) const;

    // Returns nothing for a token of the template or the system prompt, or for a position out of range.
    std::optional<TurnSpan> spanAt(int position) const;

    // Visits each of these positions that has a span, in order.
    void forEachSpan(PositionRange positions, const std::function<void(int, TurnSpan)>& visit) const;

    // The text at these positions, as one span for each turn, in order.
    std::vector<TurnSpan> spansOf(PositionRange positions) const;

    // The positions whose tokens overlap these bytes. Empty if the model saw none of them.
    std::optional<PositionRange> positionsOf(TurnSpan span) const;

    // Each position holds either an answer token or a prompt token.
    std::optional<TokenRef> answerTokenAt(int position) const;
    std::optional<PromptTokenRef> promptTokenAt(int position) const;

    // The position of one of the answer's tokens. The step that sampled it fed in the previous position.
    std::optional<int> positionOf(int token) const;

private:
    AnswerContext(const Turn& turn, int row, int prompt) : turn_(&turn), row_(row), prompt_(prompt) {}

    const ScoredToken* drawnAt(int position) const;

    const Turn* turn_;
    int row_;
    int prompt_;
};

// The prompt whose prefix the answer in row `turn` shares, which is the last prompt of the nearest earlier answer that
// has one. It is null if there is no such answer.
SharedPromptLayout promptBefore(std::span<const Turn> turns, int turn);

}  // namespace kvscope
