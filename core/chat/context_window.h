// Turns what a user asks into tokens, and keeps them within the context.
#pragma once

#include "model/model.h"
#include "protocol/options.h"
#include "protocol/prompt.h"
#include "protocol/prompt_layout.h"
#include "text/chat/chat_prompt.h"

namespace kvscope {

using NoticeCallback = std::function<void(const std::string&)>;

// Lays out token ids that come from no message, with their labels if the model has a tokenizer.
PromptLayout layoutOfIds(const Model& model, std::span<const TokenId> ids);

// The tokens that the model is to see: the prompt, then the answer so far.
class ContextWindow {
public:
    // Throws an Error if the prompt is empty or leaves no room for an answer. `model` and `prompt` must outlive this.
    ContextWindow(const Model& model, const Prompt& prompt, int contextTokens, OnFull onFull, NoticeCallback onNotice);

    std::span<const TokenId> tokens() const { return tokens_; }
    const std::string& promptText() const { return rendered_.prompt.text; }  // empty for a prompt of token ids
    int promptTokens() const { return promptTokens_; }
    std::size_t droppedTurns() const { return droppedTurns_; }
    bool isFull() const { return std::ssize(tokens_) >= contextTokens_; }

    // Whether the answer continues the conversation's last message, rather than starting a new one.
    bool continuesMessage() const { return rendered_.continuesMessage; }

    void append(TokenId id) { tokens_.push_back(id); }

    // Makes room in a full context: by dropping the oldest turns, or if none are left, the oldest text. The system
    // prompt and the last question stay. Returns false if they leave no room to work in.
    bool shift();

    // The caller fills in the layout's `model` and `firstAnswerToken`. `opening` holds the tokens of `openingText`, the
    // given start of the answer, which is laid out as the last message.
    PromptLayout layout(std::span<const TokenId> opening, const std::string& openingText) const;

private:
    std::vector<TokenId> encode(const Prompt& prompt, OnFull onFull);
    void renderTurnsFrom(std::size_t firstTurn);
    std::vector<TokenId> encodeRendered() const;
    std::vector<TokenId> encodeTurnsFrom(std::size_t firstTurn);
    void refuseIfFarTooLong() const;
    [[noreturn]] void refuseAsTooLong(const std::string& tokenCount, bool couldShift) const;
    std::vector<Message> messagesFrom(std::size_t firstTurn) const;
    void dropTurns();
    bool dropText();

    const Model& model_;
    int contextTokens_;
    NoticeCallback onNotice_;
    const TemplateVariables& variables_;
    std::vector<Message> messages_;        // with the model's own system prompt, if it applies
    std::vector<std::size_t> turnStarts_;  // indices into messages_
    std::size_t droppedTurns_ = 0;
    RenderedPrompt rendered_;
    std::vector<TokenId> encoded_;  // the prompt before any text was dropped
    int droppedTokens_ = 0;         // how many tokens dropText has removed, from the prompt and then from the answer
    std::vector<TokenId> tokens_;
    int promptTokens_ = 0;
    int wholePromptTokens_ = 0;  // the prompt's length before any turn was dropped
};

}  // namespace kvscope
