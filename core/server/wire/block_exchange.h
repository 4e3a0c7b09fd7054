// For the formats that give one answer as a list of blocks, each of which is opened, extended and closed in turn:
// Anthropic's content blocks, and the output items of OpenAI's Responses.
#pragma once

#include "server/wire/answer_exchange.h"

namespace kvscope {

class BlockExchange : public AnswerExchange {
protected:
    struct Block {
        enum class Kind { Reasoning, Text, Call };

        Kind kind = Kind::Text;
        int index = 0;
        std::string text;  // so far; a call's arguments
        std::string toolName;
        std::string callId;
    };

    using AnswerExchange::AnswerExchange;

    virtual void openBlock(const Block& block) = 0;
    virtual void extendBlock(const Block& block, const std::string& addedText) = 0;

    // `isCutShort` marks the block in which the answer reached a limit, or a call that the answer did not finish.
    virtual void closeBlock(const Block& block, bool isCutShort) = 0;

    const Choice& answer() const { return choices().front(); }
    bool reachedLimit() const;

private:
    void onDelta(int choice, const AnswerDelta& delta) final;
    void onEnd(int choice) final;
    void startBlock(Block block);
    void closeOpenBlock(bool isAtLimit);

    std::optional<Block> open_;
};

}  // namespace kvscope
