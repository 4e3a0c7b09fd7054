// The prefix cache: whole pages that outlive their sequence, found again by the tokens up to their end.
//
// It belongs to one loaded model with its adapter, so those are part of every key.
#pragma once

#include "cache/page_tables.h"

#include <array>
#include <map>

namespace kvscope {

struct PrefixMatch {
    int knownTokens = 0;               // so many of the text's tokens have been computed before
    int usableTokens = 0;              // and from here on it can go on: every group has the pages in its view
    bool evicted = false;              // it is short of knownTokens because pages were evicted, not let go by a window
    std::vector<PageReference> pages;  // [usableTokens / pageTokens, groups], as for PageTables::adopt
};

class PrefixIndex {
public:
    // Of the pages that no sequence uses, it keeps about one context's worth. `groups` must outlive it.
    PrefixIndex(std::span<CacheGroup> groups, int contextTokens);
    ~PrefixIndex() { clear(); }
    PrefixIndex(const PrefixIndex&) = delete;
    PrefixIndex& operator=(const PrefixIndex&) = delete;

    // Texts with different `longRope` never share a page.
    PrefixMatch find(std::span<const TokenId> tokens, bool longRope);

    // The pages that it has for the start of `tokens`, as [blocks, groups] with gaps. This does not count as a use.
    std::vector<PageReference> peek(std::span<const TokenId> tokens, bool longRope) const;

    // Takes a hold on the whole pages that `tables` has for `tokens`. From then on they are never written.
    void insert(std::span<const TokenId> tokens, bool longRope, const PageTables& tables);

    // Frees up to `count` pages that no sequence uses, the least recently used first. Returns how many.
    int evict(int group, int count);

    // Brings it back within its bounds.
    void trim();

    void clear();

    // The pages of a group on which it has a hold.
    std::vector<int> pagesOf(int group) const;

private:
    struct Slot {
        PageReference page;
        std::uint64_t lastUse = 0;
        bool evicted = false;
    };

    // A page's worth of tokens after its parent's. It stays when its pages go, and so can tell why they did.
    struct Node {
        std::uint64_t id = 0;
        int block = 0;
        std::uint64_t lastUse = 0;
        std::vector<Slot> slots;  // per group
    };

    using Key = std::pair<std::uint64_t, std::array<TokenId, pageTokens>>;  // the parent's id, and the tokens

    static Key keyOf(std::uint64_t parent, std::span<const TokenId> tokens, int block);
    int firstBlockInView(int group, int blocks) const;
    std::vector<Node*> idleNodesOf(int group);  // the least recently used first
    void release(int group, Slot& slot);

    std::span<CacheGroup> groups_;
    int contextBlocks_;
    std::map<Key, Node> nodes_;
    std::uint64_t lastId_ = 1;  // 0 and 1 are the roots, one for each range of RoPE
    std::uint64_t clock_ = 0;
};

}  // namespace kvscope
