// The shipped kvscope-cli, run as a user or a script runs it.
#include "cli/shell.h"
#include "files.h"
#include "platform/system.h"
#include "utf8.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

class CliTest : public QObject, Shell {
    Q_OBJECT

private Q_SLOTS:
    void helpAndVersionGoToStandardOutput() {
        QCOMPARE(run("cli --version").output, "kvscope-cli " KVSCOPE_VERSION "\n");
        const std::string help = run("cli --help").output;
        for (const std::string command : {"generate", "chat", "logits", "tokenize", "template", "bench", "pull",
                                          "doctor", "lab", "replay", "compare"}) {
            VERIFY_CONTAINS(help, command);
            VERIFY_CONTAINS(run("cli " + command + " --help").output, "--model");
        }
    }

    void generatePrintsOneLineOfJsonOrTheSameText() {
        const std::string command = R"(cli generate -m "$GEMMA" --tokens 0,9,10 -n 30 --temp 0)";
        const Run result = run(command + " --json");
        QCOMPARE(result.exitCode, 0);
        Json line = result.json();
        QCOMPARE(run(command).output, line["text"].get<std::string>() + "\n");
        QCOMPARE(line["tokens"].size(), 30U);
        QVERIFY(line["reply"] == line["text"]);
        line.erase("reply");
        line.erase("text");
        line.erase("tokens");
        QCOMPARE(line.dump(), R"({"cache_miss":null,"cached_tokens":0,"error":null,"fault":null,"finish":"length",)"
                              R"("incomplete":false,"logprobs":null,"prompt_tokens":3,"reasoning":null,)"
                              R"("recovered_fault":null,"tool_calls":[],"violation":null})");
    }

    void theTraceShowsTheWindowSliding() {
        const Run result = run(R"(cli generate -m "$GEMMA" --tokens 0,9,10 -n 40 --temp 0 --trace t.jsonl --json)");
        const std::vector<Json> trace = jsonLinesOf("t.jsonl");
        QCOMPARE(trace.size(), 40U);
        const Json& last = trace.back();
        QCOMPARE(last["step"], 39);
        QCOMPARE(last["position"], 41);
        QCOMPARE(last["token"], result.json()["tokens"].back());
        QCOMPARE(last["top"][0]["id"], last["token"]);
        QVERIFY(last["entropy"] > 0 && last["top"][0]["prob"] > last["top"][1]["prob"]);
        QCOMPARE(last["layers"][0].dump(), R"({"bytes":4096,"first":26,"kind":"sliding","last":41,"slots":32})");
        QCOMPARE(last["layers"][2].dump(), R"({"bytes":6144,"first":0,"kind":"full","last":41,"slots":48})");
    }

    void inspectPrintsAttentionAndTheLens() {
        const Json expected = readJsonFile(fixturePath("inspections.json"))["gemma3"][1]["layers"];
        const std::string command =
            R"x(cli inspect -m "$GEMMA" --tokens $(cat "$GEMMA/reference_tokens.txt") --position 37 )x";
        const Json line = run(command + "--layer 1 --head 1 --json").json();
        QCOMPARE(line["attention"].size(), 1U);
        QCOMPARE(line["attention"][0]["first"], 22);
        QVERIFY(worstRowError(line["attention"][0]["weights"].get<std::vector<float>>(),
                              expected[1]["attention"][1].get<std::vector<float>>(), 16) < 0.01);
        QCOMPARE(line["lens"][2]["top"][0]["id"], expected[2]["top_ids"][0]);
        QCOMPARE(line["lens"][2]["next"]["id"], line["tokens"][38]["id"]);
        QCOMPARE(run(command + "--layer 1 --json").json()["attention"].size(), 3U);  // two heads and their mean
        const std::string table = run(R"(cli inspect -m "$GEMMA" --prompt "the keys")").output;
        VERIFY_CONTAINS(table, "Logit lens");
        VERIFY_CONTAINS(table, "    3  mean");
    }

    void theTraceGivesEachKindOfLayerAndItsExperts() {
        const auto lastLayersOf = [this](const char* fixture) {
            const Run result =
                run(fmt::format(R"x(cli generate -m "{0}" --tokens $(cut -d, -f-20 "{0}/reference_tokens.txt"))x"
                                " --max-tokens 2 --ignore-eos --trace t.jsonl > /dev/null && tail -n1 t.jsonl",
                                toUtf8(modelPath(fixture))));
            return result.json()["layers"];
        };
        Json layers = lastLayersOf("qwen3_5_moe");
        QVERIFY(layers[0]["experts"]["ids"].size() == 2 && layers[0]["experts"]["weights"].size() == 2);
        layers[0].erase("experts");
        QCOMPARE(layers[0].dump(), R"({"bytes":5632,"checkpoints":[16],"first":0,"kind":"recurrent","last":20,)"
                                   R"("slots":0,"state_bytes":5632})");
        QCOMPARE(lastLayersOf("gemma4")[4].dump(),
                 R"({"bytes":0,"first":9,"kind":"shared","last":20,"slots":0,"source":2})");
        VERIFY_CONTAINS(lastLayersOf("nemotron_h").dump(),
                        R"({"bytes":0,"first":null,"kind":"none","last":null,"slots":0})");
    }

