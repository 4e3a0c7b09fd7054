// A mutex that threads get in the order in which they asked for it, so that a busy thread cannot starve the others.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace kvscope {

class TurnLock {
public:
    void lock() {
        std::unique_lock guard(mutex_);
        turnEnded_.wait(guard, [this, ticket = nextTicket_++] { return servedTicket_ == ticket; });
    }

    void unlock() {
        const std::lock_guard guard(mutex_);
        ++servedTicket_;
        turnEnded_.notify_all();
    }

    // Whether one thread holds it and another is waiting.
    bool isWanted() {
        const std::lock_guard guard(mutex_);
        return nextTicket_ > servedTicket_ + 1;
    }

private:
    std::mutex mutex_;
    std::condition_variable turnEnded_;
    std::uint64_t nextTicket_ = 0;
    std::uint64_t servedTicket_ = 0;
};

}  // namespace kvscope
