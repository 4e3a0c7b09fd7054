// GGUF's types of tensors, in KVScope's terms.
#pragma once

#include "gguf/gguf_header.h"
#include "model/spec.h"

namespace kvscope {

// Throws an Error that names the tensor and its type if that cannot be run, or if a row is not whole blocks.
WeightType weightTypeOf(const std::string& name, const GgufTensor& tensor, const std::string& source);

// GGML's number for a type that GGUF has.
std::uint32_t ggmlNumberOf(WeightType type);

// What the file's maker calls its mix of types ("Q4_K_M"), or else the type of most of its weights.
std::string weightTypeNameOf(const GgufHeader& header);

// Whether the tensor is of a part that Ollama keeps in the model's file, and that text never uses: a vision or audio
// tower, or multi-token prediction.
bool isBundledGgufTensor(std::string_view ggufName);

// Tensors that hold RopeSpec's divisors.
inline constexpr const char* ropeDivisorsTensor = "rope_freqs.weight";
inline constexpr const char* shortRopeDivisorsTensor = "rope_factors_short.weight";
inline constexpr const char* longRopeDivisorsTensor = "rope_factors_long.weight";

}  // namespace kvscope
