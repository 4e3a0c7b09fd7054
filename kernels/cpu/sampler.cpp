#include "cpu/sampler.h"

#include "sampling_math.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <limits>
#include <mutex>
#include <numbers>
#include <numeric>

namespace kvscope {
namespace {

constexpr float largestFloat = std::numeric_limits<float>::max();
constexpr float forbiddenScore = -std::numeric_limits<float>::infinity();

constexpr auto likelierFirst = [](const ScoredId& left, const ScoredId& right) { return left.score > right.score; };

// Most of a vocabulary is too unlikely to matter. One pass notes the largest score of each run of tokens, and the
// later ones skip whole runs by it.
constexpr int runTokens = 128;

// A task's share, which fits a core's first cache. Sums over segments are added in order, whichever thread made them.
constexpr int segmentRuns = 32;
constexpr int segmentTokens = segmentRuns * runTokens;

// The score of the last token in the shortest run of likeliest ones that weighs `missing`. Halving the range that holds
// it costs linear time in all, where sorting would not.
template <typename WeightOf>
float scoreAtWeight(std::span<ScoredId> tokens, double missing, const WeightOf& weightOf) {
    while (tokens.size() > 1) {
        const std::size_t half = tokens.size() / 2;
        std::nth_element(tokens.begin(), tokens.begin() + std::ssize(tokens) / 2, tokens.end(), likelierFirst);
        const double upperWeight = weightOf(tokens.first(half));
        if (upperWeight >= missing) {
            tokens = tokens.first(half);
        } else {
            missing -= upperWeight;
            tokens = tokens.subspan(half);
        }
    }
    return tokens.front().score;
}

// The noise is below -log(uniform), so this bounds it without a logarithm.
float mostNoise(std::uint32_t bits) {
    return static_cast<float>(std::countl_zero(bits) + 2) * std::numbers::ln2_v<float>;
}

// Finds the token with the highest exponent plus noise, and of equals the lowest id, in whatever order they come.
class Draw {
public:
    Draw(const SamplerSettings& settings, int position, ScoredId best)
        : settings_(settings), position_(position), bestScore_(best.score), winner_(best),
          winnersNoisy_(gumbelNoise(settings.seed, position, best.id)) {}

    ScoredId winner() const { return winner_; }

    void offer(ScoredId token) {
        const float exponent = exponentOf(token.score);
        if (exponent + mostNoise(noiseBits(settings_.seed, position_, token.id)) >= winnersNoisy_) {
            keepIfHigher(token, exponent + gumbelNoise(settings_.seed, position_, token.id));
        }
    }

    // A token that scores `score` or less can win only with noise bits below this.
    std::uint64_t noiseBitsToWinFrom(float score) const {
        constexpr float withRoomForRounding = 0x1.1p32F;
        return std::llround(withRoomForRounding * std::exp(std::min(exponentOf(score) - winnersNoisy_, 0.0F)));
    }

    // Offers the tokens from `firstId` on that score `lowest` or more. Nearly all are ruled out by their hash alone.
    void offerAll(std::span<const float> scores, std::int32_t firstId, float lowest, std::uint64_t bitsToWin) {
        const std::uint64_t seed = settings_.seed;
        const int position = position_;
        for (std::int32_t id = firstId; id < firstId + std::ssize(scores); ++id) {
            if (noiseBits(seed, position, id) < bitsToWin && scores[id - firstId] >= lowest) [[unlikely]] {
                offer({scores[id - firstId], id});
            }
        }
    }

    void merge(const Draw& other) { keepIfHigher(other.winner_, other.winnersNoisy_); }

private:
    float exponentOf(float score) const { return (score - bestScore_) / settings_.temperature; }

    void keepIfHigher(ScoredId token, float noisy) {
        if (noisy > winnersNoisy_ || (noisy == winnersNoisy_ && token.id < winner_.id)) {
            winner_ = token;
            winnersNoisy_ = noisy;
        }
    }

    SamplerSettings settings_;
    int position_;
    float bestScore_;
    ScoredId winner_;
    float winnersNoisy_;
};

// One sequence's logits, and their scores: penalised and biased, or forbiddenScore where the mask says so.
class ScoredLogits {
public:
    ScoredLogits(std::span<const float> logits, const StepSequence& sequence, SamplerScratch& scratch, ThreadPool& pool)
        : logits_(logits), sequence_(sequence), scratch_(scratch), pool_(pool),
          runCount_(divideUp(static_cast<int>(logits.size()), runTokens)),
          segments_(scratch.segments.data(), divideUp(runCount_, segmentRuns)) {}

