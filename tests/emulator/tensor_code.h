// The contents of gpu/tensor_cores.cuh, for kernels that are compiled as host C++.
#pragma once

#include "device_code.h"

namespace kvscope::emulator {

enum class FactorType { Bfloat, Half };

// These two need all 32 lanes of the warp.
float4 multiplyFragments(FactorType type, uint4 a, uint2 b, float4 c, std::source_location site);
uint4 dealMatrices(uint4 row, bool transposed, std::source_location site);

// Ends the kernel on a GPU that is too old for the instruction.
void requireAmpere(const char* instruction);

// Ends the kernel unless this is an aligned row of 16 bytes in shared memory.
void checkSharedRow(const void* address);

}  // namespace kvscope::emulator

namespace kvscope::gpu {

inline constexpr bool hasTensorCores = true;

inline std::uint32_t packBfloats(float first, float second) {
    return floatToBfloat(first) | std::uint32_t{floatToBfloat(second)} << 16;
}

inline std::uint32_t packHalves(float first, float second) {
    return floatToHalf(first) | std::uint32_t{floatToHalf(second)} << 16;
}

inline void multiplyAs(emulator::FactorType type, uint4 a, uint2 b, float (&c)[4], std::source_location site) {
    const float4 sums = emulator::multiplyFragments(type, a, b, {c[0], c[1], c[2], c[3]}, site);
    c[0] = sums.x;
    c[1] = sums.y;
    c[2] = sums.z;
    c[3] = sums.w;
}

inline void multiplyBfloats(uint4 a, uint2 b, float (&c)[4],
                            std::source_location site = std::source_location::current()) {
    multiplyAs(emulator::FactorType::Bfloat, a, b, c, site);
}

inline void multiplyHalves(uint4 a, uint2 b, float (&c)[4],
                           std::source_location site = std::source_location::current()) {
    multiplyAs(emulator::FactorType::Half, a, b, c, site);
}

// Each lane reads the row that it names here, where the sanitizers see it, and the warp then deals the elements out.
inline uint4 loadMatrices(const uint4* row, std::source_location site = std::source_location::current()) {
    emulator::checkSharedRow(row);
    return emulator::dealMatrices(loadVector<uint4>(row), false, site);
}

inline uint4 loadMatricesTransposed(const uint4* row, std::source_location site = std::source_location::current()) {
    emulator::checkSharedRow(row);
    return emulator::dealMatrices(loadVector<uint4>(row), true, site);
}

// A copy may land at any time until it is waited for. So its destination turns into NaNs at once and gets the data only
// at the wait, which spoils the result of a kernel that reads it too late or too early.
inline void startCopy(uint4* destination, const void* source, bool present) {
    emulator::requireAmpere("cp.async");
    emulator::checkSharedRow(destination);
    emulator::holdCopy({destination, present ? loadVector<uint4>(source) : uint4{}});
    storeVector(destination, uint4{~0U, ~0U, ~0U, ~0U});
}

inline void finishCopies() {
    for (emulator::HeldCopy copy = emulator::takeCopy(); copy.destination != nullptr; copy = emulator::takeCopy()) {
        storeVector(copy.destination, copy.data);
    }
}

}  // namespace kvscope::gpu
