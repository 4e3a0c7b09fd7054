#include "cpu/attention_block.h"

#include <algorithm>
#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention_block.cpp"
#include <hwy/foreach_target.h>

#include "cpu/exp_inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

using Half = hwy::float16_t;
using BlockWeights = float[attentionBlockSlots];

constexpr std::uint32_t everySlot = (1U << pageTokens) - 1;
constexpr int halvesPerLine = 32;
constexpr int pagesPerScoring = lanes == pageTokens ? 2 : 1;  // so that there are two vectors of slots

HWY_INLINE std::uint32_t slotsUsed(const VisiblePage& page, const AttentionQuery& query) {
    const int first = std::clamp(query.firstSlot - page.firstSlot, 0, pageTokens);
    const int end = std::clamp(query.lastSlot + 1 - page.firstSlot, 0, pageTokens);
    return page.soundSlots & ~((1U << first) - 1) & ((1U << end) - 1);
}

// Scores every slot of pagesPerScoring pages, and fetches as many from `ahead`. Each score is one chain of sums.
template <int Queries>
HWY_NOINLINE void scorePages(const Half* const* pages, const Half* const* ahead, const AttentionQuery* queries,
                             std::int64_t headDim, float scale, float* scores) {
    for (int slot = 0; slot < pagesPerScoring * pageTokens; slot += 2 * lanes) {
        const Half* left = pages[0] + slot;
        const Half* right = pagesPerScoring == 2 ? pages[1] : left + lanes;
        Vector sums[Queries][2];
        HWY_UNROLL(6)
        for (int query = 0; query < Queries; ++query) {
            sums[query][0] = sums[query][1] = hn::Zero(Floats());
        }
        for (std::int64_t pair = 0; pair < headDim; pair += 2) {
            for (int page = 0; page < pagesPerScoring; ++page) {
                hwy::Prefetch(ahead[page] + pair * pageTokens);
            }
            HWY_UNROLL(2)
            for (int i = 0; i < 2; ++i) {
                const Vector leftKeys = loadAsFloats(left + (pair + i) * pageTokens);
                const Vector rightKeys = loadAsFloats(right + (pair + i) * pageTokens);
                HWY_UNROLL(6)
                for (int query = 0; query < Queries; ++query) {
                    const Vector element = hn::Set(Floats(), queries[query].elements[pair + i]);
                    sums[query][0] = hn::MulAdd(leftKeys, element, sums[query][0]);
                    sums[query][1] = hn::MulAdd(rightKeys, element, sums[query][1]);
                }
            }
        }
        HWY_UNROLL(6)
        for (int query = 0; query < Queries; ++query) {
            float* output = scores + std::int64_t{query} * attentionBlockSlots + slot;
            hn::Store(hn::Mul(sums[query][0], hn::Set(Floats(), scale)), Floats(), output);
            hn::Store(hn::Mul(sums[query][1], hn::Set(Floats(), scale)), Floats(), output + lanes);
        }
    }
}

void addDistanceBias(const DistanceBias& bias, const AttentionQuery& query, std::span<const VisiblePage> pages,
                     float* scores) {
    const int nearest = std::max(query.ownSlot - (pages.back().firstSlot + pageTokens - 1), 0);
    const int end = std::min(query.ownSlot - pages.front().firstSlot + 1, bias.extent);
    if (nearest >= end) {
        return;
    }
    BlockWeights biases = {};  // by distance, from the nearest on
    for (int row = 0; row < bias.rank; ++row) {
        kvscope::addScaledRow(rowOf(bias.keys, row, bias.extent).subspan(nearest, end - nearest),
                              query.biasElements[row], biases);
    }
    for (const VisiblePage& page : pages) {
        for (int slot = page.firstSlot; slot < page.firstSlot + pageTokens; ++slot, ++scores) {
            if (const int distance = query.ownSlot - slot; distance >= nearest && distance < end) {
                *scores += biases[distance - nearest];
            }
        }
    }
}

// Turns whole pages of scores into weights. A position always meets the same lane, and a NaN reaches the total.
HWY_INLINE void weighScores(std::span<float> scores, PartialAttention& result) {
    Vector left = hn::Set(Floats(), std::numeric_limits<float>::lowest());
    Vector right = left;
    for (std::size_t page = 0; page < scores.size(); page += pageTokens) {
        for (int slot = 0; slot < pageTokens; slot += lanes) {
            std::swap(left, right);  // two chains hide each other's latency
            left = hn::Max(left, hn::Load(Floats(), &scores[page + slot]));
        }
    }
    const Vector largest = hn::MaxOfLanes(Floats(), hn::Max(left, right));
    Vector total = hn::Zero(Floats());
    for (std::size_t slot = 0; slot < scores.size(); slot += lanes) {
        const Vector weight = expOrZero(hn::Sub(hn::Load(Floats(), &scores[slot]), largest));
        hn::Store(weight, Floats(), &scores[slot]);
        total = hn::Add(total, weight);
    }
    result.largest = hn::GetLane(largest);
    result.total = sumOfLanes(total);
}

