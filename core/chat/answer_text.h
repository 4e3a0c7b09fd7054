// Turns an answer's tokens into its text as they arrive, and finds its reasoning and its tool calls on the way.
#pragma once

#include "chat/answer_splitter.h"
#include "model/model.h"
#include "protocol/thought.h"
#include "text/tokenizer/answer_format.h"
#include "text/tokenizer/text_stream.h"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvscope {

// Whatever markers the model writes, the text has its reasoning between two thinking tags, and then its reply. So the
// window, a saved conversation and another model's template need to know no format. A tool call stays in the text as
// the model wrote it, and `calls` says where.
class AnswerText {
public:
    struct Beginning {
        std::span<const TokenId> prompt;
        bool continuesMessage = false;             // the prompt ends inside the assistant's message
        bool dropsLeadingSpace = false;            // a space at the start of the first token is left out
        bool isConversation = true;                // if not, the pieces are the whole text, as a reply
        std::shared_ptr<const CallSetting> calls;  // null if nothing is a tool call
    };

    // `model` must outlive this. Without a tokenizer, the text stays empty.
    AnswerText(const Model& model, const Beginning& beginning, std::vector<std::string> stopStrings);

    // Takes `text` as the start of the answer, and returns the tokens with which the model would have written it.
    std::vector<TokenId> open(const std::string& text);

    // These two return the text that is now safe to show. What may yet become a marker or a stop string is held back.
    std::string push(TokenId id);
    std::string finish();

    // The parsed pieces of the text that has been returned since the last call.
    std::vector<AnswerPiece> takePieces() { return splitter_.takePieces(); }

    std::vector<ToolCall> calls() const { return splitter_.calls(); }
    std::optional<std::string> takeNewBlock() { return splitter_.takeNewBlock(); }

    bool sawStopString() const { return stream_.sawStopString(); }
    const std::string& stopString() const { return stream_.stopString(); }
    bool hasThinkingTokens() const { return format_ && format_->hasMarkerTokens(); }

    // The reasoning in the finished text, which a stop string may have cut short.
    std::optional<Thought> thoughtIn(std::string_view text) const;

private:
    std::vector<TokenId> withOwnMarkers(std::string_view text, const std::optional<Thought>& thought) const;
    void read(bool mayGrow);
    void takeSymbol(char32_t symbol);
    void takeLetters(std::string_view letters);
    void enter(AnswerPart part);
    void markCall();
    void hide(TokenId id);
    int writeTag(std::string_view tag, AnswerSplitter::Section next);
    void mark(int offset, AnswerSplitter::Section section);
    int flush();
    std::string release();

    const Model& model_;
    std::optional<AnswerFormat> format_;
    TextStream stream_;
    AnswerSplitter splitter_;
    AnswerPart part_ = AnswerPart::Reply;
    AnswerFormat::Symbols unread_;  // they may be the start of a marker
    std::string header_;
    std::string letters_;   // read, and on their way into the stream
    std::string released_;  // by the stream, since the last token
    std::optional<Thought> thought_;
    std::optional<TokenId> callOpening_;  // the token that opens a block of calls in the reply
    int openingBytes_ = 0;
    bool isInThought_ = false;  // the text has an opening tag, or follows one in the prompt, and no closing tag yet
    bool hasReply_ = false;
    bool dropsLeadingSpace_;
    bool isConversation_;
};

}  // namespace kvscope
