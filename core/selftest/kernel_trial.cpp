#include "selftest/kernel_trial.h"

#include "error.h"
#include "selftest/kernel_checks.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

// Copies more than a GPU's staging buffer holds, so that the copies are made in pieces.
double memoryError(selftest::DeviceRig& rig) {
    constexpr int width = 1024;
    const selftest::Floats row = rig.random(width + 1);
    selftest::Floats values;
    while (values.size() < std::size_t{2200} * width) {
        values.insert(values.end(), row.begin(), row.end());
    }
    float* onDevice = rig.put(values);
    rig.device().zero(onDevice + 3, width * sizeof(float));
    std::fill_n(values.begin() + 3, width, 0.0F);
    if (rig.get(onDevice, values.size()) != values) {
        throw selftest::Mismatch("what was copied to the device came back changed");
    }
    if (const double bandwidth = rig.device().measureReadBandwidth(); !(bandwidth > 0 && std::isfinite(bandwidth))) {
        throw selftest::Mismatch("its memory's speed could not be measured");
    }
    return 0;
}

std::vector<selftest::KernelCheck> everyKernelCheck(const DeviceDescription& device) {
    std::vector<selftest::KernelCheck> checks{{"memory and copies", selftest::exactTolerance, memoryError}};
    for (const auto& more : {selftest::productChecks(device), selftest::attentionChecks(), selftest::tokenChecks(),
                             selftest::rowChecks(), selftest::recurrentChecks(), selftest::expertChecks(device)}) {
        checks.insert(checks.end(), more.begin(), more.end());
    }
    return checks;
}

struct KernelTrial {
    SelfTestReport report;
    FastKernels blamed;  // the first enabled suspect of the first check that failed or lost the device, if any
};

KernelTrial runKernelChecks(Device& device, SelfTestExtent extent, const ProgressCallback& onProgress,
                            const std::stop_token& stop) {
    const bool quick = extent == SelfTestExtent::Quick;
    KernelTrial trial{{device.description()}};
    SelfTestReport& report = trial.report;
    for (const selftest::KernelCheck& check : everyKernelCheck(report.device)) {
        if (quick && !check.quick) {
            continue;
        }
        announceCheck(report, check.name, onProgress, stop);
        const auto measure = [&] {
            device.prepare(check.quick ? selftest::quickLimits : selftest::fullLimits);  // also drops the graphs
            selftest::DeviceRig rig(device);
            return check.measure(rig);
        };
        const bool passedSoFar = report.passed();
        recordCheck(report, check.name, check.allowed, measure);
        if (passedSoFar && !report.passed() && !report.ranOutOfMemory()) {
            const unsigned long suspects = (check.suspects & report.device.fastKernels).to_ulong();
            trial.blamed = suspects & ~(suspects - 1);
        }
        if (report.failure || (quick && !report.passed())) {
            break;
        }
    }
    return trial;
}

}  // namespace

void recordCheck(SelfTestReport& report, const std::string& name, double allowed,
                 const std::function<double()>& measure) {
    try {
        report.checks.push_back({name, measure(), allowed});
    } catch (const selftest::Mismatch& mismatch) {
        report.checks.push_back({name, INFINITY, allowed, mismatch.what()});
    } catch (const DeviceFailure& failure) {
        report.failure = failure;
    }
}

void announceCheck(const SelfTestReport& report, const std::string& check, const ProgressCallback& onProgress,
                   const std::stop_token& stop) {
    throwIfCancelled(stop);
    if (onProgress) {
        onProgress({fmt::format("Testing {}: {}", report.device.id, check)});
    }
}

SelfTestReport testKernels(Device& device, SelfTestExtent extent, const ProgressCallback& onProgress,
                           const std::stop_token& stop) {
    KernelTrial trial = runKernelChecks(device, extent, onProgress, stop);
    SelfTestReport report = trial.report;
    while (trial.blamed.any() && !trial.report.failure) {
        device.avoidKernels(device.description().avoidedKernels | trial.blamed);
        trial = runKernelChecks(device, extent, onProgress, stop);
    }
    report.failure = trial.report.failure;
    if (trial.report.passed()) {
        report.faultyKernels = device.description().avoidedKernels;
    } else if (trial.blamed.any()) {
        report.crashedKernels = device.description().avoidedKernels | trial.blamed;
    }
    return report;
}

}  // namespace kvscope
