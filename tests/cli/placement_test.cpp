// Layers on several devices: by --split, and by the automatic fit. Also what `plan` says will fit.
#include "cli/shell.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

class PlacementTest : public QObject, Shell {
    Q_OBJECT

    static constexpr const char* threeWays = "--split cuda:1=1,cuda:0=2,cpu=1";

    Run runOnTwoGpus(const std::string& command) const {
        return runEmulated("export KVSCOPE_EMU_DEVICES=2; " + command);
    }

    // With a long context and nothing sliding, the cache is what needs the memory.
    static std::string longContextRun(const ModelCopy& model) {
        model.patch("config.json", R"({"max_position_embeddings": 32768})");
        return fmt::format("cli generate -m '{}' --cache full --tokens 0,9 -n 3 --temp 0 --json --capture c.kvcap ",
                           model.path().string());
    }

    // "4096: cpu cpu cuda:0 cuda:0"
    std::string capturedPlacement() const {
        const Json header = run("head -n 1 c.kvcap").json();
        return fmt::format("{}: {}", header["settings"]["ctx"].get<int>(),
                           fmt::join(header["device"]["layers"].get<std::vector<std::string>>(), " "));
    }

private Q_SLOTS:
    void aSplitOverTwoGpusAndTheCpuMatchesTransformers() {
        REQUIRE_EMULATOR();
        for (const char* options :
             {"--split cuda:1=1,cuda:0=2,cpu=1 --chunk 33", "--split cpu=1,cuda:0=1,cuda:1=2 --chunk 49"}) {
            const Run result =
                runOnTwoGpus(fmt::format(R"x(KVSCOPE_EMU_STATS=s.json cli logits -m "$GEMMA" -o l.npy {} )x"
                                         R"x(--tokens $(cat "$GEMMA/reference_tokens.txt") && cat s.json)x",
                                         options));
            QVERIFY2(result.exitCode == 0, result.errors.c_str());
            QVERIFY(worstRowError(readNpy(folder.path() / "l.npy"), Reference("gemma3").logits) < 0.05);
            QVERIFY(result.json()["kernels"][0] > 0 && result.json()["kernels"][1] > 0);
            QCOMPARE(result.json()["violations"], 0);
        }
    }

    void whatIsCarriedBesideTheResidualStreamCrossesASplit() {
        REQUIRE_EMULATOR();
        for (const char* fixture : {"gemma4", "inkling2_loop", "qwen3_5_moe"}) {
            const ModelSpec spec = readModelConfig(modelPath(fixture)).spec;
            const int layers = allLayersOf(spec).end;
            int onGpu = layers - 1;
            while (!canSplitBefore(spec, onGpu)) {
                --onGpu;
            }
            QVERIFY(onGpu > 0);
            const Run result = runEmulated(fmt::format(
                R"x(cli logits -m '{0}' -o l.npy --split cuda:0={1},cpu={2} --tokens $(cat '{0}/reference_tokens.txt'))x",
                modelPath(fixture).string(), onGpu, layers - onGpu));
            QVERIFY2(result.exitCode == 0, result.errors.c_str());
            QVERIFY2(worstRowError(readNpy(folder.path() / "l.npy"), Reference(fixture).logits) < 0.05, fixture);
        }
    }

    void aSplitBetweenALayerAndTheCacheThatItReadsIsRefused() {
        const int layers = allLayersOf(readModelConfig(modelPath("gemma4")).spec).end;
        const Run result = run(fmt::format("cli generate -m '{}' --tokens 0,9 -n 1 --split cpu={},cuda:0=1",
                                           modelPath("gemma4").string(), layers - 1));
        QCOMPARE(result.exitCode, 2);
        VERIFY_CONTAINS(result.errors, "share the cache or the weights of earlier ones");
    }

