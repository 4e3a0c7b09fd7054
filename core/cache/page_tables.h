// Which pages hold one sequence's keys and values. This is bookkeeping only: it never touches a device.
#pragma once

#include "cache/page_pool.h"
#include "cache_layout.h"
#include "protocol/step_record.h"

#include <span>

namespace kvscope {

constexpr int pagesFor(int tokens) {
    return (tokens + pageTokens - 1) / pageTokens;
}

// The layers that keep the same positions, and so share a pool and a table.
struct CacheGroup {
    int keptTokens = 0;  // the window, or 0 to keep everything
    PagePool pool;
};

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

    // Allocates pages for the positions up to `newLength`, but not beyond the context.
    void reserve(int newLength);

    // Advances the length, and releases the pages that have left the window and belong to no checkpoint.
    void commit(int newLength);

    // Releases the pages that `reserve` allocated.
    void rollBack();

    // Goes back to `target`, or to the nearest position before it whose window is still whole, and returns that
    // position. A window with a gap cannot be patched, because its keys depend on the windows before it.
    int rewind(int target);

    // Keeps a window plus one page before `position`, so that a rewind to it, or just short of it, needs no prefill.
    // The position may lie ahead. Beyond `maxCheckpoints`, the oldest checkpoint is dropped.
    void addCheckpoint(int position);

    // From now on, sliding layers release no pages.
    void keepEverything() { keepsEverything_ = true; }

    // Drops the checkpoints that the sequence has reached, and returns whether there were any.
    bool dropCheckpoints();

    // Replaces the contents with `other`'s first `length` positions, or as many as its full pages and windows cover.
    int sharePrefix(const PageTables& other, int length);

    // Replaces the contents with pages held elsewhere: [blocks, groups], with no gap within any group's window.
    void adopt(std::span<const PageReference> pages);

    int blockCount() const { return blockCount_; }

    // The page tables of all groups, as [groups, blockCount].
    std::span<const PageReference> entries() const { return entries_; }

    std::span<const PageReference> tableOf(int group) const;

    int heldPages(int group) const;
    std::vector<PositionRange> heldPositions(int group) const;

private:
    std::span<PageReference> editTable(int group);
    int groupCount() const { return static_cast<int>(groups_.size()); }
    void releaseBlock(int group, int block);
    void releaseOutsideWindows();
    int resumableLength(int target) const;

    std::span<CacheGroup> groups_;
    int blockCount_;
    int length_ = 0;
    bool keepsEverything_ = false;
    std::vector<PageReference> entries_;
    std::vector<int> checkpoints_;  // oldest first
};

}  // namespace kvscope
