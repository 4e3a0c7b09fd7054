#include "grammar/thinking.h"

#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>

namespace kvscope::grammar {

Thinking::Thinking(const Tokenizer& tokenizer, std::span<const std::string> texts)
    : tokenizer_(tokenizer), mask_((texts.size() + 31) / 32) {
    std::map<std::string_view, TokenId> tagTokens;
    for (TokenId id = 0; id < std::ssize(texts); ++id) {
        if (isThinkingTag(tokenizer.bytesOf(id))) {
            tagTokens[tokenizer.bytesOf(id)] = id;
        }
    }
    for (const ThinkingTags& tags : knownThinkingTags) {
        if (!opening_ && tagTokens.contains(tags.opening) && tagTokens.contains(tags.closing)) {
            tags_ = tags;
            opening_ = tagTokens[tags.opening];
            closing_ = tagTokens[tags.closing];
        }
    }
    for (TokenId id = 0; id < std::ssize(texts); ++id) {
        if (!texts[id].empty() || tokenizer.bytesOf(id) == tags_.closing) {
            allow(mask_, id);
        }
        if (!closing_ && !texts[id].empty() && texts[id].find(tags_.closing.back()) < texts[id].size() - 1) {
            mayOvershoot_.push_back(id);
        }
    }
}

Thinking::Phase Thinking::phaseAfter(std::span<const TokenId> prompt) const {
    if (opening_) {
        // The model's own turn starts after the last control token; a tag before that is somebody's text.
        const auto last = std::find_if(prompt.rbegin(), prompt.rend(), [&](TokenId id) {
            return id == opening_ || id == closing_ || tokenizer_.isControl(id);
        });
        if (last != prompt.rend() && (*last == opening_ || *last == closing_)) {
            return *last == opening_ ? Phase::Running : Phase::Over;
        }
        return Phase::MayStart;
    }
    // Some templates have no control tokens, so without a token for the tag only one at the very end counts.
    std::string text;
    std::ranges::for_each(prompt, [&](TokenId id) { text += tokenizer_.bytesOf(id); });
    text.erase(text.find_last_not_of(" \t\r\n") + 1);
    return text.ends_with(tags_.opening) ? Phase::Running : Phase::Over;
}

void Thinking::fillMask(std::span<std::uint32_t> words, const std::string& recent) const {
    std::ranges::copy(mask_, words.begin());
    // The block must end where a token does, or that token's rest would escape the constraint.
    std::string text;
    for (const TokenId id : mayOvershoot_) {
        const std::string_view bytes = tokenizer_.bytesOf(id);
        if (text.assign(recent).append(bytes.substr(0, bytes.size() - 1)).find(tags_.closing) != std::string::npos) {
            forbid(words, id);
        }
    }
}

bool Thinking::closes(std::string& recent, TokenId id) const {
    if (closing_) {
        return id == closing_;
    }
    recent += tokenizer_.bytesOf(id);
    const bool isClosed = recent.ends_with(tags_.closing);
    recent.erase(0, recent.size() - std::min(recent.size(), tags_.closing.size() - 1));
    return isClosed;
}

}  // namespace kvscope::grammar
