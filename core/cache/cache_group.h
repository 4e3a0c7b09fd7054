// The layers that keep the same positions, and so share a pool of pages and, in each sequence, a table.
#pragma once

#include "cache/checkpoint_budget.h"
#include "cache/page_pool.h"
#include "cache_layout.h"

#include <algorithm>
#include <span>

namespace kvscope {

constexpr int pagesFor(int tokens) {
    return (tokens + pageTokens - 1) / pageTokens;
}

// A sequence keeps the window before the end of its last full page, so that the prefix cache can resume from there.
constexpr int firstRecentBlock(int windowTokens, int length) {
    return std::max(0, length - length % pageTokens - windowTokens) / pageTokens;
}

struct CacheGroup {
    // A sequence needs this group's entries from this block on in order to continue after `length` tokens.
    int firstBlockInView(int length) const {
        const int tokensInView = isRecurrent ? 1 : keptTokens > 0 ? keptTokens - 1 : length;
        return std::max(0, length - tokensInView) / pageTokens;
    }

    int keptTokens = 0;  // the window, or 0 to keep everything
    PagePool pool;
    bool isRecurrent = false;      // its pages are state slots. A model has at most one such group, and it is the last
    CheckpointBudget checkpoints;  // only for a recurrent group
};

// Returns null for a model without recurrent state.
inline CacheGroup* recurrentGroupOf(std::span<CacheGroup> groups) {
    return groups.back().isRecurrent ? &groups.back() : nullptr;
}

}  // namespace kvscope
