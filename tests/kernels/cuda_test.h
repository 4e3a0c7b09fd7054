// What the tests of whole CUDA devices share.
#pragma once

#include "control.h"
#include "cuda/cuda_device.h"
#include "support/test_support.h"

#include <algorithm>
#include <cstring>

namespace kvscope::test {

inline constexpr WorkLimits smallLimits{1, 1, 8, 1, 2, 1, 1};

// A machine with one default GPU, and cuBLAS.
inline void resetEmulator() {
    emulator::restart();
    for (const char* name : {"DEVICES", "MEMORY_MB", "ARCHITECTURE", "MULTIPROCESSORS", "DRIVER_VERSION", "INIT_ERROR",
                             "LAUNCH_ONLY", "FAIL_AT_LAUNCH", "GEMM_STATUS"}) {
        qunsetenv((QByteArray("KVSCOPE_EMU_") + name).constData());
    }
    qunsetenv("KVSCOPE_KERNELS");
    qunsetenv("CUDA_FORCE_PTX_JIT");
    qputenv("KVSCOPE_CUBLAS", KVSCOPE_EMULATED_CUBLAS);
}

inline std::string startingError(int ordinal = 0) {
    return errorOf([ordinal] { makeCudaDevice(ordinal); });
}

inline DeviceFailure failureOf(const std::function<void()>& action) {
    try {
        action();
    } catch (const DeviceFailure& failure) {
        return failure;
    }
    return {FaultKind::None, "(no failure)"};
}

template <typename Arguments>
Arguments argumentOf(const emulator::TracedLaunch& launch) {
    Arguments arguments;
    std::memcpy(&arguments, launch.argument.data(), std::min(sizeof(arguments), launch.argument.size()));
    return arguments;
}

// A product of zeros in 128 bytes, as some work for a device.
inline void multiply(Device& device, const Buffer& memory) {
    auto* floats = addressOf<float>(memory);
    device.project({floats, 1, {}, {{{floats, WeightType::F32, 2, 8}}}, floats + 16});
}

}  // namespace kvscope::test
