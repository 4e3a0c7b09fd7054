// The cache write and attention, and their guards, on every back end.
#include "kernels/backend_test.h"
#include "kernels/every_target.h"

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr double fp16Tolerance = 3e-3;

struct Chunk {
    int sequence = 0;
    int first = 0;
    int count = 0;
};

struct Outcome {
    Floats output;
    QString faults;
    std::vector<AttendedRange> attended;  // in this layer, for each sequence
    std::uint32_t hits = 0;               // of the first sequence
};

// One attention layer, and the random queries, keys and values of some sequences.
struct Layer {
    Layer(AttentionShape layerShape, int sequences, int slotLimit, bool normed = false, int cpuThreads = 2)
        : rig(currentBackend(), cpuThreads), shape(layerShape),
          cache(rig, shape.kvHeads, shape.headDim, shape.windowTokens, sequences, slotLimit),
          queryNorm(rig.norm(shape.headDim, normed)), keyNorm(rig.norm(shape.headDim, normed)),
          scale(1.5F / std::sqrt(static_cast<float>(shape.headDim))) {
        for (int i = 0; i < shape.headDim; i += 2) {
            frequencies.push_back(std::pow(100.0F, -static_cast<float>(i) / static_cast<float>(shape.headDim)));
        }
        for (int sequence = 0; sequence < sequences; ++sequence) {
            qkv.push_back(rig.random((slotLimit + std::size_t{2}) * shape.qkvWidth()));  // and two past the limit
        }
    }

    Outcome run(const std::vector<Chunk>& chunks, const std::function<void(StepPlan&)>& spoil = {},
                bool attends = true) {
        StepPlan plan;
        Floats rows;
        for (const Chunk& chunk : chunks) {
            cache.addChunk(rig, plan, chunk.sequence, chunk.first, chunk.count);
            const Floats own = rowsOf(qkv[chunk.sequence], shape.qkvWidth(), chunk.first, chunk.count);
            rows.insert(rows.end(), own.begin(), own.end());
        }
        if (spoil) {
            spoil(plan);
        }
        const Step step = rig.step(plan);
        const LayerCache onDevice = cache.onDevice(rig);
        float* input = rig.put(rows);
        const std::size_t outputs = plan.tokens.size() * width();
        auto* output = rig.reserve<float>(outputs);
        const auto putUnlessEmpty = [&](const Floats& values) { return values.empty() ? nullptr : rig.put(values); };
        rig.device().rotateAndStore({step, onDevice, input, shape.heads, queryNorm.onDevice, keyNorm.onDevice,
                                     putUnlessEmpty(frequencies), putUnlessEmpty(longFrequencies), shape.interleaved});
        if (!attends) {
            return {{}, faultsOf(rig, step)};
        }
        rig.device().attend({step, onDevice, input, shape.heads, scale, output, shape.softCap});
        Outcome outcome{rig.get(output, outputs), faultsOf(rig, step)};
        outcome.hits = rig.get(step.faults, 1)[0].hits;
        for (std::size_t sequence = 0; sequence < chunks.size(); ++sequence) {
            outcome.attended.push_back(rig.get(step.attended + sequence * testLayerCount + testLayer, 1)[0]);
        }
        return outcome;
    }

    void store(const Chunk& chunk) { QCOMPARE(run({chunk}, {}, false).faults, "none"); }

    Floats expected(int sequence, const std::vector<int>& skippedPositions = {}) const {
        return referenceAttend(referenceRotate(qkv[sequence], shape, queryNorm, keyNorm, frequencies), shape, scale,
                               skippedPositions);
    }

    int width() const { return shape.heads * shape.headDim; }

    Rig rig;
    AttentionShape shape;
    TestCache cache;
    TestNorm queryNorm;
    TestNorm keyNorm;
    float scale;
    Floats frequencies;
    Floats longFrequencies;
    std::vector<Floats> qkv;
};

