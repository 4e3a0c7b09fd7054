#include "text/tokenizer/gguf_tokenizer.h"

#include "gguf/gguf_tokens.h"
#include "plain_text.h"
#include "text/tokenizer/bpe_pipeline.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/gguf_splitting.h"
#include "text/tokenizer/sentencepiece_file.h"
#include "utf8.h"

#include <cmath>

namespace kvscope {
namespace {

constexpr const char* modelKey = "tokenizer.ggml.model";
constexpr std::size_t maxVocabularyBytes = 32 << 20;

// A file names one EOS at most, and often not the one with which its model ends a turn.
bool endsTurn(std::string_view spelling) {
    return isOneOf(spelling, {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>",
                              "<end_of_turn>", "<eos>", "<EOT>", "▁<EOT>", "<|EOT|>", "<|eot|>", "<end_of_utterance>",
                              "<｜end▁of▁sentence｜>"});
}

// After fill-in-the-middle, a code model continues with padding, another file or another repository.
bool endsInfill(std::string_view spelling) {
    return isOneOf(spelling, {"<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<|file_sep|>", "<|repo_name|>", "<|fim_repo|>",
                              "<fim-repo>", "<reponame>"});
}

// Converters mark these special tokens as text: older ones by mistake, and Gemma 4's so that llama.cpp prints them.
bool marksTurn(std::string_view spelling) {
    return isOneOf(spelling, {"<start_of_turn>", "<end_of_turn>", "<|im_start|>", "<|im_end|>", "<|endoftext|>",
                              "<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                              "<|tool_response>", "<tool_response|>", "<|\"|>"});
}

enum class GgufVocabulary {
    Scored,  // sentencepiece's: ▁ for a space, and the pair that spells the token with the highest score merges first
    Ranked,  // Gemma 4's: ▁ for a space, with a list of merges
    ByteLevel,  // a character for each byte, with a list of merges
};

GgufVocabulary vocabularyKindOf(const GgufHeader& header) {
    const std::string_view model = header.text(modelKey);
    // Ollama calls it llama, and some conversions gpt2. Its scores are not the order of its merges.
    if (model == "gemma4" || (isOneOf(model, {"llama", "gpt2"}) && header.text("tokenizer.ggml.pre") == "gemma4")) {
        return GgufVocabulary::Ranked;
    }
    if (!isOneOf(model, {"llama", "gpt2"})) {
        header.refuse(modelKey,
                      "a kind of tokenizer that it reads: llama (sentencepiece), gpt2 (byte-level BPE) or gemma4");
    }
    return model == "llama" ? GgufVocabulary::Scored : GgufVocabulary::ByteLevel;
}

// Converters invent names such as [PAD32011] for rows of the embedding table that have no token.
bool isFiller(std::string_view spelling, PieceType type) {
    for (const std::string_view start : {"[PAD", "<dummy"}) {
        if (type != PieceType::Normal && spelling.starts_with(start) && spelling.size() > start.size() + 1 &&
            spelling.find_first_not_of("0123456789", start.size()) == spelling.size() - 1) {
            return true;
        }
    }
    return false;
}

// Added tokens are stored as plain text. Without this, DeepSeek-Coder's "ü" would decode as the lone byte 0xFC.
std::string inByteLevelAlphabet(std::string_view text) {
    std::string spelling;
    for (const char byte : text) {
        spelling += byteLevelCharacter(byte);
    }
    return spelling;
}

class Reader {
public:
    explicit Reader(const GgufHeader& header)
        : header_(header), spellings_(header.texts(ggufTokensKey, maxGgufTokens)),
          architecture_(header.text("general.architecture")), kind_(vocabularyKindOf(header)) {
        readTypes();
    }

