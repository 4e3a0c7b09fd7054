// Holds a kernel's loads and stores against the memory that it may touch.
#include "device_code.h"
#include "grid.h"

#include <algorithm>

namespace kvscope::emulator {
namespace {

[[noreturn, gnu::cold, gnu::noinline]] void refuseAccess(const void* address, std::size_t bytes,
                                                         std::size_t alignment) {
    const auto first = reinterpret_cast<std::uintptr_t>(address);
    const unsigned thread = threadIndex().x;
    if (first % alignment != 0) {
        failKernel(CUDA_ERROR_MISALIGNED_ADDRESS, "thread %u makes a misaligned access of %zu bytes at %p", thread,
                   bytes, address);
    }
    const auto isWithin = [first](const ArenaView& arena) { return first - arena.base < arena.bytes; };
    failKernel(CUDA_ERROR_ILLEGAL_ADDRESS, "thread %u touches %zu bytes at %p, %s", thread, bytes, address,
               isWithin(reachableMemory.device)   ? "outside every allocation"
               : isWithin(reachableMemory.shared) ? "outside its shared memory"
                                                  : "which is not this device's memory");
}

// The gap between allocations is wider than any one access, so its two ends tell all.
[[gnu::always_inline]] inline bool isAllowed(const void* address, std::size_t bytes, std::size_t alignment) {
    const auto first = reinterpret_cast<std::uintptr_t>(address);
    return first % alignment == 0 && reachableMemory.includes(first + bytes - 1) &&
           (bytes <= alignment || reachableMemory.includes(first));
}

[[gnu::always_inline]] inline void check(const void* address, std::size_t bytes, std::size_t alignment) {
    if (!isAllowed(address, bytes, alignment)) {
        refuseAccess(address, bytes, alignment);
    }
}

[[maybe_unused, gnu::noinline]] bool isInConstantTable(const void* address, std::size_t bytes) {
    return std::ranges::any_of(constantTables, [=](const ConstantTable& table) {
        const auto offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(table.address);
        return offset < table.bytes && bytes <= table.bytes - offset;
    });
}

[[maybe_unused, gnu::cold, gnu::noinline]] void traceLoad(const void* address, std::size_t bytes,
                                                          const void* instruction) {
    if (reachableMemory.device.isAllocated(reinterpret_cast<std::uintptr_t>(address))) {
        Trace& trace = *reachableMemory.trace;
        const uint3 block = blockIndex();
        trace.loads.push_back({static_cast<const std::byte*>(address), bytes, trace.launches.size() - 1,
                               (block.z * gridSize().y + block.y) * gridSize().x + block.x, threadIndex().x,
                               instruction});
    }
}

[[maybe_unused, gnu::always_inline]] inline void checkLoad(const void* address, std::size_t bytes,
                                                           std::size_t alignment, const void* instruction) {
    if (!isAllowed(address, bytes, alignment) && !isInConstantTable(address, bytes)) {
        refuseAccess(address, bytes, alignment);
    }
    if (reachableMemory.trace != nullptr) {
        traceLoad(address, bytes, instruction);
    }
}

}  // namespace

bool tracesLoads() {
#ifdef KVSCOPE_EMULATOR_CHECKS_EVERY_ACCESS
    return true;
#else
    return false;
#endif
}

void checkAccess(const void* address, std::size_t bytes, std::size_t alignment) {
    check(address, bytes, alignment);
}

std::uint64_t loadAtomically(const void* address, std::size_t bytes) {
    check(address, bytes, bytes);
    return bytes == 4 ? *static_cast<const std::uint32_t*>(address) : *static_cast<const std::uint64_t*>(address);
}

void storeAtomically(void* address, std::size_t bytes, std::uint64_t bits) {
    check(address, bytes, bytes);
    if (bytes == 4) {
        *static_cast<std::uint32_t*>(address) = static_cast<std::uint32_t>(bits);
    } else {
        *static_cast<std::uint64_t*>(address) = bits;
    }
}

}  // namespace kvscope::emulator

#ifdef KVSCOPE_EMULATOR_CHECKS_EVERY_ACCESS

// In a build without sanitizers the kernels are compiled with -fsanitize=thread, but linked to these functions in
// place of TSan's. That is the cheapest way to have GCC announce every load and store.
#define KVSCOPE_ACCESS_HOOKS(bytes, alignment)                                                                         \
    extern "C" void __tsan_read##bytes(void* address) {                                                                \
        kvscope::emulator::checkLoad(address, bytes, alignment, __builtin_return_address(0));                          \
    }                                                                                                                  \
    extern "C" void __tsan_write##bytes(void* address) {                                                               \
        kvscope::emulator::check(address, bytes, alignment);                                                           \
    }

KVSCOPE_ACCESS_HOOKS(1, 1)
KVSCOPE_ACCESS_HOOKS(2, 2)
KVSCOPE_ACCESS_HOOKS(4, 4)
KVSCOPE_ACCESS_HOOKS(8, 8)
KVSCOPE_ACCESS_HOOKS(16, 8)  // it may be a struct of two pointers; loadVector checks the alignment of vectors

extern "C" void __tsan_read_range(void* address, std::size_t bytes) {
    kvscope::emulator::checkLoad(address, bytes, 1, __builtin_return_address(0));
}

extern "C" void __tsan_write_range(void* address, std::size_t bytes) {
    kvscope::emulator::check(address, bytes, 1);
}

extern "C" void __tsan_init() {}
extern "C" void __tsan_func_entry(void* /*caller*/) {}
extern "C" void __tsan_func_exit(void* /*unused*/) {}

#endif
