// CUDA's keywords and intrinsics, and the contents of gpu/hardware.cuh, for kernels that are compiled as host C++.
#pragma once

#include <vector_types.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>

#undef __global__
#undef __device__
#undef __grid_constant__
#undef __launch_bounds__
#define __global__ [[gnu::visibility("hidden")]]
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define KVSCOPE_UNROLL
#define KVSCOPE_UNROLL_BY_4
#define KVSCOPE_DO_NOT_UNROLL

namespace kvscope::emulator {

// They never change during one thread's run, which is all that a kernel can see.
[[gnu::const]] uint3 threadIndex();
[[gnu::const]] uint3 blockIndex();
[[gnu::const]] uint3 gridSize();

void blockBarrier(std::source_location site);
void warpBarrier(unsigned mask, std::source_location site);
std::uint64_t shuffleXor(unsigned mask, std::uint64_t bits, int distance, std::source_location site);

// Waits for all 32 lanes, and then calls `compute` once with the operands of each. As on a GPU, it orders no memory.
void computeAsWarp(void* operands, void (*compute)(void* const* everyLanesOperands), std::source_location site);

// An asynchronous copy that its thread has started and not yet waited for.
struct HeldCopy {
    void* destination = nullptr;
    uint4 data{};
};

void holdCopy(HeldCopy copy);
HeldCopy takeCopy();  // with no destination if the thread has none left

// Lets the warp's other lanes run, as a GPU may at any time.
void yieldToOtherLanes();

// `key` tells one shared object from another.
void* sharedBytes(const void* key, std::size_t bytes);

// Ends the kernel unless this is aligned memory that a kernel may use.
void checkAccess(const void* address, std::size_t bytes, std::size_t alignment);

// Atomic accesses go through these. They are checked, but hidden from TSan, so they neither race nor synchronise.
std::uint64_t loadAtomically(const void* address, std::size_t bytes);
void storeAtomically(void* address, std::size_t bytes, std::uint64_t bits);

using SixteenBytes [[gnu::vector_size(16)]] = std::uint32_t;

template <typename Value>
using BitsOf = std::conditional_t<sizeof(Value) == 4, std::uint32_t, std::uint64_t>;

template <typename Value>
Value fromBits(std::uint64_t bits) {
    return __builtin_bit_cast(Value, static_cast<BitsOf<Value>>(bits));
}

template <typename Value>
std::uint64_t toBits(Value value) {
    return __builtin_bit_cast(BitsOf<Value>, value);
}

template <typename Value, typename Update>
Value updateAtomically(Value* address, Update update) {
    const auto old = fromBits<Value>(loadAtomically(address, sizeof(Value)));
    storeAtomically(address, sizeof(Value), toBits<Value>(update(old)));
    return old;
}

}  // namespace kvscope::emulator

#define threadIdx kvscope::emulator::threadIndex()
#define blockIdx kvscope::emulator::blockIndex()
#define gridDim kvscope::emulator::gridSize()

inline void __syncthreads(std::source_location site = std::source_location::current()) {
    kvscope::emulator::blockBarrier(site);
}

inline void __syncwarp(unsigned mask = ~0U, std::source_location site = std::source_location::current()) {
    kvscope::emulator::warpBarrier(mask, site);
}

template <typename Value>
Value __shfl_xor_sync(unsigned mask, Value value, int distance,
                      std::source_location site = std::source_location::current()) {
    using namespace kvscope::emulator;
    return fromBits<Value>(shuffleXor(mask, toBits(value), distance, site));
}

inline void __threadfence() {
    kvscope::emulator::yieldToOtherLanes();
}

inline void __nanosleep(unsigned /*nanoseconds*/) {
    kvscope::emulator::yieldToOtherLanes();
}

template <typename Value>
Value atomicAdd(Value* address, Value value) {
    return kvscope::emulator::updateAtomically(address, [=](Value old) { return old + value; });
}

template <typename Value>
Value atomicExch(Value* address, Value value) {
    return kvscope::emulator::updateAtomically(address, [=](Value) { return value; });
}

