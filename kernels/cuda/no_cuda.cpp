// Stands in for the CUDA back end in a CPU-only build.
#include "cuda/cuda_device.h"
#include "error.h"

namespace kvscope {

std::unique_ptr<Device> makeCudaDevice(int /*ordinal*/, const std::filesystem::path& /*cublasFolder*/) {
    throw Error("This build of KVScope is CPU-only. To use a GPU, build it with KVSCOPE_CUDA=ON and CUDA Toolkit 13.");
}

std::vector<GpuListing> listGpus() {
    return {};
}

}  // namespace kvscope
