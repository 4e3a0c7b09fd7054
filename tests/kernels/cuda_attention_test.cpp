// Attention's paths that depend on the GPU's size or on a step's shape: tiles, splits, and several launches.
#include "kernels/backend_test.h"
#include "kernels/cuda_test.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

std::uint64_t launchesOf(const std::string& kernel) {
    return emulator::statistics().kernelsByName[kernel];
}

struct Chunk {
    int first = 0;
    int count = 0;
};

struct AttentionCase {
    AttentionShape shape;
    std::vector<Chunk> chunks;  // one for each sequence
    int contextTokens = 512;    // that the device is prepared for
    std::function<void(TestCache&, StepPlan&)> spoil;
};

struct Attended {
    Floats output;
    std::string guards;  // each sequence's fault and range
    std::uint32_t hits = 0;
};

Attended attendOn(Backend backend, const AttentionCase& trial) {
    const AttentionShape& shape = trial.shape;
    const auto sequences = static_cast<int>(trial.chunks.size());
    Rig rig(backend);
    rig.device().prepare({300, sequences, 8, shape.heads, shape.headDim, 1, trial.contextTokens});
    TestCache cache(rig, shape.kvHeads, shape.headDim, shape.windowTokens, sequences, 304);
    const auto store = [&](const StepPlan& plan) {
        float* qkv = rig.put(rig.random(plan.tokens.size() * shape.qkvWidth()));
        const RotateAndStoreArguments arguments{rig.step(plan), cache.onDevice(rig), qkv, shape.heads};
        rig.device().rotateAndStore(arguments);
        return arguments;
    };
    StepPlan plan;
    for (int sequence = 0; const auto [first, count] : trial.chunks) {
        if (first > 0) {
            StepPlan earlier;
            cache.addChunk(rig, earlier, sequence, 0, first);
            store(earlier);
        }
        cache.addChunk(rig, plan, sequence++, first, count);
    }
    if (trial.spoil) {
        trial.spoil(cache, plan);
    }
    const RotateAndStoreArguments stored = store(plan);
    const std::size_t outputs = plan.tokens.size() * shape.heads * shape.headDim;
    auto* output = rig.reserve<float>(outputs);
    rig.device().attend({stored.step, stored.cache, stored.qkv, shape.heads, 0.3F, output, shape.softCap});

    Attended result{rig.get(output, outputs), {}, rig.get(stored.step.faults, 1)[0].hits};
    for (std::size_t sequence = 0; const std::string& fault : rig.faults(stored.step)) {
        const AttendedRange range = rig.get(stored.step.attended + sequence++ * testLayerCount + testLayer, 1)[0];
        result.guards += fmt::format("{}, slots {} to {}; ", fault, range.first, range.last);
    }
    return result;
}

// The CPU, which has no tiles or splits of this kind, is held to a plain loop by the attention test.
// Tensor cores round queries and weights to fp16, as the cache does keys and values.
Attended verifyAgainstCpu(const AttentionCase& trial) {
    const Attended expected = attendOn(Backend::Cpu, trial);
    Attended actual = attendOn(currentBackend(), trial);
    const bool rounds =
        launchesOf("attendTensor64") + launchesOf("attendTensor128") + launchesOf("attendTensor256") > 0;
    [&] {
        QCOMPARE(QString::fromStdString(actual.guards), QString::fromStdString(expected.guards));
        VERIFY_CLOSE(actual.output, expected.output, trial.shape.headDim, rounds ? 1e-3 : 1e-4);
    }();
    return actual;
}

// The kernel for prompts with heads of up to this size, if that is a multiple of 8.
std::string tileKernel(int headDim) {
    return fmt::format("attend{}{}", currentBackend() == Backend::Cuda ? "Tensor" : "Tile", headDim);
}

}  // namespace

class CudaAttentionTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() {
        QTest::addColumn<int>("backendIndex");
        QTest::newRow("tensor cores") << static_cast<int>(Backend::Cuda);
        QTest::newRow("fp32") << static_cast<int>(Backend::CudaFp32);
    }
    void init() { resetEmulator(); }
    void cleanup() { QCOMPARE(Rig::violations(), 0U); }

    void raggedTilesMatchTheCpuWithAndWithoutSplits() {
        const std::vector<Chunk> chunks{{90, 1}, {3, 19}, {0, 1}, {40, 8}, {17, 1}};
        for (const int multiprocessors : {1, 24}) {
            qputenv("KVSCOPE_EMU_MULTIPROCESSORS", QByteArray::number(multiprocessors));
            for (const auto& [shape, kernel] : {std::pair{AttentionShape{8, 2, 64}, tileKernel(64)},
                                                {{7, 1, 72, 21}, tileKernel(128)},
                                                {{2, 2, 136, 0, false, 1.5F}, tileKernel(256)},
                                                {{70, 1, 8, 3}, tileKernel(64)},
                                                {{7, 1, 70, 21}, "attendTile128"},
                                                {{2, 2, 130, 0, false, 1.5F}, "attendTile256"},
                                                {{35, 1, 6, 3}, "attendTile64"}}) {
                verifyAgainstCpu({shape, chunks});
                QCOMPARE(launchesOf(kernel), 1U);
                QCOMPARE(launchesOf("mergeSplits"), multiprocessors > 1 && shape.windowTokens == 0 ? 1U : 0U);
            }
        }
    }

    void aTileMeetsEveryGuard() {
        const auto verify = [](const char* fault, const std::function<void(TestCache&, StepPlan&)>& spoil) {
            for (const int window : {0, 30}) {
                const Attended result = verifyAgainstCpu({{3, 1, 8, window}, {{40, 25}, {7, 12}}, 512, spoil});
                VERIFY_CONTAINS(result.guards, fault);
                VERIFY_CONTAINS(result.guards, "; none, slots 0 to 18;");
                QCOMPARE(launchesOf(tileKernel(64)), 1U);
            }
        };
        verify("stale_page in attention, layer 2, position 40",
               [](TestCache& cache, StepPlan&) { ++cache.pages[cache.tables[0][1].page].generation; });
        verify("position_mismatch in attention, layer 2, position 54, index 99, limit 53",
               [](TestCache&, StepPlan& plan) { plan.tokens[13].position = 99; });
        verify("cache_not_filled in attention, layer 2, position 70, index 64",
               [](TestCache&, StepPlan& plan) { plan.tokens[24].position = plan.tokens[24].slot = 70; });
        verify("cache_overflow in cache_write, layer 2, position 50",
               [](TestCache&, StepPlan& plan) { plan.sequences[0].slotLimit = 50; });
        for (const int slot : {INT32_MAX, -17}) {
            verify("cache_overflow in cache_write, layer 2, position 64",
                   [slot](TestCache&, StepPlan& plan) { plan.tokens[24].slot = slot; });
        }
    }

    void aTileCountsAFailedGuardOnceForEachTokenAndSlot() {
        const auto freeAPage = [](TestCache& cache, StepPlan&) { ++cache.pages[cache.tables[0][0].page].generation; };
        QCOMPARE(attendOn(currentBackend(), {{6, 2, 8}, {{20, 25}}, 512, freeAPage}).hits, 25U * pageTokens);
    }

    // Launches are cut for the longest context that the device is prepared for, however short this one is.
    void attentionInSeveralLaunchesMatchesTheCpu() {
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "4");
        verifyAgainstCpu({{3, 1, 8}, {{9, 1}, {20, 45}, {70, 1}, {2, 30}}, 1 << 20});
        QCOMPARE_GT(launchesOf(tileKernel(64)), 2U);
        verifyAgainstCpu({{3, 1, 8}, {{9, 1}, {120, 2}, {70, 1}, {2, 1}}, 1 << 25});
        QCOMPARE_GT(launchesOf("attendSplit"), 2U);
    }

    // The guards are checked 128 slots at a time, and these fail in the first and in the last of three such turns.
    void guardsHoldAllThroughALongContext() {
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "1");
        const auto freePages = [](TestCache& cache, StepPlan&) {
            for (const int block : {0, 17}) {
                ++cache.pages[cache.tables[0][block].page].generation;
            }
        };
        for (const int headDim : {8, 136}) {
            const Attended result = verifyAgainstCpu({{2, 2, headDim}, {{290, 10}}, 512, freePages});
            VERIFY_CONTAINS(result.guards, "stale_page in attention, layer 2, position 290");
            VERIFY_CONTAINS(result.guards, "slots 16 to 299");
            QCOMPARE(result.hits, 10U * 2 * pageTokens);
        }
    }

    // Each later key has 2^-27 of the first key's weight, and only the later keys have values.
    void tinyWeightsStillCount() {
        constexpr int tokens = 20;
        constexpr int headDim = 8;
        Rig rig(currentBackend());
        const TestCache cache(rig, 1, headDim, 0, 1, tokens);
        Floats qkv(std::size_t{tokens} * 3 * headDim);
        for (std::size_t token = 0; token < tokens; ++token) {
            qkv[token * 3 * headDim] = 1;
            qkv[(token * 3 + 1) * headDim] = token == 0 ? 27 : 0;
            qkv[(token * 3 + 2) * headDim] = token == 0 ? 0 : 0x1p15F;
        }
        StepPlan plan;
        cache.addChunk(rig, plan, 0, 0, tokens);
        float* onDevice = rig.put(qkv);
        const AttendArguments attend{
            rig.step(plan), cache.onDevice(rig), onDevice, 1, std::log(2.0F), rig.reserve<float>(tokens * headDim)};
        rig.device().rotateAndStore({attend.step, attend.cache, onDevice, 1});
        rig.device().attend(attend);
        const float* last = attend.output + std::ptrdiff_t{tokens - 1} * headDim;
        VERIFY_CLOSE(rig.get(last, 1), Floats{(tokens - 1) * 0x1p-12F}, 1, 1e-3);
    }

    void manySplitsMergeToTheCpusResult() {
        for (const int contextTokens : {1024, 4096}) {
            verifyAgainstCpu({{2, 1, 40}, {{150, 1}}, contextTokens});
            verifyAgainstCpu({{2, 1, 40}, {{140, 12}}, contextTokens});
        }
    }
};

QTEST_APPLESS_MAIN(CudaAttentionTest)
#include "cuda_attention_test.moc"
