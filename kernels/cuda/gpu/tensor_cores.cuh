// Ampere's tensor cores and asynchronous copies. Like hardware.cuh, only nvcc can compile this, and a host compiler
// must be given its own versions.
//
// A warp's lanes hold a matrix between them. Lane l has the row g = l / 4 and the pair t = l % 4, and one 32-bit word
// holds two neighbouring 16-bit elements, the first in its low half.
//   A, 16 x 16:  words (g, 2t), (g + 8, 2t), (g, 2t + 8), (g + 8, 2t + 8), each with the next column
//   B, 16 x 8:   words (2t, g), (2t + 8, g), each with the next row
//   C, 16 x 8:   floats (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
#pragma once

#ifdef __CUDACC__

#include "cuda/kernel_table.h"
#include "hardware.cuh"

namespace kvscope::gpu {

// Nothing below may be called where this is false.
#ifdef __CUDA_ARCH__
inline constexpr bool hasTensorCores = __CUDA_ARCH__ >= 10 * firstTensorArchitecture;
#else
inline constexpr bool hasTensorCores = false;
#endif

inline __device__ std::uint32_t packBfloats(float first, float second) {
    std::uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

inline __device__ std::uint32_t packHalves(float first, float second) {
    std::uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// c += a * b, in fp32. All lanes of the warp must call it together.
inline __device__ void multiplyBfloats(uint4 a, uint2 b, float (&c)[4]) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

inline __device__ void multiplyHalves(uint4 a, uint2 b, float (&c)[4]) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

inline __device__ std::uint32_t sharedAddressOf(const void* address) {
    return static_cast<std::uint32_t>(__cvta_generic_to_shared(address));
}

// Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane l names row l % 8 of matrix l / 8, and gets
// (g, 2t) and (g, 2t + 1) of each matrix. All lanes of the warp must call it together.
inline __device__ uint4 loadMatrices(const uint4* row) {
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(sharedAddressOf(row))
                 : "memory");
    return words;
}

// The same, but a lane gets (2t, g) and (2t + 1, g).
inline __device__ uint4 loadMatricesTransposed(const uint4* row) {
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(sharedAddressOf(row))
                 : "memory");
    return words;
}

// Starts a copy of 16 aligned bytes from global to shared memory. Unless `present`, it reads nothing, whatever
// `source` is, and writes zeros.
inline __device__ void startCopy(uint4* destination, const void* source, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(sharedAddressOf(destination)), "l"(__cvta_generic_to_global(source)), "r"(present ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies. Other threads see them only after a barrier.
inline __device__ void finishCopies() {
    asm volatile("cp.async.wait_all;" : : : "memory");
}

}  // namespace kvscope::gpu

#endif
