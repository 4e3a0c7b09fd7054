// Checks both ends of a step: the embedding of tokens, and the sampling of tokens from logits.
#include "selftest/kernel_checks.h"

#include "sampling_math.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvscope::selftest {
namespace {

constexpr int tableRows = 9;

// Two sequences of two tokens each. The row of an id past the table is zeros.
double embeddingError(DeviceRig& rig, WeightType type, int secondId, bool withPositions = false) {
    constexpr int width = 256;
    constexpr float scale = 3;
    const TestLinear table = rig.linear(tableRows, width, type, false);
    const TestLinear positions = withPositions ? rig.linear(8, width, WeightType::F32, false) : TestLinear{};
    StepPlan plan;
    plan.add(5, 2);
    plan.add(0, 2);
    Floats expected;
    const std::vector<int> ids{3, secondId, 0, tableRows - 1};
    for (std::size_t index = 0; index < ids.size(); ++index) {
        StepToken& token = plan.tokens[index];
        token.id = ids[index];
        for (int column = 0; column < width; ++column) {
            const float learned = withPositions ? positions.weights[token.position * width + column] : 0;
            expected.push_back(token.id < tableRows ? table.weights[token.id * width + column] * scale + learned : 0);
        }
    }
    const Step step = rig.step(plan);
    auto* hidden = rig.reserve<float>(expected.size());
    rig.device().embed({step, table.onDevice.weight, scale, hidden, positions.onDevice.weight});
    const FaultSite pastTheTable{FaultKind::TokenOutOfRange, Operation::Embed, noValue, 6, secondId, tableRows};
    requireFaults(rig, step, {secondId < tableRows ? FaultSite{} : pastTheTable});
    return worstRowError(rig.get(hidden, expected.size()), expected, width);
}

double everyEmbeddingError(DeviceRig& rig) {
    double worst = embeddingError(rig, WeightType::F16, 1, true);
    for (int type = 0; type < weightTypeCount; ++type) {
        worst = std::max(worst, embeddingError(rig, static_cast<WeightType>(type), 1));
    }
    return worst;
}

double lastRowsError(DeviceRig& rig) {
    constexpr int width = 150;
    StepPlan plan;
    plan.add(0, 3);
    plan.add(7, 2);
    const Floats hidden = rig.random(plan.tokens.size() * width);
    Floats expected = rowsOf(hidden, width, 2, 1);
    expected.insert(expected.end(), hidden.end() - width, hidden.end());
    auto* output = rig.reserve<float>(expected.size());
    rig.device().selectLast({rig.step(plan), rig.put(hidden), width, output});
    return worstRowError(rig.get(output, expected.size()), expected, width);
}

// One sequence's logits, the tokens that it has seen (a third) and those that its mask allows (three in four). The
// first sequence of a step, and every second one after it, has a bias too.
class SamplingTrial {
public:
    SamplingTrial(DeviceRig& rig, int vocabulary, const SamplerSettings& sampler, StepPlan& plan)
        : logits(rig.random(vocabulary, 2)), sampler_(sampler), position_(static_cast<int>(plan.tokens.size()) + 5),
          seen_(randomSet(rig, 1 / 3.0F)), allowed_(randomSet(rig, 0.75F)) {
        if (plan.sequences.size() % 2 == 1) {  // puts the winner near the end, which too small a grid would miss
            std::for_each(logits.end() - vocabulary / 8, logits.end(), [](float& logit) { logit += 1; });
        } else {
            bias_ = rig.random(vocabulary);
        }
        StepSequence& sequence = plan.add(position_, 1);
        sequence.sampler = sampler;
        sequence.seen = putBits(rig, seen_);
        sequence.allowed = putBits(rig, allowed_);
        sequence.bias = bias_.empty() ? nullptr : rig.put(bias_);
        sequence.allowedBits = vocabulary;
        sequence.measuresBlocked = true;
    }

    // Returns the worst relative error among the sample's numbers. Its token ids must match exactly.
    double errorOf(const Sample& sample) const {
        const std::vector<double> shares = referenceSoftmax(logits);
        Floats found{sample.entropy, sample.blockedProbability};
        double entropy = 0;
        double blocked = 0;
        for (std::size_t id = 0; id < shares.size(); ++id) {
            entropy -= shares[id] * std::log(shares[id]);
            blocked += allowed_[id] ? 0 : shares[id];
        }
        Floats expected{static_cast<float>(entropy), static_cast<float>(blocked)};
        const auto compare = [&](const Candidate& candidate, int id, const char* role) {
            if (candidate.id != id) {
                throw Mismatch(fmt::format("token {} was {} in place of {}", candidate.id, role, id));
            }
            if (id != noValue) {
                found.insert(found.end(), {candidate.logit, candidate.probability});
                expected.insert(expected.end(), {logits[id], static_cast<float>(shares[id])});
            }
        };
        const std::vector<int> order = sortedIds(logits);
        for (int place = 0; place < mostTopCandidates; ++place) {
            compare(sample.top[place], place < sampler_.topCount ? order[place] : noValue, "listed");
        }
        const std::vector<double> chances = referenceChances(logits, sampler_, seen_, allowed_, bias_);
        // A wrong cut often leaves the drawn token as it is, but always changes the weight that is kept.
        found.push_back(sample.cuts.keptWeight);
        expected.push_back(static_cast<float>(1 / std::ranges::max(chances)));
        const int drawn = draw(chances);
        compare(sample.chosen, drawn, "drawn");
        found.push_back(sample.chosen.score);
        expected.push_back(penalise(logits[drawn], seen_[drawn] ? sampler_.repeatPenalty : 1) +
                           (bias_.empty() ? 0 : bias_[drawn]));
        return worstRowError(found, expected, 1);
    }

