// The state behind the emulated driver: its GPUs, their streams and graphs, and the way that a call is refused.
#pragma once

#include "grid.h"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

namespace kvscope::emulator {

// A kernel, copy or GEMM. It holds its own copy of its arguments.
using Work = std::function<void()>;

struct Capture {
    std::vector<Work> nodes;
    std::thread::id thread;
    bool invalidated = false;
};

}  // namespace kvscope::emulator

// NOLINTBEGIN(readability-identifier-naming): cuda.h declares these names, and leaves the types to the driver
struct CUstream_st {
    std::vector<kvscope::emulator::Work> queue;  // nothing runs until somebody waits for it
    std::optional<kvscope::emulator::Capture> capture;
};

struct CUgraph_st {
    std::vector<kvscope::emulator::Work> nodes;
};

struct CUgraphExec_st {
    std::vector<kvscope::emulator::Work> nodes;
};

struct CUfunc_st {
    kvscope::emulator::CompiledKernel compiled;
    kvscope::emulator::HostKernel host;
    int sourceArchitecture = 0;
};

struct CUmod_st {
    int sourceArchitecture = 0;  // of the code that was chosen from its image: 80 for compute_80
    std::list<CUfunc_st> functions;
};

struct CUevent_st {
    using Stamp = std::optional<std::chrono::steady_clock::time_point>;  // empty until the stream gets there
    std::shared_ptr<Stamp> stamp;                                        // of the latest record, or null
};
// NOLINTEND(readability-identifier-naming)

namespace kvscope::emulator {

// What the KVSCOPE_EMU_* variables ask for.
struct Settings {
    int devices = 1;
    std::size_t memoryBytes = 0;
    int architecture = 0;
    int multiprocessors = 0;
    std::uint64_t failAtLaunch = 0;
    std::uint64_t failAtAllocation = 0;
    bool launchOnly = false;
    std::string spoiltKernel;  // "matmul", or "matmul@1" on that device alone
};

struct Context {
    Context(int deviceOrdinal, const Settings& settings);

    int ordinal;
    int retains = 0;
    Arena memory;
    std::map<const std::byte*, std::pair<std::unique_ptr<std::byte[]>, std::size_t>> pinned;
    CUstream_st defaultStream;
    std::list<CUstream_st> streams;
    std::list<CUmod_st> modules;
    std::list<CUevent_st> events;
    std::list<CUgraph_st> graphs;
    std::list<CUgraphExec_st> executableGraphs;
    CUresult stickyError = CUDA_SUCCESS;
};

}  // namespace kvscope::emulator

// A handle stays valid after its context has gone, so that using it then can be refused.
struct CUctx_st {  // NOLINT(readability-identifier-naming): cuda.h's name
    std::unique_ptr<kvscope::emulator::Context> live;
};

namespace kvscope::emulator {

inline constexpr int maxDevices = 16;

struct Machine {
    std::mutex mutex;  // held during every call
    const char* callName = "";
    bool initialised = false;
    bool lossReported = false;
    Settings settings;
    std::array<CUctx_st, maxDevices> primaryContexts;
    std::vector<CUfunc_st> addedKernels;
    Statistics statistics;
    Trace* trace = nullptr;  // while a test asks for one
};

Machine& machine();
CUcontext& currentHandle();  // this thread's

// Thrown to make the current call return `result`.
struct CallFailure {
    CUresult result;
};

// Reports a mistake of the caller's or of a kernel's on stderr, and fails the call.
[[noreturn]] void refuse(CUresult result, const std::string& mistake);

// The body of a driver or cuBLAS function.
CUresult call(const char* name, const std::function<void()>& body);

std::uint64_t numberFromEnvironment(const char* name, std::uint64_t fallback, std::uint64_t highest);
int driverVersion();  // 12020 for CUDA 12.2
void requireInitialised();
Context& currentContext();  // fails with its sticky error, if it has one

template <typename Object>
auto findHandle(std::list<Object>& objects, const Object* handle, std::string_view kind) {
    for (auto object = objects.begin(); object != objects.end(); ++object) {
        if (&*object == handle) {
            return object;
        }
    }
    refuse(CUDA_ERROR_INVALID_HANDLE, fmt::format("the current context has no such {}", kind));
}

CUstream_st& findStream(Context& context, CUstream handle);
void requireDeviceMemory(const Context& context, const void* address, std::size_t bytes, std::string_view what);

// For calls that a graph cannot record. They spoil this thread's capture, on whichever device it is.
void refuseDuringCapture();

void enqueue(CUstream_st& stream, Work work);
void drain(Context& context, CUstream_st& stream);
void drainAll(Context& context);

}  // namespace kvscope::emulator
