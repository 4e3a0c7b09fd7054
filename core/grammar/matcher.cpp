#include "grammar/matcher.h"

#include "grammar/call_translation.h"
#include "grammar/escapes.h"
#include "grammar/interruptible.h"
#include "log.h"
#include "text/tokenizer/tokenizer.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <cassert>

namespace kvscope::grammar {
namespace {

std::vector<std::string> textsOfLogits(const Tokenizer& tokenizer, int logits, std::span<const TokenId> endTokens) {
    std::vector<std::string> texts(logits);
    for (TokenId id = 0; id < logits; ++id) {
        if (!tokenizer.isControl(id) && std::ranges::find(endTokens, id) == endTokens.end()) {
            texts[id] = tokenizer.bytesOf(id);
        }
    }
    return texts;
}

// The copy of the matcher shares its state.
std::vector<std::uint32_t> maskOfGrammar(xgrammar::GrammarMatcher matcher, std::size_t tokens) {
    std::vector<std::uint32_t> words((tokens + 31) / 32);
    std::int64_t shape = std::ssize(words);
    DLTensor tensor{words.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &shape, nullptr, 0};
    matcher.FillNextTokenBitmask(&tensor);
    return words;
}

class Matcher final : public TokenMatcher {
public:
    Matcher(const Compiled& compiled, std::shared_ptr<const Vocabulary> vocabulary, Preamble preamble, Opening opening,
            std::stop_token stop)
        : matcher_(compiled.grammar), source_(compiled.source), isJson_(compiled.isJson), isLarge_(compiled.isLarge),
          findViolation_(compiled.findViolation), markers_(compiled.markers), vocabulary_(std::move(vocabulary)),
          replyClosing_(markers_.empty() ? vocabulary_->thinking.replyClosing() : std::nullopt),
          preamble_(std::move(preamble)), stop_(std::move(stop)) {
        open(opening);
    }

    bool acceptText(const std::string& text) { return text.empty() || matcher_.AcceptString(text); }

    void fillMask(std::span<std::uint32_t> words) override {
        assert(std::ssize(words) * 32 >= vocabulary_->logits);
        std::ranges::fill(words, 0);
        if (preamble_.admitsReply() && !isLost_ && !isReplyClosed_) {
            unfinishedEscape_.size() > 1 ? fillWithinCode(words) : fillFromGrammar(words);
        }
        if (isLost_) {
            return;
        }
        preamble_.addToMask(words);
        if (isComplete()) {
            std::ranges::for_each(vocabulary_->endTokens, [&](TokenId id) { allow(words, id); });
            if (replyClosing_ && !isReplyClosed_) {
                allow(words, *replyClosing_);
            }
        }
    }

    void accept(TokenId id) override {
        if (preamble_.accept(id)) {
            if (preamble_.admitsReply() && preamble_.hasThought()) {
                open(Opening::Gap);
            }
        } else if (id == replyClosing_) {
            isReplyClosed_ = true;
        } else if (!isComplete() || std::ranges::count(vocabulary_->endTokens, id) == 0) {
            isLost_ = isLost_ || !((unfinishedEscape_.empty() && acceptPlain(id)) || acceptFolded(id));
            text_ += vocabulary_->texts[id];
        }
    }

    bool isComplete() const override { return preamble_.admitsReply() && !isLost_ && matcher_.IsCompleted(); }

    std::optional<std::string> violation() const override {
        return findViolation_ && isComplete() ? findViolation_(text_) : std::nullopt;
    }

private:
    void open(Opening opening) {
        matcher_.Reset();
        matcher_.AcceptString(std::string(1, static_cast<char>(opening)));
    }

