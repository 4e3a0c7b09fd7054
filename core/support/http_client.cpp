#include "support/http_client.h"

#include "plain_text.h"
#include "platform/system.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <ctime>

namespace kvscope::net {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds tickInterval(50);
constexpr std::chrono::milliseconds longestConnect = std::chrono::seconds(30);
constexpr std::size_t maxHeaderBytes = 1 << 20;

std::string urlPart(CURLU* url, CURLUPart part, unsigned flags = 0) {
    char* text = nullptr;
    curl_url_get(url, part, &text, flags);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text != nullptr ? text : "";
}

// The number after a key such as ";t=" in one item of a RateLimit header.
std::optional<std::uint64_t> limitParameter(std::string_view item, std::string_view key) {
    const std::size_t at = item.find(key);
    item.remove_prefix(at == std::string_view::npos ? item.size() : at + key.size());
    std::uint64_t number = 0;
    const bool found = std::from_chars(item.data(), item.data() + item.size(), number).ec == std::errc();
    return found ? std::optional(number) : std::nullopt;
}

// The header reads `"api";r=0;t=55, "pages";r=9;t=2`: for each limit, the requests that remain and the seconds until it
// resets. The header comes with every response, so only an exhausted limit counts.
std::optional<std::uint64_t> secondsUntilLimitsReset(std::string limits) {
    std::erase(limits, ' ');
    std::optional<std::uint64_t> longest;
    for (const std::string& item : splitAt(',', limits)) {
        if (limitParameter(item, ";r=") == 0U) {
            longest = std::max(longest, limitParameter(item, ";t="));
        }
    }
    return longest;
}

std::string certificateFile() {
    for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
        if (const auto file = environmentVariable(name)) {
            return *file;
        }
    }
    return systemCertificateFile();
}

