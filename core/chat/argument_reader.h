// Turns the arguments of a tool call into JSON as they arrive, whatever syntax the model writes them in.
#pragma once

#include "grammar/offered_tools.h"

#include <memory>
#include <string>
#include <string_view>

namespace kvscope {

class ArgumentReader {
public:
    virtual ~ArgumentReader() = default;

    // Reads from the start of `text`, appends to `json`, and returns how many bytes it took. The rest comes again with
    // the next text. The whole of the JSON does not depend on how the text was divided.
    virtual std::size_t read(std::string_view text, std::string& json) = 0;

    // Whether the arguments have ended, or the text has left their syntax.
    virtual bool hasEnded() const = 0;
};

// The reader starts at the bracket that opens the arguments, if the syntax has one.
std::unique_ptr<ArgumentReader> makeArgumentReader(ArgumentSyntax syntax, const Tool& tool);

}  // namespace kvscope
