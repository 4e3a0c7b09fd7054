#include "selftest/gpu_verdicts.h"

#include "capture/environment.h"
#include "cuda/cuda_device.h"
#include "files.h"
#include "log.h"
#include "platform/shared_library.h"
#include "platform/system.h"
#include "selftest/cuda_digest.h"

namespace kvscope {
namespace {

constexpr std::string_view passedVerdict = "Verdict: passed\n";
constexpr std::string_view failedVerdict = "Verdict: failed\n";  // the check's sentence follows
// The bits of some fast kernels follow these two.
constexpr std::string_view fallbackVerdict = "Verdict: passed without the fast kernels ";
constexpr std::string_view crashVerdict = "Verdict: to be tested again without the fast kernels ";
constexpr std::uint64_t maxVerdictBytes = 1 << 16;

// Lists everything that a verdict depends on. Libraries are identified by file, as not every system gives versions.
std::string identityOf(const DeviceDescription& gpu) {
    const Environment environment = currentEnvironment();
    std::string identity = fmt::format(
        "GPU: {} {} ({})\nCUDA_VISIBLE_DEVICES: {}\nNVIDIA driver: {}\nKVScope: {} (build {}, CUDA back end {})\n",
        gpu.id, gpu.name, gpu.detail, environmentVariable("CUDA_VISIBLE_DEVICES").value_or(""),
        environment.nvidiaDriver, environment.version, environment.build, cudaDigest);
    const bool usesCublas = gpu.detail.find("no cuBLAS") == std::string::npos;  // another GPU may have loaded it
    for (const std::filesystem::path& file : loadedLibraries()) {
        const std::string name = toUtf8(file.filename());
        const bool isDriver = name.starts_with("libcuda.") || name.starts_with("nvcuda");
        if (isDriver || (usesCublas && (name.starts_with("libcublas") || name.starts_with("cublas")))) {
            std::error_code unreadable;
            identity += fmt::format("Library: {} ({} bytes, time {})\n", toUtf8(file), file_size(file, unreadable),
                                    last_write_time(file, unreadable).time_since_epoch().count());
        }
    }
    return identity;
}

// Each identity has its own file, which starts with the identity, so that concurrent programs lose no verdicts.
std::filesystem::path verdictFileOf(const std::string& identity) {
    return stateFolder() / "selftest" / fmt::format("{:016x}.txt", std::hash<std::string>()(identity));
}

// Returns an empty string if there is no saved verdict, or if its file is damaged.
std::string knownVerdictOf(const DeviceDescription& gpu) {
    try {
        const std::string identity = identityOf(gpu);
        const std::filesystem::path file = verdictFileOf(identity);
        const std::string text = isRegularFile(file) ? readTextFile(file, maxVerdictBytes) : "";
        return text.starts_with(identity) ? text.substr(identity.size()) : "";
    } catch (const Error& error) {
        logWarning(error.what());
        return "";
    }
}

std::string verdictWith(std::string_view kind, FastKernels kernels) {
    return fmt::format("{}{}\n", kind, kernels.to_string());
}

// Returns the kernels that the verdict lists, or none unless it is a complete verdict of this kind.
FastKernels kernelsOf(const std::string& verdict, std::string_view kind) {
    for (unsigned bits = 1; bits < 1U << FastKernelCount; ++bits) {
        if (verdict == verdictWith(kind, bits)) {
            return bits;
        }
    }
    return {};
}

// Returns an empty string if the test was cut short before it found anything.
std::string verdictOf(const SelfTestReport& report) {
    if (report.faultyKernels.any()) {
        return verdictWith(fallbackVerdict, report.faultyKernels);
    }
    if (report.crashedKernels.any()) {
        return verdictWith(crashVerdict, report.crashedKernels);
    }
    if (const SelfTestCheck* failed = report.firstFailedCheck()) {
        return std::string(failedVerdict) + describe(*failed);
    }
    return report.failure ? "" : std::string(passedVerdict);
}

[[noreturn]] void refuseGpu(const DeviceDescription& gpu, std::string_view when, std::string_view finding) {
    const Environment environment = currentEnvironment();
    throw FailedSelfTest(
        "{0} ({1}) failed {2} self-test, so it is not used. {3} This is with {4}, NVIDIA driver {5} and "
        "KVScope {6} (build {7}). Run `kvscope-cli selftest --device {0}`: if that passes, the GPU is "
        "used again. If not, try another driver or KVSCOPE_CUBLAS=off, and put its table in a bug "
        "report.",
        gpu.id, gpu.name, when, finding, gpu.detail,
        environment.nvidiaDriver.empty() ? "of unknown version" : environment.nvidiaDriver, environment.version,
        environment.build);
}

}  // namespace

void rememberVerdict(const SelfTestReport& report) {
    const std::string verdict = verdictOf(report);
    if (verdict.empty()) {
        return;
    }
    const std::string identity = identityOf(report.device);
    const std::filesystem::path path = verdictFileOf(identity);
    std::error_code reportedByTheWrite;
    create_directories(path.parent_path(), reportedByTheWrite);
    writeAtomically(path, identity + verdict);
}

std::unique_ptr<Device> startTestedGpu(int ordinal, const std::filesystem::path& cublasFolder,
                                       const ProgressCallback& onProgress, const std::stop_token& stop) {
    std::unique_ptr<Device> gpu = makeCudaDevice(ordinal, cublasFolder);
    const std::string verdict = knownVerdictOf(gpu->description());
    if (const FastKernels faulty = kernelsOf(verdict, fallbackVerdict); faulty.any() || verdict == passedVerdict) {
        gpu->avoidKernels(faulty);
        return gpu;
    }
    if (verdict.starts_with(failedVerdict)) {
        refuseGpu(gpu->description(), "an earlier", verdict.substr(failedVerdict.size()));
    }

    const DeviceDescription whole = gpu->description();  // the verdict is saved under this description
    gpu->avoidKernels(kernelsOf(verdict, crashVerdict));
    SelfTestReport report = testKernels(*gpu, SelfTestExtent::Quick, onProgress, stop);
    report.device = whole;
    gpu.reset();  // frees whatever the driver and cuBLAS allocated for the test
    try {
        rememberVerdict(report);
    } catch (const Error& error) {
        logWarning(fmt::format("The self-test will run again next time. {}", error.what()));
    }
    const SelfTestCheck* failed = report.firstFailedCheck();
    if (failed != nullptr && report.faultyKernels.none() && report.crashedKernels.none()) {
        refuseGpu(report.device, "its", describe(*failed));
    }
    if (report.failure && report.failure->kind == FaultKind::DeviceLost) {
        throw DeviceFailure(*report.failure);
    }
    if (failed != nullptr) {
        logError(describe(*failed));
    }
    // Running out of memory in the test says nothing about a GPU's kernels, so the memory budget decides on its use.
    logInfo(report.failure ? fmt::format("The quick self-test is put off. {}", report.failure->what())
                           : fmt::format("{} has had the quick self-test", report.device.id));
    gpu = makeCudaDevice(ordinal, cublasFolder);
    gpu->avoidKernels(report.faultyKernels | kernelsOf(verdict, crashVerdict));
    return gpu;
}

std::unique_ptr<Device> startNamedGpu(int ordinal, const std::filesystem::path& cublasFolder) {
    std::unique_ptr<Device> gpu = makeCudaDevice(ordinal, cublasFolder);
    const std::string verdict = knownVerdictOf(gpu->description());
    gpu->avoidKernels(kernelsOf(verdict, fallbackVerdict) | kernelsOf(verdict, crashVerdict));
    return gpu;
}

std::string describeFallback(const DeviceDescription& gpu) {
    const bool onlyCublas = gpu.avoidedKernels == FastKernels().set(CublasProducts);
    return fmt::format("{0} ({1}) failed its self-test with {2}, so it uses {3} kernels instead. Run `kvscope-cli "
                       "selftest --device {0}` to test it again, and put the table in a bug report if it still fails.",
                       gpu.id, gpu.name, nameOf(gpu.avoidedKernels), onlyCublas ? "KVScope's own" : "slower fp32");
}

}  // namespace kvscope
