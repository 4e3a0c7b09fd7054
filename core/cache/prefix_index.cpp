#include "cache/prefix_index.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

constexpr int keptWindows = 4;
constexpr int leastKeptPages = 128;
constexpr std::size_t rememberedContexts = 4;  // nodes outnumber the idle pages of a full layer by this much

// A window need not start with a page, and a checkpoint keeps one page more.
int pagesOfOneWindow(int windowTokens, int contextTokens) {
    return std::min(windowTokens / pageTokens, pagesFor(contextTokens)) + 3;
}

}  // namespace

PrefixIndex::PrefixIndex(std::span<CacheGroup> groups, int contextTokens)
    : groups_(groups), contextTokens_(contextTokens), pageQueues_(groups.size()) {}

// A sliding layer's memory must not grow with the context.
int PrefixIndex::idlePagesPerContext(int keptTokens, int contextTokens) {
    return std::max(keptTokens > 0 ? keptWindows * pagesOfOneWindow(keptTokens, contextTokens)
                                   : pagesFor(contextTokens),
                    leastKeptPages);
}

void PrefixIndex::moveToBack(Queue& queue, Node* node, Place& place) {
    if (place) {
        queue.splice(queue.end(), queue, *place);
    } else {
        place = queue.insert(queue.end(), node);
    }
}

PrefixIndex::Key PrefixIndex::keyOf(std::uint64_t parent, std::span<const TokenId> tokens, int block) {
    Key key{parent, {}};
    std::ranges::copy(tokens.subspan(static_cast<std::size_t>(block) * pageTokens, pageTokens), key.second.begin());
    return key;
}

PrefixMatch PrefixIndex::find(std::span<const TokenId> tokens, bool longRope) {
    const auto groupCount = static_cast<int>(groups_.size());
    PrefixMatch match;
    std::vector<Node*> path;
    std::vector<int> lastGaps(groupCount, -1);
    for (int block = 0; block < std::ssize(tokens) / pageTokens; ++block) {
        const auto found = nodes_.find(keyOf(path.empty() ? int{longRope} : path.back()->id, tokens, block));
        if (found == nodes_.end()) {
            break;
        }
        path.push_back(&found->second);
        bool isWhole = true;
        match.evicted = false;
        for (int group = 0; group < groupCount; ++group) {
            lastGaps[group] = path.back()->slots[group].page.page == noValue ? block : lastGaps[group];
            if (lastGaps[group] >= groups_[group].firstBlockInView((block + 1) * pageTokens)) {
                isWhole = false;
                match.evicted = match.evicted || path[lastGaps[group]]->slots[group].evicted;
            }
        }
        match.knownTokens = (block + 1) * pageTokens;
        match.usableTokens = isWhole ? match.knownTokens : match.usableTokens;
    }

    // With recurrent state, the earlier checkpoints and their windows go along, so that the sequence can renew them.
    const bool givesAll = recurrentGroupOf(groups_) != nullptr;
    const int blocks = match.usableTokens / pageTokens;
    const auto isInView = [&](int group, int block) {
        return block >= groups_[group].firstBlockInView(match.usableTokens);
    };
    for (int block = 0; block < blocks; ++block) {
        for (int group = 0; group < groupCount; ++group) {
            match.pages.push_back(isInView(group, block) || givesAll ? path[block]->slots[group].page
                                                                     : PageReference{});
        }
    }
    for (int block = static_cast<int>(path.size()) - 1; block >= 0; --block) {
        moveToBack(nodeQueue_, path[block], path[block]->place);
        for (int group = 0; group < groupCount && block < blocks; ++group) {
            if (isInView(group, block)) {
                moveToBack(pageQueues_[group], path[block], path[block]->slots[group].place);
            }
        }
    }
    return match;
}

std::vector<PageReference> PrefixIndex::peek(std::span<const TokenId> tokens, bool longRope) const {
    std::vector<PageReference> pages;
    std::uint64_t parent = int{longRope};
    for (int block = 0; block < std::ssize(tokens) / pageTokens; ++block) {
        const auto found = nodes_.find(keyOf(parent, tokens, block));
        if (found == nodes_.end()) {
            break;
        }
        parent = found->second.id;
        for (const Slot& slot : found->second.slots) {
            pages.push_back(slot.page);
        }
    }
    return pages;
}

