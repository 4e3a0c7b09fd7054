#include "text/tokenizer/tokenizer_json.h"

#include "files.h"
#include "plain_text.h"
#include "support/json.h"
#include "text/tokenizer/bpe_pipeline.h"
#include "text/tokenizer/bpe_tables.h"
#include "text/tokenizer/tokenizer_settings.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

#include <array>
#include <unordered_map>

// Errors in this namespace give the cause alone; readTokenizerJson adds the file and the remedy.
namespace kvscope {
namespace {

constexpr std::size_t maxSteps = 64;
constexpr std::size_t maxPrefixBytes = 64;  // the prefix is put before every added token and every part of a text

bool isSet(const Json& object, const char* key) {
    return object.contains(key) && !object[key].is_null();
}

template <typename Value>
Value valueOr(const Json& object, const char* key, const Value& fallback) {
    return isSet(object, key) ? object[key].get<Value>() : fallback;
}

std::string textAt(const Json& object, const char* key) {
    return object.at(key).get<std::string>();
}

std::string characterAt(const Json& object, const char* key) {
    std::string text = textAt(object, key);
    if (nextCharacter(text, 0) != text.size()) {
        throw Error("\"{}\" must be one character", key);
    }
    return text;
}

void flattenSequence(const Json& step, const char* listKey, std::vector<const Json*>& steps) {
    if (textAt(step, "type") != "Sequence") {
        steps.push_back(&step);
        return;
    }
    for (const Json& inner : step.at(listKey)) {
        flattenSequence(inner, listKey, steps);
    }
}

// The steps of one stage, which is null, a step, or a Sequence with its steps under `listKey`.
std::vector<const Json*> stepsOf(const Json& file, const char* stage, const char* listKey) {
    std::vector<const Json*> steps;
    if (isSet(file, stage)) {
        flattenSequence(file[stage], listKey, steps);
    }
    if (steps.size() > maxSteps) {
        throw UnsupportedTokenizer("a {} of more than {} steps", stage, maxSteps);
    }
    return steps;
}

Pattern readPattern(const Json& step) {
    const Json& pattern = step.at("pattern");
    if (pattern.contains("String")) {
        return Pattern::literal(textAt(pattern, "String"));
    }
    try {
        return Pattern::regex(textAt(pattern, "Regex"));
    } catch (const Error& error) {
        throw UnsupportedTokenizer("{}", error.what());
    }
}

Normalizer::Step readNormalizerStep(const Json& step) {
    const std::string type = textAt(step, "type");
    if (type == "Prepend") {
        if (textAt(step, "prepend").size() > maxPrefixBytes) {
            throw UnsupportedTokenizer("a Prepend of more than {} bytes", maxPrefixBytes);
        }
        return Normalizer::Prepend{textAt(step, "prepend")};
    }
    if (type == "Replace") {
        return Normalizer::Replace{readPattern(step), textAt(step, "content")};
    }
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
        return Normalizer::UnicodeForm{.composed = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
    }
    if (type == "Lowercase") {
        return Normalizer::Lowercase{};
    }
    if (type == "Strip") {
        return Normalizer::Strip{valueOr(step, "strip_left", true), valueOr(step, "strip_right", true)};
    }
    throw UnsupportedTokenizer("the normalizer \"{:.100}\"", type);
}

Normalizer readNormalizer(const Json& file) {
    Normalizer normalizer;
    for (const Json* step : stepsOf(file, "normalizer", "normalizers")) {
        normalizer.steps.push_back(readNormalizerStep(*step));
    }
    return normalizer;
}

SplitBehavior readBehavior(const Json& step) {
    constexpr std::array<std::string_view, 5> names{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                                    "Contiguous"};
    const auto name = valueOr<std::string>(step, "behavior", "Isolated");
    if (const auto behavior = enumNamed<SplitBehavior>(names, name)) {
        return *behavior;
    }
    throw UnsupportedTokenizer("the split behavior \"{:.100}\"", name);
}

// "always", "first" or "never". Older files have `add_prefix_space` instead.
std::string readPrependScheme(const Json& metaspace) {
    auto scheme = valueOr<std::string>(metaspace, "prepend_scheme", "always");
    if (scheme != "always" && scheme != "first" && scheme != "never") {
        throw UnsupportedTokenizer("the prepend scheme \"{:.100}\"", scheme);
    }
    return valueOr(metaspace, "add_prefix_space", true) ? scheme : "never";
}

PreTokenizer::Split readSplit(const Json& step) {
    using enum SplitBehavior;
    const std::string type = textAt(step, "type");
    if (type == "Split") {
        return {readPattern(step), readBehavior(step), valueOr(step, "invert", false)};
    }
    if (type == "Digits") {
        return {Pattern::regex(R"(\p{N})"), valueOr(step, "individual_digits", false) ? Isolated : Contiguous};
    }
    if (type == "Punctuation") {
        return {Pattern::regex(R"([\p{P}$+<=>^`|~])"), readBehavior(step)};
    }
    if (type == "Whitespace") {
        return {Pattern::regex(R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)"), Removed, true};
    }
    if (type == "WhitespaceSplit") {
        return {Pattern::regex(R"(\s+)"), Removed};
    }
    if (type == "CharDelimiterSplit") {
        return {Pattern::literal(characterAt(step, "delimiter")), Removed};
    }
    throw UnsupportedTokenizer("the pre-tokenizer \"{:.100}\"", type);
}

void addByteLevel(const Json& step, std::vector<PreTokenizer::Step>& steps) {
    // Each ByteLevel step may double the length of the text.
    if (std::ranges::any_of(steps,
                            [](auto& done) { return std::holds_alternative<PreTokenizer::ToByteLevel>(done); })) {
        throw UnsupportedTokenizer("more than one ByteLevel pre-tokenizer");
    }
    if (valueOr(step, "add_prefix_space", true)) {
        steps.emplace_back(PreTokenizer::EnsurePrefix{" "});
    }
    if (valueOr(step, "use_regex", true)) {
        steps.emplace_back(PreTokenizer::Split{Pattern::regex(byteLevelWords)});
    }
    steps.emplace_back(PreTokenizer::ToByteLevel{});
}

void addMetaspace(const Json& step, std::vector<PreTokenizer::Step>& steps) {
    // With a split between them, each Metaspace step may double the number of words.
    if (std::ranges::any_of(steps,
                            [](auto& done) { return std::holds_alternative<PreTokenizer::ReplaceSpaces>(done); })) {
        throw UnsupportedTokenizer("more than one Metaspace pre-tokenizer");
    }
    const std::string symbol = characterAt(step, "replacement");
    steps.emplace_back(PreTokenizer::ReplaceSpaces{symbol});
    if (const std::string scheme = readPrependScheme(step); scheme != "never") {
        steps.emplace_back(PreTokenizer::EnsurePrefix{symbol, scheme == "first"});
    }
    if (valueOr(step, "split", true)) {
        steps.emplace_back(PreTokenizer::Split{Pattern::literal(symbol), SplitBehavior::MergedWithNext});
    }
}

PreTokenizer readPreTokenizer(const Json& file) {
    PreTokenizer preTokenizer;
    for (const Json* step : stepsOf(file, "pre_tokenizer", "pretokenizers")) {
        const std::string type = textAt(*step, "type");
        if (type == "ByteLevel") {
            addByteLevel(*step, preTokenizer.steps);
        } else if (type == "Metaspace") {
            addMetaspace(*step, preTokenizer.steps);
        } else {
            preTokenizer.steps.emplace_back(readSplit(*step));
        }
    }
    return preTokenizer;
}

Detokenizer::Step readDecoderStep(const Json& step) {
    const std::string type = textAt(step, "type");
    if (type == "Replace") {
        return Detokenizer::Replace{readPattern(step), textAt(step, "content")};
    }
    if (type == "Strip") {
        return Detokenizer::Strip{characterAt(step, "content"), valueOr<std::size_t>(step, "start", 0),
                                  valueOr<std::size_t>(step, "stop", 0)};
    }
    if (type == "Metaspace") {
        return Detokenizer::Metaspace{Pattern::literal(characterAt(step, "replacement")),
                                      readPrependScheme(step) != "never"};
    }
    if (type == "Fuse") {
        return Detokenizer::Fuse{};
    }
    if (type == "ByteFallback") {
        return Detokenizer::ByteFallback{};
    }
    if (type == "ByteLevel") {
        return Detokenizer::ByteLevel{};
    }
    throw UnsupportedTokenizer("the decoder \"{:.100}\"", type);
}

Detokenizer readDecoder(const Json& file) {
    Detokenizer detokenizer;
    for (const Json* step : stepsOf(file, "decoder", "decoders")) {
        detokenizer.steps.push_back(readDecoderStep(*step));
    }
    if (!isSet(file, "decoder")) {
        detokenizer.steps.emplace_back(Detokenizer::Fuse{" "});
    }
    return detokenizer;
}

// The token that the post-processor puts before a text.
std::optional<TokenId> readBeginToken(const Json& file) {
    std::optional<TokenId> token;
    for (const Json* step : stepsOf(file, "post_processor", "processors")) {
        const std::string type = textAt(*step, "type");
        if (type == "TemplateProcessing") {
            const Json& first = step->at("single").at(0);
            if (first.contains("SpecialToken")) {
                const std::string name = textAt(first["SpecialToken"], "id");
                token = step->at("special_tokens").at(name).at("ids").at(0).get<TokenId>();
            }
        } else if (type == "RobertaProcessing" || type == "BertProcessing") {
            token = step->at("cls").at(1).get<TokenId>();
        } else if (type != "ByteLevel") {
            throw UnsupportedTokenizer("the post-processor \"{:.100}\"", type);
        }
    }
    return token;
}

void requirePlainBpe(const Json& model) {
    // The oldest files leave the type out.
    const char* evidentType = model.contains("merges") ? "BPE" : model.at("vocab").is_array() ? "Unigram" : "WordPiece";
    if (const auto type = valueOr<std::string>(model, "type", evidentType); type != "BPE") {
        throw UnsupportedTokenizer("a \"{:.100}\" model", type);
    }
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
        if (!valueOr<std::string>(model, key, "").empty()) {
            throw UnsupportedTokenizer("BPE with \"{}\"", key);
        }
    }
    if (valueOr(model, "dropout", 0.0) != 0.0) {
        throw UnsupportedTokenizer("BPE with \"dropout\"");
    }
    if (!model.at("vocab").is_object() || !model.at("merges").is_array()) {
        throw Error(R"("vocab" must be an object and "merges" a list)");
    }
}

Bpe readBpe(const Json& model, BpeTables tables) {
    if (tables.ids.empty()) {
        throw Error("its vocabulary is empty");
    }
    Vocabulary vocabulary(std::move(tables.spellings), std::move(tables.ids));
    const BpeOptions options{.unknown =
                                 isSet(model, "unk_token") ? vocabulary.find(textAt(model, "unk_token")) : std::nullopt,
                             .fuseUnknown = valueOr(model, "fuse_unk", false),
                             .byteFallback = valueOr(model, "byte_fallback", false),
                             .ignoreMerges = valueOr(model, "ignore_merges", false)};
    return {std::move(vocabulary), tables.merges, options};
}

// As in the tokenizers library, the listed ids are ignored: a token gets its vocabulary id, or else the next free one.
std::vector<AddedToken> readAddedTokens(const Json& file, const Vocabulary& vocabulary) {
    std::vector<AddedToken> tokens;
    if (!isSet(file, "added_tokens")) {
        return tokens;
    }
    std::unordered_map<std::string, std::size_t> indexByContent;
    TokenId nextId = vocabulary.count();
    std::size_t totalBytes = 0;
    for (const Json& entry : file["added_tokens"]) {
        AddedToken token = readAddedToken(entry);
        totalBytes += token.content.size();
        if (totalBytes > maxAddedTokenBytes) {
            throw UnsupportedTokenizer("more than {} MiB of added tokens", maxAddedTokenBytes >> 20);
        }
        if (token.content.empty()) {
            continue;
        }
        const auto [known, isNew] = indexByContent.try_emplace(token.content, tokens.size());
        if (isNew) {
            const auto id = vocabulary.find(token.content);
            token.id = id ? *id : nextId++;
            tokens.push_back(std::move(token));
        } else {
            token.id = tokens[known->second].id;
            tokens[known->second] = std::move(token);
        }
    }
    return tokens;
}

TokenizerDefinition readDefinition(const Json& file, BpeTables tables) {
    requirePlainBpe(file.at("model"));
    TokenizerDefinition definition;
    definition.model = std::make_unique<BpePipeline>(readNormalizer(file), readPreTokenizer(file),
                                                     readBpe(file["model"], std::move(tables)), readDecoder(file));
    definition.addedTokens = readAddedTokens(file, definition.model->vocabulary());
    definition.beginToken = readBeginToken(file);
    return definition;
}

}  // namespace

TokenizerDefinition readTokenizerJson(const std::filesystem::path& path) {
    const std::string name = toUtf8(path);
    BpeTables tables = extractBpeTables(readTextFile(regularFile(path), maxJsonFileBytes), name);
    const Json file = parseJson(tables.otherJson, name);
    try {
        return readDefinition(file, std::move(tables));
    } catch (const UnsupportedTokenizer& error) {
        throw UnsupportedTokenizer("{} uses {}, which KVScope does not support. If the model has a sentencepiece "
                                   "tokenizer.model, put it in the same folder.",
                                   name, error.what());
    } catch (const Error& error) {
        throw Error("{} is malformed: {}. Download it again.", name, error.what());
    } catch (const Json::exception& error) {
        throw Error("{} is malformed: {}. Download it again.", name, describeJsonError(error));
    }
}

}  // namespace kvscope
