// Splits an answer's text into the pieces of its reasoning, its reply and its tool calls, as the text arrives.
#pragma once

#include "chat/call_reader.h"
#include "protocol/answer_delta.h"

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvscope {

// It reads the text after stop strings have cut it, so it is told in advance where the tokens began a new section.
class AnswerSplitter {
public:
    // A Call is a place in the reply where a token has opened a block of calls.
    enum class Section { Reply, Reasoning, Marker, Call };

    // Without a setting, nothing is a call.
    explicit AnswerSplitter(std::shared_ptr<const CallSetting> setting);

    // The section starts at this byte of the text. The offsets must not fall.
    void mark(int offset, Section section) { marks_.emplace_back(offset, section); }

    // `text` is valid UTF-8.
    void push(std::string_view text);
    void finish();

    std::vector<AnswerPiece> takePieces() { return std::exchange(pieces_, {}); }
    std::vector<ToolCall> calls() const { return reader_ ? reader_->calls() : std::vector<ToolCall>(); }

    // If a block of calls has begun since this was last asked and is still open, returns what follows its marker.
    std::optional<std::string> takeNewBlock();

private:
    // The reasoning or the reply, which markers and calls may interrupt.
    struct Prose {
        AnswerPiece::Kind kind;
        bool holdsTrailingSpace = false;  // a marker may yet follow, and the white space before it would be dropped
        bool followsMarker = false;
        bool hasText = false;
        std::string space;  // held back
    };

    void enter(Section section);
    void readReply(bool mayGrow);
    bool findBlock(bool mayGrow);
    bool mayOpenBlock() const;
    void openBlock();
    void passToReply(std::size_t bytes);
    void write(Prose& prose, std::string_view text);
    void add(AnswerPiece piece);

    std::optional<CallReader> reader_;
    std::deque<std::pair<int, Section>> marks_;
    Section section_ = Section::Reply;
    int offset_ = 0;      // of the next text
    std::string unread_;  // the end of the reply's section, which may yet be part of a call
    std::string block_;   // what the reader has taken of a block that is new
    bool isBlockNew_ = false;
    bool isBlockSpelled_ = false;  // letters opened it, and no token
    Prose reasoning_{.kind = AnswerPiece::Kind::Reasoning, .holdsTrailingSpace = true};
    Prose reply_{.kind = AnswerPiece::Kind::Reply};
    std::vector<AnswerPiece> pieces_;
};

}  // namespace kvscope
