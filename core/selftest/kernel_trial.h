// Checks that each of a device's kernels computes what the CPU does, for every weight type.
#pragma once

#include "progress.h"
#include "protocol/diagnoses.h"

#include <stop_token>

namespace kvscope {

enum class SelfTestExtent {
    Quick,  // at most 150 small launches, which end at the first failed check
    Full,
};

// Tests single operations. After a wrong result it starts again without the fast kernel that the check may have used,
// to find `faultyKernels`. The device keeps scratch memory afterwards, and may avoid more kernels. Throws Cancelled.
SelfTestReport testKernels(Device& device, SelfTestExtent extent, const ProgressCallback& onProgress = {},
                           const std::stop_token& stop = {});

// Reports the check as progress. Throws Cancelled.
void announceCheck(const SelfTestReport& report, const std::string& check, const ProgressCallback& onProgress,
                   const std::stop_token& stop);

// Runs `measure`, and adds its error to the report. A device that fails is recorded as the report's failure.
void recordCheck(SelfTestReport& report, const std::string& name, double allowed,
                 const std::function<double()>& measure);

}  // namespace kvscope