    TokenizerDefinition read() const {
        TokenizerDefinition definition;
        const bool isByteLevel = kind_ == GgufVocabulary::ByteLevel;
        definition.model = isByteLevel ? readByteLevelModel() : readSpacedModel();
        definition.endTokens = ggufEndTokens(header_);
        const Vocabulary& vocabulary = definition.model->vocabulary();
        for (TokenId id = 0; id < vocabulary.idLimit(); ++id) {
            const PieceType type = types_[id];
            const bool special = type == PieceType::Control || type == PieceType::Unknown;
            if (!vocabulary.has(id) || !(special || type == PieceType::UserDefined)) {
                continue;
            }
            const std::string content(vocabulary.spellingOf(id));
            const bool ends = endsTurn(content) || endsInfill(content);
            definition.addedTokens.push_back({.id = id,
                                              .content = content,
                                              .spelling = isByteLevel ? inByteLevelAlphabet(content) : "",
                                              .special = special || ends,
                                              .stripRight = stripsRight(content)});
            if (ends && std::ranges::count(definition.endTokens, id) == 0 && vocabulary.find(content) == id) {
                definition.endTokens.push_back(id);
            }
        }
        const auto begin = ggufTokenWithRole(header_, "bos");
        // Some files of Gemma 4 say that it takes no BOS. It needs one, and llama.cpp overrides them too.
        const bool addsBegin =
            kind_ == GgufVocabulary::Ranked ||
            header_.flag("tokenizer.ggml.add_bos_token", !isByteLevel || ggufSplittingOf(header_).addsBegin);
        if (addsBegin && begin && vocabulary.has(*begin)) {
            definition.beginToken = begin;
        }
        return definition;
    }

private:
    // One number for each token, or `fallback` for each if the key is absent.
    std::vector<double> perToken(const char* key, double fallback) const {
        std::vector<double> numbers = header_.numbers(key, maxGgufTokens);
        if (header_.contains(key) && numbers.size() < spellings_.size()) {
            header_.refuse(key, fmt::format("one number for each of the {} tokens", spellings_.size()));
        }
        numbers.resize(spellings_.size(), fallback);
        return numbers;
    }

    void readTypes() {
        for (const double number : perToken("tokenizer.ggml.token_type", 1)) {
            const bool known = number >= 1 && number <= static_cast<int>(PieceType::Byte);
            const auto type = known ? static_cast<PieceType>(static_cast<int>(number)) : PieceType::Normal;
            types_.push_back(marksTurn(spellings_[types_.size()]) ? PieceType::Control : type);
        }
        std::vector<TokenId> named = ggufEndTokens(header_);
        if (const auto begin = ggufTokenWithRole(header_, "bos")) {
            named.push_back(*begin);
        }
        // Named tokens become control tokens, except for a single character such as the "!" that some models name.
        for (const TokenId id : named) {
            if (id < std::ssize(types_) && types_[id] != PieceType::Byte && spellings_[id].size() > 1 &&
                firstSequence(spellings_[id]).length < spellings_[id].size()) {
                types_[id] = PieceType::Control;
            }
        }
    }

    // GGUF has no place for this setting of Phi-3's tokenizer.
    bool stripsRight(std::string_view content) const {
        return architecture_ == "phi3" && kind_ == GgufVocabulary::Scored &&
               !isOneOf(content, {"<unk>", "<s>", "<|endoftext|>"});
    }

    Vocabulary readVocabulary() const {
        StringList spellings;
        std::vector<TokenId> ids;
        std::size_t totalBytes = 0;
        for (TokenId id = 0; id < std::ssize(spellings_); ++id) {
            const std::string_view spelling = spellings_[id];
            totalBytes += spelling.size();
            if (totalBytes > maxVocabularyBytes) {
                header_.refuse(ggufTokensKey, fmt::format("at most {} MiB of tokens", maxVocabularyBytes >> 20));
            }
            if (!spelling.empty() && !findInvalidUtf8(spelling) && !isFiller(spelling, types_[id])) {
                spellings.add(spelling);
                ids.push_back(id);
            }
        }
        if (ids.empty()) {
            header_.refuse(ggufTokensKey, "a list of tokens in UTF-8");
        }
        return {std::move(spellings), std::move(ids)};
    }

    template <typename Merges>
    Bpe makeBpe(const Merges& merges, BpeOptions options) const {
        Vocabulary vocabulary = readVocabulary();
        if (options.unknown && !vocabulary.has(*options.unknown)) {
            options.unknown.reset();
        }
        try {
            return {std::move(vocabulary), merges, options};
        } catch (const Error& error) {
            throw Error("{} has a malformed tokenizer: {}. Get another conversion of the model.", header_.source(),
                        repairUtf8(error.what()));
        }
    }

