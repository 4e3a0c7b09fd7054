#include "remote/remote_connection.h"

#include "plain_text.h"
#include "platform/system.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

constexpr std::size_t mostRemoteReplyBytes = 16 << 20;  // of one event, or of a reply that is not streamed
constexpr std::size_t mostQuotedBytes = 400;
constexpr std::chrono::milliseconds longestRemoteQuery = std::chrono::seconds(20);

// Splits a stream of server-sent events, which may be cut anywhere, into the data of each event.
class RemoteEventSplitter {
public:
    using Handler = std::function<void(const std::string&)>;

    explicit RemoteEventSplitter(Handler onData) : onData_(std::move(onData)) {}

    bool isDone() const { return isDone_; }
    std::size_t heldBytes() const { return line_.size() + data_.size(); }

    void push(std::string_view bytes) {
        for (std::size_t end = bytes.find('\n'); !isDone_ && end != std::string_view::npos; end = bytes.find('\n')) {
            line_ += bytes.substr(0, end);
            bytes.remove_prefix(end + 1);
            takeLine(trimmed(std::exchange(line_, {})));
        }
        line_ += bytes;
    }

    // The last event may lack its empty line. If it is not whole either, the stream was cut.
    void end() {
        if (isDone_) {
            return;
        }
        takeLine(trimmed(std::exchange(line_, {})));
        if (data_ == "[DONE]" || Json::accept(data_)) {
            takeLine("");
        }
    }

private:
    void takeLine(std::string_view line) {
        if (line.starts_with("data:")) {
            data_.append(data_.empty() ? "" : "\n").append(trimmed(line.substr(5)));
        } else if (line.starts_with("error:")) {  // as older versions of llama.cpp write it
            data_ = fmt::format("{{\"error\":{}}}", line.substr(6));
        } else if (line.empty() && data_ == "[DONE]") {
            isDone_ = true;
        } else if (line.empty() && !data_.empty()) {
            onData_(std::exchange(data_, {}));
        }
    }

    Handler onData_;
    std::string line_;
    std::string data_;
    bool isDone_ = false;
};

// People give the root, OpenAI's base URL, or a whole route. No message repeats `text`, which may hold a password.
net::Url remoteRootOf(std::string_view text) {
    std::string url(trimmed(text));
    if (url.find("://") == std::string::npos) {
        url.insert(0, "http://");
    }
    for (const std::string_view ending : {"/", "/chat/completions", "/completions", "/models", "/v1", "/"}) {
        url.resize(url.size() - (url.ends_with(ending) ? ending.size() : 0));
    }
    std::optional<net::Url> root = net::Url::parse(url);
    if (!root || url.find_first_of("?#") != std::string::npos || root->path.find('@') != std::string::npos) {
        throw Error("--remote needs an http or https address with no query, such as http://127.0.0.1:8000. In a "
                    "password, signs such as / and # must be percent-encoded.");
    }
    root->text = url;
    return *root;
}

// Servers put their message in one of several places.
std::string remoteErrorText(const Json& reply) {
    const Json& error = member(reply, "error");
    for (const Json* place : {&member(error, "message"), &error, &member(reply, "message"), &member(reply, "detail")}) {
        if (!place->is_null()) {
            return place->is_string() ? place->get<std::string>() : place->dump();
        }
    }
    return {};
}

}  // namespace

RemoteConnection::RemoteConnection(const RemoteOptions& options)
    : root_(remoteRootOf(options.url)), address_(root_.origin + (root_.path == "/" ? "" : root_.path)),
      apiKey_(
          trimmed(options.apiKey.empty() ? environmentVariable("KVSCOPE_REMOTE_KEY").value_or("") : options.apiKey)) {
    if (!(options.timeoutSeconds > 0 && options.timeoutSeconds <= 1e6)) {
        throw Error("--remote-timeout is {}, but must be above 0 and at most 1000000.", options.timeoutSeconds);
    }
    timeout_ = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(options.timeoutSeconds));
    if (std::ranges::any_of(apiKey_, [](unsigned char byte) { return byte < ' ' || byte > '~'; })) {
        throw Error("The key of --remote-key or KVSCOPE_REMOTE_KEY is not printable ASCII. Copy it again.");
    }
    if (!apiKey_.empty() && root_.hasUser) {
        throw Error("The address of --remote has a user's name, and --remote-key or KVSCOPE_REMOTE_KEY gives a key. A "
                    "request can carry only one of them.");
    }
}

std::string RemoteConnection::quoted(std::string text) const {
    constexpr std::size_t searchedBytes = 1 << 16;
    text.resize(std::min(text.size(), searchedBytes));
    for (const std::string& secret : {apiKey_, root_.password}) {
        for (std::size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != std::string::npos; at += 3) {
            text.replace(at, secret.size(), "***");
        }
    }
    std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
    return replaceInvalidUtf8(trimmed(text).substr(0, mostQuotedBytes), [](char) { return "?"; });
}

void RemoteConnection::refuseReply(std::string_view route, std::string_view what) const {
    throw Error("The reply of {}{} {}. Check that this is an OpenAI-compatible server.", address_, route, what);
}