    Floats logits;

private:
    std::vector<bool> randomSet(DeviceRig& rig, float share) const {
        std::vector<bool> members;
        for (const float value : rig.random(logits.size(), 1 / std::sqrt(3.0F))) {  // from -1 to 1
            members.push_back(value < 2 * share - 1);
        }
        return members;
    }

    static const std::uint32_t* putBits(DeviceRig& rig, const std::vector<bool>& members) {
        std::vector<std::uint32_t> words((members.size() + 31) / 32);
        for (std::size_t id = 0; id < members.size(); ++id) {
            words[id / 32] |= members[id] ? 1U << id % 32 : 0;
        }
        return rig.put(words);
    }

    int draw(const std::vector<double>& chances) const {
        std::vector<double> scores(chances.size());
        for (int id = 0; id < std::ssize(chances); ++id) {
            scores[id] = std::log(chances[id]) + gumbelNoise(sampler_.seed, position_, id);
        }
        return static_cast<int>(std::ranges::max_element(scores) - scores.begin());
    }

    SamplerSettings sampler_;
    int position_;
    std::vector<bool> seen_;
    std::vector<bool> allowed_;
    Floats bias_;
};

// Corrupts the first sequence's logits or descriptor, and returns the fault that the guards must report.
using SamplingSpoiler = std::function<FaultSite(DeviceRig&, Floats&, StepSequence&)>;

double samplingError(DeviceRig& rig, int vocabulary, const std::vector<SamplerSettings>& samplers,
                     const SamplingSpoiler& spoil = {}) {
    StepPlan plan;
    std::vector<SamplingTrial> trials;
    trials.reserve(samplers.size());
    Floats logits;
    for (const SamplerSettings& sampler : samplers) {
        const SamplingTrial& trial = trials.emplace_back(rig, vocabulary, sampler, plan);
        logits.insert(logits.end(), trial.logits.begin(), trial.logits.end());
    }
    const FaultSite expected = spoil ? spoil(rig, logits, plan.sequences[0]) : FaultSite{};
    const Step step = rig.step(plan);
    rig.device().sample({step, rig.put(logits), vocabulary});
    requireFaults(rig, step, {expected});
    const std::vector<Sample> samples = rig.get(step.samples, trials.size());
    double worst = 0;
    for (std::size_t sequence = spoil ? 1 : 0; sequence < trials.size(); ++sequence) {
        worst = std::max(worst, trials[sequence].errorOf(samples[sequence]));
    }
    return worst;
}

// Each cut keeps a few of many almost equally likely tokens, so a sampler that skips the cut picks another token.
constexpr SamplerSettings penalisedGreedy{.repeatPenalty = 1.5F, .temperature = 0};
constexpr SamplerSettings topKOnly{.temperature = 2, .topK = 4, .seed = 1, .topCount = mostTopCandidates};
constexpr SamplerSettings topPOnly{.temperature = 2, .topP = 0.03F, .seed = 2};
constexpr SamplerSettings minPOnly{.temperature = 2, .minP = 0.95F, .seed = 3};
constexpr SamplerSettings everyCut{1.2F, 0.7F, 200, 0.3F, 0.05F, 4};
constexpr SamplerSettings noCut{.seed = 5};

KernelCheck samplingCheck(const char* name, int vocabulary, const std::vector<SamplerSettings>& samplers,
                          const SamplingSpoiler& spoil = {}) {
    return {name, softmaxTolerance, [=](DeviceRig& rig) { return samplingError(rig, vocabulary, samplers, spoil); },
            !spoil && vocabulary <= quickLimits.vocabulary};
}

}  // namespace

std::vector<KernelCheck> tokenChecks() {
    static constexpr int few = 300;
    static constexpr int position = 5;  // the position of the first SamplingTrial
    return {
        {"guard: token_out_of_range", floatTolerance,
         [](DeviceRig& rig) { return embeddingError(rig, WeightType::BF16, 1'000'000'000); }, true},
        {"embedding, all weight types", floatTolerance, everyEmbeddingError},
        {"last rows", exactTolerance, lastRowsError, true},
        samplingCheck("sampling, greedy and cut", quickLimits.vocabulary, {penalisedGreedy, topKOnly, topPOnly}),
        samplingCheck("sampling, every sampler", 4099, {minPOnly, everyCut, noCut, topKOnly, topPOnly}),
        samplingCheck("sampling, large vocabulary", fullLimits.vocabulary, {everyCut}),
        samplingCheck("guard: non_finite, logits", few, {noCut, everyCut},
                      [](DeviceRig&, Floats& logits, StepSequence&) {
                          logits[77] = NAN;
                          return FaultSite{FaultKind::NonFinite, Operation::Logits, noValue, position, 77};
                      }),
        samplingCheck("guard: mask_mismatch", few, {noCut, everyCut},
                      [](DeviceRig&, Floats&, StepSequence& sequence) {
                          sequence.allowedBits = 1;
                          return FaultSite{FaultKind::MaskMismatch, Operation::Sample, noValue, position, 1, few};
                      }),
        samplingCheck("guard: grammar_dead_end", few, {noCut, everyCut},
                      [](DeviceRig& rig, Floats&, StepSequence& sequence) {
                          sequence.allowed = rig.put(std::vector<std::uint32_t>(few / 32 + 1));
                          return FaultSite{FaultKind::GrammarDeadEnd, Operation::Sample, noValue, position};
                      }),
    };
}

}  // namespace kvscope::selftest
