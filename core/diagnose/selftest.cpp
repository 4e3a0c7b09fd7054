#include "diagnose/selftest.h"

#include "diagnose/synthetic_checks.h"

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

}  // namespace kvscope
