#include "server/server.h"

#include "server/admission.h"
#include "server/served_call.h"
#include "server/server_metrics.h"
#include "units.h"

#include <algorithm>
#include <list>
#include <random>

namespace kvscope {
namespace {

// The events of one step come in a burst. This delay lets a single wake of the server's thread send all of them.
constexpr std::chrono::microseconds stepBurstTime(200);

constexpr std::chrono::milliseconds inspectedUpdateTime(100);
constexpr std::chrono::milliseconds plainUpdateTime(1000);

// No context cuts short the work of a route such as /tokenize, so its body takes this many times a prompt's memory.
constexpr std::size_t spellingWeight = 4;

// Refusals come before there are commands to tell by.
bool asksForAnswers(const Route* route) {
    return route != nullptr && (route->path.ends_with("/completions") || route->path.ends_with("/responses") ||
                                route->path.ends_with("/messages"));
}

int answersOf(const std::vector<Command>& commands) {
    int answers = 0;
    for (const Command& command : commands) {
        const auto* generate = std::get_if<Generate>(&command);
        answers += generate != nullptr ? generate->count : 0;
    }
    return answers;
}

// Each answer has its own copy of its prompt and its constraint, so a small body can cost as much as a large one.
std::size_t effectiveBodyBytes(std::size_t bodyBytes, const std::vector<Command>& commands) {
    std::size_t copies = 1;
    std::size_t constraintBytes = 0;
    for (const Command& command : commands) {
        if (const auto* generate = std::get_if<Generate>(&command)) {
            const std::optional<Constraint>& constraint = generate->options.constraint;
            copies = std::max<std::size_t>(copies, generate->count);
            constraintBytes += constraint ? constraint->text.size() * generate->count : 0;
        }
    }
    return std::max(bodyBytes * copies, constraintBytes);
}

HttpError noModelError() {
    return {503, "no_model", "No model is loaded yet."};
}

}  // namespace

// Routes the requests that the listener has read, and the backend's events. All of it runs on the listener's thread,
// except for the constructor, the destructor and setModel.
class Server::Running final : public HttpHandler {
public:
    Running(std::unique_ptr<Backend> backend, ServerOptions options, Observer observer)
        : options_(std::move(options)), observer_(std::move(observer)),
          updateTime_(options_.isInspected ? inspectedUpdateTime : plainUpdateTime), inbox_(updateTime_),
          listener_(listeningAddressOf(options_), options_.port, options_.limits, *this),
          admission_(options_, listener_.port()), address_(urlOf(listeningAddressOf(options_), listener_.port())),
          backend_(std::move(backend)) {
        backend_->setListener([this, source = backend_.get()](bool canWait) {
            if (inbox_.collect(*source, canWait)) {
                listener_.runAfter(stepBurstTime, [this] { deliverEvents(); });
            }
        });
        listener_.start();
    }

    ~Running() override {
        listener_.stop([this] {
            deliverEvents();
            while (!calls_.empty()) {
                calls_.front().call.stop({503, "server_stopped", "The server was stopped."});
                report(calls_.begin());
            }
        });
    }

    const std::string& address() const { return address_; }

    void setModel(std::optional<ModelSummary> model) {
        const std::lock_guard lock(modelMutex_);
        model_ = model ? std::make_shared<const ModelSummary>(std::move(*model)) : nullptr;
    }

    std::optional<ServerReply> onHead(const RequestHead& head, bool isSurplus) override {
        std::optional<HttpError> error = admission_.check(head);
        if (!error && isSurplus && head.path != healthPath) {
            error = admission_.errorOf(ReadProblem::TooManyConnections);
        }
        return error ? std::optional(refuse(head, *error)) : std::nullopt;
    }

    ServerReply onProblem(const RequestHead& head, ReadProblem problem) override {
        return refuse(head, admission_.errorOf(problem));
    }

