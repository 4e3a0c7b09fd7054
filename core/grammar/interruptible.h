// Waiting for work that cannot be stopped, in such a way that the wait can be.
#pragma once

#include "error.h"

#include <chrono>
#include <future>
#include <optional>
#include <thread>

namespace kvscope::grammar {

// Runs `work` on a thread of its own. Returns nothing once `limit` has passed, and throws Cancelled or what `work`
// throws. Work that is given up runs on unheeded, so it must own all that it uses.
template <typename Work, typename Result = std::invoke_result_t<Work>>
std::optional<Result> runInterruptibly(Work work, std::chrono::milliseconds limit, const std::stop_token& stop) {
    constexpr std::chrono::milliseconds patience(10);
    throwIfCancelled(stop);
    const auto deadline = std::chrono::steady_clock::now() + limit;
    std::packaged_task<Result()> task(std::move(work));
    std::future<Result> result = task.get_future();
    std::thread(std::move(task)).detach();
    while (result.wait_for(patience) != std::future_status::ready) {
        throwIfCancelled(stop);
        if (std::chrono::steady_clock::now() >= deadline) {
            return std::nullopt;
        }
    }
    return result.get();
}

}  // namespace kvscope::grammar
