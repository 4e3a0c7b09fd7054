// Reads a config's RoPE keys, old and new.
#pragma once

#include "model/spec.h"
#include "support/json_section.h"

namespace kvscope {

inline constexpr int maxConfigCount = 1 << 24;  // tokens or positions; fp32 holds a position exactly up to here

// `parameters` is the part of `config` that describes the rotation, and `theta` serves where that gives none. `spec`
// must have its context and layout already.
RopeSpec readRope(const JsonSection& config, const std::optional<JsonSection>& parameters, double theta,
                  const ModelSpec& spec, int headDim);

}  // namespace kvscope
