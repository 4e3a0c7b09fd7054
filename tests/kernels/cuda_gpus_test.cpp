// Several GPUs in one process: listing them, using them in turns, giving them back, and losing one.
#include "kernels/cuda_test.h"

#include <array>
#include <bit>
#include <thread>

using namespace kvscope;
using namespace kvscope::test;
using emulator::statistics;

namespace {

constexpr int width = 8;
constexpr int promptRows = 65;
constexpr WorkLimits stageLimits{promptRows, 1, width, 1, 2, 1, 1};

// A GPU's part of a split model: it multiplies rows by `factor`, in a graph for one row and with cuBLAS for a prompt.
class Stage {
public:
    Stage(int ordinal, float factor) : device_(makeCudaDevice(ordinal)) {
        device_->prepare(stageLimits);
        std::vector<std::uint16_t> diagonal(std::size_t{width} * width);
        for (std::size_t index = 0; index < diagonal.size(); index += width + 1) {
            diagonal[index] = std::bit_cast<std::uint32_t>(factor) >> 16;
        }
        weights_ = device_->allocate(sizeof(std::uint16_t) * diagonal.size());
        device_->uploadRows(matrix(), 0, std::as_bytes(std::span(diagonal)));
        input_ = device_->allocate(sizeof(float) * promptRows * width);
        output_ = device_->allocate(sizeof(float) * promptRows * width);
    }

    void run(std::vector<float>& activations) {
        const int rows = static_cast<int>(activations.size()) / width;
        device_->upload(input_.get(), std::as_bytes(std::span(activations)));
        const auto operations = [&] {
            device_->project({addressOf<float>(input_), rows, {}, {{matrix()}}, addressOf<float>(output_)});
        };
        rows == 1 ? device_->repeat(1, operations) : operations();
        device_->download(std::as_writable_bytes(std::span(activations)), output_.get());
    }

private:
    Matrix matrix() const { return {weights_.get(), WeightType::BF16, width, width}; }

    std::unique_ptr<Device> device_;
    Buffer weights_;
    Buffer input_;
    Buffer output_;
};

}  // namespace

class CudaGpusTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() {
        resetEmulator();
        qputenv("KVSCOPE_EMU_DEVICES", "2");
    }

    void cleanup() {
        QCOMPARE(statistics().lastViolation, "");
        QCOMPARE(statistics().callsAfterLoss, 0U);
    }

    void listingStartsNoGpu() {
        qputenv("KVSCOPE_EMU_MEMORY_MB", "6144");
        const std::vector<GpuListing> gpus = listGpus();
        QCOMPARE(gpus.size(), 2U);
        QCOMPARE(gpus[1].ordinal, 1);
        QCOMPARE(gpus[1].name, "Emulated GPU");
        QCOMPARE(gpus[1].totalBytes, std::uint64_t{6} << 30);
        QCOMPARE(statistics().contextsStarted, 0U);
    }

    void whatCannotBeUsedIsNotListed() {
        for (const auto& [name, value] : {std::pair{"KVSCOPE_EMU_DEVICES", "0"},
                                          {"KVSCOPE_EMU_INIT_ERROR", "34"},
                                          {"KVSCOPE_EMU_DRIVER_VERSION", "12010"},
                                          {"KVSCOPE_EMU_ARCHITECTURE", "61"}}) {
            resetEmulator();
            qputenv(name, value);
            QVERIFY2(listGpus().empty(), name);
        }
    }

    void twoGpusTakeTurnsOnOneThreadEachWithItsOwnGraphAndCublas() {
        std::array stages{Stage(0, 2), Stage(1, 3)};
        float value = 1;
        for (const int rows : {promptRows, 1, 1, promptRows, 1}) {
            std::vector<float> activations(static_cast<std::size_t>(rows) * width, ++value);
            for (Stage& stage : stages) {
                stage.run(activations);
            }
            QCOMPARE(activations, std::vector<float>(activations.size(), 6 * value));
        }
        QCOMPARE(statistics().graphsBuilt, 2U);
        QCOMPARE(statistics().graphLaunches, 6U);
        QCOMPARE(statistics().gemms, 4U);
        QCOMPARE(statistics().kernels[0], statistics().kernels[1]);
    }

    void twoGpusServeThreadsThatDidNotCreateThem() {
        auto first = std::make_unique<Stage>(0, 2);
        auto second = std::make_unique<Stage>(1, 3);
        std::vector<float> activations(width, 1);
        std::thread([&] {
            first->run(activations);
            second->run(activations);
            second->run(activations);
        }).join();
        std::thread([&] {
            first.reset();
            second.reset();
        }).join();
        QCOMPARE(activations, std::vector<float>(width, 18));
        QCOMPARE(statistics().kernels, (std::vector<std::uint64_t>{1, 2}));
    }

    void aDestroyedDeviceGivesEverythingBackAndSparesTheOthers() {
        Stage other(1, 3);
        std::vector<float> activations(width, 1);
        {
            // It keeps the context alive, whose end would hide a leak.
            const auto witness = makeCudaDevice(0);
            const std::uint64_t before = witness->freeBytes();
            {
                Stage stage(0, 2);
                stage.run(activations);
                other.run(activations);
                QVERIFY(witness->freeBytes() < before);
            }
            QCOMPARE(witness->freeBytes(), before);
        }
        other.run(activations);
        QCOMPARE(activations, std::vector<float>(width, 18));
        QCOMPARE(statistics().contextsStarted, 2U);
        QCOMPARE(statistics().contextsEnded, 1U);
    }

    // This stays the last test, since nothing can use CUDA in this process after it.
    void afterOneGpuIsLostNoneIsCalledAgain() {
        qputenv("KVSCOPE_EMU_FAIL_AT_LAUNCH", "4");
        std::array stages{Stage(0, 2), Stage(1, 3)};
        std::vector<float> activations(width, 1);
        for (const int index : {0, 1, 0}) {
            stages[index].run(activations);
        }
        const std::string message = "cuda:1 (Emulated GPU) stopped working: CUDA_ERROR_LAUNCH_FAILED";
        for (const int index : {1, 1, 0}) {
            const DeviceFailure failure = failureOf([&] { stages[index].run(activations); });
            QCOMPARE(failure.kind, FaultKind::DeviceLost);
            QCOMPARE(failure.device, "cuda:1");
            VERIFY_CONTAINS(failure.what(), message);
        }
        QVERIFY(listGpus().empty());
        VERIFY_CONTAINS(startingError(0), message);
        VERIFY_CONTAINS(startingError(0), "No GPU can be used until KVScope is restarted.");
    }
};

QTEST_APPLESS_MAIN(CudaGpusTest)
#include "cuda_gpus_test.moc"
