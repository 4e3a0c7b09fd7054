#include "service/request_runner.h"

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

namespace kvscope {
namespace {

// One client's requests and events. The requests' links share it, since they may outlive the client.
class Mailbox {
public:
    void setListener(Backend::Listener listener) {
        const std::unique_lock lock(listenerMutex_);
        listener_ = std::move(listener);
    }

    std::stop_source open(RequestId request) {
        const std::lock_guard lock(mutex_);
        return stops_[request];
    }

    std::optional<std::stop_source> stopOf(RequestId request) {
        const std::lock_guard lock(mutex_);
        const auto found = stops_.find(request);
        return found != stops_.end() ? std::optional(found->second) : std::nullopt;
    }

    std::vector<RequestId> unendedRequests() {
        const std::lock_guard lock(mutex_);
        std::vector<RequestId> requests;
        requests.reserve(stops_.size());
        for (const auto& [request, stop] : stops_) {
            requests.push_back(request);
        }
        return requests;
    }

    void post(Event event) {
        const bool isProgress = std::holds_alternative<Progress>(event.content);
        const bool canWait = isProgress || std::holds_alternative<SharedStepRecord>(event.content) ||
                             std::holds_alternative<AnswerDelta>(event.content);
        std::unique_lock lock(mutex_);
        if (std::holds_alternative<RequestEnded>(event.content)) {
            stops_.erase(event.request);
        }
        const bool noneWaiting = events_.empty();
        if (!noneWaiting && isProgress && events_.back().request == event.request &&
            std::holds_alternative<Progress>(events_.back().content)) {
            events_.pop_back();
        }
        events_.push_back(std::move(event));
        lock.unlock();
        if (const std::shared_lock listening(listenerMutex_); listener_ && (noneWaiting || !canWait)) {
            listener_(canWait);
        }
    }

    std::vector<Event> take() {
        const std::lock_guard lock(mutex_);
        return std::exchange(events_, {});
    }

private:
    std::shared_mutex listenerMutex_;  // held during each call, so that a client that leaves can wait for the calls
    Backend::Listener listener_;

    std::mutex mutex_;                             // guards the members from here on
    std::map<RequestId, std::stop_source> stops_;  // one for each request that has not ended
    std::vector<Event> events_;
};

struct SharedRunner {
    explicit SharedRunner(std::unique_ptr<RequestRunner> given) : runner(std::move(given)) {}

    std::atomic<RequestId> newestRequest = 0;
    std::unique_ptr<RequestRunner> runner;
};

class RunnerClient final : public Backend {
public:
    explicit RunnerClient(std::shared_ptr<SharedRunner> shared) : shared_(std::move(shared)) {}

    ~RunnerClient() override {
        mailbox_->setListener({});
        for (const RequestId request : mailbox_->unendedRequests()) {
            control(request, Control::Cancel);
        }
    }

    void setListener(Listener listener) override { mailbox_->setListener(std::move(listener)); }

    RequestId submitAll(std::vector<Command> commands) override {
        const RequestId first = shared_->newestRequest.fetch_add(commands.size()) + 1;
        std::vector<SubmittedRequest> requests;
        requests.reserve(commands.size());
        for (Command& command : commands) {
            const RequestId id = first + requests.size();
            requests.push_back({std::move(command), {id, mailbox_->open(id), posterFor(id), posterFor(0)}});
        }
        shared_->runner->start(std::move(requests));
        return first;
    }

    void control(RequestId request, Control control) override {
        if (auto stop = mailbox_->stopOf(request)) {
            if (control == Control::Cancel) {
                stop->request_stop();
            }
            shared_->runner->control(request, control);
        }
    }

    std::vector<Event> takeEvents() override { return mailbox_->take(); }

    std::unique_ptr<Backend> connect() override { return std::make_unique<RunnerClient>(shared_); }

private:
    std::function<void(Event::Content)> posterFor(RequestId request) const {
        return [mailbox = mailbox_, request](Event::Content content) { mailbox->post({request, std::move(content)}); };
    }

    std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
    std::shared_ptr<SharedRunner> shared_;
};

}  // namespace

std::unique_ptr<Backend> connectTo(std::unique_ptr<RequestRunner> runner) {
    return std::make_unique<RunnerClient>(std::make_shared<SharedRunner>(std::move(runner)));
}

}  // namespace kvscope
