// How to reach an OpenAI-compatible server that runs the model in place of our engine.
#pragma once

#include <string>

namespace kvscope {

struct RemoteOptions {
    std::string url;              // empty for our own engine; it may hold a password, so it is never shown
    std::string apiKey;           // if it is empty, KVSCOPE_REMOTE_KEY is used
    double timeoutSeconds = 300;  // how long the server may stay silent
};

}  // namespace kvscope
