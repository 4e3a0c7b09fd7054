#include "chat/answer_splitter.h"

#include "plain_text.h"

#include <algorithm>

namespace kvscope {

void AnswerSplitter::push(std::string_view text) {
    while (!text.empty()) {
        for (; !marks_.empty() && marks_.front().first <= offset_; marks_.pop_front()) {
            section_ = marks_.front().second;
            reasoning_.followsMarker = reply_.followsMarker = true;
        }
        const std::string_view run = marks_.empty() ? text : text.substr(0, marks_.front().first - offset_);
        if (section_ != Section::Marker) {
            write(section_ == Section::Reasoning ? reasoning_ : reply_, run);
        }
        offset_ += static_cast<int>(run.size());
        text.remove_prefix(run.size());
    }
}

void AnswerSplitter::finish() {
    if (!reply_.followsMarker) {
        add({reply_.kind, std::exchange(reply_.space, {})});
    }
}

// White space after a marker is dropped, and a blank line joins the texts that the marker parts.
void AnswerSplitter::write(Prose& prose, std::string_view text) {
    if (const std::string_view words = trimmed(text); words.empty()) {
        prose.space += text;
    } else {
        const std::size_t begin = words.data() - text.data();
        prose.space += text.substr(0, begin);
        if (prose.followsMarker) {
            prose.space = prose.hasText ? "\n\n" : "";
        }
        add({prose.kind, prose.space.append(words)});
        prose.space = text.substr(begin + words.size());
        prose.followsMarker = false;
        prose.hasText = true;
    }
    if (prose.hasText && !prose.followsMarker && !prose.holdsTrailingSpace) {
        add({prose.kind, std::exchange(prose.space, {})});
    }
}

void AnswerSplitter::add(AnswerPiece piece) {
    if (piece.text.empty()) {
        return;
    }
    if (!pieces_.empty() && pieces_.back().kind == piece.kind && piece.kind != AnswerPiece::Kind::CallStart) {
        pieces_.back().text += piece.text;
    } else {
        pieces_.push_back(std::move(piece));
    }
}

}  // namespace kvscope
