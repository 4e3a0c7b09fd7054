#include "text/tokenizer/tokenizer.h"

#include "error.h"
#include "files.h"
#include "gguf/gguf_file.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/control_tokens.h"
#include "text/tokenizer/gguf_tokenizer.h"
#include "text/tokenizer/sentencepiece_model.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/tokenizer/vocab_and_merges.h"
#include "utf8.h"

#include <algorithm>
#include <unordered_map>

namespace kvscope {
namespace {

constexpr std::string_view jsonFileName = "tokenizer.json";
constexpr std::string_view modelFileName = "tokenizer.model";

TokenizerDefinition readGgufDefinition(const std::filesystem::path& path) {
    const auto file = openFirstGgufPart(path);
    TokenizerDefinition definition = readGgufTokenizer(file->header);
    file->mapping.requireIntact();
    return definition;
}

// Assigns ids to the tokens that appear only in the tokenizer's settings.
class TokenIds {
public:
    explicit TokenIds(const TokenizerDefinition& definition)
        : vocabulary_(definition.model->vocabulary()), next_(vocabulary_.idLimit()) {
        for (const AddedToken& token : definition.addedTokens) {
            take(token.id);
            addContent(token.content);
        }
    }

    // Returns false if there is an added token with this content already.
    bool addContent(const std::string& content) { return contents_.insert(content).second; }

    bool isFree(TokenId id) const { return !vocabulary_.has(id) && !added_.contains(id); }
    TokenId takeNext() { return take(next_); }

    TokenId take(TokenId id) {
        added_.add(id);
        next_ = std::max(next_, id + 1);
        return id;
    }

private:
    const Vocabulary& vocabulary_;
    std::set<std::string> contents_{""};  // no token is empty
    TokenSet added_;
    TokenId next_;
};

// A token that only the settings add takes its id from the vocabulary, or else from the settings. If that id belongs to
// another token, it gets the id after the last token, as in Transformers.
TokenizerDefinition withListedTokens(TokenizerDefinition definition, const TokenizerSettings& settings) {
    TokenIds ids(definition);
    std::vector<AddedToken> listed = settings.addedTokens;
    std::ranges::stable_sort(listed, {}, &AddedToken::id);
    for (AddedToken& token : listed) {
        if (ids.addContent(token.content)) {
            const auto id = definition.model->vocabulary().find(token.content);
            token.id = id || ids.isFree(token.id) ? ids.take(id.value_or(token.id)) : ids.takeNext();
            definition.addedTokens.push_back(std::move(token));
        }
    }
    return definition;
}

TokenizerDefinition readFolderDefinition(const std::filesystem::path& folder, const TokenizerSettings& settings,
                                         std::span<const TokenId> stopTokens) {
    if (!Tokenizer::existsIn(folder)) {
        throw Error("{} has neither a {} nor a {}, nor a vocab.json with its merges.txt. Copy the model's tokenizer "
                    "files into it.",
                    toUtf8(folder), jsonFileName, modelFileName);
    }
    if (!isPresent(folder / jsonFileName)) {
        return isPresent(folder / modelFileName) ? readSentencePieceModel(folder / modelFileName, settings, stopTokens)
                                                 : withListedTokens(readVocabAndMerges(folder, settings), settings);
    }
    try {
        return withListedTokens(readTokenizerJson(folder / jsonFileName), settings);
    } catch (const UnsupportedTokenizer& unsupported) {
        if (!isPresent(folder / modelFileName)) {
            throw;
        }
        try {
            return readSentencePieceModel(folder / modelFileName, settings, stopTokens);
        } catch (const Error& error) {
            throw Error("{} The one there cannot serve: {}", unsupported.what(), error.what());
        }
    }
}

// A template may write any token that the settings call special, even if only the vocabulary has it. But a single byte,
// such as the "!" that some models pad with, stays text. A token that has no id anywhere gets the id after the last
// token, as in Transformers.
void addNamedTokens(TokenizerDefinition& definition, const TokenizerSettings& settings) {
    TokenIds ids(definition);
    for (const std::string& name : settings.namedTokens) {
        if (!ids.addContent(name)) {
            continue;
        }
        const auto id = definition.model->vocabulary().find(name);
        if (!id) {
            definition.addedTokens.push_back({.id = ids.takeNext(), .content = name, .special = true});
        } else if (definition.model->bytesOf(name).size() > 1) {
            definition.addedTokens.push_back({.id = *id, .content = name, .special = true, .promptOnly = true});
        }
    }
}

std::optional<TokenId> findNamedToken(const TokenizerDefinition& definition, const std::string& name) {
    if (name.empty()) {
        return std::nullopt;
    }
    const auto added = std::ranges::find(definition.addedTokens, name, &AddedToken::content);
    return added != definition.addedTokens.end() ? added->id : definition.model->vocabulary().find(name);
}

}  // namespace

struct Tokenizer::Parts {
    std::unique_ptr<PieceModel> model;
    TokenSet control;
    AddedTokenSplitter rawSplitter;
    AddedTokenSplitter normalizedSplitter;
    std::unordered_map<TokenId, std::string> addedSpellings;
    StringList bytes;                   // by id
    std::optional<TokenId> beginToken;  // set if a completion starts with a BOS
    std::vector<TokenId> endTokens;
    std::optional<TokenId> padToken;

