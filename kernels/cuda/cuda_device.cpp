#include "cuda/cuda_device.h"

#include "cuda/attention_plan.h"
#include "cuda/expert_plan.h"
#include "cuda/products.h"
#include "cuda/upload_planes.h"
#include "error.h"
#include "log.h"
#include "platform/system.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <chrono>
#include <optional>

namespace kvscope {
namespace {

using cuda::blocksFor;
using gpu::divideRoundingUp;
namespace kernel = cuda::kernel;

constexpr int promptChunkTokens = 512;

// The memory that `prepare` sets aside.
struct Scratch {
    WorkLimits limits;
    cuda::Products products;
    cuda::Attention attention;
    cuda::Experts experts;
    Buffer sliceSummaries;
    Buffer samplerStates;
};

// Of the buffers in Scratch, in their order.
std::array<std::uint64_t, 2> bufferSizes(const WorkLimits& limits) {
    const std::uint64_t slices = divideRoundingUp(limits.vocabulary, gpu::sliceLogits);
    return {slices * limits.sequences * sizeof(gpu::SliceSummary), limits.sequences * sizeof(gpu::SamplerState)};
}

bool wantsFastKernels() {
    const std::string setting = environmentVariable("KVSCOPE_FAST_KERNELS").value_or("on");
    if (setting != "on" && setting != "off") {
        throw Error("KVSCOPE_FAST_KERNELS is {}. Set it to on or off.", setting);
    }
    return setting == "on";
}

class CudaDevice final : public Device {
public:
    CudaDevice(int ordinal, const std::filesystem::path& cublasFolder) : context_(ordinal) {
        cuda::FoundCublas found = cuda::findCublas(context_, cublasFolder);
        cublas_ = std::move(found.library);
        const cuda::GpuProperties& properties = context_.properties();
        description_ = {.id = properties.id,
                        .name = properties.name,
                        .detail = fmt::format("sm_{}, CUDA {}, {}", properties.architecture, properties.cudaVersion,
                                              cublas_ ? "cuBLAS" : "no cuBLAS"),
                        .sharesHostMemory = false,
                        .chunkTokens = promptChunkTokens,
                        .cacheRunElements = 8,  // as gpu/cache.cuh has it
                        .advice = found.advice};
        if (const std::string& digest = context_.kernelFileDigest(); !digest.empty()) {
            description_.detail += ", KVSCOPE_KERNELS " + digest;
        }
        if (wantsFastKernels()) {
            const bool hasTensorCores = properties.architecture >= gpu::firstTensorArchitecture;
            description_.fastKernels.set(CublasProducts, cublas_ != nullptr).set(QuantisedMatvec);
            description_.fastKernels.set(TensorProducts, hasTensorCores).set(TensorAttention, hasTensorCores);
        } else {
            description_.detail += ", KVSCOPE_FAST_KERNELS=off";
            description_.advice.clear();
        }
        fullDetail_ = description_.detail;
    }

    void avoidKernels(FastKernels kernels) override {
        const FastKernels available = description_.fastKernels | description_.avoidedKernels;
        description_.fastKernels = available & ~kernels;
        description_.avoidedKernels = available & kernels;
        description_.detail = fullDetail_;
        if (description_.avoidedKernels.any()) {
            description_.detail += ", without " + nameOf(description_.avoidedKernels);
        }
    }

    const DeviceDescription& description() const override { return description_; }
    std::uint64_t freeBytes() override { return context_.freeBytes(); }

    void prepare(const WorkLimits& limits) override {
        context_.synchronise();
        context_.forgetGraphs();
        scratch_.reset();
        const auto [summaries, states] = bufferSizes(limits);
        const FastKernels fast = description_.fastKernels;
        scratch_.emplace(Scratch{limits,
                                 {context_, cublas_.get(), fast, limits},
                                 {context_, fast[TensorAttention], limits},
                                 {context_, fast, limits},
                                 allocate(summaries),
                                 allocate(states)});
    }

