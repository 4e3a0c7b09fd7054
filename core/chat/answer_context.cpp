#include "chat/answer_context.h"

#include <algorithm>

namespace kvscope {

std::optional<AnswerContext> AnswerContext::of(std::span<const Turn> turns, int turn, std::optional<int> token) {
    if (turn < 0 || turn >= std::ssize(turns)) {
        return std::nullopt;
    }
    const std::vector<SharedPromptLayout>& prompts = turns[turn].prompts;
    for (int prompt = static_cast<int>(prompts.size()) - 1; prompt >= 0; --prompt) {
        if (!token || prompts[prompt]->firstAnswerToken <= *token) {
            return AnswerContext(turns[turn], turn, prompt);
        }
    }
    return std::nullopt;
}

std::optional<AnswerContext> AnswerContext::of(std::span<const Turn> turns, PromptTokenRef token) {
    if (token.turn < 0 || token.turn >= std::ssize(turns) || token.prompt < 0 ||
        token.prompt >= std::ssize(turns[token.turn].prompts)) {
        return std::nullopt;
    }
    return AnswerContext(turns[token.turn], token.turn, token.prompt);
}

int AnswerContext::size() const {
    auto endToken = static_cast<int>(turn_->tokens.size());
    if (prompt_ + 1 < std::ssize(turn_->prompts)) {
        endToken = std::min(endToken, turn_->prompts[prompt_ + 1]->firstAnswerToken);
    }
    return prompt().size() + std::max(0, endToken - prompt().droppedAnswerTokens);
}

std::vector<TokenId> AnswerContext::ids(int count) const {
    count = std::clamp(count, 0, size());
    std::vector<TokenId> found;
    found.reserve(std::max(count, prompt().size()));
    for (const std::span<const PromptToken> run : prompt().runs()) {
        std::ranges::transform(run, std::back_inserter(found), &PromptToken::id);
    }
    while (std::ssize(found) < count) {
        found.push_back(idAt(static_cast<int>(found.size())));
    }
    found.resize(count);
    return found;
}

const ScoredToken* AnswerContext::drawnAt(int position) const {
    const std::optional<TokenRef> token = answerTokenAt(position);
    const StepRecord* record = token ? turn_->tokens[token->token].record.get() : nullptr;
    return record != nullptr && record->generated ? &record->generated->chosen : nullptr;
}

TokenId AnswerContext::idAt(int position) const {
    if (const ScoredToken* drawn = drawnAt(position)) {
        return drawn->id;
    }
    return promptTokenAt(position) ? prompt().at(position).id : -1;
}

std::string AnswerContext::labelAt(int position) const {
    if (const ScoredToken* drawn = drawnAt(position)) {
        return drawn->label;
    }
    if (promptTokenAt(position)) {
        return prompt().at(position).label;
    }
    const std::optional<TurnSpan> span = spanAt(position);
    return span ? turn_->text.substr(span->begin, span->end - span->begin) : std::string();
}

std::optional<TurnSpan> AnswerContext::spanAt(int position) const {
    if (const std::optional<TokenRef> token = answerTokenAt(position)) {
        return TurnSpan{row_, turn_->tokens[token->token].begin, turn_->tokens[token->token].end};
    }
    if (const PromptToken* token = promptTokenAt(position) ? &prompt().at(position) : nullptr;
        token != nullptr && token->message >= 0) {
        return TurnSpan{token->message, token->begin, token->end};
    }
    return std::nullopt;
}

void AnswerContext::forEachSpan(PositionRange positions, const std::function<void(int, TurnSpan)>& visit) const {
    int first = 0;
    for (const std::span<const PromptToken> run : prompt().runs()) {
        const int end = first + static_cast<int>(run.size());
        for (int position = std::max(first, positions.begin); position < std::min(end, positions.end); ++position) {
            if (const PromptToken& token = run[position - first]; token.message >= 0) {
                visit(position, {token.message, token.begin, token.end});
            }
        }
        first = end;
    }
    for (int position = std::max(first, positions.begin); position < std::min(size(), positions.end); ++position) {
        visit(position, *spanAt(position));
    }
}

std::vector<TurnSpan> AnswerContext::spansOf(PositionRange positions) const {
    std::vector<TurnSpan> spans;
    forEachSpan(positions, [&spans](int, TurnSpan span) {
        if (spans.empty() || spans.back().turn != span.turn) {
            spans.push_back(span);
        }
        spans.back().end = std::max(spans.back().end, span.end);
    });
    return spans;
}

std::optional<PositionRange> AnswerContext::positionsOf(TurnSpan span) const {
    std::optional<PositionRange> found;
    forEachSpan({0, size()}, [&](int position, TurnSpan token) {
        if (token.turn == span.turn && token.begin < span.end && token.end > span.begin) {
            found = {found ? found->begin : position, position + 1};
        }
    });
    return found;
}

std::optional<TokenRef> AnswerContext::answerTokenAt(int position) const {
    if (position < prompt().size() || position >= size()) {
        return std::nullopt;
    }
    return TokenRef{.turn = row_, .token = position - prompt().size() + prompt().droppedAnswerTokens};
}

std::optional<PromptTokenRef> AnswerContext::promptTokenAt(int position) const {
    if (position < 0 || position >= prompt().size()) {
        return std::nullopt;
    }
    return PromptTokenRef{.turn = row_, .prompt = prompt_, .position = position};
}

std::optional<int> AnswerContext::positionOf(int token) const {
    const int position = prompt().size() + token - prompt().droppedAnswerTokens;
    return answerTokenAt(position) ? std::optional(position) : std::nullopt;
}

SharedPromptLayout promptBefore(std::span<const Turn> turns, int turn) {
    for (int row = turn - 1; row >= 0; --row) {
        if (!turns[row].prompts.empty() && !turns[row].isCandidate) {
            return turns[row].prompts.back();
        }
    }
    return nullptr;
}

}  // namespace kvscope
