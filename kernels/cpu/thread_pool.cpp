#include "cpu/thread_pool.h"

#include "error.h"
#include "platform/system.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>

namespace kvscope {
namespace {

using Clock = std::chrono::steady_clock;

// The next kernel follows within microseconds and the next step within a millisecond, and a sleeping thread would miss
// the start of either. Past `busyWait`, a waiting thread offers its core to any other that wants it.
constexpr std::chrono::microseconds busyWait{50};
constexpr std::chrono::microseconds waitBeforeSleeping{2000};

// A scheduler may wake a helper on its waker's processor, and leave the two there for a second while another idles.
// The helper then moves itself; but seldom, as on a busy machine the scheduler has its reasons.
constexpr std::chrono::milliseconds timeBetweenMoves{50};

// Whether `condition` came true before it was time to sleep.
template <typename Condition>
bool spinUntil(const Condition& condition) {
    constexpr int spinsPerLookAtClock = 64;  // a pause takes from 10 to 140 cycles, depending on the processor
    for (Clock::time_point start;;) {
        for (int spin = 0; spin < spinsPerLookAtClock; ++spin) {
            if (condition()) {
                return true;
            }
            hwy::Pause();
        }
        const Clock::time_point now = Clock::now();
        if (start == Clock::time_point()) {
            start = now;
        } else if (now - start > waitBeforeSleeping) {
            return false;
        } else if (now - start > busyWait) {
            std::this_thread::yield();
        }
    }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : processors_(std::max(threads, 1)) {
    std::ranges::fill(processors_, -1);
    noteProcessor(0);
    try {
        for (int thread = 1; thread < threads; ++thread) {
            helpers_.emplace_back([this, thread] { help(thread); });
        }
    } catch (const std::system_error& error) {
        stopHelpers();
        throw Error("Cannot start {} threads: {}. Ask for fewer with --threads.", threads, error.what());
    }
}

ThreadPool::~ThreadPool() {
    stopHelpers();
}

void ThreadPool::sleepUntilWork() {
    std::unique_lock lock(sleepMutex_);
    ++sleepers_;
    workArrived_.wait(lock, [this] { return unclaimed_ != 0; });
    --sleepers_;
}

// After a change to unclaimed_: a helper that is not counted yet will see that change before it sleeps.
void ThreadPool::wakeHelpers() {
    if (sleepers_ > 0) {
        const std::lock_guard lock(sleepMutex_);
        workArrived_.notify_all();
    }
}

void ThreadPool::stopHelpers() {
    unclaimed_ = -1;
    wakeHelpers();
    for (std::thread& helper : helpers_) {
        helper.join();
    }
}

void ThreadPool::share(const Job& job) {
    noteProcessor(0);
    unfinished_.store(job.count, std::memory_order_relaxed);
    job_ = job;
    unclaimed_ = job.count;
    wakeHelpers();
    takeTasks(0);
    while (!spinUntil([this] { return unfinished_ == 0; })) {
        std::this_thread::sleep_for(busyWait);  // a helper may have lost its core, and can have this one
    }
}

void ThreadPool::help(int thread) {
    Clock::time_point nextMove;
    while (unclaimed_ >= 0) {
        if (noteProcessor(thread) && Clock::now() >= nextMove) {
            moveOffProcessors(std::vector<int>(processors_.begin(), processors_.end()));
            noteProcessor(thread);
            nextMove = Clock::now() + timeBetweenMoves;
        }
        takeTasks(thread);
        if (!spinUntil([this] { return unclaimed_ != 0; })) {
            sleepUntilWork();
        }
    }
}

// Returns whether a thread with a lower number was last seen there too.
bool ThreadPool::noteProcessor(int thread) {
    const int processor = currentProcessor();
    if (processors_[thread] != processor) {  // a write would take the cache line from all the others
        processors_[thread] = processor;
    }
    return processor >= 0 && std::count(processors_.begin(), processors_.begin() + thread, processor) > 0;
}

void ThreadPool::takeTasks(int thread) {
    // job_ is read only with a task in hand, and `share` cannot go on to change it before that is counted as done.
    int done = 0;
    for (int left = unclaimed_; left > 0;) {
        if (unclaimed_.compare_exchange_weak(left, left - 1)) {
            job_.call(job_.task, job_.count - left, thread);
            ++done;
            left = unclaimed_;
        }
    }
    if (done > 0) {
        unfinished_ -= done;
    }
}

}  // namespace kvscope