    void indexAddedTokens(std::span<const AddedToken> tokens, const std::filesystem::path& folder) {
        std::vector<AddedToken> raw;
        std::vector<AddedToken> normalized;
        std::size_t totalBytes = 0;
        for (AddedToken token : tokens) {
            // In a prompt, control tokens are matched before normalization, which could otherwise alter them.
            if (!token.normalized || control.contains(token.id)) {
                raw.push_back(token);
                raw.back().promptOnly = token.promptOnly || token.normalized;
            }
            if (token.normalized) {
                token.content = model->normalize(TracedText(token.content).view()).view().text;
                normalized.push_back(token);
            }
            totalBytes += token.content.size();
            if (totalBytes > maxAddedTokenBytes) {
                throw Error("The tokenizer in {} has more than {} MiB of added tokens. Download its files again.",
                            toUtf8(folder), maxAddedTokenBytes >> 20);
            }
            addedSpellings[token.id] = token.spelling.empty() ? token.content : token.spelling;
        }
        rawSplitter = AddedTokenSplitter(std::move(raw));
        normalizedSplitter = AddedTokenSplitter(std::move(normalized));
    }

    std::optional<std::string_view> spellingOf(TokenId id) const {
        if (const auto added = addedSpellings.find(id); added != addedSpellings.end()) {
            return added->second;
        }
        return model->vocabulary().has(id) ? std::optional(model->vocabulary().spellingOf(id)) : std::nullopt;
    }

    void tabulateBytes() {
        TokenId idLimit = model->vocabulary().idLimit();
        for (const auto& [id, spelling] : addedSpellings) {
            idLimit = std::max(idLimit, id + 1);
        }
        for (TokenId id = 0; id < idLimit; ++id) {
            const auto spelling = spellingOf(id);
            bytes.add(spelling ? model->bytesOf(*spelling) : "");
        }
    }

