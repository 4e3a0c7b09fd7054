// The CUDA back end. The driver and cuBLAS are loaded at run time, so the program starts without them.
#pragma once

#include "device.h"

#include <filesystem>
#include <vector>

namespace kvscope {

// Throws an Error that says what was found and what is needed, as one line of whole sentences, if this GPU cannot
// be used (or if the program was built without CUDA). `cublasFolder` is where to look for cuBLAS first.
std::unique_ptr<Device> makeCudaDevice(int ordinal, const std::filesystem::path& cublasFolder = {});

struct GpuListing {
    int ordinal = 0;
    std::string name;
    std::uint64_t totalBytes = 0;
};

// The GPUs that this build can use; none without a driver. It starts none of them, and any thread may call it.
std::vector<GpuListing> listGpus();

}  // namespace kvscope
