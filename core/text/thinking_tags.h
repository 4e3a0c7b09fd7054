// The tags that models write round the reasoning with which an answer may begin.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace kvscope {

struct ThinkingTags {
    std::string_view opening;
    std::string_view closing;
};

inline constexpr std::array knownThinkingTags{ThinkingTags{"<think>", "</think>"}, ThinkingTags{"[THINK]", "[/THINK]"}};

// Granite 3.3 also writes tags round the reply that follows its reasoning, as its template asks it to.
inline constexpr ThinkingTags responseTags{"<response>", "</response>"};
inline constexpr std::string_view responseInvitation = "<response></response>";

inline bool isThinkingTag(std::string_view text) {
    return std::ranges::any_of(knownThinkingTags,
                               [&](const ThinkingTags& tags) { return text == tags.opening || text == tags.closing; });
}

}  // namespace kvscope
