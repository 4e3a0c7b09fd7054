#include "text/tokenizer/sentencepiece_file.h"

#include "utf8.h"

#include <algorithm>
#include <cstdint>

namespace kvscope {
namespace {

// A field's key is its number times 8, plus its wire type.
enum WireType : std::uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };
constexpr char modelPieceKey = 1 << 3 | Delimited;
constexpr char modelTrainerKey = 2 << 3 | Delimited;
constexpr char modelNormalizerKey = 3 << 3 | Delimited;
constexpr char pieceSpellingKey = 1 << 3 | Delimited;
constexpr char pieceTypeKey = 3 << 3 | Varint;
constexpr char modelTypeKey = 3 << 3 | Varint;
constexpr int spaceAsSuffixKey = 24 << 3 | Varint;
constexpr char characterMapKey = 2 << 3 | Delimited;
constexpr char dummyPrefixKey = 3 << 3 | Varint;
constexpr char removeExtraSpacesKey = 4 << 3 | Varint;

struct Field {
    std::uint64_t key = 0;
    std::uint64_t number = 0;  // of a varint
    std::string_view bytes;
};

std::optional<std::uint64_t> takeVarint(std::string_view& rest) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
        const auto byte = static_cast<unsigned char>(rest.front());
        rest.remove_prefix(1);
        value |= static_cast<std::uint64_t>(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return value;
        }
    }
    return std::nullopt;
}

std::optional<Field> takeField(std::string_view& rest) {
    const auto key = takeVarint(rest);
    if (!key) {
        return std::nullopt;
    }
    std::optional<std::uint64_t> length;
    switch (*key & 7) {
    case Varint: {
        const std::string_view start = rest;
        const auto number = takeVarint(rest);
        return number ? std::optional(Field{*key, *number, start.substr(0, start.size() - rest.size())}) : std::nullopt;
    }
    case Fixed64: length = 8; break;
    case Fixed32: length = 4; break;
    case Delimited: length = takeVarint(rest); break;
    default: break;
    }
    if (!length || *length > rest.size()) {
        return std::nullopt;
    }
    const Field field{*key, 0, rest.substr(0, *length)};
    rest.remove_prefix(*length);
    return field;
}

// Returns false if the message is malformed.
template <typename Visit>
bool forEachField(std::string_view message, const Visit& visit) {
    while (!message.empty()) {
        const auto field = takeField(message);
        if (!field) {
            return false;
        }
        visit(*field);
    }
    return true;
}

}  // namespace

std::optional<SentencePieceFile> SentencePieceFile::parse(std::string bytes) {
    SentencePieceFile file;
    file.bytes_ = std::move(bytes);
    for (std::string_view rest = file.bytes_; !rest.empty();) {
        const auto field = takeField(rest);
        if (!field || (field->key == modelPieceKey && !file.readPiece(field->bytes)) ||
            (field->key == modelTrainerKey && !file.readTrainerSpec(field->bytes)) ||
            (field->key == modelNormalizerKey && !file.readNormalizerSpec(field->bytes))) {
            return std::nullopt;
        }
    }
    return file;
}

bool SentencePieceFile::readPiece(std::string_view message) {
    Piece& piece = pieces_.emplace_back();
    const bool isWhole = forEachField(message, [&](const Field& field) {
        if (field.key == pieceSpellingKey) {
            piece.spelling = field.bytes;
        } else if (field.key == pieceTypeKey) {
            piece.type = static_cast<PieceType>(field.number);
            piece.typeOffset = field.bytes.data() - bytes_.data();
        }
    });
    return isWhole && !piece.spelling.empty() && !findInvalidUtf8(piece.spelling);
}

bool SentencePieceFile::readTrainerSpec(std::string_view message) {
    constexpr std::uint64_t bpeType = 2;
    return forEachField(message, [&](const Field& field) {
        if (field.key == modelTypeKey) {
            isBpe_ = field.number == bpeType;
        } else if (field.key == spaceAsSuffixKey) {
            endsWordsWithSpace_ = field.number != 0;
        }
    });
}

bool SentencePieceFile::readNormalizerSpec(std::string_view message) {
    return forEachField(message, [&](const Field& field) {
        if (field.key == dummyPrefixKey) {
            addsDummyPrefix_ = field.number != 0;
        } else if (field.key == removeExtraSpacesKey) {
            removesExtraSpaces_ = field.number != 0;
        } else if (field.key == characterMapKey) {
            mapsCharacters_ = !field.bytes.empty();
        }
    });
}

// Unused pieces rule out local merging, because sentencepiece merges them and then splits them again.
bool SentencePieceFile::mergesLocally() const {
    return isBpe_ && !mapsCharacters_ && !removesExtraSpaces_ && !endsWordsWithSpace_ &&
           std::ranges::count(pieces_, PieceType::Unused, &Piece::type) == 0;
}

void SentencePieceFile::makeControl(std::size_t id) {
    pieces_[id].type = PieceType::Control;
    bytes_[pieces_[id].typeOffset] = static_cast<char>(PieceType::Control);
}

// Protobuf merges a repeated message into the first, so appending one overrides the setting.
void SentencePieceFile::turnOffDummyPrefix() {
    bytes_ += {modelNormalizerKey, 2, dummyPrefixKey, 0};
    addsDummyPrefix_ = false;
}

}  // namespace kvscope