    std::vector<double> readScores() const {
        std::vector<double> scores = perToken("tokenizer.ggml.scores", 0);
        for (std::size_t id = 0; id < scores.size(); ++id) {
            if (types_[id] != PieceType::Normal && types_[id] != PieceType::UserDefined) {
                scores[id] = NAN;
            }
        }
        return scores;
    }

    std::unique_ptr<PieceModel> readSpacedModel() const {
        const bool isScored = kind_ == GgufVocabulary::Scored;
        Normalizer normalizer;
        normalizer.steps.emplace_back(Normalizer::Replace{Pattern::literal(" "), std::string(spaceSymbol)});
        Detokenizer detokenizer{{Detokenizer::Replace{Pattern::literal(spaceSymbol), " "}, Detokenizer::ByteFallback{},
                                 Detokenizer::Fuse{}}};
        // Ollama's files of Gemma leave the key out.
        if (header_.flag("tokenizer.ggml.add_space_prefix", isScored && !architecture_.starts_with("gemma"))) {
            normalizer.steps.emplace_back(Normalizer::Prepend{std::string(spaceSymbol)});
            detokenizer.steps.emplace_back(Detokenizer::Strip{.character = " ", .leading = 1});
        }
        const BpeOptions options{
            .unknown = ggufTokenWithRole(header_, "unknown"), .fuseUnknown = true, .byteFallback = true};
        return std::make_unique<BpePipeline>(std::move(normalizer), PreTokenizer{},
                                             isScored ? makeBpe(readScores(), options) : makeBpe(readMerges(), options),
                                             std::move(detokenizer));
    }

    StringList readMerges() const {
        constexpr const char* key = "tokenizer.ggml.merges";
        constexpr const char* expected = "a list of pairs of tokens, each with a space between the two";
        if (!header_.contains(key)) {
            header_.refuse(key, expected);
        }
        StringList halves;
        for (const std::string_view merge : header_.texts(key, maxGgufTokens)) {
            const std::size_t space = merge.find(' ', 1);
            if (space == std::string_view::npos) {
                header_.refuse(key, expected);
            }
            if (!merge.starts_with("#version")) {
                halves.add(merge.substr(0, space));
                halves.add(merge.substr(space + 1));
            }
        }
        return halves;
    }

    std::unique_ptr<PieceModel> readByteLevelModel() const {
        const GgufSplitting& splitting = ggufSplittingOf(header_);
        Normalizer normalizer;
        if (header_.flag("tokenizer.ggml.normalizer.nfc", splitting.composes)) {
            normalizer.steps.emplace_back(Normalizer::UnicodeForm{.composed = true});
        }
        PreTokenizer preTokenizer;
        for (const std::string_view expression : splitting.expressions) {
            preTokenizer.steps.emplace_back(PreTokenizer::Split{Pattern::regex(expression)});
        }
        preTokenizer.steps.emplace_back(PreTokenizer::ToByteLevel{});
        return std::make_unique<BpePipeline>(std::move(normalizer), std::move(preTokenizer),
                                             makeBpe(readMerges(), {.ignoreMerges = splitting.ignoreMerges}),
                                             Detokenizer{{Detokenizer::ByteLevel{}}});
    }

    const GgufHeader& header_;
    std::vector<std::string_view> spellings_;  // by id
    std::vector<PieceType> types_;
    std::string_view architecture_;
    GgufVocabulary kind_;
};

}  // namespace

bool hasGgufTokenizer(const GgufHeader& header) {
    return !isOneOf(header.text(modelKey), {"", "none", "no_vocab"});
}

void requireKnownGgufTokenizer(const GgufHeader& header) {
    if (vocabularyKindOf(header) == GgufVocabulary::ByteLevel) {
        ggufSplittingOf(header);
    }
}

TokenizerDefinition readGgufTokenizer(const GgufHeader& header) {
    requireKnownGgufTokenizer(header);
    return Reader(header).read();
}

}  // namespace kvscope
