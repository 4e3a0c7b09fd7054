// Plants one mistake at a time, and checks that the emulator refuses it.
#include "cuda/fatbin.h"
#include "files.h"
#include "planted_kernels.h"
#include "support/test_support.h"

#include <QtCore/QFile>
#include <QtCore/QProcess>
#include <cublas_v2.h>
#include <cuda.h>

#include <array>
#include <cstdlib>
#include <thread>

using namespace kvscope;
using namespace kvscope::emulator;

#define VERIFY_REFUSED(call, result, reason)                                                                           \
    do {                                                                                                               \
        QCOMPARE(call, result);                                                                                        \
        VERIFY_CONTAINS(statistics().lastViolation, reason);                                                           \
    } while (false)

namespace {

using Words = std::array<int, plantedThreads>;

struct Shape {
    uint3 grid{1, 1, 1};
    uint3 block{plantedThreads, 1, 1};
    unsigned sharedBytes = 0;
    std::size_t argumentBytes = sizeof(PlantedArguments);
};

void require(CUresult result) {
    if (result != CUDA_SUCCESS) {
        qFatal("A call that should work gave error %d.", result);
    }
}

// A fresh driver with a context, a stream, the planted kernels and a little memory.
struct Gpu {
    Gpu() {
        restart();
        for (const HostKernel& kernel : plantedKernels()) {
            addKernel({kernel.name, kernel.argumentBytes, 512, 200, 1024}, kernel);
        }
        require(cuInit(0));
        require(cuDevicePrimaryCtxRetain(&context, 0));
        require(cuCtxSetCurrent(context));
        require(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        require(cuModuleLoadData(&module, cuda::fatbinImage()));
        require(cuMemAlloc(&memory, sizeof(Words)));
    }

    int* words() const { return reinterpret_cast<int*>(memory); }

    CUresult launch(const char* name, PlantedArguments arguments, Shape shape = {}) const {
        CUfunction function = nullptr;
        require(cuModuleGetFunction(&function, module, name));
        std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE,
                                   &shape.argumentBytes, CU_LAUNCH_PARAM_END};
        return cuLaunchKernel(function, shape.grid.x, shape.grid.y, shape.grid.z, shape.block.x, shape.block.y,
                              shape.block.z, shape.sharedBytes, stream, nullptr, extra.data());
    }

    CUresult run(const char* name, int* address) const {
        require(launch(name, {address, 1}));
        return cuStreamSynchronize(stream);
    }

    CUresult run(const char* name) const { return run(name, words()); }
    void zero() const { require(cuMemsetD8Async(memory, 0, sizeof(Words), stream)); }

    Words read() const {
        Words values{};
        require(cuMemcpyDtoHAsync(values.data(), memory, sizeof(Words), stream));
        return values;
    }

    CUcontext context = nullptr;
    CUstream stream = nullptr;
    CUmodule module = nullptr;
    CUdeviceptr memory = 0;
};

// Loads an image of tests/emulator/CMakeLists.txt, or else the product's, under a driver of this version.
CUresult loadImage(int driverVersion, const std::string& name = "") {
    qputenv("KVSCOPE_EMU_DRIVER_VERSION", QByteArray::number(driverVersion));
    const std::string image = name.empty() ? "" : readFile(KVSCOPE_TEST_IMAGES "/" + name, 1 << 20);
    CUmodule module = nullptr;
    return cuModuleLoadData(&module, name.empty() ? cuda::fatbinImage() : image.data());
}

struct Gemm {
    cublasStatus_t run(cublasHandle_t handle) const {
        const float one = 1;
        const float zero = 0;
        return cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 3, 4, &one, a, typeA, lda, b, typeB, 4, &zero, c,
                            CUDA_R_32F, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    }