    std::uint64_t scratchBytes(const WorkLimits& limits) const override {
        std::uint64_t total = cuda::Products::scratchBytes(limits) +
                              cuda::Attention::scratchBytes(context_.properties(), limits) +
                              cuda::Experts::scratchBytes(limits);
        for (const std::uint64_t bytes : bufferSizes(limits)) {
            total += cuda::takenBytes(bytes);
        }
        return total;
    }

    std::uint64_t takenBytes(std::uint64_t bytes) const override { return cuda::takenBytes(bytes); }
    Buffer allocate(std::uint64_t bytes) override { return context_.allocate(bytes); }
    void zero(void* destination, std::uint64_t bytes) override { context_.zero(destination, bytes); }
    void upload(void* destination, std::span<const std::byte> source) override { context_.upload(destination, source); }

    void download(std::span<std::byte> destination, const void* source) override {
        context_.download(destination, source);
    }

    void uploadRows(const Matrix& destination, std::int32_t firstRow, std::span<const std::byte> rows) override {
        if (isQuantised(destination.type)) {
            cuda::uploadPlanes(context_, destination, firstRow, rows);
        } else {
            Device::uploadRows(destination, firstRow, rows);
        }
    }

    void repeat(std::uint64_t key, const std::function<void()>& operations) override {
        context_.repeat(key, operations);
    }

    void embed(const EmbedArguments& arguments) override {
        context_.launch(kernel::embedTokens, {arguments.step.tokenCount, blocksFor(arguments.table.columns)},
                        arguments);
    }

    void project(const ProjectArguments& arguments) override { scratch().products.project(arguments); }

    void rotateAndStore(const RotateAndStoreArguments& arguments) override {
        assert(arguments.cache.headDim <= maxHeadDim);
        const int allHeads = projectedHeads(arguments.cache, arguments.heads);
        context_.launch(kernel::rotateAndStoreHeads,
                        {arguments.step.tokenCount, divideRoundingUp(allHeads, gpu::blockWarps)}, arguments);
    }

    void attend(const AttendArguments& arguments) override { scratch().attention.attend(arguments); }

    void addProjection(const AddProjectionArguments& arguments) override {
        scratch().products.addProjection(arguments);
    }

    void gate(const GateArguments& arguments) override { scratch().products.gate(arguments); }

    void combine(const CombineArguments& arguments) override {
        context_.launch(kernel::combineRows, {arguments.step.tokenCount, arguments.groups}, arguments);
    }

    void blend(const BlendArguments& arguments) override {
        assert(arguments.earlierCount < maxBlendedStates);
        context_.launch(kernel::blendStates, {arguments.rows}, arguments);
    }

    void convolve(const ConvolveArguments& arguments) override {
        assert(arguments.taps <= maxConvolutionTaps);
        context_.launch(kernel::convolveTokens, {arguments.step.tokenCount, blocksFor(arguments.channels)}, arguments);
    }

    void recur(const RecurArguments& arguments) override {
        assert(arguments.keyDim <= maxRecurrentDim);
        const int rowBlocks = divideRoundingUp(arguments.valueDim, gpu::recurrenceBlockRows);
        context_.launch(arguments.keyDim <= 128 ? kernel::recur128 : kernel::recur256,
                        {arguments.step.sequenceCount, arguments.heads, rowBlocks}, arguments);
    }

    void route(const RouteArguments& arguments) override {
        assert(arguments.routing.experts <= maxExperts && arguments.routing.chosen <= maxRoutesPerToken);
        context_.launch(kernel::routeTokens, {divideRoundingUp(arguments.rows, gpu::blockWarps)}, arguments);
    }

    void runExperts(const ExpertsArguments& arguments) override { scratch().experts.run(arguments); }

    void selectLast(const SelectLastArguments& arguments) override {
        context_.launch(kernel::selectLastRows, {arguments.step.sequenceCount, blocksFor(arguments.width)}, arguments);
    }

