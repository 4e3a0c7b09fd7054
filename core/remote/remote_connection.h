// Requests to one remote server: its address and key, the limits on its replies, and what is said when it fails.
#pragma once

#include "protocol/remote_options.h"
#include "support/http_client.h"
#include "support/json.h"

#include <stop_token>

namespace kvscope {

// The server replied with an HTTP status other than 200.
class RemoteRefusal : public Error {
public:
    RemoteRefusal(ErrorKind kind, int httpStatus, bool namesLogprobs, bool namesStreamOptions,
                  const std::string& message)
        : Error(kind, "{}", message), status(httpStatus), isAboutLogprobs(namesLogprobs),
          isAboutStreamOptions(namesStreamOptions) {}

    bool lacksRoute() const { return status == 404 || status == 405 || status == 501; }

    int status;
    bool isAboutLogprobs;
    bool isAboutStreamOptions;
};

// A route is a path below the server's root, such as "/v1/models". Each request has a connection of its own, so any
// thread may call these functions. They throw Cancelled, or an Error whose message holds no key and no password.
class RemoteConnection {
public:
    explicit RemoteConnection(const RemoteOptions& options);

    // "http://127.0.0.1:8000": the root, without a user's name and password.
    const std::string& address() const { return address_; }

    std::string getText(std::string_view route, const std::stop_token& stop) const;
    Json get(std::string_view route, const std::stop_token& stop) const;
    Json post(std::string_view route, const OrderedJson& body, const std::stop_token& stop) const;

    // Passes on the JSON of each server-sent event, up to [DONE]. A reply that is not streamed counts as one event.
    // Returns whether the server marked the end, as [DONE] and a whole reply do.
    bool stream(std::string_view route, const OrderedJson& body, const std::function<void(const Json&)>& onEvent,
                const std::stop_token& stop) const;

    // Makes the server's own words fit for a message: one short line, without the secrets that it may repeat.
    std::string quoted(std::string text) const;

    // `what` is a clause about the reply, such as "is not JSON".
    [[noreturn]] void refuseReply(std::string_view route, std::string_view what) const;

private:
    // Returns the reply's body, unless that is a stream of events. Those go to `onEventBytes`, until it returns false.
    std::optional<std::string> send(std::string_view route, const OrderedJson* body,
                                    const std::function<bool(std::string_view)>& onEventBytes,
                                    const std::stop_token& stop) const;
    Json parse(std::string_view route, std::string_view text) const;
    [[noreturn]] void throwRefusal(std::string_view route, int status, const std::string& body) const;

    net::Url root_;
    std::string address_;
    std::string apiKey_;
    std::chrono::milliseconds timeout_;
};

}  // namespace kvscope
