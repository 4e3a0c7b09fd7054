#include "gguf/gguf_header.h"

#include "plain_text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace kvscope {
namespace {

constexpr std::string_view magic = "GGUF";
constexpr std::uint64_t maxEntries = 1 << 16;  // the limit for keys, and for tensors
constexpr std::uint64_t maxNameBytes = 1024;
constexpr std::uint32_t maxDimensions = 4;
constexpr std::uint64_t maxTensorExtent = std::uint64_t{1} << 48;  // limits a tensor's element count and its offset

enum ValueType : std::uint32_t { U8, I8, U16, I16, U32, I32, F32, Flag, Text, Array, U64, I64, F64 };

// The size of each value type. For a string, it is the size of the length field.
constexpr std::array<std::uint64_t, F64 + 1> valueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

}  // namespace

class GgufHeader::Reader {
public:
    Reader(std::string_view bytes, const std::string& source) : bytes_(bytes), source_(source) {}

    std::size_t offset() const { return offset_; }
    std::string_view since(std::size_t start) const { return bytes_.substr(start, offset_ - start); }

    std::string_view take(std::uint64_t count) {
        if (count > maxGgufHeaderBytes - offset_) {
            refuse(fmt::format("it would take more than {} MiB", maxGgufHeaderBytes >> 20));
        }
        if (count > bytes_.size() - offset_) {
            throw GgufCutShort("{} is cut short: it should have at least {} bytes, but has {}. Download it again.",
                               source_, offset_ + count, bytes_.size());
        }
        offset_ += count;
        return {bytes_.data() + offset_ - count, count};
    }

    template <typename Number>
    Number read() {
        Number number{};
        const std::string_view bytes = take(sizeof number);
        std::memcpy(&number, bytes.data(), bytes.size());
        return number;
    }

    std::uint64_t count(std::uint64_t most, const char* what) {
        const auto count = read<std::uint64_t>();
        if (count > most) {
            refuse(fmt::format("{} {} are more than {}", count, what, most));
        }
        return count;
    }

    std::string_view text() { return take(read<std::uint64_t>()); }
    std::string name() { return std::string(take(count(maxNameBytes, "bytes in a name"))); }

    std::uint32_t valueType() {
        const auto type = read<std::uint32_t>();
        if (type > F64) {
            refuse(fmt::format("{} is no type of value", type));
        }
        return type;
    }

    double number(std::uint32_t type) {
        switch (type) {
        case I8: return read<std::int8_t>();
        case U16: return read<std::uint16_t>();
        case I16: return read<std::int16_t>();
        case U32: return read<std::uint32_t>();
        case I32: return read<std::int32_t>();
        case F32: return read<float>();
        case U64: return static_cast<double>(read<std::uint64_t>());
        case I64: return static_cast<double>(read<std::int64_t>());
        case F64: return read<double>();
        default: return read<std::uint8_t>();
        }
    }

    List list() {
        const std::uint32_t type = valueType();
        if (type == Array) {
            refuse("a list holds lists");
        }
        const std::uint64_t size = count(maxGgufHeaderBytes / valueBytes[type], "items in a list");
        const std::size_t start = offset_;
        if (type == Text) {
            for (std::uint64_t index = 0; index < size; ++index) {
                text();
            }
        } else {
            take(size * valueBytes[type]);
        }
        return {type, size, since(start)};
    }

    [[noreturn]] void refuse(std::string_view cause) const {
        throw Error("{}: the GGUF header is damaged near byte {}: {}. Download the file again.", source_, offset_,
                    cause);
    }

private:
    std::string_view bytes_;
    const std::string& source_;
    std::size_t offset_ = 0;
};

bool startsAsGguf(std::span<const std::byte> bytes) {
    return asText(bytes).starts_with(magic);
}

GgufHeader::GgufHeader(std::span<const std::byte> bytes, std::string source) : source_(std::move(source)) {
    if (!magic.starts_with(asText(bytes).substr(0, magic.size()))) {
        throw Error("{} is not a GGUF file. Download it again.", source_);
    }
    Reader reader(asText(bytes), source_);
    reader.take(magic.size());
    const auto version = reader.read<std::uint32_t>();
    if (version == 2U << 24 || version == 3U << 24) {
        throw Error("{} is a big-endian GGUF file. Get the little-endian version.", source_);
    }
    if (version != 2 && version != 3) {
        throw Error("{} has GGUF version {}, and KVScope reads 2 and 3. Get another conversion of the model.", source_,
                    version);
    }
    const std::uint64_t tensorCount = reader.count(maxEntries, "tensors");
    const std::uint64_t valueCount = reader.count(maxEntries, "keys");
    for (std::uint64_t index = 0; index < valueCount; ++index) {
        readValue(reader);
    }
    const auto alignment = static_cast<std::uint64_t>(whole("general.alignment", 32, 8, 1 << 30));
    if (!std::has_single_bit(alignment)) {
        refuse("general.alignment", "a power of two");
    }
    for (std::uint64_t index = 0; index < tensorCount; ++index) {
        readTensor(reader, alignment);
    }
    dataOffset_ = (reader.offset() + alignment - 1) / alignment * alignment;
}

void GgufHeader::readValue(Reader& reader) {
    const std::string key = reader.name();
    Value value;
    switch (const std::uint32_t type = reader.valueType()) {
    case Flag: value = reader.number(type) != 0; break;
    case Text: value = reader.text(); break;
    case Array: value = reader.list(); break;
    default: value = reader.number(type);
    }
    if (!values_.emplace(key, value).second) {
        reader.refuse(fmt::format("the key {} comes twice", printableName(key)));
    }
}

