// Sampling as reductions over slices of the logits, with no sort.
//
// scanLogits and summariseLogits find the softmax, the top candidates and the greedy choice. Top-k and top-p each
// become a lowest kept score, whose bits narrowCut finds digit by digit from histograms. drawToken then takes the
// highest noisy score. A graph cannot know the settings, so every kernel runs, and returns at once if it is not needed.
#pragma once

#include "guards.cuh"
#include "ranks.cuh"
#include "sampling_math.h"

#include <cfloat>

namespace kvscope::gpu {

// Key 0 cuts nothing.
inline __device__ float floorOf(std::uint32_t key) {
    return key == 0 ? -FLT_MAX : scoreOf(Rank{key} << 32);
}

// Weights are added in fixed point, so that the sums do not depend on the order in which threads arrive.
inline constexpr float unitWeight = 0x1p38F;

// value - maximum, but never so low that exp(result) * result is 0 * infinity.
inline __device__ float exponentBelow(float value, float maximum) {
    return fmaxf(value - maximum, -200.0F);
}

// One sequence's logits, and what its sampler makes of them.
class LogitRow {
public:
    __device__ LogitRow(const SampleArguments& arguments, int index)
        : sequence_(arguments.step.sequences[index]), logits_(rowOf(arguments.logits, index, arguments.vocabulary)),
          vocabulary_(arguments.vocabulary) {}

    __device__ const StepSequence& sequence() const { return sequence_; }
    __device__ int lastToken() const { return sequence_.firstToken + sequence_.tokenCount - 1; }
    __device__ int topCount() const { return topCountOf(sequence_.sampler); }
    __device__ bool maskFits() const { return sequence_.allowedBits == vocabulary_; }
    __device__ bool measuresBlocked() const { return sequence_.measuresBlocked && maskFits(); }

    // Calls `visit(id, logit)` for this thread's part of the block's slice.
    template <typename Visit>
    __device__ void forEachLogit(Visit visit) const {
        const int end = lesser((blockX() + 1) * sliceLogits, vocabulary_);
        KVSCOPE_UNROLL_BY_4
        for (int id = blockX() * sliceLogits + threadInBlock(); id < end; id += blockThreads) {
            visit(id, logits_[id]);
        }
    }

    // The same for the tokens that the mask allows, with their scores. The mask must fit.
    template <typename Visit>
    __device__ void forEachScore(Visit visit) const {
        forEachLogit([&](int id, float logit) {
            if (testBit(sequence_.allowed, id)) {
                visit(id, adjusted(id, logit));
            }
        });
    }

    __device__ Candidate candidate(Rank rank, float maximum, float sum) const {
        if (idOf(rank) < 0 || idOf(rank) >= vocabulary_) {  // rank 0, which is no token, has id -1
            return {};
        }
        const float logit = logits_[idOf(rank)];
        const bool isAllowed = maskFits() && testBit(sequence_.allowed, idOf(rank));
        return {idOf(rank), logit, expf(logit - maximum) / sum, isAllowed ? adjusted(idOf(rank), logit) : -INFINITY};
    }

private:
    __device__ float adjusted(int id, float logit) const {
        const bool seen = sequence_.seen != nullptr && testBit(sequence_.seen, id);
        const float penalised =
            fminf(fmaxf(seen ? penalise(logit, sequence_.sampler.repeatPenalty) : logit, -FLT_MAX), FLT_MAX);
        return sequence_.bias != nullptr ? penalised + sequence_.bias[id] : penalised;
    }

