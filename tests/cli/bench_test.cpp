// `kvscope-cli bench`. No test here depends on how long anything takes.
#include "cli/shell.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

namespace {

std::int64_t launchesIn(const Json& kernels) {
    std::int64_t launches = 0;
    for (const Json& kernel : kernels) {
        launches += kernel["launches"].get<std::int64_t>();
    }
    return launches;
}

double bytesPerToken(const Json& line) {
    return line["decode_gbps"].get<double>() * 1e9 / line["decode_tps"].get<double>();
}

}  // namespace

class BenchTest : public QObject, Shell {
    Q_OBJECT

    Run benchOnGpu(const std::string& options) const {
        return runEmulated("KVSCOPE_EMU_MULTIPROCESSORS=1 cli bench --synthetic tiny --repeats 1 " + options);
    }

private Q_SLOTS:
    void everyFigureIsReported() {
        const Json figures = run(R"(cli bench -m "$GEMMA" -p 20 -n 8 --depth 40 --repeats 1 --json)").json();
        for (const char* key : {"prefill_tps", "decode_tps", "decode_gbps", "memory_gbps", "weight_bytes"}) {
            QVERIFY2(figures.contains(key) && figures[key].is_number() && figures[key] > 0, key);
        }
    }

    void listsGiveALineForEachValue() {
        std::string plans;
        for (const Json& line : run("cli bench --synthetic tiny --weights Q4_K_M --device cpu -p 8 -n 2 --repeats 1 "
                                    "--depth 0,40 --sequences 1,64 --json")
                                    .jsonLines()) {
            plans += fmt::format("{} x{} p{}; ", line["depth"].dump(), line["sequences"].dump(),
                                 line["prompt_tokens"].dump());
            QCOMPARE(line["weight_types"], "Q8_0, Q5_0");
        }
        QCOMPARE(plans, "0 x1 p8; 0 x64 p0; 40 x1 p8; ");
    }

    void aBatchReadsTheWeightsOnceForAllItsSequences() {
        const auto lines =
            run("cli bench --synthetic tiny --device cpu -p 0 -n 1 --repeats 1 --sequences 1,4 --json").jsonLines();
        const double cacheBytes = 2 * 2 * 2 * 32 * 2;  // layers, positions, keys and values, a head, fp16
        QVERIFY(std::abs((bytesPerToken(lines.at(0)) - cacheBytes) / 4 + cacheBytes - bytesPerToken(lines.at(1))) < 1);
    }

    void kernelTimesCoverTheTimedStepsAndNoOthers() {
        REQUIRE_EMULATOR();
        const Json one = benchOnGpu("--device cuda -p 0 -n 1 --depth 20 --kernel-times --json").json();
        const Json three = benchOnGpu("--device cuda -p 20 -n 3 --depth 20 --kernel-times --json").json();
        QCOMPARE(one["prefill_kernels"], Json::array());
        QVERIFY(launchesIn(three["prefill_kernels"]) > 0 && launchesIn(one["decode_kernels"]) > 0);
        QCOMPARE(launchesIn(three["decode_kernels"]), 3 * launchesIn(one["decode_kernels"]));

        const std::string text = benchOnGpu("--device cuda -p 0 -n 1 --depth 20 --kernel-times").output;
        for (const Json& kernel : one["decode_kernels"]) {
            VERIFY_CONTAINS(text, kernel["name"].get<std::string>());
        }
        const Json split = runEmulated("KVSCOPE_EMU_MULTIPROCESSORS=1 KVSCOPE_EMU_DEVICES=2 cli bench --synthetic tiny "
                                       "--split cuda:0=1,cuda:1=1 -p 0 -n 1 --depth 20 --kernel-times --json")
                               .json();
        QCOMPARE(launchesIn(split["decode_kernels"]), launchesIn(one["decode_kernels"]));
    }

    void aGpuThatIsLostWhileItsKernelsAreTimedIsAFault() {
        REQUIRE_EMULATOR();
        // The warm-up and the repeat are four steps. The sixth is the one whose kernels are timed.
        const std::string options = "--device cuda -p 0 -n 1 --kernel-times --json";
        const std::int64_t stepLaunches = launchesIn(benchOnGpu(options).json()["decode_kernels"]);
        const Run result = runEmulated(fmt::format("KVSCOPE_EMU_MULTIPROCESSORS=1 KVSCOPE_EMU_FAIL_AT_LAUNCH={} cli "
                                                   "bench --synthetic tiny --repeats 1 {}",
                                                   stepLaunches * 11 / 2, options));
        QCOMPARE(result.exitCode, 3);
        QCOMPARE(result.output, "");
        VERIFY_CONTAINS(result.errors, "device_lost");
    }

    void aSyntheticModelIsSavedForOtherEngines() {
        QCOMPARE(run("cli bench --synthetic tiny --weights Q8_0 --save-gguf t.gguf --save-config t.json").output, "");
        QCOMPARE(run("cat t.json").json()["model_type"], "gemma3_text");
        QCOMPARE(run("cli bench -m t.gguf --device cpu -p 0 -n 0 --json").json()["weight_types"], "Q8_0");
    }

    void badOptionsAreNamedWithExitCodeTwo() {
        for (const auto& [options, named] : {std::pair{"--synthetic tiny --weights Q3", "BF16|Q8_0|Q4_K_M"},
                                             {R"(-m "$GEMMA" --weights Q8_0)", "--synthetic"},
                                             {"--synthetic tiny --sequences 1,257", "--sequences is 257"},
                                             {"--synthetic tiny --sequences 0", "--sequences is 0"},
                                             {"--synthetic tiny --depth 1,", "--depth"},
                                             {"--synthetic tiny --depth 0,-1", "--depth is -1"},
                                             {"--synthetic tiny --kernel-times", "--device cuda"},
                                             {"--synthetic tiny --save-gguf nowhere/t.gguf", "nowhere/t.gguf"}}) {
            const Run result = run(std::string("cli bench ") + options);
            VERIFY_CONTAINS(result.errors, named);
            QCOMPARE(result.output, "");
            QCOMPARE(result.exitCode, 2);
        }
    }
};

QTEST_GUILESS_MAIN(BenchTest)
#include "bench_test.moc"
