// What the kernels read from the GPU's memory: how often, how wide, and whether a warp's lanes read side by side.
#include "cuda/kernel_table.h"
#include "cuda/planes.h"
#include "kernels/backend_test.h"
#include "kernels/cuda_test.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr std::size_t sectorBytes = 32;  // the least that a GPU fetches

// The loads that fall into some memory.
struct Reads {
    Reads(const emulator::Trace& trace, const void* start, std::size_t size) : timesRead(size) {
        using Place = std::tuple<std::size_t, unsigned, unsigned, const void*>;  // launch, block, thread or warp, code
        std::map<Place, int> turns;
        std::set<std::tuple<Place, int, std::uintptr_t>> sectors;
        for (const emulator::TracedLoad& load : trace.loads) {
            const auto address = reinterpret_cast<std::uintptr_t>(load.address);
            if (const std::size_t offset = address - reinterpret_cast<std::uintptr_t>(start); offset < size) {
                for (std::size_t byte = offset; byte < std::min(offset + load.bytes, size); ++byte) {
                    ++timesRead[byte];
                }
                widths.insert(load.bytes);
                // A warp's lanes make one request for their Nth turn at an instruction.
                const int turn = turns[{load.launch, load.block, load.thread, load.instruction}]++;
                sectors.insert({{load.launch, load.block, load.thread / gpu::warpLanes, load.instruction},
                                turn,
                                address / sectorBytes});
            }
        }
        fetchedBytes = sectors.size() * sectorBytes;
    }

    bool eachByteOnce() const { return std::ranges::count(timesRead, 1) == std::ssize(timesRead); }

    std::vector<int> timesRead;
    std::set<std::size_t> widths;
    std::size_t fetchedBytes = 0;  // in the sectors that each request touches
};

Reads weightReadsOf(const emulator::Trace& trace, const TestLinear& linear) {
    const Matrix& weight = linear.onDevice.weight;
    return {trace, weight.data,
            static_cast<std::size_t>(weightBytes(weight.type, std::int64_t{weight.rows} * weight.columns))};
}

emulator::Trace traceOf(Rig& rig, const std::function<void()>& operations) {
    const float* anything = rig.put(Floats{0});
    return emulator::trace([&] {
        operations();
        rig.get(anything, 1);
    });
}

// Each byte once, `width` bytes a lane, and no byte fetched in vain.
void verifyStreamed(const emulator::Trace& trace, const void* start, std::size_t bytes, std::size_t width) {
    const Reads reads(trace, start, bytes);
    QVERIFY(reads.eachByteOnce());
    QVERIFY2(reads.widths == std::set{width}, std::to_string(*reads.widths.begin()).c_str());
    QCOMPARE(reads.fetchedBytes, bytes);
}

void verifyStreamed(const emulator::Trace& trace, const Matrix& matrix) {
    const std::int64_t weights = std::int64_t{matrix.rows} * matrix.columns;
    if (!isQuantised(matrix.type)) {
        verifyStreamed(trace, matrix.data, weightBytes(matrix.type, weights), 16);
        return;
    }
    const gpu::Packing packing = gpu::packingOf(matrix.type);
    const std::int64_t groups = weights / gpu::groupWeights;
    const auto* plane = static_cast<const std::byte*>(matrix.data);
    for (const int codes : {gpu::LowNibbles, gpu::HighNibbles, gpu::BitPairs, gpu::SingleBits}) {
        if (const std::int64_t bytes = gpu::planeBytes(packing, codes, groups); bytes > 0) {
            verifyStreamed(trace, plane, bytes, bytes / groups);
            plane += bytes;
        }
    }
    // Lanes share scales, but a lane reads only its own: at most 4 bytes, and 2 of sub-scales.
    const auto* end = static_cast<const std::byte*>(matrix.data) + weightBytes(matrix.type, weights);
    const std::vector<int> times = Reads(trace, plane, end - plane).timesRead;
    QCOMPARE(std::ranges::count(times, 0), 0);
    QCOMPARE_LE(std::accumulate(times.begin(), times.end(), std::int64_t{0}), groups * 6);
}

}  // namespace

class CudaLoadsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() {
        if (!emulator::tracesLoads()) {
            QSKIP("Only a GCC build without sanitizers counts the kernels' loads.");
        }
        resetEmulator();
    }

    void cleanup() { QCOMPARE(Rig::violations(), 0U); }

    void eachWeightIsReadOnceInCoalescedLoads_data() {
        QTest::addColumn<int>("type");
        for (int type = 0; type < weightTypeCount; ++type) {
            QTest::newRow(factsOf(static_cast<WeightType>(type)).name) << type;
        }
    }
    void eachWeightIsReadOnceInCoalescedLoads() {
        QFETCH(int, type);
        constexpr int outputs = 16;
        constexpr int columns = 1280;
        Rig rig(Backend::Cuda);
        const Linear linear = rig.linear(outputs, columns, static_cast<WeightType>(type), false).onDevice;
        const Norm norm = rig.norm(columns).onDevice;
        const float* input = rig.put(rig.random(8 * columns));
        auto* output = rig.reserve<float>(8 * outputs);
        for (const int rows : {1, 3, isQuantised(linear.weight.type) ? gpu::maxQuantisedMatvecRows : 8}) {
            verifyStreamed(traceOf(rig, [&] { rig.device().project({input, rows, norm, {linear}, output}); }),
                           linear.weight);
        }
    }

    void fusedProductsReadEachOfTheirMatricesOnce() {
        constexpr int outputs = 8;
        constexpr int columns = 2304;
        Rig rig(Backend::CudaWithCublas);
        const Norm norm = rig.norm(columns).onDevice;
        const float* input = rig.put(rig.random(8 * columns));
        float* output = rig.put(Floats(8 * 3 * outputs));
        for (const auto& [rows, other] :
             {std::pair{1, WeightType::BF16}, {1, WeightType::Q6_K}, {4, WeightType::Q4_K}, {8, WeightType::F16}}) {
            std::array<Linear, 6> linears;
            for (std::size_t index = 0; index < linears.size(); ++index) {
                linears[index] = rig.linear(outputs, columns, index % 2 == 0 ? other : WeightType::BF16, true).onDevice;
            }
            const Step step = stepOf(rig, rows);
            const emulator::Trace trace = traceOf(rig, [&] {
                rig.device().project({input, rows, norm, {linears[0], linears[1], linears[2]}, output});
                rig.device().gate({input, rows, norm, linears[3], linears[4], Activation::Silu, output});
                rig.device().addProjection({step, Operation::FeedForward, 0, input, linears[5], {}, nullptr, output});
            });
            QCOMPARE(trace.launches.size(), 3U);
            for (const Linear& linear : linears) {
                verifyStreamed(trace, linear.weight);
            }
        }
    }

    // Only a row's last piece is read again, by the loads that run ahead of the last stage.
    void aTileOfRowsSharesOneReadingOfTheWeights() {
        constexpr int columns = 512;
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "1");
        Rig rig(Backend::Cuda);
        for (const auto& [type, bitsPerWeight] : {std::pair{WeightType::BF16, 16}, {WeightType::Q4_K, 4}}) {
            const Linear linear = rig.linear(2 * gpu::tensorTileOutputs, columns, type, false).onDevice;
            const ProjectArguments product{
                rig.put(rig.random(64 * columns)), 64, {}, {linear}, rig.reserve<float>(64 * 256)};
            const std::size_t rowBytes = columns * bitsPerWeight / 8;
            const Reads reads(traceOf(rig, [&] { rig.device().project(product); }), linear.weight.data, 256 * rowBytes);
            QVERIFY(reads.widths == std::set<std::size_t>{16});
            QCOMPARE(static_cast<std::size_t>(std::ranges::count(reads.timesRead, 1)), 256 * (rowBytes - 16));
            QCOMPARE(std::ranges::count(reads.timesRead, 0), 0);
        }
    }

    void aDecodedTokenReadsOnlyItsExpertsAndEachOnce_data() { eachWeightIsReadOnceInCoalescedLoads_data(); }
    void aDecodedTokenReadsOnlyItsExpertsAndEachOnce() {
        QFETCH(int, type);
        constexpr int width = 256;
        Rig rig(Backend::Cuda);
        rig.device().prepare(expertLimits);
        const RandomExperts inner(rig, 3, width, width, static_cast<WeightType>(type));
        const RandomExperts down(rig, 3, 8, width, static_cast<WeightType>(type));
        const ExpertsArguments experts{.step = stepOf(rig, 1),
                                       .experts = 3,
                                       .chosen = 1,
                                       .routes = rig.put(std::vector<RoutedExpert>{{1, 1}}),
                                       .input = rig.put(rig.random(width)),
                                       .gate = inner.onDevice,
                                       .down = down.onDevice,
                                       .output = rig.reserve<float>(8)};
        const emulator::Trace trace = traceOf(rig, [&] { rig.device().runExperts(experts); });
        for (const RandomExperts* projection : {&inner, &down}) {
            QCOMPARE(weightReadsOf(trace, projection->each[0]).fetchedBytes, 0U);
            verifyStreamed(trace, projection->each[1].onDevice.weight);
            QCOMPARE(weightReadsOf(trace, projection->each[2]).fetchedBytes, 0U);
        }
    }

    // Expert 3 has 70 tokens, which is two tiles. Experts 0 and 2 have 35 each, and expert 1 has none.
    void aPromptReadsEachRoutedExpertOncePerTileOfItsTokens() {
        constexpr int tokens = 70;
        constexpr int width = 128;
        std::vector<RoutedExpert> routes;
        for (int token = 0; token < tokens; ++token) {
            routes.insert(routes.end(), {{token % 2 * 2, 1}, {3, 1}});
        }
        for (const Backend backend : {Backend::Cuda, Backend::CudaFp32}) {
            Rig rig(backend);
            rig.device().prepare(expertLimits);
            const RandomExperts gate(rig, 4, width, width, WeightType::F32);
            const RandomExperts up(rig, 4, width, width, WeightType::F32);
            const RandomExperts down(rig, 4, width, width, WeightType::F32);
            const ExpertsArguments experts{.step = stepOf(rig, tokens),
                                           .experts = 4,
                                           .chosen = 2,
                                           .routes = rig.put(routes),
                                           .input = rig.put(rig.random(tokens * width)),
                                           .gate = gate.onDevice,
                                           .up = up.onDevice,
                                           .down = down.onDevice,
                                           .output = rig.reserve<float>(tokens * width)};
            const emulator::Trace trace = traceOf(rig, [&] { rig.device().runExperts(experts); });
            for (const RandomExperts* projection : {&gate, &up, &down}) {
                for (int expert = 0; const int times : {1, 0, 1, 2}) {
                    QVERIFY(weightReadsOf(trace, projection->each[expert++]).timesRead ==
                            std::vector(sizeof(float) * width * width, times));
                }
            }
        }
    }

    // The chunk is longer than two of the kernel's stages, and it leaves a checkpoint on its way.
    void aRecurrenceReadsItsStateOnceForAWholeChunk() {
        constexpr int dim = 32;
        constexpr int tokens = 40;
        constexpr std::int64_t partBytes = statePartBytes(dim * dim);
        Rig rig(Backend::Cuda);
        std::vector<PageEntry> slots;
        while (slots.size() < 3) {
            slots.push_back({rig.put(std::vector<std::byte>(partBytes)), 1});
        }
        const Columns rows{rig.put(rig.random(tokens * dim)), dim};
        const auto recur = [&](int first, int count, PageReference from, const std::vector<PageReference>& table) {
            StepPlan plan;
            StepSequence& sequence = plan.add(first, count);
            sequence.slotLimit = 3 * pageTokens;
            sequence.tableBlocks = 3;
            sequence.tables = rig.put(table);
            sequence.state = from;
            const RecurArguments arguments{.step = rig.step(plan),
                                           .state = {rig.put(slots), 3},
                                           .heads = 1,
                                           .keyHeads = 1,
                                           .keyDim = dim,
                                           .valueDim = dim,
                                           .queries = rows,
                                           .keys = rows,
                                           .values = rows,
                                           .stepSizes = rows,
                                           .strengths = rows,
                                           .stepBias = rows.data,
                                           .decayRates = rig.put(Floats{-1}),
                                           .output = rig.reserve<float>(tokens * dim)};
            return traceOf(rig, [&] { rig.device().recur(arguments); });
        };
        recur(0, 1, {}, {{0, 1}, {}, {}});
        const emulator::Trace trace = recur(1, tokens, {0, 1}, {{}, {1, 1}, {2, 1}});
        QCOMPARE(trace.launches.size(), 1U);
        verifyStreamed(trace, slots[0].address + stateTagBytes, partBytes - stateTagBytes, sizeof(float));
        QCOMPARE(Reads(trace, slots[1].address, partBytes).fetchedBytes, 0U);
        QCOMPARE(rig.get(reinterpret_cast<const SlotTag*>(slots[1].address), 1).front().position, 31);
    }

    // The counts above can tell: rows of an odd width are read 2 bytes at a time, and a second product reads again.
    void narrowAndRepeatedLoadsShow() {
        Rig rig(Backend::Cuda);
        const Linear linear = rig.linear(8, 100, WeightType::BF16, false).onDevice;
        const ProjectArguments product{rig.put(rig.random(100)), 1, {}, {linear}, rig.reserve<float>(8)};
        const auto readsOf = [&](int products) {
            const auto multiply = [&] {
                for (int done = 0; done < products; ++done) {
                    rig.device().project(product);
                }
            };
            return Reads(traceOf(rig, multiply), linear.weight.data, 1600);
        };
        const Reads once = readsOf(1);
        QVERIFY(once.eachByteOnce() && once.widths == std::set<std::size_t>{2});
        QCOMPARE_GT(once.fetchedBytes, 3200U);
        QVERIFY(!readsOf(2).eachByteOnce());
    }

    // Four query heads to a KV head, as in Llama 3 and Gemma 3 1B. The page is one that every token sees.
    void queriesShareEachReadOfAPage() {
        constexpr int headDim = 128;
        constexpr int width = 6 * headDim;
        constexpr std::size_t pageBytes = std::size_t{2} * pageTokens * headDim * sizeof(std::uint16_t);
        Rig rig(Backend::Cuda);
        const TestCache cache(rig, 1, headDim, 0, 1, 48);
        const auto readsOf = [&](int first, int count) {
            StepPlan plan;
            cache.addChunk(rig, plan, 0, first, count);
            float* qkv = rig.put(rig.random(static_cast<std::size_t>(count) * width));
            const AttendArguments attend{
                rig.step(plan), cache.onDevice(rig), qkv, 4, 1, rig.reserve<float>(32 * width)};
            rig.device().rotateAndStore({attend.step, attend.cache, qkv, 4});
            const std::byte* page = cache.pages[cache.tables[0][0].page].address;
            return Reads(traceOf(rig, [&] { rig.device().attend(attend); }),
                         page + cache.shape.offsetBytes + pageTagBytes, pageBytes);
        };
        readsOf(0, 16);
        for (const auto& [tokens, times] : {std::pair{1, 1}, {32, 2}}) {
            const Reads reads = readsOf(16, tokens);
            QVERIFY(reads.timesRead == std::vector(pageBytes, times));
            QVERIFY(reads.widths == std::set<std::size_t>{16});
            QCOMPARE(reads.fetchedBytes, times * pageBytes);
        }
    }

    // As many multiprocessors as an H100 has, one KV head, and four pages for each.
    void everyMultiprocessorGetsABlockThatReadsKeys() {
        constexpr int multiprocessors = 132;
        constexpr int tokens = multiprocessors * 4 * pageTokens;
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", QByteArray::number(multiprocessors));
        Rig rig(Backend::Cuda);
        rig.device().prepare({.tokens = 1, .sequences = 1, .heads = 1, .headDim = 8, .contextTokens = 32768});
        const TestCache cache(rig, 1, 8, 0, 1, tokens);
        float* qkv = rig.put(Floats(tokens * 24, 1));
        StepPlan all;
        cache.addChunk(rig, all, 0, 0, tokens);
        rig.device().rotateAndStore({rig.step(all), cache.onDevice(rig), qkv, 1});
        StepPlan last;
        cache.addChunk(rig, last, 0, tokens - 1, 1);
        const AttendArguments attend{rig.step(last), cache.onDevice(rig), qkv, 1, 1, rig.reserve<float>(8)};
        const emulator::Trace trace = traceOf(rig, [&] { rig.device().attend(attend); });
        VERIFY_CLOSE(rig.get(attend.output, 8), Floats(8, 1), 8, 1e-6);

        std::set<const std::byte*> firstKeys;
        for (const PageEntry& page : cache.pages) {
            firstKeys.insert(page.address + cache.shape.offsetBytes + pageTagBytes);
        }
        std::map<unsigned, int> pagesByBlock;
        for (const emulator::TracedLoad& load : trace.loads) {
            if (firstKeys.contains(load.address)) {
                ++pagesByBlock[load.block];
            }
        }
        QCOMPARE(std::ssize(pagesByBlock), multiprocessors);
        QVERIFY(std::ranges::all_of(pagesByBlock, [](const auto& block) { return block.second == 4; }));
    }

    void noBlockOfTheSamplerReadsMoreThanASliceOfTheLogits() {
        constexpr int vocabulary = 9000;
        Rig rig(Backend::Cuda);
        StepPlan plan;
        StepSequence& sequence = plan.add(0, 1);
        sequence.allowed = rig.put(std::vector<std::uint32_t>(vocabulary / 32 + 1, ~0U));
        sequence.allowedBits = vocabulary;
        sequence.sampler = {.topK = 40, .topP = 0.9F};
        const SampleArguments sample{rig.step(plan), rig.put(rig.random(vocabulary)), vocabulary};
        std::map<std::pair<std::size_t, unsigned>, std::vector<bool>> readByBlock;
        for (const emulator::TracedLoad& load : traceOf(rig, [&] { rig.device().sample(sample); }).loads) {
            const auto offset =
                reinterpret_cast<std::uintptr_t>(load.address) - reinterpret_cast<std::uintptr_t>(sample.logits);
            if (const std::size_t id = offset / sizeof(float); id < vocabulary) {
                readByBlock.try_emplace({load.launch, load.block}, vocabulary).first->second[id] = true;
            }
        }
        QCOMPARE_GE(readByBlock.size(), 8U * 5);
        for (const auto& [block, read] : readByBlock) {
            QCOMPARE_LE(std::ranges::count(read, true), 2048 + 1);  // and the last block looks the winner up
        }
    }
};

QTEST_APPLESS_MAIN(CudaLoadsTest)
#include "cuda_loads_test.moc"
