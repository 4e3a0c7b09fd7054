#include "text/tokenizer/gguf_splitting.h"

#include "gguf/gguf_tokens.h"
#include "text/tokenizer/pre_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvscope {
namespace {

// Each model's own expressions, as its tokenizer.json or llama.cpp has them.
constexpr std::string_view llama3Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view tekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view gpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view deepSeekIdeographs = R"([\u0800-\u9FA5\uAC00-\uD7FF]+)";
// Its own is a long list of ranges, which holds the cased letters but for these.
constexpr std::string_view deepSeekCasedLetters =
    R"(\s?(?:(?![\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C88\u2D00-\u2D2D\uA790-\uAB68)"
    R"(\x{10570}-\x{105BC}\x{16E40}-\x{1DFFF}])[\p{Lu}\p{Ll}\p{Lt}])++)";
constexpr std::string_view deepSeekPunctuation = R"(\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+)";
constexpr std::string_view deepSeek3Words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen35Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                         R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view seedCoderWords = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                            R"(| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view miniCpm5Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+)"
                                           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view wordsWithoutContractions =
    R"([^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view joinedWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}\u200C\u200D]+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view bloomWords = R"( ?[^()\s|.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C]+)";

const std::vector<GgufSplitting>& splittings() {
    static const std::vector<GgufSplitting> all = {
        {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano"},
         .expressions = {llama3Words},
         .ignoreMerges = true,
         .addsBegin = true},
        // SmolLM3's files say smaug-bpe. Its tokenizer.json takes whole words first, which llama.cpp leaves out.
        {.names = {"glm4", "glm5", "smaug-bpe"}, .expressions = {llama3Words}, .ignoreMerges = true},
        {.names = {"dbrx", "chatglm-bpe"}, .expressions = {llama3Words}},
        {.names = {"qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "domyn-edge"},
         .expressions = {qwen2Words},
         .composes = true},
        {.names = {"megrez", "stablelm2", "hunyuan", "solar-open", "grok-2", "bailingmoe", "bailingmoe2", "llada-moe"},
         .expressions = {qwen2Words}},
        {.names = {"qwen35"}, .expressions = {qwen35Words}, .composes = true},
        {.names = {"minicpm5"}, .expressions = {R"(\p{N}{1,3})", miniCpm5Words}, .ignoreMerges = true},
        {.names = {"laguna"}, .expressions = {R"(\n+)", qwen2Words}},
        {.names = {"ufakzeka"}, .expressions = {wordsWithoutContractions}},
        {.names = {"k2-horizon"}, .expressions = {joinedWords}},
        {.names = {"seed-coder"}, .expressions = {seedCoderWords}},
        {.names = {"tekken", "pixtral", "nemotron-3.5-embed"},
         .expressions = {tekkenWords},
         .ignoreMerges = true,
         .addsBegin = true},
        {.names = {"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"}, .expressions = {gpt4oWords}},
        {.names = {"inkling2", "granite-embed-multi-97m"}, .expressions = {gpt4oWords}, .ignoreMerges = true},
        {.names = {"gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "exaone4", "gigachat",
                   "a.x-4.0", "mellum", "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es",
                   "jina-v2-de", "jina-v2-code"},
         .expressions = {byteLevelWords}},
        {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
         .expressions = {R"(\p{N})", byteLevelWords}},
        {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .expressions = {bloomWords}},
        {.names = {"viking"}, .expressions = {bloomWords, R"(\p{N})"}},
        {.names = {"falcon"}, .expressions = {R"([\p{P}$+<=>^~|`]+)", byteLevelWords, "[0-9]{3}"}},
        {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"},
         .expressions = {R"(\p{N}{1,3})", R"([\u4E00-\u9FA5\u3040-\u30FF]+)", deepSeek3Words}},
        {.names = {"deepseek-coder"},
         .expressions = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepSeekIdeographs, R"(\p{N})"}},
        {.names = {"deepseek-llm"},
         .expressions = {R"([\r\n])", deepSeekCasedLetters, deepSeekPunctuation, R"((?<!\s)\s++$)", deepSeekIdeographs,
                         R"(\p{N}+)"}},
        {.names = {"default"}, .expressions = {R"([\p{P}$+<=>^~|]+)", byteLevelWords, R"(\p{N}+)", "[0-9]{3}"}},
    };
    return all;
}

// Files from before tokenizer.ggml.pre have their family's.
std::string_view usualSplittingOf(const GgufHeader& header) {
    const std::string_view architecture = header.text("general.architecture");
    if (architecture == "gpt2") {
        return "gpt-2";
    }
    if (architecture == "qwen2" || architecture == "qwen3") {
        return "qwen2";
    }
    const bool isLlama3 = std::ranges::count(header.texts(ggufTokensKey, maxGgufTokens), "<|begin_of_text|>") > 0;
    return isLlama3 ? "llama-bpe" : "default";
}

// Ollama's converter writes "default" for a pre-tokenizer that it does not know, which in these families is wrong.
std::string_view splittingNameOf(const GgufHeader& header, std::string_view written) {
    for (const auto& [architecture, name] : {std::pair("gptoss", "gpt-4o"), {"lfm2", "lfm2"}, {"mistral3", "tekken"}}) {
        if (header.text("general.architecture") == architecture && (written.empty() || written == "default")) {
            return name;
        }
    }
    return written.empty() ? usualSplittingOf(header) : written;
}

}  // namespace

const GgufSplitting& ggufSplittingOf(const GgufHeader& header) {
    constexpr const char* key = "tokenizer.ggml.pre";
    const std::string_view name = splittingNameOf(header, header.text(key));
    std::vector<std::string_view> known;
    for (const GgufSplitting& splitting : splittings()) {
        if (std::ranges::count(splitting.names, name) > 0) {
            return splitting;
        }
        known.push_back(splitting.names.front());
    }
    header.refuse(key, fmt::format("a pre-tokenizer that it knows: {}, or another name for one of these",
                                   fmt::join(known, ", ")));
}

}  // namespace kvscope
