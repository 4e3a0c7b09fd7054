// The lines of a file or a pipe of JSON as they arrive, in memory that does not grow with their number. In a file that
// is one JSON array, or a series of objects that each take several lines, each entry counts as a line.
#pragma once

#include "platform/input_stream.h"
#include "text/json_nesting.h"
#include "text_encoding.h"

#include <optional>

namespace kvscope {

struct TextLine {
    std::string name;                  // "prompts.jsonl, line 3", or "prompts.json, entry 3"
    std::string text;                  // UTF-8, however the file was saved
    std::optional<std::string> error;  // why there is no text; it names the line
    std::uint64_t endByte = 0;         // in the file
};

class LineReader {
public:
    // As InputStream.
    explicit LineReader(const std::filesystem::path& path) : input_(path) {}

    const InputStream& input() const { return input_; }
    bool hasEnded() const { return input_.hasEnded() && buffer_.empty() && !isInArray_; }

    // Skips blank lines. Empty if there is no line yet, or none left. Throws an Error if a read fails.
    std::optional<TextLine> next(std::chrono::milliseconds patience);

private:
    enum class Layout { Lines, Entries };

    // The text ends at `text`, and what separates it from the next at `next`.
    struct Cut {
        std::size_t text = 0;
        std::size_t next = 0;
    };

    std::size_t unitBytes() const { return encoding_ == TextEncoding::Utf8 ? 1 : 2; }
    char asciiAt(std::size_t offset) const;
    std::optional<Layout> findLayout() const;
    bool endsLine(char character);
    std::optional<Cut> findCut();
    TextLine take(Cut cut);

    InputStream input_;
    std::optional<TextEncoding> encoding_;
    std::optional<Layout> layout_;
    JsonNesting nesting_;
    std::string buffer_;
    std::size_t searchedBytes_ = 0;  // at the start of the buffer, in which no line ends
    std::uint64_t takenBytes_ = 0;
    std::int64_t number_ = 1;
    bool isInArray_ = false;
    bool isSkipping_ = false;  // the rest of a line that is too long
};

}  // namespace kvscope
