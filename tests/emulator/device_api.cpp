// The driver's functions for starting up, devices, contexts and memory. cuda.h gives them their exported names.
#include "machine.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

using namespace kvscope::emulator;

namespace {

Settings readSettings() {
    const char* spoiltKernel = std::getenv("KVSCOPE_EMU_SPOIL_KERNEL");
    return {.devices = static_cast<int>(numberFromEnvironment("KVSCOPE_EMU_DEVICES", 1, maxDevices)),
            .memoryBytes = numberFromEnvironment("KVSCOPE_EMU_MEMORY_MB", 8192, 200'000) << 20,
            .architecture = static_cast<int>(numberFromEnvironment("KVSCOPE_EMU_ARCHITECTURE", 86, 999)),
            .multiprocessors = static_cast<int>(numberFromEnvironment("KVSCOPE_EMU_MULTIPROCESSORS", 16, 1024)),
            .failAtLaunch = numberFromEnvironment("KVSCOPE_EMU_FAIL_AT_LAUNCH", 0, UINT64_MAX),
            .failAtAllocation = numberFromEnvironment("KVSCOPE_EMU_FAIL_AT_ALLOCATION", 0, UINT64_MAX),
            .launchOnly = numberFromEnvironment("KVSCOPE_EMU_LAUNCH_ONLY", 0, 1) == 1,
            .spoiltKernel = spoiltKernel != nullptr ? spoiltKernel : ""};
}

CUctx_st& primaryContext(CUdevice device) {
    requireInitialised();
    if (device < 0 || device >= machine().settings.devices) {
        refuse(CUDA_ERROR_INVALID_DEVICE, fmt::format("there is no device {}", device));
    }
    return machine().primaryContexts.at(device);
}

std::byte* hostAddress(CUdeviceptr address) {
    return reinterpret_cast<std::byte*>(address);
}

// Whether the host's side of a copy is pinned. Only then does the copy wait in the stream to touch it.
bool checkHostSide(Context& context, const void* address, std::size_t bytes) {
    for (const CUctx_st& handle : machine().primaryContexts) {
        if (handle.live != nullptr && handle.live->memory.spans(address)) {
            refuse(CUDA_ERROR_INVALID_VALUE, "the host's side of the copy is device memory");
        }
    }
    ++machine().statistics.copies;
    machine().statistics.copiedBytes += bytes;
    for (const auto& [start, allocation] : context.pinned) {
        const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
        if (offset < allocation.second) {
            if (bytes > allocation.second - offset) {
                refuse(CUDA_ERROR_INVALID_VALUE, "the copy runs past the end of its pinned memory");
            }
            return true;
        }
    }
    refuseDuringCapture();
    return false;
}

}  // namespace

CUresult cuGetErrorName(CUresult error, const char** name) {
#define KVSCOPE_NAME(result)                                                                                           \
    case result: *name = #result; return CUDA_SUCCESS;
    switch (error) {
        KVSCOPE_NAME(CUDA_SUCCESS)
        KVSCOPE_NAME(CUDA_ERROR_INVALID_VALUE)
        KVSCOPE_NAME(CUDA_ERROR_OUT_OF_MEMORY)
        KVSCOPE_NAME(CUDA_ERROR_NOT_INITIALIZED)
        KVSCOPE_NAME(CUDA_ERROR_INVALID_DEVICE)
        KVSCOPE_NAME(CUDA_ERROR_INVALID_IMAGE)
        KVSCOPE_NAME(CUDA_ERROR_INVALID_CONTEXT)
        KVSCOPE_NAME(CUDA_ERROR_NO_BINARY_FOR_GPU)
        KVSCOPE_NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        KVSCOPE_NAME(CUDA_ERROR_INVALID_HANDLE)
        KVSCOPE_NAME(CUDA_ERROR_ILLEGAL_STATE)
        KVSCOPE_NAME(CUDA_ERROR_NOT_FOUND)
        KVSCOPE_NAME(CUDA_ERROR_NOT_READY)
        KVSCOPE_NAME(CUDA_ERROR_ILLEGAL_ADDRESS)
        KVSCOPE_NAME(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)
        KVSCOPE_NAME(CUDA_ERROR_LAUNCH_TIMEOUT)
        KVSCOPE_NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED)
        KVSCOPE_NAME(CUDA_ERROR_ILLEGAL_INSTRUCTION)
        KVSCOPE_NAME(CUDA_ERROR_MISALIGNED_ADDRESS)
        KVSCOPE_NAME(CUDA_ERROR_LAUNCH_FAILED)
        KVSCOPE_NAME(CUDA_ERROR_NOT_SUPPORTED)
        KVSCOPE_NAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
        KVSCOPE_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        KVSCOPE_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        KVSCOPE_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
    default: *name = nullptr; return CUDA_ERROR_INVALID_VALUE;
    }
#undef KVSCOPE_NAME
}

CUresult cuDriverGetVersion(int* version) {
    return call(__func__, [&] { *version = driverVersion(); });
}