    // The one pass over everything, on which the rest depends. Returns the first logit that is not finite.
    std::optional<int> survey() {
        pool_.run(static_cast<int>(segments_.size()), [this](int segment, int) { surveySegment(segment); });
        for (int segment = 0; segment < std::ssize(segments_); ++segment) {
            if (const std::optional<int> offset = segments_[segment].notFinite) {
                return segment * segmentTokens + *offset;
            }
        }
        return std::nullopt;
    }

    // Of equals, the lowest id. Its score is forbiddenScore if the mask allows nothing.
    ScoredId best() const {
        const std::span largest(scratch_.largestScores.data(), runCount_);
        const float score = largestOf(largest);
        const auto run = static_cast<int>(std::ranges::find(largest, score) - largest.begin());
        RunBuffer buffer;
        const std::span<const float> scores = scoresOf(run, buffer);
        const auto found = std::ranges::find(scores, score);
        return {*found, run * runTokens + static_cast<int>(found - scores.begin())};
    }

    std::int32_t draw(ScoredId best, int position, SamplerCuts& cuts) {
        const SamplerSettings& settings = sequence_.sampler;
        if (settings.topK > 0 && settings.topK < std::ssize(logits_)) {
            cuts.topKFloor = floorOfTopK();
        }
        // The noise spans less than this, so a token further below the best can never win.
        const float reach = std::max(cuts.topKFloor, best.score - 30 * settings.temperature);
        cuts.topPFloor = settings.topP < 1 ? floorOfTopP(reach, best.score) : cuts.topKFloor;
        const float minPFloor = best.score + settings.temperature * std::log(std::min(settings.minP, 1.0F));
        const float lowest = std::max({reach, cuts.topPFloor, minPFloor});
        cuts.keptWeight = static_cast<float>(weightFromScore(lowest, best.score));
        return drawFromRuns(Draw(settings, position, best), lowest).id;
    }

    void describe(std::int32_t chosen, Sample& sample) {
        std::ranges::fill(sample.top, Candidate{noValue, forbiddenScore, 0, forbiddenScore});
        const std::span top(sample.top, topCountOf(sequence_.sampler));
        findTopCandidates(top);
        const float largest = sample.top[0].logit;
        double total = 0;
        double weighted = 0;
        double blocked = 0;
        for (const LogitSegment& segment : segments_) {
            const double shift = static_cast<double>(segment.largest) - largest;
            const double factor = std::exp(shift);
            total += factor * segment.sums.total;
            weighted += factor * (segment.sums.weighted + shift * segment.sums.total);
            blocked += factor * segment.blockedWeight;
        }
        const auto probabilityOf = [&](float logit) { return static_cast<float>(std::exp(logit - largest) / total); };
        sample.entropy = static_cast<float>(std::log(total) - weighted / total);
        sample.chosen = {chosen, logits_[chosen], probabilityOf(logits_[chosen]), scoreOf(chosen)};
        sample.blockedProbability = static_cast<float>(blocked / total);
        for (Candidate& candidate : top) {
            candidate.probability = probabilityOf(candidate.logit);
            candidate.score = candidate.id != noValue ? scoreOf(candidate.id) : forbiddenScore;
        }
    }

private:
    using RunBuffer = std::array<float, runTokens>;

    std::span<const float> logitsFrom(std::size_t firstId, std::size_t mostTokens) const {
        return logits_.subspan(firstId, std::min(mostTokens, logits_.size() - firstId));
    }

    std::span<const float> logitsOf(int run) const { return logitsFrom(std::size_t{runTokens} * run, runTokens); }

    int endRunOf(int segment) const { return std::min(runCount_, (segment + 1) * segmentRuns); }

    // The logits themselves where no mask, penalty or bias touches the run; otherwise the scores are in `buffer`.
    std::span<const float> scoresOf(int run, RunBuffer& buffer) const {
        const std::span<const float> logits = logitsOf(run);
        const int size = static_cast<int>(logits.size());
        const int firstWord = run * (runTokens / 32);
        const int words = divideUp(size, 32);
        const std::uint32_t* allowed = sequence_.allowed + firstWord;
        const auto seenIn = [&](int word) { return sequence_.seen != nullptr ? sequence_.seen[firstWord + word] : 0; };
        std::uint32_t touched = 0;
        for (int word = 0; word < words; ++word) {
            touched |= ~allowed[word] | seenIn(word);
        }
        if (touched == 0 && sequence_.bias == nullptr) {
            return logits;
        }
        maskRow(logits, allowed, buffer.data());
        for (int word = 0; word < words; ++word) {
            for (std::uint32_t bits = allowed[word] & seenIn(word); bits != 0; bits &= bits - 1) {
                if (const int i = word * 32 + std::countr_zero(bits); i < size) {
                    buffer[i] =
                        std::clamp(penalise(logits[i], sequence_.sampler.repeatPenalty), -largestFloat, largestFloat);
                }
            }
        }
        if (sequence_.bias != nullptr) {
            addRow({sequence_.bias + std::ptrdiff_t{runTokens} * run, logits.size()}, buffer.data());
        }
        return std::span(buffer).first(size);
    }