    void onRequest(ConnectionId connection, const RequestHead& head, std::string_view body) override {
        const std::shared_ptr<const ModelSummary> model = loadedModel();
        if (head.method == "OPTIONS") {
            listener_.reply(connection, admission_.preflight(head));
        } else if (head.path == metricsPath) {
            scrapes_.emplace(connection, admission_.headersFor(head));
            if (!model) {
                answerScrapes({});  // a command would wait for the load
            } else if (metricsRequest_ == 0) {
                metricsRequest_ = backend_->submit(ReadMetrics{});
            }
        } else if (!model) {
            listener_.reply(connection, refuse(head, noModelError()));
        } else if (head.path == healthPath) {
            listener_.reply(connection, {.headers = admission_.headersFor(head), .body = R"({"status":"ok"})"});
        } else if (const std::optional<HttpError> error = begin(connection, head, body, *model)) {
            listener_.reply(connection, refuse(head, *error));
        }
    }

    void onDisconnect(ConnectionId connection) override {
        scrapes_.erase(connection);
        for (Entry& entry : calls_) {
            if (entry.call.connection() == connection) {
                entry.call.abandon();
            }
        }
    }

    // A few large bodies must not shut out the small ones, which the other limits keep within bounds.
    bool hasRoomForBody(std::size_t bytes, std::size_t arrivingBytes) const override {
        const ServerLimits& limits = options_.limits;
        const bool isSmall = bytes <= limits.bodyBytes / 64;
        return isSmall || heldBodyBytes_ + arrivingBytes <= limits.allBodyBytes;
    }

private:
    // A call counts towards the limits until the engine has let go of it, even if its client has left.
    struct Entry {
        ServedCall call;
        std::size_t bodyBytes = 0;  // its share of heldBodyBytes_
        int answers = 0;            // a call without any, such as /tokenize, is in neither the updates nor the metrics
    };
    using Calls = std::list<Entry>;

    std::shared_ptr<const ModelSummary> loadedModel() {
        const std::lock_guard lock(modelMutex_);
        return model_;
    }

    RequestFigures figuresFor(const RequestHead& head, const Route& route, bool isNumbered) {
        return {isNumbered ? ++newestNumber_ : 0, route.path, head.header("user-agent").value_or("")};
    }

    ServerReply refuse(const RequestHead& head, const HttpError& error) {
        if (const Route* route = routeOf(head); asksForAnswers(route)) {
            RequestFigures figures = figuresFor(head, *route, true);
            figures.setStatus(error.status);
            figures.setError(error);
            figures.end(ServedRequest::State::Refused);
            metrics_.addEnded(figures);
            notify({figures.request()});
        }
        return admission_.refusal(head, error);
    }

    // Returns the error with which to refuse the request, if it cannot begin.
    std::optional<HttpError> begin(ConnectionId connection, const RequestHead& head, std::string_view body,
                                   const ModelSummary& model) {
        const Route& route = *routeOf(head);
        const ServerLimits& limits = options_.limits;
        if (route.method == "POST" && calls_.size() >= limits.requests) {
            return HttpError{429, "queue_full",
                             fmt::format("{} requests are under way. Try again when some have ended.", calls_.size())};
        }
        std::unique_ptr<Exchange> exchange;
        std::vector<Command> commands;
        try {
            const std::string id = fmt::format("{:016x}{:08x}", random_(), ++newestExchange_);
            exchange = route.open(body, {model, options_.answerDefaults, options_.promptDefaults, id});
            commands = exchange->takeCommands();
        } catch (const std::exception& exception) {
            return httpErrorOf(exception);
        }
        const std::size_t bodyBytes = effectiveBodyBytes(body.size(), commands);
        if (bodyBytes > limits.bodyBytes) {
            return HttpError{413, "request_too_large",
                             fmt::format("The body is larger than {} when it is counted once for each answer. Ask for "
                                         "fewer answers in one request.",
                                         formatBytes(limits.bodyBytes))};
        }
        const int answers = answersOf(commands);
        const std::size_t heldBytes = answers > 0 ? bodyBytes : bodyBytes * spellingWeight;
        if (!hasRoomForBody(bodyBytes, heldBytes)) {
            return admission_.errorOf(ReadProblem::TooManyBodyBytes);
        }
        if (heldAnswers_ + answers > limits.answers) {
            return HttpError{429, "queue_full",
                             fmt::format("{} answers are under way. Try again when some have ended.", heldAnswers_)};
        }
        ServedCall call(*backend_, listener_, {connection, route.dialect, admission_.headersFor(head)},
                        std::move(exchange), figuresFor(head, route, answers > 0));
        const auto entry = calls_.insert(calls_.end(), {std::move(call), heldBytes, answers});
        heldBodyBytes_ += heldBytes;
        heldAnswers_ += answers;
        for (const RequestId request : entry->call.submit(std::move(commands), options_.isInspected)) {
            callOfRequest_.emplace(request, entry);
            if (entry->call.streams()) {
                inbox_.markStreamed(request);
            }
        }
        entry->call.flush();
        report(entry);
        return std::nullopt;
    }

