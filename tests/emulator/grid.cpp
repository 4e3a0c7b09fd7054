// A warp runs until none of its lanes can go on, and only then does the next one start. That is as far apart as warps
// can get, so a missing barrier tends to show as a wrong answer, with or without TSan.
#include "grid.h"

#include "device_code.h"
#include "fiber.h"

#include <sys/mman.h>

#include <cstdarg>
#include <cstdio>

namespace kvscope::emulator {

ReachableMemory reachableMemory;

namespace {

constexpr unsigned warpLanes = 32;
constexpr std::size_t stackBytes = std::size_t{256} << 10;  // a sanitizer's report is written on it
constexpr std::size_t sharedArenaBytes = std::size_t{16} << 20;
constexpr unsigned maxSharedObjects = 64;
constexpr unsigned maxHeldCopies = 32;

struct Thread {
    Fiber fiber;
    uint3 index{};
    unsigned lane = 0;
    unsigned warp = 0;
    // The barrier or shuffle at which it waits.
    std::source_location site;
    unsigned mask = 0;
    unsigned sourceLane = 0;
    std::uint64_t offered = 0;
    std::uint64_t received = 0;
    HeldCopy copies[maxHeldCopies];
    unsigned heldCopies = 0;
};

// A barrier alternates between two orderings, or a thread that had run on to the next would publish its later writes.
struct Barrier {
    Ordering orderings[2];
    unsigned turn = 0;
};

struct Warp {
    unsigned ready = 0;  // a bit per lane
    unsigned atWarpOperation = 0;
    unsigned atBlockBarrier = 0;
    Barrier barrier;
};

struct SharedObject {
    const void* key = nullptr;
    void* memory = nullptr;
    std::uint64_t lastBlock = 0;
};

struct Multiprocessor {
    Mapping stacks{maxArgumentBytes + maxBlockThreads * stackBytes};
    Arena sharedArena{sharedArenaBytes, true};
    SharedObject sharedObjects[maxSharedObjects];
    Fiber scheduler;
    Thread threads[maxBlockThreads];
    Warp warps[maxBlockThreads / warpLanes];
    unsigned usableFibers = 0;

    void (*kernel)(const void*) = nullptr;
    std::uint64_t launches = 0;
    std::uint64_t blocks = 0;
    uint3 grid{};
    uint3 block{};
    unsigned threadCount = 0;
    unsigned warpCount = 0;
    unsigned finishedThreads = 0;
    unsigned threadsAtBarrier = 0;
    std::source_location barrierSite;
    Barrier barrier;
    Ordering blockStart;
    Ordering blockEnd;

