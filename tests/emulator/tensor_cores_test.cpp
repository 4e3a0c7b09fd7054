// Holds the emulator's tensor cores against CuTe's layouts, so that it cannot share a kernel's mistake about them.
#include "grid.h"
#include "support/test_support.h"
#include "tensor_code.h"

#include <nlohmann/json.hpp>

#include <array>
#include <fstream>
#include <random>

using namespace kvscope;
using namespace kvscope::emulator;

namespace {

constexpr int lanes = 32;

using Layout = std::vector<std::vector<int>>;  // [lane][element]: its place in the whole
using Kernel = std::function<void(int lane)>;

Layout layoutOf(const char* instruction, const char* part) {
    return nlohmann::json::parse(std::ifstream(test::fixturePath("fragment_layouts.json"))).at(instruction).at(part);
}

// Runs one warp, and gives the message of its failure or else nothing.
std::string runWarp(const Kernel& kernel) {
    const auto entry = [](const void* argument) {
        (**static_cast<const Kernel* const*>(argument))(static_cast<int>(threadIdx.x));
    };
    const Kernel* address = &kernel;
    const auto bytes = std::as_bytes(std::span(&address, 1));
    const Launch launch{{"test", bytes.size(), entry}, {1, 1, 1}, {lanes, 1, 1}, {bytes.begin(), bytes.end()}};
    return runGrid(launch, {}, nullptr).value_or(KernelFailure{}).message;
}

// Small whole numbers, whose products and sums are exact in every type.
std::vector<float> randomMatrix(std::mt19937& generator, int elements) {
    std::vector<float> values(elements);
    std::ranges::generate(values, [&] { return static_cast<float>(generator() % 31) - 15; });
    return values;
}

void startDriver(const char* architecture) {
    qputenv("KVSCOPE_EMU_ARCHITECTURE", architecture);
    restart();
    QCOMPARE(cuInit(0), CUDA_SUCCESS);
}

struct Rows {
    uint4 of[lanes];
};

}  // namespace

class TensorCoresTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { startDriver("80"); }

    void aProductFollowsCutesLayouts_data() {
        QTest::addColumn<bool>("halves");
        QTest::newRow("mma_bf16") << false;
        QTest::newRow("mma_f16") << true;
    }
    void aProductFollowsCutesLayouts() {
        QFETCH(bool, halves);
        const Layout layoutA = layoutOf(QTest::currentDataTag(), "a");
        const Layout layoutB = layoutOf(QTest::currentDataTag(), "b");
        const Layout layoutC = layoutOf(QTest::currentDataTag(), "c");
        std::mt19937 generator(1);
        const std::vector a = randomMatrix(generator, 16 * 16);  // [k, m]
        const std::vector b = randomMatrix(generator, 16 * 8);   // [k, n]
        std::vector c = randomMatrix(generator, 8 * 16);         // [n, m]
        std::vector expected = c;
        for (int place = 0; place < 8 * 16; ++place) {
            for (int k = 0; k < 16; ++k) {
                expected[place] += a[k * 16 + place % 16] * b[k * 8 + place / 16];
            }
        }

        const auto kernel = [&](int lane) {
            const auto word = [&](const std::vector<float>& matrix, const Layout& layout, std::size_t index) {
                const auto pack = halves ? gpu::packHalves : gpu::packBfloats;
                return pack(matrix[layout[lane][2 * index]], matrix[layout[lane][2 * index + 1]]);
            };
            const uint4 ownA{word(a, layoutA, 0), word(a, layoutA, 1), word(a, layoutA, 2), word(a, layoutA, 3)};
            const uint2 ownB{word(b, layoutB, 0), word(b, layoutB, 1)};
            float sums[4];
            std::ranges::transform(layoutC[lane], sums, [&](int place) { return c[place]; });
            halves ? gpu::multiplyHalves(ownA, ownB, sums) : gpu::multiplyBfloats(ownA, ownB, sums);
            for (int index = 0; index < 4; ++index) {
                c[layoutC[lane][index]] = sums[index];
            }
        };
        QCOMPARE(runWarp(kernel), "");
        QCOMPARE(c, expected);
    }

    void aLoadFollowsCutesLayouts_data() {
        QTest::addColumn<bool>("transposed");
        QTest::newRow("ldmatrix") << false;
        QTest::newRow("ldmatrix_trans") << true;
    }
    void aLoadFollowsCutesLayouts() {
        QFETCH(bool, transposed);
        using Elements = std::array<std::uint16_t, 8>;
        const Layout source = layoutOf(QTest::currentDataTag(), "source");
        Layout received(lanes);
        const auto kernel = [&](int lane) {
            Elements named{};
            std::ranges::copy(source[lane], named.begin());
            uint4* row = &gpu::sharedMemory<Rows>().of[lane * 5 % lanes];  // the rows need not lie in order
            *row = std::bit_cast<uint4>(named);
            const auto own =
                std::bit_cast<Elements>(transposed ? gpu::loadMatricesTransposed(row) : gpu::loadMatrices(row));
            received[lane].assign(own.begin(), own.end());
        };
        QCOMPARE(runWarp(kernel), "");
        QCOMPARE(received, layoutOf(QTest::currentDataTag(), "destination"));
    }

    void aCopyArrivesOnlyWhenItIsWaitedFor() {
        const uint4 source{1, 2, 3, 4};
        std::array<std::uint32_t, lanes> before{};
        std::array<std::uint32_t, lanes> after{};
        const auto kernel = [&](int lane) {
            uint4& row = gpu::sharedMemory<Rows>().of[lane];
            row = {9, 9, 9, 9};
            gpu::startCopy(&row, lane == 0 ? &source : nullptr, lane == 0);
            before[lane] = row.w;
            gpu::finishCopies();
            after[lane] = row.w;
        };
        QCOMPARE(runWarp(kernel), "");
        QCOMPARE(std::ranges::count(before, ~0U), lanes);
        QCOMPARE(after, (std::array<std::uint32_t, lanes>{4}));
    }

    void whatAGpuRefusesIsRefused() {
        const auto multiply = [](int) {
            float sums[4] = {};
            gpu::multiplyBfloats({}, {}, sums);
        };
        const auto copy = [](int lane) { gpu::startCopy(&gpu::sharedMemory<Rows>().of[lane], nullptr, false); };
        const auto loadFromTheStack = [](int) {
            const uint4 row{};
            gpu::loadMatrices(&row);
        };
        const auto multiplyWithoutALane = [&](int lane) {
            if (lane != 7) {
                multiply(lane);
            }
        };
        VERIFY_CONTAINS(runWarp(multiplyWithoutALane), "but only lanes ffffff7f of warp 0 come");
        VERIFY_CONTAINS(runWarp(loadFromTheStack), "which is not");
        startDriver("75");
        VERIFY_CONTAINS(runWarp(multiply), "mma.m16n8k16 needs sm_80, and this GPU is sm_75");
        VERIFY_CONTAINS(runWarp(copy), "cp.async needs sm_80");
    }
};

QTEST_APPLESS_MAIN(TensorCoresTest)
#include "tensor_cores_test.moc"