    const void* a = nullptr;
    const void* b = nullptr;
    void* c = nullptr;
    int lda = 4;
    int ldc = 2;
    cudaDataType typeA = CUDA_R_16BF;
    cudaDataType typeB = CUDA_R_16BF;
};

// For what ends a process, or happens as it ends.
int runChild(const std::string& mistake) {
    const Gpu gpu;
    if (mistake == "touchDeviceMemory") {
        return *static_cast<volatile int*>(gpu.words());
    }
    return gpu.run(mistake.c_str()) == CUDA_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE;
}

// What a child that makes this mistake writes to stderr, or "(passed)".
std::string complaintOfChild(const char* mistake) {
    QProcess child;
    child.start(QCoreApplication::applicationFilePath(), {"--child", mistake});
    child.waitForFinished(-1);
    const bool passed = child.exitStatus() == QProcess::NormalExit && child.exitCode() == EXIT_SUCCESS;
    return passed ? "(passed)" : child.readAllStandardError().toStdString();
}

}  // namespace

class StrictnessTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void cleanup() {
        for (const char* name :
             {"KVSCOPE_EMU_FAIL_AT_LAUNCH", "KVSCOPE_EMU_DEVICES", "KVSCOPE_EMU_ARCHITECTURE",
              "KVSCOPE_EMU_LAUNCH_ONLY", "KVSCOPE_EMU_STATS", "KVSCOPE_EMU_DRIVER_VERSION", "CUDA_FORCE_PTX_JIT"}) {
            qunsetenv(name);
        }
    }

    void machineCodeNeedsItsGenerationAndADriverOfItsMajorVersion() {
        constexpr int firstOfThisMajor = CUDA_VERSION / 1000 * 1000;
        const Gpu gpu;
        QCOMPARE(loadImage(firstOfThisMajor), CUDA_SUCCESS);
        QCOMPARE(loadImage(firstOfThisMajor, "sm_86.cubin"), CUDA_SUCCESS);
        VERIFY_REFUSED(loadImage(firstOfThisMajor - 920), CUDA_ERROR_INVALID_IMAGE, "the image is from CUDA");
        VERIFY_REFUSED(loadImage(CUDA_VERSION, "sm_90.cubin"), CUDA_ERROR_NO_BINARY_FOR_GPU, "no code for sm_86");
        for (const char* architecture : {"80", "90"}) {
            qputenv("KVSCOPE_EMU_ARCHITECTURE", architecture);
            const Gpu other;
            VERIFY_REFUSED(loadImage(CUDA_VERSION, "sm_86.cubin"), CUDA_ERROR_NO_BINARY_FOR_GPU, "no code for");
        }
    }

    void ptxNeedsADriverAsNewAsItself() {
        const Gpu gpu;
        QCOMPARE(loadImage(CUDA_VERSION, "compute_75.fatbin"), CUDA_SUCCESS);
        // CUDA 12.6 has the PTX of 12.5, and is the only release with none of its own.
        const int older = CUDA_VERSION == 12060 ? 12040 : CUDA_VERSION - 10;
        VERIFY_REFUSED(loadImage(older, "compute_75.fatbin"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is from");
    }

    void forcingPtxIgnoresMachineCodeAndLeavesTuringNothing() {
        qputenv("KVSCOPE_EMU_ARCHITECTURE", cuda::fatbinLowestArchitecture() == 75 ? "75" : "80");
        const Gpu gpu;
        qputenv("CUDA_FORCE_PTX_JIT", "1");
        QCOMPARE(loadImage(CUDA_VERSION),
                 cuda::fatbinLowestArchitecture() == 75 ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_SUCCESS);
        qunsetenv("KVSCOPE_EMU_ARCHITECTURE");
        const Gpu ampere;
        VERIFY_REFUSED(loadImage(CUDA_VERSION, "sm_86.cubin"), CUDA_ERROR_NO_BINARY_FOR_GPU, "no PTX for sm_86");
    }

    void anEventHasATimeOnlyOnceItsStreamHasReachedIt() {
        const Gpu gpu;
        CUevent start = nullptr;
        CUevent end = nullptr;
        require(cuEventCreate(&start, CU_EVENT_DEFAULT));
        require(cuEventCreate(&end, CU_EVENT_DEFAULT));
        float milliseconds = 0;
        VERIFY_REFUSED(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_INVALID_HANDLE, "never been recorded");
        require(cuEventRecord(start, gpu.stream));
        require(cuLaunchHostFunc(
            gpu.stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }, nullptr));
        require(cuEventRecord(end, gpu.stream));
        VERIFY_REFUSED(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_NOT_READY, "nothing has waited");
        require(cuStreamSynchronize(gpu.stream));
        require(cuEventElapsedTime(&milliseconds, start, end));
        QCOMPARE_GE(milliseconds, 2.0F);
        require(cuEventDestroy(end));
        VERIFY_REFUSED(cuEventRecord(end, gpu.stream), CUDA_ERROR_INVALID_HANDLE, "no such event");
    }

    void aSoundKernelRuns() {
        const Gpu gpu;
        QCOMPARE(gpu.run("reverse"), CUDA_SUCCESS);
        QCOMPARE(gpu.read()[0], plantedThreads - 1);
        QCOMPARE(gpu.read()[plantedThreads - 1], 0);
        QCOMPARE(statistics().violations, 0U);
    }

    void callsNeedThisThreadsCurrentContext() {
        const Gpu gpu;
        CUdeviceptr memory = 0;
        CUresult result = CUDA_SUCCESS;
        std::thread([&] {
            CUcontext retained = nullptr;
            require(cuDevicePrimaryCtxRetain(&retained, 0));
            result = cuMemAlloc(&memory, 4);
        }).join();
        VERIFY_REFUSED(result, CUDA_ERROR_INVALID_CONTEXT, "no current context");
        require(cuDevicePrimaryCtxRelease(0));
        require(cuDevicePrimaryCtxRelease(0));
        VERIFY_REFUSED(cuMemAlloc(&memory, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED, "released");
        restart();
        VERIFY_REFUSED(cuMemAlloc(&memory, 4), CUDA_ERROR_NOT_INITIALIZED, "cuInit");
    }

    void oneDevicesHandlesAndMemoryAreNotAnothers() {
        qputenv("KVSCOPE_EMU_DEVICES", "2");
        const Gpu gpu;
        CUcontext second = nullptr;
        require(cuDevicePrimaryCtxRetain(&second, 1));
        require(cuCtxSetCurrent(second));
        VERIFY_REFUSED(cuStreamSynchronize(gpu.stream), CUDA_ERROR_INVALID_HANDLE, "no such stream");
        VERIFY_REFUSED(cuMemsetD8Async(gpu.memory, 0, 4, nullptr), CUDA_ERROR_INVALID_VALUE, "on this device");
#ifdef KVSCOPE_EMULATOR_CHECKS_EVERY_ACCESS
        CUdeviceptr theirs = 0;
        require(cuMemAlloc(&theirs, sizeof(Words)));
        require(cuCtxSetCurrent(gpu.context));
        VERIFY_REFUSED(gpu.run("add", reinterpret_cast<int*>(theirs)), CUDA_ERROR_ILLEGAL_ADDRESS,
                       "not this device's memory");
#endif
    }

    void launchLimitsHoldEvenWhenNothingRuns() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        const Gpu gpu;
        const auto launch = [&](Shape shape) { return gpu.launch("add", {}, shape); };
        QCOMPARE(launch({.grid = {70000, 65535, 1}, .block = {320, 1, 1}, .sharedBytes = 47 << 10}), CUDA_SUCCESS);
        QCOMPARE(cuStreamSynchronize(gpu.stream), CUDA_SUCCESS);
        VERIFY_REFUSED(launch({.grid = {0, 1, 1}}), CUDA_ERROR_INVALID_VALUE, "grid of 0 x 1");
        VERIFY_REFUSED(launch({.grid = {1, 65536, 1}}), CUDA_ERROR_INVALID_VALUE, "grid of 1 x 65536");
        VERIFY_REFUSED(launch({.block = {1, 1, 65}}), CUDA_ERROR_INVALID_VALUE, "block of 1 x 1 x 65");
        VERIFY_REFUSED(launch({.block = {513, 1, 1}}), CUDA_ERROR_INVALID_VALUE, "allows 512 threads");
        VERIFY_REFUSED(launch({.block = {321, 1, 1}}), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "70400 registers");
        VERIFY_REFUSED(launch({.sharedBytes = 48 << 10}), CUDA_ERROR_INVALID_VALUE, "50176 bytes of shared memory");
    }

    void namesAndArgumentSizesComeFromThePtx() {
        const Gpu gpu;
        CUfunction function = nullptr;
        VERIFY_REFUSED(cuModuleGetFunction(&function, gpu.module, "matvec"), CUDA_ERROR_NOT_FOUND, "no entry matvec");
        VERIFY_REFUSED(gpu.launch("matvec1", {}), CUDA_ERROR_INVALID_VALUE, "in the PTX, but is given 16");
        addKernel({"padded", 24, 64}, {"padded", 16, plantedKernels()[0].run});
        VERIFY_REFUSED(cuModuleGetFunction(&function, gpu.module, "padded"), CUDA_ERROR_INVALID_IMAGE, "24 bytes");
        CUmodule module = nullptr;
        VERIFY_REFUSED(cuModuleLoadData(&module, Words{}.data()), CUDA_ERROR_INVALID_IMAGE, "fatbin");
    }

    void copiesStayWithinTheRightMemory() {
        const Gpu gpu;
        Words host{};
        const auto hostAsDevice = reinterpret_cast<CUdeviceptr>(host.data());
        constexpr CUresult invalid = CUDA_ERROR_INVALID_VALUE;
        VERIFY_REFUSED(cuMemcpyHtoDAsync(gpu.memory + 1, host.data(), sizeof(host), gpu.stream), invalid, "256 bytes");
        VERIFY_REFUSED(cuMemcpyDtoHAsync(host.data(), hostAsDevice, 4, gpu.stream), invalid, "the source");
        VERIFY_REFUSED(cuMemcpyHtoDAsync(gpu.memory, gpu.words(), 4, gpu.stream), invalid, "is device memory");
        require(cuMemFree(gpu.memory));
        VERIFY_REFUSED(cuMemFree(gpu.memory), invalid, "no allocation");
    }

    void freshMemoryIsPoisoned() { QCOMPARE(Gpu().read()[5], 0x7FFF7FFF); }

    void workWaitsForASynchronisation() {
        const Gpu gpu;
        void* pinned = nullptr;
        require(cuMemAllocHost(&pinned, 2 * sizeof(int)));
        auto* host = static_cast<int*>(pinned);
        host[0] = 1;
        host[1] = 0;
        require(cuMemcpyHtoDAsync(gpu.memory, &host[0], sizeof(int), gpu.stream));
        require(cuMemcpyDtoHAsync(&host[1], gpu.memory, sizeof(int), gpu.stream));
        host[0] = 2;
        require(cuStreamSynchronize(nullptr));
        QCOMPARE(host[1], 0);
        require(cuStreamSynchronize(gpu.stream));
        QCOMPARE(host[1], 2);
    }

    void aGraphFreezesItsArgumentsAndItsNodesCountAsLaunches() {
        qputenv("KVSCOPE_EMU_FAIL_AT_LAUNCH", "3");
        const Gpu gpu;
        gpu.zero();
        CUfunction function = nullptr;
        require(cuModuleGetFunction(&function, gpu.module, "add"));
        PlantedArguments arguments{gpu.words(), 5};
        void* parameter = &arguments;
        CUgraph graph = nullptr;
        CUgraphExec executable = nullptr;
        require(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        require(cuLaunchKernel(function, 1, 1, 1, plantedThreads, 1, 1, 0, gpu.stream, &parameter, nullptr));
        require(cuStreamEndCapture(gpu.stream, &graph));
        arguments.value = 100;
        require(cuGraphInstantiate(&executable, graph, 0));
        require(cuGraphLaunch(executable, gpu.stream));
        require(cuGraphLaunch(executable, gpu.stream));
        QCOMPARE(gpu.read()[0], 10);

        QCOMPARE(cuGraphLaunch(executable, gpu.stream), CUDA_SUCCESS);
        QCOMPARE(cuStreamSynchronize(gpu.stream), CUDA_ERROR_LAUNCH_FAILED);
        QCOMPARE(cuMemFree(gpu.memory), CUDA_ERROR_LAUNCH_FAILED);
        QCOMPARE(statistics().callsAfterLoss, 1U);
    }

    void illegalCallsSpoilACapture() {
        qputenv("KVSCOPE_EMU_DEVICES", "2");
        const Gpu gpu;
        CUcontext second = nullptr;
        require(cuDevicePrimaryCtxRetain(&second, 1));
        constexpr CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        VERIFY_REFUSED(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), unsupported, "default stream");
        CUdeviceptr memory = 0;
        Words pageable{};
        const std::vector<std::function<CUresult()>> mistakes{
            [&] { return cuMemAlloc(&memory, 4); }, [&] { return cuMemFree(gpu.memory); },
            [&] { return cuStreamSynchronize(gpu.stream); },
            [&] { return cuMemcpyDtoHAsync(pageable.data(), gpu.memory, 4, gpu.stream); },
            [&] {
                require(cuCtxSetCurrent(second));
                return cuMemAlloc(&memory, 4);
            }};
        for (const auto& mistake : mistakes) {
            require(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
            VERIFY_REFUSED(mistake(), unsupported, "during a capture");
            require(cuCtxSetCurrent(gpu.context));
            CUgraph graph = nullptr;
            QCOMPARE(cuStreamEndCapture(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        }
    }

    void aKernelsMistakeIsAStickyError_data() {
        QTest::addColumn<QString>("reason");
        QTest::newRow("loadMisalignedVector") << "misaligned access of 16 bytes";
        QTest::newRow("skipBarrier") << "63 of 64 threads come";
        QTest::newRow("takeDifferentBarriers") << "divergent barrier";
        QTest::newRow("shuffleWithAbsentLanes") << "only lanes 0000ffff";
        QTest::newRow("shuffleFromOutsideTheMask") << "lane 0 reads lane 16";
        QTest::newRow("shuffleAtTwoPlaces") << "wrong mask";
#ifdef KVSCOPE_EMULATOR_CHECKS_EVERY_ACCESS
        QTest::newRow("writePastTheEnd") << "outside every allocation";
        QTest::newRow("writePastSharedMemory") << "outside its shared memory";
        QTest::newRow("storeMisalignedWord") << "misaligned access of 4 bytes";
#endif
    }
    void aKernelsMistakeIsAStickyError() {
        QFETCH(QString, reason);
        const Gpu gpu;
        const CUresult result = gpu.run(QTest::currentDataTag());
        QVERIFY(result != CUDA_SUCCESS);
        VERIFY_CONTAINS(statistics().lastViolation, reason.toStdString());
        QCOMPARE(cuStreamSynchronize(gpu.stream), result);
        QCOMPARE(Gpu().run("reverse"), CUDA_SUCCESS);
    }

    void aKernelCannotTouchHostOrFreedMemory() {
#ifndef KVSCOPE_EMULATOR_CHECKS_EVERY_ACCESS
        QSKIP("Only a GCC build without sanitizers lets the emulator see a kernel's plain loads.");
#endif
        Words host{};
        VERIFY_REFUSED(Gpu().run("add", host.data()), CUDA_ERROR_ILLEGAL_ADDRESS, "not this device's memory");
        const Gpu gpu;
        require(cuMemFree(gpu.memory));
        VERIFY_REFUSED(gpu.run("add"), CUDA_ERROR_ILLEGAL_ADDRESS, "outside every allocation");
    }

    void theHostCannotTouchDeviceMemory() {
        VERIFY_CONTAINS(complaintOfChild("touchDeviceMemory"), "the host touched device memory");
    }

    void aViolationIsWrittenToStderr() {
        VERIFY_CONTAINS(complaintOfChild("skipBarrier"), "kernel skipBarrier, block 0: divergent barrier at");
    }

    void asanNamesAKernelsBadAccess() {
#ifndef KVSCOPE_EMULATOR_ASAN
        QSKIP("This build has no ASan.");
#endif
        for (const char* mistake : {"writePastTheEnd", "writePastSharedMemory"}) {
            const std::string complaint = complaintOfChild(mistake);
            VERIFY_CONTAINS(complaint, "AddressSanitizer");
            VERIFY_CONTAINS(complaint, "planted_kernels.cpp:");
        }
        VERIFY_CONTAINS(complaintOfChild("storeMisalignedWord"), "misaligned address");
    }

    void aMissingBarrierShows() {
#ifdef KVSCOPE_EMULATOR_TSAN
        QCOMPARE(complaintOfChild("reverse"), "(passed)");
        VERIFY_CONTAINS(complaintOfChild("reverseWithoutBarrier"), "data race");
        VERIFY_CONTAINS(complaintOfChild("swapWithoutWarpBarrier"), "data race");
#else
        const Gpu gpu;
        QCOMPARE(gpu.run("reverseWithoutBarrier"), CUDA_SUCCESS);
        QCOMPARE(gpu.read()[0], 0x7FFF7FFF);
#endif
    }

    void cublasRefusesWhatTheManualDoes() {
        const Gpu gpu;
        cublasHandle_t handle = nullptr;
        QCOMPARE(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
        int* words = gpu.words();
        const auto run = [&](const std::function<void(Gemm&)>& spoil) {
            Gemm gemm{words, words + 8, words + 58};
            spoil(gemm);
            return gemm.run(handle);
        };
        constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;
        Words host{};
        QCOMPARE(run([](Gemm&) {}), CUBLAS_STATUS_SUCCESS);
        VERIFY_REFUSED(run([](Gemm& gemm) { gemm.lda = 3; }), invalid, "A is 4 x 2, and its leading dimension is 3");
        VERIFY_REFUSED(run([](Gemm& gemm) { gemm.ldc = 1; }), invalid, "C is 2 x 3, and its leading dimension is 1");
        VERIFY_REFUSED(run([](Gemm& gemm) { gemm.ldc = 3; }), invalid, "C, 32 bytes");
        VERIFY_REFUSED(run([&](Gemm& gemm) { gemm.b = host.data(); }), invalid, "B, 24 bytes");
        VERIFY_REFUSED(run([](Gemm& gemm) { gemm.typeB = CUDA_R_32F; }), CUBLAS_STATUS_NOT_SUPPORTED, "combination");
        QCOMPARE(cublasSetWorkspace(handle, words, 4), CUBLAS_STATUS_SUCCESS);
        QCOMPARE(cublasSetStream(handle, gpu.stream), CUBLAS_STATUS_SUCCESS);
        VERIFY_REFUSED(run([](Gemm&) {}), invalid, "reset the workspace");
    }

    void turingHasNoBfloat() {
        qputenv("KVSCOPE_EMU_ARCHITECTURE", "75");
        const Gpu gpu;
        cublasHandle_t handle = nullptr;
        QCOMPARE(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
        VERIFY_REFUSED((Gemm{gpu.words(), gpu.words(), gpu.words()}.run(handle)), CUBLAS_STATUS_ARCH_MISMATCH, "bf16");
    }

    void statisticsAreWrittenAtExit() {
        const test::ScratchFolder folder;
        QFile file(folder.path() / "statistics.json");
        qputenv("KVSCOPE_EMU_STATS", file.fileName().toUtf8());
        qputenv("KVSCOPE_EMU_DEVICES", "2");
        QCOMPARE(complaintOfChild("reverse"), "(passed)");
        QVERIFY(file.open(QIODevice::ReadOnly));
        QCOMPARE(file.readAll(), R"({"kernels": [1, 0], "gemms": 0, "graph_launches": 0, "graphs_built": 0, )"
                                 R"("copies": 0, "copied_bytes": 0, "synchronisations": 1, "allocations": 1, )"
                                 R"("violations": 0, "calls_after_loss": 0, "kernels_by_name": {"reverse": 1}})"
                                 "\n");
    }
};

int main(int argc, char** argv) {
    if (argc == 3 && std::string_view(argv[1]) == "--child") {
        return runChild(argv[2]);
    }
    const QCoreApplication application(argc, argv);
    StrictnessTest test;
    return QTest::qExec(&test, argc, argv);
}

#include "strictness_test.moc"
