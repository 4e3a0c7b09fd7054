#include "diagnose/npy.h"

#include "cpu/rows.h"
#include "error.h"
#include "plain_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace kvscope {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view signature = "\x93NUMPY";
constexpr const char* npyRemedy = "Write it with numpy.save(file, logits.float().cpu().numpy()).";

// The header is a Python dict. This is what follows `key` in it, up to the first of `endings`.
std::string_view valueOf(std::string_view header, std::string_view key, std::string_view endings) {
    const std::size_t start = header.find_first_not_of(": '\"(", header.find(':', header.find(key)));
    header.remove_prefix(std::min(start, header.size()));
    return header.substr(0, header.find_first_of(endings));
}

std::vector<std::size_t> sizesIn(std::string_view list) {
    constexpr std::size_t mostAxes = 32;
    std::vector<std::size_t> sizes;
    while (sizes.size() < mostAxes) {
        list.remove_prefix(std::min(list.find_first_not_of(", L"), list.size()));
        std::size_t size = 0;
        const auto [end, error] = std::from_chars(list.data(), list.data() + list.size(), size);
        if (error != std::errc()) {
            break;
        }
        sizes.push_back(size);
        list.remove_prefix(end - list.data());
    }
    return sizes;
}

}  // namespace

NpyWriter::NpyWriter(const std::filesystem::path& path, std::size_t rows, std::size_t columns) : file_(path) {
    // Version 1.0, the header's length, and the header, padded so that the data starts at byte 128.
    const std::string header =
        fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
    file_.write(fmt::format("{}{}{:<117}\n", signature, "\x01\x00\x76\x00"sv, header));
}

void NpyWriter::append(std::span<const float> values) {
    file_.write(asText(std::as_bytes(values)));
}

NpyReader::NpyReader(const std::filesystem::path& path) : file_(path) {
    const std::string name = toUtf8(path);
    const std::string_view content = asText(file_.bytes());
    if (content.size() < 12 || !content.starts_with(signature)) {
        const char* kind = content.starts_with("PK") ? "a zip archive, such as .npz or .pt, and not" : "not";
        throw Error("{} is {} a NumPy .npy file. {}", name, kind, npyRemedy);
    }
    const std::size_t headerStart = content[signature.size()] == 1 ? 10 : 12;
    std::size_t headerBytes = 0;
    for (std::size_t offset = headerStart; offset > 8; --offset) {
        headerBytes = headerBytes << 8 | static_cast<unsigned char>(content[offset - 1]);
    }
    const std::string_view header = content.substr(headerStart, headerBytes);
    data_ = file_.bytes().subspan(headerStart + header.size());

    const std::string_view type = valueOf(header, "descr", "'\"");
    if (type.size() != 3 || "<>"sv.find(type[0]) == type.npos || type[1] != 'f' || "248"sv.find(type[2]) == type.npos) {
        throw Error("{} holds values of type {:?}, not float16, float32 or float64. {}", name, type.substr(0, 20),
                    npyRemedy);
    }
    bigEndian_ = type[0] == '>';
    elementBytes_ = type[2] - '0';
    columnMajor_ = valueOf(header, "fortran_order", ",}").starts_with("True");

    const std::vector<std::size_t> shape = sizesIn(valueOf(header, "shape", ")"));
    const auto isUnlikely = [](std::size_t size) { return size == 0 || size > 1 << 24; };
    if (!(shape.size() == 2 || (shape.size() == 3 && shape[0] == 1)) ||
        std::any_of(shape.begin(), shape.end(), isUnlikely)) {
        throw Error("{} has the shape [{}], but logits are [tokens, vocabulary]. Save one row of the batch.", name,
                    fmt::join(shape, ", "));
    }
    rows_ = shape[shape.size() - 2];
    columns_ = shape.back();
    if (const std::size_t needed = rows_ * columns_ * elementBytes_; needed > data_.size()) {
        throw Error("{} is cut short: its shape needs {} bytes of data, but it has {}. Save it again.", name, needed,
                    data_.size());
    }
}

std::vector<double> NpyReader::row(std::size_t index) const {
    std::vector<double> values(columns_);
    for (std::size_t column = 0; column < columns_; ++column) {
        const std::size_t element = columnMajor_ ? column * rows_ + index : index * columns_ + column;
        const auto stored = data_.subspan(element * elementBytes_, elementBytes_);
        alignas(double) std::array<std::byte, sizeof(double)> bytes{};
        if (bigEndian_) {
            std::reverse_copy(stored.begin(), stored.end(), bytes.begin());
        } else {
            std::copy(stored.begin(), stored.end(), bytes.begin());
        }
        const auto bits = std::bit_cast<std::uint64_t>(bytes);
        float narrow = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
        if (elementBytes_ == 2) {
            widenRow(bytes.data(), WeightType::F16, 0, {&narrow, 1});
        }
        values[column] = elementBytes_ == sizeof(double) ? std::bit_cast<double>(bits) : narrow;
    }
    file_.requireIntact();
    return values;
}

}  // namespace kvscope
