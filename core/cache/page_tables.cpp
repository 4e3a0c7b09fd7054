#include "cache/page_tables.h"

#include <algorithm>

namespace kvscope {
namespace {

bool isHeld(const PageReference& entry) {
    return entry.page != noValue;
}

}  // namespace

PageTables::PageTables(std::span<CacheGroup> groups, int contextTokens)
    : groups_(groups), blockCount_(pagesFor(contextTokens)), entries_(groups.size() * blockCount_) {
    if (CacheGroup* recurrent = recurrentGroupOf(groups)) {
        state_.emplace(*recurrent, editTable(groupCount() - 1));
    }
}

PageTables::~PageTables() {
    rewind(0);
}

std::span<PageReference> PageTables::editTable(int group) {
    return std::span(entries_).subspan(static_cast<std::size_t>(group) * blockCount_, blockCount_);
}

std::span<const PageReference> PageTables::tableOf(int group) const {
    return entries().subspan(static_cast<std::size_t>(group) * blockCount_, blockCount_);
}

PageReference PageTables::pageAt(int group, int block) const {
    return groups_[group].isRecurrent ? state_->stateIn(block) : tableOf(group)[block];
}

void PageTables::releaseBlock(int group, int block) {
    if (PageReference& entry = editTable(group)[block]; isHeld(entry)) {
        groups_[group].pool.release(entry);
        entry = {};
    }
}

void PageTables::reserve(int newLength) {
    if (state_) {
        state_->reserve(newLength);
    }
    for (int group = 0; group < pageGroupCount(); ++group) {
        for (int block = length_ / pageTokens; block < std::min(pagesFor(newLength), blockCount_); ++block) {
            if (PageReference& entry = editTable(group)[block]; !isHeld(entry)) {
                entry = groups_[group].pool.allocate();
            }
        }
    }
}

void PageTables::commit(int newLength) {
    if (state_) {
        state_->commit(newLength);
    }
    length_ = newLength;
    releaseOutsideWindows();
}

void PageTables::releaseOutsideWindows() {
    for (int group = 0; group < groupCount(); ++group) {
        const int window = keepsEverything_ ? 0 : groups_[group].keptTokens;
        const auto precedesState = [&](int block) {
            for (int last = block; last < length_ / pageTokens; ++last) {
                if (groups_[group].firstBlockInView((last + 1) * pageTokens) > block) {
                    break;
                }
                if (isHeld(tableOf(groupCount() - 1)[last])) {
                    return true;
                }
            }
            return false;
        };
        for (int block = 0; window > 0 && block < firstRecentBlock(window, length_); ++block) {
            const auto keepsBlock = [&](int checkpoint) {
                return block >= (checkpoint - window - pageTokens) / pageTokens && block < pagesFor(checkpoint);
            };
            if (isHeld(tableOf(group)[block]) &&
                !(state_ ? precedesState(block) : std::ranges::any_of(checkpoints_, keepsBlock))) {
                releaseBlock(group, block);
            }
        }
    }
}

int PageTables::resumableLength(int target) const {
    int length = std::min(target, length_);
    for (int before = -1; length != before;) {
        before = length;
        length = state_ ? state_->restorableLength(length) : length;
        for (int group = 0; group < pageGroupCount(); ++group) {
            const auto table = tableOf(group);
            const int firstBlock = groups_[group].firstBlockInView(length);
            for (int block = pagesFor(length) - 1; block >= firstBlock; --block) {
                const bool wouldBeWritten = block == length / pageTokens;
                if (!isHeld(table[block]) || (wouldBeWritten && groups_[group].pool.isShared(table[block]))) {
                    length = block * pageTokens;
                }
            }
        }
    }
    return length;
}

int PageTables::rewind(int target) {
    length_ = resumableLength(target);
    rollBack();
    if (state_) {
        state_->rewind(length_);
    }
    std::erase_if(checkpoints_, [this](int checkpoint) { return checkpoint > length_; });
    return length_;
}

void PageTables::rollBack() {
    if (state_) {
        state_->rollBack();
    }
    for (int group = 0; group < pageGroupCount(); ++group) {
        for (int block = pagesFor(length_); block < blockCount_; ++block) {
            releaseBlock(group, block);
        }
    }
}

void PageTables::addCheckpoint(int position, CheckpointReason reason) {
    if (state_) {
        state_->keep(position, reason);
        return;
    }
    std::erase(checkpoints_, position);
    checkpoints_.push_back(position);
    if (checkpoints_.size() > maxCheckpoints) {
        checkpoints_.erase(checkpoints_.begin());
    }
}

std::vector<int> PageTables::checkpointPositions() const {
    std::vector<int> positions;
    for (int blocks = 1; state_ && blocks <= length_ / pageTokens; ++blocks) {
        // The prefix cache may have evicted the window of a checkpoint that came from there.
        bool isWhole = isHeld(tableOf(groupCount() - 1)[blocks - 1]);
        for (int group = 0; isWhole && group < pageGroupCount(); ++group) {
            const auto view =
                tableOf(group).first(blocks).subspan(groups_[group].firstBlockInView(blocks * pageTokens));
            isWhole = groups_[group].keptTokens == 0 || std::ranges::all_of(view, isHeld);
        }
        if (isWhole) {
            positions.push_back(blocks * pageTokens);
        }
    }
    return positions;
}

void PageTables::becomeGuest() {
    if (state_) {
        state_->becomeGuest();
    }
}

bool PageTables::dropCheckpoints() {
    const bool hadAny = std::erase_if(checkpoints_, [this](int checkpoint) { return checkpoint <= length_; }) > 0;
    releaseOutsideWindows();
    return hadAny;
}

int PageTables::sharePrefix(const PageTables& other, int length) {
    // The page that `other` is still writing cannot be shared.
    const int blocks = other.resumableLength(std::min(length, other.length_) / pageTokens * pageTokens) / pageTokens;
    std::vector<PageReference> pages;
    for (int block = 0; block < blocks; ++block) {
        for (int group = 0; group < groupCount(); ++group) {
            pages.push_back(other.pageAt(group, block));
        }
    }
    adopt(pages);
    return length_;
}

void PageTables::adopt(std::span<const PageReference> pages) {
    rewind(0);
    std::vector<PageReference> slots;
    for (int index = 0; index < std::ssize(pages); ++index) {
        if (groups_[index % groupCount()].isRecurrent) {
            slots.push_back(pages[index]);
        } else if (isHeld(pages[index])) {
            groups_[index % groupCount()].pool.retain(pages[index]);
            editTable(index % groupCount())[index / groupCount()] = pages[index];
        }
    }
    if (state_) {
        state_->adopt(slots);
    }
    commit(static_cast<int>(pages.size()) / groupCount() * pageTokens);
}

int PageTables::heldPages(int group) const {
    const auto table = tableOf(group);
    return static_cast<int>(std::count_if(table.begin(), table.end(), isHeld));
}

std::vector<PositionRange> PageTables::heldPositions(int group) const {
    std::vector<PositionRange> ranges;
    for (int block = 0; block < pagesFor(length_); ++block) {
        if (!isHeld(tableOf(group)[block])) {
            continue;
        }
        const int begin = block * pageTokens;
        if (ranges.empty() || ranges.back().end != begin) {
            ranges.push_back({begin, begin});
        }
        ranges.back().end = std::min(begin + pageTokens, length_);
    }
    return ranges;
}

}  // namespace kvscope
