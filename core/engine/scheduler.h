// Continuous batching: answers join and leave between steps, and prefill chunks share steps with decoding.
#pragma once

#include "engine/generation.h"
#include "engine/page_mapper.h"
#include "engine/prompt_history.h"
#include "engine/step_batch.h"

#include <limits>

namespace kvscope {

// An engine has one scheduler, which lives as long as the engine does.
class Scheduler {
public:
    explicit Scheduler(Engine& engine);

    bool hasRoomFor(int answers) const { return std::ssize(active_) + answers <= engine_.options().parallel; }
    bool isIdle() const { return active_.empty(); }
    bool hasUnpausedAnswers() const;

    // The caller must check `hasRoomFor` first. Anything that goes wrong from here on is reported in the Answer.
    void add(std::unique_ptr<Generation> generation);

    // Runs at most one step for the answers and one for prompts that are scored, and gives the answers that have ended
    // to their listeners. Returns false if there is nothing to do until an answer is added, resumed or cancelled.
    bool step();

    // Gives the answers that have ended to their listeners, without running a step.
    void dismissEnded();

    // Drops every answer without telling its listener. It is for recovering from an unexpected exception.
    void clear();

    // The KV cache was lost with the GPU, so each answer prefills its text again.
    void restartOnCpu(const Fault& loss);

private:
    StepBatch gather(bool scores);
    bool hasRoomToStart(Generation& generation) const;
    bool start(Generation& generation);
    bool waitsForSharedPrefix(const Generation& generation);
    PromptHistory* historyOf(const Generation& generation);
    void announceStart(Generation& generation, std::optional<CacheMiss> miss);
    void run(const StepBatch& batch);
    void absorb(const StepBatch& batch, std::span<const FeedResult> results, double seconds);
    bool relieve(const Feed& first);
    bool preemptPaused();
    void end(Generation& generation, Finish finish);
    void release(Generation& generation);
    std::vector<Generation*> running() const;
    bool cachesEagerly() const;

    Engine& engine_;
    PromptHistory chatHistory_;
    PromptHistory servedHistory_;
    PageMapper pageMapper_;
    bool isBatching_ = false;  // false while one answer has had the scheduler to itself since it was added
    int mostRunning_;          // falls when pages run out, and rises again as answers end
    int chunkTokens_ = std::numeric_limits<int>::max();  // falls when pages run out too
    bool mayReleaseSlabs_ = true;
    std::int64_t steps_ = 0;
    std::vector<std::unique_ptr<Generation>> active_;  // the user's and then the served ones, each the oldest first
};

}  // namespace kvscope
