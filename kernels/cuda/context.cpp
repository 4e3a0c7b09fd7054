#include "cuda/context.h"

#include "cuda/fatbin.h"
#include "error.h"
#include "units.h"

#include <algorithm>
#include <array>
#include <cassert>

namespace kvscope::cuda {
namespace {

constexpr std::size_t stagingBytes = std::size_t{8} << 20;
constexpr int turingArchitecture = 75;
constexpr int ampereArchitecture = 80;

CUdeviceptr devicePointer(const void* address) {
    return reinterpret_cast<CUdeviceptr>(address);
}

std::string formatCapability(int architecture) {
    return fmt::format("{}.{}", architecture / 10, architecture % 10);
}

[[noreturn]] void throwLoss(const Loss& loss) {
    DeviceFailure failure(FaultKind::DeviceLost, loss.message);
    failure.device = loss.device;
    throw failure;
}

}  // namespace

GpuProperties identifyGpu(const Driver& driver, int ordinal) {
    GpuProperties properties{.id = fmt::format("cuda:{}", ordinal), .cudaVersion = driver.version};
    if (const int count = driver.deviceCount; ordinal < 0 || ordinal >= count) {
        throw Error("There is no {}: the NVIDIA driver found {}.", properties.id,
                    count == 1 ? "one GPU, cuda:0" : fmt::format("{} GPUs, cuda:0 to cuda:{}", count, count - 1));
    }
    const auto require = [&](CUresult result) {
        if (result != CUDA_SUCCESS) {
            throw Error("The NVIDIA driver cannot describe {} ({}). Check that nvidia-smi works.", properties.id,
                        driver.errorName(result));
        }
    };
    CUdevice device = 0;
    require(driver.cuDeviceGet(&device, ordinal));
    const auto attribute = [&](CUdevice_attribute which) {
        int value = 0;
        require(driver.cuDeviceGetAttribute(&value, which, device));
        return value;
    };
    std::array<char, 256> name{};
    require(driver.cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device));
    properties.name = name.data();
    std::size_t totalBytes = 0;
    require(driver.cuDeviceTotalMem(&totalBytes, device));
    properties.totalBytes = totalBytes;
    properties.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    properties.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);

    if (properties.architecture < fatbinLowestArchitecture()) {
        throw Error("{} ({}) has compute capability {}. {}", properties.id, properties.name,
                    formatCapability(properties.architecture),
                    properties.architecture < turingArchitecture
                        ? "KVScope needs 7.5 (Turing) or newer."
                        : fmt::format("This build needs {}; build it again with {} in KVSCOPE_CUDA_ARCHITECTURES.",
                                      formatCapability(fatbinLowestArchitecture()), properties.architecture));
    }
    return properties;
}

std::uint64_t takenBytes(std::uint64_t bytes) {
    constexpr std::uint64_t pageBytes = 2 << 20;
    const std::uint64_t unit = bytes > pageBytes / 2 ? pageBytes : 512;
    return (std::max<std::uint64_t>(bytes, 1) + unit - 1) / unit * unit;
}

Context::Context(int ordinal) : properties_(identifyGpu(driver_, ordinal)) {
    try {
        start(ordinal);
    } catch (...) {
        release();
        throw;
    }
}

Context::~Context() {
    release();
}

void Context::start(int ordinal) {
    const auto require = [this](CUresult result) {
        if (result == CUDA_SUCCESS) {
            return;
        }
        std::string remedy = "Check that nvidia-smi works, and start KVScope again.";
        if (result == CUDA_ERROR_OUT_OF_MEMORY) {
            remedy = "Close other programs that use its memory.";
        } else if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND) {
            remedy = fmt::format("Its driver cannot compile this build's kernels: update the driver, or build again "
                                 "with {} in KVSCOPE_CUDA_ARCHITECTURES.",
                                 properties_.architecture);
        }
        throw Error("{} ({}) was found, but did not start ({}). {}", properties_.id, properties_.name,
                    driver_.errorName(result), remedy);
    };
    require(driver_.cuDeviceGet(&device_, ordinal));
    require(driver_.cuDevicePrimaryCtxRetain(&context_, device_));
    require(driver_.cuCtxSetCurrent(context_));
    require(driver_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));  // the default stream cannot be captured
    if (const auto file = readKernelFile()) {
        loadKernelFile(*file);
    } else {
        require(loadKernels(fatbinImage()));
    }
    void* pinned = nullptr;
    require(driver_.cuMemAllocHost(&pinned, stagingBytes));
    staging_ = {static_cast<std::byte*>(pinned), stagingBytes};
}

