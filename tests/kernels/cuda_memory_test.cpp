// A GPU's memory: copies, running out of it, and the budget that says whether a model fits.
#include "kernels/cuda_test.h"

using namespace kvscope;
using namespace kvscope::test;
using emulator::statistics;

class CudaMemoryTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }

    void cleanup() {
        QCOMPARE(statistics().lastViolation, "");
        QCOMPARE(statistics().callsAfterLoss, 0U);
    }

    void runningOutOfMemoryLeavesTheDeviceWorking() {
        qputenv("KVSCOPE_EMU_MEMORY_MB", "16");
        const auto device = makeCudaDevice(0);
        const std::uint64_t before = device->freeBytes();
        const DeviceFailure failure = failureOf([&] { device->allocate(20 << 20); });
        QCOMPARE(failure.kind, FaultKind::OutOfMemory);
        QCOMPARE(failure.what(), "cuda:0 is out of memory: 20.0 MiB more was needed, and 12.0 MiB is free.");
        QVERIFY(device->allocate(before) != nullptr);
        QCOMPARE(device->freeBytes(), before);
        QVERIFY(device->measureReadBandwidth() > 0);
    }

    void copiesLargerThanTheStagingMemoryArriveWhole() {
        const auto device = makeCudaDevice(0);
        std::string sent(19 << 20, '\0');
        for (std::size_t index = 0; index < sent.size(); index += 4099) {
            sent[index] = static_cast<char>(index % 251);
        }
        const Buffer memory = device->allocate(sent.size());
        const auto bytes = std::as_bytes(std::span(sent));
        device->upload(memory.get(), bytes.first(5));
        device->upload(memory.get() + 5, bytes.subspan(5));
        std::string received(sent.size(), 'x');
        device->download(std::as_writable_bytes(std::span(received)), memory.get());
        QVERIFY(received == sent);
    }
};

QTEST_APPLESS_MAIN(CudaMemoryTest)
#include "cuda_memory_test.moc"
