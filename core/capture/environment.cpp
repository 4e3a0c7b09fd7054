#include "capture/environment.h"

#include "cpu/rows.h"
#include "cuda/cuda_device.h"
#include "error.h"
#include "platform/system.h"
#include "units.h"

namespace kvscope {

Environment currentEnvironment() {
    return {.version = KVSCOPE_VERSION,
            .build = KVSCOPE_BUILD,
            .system = operatingSystemName(),
            .processor = processorName(),
            .simdTarget = simdTargetName(),
            .nvidiaDriver = nvidiaDriverVersion().value_or("")};
}

std::string describe(const Environment& environment) {
    return fmt::format("KVScope: {} (build {})\nSystem: {}\nProcessor: {} ({})\nNVIDIA driver: {}\n",
                       environment.version, environment.build, environment.system, environment.processor,
                       environment.simdTarget,
                       environment.nvidiaDriver.empty() ? "none found" : environment.nvidiaDriver);
}

std::string describeThisMachine() {
    std::string text = describe(currentEnvironment());
    text += fmt::format("Cores: {}\nAvailable RAM: {}\n", usableCoreCount(), formatBytes(availableMemoryBytes()));
    for (int ordinal = 0;; ++ordinal) {
        try {
            const auto gpu = makeCudaDevice(ordinal);
            const DeviceDescription& description = gpu->description();
            text += fmt::format("GPU {}: {} ({}), {} free\n", description.id, description.name, description.detail,
                                formatBytes(gpu->freeBytes()));
        } catch (const std::runtime_error& error) {
            return ordinal > 0 ? text : fmt::format("{}GPU: {}\n", text, error.what());
        }
    }
}

}  // namespace kvscope
