#include "text/line_reader.h"

#include "error.h"
#include "units.h"

#include <utility>

namespace kvscope {
namespace {

constexpr std::size_t maxLineBytes = 16 << 20;

}  // namespace

std::optional<TextLine> LineReader::next(std::chrono::milliseconds patience) {
    while (!hasEnded()) {
        if (input_.hasEnded() && buffer_.empty()) {
            TextLine line = take({});
            line.error = fmt::format("{} is missing: the file ends before its array is closed.", line.name);
            isInArray_ = false;
            return line;
        }
        if (const auto cut = findCut()) {
            TextLine line = take(*cut);
            const bool wasSkipping = std::exchange(isSkipping_, false);
            const bool isBlank = !line.error && line.text.find_first_not_of(" \t\r\n") == std::string::npos;
            number_ += layout_ == Layout::Lines || wasSkipping || !isBlank ? 1 : 0;
            if (!wasSkipping && !isBlank) {
                return line;
            }
        } else if (searchedBytes_ > maxLineBytes) {
            TextLine line = take({searchedBytes_, searchedBytes_});
            return std::exchange(isSkipping_, true) ? std::nullopt : std::optional(std::move(line));
        } else if (!input_.read(buffer_, patience)) {
            break;
        }
    }
    return std::nullopt;
}

// Any other character, or a byte of one, gives a byte with its top bit set.
char LineReader::asciiAt(std::size_t offset) const {
    if (encoding_ == TextEncoding::Utf8) {
        return buffer_[offset];
    }
    const std::size_t low = encoding_ == TextEncoding::Utf16BigEndian ? 1 : 0;
    return buffer_[offset + 1 - low] == 0 ? buffer_[offset + low] : '\xFF';
}

// Judges by how the file opens, after any byte-order mark and blank lines: with "[", or with "{" alone on a line.
std::optional<LineReader::Layout> LineReader::findLayout() const {
    constexpr std::size_t farthestBytes = 4096;
    bool isInObject = false;
    for (std::size_t offset = 0; offset + unitBytes() <= buffer_.size(); offset += unitBytes()) {
        const char character = asciiAt(offset);
        if (character == (isInObject ? '\n' : '[')) {
            return Layout::Entries;
        }
        const bool isBlank = std::string_view(" \t\r\n").find(character) != std::string_view::npos ||
                             (offset < 3 && (character & 0x80) != 0);
        if (offset > farthestBytes || (!isBlank && (character != '{' || std::exchange(isInObject, true)))) {
            return Layout::Lines;
        }
    }
    return input_.hasEnded() ? std::optional(Layout::Lines) : std::nullopt;
}

bool LineReader::endsLine(char character) {
    if (layout_ == Layout::Lines) {
        return character == '\n';
    }
    const std::int64_t depthBefore = nesting_.depth();
    if (!nesting_.pass(character)) {
        return false;
    }
    if (isInArray_ ? nesting_.depth() == 0 : depthBefore == 0 && character == '[') {
        isInArray_ = !isInArray_;
        return true;
    }
    return isInArray_ ? depthBefore == 1 && character == ',' : depthBefore == 0 && character == '\n';
}

std::optional<LineReader::Cut> LineReader::findCut() {
    if (!encoding_ && (buffer_.size() >= 2 || input_.hasEnded())) {
        encoding_ = encodingOf(buffer_);
    }
    if (encoding_ && !layout_) {
        layout_ = findLayout();
    }
    if (!layout_) {
        return std::nullopt;
    }
    for (const std::size_t unit = unitBytes(); searchedBytes_ + unit <= buffer_.size(); searchedBytes_ += unit) {
        if (endsLine(asciiAt(searchedBytes_))) {
            return Cut{searchedBytes_, searchedBytes_ + unit};
        }
    }
    return input_.hasEnded() ? std::optional(Cut{buffer_.size(), buffer_.size()}) : std::nullopt;
}

TextLine LineReader::take(Cut cut) {
    takenBytes_ += cut.next;
    TextLine line{.name = fmt::format("{}, {} {}", input_.name(), layout_ == Layout::Lines ? "line" : "entry", number_),
                  .endByte = takenBytes_};
    if (cut.text > maxLineBytes) {
        line.error = fmt::format("{} is longer than the {} allowed. Check that this is the right file.", line.name,
                                 formatBytes(maxLineBytes));
    } else {
        try {
            line.text = decodeText(buffer_.substr(0, cut.text), *encoding_, line.name);
        } catch (const Error& error) {
            line.error = error.what();
        }
    }
    buffer_.erase(0, cut.next);
    searchedBytes_ = 0;
    return line;
}

}  // namespace kvscope
