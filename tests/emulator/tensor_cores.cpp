// mma.sync.m16n8k16 and ldmatrix.x4, by the layouts of the PTX manual. fragment_layouts_test holds them against CuTe's.
#include "machine.h"
#include "tensor_code.h"

#include <array>

namespace kvscope::emulator {
namespace {

constexpr int lanesInWarp = 32;

struct Fragments {
    FactorType type;
    std::array<std::uint16_t, 8> a;
    std::array<std::uint16_t, 4> b;
    std::array<float, 4> c;
};

struct MatrixRow {
    bool transposed;
    std::array<std::uint16_t, 8> offered;
    std::array<std::uint16_t, 8> received;
};

float widenFactor(FactorType type, std::uint16_t bits) {
    static const std::vector<float> halves = [] {
        std::vector<float> values(1 << 16);
        for (std::size_t index = 0; index < values.size(); ++index) {
            values[index] = gpu::halfToFloat(static_cast<std::uint16_t>(index));
        }
        return values;
    }();
    return type == FactorType::Half ? halves[bits] : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

void multiplyForWarp(void* const* operands) {
    std::array<std::array<float, 16>, 16> a;
    std::array<std::array<float, 8>, 16> b;
    for (int lane = 0; lane < lanesInWarp; ++lane) {
        const auto& own = *static_cast<const Fragments*>(operands[lane]);
        const int group = lane / 4;
        const int pair = lane % 4 * 2;
        for (int i = 0; i < 8; ++i) {
            a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = widenFactor(own.type, own.a[i]);
        }
        for (int i = 0; i < 4; ++i) {
            b[pair + i % 2 + i / 2 * 8][group] = widenFactor(own.type, own.b[i]);
        }
    }
    std::array<std::array<float, 8>, 16> product{};
    for (int row = 0; row < 16; ++row) {
        for (int k = 0; k < 16; ++k) {
            for (int column = 0; column < 8; ++column) {
                product[row][column] += a[row][k] * b[k][column];
            }
        }
    }
    for (int lane = 0; lane < lanesInWarp; ++lane) {
        for (int i = 0; i < 4; ++i) {
            static_cast<Fragments*>(operands[lane])->c[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
        }
    }
}

void dealForWarp(void* const* operands) {
    for (int lane = 0; lane < lanesInWarp; ++lane) {
        auto& own = *static_cast<MatrixRow*>(operands[lane]);
        for (int i = 0; i < 8; ++i) {
            const int across = lane % 4 * 2 + i % 2;
            const int row = own.transposed ? across : lane / 4;
            const int column = own.transposed ? lane / 4 : across;
            own.received[i] = static_cast<const MatrixRow*>(operands[i / 2 * 8 + row])->offered[column];
        }
    }
}

}  // namespace

void requireAmpere(const char* instruction) {
    if (const int architecture = machine().settings.architecture; architecture < 80) {
        failKernel(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s needs sm_80, and this GPU is sm_%d", instruction, architecture);
    }
}

void checkSharedRow(const void* address) {
    checkAccess(address, sizeof(uint4), sizeof(uint4));
    if (!reachableMemory.shared.isAllocated(reinterpret_cast<std::uintptr_t>(address))) {
        failKernel(CUDA_ERROR_INVALID_ADDRESS_SPACE, "thread %u names %p, which is not shared memory", threadIndex().x,
                   address);
    }
}

float4 multiplyFragments(FactorType type, uint4 a, uint2 b, float4 c, std::source_location site) {
    requireAmpere("mma.m16n8k16");
    Fragments own{type, std::bit_cast<decltype(own.a)>(a), std::bit_cast<decltype(own.b)>(b),
                  std::bit_cast<decltype(own.c)>(c)};
    computeAsWarp(&own, multiplyForWarp, site);
    return std::bit_cast<float4>(own.c);
}

uint4 dealMatrices(uint4 row, bool transposed, std::source_location site) {
    MatrixRow own{transposed, std::bit_cast<decltype(own.offered)>(row), {}};
    computeAsWarp(&own, dealForWarp, site);
    return std::bit_cast<uint4>(own.received);
}

}  // namespace kvscope::emulator
