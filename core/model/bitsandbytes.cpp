#include "model/bitsandbytes.h"

#include "error.h"
#include "plain_text.h"
#include "support/json_section.h"
#include "weight_codes.h"

#include <nlohmann/json.hpp>

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace kvscope {
namespace {

constexpr WeightTypeFacts blockFacts = factsOf(WeightType::NF4);  // FP4's are the same
constexpr std::size_t maxStateBytes = 4096;
constexpr int maxSize = std::numeric_limits<int>::max();

std::string stateNameOf(const std::string& weight, WeightType type) {
    return weight + (type == WeightType::NF4 ? ".quant_state.bitsandbytes__nf4" : ".quant_state.bitsandbytes__fp4");
}

std::int64_t blocksFor(std::int64_t elements, std::int64_t blockElements) {
    return (elements + blockElements - 1) / blockElements;
}

bool linesUpWithBlocks(std::int64_t columns, std::int64_t storedBlockWeights) {
    return columns % blockFacts.blockWeights == 0 && storedBlockWeights % blockFacts.blockWeights == 0;
}

float floatAt(const std::byte* floats, std::int64_t index) {
    float value = 0;
    std::memcpy(&value, floats + index * sizeof value, sizeof value);
    return value;
}

// bitsandbytes stores weights 2i and 2i + 1 in the high and low nibbles of byte i. KVScope stores weights j and j + 16
// in the low and high nibbles of byte j.
void regroupHalfBlock(const std::byte* stored, std::byte* half) {
    constexpr std::uint64_t evenBytes = 0x00FF00FF00FF00FF;
    constexpr std::uint64_t lowCodes = 0x000F000F000F000F;
    const auto codeToAByte = [](const std::byte* fourBytes) {
        std::uint32_t packed = 0;
        std::memcpy(&packed, fourBytes, sizeof packed);
        std::uint64_t spread = (packed | std::uint64_t{packed} << 16) & 0x0000FFFF0000FFFF;
        spread = (spread | spread << 8) & evenBytes;
        return (spread >> 4 & lowCodes) | (spread & lowCodes) << 8;
    };
    const std::array words{codeToAByte(stored) | codeToAByte(stored + 8) << 4,
                           codeToAByte(stored + 4) | codeToAByte(stored + 12) << 4};
    std::memcpy(half, words.data(), sizeof words);
}

// A weight's codes and scales, all checked against its shape. Its blocks run on from one row into the next.
class PackedWeight {
public:
    PackedWeight(const StoredTensors& tensors, const std::string& name, const Shape& shape)
        : tensors_(tensors), name_(name), stored_(tensors.at(name)),
          type_(tensors.contains(stateNameOf(name, WeightType::NF4)) ? WeightType::NF4 : WeightType::FP4) {
        const Json description = readState();
        const JsonSection state(description, fmt::format("{}: the state of {}", stored_.file, stored_.name),
                                " Download the file again.");
        const std::vector<int> sizes = state.wholes("shape", 0, maxSize);
        stored_.requireShape(Shape(sizes.begin(), sizes.end()), shape);
        if (shape.size() != 2) {
            state.refuse("shape", "that of a matrix");
        }
        columns_ = shape[1];
        blockWeights_ = state.whole("blocksize", 0, 1, maxSize);

        // The codes are bytes, whatever type `quant_storage` has given them.
        const std::int64_t weights = shape[0] * columns_;
        codes_ = part("", stored_.type, blocksFor(weights, 2));
        const std::int64_t blocks = blocksFor(weights, blockWeights_);
        if (state.find("nested_blocksize") == nullptr) {
            scales_ = floats(".absmax", blocks);
        } else {
            nestedBlockScales_ = state.whole("nested_blocksize", 0, 1, maxSize);
            nestedOffset_ = static_cast<float>(state.number("nested_offset", NAN, -1e30, 1e30));
            scaleCodes_ = part(".absmax", "U8", blocks);
            scaleValues_ = floats(".nested_quant_map", 256);
            scales_ = floats(".nested_absmax", blocksFor(blocks, nestedBlockScales_));
        }
        requireUsualCodes();
    }

    WeightType copyType() const { return linesUpWithBlocks(columns_, blockWeights_) ? type_ : WeightType::F32; }

    void repack(RowRange rows, std::byte* copy) const {
        constexpr int halfBytes = blockFacts.blockWeights / 4;
        for (std::int64_t weight = rows.first * columns_; weight < rows.end * columns_;
             weight += blockFacts.blockWeights) {
            std::byte* block = copy + weight / blockFacts.blockWeights * blockFacts.blockBytes;
            const float scale = scaleOf(weight);
            std::memcpy(block, &scale, sizeof scale);
            regroupHalfBlock(codes_ + weight / 2, block + sizeof scale);
            regroupHalfBlock(codes_ + weight / 2 + halfBytes, block + sizeof scale + halfBytes);
        }
    }

    void widen(RowRange rows, std::byte* copy) const {
        const CodeValues<float> values = bitsandbytesValues(type_);
        for (std::int64_t weight = rows.first * columns_; weight < rows.end * columns_; ++weight) {
            const int pair = std::to_integer<int>(codes_[weight / 2]);
            const float value = values.of[weight % 2 == 0 ? pair >> 4 : pair & 15] * scaleOf(weight);
            std::memcpy(copy + weight * sizeof value, &value, sizeof value);
        }
    }

private:
    float scaleOf(std::int64_t weight) const {
        const std::int64_t block = weight / blockWeights_;
        if (scaleCodes_ == nullptr) {
            return floatAt(scales_, block);
        }
        const float value = floatAt(scaleValues_, std::to_integer<int>(scaleCodes_[block]));
        return value * floatAt(scales_, block / nestedBlockScales_) + nestedOffset_;
    }

    Json readState() const {
        const StoredTensor& state = tensors_.at(stateNameOf(name_, type_));
        try {
            return parseJson(asText(state.bytes).substr(0, maxStateBytes), state.name);
        } catch (const Error&) {
            throw Error("{}: {} is damaged. Download the file again.", state.file, state.name);
        }
    }

    const std::byte* part(const char* suffix, std::string_view type, std::int64_t bytes) const {
        const auto found = tensors_.find(name_ + suffix);
        if (found == tensors_.end()) {
            throw Error("{}: {}{} is missing, and the weight cannot be read without it. Download the model again.",
                        stored_.file, stored_.name, suffix);
        }
        const StoredTensor& tensor = found->second;
        if (tensor.type != type || std::ssize(tensor.bytes) != bytes) {
            throw Error("{}: {} takes {} bytes of {}, but the weight's shape needs {} of {}. Download the file again.",
                        tensor.file, tensor.name, tensor.bytes.size(), tensor.type, bytes, type);
        }
        return tensor.bytes.data();
    }

    const std::byte* floats(const char* suffix, std::int64_t count) const {
        return part(suffix, "F32", weightBytes(WeightType::F32, count));
    }

    // The kernels have the usual code values built in, so a file with other values is refused.
    void requireUsualCodes() const {
        const CodeValues<float> usual = bitsandbytesValues(type_);
        const std::byte* stored = floats(".quant_map", std::ssize(usual.of));
        for (int code = 0; code < std::ssize(usual.of); ++code) {
            if (const float value = floatAt(stored, code); !(std::abs(value - usual.of[code]) < 1e-6F)) {
                throw Error("{}: {}.quant_map gives code {} the value {}, but in {} it is {}. Quantise the model again "
                            "with bitsandbytes, or use its 16-bit version.",
                            stored_.file, stored_.name, code, value, factsOf(type_).name, usual.of[code]);
            }
        }
    }

    const StoredTensors& tensors_;
    const std::string& name_;
    const StoredTensor& stored_;
    WeightType type_;
    std::int64_t columns_ = 0;
    std::int64_t blockWeights_ = 0;
    const std::byte* codes_ = nullptr;
    const std::byte* scales_ = nullptr;  // one per block; with double quantisation, one per group of blocks

    // Double quantisation keeps a block's scale as a code of 8 bits.
    const std::byte* scaleCodes_ = nullptr;
    const std::byte* scaleValues_ = nullptr;
    std::int64_t nestedBlockScales_ = 0;
    float nestedOffset_ = 0;
};

}  // namespace

bool isPacked4Bit(const StoredTensors& tensors, const std::string& name) {
    return tensors.contains(stateNameOf(name, WeightType::NF4)) || tensors.contains(stateNameOf(name, WeightType::FP4));
}

std::uint64_t repackedBytesOf(const StoredTensors& tensors, const std::string& name) {
    const std::string nf4 = stateNameOf(name, WeightType::NF4);
    const StoredTensor& stored = tensors.at(tensors.contains(nf4) ? nf4 : stateNameOf(name, WeightType::FP4));
    const std::int64_t weights = 2 * std::ssize(tensors.at(name).bytes);
    try {
        const Json description = parseJson(asText(stored.bytes).substr(0, maxStateBytes), stored.name);
        const JsonSection state(description, stored.name);
        const std::vector<int> sizes = state.wholes("shape", 0, maxSize);
        const bool widens = !sizes.empty() && !linesUpWithBlocks(sizes.back(), state.whole("blocksize", 0, 1, maxSize));
        return weightBytes(widens ? WeightType::F32 : WeightType::NF4, weights);
    } catch (const Error&) {  // a broken state is reported when its weight is asked for
        return weightBytes(WeightType::NF4, weights);
    }
}

Tensor repack4Bit(const StoredTensors& tensors, const std::string& name, const Shape& shape, TensorCopies& copies) {
    const PackedWeight weight(tensors, name, shape);
    const auto write = isQuantised(weight.copyType()) ? &PackedWeight::repack : &PackedWeight::widen;
    return copies.makeOnce(name, weight.copyType(), shape,
                           [&](RowRange rows, std::byte* copy) { (weight.*write)(rows, copy); });
}

}  // namespace kvscope
