// The prefix cache: full pages that outlive their sequence, keyed by all the tokens up to each page's end. An index
// belongs to one loaded model with its adapter, so pages are never shared between models.
#pragma once

#include "cache/page_tables.h"

#include <array>
#include <map>

namespace kvscope {

struct PrefixMatch {
    int knownTokens = 0;   // the length of the text's prefix that has been computed before
    int usableTokens = 0;  // the length from which a sequence can resume, since every group has the pages it needs
    bool evicted = false;  // usableTokens is below knownTokens because of eviction, not because a window moved on
    std::vector<PageReference> pages;  // [usableTokens / pageTokens, groups], as for PageTables::adopt
};

class PrefixIndex {
public:
    // The index keeps about one context's worth of pages that no sequence uses. `groups` must outlive the index.
    PrefixIndex(std::span<CacheGroup> groups, int contextTokens);
    ~PrefixIndex() { clear(); }
    PrefixIndex(const PrefixIndex&) = delete;
    PrefixIndex& operator=(const PrefixIndex&) = delete;

    // Texts with different `longRope` never share a page.
    PrefixMatch find(std::span<const TokenId> tokens, bool longRope);

    // Returns the cached pages for a prefix of `tokens`, as [blocks, groups] with gaps, without marking them as used.
    std::vector<PageReference> peek(std::span<const TokenId> tokens, bool longRope) const;

    // Retains the full pages that `tables` has for `tokens`. From then on they are never written. It shares the
    // checkpoints of recurrent state too, and has those until their budget drops them.
    void insert(std::span<const TokenId> tokens, bool longRope, const PageTables& tables);

    // Frees up to `count` pages that no sequence uses, the least recently used first. Returns how many. The group must
    // not be recurrent.
    int evict(int group, int count);

    // Evicts pages and nodes until the index is within its limits.
    void trim();

    void clear();

    // Returns the pages of a group that the index has retained.
    std::vector<int> pagesOf(int group) const;

private:
    struct Slot {
        PageReference page;
        std::uint64_t lastUse = 0;
        bool evicted = false;
    };

    // One page's worth of tokens, which follow its parent's. A node outlives its pages, to explain a later cache miss.
    struct Node {
        std::uint64_t id = 0;
        int block = 0;
        std::uint64_t lastUse = 0;
        std::vector<Slot> slots;  // per group
    };

    using Key = std::pair<std::uint64_t, std::array<TokenId, pageTokens>>;  // the parent's id, and the tokens

    static Key keyOf(std::uint64_t parent, std::span<const TokenId> tokens, int block);
    std::vector<Node*> idleNodesOf(int group);  // the least recently used first
    void release(int group, Slot& slot);

    std::span<CacheGroup> groups_;
    int contextBlocks_;
    std::map<Key, Node> nodes_;
    std::uint64_t lastId_ = 1;  // 0 and 1 are the roots, one for each range of RoPE
    std::uint64_t clock_ = 0;
};

}  // namespace kvscope
