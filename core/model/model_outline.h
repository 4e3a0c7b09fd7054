// A model's outline: its spec and the sizes of its weights, which the assembler counts without any of their values.
// An outline can be measured, but it cannot be run, and its fingerprint means nothing. Each function throws an Error
// for a family, a setting or a type that KVScope does not run.
#pragma once

#include "gguf/gguf_header.h"
#include "model/weights.h"
#include "support/json.h"

#include <filesystem>
#include <stop_token>

namespace kvscope {

struct ModelOutline {
    std::string name;  // left to the caller
    ModelSpec spec;
    WeightFacts weights;
    std::uint64_t copiedBytes = 0;  // of the weights that loading rearranges in RAM
    bool isFromConfig = false;
    std::vector<std::string> notes;  // what had to be assumed, in whole sentences
};

// The types are those that the config's dtype and quantisation imply.
ModelOutline outlineFromConfig(const Json& config, const std::string& source);

// The types are those in the headers of the folder's safetensors files.
ModelOutline outlineFromSafetensors(const std::filesystem::path& folder, const std::stop_token& stop = {});

// `parts` starts with the first part's header. If later parts are left out, each of their tensors is taken to have the
// type of its like in an earlier layer.
ModelOutline outlineFromGguf(std::span<const GgufHeader> parts);

}  // namespace kvscope
