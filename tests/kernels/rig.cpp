#include "kernels/rig.h"

#include "cpu/cpu_device.h"
#include "cuda/cuda_device.h"

#ifdef KVSCOPE_EMULATED_CUBLAS
#include "control.h"
#endif

#include <fmt/core.h>

#include <array>
#include <cstdlib>

namespace kvscope::test {
namespace {

constexpr WorkLimits limits{.tokens = 160,
                            .sequences = 64,
                            .columns = 2200,
                            .heads = 12,
                            .headDim = maxHeadDim,
                            .vocabulary = 9000,
                            .contextTokens = 512,
                            .adapterRank = 70};

std::unique_ptr<Device> makeDevice(Backend backend, int cpuThreads) {
#ifdef KVSCOPE_EMULATED_CUBLAS
    emulator::restart();
    setenv("KVSCOPE_CUBLAS", backend == Backend::CudaWithCublas ? KVSCOPE_EMULATED_CUBLAS : "off", 1);
#endif
    return backend == Backend::Cpu ? makeCpuDevice(cpuThreads) : makeCudaDevice(0);
}

}  // namespace

#ifdef KVSCOPE_EMULATED_CUBLAS

bool isBuilt(Backend /*backend*/) {
    return true;
}

std::uint64_t Rig::violations() {
    return emulator::statistics().violations;
}

std::uint64_t Rig::gemms() {
    return emulator::statistics().gemms;
}

#else

bool isBuilt(Backend backend) {
    return backend == Backend::Cpu;
}

std::uint64_t Rig::violations() {
    return 0;
}

std::uint64_t Rig::gemms() {
    return 0;
}

#endif

Rig::Rig(Backend backend, int cpuThreads) : OwnedDevice{makeDevice(backend, cpuThreads)}, DeviceRig(*owned) {
    owned->avoidKernels(backend == Backend::CudaFp32 ? FastKernels().set() : FastKernels());
    owned->prepare(limits);
}

std::vector<std::string> Rig::faults(const Step& step) {
    constexpr std::array kinds{"none",
                               "cache_overflow",
                               "cache_not_filled",
                               "stale_page",
                               "position_mismatch",
                               "token_out_of_range",
                               "mask_mismatch",
                               "grammar_dead_end",
                               "non_finite",
                               "out_of_memory",
                               "device_lost",
                               "stale_state",
                               "expert_out_of_range"};
    constexpr std::array operations{"embed",   "recurrence",   "cache_write", "attention", "attention_output",
                                    "experts", "feed_forward", "logits",      "sample"};
    std::vector<std::string> texts;
    for (const FaultRecord& record : get(step.faults, step.sequenceCount)) {
        const FaultSite& site = record.site;
        texts.push_back(site.kind == FaultKind::None
                            ? "none"
                            : fmt::format("{} in {}, layer {}, position {}, index {}, limit {}",
                                          kinds.at(static_cast<int>(site.kind)),
                                          operations.at(static_cast<int>(site.operation)), site.layer, site.position,
                                          site.index, site.limit));
    }
    return texts;
}

}  // namespace kvscope::test
