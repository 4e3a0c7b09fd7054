#include "machine.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace kvscope::emulator {
namespace {

void writeStatistics() {
    const char* path = std::getenv("KVSCOPE_EMU_STATS");
    if (path == nullptr || *path == '\0') {
        return;
    }
    const Statistics counts = statistics();
    std::string kernels;
    for (const std::uint64_t count : counts.kernels) {
        kernels += (kernels.empty() ? "" : ", ") + std::to_string(count);
    }
    std::string byName;
    for (const auto& [name, count] : counts.kernelsByName) {
        byName += fmt::format(R"({}"{}": {})", byName.empty() ? "" : ", ", name, count);
    }
    const std::string json = fmt::format(
        R"({{"kernels": [{}], "gemms": {}, "graph_launches": {}, "graphs_built": {}, "copies": {}, )"
        R"("copied_bytes": {}, "synchronisations": {}, "allocations": {}, "violations": {}, "calls_after_loss": {}, )"
        R"("kernels_by_name": {{{}}}}})",
        kernels, counts.gemms, counts.graphLaunches, counts.graphsBuilt, counts.copies, counts.copiedBytes,
        counts.synchronisations, counts.allocations, counts.violations, counts.callsAfterLoss, byName);
    std::FILE* file = std::fopen(path, "w");
    const bool written = file != nullptr && std::fprintf(file, "%s\n", json.c_str()) > 0;
    if (file == nullptr || std::fclose(file) != 0 || !written) {
        std::fprintf(stderr, "CUDA emulator: cannot write KVSCOPE_EMU_STATS to %s\n", path);
    }
}

[[noreturn]] void reportLoss(const Context& context) {
    machine().lossReported = true;
    throw CallFailure{context.stickyError};
}

}  // namespace

Context::Context(int deviceOrdinal, const Settings& settings)
    : ordinal(deviceOrdinal), memory(settings.memoryBytes, !settings.launchOnly) {
    memory.close();
}

// Never destroyed, since a program may still call the driver from its own static destructors.
Machine& machine() {
    static Machine* const instance = [] {
        std::atexit(writeStatistics);
        return new Machine;
    }();
    return *instance;
}

CUcontext& currentHandle() {
    thread_local CUcontext handle = nullptr;
    return handle;
}

void refuse(CUresult result, const std::string& mistake) {
    Statistics& counts = machine().statistics;
    ++counts.violations;
    counts.lastViolation = fmt::format("{}: {}", machine().callName, mistake);
    std::fprintf(stderr, "CUDA emulator: %s\n", counts.lastViolation.c_str());
    throw CallFailure{result};
}

CUresult call(const char* name, const std::function<void()>& body) {
    const std::lock_guard lock(machine().mutex);
    machine().callName = name;
    machine().statistics.callsAfterLoss += machine().lossReported ? 1 : 0;
    try {
        body();
        return CUDA_SUCCESS;
    } catch (const CallFailure& failure) {
        return failure.result;
    } catch (const std::bad_alloc&) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
}

std::uint64_t numberFromEnvironment(const char* name, std::uint64_t fallback, std::uint64_t highest) {
    const char* variable = std::getenv(name);
    const std::string_view text = variable != nullptr ? variable : "";
    if (text.empty()) {
        return fallback;
    }
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || end != text.data() + text.size() || number > highest) {
        refuse(CUDA_ERROR_INVALID_VALUE, fmt::format("{} is '{}', not a number from 0 to {}", name, text, highest));
    }
    return number;
}

int driverVersion() {
    return static_cast<int>(numberFromEnvironment("KVSCOPE_EMU_DRIVER_VERSION", std::max(13000, CUDA_VERSION), 99'999));
}

void requireInitialised() {
    if (!machine().initialised) {
        refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    }
}

Context& currentContext() {
    requireInitialised();
    if (currentHandle() == nullptr) {
        refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    }
    if (currentHandle()->live == nullptr) {
        refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "this thread's context has been released");
    }
    Context& context = *currentHandle()->live;
    if (context.stickyError != CUDA_SUCCESS) {
        reportLoss(context);
    }
    return context;
}

CUstream_st& findStream(Context& context, CUstream handle) {
    return handle == nullptr ? context.defaultStream : *findHandle(context.streams, handle, "stream");
}

void requireDeviceMemory(const Context& context, const void* address, std::size_t bytes, std::string_view what) {
    if (!context.memory.holds(address, bytes)) {
        refuse(CUDA_ERROR_INVALID_VALUE,
               fmt::format("{}, {} bytes at {}, is not within an allocation on this device", what, bytes, address));
    }
}

void refuseDuringCapture() {
    for (const CUctx_st& handle : machine().primaryContexts) {
        if (handle.live == nullptr) {
            continue;
        }
        for (CUstream_st& stream : handle.live->streams) {
            if (stream.capture && stream.capture->thread == std::this_thread::get_id()) {
                stream.capture->invalidated = true;
                refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it is not allowed during a capture");
            }
        }
    }
}

void enqueue(CUstream_st& stream, Work work) {
    if (stream.capture && stream.capture->invalidated) {
        refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier call has spoilt the capture");
    }
    (stream.capture ? stream.capture->nodes : stream.queue).push_back(std::move(work));
}

void drain(Context& context, CUstream_st& stream) {
    if (stream.queue.empty()) {
        return;
    }
    context.memory.open();
    try {
        for (const Work& work : std::exchange(stream.queue, {})) {
            work();
        }
    } catch (const CallFailure& failure) {
        context.stickyError = failure.result;
    }
    context.memory.close();
    if (context.stickyError != CUDA_SUCCESS) {
        reportLoss(context);
    }
}

void drainAll(Context& context) {
    for (CUstream_st& stream : context.streams) {
        drain(context, stream);
    }
    drain(context, context.defaultStream);
}

void addKernel(const CompiledKernel& compiled, const HostKernel& host) {
    const std::lock_guard lock(machine().mutex);
    machine().addedKernels.push_back({compiled, host});
}

Statistics statistics() {
    const std::lock_guard lock(machine().mutex);
    return machine().statistics;
}

Trace trace(const std::function<void()>& action) {
    const auto traceInto = [](Trace* target) {
        const std::lock_guard lock(machine().mutex);
        machine().trace = target;
    };
    Trace result;
    traceInto(&result);
    try {
        action();
    } catch (...) {
        traceInto(nullptr);
        throw;
    }
    traceInto(nullptr);
    return result;
}

void restart() {
    const std::lock_guard lock(machine().mutex);
    machine().initialised = false;
    machine().lossReported = false;
    machine().primaryContexts = {};
    machine().addedKernels.clear();
    machine().statistics = {};
    currentHandle() = nullptr;
}

}  // namespace kvscope::emulator
