#include "engine/sequence_store.h"

namespace kvscope {

SequenceStore::SequenceStore(Decoder& decoder, int contextTokens)
    : decoder_(decoder), index_(decoder.cache().groups(), contextTokens) {
    sequences_.push_back(decoder.makeSequence());
}

Sequence& SequenceStore::take() {
    auto free = std::ranges::find_if(
        sequences_, [this](auto& sequence) { return std::ranges::count(taken_, sequence.get()) == 0; });
    if (free == sequences_.end()) {
        free = sequences_.insert(free, decoder_.makeSequence());
    }
    return *taken_.emplace_back(free->get());
}

void SequenceStore::giveBack(Sequence& sequence) {
    std::erase(taken_, &sequence);
    index_.trim();
}

std::optional<CacheMiss> SequenceStore::resume(Sequence& sequence, std::span<const TokenId> text, int promptTokens) {
    const auto wanted = text.first(text.size() - 1);
    const int ownTokens = commonLength(sequence.tokens(), wanted);
    // A replaced answer's pages are released. A different prompt's pages are cached, since the user may return to it.
    if (&sequence == &resident() && ownTokens + 1 < std::exchange(residentPromptTokens_, promptTokens)) {
        publish(sequence);
    }
    const bool changedRange = sequence.expectLength(static_cast<int>(text.size()));
    const PrefixMatch match = index_.find(wanted, sequence.hasLongRope());
    if (match.usableTokens > sequence.keepPrefixOf(text)) {
        sequence.adopt(text, match.pages);
    }

    const auto reused = static_cast<int>(sequence.tokens().size());
    const int known = std::max(ownTokens, match.knownTokens) / pageTokens * pageTokens;
    if (known <= reused) {
        return std::nullopt;
    }
    sequence.tables().addCheckpoint(known);  // where two texts diverge, a third is likely to diverge too
    using Cause = CacheMiss::Cause;
    return CacheMiss{match.evicted ? Cause::Eviction : changedRange ? Cause::RopeRange : Cause::WindowMovedOn, reused};
}

HeldPrefix SequenceStore::peek(std::span<const TokenId> text, int length, bool longRope) const {
    const std::span<const CacheGroup> groups = decoder_.cache().groups();
    const auto groupCount = static_cast<int>(groups.size());
    const auto blocksFor = [](int tokens) { return (tokens + pageTokens - 1) / pageTokens; };
    HeldPrefix held{length, index_.peek(text, longRope)};
    held.pages.resize(blocksFor(length) * groups.size());
    // The resident sequence is visited last, so its pages take precedence. They are the ones that the chat continues.
    for (auto next = sequences_.rbegin(); next != sequences_.rend(); ++next) {
        Sequence& sequence = **next;
        const int common = sequence.hasLongRope() == longRope ? commonLength(sequence.tokens(), text.first(length)) : 0;
        for (int block = 0; block < (common == length ? blocksFor(length) : common / pageTokens); ++block) {
            for (int group = 0; group < groupCount; ++group) {
                if (const PageReference page = sequence.tables().tableOf(group)[block]; page.page != noValue) {
                    held.pages[block * groupCount + group] = page;
                }
            }
        }
    }
    const auto hasGapInView = [&](int tokens) {
        for (int group = 0; group < groupCount; ++group) {
            const int window = groups[group].keptTokens;
            const int firstBlock = window > 0 ? std::max(0, tokens - window + 1) / pageTokens : 0;
            for (int block = blocksFor(tokens) - 1; block >= firstBlock; --block) {
                if (held.pages[block * groupCount + group].page == noValue) {
                    return true;
                }
            }
        }
        return false;
    };
    while (hasGapInView(held.tokens)) {
        held.tokens = (held.tokens - 1) / pageTokens * pageTokens;
    }
    held.pages.resize(blocksFor(held.tokens) * groups.size());
    return held;
}

void SequenceStore::publish(Sequence& sequence) {
    index_.insert(sequence.tokens(), sequence.hasLongRope(), sequence.tables());
    index_.trim();
}

void SequenceStore::retire(Sequence& sequence) {
    index_.insert(sequence.tokens(), sequence.hasLongRope(), sequence.tables());
    sequence.rewind(0);
}

bool SequenceStore::makeRoom() {
    const std::span<const int> shortages = decoder_.cache().shortages();
    int freed = 0;
    for (int group = 0; group < std::ssize(shortages); ++group) {
        freed += shortages[group] > 0 ? index_.evict(group, shortages[group]) : 0;
    }
    if (freed > 0 ||
        std::ranges::any_of(sequences_, [](auto& sequence) { return sequence->tables().dropCheckpoints(); })) {
        return true;
    }
    if (!isIdle() || resident().tokens().empty()) {
        return false;
    }
    retire(resident());
    return true;
}

PageMap SequenceStore::mapPages() const {
    PageMap map;
    for (const CacheGroup& group : decoder_.cache().groups()) {
        std::vector<int> users;
        users.reserve(group.pool.size());
        for (int page = 0; page < group.pool.size(); ++page) {
            users.push_back(group.pool.holdersOf(page));
        }
        std::vector<PageUse> uses(users.size(), PageUse::Free);
        for (const int page : index_.pagesOf(static_cast<int>(map.groups.size()))) {
            --users[page];
            uses[page] = PageUse::Cached;
        }
        for (std::size_t page = 0; page < uses.size(); ++page) {
            uses[page] = users[page] > 1 ? PageUse::Shared : users[page] == 1 ? PageUse::Own : uses[page];
        }
        map.groups.push_back({group.keptTokens, std::move(uses)});
    }
    return map;
}

}  // namespace kvscope
