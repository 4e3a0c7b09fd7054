// Splits an answer's text into the pieces of its reasoning and its reply, as the text arrives.
#pragma once

#include "protocol/answer_delta.h"

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvscope {

// It reads the text after stop strings have cut it, so it is told in advance where the tokens began a new section.
class AnswerSplitter {
public:
    enum class Section { Reply, Reasoning, Marker };

    // The section starts at this byte of the text. The offsets must not fall.
    void mark(int offset, Section section) { marks_.emplace_back(offset, section); }

    // `text` is valid UTF-8.
    void push(std::string_view text);
    void finish();

    std::vector<AnswerPiece> takePieces() { return std::exchange(pieces_, {}); }

private:
    // The reasoning or the reply, which markers may interrupt.
    struct Prose {
        AnswerPiece::Kind kind;
        bool holdsTrailingSpace = false;  // a marker may yet follow, and the white space before it would be dropped
        bool followsMarker = false;
        bool hasText = false;
        std::string space;  // held back
    };

    void write(Prose& prose, std::string_view text);
    void add(AnswerPiece piece);

    std::deque<std::pair<int, Section>> marks_;
    Section section_ = Section::Reply;
    int offset_ = 0;
    Prose reasoning_{.kind = AnswerPiece::Kind::Reasoning, .holdsTrailingSpace = true};
    Prose reply_{.kind = AnswerPiece::Kind::Reply};
    std::vector<AnswerPiece> pieces_;
};

}  // namespace kvscope
