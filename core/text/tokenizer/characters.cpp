#include "text/tokenizer/characters.h"

#include "utf8.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

namespace kvscope {
namespace {

bool isWhiteSpace(char32_t point) {
    return (point >= 0x09 && point <= 0x0D) || point == 0x20 || point == 0x85 || point == 0xA0 || point == 0x1680 ||
           (point >= 0x2000 && point <= 0x200A) || point == 0x2028 || point == 0x2029 || point == 0x202F ||
           point == 0x205F || point == 0x3000;
}

// Printable Latin-1 bytes stand for themselves; the other 68 take the code points from U+0100 on.
struct ByteLevelAlphabet {
    std::array<std::array<char, 2>, 256> characters{};
    std::array<int, 256 + 68> bytes{};  // by code point; -1 for none

    constexpr ByteLevelAlphabet() {
        bytes.fill(-1);
        int nextSubstitute = 0x100;
        for (int byte = 0; byte < 256; ++byte) {
            const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
            const int point = printable ? byte : nextSubstitute++;
            bytes[point] = byte;
            if (point < 0x80) {
                characters[byte] = {static_cast<char>(point), 0};
            } else {
                characters[byte] = {static_cast<char>(0xC0 | point >> 6), static_cast<char>(0x80 | (point & 0x3F))};
            }
        }
    }
};

constexpr ByteLevelAlphabet alphabet;

}  // namespace

std::size_t skipWhiteSpace(std::string_view text, std::size_t offset) {
    while (offset < text.size() && isWhiteSpace(codePointAt(text, offset))) {
        offset = nextCharacter(text, offset);
    }
    return offset;
}

std::size_t startOfTrailingWhiteSpace(std::string_view text) {
    std::size_t offset = text.size();
    while (offset > 0 && isWhiteSpace(codePointAt(text, previousCharacter(text, offset)))) {
        offset = previousCharacter(text, offset);
    }
    return offset;
}

Utf8Sequence firstSequence(std::string_view bytes) {
    using enum Utf8Sequence::State;
    const auto lead = static_cast<unsigned char>(bytes.front());
    if (lead < 0xC2 || lead > 0xF4) {
        return {lead < 0x80 ? Whole : Invalid, 1};
    }
    const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // The second byte's range rules out overlong forms, surrogates and anything past U+10FFFF.
    const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (std::size_t index = 1; index < length; ++index) {
        if (index == bytes.size()) {
            return {CutShort, index};
        }
        const auto byte = static_cast<unsigned char>(bytes[index]);
        if (index == 1 ? byte < lowest || byte > highest : !continuesCharacter(bytes[index])) {
            return {Invalid, index};
        }
    }
    return {Whole, length};
}

std::string repairUtf8(std::string_view bytes) {
    std::string text;
    while (!bytes.empty()) {
        const auto [state, length] = firstSequence(bytes);
        text += state == Utf8Sequence::State::Whole ? bytes.substr(0, length) : replacementCharacter;
        bytes.remove_prefix(length);
    }
    return text;
}

std::string_view byteLevelCharacter(char byte) {
    const auto& character = alphabet.characters[static_cast<unsigned char>(byte)];
    return {character.data(), character[1] == 0 ? 1U : 2U};
}

std::optional<std::string> bytesOfByteLevelToken(std::string_view token) {
    std::string bytes;
    for (std::size_t offset = 0; offset < token.size(); offset = nextCharacter(token, offset)) {
        const char32_t point = codePointAt(token, offset);
        if (point >= alphabet.bytes.size() || alphabet.bytes[point] < 0) {
            return std::nullopt;
        }
        bytes += static_cast<char>(alphabet.bytes[point]);
    }
    return bytes;
}

std::string byteTokenName(char byte) {
    return fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte));
}

std::optional<char> byteOfTokenName(std::string_view token) {
    unsigned char byte = 0;
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>') ||
        std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) {
        return std::nullopt;
    }
    return static_cast<char>(byte);
}

}  // namespace kvscope
