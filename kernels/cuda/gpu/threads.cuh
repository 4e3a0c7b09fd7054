// Where a thread is, and how the threads of a warp or block combine their values.
#pragma once

#include "cuda/kernel_table.h"
#include "hardware.cuh"

namespace kvscope::gpu {

inline constexpr unsigned allLanes = 0xFFFFFFFFU;

inline __device__ int threadInBlock() {
    return static_cast<int>(threadIdx.x % blockThreads);  // tells the compiler its range, which shortens each division
}

inline __device__ int laneInWarp() {
    return threadInBlock() % warpLanes;
}

inline __device__ int warpInBlock() {
    return threadInBlock() / warpLanes;
}

// Tensor cores deal a fragment of a matrix to a warp's quads of four lanes, a row to each.
inline constexpr int quadLanes = 4;
inline constexpr int fragmentRows = warpLanes / quadLanes;

inline __device__ int quadInWarp() {
    return laneInWarp() / quadLanes;
}

inline __device__ int laneInQuad() {
    return laneInWarp() % quadLanes;
}

inline __device__ int blockX() {
    return static_cast<int>(blockIdx.x);
}

inline __device__ int blockY() {
    return static_cast<int>(blockIdx.y);
}

inline __device__ int blockZ() {
    return static_cast<int>(blockIdx.z);
}

template <typename Element>
__device__ Element* rowOf(Element* rows, std::int64_t row, std::int64_t stride) {
    return rows + row * stride;
}

template <typename Value>
__device__ Value lesser(Value first, Value second) {
    return second < first ? second : first;
}

template <typename Value>
__device__ Value greater(Value first, Value second) {
    return first < second ? second : first;
}

// Calls `use(index, load(index))` for every `stride`th index, with `Depth` loads in flight. In a plain loop, a load
// could not start before an earlier turn's store or branch, and each turn would wait for memory.
template <int Depth, typename Load, typename Use>
__device__ void forEachLoaded(int first, int end, int stride, Load load, Use use) {
    for (; first < end; first += Depth * stride) {
        decltype(load(0)) loaded[Depth] = {};
        KVSCOPE_UNROLL
        for (int i = 0; i < Depth; ++i) {
            if (first + i * stride < end) {
                loaded[i] = load(first + i * stride);
            }
        }
        KVSCOPE_UNROLL
        for (int i = 0; i < Depth; ++i) {
            if (first + i * stride < end) {
                use(first + i * stride, loaded[i]);
            }
        }
    }
}

// Every lane gets the result of its group of `lanes` neighbours.
template <typename Value, typename Combine>
__device__ Value warpReduce(Value value, Combine combine, int lanes = warpLanes) {
    KVSCOPE_UNROLL
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(allLanes, value, distance));
    }
    return value;
}

template <typename Value>
struct WarpResults {
    Value values[blockWarps];
};

// Every thread of the block must call it, and gets the result.
template <typename Value, typename Combine>
__device__ Value blockReduce(Value value, Combine combine) {
    auto& results = sharedMemory<WarpResults<Value>>();
    value = warpReduce(value, combine);
    if (laneInWarp() == 0) {
        results.values[warpInBlock()] = value;
    }
    __syncthreads();
    value = results.values[0];
    for (int warp = 1; warp < blockWarps; ++warp) {
        value = combine(value, results.values[warp]);
    }
    __syncthreads();  // the next reduction writes the same memory
    return value;
}

inline __device__ float warpSum(float value, int lanes = warpLanes) {
    return warpReduce(value, [](float first, float second) { return first + second; }, lanes);
}

inline __device__ float warpMax(float value, int lanes) {
    return warpReduce(value, [](float first, float second) { return fmaxf(first, second); }, lanes);
}

inline __device__ int warpMax(int value, int lanes) {
    return warpReduce(value, [](int first, int second) { return greater(first, second); }, lanes);
}

inline __device__ float blockSum(float value) {
    return blockReduce(value, [](float first, float second) { return first + second; });
}

template <typename Value>
__device__ Value blockMax(Value value) {
    return blockReduce(value, [](Value first, Value second) { return greater(first, second); });
}

struct LastBlockFlag {
    bool isLast;
};

// True in the one block of a grid's row that gets here last. It sees what the others did with atomics.
inline __device__ bool finishesLast(std::uint32_t& finishedBlocks) {
    auto& flag = sharedMemory<LastBlockFlag>();
    __threadfence();
    __syncthreads();
    if (threadInBlock() == 0) {
        flag.isLast = atomicAdd(&finishedBlocks, 1U) == gridDim.x - 1;
        if (flag.isLast) {
            atomicExch(&finishedBlocks, 0U);
        }
        __threadfence();
    }
    __syncthreads();
    return flag.isLast;
}

}  // namespace kvscope::gpu
