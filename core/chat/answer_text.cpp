#include "chat/answer_text.h"

#include "chat/thought_block.h"
#include "model/turn_end.h"
#include "plain_text.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace kvscope {
namespace {

// A longer header is no header: the model has left its format, and what it writes must not be lost.
constexpr std::size_t longestHeaderBytes = 128;

bool isHeader(AnswerPart part) {
    return part == AnswerPart::Header || part == AnswerPart::ThoughtHeader || part == AnswerPart::CallHeader;
}

}  // namespace

AnswerText::AnswerText(const Model& model, const Beginning& beginning, std::vector<std::string> stopStrings)
    : model_(model), stream_(std::move(stopStrings)), splitter_(beginning.calls),
      dropsLeadingSpace_(beginning.dropsLeadingSpace), isConversation_(beginning.isConversation) {
    if (!model.tokenizer) {
        return;
    }
    format_ = answerFormatOf(model);
    if (beginning.calls) {
        const CallFormat& calls = beginning.calls->offered.format;
        callOpening_ =
            calls.isMessage() || calls.rules->isWholeAnswer ? std::nullopt : calls.tokenOf(calls.rules->opening);
    }
    part_ = format_->partAfter(beginning.prompt);
    // Whoever reads the text later can find a tag at the end of the prompt, but not a marker of another format.
    isInThought_ = part_ == AnswerPart::Thought && (!format_->translatesMarkers() || beginning.continuesMessage);
    if (isInThought_) {
        thought_.emplace();
        mark(0, AnswerSplitter::Section::Reasoning);
    }
}

std::vector<TokenId> AnswerText::open(const std::string& text) {
    const Tokenizer& tokenizer = format_->tokenizer();
    const std::optional<Thought> thought = findThought(text);
    const bool getsSpaceBack = tokenizer.addsLeadingSpace() && text.starts_with(' ');
    std::vector<TokenId> tokens = format_->translatesMarkers()
                                      ? withOwnMarkers(text, thought)
                                      : tokenizer.encodePrompt(withThinkingTagsMarked(text.substr(getsSpaceBack)));
    thought_ = thought ? thought : thought_;
    isInThought_ = thought_ && !thought_->isClosed;
    hasReply_ = !isInThought_ && !(thought ? thought->replyIn(text) : trimmed(text)).empty();
    const bool isWrapped = !format_->rules().replyClosing.empty() && (thought || part_ != AnswerPart::Reply);
    part_ = isInThought_ ? AnswerPart::Thought : isWrapped ? AnswerPart::WrappedReply : AnswerPart::Reply;
    openingBytes_ = static_cast<int>(text.size());
    dropsLeadingSpace_ = false;
    if (thought) {
        mark(0, AnswerSplitter::Section::Marker);
        mark(thought->begin, AnswerSplitter::Section::Reasoning);
    }
    if (thought && thought->isClosed) {
        mark(thought->end, AnswerSplitter::Section::Marker);
        mark(thought->reply, AnswerSplitter::Section::Reply);
    }
    splitter_.push(text);
    return tokens;
}

std::vector<TokenId> AnswerText::withOwnMarkers(std::string_view text, const std::optional<Thought>& thought) const {
    std::vector<TokenId> tokens;
    const auto addMarker = [&](std::string_view marker) {
        std::ranges::copy(format_->tokensOf(marker), std::back_inserter(tokens));
    };
    const auto addText = [&](std::string_view words) {
        std::ranges::copy(format_->tokenizer().encodePrompt({std::string(words), {{0, words.size()}}}),
                          std::back_inserter(tokens));
    };
    const AnswerRules& rules = format_->rules();
    const bool startsInThought = part_ == AnswerPart::Thought;
    if (thought) {
        addMarker(startsInThought ? "" : rules.thoughtOpening);
        addText(text.substr(thought->begin, thought->end - thought->begin));
    }
    if (!thought && isInThought_) {
        addText(text);
    } else if (!thought || thought->isClosed) {
        addMarker(thought || startsInThought ? rules.thoughtClosing : "");
        addMarker(thought || part_ != AnswerPart::Reply ? rules.replyOpening : "");
        addText(text.substr(thought ? thought->reply : 0));
    }
    if (part_ == AnswerPart::Header && !tokens.empty()) {
        tokens.erase(tokens.begin());  // the prompt ends with the token that opens a header
    }
    return tokens;
}

std::string AnswerText::push(TokenId id) {
    if (!format_) {
        return {};
    }
    if (part_ == AnswerPart::Thought && !isInThought_) {
        enter(AnswerPart::Thought);
    }
    if (std::ranges::count(model_.generation.endTokens, id) > 0) {
        read(false);
        hide(id);
    } else {
        if (id == callOpening_ && !isInThought_ && !isHeader(part_)) {
            read(false);
            markCall();
        }
        const AnswerFormat::Symbols symbols = format_->symbolsOf(id);
        const bool isText = !format_->tokenizer().isControl(id) || format_->isShown(id);
        unread_.append(symbols,
                       isText && std::exchange(dropsLeadingSpace_, false) && symbols.starts_with(U' ') ? 1 : 0);
        read(true);
    }
    flush();
    return release();
}

