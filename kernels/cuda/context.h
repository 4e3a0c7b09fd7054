// One GPU's context and stream: its memory, copies, launches and graphs, and what becomes of a call that fails.
#pragma once

#include "cuda/driver.h"
#include "cuda/kernel_file.h"
#include "cuda/kernel_table.h"
#include "cuda/kernel_timer.h"
#include "device.h"

#include <string_view>
#include <unordered_map>

namespace kvscope::cuda {

template <typename Arguments>
struct Kernel {
    std::string_view name;
};

namespace kernel {
#define KVSCOPE_DECLARE(name, Arguments) inline constexpr Kernel<Arguments> name{#name};
KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_DECLARE)
#undef KVSCOPE_DECLARE
}  // namespace kernel

struct Grid {
    int x = 1;
    int y = 1;
    int z = 1;
};

struct GpuProperties {
    std::string id;  // "cuda:0"
    std::string name;
    std::string cudaVersion;
    int architecture = 0;  // 10 * major + minor
    int multiprocessors = 0;
    std::uint64_t totalBytes = 0;
};

// Starts nothing. Throws an Error unless this build can use the GPU.
GpuProperties identifyGpu(const Driver& driver, int ordinal);

// How much of the free memory an allocation may take: the driver gives large ones whole pages of 2 MiB.
std::uint64_t takenBytes(std::uint64_t bytes);

// The multiply-adds that one launch may hold, as Windows resets a GPU that stays in one for two seconds. The weakest
// multiprocessor has 64 lanes at about 1.4 GHz, and at a tenth of its peak takes 0.12 s for its share.
inline std::int64_t mostLaunchWork(const GpuProperties& gpu) {
    return std::int64_t{gpu.multiprocessors} << 30;
}

// The blocks that give a thread to each of `count` things.
inline int blocksFor(int count) {
    return gpu::divideRoundingUp(count, gpu::blockThreads);
}

// Every method makes the context current first, so any thread may call it, in turns with other contexts. Once any GPU
// is lost they all throw that DeviceFailure without calling the driver, and nothing is given back to it.
class Context {
public:
    explicit Context(int ordinal);  // throws Error
    ~Context();
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;

    const GpuProperties& properties() const { return properties_; }
    CUstream stream() const { return stream_; }
    const Driver& driver() const { return driver_; }

    // Whether the operations of `repeat` are running, even if a timer keeps them out of a graph.
    bool isCapturing() const { return capturing_; }

    // Empty unless the kernels come from the file that KVSCOPE_KERNELS names.
    const std::string& kernelFileDigest() const { return kernelFileDigest_; }

    std::uint64_t freeBytes();
    Buffer allocate(std::uint64_t bytes);
    void zero(void* destination, std::uint64_t bytes);
    void upload(void* destination, std::span<const std::byte> source);
    void download(std::span<std::byte> destination, const void* source);
    void synchronise();

    template <typename Arguments>
    void launch(Kernel<Arguments> kernel, Grid grid, std::type_identity_t<Arguments> arguments) {
        launch(kernel.name, grid, std::as_writable_bytes(std::span(&arguments, 1)));
    }

    void repeat(std::uint64_t key, const std::function<void()>& operations);
    void forgetGraphs();

    std::vector<KernelTime> timeKernels(const std::function<void()>& work);
    KernelTimer* timer() { return timer_ ? &*timer_ : nullptr; }  // null outside timeKernels

    void makeCurrent();
    // The same for destructors: false if no call may be made.
    bool tryMakeCurrent() noexcept;
    void check(CUresult result, std::string_view activity);

private:
    void start(int ordinal);
    CUresult loadKernels(const void* image);
    void loadKernelFile(const KernelFile& file);
    void release() noexcept;
    [[noreturn]] void lose(std::string_view activity, std::string_view error);
    void runAsCaptured(const std::function<void()>& operations);
    void launch(std::string_view kernel, Grid grid, std::span<std::byte> argument);
    CUgraphExec capture(const std::function<void()>& operations);

    Driver driver_;
    GpuProperties properties_;
    CUdevice device_ = 0;
    CUcontext context_ = nullptr;
    CUstream stream_ = nullptr;
    CUmodule module_ = nullptr;
    std::unordered_map<std::string_view, CUfunction> functions_;
    std::unordered_map<std::uint64_t, CUgraphExec> graphs_;
    bool capturing_ = false;
    std::string kernelFileDigest_;
    std::optional<KernelTimer> timer_;
    // Pinned memory that every copy goes through, so that an upload waits for nothing until it is full.
    std::span<std::byte> staging_;
    std::size_t stagedBytes_ = 0;  // that queued uploads have yet to read
};

}  // namespace kvscope::cuda
