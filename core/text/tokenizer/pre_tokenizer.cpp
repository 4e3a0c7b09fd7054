#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/characters.h"

namespace kvscope {
namespace {

bool joinsPrevious(SplitBehavior behavior, bool previousIsDelimiter, bool isDelimiter) {
    switch (behavior) {
    case SplitBehavior::MergedWithPrevious: return isDelimiter && !previousIsDelimiter;
    case SplitBehavior::MergedWithNext: return previousIsDelimiter && !isDelimiter;
    case SplitBehavior::Contiguous: return isDelimiter == previousIsDelimiter;
    default: return false;
    }
}

std::vector<ByteRange> findWords(const PreTokenizer::Split& split, std::string_view text) {
    std::vector<ByteRange> words;
    bool previousIsDelimiter = false;
    const auto addPart = [&](ByteRange part, bool isDelimiter) {
        if (!words.empty() && joinsPrevious(split.behavior, previousIsDelimiter, isDelimiter)) {
            words.back().end = part.end;
        } else if (!isDelimiter || split.behavior != SplitBehavior::Removed) {
            words.push_back(part);
        }
        previousIsDelimiter = isDelimiter;
    };
    std::size_t offset = 0;
    for (const ByteRange& match : split.delimiter.findAll(text)) {
        if (offset < match.begin) {
            addPart({offset, match.begin}, split.invert);
        }
        addPart(match, !split.invert);
        offset = match.end;
    }
    if (offset < text.size()) {
        addPart({offset, text.size()}, split.invert);
    }
    return words;
}

// Takes one word through a step, and what comes of it through the steps after.
struct PreTokenizerStepRunner {
    TracedView word;
    std::span<const PreTokenizer::Step> laterSteps;
    const std::function<void(TracedView)>& consume;

    void passOn(TracedView result) const {
        if (result.text.empty()) {
            return;
        }
        if (laterSteps.empty()) {
            consume(result);
        } else {
            std::visit(PreTokenizerStepRunner{result, laterSteps.subspan(1), consume}, laterSteps.front());
        }
    }

    void operator()(const PreTokenizer::Split& step) const {
        for (const ByteRange& range : findWords(step, word.text)) {
            passOn(word.slice(range.begin, range.end));
        }
    }

    void operator()(const PreTokenizer::EnsurePrefix& step) const {
        if (word.text.starts_with(step.prefix) || (step.firstWordOnly && !word.startsInput())) {
            passOn(word);
            return;
        }
        TracedText output;
        output.append(step.prefix, word.origins.front());
        output.append(word);
        passOn(output.view());
    }

    void operator()(const PreTokenizer::ReplaceSpaces& step) const {
        passOn(Pattern::literal(" ").replaceAll(word, step.replacement, growthLimitBytes(word.text.size())).view());
    }

    void operator()(PreTokenizer::ToByteLevel) const {
        std::string text;
        std::vector<ByteOrigin> origins;
        origins.reserve(2 * word.text.size());
        for (std::size_t offset = 0; offset < word.text.size(); ++offset) {
            for (const char byte : byteLevelCharacter(word.text[offset])) {
                text += byte;
                origins.push_back(word.origins[offset]);
            }
        }
        passOn({text, origins});
    }
};

}  // namespace

void PreTokenizer::forEachWord(TracedView input, const std::function<void(TracedView)>& consume) const {
    PreTokenizerStepRunner{input, steps, consume}.passOn(input);
}

}  // namespace kvscope
