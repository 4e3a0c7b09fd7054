#include "text/tokenizer/text_stream.h"

#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

// Where the bytes start that may yet become a character.
std::size_t startOfUnfinishedCharacter(std::string_view bytes) {
    for (std::size_t offset = 0; offset < bytes.size();) {
        const auto [state, length] = firstSequence(bytes.substr(offset));
        if (state == Utf8Sequence::State::CutShort) {
            return offset;
        }
        offset += length;
    }
    return bytes.size();
}

// Where the longest end of `text` starts that `stop` begins with.
std::size_t startOfPartialMatch(std::string_view text, std::string_view stop) {
    std::size_t offset = text.size() - std::min(text.size(), stop.size());
    while (!stop.starts_with(text.substr(offset))) {
        ++offset;
    }
    return offset;
}

}  // namespace

TextStream::TextStream(std::vector<std::string> stopStrings) : stopStrings_(std::move(stopStrings)) {
    std::erase(stopStrings_, "");
    for (const std::string& stop : stopStrings_) {
        requireUtf8(stop, "A stop string");
    }
}

std::string TextStream::push(std::string_view bytes) {
    if (sawStopString()) {
        return {};
    }
    heldBytes_ += bytes;
    const std::size_t finishedBytes = startOfUnfinishedCharacter(heldBytes_);
    const std::string text = repairUtf8(std::string_view(heldBytes_).substr(0, finishedBytes));
    heldText_ += text;
    pushedBytes_ += text.size();
    heldBytes_.erase(0, finishedBytes);
    isHidden_.resize(heldText_.size(), false);
    return releaseUpToStop();
}

std::string TextStream::pushHidden(std::string_view name) {
    const auto holdsName = [&](const std::string& stop) { return stop.find(name) != std::string::npos; };
    if (sawStopString() || std::ranges::none_of(stopStrings_, holdsName)) {
        return {};
    }
    heldText_ += name;
    isHidden_.resize(heldText_.size(), true);
    return releaseUpToStop();
}

std::string TextStream::releaseUpToStop() {
    std::size_t match = std::string::npos;
    std::size_t partialMatch = heldText_.size();
    for (const std::string& stop : stopStrings_) {
        if (const std::size_t found = heldText_.find(stop); found < match) {
            match = found;
            stopString_ = stop;
        }
        partialMatch = std::min(partialMatch, startOfPartialMatch(heldText_, stop));
    }
    std::string released = release(sawStopString() ? match : partialMatch);
    if (sawStopString()) {
        release(heldText_.size());
    }
    return released;
}

std::string TextStream::release(std::size_t count) {
    std::string released;
    for (std::size_t index = 0; index < count; ++index) {
        released.append(isHidden_[index] ? 0 : 1, heldText_[index]);
    }
    heldText_.erase(0, count);
    isHidden_.erase(isHidden_.begin(), isHidden_.begin() + static_cast<std::ptrdiff_t>(count));
    return released;
}

std::string TextStream::finish() {
    heldBytes_.clear();
    return release(heldText_.size());
}

}  // namespace kvscope
