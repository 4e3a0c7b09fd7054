// The HTTP server's transport, guards, limits and figures, over sockets on loopback; and `kvscope-cli serve`.
#include "capture/fault_captures.h"
#include "cli/shell.h"
#include "plain_text.h"
#include "server/server.h"

#include <QtNetwork/QTcpServer>
#include <QtNetwork/QTcpSocket>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <mutex>
#include <thread>

using namespace kvscope;
using namespace kvscope::test;
using namespace std::chrono_literals;

namespace {

using State = ServedRequest::State;

constexpr int patienceMs = 30'000;
constexpr const char* jsonHeaders = "Host: localhost\r\nContent-Type: application/json\r\n";

// Unlike QTRY_VERIFY it runs no event loop, in which sockets would read.
bool eventually(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(patienceMs);
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::sleep_for(2ms);
    }
    return true;
}

std::string get(std::string_view target, std::string_view headers = "Host: localhost\r\n") {
    return fmt::format("GET {} HTTP/1.1\r\n{}\r\n", target, headers);
}

std::string post(std::string_view target, std::string_view body, std::string_view headers = jsonHeaders) {
    return fmt::format("POST {} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", target, headers, body.size(), body);
}

// A greedy completion of a prompt of 40 tokens, with `changes` to its keys.
std::string completionBody(const Json& changes = Json::object()) {
    Json body{{"prompt", std::vector<int>(40, 20)}, {"max_tokens", 8}, {"temperature", 0}, {"ignore_eos", true}};
    body.update(changes);
    return body.dump();
}

std::string completion(const Json& changes = Json::object()) {
    return post("/v1/completions", completionBody(changes));
}

struct Received {
    Json json() const { return Json::parse(body, nullptr, false); }

    int status = 0;  // 0 if the connection closed first
    std::map<std::string, std::string> headers;
    std::string body;
};

// A client that sends exactly the bytes that it is given, and reads only when it is asked to.
class RawClient {
public:
    explicit RawClient(const Server& server, std::string_view request = {}) {
        const HostAndPort host = parseHost(server.address().substr(std::string_view("http://").size())).value();
        socket_.connectToHost(QString::fromStdString(host.name), *host.port);
        socket_.waitForConnected(patienceMs);
        send(request);
    }

    void send(std::string_view bytes) {
        socket_.write(bytes.data(), static_cast<qint64>(bytes.size()));
        while (socket_.bytesToWrite() > 0 && socket_.waitForBytesWritten(patienceMs)) {
        }
    }

    // Returns the bytes before `end`, and drops `end`. If the connection closes first, it returns all that came.
    std::string readUntil(std::string_view end) {
        while (input_.find(end) == std::string::npos && readMore()) {
        }
        std::string text = input_.substr(0, input_.find(end));
        input_.erase(0, text.size() + end.size());
        return text;
    }

    Received readHead() {
        const std::vector<std::string> lines = splitAt('\n', readUntil("\r\n\r\n"));
        Received reply{lines[0].starts_with("HTTP/1.1 ") ? std::stoi(lines[0].substr(9)) : 0};
        for (const std::string& line : std::span(lines).subspan(1)) {
            reply.headers[lowerCased(line.substr(0, line.find(':')))] = trimmed(line.substr(line.find(':') + 1));
        }
        return reply;
    }

    Received read() {
        Received reply = readHead();
        if (reply.headers.contains("transfer-encoding")) {
            while (const std::size_t bytes = std::stoul("0" + readUntil("\r\n"), nullptr, 16)) {
                reply.body += readBytes(bytes + 2).substr(0, bytes);
            }
            readUntil("\r\n");
        } else {
            const auto length = numberIn<std::size_t>(reply.headers["content-length"]);
            reply.body = readBytes(length.value_or(std::string::npos));
        }
        return reply;
    }

    Received ask(std::string_view request) {
        send(request);
        return read();
    }

