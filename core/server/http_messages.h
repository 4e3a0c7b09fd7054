// A request's head and a reply, as the plain values that pass between the sockets and the rest of the server.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace kvscope {

struct RequestHead {
    // `name` is in lower case.
    std::optional<std::string> header(const std::string& name) const {
        const auto found = headers.find(name);
        return found != headers.end() ? std::optional(found->second) : std::nullopt;
    }

    std::string method;
    std::string path;                            // percent-decoded, and without the query
    std::map<std::string, std::string> headers;  // by lower-case name; a repeated header's values are joined by commas
    bool hasBody = false;
};

using ReplyHeaders = std::vector<std::pair<std::string, std::string>>;

struct ServerReply {
    int status = 200;
    ReplyHeaders headers;  // the listener adds those that frame the body
    std::string contentType = "application/json";
    std::string body;
    bool isStream = false;  // `body` is only the start of a stream of server-sent events
};

// Why the listener stopped reading a request.
enum class ReadProblem { Malformed, HeadTooLarge, BodyTooLarge, TooManyBodyBytes, TooManyConnections, TooSlow };

}  // namespace kvscope
