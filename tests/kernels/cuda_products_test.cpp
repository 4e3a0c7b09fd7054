// Which kernel multiplies which product on a GPU, and the paths that depend on its shape: splits and several launches.
#include "cuda/context.h"
#include "kernels/backend_test.h"
#include "kernels/cuda_test.h"

#include <QtCore/QStringList>
#include <cublas_v2.h>

#include <algorithm>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr double bfloatTolerance = 8e-3;

// Checks a product of random matrices against a plain loop, and gives its launches.
std::vector<emulator::TracedLaunch> verifyProduct(Rig& rig, int rows, int columns, const std::vector<WeightType>& types,
                                                  double tolerance, int outputs = 24) {
    const Floats input = rig.random(std::int64_t{rows} * columns);
    const TestNorm norm = rig.norm(columns);
    ProjectArguments product{rig.put(input), rows, norm.onDevice};
    std::vector<TestLinear> linears;
    for (const WeightType type : types) {
        linears.push_back(rig.linear(outputs, columns, type, false));
        product.linears[linears.size() - 1] = linears.back().onDevice;
    }
    const Floats expected = referenceProject(referenceNorm(input, norm), linears);
    product.output = rig.reserve<float>(expected.size());
    const auto run = [&] {
        rig.device().project(product);
        VERIFY_CLOSE(rig.get(product.output, expected.size()), expected, outputs, tolerance);
    };
    return emulator::trace(run).launches;
}

QString namesOf(const std::vector<emulator::TracedLaunch>& launches) {
    QStringList names;
    for (const emulator::TracedLaunch& launch : launches) {
        names << QString::fromStdString(std::string(launch.kernel));
    }
    return names.join(' ');
}

struct ExpertsShape {
    int tokens = 1;
    int experts = 3;
    int columns = 0;
    int width = 0;
    WeightType gateType = WeightType::BF16;
    WeightType otherType = gateType;
};

// Checks random experts against plain loops, and gives their launches. Every token has the last expert. Its other one
// changes from token to token, and is `firstId` for the first token.
std::vector<emulator::TracedLaunch> verifyExperts(Rig& rig, const ExpertsShape& shape, double tolerance,
                                                  int firstId = 0, const QString& fault = "none") {
    rig.device().prepare(expertLimits);
    const RandomExperts gate(rig, shape.experts, shape.width, shape.columns, shape.gateType);
    const RandomExperts up(rig, shape.experts, shape.width, shape.columns, shape.otherType);
    const RandomExperts down(rig, shape.experts, shape.columns, shape.width, shape.otherType);
    const Floats input = rig.random(std::int64_t{shape.tokens} * shape.columns);
    std::vector<RoutedExpert> routes;
    Floats expected(input.size());
    for (int token = 0; token < shape.tokens; ++token) {
        const Floats row = rowsOf(input, shape.columns, token, 1);
        for (const int id : {token == 0 ? firstId : token * 37 % (shape.experts - 1), shape.experts - 1}) {
            routes.push_back({id, routes.size() % 2 == 0 ? 0.75F : 0.25F});
            if (id < 0 || id >= shape.experts) {
                continue;
            }
            Floats inner = referenceProject(row, {gate.each[id]});
            for (int at = 0; const float factor : referenceProject(row, {up.each[id]})) {
                inner[at] = referenceActivation(Activation::Silu, inner[at]) * factor;
                ++at;
            }
            for (int at = token * shape.columns; const float value : referenceProject(inner, {down.each[id]})) {
                expected[at++] += routes.back().weight * value;
            }
        }
    }
    const ExpertsArguments experts{.step = stepOf(rig, shape.tokens),
                                   .experts = shape.experts,
                                   .chosen = 2,
                                   .routes = rig.put(routes),
                                   .input = rig.put(input),
                                   .gate = gate.onDevice,
                                   .up = up.onDevice,
                                   .down = down.onDevice,
                                   .output = rig.reserve<float>(expected.size())};
    const auto run = [&] {
        rig.device().runExperts(experts);
        VERIFY_CLOSE(rig.get(experts.output, expected.size()), expected, shape.columns, tolerance);
        QCOMPARE(faultsOf(rig, experts.step), fault);
    };
    return emulator::trace(run).launches;
}

}  // namespace

class CudaProductsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }

    void cleanup() {
        qunsetenv("KVSCOPE_EMU_GEMM_STATUS");
        qunsetenv("KVSCOPE_FAST_KERNELS");
        QCOMPARE(Rig::violations(), 0U);
    }

    void eachShapeGetsItsKernel() {
        using enum WeightType;
        Rig rig(Backend::CudaWithCublas);
        QCOMPARE(namesOf(verifyProduct(rig, 1, 256, {Q4_K, Q4_K, Q6_K}, 1e-5)), "matvecQuantised1");
        QCOMPARE(namesOf(verifyProduct(rig, 4, 96, {Q5_0, Q8_0}, 1e-5)), "matvecQuantised4");
        QCOMPARE(namesOf(verifyProduct(rig, 1, 256, {Q4_K, Q3_K}, 1e-5)), "matvec1");
        QCOMPARE(namesOf(verifyProduct(rig, 8, 64, {BF16}, 1e-5)), "matvec8");
        QCOMPARE(namesOf(verifyProduct(rig, 5, 64, {Q8_0}, bfloatTolerance)), "stageRows tensorProduct");
        QCOMPARE(namesOf(verifyProduct(rig, 64, 64, {BF16}, bfloatTolerance)), "stageRows tensorProduct");
        QCOMPARE(namesOf(verifyProduct(rig, 65, 64, {BF16, Q8_0}, bfloatTolerance)), "stageRows tensorProduct");
        QCOMPARE(namesOf(verifyProduct(rig, 65, 60, {BF16}, 1e-5)), "stageRows matmul");
        QCOMPARE(Rig::gemms(), 0U);
        QCOMPARE(namesOf(verifyProduct(rig, 65, 64, {BF16, BF16}, bfloatTolerance)), "stageRows");
        QCOMPARE(Rig::gemms(), 2U);
    }

    void turingKeepsTheFp32Kernels() {
        qputenv("KVSCOPE_EMU_ARCHITECTURE", "75");
        Rig rig(Backend::CudaWithCublas);
        QCOMPARE(namesOf(verifyProduct(rig, 1, 256, {WeightType::Q4_K}, 1e-5)), "matvecQuantised1");
        QCOMPARE(namesOf(verifyProduct(rig, 8, 256, {WeightType::Q4_K}, 1e-5)), "matvec8");
        QCOMPARE(namesOf(verifyProduct(rig, 70, 64, {WeightType::BF16}, 1e-5)), "stageRows matmul");
        QCOMPARE(rig.device().description().fastKernels, FastKernels().set(QuantisedMatvec));
    }

    void theFastKernelsCanBeTurnedOff() {
        qputenv("KVSCOPE_FAST_KERNELS", "0");
        QCOMPARE(startingError(), "KVSCOPE_FAST_KERNELS is 0. Set it to on or off.");
        qputenv("KVSCOPE_FAST_KERNELS", "off");
        Rig rig(Backend::CudaWithCublas);
        QCOMPARE(namesOf(verifyProduct(rig, 1, 256, {WeightType::Q4_K}, 1e-5)), "matvec1");
        QCOMPARE(namesOf(verifyProduct(rig, 70, 64, {WeightType::BF16}, 1e-5)), "stageRows matmul");
    }

    void aProductThatCublasDeclinesRunsOnOurKernel() {
        for (const cublasStatus_t status : {CUBLAS_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_ARCH_MISMATCH}) {
            qputenv("KVSCOPE_EMU_GEMM_STATUS", QByteArray::number(status));
            Rig rig(Backend::CudaWithCublas);
            for (int turn = 0; turn < 2; ++turn) {
                QCOMPARE(namesOf(verifyProduct(rig, 70, 64, {WeightType::BF16, WeightType::BF16}, bfloatTolerance)),
                         "stageRows tensorProduct");
            }
        }
    }

    // Nine stages, of which the last is short, and two tiles of outputs for each matrix.
    void splitsOfAnyLengthAddUpToTheProduct() {
        for (const auto& [multiprocessors, splits] : {std::pair{1, 1U}, {4, 2U}, {9, 4U}, {132, 9U}}) {
            qputenv("KVSCOPE_EMU_MULTIPROCESSORS", QByteArray::number(multiprocessors));
            Rig rig(Backend::Cuda);
            const auto launches =
                verifyProduct(rig, 17, 1056, {WeightType::Q4_0, WeightType::F16}, bfloatTolerance, 130);
            QCOMPARE(launches.at(1).grid, (std::array{1U, 4U, splits}));
            QCOMPARE(launches.size(), splits == 1 ? 2U : 3U);
            rig.device().prepare(
                {.tokens = 17, .sequences = 1, .columns = 1056, .heads = 1, .headDim = 2, .splits = 1});
            QCOMPARE(verifyProduct(rig, 17, 1056, {WeightType::Q4_0}, bfloatTolerance).at(1).grid[2], 1U);
        }
    }

    // A product that is cut up is too large to run here, so this follows the tiles that its launches cover.
    void theLaunchesOfALargeTensorProductCoverEachTileOnce() {
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "1");
        Rig rig(Backend::Cuda);
        rig.device().prepare({512, 1, 8192, 1, 2, 1, 1});
        auto* floats = rig.reserve<float>(512 * 8192);
        const Linear linear{{floats, WeightType::Q8_0, 2000, 8192}};
        const auto multiply = [&] {
            rig.device().project({floats, 512, {}, {linear, linear}, floats});
            rig.get(floats, 1);
        };
        const std::vector<emulator::TracedLaunch> launches = emulator::trace(multiply).launches;
        QCOMPARE_GT(launches.size(), 3U);
        int nextTile = 0;
        for (const auto& launch : std::span(launches).subspan(1)) {
            QCOMPARE(argumentOf<gpu::TensorProductArguments>(launch).firstTile, nextTile);
            nextTile += static_cast<int>(launch.grid[1]);
        }
        QCOMPARE(nextTile, 32);
    }

    void theTensorProductCanStartAtALaterTile() {
        Rig rig(Backend::Cuda);
        const std::vector linears{rig.linear(130, 32, WeightType::Q8_0, false),
                                  rig.linear(10, 32, WeightType::BF16, false)};
        const std::uint16_t one = 0x3F80;
        const gpu::TensorProductArguments part{
            rig.put(std::vector(32, one)), 1,   {linears[0].onDevice.weight, linears[1].onDevice.weight},
            rig.put(Floats(140)),          140, 1};
        rig.get(part.sums, 1);
        cuda::Context context(0);
        context.launch(cuda::kernel::tensorProduct, {1, 2}, part);
        context.synchronise();
        Floats expected = referenceProject(Floats(32, 1), linears);
        std::fill_n(expected.begin(), 128, 0);
        VERIFY_CLOSE(rig.get(part.sums, 140), expected, 140, bfloatTolerance);
    }

    // A warp holds up to three spans of 256 columns at a time, and the last of a row may be missing or short.
    void theQuantisedProductIsRightAtEveryWidth() {
        Rig rig(Backend::Cuda);
        for (const int columns : {32, 288, 1024, 1152, 2080, 3104, 4352, 7200}) {
            for (const int rows : {1, 3}) {
                verifyProduct(rig, rows, columns, {WeightType::Q4_0, WeightType::Q5_0, WeightType::Q8_0}, 1e-5, 9);
                verifyProduct(rig, rows, (columns + 255) / 256 * 256,
                              {WeightType::Q4_K, WeightType::Q5_K, WeightType::Q6_K}, 1e-5, 9);
            }
        }
    }

    // A product that needs this is too large to run here. The device's test follows its launches.
    void theTiledProductCanStartAtALaterOutput() {
        Rig rig(Backend::Cuda);
        const TestLinear linear = rig.linear(70, 32, WeightType::Q8_0, false);
        const Floats input = rig.random(32);
        const gpu::MatmulArguments part{rig.put(input), 1, linear.onDevice.weight, rig.put(Floats(70)), 70, 1, false,
                                        nullptr,        64};
        rig.get(part.output, 1);
        cuda::Context context(0);
        context.launch(cuda::kernel::matmul, {1, 1}, part);
        context.synchronise();
        Floats expected = referenceProject(input, {linear});
        std::fill_n(expected.begin(), 64, 0);
        VERIFY_CLOSE(rig.get(part.output, 70), expected, 70, 1e-5);
    }

    void aProductInSeveralCallsOfCublasTakesEachRowOfWeights() {
        constexpr int rows = 1024;
        constexpr int columns = 1024;
        constexpr int outputs = 4100;
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "1");
        Rig rig(Backend::CudaWithCublas);
        rig.device().prepare({rows, 1, columns, 1, 2, 1, 1});
        std::vector<std::uint16_t> weights(std::size_t{outputs} * columns);
        Floats expected(outputs);
        for (const std::size_t row : {1, 4095, 4096, 4099}) {
            weights[row * columns] = 0x4000;
            expected[row] = 2;
        }
        const Matrix matrix{rig.put(weights), WeightType::BF16, outputs, columns};
        auto* output = rig.reserve<float>(std::size_t{rows} * outputs);
        rig.device().project({rig.put(Floats(std::size_t{rows} * columns, 1)), rows, {}, {{matrix}}, output});
        QCOMPARE(rig.get(output + std::ptrdiff_t{rows - 1} * outputs, outputs), expected);
        QCOMPARE(Rig::gemms(), 2U);
    }

    // A warp of the matrix-vector kernels holds up to four spans of 256 columns, so 1,280 take it round its loop again.
    void aFewTokensMultiplyEachRouteByItself() {
        using enum WeightType;
        Rig rig(Backend::Cuda);
        QCOMPARE(namesOf(verifyExperts(rig, {1, 2, 1272, 24}, 2e-5)),
                 "expertMatvecBfloat expertMatvecBfloat sumRoutes");
        QCOMPARE(namesOf(verifyExperts(rig, {2, 2, 1280, 32, Q4_0}, 2e-5)),
                 "expertMatvecQuantised expertMatvecQuantised sumRoutes");
        QCOMPARE(namesOf(verifyExperts(rig, {1, 2, 768, 32, Q6_K, Q8_0}, 2e-5)),
                 "expertMatvec expertMatvecQuantised sumRoutes");
        QCOMPARE(namesOf(verifyExperts(rig, {9, 36, 9, 5}, 2e-5)), "expertMatvec expertMatvec sumRoutes");
    }

    // The last expert's tokens fill more than one tile, and each thread that sorts them counts several experts.
    void manyTokensAreGroupedByExpert() {
        const ExpertsShape shape{70, 260, 32, 32, WeightType::Q8_0, WeightType::BF16};
        for (const Backend backend : {Backend::Cuda, Backend::CudaFp32}) {
            Rig rig(backend);
            const bool isFast = backend == Backend::Cuda;
            QCOMPARE(namesOf(verifyExperts(rig, shape, isFast ? 2 * bfloatTolerance : 2e-5)),
                     isFast ? "groupRoutes stageRoutes tensorProduct gateRoutes tensorProduct sumRoutes"
                            : "groupRoutes stageRoutes matmul matmul gateRoutes matmul sumRoutes");
        }
    }

    void aWildExpertIsReportedAndAddsNothing() {
        Rig rig(Backend::Cuda);
        for (const int tokens : {2, 9}) {
            for (const int id : {-1, 3, INT32_MAX, INT32_MIN}) {
                verifyExperts(
                    rig, {tokens, 3, 9, 5}, 2e-5, id,
                    QString("expert_out_of_range in experts, layer 0, position 0, index %1, limit 3").arg(id));
            }
        }
    }

    void onlyExpertsTakeScratchForRoutes() {
        Rig rig(Backend::Cuda);
        Device& device = rig.device();
        WorkLimits dense = expertLimits;
        dense.experts = 0;
        device.prepare(dense);
        const std::uint64_t freeWithout = device.freeBytes();
        device.prepare(expertLimits);
        QCOMPARE_LT(device.freeBytes(), freeWithout);
        QCOMPARE(freeWithout - device.freeBytes(), device.scratchBytes(expertLimits) - device.scratchBytes(dense));
    }

    // Its warps take two spans of 256 columns at a time, of which the second may be missing or short.
    void theBfloatProductIsRightAtEveryWidth() {
        Rig rig(Backend::Cuda);
        for (const int columns : {8, 576, 1024, 1152, 2048, 2056, 3336}) {
            const std::vector linears{rig.linear(11, columns, WeightType::BF16, true),
                                      rig.linear(5, columns, WeightType::BF16, false)};
            const Floats input = rig.random(columns);
            for (const TestNorm& norm : {TestNorm{}, rig.norm(columns), rig.layerNorm(columns)}) {
                auto* output = rig.reserve<float>(16);
                rig.device().project(
                    {rig.put(input), 1, norm.onDevice, {linears[0].onDevice, linears[1].onDevice}, output});
                VERIFY_CLOSE(rig.get(output, 16), referenceProject(referenceNorm(input, norm), linears), 16, 1e-5);
            }
        }
        QCOMPARE(emulator::statistics().kernelsByName["matvecBfloat"], 21U);
    }
};

QTEST_APPLESS_MAIN(CudaProductsTest)
#include "cuda_products_test.moc"