// Adjacent slots of a page.
struct SlotRun {
    const Half* values;    // [count, headDim]
    const float* weights;  // [queries, attentionBlockSlots], from the run's first slot on
    const Half* ahead;     // as many bytes are fetched from here as are read
    std::int64_t headDim;
    std::int64_t count;
};

// Adds the run's weighted values to `Vectors` vectors of each query's sums, from element `first` on.
template <int Queries, int Vectors>
HWY_INLINE void mixColumns(const SlotRun& run, std::int64_t first, int available, PartialAttention* results) {
    Vector sums[Queries][Vectors];
    HWY_UNROLL(24)
    for (std::int64_t i = 0; i < std::int64_t{Queries} * Vectors; ++i) {
        sums[i / Vectors][i % Vectors] = hn::Load(Floats(), results[i / Vectors].mixed + first + i % Vectors * lanes);
    }
    const Half* values = run.values + first;
    const Half* ahead = run.ahead + first * run.count;
    const float* weights = run.weights;
    do {
        for (int i = 0; i < Vectors * lanes; i += halvesPerLine) {
            hwy::Prefetch(ahead + i);
        }
        Vector widened[Vectors];
        HWY_UNROLL(4)
        for (std::int64_t i = 0; i < Vectors; ++i) {
            widened[i] = loadUpTo(values + i * lanes, available);
        }
        HWY_UNROLL(24)
        for (std::int64_t i = 0; i < std::int64_t{Queries} * Vectors; ++i) {
            Vector& sum = sums[i / Vectors][i % Vectors];
            sum = hn::MulAdd(widened[i % Vectors], hn::Set(Floats(), weights[i / Vectors * attentionBlockSlots]), sum);
        }
        values += run.headDim;
        ahead += std::int64_t{Vectors} * available;
    } while (++weights != run.weights + run.count);
    HWY_UNROLL(24)
    for (std::int64_t i = 0; i < std::int64_t{Queries} * Vectors; ++i) {
        hn::Store(sums[i / Vectors][i % Vectors], Floats(), results[i / Vectors].mixed + first + i % Vectors * lanes);
    }
}

// Adds the weighted values of a page's `slots`, in ascending order. The others are never read.
template <int Queries>
HWY_NOINLINE void mixPage(const Half* values, const Half* ahead, std::uint32_t slots, const float* weights,
                          std::int64_t headDim, PartialAttention* results) {
    constexpr int vectors = Queries <= 2 || lanes == widestVector ? 4 : 2;
    constexpr int columns = vectors * lanes;
    while (slots != 0) {
        const int first = std::countr_zero(slots);
        const int count = std::countr_one(slots >> first);
        slots &= ~0U << (first + count);
        const SlotRun run{values + first * headDim, weights + first, ahead + first * headDim, headDim, count};
        std::int64_t i = 0;
        for (; i + columns <= headDim; i += columns) {
            mixColumns<Queries, vectors>(run, i, lanes, results);
        }
        for (; i < headDim; i += lanes) {
            mixColumns<Queries, 1>(run, i, std::min(lanes, static_cast<int>(headDim - i)), results);
        }
    }
}

