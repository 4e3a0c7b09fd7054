// Where an answer's reasoning lies in its text.
#pragma once

#include "plain_text.h"

#include <algorithm>
#include <string_view>

namespace kvscope {

// The place of a thinking block, as byte offsets into the answer's text.
struct Thought {
    // Both are without the white space that sets them off from the tags.
    std::string_view reasoningIn(std::string_view text) const { return trimmed(text.substr(begin, end - begin)); }
    std::string_view replyIn(std::string_view text) const {
        return text.substr(std::min(text.find_first_not_of(" \t\r\n", reply), text.size()));
    }

    bool operator==(const Thought&) const = default;

    int begin = 0;  // `begin` and `end` enclose the text between the tags
    int end = 0;
    int reply = 0;  // where the text after the closing tag starts
    bool isClosed = false;
};

}  // namespace kvscope
