#include "cache/state_table.h"

#include <algorithm>
#include <utility>

namespace kvscope {

PageReference StateTable::stateIn(int block) const {
    return block + 1 == pagesFor(length_) ? current_ : entries_[block];
}

int StateTable::restorableLength(int target) const {
    if (target >= length_) {
        return length_;
    }
    int blocks = target / pageTokens;
    while (blocks > 0 && entries_[blocks - 1].page == noValue) {
        --blocks;
    }
    return blocks * pageTokens;
}

void StateTable::keep(int position, CheckpointReason reason) {
    const int block = position / pageTokens - 1;
    if (block < 0 || block >= std::ssize(entries_)) {
        return;
    }
    reason = isGuest_ ? CheckpointReason::Guest : reason;
    if (block >= length_ / pageTokens) {
        CheckpointReason& wanted = wanted_[block];
        wanted = std::max(wanted, reason);
        return;
    }
    if (block == latestBlock_) {
        latestLastsAs_ = std::max(latestLastsAs_.value_or(reason), reason);
    }
    if (entries_[block].page != noValue) {
        group_.checkpoints.renew(entries_[block], reason);
    } else if ((block + 1) * pageTokens == length_) {
        keepCurrent(reason);
    }
}

bool StateTable::takeTurn() {
    bool goesOn = false;
    for (int block = 0; block < length_ / pageTokens; ++block) {
        const PageReference slot = entries_[block];
        const auto reason = slot.page != noValue ? group_.checkpoints.reasonOf(slot) : CheckpointReason::Guest;
        goesOn = reason == CheckpointReason::Latest || reason == CheckpointReason::Turn;
        if (goesOn) {
            group_.checkpoints.setReason(slot, CheckpointReason::Message);
        }
    }
    return goesOn || length_ % pageTokens != 0;
}

bool StateTable::forgoCheckpoints() {
    for (int block = 0; block < length_ / pageTokens; ++block) {
        release(block);
    }
    return !std::exchange(forgoesCheckpoints_, true);
}

bool StateTable::claim(int block, CheckpointReason reason) {
    return !forgoesCheckpoints_ && group_.checkpoints.claim(group_.pool, block, reason);
}

// A later block is whole now.
void StateTable::passLatest() {
    if (latestBlock_ == noValue || entries_[latestBlock_].page == noValue) {
        return;
    }
    if (!latestLastsAs_) {
        release(latestBlock_);
    } else if (!isGuest_ && group_.checkpoints.reasonOf(entries_[latestBlock_]) == CheckpointReason::Latest) {
        group_.checkpoints.setReason(entries_[latestBlock_], *latestLastsAs_);
    }
}

// Makes the current state, which is at the end of a block, a checkpoint as well.
void StateTable::keepCurrent(CheckpointReason reason) {
    const int block = length_ / pageTokens - 1;
    PageReference& entry = entries_[block];
    group_.checkpoints.share(group_.pool, entry, current_);  // a sequence that shares the slot may have made it one
    if (entry.page == noValue && claim(block, reason)) {
        group_.pool.retain(current_);
        entry = current_;
        group_.checkpoints.add(entry, block, reason);
    }
}

// Returns why the end of `block` should be a checkpoint even when it is not the last whole one.
std::optional<CheckpointReason> StateTable::lastingReasonFor(int block) const {
    if (const auto wanted = wanted_.find(block); wanted != wanted_.end()) {
        return wanted->second;
    }
    if (!isGuest_ && group_.checkpoints.isIntervalEnd(block)) {
        return CheckpointReason::Interval;
    }
    return std::nullopt;
}

// Returns why the end of `block` should be a checkpoint, in a step that passes it on its way to `newLength`.
std::optional<CheckpointReason> StateTable::reasonFor(int block, int newLength) const {
    const std::optional<CheckpointReason> lasting = lastingReasonFor(block);
    if (block + 1 != newLength / pageTokens) {
        return lasting;
    }
    const CheckpointReason latest = isGuest_ ? CheckpointReason::Guest : CheckpointReason::Latest;
    return std::max(lasting.value_or(latest), latest);
}

void StateTable::reserve(int newLength) {
    if (newLength <= length_ || pagesFor(newLength) > std::ssize(entries_)) {
        return;  // past the context, the kernels' guard finds no slot
    }
    lastBlock_ = pagesFor(newLength) - 1;
    std::vector<std::pair<CheckpointReason, int>> candidates;
    for (int block = length_ / pageTokens; block < lastBlock_; ++block) {
        if (const auto reason = reasonFor(block, newLength)) {
            candidates.emplace_back(*reason, block);
        }
    }
    // A claim cannot displace another of the same step, so the strongest go first.
    std::ranges::sort(candidates, std::greater());
    for (const auto& [reason, block] : candidates) {
        if (claim(block, reason)) {
            claimed_[block] = reason;
            entries_[block] = group_.pool.allocate();
        }
    }
    entries_[lastBlock_] = group_.pool.allocate();
}

void StateTable::commit(int newLength) {
    if (lastBlock_ == noValue) {
        return;
    }
    const bool endsBlock = newLength / pageTokens > length_ / pageTokens;
    setCurrent(std::exchange(entries_[std::exchange(lastBlock_, noValue)], {}), newLength);
    for (const auto& [block, reason] : std::exchange(claimed_, {})) {
        group_.checkpoints.add(entries_[block], block, reason);
    }
    if (!endsBlock) {
        return;
    }
    passLatest();
    latestBlock_ = newLength / pageTokens - 1;
    latestLastsAs_ = lastingReasonFor(latestBlock_);
    if (newLength % pageTokens == 0) {
        keepCurrent(*reasonFor(latestBlock_, newLength));
    }
    wanted_.erase(wanted_.begin(), wanted_.upper_bound(latestBlock_));
}

void StateTable::rollBack() {
    if (lastBlock_ != noValue) {
        group_.pool.release(std::exchange(entries_[std::exchange(lastBlock_, noValue)], {}));
    }
    for (const auto& [block, reason] : std::exchange(claimed_, {})) {
        group_.pool.release(std::exchange(entries_[block], {}));
        group_.checkpoints.unclaim();
    }
}

void StateTable::rewind(int length) {
    wanted_.clear();
    forgoesCheckpoints_ = false;
    if (length == length_) {
        return;
    }
    const int blocks = length / pageTokens;
    const int blocksBefore = length_ / pageTokens;
    const PageReference restored = blocks > 0 ? entries_[blocks - 1] : PageReference{};
    if (blocks > 0) {
        group_.pool.retain(restored);
    }
    setCurrent(restored, length);
    for (int block = blocks; block < blocksBefore; ++block) {
        release(block);
    }
    latestBlock_ = latestBlock_ < blocks ? latestBlock_ : noValue;
}

void StateTable::adopt(std::span<const PageReference> slots) {
    for (std::size_t block = 0; block < slots.size(); ++block) {
        group_.checkpoints.share(group_.pool, entries_[block], slots[block]);
    }
    if (!slots.empty()) {
        group_.pool.retain(slots.back());
        setCurrent(slots.back(), static_cast<int>(slots.size()) * pageTokens);
    }
}

// Takes over the caller's hold on `slot`.
void StateTable::setCurrent(PageReference slot, int length) {
    if (current_.page != noValue) {
        group_.pool.release(current_);
    }
    current_ = slot;
    length_ = length;
}

}  // namespace kvscope
