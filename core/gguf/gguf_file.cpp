#include "gguf/gguf_file.h"

#include "files.h"
#include "plain_text.h"
#include "support/foreign_file.h"

#include <array>
#include <fstream>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr int maxParts = 1024;

GgufHeader headerOf(const MappedFile& mapping, const std::string& file) {
    const std::span<const std::byte> bytes = mapping.bytes();
    if (startsAsGguf(bytes)) {
        return {bytes, file};
    }
    const std::string_view content = asText(bytes);
    refuseStandInForWeights(content, file, "GGUF");
    if (content.starts_with("lmgg") || content.starts_with("fmgg") || content.starts_with("tjgg")) {
        throw Error("{} is in the GGML format that came before GGUF. Get a GGUF version of the model.", file);
    }
    throw Error("{} ({} bytes) is not a GGUF file. Download it again.", file, bytes.size());
}

int partNumber(const GgufHeader& header) {
    return static_cast<int>(header.whole("split.no", 0, 0, ggufPartCount(header) - 1));
}

std::string partEnding(int number, int count) {
    return fmt::format("-{:05}-of-{:05}.gguf", number + 1, count);
}

}  // namespace

bool isGgufFile(const fs::path& path) {
    std::array<char, 4> start{};
    if (isRegularFile(path)) {
        std::ifstream(path, std::ios::binary).read(start.data(), start.size());
    }
    return startsAsGguf(std::as_bytes(std::span(start)));
}

GgufFile::GgufFile(const fs::path& location)
    : path(location), mapping(location), header(headerOf(mapping, toUtf8(location))) {}

int ggufPartCount(const GgufHeader& header) {
    // A file that was merged from parts has a split count of 0.
    return std::max(1, static_cast<int>(header.whole("split.count", 1, 0, maxParts)));
}

std::unique_ptr<GgufFile> openGgufPart(const GgufFile& anyPart, int number) {
    const int count = ggufPartCount(anyPart.header);
    const int ownNumber = partNumber(anyPart.header);
    const std::string ownEnding = partEnding(ownNumber, count);
    std::string name = toUtf8(anyPart.path);
    if (!name.ends_with(ownEnding)) {
        throw Error("{} is part {} of {} of a split model, whose other parts are found by name. Give it back a name "
                    "that ends in {}.",
                    name, ownNumber + 1, count, ownEnding);
    }
    name.replace(name.size() - ownEnding.size(), ownEnding.size(), partEnding(number, count));
    if (!isPresent(pathFromUtf8(name))) {
        throw Error("{} is missing: it is part {} of the model's {}. Download it into that folder.", name, number + 1,
                    count);
    }
    auto part = std::make_unique<GgufFile>(pathFromUtf8(name));
    if (ggufPartCount(part->header) != count || partNumber(part->header) != number) {
        throw Error("{} holds part {} of {}, which is not what its name says. Download it again.", name,
                    partNumber(part->header) + 1, ggufPartCount(part->header));
    }
    return part;
}

std::unique_ptr<GgufFile> openFirstGgufPart(const fs::path& anyPart) {
    auto file = std::make_unique<GgufFile>(anyPart);
    return partNumber(file->header) == 0 ? std::move(file) : openGgufPart(*file, 0);
}

}  // namespace kvscope