    void sample(const SampleArguments& arguments) override {
        const int sequences = arguments.step.sequenceCount;
        assert(sequences <= scratch().limits.sequences && arguments.vocabulary <= scratch().limits.vocabulary);
        const cuda::Grid slices{divideRoundingUp(arguments.vocabulary, gpu::sliceLogits), sequences};
        const gpu::SamplingArguments sampling{arguments, addressOf<gpu::SliceSummary>(scratch().sliceSummaries),
                                              addressOf<gpu::SamplerState>(scratch().samplerStates)};
        context_.launch(kernel::scanLogits, slices, sampling);
        context_.launch(kernel::summariseLogits, {sequences}, sampling);
        for (const gpu::Cut cut : {gpu::Cut::TopK, gpu::Cut::TopP}) {
            std::uint32_t knownBits = 0;
            for (int shift = 32; shift > 0; knownBits = ~std::uint32_t{0} << shift) {
                shift = std::max(shift - gpu::cutDigitBits, 0);
                context_.launch(kernel::narrowCut, slices, {sampling, cut, knownBits, shift});
            }
        }
        context_.launch(kernel::drawToken, slices, sampling);
    }

    std::string_view kernelName(std::int32_t id) const override {
#define KVSCOPE_NAME(name, Arguments) #name,
        constexpr std::array names{KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_NAME)};
#undef KVSCOPE_NAME
        return id >= 0 && id < std::ssize(names) ? names[id] : "unknown";
    }

    double measureReadBandwidth() override {
        constexpr int passes = 4;
        constexpr std::uint64_t bytesPerMultiprocessor = 4 << 20;  // several times its share of any L2 cache
        const int multiprocessors = context_.properties().multiprocessors;
        const std::uint64_t bytes = std::min(multiprocessors * bytesPerMultiprocessor, freeBytes() / 32 * 16);
        const Buffer memory = allocate(bytes);
        const Buffer sink = allocate(sizeof(std::uint32_t));
        zero(memory.get(), bytes);
        const auto read = [&](int times) {
            for (int pass = 0; pass < times; ++pass) {
                context_.launch(kernel::readMemory, {multiprocessors * 16},
                                {memory.get(), static_cast<std::int64_t>(bytes), addressOf<std::uint32_t>(sink)});
            }
            context_.synchronise();
        };
        read(1);  // wakes the clocks
        const auto start = std::chrono::steady_clock::now();
        read(passes);
        const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
        return static_cast<double>(bytes) * passes / elapsed.count();
    }

    std::vector<KernelTime> timeKernels(const std::function<void()>& work) override {
        return context_.timeKernels(work);
    }

private:
    Scratch& scratch() {
        assert(scratch_ && "prepare comes before any operation");
        return *scratch_;
    }

    cuda::Context context_;
    std::unique_ptr<cuda::Cublas> cublas_;
    DeviceDescription description_;
    std::string fullDetail_;  // the description's, with no kernel avoided
    std::optional<Scratch> scratch_;
};

}  // namespace

std::unique_ptr<Device> makeCudaDevice(int ordinal, const std::filesystem::path& cublasFolder) {
    try {
        return std::make_unique<CudaDevice>(ordinal, cublasFolder);
    } catch (const DeviceFailure& failure) {
        throw Error("{} Check that nvidia-smi works, and close other programs that use the GPU.", failure.what());
    }
}

std::vector<GpuListing> listGpus() {
    std::vector<GpuListing> gpus;
    const auto logged = [](const auto& action) {
        try {
            action();
        } catch (const Error& error) {
            logInfo(error.what());
        }
    };
    logged([&] {
        const cuda::Driver driver;
        for (int ordinal = 0; ordinal < driver.deviceCount; ++ordinal) {
            logged([&] {
                const cuda::GpuProperties properties = cuda::identifyGpu(driver, ordinal);
                gpus.push_back({ordinal, properties.name, properties.totalBytes});
            });
        }
    });
    return gpus;
}

}  // namespace kvscope
