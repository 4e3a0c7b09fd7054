#include "utf8.h"

#include "error.h"

#include <utf8proc.h>

#include <array>

namespace kvscope {

std::optional<std::size_t> findInvalidUtf8(std::string_view text) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    for (std::size_t offset = 0; offset < text.size();) {
        if (bytes[offset] < 0x80) {  // spares a call for nearly every byte of a large JSON file
            ++offset;
            continue;
        }
        utf8proc_int32_t codePoint = 0;
        const auto length =
            utf8proc_iterate(bytes + offset, static_cast<utf8proc_ssize_t>(text.size() - offset), &codePoint);
        if (length <= 0) {
            return offset;
        }
        offset += length;
    }
    return std::nullopt;
}

void requireUtf8(std::string_view text, std::string_view what) {
    if (const auto offset = findInvalidUtf8(text)) {
        throw Error("{} is not valid UTF-8: byte 0x{:02X} at offset {}. Convert it to UTF-8.", what,
                    static_cast<unsigned char>(text[*offset]), *offset);
    }
}

char32_t codePointAt(std::string_view text, std::size_t offset) {
    utf8proc_int32_t codePoint = 0;
    utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + offset,
                     static_cast<utf8proc_ssize_t>(text.size() - offset), &codePoint);
    return codePoint;
}

void appendUtf8(std::string& text, char32_t codePoint) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(codePoint), bytes.data());
    text.append(bytes.begin(), bytes.begin() + length);
}

}  // namespace kvscope