void PrefixIndex::insert(std::span<const TokenId> tokens, bool longRope, const PageTables& tables) {
    std::vector<Node*> path;
    for (int block = 0; block < std::ssize(tokens) / pageTokens; ++block) {
        const auto [entry, isNew] =
            nodes_.try_emplace(keyOf(path.empty() ? int{longRope} : path.back()->id, tokens, block));
        if (isNew) {
            entry->second = {.id = ++lastId_, .key = &entry->first, .slots = std::vector<Slot>(groups_.size())};
        }
        path.push_back(&entry->second);
    }
    for (int block = static_cast<int>(path.size()) - 1; block >= 0; --block) {
        moveToBack(nodeQueue_, path[block], path[block]->place);
        for (int group = 0; group < std::ssize(groups_); ++group) {
            const PageReference page = tables.tableOf(group)[block];
            if (Slot& slot = path[block]->slots[group]; page.page != noValue) {
                if (slot.page.page == noValue && groups_[group].isRecurrent) {
                    groups_[group].checkpoints.share(groups_[group].pool, slot.page, page);
                } else if (slot.page.page == noValue) {
                    groups_[group].pool.retain(page);
                    slot = {page};
                }
                moveToBack(pageQueues_[group], path[block], slot.place);
            }
        }
    }
}

void PrefixIndex::release(int group, Slot& slot) {
    if (const Place place = std::exchange(slot.place, std::nullopt)) {
        pageQueues_[group].erase(*place);
    }
    if (groups_[group].isRecurrent) {
        groups_[group].checkpoints.release(groups_[group].pool, slot.page);
    } else if (slot.page.page != noValue) {
        groups_[group].pool.release(slot.page);
        slot = {.evicted = true};
    }
}

bool PrefixIndex::isIdle(int group, const Node* node) const {
    return !groups_[group].pool.isShared(node->slots[group].page);
}

int PrefixIndex::evict(int group, int count) {
    Queue& queue = pageQueues_[group];
    int evicted = 0;
    for (auto next = queue.begin(); next != queue.end() && evicted < count;) {
        if (Node* node = *next++; isIdle(group, node)) {
            release(group, node->slots[group]);
            ++evicted;
        }
    }
    return evicted;
}

void PrefixIndex::trimPages(int group) {
    Queue& queue = pageQueues_[group];
    if (groups_[group].isRecurrent) {
        for (auto next = queue.begin(); next != queue.end();) {
            if (Slot& slot = (*next++)->slots[group]; slot.page.page == noValue) {
                release(group, slot);
            }
        }
        return;
    }
    // A checkpoint of recurrent state is of no use without its windows.
    const int window = groups_[group].keptTokens;
    const int checkpointPages =
        window > 0 ? groups_.back().checkpoints.most() * pagesOfOneWindow(window, contextTokens_) : 0;
    const int mostPages = std::max(keptContexts_ * idlePagesPerContext(window, contextTokens_), checkpointPages);
    if (std::ssize(queue) > mostPages) {
        const auto idle = std::ranges::count_if(queue, [&](const Node* node) { return isIdle(group, node); });
        evict(group, static_cast<int>(idle) - mostPages);
    }
}

void PrefixIndex::trim() {
    for (int group = 0; group < std::ssize(groups_); ++group) {
        trimPages(group);
    }
    // Using a node also uses its ancestors, so removing nodes in the queue's order never orphans a child.
    const std::size_t mostNodes = rememberedContexts * keptContexts_ * idlePagesPerContext(0, contextTokens_);
    for (; nodeQueue_.size() > mostNodes; nodeQueue_.pop_front()) {
        Node& node = *nodeQueue_.front();
        for (int group = 0; group < std::ssize(groups_); ++group) {
            release(group, node.slots[group]);
        }
        nodes_.erase(nodes_.find(*node.key));
    }
}

void PrefixIndex::clear() {
    for (auto& [key, node] : nodes_) {
        for (int group = 0; group < std::ssize(groups_); ++group) {
            release(group, node.slots[group]);
        }
    }
    nodeQueue_.clear();
    nodes_.clear();
}

std::vector<int> PrefixIndex::pagesOf(int group) const {
    std::vector<int> pages;
    for (const Node* node : pageQueues_[group]) {
        if (node->slots[group].page.page != noValue) {
            pages.push_back(node->slots[group].page.page);
        }
    }
    return pages;
}

}  // namespace kvscope