void GgufHeader::readTensor(Reader& reader, std::uint64_t alignment) {
    const std::string name = reader.name();
    const auto require = [&](bool holds, const char* otherwise) {
        if (!holds) {
            reader.refuse(fmt::format("the tensor {} {}", printableName(name), otherwise));
        }
    };
    const auto dimensions = reader.read<std::uint32_t>();
    require(dimensions >= 1 && dimensions <= maxDimensions, "has no dimensions, or more than four");
    GgufTensor tensor{.elements = 1};
    for (std::uint32_t index = 0; index < dimensions; ++index) {
        const auto size = reader.read<std::uint64_t>();
        require(size <= maxTensorExtent / std::max<std::int64_t>(tensor.elements, 1), "is impossibly large");
        tensor.shape.insert(tensor.shape.begin(), static_cast<std::int64_t>(size));
        tensor.elements *= tensor.shape.front();
    }
    tensor.type = reader.read<std::uint32_t>();
    tensor.offset = reader.read<std::uint64_t>();
    require(tensor.offset <= maxTensorExtent && tensor.offset % alignment == 0, "starts at an impossible offset");
    require(tensors_.emplace(name, std::move(tensor)).second, "comes twice");
}

std::vector<std::string> GgufHeader::keysStartingWith(const std::string& prefix) const {
    std::vector<std::string> keys;
    for (auto at = values_.lower_bound(prefix); at != values_.end() && at->first.starts_with(prefix); ++at) {
        keys.push_back(at->first);
    }
    return keys;
}

template <typename Kind>
const Kind* GgufHeader::find(const std::string& key, std::string_view expected) const {
    const auto found = values_.find(key);
    if (found == values_.end()) {
        return nullptr;
    }
    if (!std::holds_alternative<Kind>(found->second)) {
        refuse(key, expected);
    }
    return &std::get<Kind>(found->second);
}

std::int64_t GgufHeader::whole(const std::string& key, std::int64_t fallback, std::int64_t least,
                               std::int64_t most) const {
    const auto* value = find<double>(key, "a whole number");
    const double number = value != nullptr ? *value : static_cast<double>(fallback);
    if (!(number >= static_cast<double>(least) && number <= static_cast<double>(most)) ||
        number != std::floor(number)) {
        refuse(key, fmt::format("a whole number from {} to {}", least, most));
    }
    return static_cast<std::int64_t>(number);
}

double GgufHeader::number(const std::string& key, double fallback, double least, double most) const {
    const auto* value = find<double>(key, "a number");
    const double number = value != nullptr ? *value : fallback;
    if (!(number >= least && number <= most)) {
        refuse(key, fmt::format("a number from {:g} to {:g}", least, most));
    }
    return number;
}

bool GgufHeader::flag(const std::string& key, bool fallback) const {
    const auto* value = find<bool>(key, "true or false");
    return value != nullptr ? *value : fallback;
}

std::string_view GgufHeader::text(const std::string& key, std::string_view fallback) const {
    const auto* value = find<std::string_view>(key, "a string");
    return value != nullptr ? *value : fallback;
}

std::size_t GgufHeader::listSize(const std::string& key) const {
    const auto found = values_.find(key);
    const List* list = found != values_.end() ? std::get_if<List>(&found->second) : nullptr;
    return list != nullptr ? list->size : 0;
}

std::vector<double> GgufHeader::numbers(const std::string& key, std::size_t most) const {
    const std::string expected = fmt::format("a list of at most {} numbers", most);
    std::vector<double> numbers;
    if (const auto* list = find<List>(key, expected)) {
        if (list->elementType == Text || list->size > most) {
            refuse(key, expected);
        }
        Reader reader(list->bytes, source_);
        numbers.resize(list->size);
        std::generate(numbers.begin(), numbers.end(), [&] { return reader.number(list->elementType); });
    }
    return numbers;
}

std::vector<std::string_view> GgufHeader::texts(const std::string& key, std::size_t most) const {
    const std::string expected = fmt::format("a list of at most {} strings", most);
    std::vector<std::string_view> texts;
    if (const auto* list = find<List>(key, expected)) {
        if ((list->elementType != Text && list->size > 0) || list->size > most) {
            refuse(key, expected);
        }
        Reader reader(list->bytes, source_);
        texts.resize(list->size);
        std::generate(texts.begin(), texts.end(), [&] { return reader.text(); });
    }
    return texts;
}

void GgufHeader::refuse(const std::string& key, std::string_view expected) const {
    struct Describe {
        std::string operator()(double number) const { return fmt::format("{:.10g}", number); }
        std::string operator()(bool flag) const { return flag ? "true" : "false"; }
        std::string operator()(std::string_view text) const { return '"' + printableName(text) + '"'; }
        std::string operator()(const List& list) const {
            return fmt::format("a list of {} {}", list.size, list.elementType == Text ? "strings" : "numbers");
        }
    };
    const auto found = values_.find(key);
    throw Error("{}: {} is {}, but KVScope needs {}.", source_, printableName(key),
                found != values_.end() ? std::visit(Describe{}, found->second) : "missing", expected);
}

std::string printableName(std::string_view bytes) {
    std::string name(bytes.substr(0, 80));
    std::replace_if(name.begin(), name.end(), [](char byte) { return byte < ' ' || byte > '~'; }, '?');
    return name;
}

}  // namespace kvscope
