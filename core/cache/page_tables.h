// Which pages hold one sequence's keys, values and recurrent state. This is bookkeeping, and never touches a device.
#pragma once

#include "cache/cache_group.h"
#include "cache/state_table.h"
#include "protocol/step_record.h"

#include <optional>
#include <span>
#include <vector>

namespace kvscope {

// A step is a transaction: `reserve` before it, then `commit` if it came back clean, or else `rollBack`.
class PageTables {
public:
    static constexpr std::size_t maxCheckpoints = 4;

    // `groups` must outlive this object.
    PageTables(std::span<CacheGroup> groups, int contextTokens);
    ~PageTables();
    PageTables(const PageTables&) = delete;
    PageTables& operator=(const PageTables&) = delete;

    // The positions below this one have been computed.
    int length() const { return length_; }

    // The slot with the recurrent state after those positions. It is unset if there are none, or no such state.
    PageReference state() const { return state_ ? state_->current() : PageReference{}; }

    // Allocates pages for the positions up to `newLength`, but not beyond the context. The recurrent state gets a fresh
    // slot for the last of them, and one for each checkpoint on the way, which may displace an older checkpoint.
    void reserve(int newLength);

    // Advances the length, and releases the pages that have left the window and belong to no checkpoint.
    void commit(int newLength);

    // Releases the pages that `reserve` allocated.
    void rollBack();

    // Goes back to `target`, or to the nearest position before it whose window is still whole and whose recurrent
    // state is held, and returns that position. A window with a gap cannot be patched, because its keys depend on the
    // windows before it, and a state cannot be made to forget a token.
    int rewind(int target);

    // Keeps a window plus one page before `position`, so that a rewind to it, or just short of it, needs no prefill.
    // The position may lie ahead. Beyond `maxCheckpoints`, the oldest checkpoint is dropped.
    // With recurrent state, the checkpoint is that state and the windows at the last block end up to `position`, and
    // the CheckpointBudget decides by `reason` how long it stays.
    void addCheckpoint(int position, CheckpointReason reason = CheckpointReason::Turn);

    bool hasState() const { return state_.has_value(); }

    // See StateTable::takeTurn. Without recurrent state it does nothing, and returns true.
    bool takeTurn() { return !state_ || state_->takeTurn(); }

    // The lengths, in ascending order, to which the recurrent state can be restored from a checkpoint.
    std::vector<int> checkpointPositions() const;

    // From now on, its checkpoints of recurrent state never displace those of an answer.
    void becomeGuest();

    // See StateTable::forgoCheckpoints. Without recurrent state it returns false.
    bool forgoStateCheckpoints() { return state_ && state_->forgoCheckpoints(); }

    // From now on, sliding layers release no pages.
    void keepEverything() { keepsEverything_ = true; }

    // Drops the checkpoints that the sequence has reached, and returns whether there were any. Those of recurrent state
    // are left to their budget, but the windows of any that it has dropped are released.
    bool dropCheckpoints();

    // Replaces the contents with `other`'s first `length` positions, or as many as its full pages and windows cover.
    int sharePrefix(const PageTables& other, int length);

    // Replaces the contents with pages held elsewhere: [blocks, groups], with no gap in any group's view of the end.
    void adopt(std::span<const PageReference> pages);

    int blockCount() const { return blockCount_; }

    // The page tables of all groups, as [groups, blockCount].
    std::span<const PageReference> entries() const { return entries_; }

    std::span<const PageReference> tableOf(int group) const;

    // The table's entry, except that the recurrent group has the current state in the sequence's last block.
    PageReference pageAt(int group, int block) const;

    int heldPages(int group) const;
    std::vector<PositionRange> heldPositions(int group) const;

private:
    std::span<PageReference> editTable(int group);
    int groupCount() const { return static_cast<int>(groups_.size()); }
    int pageGroupCount() const { return groupCount() - (state_ ? 1 : 0); }  // those that hold keys and values
    void releaseBlock(int group, int block);
    void releaseOutsideWindows();
    int resumableLength(int target) const;

    std::span<CacheGroup> groups_;
    int blockCount_;
    int length_ = 0;
    bool keepsEverything_ = false;
    std::vector<PageReference> entries_;
    std::vector<int> checkpoints_;  // oldest first; only without recurrent state
    std::optional<StateTable> state_;
};

}  // namespace kvscope
