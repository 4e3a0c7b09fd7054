#include "cpu/attention.h"

#include "cpu/rows.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace kvscope {
namespace {

constexpr int mostGroupQueries = 8 * mostTileQueries;  // a block stays in the core's cache while they pass by
constexpr int groupsPerThread = 4;                     // with fewer, the threads would not finish together

// One token's at the longest context, and several tokens' at a shorter one.
std::int64_t mostBlockResultsFor(int threads, const WorkLimits& limits) {
    const std::int64_t oneToken = std::int64_t{limits.heads} * divideUp(limits.contextTokens, attentionBlockSlots);
    return threads == 1 ? 0 : std::max<std::int64_t>(oneToken, 1024);
}

int queriesPerKeyHead(const AttendArguments& arguments) {
    return arguments.heads / arguments.cache.kvHeads;
}

// The slots that a token sees. The write has reported a slot outside the sequence's.
AttentionQuery viewOf(const AttendArguments& arguments, int tokenIndex) {
    const StepToken token = arguments.step.tokens[tokenIndex];
    const int first = firstVisibleSlot(arguments.cache, token.slot);
    const int last = std::min(token.slot, arguments.step.sequences[token.sequence].slotLimit - 1);
    return first <= last ? AttentionQuery{.firstSlot = first, .lastSlot = last} : AttentionQuery{};
}

// From the first slot that any of them sees to the last.
AttentionQuery unitedView(const AttentionQuery& left, const AttentionQuery& right) {
    if (left.lastSlot < 0 || right.lastSlot < 0) {
        return left.lastSlot < 0 ? right : left;
    }
    return {.firstSlot = std::min(left.firstSlot, right.firstSlot),
            .lastSlot = std::max(left.lastSlot, right.lastSlot)};
}

// Goes through a token's guards slot by slot, reports those that fail, and returns the range of the rest.
AttendedRange reportFailedGuards(const AttendArguments& arguments, int tokenIndex, FaultSink& faults) {
    const StepToken token = arguments.step.tokens[tokenIndex];
    const AttentionQuery view = viewOf(arguments, tokenIndex);
    FaultSite fault{.operation = Operation::Attention, .layer = arguments.cache.layer, .position = token.position};
    AttendedRange attended;
    for (int slot = view.firstSlot; slot <= view.lastSlot; ++slot) {
        const LayerPage page = findPage(arguments.cache, arguments.step.sequences[token.sequence], slot, fault);
        if (page.tags != nullptr && checkTag(page, slot, fault)) {
            attended = {attended.first == noValue ? slot : attended.first, slot};
        } else {
            faults.report(arguments.step, token.sequence, fault);
        }
    }
    return attended;
}

// A group's queries, ready to meet one block after another.
class GroupQueries {
public:
    GroupQueries(const AttendArguments& arguments, const QueryGroup& group) : arguments_(arguments), group_(group) {
        const std::int64_t qkvHeads = projectedHeads(arguments.cache, arguments.heads);
        for (int index = 0; index < group.queryCount; ++index) {
            AttentionQuery& query = queries_[index];
            query = viewOf(arguments, tokenOf(index));
            query.elements = arguments.qkv + (tokenOf(index) * qkvHeads + headOf(index)) * arguments.cache.headDim;
            if (const DistanceBias& bias = arguments.distanceBias; bias.queries.data != nullptr) {
                query.biasElements = rowOf(bias.queries.of(tokenOf(index)), headOf(index), bias.rank).data();
                query.ownSlot = arguments.step.tokens[tokenOf(index)].slot;
            }
            view_ = unitedView(view_, query);
        }
    }

    const AttentionQuery& operator[](int index) const { return queries_[index]; }

    int tokenOf(int index) const { return (group_.firstQuery + index) / queriesPerKeyHead(arguments_); }

    int headOf(int index) const {
        const int sharing = queriesPerKeyHead(arguments_);
        return group_.kvHead * sharing + (group_.firstQuery + index) % sharing;
    }

