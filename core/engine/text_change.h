// Describes the first difference between two texts: a short diff, and the kind of text that changed.
#pragma once

#include "protocol/cache_miss.h"

#include <cstdint>
#include <string_view>

namespace kvscope {

// `compareTexts` needs no more than this many bytes on either side of the difference.
inline constexpr std::size_t comparedBytes = 512;

struct TextChange {
    CacheMiss::Change kind = CacheMiss::Change::Other;
    std::optional<PromptDiff> diff;  // unset if the texts are equal; the caller fills in `earlierRequest`
};

// The texts start alike. They may be cut within a character, or hold other bytes that are not UTF-8.
TextChange compareTexts(std::string_view earlierBytes, std::string_view laterBytes);

// A hash of a text's words and punctuation that depends neither on their order nor on the white space between them.
std::uint64_t unorderedHashOf(std::string_view text);

}  // namespace kvscope
