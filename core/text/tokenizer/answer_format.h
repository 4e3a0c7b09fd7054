// How a model sets its reasoning, its reply and its tool calls apart in the tokens of an answer. Each format is data.
#pragma once

#include "protocol/token_id.h"
#include "text/thinking_tags.h"

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

class Tokenizer;

// The part of an answer that its next token belongs to.
enum class AnswerPart {
    Start,   // before a message. White space stays here, and other text starts the reply
    Header,  // the words that say what kind of message follows. The text of the three headers is never shown
    ThoughtHeader,
    CallHeader,
    Thought,
    AfterThought,  // as Start, but the reasoning is over
    Reply,
    WrappedReply,  // a reply that a marker will close
    Recipient,     // the name of the tool that is called
    Call,
};

// In one of the parts `from`, or in any part if there are none, `marker` leads to the part `to`.
struct AnswerMove {
    std::vector<AnswerPart> from;
    std::string_view marker;
    AnswerPart to = AnswerPart::Reply;
};

// A marker is a string of the format's own tokens and of letters. A token's name that is spelled in letters is text.
struct AnswerRules {
    std::vector<std::string_view> tokens;          // the vocabulary must have all of these
    std::vector<std::string_view> optionalTokens;  // markers that a vocabulary may also lack, and spell in letters
    std::string_view inTemplate;                   // the chat template must hold this, unless the model has none
    std::string_view invitation;                   // the model reasons only if its prompt holds this

    // A well-formed answer is an optional thought between the first two, and then its reply between the other two.
    std::string_view thoughtOpening;
    std::string_view thoughtClosing;
    std::string_view replyOpening;
    std::string_view replyClosing;

    ThinkingTags tags = knownThinkingTags.front();  // what encloses the reasoning in the answer's text
    std::vector<std::string_view> endTokens;        // these end an answer, which none of `tokens` does
    std::vector<AnswerMove> moves;                  // the first that matches is taken
};

// The one token that writes `name`, if the vocabulary has it.
std::optional<TokenId> tokenNamed(const Tokenizer& tokenizer, std::string_view name);

// The rules of one model, in terms of its token ids. The tokenizer must outlive it.
class AnswerFormat {
public:
    // Tokens are read as symbols: one for a marker's token or a control token, and otherwise one for each byte.
    using Symbols = std::u32string;

    // What the first symbols of a text do.
    struct Match {
        std::size_t symbols = 0;       // 0 if that depends on symbols still to come
        std::optional<AnswerPart> to;  // empty for one symbol that is no marker
    };

    explicit AnswerFormat(const Tokenizer& tokenizer, std::string_view chatTemplate = {});

    const Tokenizer& tokenizer() const { return *tokenizer_; }
    const AnswerRules& rules() const { return *rules_; }

    // Whether the model has tokens for its markers, so that a thinking tag in letters is plain text.
    bool hasMarkerTokens() const { return !markerTokens_.empty(); }
    bool isMarkerToken(TokenId id) const;

    // Whether an answer's text has thinking tags where the model wrote other markers.
    bool translatesMarkers() const { return rules_->thoughtOpening != rules_->tags.opening || hasReplyMarkers(); }

    // Whether the token is part of the text wherever it stands, although it may be a control token.
    bool isShown(TokenId id) const;

    // Those of the rules' end tokens that the vocabulary has.
    std::vector<TokenId> endTokens() const;

    // The tokens with which the model writes a marker.
    std::vector<TokenId> tokensOf(std::string_view marker) const;

    AnswerPart partAfter(std::span<const TokenId> prompt) const;

    Symbols symbolsOf(TokenId id) const;
    static std::optional<TokenId> tokenOf(char32_t symbol);
    Match match(AnswerPart part, std::u32string_view symbols, bool mayGrow) const;

private:
    bool hasReplyMarkers() const { return !rules_->replyOpening.empty(); }
    Symbols symbolsOfMarker(std::string_view marker) const;

    const Tokenizer* tokenizer_;
    const AnswerRules* rules_;
    std::vector<TokenId> markerTokens_;
    std::vector<TokenId> callTokens_;
    std::vector<Symbols> markers_;  // for each of the rules' moves
};

}  // namespace kvscope
