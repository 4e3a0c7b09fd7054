// One turn of a conversation, and the files that hold a list of them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kvscope {

struct Message {
    std::string role;  // "system", "user", "assistant", "tool"
    std::string content;

    // A JSON object with the rest (`tool_calls`, `name`, …) for the template, or empty. It has a `content` of its own,
    // which counts while the text above is empty, for a tool call with a null one and for a result given as JSON.
    std::string otherFields;

    bool operator==(const Message&) const = default;
};

// Reads a JSON list of messages. Throws an Error that names the file and the message at fault.
std::vector<Message> readMessagesFile(const std::filesystem::path& path);

}  // namespace kvscope
