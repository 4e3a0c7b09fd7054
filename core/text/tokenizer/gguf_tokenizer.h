// Reads the tokenizer in a GGUF file's metadata.
#pragma once

#include "gguf/gguf_header.h"
#include "text/tokenizer/piece_model.h"

namespace kvscope {

bool hasGgufTokenizer(const GgufHeader& header);

// Throws an Error that names a kind of tokenizer or pre-tokenizer that is not implemented. It builds no tokenizer.
void requireKnownGgufTokenizer(const GgufHeader& header);

TokenizerDefinition readGgufTokenizer(const GgufHeader& header);

}  // namespace kvscope
