// A message of a conversation, and what else a chat template is given.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace kvscope {

struct Message {
    std::string role;  // "system", "user", "assistant", "tool"
    std::string content;

    // A JSON object with the rest (`tool_calls`, `name`, …) for the template, or empty. It has a `content` of its own,
    // which counts while the text above is empty, for a tool call with a null one and for a result given as JSON.
    std::string otherFields;

    bool operator==(const Message&) const = default;
};

// By name, with `tools` among them. A value is JSON if it parses, or Python's True, False or None, or else a string.
using TemplateVariables = std::map<std::string, std::string>;

struct TemplateOptions {
    std::filesystem::path file;  // --chat-template; empty for the model's own
    TemplateVariables variables;
};

}  // namespace kvscope
