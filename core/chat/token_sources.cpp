#include "chat/token_sources.h"

#include "plain_text.h"
#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <optional>

namespace kvscope {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

std::size_t afterBlanks(std::string_view text, std::size_t offset) {
    return std::min(text.find_first_not_of(" \t\r\n", offset), text.size());
}

// Matches a token at `offset`. A tokenizer may have added a space before it, or stripped spaces after a special token.
std::optional<ByteRange> matchToken(std::string_view text, std::size_t offset, std::string_view bytes) {
    const std::string_view bare = bytes.substr(bytes.size() > 1 && bytes.front() == ' ' ? 1 : 0);
    for (const bool skipsBlanks : {false, true}) {
        const std::size_t begin = skipsBlanks ? afterBlanks(text, offset) : offset;
        for (const std::string_view spelling : {bytes, bare}) {
            if (text.substr(begin).starts_with(spelling)) {
                return ByteRange{begin, begin + spelling.size()};
            }
        }
    }
    return bytes == " " ? std::optional(ByteRange{offset, offset}) : std::nullopt;
}

// Adds the place of each token in `text`, from `offset` on. Tokens that the normalizer has changed are not found there,
// and share the bytes between their neighbours.
void placeTextTokens(const Tokenizer& tokenizer, std::span<const TokenId> ids, std::string_view text,
                     std::size_t offset, std::vector<ByteRange>& places) {
    constexpr std::size_t mostGrowth = 3;  // a decomposed Hangul syllable has three times the bytes
    constexpr std::size_t farthestSearch = 1024;
    std::size_t lostTokens = 0;
    std::size_t lostBytes = 0;
    for (const TokenId id : ids) {
        const std::string_view bytes = tokenizer.bytesOf(id);
        std::optional<ByteRange> place;
        if (lostTokens == 0) {
            place = matchToken(text, offset, bytes);
        } else {
            const std::size_t reach = std::min(mostGrowth * lostBytes, farthestSearch) + bytes.size();
            if (const std::size_t gap = text.substr(offset, reach).find(bytes); gap != nowhere) {
                place = ByteRange{offset + gap, offset + gap + bytes.size()};
            }
        }
        if (!place) {
            ++lostTokens;
            lostBytes += bytes.size();
            continue;
        }
        places.insert(places.end(), lostTokens, {offset, place->begin});
        places.push_back(*place);
        offset = place->end;
        lostTokens = lostBytes = 0;
    }
    places.insert(places.end(), lostTokens, {offset, text.size()});
}

// Finds the next occurrence of `bytes` that the template wrote itself, outside any message.
std::size_t findInTemplateText(const MarkedText& rendered, std::string_view bytes, std::size_t offset) {
    for (;; ++offset) {
        offset = rendered.text.find(bytes, offset);
        const auto range = std::ranges::upper_bound(rendered.messageRanges, offset, {}, &ByteRange::end);
        if (range == rendered.messageRanges.end() || range->begin > offset) {
            return offset;
        }
    }
}

// The template's control tokens are always found, so they serve as anchors that keep a mismatch from spreading.
std::vector<ByteRange> placeTokens(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                                   const MarkedText& rendered) {
    const std::string_view text = rendered.text;
    std::vector<ByteRange> places;
    std::size_t offset = 0;
    for (std::size_t index = 0; index < ids.size(); ++index) {
        if (!tokenizer.isControl(ids[index])) {
            continue;
        }
        const std::string_view bytes = trimmed(tokenizer.bytesOf(ids[index]));  // a normalizer may add a space
        if (index == 0 && !text.substr(afterBlanks(text, 0)).starts_with(bytes)) {
            places.emplace_back();  // a BOS that the tokenizer added
        } else if (const std::size_t begin = findInTemplateText(rendered, bytes, offset); begin != nowhere) {
            placeTextTokens(tokenizer, ids.first(index).subspan(places.size()), text.substr(0, begin), offset, places);
            offset = begin + bytes.size();
            places.push_back({begin, offset});
        }
    }
    placeTextTokens(tokenizer, ids.subspan(places.size()), text, offset, places);
    return places;
}

// A range of the rendered text that was copied from a message.
struct Quotation {
    ByteRange rendered;
    std::size_t message = 0;
    std::size_t offset = 0;
};

// The rendered text marks the bytes that came from messages, but not from which message. Templates keep the messages in
// order, except for the system prompt, but may trim them, join them, or split them around a thinking block.
class QuotationFinder {
public:
    QuotationFinder(std::span<const Message> messages, std::size_t systemMessages)
        : messages_(messages), systemMessages_(systemMessages), next_(systemMessages) {}

