// Requests to the hub or a mirror: who gets the token, which redirects are followed, and when to wait and ask again.
#pragma once

#include "hub/settings.h"
#include "support/http_client.h"

namespace kvscope::hub {

using net::HttpRequest;
using net::HttpResponse;
using net::NetworkError;
using net::Url;

enum HttpStatus {
    Ok = 200,
    PartialContent = 206,
    Unauthorized = 401,
    PaymentRequired = 402,
    Forbidden = 403,
    NotFound = 404,
    RequestTimeout = 408,
    RangeNotSatisfiable = 416,
    TooManyRequests = 429,
    FirstServerError = 500,
    NotImplemented = 501,
};

// Whether asking again may bring another answer.
bool mayPass(int status);

// The last response, with the hub's own account of the file, from wherever on the way it came.
struct HubResponse : HttpResponse {
    bool fromStorage = false;  // the hub has the file and granted it, and then named this server for the content
};

class HubConnection {
public:
    enum class TokenState {
        None,
        Withheld,  // HF_HUB_DISABLE_IMPLICIT_TOKEN is set
        Sent,
        Rejected,  // the hub does not take it for a valid one
    };

    // `onTick` is as for HttpClient, and is also called during a pause.
    HubConnection(const Settings& settings, const std::function<void()>& onTick);

    // `path` follows the endpoint. Throws a NetworkError, or whatever a callback throws.
    HubResponse send(const std::string& path, const HttpRequest& request);

    const std::string& origin() const { return endpoint_.origin; }
    TokenState tokenState() const { return tokenState_; }

    // The length of the pause that the server has asked for, while it lasts; else zero.
    std::chrono::seconds currentPause() const { return currentPause_; }

    // The reason that the server gives for a refusal, made safe to show. Empty if it gives none.
    std::string reasonIn(const HttpResponse& response) const;

private:
    HubResponse sendPatiently(const std::string& path, const HttpRequest& request, bool withToken);
    HubResponse followRedirects(const std::string& path, HttpRequest request, bool withToken);

    Url endpoint_;
    std::string token_;
    TokenState tokenState_;
    bool sendsToken_;
    std::chrono::seconds longestPause_;
    std::chrono::seconds currentPause_{0};
    std::function<void()> onTick_;
    net::HttpClient http_;
};

}  // namespace kvscope::hub