    void inspectGivesSinksAndExpertsAndNamesALayerWithoutAttention() {
        const auto inspect = [this](const char* fixture, const char* options) {
            return run(fmt::format(R"(cli inspect -m "{}" --tokens 0,9,10 {})", toUtf8(modelPath(fixture)), options));
        };
        const Json line = inspect("gpt_oss", "--layer 1 --head 0 --json").json();
        const Json& row = line["attention"][0];
        const double total = row["weights"][0].get<double>() + row["weights"][1].get<double>() +
                             row["weights"][2].get<double>() + row["sink"].get<double>();
        QVERIFY(row["sink"] > 0 && std::abs(total - 1) < 1e-5);
        QVERIFY(line["experts"][1]["layer"] == 1 && line["experts"][1]["ids"].size() == 2);
        const Run recurrent = inspect("qwen3_5_moe", "--layer 0");
        QCOMPARE(recurrent.exitCode, 0);
        VERIFY_CONTAINS(recurrent.output, "There is no attention in the recurrent layer 0.\n\nExperts\n");
    }

    void inspectRefusesWhatIsOutOfRange() {
        for (const auto& [options, message] :
             {std::pair("--layer 4", "has layers 0 to 3"), std::pair("--head -1", "has heads 0 to 1"),
              std::pair("--position 3", "has positions 0 to 2"), std::pair("--ctx 2", "Raise --ctx")}) {
            const Run result = run(fmt::format(R"(cli inspect -m "$GEMMA" --tokens 0,9,10 {})", options));
            QCOMPARE(result.exitCode, 2);
            VERIFY_CONTAINS(result.errors, message);
        }
        const Run faulty = run(R"(cli inspect -m "$LLAMA" --tokens 0,320,9 --json)");
        QCOMPARE(faulty.exitCode, 3);
        QCOMPARE(faulty.json()["fault"]["kind"], "token_out_of_range");
    }

    void anIdPastTheTableIsAFault() {
        const Run result = run(R"(cli generate -m "$LLAMA" --tokens 0,9,320 --json)");
        QCOMPARE(result.exitCode, 3);
        Json fault = result.json()["fault"];
        VERIFY_CONTAINS(fault["message"].get<std::string>(), "320 rows");
        for (const char* key : {"message", "remedy", "token_text", "kernel", "block", "thread", "hits"}) {
            QCOMPARE(fault.erase(key), 1U);
        }
        QCOMPARE(fault.dump(), R"({"device":"cpu","index":320,"kind":"token_out_of_range","layer":null,"limit":320,)"
                               R"("operation":"embedding","position":2,"sequence":0})");
    }

    void logitsWritesANumPyFileOrLeavesTheOldOne() {
        QCOMPARE(run(R"sh(cli logits -m "$GEMMA" --tokens "$(cat "$GEMMA/reference_tokens.txt")" --chunk 9 -o l.npy)sh")
                     .exitCode,
                 0);
        const auto written = folder.path() / "l.npy";
        const std::string bytes = readFile(written, 1 << 20);
        QCOMPARE(bytes.substr(0, 128), readFile(modelPath("gemma3") / "reference_logits.npy", 1 << 20).substr(0, 128));
        QVERIFY(worstRowError(readNpy(written), Reference("gemma3").logits) < 0.01);

        QCOMPARE(run(R"(cli logits -m "$GEMMA" --tokens 1,2,999 --chunk 1 -o l.npy)").exitCode, 3);
        QVERIFY(readFile(written, 1 << 20) == bytes);
    }

    void tokenizeAndTemplateNeedOnlyTheTokenizerFiles() {
        folder.write("m.json", R"([{"from": "human", "value": [{"type": "text", "text": "歪"}]}])");
        QCOMPARE(run(R"(mkdir "только 字" && cp "$LLAMA"/tokenizer*.json "только 字")").exitCode, 0);
        const std::string render = R"(cli template -m "только 字" --messages m.json)";
        const std::string rendered = "<|begin|><|start|>user\n歪<|end|><|start|>assistant\n";
        QCOMPARE(run(render).output, rendered);
        QCOMPARE(run(R"(printf '<|end|><|start|>' | cli tokenize -m "только 字")").output, "[2, 3]\n");
        QCOMPARE(run(render + R"( | cli tokenize -m "только 字" | cli tokenize -m "только 字" --decode)").output,
                 rendered);
    }

