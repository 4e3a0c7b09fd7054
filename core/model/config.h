// Reads a Hugging Face folder's config.json and generation_config.json.
#pragma once

#include "model/spec.h"
#include "protocol/token_id.h"
#include "support/json.h"

namespace kvscope {

struct GenerationConfig {
    std::vector<TokenId> endTokens;  // from both files
    SamplerSettings sampler;         // greedy if the model asks for that or, as in Transformers, sets nothing
    bool choosesSampling = false;    // the model's files say whether to sample

    std::vector<TokenId> suppressedTokens;   // never sampled
    std::vector<TokenId> suppressedAtStart;  // never sampled as an answer's first token
    int penaltyRangeTokens = 0;              // the repeat penalty counts only this many latest tokens; 0 counts all
    int maxTokens = 0;                     // for an answer that is given no limit of its own; 0 if the model sets none
    std::vector<std::string> stopStrings;  // they end every answer, beside the user's own
    std::string systemPrompt;              // for a conversation that has no system message of its own

    // KVScope never pads, and its tokenizer adds the BOS. These two only help to diagnose another program's token ids.
    std::vector<TokenId> padTokens;
    std::vector<TokenId> beginTokens;
};

struct ModelConfig {
    ModelSpec spec;
    GenerationConfig generation;
};

// These accept the bare Infinity that Python writes into some configs, which is not JSON, as the largest number.
Json parseConfigJson(std::string text, std::string_view source);
Json readConfigJson(const std::filesystem::path& path);

// Throws an Error that names a setting which changes Transformers' answers and cannot be applied.
ModelConfig readModelConfig(const std::filesystem::path& folder);

// Adds the end tokens from the folder's generation_config.json, if it has one.
void addEndTokensOf(const std::filesystem::path& folder, std::vector<TokenId>& tokens);

// Throws an Error that names `source` and the key at fault, or the family and those that work.
ModelSpec parseModelSpec(const Json& json, const std::string& source);

}  // namespace kvscope
