// `score` and `diff`, through the shipped kvscope-cli.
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

class ScoringTest : public QObject, Shell {
    Q_OBJECT

private Q_SLOTS:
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
        QVERIFY(plain["tokens"] == ids);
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
};

QTEST_GUILESS_MAIN(ScoringTest)
#include "scoring_test.moc"
