#include "grammar/thinking.h"

#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

namespace kvscope::grammar {

Thinking::Thinking(AnswerFormat format, std::span<const std::string> texts)
    : format_(std::move(format)), mask_((texts.size() + 31) / 32) {
    const AnswerRules& rules = format_.rules();
    const auto tokensOf = [&](std::string_view marker) {
        std::vector<TokenId> ids = format_.tokensOf(marker);
        fitsLogits_ = fitsLogits_ && std::ranges::all_of(ids, [&](TokenId id) { return id < std::ssize(texts); });
        return ids;
    };
    // Unasked, a model without a token for the tag does not reason. The tag's first letters could start a reply.
    if (format_.hasMarkerTokens() || !rules.invitation.empty()) {
        thoughtOpening_ = tokensOf(rules.thoughtOpening);
    }
    replyOpening_ = tokensOf(rules.replyOpening);
    if (const auto ids = tokensOf(rules.thoughtClosing); !ids.empty() && format_.isMarkerToken(ids.front())) {
        closing_ = ids.front();
        afterThought_.assign(ids.begin() + 1, ids.end());
    }
    if (const auto ids = tokensOf(rules.replyClosing); fitsLogits_ && ids.size() == 1 && texts[ids.front()].empty()) {
        replyClosing_ = ids.front();
    }
    for (TokenId id = 0; id < std::ssize(texts); ++id) {
        if (!texts[id].empty() || id == closing_) {
            allow(mask_, id);
        }
        if (!closing_ && !texts[id].empty() && texts[id].find(rules.thoughtClosing.back()) < texts[id].size() - 1) {
            mayOvershoot_.push_back(id);
        }
    }
}

Preamble::Preamble(const Thinking& thinking, std::span<const TokenId> prompt,
                   std::optional<std::vector<TokenId>> opening)
    : thinking_(&thinking), afterThought_(thinking.afterThought_) {
    const std::vector<TokenId> own = std::move(opening).value_or(thinking.replyOpening_);
    afterThought_.insert(afterThought_.end(), own.begin(), own.end());
    const AnswerPart part = thinking.fitsLogits_ ? thinking.format_.partAfter(prompt) : AnswerPart::Reply;
    if (part == AnswerPart::Thought) {
        isThinking_ = hasThought_ = true;
        admitsReply_ = false;
    } else if (part == AnswerPart::Start || part == AnswerPart::Header) {
        const int written = part == AnswerPart::Header ? 1 : 0;  // the token that opens a header
        if (std::ssize(thinking.thoughtOpening_) > written) {
            markers_.push_back({{thinking.thoughtOpening_.begin() + written, thinking.thoughtOpening_.end()}, true});
        }
        if (std::ssize(own) > written) {
            markers_.push_back({.rest = std::vector(own.begin() + written, own.end())});
            admitsReply_ = false;
        }
    }
}

void Preamble::addToMask(std::span<std::uint32_t> words) const {
    for (const Marker& marker : markers_) {
        allow(words, marker.rest.front());
    }
    if (!isThinking_) {
        return;
    }
    std::ranges::copy(thinking_->mask_, words.begin());
    // The block must end where a token does, or that token's rest would escape the constraint.
    const AnswerFormat& format = thinking_->format_;
    std::string text;
    for (const TokenId id : thinking_->mayOvershoot_) {
        const std::string_view bytes = format.tokenizer().bytesOf(id);
        text.assign(recent_).append(bytes.substr(0, bytes.size() - 1));
        if (text.find(format.rules().thoughtClosing) != std::string::npos) {
            forbid(words, id);
        }
    }
}

bool Preamble::accept(TokenId id) {
    if (isThinking_) {
        isThinking_ = !closesThought(id);
        admitsReply_ = !isThinking_ && afterThought_.empty();
        if (!isThinking_ && !admitsReply_) {
            markers_ = {Marker{afterThought_}};
        }
        return true;
    }
    std::erase_if(markers_, [id](const Marker& marker) { return marker.rest.front() != id; });
    if (markers_.empty()) {
        return false;
    }
    for (Marker& marker : markers_) {
        marker.rest.erase(marker.rest.begin());
    }
    const auto whole = std::ranges::find_if(markers_, [](const Marker& marker) { return marker.rest.empty(); });
    admitsReply_ = whole != markers_.end() && !whole->opensThought;
    if (whole != markers_.end()) {
        isThinking_ = whole->opensThought;
        hasThought_ = hasThought_ || isThinking_;
        // The marker of a call may be the start of that of a thought.
        std::erase_if(markers_, [this](const Marker& marker) { return isThinking_ || marker.rest.empty(); });
    }
    return true;
}

bool Preamble::closesThought(TokenId id) {
    if (thinking_->closing_) {
        return id == thinking_->closing_;
    }
    const std::string_view closing = thinking_->format_.rules().thoughtClosing;
    recent_ += thinking_->format_.tokenizer().bytesOf(id);
    const bool isClosed = recent_.ends_with(closing);
    recent_.erase(0, recent_.size() - std::min(recent_.size(), closing.size() - 1));
    return isClosed;
}

}  // namespace kvscope::grammar