void attendBlock(const AttendArguments& arguments, std::span<const VisiblePage> pages,
                 std::span<const AttentionQuery> queries, PartialAttention* results) {
    static constexpr decltype(&scorePages<1>) scorers[mostTileQueries] = {scorePages<1>, scorePages<2>, scorePages<3>,
                                                                          scorePages<4>, scorePages<5>, scorePages<6>};
    static constexpr decltype(&mixPage<1>) mixers[mostTileQueries] = {mixPage<1>, mixPage<2>, mixPage<3>,
                                                                      mixPage<4>, mixPage<5>, mixPage<6>};
    const int headDim = arguments.cache.headDim;
    const std::size_t pageCount = pages.size();
    if (pageCount == 0) {
        std::for_each_n(results, queries.size(), [](PartialAttention& result) { result.slots = 0; });
        return;
    }

    // In the order in which they are read, so that each step can fetch the next one's from memory.
    const Half* reads[2 * attentionBlockPages + pagesPerScoring];
    for (std::size_t page = 0; page < pageCount; ++page) {
        reads[page] = reinterpret_cast<const Half*>(pages[page].keys);
        reads[pageCount + page] = reinterpret_cast<const Half*>(pages[page].values);
    }
    std::fill_n(reads + 2 * pageCount, pagesPerScoring, reinterpret_cast<const Half*>(pages.back().values));

    // Where pages are scored in pairs, an odd one's partner gives scores that lie past the end and are not used.
    HWY_ALIGN BlockWeights weights[mostTileQueries];
    for (std::size_t page = 0; page < pageCount; page += pagesPerScoring) {
        scorers[queries.size() - 1](reads + page, reads + page + pagesPerScoring, queries.data(), headDim,
                                    arguments.scale, &weights[0][page * pageTokens]);
    }

    std::uint32_t used[mostTileQueries][attentionBlockPages];
    std::uint32_t usedByAll[attentionBlockPages];
    std::ranges::fill(usedByAll, everySlot);
    for (std::size_t query = 0; query < queries.size(); ++query) {
        const std::span scores(weights[query], pageCount * pageTokens);
        if (arguments.softCap != 0) {
            kvscope::softCapRow(scores, arguments.softCap);
        }
        if (queries[query].biasElements != nullptr) {
            addDistanceBias(arguments.distanceBias, queries[query], pages, scores.data());
        }
        int slots = static_cast<int>(scores.size());
        for (std::size_t page = 0; page < pageCount; ++page) {
            used[query][page] = slotsUsed(pages[page], queries[query]);
            usedByAll[page] &= used[query][page];
            // Whatever an unused slot held, even a NaN, is overwritten here.
            for (std::uint32_t unused = ~used[query][page] & everySlot; unused != 0; unused &= unused - 1, --slots) {
                scores[page * pageTokens + std::countr_zero(unused)] = -std::numeric_limits<float>::infinity();
            }
        }
        results[query].slots = slots;
        weighScores(scores, results[query]);
        std::fill_n(results[query].mixed, divideUp(headDim, lanes) * lanes, 0.0F);
    }

    for (std::size_t page = 0; page < pageCount; ++page) {
        const Half* values = reads[pageCount + page];
        const std::uint32_t shared = usedByAll[page];
        // A query sees one range of slots, so those that it does not share lie before or after all that it does.
        const auto mixUnshared = [&](std::uint32_t side) HWY_ATTR {
            for (std::size_t query = 0; shared != everySlot && query < queries.size(); ++query) {
                mixPage<1>(values, values, used[query][page] & ~shared & side, &weights[query][page * pageTokens],
                           headDim, results + query);
            }
        };
        const std::uint32_t before = ~shared & (shared - 1);
        mixUnshared(before);
        mixers[queries.size() - 1](values, reads[pageCount + page + 1], shared, &weights[0][page * pageTokens], headDim,
                                   results);
        mixUnshared(~before);
    }
}

void mergeAttention(const PartialAttention& block, int headDim, PartialAttention& sum) {
    if (block.slots == 0) {
        return;
    }
    if (sum.slots == 0) {
        std::copy_n(block.mixed, divideUp(headDim, lanes) * lanes, sum.mixed);
        sum.largest = block.largest;
        sum.total = block.total;
    } else {
        const bool rises = block.largest > sum.largest;
        const PartialAttention& higher = rises ? block : sum;
        const PartialAttention& lower = rises ? sum : block;
        const Vector factor = expOrZero(hn::Set(Floats(), lower.largest - higher.largest));
        for (int i = 0; i < headDim; i += lanes) {
            hn::Store(hn::MulAdd(hn::Load(Floats(), lower.mixed + i), factor, hn::Load(Floats(), higher.mixed + i)),
                      Floats(), sum.mixed + i);
        }
        sum.total = lower.total * hn::GetLane(factor) + higher.total;
        sum.largest = higher.largest;
    }
    sum.slots += block.slots;
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope {

HWY_EXPORT(attendBlock);
HWY_EXPORT(mergeAttention);

void attendBlock(const AttendArguments& arguments, std::span<const VisiblePage> pages,
                 std::span<const AttentionQuery> queries, PartialAttention* results) {
    HWY_DYNAMIC_DISPATCH(attendBlock)(arguments, pages, queries, results);
}

void mergeAttention(const PartialAttention& block, int headDim, PartialAttention& sum) {
    HWY_DYNAMIC_DISPATCH(mergeAttention)(block, headDim, sum);
}

}  // namespace kvscope
#endif
