// Which slots hold one sequence's recurrent state and its checkpoints. kernels/state_layout.h says how a step uses
// them.
//
// A slot is written by one step and never again, so any number of sequences may start from it.
#pragma once

#include "cache/cache_group.h"

#include <map>
#include <optional>
#include <span>
#include <vector>

namespace kvscope {

// The functions that change the length are those of PageTables, which says more about them.
class StateTable {
public:
    // `entries` has one for each block. Between steps, those that are set are checkpoints. Both must outlive this.
    StateTable(CacheGroup& group, std::span<PageReference> entries) : group_(group), entries_(entries) {}

    // The state after all of the sequence's tokens; unset while there are none.
    PageReference current() const { return current_; }

    // The state after the sequence's latest token in `block`, if it is still held.
    PageReference stateIn(int block) const;

    // Returns the greatest length up to `target` after which the state is held, or 0.
    int restorableLength(int target) const;

    // Asks for a checkpoint at the end of the last whole block up to `position`. One that lies ahead is made when a
    // step gets there, and one that was passed without being kept cannot be made any more.
    void keep(int position, CheckpointReason reason);

    // A new text starts from the current state. The checkpoints that earlier texts left on the way here for their next
    // turn have served, and become weak. Returns false if the text starts from some other checkpoint, or from nothing.
    bool takeTurn();

    // From now on it makes only the weakest checkpoints, and gives no other one more worth.
    void becomeGuest() { isGuest_ = true; }

    // Releases its checkpoints, and makes none until the next rewind. Returns false if it has done so already.
    bool forgoCheckpoints();

    void reserve(int newLength);
    void commit(int newLength);
    void rollBack();
    void rewind(int length);  // to a result of restorableLength

    // Takes over, into an empty table, a slot or none for each whole block. The last one is the current state.
    void adopt(std::span<const PageReference> slots);

private:
    std::optional<CheckpointReason> lastingReasonFor(int block) const;
    std::optional<CheckpointReason> reasonFor(int block, int newLength) const;
    bool claim(int block, CheckpointReason reason);
    void release(int block) { group_.checkpoints.release(group_.pool, entries_[block]); }
    void passLatest();
    void keepCurrent(CheckpointReason reason);
    void setCurrent(PageReference slot, int length);

    CacheGroup& group_;
    std::span<PageReference> entries_;
    int length_ = 0;
    PageReference current_;
    bool isGuest_ = false;
    bool forgoesCheckpoints_ = false;
    std::map<int, CheckpointReason> wanted_;  // by block, for the blocks that are not whole yet

    // The last whole block, and why its checkpoint should stay once a later block is whole.
    int latestBlock_ = noValue;
    std::optional<CheckpointReason> latestLastsAs_;

    // The step under way writes a slot for its last token, and one for each checkpoint before that.
    int lastBlock_ = noValue;
    std::map<int, CheckpointReason> claimed_;  // by block
};

}  // namespace kvscope
