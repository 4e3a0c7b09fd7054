#include "chat/thought.h"

#include "chat/conversation.h"
#include "common/wording.h"

namespace kvscope {

std::optional<Thought> thoughtOf(const Turn& turn) {
    if (turn.role == Turn::Role::User || turn.isRecorded || turn.isPlain || turn.text.empty()) {
        return std::nullopt;
    }
    const bool knowsPrompt = !turn.prompts.empty() && !turn.tokens.empty() && turn.tokens.front().begin == 0;
    return findThought(turn.text, knowsPrompt ? turn.prompts.front().get() : nullptr, [&](ByteRange bytes) {
        const std::optional<int> token = turn.tokenAt(static_cast<int>(bytes.begin));
        return token && turn.tokens[*token].end >= static_cast<int>(bytes.end);
    });
}

QString titleOf(const Turn& turn, const Thought& thought) {
    const auto tokens =
        std::ranges::lower_bound(turn.tokens, thought.reply, {}, &AnswerToken::begin) - turn.tokens.begin();
    const char* state = thought.isClosed ? "Thought" : turn.finish ? "Unfinished thought" : "Thinking…";
    return dotted({state, tokens > 0 ? countText(tokens, "token") : ""});
}

}  // namespace kvscope
