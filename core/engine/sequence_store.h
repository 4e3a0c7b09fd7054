// The sequences that answers run on, and the prefix cache that they leave their pages in.
#pragma once

#include "cache/prefix_index.h"
#include "engine/decoder.h"
#include "protocol/cache_miss.h"

namespace kvscope {

// A cached prefix of a text, from which a sequence can continue.
struct HeldPrefix {
    int tokens = 0;
    std::vector<PageReference> pages;  // [blocks, groups]; the last block may be one that a sequence still writes
};

class SequenceStore {
public:
    // `decoder` must outlive the store. Throws DeviceFailure.
    SequenceStore(Decoder& decoder, int contextTokens);

    // The sequence that `take` returns whenever it is free. Between answers it may keep its pages, even partial ones.
    Sequence& resident() { return *sequences_.front(); }

    // Returns a free sequence, and makes a new one if all are taken. Throws DeviceFailure.
    Sequence& take();
    void giveBack(Sequence& sequence);
    bool isIdle() const { return taken_.empty(); }

    // Gives `sequence` the longest prefix of `text`, up to `mostTokens`, that it or the prefix cache holds. Returns
    // the cause of the miss if that prefix lacks part of a full page that was once computed.
    std::optional<CacheMiss> resume(Sequence& sequence, std::span<const TokenId> text, int promptTokens,
                                    int mostTokens);

    // Finds as much of the first `length` tokens of `text` as the sequences and the prefix cache hold together. It
    // changes nothing, not even the order of eviction. With recurrent state, the prefix ends at a checkpoint.
    HeldPrefix peek(std::span<const TokenId> text, int length, bool longRope) const;

    // Adds the sequence's full pages to the prefix cache.
    void publish(Sequence& sequence);

    // Adds the sequence's full pages to the prefix cache, and then empties the sequence.
    void retire(Sequence& sequence);

    // Frees pages after a step ran out of them. It evicts cached prefixes, or else drops checkpoints of windows, then
    // those of recurrent state, or else empties the resident sequence if that is idle. Returns false if there was
    // nothing to free.
    bool makeRoom();

    // From now on the prefix cache keeps a context's worth of idle pages for each of this many clients, rather than
    // one in all, as far as every device had the memory to spare when the model was loaded.
    void expectClients(int clients);

    void forgetPrefixes() { index_.clear(); }

    // The caller fills in the map's `holders`.
    PageMap mapPages() const;

private:
    void insert(Sequence& sequence);
    bool shrinkStateCheckpoints();

    Decoder& decoder_;
    PrefixIndex index_;
    std::vector<std::unique_ptr<Sequence>> sequences_;
    std::vector<Sequence*> taken_;
    int residentPromptTokens_ = 0;
};

}  // namespace kvscope
