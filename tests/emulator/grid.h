// Runs one kernel: block after block, with a fiber for each thread.
#pragma once

#include "arena.h"
#include "control.h"

#include <cuda.h>
#include <vector_types.h>

#include <optional>

namespace kvscope::emulator {

inline constexpr unsigned maxBlockThreads = 1024;
inline constexpr std::size_t maxArgumentBytes = 4096;

struct Launch {
    HostKernel kernel;
    uint3 grid{};
    uint3 block{};
    std::vector<std::byte> argument;
};

struct KernelFailure {
    CUresult result = CUDA_SUCCESS;
    std::string message;
};

// One kernel runs at a time in the whole process. Its loads are added to `trace`, unless that is null.
std::optional<KernelFailure> runGrid(const Launch& launch, const ArenaView& deviceMemory, Trace* trace);

// What the running kernel may touch.
struct ReachableMemory {
    std::uintptr_t stacks = 0;  // and the kernel's argument
    std::size_t stackBytes = 0;
    ArenaView device;
    ArenaView shared;
    Trace* trace = nullptr;

    [[gnu::always_inline]] bool includes(std::uintptr_t address) const {
        return address - stacks < stackBytes || device.isAllocated(address) || shared.isAllocated(address);
    }
};

[[gnu::visibility("hidden")]] extern ReachableMemory reachableMemory;

// A `__device__ const` object. Here it lies in the host's memory, but a kernel may read it.
struct ConstantTable {
    const void* address = nullptr;
    std::size_t bytes = 0;
};

extern const std::array<ConstantTable, 2> constantTables;

// Ends the running kernel with a sticky error. Only its own threads may call this.
[[noreturn, gnu::format(printf, 2, 3)]] void failKernel(CUresult result, const char* format, ...);

}  // namespace kvscope::emulator
