#include "hub/hub_connection.h"

#include "hub/access_token.h"
#include "log.h"

#include <thread>

namespace kvscope::hub {
namespace {

bool isRedirect(const HttpResponse& response) {
    return response.status / 100 == 3 && !response.header("location").empty();
}

bool deniesAccess(const HttpResponse& response) {
    return response.status == Unauthorized || response.status == Forbidden ||
           response.header("x-error-code") == "RepoNotFound";
}

net::HttpSettings httpSettingsOf(const Settings& settings) {
    return {.firstByteTimeout = settings.firstByteTimeout,
            .stallTimeout = settings.stallTimeout,
            .timeoutName = "HF_HUB_DOWNLOAD_TIMEOUT",
            .reachAdvice = "check the network, https_proxy and HF_ENDPOINT"};
}

Url parseEndpoint(const std::string& endpoint) {
    auto url = Url::parse(endpoint);
    if (!url) {
        throw Error("HF_ENDPOINT is no http or https address. Set it to one such as https://huggingface.co.");
    }
    url->text = endpoint;
    return *url;
}

}  // namespace

bool mayPass(int status) {
    return status == RequestTimeout || status == TooManyRequests || status >= FirstServerError;
}

HubConnection::HubConnection(const Settings& settings, const std::function<void()>& onTick)
    : endpoint_(parseEndpoint(settings.endpoint)), token_(settings.sendsToken ? readAccessToken().value : ""),
      tokenState_(!settings.sendsToken ? TokenState::Withheld
                  : token_.empty()     ? TokenState::None
                                       : TokenState::Sent),
      sendsToken_(!token_.empty()), longestPause_(settings.longestPause), onTick_(onTick),
      http_(httpSettingsOf(settings), onTick) {}

// The hub rejects an expired token even for public files, so a refused request is repeated without the token.
HubResponse HubConnection::send(const std::string& path, const HttpRequest& request) {
    HubResponse response = sendPatiently(path, request, sendsToken_);
    if (!sendsToken_ || !deniesAccess(response) || response.fromStorage || response.origin != endpoint_.origin) {
        return response;
    }
    HubResponse anonymous = sendPatiently(path, request, false);
    if (response.status != Unauthorized) {  // the token is valid, and may yet be needed for another file
        return deniesAccess(anonymous) && !anonymous.fromStorage ? response : anonymous;
    }
    tokenState_ = TokenState::Rejected;
    if (anonymous.status == Ok || anonymous.status == PartialContent) {
        logWarning(fmt::format("{} refuses the access token, so KVScope goes on without it.", endpoint_.origin));
        sendsToken_ = false;
    }
    return anonymous;
}

std::string HubConnection::reasonIn(const HttpResponse& response) const {
    constexpr std::size_t longestBytes = 300;
    std::string reason = response.header("x-error-message");
    if (!token_.empty() && reason.find(token_) != std::string::npos) {
        return "";
    }
    std::erase_if(reason, [](unsigned char character) { return character < ' ' || character > '~'; });
    return reason.substr(0, longestBytes);
}

HubResponse HubConnection::sendPatiently(const std::string& path, const HttpRequest& request, bool withToken) {
    using std::chrono::steady_clock;
    constexpr int mostPauses = 5;
    constexpr std::chrono::milliseconds pauseStep(50);
    for (int pauses = 0;; ++pauses) {
        HubResponse response = followRedirects(path, request, withToken);
        const auto pause = mayPass(response.status) ? response.requestedPause() : std::nullopt;
        if (!pause) {
            return response;
        }
        if (*pause > longestPause_ || pauses == mostPauses) {
            throw NetworkError(NetworkError::Cause::Unreachable,
                               fmt::format("{} answered with HTTP {}, and asks for a pause of {} s", response.origin,
                                           response.status, pause->count()));
        }
        logWarning(fmt::format("Waiting {} s, as {} asks.", pause->count(), response.origin));
        currentPause_ = *pause;
        for (const auto end = steady_clock::now() + *pause; steady_clock::now() < end;) {
            onTick_();
            std::this_thread::sleep_for(pauseStep);
        }
        currentPause_ = {};
    }
}

HubResponse HubConnection::followRedirects(const std::string& path, HttpRequest request, bool withToken) {
    constexpr int maxRedirects = 10;
    request.url = {fmt::format("{}/{}", endpoint_.text, path), endpoint_.origin};
    request.headers.emplace_back("Accept-Encoding: identity");
    const std::vector<std::string> publicHeaders = request.headers;
    if (withToken) {
        request.headers.push_back("Authorization: Bearer " + token_);
    }
    std::map<std::string, std::string> account;
    for (int redirects = 0; redirects <= maxRedirects; ++redirects) {
        HubResponse response{http_.send(request), account.contains("x-linked-etag")};
        for (const char* header : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
            account.insert(response.headers.extract(header));
        }
        if (!isRedirect(response)) {
            // A storage host's ETag can look like a hash of the file without being one.
            if (request.url.origin == endpoint_.origin) {
                account.emplace("x-linked-etag", response.header("etag"));
            }
            response.headers.merge(account);
            return response;
        }
        const auto next = Url::parse(response.header("location"), request.url.text);
        if (!next || (request.url.origin.starts_with("https:") && !next->origin.starts_with("https:"))) {
            throw NetworkError(
                NetworkError::Cause::Unreachable,
                fmt::format("{} redirects to an address that is not safe to follow", request.url.origin));
        }
        request.url = *next;
        if (request.url.origin != endpoint_.origin) {
            request.headers = publicHeaders;
        }
    }
    throw NetworkError(NetworkError::Cause::Unreachable,
                       fmt::format("{} redirects in a circle; check HF_ENDPOINT", endpoint_.origin));
}

}  // namespace kvscope::hub
