// A UTF-8 string that remembers which of its bytes came from the messages.
#pragma once

#include "text/marked_text.h"

#include <string_view>

namespace kvscope::jinja {

inline constexpr std::size_t notFound = std::string_view::npos;

// Offsets are in bytes. Growing past maxTextBytes throws.
class Text {
public:
    Text() = default;
    explicit Text(std::string_view bytes, bool fromMessage = false) { append(bytes, fromMessage); }

    std::string_view view() const { return marked_.text; }
    std::size_t size() const { return marked_.text.size(); }
    std::size_t memoryBytes() const { return size() + marked_.messageRanges.size() * sizeof(ByteRange); }
    bool isFromMessage(std::size_t offset) const;
    Text slice(std::size_t begin, std::size_t end) const;

    void append(std::string_view bytes, bool fromMessage = false);
    void append(const Text& other) { append(other, 0, other.size()); }
    void append(const Text& other, std::size_t begin, std::size_t end);
    void appendRepeated(const Text& other, std::size_t count);

    MarkedText take() && { return std::move(marked_); }

private:
    void mark(std::size_t begin, std::size_t end);
    void requireRoom(std::size_t count, std::size_t bytesEach) const;

    MarkedText marked_;
};

}  // namespace kvscope::jinja
