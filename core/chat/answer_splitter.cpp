#include "chat/answer_splitter.h"

#include "plain_text.h"

#include <algorithm>

namespace kvscope {

AnswerSplitter::AnswerSplitter(std::shared_ptr<const CallSetting> setting) {
    if (setting) {
        reader_.emplace(std::move(setting));
        reply_.holdsTrailingSpace = true;
    }
}

void AnswerSplitter::push(std::string_view text) {
    while (true) {
        for (; !marks_.empty() && marks_.front().first <= offset_; marks_.pop_front()) {
            enter(marks_.front().second);
        }
        if (text.empty()) {
            return;
        }
        const std::string_view run = marks_.empty() ? text : text.substr(0, marks_.front().first - offset_);
        offset_ += static_cast<int>(run.size());
        text.remove_prefix(run.size());
        if (section_ == Section::Reasoning) {
            write(reasoning_, run);
        } else if (section_ == Section::Reply) {
            unread_ += run;
            readReply(true);
        }
    }
}

void AnswerSplitter::finish() {
    readReply(false);
    if (!reply_.followsMarker) {
        add({reply_.kind, std::exchange(reply_.space, {})});
    }
}

std::optional<std::string> AnswerSplitter::takeNewBlock() {
    if (!isBlockNew_ || !reader_->isOpen()) {
        return std::nullopt;
    }
    // Where a call needs no marker, JSON is no call until it has named a tool. The grammar must take over before
    // the arguments' bracket, since one token may both open and close them.
    const CallRules& rules = *reader_->setting().offered.format.rules;
    if (rules.isWholeAnswer && !reader_->hasNamedTool()) {
        return std::nullopt;
    }
    isBlockNew_ = false;
    const std::string written = block_ + unread_;
    return written.substr(written.starts_with(rules.opening) ? rules.opening.size() : 0);
}

void AnswerSplitter::enter(Section section) {
    if (section != Section::Call) {
        readReply(false);
        section_ = section;
        reasoning_.followsMarker = reply_.followsMarker = true;
    } else if (reader_ && (!reader_->isOpen() || reader_->setting().offered.format.isMessage())) {
        // Inside a block, any other format's token is part of a string.
        readReply(false);
        if (mayOpenBlock()) {
            openBlock();
        }
    }
}

void AnswerSplitter::readReply(bool mayGrow) {
    while (reader_ && (reader_->isOpen() || findBlock(mayGrow))) {
        const std::size_t taken = reader_->read(unread_, offset_ - static_cast<int>(unread_.size()), mayGrow);
        block_.append(unread_, 0, isBlockNew_ || block_.empty() ? taken : 0);
        unread_.erase(0, taken);
        reply_.followsMarker = reply_.followsMarker || taken > 0;
        for (AnswerPiece& piece : reader_->takePieces()) {
            add(std::move(piece));
        }
        if (reader_->isOpen()) {
            return;
        }
        if (isBlockSpelled_ && block_.empty()) {
            passToReply(1);  // it was no block, and must not be found again
        }
    }
    if (!reader_) {
        passToReply(unread_.size());
    }
}

// Passes text on to the reply, up to where letters open a block or may yet do so. Returns whether they do.
bool AnswerSplitter::findBlock(bool mayGrow) {
    const CallFormat& format = reader_->setting().offered.format;
    const std::string_view opening = format.rules->isWholeAnswer ? "{" : format.rules->opening;
    const bool isSpelled = format.rules->isWholeAnswer || (!format.isMessage() && !format.tokenOf(opening));
    while (!unread_.empty()) {
        passToReply(isSpelled ? unread_.find(opening.front()) : unread_.size());
        if (unread_.starts_with(opening) && isSpelled && mayOpenBlock()) {
            openBlock();
            isBlockSpelled_ = true;
            return true;
        }
        if (mayGrow && opening.starts_with(unread_) && mayOpenBlock()) {
            break;
        }
        passToReply(1);
    }
    return false;
}

bool AnswerSplitter::mayOpenBlock() const {
    const CallSetting& setting = reader_->setting();
    return !reply_.hasText || !(setting.excludesReply || setting.offered.format.rules->isWholeAnswer);
}

void AnswerSplitter::openBlock() {
    reader_->open();
    block_.clear();
    isBlockNew_ = true;
    isBlockSpelled_ = false;
}

void AnswerSplitter::passToReply(std::size_t bytes) {
    write(reply_, std::string_view(unread_).substr(0, bytes));
    unread_.erase(0, bytes);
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
