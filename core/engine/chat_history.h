// Remembers the last few answered conversations, to explain why a new prompt misses the KV cache.
#pragma once

#include "protocol/cache_miss.h"
#include "protocol/message.h"
#include "protocol/token_id.h"

#include <deque>
#include <optional>
#include <vector>

namespace kvscope {

struct TokenizedChat {
    std::vector<Message> messages;
    std::vector<TokenId> tokens;
    std::size_t droppedTurns = 0;
};

class ChatHistory {
public:
    explicit ChatHistory(std::size_t keptChats) : keptChats_(keptChats) {}

    // `chat` must include its answer, in both the messages and the tokens.
    void add(TokenizedChat chat);

    // Returns nothing if `prompt` continues the most similar remembered chat, or is a prefix of it.
    std::optional<CacheMiss> explain(const TokenizedChat& prompt) const;

private:
    std::size_t keptChats_;
    std::deque<TokenizedChat> chats_;  // the newest first
};

}  // namespace kvscope