    CUresult failure = CUDA_SUCCESS;
    char failureMessage[512] = {};
};

// Kernels reach their thread's state with no argument to carry it. It lasts as long as the process.
Multiprocessor* processor = nullptr;
Thread* running = nullptr;

bool isSameSite(std::source_location first, std::source_location second) {
    return first.line() == second.line() && first.column() == second.column();
}

Thread* findReadyThread(const Thread& self) {
    const unsigned laterLanes = processor->warps[self.warp].ready & ~1U << self.lane;
    if (laterLanes != 0) {
        return &processor->threads[self.warp * warpLanes + __builtin_ctz(laterLanes)];
    }
    for (unsigned step = 0; step < processor->warpCount; ++step) {
        const unsigned warp = (self.warp + step) % processor->warpCount;
        if (const unsigned ready = processor->warps[warp].ready; ready != 0) {
            return &processor->threads[warp * warpLanes + __builtin_ctz(ready)];
        }
    }
    return nullptr;
}

void runAnotherThread(Thread& self) {
    processor->blockEnd.release();  // this may be the thread's last turn, whether the block finishes or fails
    running = findReadyThread(self);
    if (running != &self) {
        self.fiber.switchTo(running != nullptr ? running->fiber : processor->scheduler);
    }
}

void suspend(Thread& self) {
    processor->warps[self.warp].ready &= ~(1U << self.lane);
    runAnotherThread(self);
}

void threadMain(Fiber::Transfer transfer) {
    Thread& self = *running;
    self.fiber.arrive(transfer);
    for (;;) {
        processor->blockStart.acquire();
        self.heldCopies = 0;
        processor->kernel(processor->stacks.data());
        ++processor->finishedThreads;
        suspend(self);
    }
}

void prepareThreads(uint3 size) {
    processor->threadCount = size.x * size.y * size.z;
    processor->warpCount = (processor->threadCount + warpLanes - 1) / warpLanes;
    for (unsigned index = 0; index < processor->threadCount; ++index) {
        Thread& thread = processor->threads[index];
        thread.index = {index % size.x, index / size.x % size.y, index / size.x / size.y};
        thread.lane = index % warpLanes;
        thread.warp = index / warpLanes;
        if (index >= processor->usableFibers) {
            std::byte* stack = processor->stacks.data() + maxArgumentBytes + index * stackBytes;
            mprotect(stack, granuleBytes, PROT_NONE);
            // Stacks that all began at one offset would fight over the same few cache sets.
            const std::size_t stagger = std::size_t{index} % 128 * 448;
            thread.fiber.reset(stack + granuleBytes, stackBytes - granuleBytes - stagger, threadMain);
            processor->usableFibers = index + 1;
        }
    }
}

void explainDeadlock() {
    for (unsigned index = 0; index < processor->threadCount; ++index) {
        const Thread& thread = processor->threads[index];
        if (const unsigned waiting = processor->warps[thread.warp].atWarpOperation; (waiting >> thread.lane & 1) != 0) {
            std::snprintf(processor->failureMessage, sizeof(processor->failureMessage),
                          "wrong mask at %s:%u: it is %08x, but only lanes %08x of warp %u come",
                          thread.site.file_name(), thread.site.line(), thread.mask, waiting, thread.warp);
            return;
        }
    }
    std::snprintf(processor->failureMessage, sizeof(processor->failureMessage),
                  "divergent barrier at %s:%u: %u of %u threads come", processor->barrierSite.file_name(),
                  processor->barrierSite.line(), processor->threadsAtBarrier, processor->threadCount);
}

void runBlock(uint3 index) {
    processor->block = index;
    ++processor->blocks;
    processor->finishedThreads = 0;
    processor->threadsAtBarrier = 0;
    for (unsigned warp = 0; warp < processor->warpCount; ++warp) {
        const unsigned lanes = processor->threadCount - warp * warpLanes;
        processor->warps[warp] = {.ready = lanes >= warpLanes ? ~0U : (1U << lanes) - 1};
    }
    processor->blockStart.release();
    running = &processor->threads[0];
    processor->scheduler.switchTo(running->fiber);
    running = nullptr;
    processor->blockEnd.acquire();
    if (processor->failure == CUDA_SUCCESS && processor->finishedThreads != processor->threadCount) {
        processor->failure = CUDA_ERROR_LAUNCH_TIMEOUT;
        explainDeadlock();
    }
}

// Waits for the lanes of `mask`, and returns what `sourceLane` offered.
std::uint64_t meetLanes(unsigned mask, std::uint64_t offered, unsigned sourceLane, std::source_location site) {
    Thread& self = *running;
    Warp& warp = processor->warps[self.warp];
    if ((mask >> self.lane & 1) == 0 || sourceLane >= warpLanes || (mask >> sourceLane & 1) == 0) {
        failKernel(CUDA_ERROR_ILLEGAL_INSTRUCTION, "wrong mask at %s:%u: lane %u reads lane %u, and the mask is %08x",
                   site.file_name(), site.line(), self.lane, sourceLane, mask);
    }
    self.site = site;
    self.mask = mask;
    self.sourceLane = sourceLane;
    self.offered = offered;
    warp.atWarpOperation |= 1U << self.lane;
    if ((warp.atWarpOperation & mask) != mask) {
        suspend(self);
        return self.received;
    }
    Thread* lanes = &self - self.lane;
    for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
        Thread& other = lanes[__builtin_ctz(rest)];
        if (other.mask != mask || !isSameSite(other.site, site)) {
            failKernel(CUDA_ERROR_ILLEGAL_INSTRUCTION,
                       "wrong mask at %s:%u: it is %08x, but lane %u is at line %u with %08x", site.file_name(),
                       site.line(), mask, other.lane, other.site.line(), other.mask);
        }
        other.received = lanes[other.sourceLane].offered;
    }
    warp.atWarpOperation &= ~mask;
    warp.ready |= mask;
    return self.received;
}

}  // namespace

std::optional<KernelFailure> runGrid(const Launch& launch, const ArenaView& deviceMemory, Trace* trace) {
    if (processor == nullptr) {
        processor = new Multiprocessor;
    }
    reachableMemory = {reinterpret_cast<std::uintptr_t>(processor->stacks.data()), processor->stacks.size(),
                       deviceMemory, processor->sharedArena.view(), trace};
    std::memcpy(processor->stacks.data(), launch.argument.data(), launch.argument.size());
    processor->kernel = launch.kernel.run;
    processor->grid = launch.grid;
    processor->failure = CUDA_SUCCESS;
    processor->scheduler.adoptCaller();
    prepareThreads(launch.block);

    // A GPU promises no order among blocks, so every other launch runs them backwards.
    const bool backwards = ++processor->launches % 2 == 0;
    const uint3 grid = launch.grid;
    const std::uint64_t blocks = std::uint64_t{grid.x} * grid.y * grid.z;
    for (std::uint64_t done = 0; done < blocks; ++done) {
        const std::uint64_t block = backwards ? blocks - 1 - done : done;
        runBlock({static_cast<unsigned>(block % grid.x), static_cast<unsigned>(block / grid.x % grid.y),
                  static_cast<unsigned>(block / grid.x / grid.y)});
        if (processor->failure != CUDA_SUCCESS) {
            processor->usableFibers = 0;  // some stopped in mid-kernel
            return KernelFailure{processor->failure,
                                 "block " + std::to_string(block) + ": " + processor->failureMessage};
        }
    }
    return std::nullopt;
}