    std::vector<TokenId> encode(std::string_view text, std::span<const ByteRange> messageRanges, TextKind kind) const {
        requireUtf8(text, "The text to tokenize");
        const TracedText input(text, messageRanges);
        std::vector<TokenId> tokens;
        for (const auto& rawPart : rawSplitter.split(input.view(), kind, control)) {
            if (rawPart.token) {
                tokens.push_back(*rawPart.token);
                continue;
            }
            const TracedText normalized = model->normalize(rawPart.text);
            for (const auto& part : normalizedSplitter.split(normalized.view(), kind, control)) {
                if (part.token) {
                    tokens.push_back(*part.token);
                } else {
                    model->encode(part.text, control, tokens);
                }
            }
        }
        return tokens;
    }
};

bool Tokenizer::existsIn(const std::filesystem::path& place) {
    if (isRegularFile(place)) {
        return hasGgufTokenizer(openFirstGgufPart(place)->header);
    }
    return isPresent(place / jsonFileName) || isPresent(place / modelFileName) || hasVocabAndMerges(place);
}

Tokenizer::Tokenizer(const std::filesystem::path& place, std::span<const TokenId> stopTokens)
    : parts_(std::make_unique<Parts>()) {
    const bool isGguf = isRegularFile(place);
    const TokenizerSettings settings = isGguf ? TokenizerSettings() : readTokenizerSettings(place);
    TokenizerDefinition definition =
        isGguf ? readGgufDefinition(place) : readFolderDefinition(place, settings, stopTokens);
    addNamedTokens(definition, settings);

    const auto namedBegin = findNamedToken(definition, settings.beginToken);
    const auto namedEnd = findNamedToken(definition, settings.endToken);
    if (settings.addBeginToken.value_or(true)) {
        parts_->beginToken = settings.addBeginToken && namedBegin ? namedBegin : definition.beginToken;
    }
    parts_->endTokens = namedEnd ? std::vector{*namedEnd} : definition.endTokens;
    parts_->padToken = findNamedToken(definition, settings.padToken);

    parts_->model = std::move(definition.model);
    parts_->control = findControlTokens(definition.addedTokens, settings, stopTokens);
    parts_->indexAddedTokens(definition.addedTokens, place);
    parts_->tabulateBytes();
    if (parts_->beginToken && !hasToken(*parts_->beginToken)) {
        throw Error("{} starts every text with id {}, but has no such token. Download it again.",
                    toUtf8(place / jsonFileName), *parts_->beginToken);
    }
}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
    return parts_->encode(text, {}, TextKind::Plain);
}

std::vector<TokenId> Tokenizer::encodeCompletion(std::string_view text) const {
    std::vector<TokenId> tokens = encode(text);
    if (parts_->beginToken && (tokens.empty() || tokens.front() != *parts_->beginToken)) {
        tokens.insert(tokens.begin(), *parts_->beginToken);
    }
    return tokens;
}

std::vector<TokenId> Tokenizer::encodePrompt(const MarkedText& prompt) const {
    return parts_->encode(prompt.text, prompt.messageRanges, TextKind::ChatPrompt);
}

std::string Tokenizer::decode(std::span<const TokenId> tokens) const {
    std::vector<std::string> spellings;
    spellings.reserve(tokens.size());
    for (const TokenId id : tokens) {
        const auto spelling = parts_->spellingOf(id);
        if (!spelling) {
            throw Error("The tokenizer has no token with id {}; its ids run from 0 to {}. Check that the ids come from "
                        "this model.",
                        id, size() - 1);
        }
        spellings.emplace_back(*spelling);
    }
    return parts_->model->decode(std::move(spellings));
}

int Tokenizer::size() const {
    return static_cast<int>(parts_->bytes.size());
}

bool Tokenizer::hasToken(TokenId id) const {
    return parts_->model->vocabulary().has(id) || parts_->addedSpellings.contains(id);
}

bool Tokenizer::isControl(TokenId id) const {
    return parts_->control.contains(id) && hasToken(id);
}

std::string_view Tokenizer::bytesOf(TokenId id) const {
    return id >= 0 && id < size() ? parts_->bytes[id] : std::string_view();
}

std::string Tokenizer::labelOf(TokenId id) const {
    return replaceInvalidUtf8(bytesOf(id), byteTokenName);
}

// Several steps can add the space and several can remove it, so the simplest test is to encode a text.
bool Tokenizer::addsLeadingSpace() const {
    const std::vector<TokenId> tokens = encode("a");
    return !tokens.empty() && bytesOf(tokens.front()).starts_with(' ') && !decode(tokens).starts_with(' ');
}

std::optional<TokenId> Tokenizer::padToken() const {
    return parts_->padToken;
}

std::vector<TokenId> Tokenizer::endTokens() const {
    return parts_->endTokens;
}

}  // namespace kvscope
