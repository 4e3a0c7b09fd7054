// One entry of a batch file: its request, and the ids that its result is to carry.
#pragma once

#include "support/json.h"
#include "text/line_reader.h"

#include <nlohmann/json.hpp>

namespace kvscope {

struct BatchLine {
    OrderedJson request;  // an object, for readRequestBody
    std::string ids;      // its `id` and `custom_id` exactly as written, each after a comma: ,"id":7
};

// Throws an Error that names the line.
BatchLine parseBatchLine(const TextLine& line);

// Adds BatchLine::ids to a line that holds a JSON object with at least one key.
std::string withBatchIds(std::string result, std::string_view ids);

}  // namespace kvscope
