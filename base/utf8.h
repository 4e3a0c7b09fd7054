// Checking, reading and writing UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvscope {

// Returns the offset of the first byte that does not start a valid character.
std::optional<std::size_t> findInvalidUtf8(std::string_view text);

// Throws an Error that names `what` ("--prompt") and the offset.
void requireUtf8(std::string_view text, std::string_view what);

// Puts `replacementFor(byte)` in place of each byte that is no part of a valid character.
template <typename Replace>
std::string replaceInvalidUtf8(std::string_view bytes, const Replace& replacementFor) {
    std::string text;
    while (const auto offset = findInvalidUtf8(bytes)) {
        text.append(bytes.substr(0, *offset)).append(replacementFor(bytes[*offset]));
        bytes.remove_prefix(*offset + 1);
    }
    return text.append(bytes);
}

inline bool continuesCharacter(char byte) {
    return (byte & 0xC0) == 0x80;
}

// The next three functions take valid UTF-8, and an offset at the border of a character.
inline std::size_t nextCharacter(std::string_view text, std::size_t offset) {
    do {
        ++offset;
    } while (offset < text.size() && continuesCharacter(text[offset]));
    return offset;
}

inline std::size_t previousCharacter(std::string_view text, std::size_t offset) {
    do {
        --offset;
    } while (offset > 0 && continuesCharacter(text[offset]));
    return offset;
}

char32_t codePointAt(std::string_view text, std::size_t offset);

void appendUtf8(std::string& text, char32_t codePoint);

}  // namespace kvscope