void failKernel(CUresult result, const char* format, ...) {
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(processor->failureMessage, sizeof(processor->failureMessage), format, arguments);
    va_end(arguments);
    processor->failure = result;
    processor->blockEnd.release();
    running->fiber.switchTo(processor->scheduler);
    __builtin_unreachable();
}

uint3 threadIndex() {
    return running->index;
}

uint3 blockIndex() {
    return processor->block;
}

uint3 gridSize() {
    return processor->grid;
}

void blockBarrier(std::source_location site) {
    Thread& self = *running;
    if (processor->threadsAtBarrier > 0 && !isSameSite(site, processor->barrierSite)) {
        failKernel(CUDA_ERROR_ILLEGAL_INSTRUCTION, "divergent barrier at %s:%u: other threads wait at line %u",
                   site.file_name(), site.line(), processor->barrierSite.line());
    }
    processor->barrierSite = site;
    Ordering& ordering = processor->barrier.orderings[processor->barrier.turn];
    ordering.release();
    processor->warps[self.warp].atBlockBarrier |= 1U << self.lane;
    if (++processor->threadsAtBarrier < processor->threadCount) {
        suspend(self);
    } else {
        for (unsigned index = 0; index < processor->warpCount; ++index) {
            Warp& warp = processor->warps[index];
            warp.ready = warp.atBlockBarrier;
            warp.atBlockBarrier = 0;
        }
        processor->threadsAtBarrier = 0;
        processor->barrier.turn ^= 1;
    }
    ordering.acquire();
}

void warpBarrier(unsigned mask, std::source_location site) {
    Barrier& barrier = processor->warps[running->warp].barrier;
    Ordering& ordering = barrier.orderings[barrier.turn];
    ordering.release();
    const unsigned awaited = mask & ~processor->warps[running->warp].atWarpOperation;
    if (awaited == 1U << running->lane) {
        barrier.turn ^= 1;
    }
    meetLanes(mask, 0, running->lane, site);
    ordering.acquire();
}

// As on a GPU, it orders no memory.
std::uint64_t shuffleXor(unsigned mask, std::uint64_t bits, int distance, std::source_location site) {
    return meetLanes(mask, bits, running->lane ^ distance, site);
}

void computeAsWarp(void* operands, void (*compute)(void* const*), std::source_location site) {
    const Thread& self = *running;
    const bool comesLast = (processor->warps[self.warp].atWarpOperation | 1U << self.lane) == ~0U;
    meetLanes(~0U, reinterpret_cast<std::uintptr_t>(operands), self.lane, site);
    if (comesLast) {  // no other lane has run on yet
        void* everyLane[warpLanes];
        for (unsigned lane = 0; lane < warpLanes; ++lane) {
            everyLane[lane] = reinterpret_cast<void*>((&self - self.lane)[lane].offered);
        }
        compute(everyLane);
    }
}

void holdCopy(HeldCopy copy) {
    if (running->heldCopies == maxHeldCopies) {
        failKernel(CUDA_ERROR_NOT_SUPPORTED, "the emulator holds only %u copies for a thread", maxHeldCopies);
    }
    running->copies[running->heldCopies++] = copy;
}

HeldCopy takeCopy() {
    return running->heldCopies > 0 ? running->copies[--running->heldCopies] : HeldCopy{};
}

void yieldToOtherLanes() {
    runAnotherThread(*running);
}

void* sharedBytes(const void* key, std::size_t bytes) {
    for (SharedObject& object : processor->sharedObjects) {
        if (object.key == nullptr) {
            object = {key, processor->sharedArena.allocate(bytes)};
        }
        if (object.key == key) {
            if (object.lastBlock != processor->blocks) {
                object.lastBlock = processor->blocks;
                poison(object.memory, bytes);
            }
            return object.memory;
        }
    }
    failKernel(CUDA_ERROR_NOT_SUPPORTED, "the emulator holds only %u kinds of shared memory", maxSharedObjects);
}

}  // namespace kvscope::emulator
