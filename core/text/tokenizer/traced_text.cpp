#include "text/tokenizer/traced_text.h"

#include "utf8.h"

namespace kvscope {

TracedText::TracedText(std::string_view text, std::span<const ByteRange> messageRanges)
    : text_(text), origins_(text.size()) {
    const std::size_t firstCharacterEnd = text.empty() ? 0 : nextCharacter(text, 0);
    for (std::size_t offset = 0; offset < firstCharacterEnd; ++offset) {
        origins_[offset].firstCharacter = true;
    }
    for (const ByteRange& range : messageRanges) {
        for (std::size_t offset = range.begin; offset < std::min(range.end, text.size()); ++offset) {
            origins_[offset].inMessage = true;
        }
    }
}

void TracedText::append(TracedView part) {
    text_ += part.text;
    origins_.insert(origins_.end(), part.origins.begin(), part.origins.end());
}

void TracedText::append(std::string_view text, ByteOrigin origin) {
    text_ += text;
    origins_.insert(origins_.end(), text.size(), origin);
}

}  // namespace kvscope
