// Checks that a device computes what the CPU does: every kernel and weight type, and a small synthetic model.
#pragma once

#include "decode/options.h"
#include "device.h"
#include "progress.h"

#include <optional>
#include <stop_token>
#include <vector>

namespace kvscope {

struct SelfTestCheck {
    std::string name;  // "Q4_K, decoding"
    double error = 0;  // the worst row's ‖device − expected‖ / ‖expected‖; infinite for a result with no such size
    double allowed = 0;
    std::string mismatch;  // what was wrong with such a result, as a clause; else empty

    bool passed() const { return error <= allowed; }
};

struct SelfTestReport {
    DeviceDescription device;
    std::vector<SelfTestCheck> checks;
    std::optional<DeviceFailure> failure;  // it was lost or ran out of memory, and the remaining checks did not run

    // If a check failed: the fast kernels without which every check passes. None if that does not help.
    FastKernels faultyKernels;

    // If the device was lost under a fast kernel: those that a new process should try to do without.
    FastKernels crashedKernels;

    const SelfTestCheck* firstFailedCheck() const;
    bool passed() const { return !failure && firstFailedCheck() == nullptr; }
};

enum class SelfTestExtent {
    Quick,  // a few dozen small launches, which end at the first failed check
    Full,
};

// Single operations. After a wrong result it starts again without the fast kernel that the check may have launched, to
// find `faultyKernels`. The device keeps scratch memory afterwards, and may avoid more kernels. Throws Cancelled.
SelfTestReport testKernels(Device& device, SelfTestExtent extent, const ProgressCallback& onProgress = {},
                           const std::stop_token& stop = {});

// All the kernels, and then the model on a device of the same id that is started anew, with the threads and the cuBLAS
// folder of `options`. Throws Cancelled.
SelfTestReport runSelfTest(std::unique_ptr<Device> device, const EngineOptions& options,
                           const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

// How far off a failed check is, as a sentence.
std::string describe(const SelfTestCheck& check);

}  // namespace kvscope
