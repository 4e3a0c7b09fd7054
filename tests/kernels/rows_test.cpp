// The CPU's row operations and its thread pool, at the edges that whole layers do not reach.
#include "cpu/rows.h"
#include "cpu/thread_pool.h"
#include "kernels/every_target.h"

#include <cfloat>
#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

class RowsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase_data() {
        QTest::addColumn<int>("backendIndex");
        QTest::newRow("cpu") << static_cast<int>(Backend::Cpu);
    }

    void exponentialsAreGoodToAFewUnitsInTheLastPlace() {
        onEveryTarget([] {
            for (int step = 0; step < 4000; ++step) {
                const float x = -0.0199F * static_cast<float>(step);
                QVERIFY(std::abs(softmaxSumsOf({&x, 1}, 0).total / std::exp(double{x}) - 1) < 3e-7);
            }
        });
    }

    void activationsSurviveExtremeInputs() {
        onEveryTarget([] {
            for (const Activation activation : {Activation::Silu, Activation::GeluTanh}) {
                Floats row{0, 90, 1e30F, -1000, NAN};
                gateRow(activation, row, nullptr);
                QCOMPARE(rowsOf(row, 3, 0, 1), (Floats{0, 90, 1e30F}));
                QVERIFY(std::abs(row[3]) < 1e-30F && std::isnan(row[4]));
            }
        });
    }

    void boundedActivationsReachTheirBoundsAndKeepANan() {
        onEveryTarget([] {
            for (const Activation activation : {Activation::Sigmoid, Activation::Tanh, Activation::SquaredRelu}) {
                Floats row{1e10F, -1e30F, NAN};
                gateRow(activation, row, nullptr);
                QCOMPARE(row[0], activation == Activation::SquaredRelu ? 1e20F : 1.0F);
                QCOMPARE(row[1], activation == Activation::Tanh ? -1.0F : 0.0F);
                QVERIFY(std::isnan(row[2]));
            }
        });
    }

    void anglesStayRightAtAMillionPositions() {
        Floats frequencies(37);
        for (std::size_t i = 0; i < frequencies.size(); ++i) {
            frequencies[i] = std::pow(0.7F, static_cast<float>(i));
        }
        onEveryTarget([&] {
            for (const float position : {0.0F, 3.0F, 4095.0F, 1048575.0F}) {
                Floats cosines(frequencies.size());
                Floats sines(frequencies.size());
                cosinesAndSines(position, frequencies, cosines.data(), sines.data());
                for (std::size_t i = 0; i < frequencies.size(); ++i) {
                    const double angle = position * frequencies[i];
                    QVERIFY(std::hypot(cosines[i] - std::cos(angle), sines[i] - std::sin(angle)) < 4e-7);
                }
            }
        });
    }

    void oneBadOrLargestElementIsFoundWhereverItLies() {
        onEveryTarget([] {
            constexpr int size = 149;
            for (int index = 0; index < size; ++index) {
                Floats row(size, -2);
                row[index] = -1;
                QCOMPARE(largestOf(row), -1.0F);
                QVERIFY(!findBeyond(row, 2));
                for (const float bad : {NAN, -NAN, -INFINITY}) {
                    row[index] = bad;
                    QCOMPARE(findBeyond(row, FLT_MAX).value_or(noValue), index);
                }
            }
        });
    }

    void thePoolRunsEachTaskOnceEvenAfterItsHelpersHaveSlept() {
        ThreadPool pool(5);
        for (int round = 0; round < 300; ++round) {
            if (round % 100 == 99) {
                std::this_thread::sleep_for(std::chrono::milliseconds(10));
            }
            std::vector<int> calls(round % 23);
            pool.run(static_cast<int>(calls.size()), [&](int task, int thread) { calls[task] += thread < 5 ? 1 : 2; });
            QCOMPARE(calls, std::vector<int>(calls.size(), 1));
        }
    }
};

QTEST_APPLESS_MAIN(RowsTest)
#include "rows_test.moc"