CUresult cuInit(unsigned flags) {
    return call(__func__, [&] {
        if (flags != 0) {
            refuse(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        }
        if (const auto error = numberFromEnvironment("KVSCOPE_EMU_INIT_ERROR", 0, CUDA_ERROR_UNKNOWN); error != 0) {
            throw CallFailure{static_cast<CUresult>(error)};
        }
        // The machine may change its shape whenever nothing is using it, so that one test program can try several.
        Machine& state = machine();
        if (std::ranges::none_of(state.primaryContexts, [](const CUctx_st& handle) { return bool{handle.live}; })) {
            state.settings = readSettings();
        }
        std::vector<std::uint64_t>& kernels = state.statistics.kernels;
        kernels.resize(std::max<std::size_t>(kernels.size(), state.settings.devices));
        state.initialised = state.settings.devices > 0;
        if (!state.initialised) {
            throw CallFailure{CUDA_ERROR_NO_DEVICE};
        }
    });
}

CUresult cuDeviceGetCount(int* count) {
    return call(__func__, [&] {
        requireInitialised();
        *count = machine().settings.devices;
    });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call(__func__, [&] {
        primaryContext(ordinal);
        *device = ordinal;
    });
}

CUresult cuDeviceGetName(char* name, int bytes, CUdevice device) {
    return call(__func__, [&] {
        primaryContext(device);
        std::snprintf(name, bytes, "Emulated GPU");
    });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
    return call(__func__, [&] {
        primaryContext(device);
        *bytes = machine().settings.memoryBytes;
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, [&] {
        primaryContext(device);
        switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = machine().settings.multiprocessors; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = machine().settings.architecture / 10; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = machine().settings.architecture % 10; break;
        default: refuse(CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
        }
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call(__func__, [&] {
        CUctx_st& handle = primaryContext(device);
        if (handle.live == nullptr) {
            handle.live = std::make_unique<Context>(device, machine().settings);
            ++machine().statistics.contextsStarted;
        }
        ++handle.live->retains;
        *context = &handle;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return call(__func__, [&] {
        CUctx_st& handle = primaryContext(device);
        if (handle.live == nullptr) {
            refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
        }
        if (--handle.live->retains == 0) {
            handle.live.reset();
            ++machine().statistics.contextsEnded;
        }
    });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return call(__func__, [&] {
        requireInitialised();
        currentHandle() = context;
    });
}

CUresult cuMemGetInfo(std::size_t* freeBytes, std::size_t* totalBytes) {
    return call(__func__, [&] {
        *freeBytes = currentContext().memory.freeBytes();
        *totalBytes = machine().settings.memoryBytes;
    });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
    return call(__func__, [&] {
        Context& context = currentContext();
        refuseDuringCapture();
        if (bytes == 0) {
            refuse(CUDA_ERROR_INVALID_VALUE, "the size is 0");
        }
        const bool fails = ++machine().statistics.allocations == machine().settings.failAtAllocation;
        const std::byte* memory = fails ? nullptr : context.memory.allocate(bytes);
        if (memory == nullptr) {
            throw CallFailure{CUDA_ERROR_OUT_OF_MEMORY};
        }
        *address = reinterpret_cast<CUdeviceptr>(memory);
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    return call(__func__, [&] {
        Context& context = currentContext();
        refuseDuringCapture();
        drainAll(context);
        if (!context.memory.release(hostAddress(address))) {
            refuse(CUDA_ERROR_INVALID_VALUE, "no allocation on this device starts there");
        }
    });
}

CUresult cuMemAllocHost(void** address, std::size_t bytes) {
    return call(__func__, [&] {
        Context& context = currentContext();
        refuseDuringCapture();
        auto memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
        *address = memory.get();
        context.pinned[static_cast<const std::byte*>(*address)] = {std::move(memory), bytes};
    });
}

CUresult cuMemFreeHost(void* address) {
    return call(__func__, [&] {
        Context& context = currentContext();
        refuseDuringCapture();
        drainAll(context);
        if (context.pinned.erase(static_cast<const std::byte*>(address)) == 0) {
            refuse(CUDA_ERROR_INVALID_VALUE, "no pinned allocation starts there");
        }
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, std::size_t bytes, CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        CUstream_st& queue = findStream(context, stream);
        if (bytes == 0) {
            return;
        }
        requireDeviceMemory(context, hostAddress(destination), bytes, "the destination");
        const bool pinned = checkHostSide(context, source, bytes);
        if (machine().settings.launchOnly) {
            return;
        }
        const auto* first = static_cast<const std::byte*>(source);
        enqueue(queue, [=, &context, staged = std::vector(first, pinned ? first : first + bytes)] {
            requireDeviceMemory(context, hostAddress(destination), bytes, "a queued copy's destination");
            std::memcpy(hostAddress(destination), pinned ? first : staged.data(), bytes);
        });
    });
}

CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, std::size_t bytes, CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        CUstream_st& queue = findStream(context, stream);
        if (bytes == 0) {
            return;
        }
        requireDeviceMemory(context, hostAddress(source), bytes, "the source");
        const bool pinned = checkHostSide(context, destination, bytes);
        enqueue(queue, [=, &context] {
            requireDeviceMemory(context, hostAddress(source), bytes, "a queued copy's source");
            if (machine().settings.launchOnly) {
                std::memset(destination, 0, bytes);
            } else {
                std::memcpy(destination, hostAddress(source), bytes);
            }
        });
        if (!pinned) {
            ++machine().statistics.synchronisations;
            drain(context, queue);
        }
    });
}

CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char value, std::size_t bytes, CUstream stream) {
    return call(__func__, [&] {
        Context& context = currentContext();
        CUstream_st& queue = findStream(context, stream);
        if (bytes == 0) {
            return;
        }
        requireDeviceMemory(context, hostAddress(destination), bytes, "the destination");
        if (!machine().settings.launchOnly) {
            enqueue(queue, [=, &context] {
                requireDeviceMemory(context, hostAddress(destination), bytes, "a queued fill's destination");
                std::memset(hostAddress(destination), value, bytes);
            });
        }
    });
}