    float scoreOf(std::int32_t id) const {
        RunBuffer buffer;
        return scoresOf(id / runTokens, buffer)[id % runTokens];
    }

    void surveySegment(int index) {
        const std::span<const float> logits = logitsFrom(std::size_t{segmentTokens} * index, segmentTokens);
        LogitSegment& segment = segments_[index];
        segment = {.notFinite = findBeyond(logits, largestFloat), .largest = -largestFloat};
        if (segment.notFinite || sequence_.allowedBits != std::ssize(logits_)) {
            return;
        }
        for (int run = index * segmentRuns; run < endRunOf(index); ++run) {
            RunBuffer buffer;
            const std::span<const float> scores = scoresOf(run, buffer);
            const float largest = largestOf(logitsOf(run));
            scratch_.largestLogits[run] = largest;
            scratch_.largestScores[run] = scores.data() == buffer.data() ? largestOf(scores) : largest;
            segment.largest = std::max(segment.largest, largest);
        }
        segment.sums = softmaxSumsOf(logits, segment.largest);
        if (sequence_.measuresBlocked) {
            segment.blockedWeight = blockedWeightOf(logits, segment.largest,
                                                    sequence_.allowed + std::ptrdiff_t{segmentTokens / 32} * index);
        }
    }

    // A value that `count` tokens reach, and seldom many more: the count-th highest of the runs' largest.
    float floorOfHighest(const std::vector<float>& largestOfRuns, int count) {
        if (count > runCount_) {
            return forbiddenScore;
        }
        const std::span highest(scratch_.highest.data(), count);
        std::ranges::partial_sort_copy(std::span(largestOfRuns).first(runCount_), highest, std::greater());
        return highest.back();
    }

    // The logits in `top` must start as forbiddenScore.
    void findTopCandidates(std::span<Candidate> top) {
        const float lowest = floorOfHighest(scratch_.largestLogits, static_cast<int>(top.size()));
        for (int run = 0; run < runCount_; ++run) {
            if (scratch_.largestLogits[run] < lowest || scratch_.largestLogits[run] <= top.back().logit) {
                continue;
            }
            std::int32_t id = run * runTokens;
            for (const float logit : logitsOf(run)) {
                if (logit >= lowest && logit > top.back().logit) {
                    std::size_t rank = top.size() - 1;
                    for (; rank > 0 && logit > top[rank - 1].logit; --rank) {
                        top[rank] = top[rank - 1];
                    }
                    top[rank] = {id, logit};
                }
                ++id;
            }
        }
    }

    // The tokens that score from `lowest` to below `limit`.
    std::span<ScoredId> listScores(float lowest, float limit) {
        std::vector<ScoredId>& tokens = scratch_.candidates;
        tokens.clear();
        for (int run = 0; run < runCount_; ++run) {
            if (scratch_.largestScores[run] >= lowest) {
                RunBuffer buffer;
                std::int32_t id = run * runTokens;
                for (const float score : scoresOf(run, buffer)) {
                    if (score >= lowest && score < limit) {
                        tokens.push_back({score, id});
                    }
                    ++id;
                }
            }
        }
        return tokens;
    }

    float floorOfTopK() {
        const int count = sequence_.sampler.topK;
        const std::span tokens =
            listScores(std::max(floorOfHighest(scratch_.largestScores, count), -largestFloat), -forbiddenScore);
        const auto last = tokens.begin() + std::min<std::ptrdiff_t>(count, std::ssize(tokens)) - 1;
        std::nth_element(tokens.begin(), last, tokens.end(), likelierFirst);
        return last->score;
    }

    // Among the tokens that score `lowest` or more. Sums over whole runs, which are cheap, first find a band of scores
    // that holds the floor, so that few tokens are listed.
    float floorOfTopP(float lowest, float bestScore) {
        const float temperature = sequence_.sampler.temperature;
        double weightFromLowest = weightFromScore(lowest, bestScore);
        const double wanted = sequence_.sampler.topP * weightFromLowest;
        float bandEnd = -forbiddenScore;
        double weightAbove = 0;
        const auto holdsManyTokens = [&] {
            return weightFromLowest - weightAbove > 2 * runCount_ * std::exp((lowest - bestScore) / temperature);
        };
        constexpr int mostSums = 12;  // tokens that tie cannot be parted
        for (int sums = 0; sums < mostSums && holdsManyTokens(); ++sums) {
            const float top = std::min(bandEnd, bestScore);
            const float score = std::max(std::midpoint(lowest, top), top - 4 * temperature);
            const double weight = weightFromScore(score, bestScore);
            (weight >= wanted ? lowest : bandEnd) = score;
            (weight >= wanted ? weightFromLowest : weightAbove) = weight;
        }
        return scoreAtWeight(listScores(lowest, bandEnd), wanted - weightAbove, [&](std::span<const ScoredId> tokens) {
            double sum = 0;
            for (const ScoredId& token : tokens) {
                sum += std::exp((token.score - bestScore) / temperature);
            }
            return sum;
        });
    }

