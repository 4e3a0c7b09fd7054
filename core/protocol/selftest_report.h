// What the self-test finds on one device.
#pragma once

#include "device.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace kvscope {

struct SelfTestCheck {
    std::string name;  // "Q4_K, decoding"
    double error = 0;  // the worst row's ‖device − expected‖ / ‖expected‖; infinite for a result with no such size
    double allowed = 0;
    std::string mismatch;  // what was wrong with such a result, as a clause; else empty

    bool passed() const { return error <= allowed; }
};

// How far off a failed check is, as a sentence.
std::string describe(const SelfTestCheck& check);

struct SelfTestReport {
    DeviceDescription device;
    std::vector<SelfTestCheck> checks;
    std::optional<DeviceFailure> failure;  // it was lost or ran out of memory, and the remaining checks did not run

    // If a check failed: the fast kernels without which every check passes. None if that does not help.
    FastKernels faultyKernels;

    // If the device was lost under a fast kernel: those that a new process should try to do without.
    FastKernels crashedKernels;

    const SelfTestCheck* firstFailedCheck() const {
        const auto failed = std::ranges::find_if_not(checks, &SelfTestCheck::passed);
        return failed == checks.end() ? nullptr : &*failed;
    }

    bool ranOutOfMemory() const { return failure && failure->kind == FaultKind::OutOfMemory; }
    bool passed() const { return !failure && firstFailedCheck() == nullptr; }
};

}  // namespace kvscope
