// The compiled kernels that KVSCOPE_KERNELS names, which are loaded in place of the embedded ones.
#pragma once

#include <optional>
#include <string>

namespace kvscope::cuda {

struct KernelFile {
    std::string path;
    std::string image;   // a whole fatbin or cubin
    std::string digest;  // the first 12 digits of its SHA-256
};

// Empty if the variable is unset. Throws an Error if the file cannot be read, or is no whole fatbin or cubin.
std::optional<KernelFile> readKernelFile();

}  // namespace kvscope::cuda
