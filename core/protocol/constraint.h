// What an answer must match: a JSON Schema or a regular expression.
#pragma once

#include <string>

namespace kvscope {

struct Constraint {
    enum class Kind { JsonSchema, Regex };

    Kind kind = Kind::JsonSchema;
    std::string text;    // UTF-8
    std::string source;  // names it in messages: a file, an option or a line of a batch
};

}  // namespace kvscope
