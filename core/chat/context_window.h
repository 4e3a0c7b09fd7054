// Turns what a user asks into tokens, and keeps them within the context.
#pragma once

#include "model/model.h"
#include "protocol/options.h"
#include "protocol/prompt.h"
#include "protocol/prompt_layout.h"
#include "text/chat/chat_prompt.h"

namespace kvscope {

using NoticeCallback = std::function<void(const std::string&)>;

// Token ids that no message gave, with their labels if the model has a tokenizer.
PromptLayout layoutOfIds(const Model& model, std::span<const TokenId> ids);

// The tokens that the model is to see: the prompt, then the answer so far.
class ContextWindow {
public:
    // Throws an Error if the prompt is empty or leaves no room for an answer. `model` and `prompt` must outlive it.
    ContextWindow(const Model& model, const Prompt& prompt, int contextTokens, OnFull onFull, NoticeCallback onNotice);

    std::span<const TokenId> tokens() const { return tokens_; }
    int promptTokens() const { return promptTokens_; }
    std::size_t droppedTurns() const { return droppedTurns_; }
    bool isFull() const { return std::ssize(tokens_) >= contextTokens_; }

    // Whether the answer goes on inside the conversation's last message, and so does not start a text.
    bool continuesMessage() const { return rendered_.continuesMessage; }

    void append(TokenId id) { tokens_.push_back(id); }

    // Makes room in a full context: by dropping the oldest turns, or if none are left, the oldest text. The system
    // prompt and the last question stay. Returns false if they leave no room to work in.
    bool shift();

    // Without its model and first answer token. `opening` are the first tokens that were appended, as far as they are
    // those of a text, which then counts as the last message.
    PromptLayout layout(std::span<const TokenId> opening, const std::string& openingText) const;

private:
    std::vector<TokenId> encode(const Prompt& prompt);
    std::vector<TokenId> encodeTurnsFrom(std::size_t firstTurn);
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
    int droppedTokens_ = 0;         // as text, of the prompt and then of the answer
    std::vector<TokenId> tokens_;
    int promptTokens_ = 0;
    int wholePromptTokens_ = 0;  // with every turn
};

}  // namespace kvscope
