#include "cuda/driver.h"

#include "cuda/gpu_presence.h"
#include "cuda/symbols.h"
#include "platform/system.h"

#include <mutex>

namespace kvscope::cuda {
namespace {

// A driver runs the machine code of every toolkit of its own major version, and has every function that we take from
// such a toolkit's headers. Driver 535 is CUDA 12.2.
constexpr bool isCuda13 = CUDA_VERSION >= 13000;
constexpr int neededVersion = isCuda13 ? 13000 : 12020;
constexpr std::string_view neededDriver =
    isCuda13 ? "This build needs NVIDIA driver 580 or newer (CUDA 13); one made with nvcc 12 needs only 535"
             : "KVScope needs NVIDIA driver 535 or newer (CUDA 12.2)";

// There is no driver, or it finds no GPU.
class NoGpuFound : public Error {
public:
    using Error::Error;
};

struct SharedLoss {
    std::mutex mutex;
    std::optional<Loss> loss;
};

// One for the process, as the driver's own state is.
SharedLoss& sharedLoss() {
    static SharedLoss shared;
    return shared;
}

SharedLibrary openDriver() {
    if (const auto loss = earlierLoss()) {
        throw Error("{} No GPU can be used until KVScope is restarted.", loss->message);
    }
    try {
        return SharedLibrary(KVSCOPE_DRIVER_LIBRARY);
    } catch (const Error& error) {
        throw NoGpuFound("No NVIDIA driver was found ({}). {}.", error.what(), neededDriver);
    }
}

}  // namespace

Driver::Driver() {
    const SharedLibrary library = openDriver();
    const auto load = [&](const char* symbol, auto& function) {
        try {
            loadSymbol(library, symbol, function);
        } catch (const Error& error) {
            throw Error("The {} that was found is unusable: {}. {}.", KVSCOPE_DRIVER_LIBRARY, error.what(),
                        neededDriver);
        }
    };
#define KVSCOPE_LOAD(name) load(KVSCOPE_SYMBOL_OF(name), name);
    // Every driver has these four. The others wait for its version, because an old driver lacks some of them.
    KVSCOPE_LOAD(cuInit)
    KVSCOPE_LOAD(cuDeviceGetCount)
    KVSCOPE_LOAD(cuDriverGetVersion)
    KVSCOPE_LOAD(cuGetErrorName)

    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS) {
        result = cuDeviceGetCount(&deviceCount);
    }
    if (result == CUDA_ERROR_STUB_LIBRARY) {
        throw NoGpuFound("The {} that was found is the CUDA Toolkit's stub, not a driver. {}. Keep the stubs folder "
                         "off the library path.",
                         KVSCOPE_DRIVER_LIBRARY, neededDriver);
    }
    if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && deviceCount == 0)) {
        throw NoGpuFound("An NVIDIA driver was found, but no GPU. KVScope needs a Turing or newer GPU that "
                         "CUDA_VISIBLE_DEVICES does not hide.");
    }
    if (result == CUDA_SUCCESS) {
        result = cuDriverGetVersion(&versionNumber);
    }
    if (result != CUDA_SUCCESS) {
        throw Error("An NVIDIA driver was found, but it did not start ({}). Check that nvidia-smi works; a driver that "
                    "has just been updated needs a reboot.",
                    errorName(result));
    }
    version = fmt::format("{}.{}", versionNumber / 1000, versionNumber % 1000 / 10);
    if (versionNumber < neededVersion) {
        throw Error("The NVIDIA driver that was found supports CUDA {}. {}.", version, neededDriver);
    }
    KVSCOPE_FOR_EACH_DRIVER_FUNCTION(KVSCOPE_LOAD)
#undef KVSCOPE_LOAD
}

std::string Driver::errorName(CUresult result) const {
    const char* name = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS || name == nullptr) {
        return fmt::format("CUDA error {}", static_cast<int>(result));
    }
    return name;
}

void noteLoss(const Loss& loss) {
    SharedLoss& shared = sharedLoss();
    const std::lock_guard lock(shared.mutex);
    if (!shared.loss) {
        shared.loss = loss;
    }
}

std::optional<Loss> earlierLoss() {
    SharedLoss& shared = sharedLoss();
    const std::lock_guard lock(shared.mutex);
    return shared.loss;
}

}  // namespace kvscope::cuda

// The driver is asked first, because WSL and some containers show no PCI device.
bool kvscope::hasNvidiaGpu() {
    try {
        return cuda::Driver().deviceCount > 0;
    } catch (const cuda::NoGpuFound&) {
        return hasNvidiaCard();
    } catch (const Error&) {
        return true;
    }
}