CUresult Context::loadKernels(const void* image) {
#define KVSCOPE_NAME(name, Arguments) #name,
    constexpr std::array names{KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_NAME)};
#undef KVSCOPE_NAME
    CUresult result = driver_.cuModuleLoadData(&module_, image);
    for (const char* name : names) {
        if (result == CUDA_SUCCESS) {
            result = driver_.cuModuleGetFunction(&functions_[name], module_, name);
        }
    }
    return result;
}

void Context::loadKernelFile(const KernelFile& file) {
    const auto refuse = [&](std::string_view reason) {
        throw Error("KVSCOPE_KERNELS names {}, which {} cannot use ({}). Compile this version's kernels for sm_{} with "
                    "an nvcc that suits a driver for CUDA {}, or unset the variable.",
                    file.path, properties_.id, reason, properties_.architecture, properties_.cudaVersion);
    };
    CUresult result = loadKernels(file.image.data());
    int sourceArchitecture = 0;
    if (result == CUDA_SUCCESS) {
        result =
            driver_.cuFuncGetAttribute(&sourceArchitecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, functions_.begin()->second);
    }
    if (result != CUDA_SUCCESS) {
        refuse(driver_.errorName(result));
    }
    // Kernels are chosen by the GPU's compute capability, and code for Turing lacks those that need Ampere.
    if (sourceArchitecture == turingArchitecture && properties_.architecture >= ampereArchitecture) {
        refuse("it was compiled for Turing");
    }
    kernelFileDigest_ = file.digest;
}

// A failure here has no remedy and nobody to be told, so results go unchecked.
void Context::release() noexcept {
    if (context_ == nullptr || !tryMakeCurrent()) {
        return;
    }
    if (stream_ != nullptr) {
        if (driver_.cuStreamSynchronize(stream_) != CUDA_SUCCESS) {
            return;
        }
        driver_.cuStreamDestroy(stream_);
    }
    for (const auto& [key, graph] : graphs_) {
        driver_.cuGraphExecDestroy(graph);
    }
    if (!staging_.empty()) {
        driver_.cuMemFreeHost(staging_.data());
    }
    if (module_ != nullptr) {
        driver_.cuModuleUnload(module_);
    }
    driver_.cuCtxSetCurrent(nullptr);
    driver_.cuDevicePrimaryCtxRelease(device_);
}

void Context::makeCurrent() {
    if (const auto loss = earlierLoss()) {
        throwLoss(*loss);
    }
    check(driver_.cuCtxSetCurrent(context_), "selecting the GPU");
}

bool Context::tryMakeCurrent() noexcept {
    return !earlierLoss() && driver_.cuCtxSetCurrent(context_) == CUDA_SUCCESS;
}

void Context::lose(std::string_view activity, std::string_view error) {
    const Loss loss{properties_.id, fmt::format("{} ({}) stopped working: {} while {}.", properties_.id,
                                                properties_.name, error, activity)};
    noteLoss(loss);
    throwLoss(loss);
}

// Only a lack of memory leaves the device usable. Any other error either persists in the context, or means that the
// driver has refused part of a step and would refuse it again.
void Context::check(CUresult result, std::string_view activity) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        throw DeviceFailure(FaultKind::OutOfMemory,
                            fmt::format("{} ran out of memory while {}.", properties_.id, activity));
    }
    if (result != CUDA_SUCCESS) {
        lose(activity, driver_.errorName(result));
    }
}

std::uint64_t Context::freeBytes() {
    makeCurrent();
    std::size_t available = 0;
    std::size_t total = 0;
    check(driver_.cuMemGetInfo(&available, &total), "measuring free memory");
    return available;
}

Buffer Context::allocate(std::uint64_t bytes) {
    makeCurrent();
    CUdeviceptr address = 0;
    const CUresult result = driver_.cuMemAlloc(&address, std::max<std::uint64_t>(bytes, 1));  // it refuses 0
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        throw DeviceFailure(FaultKind::OutOfMemory,
                            fmt::format("{} is out of memory: {} more was needed, and {} is free.", properties_.id,
                                        formatBytes(bytes), formatBytes(freeBytes())));
    }
    check(result, "allocating memory");
    return {reinterpret_cast<std::byte*>(address), [this](std::byte* memory) {
                if (tryMakeCurrent()) {
                    driver_.cuMemFree(devicePointer(memory));  // an error that matters comes back at the next call
                }
            }};
}

