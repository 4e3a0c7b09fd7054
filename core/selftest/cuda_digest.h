// Tells one build of the CUDA back end from another. The build generates the definition.
#pragma once

namespace kvscope {

// A digest of the compiled library: its host code, and its kernels for each architecture.
extern const char* const cudaDigest;

}  // namespace kvscope
