// Writes a synthetic model as a GGUF file, so that llama.cpp can be timed on the very same weights.
#pragma once

#include "model/model.h"

namespace kvscope {

// `model` comes from makeSyntheticModel. The file has no vocabulary. Throws an Error or Cancelled, and then leaves a
// file that was already there as it was.
void writeSyntheticGguf(const Model& model, const std::filesystem::path& path, const std::stop_token& stop = {});

}  // namespace kvscope
