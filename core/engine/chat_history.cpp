#include "engine/chat_history.h"

#include "engine/sequence.h"

namespace kvscope {
namespace {

std::string_view systemPromptOf(const TokenizedChat& chat) {
    return chat.messages.front().role == "system" ? chat.messages.front().content : std::string_view();
}

}  // namespace

void ChatHistory::add(TokenizedChat chat) {
    chats_.push_front(std::move(chat));
    chats_.resize(std::min(chats_.size(), keptChats_));
}

std::optional<CacheMiss> ChatHistory::explain(const TokenizedChat& prompt) const {
    const auto messagesInCommon = [&prompt](const TokenizedChat& chat) {
        const auto isSame = [](const Message& left, const Message& right) {
            return left.role == right.role && left.content == right.content;
        };
        return std::ranges::mismatch(chat.messages, prompt.messages, isSame).in1 - chat.messages.begin();
    };
    const auto likest = std::ranges::max_element(chats_, {}, [&](const TokenizedChat& chat) {
        return std::pair(commonLength(chat.tokens, prompt.tokens), messagesInCommon(chat));
    });
    if (likest == chats_.end()) {
        return std::nullopt;
    }
    // A difference in the last token is not a miss: the chat's was never fed in, and the prompt's must be fed in again.
    const int common = commonLength(likest->tokens, prompt.tokens);
    if (common + 1 >= std::min(std::ssize(likest->tokens), std::ssize(prompt.tokens))) {
        return std::nullopt;
    }
    using Cause = CacheMiss::Cause;
    const bool edited = messagesInCommon(*likest) < std::min(std::ssize(likest->messages), std::ssize(prompt.messages));
    return CacheMiss{systemPromptOf(*likest) != systemPromptOf(prompt) ? Cause::SystemPrompt
                     : edited                                          ? Cause::Edit
                     : likest->droppedTurns != prompt.droppedTurns     ? Cause::DroppedTurns
                                                                       : Cause::TemplateRewrite,
                     common};
}

}  // namespace kvscope