void RemoteConnection::throwRefusal(std::string_view route, int status, const std::string& body) const {
    std::string reason;
    try {
        reason = remoteErrorText(parseJson(body, "The reply"));
    } catch (const Error&) {
        reason = body.find('<') == std::string::npos ? body : "";  // a page of HTML would say nothing in one line
    }
    std::string explanation = reason.empty() ? "." : fmt::format(": \"{}\".", quoted(reason));
    if (status == 401 || status == 403) {
        explanation = apiKey_.empty() && !root_.hasUser
                          ? ". Give the server's key in KVSCOPE_REMOTE_KEY or with --remote-key."
                          : ". It does not accept the key or the password.";
    } else if (status >= 300 && status < 400) {
        explanation = ", a redirect, which is not followed. Give --remote the server's own address.";
    } else if (status == 404 || status == 405) {
        explanation += " Check that this is an OpenAI-compatible server.";
    }
    const auto mentions = [lowered = lowerCased(reason)](std::string_view words) {
        return lowered.find(words) != std::string::npos;
    };
    const bool isBad = status == 400 || status == 422;
    const bool isTooLong = isBad && (mentions("context length") || mentions("context size"));
    throw RemoteRefusal(status == 429 || status == 503 ? ErrorKind::Busy
                        : isTooLong                    ? ErrorKind::PromptTooLong
                                                       : ErrorKind::BadInput,
                        status, mentions("logprob"), mentions("stream_options"),
                        fmt::format("{}{} answered with HTTP {}{}", address_, route, status, explanation));
}

std::optional<std::string> RemoteConnection::send(std::string_view route, const OrderedJson* body,
                                                  const std::function<bool(std::string_view)>& onEventBytes,
                                                  const std::stop_token& stop) const {
    net::HttpRequest request{.url = {root_.text + std::string(route), root_.origin}};
    if (!apiKey_.empty()) {
        request.headers.push_back("Authorization: Bearer " + apiKey_);
    }
    if (body != nullptr) {
        request.headers.insert(request.headers.end(), {"Content-Type: application/json", "Expect:"});
        request.body = body->dump();
    }
    std::optional<std::string> reply = "";
    bool mayBeEvents = false;
    request.wantsBody = [&](const net::HttpResponse& head) {
        mayBeEvents = onEventBytes && head.status == 200;
        if (mayBeEvents && lowerCased(head.header("content-type")).starts_with("text/event-")) {
            reply.reset();
        }
        return true;
    };
    request.onBody = [&](std::string_view bytes) {
        if (reply && reply->append(bytes).size() > mostRemoteReplyBytes) {
            refuseReply(route, "is longer than 16 MiB");
        }
        if (reply && mayBeEvents && reply->starts_with("data:")) {  // a stream under another Content-Type
            return onEventBytes(*std::exchange(reply, std::nullopt));
        }
        return reply || onEventBytes(bytes);
    };
    // A query needs no computing, so it has a deadline, which also ends a reply that comes drop by drop.
    const auto limit = onEventBytes ? timeout_ : std::min(timeout_, longestRemoteQuery);
    const auto onTick = [&, deadline = std::chrono::steady_clock::now() + limit] {
        throwIfCancelled(stop);
        if (!onEventBytes && std::chrono::steady_clock::now() > deadline) {
            throw Error("{}{} did not answer within {:g} s. Check that the server is running, and try again.", address_,
                        route, std::chrono::duration<double>(limit).count());
        }
    };
    const net::HttpSettings settings{.firstByteTimeout = timeout_,
                                     .stallTimeout = timeout_,
                                     .timeoutName = "--remote-timeout",
                                     .reachAdvice = "check its address, and that it is running",
                                     .usesProxy = !root_.isLoopback};
    try {
        if (const int status = net::HttpClient(settings, onTick).send(request).status; status != 200) {
            throwRefusal(route, status, reply.value_or(""));
        }
    } catch (const net::NetworkError& error) {
        throw Error("The remote server failed: {}.", error.what());
    }
    return reply;
}

Json RemoteConnection::parse(std::string_view route, std::string_view text) const {
    Json json;
    try {
        json = parseJson(text, "The reply");
    } catch (const Error&) {
        refuseReply(route, "is not JSON");
    }
    if (!member(json, "error").is_null() || member(json, "object") == "error") {
        throw Error("{} reports an error: \"{}\".", address_, quoted(remoteErrorText(json)));
    }
    return json;
}

std::string RemoteConnection::getText(std::string_view route, const std::stop_token& stop) const {
    return *send(route, nullptr, {}, stop);
}

Json RemoteConnection::get(std::string_view route, const std::stop_token& stop) const {
    return parse(route, getText(route, stop));
}

Json RemoteConnection::post(std::string_view route, const OrderedJson& body, const std::stop_token& stop) const {
    return parse(route, *send(route, &body, {}, stop));
}

bool RemoteConnection::stream(std::string_view route, const OrderedJson& body,
                              const std::function<void(const Json&)>& onEvent, const std::stop_token& stop) const {
    RemoteEventSplitter events([&](const std::string& data) {
        throwIfCancelled(stop);
        onEvent(parse(route, data));
    });
    const auto onEventBytes = [&](std::string_view bytes) {
        events.push(bytes);
        if (events.heldBytes() > mostRemoteReplyBytes) {
            refuseReply(route, "has an event of more than 16 MiB");
        }
        return !events.isDone();
    };
    if (const std::optional<std::string> whole = send(route, &body, onEventBytes, stop)) {
        onEvent(parse(route, *whole));
        return true;
    }
    events.end();
    return events.isDone();
}

}  // namespace kvscope
