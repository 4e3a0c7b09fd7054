// White space, the repair of UTF-8, and the alphabets in which vocabularies spell raw bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvscope {

inline constexpr std::string_view replacementCharacter = "\uFFFD";
inline constexpr std::string_view spaceSymbol = "\u2581";  // sentencepiece's visible space

// These return the end of the white space that starts at `offset`, and the start of the white space that ends `text`.
std::size_t skipWhiteSpace(std::string_view text, std::size_t offset);
std::size_t startOfTrailingWhiteSpace(std::string_view text);

// The first character of arbitrary bytes, or as much of one as could be valid (at least one byte).
struct Utf8Sequence {
    enum class State { Whole, CutShort, Invalid };
    State state = State::Whole;
    std::size_t length = 0;
};
Utf8Sequence firstSequence(std::string_view bytes);

// Replaces each sequence that is not a whole character with one U+FFFD.
std::string repairUtf8(std::string_view bytes);

// Byte-level vocabularies write each byte as a printable character. Empty if `token` has any other character.
std::string_view byteLevelCharacter(char byte);
std::optional<std::string> bytesOfByteLevelToken(std::string_view token);

// Byte-fallback vocabularies have a token such as <0xE6> for each byte.
std::string byteTokenName(char byte);
std::optional<char> byteOfTokenName(std::string_view token);

}  // namespace kvscope
