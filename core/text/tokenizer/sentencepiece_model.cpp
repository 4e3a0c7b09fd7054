#include "text/tokenizer/sentencepiece_model.h"

#include "error.h"
#include "files.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/control_tokens.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/sentencepiece_file.h"
#include "text/tokenizer/windowed_merging.h"
#include "utf8.h"

#include <sentencepiece_processor.h>

#include <numeric>

namespace kvscope {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

constexpr std::uint64_t maxModelFileBytes = 64 << 20;

[[noreturn]] void refuseFile(const std::filesystem::path& path, std::string_view cause) {
    throw Error(
        "{} is not a sentencepiece model: {:.200}. Download it again, or put the model's tokenizer.json beside it.",
        toUtf8(path), repairUtf8(cause));
}

std::shared_ptr<const Processor> loadProcessor(const SentencePieceFile& file, const std::filesystem::path& path) {
    auto processor = std::make_shared<Processor>();
    if (const auto status = processor->LoadFromSerializedProto(file.bytes()); !status.ok()) {
        refuseFile(path, status.message());
    }
    return processor;
}

Vocabulary vocabularyOf(const SentencePieceFile& file) {
    StringList spellings;
    for (const auto& piece : file.pieces()) {
        spellings.add(piece.spelling);
    }
    std::vector<TokenId> ids(spellings.size());
    std::iota(ids.begin(), ids.end(), 0);
    return {std::move(spellings), std::move(ids)};
}

class SentencePieceModel final : public PieceModel {
public:
    SentencePieceModel(SentencePieceFile file, const TokenizerSettings& settings, const std::filesystem::path& path)
        : vocabulary_(vocabularyOf(file)) {
        if (!settings.addPrefixSpace.value_or(true)) {
            file.turnOffDummyPrefix();
        }
        dropsFirstSpace_ = file.addsDummyPrefix();
        dropsAllLeadingSpaces_ = file.removesExtraSpaces();
        atStart_ = loadProcessor(file, path);
        auto withoutPrefix = atStart_;
        if (file.addsDummyPrefix() && (!settings.legacy || file.mergesLocally())) {
            file.turnOffDummyPrefix();
            withoutPrefix = loadProcessor(file, path);
        }
        afterToken_ = settings.legacy ? atStart_ : withoutPrefix;
        midText_ = file.mergesLocally() ? withoutPrefix : nullptr;
        // A window's end may cut a user-defined piece, which the next window must then hold whole.
        for (const auto& piece : file.pieces()) {
            overlapBytes_ = std::max(overlapBytes_, piece.spelling.size());
        }
    }

    const Processor& processor() const { return *atStart_; }
    const Vocabulary& vocabulary() const override { return vocabulary_; }

    // The sentencepiece library normalizes as it encodes.
    TracedText normalize(TracedView text) const override { return TracedText(text); }

    void encode(TracedView text, const TokenSet& control, std::vector<TokenId>& output) const override {
        std::vector<PlacedToken> tokens;
        const auto encodeRange = [&](std::size_t begin, std::size_t end) {
            while (end < text.text.size() && (text.text[end] & 0xC0) == 0x80) {
                ++end;
            }
            const Processor& encoder = begin > 0 ? *midText_ : text.startsInput() ? *atStart_ : *afterToken_;
            sentencepiece::ImmutableSentencePieceText result;
            if (const auto status = encoder.Encode(text.text.substr(begin, end - begin), result.mutable_proto());
                !status.ok()) {
                throw Error("tokenizer.model cannot encode this text: {:.200}. Download it again.",
                            repairUtf8(status.message()));
            }
            for (int index = 0; index < static_cast<int>(result.pieces_size()); ++index) {
                const auto piece = result.pieces(index);
                tokens.push_back({static_cast<TokenId>(piece.id()), begin + piece.begin(), begin + piece.end()});
            }
            return end;
        };
        if (midText_) {
            mergeInWindows(text.text.size(), overlapBytes_, tokens, encodeRange);
        } else {
            encodeRange(0, text.text.size());
        }
        for (const auto& [id, begin, end] : tokens) {
            if (control.contains(id) && !atStart_->IsUnknown(id) && !atStart_->IsByte(id) &&
                text.slice(begin, end).touchesMessage()) {
                spellOut(vocabulary_.spellingOf(id), control, output);
            } else {
                output.push_back(id);
            }
        }
    }

