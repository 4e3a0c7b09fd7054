#include "cache/prefix_index.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr int keptWindows = 4;
constexpr int leastKeptPages = 128;
constexpr std::size_t rememberedContexts = 4;

}  // namespace

PrefixIndex::PrefixIndex(std::span<CacheGroup> groups, int contextTokens)
    : groups_(groups), contextBlocks_(pagesFor(contextTokens)) {}

PrefixIndex::Key PrefixIndex::keyOf(std::uint64_t parent, std::span<const TokenId> tokens, int block) {
    Key key{parent, {}};
    std::ranges::copy(tokens.subspan(static_cast<std::size_t>(block) * pageTokens, pageTokens), key.second.begin());
    return key;
}

PrefixMatch PrefixIndex::find(std::span<const TokenId> tokens, bool longRope) {
    const auto groupCount = static_cast<int>(groups_.size());
    ++clock_;
    PrefixMatch match;
    std::vector<Node*> path;
    std::vector<int> lastGaps(groupCount, -1);
    for (int block = 0; block < std::ssize(tokens) / pageTokens; ++block) {
        const auto found = nodes_.find(keyOf(path.empty() ? int{longRope} : path.back()->id, tokens, block));
        if (found == nodes_.end()) {
            break;
        }
        path.push_back(&found->second);
        path.back()->lastUse = clock_;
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
    for (int block = 0; block < blocks; ++block) {
        for (int group = 0; group < groupCount; ++group) {
            Slot& slot = path[block]->slots[group];
            const bool inView = block >= groups_[group].firstBlockInView(match.usableTokens);
            slot.lastUse = inView ? clock_ : slot.lastUse;
            match.pages.push_back(inView || givesAll ? slot.page : PageReference{});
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
    ++clock_;
    std::uint64_t parent = int{longRope};
    for (int block = 0; block < std::ssize(tokens) / pageTokens; ++block) {
        Node& node = nodes_[keyOf(parent, tokens, block)];
        if (node.slots.empty()) {
            node = {.id = ++lastId_, .block = block, .slots = std::vector<Slot>(groups_.size())};
        }
        node.lastUse = clock_;
        parent = node.id;
        for (int group = 0; group < std::ssize(groups_); ++group) {
            const PageReference page = tables.tableOf(group)[block];
            if (Slot& slot = node.slots[group]; page.page != noValue) {
                if (slot.page.page == noValue && groups_[group].isRecurrent) {
                    groups_[group].checkpoints.share(groups_[group].pool, slot.page, page);
                } else if (slot.page.page == noValue) {
                    groups_[group].pool.retain(page);
                    slot = {page};
                }
                slot.lastUse = clock_;
            }
        }
    }
}

// Among equally old pages, the one later in the text is evicted first, so that the text's prefix stays usable.
std::vector<PrefixIndex::Node*> PrefixIndex::idleNodesOf(int group) {
    std::vector<Node*> idle;
    for (auto& [key, node] : nodes_) {
        if (const PageReference page = node.slots[group].page;
            page.page != noValue && !groups_[group].pool.isShared(page)) {
            idle.push_back(&node);
        }
    }
    std::ranges::sort(idle, {},
                      [group](const Node* node) { return std::pair(node->slots[group].lastUse, -node->block); });
    return idle;
}

void PrefixIndex::release(int group, Slot& slot) {
    if (groups_[group].isRecurrent) {
        groups_[group].checkpoints.release(groups_[group].pool, slot.page);
    } else if (slot.page.page != noValue) {
        groups_[group].pool.release(slot.page);
        slot = {.evicted = true};
    }
}

int PrefixIndex::evict(int group, int count) {
    std::vector<Node*> victims = idleNodesOf(group);
    victims.resize(std::min<std::size_t>(victims.size(), count));
    for (Node* node : victims) {
        release(group, node->slots[group]);
    }
    return static_cast<int>(victims.size());
}

void PrefixIndex::trim() {
    const int windows = std::max(keptWindows, groups_.back().checkpoints.most());
    for (int group = 0; group < std::ssize(groups_) && !groups_[group].isRecurrent; ++group) {
        // A sliding layer's memory must not grow with the context.
        const int window = groups_[group].keptTokens;
        const int slidingPages =
            std::max(windows * (std::min(window / pageTokens, contextBlocks_) + 3), leastKeptPages);
        const int mostPages = window > 0 ? slidingPages : std::max(contextBlocks_, leastKeptPages);
        if (const int excess = static_cast<int>(idleNodesOf(group).size()) - mostPages; excess > 0) {
            evict(group, excess);
        }
    }

    // Using a node also uses its ancestors, so removing the oldest and deepest nodes first never orphans a child.
    const std::size_t mostNodes = rememberedContexts * std::max(contextBlocks_, leastKeptPages);
    if (nodes_.size() <= mostNodes) {
        return;
    }
    std::vector<decltype(nodes_)::iterator> oldestFirst;
    for (auto node = nodes_.begin(); node != nodes_.end(); ++node) {
        oldestFirst.push_back(node);
    }
    std::ranges::sort(oldestFirst, {}, [](auto node) { return std::pair(node->second.lastUse, -node->second.block); });
    oldestFirst.resize(nodes_.size() - mostNodes);
    for (const auto node : oldestFirst) {
        for (int group = 0; group < std::ssize(groups_); ++group) {
            release(group, node->second.slots[group]);
        }
        nodes_.erase(node);
    }
}

void PrefixIndex::clear() {
    for (auto& [key, node] : nodes_) {
        for (int group = 0; group < std::ssize(groups_); ++group) {
            release(group, node.slots[group]);
        }
    }
    nodes_.clear();
}

std::vector<int> PrefixIndex::pagesOf(int group) const {
    std::vector<int> pages;
    for (const auto& [key, node] : nodes_) {
        if (node.slots[group].page.page != noValue) {
            pages.push_back(node.slots[group].page.page);
        }
    }
    return pages;
}

}  // namespace kvscope
