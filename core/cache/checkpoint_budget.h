// Which state slots are kept as checkpoints. All sequences and the prefix cache share one budget, so it knows every
// table entry that names a checkpoint, and clears them all when it drops one.
#pragma once

#include "cache/page_pool.h"

#include <cstdint>
#include <map>
#include <vector>

namespace kvscope {

// Why a checkpoint is kept, from the weakest reason to the strongest.
enum class CheckpointReason {
    Guest,     // an inspection or a diagnostic made it, which must never displace an answer's
    Interval,  // it is one of those spread along a long text
    Message,   // a message starts or ends there, or an earlier turn needed it
    Opening,   // the system prompt ends there
    Latest,    // it is the last whole block of a text, and so the end of an answer once that has ended
    Fork,      // two texts diverge there
    Turn,      // the last message of a prompt ends there, so the next turn can resume whatever becomes of the answer
};

// A checkpoint's worth is its reason's weight, divided by one more than the number of texts that have started since it
// was last asked for. When the budget is full, the checkpoint of least worth makes way, and of equals the earliest.
class CheckpointBudget {
public:
    // Guests may have this many beyond the budget, which is usually full, so that an inspection can step back cheaply.
    static constexpr int guestCheckpoints = 2;

    CheckpointBudget() = default;
    CheckpointBudget(int mostCheckpoints, int intervalBlocks)
        : most_(mostCheckpoints), limit_(mostCheckpoints), intervalBlocks_(intervalBlocks) {}

    int most() const { return most_; }
    int count() const { return static_cast<int>(bySlot_.size()); }
    bool isIntervalEnd(int block) const { return (block + 1) % intervalBlocks_ == 0; }

    // Ages every checkpoint, and undoes `shrink`.
    void startText();

    // Makes room for a checkpoint at the end of `block`, unless all others are worth more. `add` or `unclaim` follows.
    bool claim(PagePool& pool, int block, CheckpointReason reason);
    void unclaim() { --claimed_; }

    // Makes the slot that `entry` holds a checkpoint. An entry must not move until it is released or cleared.
    void add(PageReference& entry, int block, CheckpointReason reason);

    // Makes the empty `entry` one more holder of `slot`, if that is a checkpoint.
    void share(PagePool& pool, PageReference& entry, PageReference slot);

    // Empties `entry`, which may be empty already. A checkpoint ends with its last entry.
    void release(PagePool& pool, PageReference& entry);

    // Gives a checkpoint the worth of a new one, unless it has more.
    void renew(PageReference slot, CheckpointReason reason);

    CheckpointReason reasonOf(PageReference slot) const { return bySlot_.at(slot.page).reason; }

    // Replaces a checkpoint's reason, and leaves its age.
    void setReason(PageReference slot, CheckpointReason reason) { bySlot_.at(slot.page).reason = reason; }

    // Memory is short. The first call stops the checkpoints' number from growing, and each later one drops one. Returns
    // false when there is nothing left to give.
    bool shrink(PagePool& pool);

private:
    struct Checkpoint {
        int block = 0;
        CheckpointReason reason = CheckpointReason::Guest;
        std::int64_t askedAt = 0;
        std::vector<PageReference*> entries;
    };

    using Rank = std::pair<double, int>;  // the worth, and the block

    Checkpoint newCheckpoint(int block, CheckpointReason reason) const;
    Rank rankOf(const Checkpoint& checkpoint) const;
    int limitFor(CheckpointReason reason) const;
    bool dropWeakest(PagePool& pool, Rank below);

    int most_ = 0;
    int limit_ = 0;  // below `most_` while memory is short
    bool isShort_ = false;
    int intervalBlocks_ = 1;
    int claimed_ = 0;
    std::int64_t texts_ = 0;
    std::map<int, Checkpoint> bySlot_;
};

}  // namespace kvscope
