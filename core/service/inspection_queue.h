// The worker's side requests. They stop no job, and only the newest is kept.
#pragma once

#include "inspect/inspector.h"
#include "service/worker.h"

#include <mutex>

namespace kvscope {

class InspectionQueue {
public:
    // For any thread. It stops the request before it, within one chunk. With null, the pages are given back too.
    void replace(std::shared_ptr<const InspectionRequest> request);
    bool hasWork() const;

    // The rest is for the thread that owns the engine, which may be null. There is no result if the request was
    // replaced, or if `interruption` came, after which it is still waiting.
    std::optional<Inspected> serve(Engine* engine, const std::stop_token& interruption);

    // Before the engine does anything else.
    void releasePages() { inspector_.reset(); }

private:
    std::optional<Inspector> inspector_;

    mutable std::mutex mutex_;  // guards the members from here on
    std::shared_ptr<const InspectionRequest> request_;
    bool hasWork_ = false;
    std::stop_source serving_;
};

}  // namespace kvscope
