// Reads a request's tools and its choice among them, in the forms of OpenAI's and Anthropic's APIs.
#pragma once

#include "chat/request_fields.h"
#include "protocol/tool_call.h"

namespace kvscope {

struct RequestedTools {
    RequestField list;  // the tools for the template: an empty list if there are none, or null if they are hidden
    ToolChoice choice;
};

// Throws an Error for a choice that the request's tools cannot meet.
RequestedTools takeTools(RequestFields& fields);

}  // namespace kvscope
