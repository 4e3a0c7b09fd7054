// GGUF's architectures: which family each stands for, how its keys translate, and what its converter did to it.
#pragma once

#include "gguf/gguf_header.h"

namespace kvscope {

class GgufTranslator;

struct GgufArchitecture {
    enum class Rope {
        Halves,        // as in Transformers
        Interleaved,   // the converter made neighbours of the query and key rows that turn together
        Proportional,  // as Halves, but rope_freqs is required, and is for the full layers alone
    };

    std::string_view name;
    const char* modelType;
    void (*translate)(GgufTranslator&);
    Rope rope = Rope::Halves;
};

// Throws an Error that names the file's architecture and those that work.
const GgufArchitecture& ggufArchitectureOf(const GgufHeader& header);

}  // namespace kvscope
