#include "diagnose/selftest.h"

#include "cpu/cpu_device.h"
#include "cuda/cuda_device.h"
#include "cuda/gpu_presence.h"
#include "diagnose/synthetic_checks.h"
#include "selftest/gpu_verdicts.h"

namespace kvscope {

SelfTestReport runSelfTest(std::unique_ptr<Device> device, const EngineOptions& options,
                           const ProgressCallback& onProgress, const std::stop_token& stop) {
    SelfTestReport report = testKernels(*device, SelfTestExtent::Full, onProgress, stop);
    device.reset();
    const FastKernels avoided = report.faultyKernels;
    for (const selftest::ModelCheck& check : selftest::syntheticModelChecks(report.device.id, avoided, options, stop)) {
        if (!report.failure) {
            announceCheck(report, check.name, onProgress, stop);
            recordCheck(report, check.name, check.allowed, check.measure);
            if (report.failure ? !report.ranOutOfMemory() : !report.checks.back().passed()) {
                report.faultyKernels.reset();
            }
        }
    }
    return report;
}

void testDevices(const EngineOptions& options, const std::function<void(SelfTestReport)>& onReport,
                 const std::function<void(const std::string&)>& onNotice, const ProgressCallback& onProgress,
                 const std::stop_token& stop) {
    const bool isAutomatic = options.device == "auto";
    std::vector<GpuListing> gpus = isAutomatic ? listGpus() : std::vector<GpuListing>();
    // If no GPU is listed, the attempt to start one says why it cannot be used.
    if (const auto ordinal = gpuOrdinalOf(options.device);
        ordinal && gpus.empty() && (!isAutomatic || hasNvidiaGpu())) {
        gpus.emplace_back().ordinal = *ordinal;
    }
    bool hasTested = false;
    for (const GpuListing& listing : gpus) {
        std::unique_ptr<Device> gpu;
        try {
            gpu = makeCudaDevice(listing.ordinal, options.cublasFolder);
        } catch (const Error& error) {
            if (!isAutomatic) {
                throw Error("--device {} cannot be used. {}", options.device, error.what());
            }
            onNotice(fmt::format("cuda:{} is not tested. {}", listing.ordinal, error.what()));
            continue;
        }
        const SelfTestReport report = runSelfTest(std::move(gpu), options, onProgress, stop);
        try {
            rememberVerdict(report);
        } catch (const Error& error) {
            onNotice(fmt::format("--device auto will not know of this result. {}", error.what()));
        }
        onReport(report);
        hasTested = true;
    }
    if (!hasTested) {
        onReport(runSelfTest(makeCpuDevice(options.threads), options, onProgress, stop));
    }
}

}  // namespace kvscope
