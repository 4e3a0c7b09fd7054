// mma.sync.m16n8k16 and ldmatrix.x4, by the layouts of the PTX manual. fragment_layouts_test holds them against CuTe's.
#include "machine.h"
#include "tensor_code.h"

#include <array>

namespace kvscope::emulator {
namespace {

constexpr int lanesInWarp = 32;

using FourFloats [[gnu::vector_size(16)]] = float;

struct Fragments {
    FactorType type;
    std::array<std::uint32_t, 4> a;  // two factors in each word
    std::array<std::uint32_t, 2> b;
    FourFloats c;
};

struct MatrixRow {
    bool transposed;
    std::array<std::uint16_t, 8> offered;
    std::array<std::uint16_t, 8> received;
};

const float* widenedHalves() {
    static const std::vector<float> halves = [] {
        std::vector<float> values(1 << 16);
        for (std::size_t index = 0; index < values.size(); ++index) {
            values[index] = gpu::halfToFloat(static_cast<std::uint16_t>(index));
        }
        return values;
    }();
    return halves.data();
}

// Most of a real model's time on the emulator is spent here, so the loops are unrolled and the sums are vectors.
void multiplyForWarp(void* const* operands) {
    const float* halves = widenedHalves();
    float a[16][16];
    FourFloats b[16][2];
    for (int lane = 0; lane < lanesInWarp; ++lane) {
        const auto& own = *static_cast<const Fragments*>(operands[lane]);
        const auto widen = [halves, isHalf = own.type == FactorType::Half](const auto& words, int index) {
            const std::uint32_t bits = words[index / 2] >> index % 2 * 16 & 0xFFFF;
            return isHalf ? halves[bits] : std::bit_cast<float>(bits << 16);
        };
        const int group = lane / 4;
        const int pair = lane % 4 * 2;
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) {
            a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = widen(own.a, i);
        }
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
            b[pair + i % 2 + i / 2 * 8][group / 4][group % 4] = widen(own.b, i);
        }
    }
    for (int group = 0; group < 8; ++group) {
        FourFloats product[2][2]{};  // of the rows `group` and `group + 8`
#pragma GCC unroll 16
        for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) {
                product[i / 2][i % 2] += a[group + i / 2 * 8][k] * b[k][i % 2];
            }
        }
#pragma GCC unroll 4
        for (int lane = 0; lane < 4; ++lane) {
            const FourFloats upper = product[0][lane / 2];
            const FourFloats lower = product[1][lane / 2];
            const int first = lane % 2 * 2;
            static_cast<Fragments*>(operands[group * 4 + lane])->c +=
                FourFloats{upper[first], upper[first + 1], lower[first], lower[first + 1]};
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
    Fragments own{type, {a.x, a.y, a.z, a.w}, {b.x, b.y}, {c.x, c.y, c.z, c.w}};
    computeAsWarp(&own, multiplyForWarp, site);
    return std::bit_cast<float4>(own.c);
}

uint4 dealMatrices(uint4 row, bool transposed, std::source_location site) {
    MatrixRow own{transposed, std::bit_cast<decltype(own.offered)>(row), {}};
    computeAsWarp(&own, dealForWarp, site);
    return std::bit_cast<uint4>(own.received);
}

}  // namespace kvscope::emulator