template <typename Value>
Value atomicMin(Value* address, Value value) {
    return kvscope::emulator::updateAtomically(address, [=](Value old) { return value < old ? value : old; });
}

template <typename Value>
Value atomicMax(Value* address, Value value) {
    return kvscope::emulator::updateAtomically(address, [=](Value old) { return value > old ? value : old; });
}

template <typename Value>
Value atomicCAS(Value* address, Value expected, Value value) {
    kvscope::emulator::yieldToOtherLanes();
    return kvscope::emulator::updateAtomically(address, [=](Value old) { return old == expected ? value : old; });
}

inline float __uint_as_float(std::uint32_t bits) {
    return __builtin_bit_cast(float, bits);
}

inline std::uint32_t __float_as_uint(float value) {
    return __builtin_bit_cast(std::uint32_t, value);
}

// Each of the selector's four lowest nibbles picks one of the eight bytes.
inline std::uint32_t __byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
    const auto picked = [bytes = std::uint64_t{high} << 32 | low, selector](int place) {
        return static_cast<std::uint32_t>(bytes >> (selector >> 4 * place & 7) * 8 & 0xFF) << 8 * place;
    };
    return picked(0) | picked(1) | picked(2) | picked(3);
}

template <typename Value>
Value __ldg(const Value* address) {
    if constexpr (std::is_class_v<Value>) {
        return __builtin_bit_cast(Value, *reinterpret_cast<const volatile kvscope::emulator::BitsOf<Value>*>(address));
    } else {
        return *address;
    }
}

inline float __fdividef(float dividend, float divisor) {
    return dividend / divisor;
}

inline float rsqrtf(float value) {
    return 1 / sqrtf(value);
}

namespace kvscope::gpu {

template <typename Storage>
Storage& sharedMemory() {
    static const char key = 0;
    return *static_cast<Storage*>(emulator::sharedBytes(&key, sizeof(Storage)));
}

template <typename Vector>
Vector loadVector(const void* address) {
    if (reinterpret_cast<std::uintptr_t>(address) % sizeof(Vector) != 0) {
        emulator::checkAccess(address, sizeof(Vector), sizeof(Vector));
    }
    // As one access, which the compiler would otherwise cut into the vector's members.
    using Whole = std::conditional_t<sizeof(Vector) == 16, emulator::SixteenBytes, std::uint64_t>;
    const Whole whole = *static_cast<const volatile Whole*>(address);
    return __builtin_bit_cast(Vector, whole);
}

template <typename Vector>
void storeVector(void* address, Vector vector) {
    emulator::checkAccess(address, sizeof(Vector), sizeof(Vector));
    *static_cast<Vector*>(address) = vector;
}

inline uint4 loadStreaming(const void* address) {
    return loadVector<uint4>(address);
}

template <typename Word>
Word loadCoherent(const Word& word) {
    return emulator::fromBits<Word>(emulator::loadAtomically(&word, sizeof(Word)));
}

template <typename Word>
void storeCoherent(Word& word, Word value) {
    emulator::storeAtomically(&word, sizeof(Word), emulator::toBits(value));
    emulator::yieldToOtherLanes();
}

inline std::uint32_t byteOf(std::uint32_t word, int byte) {
    return word >> (8 * byte) & 0xFF;
}

inline constexpr float byteBias = 0x1p23F;

inline float biasedByte(std::uint32_t word, int byte) {
    return byteBias + static_cast<float>(byteOf(word, byte));
}

inline constexpr float smallByteBias = 128;

// As on a GPU, a byte of 128 or more spills into the exponent.
inline float biasedSmallByte(std::uint32_t word, int byte) {
    return __uint_as_float(__float_as_uint(smallByteBias) | byteOf(word, byte) << 16);
}

inline float fastExp2(float exponent) {
    return exponent < -126 ? 0 : exp2f(exponent);
}

[[gnu::const]] float halfToFloat(std::uint16_t bits);
[[gnu::const]] std::uint16_t floatToHalf(float value);
[[gnu::const]] std::uint16_t floatToBfloat(float value);

}  // namespace kvscope::gpu
