// Batches, schemas and regular expressions, through the shipped kvscope-cli.
#include "cli/shell.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <regex>

using namespace kvscope;
using namespace kvscope::test;

namespace {

std::vector<int> idsUpTo(int count) {
    std::vector<int> ids(count);
    for (int index = 0; index < count; ++index) {
        ids[index] = 5 + index * 37 % 300;
    }
    return ids;
}

int countOf(const std::string& text, const char* part) {
    return static_cast<int>(QString::fromStdString(text).count(part));
}

constexpr const char* flagSchema =
    R"({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": false})";

bool fitsFlagSchema(const Json& result) {
    const Json value = Json::parse(result.at("text").get<std::string>(), nullptr, false);
    return result.at("finish") == "eos" && value.size() == 1 && value.contains("ok") && value["ok"].is_boolean();
}

}  // namespace

class BatchTest : public QObject, Shell {
    Q_OBJECT

    static constexpr const char* generate = R"(cli generate -m "$LLAMA" --device cpu --seed 0 )";

    Run runBatch(const std::string& lines, const std::string& options) {
        folder.write("b.jsonl", lines);
        return run(generate + ("--batch b.jsonl " + options));
    }

    Json tokensAlone(const std::string& options) const {
        return run(generate + ("--json " + options)).json()["tokens"];
    }

private Q_SLOTS:
    void promptsOf3And300TokensAnswerAsTheyDoAloneAndInOrder() {
        const std::vector<std::pair<int, int>> lengths{{300, 30}, {3, 2}, {40, 9}, {3, 1}};
        const std::string command = R"(cli generate -m "$GEMMA" --temp 1 --ignore-eos --chunk 64 )";
        std::string lines;
        std::vector<Json> alone;
        for (const auto& [promptTokens, answerTokens] : lengths) {
            const Json ids = idsUpTo(promptTokens);
            lines += Json{{"tokens", ids}, {"max_tokens", answerTokens}, {"seed", alone.size()}}.dump() + '\n';
            const auto options =
                fmt::format("--json --tokens {} -n {} --seed {}", ids.dump(), answerTokens, alone.size());
            alone.push_back(run(command + options).json()["tokens"]);
            QCOMPARE(std::ssize(alone.back()), answerTokens);
        }
        folder.write("b.jsonl", lines);
        for (const char* options : {"", "--parallel 1", "--parallel 2", "--cache-tokens 352"}) {
            const Run result = run(command + "--batch b.jsonl " + options);
            QCOMPARE(result.exitCode, 0);
            const std::vector<Json> results = result.jsonLines();
            QCOMPARE(results.size(), alone.size());
            for (std::size_t index = 0; index < alone.size(); ++index) {
                QCOMPARE(results[index]["tokens"], alone[index]);
            }
        }
    }

