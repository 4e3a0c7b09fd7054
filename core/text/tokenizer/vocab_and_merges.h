// Reads a byte-level BPE tokenizer that was saved as vocab.json and merges.txt.
#pragma once

#include "text/tokenizer/piece_model.h"
#include "text/tokenizer/tokenizer_settings.h"

namespace kvscope {

bool hasVocabAndMerges(const std::filesystem::path& folder);

// The two files do not say how a text is split into words, so that follows from the tokenizer's class in Transformers.
// Throws an Error that names an unknown class.
TokenizerDefinition readVocabAndMerges(const std::filesystem::path& folder, const TokenizerSettings& settings);

}  // namespace kvscope
