// The whole self-test: every kernel, and then a small synthetic model.
#pragma once

#include "protocol/options.h"
#include "selftest/kernel_trial.h"

namespace kvscope {

// Tests all kernels on `device`. Then it restarts that device, with the threads and the cuBLAS folder of `options`, and
// tests the model on it. Throws Cancelled.
SelfTestReport runSelfTest(std::unique_ptr<Device> device, const EngineOptions& options,
                           const ProgressCallback& onProgress = {}, const std::stop_token& stop = {});

// Tests the device that `options` name. Under `auto` it tests every GPU that starts, or else the CPU. Each GPU's
// result is remembered for `auto`. Throws an Error or Cancelled.
void testDevices(const EngineOptions& options, const std::function<void(SelfTestReport)>& onReport,
                 const std::function<void(const std::string&)>& onNotice, const ProgressCallback& onProgress,
                 const std::stop_token& stop);

}  // namespace kvscope
