// The CUDA device as a whole: what it asks of the driver at real models' shapes.
#include "cuda/kernel_table.h"
#include "kernels/cuda_test.h"
#include "kernels/rig.h"

#include <array>
#include <cmath>
#include <set>

using namespace kvscope;
using namespace kvscope::test;
using emulator::statistics;

namespace {

struct ModelShape {
    int layers = 0;
    int width = 0;
    int feedForwardWidth = 0;
    int heads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int vocabulary = 0;
    int windowTokens = 0;  // of five layers in six
    bool postNorms = false;
    bool layerNorms = false;  // and no gate
};

constexpr ModelShape gemma3With1B{26, 1152, 6912, 4, 1, 256, 262144, 512, true};
constexpr ModelShape llama3With8B{32, 4096, 14336, 32, 8, 128, 128256, 0, false};
constexpr ModelShape gemma3With27B{6, 5376, 21504, 32, 16, 128, 262208, 1024, true};  // six of its layers
constexpr ModelShape gpt2{12, 768, 3072, 12, 12, 64, 50257, 0, false, true};
constexpr int chunkTokens = 512;
constexpr int contextTokens = 131072;

// As in a Q4_K_M file, which keeps more bits for some matrices.
struct WeightMix {
    WeightType most = WeightType::BF16;
    WeightType some = most;
    int adapterRank = 0;
};

const std::pair<ModelShape, WeightMix> realModels[] = {{gemma3With1B, {WeightType::BF16}},
                                                       {gemma3With1B, {WeightType::Q5_0, WeightType::Q8_0}},
                                                       {llama3With8B, {WeightType::BF16}},
                                                       {llama3With8B, {WeightType::F16}},
                                                       {llama3With8B, {WeightType::Q4_K, WeightType::Q6_K}},
                                                       {llama3With8B, {WeightType::NF4, WeightType::BF16, 64}},
                                                       {gpt2, {WeightType::F32}}};

WorkLimits limitsOf(const ModelShape& shape, int adapterRank) {
    return {chunkTokens,   64,         shape.feedForwardWidth, shape.heads, shape.headDim, shape.vocabulary,
            contextTokens, adapterRank};
}

// Asks a device for a model's operations, with its weights at their true size and every other pointer in one arena.
// Nothing is filled in, so it suits only the emulator's launch-only mode.
class HollowModel {
public:
    HollowModel(Device& device, const ModelShape& shape, const WeightMix& mix) : device_(device), shape_(shape) {
        const int queries = shape.heads * shape.headDim;
        const int keys = shape.kvHeads * shape.headDim;
        device.prepare(limitsOf(shape, mix.adapterRank));
        const auto matrix = [&](WeightType type, int rows, int columns) {
            buffers_.push_back(device.allocate(weightBytes(type, std::int64_t{rows} * columns)));
            return Matrix{buffers_.back().get(), type, rows, columns};
        };
        const auto linear = [&](WeightType type, int rows, int columns) {
            return Linear{
                matrix(type, rows, columns),
                nullptr,
                {matrix(WeightType::F32, mix.adapterRank, columns), matrix(WeightType::F32, rows, mix.adapterRank), 1}};
        };
        head_ = {matrix(mix.some, shape.vocabulary, shape.width)};
        for (int layer = 0; layer < shape.layers; ++layer) {
            layers_.push_back({linear(mix.most, queries, shape.width), linear(mix.most, keys, shape.width),
                               linear(mix.some, keys, shape.width), linear(mix.most, shape.width, queries),
                               linear(mix.most, shape.feedForwardWidth, shape.width),
                               shape.layerNorms ? Linear{} : linear(mix.some, shape.feedForwardWidth, shape.width),
                               linear(mix.some, shape.width, shape.feedForwardWidth)});
        }
        buffers_.push_back(device.allocate(sizeof(float) * chunkTokens * shape.vocabulary));
        rows_ = addressOf<float>(buffers_.back());
    }

