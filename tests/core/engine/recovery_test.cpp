// Whatever happens to a sequence, what it computes next is right, and no page is lost.
#include "cpu/cpu_device.h"
#include "diagnose/mistakes.h"
#include "engine/scheduler.h"
#include "error.h"
#include "files.h"
#include "inspect/inspector.h"
#include "support/model_support.h"

#include <algorithm>
#include <iterator>
#include <random>

using namespace kvscope;
using namespace kvscope::test;

namespace {

// The CPU device's memory comes from this form of `new`, and nothing else's does.
std::function<bool()> isMemoryFull;
int allocationsUntilFailure = -1;

// Random prefills, decodes, rewinds, cancels and faults on three sequences and a chat.
class Workload {
public:
    Workload(Engine& engine, Engine& uncached, unsigned seed) : engine_(engine), uncached_(uncached), random_(seed) {
        for (auto& sequence : sequences_) {
            sequence = engine.decoder().makeSequence();
        }
        std::ranges::copy_if(labScenarios(), std::back_inserter(scenarios_),
                             [&](const LabScenario& scenario) { return canRunOn(scenario, engine.summary()); });
    }

    // The worst error of this action's logits against an uncached run.
    double act() {
        Sequence& sequence = *sequences_[below(3)];
        switch (below(8)) {
        case 0: sequence.rewind(below(static_cast<int>(sequence.tokens().size()) + 1)); return 0;
        case 1: sequence.tables().addCheckpoint(static_cast<int>(sequence.tokens().size())); return 0;
        case 2:
            if (&sequence != sequences_[0].get()) {
                sequence.sharePrefix(*sequences_[0]);
            }
            return 0;
        case 3: return chat();
        case 4: return step(&scenarios_[below(static_cast<int>(scenarios_.size()))]);
        default: return step(nullptr);
        }
    }

    int faults = 0;

private:
    int below(int limit) { return static_cast<int>(random_() % limit); }

    std::vector<TokenId> randomTokens(int count) {
        std::vector<TokenId> tokens(count);
        std::generate(tokens.begin(), tokens.end(), [this] { return below(300); });
        return tokens;
    }

    std::vector<float> uncachedLastRow(std::span<const TokenId> tokens) {
        const std::vector<float> logits = logitsOf(uncached_, tokens);
        return {logits.end() - fixtureVocabulary, logits.end()};
    }

    double step(const LabScenario* scenario) {
        std::array<std::vector<TokenId>, 3> tokens;
        std::vector<Feed> feeds;
        for (int index = below(3); index < 3; ++index) {
            if (sequences_[index]->tokens().size() > 90) {
                sequences_[index]->rewind(below(90));
            }
            tokens[index] = randomTokens(below(2) == 0 ? 1 : 1 + below(30));
            feeds.push_back({sequences_[index].get(), tokens[index], index});
        }
        std::vector<float> logits;
        StepProbe probe{.onLogits = [&](std::span<const float> rows) { logits.assign(rows.begin(), rows.end()); }};
        std::optional<Mistake> mistake;
        if (scenario != nullptr) {
            mistake.emplace(*scenario, engine_.model().spec, engine_.decoder(), feeds, feeds.size() - 1).addTo(probe);
        }
        const auto results = engine_.step(feeds, Sampling::Draw, probe);
        double worst = 0;
        for (std::size_t row = 0; row < feeds.size(); ++row) {
            const bool isVictim = scenario != nullptr && row + 1 == feeds.size();
            if (faultOf(results[row])) {
                ++faults;
                worst = isVictim ? worst : INFINITY;
            } else if (isVictim) {
                feeds[row].sequence->rewind(0);  // a mistake that was none here, as an empty cache at position 0
            } else {
                const auto ours = std::span(logits).subspan(row * fixtureVocabulary, fixtureVocabulary);
                worst = std::max(worst, worstRowError(ours, uncachedLastRow(feeds[row].sequence->tokens())));
            }
        }
        return worst;
    }