    bool isClosedByServer() {
        readBytes(std::string::npos);
        return socket_.state() == QAbstractSocket::UnconnectedState;
    }

    void leave() { socket_.abort(); }

private:
    bool readMore() {
        const bool hasMore = socket_.bytesAvailable() > 0 || socket_.waitForReadyRead(patienceMs);
        input_ += hasMore ? socket_.readAll().toStdString() : "";
        return hasMore;
    }

    std::string readBytes(std::size_t count) {
        while (input_.size() < count && readMore()) {
        }
        std::string bytes = input_.substr(0, count);
        input_.erase(0, count);
        return bytes;
    }

    QTcpSocket socket_;
    std::string input_;
};

// An answer whose limit is more than `pauseAfter` tokens pauses there, so it stays under way until it is cancelled.
class PausingBackend final : public Backend {
public:
    static constexpr int pauseAfter = 200;

    explicit PausingBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

    RequestId submitAll(std::vector<Command> commands) override {
        for (Command& command : commands) {
            if (auto* generate = std::get_if<Generate>(&command);
                generate && generate->options.maxTokens > pauseAfter) {
                generate->allowedTokens = generate->options.logprobs ? pauseAfter : 2;
            }
        }
        return inner_->submitAll(std::move(commands));
    }

    void setListener(Listener listener) override { inner_->setListener(std::move(listener)); }
    void control(RequestId request, Control control) override { inner_->control(request, control); }
    std::vector<Event> takeEvents() override { return inner_->takeEvents(); }
    std::unique_ptr<Backend> connect() override { return inner_->connect(); }

private:
    std::unique_ptr<Backend> inner_;
};

std::string pausedCompletion(Json changes = Json::object()) {
    changes["max_tokens"] = PausingBackend::pauseAfter + 1;
    return completion(changes);
}

// A server on a free port, with an engine of its own, and the updates that it has given.
class Served {
public:
    explicit Served(ServerOptions options = {}, EngineOptions engine = {}) {
        engine.device = "cpu";
        engine.threads = 1;
        owner_->setListener([](bool /*canWait*/) {});
        owner_->submit(LoadModel{modelPath("llama").string(), engine});
        eventually([this] {
            for (const Event& event : owner_->takeEvents()) {
                const auto* loaded = std::get_if<ModelLoaded>(&event.content);
                model = loaded != nullptr ? loaded->model : model;
            }
            return !model.name.empty();
        });
        options.port = 0;
        server.emplace(std::make_unique<PausingBackend>(owner_->connect()), options, [this](RequestUpdate update) {
            const std::lock_guard lock(mutex_);
            updates_.push_back(std::move(update));
        });
        server->setModel(model);
    }

    Received ask(std::string_view request) { return RawClient(*server, request).read(); }

    std::vector<RequestUpdate> updatesOf(std::uint64_t number) {
        const std::lock_guard lock(mutex_);
        std::vector<RequestUpdate> updates = updates_;
        std::erase_if(updates, [number](const RequestUpdate& update) { return update.request.number != number; });
        return updates;
    }

    // Waits for the request to reach this state, or a later one.
    ServedRequest awaited(std::uint64_t number, State state = State::Done) {
        ServedRequest request;
        eventually([&] {
            const std::vector<RequestUpdate> updates = updatesOf(number);
            request = updates.empty() ? request : updates.back().request;
            return !updates.empty() && request.state >= state;
        });
        return request;
    }

    // The value in the first line of /metrics that starts with `start`, or -1.
    double metric(const std::string& start) {
        for (const std::string& line : splitAt('\n', ask(get("/metrics")).body)) {
            if (line.starts_with(start)) {
                return numberIn<double>(line.substr(line.rfind(' ') + 1)).value_or(-1);
            }
        }
        return -1;
    }

