// Follows the strings and brackets of JSON text a character at a time, to measure or cut it without parsing it.
#pragma once

#include <cstdint>
#include <utility>

namespace kvscope {

class JsonNesting {
public:
    // Returns whether the character is outside every string and its quotes.
    bool pass(char character) {
        if (isInString_) {
            if (!std::exchange(isEscaped_, false)) {
                isEscaped_ = character == '\\';
                isInString_ = character != '"';
            }
            return false;
        }
        isInString_ = character == '"';
        if (character == '[' || character == '{') {
            ++depth_;
        } else if ((character == ']' || character == '}') && depth_ > 0) {
            --depth_;
        }
        return !isInString_;
    }

    // Returns how many brackets are open after the last character.
    std::int64_t depth() const { return depth_; }

private:
    std::int64_t depth_ = 0;
    bool isInString_ = false;
    bool isEscaped_ = false;
};

}  // namespace kvscope
