// Which tools an answer may call, and the calls that it made.
#pragma once

#include <string>

namespace kvscope {

// The tools themselves are the prompt's template variable `tools`.
struct ToolChoice {
    bool isRequired = false;    // the answer must call a tool, after any reasoning
    std::string name;           // the only tool that may be called; empty for any of them
    bool allowsSeveral = true;  // whether one answer may make more than one call

    bool operator==(const ToolChoice&) const = default;
};

struct ToolCall {
    std::string id;  // nine letters and digits, which every template accepts
    std::string name;
    std::string arguments;  // a JSON object, whatever syntax the model wrote; it is cut short unless `isComplete`
    int begin = 0;          // the call's bytes in the answer's text, with its markers
    int end = 0;
    bool isComplete = false;

    bool operator==(const ToolCall&) const = default;
};

}  // namespace kvscope
