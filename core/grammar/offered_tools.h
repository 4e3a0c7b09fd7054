// The tools that an answer may call, and the format in which its model calls them.
#pragma once

#include "text/tokenizer/call_format.h"

#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

struct Tool {
    std::string name;
    std::string schema;  // of its arguments, as JSON
};

struct OfferedTools {
    // The name as a call has it: in JSON it may need escapes.
    std::string spelledName(const Tool& tool) const;

    CallFormat format;
    std::vector<Tool> tools;
    bool allowsSeveral = true;
};

// Reads the template variable `tools`, whose items may be wrapped as OpenAI's are. One without a name is left out.
std::vector<Tool> readTools(std::string_view list);

}  // namespace kvscope
