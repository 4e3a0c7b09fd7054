// Reads the lines of a JSON file or pipe as they arrive, in memory that does not grow with their number. If the file
// is one JSON array, or a series of objects that each take several lines, each entry counts as a line.
#pragma once

#include "platform/input_stream.h"
#include "support/json_nesting.h"
#include "text_encoding.h"

#include <optional>

namespace kvscope {

struct TextLine {
    std::string name;                  // "prompts.jsonl, line 3", or "prompts.json, entry 3"
    std::string text;                  // UTF-8, however the file was saved
    std::optional<std::string> error;  // why there is no text; it names the line
    std::uint64_t endByte = 0;         // roughly where the line ends in the file, for a progress bar
};

class LineReader {
public:
    // The path "-" means standard input.
    explicit LineReader(const std::filesystem::path& path) : input_(path) {}

    const InputStream& input() const { return input_; }
    bool hasEnded() const { return input_.hasEnded() && buffer_.empty() && !isInArray_; }

    // Returns the next line that is not blank, or nothing if none has arrived or none is left. Throws an Error if the
    // file cannot be read or decoded.
    std::optional<TextLine> next(std::chrono::milliseconds patience);

private:
    enum class Layout { Lines, Entries };

    bool readPiece(std::chrono::milliseconds patience);
    std::optional<Layout> findLayout() const;
    bool endsLine(char character);
    std::optional<std::size_t> findLineEnd();
    TextLine take(std::size_t textBytes);

    InputStream input_;
    TextDecoder decoder_;
    std::optional<Layout> layout_;
    JsonNesting nesting_;
    std::string buffer_;
    std::size_t searchedBytes_ = 0;  // no line ends in this many bytes at the start of the buffer
    std::uint64_t readBytes_ = 0;
    std::int64_t number_ = 1;
    bool isInArray_ = false;
    bool isSkipping_ = false;  // the rest of a line that is too long is being dropped
};

}  // namespace kvscope
