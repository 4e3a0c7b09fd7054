// Reads a config's RoPE keys, old and new.
#pragma once

#include "model/spec.h"
#include "support/json_section.h"

namespace kvscope {

inline constexpr int maxConfigCount = 1 << 24;  // tokens or positions; fp32 holds a position exactly up to here

// `parameters` is the section of `config` that describes RoPE, and `theta` is the default if that section gives none.
// `spec` must already have its context length and tensor layout.
RopeSpec readRope(const JsonSection& config, const std::optional<JsonSection>& parameters, double theta,
                  const ModelSpec& spec, int headDim);

}  // namespace kvscope
