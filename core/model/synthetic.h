// Random weights in the shapes of real models, for measuring speed without a download, and a tiny one for trials.
#pragma once

#include "model/model.h"

namespace kvscope {

// The types of a model's matrices, as llama.cpp's quantiser chooses them for a file of that name.
enum class WeightMix { BF16, Q8_0, Q4_K_M };  // NOLINT(readability-identifier-naming): spelled as people know them

struct SyntheticOptions {
    WeightMix mix = WeightMix::BF16;

    // Matrices of the same type and shape are then the same bytes, so a large model is made in a moment. That suits
    // a GPU, which copies each one. The CPU would find them in its caches, and seem faster than it is.
    bool sharesMatrices = false;
};

// "tiny, smollm2-135m, gemma-3-1b, …"
std::string syntheticModelNames();

// The shape as a config.json that Transformers reads too. Throws an Error for an unknown name.
std::string_view syntheticModelConfig(const std::string& name);

// It has no tokenizer. Throws an Error for an unknown name, or if the weights would not fit in RAM.
Model makeSyntheticModel(const std::string& name, const SyntheticOptions& options = {});

}  // namespace kvscope
