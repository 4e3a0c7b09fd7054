// Single HTTP requests over libcurl that can be cancelled at any moment and that notice a silent server.
#pragma once

#include "error.h"

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kvscope::net {

// A request that failed in transit. The message is a clause ("the connection was cut") for the caller to complete.
class NetworkError : public Error {
public:
    enum class Cause {
        Unreachable,  // an immediate retry will not help
        Interrupted,  // a retry may help
        Stalled,
    };

    NetworkError(Cause why, std::string_view clause) : Error("{}", clause), cause(why) {}

    Cause cause;
};

struct Url {
    std::string text;
    std::string origin;  // scheme, host and port: safe to show, unlike a password or a signed query
    std::string path;
    std::string password;  // with its percent-encoding undone
    bool hasUser = false;
    bool isLoopback = false;

    // `reference` may be relative to `base`. Empty unless the result is an http or https URL.
    static std::optional<Url> parse(const std::string& reference, const std::string& base = {});
};

struct HttpResponse {
    int status = 0;
    std::string origin;                          // of the server that responded
    std::map<std::string, std::string> headers;  // names in lower case

    // Returns an empty string if there is no such header.
    std::string header(const std::string& name) const;
    std::optional<std::uint64_t> numberHeader(const std::string& name) const;

    // Returns how long the server asks clients to wait, in its RateLimit or Retry-After header.
    std::optional<std::chrono::seconds> requestedPause() const;
};

struct HttpRequest {
    Url url;
    bool head = false;
    std::vector<std::string> headers;
    std::function<bool(const HttpResponse&)> wantsBody;  // called once the headers are in
    std::function<bool(std::string_view)> onBody;        // returns false to end the request early
    std::optional<std::string> body;                     // if it is set, the request is a POST
};

struct HttpSettings {
    std::chrono::milliseconds firstByteTimeout{};  // of the body
    std::chrono::milliseconds stallTimeout{};
    std::string timeoutName;  // of the flag or variable that sets the timeouts
    std::string reachAdvice;  // a clause on what to check if the server cannot be reached
    bool usesProxy = true;    // as the environment's variables say
};

// Keeps connections open between requests. It follows no redirects, so the caller decides which hosts get the token.
class HttpClient {
public:
    // `onTick` is called about twenty times a second during a request, and may throw to end it.
    HttpClient(HttpSettings settings, std::function<void()> onTick);

    // Throws a NetworkError, or whatever a callback throws.
    HttpResponse send(const HttpRequest& request);

private:
    HttpSettings settings_;
    std::function<void()> onTick_;
    std::shared_ptr<void> connections_;  // libcurl's multi handle
};

}  // namespace kvscope::net
