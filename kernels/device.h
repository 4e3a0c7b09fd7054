// A place where the forward pass can run: its memory and its operations.
#pragma once

#include "expert_arguments.h"
#include "fast_kernels.h"
#include "recurrent_arguments.h"
#include "row_arguments.h"

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace kvscope {

// The device itself failed. `kind` is OutOfMemory, after which the device still works, or DeviceLost.
class DeviceFailure : public std::runtime_error {
public:
    DeviceFailure(FaultKind failureKind, const std::string& message) : std::runtime_error(message), kind(failureKind) {}

    FaultKind kind;
    std::string device;  // its id; added on the way up by code that drives several devices
};

// Memory on a device, aligned to 64 bytes. It must not outlive the device, nor work that is queued on it.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

template <typename Element>
Element* addressOf(const Buffer& buffer) {
    return reinterpret_cast<Element*>(buffer.get());
}

struct DeviceDescription {
    std::string id;                 // "cpu", "cuda:0"
    std::string name;               // "NVIDIA GeForce RTX 4090"
    std::string detail;             // "AVX2, 8 threads", "sm_89, CUDA 13.0, cuBLAS"
    bool sharesHostMemory = false;  // it reads weights where they are mapped, so they need no copy
    int chunkTokens = 0;            // the prompt chunk that suits it

    // In a page, a head is cut into runs of this many elements. A KV head's keys lie as [run, slot, element] and its
    // values as [slot, run, element]; a short last run follows in both as [slot, element].
    int cacheRunElements = 1;

    std::string advice;  // what the user could install to make it faster, in whole sentences; or empty

    FastKernels fastKernels;     // that it uses
    FastKernels avoidedKernels;  // that it would use, but for Device::avoidKernels
};

// The largest work that will be asked of a device, so that it can set its scratch memory aside once.
struct WorkLimits {
    std::int32_t tokens = 0;
    std::int32_t sequences = 0;
    std::int32_t columns = 0;  // of the widest matrix
    std::int32_t heads = 0;
    std::int32_t headDim = 0;
    std::int32_t vocabulary = 0;
    std::int32_t contextTokens = 0;
    std::int32_t adapterRank = 0;
    std::int32_t splits =
        INT32_MAX;  // of one sum, to fill a GPU. With 1, small work takes the long loops of large work.
    std::int32_t experts = 0;
    std::int32_t routesPerToken = 0;
    std::int32_t expertWidth = 0;    // the rows of an expert's gate
    std::int32_t expertColumns = 0;  // of an expert's input, and of its output
};

// The time that a device spent in one kernel.
struct KernelTime {
    std::string name;
    std::int64_t launches = 0;
    double seconds = 0;
};

// Calls take effect in order, but perhaps only at the next `download`. Any of them may throw DeviceFailure.
// One thread uses a device at a time.
class Device {
public:
    virtual ~Device() = default;

    virtual const DeviceDescription& description() const = 0;
    virtual std::uint64_t freeBytes() = 0;

    // From the next `prepare` on, it does without these fast kernels, and uses all the others that it has.
    virtual void avoidKernels(FastKernels /*kernels*/) {}

    // Call it before any operation. It forgets the graphs that `repeat` has kept.
    virtual void prepare(const WorkLimits& limits) = 0;

    // How much of `freeBytes` that takes.
    virtual std::uint64_t scratchBytes(const WorkLimits& /*limits*/) const { return 0; }

    // How much of `freeBytes` an allocation of this size takes.
    virtual std::uint64_t takenBytes(std::uint64_t bytes) const { return bytes; }

    virtual Buffer allocate(std::uint64_t bytes) = 0;  // its content is undefined
    virtual void zero(void* destination, std::uint64_t bytes) = 0;
    virtual void upload(void* destination, std::span<const std::byte> source) = 0;    // `source` may go at once
    virtual void download(std::span<std::byte> destination, const void* source) = 0;  // waits for all earlier work

    // The one way to fill a matrix, which a device may keep in a layout of its own, of the same size. `destination`
    // lies at a multiple of 256 bytes into an allocation, and `rows` are whole ones, as weight_types.h describes them.
    virtual void uploadRows(const Matrix& destination, std::int32_t firstRow, std::span<const std::byte> rows) {
        auto* start = static_cast<std::byte*>(const_cast<void*>(destination.data));
        upload(start + weightBytes(destination.type, std::int64_t{firstRow} * destination.columns), rows);
    }

    // Runs `operations`, which calls only the operations below, and with the same arguments whenever `key` is the
    // same. CUDA records them into a graph the first time, and launches that from then on.
    virtual void repeat(std::uint64_t key, const std::function<void()>& operations) = 0;

    virtual void embed(const EmbedArguments& arguments) = 0;
    virtual void project(const ProjectArguments& arguments) = 0;
    virtual void rotateAndStore(const RotateAndStoreArguments& arguments) = 0;
    virtual void attend(const AttendArguments& arguments) = 0;
    virtual void addProjection(const AddProjectionArguments& arguments) = 0;
    virtual void gate(const GateArguments& arguments) = 0;
    virtual void combine(const CombineArguments& arguments) = 0;
    virtual void blend(const BlendArguments& arguments) = 0;
    virtual void convolve(const ConvolveArguments& arguments) = 0;
    virtual void recur(const RecurArguments& arguments) = 0;
    virtual void route(const RouteArguments& arguments) = 0;
    virtual void runExperts(const ExpertsArguments& arguments) = 0;
    virtual void selectLast(const SelectLastArguments& arguments) = 0;
    virtual void sample(const SampleArguments& arguments) = 0;

    // The name for a FaultRecord's `kernel`.
    virtual std::string_view kernelName(std::int32_t /*kernel*/) const { return {}; }

    // Bytes per second at which the device reads its memory, measured now: the ceiling for decoding.
    virtual double measureReadBandwidth() = 0;

    // Runs `work`, and gives the time in each kernel that it launched, the longest first. A device without kernels
    // gives nothing. Timing slows `work` as a whole, so measure its speed in a run of its own.
    virtual std::vector<KernelTime> timeKernels(const std::function<void()>& work) {
        work();
        return {};
    }
};

}  // namespace kvscope