bool isLoopbackHost(const std::string& host) {
    return host == "localhost" || host.ends_with(".localhost") || host == "[::1]" || host == "0.0.0.0" ||
           (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

NetworkError describeFailure(CURLcode code, const std::string& origin, const std::string& reachAdvice) {
    using enum NetworkError::Cause;
    const std::string_view reason = curl_easy_strerror(code);
    switch (code) {
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return {Interrupted, fmt::format("the connection to {} was cut ({})", origin, reason)};
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return {Unreachable, fmt::format("the certificate of {} cannot be verified ({}); if a proxy signs it, name "
                                         "that authority's file in SSL_CERT_FILE",
                                         origin, reason)};
    default: return {Unreachable, fmt::format("{} cannot be reached ({}); {}", origin, reason, reachAdvice)};
    }
}

// One request in flight.
class Transfer {
public:
    Transfer(CURLM* connections, const HttpRequest& request, const HttpSettings& settings)
        : connections_(connections), request_(request), settings_(settings) {
        if (!handle_) {
            throw std::bad_alloc();
        }
        for (const std::string& header : request.headers) {
            headerList_.reset(curl_slist_append(headerList_.release(), header.c_str()));
        }
        set(CURLOPT_URL, request.url.text.c_str());
        set(CURLOPT_NOBODY, request.head ? 1L : 0L);
        set(CURLOPT_HTTPHEADER, headerList_.get());
        set(CURLOPT_USERAGENT, "kvscope/" KVSCOPE_VERSION);
        set(CURLOPT_NOSIGNAL, 1L);
        set(CURLOPT_QUICK_EXIT, 1L);  // otherwise cancelling would wait for a DNS lookup to end
        set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
        set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(longestConnect.count()));
        set(CURLOPT_BUFFERSIZE, 256L << 10);
        // Windows would otherwise refuse a proxy's certificate that names no revocation list.
        set(CURLOPT_SSL_OPTIONS, static_cast<long>(CURLSSLOPT_REVOKE_BEST_EFFORT));
        if (const std::string file = certificateFile(); !file.empty()) {
            set(CURLOPT_CAINFO, file.c_str());
        }
        if (const auto folder = environmentVariable("SSL_CERT_DIR")) {
            set(CURLOPT_CAPATH, folder->c_str());
        }
        if (!settings.usesProxy) {
            set(CURLOPT_PROXY, "");
        }
        if (request.body) {
            set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
            set(CURLOPT_POSTFIELDS, request.body->data());
        }
        set(CURLOPT_HEADERFUNCTION, &callback<&Transfer::takeHeaderLine>);
        set(CURLOPT_HEADERDATA, this);
        set(CURLOPT_WRITEFUNCTION, &callback<&Transfer::takeBody>);
        set(CURLOPT_WRITEDATA, this);
        curl_multi_add_handle(connections_, handle_.get());
    }

    ~Transfer() { curl_multi_remove_handle(connections_, handle_.get()); }
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;

    HttpResponse run(const std::function<void()>& onTick) {
        Clock::time_point lastTick;
        for (int running = 1; curl_multi_perform(connections_, &running) == CURLM_OK && running > 0;) {
            throwIfStalled();
            if (Clock::now() - lastTick >= tickInterval) {
                lastTick = Clock::now();
                onTick();
            }
            curl_multi_poll(connections_, nullptr, 0, static_cast<int>(tickInterval.count()), nullptr);
        }
        int messagesLeft = 0;
        const CURLMsg* message = curl_multi_info_read(connections_, &messagesLeft);
        const CURLcode code = message != nullptr ? message->data.result : CURLE_FAILED_INIT;
        if (failure_) {
            std::rethrow_exception(failure_);
        }
        if (code != CURLE_OK && !bodyDeclined_) {
            throw describeFailure(code, request_.url.origin, settings_.reachAdvice);
        }
        if (!headersEnded_) {
            throw describeFailure(CURLE_GOT_NOTHING, request_.url.origin, settings_.reachAdvice);
        }
        response_.origin = request_.url.origin;
        return response_;
    }

private:
    template <typename Value>
    void set(CURLoption option, Value value) {
        curl_easy_setopt(handle_.get(), option, value);
    }

    // An exception must not unwind through libcurl, so it is stored in `failure_` and rethrown later.
    template <void (Transfer::*take)(std::string_view)>
    static std::size_t callback(char* bytes, std::size_t /*itemBytes*/, std::size_t count, void* self) {
        auto& transfer = *static_cast<Transfer*>(self);
        try {
            (transfer.*take)({bytes, count});
        } catch (...) {
            transfer.failure_ = std::current_exception();
        }
        transfer.lastHeard_ = Clock::now();
        return transfer.failure_ || transfer.bodyDeclined_ ? CURL_WRITEFUNC_ERROR : count;
    }

    void takeHeaderLine(std::string_view line) {
        headerBytes_ += line.size();
        if (headerBytes_ > maxHeaderBytes) {
            throw describeFailure(CURLE_WEIRD_SERVER_REPLY, request_.url.origin, settings_.reachAdvice);
        }
        if (const auto colon = line.find(':'); colon != std::string_view::npos) {
            response_.headers[lowerCased(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
        } else if (trimmed(line).empty() && !headersEnded_) {
            long status = 0;
            curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
            response_.status = static_cast<int>(status);
            headersEnded_ = status >= 200;  // more headers follow those of an interim response
            bodyDeclined_ = headersEnded_ && !request_.head && !request_.wantsBody(response_);
        }
    }

    void takeBody(std::string_view bytes) {
        bodyStarted_ = true;
        bodyDeclined_ = !request_.onBody(bytes);
    }

    void throwIfStalled() const {
        const auto limit = bodyStarted_ ? settings_.stallTimeout : settings_.firstByteTimeout;
        if (Clock::now() - lastHeard_ > limit) {
            throw NetworkError(NetworkError::Cause::Stalled,
                               fmt::format("timed out after {} sent nothing for {:g} s ({} sets the limit)",
                                           request_.url.origin, std::chrono::duration<double>(limit).count(),
                                           settings_.timeoutName));
        }
    }

    CURLM* connections_;
    const HttpRequest& request_;
    const HttpSettings& settings_;
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headerList_{nullptr, curl_slist_free_all};
    std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
    HttpResponse response_;
    std::size_t headerBytes_ = 0;
    bool headersEnded_ = false;
    bool bodyDeclined_ = false;
    bool bodyStarted_ = false;
    Clock::time_point lastHeard_ = Clock::now();
    std::exception_ptr failure_;
};

}  // namespace

std::optional<Url> Url::parse(const std::string& reference, const std::string& base) {
    const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
    if (!base.empty()) {
        curl_url_set(url.get(), CURLUPART_URL, base.c_str(), 0);
    }
    if (curl_url_set(url.get(), CURLUPART_URL, reference.c_str(), 0) != CURLUE_OK) {
        return std::nullopt;
    }
    const std::string scheme = urlPart(url.get(), CURLUPART_SCHEME);
    if (scheme != "http" && scheme != "https") {
        return std::nullopt;
    }
    const std::string port = urlPart(url.get(), CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
    const std::string host = lowerCased(urlPart(url.get(), CURLUPART_HOST));
    const std::string password = urlPart(url.get(), CURLUPART_PASSWORD, CURLU_URLDECODE);
    return Url{.text = urlPart(url.get(), CURLUPART_URL),
               .origin = fmt::format("{}://{}{}{}", scheme, host, port.empty() ? "" : ":", port),
               .path = urlPart(url.get(), CURLUPART_PATH),
               .password = password,
               .hasUser = !password.empty() || !urlPart(url.get(), CURLUPART_USER).empty(),
               .isLoopback = isLoopbackHost(host)};
}

std::string HttpResponse::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? found->second : "";
}

std::optional<std::uint64_t> HttpResponse::numberHeader(const std::string& name) const {
    return numberIn<std::uint64_t>(header(name));
}

std::optional<std::chrono::seconds> HttpResponse::requestedPause() const {
    constexpr std::uint64_t oneYearSeconds = std::uint64_t{365} * 24 * 3600;
    auto seconds = numberHeader("retry-after");
    if (const std::time_t until = seconds ? -1 : curl_getdate(header("retry-after").c_str(), nullptr); until >= 0) {
        // The server's Date header is preferred, because this machine's clock may be wrong.
        const std::time_t sent = curl_getdate(header("date").c_str(), nullptr);
        seconds = static_cast<std::uint64_t>(std::max<std::time_t>(0, until - (sent >= 0 ? sent : std::time(nullptr))));
    }
    if (const auto reset = secondsUntilLimitsReset(header("ratelimit"))) {
        seconds = std::max(seconds.value_or(0), std::min(*reset, oneYearSeconds) + 1);  // the server may round down
    }
    return seconds ? std::optional(std::chrono::seconds(std::min(*seconds, oneYearSeconds))) : std::nullopt;
}

HttpClient::HttpClient(HttpSettings settings, std::function<void()> onTick)
    : settings_(std::move(settings)), onTick_(std::move(onTick)) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started != CURLE_OK) {
        throw Error("libcurl cannot start: {}.", curl_easy_strerror(started));
    }
    connections_.reset(curl_multi_init(), curl_multi_cleanup);
}

HttpResponse HttpClient::send(const HttpRequest& request) {
    onTick_();
    return Transfer(connections_.get(), request, settings_).run(onTick_);
}

}  // namespace kvscope::net
