#include "text/tokenizer/vocab_and_merges.h"

#include "error.h"
#include "files.h"
#include "support/json_section.h"
#include "text/tokenizer/bpe_pipeline.h"
#include "text/tokenizer/bpe_tables.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

constexpr std::string_view vocabFileName = "vocab.json";
constexpr std::string_view mergesFileName = "merges.txt";
constexpr const char* usualEndOfText = "<|endoftext|>";  // every class's default special token

enum class TokenizerClass { Gpt2, Qwen2 };

// As in Transformers, config.json decides if the tokenizer's own settings do not.
TokenizerClass tokenizerClassOf(const std::filesystem::path& folder, const TokenizerSettings& settings) {
    std::string name = settings.className;
    if (name.empty()) {
        const Json content = readOptionalJsonObject(folder / "config.json");
        const JsonSection config(content, toUtf8(folder / "config.json"));
        const std::string family = config.text("model_type");
        name = config.text("tokenizer_class", family == "gpt2"             ? "GPT2Tokenizer"
                                              : family.starts_with("qwen") ? "Qwen2Tokenizer"
                                                                           : "");
    }
    for (const auto& [known, result] : {std::pair{"GPT2Tokenizer", TokenizerClass::Gpt2},
                                        {"CodeGenTokenizer", TokenizerClass::Gpt2},
                                        {"Qwen2Tokenizer", TokenizerClass::Qwen2}}) {
        if (name == known || name == std::string(known) + "Fast") {
            return result;
        }
    }
    throw Error("{}: tokenizer_class is {}, but KVScope needs GPT2Tokenizer, CodeGenTokenizer or Qwen2Tokenizer to "
                "know how vocab.json and merges.txt split a text. Put the model's tokenizer.json beside them.",
                toUtf8(folder / "tokenizer_config.json"), name.empty() ? "missing" : fmt::format("\"{:.100}\"", name));
}

std::string readTableFile(const std::filesystem::path& path) {
    return readTextFile(regularFile(path), maxJsonFileBytes);
}

// Takes the next word of a merge line (a byte-level token has no white space). It is empty at the end of the line.
std::string_view takeMergeHalf(std::string_view& line) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    const std::string_view half = line.substr(0, line.find_first_of(" \t"));
    line.remove_prefix(half.size());
    return half;
}

StringList readMergesFile(const std::filesystem::path& path) {
    const std::string text = readTableFile(path);
    StringList halves;
    std::string_view rest = text;
    for (int number = 1; !rest.empty(); ++number) {
        std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
        rest.remove_prefix(line.size());
        rest.remove_prefix(rest.starts_with("\r\n") ? 2 : rest.empty() ? 0 : 1);
        const std::string_view left = takeMergeHalf(line);
        const std::string_view right = takeMergeHalf(line);
        if (left.empty() || left.starts_with("#version")) {
            continue;
        }
        if (right.empty() || !takeMergeHalf(line).empty()) {
            throw Error("{} is malformed: line {} should have two tokens with a space between them. Download it again.",
                        toUtf8(path), number);
        }
        halves.add(left);
        halves.add(right);
    }
    if (halves.size() == 0 && !text.starts_with("#version")) {  // a bytes-only tokenizer has just the version line
        throw Error("{} holds no merges. Download it again.", toUtf8(path));
    }
    return halves;
}

Bpe readTableFiles(const std::filesystem::path& folder) {
    BpeTables tables = extractVocabulary(readTableFile(folder / vocabFileName), toUtf8(folder / vocabFileName));
    const StringList merges = readMergesFile(folder / mergesFileName);
    try {
        return {Vocabulary(std::move(tables.spellings), std::move(tables.ids)), merges, BpeOptions{}};
    } catch (const Error& error) {
        throw Error("{} does not fit the {} beside it: {}. Download both again.", toUtf8(folder / mergesFileName),
                    vocabFileName, error.what());
    }
}

std::unique_ptr<PieceModel> makeClassPipeline(TokenizerClass tokenizerClass, bool addsPrefixSpace, Bpe bpe) {
    Normalizer normalizer;
    PreTokenizer preTokenizer;
    if (tokenizerClass == TokenizerClass::Qwen2) {
        normalizer.steps.emplace_back(Normalizer::UnicodeForm{.composed = true});
        preTokenizer.steps.emplace_back(PreTokenizer::Split{Pattern::regex(qwen2Words)});
    }
    if (addsPrefixSpace) {
        preTokenizer.steps.emplace_back(PreTokenizer::EnsurePrefix{" "});
    }
    if (tokenizerClass == TokenizerClass::Gpt2) {
        preTokenizer.steps.emplace_back(PreTokenizer::Split{Pattern::regex(byteLevelWords)});
    }
    preTokenizer.steps.emplace_back(PreTokenizer::ToByteLevel{});
    return std::make_unique<BpePipeline>(std::move(normalizer), std::move(preTokenizer), std::move(bpe),
                                         Detokenizer{{Detokenizer::ByteLevel{}}});
}

}  // namespace

bool hasVocabAndMerges(const std::filesystem::path& folder) {
    return isPresent(folder / vocabFileName) && isPresent(folder / mergesFileName);
}

TokenizerDefinition readVocabAndMerges(const std::filesystem::path& folder, const TokenizerSettings& settings) {
    const TokenizerClass tokenizerClass = tokenizerClassOf(folder, settings);
    TokenizerDefinition definition;
    definition.model =
        makeClassPipeline(tokenizerClass, settings.addPrefixSpace.value_or(false), readTableFiles(folder));
    const Vocabulary& vocabulary = definition.model->vocabulary();

    // The vocabulary's special tokens are matched in any text. Those that the settings list keep their own flags.
    std::set<std::string> special = settings.specialTokens;
    special.insert(usualEndOfText);
    for (const AddedToken& listed : settings.addedTokens) {
        special.erase(listed.content);
    }
    for (const std::string& name : special) {
        if (const auto id = vocabulary.find(name); id && definition.model->bytesOf(name).size() > 1) {
            definition.addedTokens.push_back({.id = *id, .content = name, .special = true});
        }
    }
    if (const auto id = vocabulary.find(usualEndOfText)) {
        definition.endTokens = {*id};
        definition.beginToken = settings.addBeginToken.value_or(false) ? id : std::nullopt;
    }
    return definition;
}

}  // namespace kvscope