std::string AnswerText::finish() {
    // A marker that was cut short after one of its tokens is dropped, as its header would be.
    if (!unread_.empty() && !AnswerFormat::tokenOf(unread_.front())) {
        read(false);
    }
    flush();
    released_ += stream_.finish();
    std::string rest = release();
    splitter_.finish();
    return rest;
}

std::optional<Thought> AnswerText::thoughtIn(std::string_view text) const {
    const auto size = static_cast<int>(text.size());
    if (!thought_ || thought_->begin > size) {
        return std::nullopt;
    }
    if (thought_->isClosed && thought_->reply <= size) {
        return thought_;
    }
    return Thought{thought_->begin, thought_->isClosed ? std::min(thought_->end, size) : size, size};
}

void AnswerText::read(bool mayGrow) {
    std::u32string_view rest = unread_;
    while (!rest.empty()) {
        const AnswerFormat::Match match = format_->match(part_, rest, mayGrow);
        if (match.symbols == 0) {
            break;
        }
        if (match.to) {
            for (const char32_t symbol : rest.substr(0, match.symbols)) {
                if (const auto id = AnswerFormat::tokenOf(symbol); id && !format_->isShown(*id)) {
                    hide(*id);
                }
            }
            enter(*match.to);
        } else {
            takeSymbol(rest.front());
        }
        rest.remove_prefix(match.symbols);
    }
    unread_.erase(0, unread_.size() - rest.size());
}

void AnswerText::takeSymbol(char32_t symbol) {
    const std::optional<TokenId> id = AnswerFormat::tokenOf(symbol);
    if (!id) {
        takeLetters(std::string(1, static_cast<char>(symbol)));
    } else if (format_->isShown(*id)) {
        takeLetters(format_->tokenizer().bytesOf(*id));
    } else {
        hide(*id);
    }
}

void AnswerText::takeLetters(std::string_view letters) {
    if (isHeader(part_)) {
        header_ += letters;
        if (header_.size() > longestHeaderBytes) {
            const std::string text = std::exchange(header_, {});
            enter(AnswerPart::Reply);
            takeLetters(text);
        }
        return;
    }
    if (!trimmed(letters).empty()) {
        if (part_ == AnswerPart::Start || part_ == AnswerPart::AfterThought) {
            enter(AnswerPart::Reply);
        }
        hasReply_ = hasReply_ || !isInThought_;
    }
    letters_ += letters;
}

// A thought stays open between messages, so that several messages of reasoning make one block.
void AnswerText::enter(AnswerPart part) {
    const AnswerPart left = std::exchange(part_, part);
    header_.clear();
    const ThinkingTags& tags = format_->rules().tags;
    if (isHeader(part) || part == AnswerPart::Start || sawStopString()) {
        return;
    }
    if (part == AnswerPart::Thought && !isInThought_) {
        isInThought_ = true;
        const int begin = writeTag(tags.opening, AnswerSplitter::Section::Reasoning);
        if (!thought_ && !hasReply_) {
            thought_ = Thought{.begin = begin};
        }
    } else if (part != AnswerPart::Thought && isInThought_) {
        isInThought_ = false;
        const int reply = writeTag(tags.closing, AnswerSplitter::Section::Reply);
        if (thought_ && !thought_->isClosed) {
            thought_->reply = reply;
            thought_->end = thought_->reply - static_cast<int>(tags.closing.size());
            thought_->isClosed = true;
        }
    } else if (left == AnswerPart::Recipient || left == AnswerPart::CallHeader) {
        letters_ += ' ';
    } else if ((hasReply_ || isInThought_) && (isHeader(left) || left == AnswerPart::Start)) {
        letters_ += "\n\n";
    }
    const bool wasInCall = left == AnswerPart::Recipient || left == AnswerPart::CallHeader;
    if (part == AnswerPart::Recipient || (part == AnswerPart::Call && !wasInCall)) {
        markCall();
    }
}

void AnswerText::markCall() {
    mark(flush(), AnswerSplitter::Section::Call);
}

// The token adds no text, but a stop string may name it.
void AnswerText::hide(TokenId id) {
    flush();
    released_ += stream_.pushHidden(format_->tokenizer().bytesOf(id));
}

// Returns the offset after the tag.
int AnswerText::writeTag(std::string_view tag, AnswerSplitter::Section next) {
    letters_ += tag;
    const int end = flush();
    mark(end - static_cast<int>(tag.size()), AnswerSplitter::Section::Marker);
    mark(end, next);
    return end;
}

void AnswerText::mark(int offset, AnswerSplitter::Section section) {
    if (isConversation_) {
        splitter_.mark(offset, section);
    }
}

std::string AnswerText::release() {
    splitter_.push(released_);
    return std::exchange(released_, {});
}

// Returns the length of the text so far, with what the stream holds back.
int AnswerText::flush() {
    released_ += stream_.push(std::exchange(letters_, {}));
    return openingBytes_ + static_cast<int>(stream_.pushedBytes());
}

}  // namespace kvscope