constexpr AttentionShape smallShape{.heads = 2, .kvHeads = 1, .headDim = 8};

}  // namespace

class AttentionTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() { addBackendRows(true); }
    void init() { skipUnlessBuilt(); }
    void cleanup() { QCOMPARE(Rig::violations(), 0U); }

    void raggedStepsMatchTheReference_data() {
        QTest::addColumn<int>("heads");
        QTest::addColumn<int>("kvHeads");
        QTest::addColumn<int>("headDim");
        QTest::addColumn<int>("window");
        QTest::addColumn<bool>("normed");
        QTest::newRow("grouped heads") << 6 << 2 << 16 << 0 << false;
        QTest::newRow("the smallest head") << 1 << 1 << 2 << 0 << true;
        QTest::newRow("a head of 22") << 3 << 3 << 22 << 17 << true;
        QTest::newRow("a head of 96") << 2 << 1 << 96 << 16 << false;
        QTest::newRow("a head of 254") << 1 << 1 << 254 << 15 << false;
        QTest::newRow("the largest head") << 2 << 1 << 256 << 5 << true;
        QTest::newRow("seven heads to one") << 7 << 1 << 12 << 1 << false;
    }
    void raggedStepsMatchTheReference() {
        QFETCH(int, heads);
        QFETCH(int, kvHeads);
        QFETCH(int, headDim);
        QFETCH(int, window);
        QFETCH(bool, normed);
        Layer layer({heads, kvHeads, headDim, window}, 2, 39, normed);
        const std::vector expected{layer.expected(0), layer.expected(1)};
        const std::vector<std::vector<Chunk>> steps{
            {{0, 0, 5}}, {{1, 0, 1}, {0, 5, 32}}, {{0, 37, 1}, {1, 1, 15}}, {{0, 38, 1}, {1, 16, 1}}};
        for (const std::vector<Chunk>& chunks : steps) {
            const Outcome outcome = layer.run(chunks);
            QCOMPARE(outcome.faults, chunks.size() == 1 ? "none" : "none; none");
            int row = 0;
            for (std::size_t index = 0; index < chunks.size(); ++index) {
                const auto [sequence, first, count] = chunks[index];
                VERIFY_CLOSE(rowsOf(outcome.output, layer.width(), row, count),
                             rowsOf(expected[sequence], layer.width(), first, count), headDim,
                             headDim == 2 ? 10 * fp16Tolerance : fp16Tolerance);
                QCOMPARE(outcome.attended[index].first, window == 0 ? 0 : std::max(first + count - window, 0));
                QCOMPARE(outcome.attended[index].last, first + count - 1);
                row += count;
            }
        }
    }

    // One token splits its context among blocks; a long chunk gives each warp several pages.
    void aLongContextMatchesTheReference() {
        for (const int window : {0, 150}) {
            Layer layer({2, 1, 20, window}, 1, 330);
            const Floats expected = layer.expected(0);
            layer.store({0, 0, 130});
            layer.store({0, 130, 130});
            for (const Chunk chunk : {Chunk{0, 260, 64}, Chunk{0, 324, 1}, Chunk{0, 325, 5}}) {
                const Outcome outcome = layer.run({chunk});
                VERIFY_CLOSE(outcome.output, rowsOf(expected, layer.width(), chunk.first, chunk.count), layer.width(),
                             fp16Tolerance);
                QCOMPARE(outcome.attended[0].first, window == 0 ? 0 : chunk.first + chunk.count - window);
                QCOMPARE(outcome.attended[0].last, chunk.first + chunk.count - 1);
            }
        }
    }

    void theCpuGivesTheSameBitsOnEveryPath_data() {
        QTest::addColumn<int>("heads");
        QTest::addColumn<int>("kvHeads");
        QTest::addColumn<int>("headDim");
        QTest::addColumn<int>("window");
        QTest::newRow("four heads of 256") << 4 << 1 << 256 << 21;
        QTest::newRow("three heads of 64 to each") << 6 << 2 << 64 << 35;
        QTest::newRow("a head of 80 to each") << 2 << 2 << 80 << 141;
        QTest::newRow("two heads of 96") << 2 << 1 << 96 << 3;
        QTest::newRow("five heads of 22") << 5 << 1 << 22 << 0;
        QTest::newRow("seven heads of 6") << 7 << 1 << 6 << 130;
        QTest::newRow("eight heads of 2") << 8 << 1 << 2 << 0;
    }
    // Three blocks of context, as prompts, as short chunks whose blocks are split among threads, and token by token.
    void theCpuGivesTheSameBitsOnEveryPath() {
        if (currentBackend() != Backend::Cpu) {
            QSKIP("Only the CPU promises identical bits");
        }
        QFETCH(int, heads);
        QFETCH(int, kvHeads);
        QFETCH(int, headDim);
        QFETCH(int, window);
        constexpr int tokens = 276;
        const AttentionShape shape{heads, kvHeads, headDim, window, heads == 6, heads == 5 ? 3.0F : 0.0F};
        Layer alone(shape, 1, tokens, true, 1);
        Layer shared(shape, 1, tokens, true, 3);
        const Floats expected = rowsOf(alone.expected(0), alone.width(), 0, tokens);
        onEveryTarget([&] {
            const auto runIn = [&](Layer& layer, const std::vector<int>& counts) {
                Floats output;
                for (int first = 0, step = 0; first < tokens; ++step) {
                    const int count = std::min(counts[step % counts.size()], tokens - first);
                    const Outcome outcome = layer.run({{0, first, count}});
                    output.insert(output.end(), outcome.output.begin(), outcome.output.end());
                    first += outcome.faults == "none" ? count : tokens;
                }
                return output;
            };
            const Floats whole = runIn(alone, {160});
            VERIFY_CLOSE(whole, expected, alone.width(), headDim == 2 ? 10 * fp16Tolerance : fp16Tolerance);
            QVERIFY(runIn(shared, {1, 1, 2, 1, 3, 1, 5, 1, 23}) == whole);
        });
    }

    void eachFailedSlotCountsOnceForEachTokenThatSeesIt() {
        if (currentBackend() != Backend::Cpu) {
            QSKIP("The count is of the CPU's guards");
        }
        Layer layer({4, 2, 8}, 1, 300);
        layer.store({0, 0, 120});
        layer.store({0, 121, 2});
        layer.store({0, 140, 120});  // a hole within a page, and one across two blocks
        std::vector<int> missing(18, 120);
        std::iota(missing.begin() + 1, missing.end(), 123);
        const Floats expected = layer.expected(0, missing);
        for (const Chunk chunk : {Chunk{0, 260, 1}, Chunk{0, 260, 40}}) {
            const Outcome outcome = layer.run({chunk});
            QCOMPARE(outcome.faults, "cache_not_filled in attention, layer 2, position 260, index 120, limit -1");
            QCOMPARE(outcome.hits, 18U * chunk.count);
            VERIFY_CLOSE(outcome.output, rowsOf(expected, layer.width(), 260, chunk.count), layer.width(),
                         fp16Tolerance);
        }
    }

    void interleavedRopePairsNeighbours() {
        for (const int headDim : {22, 96}) {
            Layer layer({.heads = 4, .kvHeads = 2, .headDim = headDim, .interleaved = true}, 1, 20, headDim == 22);
            VERIFY_CLOSE(layer.run({{0, 0, 20}}).output, rowsOf(layer.expected(0), layer.width(), 0, 20), headDim,
                         fp16Tolerance);
        }
    }

    void withNoFrequenciesNothingTurns() {
        for (const bool normed : {false, true}) {
            Layer layer({3, 3, 22}, 1, 20, normed);
            layer.frequencies.clear();
            VERIFY_CLOSE(layer.run({{0, 0, 20}}).output, rowsOf(layer.expected(0), layer.width(), 0, 20), 22,
                         fp16Tolerance);
        }
    }

    void onlyALongSequenceTakesTheLongFrequencies() {
        Layer layer(smallShape, 2, 20);
        const int width = layer.width();
        const auto markSecond = [](StepPlan& plan) { plan.sequences[1].longRope = true; };
        const std::vector<Chunk> chunks{{0, 0, 9}, {1, 0, 9}};
        VERIFY_CLOSE(rowsOf(layer.run(chunks, markSecond).output, width, 9, 9), rowsOf(layer.expected(1), width, 0, 9),
                     width, fp16Tolerance);

        layer.longFrequencies = {0.5F, 0.1F, 0.02F, 0.001F};
        const Floats output = layer.run(chunks, markSecond).output;
        VERIFY_CLOSE(rowsOf(output, width, 0, 9), rowsOf(layer.expected(0), width, 0, 9), width, fp16Tolerance);
        layer.frequencies = layer.longFrequencies;
        VERIFY_CLOSE(rowsOf(output, width, 9, 9), rowsOf(layer.expected(1), width, 0, 9), width, fp16Tolerance);
    }

    void aSoftCapBendsTheScoresAndLetsNoHiddenSlotIn() {
        Layer layer({.heads = 2, .kvHeads = 1, .headDim = 20, .windowTokens = 21, .softCap = 1.5F}, 1, 40);
        const Floats expected = layer.expected(0);
        for (const Chunk chunk : {Chunk{0, 0, 37}, Chunk{0, 37, 1}}) {
            VERIFY_CLOSE(layer.run({chunk}).output, rowsOf(expected, layer.width(), chunk.first, chunk.count), 20,
                         fp16Tolerance);
        }
    }

    void hugeScoresDoNotOverflowTheSoftmax() {
        Layer layer(smallShape, 1, 100);
        layer.scale = 1e30F;
        layer.store({0, 0, 99});
        const Floats output = layer.run({{0, 99, 1}}).output;
        QVERIFY(std::ranges::all_of(output, [](float value) { return std::abs(value) < 2 && value != 0; }));
    }

    void aWritePastTheLimitOverflowsAndSparesTheOtherSequence() {
        Layer layer(smallShape, 2, 5);
        const Outcome outcome = layer.run({{0, 0, 7}, {1, 0, 5}});
        QCOMPARE(outcome.faults, "cache_overflow in cache_write, layer 2, position 5, index 5, limit 5; none");
        VERIFY_CLOSE(rowsOf(outcome.output, layer.width(), 7, 5), rowsOf(layer.expected(1), layer.width(), 0, 5),
                     layer.width(), fp16Tolerance);
    }

    void aWildSlotOverflows() {
        for (const int slot : {INT32_MAX, -17}) {
            Layer layer(smallShape, 1, 20);
            const Outcome outcome = layer.run({{0, 0, 1}}, [slot](StepPlan& plan) { plan.tokens[0].slot = slot; });
            QCOMPARE(outcome.faults,
                     QString("cache_overflow in cache_write, layer 2, position 0, index %1, limit 20").arg(slot));
            QCOMPARE(outcome.output, Floats(layer.width()));
            QCOMPARE(outcome.attended[0].first, noValue);
            QCOMPARE(outcome.attended[0].last, noValue);
        }
    }

    void aWriteWithNoPageOverflows() {
        Layer layer(smallShape, 1, 40);
        layer.cache.tables[0][1] = {};
        QCOMPARE(layer.run({{0, 0, 19}}).faults,
                 "cache_overflow in cache_write, layer 2, position 16, index 16, limit 16");
    }

    void slotsThatWereNeverWrittenAreSkipped() {
        Layer layer(smallShape, 1, 40);
        layer.store({0, 2, 3});
        const Outcome outcome = layer.run({{0, 6, 1}});
        QCOMPARE(outcome.faults, "cache_not_filled in attention, layer 2, position 6, index 0, limit -1");
        VERIFY_CLOSE(outcome.output, rowsOf(layer.expected(0, {0, 1, 5}), layer.width(), 6, 1), layer.width(),
                     fp16Tolerance);
        QCOMPARE(outcome.attended[0].first, 2);
    }

    void aPageGivenBackTooEarlyIsNotFilled() {
        Layer layer({2, 1, 8, 10}, 1, 40);
        layer.store({0, 0, 24});
        layer.cache.tables[0][0] = {};
        QCOMPARE(layer.run({{0, 24, 1}}).faults,
                 "cache_not_filled in attention, layer 2, position 24, index 15, limit -1");
        QCOMPARE(layer.run({{0, 25, 1}}).faults, "none");
    }

    void aFreedPageIsStaleAndItsOldSlotsAreNotFilled() {
        Layer layer(smallShape, 1, 48);  // its blocks are the pages 2, 1 and 0
        layer.store({0, 0, 40});
        ++layer.cache.pages[1].generation;
        QCOMPARE(layer.run({{0, 40, 1}}).faults, "stale_page in attention, layer 2, position 40, index 1, limit -1");
        QCOMPARE(layer.run({{0, 20, 1}}).faults, "stale_page in cache_write, layer 2, position 20, index 1, limit -1");
        ++layer.cache.tables[0][1].generation;
        QCOMPARE(layer.run({{0, 40, 1}}).faults,
                 "cache_not_filled in attention, layer 2, position 40, index 16, limit -1");
    }

    void aPageOutsideTheDirectoryOrWithNoSlabIsStale() {
        Layer layer(smallShape, 1, 32);
        layer.store({0, 0, 20});
        layer.cache.pages[1].address = nullptr;
        QCOMPARE(layer.run({{0, 20, 1}}).faults, "stale_page in attention, layer 2, position 20, index 1, limit -1");
        layer.cache.tables[0][0].page = 2;
        QCOMPARE(layer.run({{0, 20, 1}}).faults, "stale_page in attention, layer 2, position 20, index 2, limit 2");
    }

    void aTokenAtAnotherPositionThanItsSlotIsAMismatch() {
        Layer layer(smallShape, 1, 20);
        const Outcome outcome = layer.run({{0, 0, 6}}, [](StepPlan& plan) { plan.tokens[3].position = 9; });
        QCOMPARE(outcome.faults, "position_mismatch in attention, layer 2, position 4, index 9, limit 3");
    }

    void aValueBeyondFp16IsNamedAndStoredAsZero() {
        Layer layer(smallShape, 1, 20);
        const int width = smallShape.qkvWidth();
        layer.qkv[0][2 * width + 27] = 70000;
        layer.qkv[0][2 * width + 30] = NAN;
        const Outcome outcome = layer.run({{0, 0, 4}});
        QCOMPARE(outcome.faults, "non_finite in cache_write, layer 2, position 2, index 27, limit -1");
        layer.qkv[0][2 * width + 27] = layer.qkv[0][2 * width + 30] = 0;
        VERIFY_CLOSE(outcome.output, rowsOf(layer.expected(0), layer.width(), 0, 4), layer.width(), fp16Tolerance);
    }

    void aQueryThatIsNotFiniteReachesTheOutput() {
        for (const float softCap : {0.0F, 50.0F}) {
            Layer layer(smallShape, 1, 20);
            layer.shape.softCap = softCap;
            layer.qkv[0][smallShape.qkvWidth() + 1] = NAN;
            QVERIFY(std::isnan(layer.run({{0, 0, 2}}).output[layer.width()]));
        }
    }
};

QTEST_APPLESS_MAIN(AttentionTest)
#include "attention_test.moc"
