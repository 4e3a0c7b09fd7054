// `selftest`, and the quick form that `--device auto` runs on a GPU that is new to it.
#include "arguments.h"
#include "cli/shell.h"
#include "cuda/gpu_presence.h"
#include "cuda/kernel_table.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

class SelfTestCommandTest : public QObject, Shell {
    Q_OBJECT

    static constexpr const char* generate = R"(cli generate -m "$LLAMA" --tokens 0,9 -n 1 --temp 0 --json )";

    Run runCounted(const std::string& command) const { return runEmulated("KVSCOPE_EMU_STATS=s.json " + command); }
    Json counts() const { return jsonLinesOf("s.json").front(); }

    static bool fellBack(const Run& result) { return result.errors.find("Running on the CPU") != std::string::npos; }

    static bool avoidsAKernel(const Run& result) {
        return result.errors.find("failed its self-test with") != std::string::npos;
    }

    // So short an answer has no use for the tiled product.
    bool testedItself(const std::string& variables = "", const std::string& options = "") const {
        const Run result = runCounted(variables + " " + generate + options);
        const Json kernels = counts()["kernels_by_name"];
        return result.exitCode == 0 && !fellBack(result) && kernels.contains("matmul");
    }

private Q_SLOTS:
    void init() { run("rm -rf state"); }

    void theCpuPassesAndGetsATable() {
        const Run result = run("cli selftest");
        QVERIFY2(result.exitCode == 0, result.output.c_str());
        QCOMPARE(result.errors.find("cuda:0 is not tested. ") != std::string::npos, hasNvidiaGpu());
        for (const char* part : {"worst error", "allowed", "\nIQ4_XS, prompt ", "\nmodel, batch ", " passed on cpu."}) {
            VERIFY_CONTAINS(result.output, part);
        }
    }

    void aGpuThatCannotStartIsNamedBeforeTheCpuIsTested() {
        REQUIRE_EMULATOR();
        const Run result = runEmulated("KVSCOPE_EMU_ARCHITECTURE=61 cli selftest");
        VERIFY_CONTAINS(result.errors, "cuda:0 is not tested. ");
        VERIFY_CONTAINS(result.output, " passed on cpu.");
    }

    void aNamedDeviceThatCannotStartIsBadInput() {
        const Run result = run("cli selftest --device cuda:63");
        QCOMPARE(result.exitCode, 2);
        VERIFY_CONTAINS(result.errors, "--device cuda:63 cannot be used");
        QCOMPARE(result.output, "");
    }

    void passingLaunchesEveryKernelAndClearsAFailure() {
        REQUIRE_EMULATOR();
        const Run failed = runEmulated(std::string("KVSCOPE_EMU_SPOIL_KERNEL=matvec1 ") + generate);
        QCOMPARE(failed.json()["tokens"], run(std::string(generate) + "--device cpu").json()["tokens"]);
        for (const char* part : {"Running on the CPU. cuda:0 (Emulated GPU) failed its self-test", "sm_86",
                                 R"("all weight types, one token")", "kvscope-cli selftest --device cuda:0"}) {
            VERIFY_CONTAINS(failed.errors, part);
        }
        VERIFY_CONTAINS(runEmulated(generate).errors, "failed an earlier self-test");

        const Run result = runCounted("cli selftest --device cuda --json");
        QVERIFY2(result.exitCode == 0, result.output.c_str());
        QCOMPARE(result.json()["ok"], true);
        const Json counted = counts();
#define KVSCOPE_VERIFY_LAUNCHED(name, Arguments) QVERIFY2(counted["kernels_by_name"].contains(#name), #name);
        KVSCOPE_FOR_EACH_KERNEL(KVSCOPE_VERIFY_LAUNCHED)
#undef KVSCOPE_VERIFY_LAUNCHED
        QVERIFY(counted["gemms"] > 0 && counted["graph_launches"] > counted["graphs_built"]);
        QCOMPARE(counted["violations"], 0);

        QVERIFY(!fellBack(runCounted(generate)));
        QVERIFY(counts()["kernels"][0] > 0 && !testedItself());
    }

