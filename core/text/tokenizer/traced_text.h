// Text that is being tokenized, with the origin of every byte.
#pragma once

#include "text/marked_text.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

struct ByteOrigin {
    bool inMessage : 1 = false;
    bool firstCharacter : 1 = false;  // the byte belongs to the first character of the whole input
};

struct TracedView {
    std::string_view text;
    std::span<const ByteOrigin> origins;  // one per byte

    TracedView slice(std::size_t begin, std::size_t end) const {
        return {text.substr(begin, end - begin), origins.subspan(begin, end - begin)};
    }

    bool touchesMessage() const {
        return std::ranges::any_of(origins, [](ByteOrigin origin) { return origin.inMessage; });
    }

    bool startsInput() const { return !origins.empty() && origins.front().firstCharacter; }
};

class TracedText {
public:
    TracedText() = default;

    // Traces `text` as the whole input of the tokenizer.
    explicit TracedText(std::string_view text, std::span<const ByteRange> messageRanges = {});

    explicit TracedText(TracedView part) { append(part); }

    void append(TracedView part);
    void append(std::string_view text, ByteOrigin origin);

    TracedView view() const { return {text_, origins_}; }

private:
    std::string text_;
    std::vector<ByteOrigin> origins_;
};

}  // namespace kvscope
