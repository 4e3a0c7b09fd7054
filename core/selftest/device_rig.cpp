#include "selftest/device_rig.h"

#include "cpu/blocks.h"
#include "cpu/rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace kvscope::selftest {
namespace {

// Cuts `value` down to what the type holds exactly, and returns its bits.
std::uint16_t narrow(float& value, WeightType type) {
    if (std::abs(value) < 0x1p-14F) {
        value = 0;
        return 0;
    }
    const std::uint32_t bits = std::bit_cast<std::uint32_t>(value) & (type == WeightType::BF16 ? ~0xFFFFU : ~0x1FFFU);
    value = std::bit_cast<float>(bits);
    constexpr std::uint32_t exponentShift = (127 - 15) << 23;
    return type == WeightType::BF16 ? bits >> 16 : (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - exponentShift) >> 13;
}

// Where a block keeps its floating-point factors. Its other bytes are valid whatever they hold.
struct BlockFactors {
    int scaleAt = 0;
    float spread = 1;    // the deviation of the weights that random bytes give with a scale of 1
    float offsetBy = 0;  // if not 0, an offset follows the scale, and this multiple of the scale centres the weights
};

BlockFactors factorsOf(WeightType type) {
    switch (type) {
    case WeightType::Q4_0: return {0, 4.6F};
    case WeightType::Q4_1: return {0, 4.6F, -7.5F};
    case WeightType::Q5_0: return {0, 9.2F};
    case WeightType::Q5_1: return {0, 9.2F, -15.5F};
    case WeightType::Q2_K: return {80, 14, 1.5F};
    case WeightType::Q3_K: return {108, 43};
    case WeightType::Q4_K: return {0, 260, 7.5F};
    case WeightType::Q5_K: return {0, 530, 15.5F};
    case WeightType::Q6_K: return {208, 1370};
    case WeightType::Q1_0: return {0, 1};
    case WeightType::Q2_0: return {0, 1.2F};
    case WeightType::MXFP4: return {0, 2.9F};
    case WeightType::IQ1_S: return {0, 7.5F};
    case WeightType::IQ1_M: return {48, 7.5F};
    case WeightType::IQ2_XXS:
    case WeightType::IQ2_XS:
    case WeightType::IQ2_S: return {0, 55};
    case WeightType::IQ3_XXS:
    case WeightType::IQ3_S: return {0, 145};
    case WeightType::IQ4_XS: return {0, 1270};
    case WeightType::F8_B128: return {0, 110};
    case WeightType::NF4:
    case WeightType::FP4: return {0, 0.5F};
    default: return {0, 72};
    }
}

// Gives a block of random bytes its scale. NVFP4 and F8_E4M3 have no factor, so their large exponents are cleared.
void setScale(WeightType type, std::span<std::uint8_t> block, float scale, float offset) {
    const BlockFactors factors = factorsOf(type);
    std::array<std::uint16_t, 2> halves{};
    narrowRowToHalf(std::array{scale, offset}, halves.data());
    switch (type) {
    case WeightType::MXFP4: block[0] = static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(scale) >> 23); break;
    case WeightType::NVFP4: std::ranges::for_each(block.first(4), [](std::uint8_t& byte) { byte &= 0x0F; }); break;
    case WeightType::F8_E4M3: std::ranges::for_each(block, [](std::uint8_t& byte) { byte &= 0x9F; }); break;
    case WeightType::IQ1_M:
        for (int nibble = 0; nibble < 4; ++nibble) {
            std::uint8_t& byte = block[factors.scaleAt + 2 * nibble + 1];
            byte = static_cast<std::uint8_t>((byte & 15) | halves[0] >> 4 * nibble << 4);
        }
        break;
    case WeightType::F8_B128:
    case WeightType::NF4:
    case WeightType::FP4: std::memcpy(block.data(), &scale, sizeof(scale)); break;
    default: std::memcpy(&block[factors.scaleAt], halves.data(), factors.offsetBy != 0 ? 4 : 2);
    }
}

}  // namespace

StepSequence& StepPlan::add(int first, int count) {
    const auto firstToken = static_cast<int>(tokens.size());
    for (int position = first; position < first + count; ++position) {
        tokens.push_back({0, position, static_cast<int>(sequences.size()), position});
    }
    return sequences.emplace_back(StepSequence{firstToken, count});
}

Floats DeviceRig::random(std::size_t count, float deviation) {
    const float reach = deviation * std::sqrt(3.0F);
    Floats values(count);
    for (float& value : values) {
        value = (static_cast<float>(generator_()) * 0x1p-31F - 1) * reach;
    }
    return values;
}

TestLinear DeviceRig::quantisedLinear(int rows, int columns, WeightType type,
                                      const std::function<std::uint8_t()>& nextByte) {
    Floats weights(static_cast<std::size_t>(rows) * columns);
    std::vector<std::uint8_t> bytes(weightBytes(type, std::ssize(weights)));
    std::ranges::generate(bytes, nextByte);
    const float deviation = 1 / std::sqrt(static_cast<float>(columns));
    const BlockFactors factors = factorsOf(type);
    for (std::size_t start = 0; start < bytes.size(); start += factsOf(type).blockBytes) {
        const Floats jitter = random(3, 0.2F);
        const float scale = std::copysign(deviation / factors.spread * (1 + jitter[0]), jitter[1]);
        setScale(type, std::span(bytes).subspan(start, factsOf(type).blockBytes), scale,
                 scale * factors.offsetBy * (1 + jitter[2]));
    }
    widenBlocks(bytes.data(), type, weights);  // a fixture checks this against the formats' own libraries
    return {{matrix(rows, columns, type, std::as_bytes(std::span(bytes)))}, weights};
}

