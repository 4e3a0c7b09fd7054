#include "server/admission.h"

#include "plain_text.h"
#include "server/http_listener.h"
#include "units.h"

#include <nettle/memops.h>
#include <nettle/sha2.h>

#include <array>

namespace kvscope {
namespace {

bool isRouteFor(const Route& route, std::string_view path) {
    return route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path;
}

std::string_view methodOf(const RequestHead& head) {
    return head.method == "HEAD" ? std::string_view("GET") : head.method;
}

// Empty if there is no such path.
std::vector<std::string_view> methodsOfPath(std::string_view path) {
    std::vector<std::string_view> methods;
    if (path == healthPath || path == metricsPath) {
        methods.emplace_back("GET");
    }
    for (const Route& route : routes()) {
        if (isRouteFor(route, path)) {
            methods.push_back(route.method);
        }
    }
    return methods;
}

std::string allowedMethodsOf(std::string_view path) {
    std::string list;
    for (const std::string_view method : methodsOfPath(path)) {
        list.append(method == "GET" ? "GET, HEAD" : method).append(", ");
    }
    return list + "OPTIONS";
}

Dialect dialectOfPath(const RequestHead& head) {
    for (const Route& route : routes()) {
        if (isRouteFor(route, head.path)) {
            return route.dialect;
        }
    }
    const bool isAnthropic = head.header("anthropic-version") || head.path.starts_with("/v1/messages");
    return isAnthropic ? Dialect::Anthropic : Dialect::OpenAi;
}

// Compares digests, so that the time tells neither the key's length nor how much of it was right.
bool isSameKey(std::string_view given, std::string_view key) {
    const auto digestOf = [](std::string_view text) {
        sha256_ctx context{};
        sha256_init(&context);
        sha256_update(&context, text.size(), reinterpret_cast<const std::uint8_t*>(text.data()));
        std::array<std::uint8_t, SHA256_DIGEST_SIZE> digest{};
        sha256_digest(&context, digest.size(), digest.data());
        return digest;
    };
    return memeql_sec(digestOf(given).data(), digestOf(key).data(), SHA256_DIGEST_SIZE) != 0;
}

// A web page can send any other type, or none, without asking the server first.
std::optional<HttpError> checkContent(const RequestHead& head) {
    const std::string type = splitAt(';', head.header("content-type").value_or("")).front();
    if (lowerCased(trimmed(type)) != "application/json") {
        return HttpError{415, "unsupported_media_type", "Send the body as JSON, with Content-Type: application/json."};
    }
    if (lowerCased(head.header("content-encoding").value_or("identity")) != "identity") {
        return HttpError{415, "unsupported_media_type", "Send the body uncompressed, with no Content-Encoding."};
    }
    return std::nullopt;
}

}  // namespace

const Route* routeOf(const RequestHead& head) {
    for (const Route& route : routes()) {
        if (route.method == methodOf(head) && isRouteFor(route, head.path)) {
            return &route;
        }
    }
    return nullptr;
}

Admission::Admission(const ServerOptions& options, int port)
    : options_(options), isOnLoopback_(kindOfAddress(listeningAddressOf(options)) == AddressKind::Loopback) {
    for (const std::string& host : {listeningAddressOf(options), std::string("localhost")}) {
        origins_.push_back(canonicalOrigin(urlOf(host, port)));
    }
    for (const std::string& origin : options.allowedOrigins) {
        origins_.push_back(canonicalOrigin(origin));
    }
}

// A page can reach us as its own origin only through a name that its author's DNS points here. An IP address cannot be
// pointed elsewhere, so any of them may be ours when we face the network. The port does not matter, and a tunnel or a
// container often changes it.
bool Admission::acceptsHost(std::string_view host) const {
    const std::optional<HostAndPort> given = parseHost(host);
    if (!given) {
        return false;
    }
    const AddressKind kind = kindOfAddress(given->name);
    if (given->name == "localhost" || kind == AddressKind::Loopback || (kind == AddressKind::Other && !isOnLoopback_)) {
        return true;
    }
    return std::ranges::any_of(options_.allowedHosts, [&given](const std::string& text) {
        const std::optional<HostAndPort> allowed = parseHost(text);
        return allowed && allowed->name == given->name && (!allowed->port || allowed->port == given->port);
    });
}

bool Admission::acceptsOrigin(std::string_view origin) const {
    return std::ranges::count(origins_, canonicalOrigin(origin)) > 0 || std::ranges::count(origins_, "*") > 0;
}

// Some clients fill one of the two headers with a placeholder, so either may hold the key.
bool Admission::hasKey(const RequestHead& head) const {
    constexpr std::string_view scheme = "bearer ";
    const std::string authorization = head.header("authorization").value_or("");
    return (lowerCased(authorization).starts_with(scheme) &&
            isSameKey(trimmed(std::string_view(authorization).substr(scheme.size())), options_.apiKey)) ||
           isSameKey(head.header("x-api-key").value_or(""), options_.apiKey);
}

std::optional<HttpError> Admission::check(const RequestHead& head) const {
    if (const auto host = head.header("host"); host && !acceptsHost(*host)) {
        return HttpError{403, "forbidden_host",
                         "The Host header names another server. To use that name for this one, give it to "
                         "--allow-host."};
    }
    if (const auto origin = head.header("origin"); origin && !acceptsOrigin(*origin)) {
        return HttpError{403, "forbidden_origin",
                         "Web pages of this Origin may not use the server. To let them, give it to --allow-origin."};
    }
    const bool isPreflight = head.method == "OPTIONS";  // browsers send it without the key
    const bool isOpen = isPreflight || (head.path == healthPath && !head.hasBody);
    if (!isOpen && !options_.apiKey.empty() && !hasKey(head)) {
        return HttpError{
            401, "invalid_api_key",
            "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."};
    }
    const std::vector<std::string_view> methods = methodsOfPath(head.path);
    if (methods.empty()) {
        return HttpError{404, "not_found",
                         "There is no such route. OpenAI's clients need a base URL that ends in /v1, and Anthropic's "
                         "one that does not."};
    }
    if (isPreflight) {
        return head.hasBody ? std::optional(errorOf(ReadProblem::Malformed)) : std::nullopt;
    }
    if (std::ranges::count(methods, methodOf(head)) == 0) {
        return HttpError{405, "method_not_allowed", fmt::format("This route takes {}.", allowedMethodsOf(head.path))};
    }
    return head.method == "POST" ? checkContent(head) : std::nullopt;
}

HttpError Admission::errorOf(ReadProblem problem) const {
    const ServerLimits& limits = options_.limits;
    switch (problem) {
    case ReadProblem::HeadTooLarge:
        return {431, "headers_too_large",
                fmt::format("The headers are larger than {}.", formatBytes(limits.headBytes))};
    case ReadProblem::BodyTooLarge:
        return {413, "request_too_large", fmt::format("The body is larger than {}.", formatBytes(limits.bodyBytes))};
    case ReadProblem::TooManyBodyBytes:
        return {429, "server_busy",
                fmt::format("The requests under way hold {} of bodies. Try again when some have ended.",
                            formatBytes(limits.allBodyBytes))};
    case ReadProblem::TooManyConnections:
        return {429, "server_busy",
                fmt::format("The server has {} connections. Try again when some have closed.", limits.connections)};
    case ReadProblem::TooSlow:
        return {408, "request_timeout",
                fmt::format("The request did not arrive within {} s.",
                            std::chrono::duration<double>(limits.sendTime).count())};
    default: return {400, "bad_http", "The request is not valid HTTP/1.1. This server speaks neither TLS nor HTTP/2."};
    }
}

ReplyHeaders Admission::headersFor(const RequestHead& head) const {
    ReplyHeaders headers{{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}};
    if (const auto origin = head.header("origin"); origin && acceptsOrigin(*origin)) {
        headers.emplace_back("Access-Control-Allow-Origin", *origin);
        headers.emplace_back("Access-Control-Expose-Headers", "Retry-After");
        headers.emplace_back("Vary", "Origin");
    }
    return headers;
}

ServerReply Admission::preflight(const RequestHead& head) const {
    ServerReply reply{.headers = headersFor(head), .contentType = ""};
    reply.headers.emplace_back("Allow", allowedMethodsOf(head.path));
    if (head.header("origin")) {
        reply.headers.emplace_back("Access-Control-Allow-Methods", allowedMethodsOf(head.path));
        reply.headers.emplace_back(
            "Access-Control-Allow-Headers",
            head.header("access-control-request-headers").value_or("authorization, content-type, x-api-key"));
        reply.headers.emplace_back("Access-Control-Allow-Private-Network", "true");
        reply.headers.emplace_back("Access-Control-Max-Age", "600");
    }
    return reply;
}

ServerReply Admission::refusal(const RequestHead& head, const HttpError& error) const {
    ServerReply reply = errorReply(dialectOfPath(head), error, headersFor(head));
    if (error.status == 405) {
        reply.headers.emplace_back("Allow", allowedMethodsOf(head.path));
    }
    return reply;
}

ServerReply errorReply(Dialect dialect, const HttpError& error, ReplyHeaders headers) {
    if (error.status == 401) {
        headers.emplace_back("WWW-Authenticate", "Bearer");
    } else if (error.status == 429 || error.status == 503) {
        headers.emplace_back("Retry-After", "1");
    }
    return {.status = error.status, .headers = std::move(headers), .body = errorBody(dialect, error)};
}

}  // namespace kvscope
