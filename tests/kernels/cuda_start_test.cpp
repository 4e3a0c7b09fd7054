// Starting a GPU: its driver, its kernels and cuBLAS.
#include "cuda/fatbin.h"
#include "cuda/gpu_presence.h"
#include "files.h"
#include "kernels/cuda_test.h"
#include "platform/system.h"

#include <QtCore/QCryptographicHash>
#include <cuda.h>

using namespace kvscope;
using namespace kvscope::test;
using emulator::statistics;

class CudaStartTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }

    void cleanup() {
        QCOMPARE(statistics().lastViolation, "");
        QCOMPARE(statistics().callsAfterLoss, 0U);
    }

    void itSaysWhatItIs() {
        const DeviceDescription description = makeCudaDevice(0)->description();
        QCOMPARE(description.id, "cuda:0");
        QCOMPARE(description.name, "Emulated GPU");
        VERIFY_CONTAINS(description.detail, "sm_86, CUDA 13.");
        VERIFY_CONTAINS(description.detail, ", cuBLAS");
    }

    void aGpuThatCannotStartSaysWhatWasFoundAndWhatIsNeeded_data() {
        QTest::addColumn<QByteArray>("value");
        QTest::addColumn<QString>("message");
        const auto add = [](const char* name, const char* value, const char* message) {
            QTest::addRow("%s=%s", name, value) << QByteArray(value) << message;
        };
        add("KVSCOPE_EMU_DRIVER_VERSION", "12010",
            CUDA_VERSION < 13000 ? "supports CUDA 12.1. KVScope needs NVIDIA driver 535 or newer"
                                 : "supports CUDA 12.1. This build needs NVIDIA driver 580 or newer");
        add("KVSCOPE_EMU_INIT_ERROR", "34", "is the CUDA Toolkit's stub, not a driver");
        add("KVSCOPE_EMU_INIT_ERROR", "803", "did not start (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)");
        add("KVSCOPE_EMU_DEVICES", "0", "An NVIDIA driver was found, but no GPU.");
        add("KVSCOPE_EMU_ARCHITECTURE", "61", "has compute capability 6.1. KVScope needs 7.5 (Turing) or newer.");
        add("KVSCOPE_EMU_MEMORY_MB", "1", "cuda:0 is out of memory: 4.0 MiB more was needed");
        add("KVSCOPE_CUBLAS", "/no/such/folder/libcublas.so.13", "KVSCOPE_CUBLAS names /no/such/folder/");
        add("KVSCOPE_CUBLAS", "libcuda.so.1", "it has no function cublasCreate_v2");
    }
    void aGpuThatCannotStartSaysWhatWasFoundAndWhatIsNeeded() {
        QFETCH(QByteArray, value);
        QFETCH(QString, message);
        qputenv(QByteArray(QTest::currentDataTag()).split('=').front().constData(), value);
        VERIFY_CONTAINS(startingError(), message.toStdString());
    }

    void aGpuCountsAsPresentEvenIfItCannotBeUsed() {
        QVERIFY(hasNvidiaGpu());
        qputenv("KVSCOPE_EMU_DRIVER_VERSION", "11040");
        QVERIFY(hasNvidiaGpu());
        qputenv("KVSCOPE_EMU_DEVICES", "0");
        QCOMPARE(hasNvidiaGpu(), hasNvidiaCard());
        qputenv("KVSCOPE_EMU_INIT_ERROR", "34");
        QCOMPARE(hasNvidiaGpu(), hasNvidiaCard());
        qputenv("KVSCOPE_EMU_INIT_ERROR", "803");
        QVERIFY(hasNvidiaGpu());
    }

    void driver535RunsTheMachineCodeAndCublas12ButNotThePtx() {
        if (CUDA_VERSION < 12030 || CUDA_VERSION >= 13000) {
            QSKIP("This needs a build with an nvcc from 12.3 to 12.9, such as that of ./dev nvcc.");
        }
        qputenv("KVSCOPE_EMU_DRIVER_VERSION", "12020");
        VERIFY_CONTAINS(startingError(), "(it did not start: CUBLAS_STATUS_NOT_INITIALIZED). Set it to the path of "
                                         "libcublas.so.12, or to off.");
        const std::filesystem::path folder = std::filesystem::path(KVSCOPE_EMULATED_CUBLAS).parent_path();
        qputenv("KVSCOPE_CUBLAS", folder.c_str());
        QCOMPARE(makeCudaDevice(0)->description().detail, "sm_86, CUDA 12.2, cuBLAS");
        qunsetenv("KVSCOPE_CUBLAS");
        QCOMPARE(makeCudaDevice(0, folder)->description().detail, "sm_86, CUDA 12.2, cuBLAS");

        qputenv("KVSCOPE_EMU_ARCHITECTURE", "990");
        VERIFY_CONTAINS(startingError(), "update the driver, or build again with 990 in KVSCOPE_CUDA_ARCHITECTURES.");
        emulator::restart();
    }

    void aDriverForCuda13TakesCublas12Too() {
        const ScratchFolder folder;
        create_symlink(std::filesystem::path(KVSCOPE_EMULATED_CUBLAS).replace_extension("12"),
                       folder.path() / "libcublas.so.12");
        qputenv("KVSCOPE_CUBLAS", folder.path().c_str());
        VERIFY_CONTAINS(makeCudaDevice(0)->description().detail, ", cuBLAS");
    }

    void anOrdinalPastTheGpusIsRefused() {
        QCOMPARE(startingError(1), "There is no cuda:1: the NVIDIA driver found one GPU, cuda:0.");
    }

    void aFileOfKernelsReplacesTheEmbeddedOnesAndIsNamedByItsDigest() {
        const std::string plain = makeCudaDevice(0)->description().detail;
        qputenv("KVSCOPE_KERNELS", KVSCOPE_TEST_IMAGES "/sm_86.cubin");
        const auto image = QByteArray::fromStdString(readFile(KVSCOPE_TEST_IMAGES "/sm_86.cubin", 1 << 20));
        const QByteArray digest = QCryptographicHash::hash(image, QCryptographicHash::Sha256).toHex().left(12);
        QCOMPARE(makeCudaDevice(0)->description().detail, plain + ", KVSCOPE_KERNELS " + digest.toStdString());

        qputenv("KVSCOPE_KERNELS", KVSCOPE_TEST_IMAGES "/sm_90.cubin");
        VERIFY_CONTAINS(startingError(), "sm_90.cubin, which cuda:0 cannot use (CUDA_ERROR_NO_BINARY_FOR_GPU)");
        emulator::restart();
    }

    void aFileOfKernelsThatIsMissingOrCutShortIsRefused() {
        const ScratchFolder folder;
        qputenv("KVSCOPE_KERNELS", (folder.path() / "image").c_str());
        VERIFY_CONTAINS(startingError(), "KVSCOPE_KERNELS names a file that cannot be read.");
        const std::string cubin = readFile(KVSCOPE_TEST_IMAGES "/sm_86.cubin", 1 << 20);
        const std::string fatbin = readFile(KVSCOPE_TEST_IMAGES "/compute_75.fatbin", 1 << 20);
        for (const std::string& image : {std::string(), std::string(100, 'x'), cubin.substr(0, cubin.size() - 1),
                                         fatbin.substr(0, fatbin.size() - 1)}) {
            folder.write("image", image);
            VERIFY_CONTAINS(startingError(), "image, which is not a whole fatbin or cubin.");
        }
    }

    void onlyTuringRunsCodeThatWasCompiledForTuring() {
        qputenv("KVSCOPE_KERNELS", KVSCOPE_TEST_IMAGES "/compute_75.fatbin");
        VERIFY_CONTAINS(startingError(), "cannot use (it was compiled for Turing)");
        qputenv("KVSCOPE_EMU_ARCHITECTURE", "75");
        QCOMPARE(startingError(), "(no error)");
    }

    void cublasCanBeTurnedOffOrNamedByItsFolder() {
        qputenv("KVSCOPE_CUBLAS", "off");
        VERIFY_CONTAINS(makeCudaDevice(0)->description().detail, "no cuBLAS");
        qputenv("KVSCOPE_CUBLAS", std::filesystem::path(KVSCOPE_EMULATED_CUBLAS).parent_path().c_str());
        VERIFY_CONTAINS(makeCudaDevice(0)->description().detail, ", cuBLAS");
    }

    void turingDoesWithoutCublas() {
        if (cuda::fatbinLowestArchitecture() > 75) {
            QSKIP("This build does not run on Turing.");
        }
        qputenv("KVSCOPE_EMU_ARCHITECTURE", "75");
        VERIFY_CONTAINS(makeCudaDevice(0)->description().detail, "no cuBLAS");
    }
};

QTEST_APPLESS_MAIN(CudaStartTest)
#include "cuda_start_test.moc"