    void aModelIsFoundThroughLinksAndByAnyOfItsFiles() {
        const std::string generate = " --tokens 0,9 -n 3 --temp 0 --json";
        const std::string expected = run(R"(cli generate -m "$GEMMA")" + generate).output;
        QCOMPARE(run(R"(mkdir "моя モデル" && ln -s "$GEMMA"/* "моя モデル")").exitCode, 0);
        for (const std::string model : {"", "/config.json", "/model.safetensors"}) {
            QCOMPARE(run(fmt::format("cli generate -m 'моя モデル{}'{}", model, generate)).output, expected);
        }
        VERIFY_CONTAINS(expected, R"("finish":"length")");
    }

    void aMessagesFileReadsTheSameHoweverItWasSaved() {
        folder.write("clean.json", "[\n\n{\"role\": \"user\", \"content\": \"é 😀\"}\n]\n");
        for (const std::string save :
             {"cat", "sed 's/$/\\r/'", R"(cat <(printf '\xef\xbb\xbf') -)", "iconv -f UTF-8 -t UTF-16",
              R"({ printf '\xfe\xff'; iconv -f UTF-8 -t UTF-16BE; })"}) {
            QCOMPARE(run(save + R"( <clean.json >saved.json && cli template -m "$LLAMA" --messages saved.json)").output,
                     "<|begin|><|start|>user\né 😀<|end|><|start|>assistant\n");
        }
    }

    void aTemplateAndItsVariablesCanBeGiven() {
        folder.write("t.jinja", "{{ a }}|{{ b is false }}|{{ messages[0].content }}");
        folder.write("m.json", R"([{"role": "user", "content": "x"}])");
        QCOMPARE(run(R"(cli template -m "$LLAMA" --messages m.json --chat-template t.jinja --template-var 'a=[p,q]=r' )"
                     "--template-var b=false")
                     .output,
                 "[p,q]=r|True|x");
    }

    void chatReusesEarlierTurnsAndSurvivesARefusedOne() {
        const Run result =
            run(R"(printf 'the keys\n%0600d\nthe values\n/retry\n' 7 | cli chat -m "$LLAMA" -n 4 --temp 0)");
        VERIFY_CONTAINS(result.errors, "; 0 of ");
        VERIFY_CONTAINS(result.errors, "the context holds 512");
        const QString errors = QString::fromStdString(result.errors);
        QCOMPARE(errors.count("[4 tokens at"), 3);
        QCOMPARE(errors.count("; 0 of "), 1);
        QCOMPARE(findInvalidUtf8(result.output), std::nullopt);
    }

    void badInputIsNamedWithExitCodeTwo_data() {
        QTest::addColumn<QString>("arguments");
        QTest::addColumn<QString>("named");
        const auto row = [](const char* arguments, const char* named) {
            QTest::newRow(arguments) << arguments << named;
        };
        row("", "--prompt");
        row("--prompt ''", "--prompt is empty");
        row("--prompt $'a\\xff'", "--prompt is not valid UTF-8");
        row("--prompt a --tokens 1", "--tokens");
        row("--tokens 1,,2", "--tokens");
        row("--tokens 99999999999", "99999999999");
        row("--prompt a --temp -1", "--temp");
        row("--prompt a --temp nan", "--temp");
        row("--prompt a --temp 0,7", "0,7");
        row("--prompt a --top-p 1.5", "--top-p");
        row("--prompt a --top-k -3", "--top-k");
        row("--prompt a --min-p nan", "--min-p");
        row("--prompt a --repeat-penalty 0", "--repeat-penalty");
        row("--prompt a --seed -1", "--seed");
        row("--prompt a --stop ''", "--stop");
        row("--prompt a --cache some", "hybrid|full|off");
        row("--prompt a --device gpu", "cuda:N");
        row("--prompt a --ctx 513", "at most 512");
        row("--prompt a --ctx 4 --device cpu", "the context holds 4");
        row("--prompt a --frobnicate", "--frobnicate");
        row("--prompt a --device cpu --trace nowhere/t.jsonl", "nowhere/t.jsonl");
        row("--prompt a --chat-template /dev/null", "/dev/null is empty");
        row("--messages absent.json", "absent.json");
        row("--tokens 1 --raw", "--raw");
        row("--batch absent.jsonl", "absent.jsonl");
        row("--batch .", "Is a directory");
        row("--batch - --device cpu", "standard input holds no prompts");
        row("--batch - --prompt a", "--batch");
        row("--batch - --parallel 0", "--parallel");
        row("--prompt a --cache-tokens -1", "--cache-tokens");
        row("--prompt a --json-schema absent.json", "absent.json");
        row("--prompt a --json-schema /dev/null --regex a", "--regex");
        row("--prompt a --regex '(a' --device cpu", "--regex");
        row("--prompt a -m ./absent", "absent");
    }

