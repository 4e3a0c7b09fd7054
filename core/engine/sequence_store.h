// The sequences that answers run on, and the prefix cache that they leave their pages in.
#pragma once

#include "cache/prefix_index.h"
#include "engine/decoder.h"
#include "protocol/cache_miss.h"

namespace kvscope {

// The start of a text that can be gone on from.
struct HeldPrefix {
    int tokens = 0;
    std::vector<PageReference> pages;  // [blocks, groups]; the last block may be one that a sequence still writes
};

class SequenceStore {
public:
    // `decoder` must outlive it. Throws DeviceFailure.
    SequenceStore(Decoder& decoder, int contextTokens);

    // The one that `take` gives when no other is out. Between answers it may keep its pages, partial ones too.
    Sequence& resident() { return *sequences_.front(); }

    // Throws DeviceFailure.
    Sequence& take();
    void giveBack(Sequence& sequence);
    bool isIdle() const { return taken_.empty(); }

    // Leaves `sequence` with the longest start of `text` that it or the prefix cache holds, short of the last token.
    // Returns why, if that is a page or more short of what was once computed.
    std::optional<CacheMiss> resume(Sequence& sequence, std::span<const TokenId> text, int promptTokens);

    // As much of `text`'s first `length` tokens as the sequences and the prefix cache hold between them. It changes
    // nothing, not even the order of eviction.
    HeldPrefix peek(std::span<const TokenId> text, int length, bool longRope) const;

    // Puts its whole pages into the prefix cache.
    void publish(Sequence& sequence);

    // The same, after which it holds none.
    void retire(Sequence& sequence);

    // After a step that was short of pages: evicts cached prefixes, or else gives up checkpoints, or else what an idle
    // resident holds. Returns false if there was nothing to free.
    bool makeRoom();

    void forgetPrefixes() { index_.clear(); }

    // Without its holders.
    PageMap mapPages() const;

private:
    Decoder& decoder_;
    PrefixIndex index_;
    std::vector<std::unique_ptr<Sequence>> sequences_;
    std::vector<Sequence*> taken_;
    int residentPromptTokens_ = 0;
};

}  // namespace kvscope
