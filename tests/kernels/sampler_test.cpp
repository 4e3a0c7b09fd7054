// Sampling and its guards on every back end, against a reference that sorts.
#include "kernels/backend_test.h"
#include "kernels/every_target.h"
#include "sampling_math.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr int lastPosition = 12;

struct Request {
    Floats logits;
    SamplerSettings sampler;
    std::vector<bool> seen = std::vector<bool>(logits.size());
    std::vector<bool> allowed = std::vector<bool>(logits.size(), true);
    bool measuresBlocked = false;
    Floats bias;  // empty for none

    std::vector<double> chances() const { return referenceChances(logits, sampler, seen, allowed, bias); }
};

const std::uint32_t* putBits(Rig& rig, const std::vector<bool>& bits) {
    std::vector<std::uint32_t> words((bits.size() + 31) / 32);
    for (std::size_t index = 0; index < bits.size(); ++index) {
        words[index / 32] |= (bits[index] ? 1U : 0U) << index % 32;
    }
    return rig.put(words);
}

Step sample(Rig& rig, const std::vector<Request>& requests) {
    StepPlan plan;
    Floats logits;
    for (const Request& request : requests) {
        StepSequence& sequence = plan.add(lastPosition - 1, 2);
        sequence.seen = request.sampler.repeatPenalty == 1 ? nullptr : putBits(rig, request.seen);
        sequence.allowed = putBits(rig, request.allowed);
        sequence.bias = request.bias.empty() ? nullptr : rig.put(request.bias);
        sequence.allowedBits = static_cast<int>(request.allowed.size());
        sequence.sampler = request.sampler;
        sequence.measuresBlocked = request.measuresBlocked;
        logits.insert(logits.end(), request.logits.begin(), request.logits.end());
    }
    const Step step = rig.step(plan);
    rig.device().sample({step, rig.put(logits), static_cast<int>(requests.front().logits.size())});
    return step;
}

std::vector<Sample> samplesOf(Rig& rig, const std::vector<Request>& requests) {
    return rig.get(sample(rig, requests).samples, requests.size());
}

std::vector<Request> withSeeds(Request request, int firstSeed, int count) {
    std::vector<Request> requests;
    for (int seed = firstSeed; seed < firstSeed + count; ++seed) {
        request.sampler.seed = seed;
        requests.push_back(request);
    }
    return requests;
}

int referenceDraw(const std::vector<double>& chances, std::uint64_t seed) {
    std::vector<double> noisy(chances.size());
    for (int id = 0; id < std::ssize(chances); ++id) {
        noisy[id] = chances[id] == 0 ? -HUGE_VAL : std::log(chances[id]) + gumbelNoise(seed, lastPosition, id);
    }
    return static_cast<int>(std::ranges::max_element(noisy) - noisy.begin());
}

float scoreOf(const Request& request, int id) {
    const float penalty = request.seen[id] ? request.sampler.repeatPenalty : 1;
    const float bias = request.bias.empty() ? 0 : request.bias[id];
    return request.allowed[id] ? penalise(request.logits[id], penalty) + bias : -INFINITY;
}

int countFrom(const Request& request, float lowestScore) {
    int count = 0;
    for (int id = 0; id < std::ssize(request.logits); ++id) {
        count += scoreOf(request, id) >= lowestScore ? 1 : 0;
    }
    return count;
}

int countKept(Request request, int topK, float topP) {
    request.sampler.topK = topK;
    request.sampler.topP = topP;
    request.sampler.minP = 0;
    return static_cast<int>(std::ranges::count_if(request.chances(), [](double chance) { return chance > 0; }));
}

bool isNear(double actual, double expected) {
    return std::abs(actual - expected) <= 1e-4 * std::abs(expected) + 1e-6;
}

}  // namespace

class SamplerTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() { addBackendRows(false); }
    void init() { skipUnlessBuilt(); }
    void cleanup() { QCOMPARE(Rig::violations(), 0U); }

    void theRecordHoldsTheModelsOwnSoftmax() {
        Rig rig(currentBackend());
        for (const int vocabulary : {1, 7, 300, 2048, 8197}) {
            Request request{rig.random(vocabulary, 4), {.temperature = 0}};
            request.logits.back() = request.logits[vocabulary / 2] = 9;
            request.allowed[vocabulary / 2] = vocabulary == 1;
            const Sample result = samplesOf(rig, {request})[0];
            const std::vector<int> order = sortedIds(request.logits);
            const std::vector<double> softmax = referenceSoftmax(request.logits);
            for (int place = 0; place < topCandidateCount; ++place) {
                const Candidate& candidate = result.top[place];
                QCOMPARE(candidate.id, place < vocabulary ? order[place] : noValue);
                if (place < vocabulary) {
                    QCOMPARE(candidate.logit, request.logits[order[place]]);
                    QVERIFY(isNear(candidate.probability, softmax[order[place]]));
                }
            }
            double entropy = 0;
            for (const double share : softmax) {
                entropy -= share * std::log(share);
            }
            QVERIFY(isNear(result.entropy, entropy));
            QCOMPARE(result.chosen.id, vocabulary - 1);
            QVERIFY(isNear(result.chosen.probability, softmax.back()));
        }
    }

    // The longest list comes first, so that what it leaves in the scratch memory would show in the shorter ones.
    void eachSequenceListsAsManyCandidatesAsItAsksFor() {
        Rig rig(currentBackend());
        for (const int vocabulary : {4501, 15}) {
            for (const auto& counts : {std::array{mostTopCandidates, 1000}, {topCandidateCount, 13}}) {
                const std::vector<Request> requests{
                    {rig.random(vocabulary), {.temperature = 0, .topCount = counts[0]}},
                    {rig.random(vocabulary), {.temperature = 0, .topCount = counts[1]}}};
                const std::vector<Sample> samples = samplesOf(rig, requests);
                for (const int index : {0, 1}) {
                    std::vector<int> expected = sortedIds(requests[index].logits);
                    expected.resize(std::min(counts[index], vocabulary));
                    expected.resize(mostTopCandidates, noValue);
                    QVERIFY(std::ranges::equal(samples[index].top, expected, {}, &Candidate::id));
                }
            }
        }
    }

    void aBiasBansOrForcesATokenAndLeavesTheProbabilities() {
        Rig rig(currentBackend());
        constexpr int vocabulary = 4501;
        const Request plain{rig.random(vocabulary, 3), {.temperature = 0}};
        const std::vector<int> order = sortedIds(plain.logits);
        std::vector<Request> requests(5, plain);
        for (Request& request : std::span(requests).subspan(1)) {
            request.bias.resize(vocabulary);
        }
        requests[1].bias[order[0]] = -100;
        requests[2].bias[order.back()] = requests[3].bias[vocabulary - 1] = requests[4].bias[order[5]] = 100;
        requests[3].sampler = {.temperature = 2, .topK = 50, .topP = 0.9F};
        requests[4].allowed[order[5]] = false;  // the mask wins
        const std::vector<int> expected{order[0], order[1], order.back(), vocabulary - 1, order[0]};
        const std::vector<double> softmax = referenceSoftmax(plain.logits);
        const std::vector<Sample> samples = samplesOf(rig, requests);
        for (std::size_t index = 0; index < samples.size(); ++index) {
            const Sample& result = samples[index];
            QCOMPARE(result.chosen.id, expected[index]);
            QCOMPARE(result.chosen.score, scoreOf(requests[index], expected[index]));
            QVERIFY(isNear(result.chosen.probability, softmax[expected[index]]));
            QVERIFY(result.top[0].id == order[0] && result.entropy == samples[0].entropy);
        }
    }

    void theBlockedShareIsMeasuredWhereItIsAskedFor() {
        Rig rig(currentBackend());
        for (const int vocabulary : {7, 300, 4501}) {
            const Request open{.logits = rig.random(vocabulary, 4),
                               .sampler = {.repeatPenalty = 2, .temperature = 0.5F},
                               .measuresBlocked = true};
            std::vector<Request> requests(4, open);
            for (int id = 0; id < vocabulary; ++id) {
                requests[1].allowed[id] = requests[3].allowed[id] = id % 3 == 1;
                requests[1].seen[id] = id % 2 == 0;
                requests[2].allowed[id] = id == vocabulary - 2;
            }
            requests[3].measuresBlocked = false;
            const std::vector<Sample> samples = samplesOf(rig, requests);
            const std::vector<double> softmax = referenceSoftmax(open.logits);
            for (const int index : {1, 2}) {
                double blocked = 0;
                for (int id = 0; id < vocabulary; ++id) {
                    blocked += requests[index].allowed[id] ? 0 : softmax[id];
                }
                QVERIFY(isNear(samples[index].blockedProbability, blocked));
            }
            QCOMPARE(samples[2].chosen.id, vocabulary - 2);
            QVERIFY(samples[0].blockedProbability == 0 && samples[3].blockedProbability == 0);
        }
    }

    void aPenaltyBelowOneLiftsATokenFromAmongLowOnes() {
        Rig rig(currentBackend());
        Request request{Floats(1000, 1), {.repeatPenalty = 0.01F}};
        request.logits[3] = 50;
        request.seen[900] = true;
        QCOMPARE(samplesOf(rig, {request})[0].chosen.id, 900);
    }

    void drawsMatchTheSortingReference() {
        Rig rig(currentBackend());
        constexpr int vocabulary = 4500;
        Request request{rig.random(vocabulary, 3)};
        for (int id = 0; id < vocabulary; ++id) {
            request.seen[id] = id % 3 == 0;
            request.allowed[id] = id % 7 != 0;
        }
        for (const SamplerSettings& sampler : std::initializer_list<SamplerSettings>{
                 {.repeatPenalty = 1.5F, .temperature = 0},
                 {},
                 {.repeatPenalty = 0.8F, .temperature = 0.6F},
                 {.topK = 1},
                 {.temperature = 50, .topK = 40},
                 {.temperature = 50, .topK = 3000},
                 {.topK = INT32_MAX},
                 {.temperature = 3, .topP = 0.3F},
                 {.topP = 0},
                 {.temperature = 2, .minP = 0.7F},
                 {.repeatPenalty = 1.3F, .temperature = 0.7F, .topK = 200, .topP = 0.5F, .minP = 0.02F}}) {
            request.sampler = sampler;
            request.bias = request.bias.empty() ? rig.random(vocabulary, 2) : Floats();  // every second one has a bias
            const std::vector<double> chances = request.chances();
            const std::vector<Request> requests = withSeeds(request, 0, 3);
            const std::vector<Sample> samples = samplesOf(rig, requests);
            for (std::size_t index = 0; index < requests.size(); ++index) {
                QCOMPARE(samples[index].chosen.id, referenceDraw(chances, requests[index].sampler.seed));
                QCOMPARE(samples[index].chosen.logit, request.logits[samples[index].chosen.id]);
            }
            const SamplerCuts& cuts = samples[0].cuts;
            QVERIFY(isNear(1 / cuts.keptWeight, std::ranges::max(chances)));
            if (sampler.temperature > 0) {
                QCOMPARE(countFrom(request, cuts.topKFloor), countKept(request, sampler.topK, 1));
                QCOMPARE(countFrom(request, cuts.topPFloor), countKept(request, sampler.topK, sampler.topP));
            }
            for (const Candidate& candidate : std::span(samples[0].top).first(topCandidateCount)) {
                QCOMPARE(candidate.score, scoreOf(request, candidate.id));
            }
        }
    }

    // Three segments of the CPU's sampler, the last of them ending within a word of the mask.
    void theCpuDrawsAlikeOnEveryTargetAndThreadCount() {
        if (currentBackend() != Backend::Cpu) {
            QSKIP("A GPU has neither");
        }
        Rig alone(Backend::Cpu, 1);
        Rig shared(Backend::Cpu, 3);
        constexpr int vocabulary = 8997;
        Request request{.logits = alone.random(vocabulary, 2), .measuresBlocked = true};
        for (int id = 0; id < vocabulary; ++id) {
            request.seen[id] = id % 500 == 0;
            request.allowed[id] = id < 5000 || (id > 6000 && id % 5 != 0);
        }
        for (const SamplerSettings& sampler :
             std::initializer_list<SamplerSettings>{{.repeatPenalty = 0.5F},
                                                    {.temperature = 0.7F, .topP = 0.4F, .minP = 0.1F},
                                                    {.repeatPenalty = 1.2F, .temperature = 2, .topP = 0.02F},
                                                    {.topK = 64, .topP = 0.9F}}) {
            request.sampler = sampler;
            request.bias = request.bias.empty() ? alone.random(vocabulary) : Floats();  // every second one has a bias
            const std::vector<double> chances = request.chances();
            const std::vector<Request> requests = withSeeds(request, 0, 6);
            std::vector<int> expected(requests.size());
            std::ranges::transform(requests, expected.begin(),
                                   [&](const Request& each) { return referenceDraw(chances, each.sampler.seed); });
            onEveryTarget([&] {
                const std::vector<Sample> first = samplesOf(alone, requests);
                const std::vector<Sample> second = samplesOf(shared, requests);
                for (std::size_t index = 0; index < requests.size(); ++index) {
                    QCOMPARE(first[index].chosen.id, expected[index]);
                    QCOMPARE(second[index].chosen.id, expected[index]);
                    QVERIFY(second[index].chosen.probability == first[index].chosen.probability);
                    QVERIFY(second[index].entropy == first[index].entropy);
                    QVERIFY(second[index].blockedProbability == first[index].blockedProbability);
                }
            });
        }
    }

    // Neighbouring floats, a tie and both zeros: every digit of a cut must be right to keep just these tokens.
    void cutsKeepExactlyTheRightTokens() {
        Rig rig(currentBackend());
        const Floats close{1, std::nextafter(1.0F, 2.0F), 1.0005F, std::nextafter(1.0F, 0.0F), 1, 0.9995F};
        const Floats zeros{-1e-3F, 0.0F, -0.0F, 1e-3F, -2e-3F, -1e-3F};
        const std::vector<std::pair<Request, std::vector<int>>> cases{
            {{close, {.topK = 2}}, {1, 2}},
            {{close, {.topK = 3}}, {0, 1, 2, 4}},
            {{close, {.topP = 0.3F}}, {1, 2}},
            {{close, {.topK = 5, .topP = 0.7F}}, {0, 1, 2, 4}},
            {{zeros, {.topK = 2}}, {1, 2, 3}}};
        for (const auto& [request, kept] : cases) {
            std::vector<int> drawn;
            for (const Sample& result : samplesOf(rig, withSeeds(request, 0, 24))) {
                drawn.push_back(result.chosen.id);
            }
            std::ranges::sort(drawn);
            drawn.erase(std::unique(drawn.begin(), drawn.end()), drawn.end());
            QCOMPARE(drawn, kept);
        }
    }

    void drawsFollowTheDistribution() {
        Rig rig(currentBackend());
        const Request request{{0.5F, 2, -1, 1, 0, 1.5F}, {.temperature = 1.5F}};
        constexpr int batch = 64;
        const int draws = currentBackend() == Backend::Cpu ? 64 * batch : 6 * batch;
        std::vector<int> counts(request.logits.size());
        for (int seed = 0; seed < draws; seed += batch) {
            for (const Sample& result : samplesOf(rig, withSeeds(request, seed, batch))) {
                ++counts.at(result.chosen.id);
            }
        }
        const std::vector<double> chances = request.chances();
        double chiSquared = 0;
        for (std::size_t id = 0; id < counts.size(); ++id) {
            chiSquared += std::pow(counts[id] - chances[id] * draws, 2) / (chances[id] * draws);
        }
        QVERIFY2(chiSquared < 20.5, std::to_string(chiSquared).c_str());  // p = 0.001 at five degrees of freedom
    }

    void extremeSettingsAndLogitsDoNotOverflow() {
        Rig rig(currentBackend());
        Request penalised{{3, 50, -7}, {.repeatPenalty = FLT_MIN}};
        penalised.seen[1] = true;
        const std::vector<Sample> samples = samplesOf(rig, {{{30, 31, -40}, {.temperature = 1e-38F, .topP = 0.9F}},
                                                            {{-FLT_MAX, FLT_MAX, 0}, {.topK = 2, .topP = 0.9F}},
                                                            {{-5, -2, -2}, {.temperature = 0}},
                                                            penalised});
        for (const Sample& result : samples) {
            QCOMPARE(result.chosen.id, 1);
            QVERIFY(std::isfinite(result.entropy));
            QVERIFY(result.chosen.probability > 0.4F);
        }
    }

    void eachGuardStopsOnlyItsSequence() {
        Rig rig(currentBackend());
        const Request sound{rig.random(2100), {.topK = 5, .topP = 0.9F}};
        std::vector<Request> requests(5, sound);
        requests[0].logits[2099] = NAN;
        requests[0].logits[2050] = INFINITY;
        requests[1].allowed.resize(32);
        requests[1].measuresBlocked = true;
        requests[2].allowed.assign(2100, false);
        requests[3].logits.assign(2100, NAN);
        requests[3].allowed.resize(32);
        const Step step = sample(rig, requests);
        QCOMPARE(faultsOf(rig, step), "non_finite in logits, layer -1, position 12, index 2050, limit -1; "
                                      "mask_mismatch in sample, layer -1, position 12, index 32, limit 2100; "
                                      "grammar_dead_end in sample, layer -1, position 12, index 0, limit -1; "
                                      "non_finite in logits, layer -1, position 12, index 0, limit -1; none");
        QCOMPARE(rig.get(step.samples + 4, 1)[0].chosen.id, referenceDraw(sound.chances(), 0));
        QCOMPARE(samplesOf(rig, {sound})[0].chosen.id, referenceDraw(sound.chances(), 0));
    }
};

QTEST_APPLESS_MAIN(SamplerTest)
#include "sampler_test.moc"