    // Calls `action(pages, queries, first query's index)` for each tile of queries, with the pages that it sees.
    template <typename Action>
    void forEachTile(int block, const Action& action) const {
        std::array<VisiblePage, attentionBlockPages> storage;
        const std::span<const VisiblePage> pages = findPages(block, storage);
        for (int first = 0, tiles = divideUp(group_.queryCount, mostTileQueries); tiles > 0; --tiles) {
            const std::span tile = std::span(queries_).subspan(first, divideUp(group_.queryCount - first, tiles));
            AttentionQuery view;
            for (const AttentionQuery& query : tile) {
                view = unitedView(view, query);
            }
            const auto begin = std::ranges::find_if(
                pages, [&](const VisiblePage& page) { return page.firstSlot + pageTokens > view.firstSlot; });
            const auto end = std::find_if(begin, pages.end(),
                                          [&](const VisiblePage& page) { return page.firstSlot > view.lastSlot; });
            action(std::span(begin, end), tile, first);
            first += static_cast<int>(tile.size());
        }
    }

private:
    // Every guard runs here, but in silence: a query that misses a slot has them reported when it is finished.
    std::span<const VisiblePage> findPages(int block, std::span<VisiblePage> storage) const {
        const LayerCache& cache = arguments_.cache;
        const std::int64_t headOffset = std::int64_t{group_.kvHead} * cache.headDim * pageTokens;
        const int firstPage = std::max(block * attentionBlockPages, view_.firstSlot / pageTokens);
        const int endPage = std::min((block + 1) * attentionBlockPages, view_.lastSlot / pageTokens + 1);
        FaultSite unreported;
        std::array<LayerPage, attentionBlockPages> pages;
        std::size_t count = 0;
        for (int firstSlot = firstPage * pageTokens; firstSlot < endPage * pageTokens; firstSlot += pageTokens) {
            const LayerPage page = findPage(cache, arguments_.step.sequences[group_.sequence], firstSlot, unreported);
            if (page.tags != nullptr) {
                hwy::Prefetch(page.tags);  // so that the waits for all the pages' tags overlap
                hwy::Prefetch(page.tags + pageTokens - 1);
                pages[count] = page;
                storage[count++] = {page.keys + headOffset, page.values + headOffset, firstSlot};
            }
        }
        for (std::size_t index = 0; index < count; ++index) {
            std::uint32_t soundSlots = 0;
            for (int slot = 0; slot < pageTokens; ++slot) {
                soundSlots |= (checkTag(pages[index], storage[index].firstSlot + slot, unreported) ? 1U : 0U) << slot;
            }
            storage[index].soundSlots = soundSlots;
        }
        return storage.first(count);
    }

    const AttendArguments& arguments_;
    const QueryGroup& group_;
    std::array<AttentionQuery, mostGroupQueries> queries_;
    AttentionQuery view_;
};

}  // namespace

Attention::Attention(Device& device, ThreadPool& pool, FaultSink& faults, const WorkLimits& limits)
    : pool_(pool), faults_(faults), mostBlockResults_(mostBlockResultsFor(pool.size(), limits)),
      blockResults_(device.allocate(sizeof(PartialAttention) * mostBlockResults_)),
      sums_(device.allocate(sizeof(PartialAttention) * mostGroupQueries * pool.size())) {}

std::uint64_t Attention::scratchBytes(int threads, const WorkLimits& limits) {
    return sizeof(PartialAttention) * (mostBlockResultsFor(threads, limits) + std::int64_t{mostGroupQueries} * threads);
}

void Attention::attend(const AttendArguments& arguments) {
    groupQueries(arguments);
    int taskCount = 0;
    std::int64_t resultCount = 0;
    for (QueryGroup& group : groups_) {
        group.firstTask = taskCount;
        group.firstResult = resultCount;
        taskCount += group.blockCount;
        resultCount += std::int64_t{group.blockCount} * group.queryCount;
    }
    // Too few groups for the threads are split along the context. The blocks merge in the same order either way.
    const int groupCount = static_cast<int>(groups_.size());
    const bool splits =
        groupCount < groupsPerThread * pool_.size() && taskCount > groupCount && resultCount <= mostBlockResults_;
    if (splits) {
        attendEachBlock(arguments, taskCount);
    }
    // A prompt's last tokens see the most, so they start first.
    pool_.run(groupCount,
              [&](int task, int thread) { finishGroup(arguments, groups_[groupCount - 1 - task], thread, splits); });
}