    // An edit of the last prompt, whose answer is stopped at a random step.
    double chat() {
        prompt_.resize(below(static_cast<int>(std::min<std::size_t>(prompt_.size(), 60)) + 1));
        for (const TokenId id : randomTokens(1 + below(40))) {
            prompt_.push_back(id);
        }
        std::stop_source stop;
        int stepsLeft = 1 + below(6);
        SharedStepRecord last;
        const auto onStep = [&](const SharedStepRecord& record) {
            last = record;
            if (--stepsLeft == 0) {
                stop.request_stop();
            }
        };
        const Answer answer = engine_.generate(prompt_, greedy(20), {onStep}, stop.get_token());
        prompt_.insert(prompt_.end(), answer.tokens.begin(), answer.tokens.end());
        if (answer.finish != Finish::Cancelled || !last->generated) {
            return answer.finish == Finish::Cancelled ? 0 : INFINITY;
        }
        const ScoredToken& chosen = last->generated->chosen;
        const float expected = uncachedLastRow(std::span(prompt_).first(prompt_.size() - 1))[chosen.id];
        return std::abs(chosen.logit - expected) / std::abs(expected);
    }

    Engine& engine_;
    Engine& uncached_;
    std::mt19937 random_;
    std::array<std::unique_ptr<Sequence>, 3> sequences_;
    std::vector<LabScenario> scenarios_;
    std::vector<TokenId> prompt_;
};

int pagesInUse(Engine& engine) {
    int pages = 0;
    for (const CacheGroup& group : engine.decoder().cache().groups()) {
        pages += group.pool.usedCount();
    }
    return pages;
}

}  // namespace

void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
    return allocationsUntilFailure-- == 0 || (isMemoryFull && isMemoryFull()) ? nullptr
                                                                              : operator new(bytes, alignment);
}

#define REQUIRE_CPU()                                                                                                  \
    if (testDevice() != "cpu")                                                                                         \
    QSKIP("This is about the CPU's memory; the command line's tests do the same for the GPU's")

class RecoveryTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void cleanup() {
        allocationsUntilFailure = -1;
        isMemoryFull = nullptr;
    }

    void randomWorkloadsMatchAnUncachedRunAndLeakNoPage_data() {
        QTest::addColumn<QByteArray>("fixture");
        QTest::addColumn<int>("seeds");
        QTest::newRow("windows") << QByteArray("gemma3") << 12;
        QTest::newRow("state and windows") << QByteArray("lfm3") << 4;
        if (testDevice() == "cpu") {
            QTest::newRow("state and experts") << QByteArray("qwen3_5_moe") << 4;
        }
    }

    void randomWorkloadsMatchAnUncachedRunAndLeakNoPage() {
        QFETCH(QByteArray, fixture);
        QFETCH(int, seeds);
        const bool onCpu = testDevice() == "cpu";
        const auto engine = loadEngine(modelPath(fixture.constData()), {.threads = 2, .chunkTokens = 96});
        Engine uncached(openModel(toUtf8(modelPath(fixture.constData())), ModelParts::Weights),
                        {.device = "cpu", .threads = 1, .chunkTokens = 256, .cache = CacheMode::Off});
        int faults = 0;
        for (int seed = 0; seed < (onCpu ? seeds : 1); ++seed) {
            {
                Workload workload(*engine, uncached, seed);
                for (int action = 0; action < 40; ++action) {
                    QVERIFY2(workload.act() <= (onCpu ? 0 : tolerance()),
                             fmt::format("seed {}, action {}", seed, action).c_str());
                }
                faults += workload.faults;
            }
            engine->sequences().resident().rewind(0);
            engine->sequences().forgetPrefixes();
            QCOMPARE(pagesInUse(*engine), 0);
        }
        QVERIFY(faults >= (onCpu ? seeds * 5 / 2 : 1));
    }

    void aFailedAllocationAtAnyPointIsSurvived() {
        REQUIRE_CPU();
        const std::vector<TokenId> prompt{0, 9, 10};
        const std::vector<TokenId> expected = loadEngine(modelPath("gemma3"))->generate(prompt, greedy(3)).tokens;
        int refusals = 0;
        int faults = 0;
        for (int allocation = 0; allocationsUntilFailure < 0; ++allocation) {
            allocationsUntilFailure = allocation;
            std::unique_ptr<Engine> engine;
            if (const std::string error = errorOf([&] { engine = loadEngine(modelPath("gemma3")); }); !engine) {
                VERIFY_CONTAINS(error, "out of memory");
                ++refusals;
                continue;
            }
            if (const auto fault = engine->generate(prompt, greedy(3)).fault) {
                QCOMPARE(fault->kind, FaultKind::OutOfMemory);
                QCOMPARE(pagesInUse(*engine), 0);
                ++faults;
            }
            QCOMPARE(engine->generate(prompt, greedy(3)).tokens, expected);
        }
        QVERIFY(refusals > 20);
        QCOMPARE(faults, 2);  // a slab for the sliding layers, and one for the full layer
    }

    void aCacheThatCannotGrowKeepsTheTextAndSaysWhatFits() {
        REQUIRE_CPU();
        const auto engine = loadEngine(modelPath("llama"));
        allocationsUntilFailure = 1;
        const Answer answer = engine->generate(std::vector<TokenId>(250, 9), greedy(20));
        QCOMPARE(answer.tokens.size(), 7U);
        QCOMPARE(answer.fault->position, 256);
        VERIFY_CONTAINS(answer.fault->message, "A context of 256 tokens would fit");
        QCOMPARE(engine->generate(std::vector<TokenId>(250, 9), greedy(20)).finish, Finish::Length);
    }

    void memoryThatEarlierPromptsLeftInOtherLayersIsTakenBack() {
        REQUIRE_CPU();
        const std::vector<TokenId> prompt(250, 9);
        const std::vector<TokenId> expected = loadEngine(modelPath("gemma3"))->generate(prompt, greedy(150)).tokens;
        const ModelCopy longer("gemma3");
        longer.patch("config.json", R"({"max_position_embeddings": 1024})");
        const auto engine = loadEngine(longer.path());
        for (TokenId id = 10; id < 34; ++id) {
            engine->generate(std::vector<TokenId>(17, id), greedy(1));  // each leaves a page in both groups
        }
        const PagePool& sliding = engine->decoder().cache().groups()[0].pool;
        isMemoryFull = [&sliding] { return sliding.size() >= 24; };
        const Answer answer = engine->generate(prompt, greedy(300));  // past the 32 pages that have memory
        QCOMPARE(answer.finish, Finish::Length);
        QVERIFY(std::equal(expected.begin(), expected.end(), answer.tokens.begin()));
    }

    void aBiasThatGetsNoMemoryFailsItsAnswerAlone() {
        REQUIRE_CPU();
        const auto engine = loadEngine(modelPath("llama"));
        const std::vector<TokenId> prompt{0, 9, 10};
        const std::vector<TokenId> expected = engine->generate(prompt, greedy(6)).tokens;
        const auto runPair = [&](std::optional<int> biased) {
            std::array<Answer, 2> answers;
            for (const int index : {0, 1}) {
                Request request{.prompt = prompt, .options = greedy(6), .number = index, .origin = Origin::Batch};
                if (index == biased) {
                    request.options.adjustments.bias = {{77, 100}};
                }
                request.listener.onEnd = [&answers, index](Answer answer) { answers[index] = std::move(answer); };
                engine->scheduler().add(std::make_unique<Generation>(*engine, std::move(request)));
            }
            while (engine->scheduler().step()) {
            }
            return answers;
        };
        runPair(std::nullopt);  // the two sequences and their pages get their memory
        isMemoryFull = [] { return true; };
        for (const int biased : {0, 1}) {
            const std::array<Answer, 2> answers = runPair(biased);
            QVERIFY(answers[biased].fault && answers[biased].fault->kind == FaultKind::OutOfMemory);
            QCOMPARE(answers[1 - biased].tokens, expected);
        }
        isMemoryFull = nullptr;
        QCOMPARE(runPair(0)[0].tokens, std::vector<TokenId>(6, 77));
    }

    void aFailedOrAbandonedStepLeavesTheStateAsItWas() {
        const auto engine = loadEngine(modelPath("qwen3_5"));
        const Reference reference("qwen3_5");
        const std::span text(reference.tokens);
        const auto sequence = engine->decoder().makeSequence();
        QVERIFY(!engine->feedAll({sequence.get(), text.first(21)}, {}));
        const PageReference state = sequence->tables().state();
        const int pagesBefore = pagesInUse(*engine);

        // Each of these steps runs every layer, over a block's end, before it fails.
        const Feed feed{sequence.get(), text.subspan(21, 14)};
        StepProbe wrongMask;
        Mistake mistake(labScenarioNamed("mask-mismatch"), engine->model().spec, engine->decoder(), {&feed, 1}, 0);
        mistake.addTo(wrongMask);
        const StepProbe abandons{.beforeSampling = [&] { sequence->abandonStep(); }};
        const StepProbe loses{.beforeSampling = [] { throw DeviceFailure(FaultKind::DeviceLost, "It was lost."); }};
        for (const StepProbe& probe : {wrongMask, abandons, loses}) {
            engine->step({&feed, 1}, Sampling::Draw, probe);
            QVERIFY(sequence->tables().state() == state);
            QCOMPARE(sequence->tables().checkpointPositions(), std::vector{16});
            QCOMPARE(pagesInUse(*engine), pagesBefore);
        }
        std::vector<float> logits;
        const auto keep = [&](std::span<const float> row) { logits.assign(row.begin(), row.end()); };
        engine->step({&feed, 1}, Sampling::Draw, {.onLogits = keep});
        const std::vector<float> cold = logitsOf(*engine, text.first(35));
        QVERIFY(worstRowError(logits, std::span(cold).last(fixtureVocabulary)) <=
                (testDevice() == "cpu" ? 0 : tolerance()));
    }

    void checkpointsGiveTheirMemoryBeforeAnAnswerFails() {
        REQUIRE_CPU();
        const std::vector<TokenId> prompt(250, 9);
        const std::vector<TokenId> expected = loadEngine(modelPath("qwen3_5"))->generate(prompt, greedy(20)).tokens;

        // There is memory for a slab of pages and two slots, and so for no checkpoint.
        const auto small = loadEngine(modelPath("qwen3_5"));
        const CacheGroup& slots = small->decoder().cache().groups().back();
        isMemoryFull = [&slots] { return slots.pool.usedCount() > 2; };
        QCOMPARE(small->generate(prompt, greedy(20)).tokens, expected);

        // The second slab of pages, for position 256, fits only once there are fewer than three checkpoints.
        isMemoryFull = nullptr;
        const auto engine = loadEngine(modelPath("qwen3_5"));
        for (TokenId id = 4; id < 8; ++id) {
            engine->generate(std::vector<TokenId>(17, id), greedy(1));
        }
        const CheckpointBudget& checkpoints = engine->decoder().cache().groups().back().checkpoints;
        QCOMPARE(checkpoints.count(), 4);
        isMemoryFull = [&checkpoints] { return checkpoints.count() > 2; };
        QCOMPARE(engine->generate(prompt, greedy(20)).tokens, expected);
        QCOMPARE(checkpoints.count(), 2);
    }

    void anInspectionGoesOnWithoutCheckpointsThatGetNoMemory() {
        REQUIRE_CPU();
        const auto engine = loadEngine(modelPath("qwen3_5"), {.chunkTokens = 24});
        const PagePool& slots = engine->decoder().cache().groups().back().pool;
        isMemoryFull = [&slots] { return slots.usedCount() > 2; };
        InspectionRequest request;
        request.tokens.assign(70, 9);
        request.promptTokens = 70;
        request.position = 69;
        request.wants.prediction = true;
        const Findings findings = Inspector(*engine).inspect(request, {});
        QVERIFY(!findings.fault && findings.prediction);
    }

    void aStateThatHasNoRoomIsAFaultThatLeavesTheText() {
        REQUIRE_CPU();
        const std::vector<TokenId> prompt(20, 9);
        const auto engine = loadEngine(modelPath("lfm2"));
        const PagePool& slots = engine->decoder().cache().groups().back().pool;
        isMemoryFull = [&slots] { return slots.usedCount() > 1; };
        const Answer answer = engine->generate(prompt, greedy(5));
        QVERIFY(answer.fault && answer.fault->kind == FaultKind::OutOfMemory && answer.fault->position == 20);
        isMemoryFull = nullptr;
        std::vector<TokenId> text = prompt;
        text.push_back(answer.tokens.at(0));
        const Answer rest = engine->generate(text, greedy(4));
        QCOMPARE(rest.cachedTokens, 20);
        QCOMPARE(rest.tokens, loadEngine(modelPath("lfm2"))->generate(text, greedy(4)).tokens);
    }

    void onlyALayersOwnPagesAndTwoStatesCountAsASequencesCache() {
        const auto bytesOf = [](const char* fixture, int tokens) {
            const Model model = openModel(toUtf8(modelPath(fixture)), ModelParts::Weights);
            const auto counted = cacheBytesFor(model.spec, {.contextTokens = 512, .keepsEverything = true}, 16, tokens);
            return std::pair(static_cast<std::int64_t>(counted), model.spec.layers);
        };
        const auto [shared, gemma] = bytesOf("gemma4", 32);  // two sliding and two full layers, and two that share
        QCOMPARE(shared, 4 * (gemma[0].memory().pageBytes() + gemma[1].memory().pageBytes()));
        const auto [mixed, lfm] = bytesOf("lfm2", 160);  // attention between two convolutions
        QCOMPARE(mixed, 10 * lfm[1].memory().pageBytes() + 4 * lfm[0].memory().stateSlotBytes());
    }

    void theBudgetFindsTheContextThatFits() {
        const Model model = openModel(toUtf8(modelPath("llama")), ModelParts::Weights);
        const auto against = [&model](std::uint64_t freeBytes) {
            return MemoryBudget(*makeCpuDevice(1), model, allLayersOf(model.spec), {.contextTokens = 512}, 16,
                                freeBytes);
        };
        const MemoryBudget ample = against(1 << 30);
        QCOMPARE(ample.fittingTokens, 512);
        const std::uint64_t fixedBytes = ample.weightBytes + ample.activationBytes;
        VERIFY_CONTAINS(against(fixedBytes + ample.cacheBytes / 4 + 100).describe(),
                        "A context of 128 tokens would fit");
        VERIFY_CONTAINS(against(fixedBytes).describe(), "No context would fit");
    }

    void theCpuNeedsNoRamForPerLayerEmbeddings() {
        const Model model = openModel(toUtf8(modelPath("gemma4")), ModelParts::Weights);
        const LayerRange layers = allLayersOf(model.spec);
        const auto cpu = makeCpuDevice(1);
        const Shape shape{model.spec.vocabulary, std::int64_t{layers.end} * model.spec.layerInputWidth};
        std::uint64_t allBytes = 0;
        for (const std::uint64_t bytes : model.weights.piecesOf(layers)) {
            allBytes += cpu->takenBytes(bytes);
        }
        QCOMPARE(allBytes - MemoryBudget(*cpu, model, layers, {.contextTokens = 64}, 16, 1 << 30).weightBytes,
                 cpu->takenBytes(model.tensors->get("embed_tokens_per_layer.weight", shape).bytes.size()));
    }

    void weightsCutShortInMidAnswerAreNamedAndTheTextIsKept() {
        REQUIRE_CPU();
        const ModelCopy copy("gemma3");
        const auto engine = loadEngine(copy.path(), {.threads = 2});
        const auto onStep = [&copy](const SharedStepRecord& record) {
            if (record->generated->step == 3) {
                std::filesystem::resize_file(copy.path() / "model.safetensors", 100);
            }
        };
        const std::vector<TokenId> prompt{0, 9, 10};
        const Answer answer = engine->generate(prompt, greedy(20), {onStep});
        QCOMPARE(answer.finish, Finish::Error);
        VERIFY_CONTAINS(*answer.error, "model.safetensors was cut from");
        QCOMPARE(answer.tokens, loadEngine(modelPath("gemma3"))->generate(prompt, greedy(4)).tokens);
        QCOMPARE(engine->generate(prompt, greedy(20)).finish, Finish::Error);
    }
};

QTEST_APPLESS_MAIN(RecoveryTest)
#include "recovery_test.moc"
