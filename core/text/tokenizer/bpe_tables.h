// Lifts the vocabulary and the merges out of the text of a tokenizer.json.
#pragma once

#include "text/tokenizer/vocabulary.h"

namespace kvscope {

// The two tables are nearly all of a file of up to tens of megabytes, and as a JSON tree they would take longer to
// build than all the rest of start-up.
struct BpeTables {
    StringList spellings;
    std::vector<TokenId> ids;
    StringList merges;      // the left and the right half of each in turn
    std::string otherJson;  // the file with both tables emptied, and its lines where they were
};

// `json` must be valid UTF-8. Throws an Error that names `source` and the line.
BpeTables extractBpeTables(std::string_view json, std::string_view source);

// The same for a vocab.json, which is the vocabulary alone.
BpeTables extractVocabulary(std::string_view json, std::string_view source);

}  // namespace kvscope
