#include "model/safetensors_file.h"

#include "error.h"
#include "files.h"
#include "plain_text.h"
#include "support/foreign_file.h"
#include "support/json.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace kvscope {
namespace {

constexpr std::uint64_t maxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::uint64_t lengthBytes = 8;

bool isWellFormed(const Json& description) {
    const auto isSizeList = [&description](const char* key) {
        const auto list = description.find(key);
        return list != description.end() && list->is_array() &&
               std::all_of(list->begin(), list->end(), [](const Json& size) {
                   return size.is_number_unsigned() && size.get<std::uint64_t>() < std::uint64_t{1} << 62;
               });
    };
    return description.contains("dtype") && description["dtype"].is_string() && isSizeList("shape") &&
           isSizeList("data_offsets") && description["data_offsets"].size() == 2 &&
           description["data_offsets"][0] <= description["data_offsets"][1];
}

}  // namespace

Tensor StoredTensor::asFloats() const {
    if (type != "BF16" && type != "F16" && type != "F32") {
        throw Error("{}: {} is of type {}. Use a GGUF, bitsandbytes 4-bit or unquantised version of the model.", file,
                    name, type);
    }
    const WeightType floats = type == "F32" ? WeightType::F32 : type == "F16" ? WeightType::F16 : WeightType::BF16;
    double neededBytes = factsOf(floats).blockBytes;  // a damaged shape would overflow an integer
    for (const std::int64_t size : shape) {
        neededBytes *= static_cast<double>(size);
    }
    if (neededBytes != static_cast<double>(bytes.size())) {
        throw Error("{}: {} takes {} bytes, but its shape needs {:.0f}. Download the file again.", file, name,
                    bytes.size(), neededBytes);
    }
    return {floats, bytes};
}

void StoredTensor::requireShape(const Shape& actual, const Shape& expected) const {
    if (actual != expected) {
        throw Error("{}: {} has the shape [{}], but config.json calls for [{}]. Check that both belong to the same "
                    "model.",
                    file, name, fmt::join(actual, ", "), fmt::join(expected, ", "));
    }
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : mapping_(path) {
    const std::string file = toUtf8(path);
    const std::span<const std::byte> bytes = mapping_.bytes();
    const std::string_view content = asText(bytes);
    std::uint64_t headerBytes = 0;
    if (content.size() > lengthBytes) {
        std::memcpy(&headerBytes, content.data(), lengthBytes);
    }
    if (headerBytes == 0 || headerBytes > maxHeaderBytes || content[lengthBytes] != '{') {
        refuseStandInForWeights(content, file, "safetensors");
        throw Error("{} ({} bytes) is not a safetensors file. Download it again.", file, content.size());
    }
    const std::uint64_t dataStart = lengthBytes + headerBytes;
    const auto requireSize = [&](std::uint64_t expected) {
        if (expected > bytes.size()) {
            throw Error("{} is cut short: it should have at least {} bytes, but has {}. Download it again.", file,
                        expected, bytes.size());
        }
    };
    requireSize(dataStart);

    Json header = parseJson(content.substr(lengthBytes, headerBytes), "The header of " + file);
    header.erase("__metadata__");
    std::uint64_t dataBytes = 0;
    for (const auto& [name, description] : header.items()) {
        if (!isWellFormed(description)) {
            throw Error("{}: the header's entry for {} is damaged. Download the file again.", file, name);
        }
        dataBytes = std::max(dataBytes, description["data_offsets"][1].get<std::uint64_t>());
    }
    requireSize(dataStart + dataBytes);
    for (const auto& [name, description] : header.items()) {
        const auto [begin, end] = description["data_offsets"].get<std::array<std::uint64_t, 2>>();
        tensors_.push_back({file, name, description["dtype"], description["shape"].get<Shape>(),
                            bytes.subspan(dataStart + begin, end - begin)});
    }
}

}  // namespace kvscope