    // XGrammar compiles each place of a grammar when an answer first gets there.
    std::vector<std::uint32_t> compileMask() {
        const auto work = [matcher = matcher_, tokens = vocabulary_->texts.size()] {
            return maskOfGrammar(matcher, tokens);
        };
        isLost_ = true;  // it stays so if XGrammar's matcher is left to the other thread
        std::optional<std::vector<std::uint32_t>> mask;
        try {
            mask = isLarge_ ? runInterruptibly(work, longestCompilation, stop_) : work();
        } catch (const std::runtime_error& error) {
            logError(fmt::format("XGrammar could not fill a mask: {}", error.what()));
            return {};
        }
        if (!mask) {
            throw Error("{}: it is too complex: finding the tokens that may come next takes more than {} seconds. "
                        "Give it fewer branches or optional keys.",
                        source_, longestCompilation.count());
        }
        isLost_ = false;
        return std::move(*mask);
    }

    void fillFromGrammar(std::span<std::uint32_t> words) {
        const Vocabulary& vocabulary = *vocabulary_;
        const std::vector<std::uint32_t> mask = compileMask();
        if (isLost_) {
            return;
        }
        if (unfinishedEscape_.empty()) {
            const int wordCount = (vocabulary.logits + 31) / 32;
            std::copy_n(mask.begin(), wordCount, words.begin());
            words[wordCount - 1] &= ~0U >> (wordCount * 32 - vocabulary.logits);
            addMarkers(mask, words);
        }
        if (!isJson_) {
            return;
        }
        std::ranges::for_each(vocabulary.withStandIns, [&](TokenId id) { forbid(words, id); });
        for (const Twin twin : unfinishedEscape_.empty() ? vocabulary.twins : vocabulary.twinsAfterBackslash) {
            if (isAllowed(mask, twin.index)) {
                allow(words, twin.token);
            }
        }
    }

    void addMarkers(std::span<const std::uint32_t> mask, std::span<std::uint32_t> words) const {
        if (!markers_.empty()) {
            std::ranges::for_each(vocabulary_->withMarkerStandIns, [&](TokenId id) { forbid(words, id); });
        }
        for (int index = 0; index < std::ssize(markers_); ++index) {
            const std::optional<TokenId>& id = markers_[index];
            if (id && *id < vocabulary_->logits && isAllowed(mask, vocabulary_->firstMarkerStandIn + index)) {
                allow(words, *id);
            }
        }
    }

    // A marker that is no control token may also be text, inside a string.
    bool acceptPlain(TokenId id) {
        const auto index = static_cast<int>(std::ranges::find(markers_, std::optional(id)) - markers_.begin());
        return (index < std::ssize(markers_) && matcher_.AcceptToken(vocabulary_->firstMarkerStandIn + index)) ||
               matcher_.AcceptToken(id);
    }

    // The grammar has room for this \uXXXX, but has not seen it yet. So it must end where a token does.
    void fillWithinCode(std::span<std::uint32_t> words) const {
        for (const TokenId id : vocabulary_->partsOfCodes) {
            const std::optional<FoldedText> folded = foldEscapes(unfinishedEscape_ + vocabulary_->texts[id]);
            if (folded && folded->text.size() == (folded->unfinished.empty() ? 1U : 0U)) {
                allow(words, id);
            }
        }
    }

    bool acceptFolded(TokenId id) {
        const std::string bytes = unfinishedEscape_ + vocabulary_->texts[id];
        const std::optional<FoldedText> folded = isJson_ ? foldEscapes(bytes) : std::nullopt;
        if (!folded || folded->text == bytes || !(folded->text.empty() || matcher_.AcceptString(folded->text))) {
            return false;
        }
        unfinishedEscape_ = folded->unfinished;
        return true;
    }

