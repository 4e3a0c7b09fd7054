// GGUF's types and names of tensors, in KVScope's terms.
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

// GGUF's name for what TensorSource calls `name`. Empty if it has none.
std::string ggufNameOf(std::string_view name, const ModelSpec& spec);

// Whether the tensor is part of a vision tower, which text never uses. Ollama keeps the tower in the model's file.
bool isGgufVisionTensor(std::string_view ggufName);

// Throws an Error that names a tensor for which this family has no use, or whose type cannot be run.
void requireKnownTensors(const GgufHeader& header, const ModelSpec& spec);

[[noreturn]] void refuseLeftOverTensor(std::string_view ggufName, const ModelSpec& spec, const std::string& source);

// Tensors that hold RopeSpec's divisors.
inline constexpr const char* ropeDivisorsTensor = "rope_freqs.weight";
inline constexpr const char* shortRopeDivisorsTensor = "rope_factors_short.weight";
inline constexpr const char* longRopeDivisorsTensor = "rope_factors_long.weight";

}  // namespace kvscope
