#include "hub/integrity.h"

#include "error.h"
#include "gguf/gguf_header.h"
#include "hub/gguf_variants.h"
#include "plain_text.h"
#include "platform/mapped_file.h"
#include "support/json.h"

#include <fmt/format.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace kvscope::hub {
namespace {

bool isHex(std::string_view text, std::size_t digestBytes) {
    return text.size() == 2 * digestBytes && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string digest(const nettle_hash& algorithm, std::initializer_list<std::string_view> parts,
                   const std::function<void()>& onChunk) {
    constexpr std::size_t chunkBytes = 1 << 20;
    union {
        sha1_ctx sha1;
        sha256_ctx sha256;
    } context{};
    algorithm.init(&context);
    for (const std::string_view part : parts) {
        for (std::size_t offset = 0; offset < part.size(); offset += chunkBytes) {
            const std::string_view chunk = part.substr(offset, chunkBytes);
            algorithm.update(&context, chunk.size(), reinterpret_cast<const std::uint8_t*>(chunk.data()));
            onChunk();
        }
    }
    std::array<std::uint8_t, SHA256_DIGEST_SIZE> bytes{};
    algorithm.digest(&context, algorithm.digest_size, bytes.data());
    return fmt::format("{:02x}", fmt::join(std::span(bytes).first(algorithm.digest_size), ""));
}

// The file is a 64-bit little-endian length, a JSON header of that length, and the data that the header describes.
bool safetensorsCutShort(std::string_view bytes, std::string_view name) {
    constexpr std::size_t lengthBytes = 8;
    if (bytes.size() < lengthBytes) {
        return true;
    }
    std::uint64_t headerBytes = 0;
    std::memcpy(&headerBytes, bytes.data(), lengthBytes);
    bytes.remove_prefix(lengthBytes);
    if (headerBytes > std::min<std::uint64_t>(bytes.size(), maxJsonFileBytes)) {
        return true;
    }
    for (const Json& tensor : parseJson(bytes.substr(0, headerBytes), name)) {
        const auto offsets = tensor.find("data_offsets");
        if (offsets != tensor.end() && !offsets->empty() && offsets->back().is_number_unsigned() &&
            offsets->back().get<std::uint64_t>() > bytes.size() - headerBytes) {
            return true;
        }
    }
    return false;
}

// Only the starts of the tensors are checked. A tensor's length depends on its type, which the model's reader knows.
bool ggufCutShort(std::span<const std::byte> bytes, std::string_view name) {
    const GgufHeader header(bytes, std::string(name));
    const std::uint64_t dataBytes = bytes.size() - std::min<std::uint64_t>(header.dataOffset(), bytes.size());
    return std::ranges::any_of(header.tensors(), [&](const auto& tensor) { return tensor.second.offset >= dataBytes; });
}

}  // namespace

bool isSha1(std::string_view text) {
    return isHex(text, SHA1_DIGEST_SIZE);
}

bool isSha256(std::string_view text) {
    return isHex(text, SHA256_DIGEST_SIZE);
}

bool isDigest(std::string_view text) {
    return isSha1(text) || isSha256(text);
}

std::string sha1Of(std::string_view bytes) {
    return digest(nettle_sha1, {bytes}, [] {});
}

bool matchesHash(const std::filesystem::path& file, std::string_view hash, const std::function<void()>& onChunk) {
    const MappedFile mapped(file);
    const std::string_view bytes = asText(mapped.bytes());
    const nettle_hash& algorithm = isSha256(hash) ? nettle_sha256 : nettle_sha1;
    const std::string gitHeader = fmt::format("blob {}{}", bytes.size(), '\0');
    return digest(algorithm, {bytes}, onChunk) == hash || digest(algorithm, {gitHeader, bytes}, onChunk) == hash;
}

bool looksCutShort(const std::filesystem::path& file, std::string_view name) {
    const MappedFile mapped(file);
    try {
        if (name.ends_with(".json")) {
            parseJson(asText(mapped.bytes()), name);
        }
        if (hasGgufExtension(name)) {
            return ggufCutShort(mapped.bytes(), name);
        }
        return name.ends_with(".safetensors") && safetensorsCutShort(asText(mapped.bytes()), name);
    } catch (const Error&) {
        return true;
    }
}

}  // namespace kvscope::hub
