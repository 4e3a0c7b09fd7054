// All that only nvcc can compile: shared memory, inline PTX and 16-bit floats. The kernels are plain C++ otherwise,
// so a host compiler can build them if it is given its own versions of these.
#pragma once

#ifdef __CUDACC__

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#define KVSCOPE_UNROLL _Pragma("unroll")
#define KVSCOPE_UNROLL_BY_4 _Pragma("unroll 4")
#define KVSCOPE_DO_NOT_UNROLL _Pragma("unroll 1")

namespace kvscope::gpu {

// The block's one object of this type, aligned to 16 bytes. It starts undefined.
template <typename Storage>
__device__ Storage& sharedMemory() {
    __shared__ __align__(16) unsigned char bytes[sizeof(Storage)];
    return *reinterpret_cast<Storage*>(bytes);
}

// 8 or 16 aligned bytes in one load.
template <typename Vector>
__device__ Vector loadVector(const void* address) {
    return *static_cast<const Vector*>(address);
}

template <typename Vector>
__device__ void storeVector(void* address, Vector vector) {
    *static_cast<Vector*>(address) = vector;
}

// A load of global memory that this kernel never writes and reads once: it leaves L1 to the activations. L2 fetches
// the whole line of 128 bytes, since a later load always wants the rest.
inline __device__ uint4 loadStreaming(const void* address) {
    uint4 bits;
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(__cvta_generic_to_global(address)));
    return bits;
}

// For 32-bit words that other blocks read or write while this kernel runs.
template <typename Word>
__device__ Word loadCoherent(const Word& word) {
    return *static_cast<const volatile Word*>(&word);
}

template <typename Word>
__device__ void storeCoherent(Word& word, Word value) {
    *static_cast<volatile Word*>(&word) = value;
}

inline __device__ std::uint32_t byteOf(std::uint32_t word, int byte) {
    return __byte_perm(word, 0, 0x4440 + byte);
}

// byteBias + one byte of a word, in one instruction that is four times as fast as a conversion.
inline constexpr float byteBias = 0x1p23F;

inline __device__ float biasedByte(std::uint32_t word, int byte) {
    return __uint_as_float(__byte_perm(word, __float_as_uint(byteBias), 0x7650 + byte));
}

// smallByteBias + a byte that is below 128. This bias is so small that a sum of products can carry it and lose it
// later.
inline constexpr float smallByteBias = 128;

inline __device__ float biasedSmallByte(std::uint32_t word, int byte) {
    return __uint_as_float(__byte_perm(word, __float_as_uint(smallByteBias), 0x7044 + (byte << 8)));
}

// One instruction, accurate to about 22 bits. Results below 2^-126 become zero.
inline __device__ float fastExp2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

inline __device__ float halfToFloat(std::uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

inline __device__ std::uint16_t floatToHalf(float value) {
    return __half_as_ushort(__float2half_rn(value));
}

inline __device__ std::uint16_t floatToBfloat(float value) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

}  // namespace kvscope::gpu

#endif