    void badInputIsNamedWithExitCodeTwo() {
        QFETCH(QString, arguments);
        QFETCH(QString, named);
        const Run result = run(R"(cli generate -m "$LLAMA" )" + arguments.toStdString());
        VERIFY_CONTAINS(result.errors, named.toStdString());
        QCOMPARE(std::count(result.errors.begin(), result.errors.end(), '\n'), 1);
        QCOMPARE(result.output, "");
        QCOMPARE(result.exitCode, 2);
    }

    void ctrlCGivesTheOutputSoFar() {
        const Run result = run(fmt::format(R"(set -m; "$CLI" {} --json --trace c.jsonl &
            until [ -s c.jsonl ] || ! kill -0 $!; do sleep 0.05; done; kill -INT $!; wait $!)",
                                           endless));
        QCOMPARE(result.exitCode, 130);
        QCOMPARE(result.json()["finish"], "cancelled");
        QCOMPARE(result.json()["tokens"].size(), jsonLinesOf("c.jsonl").size());
    }

    void aClosedPipeStopsTheAnswer() {
        const Run result = run(fmt::format("cli {} | head -c 5", endless));
        QCOMPARE(result.exitCode, 2);
        VERIFY_CONTAINS(result.errors, "standard output");
    }

    void aFullDiskUnderTheTraceIsReportedWithTheOutputSoFar() {
        const Run result = run(fmt::format("cli {} --json --trace /dev/full", endless));
        QCOMPARE(result.exitCode, 2);
        VERIFY_CONTAINS(result.errors, "/dev/full: No space left");
        QCOMPARE(result.json()["finish"], "error");
        QCOMPARE(result.json()["tokens"].size(), 1U);
    }

    void aMachineWithNoGpuGetsNoWarningAndANamedDeviceIsNeverSwapped() {
        if (hasNvidiaCard()) {
            QSKIP("This machine has an NVIDIA GPU.");
        }
        const Run fallback = run(R"(cli generate -m "$LLAMA" --prompt the -n 1)");
        QCOMPARE(fallback.exitCode, 0);
        QVERIFY2(fallback.errors.find("Running on the CPU") == std::string::npos, fallback.errors.c_str());
        QCOMPARE(run(R"(cli generate -m "$LLAMA" --prompt the -n 1 --device cuda)").exitCode, 2);
    }

    void autoSaysThatAGpusDriverIsTooOld() {
        REQUIRE_EMULATOR();
        const Run fallback =
            runEmulated(R"(KVSCOPE_EMU_DRIVER_VERSION=11040 cli generate -m "$LLAMA" --prompt the -n 1)");
        QCOMPARE(fallback.exitCode, 0);
        VERIFY_CONTAINS(fallback.errors, "Running on the CPU. The NVIDIA driver that was found supports CUDA 11.4.");
    }

    void autoTakesAGpuThatWorks() {
        REQUIRE_EMULATOR();
        const Run result = runEmulated(R"(cli chat -m "$LLAMA" --prompt the -n 2)");
        QCOMPARE(result.exitCode, 0);
        VERIFY_CONTAINS(result.errors, "Emulated GPU");
    }

    void autoLeavesAGpuThatIsTooSmall() {
        REQUIRE_EMULATOR();
        const Run result = runEmulated("KVSCOPE_EMU_MEMORY_MB=40 cli bench --synthetic smollm2-135m -p 0 -n 0 --json");
        VERIFY_CONTAINS(result.errors, "does not fit on cuda:0");
        QCOMPARE(result.json()["device"], "cpu");
    }

    void aDecodedTokenIsOneGraphLaunchAndOneSynchronisation() {
        REQUIRE_EMULATOR();
        const auto countsFor = [this](int tokens) {
            return runEmulated(fmt::format(R"(KVSCOPE_EMU_STATS=s.json cli generate -m "$GEMMA" --tokens 0,9 -n {} )"
                                           "--ignore-eos --device cuda >/dev/null && cat s.json",
                                           tokens))
                .json();
        };
        const Json few = countsFor(5);
        const Json many = countsFor(45);
        for (const char* key : {"graph_launches", "synchronisations"}) {
            QCOMPARE(many.at(key).get<int>() - few.at(key).get<int>(), 40);
        }
    }
};

QTEST_GUILESS_MAIN(CliTest)
#include "cli_test.moc"
