// The last few answered conversations, from which it follows why a new prompt parts from what was computed.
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

    // With its answer, in both the messages and the tokens.
    void add(TokenizedChat chat);

    // Empty if `prompt` goes on from the likest of them, or repeats its start.
    std::optional<CacheMiss> explain(const TokenizedChat& prompt) const;

private:
    std::size_t keptChats_;
    std::deque<TokenizedChat> chats_;  // the newest first
};

}  // namespace kvscope
