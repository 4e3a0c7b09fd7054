// A message of a conversation, and what else a chat template is given.
#pragma once

#include "protocol/thought.h"

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace kvscope {

struct Message {
    std::string role;  // "system", "user", "assistant", "tool"
    std::string content;

    // The message's other fields (`tool_calls`, `name`, …) as a JSON object for the template, or empty. While `content`
    // is empty, the object's own `content` is used: null for a tool call, or JSON for a tool's result.
    std::string otherFields;

    // Set for an answer of the model's own that has reasoning in its `content`. A prompt gives that reasoning to the
    // template in the way that the template expects.
    std::optional<Thought> thought;

    bool operator==(const Message&) const = default;
};

// Variables by name, including `tools`. A value is read as JSON, as Python's True, False or None, or else as a string.
using TemplateVariables = std::map<std::string, std::string>;

struct TemplateOptions {
    std::filesystem::path file;  // --chat-template; empty for the model's own
    TemplateVariables variables;
};

}  // namespace kvscope