    std::vector<Quotation> findIn(const MarkedText& rendered) {
        std::vector<Quotation> found;
        for (const ByteRange& range : rendered.messageRanges) {
            for (std::size_t begin = range.begin; begin < range.end;) {
                const std::string_view piece = std::string_view(rendered.text).substr(begin, range.end - begin);
                if (const std::optional<Match> match = sourceOf(piece)) {
                    found.push_back({{begin, begin + match->bytes}, match->message, match->offset});
                    passOver(*match);
                    begin += match->bytes;
                } else {
                    const std::size_t blanks = afterBlanks(piece, 0);
                    begin += blanks > 0 ? blanks : piece.size();
                }
            }
        }
        return found;
    }

private:
    struct Match {
        std::size_t message = 0;
        std::size_t offset = 0;
        std::size_t bytes = 0;
    };

    std::optional<Match> sourceOf(std::string_view piece) const {
        constexpr std::size_t mostLeftOut = 3;
        std::optional<Match> match = nextSystem_ < systemMessages_ ? wholeAtStart(piece, nextSystem_) : std::nullopt;
        if (const auto other = wholeAtStart(piece, next_); other && (!match || other->bytes > match->bytes)) {
            match = other;
        }
        if (match || trimmed(piece).empty()) {
            return match;
        }
        match = last_ ? partOf(piece, last_->message, last_->offset + last_->bytes) : std::nullopt;
        for (std::size_t index = next_; !match && index <= next_ + mostLeftOut; ++index) {
            match = index > next_ ? wholeAtStart(piece, index) : std::nullopt;
            match = match ? match : partOf(piece, index, 0);
        }
        return match;
    }

    std::optional<Match> wholeAtStart(std::string_view piece, std::size_t index) const {
        const std::string_view content = contentOf(index);
        for (const std::string_view quoted : {content, trimmed(content)}) {
            if (!quoted.empty() && piece.starts_with(quoted)) {
                return Match{index, static_cast<std::size_t>(quoted.data() - content.data()), quoted.size()};
            }
        }
        return std::nullopt;
    }

    // The reply's text may also occur inside the thinking block, so a match at the message's end is preferred.
    std::optional<Match> partOf(std::string_view piece, std::size_t index, std::size_t from) const {
        const std::string_view rest = contentOf(index).substr(from);
        const bool isEnd = trimmed(rest).ends_with(trimmed(piece));
        const std::size_t offset = isEnd ? rest.rfind(piece) : rest.find(piece);
        return offset != nowhere ? std::optional(Match{index, from + offset, piece.size()}) : std::nullopt;
    }

    std::string_view contentOf(std::size_t index) const {
        return index < messages_.size() ? messages_[index].content : std::string_view();
    }

    void passOver(const Match& match) {
        (match.message < systemMessages_ ? nextSystem_ : next_) = match.message + 1;
        last_ = match;
    }

    std::span<const Message> messages_;
    std::size_t systemMessages_;
    std::size_t nextSystem_ = 0;
    std::size_t next_;
    std::optional<Match> last_;
};

}  // namespace

std::vector<PromptToken> traceTokens(const Tokenizer& tokenizer, std::span<const TokenId> ids,
                                     const MarkedText& rendered, std::span<const Message> messages, int firstNumber) {
    const auto isSystems = [](const Message& message) { return message.role == "system"; };
    const std::size_t systemMessages = std::ranges::find_if_not(messages, isSystems) - messages.begin();
    const std::vector<Quotation> quotations = QuotationFinder(messages, systemMessages).findIn(rendered);
    auto quotation = quotations.begin();
    std::vector<PromptToken> tokens;
    tokens.reserve(ids.size());
    for (const ByteRange& place : placeTokens(tokenizer, ids, rendered)) {
        const TokenId id = ids[tokens.size()];
        PromptToken& token = tokens.emplace_back(
            PromptToken{.id = id, .label = tokenizer.labelOf(id), .isSpecial = tokenizer.isControl(id)});
        while (quotation != quotations.end() && quotation->rendered.end <= place.begin) {
            ++quotation;
        }
        if (quotation != quotations.end() && quotation->rendered.begin < place.end) {
            const ByteRange& quoted = quotation->rendered;
            token.message = quotation->message < systemMessages
                                ? PromptToken::fromSystemPrompt
                                : firstNumber + static_cast<int>(quotation->message - systemMessages);
            token.begin = static_cast<int>(quotation->offset + std::max(place.begin, quoted.begin) - quoted.begin);
            token.end = static_cast<int>(quotation->offset + std::min(place.end, quoted.end) - quoted.begin);
        }
    }
    return tokens;
}

}  // namespace kvscope
