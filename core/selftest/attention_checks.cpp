// The cache write and attention, and their guards.
#include "selftest/kernel_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvscope::selftest {
namespace {

// A sequence's part of the step that is checked.
struct AttentionChunk {
    int cachedTokens = 0;
    int newTokens = 0;

    int end() const { return cachedTokens + newTokens; }
};

struct AttentionCase {
    AttentionShape shape;
    std::vector<AttentionChunk> chunks;
    bool normed = false;
    bool longRope = false;
    float queryGain = 1;  // the queries are this much larger, and the scores' scale this much smaller
    bool unsplit = false;
    bool borrows = false;  // a second layer attends with queries of its own to what the first has stored
    enum class Sinks { None, Shared, PerToken } sinks = Sinks::None;
    int distanceExtent = 0;
};

constexpr int distanceRank = 3;

using PlanSpoiler = std::function<void(StepPlan&)>;

// One layer, whose cache holds the tokens that come before the step.
class AttentionTrial {
public:
    AttentionTrial(DeviceRig& rig, const AttentionCase& trial)
        : cache(rig, trial.shape.kvHeads, trial.shape.headDim, trial.shape.windowTokens,
                static_cast<int>(trial.chunks.size()), std::ranges::max(trial.chunks, {}, &AttentionChunk::end).end()),
          rig_(rig), case_(trial), shape_(trial.shape), queryNorm_(rig.norm(shape_.headDim, trial.normed)),
          keyNorm_(rig.norm(shape_.headDim, trial.normed)),
          scale_(1.5F / std::sqrt(static_cast<float>(shape_.headDim)) / trial.queryGain) {
        for (int element = 0; element < shape_.headDim - shape_.unrotatedDim; element += 2) {
            frequencies_.push_back(std::pow(100.0F, -static_cast<float>(element) / static_cast<float>(shape_.headDim)));
        }
        distanceKeys_ = rig.random(static_cast<std::size_t>(distanceRank) * trial.distanceExtent);
        for (const AttentionChunk& chunk : trial.chunks) {
            extras_.push_back(rig.random(static_cast<std::size_t>(chunk.end()) * extrasWidth()));
            const auto sequence = static_cast<int>(qkv_.size());
            qkv_.push_back(rig.random(static_cast<std::size_t>(chunk.end()) * shape_.qkvWidth()));
            for (int index = 0; index < std::ssize(qkv_.back()); ++index) {
                qkv_.back()[index] *= index % shape_.qkvWidth() < width() ? trial.queryGain : 1;
            }
            for (int first = 0; first < chunk.cachedTokens; first += quickLimits.tokens) {
                const int count = std::min(quickLimits.tokens, chunk.cachedTokens - first);
                StepPlan plan;
                cache.addChunk(rig, plan, sequence, first, count);
                store(plan, rowsOf(qkv_.back(), shape_.qkvWidth(), first, count));
            }
        }
    }

    AttendArguments run(const PlanSpoiler& spoil = {}) {
        StepPlan plan;
        Floats rows;
        Floats extras;
        for (int sequence = 0; const AttentionChunk& chunk : case_.chunks) {
            cache.addChunk(rig_, plan, sequence, chunk.cachedTokens, chunk.newTokens);
            std::ranges::copy(rowsOf(extras_[sequence], extrasWidth(), chunk.cachedTokens, chunk.newTokens),
                              std::back_inserter(extras));
            const Floats own = rowsOf(qkv_[sequence++], shape_.qkvWidth(), chunk.cachedTokens, chunk.newTokens);
            rows.insert(rows.end(), own.begin(), own.end());
        }
        if (spoil) {
            spoil(plan);
        }
        RotateAndStoreArguments stored = store(plan, rows);
        if (case_.borrows) {
            Floats queries;
            for (auto row = rows.begin(); row != rows.end(); row += shape_.qkvWidth()) {
                queries.insert(queries.end(), row, row + width());
            }
            stored.qkv = rig_.put(queries);
            stored.cache.isBorrowed = true;
            rig_.device().rotateAndStore(stored);
        }
        AttendArguments attention{stored.step,   stored.cache, stored.qkv,
                                  shape_.heads,  scale_,       rig_.reserve<float>(plan.tokens.size() * width()),
                                  shape_.softCap};
        const Columns ownExtras{rig_.put(extras), extrasWidth()};
        if (case_.sinks != AttentionCase::Sinks::None) {
            attention.sinks =
                case_.sinks == AttentionCase::Sinks::Shared ? Columns{rig_.put(extras_[0]), 0} : ownExtras;
        }
        if (case_.distanceExtent > 0) {
            attention.distanceBias = {ownExtras.from(shape_.heads), rig_.put(distanceKeys_), distanceRank,
                                      case_.distanceExtent};
        }
        rig_.device().attend(attention);
        return attention;
    }

