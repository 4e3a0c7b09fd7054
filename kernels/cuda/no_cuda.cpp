// Stands in for the CUDA back end in a CPU-only build.
#include "cuda/cuda_device.h"
#include "cuda/gpu_presence.h"
#include "error.h"
#include "platform/system.h"

namespace kvscope {

std::unique_ptr<Device> makeCudaDevice(int /*ordinal*/, const std::filesystem::path& /*cublasFolder*/) {
    throw Error("This build of KVScope is CPU-only. To use a GPU, build it with KVSCOPE_CUDA=ON and nvcc 12 or 13.");
}

std::vector<GpuListing> listGpus() {
    return {};
}

bool hasNvidiaGpu() {
    return hasNvidiaCard() || nvidiaDriverVersion().has_value();
}

}  // namespace kvscope
