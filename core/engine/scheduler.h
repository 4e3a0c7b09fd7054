// Continuous batching: answers join and leave between steps, and prompts are chunked among the others' tokens.
#pragma once

#include "engine/generation.h"

#include <limits>

namespace kvscope {

// An engine has one at a time, and does nothing else while it does.
class Scheduler {
public:
    // `parallel` is at most the engine's.
    Scheduler(Engine& engine, int parallel);
    ~Scheduler();
    Scheduler(const Scheduler&) = delete;
    Scheduler& operator=(const Scheduler&) = delete;

    bool hasRoom() const { return std::ssize(active_) < parallel_; }
    bool isIdle() const { return active_.empty(); }

    // Needs room. Throws as Generation's constructor does; anything that goes wrong later is in the answer.
    void add(Request request);

    // Runs at most one step, and returns the answers that have ended.
    std::vector<Answer> step();

private:
    struct Batch {
        std::vector<Generation*> members;
        std::vector<Feed> feeds;
        std::vector<int> positions;  // of each feed's first token
        std::vector<Generation*> drawing;
    };

    Batch gather();
    bool start(Generation& generation);
    bool sharesAPromptUnderWay(const Generation& generation);
    void run(const Batch& batch);
    void absorb(Generation& generation, const Feed& feed, const StepOutcome& outcome, double seconds);
    bool relieve(const Feed& first);
    void afterDeviceFailure(Generation& first);
    void afterFault(Generation& generation);
    void release(Generation& generation);
    std::vector<Generation*> running() const;
    bool cachesEagerly() const;
    std::shared_ptr<const PageMap> mapPages();

    Engine& engine_;
    int parallel_;
    int mostRunning_;                                    // falls when pages run out, and rises again as answers end
    int chunkTokens_ = std::numeric_limits<int>::max();  // falls then too
    bool mayReleaseSlabs_ = true;
    std::int64_t steps_ = 0;
    std::vector<std::unique_ptr<Generation>> active_;  // the oldest first
    std::shared_ptr<const PageMap> pages_;
};

}  // namespace kvscope
