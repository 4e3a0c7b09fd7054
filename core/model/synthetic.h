// Random weights in the shapes of real models, for measuring speed without a download, and a tiny one for trials.
#pragma once

#include "model/model.h"

namespace kvscope {

// "tiny, smollm2-135m, gemma-3-1b, …"
std::string syntheticModelNames();

// The shape as a config.json that Transformers reads too. Throws an Error for an unknown name.
std::string_view syntheticModelConfig(const std::string& name);

// The model has no tokenizer. Throws an Error for an unknown name, or if the weights would not fit in RAM.
Model makeSyntheticModel(const std::string& name, const SyntheticOptions& options = {});

// Writes such a model as a GGUF file with no vocabulary, so that llama.cpp can be timed on the very same weights.
// Throws an Error or Cancelled, and then leaves a file that was already there as it was.
void writeSyntheticGguf(const Model& model, const std::filesystem::path& path, const std::stop_token& stop = {});

}  // namespace kvscope
