// cuBLAS, loaded at run time, for the one product that prompts need.
#pragma once

#include "cuda/context.h"

#include <filesystem>

namespace kvscope::cuda {

// output[row, j] = sum over i of input[row, i] * weights[j, i], from bf16 into fp32.
struct BfloatProduct {
    const void* input = nullptr;    // [rows, columns]
    const void* weights = nullptr;  // [outputs, columns]
    int rows = 0;
    int columns = 0;
    int outputs = 0;
    float* output = nullptr;
    int outputStride = 0;
};

class Cublas {
public:
    virtual ~Cublas() = default;

    // False if cuBLAS declined and the GPU is still sound. The caller must then write the whole output another way.
    [[nodiscard]] virtual bool multiply(const BfloatProduct& product) = 0;
};

struct FoundCublas {
    std::unique_ptr<Cublas> library;  // null if cuBLAS is turned off, is not installed or does not suit this GPU
    std::string advice;               // if it is only not installed: what it would serve, and how to get it
};

// `folder`, if there is one, is searched first. KVSCOPE_CUBLAS replaces the search, and a library that it names and
// that does not work is an Error.
FoundCublas findCublas(Context& context, const std::filesystem::path& folder);

}  // namespace kvscope::cuda
