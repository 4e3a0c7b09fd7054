// Remembers which GPUs have passed or failed the self-test, so that `auto` tests each once and never takes a bad one.
#pragma once

#include "error.h"
#include "selftest/kernel_trial.h"

#include <filesystem>

namespace kvscope {

// Starts a GPU for `auto`, and runs the quick self-test first unless its verdict is known. The test leaves no memory
// allocated. A GPU that passes only without some fast kernels is set to avoid them. Throws FailedSelfTest, an Error if
// the GPU cannot start, DeviceFailure if it is lost, or Cancelled.
std::unique_ptr<Device> startTestedGpu(int ordinal, const std::filesystem::path& cublasFolder,
                                       const ProgressCallback& onProgress, const std::stop_token& stop);

// Starts a GPU that the user has named, with no test. It still avoids the fast kernels that are known to fail on it.
std::unique_ptr<Device> startNamedGpu(int ordinal, const std::filesystem::path& cublasFolder);

// Tells the user, in whole sentences, that the GPU does without its `avoidedKernels`.
std::string describeFallback(const DeviceDescription& gpu);

// The message is a report for the user: the failed check, its error, the environment, and what to do.
class FailedSelfTest : public Error {
public:
    using Error::Error;
};

// Saves the verdict on a GPU that this process has started. Nothing is saved if the test was cut short before it found
// anything. Throws an Error if the state folder cannot be written.
void rememberVerdict(const SelfTestReport& report);

}  // namespace kvscope
