// Timing the kernels of a GPU.
#include "kernels/cuda_test.h"

#include <chrono>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;
using emulator::statistics;

namespace {

using Launches = std::map<std::string, std::uint64_t>;

// A product that is large enough for cuBLAS to take it outside a graph.
struct Prompt {
    static constexpr int rows = 80;
    static constexpr int width = 64;

    Prompt() {
        device->prepare({rows, 1, width, 1, 2, 1, 1});
        device->zero(memory.get(), sizeof(float) * 2 * rows * width);
    }

    void run() const {
        auto* floats = addressOf<float>(memory);
        device->project(
            {floats, rows, {}, {{{floats, WeightType::BF16, width, width}}}, floats + std::ptrdiff_t{rows} * width});
    }

    void wait() const {
        std::byte first{};
        device->download({&first, 1}, memory.get());
    }

    std::unique_ptr<Device> device = makeCudaDevice(0);
    Buffer memory = device->allocate(sizeof(float) * 2 * rows * width);
};

Launches launchesOf(const std::vector<KernelTime>& times) {
    Launches launches;
    for (const KernelTime& time : times) {
        launches[time.name] = time.launches;
    }
    return launches;
}

}  // namespace

class CudaTimerTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }

    void cleanup() {
        QCOMPARE(statistics().lastViolation, "");
        QCOMPARE(statistics().callsAfterLoss, 0U);
    }

    void everyLaunchIsCountedUnderItsNameAndTheLongestComeFirst() {
        const Prompt prompt;
        const auto start = std::chrono::steady_clock::now();
        const std::vector<KernelTime> times = prompt.device->timeKernels([&] {
            prompt.run();
            prompt.wait();
            for (int count = 0; count < 70; ++count) {
                multiply(*prompt.device, prompt.memory);
            }
            prompt.run();
        });
        const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
        Launches expected = statistics().kernelsByName;
        expected["cuBLAS"] = 2;
        QVERIFY(launchesOf(times) == expected);
        QVERIFY(std::ranges::is_sorted(times, std::greater(), &KernelTime::seconds));
        QCOMPARE_GT(times.back().seconds, 0.0);
        QCOMPARE_LT(std::accumulate(times.begin(), times.end(), 0.0,
                                    [](double sum, const KernelTime& time) { return sum + time.seconds; }),
                    elapsed.count());
    }

    void repeatedWorkIsTimedWithTheKernelsOfItsGraph() {
        const Prompt prompt;
        const auto step = [&] { prompt.device->repeat(1, [&] { prompt.run(); }); };
        step();
        prompt.wait();
        const Launches inGraph = statistics().kernelsByName;
        QVERIFY(!inGraph.empty() && launchesOf(prompt.device->timeKernels(step)) == inGraph);
        QCOMPARE(statistics().graphLaunches, 1U);
        step();
        QCOMPARE(statistics().graphLaunches, 2U);
        QCOMPARE(statistics().graphsBuilt, 1U);
    }

    void aProductThatCublasDeclinesIsNotCountedAsItsOwn() {
        qputenv("KVSCOPE_EMU_GEMM_STATUS", "15");
        const Prompt prompt;
        const Launches timed = launchesOf(prompt.device->timeKernels([&] { prompt.run(); }));
        QVERIFY(!timed.empty() && timed == statistics().kernelsByName);
    }

    void anExceptionEndsTheTiming() {
        const Prompt prompt;
        const auto fail = [&] { prompt.device->repeat(1, [] { throw std::range_error("planted"); }); };
        QVERIFY_THROWS_EXCEPTION(std::range_error, prompt.device->timeKernels(fail));
        prompt.device->repeat(1, [&] { prompt.run(); });
        prompt.run();
        prompt.wait();
        QCOMPARE(statistics().graphLaunches, 1U);
        QCOMPARE(statistics().gemms, 1U);
    }
};

QTEST_APPLESS_MAIN(CudaTimerTest)
#include "cuda_timer_test.moc"
