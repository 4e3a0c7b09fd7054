#include "service/inspection_queue.h"

#include "error.h"
#include "log.h"

namespace kvscope {

void InspectionQueue::replace(std::shared_ptr<const InspectionRequest> request) {
    const std::lock_guard lock(mutex_);
    request_ = std::move(request);
    hasWork_ = true;
    serving_.request_stop();
}

bool InspectionQueue::hasWork() const {
    const std::lock_guard lock(mutex_);
    return hasWork_;
}

std::optional<Inspected> InspectionQueue::serve(Engine* engine, const std::stop_token& interruption) {
    std::stop_source stop;
    Inspected result;
    {
        const std::lock_guard lock(mutex_);
        serving_ = stop;
        hasWork_ = false;
        result.request = request_;
    }
    if (!result.request) {
        releasePages();
        return std::nullopt;
    }
    const std::stop_callback onInterruption(interruption, [&stop] { stop.request_stop(); });
    try {
        if (engine == nullptr) {
            throw Error("No model is loaded. Open one first.");
        }
        Inspector& inspector = inspector_ ? *inspector_ : inspector_.emplace(*engine);
        result.findings = std::make_shared<const Findings>(inspector.inspect(*result.request, stop.get_token()));
    } catch (const Cancelled&) {
        const std::lock_guard lock(mutex_);
        hasWork_ = true;
        return std::nullopt;
    } catch (const Error& error) {
        result.error = error.what();
    } catch (const std::exception& error) {
        logError(fmt::format("Unexpected failure: {}", error.what()));
        result.error = fmt::format("KVScope met an unexpected failure: {}.", error.what());
        releasePages();
    }
    return result;
}

}  // namespace kvscope