    void deliverEvents() {
        std::vector<Calls::iterator> touched;
        for (TimedEvent& timed : inbox_.take()) {
            const auto& [request, content] = timed.event;
            const bool isLast = std::holds_alternative<RequestEnded>(content);
            if (const auto found = callOfRequest_.find(request); found != callOfRequest_.end()) {
                const Calls::iterator entry = found->second;
                if (isLast) {
                    callOfRequest_.erase(found);
                }
                if (std::ranges::count(touched, entry) == 0) {
                    touched.push_back(entry);
                }
                entry->call.take(std::move(timed));
            } else if (const auto* values = std::get_if<EngineMetrics>(&content)) {
                engineMetrics_ = *values;
            } else if (isLast && request == metricsRequest_) {
                metricsRequest_ = 0;
            }
        }
        for (const Calls::iterator entry : touched) {
            entry->call.flush();
            report(entry);
        }
        if (metricsRequest_ == 0 && !scrapes_.empty()) {
            answerScrapes(std::exchange(engineMetrics_, {}));
        }
    }

    // Tells the observer how the call is doing, and removes it if it has ended.
    void report(Calls::iterator entry) {
        std::optional<RequestUpdate> update = entry->answers > 0 ? entry->call.takeUpdate(updateTime_) : std::nullopt;
        if (entry->call.hasEnded()) {
            if (entry->answers > 0) {
                metrics_.addEnded(entry->call.figures());
            }
            heldBodyBytes_ -= entry->bodyBytes;
            heldAnswers_ -= entry->answers;
            calls_.erase(entry);
        }
        if (update) {
            notify(std::move(*update));
        }
    }

    void notify(RequestUpdate update) const {
        if (observer_) {
            observer_(std::move(update));
        }
    }

    void answerScrapes(const EngineMetrics& engine) {
        std::vector<const ServedRequest*> underWay;
        for (const Entry& entry : calls_) {
            if (entry.answers > 0) {
                underWay.push_back(&entry.call.figures().request());
            }
        }
        const std::shared_ptr<const ModelSummary> model = loadedModel();
        ServerReply reply{.contentType = "text/plain; version=0.0.4; charset=utf-8",
                          .body = metrics_.text(model ? model->name : "", underWay, engine)};
        for (auto& [connection, headers] : std::exchange(scrapes_, {})) {
            reply.headers = std::move(headers);
            listener_.reply(connection, reply);
        }
    }

    const ServerOptions options_;
    const Observer observer_;
    const std::chrono::milliseconds updateTime_;
    EventInbox inbox_;
    HttpListener listener_;
    const Admission admission_;
    const std::string address_;

    std::mutex modelMutex_;
    std::shared_ptr<const ModelSummary> model_;

    Calls calls_;
    std::map<RequestId, Calls::iterator> callOfRequest_;
    std::size_t heldBodyBytes_ = 0;
    int heldAnswers_ = 0;
    std::uint64_t newestNumber_ = 0;
    std::uint64_t newestExchange_ = 0;
    std::mt19937_64 random_{std::random_device()()};

    ServerMetrics metrics_;
    std::map<ConnectionId, ReplyHeaders> scrapes_;  // they share the one ReadMetrics that is under way
    RequestId metricsRequest_ = 0;
    EngineMetrics engineMetrics_;

    std::unique_ptr<Backend> backend_;  // last, so that its listener stops before the inbox goes
};

Server::Server(std::unique_ptr<Backend> backend, ServerOptions options, Observer observer) {
    validate(options);
    running_ = std::make_unique<Running>(std::move(backend), std::move(options), std::move(observer));
}

Server::~Server() = default;

const std::string& Server::address() const {
    return running_->address();
}

void Server::setModel(std::optional<ModelSummary> model) {
    running_->setModel(std::move(model));
}

}  // namespace kvscope