    double error() {
        const AttendArguments done = run();
        requireFaults(rig_, done.step);
        const auto ranges = rig_.get(done.step.attended, case_.chunks.size() * testLayerCount);
        Floats expected;
        for (std::size_t sequence = 0; sequence < case_.chunks.size(); ++sequence) {
            const AttentionChunk& chunk = case_.chunks[sequence];
            const Floats rotated = referenceRotate(qkv_[sequence], shape_, queryNorm_, keyNorm_, frequencies_);
            const Floats own =
                referenceAttend(rotated, shape_, scale_, {}, chunk.cachedTokens, scoreExtrasOf(sequence));
            expected.insert(expected.end(), own.begin(), own.end());

            const int first = shape_.windowTokens > 0 ? std::max(chunk.end() - shape_.windowTokens, 0) : 0;
            const AttendedRange& range = ranges[sequence * testLayerCount + testLayer];
            if (range.first != first || range.last != chunk.end() - 1) {
                throw Mismatch(fmt::format("sequence {} attended to positions {} to {} in place of {} to {}", sequence,
                                           range.first, range.last, first, chunk.end() - 1));
            }
        }
        return worstRowError(rig_.get(done.output, expected.size()), expected, width());
    }

    TestCache cache;

private:
    int width() const { return shape_.heads * shape_.headDim; }
    int extrasWidth() const { return shape_.heads * (1 + distanceRank); }

    ScoreExtras scoreExtrasOf(std::size_t sequence) const {
        const float* rows = extras_[sequence].data();
        const auto sink = [=, this](int position, int head) {
            return case_.sinks == AttentionCase::Sinks::Shared ? extras_[0][head]
                                                               : rows[position * extrasWidth() + head];
        };
        const auto bias = [=, this](int position, int head, int distance) {
            double sum = 0;
            for (int index = 0; index < distanceRank && distance < case_.distanceExtent; ++index) {
                sum += rows[position * extrasWidth() + shape_.heads + head * distanceRank + index] *
                       distanceKeys_[index * case_.distanceExtent + distance];
            }
            return sum;
        };
        return case_.sinks == AttentionCase::Sinks::None ? ScoreExtras{{}, bias} : ScoreExtras{sink, bias};
    }

    RotateAndStoreArguments store(StepPlan plan, const Floats& rows) {
        for (StepSequence& sequence : plan.sequences) {
            sequence.longRope = case_.longRope;
        }
        const float* wanted = rig_.put(frequencies_);
        const float* unwanted = rig_.put(Floats(frequencies_.size(), 1));
        const RotateAndStoreArguments arguments{rig_.step(plan),
                                                cache.onDevice(rig_),
                                                rig_.put(rows),
                                                shape_.heads,
                                                queryNorm_.onDevice,
                                                keyNorm_.onDevice,
                                                case_.longRope ? unwanted : wanted,
                                                case_.longRope ? wanted : unwanted,
                                                shape_.interleaved,
                                                shape_.unrotatedDim,
                                                shape_.rotatedScale};
        rig_.device().rotateAndStore(arguments);
        return arguments;
    }

    DeviceRig& rig_;
    const AttentionCase& case_;
    const AttentionShape& shape_;
    TestNorm queryNorm_;
    TestNorm keyNorm_;
    float scale_;
    Floats frequencies_;
    std::vector<Floats> qkv_;     // one entry for each whole sequence
    std::vector<Floats> extras_;  // the same for each token's sinks, and then its queries for the distance bias
    Floats distanceKeys_;
};

KernelCheck attentionCheck(const char* name, const AttentionCase& trial, bool quick = false) {
    const auto measure = [trial](DeviceRig& rig) {
        if (trial.unsplit) {
            rig.device().prepare(unsplitLimits);
        }
        return AttentionTrial(rig, trial).error();
    };
    const bool isPrompt = std::ranges::max(trial.chunks, {}, &AttentionChunk::newTokens).newTokens > 1;
    return {fmt::format("attention, {}", name), halfCacheTolerance, measure, quick,
            FastKernels().set(TensorAttention, isPrompt)};
}

// The first of two sequences makes the mistake at position 20. The step is then run again without the mistake.
KernelCheck cacheGuardCheck(const char* name, const FaultSite& expected,
                            const std::function<void(TestCache&, StepPlan&)>& spoil, int tokens = 1) {
    return {fmt::format("guard: {}", name), halfCacheTolerance,
            [=](DeviceRig& rig) {
                const AttentionCase pair{{.heads = 2, .kvHeads = 1, .headDim = 16}, {{20, tokens}, {23, 1}}};
                AttentionTrial trial(rig, pair);
                const std::vector<PageEntry> pages = trial.cache.pages;
                requireFaults(rig, trial.run([&](StepPlan& plan) { spoil(trial.cache, plan); }).step, {expected});
                trial.cache.pages = pages;
                return trial.error();
            },
            false, FastKernels().set(TensorAttention, tokens > 1)};
}

}  // namespace

