#include "text_encoding.h"

#include "error.h"
#include "utf8.h"

#include <codecvt>
#include <locale>
#include <utility>

namespace kvscope {
namespace {

// An unpaired surrogate, which is not valid UTF-8. It spoils only the line of a batch that it is in.
constexpr std::string_view halfCharacter = "\xED\xA0\x80";

}  // namespace

std::string TextDecoder::decode(std::string piece, bool isLast, std::string_view what) {
    constexpr std::size_t markBytes = 2;
    pending_ = std::move(piece.insert(0, pending_));
    if (!isUtf8_ && pending_.size() < markBytes && !isLast) {
        return {};
    }
    if (isUtf8_ || !(pending_.starts_with("\xFF\xFE") || pending_.starts_with("\xFE\xFF"))) {
        if (!std::exchange(isUtf8_, true) && pending_.find('\0') < markBytes) {
            throw Error("{} starts with a zero byte, as UTF-16 without a byte-order mark does. Save it as UTF-8.",
                        what);
        }
        return std::exchange(pending_, {});
    }
    // The converter reads the byte order from a mark on every call, so a mark is written before each place to start.
    constexpr std::size_t longestCharacterBytes = 4;
    const std::string mark = pending_.substr(0, markBytes);
    std::u32string characters(pending_.size() / 2, 0);
    std::string text;
    for (std::size_t start = 0;; text += halfCharacter) {
        std::mbstate_t state{};
        const char* unread = nullptr;
        char32_t* end = nullptr;
        pending_.replace(start, markBytes, mark);
        std::codecvt_utf16<char32_t, 0x10FFFF, std::consume_header>().in(
            state, &pending_[start], &pending_.back() + 1, unread, characters.data(), &characters.back() + 1, end);
        text += std::wstring_convert<std::codecvt_utf8<char32_t>, char32_t>().to_bytes(characters.data(), end);
        start = unread - pending_.data();
        if (pending_.size() - start < (isLast ? 1 : longestCharacterBytes)) {
            pending_.erase(markBytes, start - markBytes);
            return text;
        }
    }
}

std::string checkedUtf8(std::string text, std::string_view what) {
    if (text.starts_with("\xEF\xBB\xBF")) {
        text.erase(0, 3);
    }
    if (text.find(halfCharacter) != std::string::npos) {
        throw Error("{} holds half of a UTF-16 character. Save it again as UTF-8.", what);
    }
    requireUtf8(text, what);
    return text;
}

std::string decodeText(std::string bytes, std::string_view what) {
    return checkedUtf8(TextDecoder().decode(std::move(bytes), true, what), what);
}

}  // namespace kvscope
