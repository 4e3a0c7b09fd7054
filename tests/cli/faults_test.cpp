// Faults, captures and the diagnostic commands, through the shipped kvscope-cli.
#include "cli/shell.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

std::vector<double> logSoftmaxAt(std::span<const float> logits, std::size_t position) {
    const std::span row = logits.subspan(position * fixtureVocabulary, fixtureVocabulary);
    double sum = 0;
    for (const double logit : row) {
        sum += std::exp(logit);
    }
    std::vector<double> logprobs(row.size());
    std::ranges::transform(row, logprobs.begin(), [logSum = std::log(sum)](double logit) { return logit - logSum; });
    return logprobs;
}

}  // namespace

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

    void scoreGivesTheLogprobsOfTheReferenceLogits() {
        for (const char* fixture : {"llama", "gemma3", "phi3-longrope", "qwen3_5"}) {
            const Reference reference(fixture);
            const Json score = run(fmt::format("cli score -m '{}' --tokens {} --chunk 23 --json",
                                               modelPath(fixture).string(), fmt::join(reference.tokens, ",")))
                                   .json();
            QCOMPARE(score["logprobs"].size(), reference.tokens.size() - 1);
            double sum = 0;
            for (std::size_t position = 0; position + 1 < reference.tokens.size(); ++position) {
                const auto logprob = score["logprobs"][position].get<double>();
                const double expected = logSoftmaxAt(reference.logits, position)[reference.tokens[position + 1]];
                QVERIFY2(std::abs(logprob - expected) < 0.01, fixture);
                sum += logprob;
            }
            QVERIFY(std::abs(std::log(score["perplexity"].get<double>()) + sum / score["logprobs"].size()) < 1e-6);
        }
    }

    void aScoredTextGetsItsBosWhateverItsEncoding() {
        const std::string score = R"(cli score -m "$GEMMA" --json --text )";
        const Json plain = run("printf 'the\\ncat' >versus; " + score + "versus").json();
        Json ids = run(R"(cli tokenize -m "$GEMMA" <versus)").json();
        QCOMPARE(plain["tokens"].size(), ids.size() + 1);
        ids.insert(ids.begin(), plain["tokens"][0]);
        QCOMPARE(plain["tokens"], ids);
        for (const char* bytes : {R"(\xEF\xBB\xBFthe\ncat)", R"(\xFF\xFEt\0h\0e\0\n\0c\0a\0t\0)"}) {
            QCOMPARE(run(fmt::format("printf '{}' | {} -", bytes, score)).json(), plain);
        }
        const Run windows = run(R"(printf 'the\r\ncat' | )" + score + "-");
        QVERIFY(windows.json()["tokens"] != ids);
        VERIFY_CONTAINS(windows.errors, "carriage returns");
        QCOMPARE(run(R"(cli diff -m "$GEMMA" --text versus versus --json)").json()["tokens"], ids);
    }

    void aTextGetsTheContextThatItNeeds() {
        const ModelCopy copy("gemma3");
        copy.patch("config.json", R"({"max_position_embeddings": 9000})");
        const Run score = run(fmt::format("cli score -m '{}' --tokens {} --json", copy.path().string(),
                                          fmt::join(std::vector(8200, 9), ",")));
        QCOMPARE(score.json()["logprobs"].size(), 8199U);
    }

    void diffGivesTheKlBetweenTwoFilesOfLogits() {
        const std::vector<TokenId> tokens = Reference("llama").tokens;
        const std::string first = fmt::format(R"(-m "$LLAMA" --tokens {} )", fmt::join(tokens, ","));
        const std::string change = R"(--chunk 7 --lora "$LLAMA/../adapters/llama" )";
        run(fmt::format("cli logits {0} -o first.npy; cli logits {0} {1} -o second.npy", first, change));
        const std::vector<float> firstLogits = readNpy(folder.path() / "first.npy");
        const std::vector<float> secondLogits = readNpy(folder.path() / "second.npy");
        const Json diff = run("cli diff --json " + first + "versus " + change).json();
        QCOMPARE(diff["kl"].size(), tokens.size());
        std::vector<double> kls(tokens.size());
        std::vector<bool> agrees;
        for (std::size_t position = 0; position < tokens.size(); ++position) {
            const std::vector<double> from = logSoftmaxAt(firstLogits, position);
            const std::vector<double> to = logSoftmaxAt(secondLogits, position);
            for (int id = 0; id < fixtureVocabulary; ++id) {
                kls[position] += std::exp(from[id]) * (from[id] - to[id]);
            }
            QVERIFY(std::abs(diff["kl"][position].get<double>() - kls[position]) < 1e-12);
            agrees.push_back(std::ranges::max_element(from) - from.begin() ==
                             std::ranges::max_element(to) - to.begin());
        }
        QCOMPARE(diff["top1_agrees"], Json(agrees));
        QCOMPARE(diff["first_disagreement"], std::find(agrees.begin(), agrees.end(), false) - agrees.begin());
        const auto count = static_cast<double>(tokens.size());
        QCOMPARE(diff["top1_agreement"].get<double>(), std::count(agrees.begin(), agrees.end(), true) / count);
        QCOMPARE(diff["mean_kl"].get<double>(), std::accumulate(kls.begin(), kls.end(), 0.0) / count);
        const auto worst = std::ranges::max_element(kls);
        QCOMPARE(diff["worst"][0]["position"], worst - kls.begin());
        QCOMPARE(diff["worst"][0]["second_top"].size(), 5U);
        VERIFY_CONTAINS(run("cli diff " + first + "versus " + change).output,
                        fmt::format("second predicts\n{:8} {:10.4g}  \"", worst - kls.begin(), *worst));
    }

    void theSecondRunInheritsWhatItDoesNotSet_data() {
        QTest::addColumn<QByteArray>("options");
        QTest::addColumn<bool>("isSame");
        const auto row = [](const char* options, bool isSame) {
            QTest::newRow(options) << QByteArray(options) << isSame;
        };
        row("-m $GEMMA versus", true);
        row("-m $GEMMA --chunk 16 --threads 1 versus --chunk 1 --threads 3", true);
        row("-m $GEMMA --chunk 5 versus --cache off --chunk 11", true);
        row("-m $GEMMA --split cpu=4 versus --device cpu", true);
        row("-m $GEMMA --device cpu versus --split cpu=4", true);
        row("-m $LLAMA/../lfm3 versus --chunk 3", true);
        row("-m $LLAMA --lora $LLAMA/../adapters/llama versus --chunk 3", true);
        row("-m $LLAMA --lora $LLAMA/../adapters/llama versus --no-lora", false);
        row("-m $LLAMA --lora $LLAMA/../adapters/llama versus --lora ''", false);
        row("-m $LLAMA versus -m $LLAMA/../gguf/llama-q4_0.gguf", false);
    }

    void theSecondRunInheritsWhatItDoesNotSet() {
        QFETCH(QByteArray, options);
        QFETCH(bool, isSame);
        const Run diff = run("IFS=; cli diff --json --tokens $(seq -s, 10 59) " + options.toStdString());
        QVERIFY2(diff.exitCode == 0, diff.errors.c_str());
        QCOMPARE(diff.json()["kl"] == Json(std::vector(50, 0.0)), isSame);
        QCOMPARE(diff.json()["top1_agreement"] == 1 && diff.json()["first_disagreement"].is_null(), isSame);
    }

    void diffGivesEachSetUpsMemory() {
        const Json diff =
            run(R"(cli diff -m "$GEMMA" --tokens $(seq -s, 10 169) --chunk 1 --json versus --cache full)").json();
        QCOMPARE(diff["second"]["cache_bytes"], 160 * 4 * 2 * 32 * 2);  // tokens, layers, K and V, width, fp16
        QVERIFY(diff["first"]["cache_bytes"] < diff["second"]["cache_bytes"].get<int>() / 2);
        QVERIFY(diff["first"]["weight_bytes"] > 0 && diff["first"]["weight_bytes"] == diff["second"]["weight_bytes"]);
    }

    void scoreAndDiffRefuseBadInputByName_data() {
        QTest::addColumn<QByteArray>("command");
        QTest::addColumn<QByteArray>("message");
        const auto row = [](const char* command, const char* message) {
            QTest::newRow(command) << QByteArray(command) << QByteArray(message);
        };
        row("score -m $LLAMA", "Give --text FILE or --tokens");
        row("score -m $LLAMA --tokens 9", "only one token");
        row("score -m $LLAMA --text /dev/null", "/dev/null is empty");
        row("score -m $LLAMA --text /dev/zero", "larger than the 16");
        row("score -m $LLAMA --text <(printf 'a\\xFF')", "not valid UTF-8");
        row("score -m $LLAMA --tokens 9,320", "position 1 has id 320");
        row("score -m $LLAMA --tokens 9,9,9 --ctx 2", "3 tokens, but --ctx is 2");
        row("score -m $LLAMA --text <(seq 999)", "trained for at most 512");
        row("diff -m $LLAMA --text versus", "versus is missing");
        row("diff -m $LLAMA versus --tokens 9", "--tokens must come before versus");
        row("diff -m $LLAMA --tokens 9 versus --text a", "--text must come before versus");
        row("diff -m $LLAMA --tokens 9 versus versus", "not expected: versus");
        row("diff -m $LLAMA --tokens 9 versus --cache some", "Second run: --cache cannot be");
        row("diff -m $LLAMA --tokens 9 versus --no-lora", "but it has none");
        row("diff -m $LLAMA --tokens 9,9,9 versus --ctx 2", "Second run: The text has 3 tokens");
        row("diff -m $LLAMA --tokens 9 versus --lora $LLAMA/../adapters/llama-grown",
            "llama and llama with llama-grown have different vocabularies: the first has 320");
        row("diff -m $LLAMA --tokens 9 versus -m $GEMMA", "llama and gemma3 have different vocabularies: id ");
    }

    void scoreAndDiffRefuseBadInputByName() {
        QFETCH(QByteArray, command);
        QFETCH(QByteArray, message);
        const Run result = run("IFS=; cli " + command.toStdString());
        VERIFY_CONTAINS(result.errors, message.toStdString());
        QVERIFY(result.exitCode == 2 && result.output.empty());
    }

    // No guard of a step sees the second NaN, which spoils only the last token's logit.
    void aFaultInEitherRunLeavesNoFigures() {
        for (const auto& [tensor, operation] : {std::pair("model.layers.2.mlp.down_proj.weight", "feed_forward"),
                                                std::pair("model.embed_tokens.weight", "logits")}) {
            const ModelCopy copy("gemma3");
            copy.editTensor(tensor, [](std::span<char> bytes) { std::ranges::fill(bytes.last(2), '\xFF'); });
            const std::string start = fmt::format("IFS=; BAD='{}'; cli ", copy.path().string());
            const std::string input = " --tokens $(seq -s, 10 59) --chunk 16 --json ";
            const Run score = run(fmt::format("{}score -m $BAD{}", start, input));
            QVERIFY(score.exitCode == 3 && score.json()["perplexity"].is_null());
            QCOMPARE(score.json()["fault"]["operation"], operation);
            for (const bool isFirst : {true, false}) {
                const Run diff = run(fmt::format("{}diff -m {}{}versus -m {}", start, isFirst ? "$BAD" : "$GEMMA",
                                                 input, isFirst ? "$GEMMA" : "$BAD"));
                QVERIFY(diff.exitCode == 3 && diff.json()["mean_kl"].is_null() && diff.json()["kl"].empty());
                QCOMPARE(diff.json()[isFirst ? "first" : "second"]["fault"], score.json()["fault"]);
                QVERIFY(diff.json()[isFirst ? "second" : "first"]["fault"].is_null());
                VERIFY_CONTAINS(diff.errors, isFirst ? "First run: Fault non_finite" : "Second run: Fault non_finite");
            }
        }
    }

    void ctrlCStopsADiff() {
        const ModelCopy copy("gemma3");
        copy.patch("config.json", R"({"max_position_embeddings": 9000})");
        const Run result = run(fmt::format(R"(set -m
            "$CLI" diff -m '{}' --tokens {} versus --cache off --chunk 1 2>progress &
            until [ -s progress ] || ! kill -0 $!; do sleep 0.05; done; kill -INT $!; wait $!)",
                                           copy.path().string(), fmt::join(std::vector(9000, 9), ",")));
        QVERIFY(result.exitCode == 130 && result.output.empty());
    }

    void diffMeasuresAGpuAgainstTheCpu() {
        REQUIRE_EMULATOR();
        const std::string diff = R"(cli diff -m "$LLAMA" --tokens $(seq -s, 10 29) --device cpu --json versus )";
        const Json result = runEmulated(diff + "--device cuda").json();
        QCOMPARE(result["second"]["device"], "cuda:0");
        QVERIFY(result["mean_kl"] > 0 && result["mean_kl"] < 1e-3);
        const Run lost = runEmulated("KVSCOPE_EMU_FAIL_AT_LAUNCH=60 " + diff + "--device cuda --chunk 2");
        QCOMPARE(lost.exitCode, 3);
        QCOMPARE(lost.json()["second"]["fault"]["kind"], "device_lost");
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