std::vector<KernelCheck> attentionChecks() {
    using enum FaultKind;
    constexpr int firstPage = 2;  // the first sequence's first page, as TestCache assigns them
    const FaultSite stale{StalePage, Operation::Attention, testLayer, 20, firstPage};
    const auto freeFirstPage = [](TestCache& cache, StepPlan&) { ++cache.pages[firstPage].generation; };
    return {
        attentionCheck("decoding", {{4, 1, 64}, {{22, 1}}}, true),
        attentionCheck("prompt", {{4, 2, 32, 7}, {{0, 21}}, true}, true),
        attentionCheck("long context", {{4, 1, 32}, {{700, 1}}}),
        attentionCheck("past the window", {{2, 1, 64, 40}, {{150, 1}, {39, 1}, {40, 1}}, true}),
        attentionCheck("long prompt", {{2, 1, 32}, {{45, 100}}}),
        attentionCheck("ragged batch", {{6, 2, 16, 24}, {{0, 1}, {30, 19}, {15, 1}, {16, 2}}}),
        attentionCheck("heads of 128", {{8, 2, 128}, {{17, 18}, {33, 1}}}),
        attentionCheck("prompt, heads of 128", {{2, 1, 128}, {{0, 18}}}, true),
        attentionCheck("prompt, heads of 256", {{1, 1, 256}, {{0, 18}}}, true),
        attentionCheck("heads of 256", {{2, 1, 256, 16}, {{3, 18}, {33, 1}}, true}),
        attentionCheck("odd heads", {{7, 1, 22}, {{20, 17}, {5, 1}}}),
        attentionCheck("odd heads of 70", {{2, 1, 70}, {{3, 17}}}),
        attentionCheck("odd heads of 130", {{2, 1, 130}, {{3, 17}}}),
        attentionCheck("prompt, deep", {{4, 1, 128}, {{600, 20}}}),
        attentionCheck("prompt, unsplit", {.shape = {4, 1, 128}, .chunks = {{270, 16}}, .unsplit = true}, true),
        attentionCheck("heads of 256, unsplit", {.shape = {2, 1, 256}, .chunks = {{270, 16}}, .unsplit = true}),
        attentionCheck("queries past fp16", {{2, 1, 32}, {{5, 17}, {20, 1}}, false, false, 1e9F}),
        attentionCheck("cap, interleaved, LongRoPE", {{2, 2, 96, 0, true, 2}, {{10, 17}, {20, 1}}, false, true}),
        attentionCheck("heads of 512, decoding", {{2, 1, 512}, {{20, 1}}, true}, true),
        attentionCheck("heads of 512, prompt", {{2, 1, 512}, {{3, 17}, {140, 1}}, true}, true),
        attentionCheck("partial RoPE", {{2, 1, 96, 0, false, 0, 72, 1.2F}, {{5, 17}, {20, 1}}, true}),
        attentionCheck("a borrowed cache, decoding",
                       {.shape = {4, 2, 32, 9}, .chunks = {{20, 1}, {3, 1}}, .normed = true, .borrows = true}),
        attentionCheck("a borrowed cache, prompt",
                       {.shape = {4, 1, 64}, .chunks = {{5, 17}, {20, 1}}, .borrows = true}),
        attentionCheck("sinks, decoding",
                       {.shape = {4, 1, 64, 5}, .chunks = {{300, 1}, {1, 1}}, .sinks = AttentionCase::Sinks::Shared}),
        attentionCheck("sinks, prompt",
                       {.shape = {4, 2, 64}, .chunks = {{0, 19}}, .sinks = AttentionCase::Sinks::Shared}, true),
        attentionCheck("distance bias, decoding", {.shape = {4, 2, 32},
                                                   .chunks = {{300, 1}, {2, 1}},
                                                   .sinks = AttentionCase::Sinks::PerToken,
                                                   .distanceExtent = 150}),
        attentionCheck("distance bias, prompt", {.shape = {3, 1, 32},
                                                 .chunks = {{4, 19}, {9, 1}},
                                                 .sinks = AttentionCase::Sinks::PerToken,
                                                 .distanceExtent = 11}),
        cacheGuardCheck("cache_overflow", {CacheOverflow, Operation::CacheWrite, testLayer, 20, 20, 20},
                        [](TestCache&, StepPlan& plan) { plan.sequences[0].slotLimit = 20; }),
        cacheGuardCheck("stale_page, decoding", stale, freeFirstPage),
        cacheGuardCheck("stale_page, prompt", stale, freeFirstPage, 12),
        cacheGuardCheck("cache_not_filled", {CacheNotFilled, Operation::Attention, testLayer, 22, 20},
                        [](TestCache&, StepPlan& plan) { plan.tokens[0].position = plan.tokens[0].slot = 22; }),
        cacheGuardCheck("position_mismatch", {PositionMismatch, Operation::Attention, testLayer, 23, 23, 20},
                        [](TestCache&, StepPlan& plan) { plan.tokens[0].position = 23; }),
    };
}

}  // namespace kvscope::selftest
