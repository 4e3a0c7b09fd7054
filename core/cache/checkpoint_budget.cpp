#include "cache/checkpoint_budget.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

namespace kvscope {
namespace {

// In the order of CheckpointReason. A text has many weak checkpoints but only one Latest and one Turn. Those two weigh
// so much more that they outlast the weak ones of the many other texts that may come before the conversation goes on.
constexpr std::array<double, 7> checkpointWeights{0, 1, 2, 3, 24, 32, 64};

}  // namespace

CheckpointBudget::Checkpoint CheckpointBudget::newCheckpoint(int block, CheckpointReason reason) const {
    return {.block = block, .reason = reason, .askedAt = texts_};
}

CheckpointBudget::Rank CheckpointBudget::rankOf(const Checkpoint& checkpoint) const {
    double weight = checkpointWeights.at(static_cast<int>(checkpoint.reason));
    if (checkpoint.reason == CheckpointReason::Interval) {
        // Every second one weighs a little more, every fourth more still, and so on, so a long text thins out evenly.
        weight += std::countr_zero(static_cast<unsigned>((checkpoint.block + 1) / intervalBlocks_)) / 32.0;
    }
    return {weight / static_cast<double>(1 + texts_ - checkpoint.askedAt), checkpoint.block};
}

void CheckpointBudget::startText() {
    ++texts_;
    limit_ = most_;
    isShort_ = false;
}

int CheckpointBudget::limitFor(CheckpointReason reason) const {
    return limit_ + (reason == CheckpointReason::Guest && !isShort_ ? std::min(most_, guestCheckpoints) : 0);
}

bool CheckpointBudget::dropWeakest(PagePool& pool, Rank below) {
    const auto weakest = std::ranges::min_element(bySlot_, {}, [this](const auto& at) { return rankOf(at.second); });
    if (weakest == bySlot_.end() || rankOf(weakest->second) > below) {
        return false;
    }
    for (PageReference* entry : weakest->second.entries) {
        pool.release(std::exchange(*entry, {}));
    }
    bySlot_.erase(weakest);
    return true;
}

bool CheckpointBudget::claim(PagePool& pool, int block, CheckpointReason reason) {
    while (count() + claimed_ >= limitFor(reason)) {
        if (!dropWeakest(pool, rankOf(newCheckpoint(block, reason)))) {
            return false;
        }
    }
    ++claimed_;
    return true;
}

void CheckpointBudget::add(PageReference& entry, int block, CheckpointReason reason) {
    unclaim();
    Checkpoint& added = bySlot_[entry.page] = newCheckpoint(block, reason);
    added.entries.push_back(&entry);
}

void CheckpointBudget::share(PagePool& pool, PageReference& entry, PageReference slot) {
    if (const auto found = bySlot_.find(slot.page); found != bySlot_.end()) {
        pool.retain(slot);
        entry = slot;
        found->second.entries.push_back(&entry);
    }
}

void CheckpointBudget::release(PagePool& pool, PageReference& entry) {
    if (entry.page == noValue) {
        return;
    }
    std::vector<PageReference*>& entries = bySlot_.at(entry.page).entries;
    std::erase(entries, &entry);
    if (entries.empty()) {
        bySlot_.erase(entry.page);
    }
    pool.release(std::exchange(entry, {}));
}

void CheckpointBudget::renew(PageReference slot, CheckpointReason reason) {
    Checkpoint& checkpoint = bySlot_.at(slot.page);
    if (rankOf(newCheckpoint(checkpoint.block, reason)) > rankOf(checkpoint)) {
        checkpoint.reason = reason;
        checkpoint.askedAt = texts_;
    }
}

bool CheckpointBudget::shrink(PagePool& pool) {
    const bool couldGrow = limitFor(CheckpointReason::Guest) > count();
    const bool hasGiven = couldGrow || dropWeakest(pool, {std::numeric_limits<double>::infinity(), 0});
    limit_ = std::min(limit_, count());
    isShort_ = true;
    return hasGiven;
}

}  // namespace kvscope
