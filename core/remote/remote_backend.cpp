// The Backend that sends its requests to an OpenAI-compatible server. Each request runs on a thread of its own.
#include "protocol/remote_settings.h"
#include "remote/remote_answer.h"
#include "remote/remote_queries.h"
#include "service/request_runner.h"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <random>

namespace kvscope {
namespace {

// It is null while no model is loaded.
using SharedRemoteEngine = std::shared_ptr<const RemoteEngine>;

struct RemoteRequest {
    void operator()(const LoadModel& command) const {
        if (command.synthetic) {
            throw Error("A remote engine cannot run synthetic weights. Leave out --remote.");
        }
        validate(command.options);
        requireRemoteEngineOptions(command.options);
        RemoteEngine found = findRemoteModel(connection, command.model, stop);
        found.variables = command.options.chatTemplate.variables;
        const std::string name = found.model.empty() ? "Remote model" : connection.quoted(found.model);
        link.post(ModelOpened{name});
        (*this)(UnloadModel{});
        engine = std::make_shared<const RemoteEngine>(found);
        link.post(ModelLoaded{{.name = name,
                               .contextTokens = found.contextTokens,
                               .hasChatTemplate = true,
                               .deviceId = "remote",
                               .deviceName = connection.address(),
                               .deviceDetail = std::string(nameOf(found.kind)),
                               .source = found.model,
                               .remoteAddress = connection.address()}});
    }

    void operator()(const UnloadModel& /*command*/) const {
        endEarlierRequests();
        if (std::exchange(engine, nullptr)) {
            link.post(ModelUnloaded{});
        }
    }

    // Each answer is a request of its own, since servers differ in whether they take `n` and in how they seed it.
    void operator()(Generate command) const {
        if (command.allowedTokens) {
            throw Error("A remote engine cannot pause an answer. Resume, and ask again.");
        }
        if (command.count < 1 || command.count > mostServedAnswers) {
            throw Error("{} answers were asked for, but from 1 to {} can run in parallel.", command.count,
                        mostServedAnswers);
        }
        std::optional<std::uint64_t>& seed = command.options.sampling.seed;
        seed = seed.value_or(std::random_device()() >> 2);  // small enough for every server
        std::list<RemoteAnswer> answers;
        for (int index = 0; index < command.count; ++index) {
            answers.emplace_back(connection, loaded(), command, index, link);
        }
        std::vector<std::future<void>> running;
        running.reserve(answers.size());
        for (RemoteAnswer& answer : answers) {
            running.push_back(std::async(std::launch::async, [&answer] {
                answer.run();
                if (answer.hasStarted()) {
                    answer.finish();
                }
            }));
        }
        std::ranges::for_each(running, &std::future<void>::get);
        if (std::ranges::none_of(answers, &RemoteAnswer::hasStarted)) {
            throwIfCancelled(stop);
            const Failure& failure = *answers.front().failure();
            throw Error(failure.kind, "{}", failure.message);
        }
        answers.remove_if([](const RemoteAnswer& answer) { return answer.hasStarted(); });
        std::ranges::for_each(answers, &RemoteAnswer::finish);
    }

    void operator()(const CompileConstraint& command) const {
        remoteConstraintKeys(loaded(), command.constraint, true);
    }

    void operator()(const SpellPrompt& command) const {
        link.post(spellRemotely(connection, loaded(), command.prompt, command.addsBos, stop));
    }

    void operator()(const ReadMetrics& /*command*/) const { link.post(readRemoteMetrics(connection, stop)); }

    void operator()(const auto& /*command*/) const {
        throw Error("A remote engine cannot do this, since it needs the model's own layers. Open the model without "
                    "--remote.");
    }

    const RemoteEngine& loaded() const {
        if (!engine) {
            throw Error(ErrorKind::NoModel, "There is no connection to {} yet. Connect first.", connection.address());
        }
        return *engine;
    }

    const RemoteConnection& connection;
    SharedRemoteEngine& engine;  // only a load or an unload changes it
    const RequestLink& link;
    std::stop_token stop;
    std::function<void()> endEarlierRequests;
};

class RemoteRunner final : public RequestRunner {
public:
    explicit RemoteRunner(const RemoteOptions& options) : connection_(options) {
        std::promise<SharedRemoteEngine> none;
        none.set_value(nullptr);
        engine_ = none.get_future();
    }

    // A listener may start a request until its client has gone, so the list is complete only now.
    ~RemoteRunner() override {
        for (const Running& request : running_) {
            request.ended.wait();
        }
    }

    void start(std::vector<SubmittedRequest> requests) override {
        const std::lock_guard lock(mutex_);
        std::erase_if(running_, [](const Running& request) {
            return request.ended.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
        });
        for (SubmittedRequest& request : requests) {
            startOne(std::move(request));
        }
    }

    // A request sees its cancellation in its link. A server cannot be paused, so the other controls do nothing.
    void control(RequestId /*request*/, Control /*control*/) override {}

private:
    struct Running {
        std::stop_source stop;
        std::shared_future<void> ended;
    };

    // Each request waits for the model that the load before it leaves, so requests keep their order around a load.
    void startOne(SubmittedRequest submitted) {
        const bool changesModel = std::holds_alternative<LoadModel>(submitted.command) ||
                                  std::holds_alternative<UnloadModel>(submitted.command);
        const std::stop_source stop = submitted.link.stop;
        std::promise<SharedRemoteEngine> after;
        const auto before = changesModel ? std::exchange(engine_, after.get_future()) : engine_;
        auto work = [this, request = std::move(submitted), before, after = std::move(after),
                     earlier = changesModel ? running_ : std::vector<Running>()]() mutable {
            const auto endEarlier = [&earlier] {
                std::ranges::for_each(earlier, [](Running& other) { other.stop.request_stop(); });
                std::ranges::for_each(earlier, [](const Running& other) { other.ended.wait(); });
            };
            const RequestLink& link = request.link;
            SharedRemoteEngine engine = before.get();
            if (link.attempt([&] {
                    throwIfCancelled(link.stop.get_token());
                    std::visit(RemoteRequest{connection_, engine, link, link.stop.get_token(), endEarlier},
                               std::move(request.command));
                })) {
                link.post(RequestEnded{});
            }
            earlier.clear();
            after.set_value(engine);
        };
        running_.push_back({stop, std::async(std::launch::async, std::move(work))});
    }

    const RemoteConnection connection_;
    std::mutex mutex_;  // guards the members from here on
    std::shared_future<SharedRemoteEngine> engine_;
    std::vector<Running> running_;
};

}  // namespace

std::unique_ptr<Backend> startRemoteBackend(const RemoteOptions& options) {
    return connectTo(std::make_unique<RemoteRunner>(options));
}

}  // namespace kvscope