    ModelSummary model;

private:
    std::unique_ptr<Backend> owner_ = startLocalBackend();
    std::mutex mutex_;
    std::vector<RequestUpdate> updates_;

public:
    std::optional<Server> server;  // last, so that its last updates find the rest alive
};

}  // namespace

class ServeTest : public QObject, Shell {
    Q_OBJECT

private Q_SLOTS:
    void oneConnectionCarriesRequestsInEveryFraming() {
        Served served;
        RawClient client(*served.server);
        const std::string body = completionBody();
        const Json text = client.ask(completion()).json()["choices"][0]["text"];
        QVERIFY(text.is_string());

        client.send(fmt::format("POST /v1/completions?beta=true HTTP/1.1\r\n{}Expect: 100-continue\r\n"
                                "Transfer-Encoding: chunked\r\n\r\n",
                                jsonHeaders));
        QCOMPARE(client.readHead().status, 100);
        client.send(
            fmt::format("5\r\n{}\r\n{:x}\r\n{}\r\n0\r\n\r\n", body.substr(0, 5), body.size() - 5, body.substr(5)));
        QCOMPARE(client.read().json()["choices"][0]["text"], text);

        client.send(completion({{"stream", true}}) + "HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n" +
                    get("/health"));
        Received stream = client.read();
        QVERIFY(stream.headers["content-type"].starts_with("text/event-stream"));
        QVERIFY(stream.body.starts_with("data: {") && stream.body.ends_with("data: [DONE]\n\n"));
        QCOMPARE(client.readHead().headers["content-length"], "15");
        QCOMPARE(client.read().json(), Json({{"status", "ok"}}));

        for (const char byte : completion()) {
            client.send({&byte, 1});
        }
        QCOMPARE(client.read().json()["choices"][0]["text"], text);

        const std::string streamed = completionBody({{"stream", true}});
        Received old = client.ask(fmt::format(
            "POST /v1/completions HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
            streamed.size(), streamed));
        QVERIFY(!old.headers.contains("transfer-encoding") && old.body.ends_with("data: [DONE]\n\n"));
        QVERIFY(client.isClosedByServer());
    }

    void itListensOnIpv6() {
        if (!QTcpServer().listen(QHostAddress::LocalHostIPv6)) {
            QSKIP("This machine has no IPv6 loopback address");
        }
        Served served({.host = "::1"});
        QVERIFY(served.server->address().starts_with("http://[::1]:"));
        QCOMPARE(served.ask(get("/health", "Host: [::1]:8765\r\n")).status, 200);
    }