    xgrammar::GrammarMatcher matcher_;
    std::string source_;
    bool isJson_;
    bool isLarge_;
    AnswerCheck findViolation_;
    std::vector<std::optional<TokenId>> markers_;
    std::shared_ptr<const Vocabulary> vocabulary_;
    std::optional<TokenId> replyClosing_;
    Preamble preamble_;
    std::stop_token stop_;
    std::string text_;              // after the thought
    std::string unfinishedEscape_;  // in a counted string
    bool isReplyClosed_ = false;    // only an end token may follow
    bool isLost_ = false;           // nothing is allowed from then on, which the sampler reports as a dead end
};

// Follows a block that left its grammar within the token that opened it. The parser takes such a block as text.
class FreeTextMatcher final : public TokenMatcher {
public:
    explicit FreeTextMatcher(std::shared_ptr<const Vocabulary> vocabulary) : vocabulary_(std::move(vocabulary)) {}

    void fillMask(std::span<std::uint32_t> words) override {
        std::ranges::fill(words, 0);
        for (TokenId id = 0; id < vocabulary_->logits; ++id) {
            if (!vocabulary_->texts[id].empty()) {
                allow(words, id);
            }
        }
        std::ranges::for_each(vocabulary_->endTokens, [&](TokenId id) { allow(words, id); });
    }

    void accept(TokenId /*id*/) override {}
    bool isComplete() const override { return true; }
    std::optional<std::string> violation() const override { return std::nullopt; }

private:
    std::shared_ptr<const Vocabulary> vocabulary_;
};

}  // namespace

Vocabulary::Vocabulary(const AnswerFormat& format, int logitCount, std::span<const TokenId> ends)
    : logits(logitCount), texts(textsOfLogits(format.tokenizer(), logitCount, ends)), thinking(format, texts) {
    std::ranges::copy_if(ends, std::back_inserter(endTokens),
                         [&](TokenId id) { return id < logits && format.tokenizer().hasToken(id); });
    const auto addTwins = [this](std::vector<Twin>& list, TokenId id, const std::optional<FoldedText>& folded) {
        const auto add = [&](std::string text) {
            list.push_back({static_cast<int>(texts.size()), id});
            texts.push_back(std::move(text));
        };
        if (folded && folded->unfinished.empty()) {
            add(folded->text);
        } else if (folded) {
            std::ranges::for_each(folded->nextStandIns(), [&](char standIn) { add(folded->text + standIn); });
        }
    };
    for (TokenId id = 0; id < logits; ++id) {
        const std::string text = texts[id];
        if (text.empty()) {
            continue;
        }
        if (text.find_first_not_of(R"(\u0123456789abcdefABCDEF)") == std::string::npos) {
            partsOfCodes.push_back(id);
        }
        if (text.find_first_of(standIns) != std::string::npos) {
            withStandIns.push_back(id);
        }
        if (text.find_first_of(markerStandIns) != std::string::npos) {
            withMarkerStandIns.push_back(id);
        }
        if (text.find('\\') != std::string::npos) {
            addTwins(twins, id, foldEscapes(text));
        }
        addTwins(twinsAfterBackslash, id, foldEscapes('\\' + text));
    }
    firstMarkerStandIn = static_cast<int>(texts.size());
    for (const char standIn : markerStandIns) {
        texts.emplace_back(1, standIn);
    }
}

std::unique_ptr<TokenMatcher> makeMatcher(const Compiled& compiled, std::shared_ptr<const Vocabulary> vocabulary,
                                          Preamble preamble, Opening opening, std::stop_token stop) {
    return std::make_unique<Matcher>(compiled, std::move(vocabulary), std::move(preamble), opening, std::move(stop));
}

std::unique_ptr<TokenMatcher> makeMatcherInsideCall(const Compiled& compiled,
                                                    const std::shared_ptr<const Vocabulary>& vocabulary,
                                                    const std::string& written, std::stop_token stop) {
    auto matcher = std::make_unique<Matcher>(compiled, vocabulary, Preamble(vocabulary->thinking), Opening::InsideCall,
                                             std::move(stop));
    if (matcher->acceptText(written)) {
        return matcher;
    }
    return std::make_unique<FreeTextMatcher>(vocabulary);
}

}  // namespace kvscope::grammar
