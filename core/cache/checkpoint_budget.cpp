#include "cache/checkpoint_budget.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

namespace kvscope {
namespace {

constexpr std::array<double, 6> checkpointWeights{0, 1, 3, 4, 6, 16};  // in the order of CheckpointReason

}  // namespace

CheckpointBudget::Checkpoint CheckpointBudget::newCheckpoint(int block, CheckpointReason reason) const {
    Checkpoint checkpoint{.block = block, .weight = checkpointWeights.at(static_cast<int>(reason)), .askedAt = texts_};
    if (reason == CheckpointReason::Interval) {
        // Every second one weighs a little more, every fourth more still, and so on, so a long text thins out evenly.
        checkpoint.weight += std::countr_zero(static_cast<unsigned>((block + 1) / intervalBlocks_)) / 32.0;
    }
    return checkpoint;
}

CheckpointBudget::Rank CheckpointBudget::rankOf(const Checkpoint& checkpoint) const {
    return {checkpoint.weight / static_cast<double>(1 + texts_ - checkpoint.askedAt), checkpoint.block};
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
    if (const Checkpoint renewed = newCheckpoint(checkpoint.block, reason); rankOf(renewed) > rankOf(checkpoint)) {
        checkpoint.weight = renewed.weight;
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
