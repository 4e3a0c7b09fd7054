#include "model/config.h"

#include "error.h"
#include "files.h"
#include "model/rope_config.h"
#include "support/json_nesting.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

namespace kvscope {
namespace {

constexpr const char* generationFileName = "generation_config.json";
constexpr std::size_t maxEndTokens = 1024;
constexpr std::size_t maxModelStopStrings = 64;
constexpr std::size_t maxModelStopBytes = 1024;
constexpr int transformersTopK = 50;

void addEndTokens(const JsonSection& config, std::vector<TokenId>& tokens) {
    const Json* value = config.find("eos_token_id");
    if (value == nullptr) {
        return;
    }
    for (const Json& id : value->is_array() ? *value : Json::array({*value})) {
        if (!id.is_number() || id != std::floor(id.get<double>()) || value->size() > maxEndTokens) {
            config.refuse("eos_token_id", fmt::format("a token id or a list of at most {}", maxEndTokens));
        }
        if (id >= 0 && id < maxConfigCount &&
            std::find(tokens.begin(), tokens.end(), id.get<TokenId>()) == tokens.end()) {
            tokens.push_back(id.get<TokenId>());
        }
    }
}

// No answer depends on these ids, so anything else in their place, such as -1, is ignored.
void addPadAndBeginTokens(const JsonSection& config, GenerationConfig& result) {
    for (const auto& [key, tokens] :
         {std::pair("pad_token_id", &result.padTokens), std::pair("bos_token_id", &result.beginTokens)}) {
        if (const Json* id = config.find(key); id != nullptr && id->is_number_unsigned() && *id < maxConfigCount) {
            tokens->push_back(id->get<TokenId>());
        }
    }
}

// Older versions of Transformers wrote out every key, so only a value that has an effect is refused.
void requireKnownDecoding(const JsonSection& settings, bool samples) {
    const auto refuseIf = [&settings](bool acts, const char* key) {
        if (acts) {
            settings.refuse(key, "a model without that setting, which it cannot apply. Remove the key from the file");
        }
    };
    const auto requireWithin = [&](const char* key, double least, double most) {
        const double value = settings.number(key, least, -1e30, 1e30);
        refuseIf(value < least || value > most, key);
    };
    requireWithin("num_beams", 0, 1);
    requireWithin("min_length", -1, 1);  // min_length counts the prompt
    requireWithin("min_new_tokens", -1, 0);
    requireWithin("no_repeat_ngram_size", -1, 0);
    requireWithin("encoder_no_repeat_ngram_size", -1, 0);
    requireWithin("encoder_repetition_penalty", 1, 1);
    requireWithin("guidance_scale", 1, 1);
    if (samples) {
        requireWithin("typical_p", 1, 1e30);
        requireWithin("epsilon_cutoff", 0, 0);
        requireWithin("eta_cutoff", 0, 0);
        requireWithin("top_h", 1, 1);
    } else {
        requireWithin("penalty_alpha", 0, 0);
    }
    for (const char* key : {"sequence_bias", "force_words_ids", "forced_bos_token_id", "dola_layers",
                            "exponential_decay_length_penalty", "watermarking_config"}) {
        refuseIf(settings.find(key) != nullptr && !settings.find(key)->empty(), key);
    }
    refuseIf(settings.flag("token_healing", false), "token_healing");
}

// Transformers lets an end token through even if it is one of the bad words.
void addBadWords(const JsonSection& settings, GenerationConfig& result) {
    const Json* words = settings.find("bad_words_ids");
    if (words == nullptr) {
        return;
    }
    for (const Json& word : *words) {
        if (!word.is_array() || word.size() != 1 || !word[0].is_number_unsigned() || word[0] > maxConfigCount) {
            settings.refuse("bad_words_ids", "words of one token each. Remove the longer ones from the file");
        }
        if (std::ranges::count(result.endTokens, word[0].get<TokenId>()) == 0) {
            result.suppressedTokens.push_back(word[0].get<TokenId>());
        }
    }
}

std::vector<std::string> readModelStopStrings(const JsonSection& settings) {
    std::vector<std::string> strings;
    if (const Json* value = settings.find("stop_strings")) {
        for (const Json& entry : *value) {  // a lone string is a range of one
            strings.push_back(entry.is_string() ? entry.get<std::string>() : "");
            if (strings.back().empty() || strings.back().size() > maxModelStopBytes ||
                strings.size() > maxModelStopStrings) {
                settings.refuse("stop_strings", fmt::format("at most {} strings of 1 to {} bytes", maxModelStopStrings,
                                                            maxModelStopBytes));
            }
        }
    }
    return strings;
}

// As in Transformers, only do_sample turns sampling on.
void readDecoding(const JsonSection& settings, GenerationConfig& result) {
    const bool samples = settings.flag("do_sample", false);
    requireKnownDecoding(settings, samples);
    const auto temperature = static_cast<float>(settings.number("temperature", 1, 0, 1e30));
    const int topK = settings.whole("top_k", samples ? transformersTopK : 0, -1, std::numeric_limits<int>::max());
    result.choosesSampling = settings.find("do_sample") != nullptr || temperature == 0;
    result.sampler = {.repeatPenalty = static_cast<float>(settings.positive("repetition_penalty", 1)),
                      .temperature = samples ? temperature : 0,
                      .topK = std::max(0, topK),
                      .topP = static_cast<float>(settings.number("top_p", 1, 0, 1)),
                      .minP = static_cast<float>(settings.number("min_p", 0, 0, 1))};
    result.suppressedTokens = settings.wholes("suppress_tokens", -1, maxConfigCount);
    result.suppressedAtStart = settings.wholes("begin_suppress_tokens", -1, maxConfigCount);
    addBadWords(settings, result);
    result.stopStrings = readModelStopStrings(settings);
}

// `model` is the folder's config.json, which has the settings if there is no generation_config.json.
GenerationConfig readGenerationConfig(const std::filesystem::path& folder, const JsonSection& model, int vocabulary) {
    GenerationConfig result;
    addEndTokens(model, result.endTokens);
    addPadAndBeginTokens(model, result);
    if (const auto text = model.section("text_config")) {
        addEndTokens(*text, result.endTokens);
        addPadAndBeginTokens(*text, result);
    }
    if (const auto path = folder / generationFileName; isPresent(path)) {
        const Json content = readOptionalJsonObject(path);
        const JsonSection settings(content, toUtf8(path));
        addEndTokens(settings, result.endTokens);
        addPadAndBeginTokens(settings, result);
        readDecoding(settings, result);
    } else {
        readDecoding(model, result);
        // Older versions of Transformers wrote "do_sample": false here unasked.
        result.choosesSampling = model.flag("do_sample", false);
    }
    for (std::vector<TokenId>* tokens : {&result.suppressedTokens, &result.suppressedAtStart}) {
        std::erase_if(*tokens, [vocabulary](TokenId id) { return id < 0 || id >= vocabulary; });
    }
    return result;
}

}  // namespace

Json parseConfigJson(std::string text, std::string_view source) {
    constexpr std::string_view infinity = "Infinity";
    JsonNesting nesting;
    for (std::size_t index = 0; index < text.size(); ++index) {
        if (nesting.pass(text[index]) && std::string_view(text).substr(index).starts_with(infinity)) {
            text.replace(index, infinity.size(), "1.79e308");  // of the same length, so that errors keep their columns
        }
    }
    return parseJson(text, source);
}

Json readConfigJson(const std::filesystem::path& path) {
    return parseConfigJson(readTextFile(regularFile(path), maxJsonFileBytes), toUtf8(path));
}

ModelConfig readModelConfig(const std::filesystem::path& folder) {
    const auto modelPath = folder / "config.json";
    if (!isPresent(modelPath)) {
        throw Error("{} has no config.json. Choose a Hugging Face model folder: it holds config.json and "
                    ".safetensors files.",
                    toUtf8(folder));
    }
    const Json model = readConfigJson(modelPath);
    ModelConfig config{.spec = parseModelSpec(model, toUtf8(modelPath))};
    config.generation = readGenerationConfig(folder, JsonSection(model, toUtf8(modelPath)), config.spec.vocabulary);
    return config;
}

void addEndTokensOf(const std::filesystem::path& folder, std::vector<TokenId>& tokens) {
    const auto path = folder / generationFileName;
    const Json generation = readOptionalJsonObject(path);
    addEndTokens(JsonSection(generation, toUtf8(path)), tokens);
}

}  // namespace kvscope