    void aWrongResultOrALossFailsTheCommandAndOnlyTheFirstRulesTheGpuOut() {
        REQUIRE_EMULATOR();
        const Run lost = runEmulated("KVSCOPE_EMU_FAIL_AT_LAUNCH=7 cli selftest --device cuda --json");
        QCOMPARE(lost.exitCode, 3);
        QCOMPARE(lost.json()["cut_short"]["kind"], "device_lost");
        QVERIFY(testedItself());

        // The loss keeps this run short.
        const Run wrong = runEmulated("KVSCOPE_EMU_SPOIL_KERNEL=matvec8 KVSCOPE_EMU_FAIL_AT_LAUNCH=30 cli selftest");
        QCOMPARE(wrong.exitCode, 3);
        VERIFY_CONTAINS(wrong.output, "  FAILED\n");
        VERIFY_CONTAINS(runEmulated(generate).errors, R"("unquantised types, batch")");
    }

    void theQuickFormIsShortAndNoticesEachOfItsKernelsGoingWrong() {
        REQUIRE_EMULATOR();
        QVERIFY(!fellBack(runCounted(std::string(generate) + "-n 0")));
        const Json kernels = counts()["kernels_by_name"];
        const int launches = counts()["kernels"][0].get<int>();
        QVERIFY2(launches > 20 && launches <= 150, std::to_string(launches).c_str());
        for (const auto& kernel : kernels.items()) {
            const Run result =
                runEmulated(fmt::format("rm -r state; KVSCOPE_EMU_SPOIL_KERNEL={} {}", kernel.key(), generate));
            QVERIFY2(result.exitCode == 0 && (fellBack(result) || avoidsAKernel(result)), kernel.key().c_str());
        }
    }

    void aFastKernelThatFailsGivesWayToFp32AndTheGpuIsStillUsed_data() {
        QTest::addColumn<QString>("name");
        QTest::newRow("tensorProduct") << "tensor-core products";
        QTest::newRow("attendTensor64") << "tensor-core attention";
        QTest::newRow("matvecQuantised1") << "quantised matrix-vector products";
    }
    void aFastKernelThatFailsGivesWayToFp32AndTheGpuIsStillUsed() {
        REQUIRE_EMULATOR();
        QFETCH(QString, name);
        const std::string kernel = QTest::currentDataTag();
        const std::string answer = fmt::format(R"(cli generate -m "{}" --tokens $(seq -s , 20) -n 3 --temp 0 --json )",
                                               fixturePath("models/gguf/llama-q4_0.gguf").string());
        const Json expected = run(answer + "--device cpu").json()["tokens"];
        QVERIFY(!avoidsAKernel(runCounted(answer + "--device cuda")));
        QVERIFY(counts()["kernels_by_name"].contains(kernel));

        // The first run tests the GPU, and the others remember. Naming the GPU does not bring the kernel back.
        for (int turn = 0; const char* options : {"", "", "--device cuda"}) {
            const Run result = runCounted(fmt::format("KVSCOPE_EMU_SPOIL_KERNEL={} {}{}", kernel, answer, options));
            VERIFY_CONTAINS(result.errors, "cuda:0 (Emulated GPU) failed its self-test with " + name.toStdString() +
                                               ", so it uses slower fp32 kernels instead.");
            QVERIFY(!fellBack(result) && counts()["graph_launches"] > 0);
            QCOMPARE(result.json()["tokens"], expected);
            QCOMPARE(counts()["kernels_by_name"].contains(kernel), turn++ == 0);
        }
    }

    void aGpuThatIsLostUnderAFastKernelIsNextTriedWithoutIt() {
        REQUIRE_EMULATOR();
        // The first check takes every weight type through the plain kernel, and the second starts with the fast one.
        const int firstFastLaunch = (weightTypeCount + maxFusedLinears - 1) / maxFusedLinears + 1;
        const Run lost = runCounted(fmt::format("KVSCOPE_EMU_FAIL_AT_LAUNCH={} {}", firstFastLaunch, generate));
        QCOMPARE(lost.json()["recovered_fault"]["kind"], "device_lost");
        QCOMPARE(counts()["kernels_by_name"]["matvecQuantised1"], 1);  // the launch that failed
        for (const bool testsItself : {true, false}) {
            const Run result = runCounted(generate);
            VERIFY_CONTAINS(result.errors, "failed its self-test with quantised matrix-vector products");
            QVERIFY(!fellBack(result) && !counts()["kernels_by_name"].contains("matvecQuantised1"));
            QCOMPARE(counts()["kernels_by_name"].contains("matmul"), testsItself);
        }
    }

