// The steps that cut a normalized text into words, within which tokens may merge.
#pragma once

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/traced_text.h"

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace kvscope {

// GPT-2's way to split words, which the ByteLevel step has built in.
inline constexpr std::string_view byteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// That of Transformers' Qwen2Tokenizer.
inline constexpr std::string_view qwen2Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                               R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class SplitBehavior { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

struct PreTokenizer {
    struct Split {
        Pattern delimiter;
        SplitBehavior behavior = SplitBehavior::Isolated;
        bool invert = false;  // the delimiters are what lies between the matches
    };
    // Put before a word that does not start with it already.
    struct EnsurePrefix {
        std::string prefix;
        bool firstWordOnly = false;
    };
    struct ReplaceSpaces {
        std::string replacement;
    };
    struct ToByteLevel {};
    using Step = std::variant<Split, EnsurePrefix, ReplaceSpaces, ToByteLevel>;

    std::vector<Step> steps;

    // A word is never empty, and lives only during its call.
    void forEachWord(TracedView input, const std::function<void(TracedView)>& consume) const;
};

}  // namespace kvscope
