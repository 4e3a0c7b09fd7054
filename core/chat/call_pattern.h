// Matches the patterns of a call format against a text that may still grow.
#pragma once

#include "text/tokenizer/call_format.h"

#include <algorithm>
#include <string>
#include <string_view>

namespace kvscope {

// Each step goes on where the one before it ended, and does nothing once the match has failed or run out of text.
class PatternMatch {
public:
    explicit PatternMatch(std::string_view text) : text_(text) {}

    PatternMatch& thenText(std::string_view letters) {
        for (const char letter : letters) {
            take([letter](char next) { return next == letter; });
        }
        return *this;
    }

    // The pattern must not end the match with white space, whose end nobody could tell.
    PatternMatch& then(std::string_view pattern) {
        for (const char symbol : pattern) {
            if (symbol == spaceInPattern) {
                length_ = isWhole() ? std::min(text_.find_first_not_of(" \t\r\n", length_), text_.size()) : length_;
            } else if (symbol != idInPattern) {
                thenText({&symbol, 1});
            } else if (take(isLetterOrDigit)) {
                id_ += text_[length_ - 1];
            }
        }
        return *this;
    }

    bool isWhole() const { return state_ == State::Whole; }
    bool needsMoreText() const { return state_ == State::Short; }
    std::size_t length() const { return length_; }
    const std::string& id() const { return id_; }

private:
    enum class State { Whole, Short, Failed };

    static bool isLetterOrDigit(char next) {
        return (next >= '0' && next <= '9') || (next >= 'A' && next <= 'Z') || (next >= 'a' && next <= 'z');
    }

    template <typename Fits>
    bool take(const Fits& fits) {
        if (isWhole()) {
            state_ = length_ == text_.size() ? State::Short : fits(text_[length_]) ? State::Whole : State::Failed;
            length_ += isWhole() ? 1 : 0;
        }
        return isWhole();
    }

    std::string_view text_;
    std::size_t length_ = 0;
    State state_ = State::Whole;
    std::string id_;
};

}  // namespace kvscope
