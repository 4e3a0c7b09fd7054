// What the tests of whole CUDA devices share.
#pragma once

#include "control.h"
#include "cuda/cuda_device.h"
#include "selftest/device_rig.h"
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

// One projection of some random experts.
struct RandomExperts {
    RandomExperts(selftest::DeviceRig& rig, int experts, int rows, int columns, WeightType type) {
        std::vector<const void*> matrices;
        while (std::ssize(each) < experts) {
            matrices.push_back(each.emplace_back(rig.linear(rows, columns, type, false)).onDevice.weight.data);
        }
        onDevice = {{nullptr, type, rows, columns}, rig.put(matrices)};
    }

    std::vector<selftest::TestLinear> each;
    ExpertLinears onDevice;
};

// Limits for up to 160 tokens of one sequence, with two routes each.
inline constexpr WorkLimits expertLimits{.tokens = 160,
                                         .sequences = 1,
                                         .columns = 8,
                                         .heads = 1,
                                         .headDim = 2,
                                         .vocabulary = 1,
                                         .contextTokens = 1,
                                         .experts = maxExperts,
                                         .routesPerToken = 2,
                                         .expertWidth = 256,
                                         .expertColumns = 1280};

// A product of zeros in 128 bytes, as some work for a device.
inline void multiply(Device& device, const Buffer& memory) {
    auto* floats = addressOf<float>(memory);
    device.project({floats, 1, {}, {{{floats, WeightType::F32, 2, 8}}}, floats + 16});
}

}  // namespace kvscope::test
