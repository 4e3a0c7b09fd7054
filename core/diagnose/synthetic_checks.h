// The self-test's checks of whole steps: a small synthetic model on a device, against the CPU token by token.
#pragma once

#include "fast_kernels.h"
#include "protocol/options.h"

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

namespace kvscope::selftest {

struct ModelCheck {
    std::string name;
    double allowed = 0;
    std::function<double()> measure;  // gives the worst error, or throws Mismatch, DeviceFailure or Cancelled
};

// Each starts the device for itself.
std::vector<ModelCheck> syntheticModelChecks(const std::string& deviceId, FastKernels avoided,
                                             const EngineOptions& given, const std::stop_token& stop);

}  // namespace kvscope::selftest
