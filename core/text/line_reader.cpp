#include "text/line_reader.h"

#include "error.h"
#include "units.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

constexpr std::size_t maxLineBytes = 16 << 20;

}  // namespace

std::optional<TextLine> LineReader::next(std::chrono::milliseconds patience) {
    while (!hasEnded()) {
        if (input_.hasEnded() && buffer_.empty()) {
            TextLine line = take(0);
            line.error = fmt::format("{} is missing: the file ends before its array is closed.", line.name);
            isInArray_ = false;
            return line;
        }
        if (const auto end = findLineEnd()) {
            TextLine line = take(*end);
            const bool wasSkipping = std::exchange(isSkipping_, false);
            const bool isBlank = !line.error && line.text.find_first_not_of(" \t\r\n") == std::string::npos;
            number_ += layout_ == Layout::Lines || wasSkipping || !isBlank ? 1 : 0;
            if (!wasSkipping && !isBlank) {
                return line;
            }
        } else if (searchedBytes_ > maxLineBytes) {
            TextLine line = take(searchedBytes_);
            return std::exchange(isSkipping_, true) ? std::nullopt : std::optional(std::move(line));
        } else if (!readPiece(patience)) {
            break;
        }
    }
    return std::nullopt;
}

bool LineReader::readPiece(std::chrono::milliseconds patience) {
    std::string piece;
    if (!input_.read(piece, patience)) {
        return false;
    }
    readBytes_ += piece.size();
    buffer_ += decoder_.decode(std::move(piece), input_.hasEnded(), input_.name());
    return true;
}

// A file holds entries if it opens with "[", or with "{" alone on a line, after any byte-order mark and blank lines.
std::optional<LineReader::Layout> LineReader::findLayout() const {
    constexpr std::size_t farthestBytes = 4096;
    bool isInObject = false;
    for (std::size_t offset = 0; offset < buffer_.size(); ++offset) {
        const char character = buffer_[offset];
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

std::optional<std::size_t> LineReader::findLineEnd() {
    layout_ = layout_ ? layout_ : findLayout();
    for (; layout_ && searchedBytes_ < buffer_.size(); ++searchedBytes_) {
        if (endsLine(buffer_[searchedBytes_])) {
            return searchedBytes_;
        }
    }
    return input_.hasEnded() ? std::optional(buffer_.size()) : std::nullopt;
}

// Removes the line from the buffer, together with the character that ends it.
TextLine LineReader::take(std::size_t textBytes) {
    TextLine line{fmt::format("{}, {} {}", input_.name(), layout_ == Layout::Lines ? "line" : "entry", number_)};
    if (textBytes > maxLineBytes) {
        line.error = fmt::format("{} is longer than the {} allowed. Check that this is the right file.", line.name,
                                 formatBytes(maxLineBytes));
    } else {
        try {
            line.text = checkedUtf8(buffer_.substr(0, textBytes), line.name);
        } catch (const Error& error) {
            line.error = error.what();
        }
    }
    buffer_.erase(0, textBytes + 1);
    line.endByte = readBytes_ - std::min<std::uint64_t>(readBytes_, buffer_.size());
    searchedBytes_ = 0;
    return line;
}

}  // namespace kvscope
