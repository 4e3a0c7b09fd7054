// The quantised types on every back end, and on each of the CPU's SIMD targets.
#include "files.h"
#include "kernels/backend_test.h"
#include "kernels/every_target.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr int fixtureRows = 5;
constexpr int fixtureColumns = 512;

void addTypeRows(WeightType first = WeightType::Q8_0) {
    QTest::addColumn<int>("typeIndex");
    for (int type = static_cast<int>(first); type < weightTypeCount; ++type) {
        QTest::newRow(factsOf(static_cast<WeightType>(type)).name) << type;
    }
}

WeightType currentType() {
    QFETCH(int, typeIndex);
    return static_cast<WeightType>(typeIndex);
}

// Random blocks, and the weights that the gguf or bitsandbytes package reads from them.
TestLinear fixtureLinear(Rig& rig, WeightType type) {
    const std::string file = readFile(fixturePath(std::string("weight_types/") + factsOf(type).name + ".bin"), 1 << 20);
    Floats weights(std::size_t{fixtureRows} * fixtureColumns);
    const std::span blocks = std::as_bytes(std::span(file)).first(file.size() - weights.size() * 4);
    std::memcpy(weights.data(), &file[blocks.size()], weights.size() * 4);
    return {{rig.matrix(fixtureRows, fixtureColumns, type, blocks)}, weights};
}

// Inputs that lose nothing in 16 bits or in bf16, so that a product can be held to fp32's own error. Each 32 are whole
// numbers that reach 127, times a power of two.
Floats exactInput(Rig& rig, int tokens, int columns) {
    Floats input = rig.random(std::int64_t{tokens} * columns, 73);
    for (std::size_t i = 0; i < input.size(); ++i) {
        const std::size_t block = i / 32;
        const float whole = i % 32 == block % 32 ? std::copysign(127.0F, input[i]) : std::round(input[i]);
        input[i] = std::ldexp(whole, static_cast<int>(block % 3) - 7);
    }
    return input;
}

// Tensor cores round the weights as well, and the CPU holds NF4's and FP4's values in 16 bits.
double exactTolerance(int tokens, WeightType type) {
    if (currentBackend() == Backend::Cpu) {
        return type >= WeightType::NF4 ? 1e-4 : toleranceFor(tokens);
    }
    return toleranceFor(tokens, true);
}

// As many of `tokens` as are multiplied without being rounded to bf16.
int mostExactTokens(int tokens) {
    return usesTensorCores(tokens, true) ? 4 : tokens;
}

Floats projected(Rig& rig, const Floats& input, const std::vector<TestLinear>& linears, const Norm& norm = {}) {
    const int tokens = static_cast<int>(input.size()) / linears.front().onDevice.weight.columns;
    ProjectArguments arguments{rig.put(input), tokens, norm};
    std::size_t outputs = 0;
    for (std::size_t i = 0; i < linears.size(); ++i) {
        arguments.linears[i] = linears[i].onDevice;
        outputs += static_cast<std::size_t>(tokens) * linears[i].onDevice.weight.rows;
    }
    arguments.output = rig.reserve<float>(outputs);
    rig.device().project(arguments);
    return rig.get(arguments.output, outputs);
}

}  // namespace

class QuantisedTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() { addBackendRows(true); }
    void init() { skipUnlessBuilt(); }
    void cleanup() { QCOMPARE(Rig::violations(), 0U); }

    void embedReadsBlocksAsTheirOwnLibraryDoes_data() { addTypeRows(); }
    void embedReadsBlocksAsTheirOwnLibraryDoes() {
        Rig rig(currentBackend());
        const TestLinear table = fixtureLinear(rig, currentType());
        StepPlan plan;
        plan.add(0, fixtureRows);
        for (StepToken& token : plan.tokens) {
            token.id = token.position;
        }
        auto* hidden = rig.reserve<float>(table.weights.size());
        rig.device().embed({rig.step(plan), table.onDevice.weight, 1, hidden});
        VERIFY_CLOSE(rig.get(hidden, table.weights.size()), table.weights, 32, 1e-6);
    }

    void productsReadBlocksAsTheirOwnLibraryDoes_data() { addTypeRows(); }
    void productsReadBlocksAsTheirOwnLibraryDoes() {
        Rig rig(currentBackend());
        const TestLinear linear = fixtureLinear(rig, currentType());
        // The last row is far smaller than the others, so each is judged alone, over all the tokens.
        const auto byRow = [](const Floats& byToken) {
            Floats values;
            for (std::size_t row = 0; row < fixtureRows; ++row) {
                for (std::size_t i = row; i < byToken.size(); i += fixtureRows) {
                    values.push_back(byToken[i]);
                }
            }
            return values;
        };
        onEveryTarget([&] {
            for (const int tokens : {7, 12}) {
                const Floats input = exactInput(rig, tokens, fixtureColumns);
                VERIFY_CLOSE(byRow(projected(rig, input, {linear})), byRow(referenceProject(input, {linear})), tokens,
                             exactTolerance(tokens, currentType()));
            }
        });
    }

    void productsHoldAtOddSizes_data() { addTypeRows(); }
    void productsHoldAtOddSizes() {
        Rig rig(currentBackend());
        const WeightType type = currentType();
        const int block = factsOf(type).blockWeights;
        const int widest = 2100 / block * block;
        for (const auto& [tokens, columns, outputs] : {std::array{1, block, 67},
                                                       {1, widest, 19},
                                                       {2, 3 * block, 33},
                                                       {3, block, 5},
                                                       {8, 1056 / block * block, 17},
                                                       {9, 2 * block, 49},
                                                       {20, block, 70}}) {
            const TestLinear linear = rig.linear(outputs, columns, type, tokens != 2);
            const Floats input = exactInput(rig, tokens, columns);
            const Floats expected = referenceProject(input, {linear});
            onEveryTarget([&] {
                VERIFY_CLOSE(projected(rig, input, {linear}), expected, outputs, exactTolerance(tokens, type));
            });
        }
    }

    // Whole-number sums are closest to overflowing when every code and input is at an end of its range.
    void theLargestCodesAndInputsDoNotOverflow_data() { addTypeRows(); }
    void theLargestCodesAndInputsDoNotOverflow() {
        Rig rig(currentBackend());
        const WeightType type = currentType();
        // In FP4 the two codes of 0x7F cancel, which leaves no size to hold an error against. Its largest code is 3.
        for (const std::uint8_t filler : {0x00, type == WeightType::FP4 ? 0x33 : 0x7F, 0x80, 0xFF}) {
            const TestLinear linear = rig.quantisedLinear(16, 256, type, [filler] { return filler; });
            for (const int tokens : {1, 2, mostExactTokens(5)}) {
                const Floats input(std::size_t{256} * tokens, tokens > 2 ? -127 : 127);
                const Floats expected = referenceProject(input, {linear});
                onEveryTarget([&] { VERIFY_CLOSE(projected(rig, input, {linear}), expected, 16, 1e-4); });
            }
        }
    }

    void typesMixWithinOneOperation_data() { addTypeRows(); }
    void typesMixWithinOneOperation() {
        Rig rig(currentBackend());
        const WeightType type = currentType();
        const auto other = static_cast<WeightType>((static_cast<int>(type) + 5) % weightTypeCount);
        const std::vector linears{rig.linear(7, 256, WeightType::BF16, true), rig.linear(45, 256, type, true),
                                  rig.linear(45, 256, other, false)};
        const TestNorm norm = rig.norm(256);
        for (const int tokens : {1, 10}) {
            const Floats input = rig.random(std::size_t{256} * tokens);
            const Floats normed = referenceNorm(input, norm);
            VERIFY_CLOSE(projected(rig, input, linears, norm.onDevice), referenceProject(normed, linears), 97,
                         toleranceFor(tokens, true));

            Floats expected = referenceProject(normed, {linears[2]});
            std::ranges::transform(expected, referenceProject(normed, {linears[1]}), expected.begin(),
                                   [](float x, float up) { return referenceActivation(Activation::Silu, x) * up; });
            auto* output = rig.reserve<float>(expected.size());
            rig.device().gate({rig.put(input), tokens, norm.onDevice, linears[2].onDevice, linears[1].onDevice,
                               Activation::Silu, output});
            VERIFY_CLOSE(rig.get(output, expected.size()), expected, 45, 2 * toleranceFor(tokens, true));
        }
    }

    void eachTokenKeepsItsOwnMagnitude_data() { addTypeRows(); }
    void eachTokenKeepsItsOwnMagnitude() {
        Rig rig(currentBackend());
        const TestLinear linear = rig.linear(48, 256, currentType(), false);
        Floats input;
        for (const float deviation : {3e5F, 1e-12F, 0.0F, 1e25F}) {
            std::ranges::copy(rig.random(256, deviation), std::back_inserter(input));
        }
        const Floats expected = referenceProject(input, {linear});
        onEveryTarget([&] { VERIFY_CLOSE(projected(rig, input, {linear}), expected, 48, toleranceFor(4, true)); });
    }

    // The outliers' own share is taken off the result, where it would hide the error. In 8 bits that would be 0.1.
    void outliersLeaveTheirNeighboursPrecise_data() { addTypeRows(); }
    void outliersLeaveTheirNeighboursPrecise() {
        Rig rig(currentBackend());
        const TestLinear linear = rig.linear(35, 256, currentType(), false);
        for (const int tokens : {1, mostExactTokens(7)}) {
            Floats input = rig.random(std::size_t{256} * tokens);
            const Floats expected = referenceProject(input, {linear});
            Floats outliers(input.size());
            for (std::size_t block = 0; block < input.size() / 32; ++block) {
                outliers[32 * block + block * 5 % 32] = block % 2 == 0 ? 50 : -50;
            }
            std::ranges::transform(input, outliers, input.begin(), std::plus{});
            const Floats share = referenceProject(outliers, {linear});
            onEveryTarget([&] {
                Floats rest = projected(rig, input, {linear});
                std::ranges::transform(rest, share, rest.begin(), std::minus{});
                VERIFY_CLOSE(rest, expected, 35, 1e-3);
            });
        }
    }

    void anInputThatIsNotFiniteSpoilsOnlyItsToken_data() { addTypeRows(); }
    void anInputThatIsNotFiniteSpoilsOnlyItsToken() {
        Rig rig(currentBackend());
        const TestLinear linear = rig.linear(17, 256, currentType(), false);
        Floats input = rig.random(4 * 256);
        input[37] = NAN;
        input[256 + 255] = INFINITY;
        input[512] = -INFINITY;
        onEveryTarget([&] {
            const auto isFinite = [](float value) { return std::isfinite(value); };
            const Floats together = projected(rig, input, {linear});
            QVERIFY(std::ranges::none_of(rowsOf(together, 17, 0, 3), isFinite));
            QVERIFY(std::ranges::all_of(rowsOf(together, 17, 3, 1), isFinite));
            QVERIFY(std::ranges::none_of(projected(rig, rowsOf(input, 256, 0, 1), {linear}), isFinite));
        });
    }

    // The copy lies at an odd address and ends with its allocation, where ASan sees a read past the last block.
    void cpuBitsDependOnNeitherTokensThreadsNorAddress_data() { addTypeRows(); }
    void cpuBitsDependOnNeitherTokensThreadsNorAddress() {
        if (currentBackend() != Backend::Cpu) {
            QSKIP("Only the CPU promises identical bits.");
        }
        constexpr int columns = 512;
        constexpr int tokens = 131;
        Rig single(Backend::Cpu, 1);
        Rig rig(Backend::Cpu, 3);
        const std::vector linears{rig.adapted(rig.linear(21, columns, currentType(), true), 3, WeightType::BF16),
                                  rig.linear(48, columns, currentType(), false)};
        std::vector moved = linears;
        const Matrix& last = linears[1].onDevice.weight;
        std::vector bytes = rig.get(static_cast<const char*>(last.data), weightBytes(last.type, 48 * columns));
        bytes.insert(bytes.begin(), 0);
        moved[1].onDevice.weight.data = rig.put(bytes) + 1;
        const Floats input = rig.random(tokens * columns);
        onEveryTarget([&] {
            const Floats whole = projected(single, input, linears);
            for (int count = 1; count <= 20; count += count < 10 ? 1 : 5) {
                const Floats part = rowsOf(input, columns, tokens - count, count);
                QVERIFY(projected(rig, part, moved) == rowsOf(whole, 69, tokens - count, count));
            }
            QVERIFY(projected(single, rowsOf(input, columns, 0, 1), moved) == rowsOf(whole, 69, 0, 1));
        });
    }

    // Rows as long as a real model's, several panels for each thread, and more tokens than one pass takes.
    void cpuProductsHoldAtWideSizes_data() { addTypeRows(WeightType::F32); }
    void cpuProductsHoldAtWideSizes() {
        if (currentBackend() != Backend::Cpu) {
            QSKIP("These sizes are those of the CPU's panels.");
        }
        Rig rig(Backend::Cpu, 1);
        const WeightType type = currentType();
        const int narrow = isQuantised(type) ? factsOf(type).blockWeights : 37;
        for (const auto& shape : {std::array{3, 6912, 19}, {2, narrow, 2075}, {259, narrow, 35}}) {
            const int tokens = shape[0];
            const int columns = shape[1];
            const int outputs = shape[2];
            const TestLinear linear = rig.linear(outputs, columns, type, true);
            const Floats input = rig.random(std::size_t{1} * tokens * columns);
            const Floats last = rowsOf(input, columns, tokens - 1, 1);
            const Floats expected = referenceProject(last, {linear});
            onEveryTarget([&] {
                const Floats alone = projected(rig, last, {linear});
                VERIFY_CLOSE(alone, expected, outputs, toleranceFor(1, isQuantised(type)));
                QVERIFY(rowsOf(projected(rig, input, {linear}), outputs, tokens - 1, 1) == alone);
            });
        }
    }
};

QTEST_APPLESS_MAIN(QuantisedTest)
#include "quantised_test.moc"
