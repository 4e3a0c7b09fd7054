// The embedding and the operations that multiply by weights, on every back end.
#include "kernels/backend_test.h"

#include <algorithm>
#include <array>
#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr std::array weightTypes{WeightType::F32, WeightType::F16, WeightType::BF16};

void addShapeRows() {
    QTest::addColumn<int>("rows");
    QTest::addColumn<int>("columns");
    QTest::addColumn<int>("outputs");
    for (const auto& [rows, columns, outputs] : {std::array{1, 64, 32},
                                                 {1, 37, 21},
                                                 {1, 2184, 17},
                                                 {2, 1030, 16},
                                                 {4, 8, 130},
                                                 {5, 520, 19},
                                                 {8, 3, 33},
                                                 {9, 64, 64},
                                                 {13, 1037, 18},
                                                 {67, 40, 69}}) {
        QTest::addRow("%d rows of %d into %d", rows, columns, outputs) << rows << columns << outputs;
    }
}

}  // namespace

class ProductsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() { addBackendRows(true); }
    void init() { skipUnlessBuilt(); }
    void cleanup() { QCOMPARE(Rig::violations(), 0U); }

    void embedScalesTheRowsOfEveryType() {
        Rig rig(currentBackend());
        constexpr int width = 131;
        StepPlan plan;
        plan.add(0, 3);
        plan.tokens[0].id = 6;
        plan.tokens[2].id = 3;
        for (const WeightType type : weightTypes) {
            const TestLinear table = rig.linear(7, width, type, false);
            auto* hidden = rig.reserve<float>(3 * width);
            rig.device().embed({rig.step(plan), table.onDevice.weight, 2.5F, hidden});
            Floats expected;
            for (const StepToken& token : plan.tokens) {
                for (const float weight : rowsOf(table.weights, width, token.id, 1)) {
                    expected.push_back(weight * 2.5F);
                }
            }
            QCOMPARE(rig.get(hidden, 3 * width), expected);
        }
    }

    void embedAddsTheAdapterBeforeTheScaleAndPositionsAfter() {
        Rig rig(currentBackend());
        constexpr int width = 160;
        StepPlan plan;
        plan.add(7, 2);
        plan.add(0, 1);
        plan.tokens[0].id = 6;
        plan.tokens[2].id = 3;
        for (const auto& [rank, tableType, otherType] : {std::tuple{1, WeightType::BF16, WeightType::F32},
                                                         {5, WeightType::Q8_0, WeightType::F16},
                                                         {70, WeightType::F32, WeightType::BF16}}) {
            const TestLinear table = rig.linear(7, width, tableType, false);
            const TestLinear positions = rig.linear(9, width, rank == 5 ? WeightType::Q4_0 : otherType, false);
            const TestLinear down = rig.linear(7, rank, otherType, false);
            const TestLinear up = rig.linear(width, rank, otherType, false);
            auto* hidden = rig.reserve<float>(3 * width);
            const Step step = rig.step(plan);
            rig.device().embed({step,
                                table.onDevice.weight,
                                2.5F,
                                hidden,
                                positions.onDevice.weight,
                                {down.onDevice.weight, up.onDevice.weight, 0.25F}});
            Floats expected;
            for (const StepToken& token : plan.tokens) {
                const Floats update = referenceProject(rowsOf(down.weights, rank, token.id, 1), {up});
                for (int i = 0; i < width; ++i) {
                    expected.push_back((table.weights[token.id * width + i] + 0.25F * update[i]) * 2.5F +
                                       positions.weights[token.position * width + i]);
                }
            }
            VERIFY_CLOSE(rig.get(hidden, 3 * width), expected, width, 1e-5);
            QCOMPARE(faultsOf(rig, step), "none; none");
        }
    }

    void aPositionPastTheLearnedOnesStopsOnlyItsSequence() {
        Rig rig(currentBackend());
        const TestLinear table = rig.linear(7, 5, WeightType::BF16, false);
        const TestLinear positions = rig.linear(11, 5, WeightType::F32, false);
        StepPlan plan;
        plan.add(10, 3);
        plan.add(10, 1);
        plan.add(-1, 1);
        const Step step = rig.step(plan);
        auto* hidden = rig.reserve<float>(25);
        rig.device().embed({step, table.onDevice.weight, 1, hidden, positions.onDevice.weight});
        QCOMPARE(faultsOf(rig, step), "position_mismatch in embed, layer -1, position 11, index 11, limit 11; none; "
                                      "position_mismatch in embed, layer -1, position -1, index -1, limit 11");
        QCOMPARE(rig.get(hidden + 5, 10), Floats(10));
        QCOMPARE(rig.get(hidden + 15, 1)[0], table.weights[0] + positions.weights[50]);
        QCOMPARE(rig.get(hidden + 20, 5), Floats(5));
    }

    void anIdPastTheTableStopsOnlyItsSequence() {
        Rig rig(currentBackend());
        const TestLinear table = rig.linear(7, 5, WeightType::BF16, false);
        StepPlan plan;
        plan.add(10, 3);
        plan.add(0, 1);
        plan.add(4, 1);
        plan.tokens[1].id = 7;
        plan.tokens[2].id = INT32_MAX;
        plan.tokens[4].id = -1;
        const Step step = rig.step(plan);
        auto* hidden = rig.reserve<float>(25);
        rig.device().embed({step, table.onDevice.weight, 1, hidden});
        QCOMPARE(faultsOf(rig, step), "token_out_of_range in embed, layer -1, position 11, index 7, limit 7; none; "
                                      "token_out_of_range in embed, layer -1, position 4, index -1, limit 7");
        QCOMPARE(rig.get(step.faults, 1)[0].hits, 2U);
        QCOMPARE(rig.get(hidden + 5, 10), Floats(10));
        QCOMPARE(rig.get(hidden + 15, 5), rowsOf(table.weights, 5, 0, 1));
    }

    void projectFusesLinearsOfMixedTypes_data() { addShapeRows(); }
    void projectFusesLinearsOfMixedTypes() {
        QFETCH(int, rows);
        QFETCH(int, columns);
        QFETCH(int, outputs);
        Rig rig(currentBackend());
        const std::vector linears{rig.linear(outputs, columns, WeightType::BF16, true),
                                  rig.linear(3, columns, WeightType::F16, false),
                                  rig.linear(6, columns, WeightType::F32, true)};
        const Floats input = rig.random(std::int64_t{rows} * columns);
        for (const bool normed : {true, false}) {
            const TestNorm norm = rig.norm(columns, normed);
            const Floats expected = referenceProject(referenceNorm(input, norm), linears);
            auto* output = rig.reserve<float>(expected.size());
            rig.device().project({rig.put(input),
                                  rows,
                                  norm.onDevice,
                                  {linears[0].onDevice, linears[1].onDevice, linears[2].onDevice},
                                  output});
            VERIFY_CLOSE(rig.get(output, expected.size()), expected, outputs + 9, toleranceFor(rows));
        }
    }

    void projectWritesMoreOutputsThanItsScratchHolds() {
        Rig rig(currentBackend());
        rig.device().prepare({.tokens = 9, .sequences = 1, .columns = 8, .heads = 1, .headDim = 2, .vocabulary = 1});
        const TestLinear linear = rig.linear(4100, 8, WeightType::F16, true);
        const Floats input = rig.random(9 * 8);
        auto* output = rig.reserve<float>(9 * 4100);
        rig.device().project({rig.put(input), 9, {}, {linear.onDevice}, output});
        const Floats actual = rig.get(output, 9 * 4100);
        VERIFY_CLOSE(actual, referenceProject(input, {linear}), 4100, toleranceFor(9));
    }

    void projectReadsRowsAtAnyAddress() {
        Rig rig(currentBackend());
        for (const int rows : {1, 9}) {
            TestLinear linear = rig.linear(17, 16, WeightType::F16, false);
            linear.weights = Floats(linear.weights.begin() + 1, linear.weights.end());
            linear.onDevice.weight = {static_cast<const std::uint16_t*>(linear.onDevice.weight.data) + 1,
                                      WeightType::F16, 16, 16};
            const Floats input = rig.random(rows * 16 + 1);
            const Floats expected = referenceProject({input.begin() + 1, input.end()}, {linear});
            auto* output = rig.reserve<float>(expected.size());
            rig.device().project({rig.put(input) + 1, rows, {}, {linear.onDevice}, output});
            VERIFY_CLOSE(rig.get(output, expected.size()), expected, 16, toleranceFor(rows));
        }
    }

    void gateMultipliesTheActivationByUp_data() { addShapeRows(); }
    void gateMultipliesTheActivationByUp() {
        QFETCH(int, rows);
        QFETCH(int, columns);
        QFETCH(int, outputs);
        Rig rig(currentBackend());
        const Floats input = rig.random(std::int64_t{rows} * columns, 3);
        const TestNorm norm = rig.norm(columns);
        const Floats normed = referenceNorm(input, norm);
        const TestLinear gate = rig.linear(outputs, columns, weightTypes.at(rows % 3), true);
        for (const WeightType upType : {gate.onDevice.weight.type, weightTypes.at((rows + 1) % 3)}) {
            const bool sameType = upType == gate.onDevice.weight.type;
            const Activation activation = sameType == (columns % 8 == 0) ? Activation::Silu : Activation::GeluTanh;
            const TestLinear up = rig.linear(outputs, columns, upType, sameType);
            Floats expected = referenceProject(normed, {gate});
            std::ranges::transform(
                expected, referenceProject(normed, {up}), expected.begin(),
                [&](float first, float second) { return referenceActivation(activation, first) * second; });
            auto* output = rig.reserve<float>(expected.size());
            rig.device().gate({rig.put(input), rows, norm.onDevice, gate.onDevice, up.onDevice, activation, output});
            VERIFY_CLOSE(rig.get(output, expected.size()), expected, outputs, 2 * toleranceFor(rows));
        }
    }

    void addProjectionKeepsValuesBeyondFp16_data() { addShapeRows(); }
    void addProjectionKeepsValuesBeyondFp16() {
        QFETCH(int, rows);
        QFETCH(int, columns);
        QFETCH(int, outputs);
        Rig rig(currentBackend());
        const Floats input = rig.random(std::int64_t{rows} * columns, 3e5F);
        const TestLinear linear = rig.linear(outputs, columns, weightTypes.at(columns % 3), true);
        for (const bool normed : {true, false}) {
            const TestNorm postNorm = rig.norm(outputs, normed);
            Floats expected = referenceNorm(referenceProject(input, {linear}), postNorm);
            const Floats before = rig.random(expected.size(), normed ? 1 : 3e5F);
            std::ranges::transform(expected, before, expected.begin(), std::plus{});
            const Step step = stepOf(rig, rows);
            float* hidden = rig.put(before);
            rig.device().addProjection({step, Operation::FeedForward, testLayer, rig.put(input), linear.onDevice,
                                        postNorm.onDevice, rig.reserve<float>(expected.size()), hidden});
            VERIFY_CLOSE(rig.get(hidden, expected.size()), expected, outputs, toleranceFor(rows));
            QCOMPARE(faultsOf(rig, step), "none");
        }
    }

    void theFirstNonFiniteResidualIsNamed() {
        Rig rig(currentBackend());
        constexpr int width = 300;
        const TestLinear linear = rig.linear(width, 8, WeightType::BF16, false);
        for (const int tokens : {3, 12}) {
            StepPlan plan;
            plan.add(0, 1);
            plan.add(20, tokens);
            const Step step = rig.step(plan);
            Floats before = rig.random(std::int64_t{step.tokenCount} * width);
            before[2 * width + 299] = NAN;
            before[2 * width + 171] = -INFINITY;
            before[3 * width + 2] = NAN;
            float* hidden = rig.put(before);
            const float* input = rig.put(rig.random(std::int64_t{step.tokenCount} * 8));
            for (const Operation operation : {Operation::AttentionOutput, Operation::FeedForward}) {
                rig.device().addProjection({step,
                                            operation,
                                            testLayer,
                                            input,
                                            linear.onDevice,
                                            {},
                                            rig.reserve<float>(before.size()),
                                            hidden});
            }
            QCOMPARE(faultsOf(rig, step),
                     "none; non_finite in attention_output, layer 2, position 21, index 171, limit -1");
            QVERIFY(std::isinf(rig.get(hidden, before.size())[2 * width + 171]));
        }
    }

    void aWholeGridMayFaultAtOnce() {
        Rig rig(currentBackend());
        constexpr int width = 300;
        const TestLinear linear = rig.linear(width, 8, WeightType::BF16, false);
        for (const int tokens : {8, 20}) {
            const Step step = stepOf(rig, tokens);
            const float* input = rig.put(Floats(std::size_t{8} * tokens, NAN));
            const Floats before(std::size_t{width} * tokens);
            for (const int layer : {3, 1, 2}) {
                rig.device().addProjection({step,
                                            Operation::FeedForward,
                                            layer,
                                            input,
                                            linear.onDevice,
                                            {},
                                            rig.put(before),
                                            rig.put(before)});
            }
            QCOMPARE(faultsOf(rig, step), "non_finite in feed_forward, layer 1, position 0, index 0, limit -1");
            const FaultRecord record = rig.get(step.faults, 1)[0];
            // The CPU looks no further than a row's first bad element.
            const bool onCpu = currentBackend() == Backend::Cpu;
            QCOMPARE(static_cast<int>(record.hits), onCpu ? tokens : tokens * width);
            QCOMPARE(record.block, onCpu ? noValue : 0);
            QCOMPARE(record.thread, onCpu ? noValue : 0);
        }
    }

    void selectLastCopiesEachSequencesLastRow() {
        Rig rig(currentBackend());
        constexpr int width = 133;
        StepPlan plan;
        plan.add(0, 3);
        plan.add(9, 1);
        const Floats hidden = rig.random(4 * width);
        auto* output = rig.reserve<float>(2 * width);
        rig.device().selectLast({rig.step(plan), rig.put(hidden), width, output});
        QCOMPARE(rig.get(output, 2 * width), rowsOf(hidden, width, 2, 2));
    }

    void aRepeatedStepReadsItsInputsAfresh() {
        Rig rig(currentBackend());
        const TestLinear linear = rig.linear(20, 24, WeightType::BF16, true);
        auto* input = rig.reserve<float>(12 * 24);
        auto* output = rig.reserve<float>(12 * 20);
        for (const int rows : {1, 12, 1, 12}) {
            const Floats values = rig.random(std::size_t{24} * rows);
            rig.device().upload(input, std::as_bytes(std::span(values)));
            rig.device().repeat(rows, [&] { rig.device().project({input, rows, {}, {linear.onDevice}, output}); });
            VERIFY_CLOSE(rig.get(output, std::size_t{20} * rows), referenceProject(values, {linear}), 20,
                         toleranceFor(rows));
        }
    }
};

QTEST_APPLESS_MAIN(ProductsTest)
#include "products_test.moc"
