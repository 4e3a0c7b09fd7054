// Scores and ids packed into integers, so that one maximum finds the highest score, and of equals the lowest id.
#pragma once

#include "threads.cuh"

namespace kvscope::gpu {

// Keys compare as their floats do.
inline __device__ std::uint32_t keyOf(float score) {
    const std::uint32_t bits = score == 0 ? 0 : __float_as_uint(score);  // -0 ties with 0
    return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

inline __device__ Rank rankOf(float score, std::int32_t id) {
    return Rank{keyOf(score)} << 32 | ~static_cast<std::uint32_t>(id);
}

inline __device__ std::int32_t idOf(Rank rank) {
    return static_cast<std::int32_t>(~static_cast<std::uint32_t>(rank));
}

inline __device__ float scoreOf(Rank rank) {
    const auto key = static_cast<std::uint32_t>(rank >> 32);
    return __uint_as_float(key >> 31 != 0 ? key & 0x7FFFFFFFU : ~key);
}

}  // namespace kvscope::gpu
