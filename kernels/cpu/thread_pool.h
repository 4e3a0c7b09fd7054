// Threads that share the tasks of one kernel.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace kvscope {

class ThreadPool {
public:
    explicit ThreadPool(int threads);  // counting the caller's
    ~ThreadPool();

    int size() const { return static_cast<int>(helpers_.size()) + 1; }

    // Calls `task(index, thread)`, which must not throw, for each index from 0 to count - 1, and returns when all are
    // done. Whichever thread is free takes the next, so a thread that is asleep or has lost its core holds nobody up.
    template <typename Task>
    void run(int count, const Task& task) {
        if (count == 1) {
            task(0, 0);
            return;
        }
        share({&task, [](const void* own, int index, int thread) { (*static_cast<const Task*>(own))(index, thread); },
               count});
    }

private:
    struct Job {
        const void* task = nullptr;
        void (*call)(const void* task, int index, int thread) = nullptr;
        int count = 0;
    };

    void share(const Job& job);
    void help(int thread);
    void takeTasks(int thread);
    bool noteProcessor(int thread);
    void sleepUntilWork();
    void wakeHelpers();
    void stopHelpers();

    std::vector<std::atomic<int>> processors_;  // where each thread last ran
    std::vector<std::thread> helpers_;
    std::atomic<int> sleepers_ = 0;
    std::mutex sleepMutex_;
    std::condition_variable workArrived_;         // MinGW's std::atomic::wait can miss a notification
    alignas(64) std::atomic<int> unclaimed_ = 0;  // negative tells the helpers to end
    Job job_;                                     // in the cache line that a claim brings along
    alignas(64) std::atomic<int> unfinished_ = 0;
};

}  // namespace kvscope
