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

std::optional<CacheMiss> SequenceStore::resume(Sequence& sequence, std::span<const TokenId> text, int promptTokens,
                                               int mostTokens) {
    const auto wanted = text.first(mostTokens);
    const int ownTokens = commonLength(sequence.tokens(), wanted);
    // A replaced answer's pages are released. A different prompt's pages are cached, since the user may return to it.
    if (&sequence == &resident() && ownTokens + 1 < std::exchange(residentPromptTokens_, promptTokens)) {
        publish(sequence);
    }
    if (CacheGroup* recurrent = recurrentGroupOf(decoder_.cache().groups())) {
        recurrent->checkpoints.startText();
    }
    const bool changedRange = sequence.expectLength(static_cast<int>(text.size()));
    const PrefixMatch match = index_.find(wanted, sequence.hasLongRope());
    if (match.usableTokens > sequence.keepPrefixOf(text.first(mostTokens + 1))) {
        sequence.adopt(text, match.pages);
    }

    const auto reused = static_cast<int>(sequence.tokens().size());
    const bool isNextTurn = sequence.tables().takeTurn();
    if (!isNextTurn) {
        sequence.tables().addCheckpoint(reused, CheckpointReason::Fork);
    }
    const int known = std::max(ownTokens, match.knownTokens) / pageTokens * pageTokens;
    if (known <= reused) {
        return std::nullopt;
    }
    // Where two texts diverge, a third is likely to diverge too, unless the second is just the first one's next turn.
    sequence.tables().addCheckpoint(known, isNextTurn ? CheckpointReason::Message : CheckpointReason::Fork);
    using Cause = CacheMiss::Cause;
    const Cause notKept = sequence.tables().hasState() ? Cause::NoCheckpoint : Cause::WindowMovedOn;
    const Cause cause = match.evicted ? Cause::Eviction : changedRange ? Cause::RopeRange : notKept;
    return CacheMiss{.cause = cause, .token = reused, .recomputedTokens = known - reused};
}

HeldPrefix SequenceStore::peek(std::span<const TokenId> text, int length, bool longRope) const {
    const std::span<const CacheGroup> groups = decoder_.cache().groups();
    const auto groupCount = static_cast<int>(groups.size());
    length -= groups.back().isRecurrent ? length % pageTokens : 0;
    HeldPrefix held{length, index_.peek(text, longRope)};
    held.pages.resize(pagesFor(length) * groups.size());
    // The resident sequence is visited last, so its pages take precedence. They are the ones that the chat continues.
    for (auto next = sequences_.rbegin(); next != sequences_.rend(); ++next) {
        Sequence& sequence = **next;
        const int common = sequence.hasLongRope() == longRope ? commonLength(sequence.tokens(), text.first(length)) : 0;
        for (int block = 0; block < (common == length ? pagesFor(length) : common / pageTokens); ++block) {
            for (int group = 0; group < groupCount; ++group) {
                if (const PageReference page = sequence.tables().pageAt(group, block); page.page != noValue) {
                    held.pages[block * groupCount + group] = page;
                }
            }
        }
    }
    const auto hasGapInView = [&](int tokens) {
        for (int group = groupCount - 1; group >= 0; --group) {  // the recurrent group's gaps are the quickest to find
            for (int block = pagesFor(tokens) - 1; block >= groups[group].firstBlockInView(tokens); --block) {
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
    held.pages.resize(pagesFor(held.tokens) * groups.size());
    return held;
}

void SequenceStore::insert(Sequence& sequence) {
    PageTables& tables = sequence.tables();
    if (tables.hasState()) {
        tables.addCheckpoint(tables.length(), CheckpointReason::Message);  // it stays even if the text grows
    }
    index_.insert(sequence.tokens(), sequence.hasLongRope(), tables);
}

void SequenceStore::publish(Sequence& sequence) {
    insert(sequence);
    index_.trim();
}

void SequenceStore::retire(Sequence& sequence) {
    insert(sequence);
    sequence.rewind(0);
}

// At the limit of --cache-tokens, a checkpoint is in the way only by the windows that it keeps.
bool SequenceStore::shrinkStateCheckpoints() {
    KvCache& cache = decoder_.cache();
    bool wouldHelp = cache.lackedMemory();
    for (int group = 0; group < std::ssize(cache.shortages()); ++group) {
        wouldHelp = wouldHelp || (cache.shortages()[group] > 0 && cache.groups()[group].keptTokens > 0);
    }
    CacheGroup* recurrent = recurrentGroupOf(cache.groups());
    if (!wouldHelp || recurrent == nullptr || !recurrent->checkpoints.shrink(recurrent->pool)) {
        return false;
    }
    for (const auto& sequence : sequences_) {
        sequence->tables().dropCheckpoints();
    }
    return true;
}

bool SequenceStore::makeRoom() {
    const std::span<const int> shortages = decoder_.cache().shortages();
    int freed = 0;
    for (int group = 0; group < std::ssize(shortages); ++group) {
        freed += shortages[group] > 0 ? index_.evict(group, shortages[group]) : 0;
    }
    if (freed > 0 ||
        std::ranges::any_of(sequences_, [](auto& sequence) { return sequence->tables().dropCheckpoints(); }) ||
        shrinkStateCheckpoints()) {
        return true;
    }
    if (!isIdle() || resident().tokens().empty()) {
        return false;
    }
    retire(resident());
    return true;
}

void SequenceStore::expectClients(int clients) {
    std::uint64_t contexts = clients;
    for (const MemoryBudget& budget : decoder_.budgets()) {
        contexts = std::min(contexts, budget.spareContexts(desktopReserveOf(budget.freeBytes)));
    }
    index_.keepContexts(std::max(1, static_cast<int>(contexts)));
}

PageMap SequenceStore::mapPages() const {
    PageMap map;
    for (const CacheGroup& group : decoder_.cache().groups()) {
        std::vector<int> users;
        users.reserve(group.pool.size());
        for (int page = 0; page < group.pool.size(); ++page) {
            users.push_back(group.pool.holdersOf(page));
        }
        const auto index = static_cast<int>(map.groups.size());
        for (const auto& sequence : sequences_) {
            const PageTables& tables = sequence->tables();
            if (group.isRecurrent && tables.length() > 0 &&
                tables.tableOf(index)[pagesFor(tables.length()) - 1] == tables.state()) {
                --users[tables.state().page];  // the sequence holds it twice: as its state, and as a checkpoint
            }
        }
        std::vector<PageUse> uses(users.size(), PageUse::Free);
        for (const int page : index_.pagesOf(index)) {
            --users[page];
            uses[page] = PageUse::Cached;
        }
        for (std::size_t page = 0; page < uses.size(); ++page) {
            uses[page] = users[page] > 1 ? PageUse::Shared : users[page] == 1 ? PageUse::Own : uses[page];
        }
        map.groups.push_back({group.keptTokens, std::move(uses), group.isRecurrent});
    }
    return map;
}

}  // namespace kvscope
