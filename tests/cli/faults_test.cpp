// Faults, captures and the diagnostic commands, through the shipped kvscope-cli.
#include "cli/shell.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

class FaultsTest : public QObject, Shell {
    Q_OBJECT

private Q_SLOTS:
    void theLabsCaptureReplaysToTheSameFault() {
        const Run lab = run(R"(cli lab cache-overflow -m "$GEMMA" --json --capture lab.kvcap)");
        QCOMPARE(lab.exitCode, 0);
        QCOMPARE(lab.json()["recovered"], true);
        QCOMPARE(lab.json()["fault"]["kind"], "cache_overflow");
        const Run replay = run("cli replay lab.kvcap --json");
        QCOMPARE(replay.exitCode, 3);
        QCOMPARE(replay.json()["fault"], lab.json()["fault"]);
        QCOMPARE(replay.json()["same_fault"], true);
        VERIFY_CONTAINS(run(R"(cli lab overflow -m "$GEMMA")").errors, "Choose one of cache-overflow, ");
    }

    void aCleanCaptureReplaysWithExitCodeZero() {
        const Run replay = run(
            R"(cli generate -m "$LLAMA" --prompt the -n 9 --seed 1 --capture a.kvcap >/dev/null && cli replay a.kvcap --json)");
        QCOMPARE(replay.exitCode, 0);
        QVERIFY(replay.json()["exact"] == true && replay.json()["first_divergence"].is_null());
        const Run other = run(R"(cli replay a.kvcap -m "$GEMMA" --json)");
        QCOMPARE(other.exitCode, 3);
        QVERIFY(other.json()["same_model"] == false && other.json()["first_divergence"] == 0);
        const Run cut = run("head -n 4 a.kvcap >cut.kvcap && cli replay cut.kvcap");
        QCOMPARE(cut.exitCode, 2);
        VERIFY_CONTAINS(cut.errors, "cut.kvcap should have 9 steps, but has 3");
    }