    StepSequence sequence_;
    const float* logits_;
    int vocabulary_;
};

// Hands thread 0 the block's `count` highest ranks in falling order. `forEachRank` visits one thread's ranks.
template <typename ForEachRank, typename Take>
__device__ void findTopRanks(int count, ForEachRank forEachRank, Take take) {
    Rank ceiling = ~Rank{0};
    Rank own = ceiling;  // this thread's best below the ceiling
    for (int place = 0; place < count; ++place) {
        if (own == ceiling) {
            own = 0;
            forEachRank([&](Rank rank) { own = rank < ceiling ? greater(own, rank) : own; });
        }
        ceiling = blockMax(own);
        if (threadInBlock() == 0) {
            take(place, ceiling);
        }
    }
}

inline __device__ void scanLogits(const SamplingArguments& arguments) {
    const LogitRow row(arguments.sample, blockY());
    SliceSummary& summary = rowOf(arguments.summaries, blockY(), gridDim.x)[blockX()];

    ThreadFaults faults;
    float maximum = -FLT_MAX;
    row.forEachLogit([&](int id, float logit) {
        if (!isFinite(logit)) {
            faults.note(FaultKind::NonFinite, id);
        }
        maximum = fmaxf(maximum, logit);
    });
    faults.report(KernelId::scanLogits, arguments.sample.step, row.lastToken(), Operation::Logits, noValue);
    maximum = blockMax(maximum);

    float sum = 0;
    float weightedSum = 0;
    row.forEachLogit([&](int, float logit) {
        const float exponent = exponentBelow(logit, maximum);
        sum += expf(exponent);
        weightedSum += expf(exponent) * exponent;
    });
    sum = blockSum(sum);
    weightedSum = blockSum(weightedSum);

    float blockedSum = 0;
    if (row.measuresBlocked()) {
        row.forEachLogit([&](int id, float logit) {
            blockedSum += testBit(row.sequence().allowed, id) ? 0 : expf(exponentBelow(logit, maximum));
        });
        blockedSum = blockSum(blockedSum);
    }

    Rank best = 0;
    if (row.maskFits()) {
        row.forEachScore([&](int id, float score) { best = greater(best, rankOf(score, id)); });
    }
    best = blockMax(best);
    if (threadInBlock() == 0) {
        summary.maximum = maximum;
        summary.sum = sum;
        summary.weightedSum = weightedSum;
        summary.blockedSum = blockedSum;
        summary.best = best;
    }
    findTopRanks(
        row.topCount(), [&](auto visit) { row.forEachLogit([&](int id, float logit) { visit(rankOf(logit, id)); }); },
        [&](int place, Rank rank) { summary.top[place] = rank; });
}

inline __device__ void summariseLogits(const SamplingArguments& arguments) {
    const Step& step = arguments.sample.step;
    const LogitRow row(arguments.sample, blockX());
    const int slices = divideRoundingUp(arguments.sample.vocabulary, sliceLogits);
    const auto forEachSlice = [&](auto visit) {
        for (int slice = threadInBlock(); slice < slices; slice += blockThreads) {
            visit(rowOf(arguments.summaries, blockX(), slices)[slice]);
        }
    };

    float maximum = -FLT_MAX;
    Rank best = 0;
    forEachSlice([&](const SliceSummary& slice) {
        maximum = fmaxf(maximum, slice.maximum);
        best = greater(best, slice.best);
    });
    maximum = blockMax(maximum);
    best = blockMax(best);

    float sum = 0;
    float weightedSum = 0;
    float blockedSum = 0;
    forEachSlice([&](const SliceSummary& slice) {
        const float exponent = exponentBelow(slice.maximum, maximum);
        sum += slice.sum * expf(exponent);
        weightedSum += (slice.weightedSum + slice.sum * exponent) * expf(exponent);
        blockedSum += slice.blockedSum * expf(exponent);
    });
    sum = blockSum(sum);
    weightedSum = blockSum(weightedSum);
    if (row.measuresBlocked()) {
        blockedSum = blockSum(blockedSum);
    }

    Sample& sample = step.samples[blockX()];
    findTopRanks(
        row.topCount(),
        [&](auto visit) {
            forEachSlice([&](const SliceSummary& slice) {
                for (int place = 0; place < row.topCount(); ++place) {
                    visit(slice.top[place]);
                }
            });
        },
        [&](int place, Rank rank) { sample.top[place] = row.candidate(rank, maximum, sum); });
    if (const int place = row.topCount() + threadInBlock(); place < mostTopCandidates) {
        sample.top[place] = Candidate{};
    }

    SamplerState& state = arguments.states[blockX()];
    for (int bin = threadInBlock(); bin < cutBins; bin += blockThreads) {
        state.bins[bin] = 0;
    }
    if (threadInBlock() != 0) {
        return;
    }
    sample.entropy = logf(sum) - weightedSum / sum;
    sample.chosen = row.candidate(best, maximum, sum);
    sample.blockedProbability = blockedSum / sum;
    sample.cuts = {scoreOf(best), -FLT_MAX, -FLT_MAX, 1};
    state.maximum = maximum;
    state.sum = sum;
    state.bestScore = scoreOf(best);
    state.drawing = best != 0 && row.sequence().sampler.temperature > 0 ? 1 : 0;
    state.lowestKey = 0;
    state.topKKey = 0;
    state.cutKey = 0;
    state.needed = 0;
    state.keptWeight = 0;
    state.winner = 0;
    state.finishedBlocks = 0;

    ThreadFaults faults;
    if (!row.maskFits()) {
        faults.note(FaultKind::MaskMismatch, row.sequence().allowedBits, arguments.sample.vocabulary);
    } else if (best == 0) {
        faults.note(FaultKind::GrammarDeadEnd, 0);
    }
    faults.report(KernelId::summariseLogits, step, row.lastToken(), Operation::Sample, noValue);
}

struct CutShared {
    Bits64 bins[cutBins];
    Bits64 threadTotals[blockThreads];
};

// The weight that a cut must keep of `total`: at least one token's, and at most all.
inline __device__ Bits64 weightToKeep(Cut cut, const SamplerSettings& sampler, Bits64 total) {
    const Bits64 wanted = cut == Cut::TopK ? static_cast<Bits64>(sampler.topK)
                                           : static_cast<Bits64>(ceil(static_cast<double>(total) * sampler.topP));
    return lesser(greater(wanted, Bits64{1}), total);
}

// Walks the finished histogram from the top to the bin in which the needed weight is reached, and empties it.
inline __device__ void chooseDigit(const NarrowCutArguments& arguments, const SamplerSettings& sampler,
                                   SamplerState& state) {
    constexpr int threadBins = cutBins / blockThreads;
    auto& shared = sharedMemory<CutShared>();
    const int firstBin = threadInBlock() * threadBins;
    Bits64 needed = state.needed;
    Bits64 own = 0;
    KVSCOPE_UNROLL
    for (int bin = firstBin; bin < firstBin + threadBins; ++bin) {
        shared.bins[bin] = atomicExch(&state.bins[bin], Bits64{0});
        own += shared.bins[bin];
    }
    shared.threadTotals[threadInBlock()] = own;
    __syncthreads();

    Bits64 total = 0;
    Bits64 above = 0;
    for (int thread = 0; thread < blockThreads; ++thread) {
        total += shared.threadTotals[thread];
        above += thread > threadInBlock() ? shared.threadTotals[thread] : 0;
    }
    if (arguments.knownBits == 0) {
        needed = weightToKeep(arguments.cut, sampler, total);
    }
    if (needed <= above || needed > above + own) {
        return;
    }
    int bin = firstBin + threadBins - 1;
    for (; above + shared.bins[bin] < needed; --bin) {
        above += shared.bins[bin];
    }
    state.needed = needed - above;
    state.cutKey = (state.cutKey & arguments.knownBits) | static_cast<std::uint32_t>(bin) << arguments.shift;
    if (arguments.shift == 0) {
        state.lowestKey = state.cutKey;
        if (arguments.cut == Cut::TopK) {
            state.topKKey = state.cutKey;
        }
    }
}

inline __device__ void narrowCut(const NarrowCutArguments& arguments) {
    const LogitRow row(arguments.sampling.sample, blockY());
    const SamplerSettings& sampler = row.sequence().sampler;
    SamplerState& state = arguments.sampling.states[blockY()];
    const bool counting = arguments.cut == Cut::TopK;
    if (state.drawing == 0 || (counting ? sampler.topK <= 0 : sampler.topP >= 1)) {
        return;
    }
    auto& shared = sharedMemory<CutShared>();
    for (int bin = threadInBlock(); bin < cutBins; bin += blockThreads) {
        shared.bins[bin] = 0;
    }
    __syncthreads();

    const std::uint32_t lowestKey = state.lowestKey;
    const std::uint32_t cutKey = state.cutKey;
    const float bestScore = state.bestScore;
    row.forEachScore([&](int, float score) {
        const std::uint32_t key = keyOf(score);
        if (key >= lowestKey && ((key ^ cutKey) & arguments.knownBits) == 0) {
            const Bits64 weight =
                counting ? 1 : static_cast<Bits64>(expf((score - bestScore) / sampler.temperature) * unitWeight);
            if (weight != 0) {
                atomicAdd(&shared.bins[(key & ~arguments.knownBits) >> arguments.shift], weight);
            }
        }
    });
    __syncthreads();

    for (int bin = threadInBlock(); bin < cutBins; bin += blockThreads) {
        if (shared.bins[bin] != 0) {
            atomicAdd(&state.bins[bin], shared.bins[bin]);
        }
    }
    if (finishesLast(state.finishedBlocks)) {
        chooseDigit(arguments, sampler, state);
    }
}

inline __device__ void drawToken(const SamplingArguments& arguments) {
    SamplerState& state = arguments.states[blockY()];
    if (state.drawing == 0) {
        return;
    }
    const Step& step = arguments.sample.step;
    const LogitRow row(arguments.sample, blockY());
    const SamplerSettings& sampler = row.sequence().sampler;
    const std::int32_t position = step.tokens[row.lastToken()].position;
    const float lowestExponent = logf(sampler.minP);
    Rank winner = 0;
    float keptWeight = 0;
    row.forEachScore([&](int id, float score) {
        const float exponent = (score - state.bestScore) / sampler.temperature;
        if (keyOf(score) >= state.lowestKey && exponent >= lowestExponent) {
            winner = greater(winner, rankOf(exponent + gumbelNoise(sampler.seed, position, id), id));
            keptWeight += expf(exponent);
        }
    });
    winner = blockMax(winner);
    keptWeight = blockSum(keptWeight);
    if (threadInBlock() == 0) {
        atomicMax(&state.winner, winner);
        atomicAdd(&state.keptWeight, static_cast<Bits64>(keptWeight * unitWeight));
    }
    if (finishesLast(state.finishedBlocks) && threadInBlock() == 0) {
        winner = atomicExch(&state.winner, Rank{0});
        if (winner != 0) {  // else min-p is above 1, and the greedy choice stands
            Sample& sample = step.samples[blockY()];
            sample.chosen = row.candidate(winner, state.maximum, state.sum);
            sample.cuts = {state.bestScore, floorOf(state.topKKey), floorOf(state.lowestKey),
                           static_cast<float>(atomicExch(&state.keptWeight, Bits64{0})) / unitWeight};
        }
    }
}

}  // namespace kvscope::gpu
