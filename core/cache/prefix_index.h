// The prefix cache: full pages that outlive their sequence, keyed by all the tokens up to each page's end. An index
// belongs to one loaded model with its adapter, so pages are never shared between models.
#pragma once

#include "cache/page_tables.h"

#include <array>
#include <list>
#include <map>
#include <optional>

namespace kvscope {

struct PrefixMatch {
    int knownTokens = 0;   // the length of the text's prefix that has been computed before
    int usableTokens = 0;  // the length from which a sequence can resume, since every group has the pages it needs
    bool evicted = false;  // usableTokens is below knownTokens because of eviction, not because a window moved on
    std::vector<PageReference> pages;  // [usableTokens / pageTokens, groups], as for PageTables::adopt
};

class PrefixIndex {
public:
    // How many idle pages, which no sequence uses, a group with this `keptTokens` keeps for each context's worth.
    static int idlePagesPerContext(int keptTokens, int contextTokens);

    // `groups` must outlive the index.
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

    // Sets how many contexts' worth of idle pages `trim` leaves. It is 1 at first.
    void keepContexts(int contexts) { keptContexts_ = contexts; }

    // Evicts pages and nodes until the index is within its limits.
    void trim();

    void clear();

    // Returns the pages of a group that the index has retained.
    std::vector<int> pagesOf(int group) const;

private:
    struct Node;
    using Key = std::pair<std::uint64_t, std::array<TokenId, pageTokens>>;  // the parent's id, and the tokens

    // Nodes in the order of their eviction: the least recently used first, and of one text the last first, so that its
    // prefix stays usable. Keeping the order saves `trim` and `evict` from sorting the whole index.
    using Queue = std::list<Node*>;
    using Place = std::optional<Queue::iterator>;

    struct Slot {
        PageReference page;
        bool evicted = false;
        Place place;  // in the group's queue
    };

    // One page's worth of tokens, which follow its parent's. A node outlives its pages, to explain a later cache miss.
    struct Node {
        std::uint64_t id = 0;
        const Key* key = nullptr;
        Place place;              // in `nodeQueue_`
        std::vector<Slot> slots;  // per group
    };

    static Key keyOf(std::uint64_t parent, std::span<const TokenId> tokens, int block);
    static void moveToBack(Queue& queue, Node* node, Place& place);
    void release(int group, Slot& slot);
    bool isIdle(int group, const Node* node) const;
    void trimPages(int group);

    std::span<CacheGroup> groups_;
    int contextTokens_;
    int keptContexts_ = 1;
    std::map<Key, Node> nodes_;
    Queue nodeQueue_;

    // Per group, the nodes that have a page. The budget of checkpoints takes pages away without telling the index, so
    // a recurrent group's queue may also hold nodes without one until the next `trim`.
    std::vector<Queue> pageQueues_;
    std::uint64_t lastId_ = 1;  // 0 and 1 are the roots, one for each range of RoPE
};

}  // namespace kvscope