    std::string decode(std::vector<std::string> spellings) const override {
        std::string bytes;
        bool dropSpace = dropsFirstSpace_ || dropsAllLeadingSpaces_;
        for (const std::string& spelling : spellings) {
            bytes += bytesOf(spelling).substr(dropSpace && spelling.starts_with(spaceSymbol) ? 1 : 0);
            dropSpace = dropsAllLeadingSpaces_ && bytes.empty();
        }
        // The library writes one U+FFFD for every bad byte.
        return replaceInvalidUtf8(bytes, [](char) { return replacementCharacter; });
    }

    std::string bytesOf(std::string_view spelling) const override {
        const auto byte = byteOfTokenName(spelling);
        return byte ? std::string(1, *byte) : space_.replaceAll(spelling, " ", spelling.size());
    }

private:
    // Encodes `spelling` one character at a time, with byte pieces where necessary.
    void spellOut(std::string_view spelling, const TokenSet& control, std::vector<TokenId>& output) const {
        for (std::size_t offset = 0; offset < spelling.size(); offset = nextCharacter(spelling, offset)) {
            const std::string_view character = spelling.substr(offset, nextCharacter(spelling, offset) - offset);
            const auto id = vocabulary_.find(character);
            if (id && !control.contains(*id)) {
                output.push_back(*id);
            } else if (vocabulary_.find(byteTokenName(0))) {
                for (const char byte : bytesOf(character)) {
                    output.push_back(atStart_->PieceToId(byteTokenName(byte)));
                }
            } else {
                output.push_back(id.value_or(atStart_->unk_id()));
            }
        }
    }

    Vocabulary vocabulary_;
    Pattern space_ = Pattern::literal(spaceSymbol);
    std::shared_ptr<const Processor> atStart_;
    std::shared_ptr<const Processor> afterToken_;  // for the text that follows an added token
    std::shared_ptr<const Processor> midText_;     // null if a text must be encoded whole
    std::size_t overlapBytes_ = 0;
    bool dropsFirstSpace_ = false;
    bool dropsAllLeadingSpaces_ = false;
};

// The settings' added tokens, and the pieces that are not the product of training.
std::vector<AddedToken> listAddedTokens(const SentencePieceFile& file, const TokenizerSettings& settings) {
    std::vector<AddedToken> tokens;
    TokenSet listed;
    for (const AddedToken& token : settings.addedTokens) {
        if (!listed.contains(token.id) && !token.content.empty()) {
            listed.add(token.id);
            tokens.push_back(token);
            tokens.back().normalized = false;
        }
    }
    for (TokenId id = 0; id < std::ssize(file.pieces()); ++id) {
        const auto& piece = file.pieces()[id];
        const bool special = piece.type == PieceType::Control || piece.type == PieceType::Unknown;
        if (!listed.contains(id) && (special || piece.type == PieceType::UserDefined)) {
            tokens.push_back({.id = id, .content = piece.spelling});
        }
    }
    for (AddedToken& token : tokens) {
        const PieceType type = token.id < std::ssize(file.pieces()) ? file.pieces()[token.id].type : PieceType::Normal;
        token.special = token.special || type == PieceType::Control || type == PieceType::Unknown;
    }
    return tokens;
}

}  // namespace

TokenizerDefinition readSentencePieceModel(const std::filesystem::path& path, const TokenizerSettings& settings,
                                           std::span<const TokenId> stopTokens) {
    auto file = SentencePieceFile::parse(readFile(regularFile(path), maxModelFileBytes));
    if (!file || file->pieces().empty() || std::ssize(file->pieces()) > maxTokenId) {
        refuseFile(path, "it is cut short, or a file of another kind such as a Git LFS pointer");
    }
    // The sentencepiece library still matches ordinary user-defined pieces itself. KVScope matches the others, since
    // only it knows whether a message or the template wrote them.
    TokenizerDefinition definition;
    const std::vector<AddedToken> tokens = listAddedTokens(*file, settings);
    const TokenSet control = findControlTokens(tokens, settings, stopTokens);
    for (const AddedToken& token : tokens) {
        if (token.id < std::ssize(file->pieces()) && file->pieces()[token.id].type == PieceType::UserDefined) {
            if (control.contains(token.id)) {
                file->makeControl(token.id);
            } else if (token.content == file->pieces()[token.id].spelling) {
                continue;
            }
        }
        definition.addedTokens.push_back(token);
    }
    auto model = std::make_unique<SentencePieceModel>(std::move(*file), settings, path);
    const auto ifPresent = [](int id) { return id >= 0 ? std::optional<TokenId>(id) : std::nullopt; };
    definition.beginToken = ifPresent(model->processor().bos_id());
    if (const auto end = ifPresent(model->processor().eos_id())) {
        definition.endTokens = {*end};
    }
    definition.model = std::move(model);
    return definition;
}

}  // namespace kvscope
