// Decides from a request's head whether it may reach a route, and words the refusals. These checks keep web pages and
// strangers out: docs/server.md gives the reason for each.
#pragma once

#include "server/exchange.h"
#include "server/http_messages.h"
#include "server/server_options.h"

namespace kvscope {

inline constexpr std::string_view healthPath = "/health";
inline constexpr std::string_view metricsPath = "/metrics";

// Null if the request's method and path have no Exchange. HEAD counts as GET.
const Route* routeOf(const RequestHead& head);

class Admission {
public:
    // `port` is the one that the server has taken.
    Admission(const ServerOptions& options, int port);

    // A request that passes is for a route, for /health or /metrics, or is a preflight with the method OPTIONS.
    std::optional<HttpError> check(const RequestHead& head) const;

    HttpError errorOf(ReadProblem problem) const;

    // The headers that every reply to this request has. They let a page of an allowed origin read it.
    ReplyHeaders headersFor(const RequestHead& head) const;

    ServerReply preflight(const RequestHead& head) const;

    // In the dialect of the request's path.
    ServerReply refusal(const RequestHead& head, const HttpError& error) const;

private:
    bool acceptsHost(std::string_view host) const;
    bool acceptsOrigin(std::string_view origin) const;
    bool hasKey(const RequestHead& head) const;

    const ServerOptions& options_;
    bool isOnLoopback_;
    std::vector<std::string> origins_;  // the server's own and the allowed ones, as browsers write them
};

// `headers` are those of Admission::headersFor.
ServerReply errorReply(Dialect dialect, const HttpError& error, ReplyHeaders headers);

}  // namespace kvscope
