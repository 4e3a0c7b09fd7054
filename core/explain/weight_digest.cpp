#include "explain/weight_digest.h"

#include "cpu/rows.h"
#include "error.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

namespace kvscope {
namespace {

// The 16-bit elements of a block sum to less than 2^31, and a block fits the first-level cache in every type.
constexpr std::int64_t digestBlockElements = 4096;

// At -O2, GCC vectorises only a loop of a fixed length whose body has no branches.
template <typename Body>
void forEachElement(std::int64_t count, const Body& body) {
    constexpr std::int64_t run = 64;
    std::int64_t first = 0;
    for (; first + run <= count; first += run) {
        for (std::int64_t offset = 0; offset < run; ++offset) {
            body(first + offset);
        }
    }
    for (; first < count; ++first) {
        body(first);
    }
}

void roundToBfloats(const float* values, std::int64_t count, std::uint16_t* output) {
    forEachElement(count, [&](std::int64_t index) {
        const auto bits = std::bit_cast<std::uint32_t>(values[index]);
        output[index] = static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    });
}

// The kernels' own conversion does not promise ties to even on a processor without F16C.
void roundToHalves(const float* values, std::int64_t count, std::uint16_t* output) {
    constexpr std::int32_t smallestNormal = (127 - 14) << 23;
    constexpr std::int32_t firstTooLarge = (127 + 16) << 23;
    constexpr std::int32_t exponentChange = (127 - 15) << 23;
    forEachElement(count, [&](std::int64_t index) {
        const auto bits = std::bit_cast<std::int32_t>(values[index]);
        const std::int32_t size = std::min(bits & 0x7FFFFFFF, firstTooLarge);
        const std::int32_t normal = (size - exponentChange + 0xFFF + (size >> 13 & 1)) >> 13;
        // A float near 0.5 has the spacing of subnormal halves, so the addition does the rounding.
        const std::int32_t subnormal =
            std::bit_cast<std::int32_t>(std::bit_cast<float>(size) + 0.5F) - std::bit_cast<std::int32_t>(0.5F);
        const std::int32_t isSmall = -static_cast<std::int32_t>(size < smallestNormal);
        output[index] = static_cast<std::uint16_t>((bits >> 16 & 0x8000) | (subnormal & isSmall) | (normal & ~isSmall));
    });
}

template <typename Integer>
Integer integerAt(const std::byte* elements, std::int64_t index) {
    Integer value = 0;
    std::memcpy(&value, elements + index * sizeof(Integer), sizeof(Integer));
    return value;
}

template <typename Integer>
std::int64_t sumOfIntegers(const std::byte* elements, std::int64_t count) {
    std::conditional_t<sizeof(Integer) == 2, std::int32_t, std::int64_t> sum = 0;
    forEachElement(count, [&](std::int64_t index) { sum += integerAt<Integer>(elements, index); });
    return sum;
}

template <typename Integer>
std::int64_t sumWeightedByIndex(const std::byte* elements, std::int64_t count) {
    std::int64_t sum = 0;
    forEachElement(count, [&](std::int64_t index) { sum += index * integerAt<Integer>(elements, index); });
    return sum;
}

// Gives blocks of stored values as they would lie in memory after both roundings.
class BlockRounder {
public:
    BlockRounder(WeightType through, WeightType type) : through_(through), type_(type) {}

    const std::byte* round(const Tensor& tensor, std::int64_t first, std::int64_t count) {
        const bool roundsTwice = through_ != WeightType::F32 && through_ != tensor.type && through_ != type_;
        if (tensor.type == type_ && !roundsTwice) {
            return tensor.bytes.data() + weightBytes(type_, first);
        }
        const std::span<float> floats = std::span(floats_).first(count);
        widenRow(tensor.bytes.data(), tensor.type, first, floats);
        if (roundsTwice) {
            widenRow(narrow(through_, count), through_, 0, floats);
        }
        return type_ == WeightType::F32 ? std::as_bytes(floats).data() : narrow(type_, count);
    }

private:
    const std::byte* narrow(WeightType type, std::int64_t count) {
        (type == WeightType::BF16 ? roundToBfloats : roundToHalves)(floats_.data(), count, narrowed_.data());
        return std::as_bytes(std::span(narrowed_)).data();
    }

    WeightType through_;
    WeightType type_;
    std::array<float, digestBlockElements> floats_{};
    std::array<std::uint16_t, digestBlockElements> narrowed_{};
};

// The sums are unsigned, since they are meant to wrap.
template <typename Integer>
void addToDigest(const DigestPart& part, BlockRounder& rounder, WeightDigest& digest, const std::stop_token& stop) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
        throwIfCancelled(stop);
        for (std::int64_t column = 0; column < part.columns; column += digestBlockElements) {
            const std::int64_t count = std::min(digestBlockElements, part.columns - column);
            const std::byte* elements = rounder.round(part.tensor, row * part.columns + column, count);
            const auto sum = static_cast<std::uint64_t>(sumOfIntegers<Integer>(elements, count));
            digest[0] += sum;
            digest[1] += sum * (1 + part.firstRow + row * part.rowStep + column * part.columnStep);
            if (part.columnStep != 0) {
                digest[1] += static_cast<std::uint64_t>(sumWeightedByIndex<Integer>(elements, count)) * part.columnStep;
            }
        }
    }
}

}  // namespace

WeightDigest digestOfParts(std::span<const DigestPart> parts, WeightType through, WeightType type,
                           const std::stop_token& stop) {
    BlockRounder rounder(through, type);
    WeightDigest digest{};
    for (const DigestPart& part : parts) {
        (type == WeightType::F32 ? addToDigest<std::int32_t> : addToDigest<std::int16_t>)(part, rounder, digest, stop);
    }
    return digest;
}

}  // namespace kvscope