void Context::zero(void* destination, std::uint64_t bytes) {
    makeCurrent();
    check(driver_.cuMemsetD8Async(devicePointer(destination), 0, bytes, stream_), "clearing memory");
}

void Context::upload(void* destination, std::span<const std::byte> source) {
    makeCurrent();
    for (std::size_t done = 0; done < source.size();) {
        const std::size_t bytes = std::min(source.size() - done, staging_.size());
        if (bytes > staging_.size() - stagedBytes_) {
            synchronise();
        }
        std::byte* staged = &staging_[stagedBytes_];
        std::copy_n(&source[done], bytes, staged);
        check(driver_.cuMemcpyHtoDAsync(devicePointer(destination) + done, staged, bytes, stream_), "copying to it");
        stagedBytes_ += bytes;
        done += bytes;
    }
}

void Context::download(std::span<std::byte> destination, const void* source) {
    makeCurrent();
    std::size_t done = 0;
    do {
        // The stream runs queued uploads first, so the staging memory is free by the time this copy fills it.
        const std::size_t bytes = std::min(destination.size() - done, staging_.size());
        check(driver_.cuMemcpyDtoHAsync(staging_.data(), devicePointer(source) + done, bytes, stream_),
              "copying from it");
        synchronise();
        std::copy_n(staging_.data(), bytes, destination.data() + done);
        done += bytes;
    } while (done < destination.size());
}

void Context::synchronise() {
    makeCurrent();
    check(driver_.cuStreamSynchronize(stream_), "running its queued work");
    stagedBytes_ = 0;
    if (timer_) {
        timer_->collect();
    }
}

void Context::launch(std::string_view kernel, Grid grid, std::span<std::byte> argument) {
    makeCurrent();
    // Passing the argument with its size lets the driver notice a host that lays it out otherwise than nvcc.
    std::size_t argumentBytes = argument.size();
    std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, argument.data(), CU_LAUNCH_PARAM_BUFFER_SIZE,
                               &argumentBytes, CU_LAUNCH_PARAM_END};
    if (timer_) {
        timer_->start();
    }
    const CUresult result = driver_.cuLaunchKernel(functions_.at(kernel), grid.x, grid.y, grid.z, gpu::blockThreads, 1,
                                                   1, 0, stream_, nullptr, extra.data());
    if (result != CUDA_SUCCESS) {
        check(result, fmt::format("launching {}", kernel));
    }
    if (timer_) {
        timer_->stop(kernel);
    }
}

void Context::repeat(std::uint64_t key, const std::function<void()>& operations) {
    makeCurrent();
    if (timer_) {
        runAsCaptured(operations);
        return;
    }
    auto graph = graphs_.find(key);
    if (graph == graphs_.end()) {
        graph = graphs_.emplace(key, capture(operations)).first;
    }
    check(driver_.cuGraphLaunch(graph->second, stream_), "launching a graph");
}

void Context::runAsCaptured(const std::function<void()>& operations) {
    capturing_ = true;
    try {
        operations();
    } catch (...) {
        capturing_ = false;
        throw;
    }
    capturing_ = false;
}

CUgraphExec Context::capture(const std::function<void()>& operations) {
    constexpr std::string_view activity = "recording a graph";
    check(driver_.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), activity);
    CUgraph graph = nullptr;
    try {
        runAsCaptured(operations);
    } catch (...) {
        if (tryMakeCurrent() && driver_.cuStreamEndCapture(stream_, &graph) == CUDA_SUCCESS) {
            driver_.cuGraphDestroy(graph);
        }
        throw;
    }
    makeCurrent();
    check(driver_.cuStreamEndCapture(stream_, &graph), activity);
    CUgraphExec executable = nullptr;
    const CUresult result = driver_.cuGraphInstantiate(&executable, graph, 0);
    driver_.cuGraphDestroy(graph);
    check(result, activity);
    return executable;
}

void Context::forgetGraphs() {
    makeCurrent();
    while (!graphs_.empty()) {
        check(driver_.cuGraphExecDestroy(graphs_.extract(graphs_.begin()).mapped()), "freeing a graph");
    }
}

std::vector<KernelTime> Context::timeKernels(const std::function<void()>& work) {
    assert(!timer_ && !capturing_);
    timer_.emplace(*this);
    try {
        work();
        synchronise();
    } catch (...) {
        timer_.reset();
        throw;
    }
    std::vector<KernelTime> times = timer_->totals();
    timer_.reset();
    return times;
}

}  // namespace kvscope::cuda