void Attention::groupQueries(const AttendArguments& arguments) {
    const Step& step = arguments.step;
    const int sharing = queriesPerKeyHead(arguments);
    const int tilesEach = step.tokenCount * arguments.heads / (2 * groupsPerThread * pool_.size() * mostTileQueries);
    const int groupSize =
        std::min(std::max({tilesEach, divideUp(sharing, mostTileQueries), 2}) * mostTileQueries, mostGroupQueries);
    groups_.clear();
    for (int kvHead = 0; kvHead < arguments.cache.kvHeads; ++kvHead) {
        for (int first = 0; first < step.tokenCount * sharing;) {
            const int sequence = step.tokens[first / sharing].sequence;
            AttentionQuery view;
            int end = first;
            for (int token = first / sharing;
                 end < first + groupSize && token < step.tokenCount && step.tokens[token].sequence == sequence;
                 ++token) {
                view = unitedView(view, viewOf(arguments, token));
                end = std::min(first + groupSize, (token + 1) * sharing);
            }
            const int firstBlock = view.firstSlot / attentionBlockSlots;
            groups_.push_back({.sequence = sequence,
                               .kvHead = kvHead,
                               .firstQuery = first,
                               .queryCount = end - first,
                               .firstBlock = firstBlock,
                               .blockCount = divideUp(view.lastSlot + 1, attentionBlockSlots) - firstBlock});
            first = end;
        }
    }
}

void Attention::attendEachBlock(const AttendArguments& arguments, int taskCount) {
    pool_.run(taskCount, [&](int task, int) {
        const QueryGroup& group = *std::prev(std::ranges::upper_bound(groups_, task, {}, &QueryGroup::firstTask));
        const int block = task - group.firstTask;
        PartialAttention* results =
            addressOf<PartialAttention>(blockResults_) + group.firstResult + std::int64_t{block} * group.queryCount;
        GroupQueries(arguments, group).forEachTile(group.firstBlock + block, [&](auto pages, auto tile, int first) {
            attendBlock(arguments, pages, tile, results + first);
        });
    });
}

void Attention::finishGroup(const AttendArguments& arguments, const QueryGroup& group, int thread, bool blocksAreDone) {
    const int headDim = arguments.cache.headDim;
    const GroupQueries queries(arguments, group);
    const std::span sums = rowOf(addressOf<PartialAttention>(sums_), thread, mostGroupQueries).first(group.queryCount);
    for (PartialAttention& sum : sums) {
        sum.slots = 0;
    }
    const auto merge = [&](const PartialAttention* results, std::span<PartialAttention> into) {
        for (PartialAttention& sum : into) {
            mergeAttention(*results++, headDim, sum);
        }
    };
    for (int block = 0; block < group.blockCount; ++block) {
        if (blocksAreDone) {
            merge(addressOf<PartialAttention>(blockResults_) + group.firstResult + block * std::ssize(sums), sums);
            continue;
        }
        queries.forEachTile(group.firstBlock + block, [&](auto pages, auto tile, int first) {
            std::array<PartialAttention, mostTileQueries> results;
            attendBlock(arguments, pages, tile, results.data());
            merge(results.data(), sums.subspan(first, tile.size()));
        });
    }

    const StepSequence& sequence = arguments.step.sequences[group.sequence];
    for (int index = 0; index < group.queryCount; ++index) {
        const PartialAttention& sum = sums[index];
        const int token = queries.tokenOf(index);
        const int head = queries.headOf(index);
        const std::span output = rowOf(arguments.output, token * arguments.heads + head, headDim);
        if (sum.slots == 0) {
            std::ranges::fill(output, 0.0F);
        } else {
            std::copy_n(sum.mixed, headDim, output.begin());
            const bool hasSink = arguments.sinks.data != nullptr;
            scaleRow(output, 1 / (sum.total + (hasSink ? std::exp(arguments.sinks.of(token)[head] - sum.largest) : 0)));
        }
        if (head == 0) {  // every head meets the same guards
            const AttentionQuery& query = queries[index];
            const bool isWhole = sum.slots > 0 && sum.slots == query.lastSlot + 1 - query.firstSlot;
            const AttendedRange attended = isWhole ? AttendedRange{query.firstSlot, query.lastSlot}
                                                   : reportFailedGuards(arguments, token, faults_);
            if (token == sequence.firstToken + sequence.tokenCount - 1) {
                arguments.step.attended[group.sequence * arguments.step.layerCount + arguments.cache.layer] = attended;
            }
        }
    }
}

}  // namespace kvscope