    void theCommandNamesTheKernelThatAGpuMustDoWithout() {
        REQUIRE_EMULATOR();
        const Run result = runEmulated("KVSCOPE_EMU_SPOIL_KERNEL=attendTensor128 cli selftest --json");
        QCOMPARE(result.exitCode, 3);
        QCOMPARE(result.json()["ok"], false);
        QCOMPARE(result.json()["passes_without"], "tensor-core attention");
        QVERIFY(avoidsAKernel(runEmulated(generate)));
    }

    void autoTestsAGpuOnceUntilSomethingChanges() {
        REQUIRE_EMULATOR();
        QVERIFY(!testedItself("", "--device cuda"));
        QVERIFY(testedItself());
        QVERIFY(!testedItself());
        QCOMPARE(run(R"(cp "$EMULATOR/libcublas.so.13" .)").exitCode, 0);
        for (const char* change : {"KVSCOPE_EMU_ARCHITECTURE=90", "KVSCOPE_EMU_DRIVER_VERSION=13050",
                                   "KVSCOPE_CUBLAS=off", "KVSCOPE_CUBLAS=$PWD"}) {
            QVERIFY2(testedItself(change), change);
        }
        QVERIFY(!testedItself("KVSCOPE_CUBLAS=$PWD"));
        run("echo >> libcublas.so.13");  // an update in place
        QVERIFY(testedItself("KVSCOPE_CUBLAS=$PWD"));
        QVERIFY(!testedItself());
    }

    void aDamagedOrUnwritableRecordOnlyMeansAnotherTest() {
        REQUIRE_EMULATOR();
        QVERIFY(testedItself());
        QCOMPARE(run("truncate -s -3 state/kvscope/selftest/*.txt").exitCode, 0);
        QVERIFY(testedItself());
        QVERIFY(!testedItself());
        QCOMPARE(run("rm -r state/kvscope/selftest && touch state/kvscope/selftest").exitCode, 0);
        QVERIFY(testedItself());
    }

    void onlyTheGpuThatFailsIsLeftOut() {
        REQUIRE_EMULATOR();
        const Run result = runEmulated("KVSCOPE_EMU_DEVICES=2 KVSCOPE_EMU_SPOIL_KERNEL=matvec1@0 "
                                       "cli bench --synthetic tiny -p 0 -n 0 --json");
        QCOMPARE(result.json()["device"], "cuda:1");
        VERIFY_CONTAINS(result.errors, "cuda:0 (Emulated GPU) failed its self-test");
        QVERIFY(!fellBack(result));
    }

    void aLossDuringTheQuickFormIsReportedWithTheCpusAnswer() {
        REQUIRE_EMULATOR();
        const Json expected = run(std::string(generate) + "--device cpu").json()["tokens"];
        for (const int launch : {1, 14, 30}) {
            const Run result = runCounted(fmt::format("KVSCOPE_EMU_FAIL_AT_LAUNCH={} {}", launch, generate));
            QVERIFY2(result.exitCode == 0, result.errors.c_str());
            QCOMPARE(result.json()["tokens"], expected);
            QCOMPARE(result.json()["recovered_fault"]["kind"], "device_lost");
            QCOMPARE(result.json()["recovered_fault"]["device"], "cuda:0");
            VERIFY_CONTAINS(result.errors, "It is recorded in ");
            QCOMPARE(counts()["calls_after_loss"], 0);
        }
        QVERIFY(testedItself());
    }

    void theQuickFormLeavesTheModelAllTheMemory() {
        REQUIRE_EMULATOR();
        const std::string doctor = R"(KVSCOPE_EMU_MEMORY_MB=64 cli doctor -m "$LLAMA" --ctx 32 | grep -F ' is free')";
        const std::string afterTheTest = runEmulated(doctor).output;
        QVERIFY(!afterTheTest.empty() && !testedItself());
        QCOMPARE(afterTheTest, runEmulated(doctor).output);
    }
};

QTEST_GUILESS_MAIN(SelfTestCommandTest)
#include "selftest_test.moc"