    void everyFaultLeavesACaptureThatItNames() {
        for (const char* command : {"generate", "logits -o l.npy --ctx 3"}) {
            const Run result = run(fmt::format(R"(rm -rf own; export XDG_STATE_HOME=$PWD/own
                cli {} -m "$LLAMA" --tokens 0,9,999 >/dev/null; cli replay own/kvscope/captures/*.kvcap --json)",
                                               command));
            VERIFY_CONTAINS(result.errors, "own/kvscope/captures/fault-");
            QCOMPARE(result.json()["same_fault"], true);
        }
    }

    void doctorAndCompareExitWithThreeWhenTheyFindSomething() {
        QCOMPARE(run(R"(cli doctor -m "$GEMMA" --json)").json()["ok"], true);
        const Run doctor = run(R"(cli doctor -m "$GEMMA" --tokens 0,320)");
        QCOMPARE(doctor.exitCode, 3);
        VERIFY_CONTAINS(doctor.output, R"(320 "<image_soft_token>" at position 1)");

        const std::string compare =
            R"sh( --json --tokens "$(cat "$GEMMA/reference_tokens.txt")" --logits "$GEMMA/reference_logits.npy")sh";
        const Run same = run(R"(cli compare -m "$GEMMA")" + compare);
        QCOMPARE(same.exitCode, 0);
        QVERIFY(same.json().at("first_divergence").is_null());
        const Run other = run(R"(cli compare -m "$LLAMA")" + compare);
        QCOMPARE(other.exitCode, 3);
        QVERIFY(other.json()["first_divergence"] == 0 && other.json()["at"] == "position_0");

        QVERIFY(same.json()["precision"] == "float32" && same.json()["tolerance"] == 0.1);
        const Run given = run(R"(cli compare -m "$GEMMA" --precision bfloat16)" + compare);
        QVERIFY(given.json()["precision"] == "bfloat16" && given.json()["tolerance"] == 1.2);
        const Run raw = run(R"(cli compare -m "$GEMMA" --tolerance 0.01)" + compare);
        QVERIFY(raw.exitCode == 0 && raw.json()["tolerance"] == 0.01 && !raw.json().contains("precision"));
        VERIFY_CONTAINS(run(R"(cli compare -m "$GEMMA" --precision int4)" + compare).errors, "Give float32, ");
        QCOMPARE(run(R"(cli compare -m "$GEMMA" --precision float16 --tolerance 1)" + compare).exitCode, 2);
        QCOMPARE(
            run(R"(cp -r "$GEMMA" broken; echo { >broken/tokenizer.json; cli compare -m broken)" + compare).exitCode,
            0);
    }

    void compareSaysThatAPaddedRowAttendsToItsPadding() {
        const Run padded = run(R"(cli logits -m "$LLAMA" --tokens 1,1,1,0,9,77 -o padded.npy >/dev/null
            cli compare -m "$LLAMA" --tokens 1,1,1,0,9,77 --logits padded.npy --json)");
        QCOMPARE(padded.exitCode, 3);
        const Json result = padded.json();
        QVERIFY(result["first_divergence"] == 3 && result["at"] == "position_0" && result["errors"].size() == 6);
        QVERIFY(result["padding"] == 3 && result["padding_attended"] == true);
    }

    void envNamesTheVersionAndWhyThereIsNoGpu() {
        const std::string report = run("cli env").output;
        VERIFY_CONTAINS(report, "KVScope: " KVSCOPE_VERSION);
        VERIFY_CONTAINS(report, "\nGPU: ");
    }

    void theNextStartReportsADeathOnceAndATerminationNever() {
        const auto errorsAfter = [this](const char* signal) {
            return run(fmt::format(R"(rm -f k.jsonl; "$CLI" {} --trace k.jsonl &>/dev/null &
                until [ -s k.jsonl ] || ! kill -0 $!; do sleep 0.05; done
                cli env >/dev/null; echo killing >&2; kill -{} $!; wait $! 2>/dev/null; cli env >/dev/null)",
                                   endless, signal))
                .errors;
        };
        QCOMPARE(errorsAfter("TERM"), "killing\n");
        const std::string report = errorsAfter("KILL");
        QVERIFY(report.starts_with("killing\n"));
        VERIFY_CONTAINS(report, "ended unexpectedly");
        VERIFY_CONTAINS(report, "Loaded llama");
        QCOMPARE(run("cli env").errors, "");
    }

    void theMessageAfterAFaultIsAnswered() {
        folder.write(
            "t.jinja",
            "{% for m in messages %}{{ '<image_soft_token>' if m.content == 'bad' else m.content }}{% endfor %}");
        const Run result =
            run(R"(printf 'bad\nthe keys\n' | cli chat -m "$GEMMA" -n 3 --ignore-eos --chat-template t.jinja)");
        VERIFY_CONTAINS(result.errors, "Fault token_out_of_range");
        VERIFY_CONTAINS(result.errors, "[3 tokens at");
        QCOMPARE(result.exitCode, 3);
    }

    void aChatSurvivesItsWeightsBeingCutShort() {
        const Run result = run(R"(cp -r "$GEMMA" m; : >out; awaitLine() { until grep -q "$1" out; do sleep 0.05; done; }
            { echo the keys; awaitLine reused; truncate -s 9000 m/model.safetensors; echo the values; awaitLine /reload
              cp "$GEMMA/model.safetensors" m; printf '/reload\n/retry\n'; } | cli chat -m m -n 3 --ignore-eos --device cpu >/dev/null 2>out
            cat out)");
        VERIFY_CONTAINS(result.output, "m/model.safetensors was cut from ");
        QCOMPARE(QString::fromStdString(result.output).count("[3 tokens at"), 2);
    }

    void aLostDeviceIsAFaultThatKeepsTheText() {
        REQUIRE_EMULATOR();
        const Run result = runEmulated(
            R"(KVSCOPE_EMU_FAIL_AT_LAUNCH=150 cli generate -m "$LLAMA" --tokens 0,9 --ignore-eos --device cuda --json)");
        QCOMPARE(result.exitCode, 3);
        QCOMPARE(result.json()["fault"]["kind"], "device_lost");
        QVERIFY(!result.json()["tokens"].empty());
    }

    void aFailedLaunchAtAnyPointIsFinishedOnTheCpu() {
        REQUIRE_EMULATOR();
        const std::string generate =
            R"(cli generate -m "$LLAMA" --tokens 0,9,10 -n 2 --temp 0 --presence-penalty -2 --json)";
        runEmulated(generate);  // only the first run has the self-test's launches
        const Json clean = runEmulated("KVSCOPE_EMU_STATS=s.json " + generate).json();
        const int launches = run("cat s.json").json()["kernels"][0].get<int>();
        QVERIFY(launches > 20);
        for (int launch = 1; launch <= launches; ++launch) {
            const Run result =
                runEmulated(fmt::format("KVSCOPE_EMU_FAIL_AT_LAUNCH={} KVSCOPE_EMU_STATS=s.json {}", launch, generate));
            QVERIFY2(result.exitCode == 0, result.errors.c_str());
            QCOMPARE(result.json()["tokens"], clean["tokens"]);
            QCOMPARE(result.json()["recovered_fault"]["kind"], "device_lost");
            QCOMPARE(run("cat s.json").json()["calls_after_loss"], 0);
        }
    }

    void aFailedAllocationAtAnyPointIsReported() {
        REQUIRE_EMULATOR();
        const std::string generate = R"(cli generate -m "$LLAMA" --tokens 0,9 -n 1 --device cuda --json)";
        QCOMPARE(runEmulated("KVSCOPE_EMU_STATS=s.json " + generate).exitCode, 0);
        const int allocations = run("cat s.json").json()["allocations"].get<int>();
        int faults = 0;
        for (int allocation = 1; allocation <= allocations; ++allocation) {
            const Run result = runEmulated(fmt::format("KVSCOPE_EMU_FAIL_AT_ALLOCATION={} {}", allocation, generate));
            VERIFY_CONTAINS(result.errors, "out of memory");
            QVERIFY2(result.exitCode == 2 || result.json()["fault"]["kind"] == "out_of_memory", result.errors.c_str());
            faults += result.exitCode == 3 ? 1 : 0;
        }
        QVERIFY(allocations > 20 && faults == 1);  // the last one is the cache's
    }

    void outOfMemorySaysWhatContextWouldFit() {
        REQUIRE_EMULATOR();
        const auto loadWith = [this](int mebibytes) {
            return runEmulated("KVSCOPE_CUBLAS=off KVSCOPE_EMU_MEMORY_MB=" + std::to_string(mebibytes) +
                               " cli bench --synthetic smollm2-135m --device cuda");
        };
        const std::string refusal = loadWith(100).errors;
        VERIFY_CONTAINS(refusal, "No context would fit");
        const int neededMebibytes = std::stoi(refusal.substr(refusal.find("It needs ") + sizeof("It needs")));
        const Run load = loadWith(neededMebibytes - 6);  // half of its cache
        QCOMPARE(load.exitCode, 2);
        for (const char* part : {"It needs ", " is free", " tokens would fit (--ctx "}) {
            VERIFY_CONTAINS(load.errors, part);
        }
    }
};

QTEST_GUILESS_MAIN(FaultsTest)
#include "faults_test.moc"
