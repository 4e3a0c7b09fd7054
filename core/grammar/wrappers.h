// Finds a schema inside what an API wraps round it, such as OpenAI's "response_format" or a tool's definition.
#pragma once

#include "support/json.h"

#include <string>

namespace kvscope::grammar {

struct Unwrapped {
    const OrderedJson* schema = nullptr;  // lives as long as the document
    std::string pointer;
};

// A document that is no wrapper is its own schema.
Unwrapped unwrapSchema(const OrderedJson& document);

}  // namespace kvscope::grammar
