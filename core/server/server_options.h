// What the owner of a server chooses, and the spelling of the addresses, hosts and origins in it.
#pragma once

#include "chat/request_body.h"
#include "server/server_limits.h"

namespace kvscope {

struct ServerOptions {
    std::string host = "127.0.0.1";  // an IP address, or "localhost"
    int port = 8765;                 // 0 picks a free one
    std::string apiKey;              // needed on any address but loopback
    std::vector<std::string> allowedHosts;
    std::vector<std::string> allowedOrigins;
    AnswerOptions answerDefaults;
    PromptDefaults promptDefaults;
    bool isInspected = false;  // the updates carry each request's prompts, layouts, step records and answers
    ServerLimits limits;
};

// Throws the Error that Server would throw for these options, without listening.
void validate(const ServerOptions& options);

// The IP address that `host` stands for, without brackets.
std::string listeningAddressOf(const ServerOptions& options);

// "http://127.0.0.1:8765", "http://[::1]:8765"
std::string urlOf(std::string_view address, int port);

struct HostAndPort {
    std::string name;  // in lower case; an IPv6 address has no brackets
    std::optional<std::uint16_t> port;
};

// Reads the value of a Host header. Returns nothing if it is malformed.
std::optional<HostAndPort> parseHost(std::string_view text);

// The origin as a browser sends it: in lower case, and with neither a final slash nor its scheme's default port.
std::string canonicalOrigin(std::string_view origin);

}  // namespace kvscope