    void cublasIsLookedForInTheNamedFolderAndInAToolkit() {
        REQUIRE_EMULATOR();
        // The empty files hide any cuBLAS that this machine has on the loader's path.
        run("mkdir -p driver kit/lib64 && ln -s $EMULATOR/libcuda.so.1 driver && touch driver/libcublas.so.12 "
            "driver/libcublas.so.13 && "
            "ln -s $EMULATOR/libcublas.so.13 kit/lib64");
        const auto generate = [this](const std::string& variables, const std::string& options) {
            return run(fmt::format("unset CUDA_HOME CUDA_PATH; export LD_LIBRARY_PATH=$PWD/driver {}; "
                                   R"(KVSCOPE_EMU_STATS=s.json cli generate -m "$LLAMA" --device cuda -n 1 {} )"
                                   "--tokens $(seq -s , 70) >/dev/null && cat s.json",
                                   variables, options));
        };
        QCOMPARE(generate("", "").json()["gemms"], 0);
        QVERIFY(generate("", "--cublas kit").json()["gemms"] > 0);
        QVERIFY(generate("", "--cublas kit/lib64").json()["gemms"] > 0);
        QVERIFY(generate("CUDA_PATH=kit", "").json()["gemms"] > 0);
        QVERIFY(generate("CUDA_HOME=kit", "--cublas nowhere").json()["gemms"] > 0);
        QCOMPARE(generate("KVSCOPE_CUBLAS=off", "--cublas kit").json()["gemms"], 0);
        VERIFY_CONTAINS(generate("", "--cublas nowhere").errors,
                        "nowhere has no libcublas.so.13 or libcublas.so.12. The GPU works without");
        VERIFY_CONTAINS(generate("", "--cublas driver").errors, "driver/libcublas.so.12 is unusable");
    }

    void aSplitDecodesAsTheCpuDoesAndRecordsEachLayersDevice() {
        REQUIRE_EMULATOR();
        const std::string generate = R"(cli generate -m "$GEMMA" --tokens 0,9,10 -n 20 --temp 0 --ignore-eos )"
                                     "--repeat-penalty 1.3 --json --trace t.jsonl --capture c.kvcap ";
        const Json alone = run(generate + "--device cpu").json();
        const Json layers = run("tail -n 1 t.jsonl").json()["layers"];
        QCOMPARE(runOnTwoGpus(generate + threeWays).json()["tokens"], alone["tokens"]);
        QCOMPARE(run("tail -n 1 t.jsonl").json()["layers"], layers);
        QCOMPARE(run("head -n 1 c.kvcap").json()["device"]["layers"].dump(), R"(["cuda:1","cuda:0","cuda:0","cpu"])");
        QCOMPARE(run("cli replay c.kvcap --device cpu").exitCode, 0);
    }

    void aFaultNamesTheDeviceOfItsLayer() {
        REQUIRE_EMULATOR();
        for (const auto& [scenario, device] :
             {std::pair("stale-page", "cuda:1"), {"nan", "cuda:0"}, {"mask-mismatch", "cpu"}}) {
            const Run result = runOnTwoGpus(fmt::format(R"(cli lab {} -m "$GEMMA" --json {})", scenario, threeWays));
            QVERIFY2(result.exitCode == 0, result.output.c_str());
            QCOMPARE(result.json()["fault"]["device"], device);
        }
    }

    void aNamedGpuThatIsLostIsAFault() {
        REQUIRE_EMULATOR();
        const Run result = runOnTwoGpus(R"(KVSCOPE_EMU_FAIL_AT_LAUNCH=30 cli generate -m "$GEMMA" --tokens 0,9 -n 5 )"
                                        "--ignore-eos --json --split cpu=3,cuda:1=1");
        QCOMPARE(result.exitCode, 3);
        QCOMPARE(result.json()["fault"]["kind"], "device_lost");
        QCOMPARE(result.json()["fault"]["device"], "cuda:1");
    }

    void autoShrinksTheContextAndThenMovesLayers() {
        REQUIRE_EMULATOR();
        const ModelCopy model("gemma3");
        const std::string generate = longContextRun(model);
        const Json expected = run(generate + "--device cpu").json()["tokens"];
        const auto fit = [&](int gpus, int megabytes, const char* options = "") {
            const Run result = runEmulated(fmt::format("KVSCOPE_EMU_DEVICES={} KVSCOPE_EMU_MEMORY_MB={} {}{}", gpus,
                                                       megabytes, generate, options));
            return result.json()["tokens"] == expected ? capturedPlacement() + "\n" + result.errors : result.errors;
        };
        fit(2, 64);  // the first run has the self-test, and so may be slow enough to show its progress
        QCOMPARE(fit(2, 64), "8192: cuda:0 cuda:0 cuda:0 cuda:0\n");
        VERIFY_CONTAINS(fit(2, 10), "4096: cuda:0 cuda:0 cuda:0 cuda:0\n");
        const std::string partly = fit(1, 7);
        for (const char* part : {"4096: cpu cpu cuda:0 cuda:0\n", "a context of 4096 tokens, not 8192",
                                 "2 layers on cpu and 2 layers on cuda:0", "384.0 KiB is left to the desktop"}) {
            VERIFY_CONTAINS(partly, part);
        }
        VERIFY_CONTAINS(fit(2, 7), "4096: cuda:1 cuda:1 cuda:0 cuda:0\n");
        VERIFY_CONTAINS(fit(2, 7, "--ctx 6144"), "cpu cuda:1 cuda:");
        VERIFY_CONTAINS(fit(1, 9, "--ctx 8192"), "8192: cpu cpu cuda:0 cuda:0\n");
        VERIFY_CONTAINS(fit(1, 6), "8192: cpu cpu cpu cpu\nRunning on the CPU.");
    }