    void runStep(int tokens, int sequences, int logitRows) {
        std::array<std::byte, 256> block{};
        device_.upload(rows_, block);
        const auto operations = [&] {
            forward({.tokenCount = tokens, .sequenceCount = sequences, .layerCount = shape_.layers}, logitRows);
        };
        if (tokens == sequences) {
            device_.repeat(tokens, operations);
        } else {
            operations();
        }
        device_.download(block, rows_);
    }

private:
    void forward(const Step& step, int logitRows) {
        const Norm norm{rows_, 1e-6F, shape_.layerNorms ? rows_ : nullptr};
        const Norm postNorm = shape_.postNorms ? norm : Norm{};
        device_.embed({step, head_.weight, 1, rows_});
        for (int layer = 0; layer < shape_.layers; ++layer) {
            const auto& [query, key, value, output, gate, up, down] = layers_[layer];
            const LayerCache cache{.layer = layer,
                                   .windowTokens = layer % 6 == 5 ? 0 : shape_.windowTokens,
                                   .kvHeads = shape_.kvHeads,
                                   .headDim = shape_.headDim};
            device_.project({rows_, step.tokenCount, norm, {query, key, value}, rows_});
            device_.rotateAndStore({step, cache, rows_, shape_.heads, postNorm, postNorm, rows_});
            device_.attend({step, cache, rows_, shape_.heads, 1, rows_});
            device_.addProjection({step, Operation::AttentionOutput, layer, rows_, output, postNorm, rows_, rows_});
            device_.gate({rows_, step.tokenCount, norm, gate, up, Activation::Silu, rows_});
            device_.addProjection({step, Operation::FeedForward, layer, rows_, down, postNorm, rows_, rows_});
        }
        device_.selectLast({step, rows_, shape_.width, rows_});
        device_.project({rows_, logitRows, norm, {head_}, rows_});
        device_.sample({step, rows_, shape_.vocabulary});
    }

    Device& device_;
    ModelShape shape_;
    std::vector<Buffer> buffers_;
    Linear head_;
    std::vector<std::array<Linear, 7>> layers_;
    float* rows_ = nullptr;
};

// What a launch's grid holds at most, with every token at the end of the longest context.
struct LaunchWork {
    double blockMultiplyAdds = 0;
    double blockBytes = 0;  // as if no cache held any
};

LaunchWork workOf(const emulator::TracedLaunch& launch) {
    if (launch.kernel.starts_with("matvec")) {
        const double weights = gpu::matvecBlockRows * argumentOf<ProjectArguments>(launch).linears[0].weight.columns;
        return {weights * gpu::maxMatvecRows, weights * sizeof(float)};
    }
    if (launch.kernel == "matmul") {
        const double elements = gpu::matmulTile * argumentOf<gpu::MatmulArguments>(launch).weight.columns;
        return {elements * gpu::matmulTile, 2 * elements * sizeof(float)};
    }
    if (launch.kernel == "tensorProduct") {
        const double columns =
            1.0 * argumentOf<gpu::TensorProductArguments>(launch).weights[0].columns / launch.grid[2];
        return {columns * gpu::tensorTileOutputs * gpu::tensorTileRows / gpu::tensorCoreGain,
                columns * (gpu::tensorTileOutputs + gpu::tensorTileRows) * sizeof(std::uint16_t)};
    }
    if (launch.kernel.starts_with("attend")) {
        const LayerCache cache = argumentOf<AttendArguments>(launch).cache;
        const int seen = cache.windowTokens > 0 ? cache.windowTokens + gpu::tensorAttentionRows : contextTokens;
        const double elements = 2.0 * cache.headDim * (1.0 * seen / launch.grid[2] + gpu::blockWarps * pageTokens);
        const int rows = launch.kernel == "attendSplit"            ? gpu::attentionBlockHeads
                         : launch.kernel.starts_with("attendTile") ? gpu::attentionTileRows
                                                                   : gpu::tensorAttentionRows / gpu::tensorCoreGain;
        return {elements * rows, elements * sizeof(std::uint16_t)};
    }
    if (launch.kernel == "readMemory") {
        return {0, static_cast<double>(argumentOf<gpu::ReadMemoryArguments>(launch).bytes) / launch.grid[0]};
    }
    // A block of any other passes a few times over a row, or over a few thousand elements.
    const bool takesARow = launch.kernel == "stageRows" || launch.kernel == "addRows";
    const double elements = takesARow ? 4 * gemma3With27B.feedForwardWidth : 4096;
    return {elements, elements * sizeof(float)};
}

}  // namespace

class CudaDeviceTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }

    void cleanup() {
        QCOMPARE(statistics().lastViolation, "");
        QCOMPARE(statistics().callsAfterLoss, 0U);
    }

    void scratchBytesIsWhatPrepareTakes() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        // A real driver rounds each large buffer up to 2 MiB, and the emulator does not.
        for (const auto& [limits, slackBytes] : {std::pair{smallLimits, 0U},
                                                 {{64, 4, 96, 4, 16, 300, 256, 3}, 0U},
                                                 {limitsOf(gemma3With1B, 0), 6U << 20},
                                                 {limitsOf(llama3With8B, 256), 6U << 20}}) {
            for (const char* cublas : {"off", KVSCOPE_EMULATED_CUBLAS}) {
                qputenv("KVSCOPE_CUBLAS", cublas);
                const auto device = makeCudaDevice(0);
                const std::uint64_t before = device->freeBytes();
                const std::uint64_t promised = device->scratchBytes(limits);
                device->prepare(limits);
                QCOMPARE_GE(promised, before - device->freeBytes());
                QCOMPARE_LE(promised, before - device->freeBytes() + slackBytes);
            }
        }
    }

    // The second of the two uploads is larger than the batches in which blocks are sorted, and they end in mid-row.
    void aLargeQuantisedMatrixArrivesWhole() {
        constexpr int rows = 4200;
        constexpr int columns = 768;
        Rig rig(Backend::Cuda);
        const TestLinear table = rig.linear(rows, columns, WeightType::Q3_K, false);
        StepPlan plan;
        plan.add(0, 5);
        Floats expected;
        for (std::size_t token = 0; const int id : {1399, 1400, 4130, 4131, 4199}) {
            plan.tokens[token++].id = id;
            std::ranges::copy(rowsOf(table.weights, columns, id, 1), std::back_inserter(expected));
        }
        auto* hidden = rig.reserve<float>(expected.size());
        rig.device().embed({rig.step(plan), table.onDevice.weight, 1, hidden});
        QCOMPARE(rig.get(hidden, expected.size()), expected);
    }

    void anExceptionWhileRecordingEndsTheCapture() {
        const auto device = makeCudaDevice(0);
        device->prepare(smallLimits);
        const Buffer memory = device->allocate(128);
        QVERIFY_THROWS_EXCEPTION(std::range_error, device->repeat(1, [] { throw std::range_error("planted"); }));
        device->repeat(1, [&] { multiply(*device, memory); });
        device->prepare(smallLimits);
        device->repeat(1, [&] { multiply(*device, memory); });
        QCOMPARE(statistics().graphsBuilt, 2U);
    }

    void realModelsStayWithinTheLaunchLimits() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "24000");
        for (const auto& [shape, mix] : realModels) {
            for (const char* cublas : {"off", KVSCOPE_EMULATED_CUBLAS}) {
                qputenv("KVSCOPE_CUBLAS", cublas);
                const auto device = makeCudaDevice(0);
                HollowModel model(*device, shape, mix);
                const std::uint64_t gemmsBefore = statistics().gemms;
                for (const int sequences : {1, 3, 8, 64}) {
                    model.runStep(sequences, sequences, sequences);
                }
                QCOMPARE(statistics().gemms, gemmsBefore);
                model.runStep(chunkTokens, 1, chunkTokens);
                QCOMPARE(statistics().gemms > gemmsBefore,
                         std::string_view(cublas) != "off" && mix.some == WeightType::BF16);
            }
        }
    }

    void aDecodedTokenIsOneGraphLaunchAndOneSynchronisation() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "24000");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "132");  // a smaller GPU cuts the attention of 64 full contexts up
        for (const auto& [shape, mix] : realModels) {
            const auto device = makeCudaDevice(0);
            HollowModel model(*device, shape, mix);
            for (const int sequences : {1, 4, 8, 9, 64}) {
                model.runStep(sequences, sequences, sequences);
                const emulator::Statistics before = statistics();
                model.runStep(sequences, sequences, sequences);
                const emulator::Statistics after = statistics();
                QCOMPARE(after.graphLaunches - before.graphLaunches, 1U);
                QCOMPARE(after.synchronisations - before.synchronisations, 1U);
                QCOMPARE(after.graphsBuilt, before.graphsBuilt);
                QCOMPARE(after.allocations, before.allocations);
                // The embedding, the last rows, the logits, and nine to sample. On tensor cores, a product may have a
                // kernel before it and one after it, and each of a layer's seven adapters has two.
                const bool onTensorCores = sequences > (isQuantised(mix.most) ? 4 : 8);
                const int outsideLayers = onTensorCores ? 14 : 12;
                const int adapterKernels = mix.adapterRank == 0 ? 0 : onTensorCores ? 14 : 4;
                const int layerKernels = (shape.postNorms ? 9 : 7) + (onTensorCores ? 8 : 0) + adapterKernels;
                QCOMPARE_LE(static_cast<int>(after.kernels[0] - before.kernels[0]),
                            shape.layers * layerKernels + outsideLayers);
            }
        }
    }

    void decodingAttentionFillsTheChipInOneWave() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "24000");
        for (const unsigned multiprocessors : {14, 82, 132, 170}) {
            qputenv("KVSCOPE_EMU_MULTIPROCESSORS", QByteArray::number(multiprocessors));
            for (const ModelShape& shape : {gemma3With1B, llama3With8B}) {
                const auto device = makeCudaDevice(0);
                HollowModel model(*device, shape, {});
                int layers = 0;
                for (const auto& launch : emulator::trace([&] { model.runStep(1, 1, 1); }).launches) {
                    const unsigned blocks = launch.grid[0] * launch.grid[1] * launch.grid[2];
                    if (launch.kernel == "scanLogits") {
                        QCOMPARE_GE(blocks, shape.vocabulary / 2048U);
                    } else if (launch.kernel == "attendSplit") {
                        const unsigned window = argumentOf<AttendArguments>(launch).cache.windowTokens;
                        QCOMPARE_LE(blocks, 3 * multiprocessors);
                        // A window has too few pages for that, and each gets a warp of its own.
                        QCOMPARE_GT(blocks, window == 0 ? 2 * multiprocessors : window / pageTokens / gpu::blockWarps);
                        ++layers;
                    }
                }
                QCOMPARE(layers, shape.layers);
            }
        }
    }

    void everyBatchAboveTheMatrixVectorKernelsFillsTheChipWithTensorCores() {
        constexpr unsigned multiprocessors = 132;
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "24000");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", QByteArray::number(multiprocessors));
        qputenv("KVSCOPE_CUBLAS", "off");
        const auto device = makeCudaDevice(0);
        HollowModel model(*device, llama3With8B, {WeightType::Q4_K, WeightType::Q6_K});
        for (const auto& [tokens, sequences] : {std::pair{5, 5}, {9, 9}, {16, 16}, {64, 64}, {chunkTokens, 1}}) {
            int products = 0;
            for (const auto& launch : emulator::trace([&] { model.runStep(tokens, sequences, 64); }).launches) {
                QVERIFY(launch.kernel != "matmul" && !launch.kernel.starts_with("matvec"));
                if (launch.kernel == "tensorProduct") {
                    QCOMPARE_GT(launch.grid[0] * launch.grid[1] * launch.grid[2], multiprocessors);
                    ++products;
                }
            }
            QCOMPARE(products, 4 * llama3With8B.layers + 1);
        }
    }

    // With what prepare takes pinned above, this is all the memory that attention has.
    void scratchDoesNotGrowWithTheContext() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "24000");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "132");
        const auto device = makeCudaDevice(0);
        WorkLimits limits = limitsOf(llama3With8B, 0);
        const std::uint64_t bytes = device->scratchBytes(limits);
        for (const int tokens : {512, 8192, 1 << 20}) {
            limits.contextTokens = tokens;
            QCOMPARE(device->scratchBytes(limits), bytes);
        }
        HollowModel model(*device, llama3With8B, {});
        const std::uint64_t allocations = statistics().allocations;
        model.runStep(chunkTokens, 1, 1);
        QCOMPARE(statistics().allocations, allocations);
    }

    // On a GTX 1650, the weakest GPU that can run this, at a tenth of its arithmetic and half of its 128 GB/s. It has
    // no tensor cores that take bf16, so their work is held to the weakest that do, which are four times as fast.
    void noLaunchTakesAQuarterOfTheWatchdogsTwoSeconds() {
        constexpr int multiprocessors = 14;
        constexpr double multiplyAddsPerSecond = 64 * 1.4e9 / 10;  // of one multiprocessor
        constexpr double bytesPerSecond = 128e9 / 2 / multiprocessors;
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "24000");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", QByteArray::number(multiprocessors));
        for (const ModelShape& shape : {gemma3With1B, llama3With8B, gemma3With27B}) {
            for (const FastKernels avoided : {FastKernels().set(), FastKernels().set(CublasProducts), FastKernels()}) {
                const auto device = makeCudaDevice(0);
                device->avoidKernels(avoided);
                HollowModel model(*device, shape, {});
                const emulator::Trace trace = emulator::trace([&] {
                    model.runStep(8, 8, 8);
                    model.runStep(64, 64, 64);
                    model.runStep(chunkTokens, 1, chunkTokens);
                    model.runStep(chunkTokens, 64, 64);
                    device->measureReadBandwidth();
                });
                QCOMPARE_GT(std::ssize(trace.launches), 28 * shape.layers);
                for (const auto& launch : trace.launches) {
                    const LaunchWork work = workOf(launch);
                    const double turns =
                        std::ceil(1.0 * launch.grid[0] * launch.grid[1] * launch.grid[2] / multiprocessors);
                    const double seconds =
                        turns * (work.blockMultiplyAdds / multiplyAddsPerSecond + work.blockBytes / bytesPerSecond);
                    QVERIFY2(seconds < 0.5, (std::string(launch.kernel) + ": " + std::to_string(seconds)).c_str());
                }
                for (const std::uint64_t multiplyAdds : trace.gemmMultiplyAdds) {
                    QCOMPARE_LT(static_cast<double>(multiplyAdds) / (4 * multiprocessors * multiplyAddsPerSecond), 0.5);
                }
            }
        }
    }

    // A product that is cut up is too large to run here, so this follows the tiles that its launches cover.
    void theLaunchesOfALargeProductCoverEachTileOnce() {
        constexpr int rows = 5000;
        constexpr int columns = 8192;
        constexpr int outputs = 200;
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "1");
        const auto device = makeCudaDevice(0);
        device->avoidKernels(FastKernels().set());
        device->prepare({rows, 1, columns, 1, 2, 1, 1});
        const Buffer memory = device->allocate(sizeof(float) * rows * columns);
        auto* floats = addressOf<float>(memory);
        const auto multiply = [&] {
            device->project({floats, rows, {}, {{{floats, WeightType::BF16, outputs, columns}}}, floats});
            std::byte first{};
            device->download({&first, 1}, floats);
        };
        const std::vector<emulator::TracedLaunch> launches = emulator::trace(multiply).launches;
        QCOMPARE_GT(launches.size(), 8U);
        std::set<std::pair<std::int64_t, std::int64_t>> corners;
        for (const auto& launch : launches) {
            const auto part = argumentOf<gpu::MatmulArguments>(launch);
            const std::int64_t firstRow = rows - part.rows;
            QVERIFY(part.input == floats + firstRow * columns && part.output == floats + firstRow * outputs);
            for (unsigned tile = 0; tile < launch.grid[0] * launch.grid[1]; ++tile) {
                const std::int64_t row = firstRow + std::int64_t{tile / launch.grid[0]} * gpu::matmulTile;
                const std::int64_t output = part.firstOutput + std::int64_t{tile % launch.grid[0]} * gpu::matmulTile;
                QVERIFY(row < rows && output < outputs && row % gpu::matmulTile == 0 && output % gpu::matmulTile == 0);
                QVERIFY(corners.insert({row, output}).second);
            }
        }
        QCOMPARE(corners.size(), 79U * 4);
    }

    void noKernelSpillsRegisters() {
        QCOMPARE(emulator::compiledKernels().size(), emulator::hostKernels().size());
        for (const emulator::CompiledKernel& kernel : emulator::compiledKernels()) {
            QVERIFY2(kernel.registers > 0 && kernel.spilledBytes == 0, std::string(kernel.name).c_str());
        }
    }
};

QTEST_APPLESS_MAIN(CudaDeviceTest)
#include "cuda_device_test.moc"
