#include "server/server_options.h"

#include "error.h"
#include "plain_text.h"
#include "server/http_listener.h"

namespace kvscope {
namespace {

void validateAllowedOrigin(const std::string& text, bool hasKey) {
    const std::string origin = canonicalOrigin(text);
    if (origin == "*" || origin == "null") {  // any page can give itself the origin null, with a sandboxed frame
        if (!hasKey) {
            throw Error("Allowing the origin {} lets every web page use the server, so it needs an API key.", origin);
        }
        return;
    }
    const std::size_t schemeEnd = origin.find("://");
    if (schemeEnd == std::string::npos || schemeEnd == 0 || !parseHost(origin.substr(schemeEnd + 3))) {
        throw Error("\"{}\" is not an origin. Give a scheme, a host and any port, such as http://localhost:3000.",
                    text);
    }
}

}  // namespace

void validate(const ServerOptions& options) {
    const AddressKind kind = kindOfAddress(listeningAddressOf(options));
    if (kind == AddressKind::NotAnAddress) {
        throw Error("The server cannot listen on \"{}\". Give an IP address, such as 127.0.0.1, or 0.0.0.0 with an API "
                    "key.",
                    options.host);
    }
    if (kind != AddressKind::Loopback && options.apiKey.empty()) {
        throw Error("Other machines can reach {}, so the server needs an API key there. Give one with --api-key or "
                    "KVSCOPE_API_KEY, or listen on 127.0.0.1.",
                    options.host);
    }
    if (options.port < 0 || options.port > 65535) {
        throw Error("The port cannot be {}. Give one from 1 to 65535, or 0 for any free one.", options.port);
    }
    if (trimmed(options.apiKey) != options.apiKey ||
        !std::ranges::all_of(options.apiKey, [](char byte) { return byte >= ' ' && byte <= '~'; })) {
        throw Error("The API key must be printable ASCII with no space at either end, since it is sent in a header.");
    }
    for (const std::string& host : options.allowedHosts) {
        if (!parseHost(host)) {
            throw Error("\"{}\" is not a host. Give the name in the clients' URL, such as workstation.local.", host);
        }
    }
    for (const std::string& origin : options.allowedOrigins) {
        validateAllowedOrigin(origin, !options.apiKey.empty());
    }
    validate(options.answerDefaults);
}

std::string listeningAddressOf(const ServerOptions& options) {
    return lowerCased(options.host) == "localhost" ? "127.0.0.1" : std::string(trimmed(options.host, "[]"));
}

std::string urlOf(std::string_view address, int port) {
    return address.find(':') == std::string_view::npos ? fmt::format("http://{}:{}", address, port)
                                                       : fmt::format("http://[{}]:{}", address, port);
}

std::optional<HostAndPort> parseHost(std::string_view text) {
    const std::size_t bracket = text.starts_with('[') ? text.find(']') : std::string_view::npos;
    const bool isIpv6 = bracket != std::string_view::npos;
    HostAndPort host{lowerCased(isIpv6 ? text.substr(1, bracket - 1) : text.substr(0, text.find(':')))};
    const char* characters = isIpv6 ? "0123456789abcdef:." : "0123456789abcdefghijklmnopqrstuvwxyz-_.";
    if (host.name.empty() || host.name.find_first_not_of(characters) != std::string::npos) {
        return std::nullopt;
    }
    const std::string_view rest = text.substr(host.name.size() + (isIpv6 ? 2 : 0));
    host.port = rest.starts_with(':') ? numberIn<std::uint16_t>(rest.substr(1)) : std::nullopt;
    return rest.empty() || host.port ? std::optional(host) : std::nullopt;
}

std::string canonicalOrigin(std::string_view origin) {
    std::string text = lowerCased(origin.substr(0, origin.size() - (origin.ends_with('/') ? 1 : 0)));
    if ((text.starts_with("http://") && text.ends_with(":80")) ||
        (text.starts_with("https://") && text.ends_with(":443"))) {
        text.resize(text.rfind(':'));
    }
    return text;
}

}  // namespace kvscope