    void theCpuTakesOverAPartialFitWhoseGpuIsLost() {
        REQUIRE_EMULATOR();
        const ModelCopy model("gemma3");
        const std::string generate = longContextRun(model);
        const Json result = runEmulated("KVSCOPE_EMU_MEMORY_MB=7 KVSCOPE_EMU_FAIL_AT_LAUNCH=30 " + generate).json();
        QCOMPARE(result["recovered_fault"]["device"], "cuda:0");
        QCOMPARE(capturedPlacement(), "4096: cpu cpu cpu cpu");
        QCOMPARE(result["tokens"], run(generate + "--device cpu").json()["tokens"]);
    }

    void aBadSplitIsRefusedByItsCause() {
        for (const auto& [options, cause] : {std::pair("--split cpu=3", "places 3 layers, but gemma3 has 4"),
                                             {"--split cpu=2,cpu=2", "names cpu twice"},
                                             {"--split gpu=4", R"(the part "gpu=4")"},
                                             {"--split cpu=-4", R"(the part "cpu=-4")"},
                                             {"--split cpu", R"(the part "cpu")"},
                                             {"--split cpu=4,", R"(the part "")"},
                                             {"--split cpu=4 --device cpu", "Leave one out"},
                                             {"--split cpu=1,cuda:63=3", "--split cpu=1,cuda:63=3 cannot be used"}}) {
            const Run result = run(fmt::format(R"(cli generate -m "$GEMMA" --tokens 0,9 -n 1 {})", options));
            QCOMPARE(result.exitCode, 2);
            VERIFY_CONTAINS(result.errors, cause);
        }
        QCOMPARE(run(R"(cli generate -m "$GEMMA" --tokens 0,9 -n 1 --split 'cuda:63=0, cpu = 4')").exitCode, 0);
    }

    void aPlanAgreesWithTheTraceOfAFullContext() {
        const Json plan = run(R"(cli plan -m "$GEMMA/config.json" --ctx 160 --device cpu --json)").json();
        QCOMPARE(run(R"(cli generate -m "$GEMMA" --ctx 160 --tokens $(seq -s, 159) --trace t.jsonl)").exitCode, 0);
        const Json last = jsonLinesOf("t.jsonl").back();
        std::map<std::string, int> bytes;
        for (const Json& layer : last["layers"]) {
            bytes[layer["kind"].get<std::string>()] += layer["bytes"].get<int>();
        }
        QCOMPARE(plan["cache_bytes"], bytes["full"] + bytes["sliding"]);
        QCOMPARE(plan["layer_kinds"]["sliding"]["bytes"], bytes["sliding"]);
        QCOMPARE(plan["weight_bytes"], loadEngine(modelPath("gemma3"))->summary().weightBytes);
        QCOMPARE(plan["fit"], "ram");
        QCOMPARE(plan["fitting_context_tokens"], 512);
        VERIFY_CONTAINS(run(R"(cli plan -m "$GEMMA")").output, "Largest context that fits: 512 tokens");
        const Run tooLong = run(R"(cli plan -m "$GEMMA" --ctx 513)");
        QCOMPARE(tooLong.exitCode, 2);
        VERIFY_CONTAINS(tooLong.errors, "at most 512 positions");
    }

    void aPlanCountsTheGpusThatTheDeviceOptionAllows() {
        REQUIRE_EMULATOR();
        const auto planOn = [&](const char* device) {
            return runOnTwoGpus(fmt::format(R"(cli plan -m "$GEMMA" --json --device {})", device));
        };
        const Json both = planOn("auto").json();
        QCOMPARE(both["fit"], "gpu");
        QCOMPARE(both["gpu_context_tokens"], 512);
        QCOMPARE(both["gpu_bytes"], 2 * planOn("cuda:1").json()["gpu_bytes"].get<std::uint64_t>());
        QCOMPARE(planOn("cpu").json()["gpu_bytes"], 0);
        VERIFY_CONTAINS(planOn("cuda:2").errors, "--device cuda:2 cannot be used");
    }
};

QTEST_GUILESS_MAIN(PlacementTest)
#include "placement_test.moc"