    void theCommandLineGivesTheDefaults() {
        const std::string lines = R"({"prompt": "the keys", "seed": null}
{"messages": [{"role": "user", "content": "the keys"}], "max_tokens": 9.0, "seed": 8}
{"conversations": [{"from": "system", "value": "own"}, {"from": "human", "value": "the keys"}]})";
        const std::string options = "--temp 1 -n 6 --seed 7 ";
        const std::string alone = options + "--prompt 'the keys' ";
        auto results = runBatch(lines, options + "--system brief").jsonLines();
        QCOMPARE(results.at(0)["tokens"], tokensAlone(alone + "--system brief"));
        QCOMPARE(results.at(1)["tokens"], tokensAlone(alone + "--system brief -n 9 --seed 8"));
        QCOMPARE(results.at(2)["tokens"], tokensAlone(alone + "--system own"));
        results = runBatch(lines, options + "--raw").jsonLines();
        QCOMPARE(results.at(0)["tokens"], tokensAlone(alone + "--raw"));
        QCOMPARE(results.at(2)["tokens"], tokensAlone(alone + "--system own"));
    }

    void aBadLineGetsItsOwnResultAndSpoilsNoOther() {
        const std::vector<std::pair<std::string, std::string>> bad{
            {R"({"prompt": oops})", "not valid JSON: parse error at column 12"},
            {"[1, 2]", "one JSON object"},
            {"{\"prompt\": \"\xFF\"}", "not valid UTF-8"},
            {R"({"text": "a"})", "none of prompt, messages and tokens"},
            {R"({"prompt": "a", "tokens": [1]})", "both prompt and tokens"},
            {R"({"prompt": "a", "regex": "a", "json_schema": {}})", "both regex and json_schema"},
            {R"({"prompt": ""})", "prompt is empty"},
            {R"({"prompt": 5})", "prompt is 5, but must be a string"},
            {R"({"messages": []})", "no messages"},
            {R"({"messages": [{"content": "a"}]})", "message 1 has no role"},
            {R"({"tokens": [1, 2.5]})", "tokens is 2.5"},
            {R"({"tokens": [4294967297]})", "tokens is 4294967297"},
            {R"({"prompt": "a", "max_tokens": -1})", "max_tokens is -1"},
            {R"({"prompt": "a", "seed": 1e30})", "seed is 1e+30"},
            {Json{{"tokens", idsUpTo(600)}}.dump(), "the context holds 512"},
            {std::string(33 << 20, 'x'), "longer than"}};
        std::string lines = "\n";
        for (const auto& [line, named] : bad) {
            lines += line + "\n{\"tokens\": [0, 9]}\n";
        }
        const Run result = runBatch(lines, "-n 4");
        QCOMPARE(result.exitCode, 3);
        const std::vector<Json> results = result.jsonLines();
        QCOMPARE(results.size(), 2 * bad.size());
        const Json expected = tokensAlone("--tokens 0,9 -n 4");
        for (std::size_t index = 0; index < bad.size(); ++index) {
            QCOMPARE(results[2 * index]["finish"], "error");
            const auto message = results[2 * index]["error"].get<std::string>();
            VERIFY_CONTAINS(message, fmt::format("b.jsonl, line {}", 2 * index + 2));
            VERIFY_CONTAINS(message, bad[index].second);
            QCOMPARE(results[2 * index + 1]["tokens"], expected);
        }
        QCOMPARE(countOf(result.errors, "b.jsonl, line"), 10);
        VERIFY_CONTAINS(result.errors, "16 of 32 lines failed");
    }

    void anIdIsCopiedAndAnUnknownKeyIsNamedOnce() {
        const Run result = runBatch(R"({"id": "a", "tokens": [1], "temprature": 1}
{"tokens": [1], "temprature": 1}
{"tokens": 1, "id": 7})",
                                    "-n 1");
        const std::vector<Json> results = result.jsonLines();
        QCOMPARE(results.at(0).at("id"), "a");
        QVERIFY(!results.at(1).contains("id"));
        QCOMPARE(results.at(2).at("id"), 7);
        QCOMPARE(countOf(result.errors, "temprature"), 1);
    }

    void aBatchReadsTheSameHoweverItWasSaved() {
        // In UTF-16, the halves of two of these characters look like a line break.
        const Run clean = runBatch("{\"prompt\": \"é 😀 \u0100\u0A05\u0100\"}\n{\"tokens\": [0, 9]}\n", "-n 3");
        QCOMPARE(clean.exitCode, 0);
        QCOMPARE(clean.jsonLines().size(), 2U);
        for (const char* save :
             {"sed 's/$/\\r/'", "sed 's/^/\\n \\t\\n/'", "head -c -1", R"(sed 's/^/\xef\xbb\xbf/')",
              "sed 's/$/\\r/' | iconv -f UTF-8 -t UTF-16", R"({ printf '\xfe\xff'; iconv -f UTF-8 -t UTF-16BE; })"}) {
            const Run saved = run(fmt::format("cat b.jsonl | {} >s.jsonl && {} -n 3 --batch s.jsonl", save, generate));
            QCOMPARE(saved.output, clean.output);
        }
    }

    void halfOfAUtf16CharacterSpoilsOnlyItsLine() {
        const Run result = run(fmt::format(R"(line() {{ echo '{{"tokens": [1]}}' | iconv -f UTF-8 -t UTF-16LE; }}
            {{ printf '\xff\xfe'; line; printf '\x3d\xd8'; line; line; printf x; }} | {} -n 1 --batch -)",
                                           generate));
        QCOMPARE(result.exitCode, 3);
        std::string finishes;
        for (const Json& line : result.jsonLines()) {
            finishes += line["finish"].get<std::string>() + ' ';
        }
        QCOMPARE(finishes, "length error length error ");
        VERIFY_CONTAINS(result.errors, "line 2 holds half of a UTF-16 character");
    }

    void aBatchInUtf16WithoutAByteOrderMarkIsRefusedByName() {
        const Run result = run(fmt::format("echo '{{}}' | iconv -f UTF-8 -t UTF-16LE | {} --batch -", generate));
        QVERIFY(result.exitCode != 0);
        VERIFY_CONTAINS(result.errors, "standard input starts with a zero byte, as UTF-16 without a byte-order mark");
    }

    void aPipeIsAnsweredLineByLineAndReusesEarlierPrompts() {
        const Run result = run(fmt::format(R"(coproc {{ {} --batch - -n 2; }}
            for turn in 1 2; do echo '{}' >&${{COPROC[1]}}; read -r -t 60 line <&${{COPROC[0]}}; echo "$line"; done
            eval "exec ${{COPROC[1]}}>&-"; wait $!)",
                                           generate, Json{{"tokens", idsUpTo(40)}}.dump()));
        QCOMPARE(result.exitCode, 0);
        const std::vector<Json> results = result.jsonLines();
        QCOMPARE(results.at(0)["cached_tokens"], 0);
        QCOMPARE(results.at(1)["cached_tokens"], 32);
        QCOMPARE(results.at(1)["tokens"], results.at(0)["tokens"]);
    }

    void theTraceNamesEachTokensSequence() {
        const auto results =
            runBatch("{\"tokens\": [0, 9]}\nbad\n{\"tokens\": [7]}", "-n 3 --trace t.jsonl").jsonLines();
        std::vector<Json> traced(3, Json::array());
        for (const Json& line : jsonLinesOf("t.jsonl")) {
            traced.at(line.at("sequence").get<int>()).push_back(line["token"]);
        }
        QCOMPARE(traced[2].size(), 3U);
        for (std::size_t index = 0; index < traced.size(); ++index) {
            QCOMPARE(traced[index], results.at(index)["tokens"]);
        }
    }

    void theFirstFaultInABatchReplaysFromItsCapture() {
        const Run result = runBatch(R"({"tokens": [0, 9], "max_tokens": 20}
{"tokens": [5], "max_tokens": 3}
{"tokens": [0, 9, 999]}
{"tokens": [888]}
{"tokens": [6], "max_tokens": 3})",
                                    "--parallel 2 --ignore-eos --capture c.kvcap");
        QCOMPARE(result.exitCode, 3);
        const std::vector<Json> results = result.jsonLines();
        QCOMPARE(results.at(2)["fault"]["sequence"], 2);
        QCOMPARE(results.at(0)["tokens"], tokensAlone("--tokens 0,9 -n 20 --ignore-eos"));
        VERIFY_CONTAINS(result.errors, "b.jsonl, line 3: Fault token_out_of_range");
        const Json replay = run("cli replay c.kvcap --json").json();
        QCOMPARE(replay["same_fault"], true);
        QCOMPARE(replay["fault"]["index"], 999);
        QVERIFY(replay["steps"] >= 3 && replay["first_divergence"].is_null());
    }

    void withNoFaultTheCaptureIsTheLastLines() {
        runBatch("{\"tokens\": [0], \"max_tokens\": 9}\n{\"tokens\": [5], \"max_tokens\": 4}",
                 "--ignore-eos --capture c.kvcap");
        const Run replay = run("cli replay c.kvcap --json");
        QCOMPARE(replay.exitCode, 0);
        QCOMPARE(replay.json()["steps"], 4);
    }

    void ctrlCGivesAResultForEachLineThatWasStarted() {
        folder.write("b.jsonl",
                     "{\"tokens\": [1]}\n{\"tokens\": [2], \"max_tokens\": 1}\n{\"tokens\": [3]}\n{\"tokens\": [4]}");
        const Run result = run(R"(set -m; "$CLI" generate -m "$LLAMA" --batch b.jsonl --parallel 2 --trace i.jsonl \
                --ignore-eos --on-full shift -n 2000000000 &
            until grep -qs sequence.:2 i.jsonl || ! kill -0 $!; do sleep 0.05; done; kill -INT $!; wait $!)");
        QCOMPARE(result.exitCode, 130);
        std::string finishes;
        for (const Json& line : result.jsonLines()) {
            finishes += line["finish"].get<std::string>() + ' ';
            QVERIFY(!line["tokens"].empty());
        }
        QCOMPARE(finishes, "cancelled length cancelled ");
    }

    void ctrlCEndsTheWaitForInput() {
        const Run result = run(R"(set -m; mkfifo in; exec 3<>in; echo '{"tokens": [1]}' >&3
            "$CLI" generate -m "$LLAMA" --batch in -n 1 >out &
            until [ -s out ] || ! kill -0 $!; do sleep 0.05; done; kill -INT $!; wait $!)");
        QCOMPARE(result.exitCode, 130);
    }

    void aClosedPipeOrAFullDiskStopsAnEndlessBatch() {
        const std::string command = std::string(R"(yes '{"tokens": [1]}' | )") + generate + "--batch - -n 2 ";
        const Run closed = run(command + "| head -n 1");
        QCOMPARE(closed.exitCode, 2);
        QCOMPARE(closed.json()["tokens"].size(), 2U);
        VERIFY_CONTAINS(closed.errors, "standard output");
        const Run full = run(command + "--parallel 1 --trace /dev/full");
        QCOMPARE(full.exitCode, 2);
        QCOMPARE(countOf(full.errors, "/dev/full: No space left"), 1);
        QVERIFY(full.json()["finish"] == "error" && full.json()["tokens"].size() == 1);
    }

    void aSlowLineHoldsUpTheInputRatherThanFillTheMemory() {
        const std::string quick = Json{{"tokens", {2}}, {"max_tokens", 1}, {"id", std::string(100'000, 'x')}}.dump();
        std::string lines = "{\"tokens\": [1], \"max_tokens\": 60}\n";
        for (int line = 0; line < 20; ++line) {
            lines += quick + '\n';
        }
        QCOMPARE(runBatch(lines, "--parallel 2 --ignore-eos --trace t.jsonl").jsonLines().size(), 21U);
        const std::vector<Json> trace = jsonLinesOf("t.jsonl");
        QCOMPARE(trace.size(), 80U);
        QCOMPARE(trace[65]["sequence"], 0);  // six results of that size fill the allowance
        QCOMPARE(trace[66]["sequence"], 7);
    }

    void aSchemaFileHoldsHoweverItWasSaved() {
        folder.write("s.json", flagSchema);
        const std::string command = generate + std::string("--prompt a --temp 1 --seed 1 --json --json-schema ");
        const Run clean = run(command + "s.json --trace t.jsonl");
        QVERIFY2(fitsFlagSchema(clean.json()), clean.output.c_str());
        QCOMPARE(clean.json()["incomplete"], false);
        QCOMPARE(run(command + "<(sed 's/,/,\\r\\n/g' s.json | iconv -f UTF-8 -t UTF-16)").output, clean.output);
        const Json first = jsonLinesOf("t.jsonl").at(0);
        QVERIFY(first["blocked_prob"] > 0.5 && first["blocked_prob"] <= 1);
        VERIFY_CONTAINS(first["top"].dump(), R"("blocked":true)");

        const Run cut = run(command + "s.json -n 2");
        QCOMPARE(cut.exitCode, 0);
        QCOMPARE(cut.json()["incomplete"], true);
        VERIFY_CONTAINS(cut.errors, "incomplete");
    }

    void eachLineHasItsOwnConstraintOrTheCommandLines() {
        std::string lines;
        for (const Json& own :
             {Json{{"json_schema", Json::parse(flagSchema)}}, Json{{"json_schema", flagSchema}},
              Json{{"regex", "[xy]{5}"}}, Json{{"regex", nullptr}}, Json{{"json_schema", {{"$ref", "other.json"}}}}}) {
            lines += "{\"prompt\": \"a\", " + own.dump().substr(1) + '\n';
        }
        const Run result = runBatch(lines, "--temp 1 --regex '[0-9]{3}'");
        QCOMPARE(result.exitCode, 3);
        const std::vector<Json> results = result.jsonLines();
        QVERIFY2(fitsFlagSchema(results.at(0)) && fitsFlagSchema(results.at(1)), result.output.c_str());
        QVERIFY(std::regex_match(results.at(2)["text"].get<std::string>(), std::regex("[xy]{5}")));
        QVERIFY(std::regex_match(results.at(3)["text"].get<std::string>(), std::regex("[0-9]{3}")));
        VERIFY_CONTAINS(results.at(4)["error"].get<std::string>(), "b.jsonl, line 5: json_schema");
    }

    void aSchemasWarningIsPrintedOnce() {
        const Json schema{{"type", "string"}, {"format", "shoe-size"}};
        folder.write("s.json", schema.dump());
        const std::string own = Json{{"prompt", "a"}, {"json_schema", schema}}.dump() + '\n';
        QCOMPARE(countOf(runBatch(own + own, "-n 1").errors, "shoe-size"), 1);
        QCOMPARE(
            countOf(runBatch("{\"tokens\": [1]}\n{\"tokens\": [2]}", "-n 1 --json-schema s.json").errors, "shoe-size"),
            1);
        QCOMPARE(
            countOf(run(R"(printf 'a\nb\n' | cli chat -m "$LLAMA" -n 1 --json-schema s.json)").errors, "shoe-size"), 1);
    }

    void aBadConstraintOnTheCommandLineIsRefusedBeforeAnyAnswer() {
        folder.write("s.json", R"({"type": )");
        folder.write("b.jsonl", R"({"prompt": "a"})");
        for (const char* command : {"generate --prompt a", "generate --batch b.jsonl", "chat"}) {
            const Run result = run(fmt::format(R"(cli {} -m "$LLAMA" --json-schema s.json)", command));
            QCOMPARE(result.exitCode, 2);
            QCOMPARE(result.output, "");
            VERIFY_CONTAINS(result.errors, "s.json");
        }
    }

    void chatKeepsToARegularExpressionAndSaysWhyTheCacheMissed() {
        QCOMPARE(run(R"(printf 'a\nb\n' | cli chat -m "$LLAMA" --regex 'yes')").output, "yes\nyes\n");
        const Run result =
            run(R"(printf 'the keys %040d\n' 1 2 3 4 | cli chat -m "$LLAMA" --regex yes --ctx 160 --on-full shift)");
        VERIFY_CONTAINS(result.errors, "old turns were dropped to fit the context; ");
    }
};

QTEST_GUILESS_MAIN(BatchTest)
#include "batch_test.moc"
