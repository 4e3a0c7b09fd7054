#include "diagnose/selftest.h"

#include "diagnose/kernel_checks.h"
#include "diagnose/synthetic_checks.h"
#include "error.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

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

// More than a GPU's staging buffer holds, so that the copies go in pieces.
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
    for (const auto& more : {selftest::productChecks(device), selftest::attentionChecks(), selftest::tokenChecks()}) {
        checks.insert(checks.end(), more.begin(), more.end());
    }
    return checks;
}

// Runs the kernel checks of one extent on one device.
struct KernelTrial {
    // `only`, unless it is empty, names the one check to run.
    SelfTestReport run(const std::string& only = {}) const {
        const bool quick = extent == SelfTestExtent::Quick;
        SelfTestReport report{device.description()};
        for (const selftest::KernelCheck& check : everyKernelCheck(report.device)) {
            if ((quick && !check.quick) || (!only.empty() && check.name != only)) {
                continue;
            }
            announceCheck(report, check.name, onProgress, stop);
            const auto measure = [&] {
                device.prepare(check.quick ? selftest::quickLimits : selftest::fullLimits);  // and forget the graphs
                selftest::DeviceRig rig(device);
                return check.measure(rig);
            };
            recordCheck(report, check.name, check.allowed, measure);
            if (report.failure || (quick && !report.passed())) {
                break;
            }
        }
        return report;
    }

    // Avoids one more fast kernel, or else all of them, so that `check` passes, and then runs every check again. Gives
    // the last failed attempt if there is no such choice.
    SelfTestReport runAgainPassing(const std::string& check) const {
        const FastKernels avoided = device.description().avoidedKernels;
        const FastKernels used = device.description().fastKernels;
        SelfTestReport attempt;
        for (int kernel = 0; kernel <= FastKernelCount; ++kernel) {
            if (kernel == FastKernelCount || used[kernel]) {
                device.avoidKernels(avoided | (kernel == FastKernelCount ? used : FastKernels().set(kernel)));
                attempt = run(check);
                if (attempt.passed() || attempt.failure) {
                    break;
                }
            }
        }
        return attempt.passed() ? run() : attempt;
    }

    Device& device;
    SelfTestExtent extent;
    const ProgressCallback& onProgress;
    const std::stop_token& stop;
};

}  // namespace

const SelfTestCheck* SelfTestReport::firstFailedCheck() const {
    const auto failed = std::ranges::find_if_not(checks, &SelfTestCheck::passed);
    return failed == checks.end() ? nullptr : &*failed;
}

SelfTestReport testKernels(Device& device, SelfTestExtent extent, const ProgressCallback& onProgress,
                           const std::stop_token& stop) {
    const KernelTrial trial{device, extent, onProgress, stop};
    SelfTestReport report = trial.run();
    SelfTestReport latest = report;
    while (!latest.passed() && !latest.failure && device.description().fastKernels.any()) {
        latest = trial.runAgainPassing(latest.firstFailedCheck()->name);
    }
    report.failure = latest.failure;
    report.faultyKernels = latest.passed() ? device.description().avoidedKernels : FastKernels();
    return report;
}

SelfTestReport runSelfTest(std::unique_ptr<Device> device, const EngineOptions& options,
                           const ProgressCallback& onProgress, const std::stop_token& stop) {
    SelfTestReport report = testKernels(*device, SelfTestExtent::Full, onProgress, stop);
    device.reset();
    const FastKernels avoided = report.faultyKernels;
    for (const selftest::ModelCheck& check : selftest::syntheticModelChecks(report.device.id, avoided, options, stop)) {
        if (!report.failure) {
            announceCheck(report, check.name, onProgress, stop);
            recordCheck(report, check.name, check.allowed, check.measure);
            if (report.failure || !report.checks.back().passed()) {
                report.faultyKernels.reset();
            }
        }
    }
    return report;
}

std::string describe(const SelfTestCheck& check) {
    if (!check.mismatch.empty()) {
        return fmt::format(R"(In the check "{}", {}.)", check.name, check.mismatch);
    }
    if (std::isinf(check.error)) {
        return fmt::format(R"(The check "{}" gave numbers that are not finite.)", check.name);
    }
    return fmt::format(R"(The check "{}" is off by {:.2g}, where {:.2g} is allowed.)", check.name, check.error,
                       check.allowed);
}

}  // namespace kvscope
