// Single HTTP requests over libcurl that can be cancelled at any moment and that notice a silent server.
#pragma once

#include "error.h"
#include "hub/settings.h"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kvscope::hub {

// A request that failed on the way. The message is a clause ("the connection was cut") for the caller to complete.
class NetworkError : public Error {
public:
    enum class Cause {
        Unreachable,  // asking again at once will not help
        Interrupted,  // it may
        Stalled,
    };

    NetworkError(Cause why, std::string_view clause) : Error("{}", clause), cause(why) {}

    Cause cause;
};

struct Url {
    std::string text;
    std::string origin;  // scheme, host and port: safe to show, unlike a password or a signed query

    // `reference` may be relative to `base`. Empty unless the result is an http or https URL.
    static std::optional<Url> parse(const std::string& reference, const std::string& base = {});
};

struct HttpResponse {
    int status = 0;
    std::string origin;                          // of the server that gave it
    std::map<std::string, std::string> headers;  // names in lower case

    // Empty when there is no such header.
    std::string header(const std::string& name) const;
    std::optional<std::uint64_t> numberHeader(const std::string& name) const;

    // How long the server asks to be left alone, in its RateLimit or Retry-After header.
    std::optional<std::chrono::seconds> requestedPause() const;
};

struct HttpRequest {
    Url url;
    bool head = false;
    std::vector<std::string> headers;
    std::function<bool(const HttpResponse&)> wantsBody;  // called once the headers are in
    std::function<bool(std::string_view)> onBody;        // false to end the request there
};

// Keeps connections open between requests. It follows no redirect: who gets the token is the caller's decision.
class HttpClient {
public:
    // `onTick` is called about twenty times a second during a request, and may throw to end it.
    HttpClient(const Settings& settings, std::function<void()> onTick);

    // Throws a NetworkError, or whatever a callback throws.
    HttpResponse send(const HttpRequest& request);

private:
    const Settings& settings_;
    std::function<void()> onTick_;
    std::shared_ptr<void> connections_;  // libcurl's multi handle
};

}  // namespace kvscope::hub