    void webPagesAndBadHttpAreRefused() {
        Served served(
            {.allowedHosts = {"Box.example", "proxy.example:81"}, .allowedOrigins = {"https://app.example/"}});
        const auto from = [](const std::string& origin) {
            return get("/v1/models", "Host: localhost\r\nOrigin: " + origin + "\r\n");
        };
        const auto to = [](const std::string& host) { return get("/health", "Host: " + host + "\r\n"); };
        const auto with = [](const std::string& header) {
            return post("/tokenize", Json({{"content", "a"}}).dump(), "Host: localhost\r\n" + header);
        };
        const std::vector<std::pair<std::string, int>> cases{
            {to("127.0.0.1:1"), 200},
            {to("LOCALHOST"), 200},
            {to("box.example:8765"), 200},
            {to("proxy.example:81"), 200},
            {to("proxy.example:82"), 403},
            {to("other.example"), 403},
            {to("localhost.other.example"), 403},
            {to("127.0.0.1.other.example"), 403},
            {to("localhost:80@other.example"), 403},
            {to("localhost\r\nHost: other.example"), 403},
            {to("0.0.0.0"), 403},
            {to("192.0.2.1"), 403},
            {to(""), 403},
            {get("/health", ""), 400},
            {from(served.server->address()), 200},
            {from("https://app.example"), 200},
            {from("http://app.example"), 403},
            {from("https://app.example.other.example"), 403},
            {from("http://localhost:1"), 403},
            {from("null"), 403},
            {with("Content-Type: Application/JSON ; charset=utf-8\r\n"), 200},
            {with("Content-Type: text/plain; application/json\r\n"), 415},
            {with("Content-Type: application/x-www-form-urlencoded\r\n"), 415},
            {with("Content-Type: application/json\r\nContent-Encoding: gzip\r\n"), 415},
            {with(""), 415},
            {with("Content-Type: application/json\r\nTransfer-Encoding: gzip\r\n"), 400},
            {with("Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n"), 400},
            {with("Content-Type: application/json\r\nContent-Length: 3\r\n"), 400},
            {post("/v1/completions", std::string(100'000, '[')), 400},
            {get("/v1/nothing"), 404},
            {get("/v1/completions"), 405},
            {post("/health", "{}"), 405},
            {"nonsense\r\n\r\n", 400},
        };
        for (const auto& [request, status] : cases) {
            const Received reply = served.ask(request);
            QVERIFY2(reply.status == status, fmt::format("{} for {:.200}", reply.status, request).c_str());
            QVERIFY(status == 200 || reply.json()["error"]["message"].is_string());
            QVERIFY(status != 403 || !reply.headers.contains("access-control-allow-origin"));
        }
        Received wrongMethod = served.ask(get("/v1/messages"));
        QCOMPARE(wrongMethod.json()["type"], "error");  // Anthropic's form
        QCOMPARE(wrongMethod.headers["allow"], "POST, OPTIONS");
    }

    void onlyHealthAndPreflightsNeedNoKey() {
        Served served({.apiKey = "secret", .allowedOrigins = {"https://app.example"}});
        for (const auto& [header, status] : std::map<std::string, int>{{"Authorization: Bearer secret", 200},
                                                                       {"authorization: bearer  secret", 200},
                                                                       {"X-Api-Key: secret", 200},
                                                                       {"Authorization: Bearer secre", 401},
                                                                       {"Authorization: Bearer secrets", 401},
                                                                       {"Authorization: secret", 401},
                                                                       {"X-Api-Key:", 401}}) {
            QVERIFY2(served.ask(get("/v1/models", "Host: localhost\r\n" + header + "\r\n")).status == status,
                     header.c_str());
        }
        QCOMPARE(served.ask(get("/health")).status, 200);
        QCOMPARE(served.ask(get("/metrics")).status, 401);
        QCOMPARE(served.ask(completion()).status, 401);
        QVERIFY(served.awaited(1).state == State::Refused && served.awaited(1).errorCode == "invalid_api_key");

        const std::string page = "Origin: https://app.example\r\n";
        Received preflight = served.ask("OPTIONS /v1/completions HTTP/1.1\r\nHost: localhost\r\n" + page +
                                        "Access-Control-Request-Headers: x-api-key, x-other\r\n\r\n");
        QCOMPARE(preflight.status, 200);
        QCOMPARE(preflight.headers["access-control-allow-headers"], "x-api-key, x-other");
        Received stream = served.ask(
            post("/v1/completions", completionBody({{"stream", true}}), page + jsonHeaders + "X-Api-Key: secret\r\n"));
        QCOMPARE(stream.status, 200);
        for (Received* reply : {&preflight, &stream}) {
            QCOMPARE(reply->headers["access-control-allow-origin"], "https://app.example");
        }
    }

    void unsafeOptionsAreRefusedBeforeListening() {
        const auto refusalOf = [](const ServerOptions& options) { return errorOf([&] { validate(options); }); };
        for (const char* host : {"0.0.0.0", "::", "192.0.2.1"}) {
            VERIFY_CONTAINS(refusalOf({.host = host}), "needs an API key");
            QCOMPARE(refusalOf({.host = host, .apiKey = "secret"}), "(no error)");
        }
        for (const char* host : {"localhost", "127.0.0.2", "[::1]"}) {
            QCOMPARE(refusalOf({.host = host}), "(no error)");
        }
        VERIFY_CONTAINS(refusalOf({.host = ""}), "Give an IP address");
        VERIFY_CONTAINS(refusalOf({.port = 65536}), "The port cannot be 65536");
        VERIFY_CONTAINS(refusalOf({.apiKey = "secret\n"}), "printable ASCII");
        VERIFY_CONTAINS(refusalOf({.allowedHosts = {"http://box"}}), "is not a host");
        VERIFY_CONTAINS(refusalOf({.allowedOrigins = {"app.example"}}), "is not an origin");
        VERIFY_CONTAINS(refusalOf({.allowedOrigins = {"*"}}), "needs an API key");
    }

    void whatIsTooLargeIsRefusedAndTheClientCanReadWhy() {
        Served served({.limits = {.headBytes = 1000, .bodyBytes = 2000, .allBodyBytes = 3000}});
        const std::string start = fmt::format("POST /tokenize HTTP/1.1\r\n{}", jsonHeaders);
        QCOMPARE(served.ask(start + "Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n").status, 413);
        QCOMPARE(served.ask(post("/tokenize", std::string(8 << 20, ' '))).status, 413);
        const std::string chunk = "3e8\r\n" + std::string(1000, ' ') + "\r\n";
        QCOMPARE(served.ask(start + "Transfer-Encoding: chunked\r\n\r\n" + chunk + chunk + chunk).status, 413);
        QCOMPARE(served.ask(start + "Transfer-Encoding: chunked\r\n\r\n1;" + std::string(2000, 'a')).status, 400);
        QCOMPARE(served.ask(get("/" + std::string(1000, 'a'))).status, 431);
        RawClient dripping(*served.server, start);
        for (int line = 0; line < 20; ++line) {
            dripping.send("X-Filler: " + std::string(50, 'a') + "\r\n");
            std::this_thread::sleep_for(1ms);
        }
        QCOMPARE(dripping.read().status, 431);

        const auto padded = [](const Json& changes) {
            return post("/v1/completions", fmt::format("{:2000}", completionBody(changes)));
        };
        RawClient holder(*served.server, padded({{"max_tokens", PausingBackend::pauseAfter + 1}}));
        served.awaited(1, State::Prefilling);
        QCOMPARE(served.ask(padded(Json::object())).status, 429);
        holder.leave();
        served.awaited(1);
        QCOMPARE(served.ask(padded(Json::object())).status, 200);
    }

    void aBodyCountsOnceForEachAnswerAndSmallOnesAlwaysHaveRoom() {
        Served served({.limits = {.bodyBytes = 64'000, .allBodyBytes = 64'000}});
        const auto padded = [](std::size_t bytes, const Json& changes) {
            return post("/v1/completions", fmt::format("{:{}}", completionBody(changes), bytes));
        };
        QCOMPARE(served.ask(padded(32'000, {{"n", 3}})).status, 413);
        const Json format{{"type", "json_schema"},
                          {"json_schema", {{"name", "long"}, {"schema", {{"title", std::string(30'000, 'a')}}}}}};
        const Json prompts = Json::array({"a", "b", "c"});
        QCOMPARE(served.ask(completion({{"prompt", prompts}, {"response_format", format}})).status, 413);

        RawClient holder(*served.server, padded(32'000, {{"n", 2}, {"max_tokens", PausingBackend::pauseAfter + 1}}));
        served.awaited(3, State::Prefilling);
        QCOMPARE(served.ask(padded(1001, Json::object())).status, 429);
        QCOMPARE(served.ask(padded(1000, {{"n", 2}})).status, 429);
        QCOMPARE(served.ask(padded(1000, Json::object())).status, 200);
        holder.leave();
        served.awaited(3);
        QCOMPARE(served.ask(padded(32'000, {{"n", 2}})).status, 200);
        QCOMPARE(served.ask(post("/tokenize", fmt::format("{:16000}", R"({"content":"a"})"))).status, 200);
        QCOMPARE(served.ask(post("/tokenize", fmt::format("{:16001}", R"({"content":"a"})"))).status, 429);
    }

    void aPromptFarBeyondTheContextIsRefusedByItsStart() {
        Served served;
        std::string text;
        while (text.size() < (260 << 10)) {
            text += "the caf\u00e9 ";
        }
        const Json chat{{"messages", Json::array({{{"role", "user"}, {"content", text}}})}};
        for (const std::string& request : {completion({{"prompt", text}}), post("/v1/chat/completions", chat.dump())}) {
            const Received refused = served.ask(request);
            QCOMPARE(refused.status, 400);
            VERIFY_CONTAINS(refused.body, "context_length_exceeded");
            VERIFY_CONTAINS(refused.body, "The prompt has at least ");
        }
    }

    void aFullQueueGives429AndADisconnectMakesRoom() {
        Served served({.limits = {.requests = 3, .answers = 4}}, {.parallel = 1});
        RawClient first(*served.server, pausedCompletion({{"n", 2}}));
        served.awaited(1, State::Prefilling);
        QCOMPARE(served.ask(completion({{"n", 3}})).status, 429);
        RawClient second(*served.server, pausedCompletion({{"stream", true}}));
        served.awaited(3, State::Queued);
        RawClient third(*served.server, pausedCompletion());
        served.awaited(4, State::Queued);
        Received refused = served.ask(completion());
        QCOMPARE(refused.status, 429);
        QCOMPARE(refused.headers["retry-after"], "1");
        QCOMPARE(served.ask(get("/health")).status, 200);
        QCOMPARE(served.metric("vllm:num_requests_running") + served.metric("vllm:num_requests_waiting"), 3);
        QVERIFY(eventually([&] { return served.metric("kvscope:kv_pages_used") > 0; }));

        for (const auto& [client, number] : {std::pair(&third, 4), std::pair(&second, 3), std::pair(&first, 1)}) {
            client->leave();
            QCOMPARE(served.awaited(number).state, State::Disconnected);
        }
        QCOMPARE(served.metric("kvscope:kv_pages_used"), 0);
        QCOMPARE(served.ask(completion()).status, 200);
    }

    void aConnectionBeyondTheLimitGets429ButHealthAnswers() {
        Served served({.limits = {.connections = 1}});
        RawClient holder(*served.server, pausedCompletion());
        served.awaited(1, State::Prefilling);
        QCOMPARE(served.ask(completion()).status, 429);
        QCOMPARE(served.ask(get("/health")).status, 200);
        holder.leave();
        served.awaited(1);
        QCOMPARE(served.ask(completion()).status, 200);
    }

    void idleAndSlowSendersAreClosedAndAQuietStreamGetsComments() {
        Served served({.limits = {.idleTime = 1s, .sendTime = 1s, .heartbeatTime = 20ms}});
        RawClient stream(*served.server, pausedCompletion({{"stream", true}}));
        RawClient idle(*served.server);
        RawClient slowHead(*served.server, "GET /health HTTP/1.1\r\n");
        RawClient slowBody(*served.server, completion().substr(0, completion().size() - 1));
        QVERIFY(idle.isClosedByServer());
        QCOMPARE(slowHead.read().status, 408);
        QCOMPARE(slowBody.read().status, 408);
        QCOMPARE(stream.readHead().status, 200);
        QVERIFY(eventually([&] { return stream.readUntil("\n\n").ends_with(": keep-alive"); }));
        QCOMPARE(served.metric("vllm:num_requests_running"), 1);
    }

    void aStalledReaderEndsAloneAndFreesItsPages() {
        for (const ServerLimits& limits : {ServerLimits{.unsentBytes = 4096, .stallTime = 1h},
                                           ServerLimits{.unsentBytes = 1 << 30, .stallTime = 100ms}}) {
            Served served({.limits = limits}, {.parallel = 16});
            const Json text = served.ask(completion()).json()["choices"][0]["text"];
            RawClient stalled(*served.server, pausedCompletion({{"stream", true}, {"logprobs", 20}, {"n", 12}}));
            served.awaited(2, State::Decoding);
            QCOMPARE(served.ask(completion()).json()["choices"][0]["text"], text);
            QCOMPARE(served.awaited(2).state, State::Disconnected);
            QCOMPARE(served.metric("kvscope:kv_pages_used"), 0);
        }
    }

    void aClientsFaultsEndOnlyItsRequestsAndKeepFewCaptures() {
        const ScratchFolder captures;
        Served served({}, {.captureFolder = captures.path()});
        RawClient bystander(*served.server, pausedCompletion());
        served.awaited(1, State::Prefilling);
        const Json faulty{{"prompt", {1, 2, fixtureVocabulary + 5}}};
        for (int round = 0; round < 15; ++round) {
            QCOMPARE(served.ask(completion(faulty)).json()["error"]["code"], "token_out_of_range");
        }
        Json streamed = faulty;
        streamed["stream"] = true;
        VERIFY_CONTAINS(served.ask(completion(streamed)).body, "token_out_of_range");
        const ServedRequest last = served.awaited(17);
        QVERIFY(last.state == State::Failed && std::filesystem::exists(last.captureFile));
        const std::vector<FaultCaptureFile> files = listFaultCaptures(captures.path());
        QCOMPARE(files.size(), FaultCaptureLimits().firstOfRun + 1);
        QVERIFY(files.front().run != thisRunId());  // so the user's own faults of this run keep their places
        QVERIFY(!served.awaited(1, State::Queued).hasEnded());
        bystander.leave();
        served.awaited(1);
        QCOMPARE(served.metric("kvscope:kv_pages_used"), 0);
    }

    void updatesAndMetricsHaveEachRequestsFigures() {
        Served served({.isInspected = true});
        served.ask(post("/v1/completions", completionBody(), std::string("User-Agent: a\tb\xFF\r\n") + jsonHeaders));
        served.ask(post("/tokenize", Json({{"content", "a"}}).dump()));
        served.ask(completion({{"n", 2}, {"stream", true}}));
        QCOMPARE(served.awaited(1).client, "a?b?");
        const ServedRequest request = served.awaited(2);
        QVERIFY(request.state == State::Done && request.status == 200 && request.route == "/v1/completions");
        QVERIFY(request.promptTokens == 40 && request.cachedTokens >= 32 && request.outputTokens == 16);
        QVERIFY(request.queueSeconds > 0 && request.firstTokenSeconds > request.queueSeconds);
        QVERIFY(request.tokensPerSecond > 0);

        const std::vector<RequestUpdate> updates = served.updatesOf(2);
        QVERIFY(updates.front().commands.size() == 1 && updates.front().commands[0].origin == Origin::Server);
        int answers = 0;
        int records = 0;
        for (const RequestUpdate& update : updates) {
            for (const auto& [command, event] : update.events) {
                QVERIFY(command == 0 && !std::holds_alternative<AnswerDelta>(event.content));
                answers += std::holds_alternative<Answer>(event.content) ? 1 : 0;
                records += std::holds_alternative<SharedStepRecord>(event.content) ? 1 : 0;
            }
        }
        QVERIFY(answers == 2 && records >= 16);

        served.model.name = "a\"b\\c\nd";
        served.server->setModel(served.model);
        QCOMPARE(served.metric("vllm:prompt_tokens_total{model_name=\"a\\\"b\\\\c\\nd\"}"), 80);
        QCOMPARE(served.metric("vllm:generation_tokens_total"), 24);
        QCOMPARE(served.metric("vllm:prefix_cache_hits_total"), request.cachedTokens);
        QCOMPARE(served.metric("vllm:request_success_total{finished_reason=\"length\""), 3);
        for (const std::string name :
             {"request_queue_time", "time_to_first_token", "request_time_per_output_token", "e2e_request_latency"}) {
            QCOMPARE(served.metric("vllm:" + name + "_seconds_count"), 2);
        }
    }

    void withoutAModelRequestsGet503() {
        Served served;
        served.server->setModel(std::nullopt);
        QCOMPARE(served.ask(get("/health")).status, 503);
        QCOMPARE(served.ask(completion()).status, 503);
        QCOMPARE(served.metric("kvscope:requests_total{outcome=\"refused\""), 1);
    }

    void stoppingEndsTheRequestsUnderWay() {
        Served served;
        RawClient waiting(*served.server, pausedCompletion());
        served.awaited(1, State::Prefilling);
        served.server.reset();
        QCOMPARE(served.updatesOf(1).back().request.state, State::Failed);
        QVERIFY(served.updatesOf(1).front().commands.empty());  // it is not inspected
        QCOMPARE(waiting.read().status, 503);
        QVERIFY(waiting.isClosedByServer());
    }

    void theCommandPrintsItsAddressAndLogsNoSecrets() {
        const std::string headers = std::string(jsonHeaders) + "Connection: close\r\nX-Api-Key: hunter2\r\n";
        folder.write("good", post("/v1/completions", Json({{"prompt", "whisper"}}).dump(), headers));
        folder.write("bad", post("/v1/completions", "{whisper", headers));
        folder.write("keyless", get("/v1/models", "Host: localhost\r\nConnection: close\r\n"));
        for (const auto& [signal, exitCode] : {std::pair("TERM", 0), std::pair("INT", 130)}) {
            const Run result = run(fmt::format(R"sh(rm -f address
                KVSCOPE_API_KEY=hunter2 "$CLI" serve -m "$LLAMA" --port 0 -n 3 --ignore-eos >address &
                until [ -s address ] || ! kill -0 $!; do sleep 0.02; done
                cat address
                for request in good bad keyless; do
                    exec 3<>/dev/tcp/127.0.0.1/$(cut -d: -f3 address); cat $request >&3; cat <&3
                done
                kill -{} $!; wait $!; code=$?; cat state/kvscope/*.log >&2; exit $code)sh",
                                               signal));
            QCOMPARE(result.exitCode, exitCode);
            QVERIFY(result.output.starts_with("http://127.0.0.1:"));
            VERIFY_CONTAINS(result.output, "\"completion_tokens\":3");
            VERIFY_CONTAINS(result.output, "HTTP/1.1 401");
            VERIFY_CONTAINS(result.errors, "(0 cached), 3 generated; queue ");
            VERIFY_CONTAINS(result.errors, "#2 /v1/completions refused (400 ");
            VERIFY_CONTAINS(result.errors, " started");  // the log file is there too
            QVERIFY(result.errors.find("whisper") == std::string::npos);
            QVERIFY(result.errors.find("hunter2") == std::string::npos);
        }
    }

    void theCommandRefusesABadAddressBeforeItLoadsTheModel() {
        QTcpServer taken;
        QVERIFY(taken.listen(QHostAddress::LocalHost));
        for (const auto& [options, message] :
             std::map<std::string, std::string>{{"--host 0.0.0.0", "needs an API key"},
                                                {"--api-key ''", "--api-key is empty"},
                                                {"--allow-host a --allow-host b/ --allow-host c", "is not a host"},
                                                {fmt::format("--port {}", taken.serverPort()), "already in use"}}) {
            const Run result = run("unset KVSCOPE_API_KEY; cli serve -m ./absent " + options);
            QVERIFY(result.exitCode == 2 && result.output.empty());
            VERIFY_CONTAINS(result.errors, message);
        }
    }
};

QTEST_GUILESS_MAIN(ServeTest)
#include "serve_test.moc"
