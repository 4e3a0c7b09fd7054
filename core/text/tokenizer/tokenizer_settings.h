// What tokenizer_config.json, special_tokens_map.json and added_tokens.json say.
#pragma once

#include "support/json.h"
#include "text/tokenizer/added_tokens.h"

#include <filesystem>
#include <set>

namespace kvscope {

struct TokenizerSettings {
    std::string className;   // in Transformers
    std::string beginToken;  // empty when none is named
    std::string endToken;
    std::string padToken;
    std::set<std::string> specialTokens;   // all that the files name or mark as special
    std::vector<std::string> namedTokens;  // those that they name, in the order in which Transformers adds them
    std::vector<AddedToken> addedTokens;
    std::optional<bool> addBeginToken;
    std::optional<bool> addPrefixSpace;
    bool legacy = true;  // the prefix space also follows every special token
};

// Any of the files may be missing.
TokenizerSettings readTokenizerSettings(const std::filesystem::path& modelFolder);

// The object that describes an added token, here and in tokenizer.json; without its id. Throws the JSON library's
// exceptions, which `describeJsonError` turns into the cause for an Error's message.
AddedToken readAddedToken(const Json& entry);
std::string describeJsonError(const std::exception& error);

}  // namespace kvscope