TestLinear DeviceRig::plainLinear(int rows, int columns, WeightType type) {
    Floats weights = random(static_cast<std::size_t>(rows) * columns, 1 / std::sqrt(static_cast<float>(columns)));
    if (type == WeightType::F32) {
        return {{matrix(rows, columns, type, std::as_bytes(std::span(weights)))}, weights};
    }
    std::vector<std::uint16_t> bits(weights.size());
    std::ranges::transform(weights, bits.begin(), [type](float& value) { return narrow(value, type); });
    return {{matrix(rows, columns, type, std::as_bytes(std::span(bits)))}, weights};
}

// Uploads the matrix in two pieces, as the loader does with a large matrix.
Matrix DeviceRig::matrix(int rows, int columns, WeightType type, std::span<const std::byte> bytes) {
    const Matrix matrix{reserve<std::uint8_t>(bytes.size()), type, rows, columns};
    const int firstRows = (rows + 2) / 3;
    const std::size_t firstBytes = weightBytes(type, std::int64_t{firstRows} * columns);
    device_.uploadRows(matrix, 0, bytes.first(firstBytes));
    if (firstRows < rows) {
        device_.uploadRows(matrix, firstRows, bytes.subspan(firstBytes));
    }
    return matrix;
}

TestLinear DeviceRig::linear(int rows, int columns, WeightType type, bool hasBias) {
    const auto randomByte = [this] { return static_cast<std::uint8_t>(generator_()); };
    TestLinear linear =
        isQuantised(type) ? quantisedLinear(rows, columns, type, randomByte) : plainLinear(rows, columns, type);
    if (hasBias) {
        linear.bias = random(rows);
        linear.onDevice.bias = put(linear.bias);
    }
    return linear;
}

TestLinear DeviceRig::adapted(TestLinear base, int rank, WeightType type) {
    const TestLinear down = linear(rank, base.onDevice.weight.columns, type, false);
    const TestLinear up = linear(base.onDevice.weight.rows, rank, type, false);
    base.onDevice.adapter = {down.onDevice.weight, up.onDevice.weight, 0.75F};
    base.down = down.weights;
    base.up = up.weights;
    return base;
}

TestLinear DeviceRig::rowScaled(TestLinear base) {
    const TestNorm nearOne = norm(base.onDevice.weight.rows);
    base.rowScales = nearOne.scale;
    base.onDevice.rowScales = nearOne.onDevice.scale;
    return base;
}

TestNorm DeviceRig::norm(int columns, bool present) {
    if (!present) {
        return {};
    }
    Floats scale = random(columns, 0.3F);
    for (float& value : scale) {
        value += 1;
    }
    return {{put(scale), 0.05F}, scale};  // the epsilon is large, so that a kernel that omits it fails
}

TestNorm DeviceRig::layerNorm(int columns) {
    TestNorm made = norm(columns);
    made.bias = random(columns, 0.5F);
    made.onDevice.bias = put(made.bias);
    return made;
}

Step DeviceRig::step(const StepPlan& plan) {
    const std::size_t sequences = plan.sequences.size();
    return {put(plan.tokens),
            put(plan.sequences),
            put(std::vector<FaultRecord>(sequences)),
            reserve<Sample>(sequences),
            put(std::vector<AttendedRange>(sequences * testLayerCount)),
            static_cast<int>(plan.tokens.size()),
            static_cast<int>(sequences),
            testLayerCount};
}

TestCache::TestCache(DeviceRig& rig, int kvHeads, int headDim, int windowTokens, int sequences, int slotsEach)
    : slotLimit(slotsEach), tables(sequences) {
    const int blocks = (slotLimit + pageTokens - 1) / pageTokens;
    const int pageCount = sequences * blocks;
    const std::int64_t partBytes = layerPageBytes(kvHeads, headDim);
    shape = {nullptr, pageCount, 1, partBytes, testLayer, windowTokens, kvHeads, headDim};
    // Only the tags are zeroed, so that a slot which is multiplied by zero rather than skipped gives a NaN.
    std::vector<std::uint16_t> page(partBytes, 0x7FFF);
    std::fill_n(page.begin() + partBytes / 2, pageTagBytes / 2, 0);
    for (int index = 0; index < pageCount; ++index) {
        const auto generation = static_cast<std::uint32_t>(index + 1);
        pages.push_back({reinterpret_cast<std::byte*>(rig.put(page)), generation});
        std::vector<PageReference>& table = tables[index % sequences];
        table.insert(table.begin(), {index, generation});
    }
}

void TestCache::addChunk(DeviceRig& rig, StepPlan& plan, int sequence, int first, int count) const {
    std::vector<PageReference> groups(tables[sequence].size());
    groups.insert(groups.end(), tables[sequence].begin(), tables[sequence].end());
    StepSequence& added = plan.add(first, count);
    added.slotLimit = slotLimit;
    added.tableBlocks = static_cast<int>(tables[sequence].size());
    added.tables = rig.put(groups);
}

LayerCache TestCache::onDevice(DeviceRig& rig) const {
    LayerCache cache = shape;
    cache.pages = rig.put(pages);
    return cache;
}

}  // namespace kvscope::selftest
