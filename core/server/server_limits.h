// How much the server takes from its clients, and how long it waits for them. docs/server.md states these values.
#pragma once

#include <chrono>
#include <cstddef>

namespace kvscope {

struct ServerLimits {
    std::size_t headBytes = 32 << 10;  // the request line and the headers
    std::size_t bodyBytes = 16 << 20;
    std::size_t allBodyBytes = 128 << 20;  // of the requests that are arriving or under way
    std::size_t unsentBytes = 4 << 20;     // of a stream whose reader has fallen behind
    std::size_t connections = 512;
    std::size_t requests = 256;  // queued or running
    int answers = 1024;          // of those requests together

    std::chrono::milliseconds idleTime{75'000};       // between a connection's requests
    std::chrono::milliseconds sendTime{60'000};       // from a request's first byte to its last
    std::chrono::milliseconds stallTime{30'000};      // while a client reads nothing of what waits for it
    std::chrono::milliseconds heartbeatTime{10'000};  // of silence in a stream, after which it gets a comment
};

}  // namespace kvscope
