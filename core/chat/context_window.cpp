#include "chat/context_window.h"

#include "chat/token_sources.h"
#include "error.h"
#include "text/chat/roles.h"
#include "utf8.h"

#include <algorithm>

namespace kvscope {
namespace {

// A turn is a user's message with all that follows, up to the next one. The system prompt comes before the first.
std::vector<std::size_t> findTurnStarts(std::span<const Message> messages) {
    std::vector<std::size_t> starts;
    for (std::size_t index = 0; index < messages.size(); ++index) {
        const std::string_view role = standardRole(messages[index].role);
        if (starts.empty() ? role != "system" : role == "user") {
            starts.push_back(index);
        }
    }
    return starts;
}

}  // namespace

PromptLayout layoutOfIds(const Model& model, std::span<const TokenId> ids) {
    PromptLayout layout;
    for (const TokenId id : ids) {
        layout.ownTokens.push_back({id, model.tokenizer ? model.tokenizer->labelOf(id) : ""});
    }
    return layout;
}

ContextWindow::ContextWindow(const Model& model, const Prompt& prompt, int contextTokens, OnFull onFull,
                             NoticeCallback onNotice)
    : model_(model), contextTokens_(contextTokens), onNotice_(std::move(onNotice)), variables_(prompt.variables) {
    tokens_ = encoded_ = encode(prompt, onFull);
    promptTokens_ = wholePromptTokens_ = static_cast<int>(tokens_.size());
    if (tokens_.empty()) {
        throw Error("The prompt is empty. Give the model some text to answer.");
    }
    if (isFull() && onFull == OnFull::Shift) {
        dropTurns();
    }
    if (isFull()) {
        refuseAsTooLong(std::to_string(promptTokens_), onFull == OnFull::Stop && turnStarts_.size() > 1);
    }
    std::ranges::for_each(rendered_.notes, onNotice_);
}

std::vector<TokenId> ContextWindow::encode(const Prompt& prompt, OnFull onFull) {
    if (const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) {
        return *tokens;
    }
    if (!model_.tokenizer) {
        throw Error("{} has no tokenizer, so it can take token ids only.", model_.name);
    }
    if (const auto* text = std::get_if<std::string>(&prompt)) {
        requireUtf8(*text, "The prompt");
        rendered_.prompt = {*text, {{0, text->size()}}};
        refuseIfFarTooLong();
        return text->empty() ? std::vector<TokenId>() : model_.tokenizer->encodeCompletion(*text);
    }
    messages_ = std::get<std::vector<Message>>(prompt);
    bool hasContent = false;
    for (const Message& message : messages_) {
        requireUtf8(message.content, fmt::format("The {}'s message", message.role));
        hasContent = hasContent || !message.content.empty() || !message.otherFields.empty();
    }
    if (!model_.generation.systemPrompt.empty()) {
        addDefaultSystemPrompt(messages_, model_.generation.systemPrompt);
    }
    turnStarts_ = findTurnStarts(messages_);
    if (!hasContent) {
        return {};
    }
    renderTurnsFrom(0);
    if (onFull == OnFull::Stop || turnStarts_.size() <= 1) {
        refuseIfFarTooLong();
    }
    return encodeRendered();
}

// Tokenizing megabytes takes seconds, and some thirty times their size in memory. So a large text is first judged by
// ever longer parts of its start. The margin of a whole context covers what the cut does to the count.
void ContextWindow::refuseIfFarTooLong() const {
    constexpr std::size_t leastPartBytes = 128 << 10;
    const std::string_view text = rendered_.prompt.text;
    const std::size_t mostTokens = 2 * static_cast<std::size_t>(contextTokens_);
    for (std::size_t bytes = std::max(leastPartBytes, mostTokens); bytes <= text.size() / 2; bytes *= 2) {
        const std::size_t tokens = model_.tokenizer->encode(text.substr(0, previousCharacter(text, bytes))).size();
        if (tokens > mostTokens) {
            refuseAsTooLong(fmt::format("at least {}", tokens), turnStarts_.size() > 1);
        }
    }
}

void ContextWindow::refuseAsTooLong(const std::string& tokenCount, bool couldShift) const {
    throw Error(ErrorKind::PromptTooLong,
                "The prompt has {} tokens and the context holds {}, which leaves no room for an answer. Shorten it, or "
                "raise the context (--ctx; this model's limit is {}){}.",
                tokenCount, contextTokens_, model_.spec.maxContextTokens,
                couldShift ? ", or let old turns go (--on-full shift)" : "");
}

std::vector<Message> ContextWindow::messagesFrom(std::size_t firstTurn) const {
    std::vector<Message> kept(messages_.begin(), messages_.end());
    if (firstTurn > 0) {
        kept.erase(kept.begin() + static_cast<std::ptrdiff_t>(turnStarts_.front()),
                   kept.begin() + static_cast<std::ptrdiff_t>(turnStarts_[firstTurn]));
    }
    return kept;
}

void ContextWindow::renderTurnsFrom(std::size_t firstTurn) {
    const std::vector<Message> kept = messagesFrom(firstTurn);
    if (model_.chatTemplate) {
        rendered_ = renderChatPrompt(*model_.chatTemplate, kept, variables_);
    } else {
        rendered_.prompt = renderPlainPrompt(kept, variables_);
    }
}

std::vector<TokenId> ContextWindow::encodeRendered() const {
    return model_.chatTemplate ? model_.tokenizer->encodePrompt(rendered_.prompt)
                               : model_.tokenizer->encodeCompletion(rendered_.prompt.text);
}

std::vector<TokenId> ContextWindow::encodeTurnsFrom(std::size_t firstTurn) {
    renderTurnsFrom(firstTurn);
    return encodeRendered();
}

PromptLayout ContextWindow::layout(std::span<const TokenId> opening, const std::string& openingText) const {
    PromptLayout found;
    if (droppedTurns_ > 0) {
        found.droppedMessages = static_cast<int>(turnStarts_[droppedTurns_] - turnStarts_.front());
    }
    std::vector<PromptToken>& tokens = found.ownTokens;
    if (model_.tokenizer) {
        const std::vector<Message> kept =
            messages_.empty() ? std::vector<Message>{{"user", rendered_.prompt.text}} : messagesFrom(droppedTurns_);
        // Variables are left unmarked here, or the words of a tool's description would be searched for in the messages.
        const bool hasVariables = !messages_.empty() && model_.chatTemplate &&
                                  !(variables_.empty() && model_.chatTemplate->variables().empty());
        const MarkedText quoting =
            hasVariables ? renderChatPrompt(model_.chatTemplate->withUnmarkedVariables(), kept, variables_).prompt
                         : rendered_.prompt;
        tokens = traceTokens(*model_.tokenizer, encoded_, quoting, kept, found.droppedMessages);
        const std::size_t systemMessages = turnStarts_.empty() ? messages_.size() : turnStarts_.front();
        const Message answer{"assistant", openingText};
        std::ranges::move(traceTokens(*model_.tokenizer, opening, renderPlainPrompt({&answer, 1}), {&answer, 1},
                                      found.droppedMessages + static_cast<int>(kept.size() - systemMessages)),
                          std::back_inserter(tokens));
    } else {
        tokens = layoutOfIds(model_, encoded_).ownTokens;
    }
    const auto firstDropped = tokens.begin() + (messages_.empty() ? 1 : promptTokens_);
    const auto dropped = static_cast<int>(std::min<std::ptrdiff_t>(droppedTokens_, tokens.end() - firstDropped));
    tokens.erase(firstDropped, firstDropped + dropped);
    found.droppedAnswerTokens = droppedTokens_ - dropped;
    return found;
}

bool ContextWindow::shift() {
    dropTurns();
    return !isFull() || dropText();
}

void ContextWindow::dropTurns() {
    if (droppedTurns_ + 1 >= turnStarts_.size()) {
        return;
    }
    // Turns are dropped a quarter of the context at a time. The cut then stays in one place for several turns, which
    // can reuse the KV cache, and yet it depends only on the conversation.
    const std::vector<TokenId> answer(tokens_.begin() + promptTokens_, tokens_.end());
    const int quarter = std::max(1, contextTokens_ / 4);
    const int excess = wholePromptTokens_ + static_cast<int>(answer.size()) + 1 - contextTokens_;
    const int mostPromptTokens = wholePromptTokens_ - (excess + quarter - 1) / quarter * quarter;

    std::size_t enough = turnStarts_.size() - 1;
    for (std::size_t tooFew = droppedTurns_; tooFew + 1 < enough;) {
        const std::size_t middle = (tooFew + enough) / 2;
        (std::ssize(encodeTurnsFrom(middle)) <= mostPromptTokens ? enough : tooFew) = middle;
    }
    droppedTurns_ = enough;
    tokens_ = encoded_ = encodeTurnsFrom(droppedTurns_);
    promptTokens_ = static_cast<int>(tokens_.size());
    tokens_.insert(tokens_.end(), answer.begin(), answer.end());
    if (promptTokens_ < contextTokens_) {
        onNotice_(fmt::format("The context is full, so the model no longer sees the {}{}.",
                              droppedTurns_ == 1 ? "oldest turn" : fmt::format("{} oldest turns", droppedTurns_),
                              turnStarts_.front() > 0 ? "; the system prompt is kept" : ""));
    }
}

bool ContextWindow::dropText() {
    // Plain text keeps its first token, which is the BOS if there is one, and which acts as an attention sink anyway.
    const bool isChat = !messages_.empty();
    const int kept = isChat ? promptTokens_ : 1;
    const int newestKept = (contextTokens_ - kept) / 2;
    if (newestKept == 0) {
        return false;
    }
    const int dropped = static_cast<int>(tokens_.size()) - kept - newestKept;
    tokens_.erase(tokens_.begin() + kept, tokens_.begin() + kept + dropped);
    droppedTokens_ += dropped;
    promptTokens_ = std::max(kept, promptTokens_ - dropped);
    onNotice_(fmt::format("The context is full, so the model no longer sees the oldest {} tokens of {}.", dropped,
                          isChat ? "its answer" : "the text"));
    return true;
}

}  // namespace kvscope
