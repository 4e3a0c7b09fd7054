// Reads a config's RoPE keys, old and new.
#pragma once

#include "model/spec.h"
#include "support/json_section.h"

namespace kvscope {

inline constexpr int maxConfigCount = 1 << 24;  // tokens or positions; fp32 holds a position exactly up to here

// What a partial_rotary_factor below 1 means in a family. With the type "proportional", it always means that.
enum class PartialRope { Refused, LeadingSlice, Proportional };

// What a family's class in Transformers falls back on.
struct RopeDefaults {
    double theta = 10000;
    PartialRope partial = PartialRope::Refused;
    double rotatedShare = 1;
    const Json* parameters = nullptr;  // for a config that has no section on RoPE
};

// `parameters` is the section of `config` that describes RoPE. `spec` must already have its context length and tensor
// layout.
RopeSpec readRope(const JsonSection& config, const std::optional<JsonSection>& parameters, const RopeDefaults& defaults,
                  const ModelSpec& spec, int headDim);

}  // namespace kvscope
