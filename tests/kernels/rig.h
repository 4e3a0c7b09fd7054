// The self-test's rig and plain loops, on a back end of a test's choice.
#pragma once

#include "selftest/plain_loops.h"

namespace kvscope::test {

using namespace selftest;

// CudaFp32 is a GPU that avoids every fast kernel.
enum class Backend { Cpu, CudaFp32, Cuda, CudaWithCublas };

bool isBuilt(Backend backend);

// A base, so that the device outlives the rig's buffers.
struct OwnedDevice {
    std::unique_ptr<Device> owned;
};

class Rig : OwnedDevice, public DeviceRig {
public:
    explicit Rig(Backend backend, int cpuThreads = 2);

    // The calls and kernels that the emulator has refused, and the GEMMs that it has run.
    static std::uint64_t violations();
    static std::uint64_t gemms();

    // Each sequence's fault in words, such as "non_finite in cache_write, layer 2, position 3, index 40, limit -1".
    std::vector<std::string> faults(const Step& step);
};

}  // namespace kvscope::test