    // Draws among all the tokens that score `lowest` or more. Each task starts from the winner so far, which spares it
    // work and cannot change the result.
    ScoredId drawFromRuns(Draw shared, float lowest) {
        std::mutex mutex;
        const auto exchange = [&](Draw& own) {
            const std::lock_guard lock(mutex);
            shared.merge(own);
            own = shared;
        };
        const Draw start = shared;
        pool_.run(static_cast<int>(segments_.size()), [&](int segment, int) {
            Draw own = start;
            exchange(own);
            for (int run = segment * segmentRuns; run < endRunOf(segment); ++run) {
                const float largest = scratch_.largestScores[run];
                if (const std::uint64_t bitsToWin = largest >= lowest ? own.noiseBitsToWinFrom(largest) : 0) {
                    RunBuffer buffer;
                    own.offerAll(scoresOf(run, buffer), run * runTokens, lowest, bitsToWin);
                }
            }
            exchange(own);
        });
        return shared.winner();
    }

    // Of the tokens that score `lowest` or more, where the best one weighs 1.
    double weightFromScore(float lowest, float bestScore) {
        pool_.run(static_cast<int>(segments_.size()), [&](int segment, int) {
            double sum = 0;
            for (int run = segment * segmentRuns; run < endRunOf(segment); ++run) {
                if (scratch_.largestScores[run] >= lowest) {
                    RunBuffer buffer;
                    sum += weightFrom(scoresOf(run, buffer), lowest, bestScore, sequence_.sampler.temperature);
                }
            }
            segments_[segment].weightFromScore = sum;
        });
        double total = 0;
        for (const LogitSegment& segment : segments_) {
            total += segment.weightFromScore;
        }
        return total;
    }

    std::span<const float> logits_;
    const StepSequence& sequence_;
    SamplerScratch& scratch_;
    ThreadPool& pool_;
    int runCount_;
    std::span<LogitSegment> segments_;
};

}  // namespace

SamplerScratch::SamplerScratch(int vocabulary)
    : segments(divideUp(vocabulary, segmentTokens)), largestLogits(divideUp(vocabulary, runTokens)),
      largestScores(largestLogits.size()), highest(largestLogits.size()) {
    candidates.reserve(vocabulary);
}

std::uint64_t SamplerScratch::bytesFor(int vocabulary) {
    return sizeof(LogitSegment) * divideUp(vocabulary, segmentTokens) +
           3 * sizeof(float) * divideUp(vocabulary, runTokens) + sizeof(ScoredId) * vocabulary;
}

void sampleSequence(const SampleArguments& arguments, int sequenceIndex, SamplerScratch& scratch, ThreadPool& pool,
                    FaultSink& faults) {
    const Step& step = arguments.step;
    const StepSequence& sequence = step.sequences[sequenceIndex];
    const int position = step.tokens[sequence.firstToken + sequence.tokenCount - 1].position;
    const auto refuse = [&](FaultKind kind, Operation operation, int index, int limit) {
        faults.report(step, sequenceIndex, {kind, operation, noValue, position, index, limit});
    };
    assert(divideUp(arguments.vocabulary, runTokens) <= std::ssize(scratch.largestLogits));
    ScoredLogits logits(rowOf(arguments.logits, sequenceIndex, arguments.vocabulary), sequence, scratch, pool);
    if (const auto id = logits.survey()) {
        return refuse(FaultKind::NonFinite, Operation::Logits, *id, noValue);
    }
    if (sequence.allowedBits != arguments.vocabulary) {
        return refuse(FaultKind::MaskMismatch, Operation::Sample, sequence.allowedBits, arguments.vocabulary);
    }
    const ScoredId best = logits.best();
    if (best.score == forbiddenScore) {
        return refuse(FaultKind::GrammarDeadEnd, Operation::Sample, 0, noValue);
    }
    Sample& sample = step.samples[sequenceIndex];
    sample.cuts = {.bestScore = best.score};
    logits.describe(sequence.sampler.temperature > 0 ? logits.draw(best, position, sample.cuts) : best.id, sample);
}

}  // namespace kvscope
