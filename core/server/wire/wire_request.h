// What every format does to read a request: the body, the limits, and the keys that all of them share.
#pragma once

#include "chat/request_fields.h"
#include "server/exchange.h"

namespace kvscope {

// docs/api.md states these limits.
inline constexpr std::size_t mostWireMessages = 10'000;  // and the most parts in one message
inline constexpr std::size_t mostWireTools = 512;
inline constexpr std::size_t mostStopStrings = 64;
inline constexpr std::size_t mostStopStringBytes = 1024;
inline constexpr std::size_t mostConstraintBytes = 1 << 20;

// A request for answers, as its format has read it.
struct WireRequest {
    std::vector<Generate> commands;  // one for each prompt, all with the same count and options
    bool streams = false;
    std::vector<std::string> notes;  // for the client
    std::string id;
    std::string model;
};

// Throws an Error unless the body is a JSON object.
RequestFields parseWireBody(std::string_view body);

// Throws an Error that names the key if the request lacks it.
RequestField takeRequired(RequestFields& fields, const char* key);

// False if the request lacks the key.
bool takeSwitch(RequestFields& fields, const char* key);

// Takes OpenAI's `n`.
int takeAnswerCount(RequestFields& fields);

// Takes `stream_options`, and returns whether a stream should end with the usage.
bool takeIncludeUsage(RequestFields& fields);

// Reads the keys that remain once a format has taken or translated its own. The result has one command.
WireRequest takeWireRequest(RequestFields& fields, const ExchangeContext& context);

// Checks the `messages` and `tools` of OpenAI's chat completions, and leaves them for takeWireRequest.
void checkChatInput(RequestFields& fields);

}  // namespace kvscope
