// Reading and following a script's recording, and comparing its weights with a model's files.
#include "capture/script_run_reader.h"
#include "error.h"
#include "explain/weight_differences.h"
#include "explain/weight_digest.h"
#include "files.h"
#include "support/test_support.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <fstream>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

// JSON is written with single quotes here, since moc misreads some raw strings.
std::string linesOf(std::initializer_list<std::string_view> lines) {
    std::string text = fmt::format("{}\n", fmt::join(lines, "\n"));
    std::ranges::replace(text, '\'', '"');
    return text;
}

// A header, a model, and a call of two rows and two columns.
std::string opening() {
    return linesOf({"{'format': 'kvrec', 'version': 1}", "{'type': 'model', 'model': 0, 'dtype': 'bfloat16'}",
                    "{'type': 'call', 'call': 0, 'model': 0, 'ids': [[1, 2], [3, 4]], 'positions': [[0, 1], [0, 1]]}"});
}

ScriptRun runWith(std::initializer_list<std::string_view> lines) {
    return parseScriptRun(opening() + linesOf(lines), "run.kvrec");
}

// A second call with one token. `keys` take the place of those of the same names.
std::string callWith(std::string_view keys) {
    return fmt::format("{{'type': 'call', 'call': 1, 'model': 0, 'ids': [[5]], 'positions': [[2]], {}}}", keys);
}

// The first call's result, with one entry of logits.
std::string logitsWith(std::string_view keys) {
    return fmt::format("{{'type': 'result', 'call': 0, 'vocabulary': 9, 'logits': [{{'row': 0, 'column': 0, "
                       "'ids': [1, 2], 'logits': [2, 1], 'logsumexp': 3, 'entropy': 1, {}}}]}}",
                       keys);
}

std::string recordedBytes() {
    return readFile(fixturePath("recordings/version-1.kvrec"), 1 << 20);
}

// Changes with every record that is read.
std::string outlineOf(const ScriptRun& run) {
    std::string text = fmt::format("{} {} {} {} {}:", run.created, run.models.size(), fmt::join(run.tokens.pad, ","),
                                   run.errors.size(), run.hasEnded);
    for (const auto& call : run.calls) {
        text += fmt::format(" [{} {} {} {}]", fmt::join(call->rows.back().ids, ","),
                            call->result ? std::ssize(call->result->logits) : -1, call->processors.size(),
                            fmt::join(call->chosen, ","));
    }
    return text;
}

// "id@position" for each slot, in brackets if it is hidden.
std::string textOf(const std::vector<RowSlot>& slots) {
    std::string text;
    for (const RowSlot& slot : slots) {
        const std::string token = slot.call == noValue ? "?" : fmt::format("{}@{}", slot.id, slot.position);
        text += slot.isHidden ? "(" + token + ") " : token + ' ';
    }
    return text;
}

void append(const fs::path& file, std::string_view bytes) {
    std::ofstream(file, std::ios::binary | std::ios::app) << bytes;
}

// The models of weights.kvrec, in the order of make_recordings.py.
enum SampleModel {
    Llama,
    Gpt2Half,
    Gpt2Bfloat,
    Gpt2Widened,
    Qwen3Moe,
    GptOss,
    Edited,
    Adapted,
    Merged,
    Untrained,
    Grown
};

RecordedModel sample(SampleModel index) {
    static const ScriptRun run = readScriptRun(fixturePath("recordings/weights.kvrec"));
    return run.models.at(index);
}

WeightDifferences differencesOf(const RecordedModel& recorded, const std::string& name, const std::string& adapter = {},
                                const std::stop_token& stop = {}) {
    const auto place = [](const std::string& folder) { return toUtf8(fixturePath("models/" + folder)); };
    Model model = openModel(place(name), ModelParts::Weights, {.adapter = adapter.empty() ? "" : place(adapter)});
    return compareWeights(recorded, model, stop);
}

bool areAllLora(const std::vector<std::string>& names) {
    const auto isLora = [](const std::string& name) { return name.find(".lora_") != std::string::npos; };
    return !names.empty() && std::ranges::all_of(names, isLora);
}

RecordedWeight& weightOf(RecordedModel& model, std::string_view name) {
    const auto found = std::ranges::find(model.weights, name, &RecordedWeight::name);
    return model.weights.at(found - model.weights.begin());
}

using Names = std::vector<std::string>;

}  // namespace

class ScriptRunTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aRecordingOfVersion1Opens() {
        const ScriptRun run = readScriptRun(fixturePath("recordings/version-1.kvrec"));
        QVERIFY(run.hasEnded);
        QCOMPARE(run.models.size(), 1U);
        QCOMPARE(run.models[0].className, "LlamaForCausalLM");
        QCOMPARE(run.models[0].embeddingRows, 320);
        QVERIFY(run.models[0].weights.at(0).digest && !run.models[0].ropes.at(0).frequencies.empty());
        QCOMPARE(run.tokens.pad, std::vector<TokenId>{0});
        QCOMPARE(run.calls.size(), 3U);

        const RecordedCall& prefill = *run.calls[0];
        QVERIFY(prefill.via == RecordedCall::Via::Generate && prefill.maskLength == 3 && !prefill.origin);
        QCOMPARE(prefill.result->logits.at(0).ids.size(), 16U);
        QCOMPARE(prefill.chosen.at(0), run.calls[1]->rows[0].ids[0]);
        QCOMPARE(prefill.processors.at(0).allowed, (std::vector{319, 319}));
        QCOMPARE(run.calls[1]->result->cache->layers.at(0).length, 4);
        VERIFY_CONTAINS(textOf(slotsOf(run, 1, 1)), fmt::format(") 8@0 9@1 {}@2 ", prefill.chosen[1]));

        QVERIFY(!run.calls[2]->result);
        QCOMPARE(run.calls[2]->rows[0].ids, (std::vector<TokenId>{5, 999}));
        QVERIFY(run.errors.at(0).stage == RecordedError::Stage::Forward && run.errors[0].calls == 3);
        QCOMPARE(run.errors[0].exception, "IndexError");
    }

    void aRecordingThatWentThroughWindowsReadsTheSame() {
        const std::string plain = recordedBytes();
        std::string marked = "\xEF\xBB\xBF";
        std::string wide = "\xFF\xFE";
        for (const char byte : plain) {
            marked += byte == '\n' ? "\r\n\r\n" : std::string(1, byte);
            wide += {byte, '\0'};
        }
        for (const std::string& bytes : {marked, wide, plain.substr(0, plain.size() - 1)}) {
            QCOMPARE(outlineOf(parseScriptRun(bytes, "run")), outlineOf(parseScriptRun(plain, "run")));
        }
    }

    void everyPrefixIsARunOfItsWholeLines() {
        const std::string bytes = recordedBytes();
        const ScratchFolder folder;
        const fs::path file = folder.write("run.kvrec", "");
        OutputFile output(file);
        ScriptRunReader reader(file);
        QVERIFY(!reader.readMore());
        std::string expected = outlineOf({});
        for (std::size_t size = 1; size <= bytes.size(); ++size) {
            const bool endsRecord = size < bytes.size() && bytes[size] == '\n';
            if (endsRecord) {
                if (size > bytes.find('\n')) {
                    QCOMPARE(outlineOf(parseScriptRun(bytes.substr(0, size - 1), "torn")), expected);
                }
                expected = outlineOf(parseScriptRun(bytes.substr(0, size + 1), "whole"));
            }
            output.write(bytes.substr(size - 1, 1));
            QCOMPARE(reader.readMore(), endsRecord);
            QCOMPARE(outlineOf(reader.run()), expected);
        }
        QVERIFY(reader.run().hasEnded);
        QCOMPARE(reader.restarts(), 0);
    }

    void aCopyOfAGrowingRunStaysAsItWas() {
        const ScratchFolder folder;
        const fs::path file = folder.write("run.kvrec", opening());
        ScriptRunReader reader(file);
        QVERIFY(reader.readMore());
        const ScriptRun copy = reader.run();
        append(file, linesOf({logitsWith("'row': 1")}));
        QVERIFY(reader.readMore() && reader.run().calls[0]->result);
        QVERIFY(!copy.calls[0]->result);
        QVERIFY(copy.file == file);
    }

    void followingStartsOverWhenANewRunTakesTheFile() {
        const ScratchFolder folder;
        const fs::path file = folder.write("run.kvrec", opening());
        ScriptRunReader reader(file);
        QVERIFY(reader.readMore());
        folder.write("run.kvrec", recordedBytes());
        QVERIFY(reader.readMore());
        QCOMPARE(outlineOf(reader.run()), outlineOf(readScriptRun(file)));
        folder.write("run.kvrec", "");
        QVERIFY(reader.readMore() && reader.run().calls.empty());
        QCOMPARE(reader.restarts(), 2);

        append(file, opening() + "damage\n");
        VERIFY_CONTAINS(errorOf([&] { reader.readMore(); }), "line 4 is not valid JSON");
        append(file, linesOf({"{'type': 'end'}"}));
        VERIFY_CONTAINS(errorOf([&] { reader.readMore(); }), "line 4 is not valid JSON");
        QVERIFY(reader.run().calls.size() == 1 && !reader.run().hasEnded);
        folder.write("run.kvrec", recordedBytes());
        QVERIFY(reader.readMore() && reader.run().hasEnded);
    }

    void anotherKindOfFileIsNamed() {
        const std::vector<std::pair<std::string, const char*>> cases{
            {"", "is empty"},
            {opening().substr(0, 25), "ends within its first line"},
            {readFile(fixturePath("captures/version-1.kvcap"), 1 << 24), "is a capture"},
            {"# A chat.\nimport torch\n", "is a Python script"},
            {"\x80\x04\x95", "is a pickle"},
            {"PK\x03\x04", "is a pickle"},
            {"\x93NUMPY", "is a NumPy array"},
            {"\x1F\x8B\x08", "is compressed"},
            {linesOf({"{", "'format': 'kvrec'}"}), "is not a recording"},
            {linesOf({"{'name': 'kvrec'}"}), "is not a recording"},
            {"{" + std::string(1 << 17, ' '), "is not a recording"},
            {linesOf({"{'format': 'kvrec', 'version': 2}"}), "newer KVScope"},
            {"{\"format\": \"kvrec\", \"version\": 1}\r{\"type\": \"end\"}\r", "end in a carriage return alone"},
            {opening() + opening(), "line 4 begins a second recording"}};
        for (const auto& entry : cases) {
            VERIFY_CONTAINS(errorOf([&] { parseScriptRun(entry.first, "run.kvrec"); }), entry.second);
        }
        const ScratchFolder folder;
        VERIFY_CONTAINS(errorOf([&] { readScriptRun(folder.path() / "none"); }), "Cannot read");
        VERIFY_CONTAINS(errorOf([&] { ScriptRunReader(folder.path()).readMore(); }), "is a folder");
        const fs::path huge = folder.write("huge.kvrec", opening());
        fs::resize_file(huge, (512 << 20) + 1);
        VERIFY_CONTAINS(errorOf([&] { readScriptRun(huge); }), "is larger than");
        VERIFY_CONTAINS(errorOf([&] { ScriptRunReader(huge).readMore(); }), "is larger than");
    }

    void aDamagedRecordIsRefusedByItsLineAndKey() {
        const std::vector<std::pair<std::string, const char*>> cases{
            {"{'type': 'call', 'ca", " is not valid JSON"},
            {"[]", " must be a JSON object"},
            {"{'type': 'model', 'model': 2}", ": model is 2"},
            {"{'type': 'model', 'model': 1, 'dtype': 'int4'}", ": dtype is"},
            {"{'type': 'model', 'model': 1, 'weights': [{'name': 'a', 'digest': 'f'}]}", ": weights[0]: digest is"},
            {"{'type': 'model', 'model': 1, 'weights': [{'name': 'a', 'shape': [-1]}]}", ": weights[0]: shape is"},
            {callWith("'call': 0"), ": call is 0"},
            {callWith("'model': 1"), ": model is 1"},
            {callWith("'ids': [[5], [6]]"), ": positions is"},
            {callWith("'ids': [[5, 6]]"), ": ids is"},
            {callWith("'ids': [[0.5]]"), ": ids is"},
            {callWith("'ids': null, 'positions': [[0], [0, 1]]"), ": positions is"},
            {callWith("'slot': -1"), ": slot is"},
            {callWith("'slot': 1048576"), ": slot is"},
            {callWith("'origin': {'call': 1, 'rows': [0]}"), ": origin: call is"},
            {callWith("'origin': {'call': 0, 'rows': [2]}"), ": origin: rows is"},
            {callWith("'origin': {'call': 0, 'rows': [0, 1]}"), ": origin: rows is"},
            {callWith("'mask': {'length': 3, 'hidden': [[], []]}"), ": mask: hidden is"},
            {callWith("'mask': {'length': 3, 'hidden': [[[2, 3], [0, 1]]]}"), ": mask: hidden is"},
            {callWith("'mask': {'length': 3, 'hidden': [[[0, 4]]]}"), ": mask: hidden is"},
            {callWith("'slot': 1, 'assumed': [[1], [3]]"), ": assumed is"},
            {callWith("'slot': 1, 'assumed': [[1, 2]]"), ": assumed is"},
            {callWith("'cache': {'layers': [[1]]}"), ": cache: layers is"},
            {logitsWith("'row': 2"), ": logits[0]: row is"},
            {logitsWith("'column': 2"), ": logits[0]: column is"},
            {logitsWith("'ids': [1, 9]"), ": logits[0]: ids is"},
            {logitsWith("'ids': [1]"), ": logits[0]: logits is"},
            {logitsWith("'logits': [1, 2]"), ": logits[0]: logits is"},
            {logitsWith("'logits': [1e39, 2]"), ": logits[0]: logits is"},
            {logitsWith("'entropy': null"), ": logits[0]: entropy is"},
            {logitsWith("'entropy': 1}, {'row': 0, 'column': 0"), ": logits is"},
            {"{'type': 'result', 'call': 1}", ": call is 1"},
            {callWith("'ids': [[]], 'positions': [[]]"), ": positions is"},
            {"{'type': 'error', 'stage': 'forward', 'call': 1}", ": call is 1"}};
        for (const auto& entry : cases) {
            VERIFY_CONTAINS(errorOf([&] { runWith({entry.first}); }), std::string("run.kvrec, line 4") + entry.second);
        }
        VERIFY_CONTAINS(errorOf([] { runWith({logitsWith("'row': 0"), logitsWith("'row': 1")}); }), "line 5: call is");
    }

    void aScriptsOwnMistakesAreKept() {
        const ScriptRun run = runWith({callWith("'ids': [[-100, 1099511627776]], 'positions': [[-1, -1e30]]"),
                                       callWith("'call': 2, 'slot': 5000000000, 'cache_position': 5000000000"),
                                       "{'type': 'choice', 'call': 0, 'tokens': [1]}",
                                       "{'type': 'processor', 'call': 0, 'shape': [3, 9], 'allowed': [9, 9, 9]}"});
        QCOMPARE(run.calls[1]->rows[0].ids, (std::vector<TokenId>{-100, INT_MAX}));
        QCOMPARE(run.calls[1]->rows[0].positions, (std::vector{-1, INT_MIN}));
        QVERIFY(run.calls[2]->cachePosition == INT_MAX && run.calls[2]->firstSlot == (1 << 20) - 1);
        QVERIFY(run.calls[0]->chosen.empty());
        QVERIFY(run.calls[0]->processors.at(0).shape.at(0) == 3 && run.calls[0]->processors[0].allowed.empty());
    }

    void recordsOfInterleavedCallsFindTheirOwn() {
        const ScriptRun run = runWith(
            {callWith("'later_key': 1"), "{'type': 'later_type'}", logitsWith("'row': 1}, {'row': 0, 'column': 1"),
             "{'type': 'error', 'stage': 'forward'}", "{'type': 'choice', 'call': 0, 'tokens': [7, 8]}",
             "{'type': 'error', 'stage': 'generate', 'call': 0}"});
        QCOMPARE(outlineOf(run), " 1  2 false: [3,4 2 0 7,8] [5 -1 0 ]");
        QVERIFY(run.calls[0]->result->logits[0].ids.empty() && run.calls[0]->result->logits[1].row == 1);
        QVERIFY(run.errors[0].calls == 2 && run.errors[1].calls == 1);
        QVERIFY(run.calls[1]->precision == Precision::Bf16);
    }

    void textIsBoundedAndCannotSteerATerminal() {
        const ScriptRun run =
            runWith({fmt::format("{{'type': 'error', 'stage': 'script', 'message': '{}', 'line': '{}'}}",
                                 std::string(9999, 'a'), "é\\n\\u001b[2J\\u009b\\u202e\\u0000")});
        QCOMPARE(run.errors[0].line, "é \uFFFD[2J\uFFFD\uFFFD\uFFFD");
        QCOMPARE(run.errors[0].message, std::string(4096, 'a') + "…");
    }

    void slotsFollowTheCacheBackThroughReorderingAndCropping() {
        const ScriptRun run = runWith(
            {callWith(
                 "'slot': 2, 'origin': {'call': 0, 'rows': [1]}, 'mask': {'length': 9, 'hidden': [[[0, 1], [3, 9]]]}"),
             callWith("'call': 2, 'ids': [[6]], 'slot': 1, 'origin': {'call': 1, 'rows': [0]}"),
             callWith("'call': 3, 'ids': [[7]], 'slot': 3, 'origin': {'call': 2, 'rows': [0]}"),
             callWith("'call': 4, 'slot': 2")});
        QCOMPARE(textOf(slotsOf(run, 0, 0)), "1@0 2@1 ");
        QCOMPARE(textOf(slotsOf(run, 1, 0)), "(3@0) 4@1 5@2 ");
        QCOMPARE(textOf(slotsOf(run, 2, 0)), "3@0 6@2 ");
        QCOMPARE(textOf(slotsOf(run, 3, 0)), "3@0 6@2 ? 7@2 ");
        QCOMPARE(textOf(slotsOf(run, 4, 0)), "? ? 5@2 ");
    }

    void aDigestRoundsToTheNearestAndTiesToEven() {
        using enum WeightType;
        const std::vector<std::tuple<float, WeightType, int>> cases{
            {0x1.01p0F, BF16, 0x3F80},  {0x1.03p0F, BF16, 0x3F82}, {0x1.0101p0F, BF16, 0x3F81}, {-1, BF16, -0x4080},
            {0x1.002p0F, F16, 0x3C00},  {0x1.006p0F, F16, 0x3C02}, {0x1p-25F, F16, 0},          {0x1.8p-24F, F16, 2},
            {0x1.FFCp-15F, F16, 0x400}, {65519, F16, 0x7BFF},      {65520, F16, 0x7C00},        {-1e30F, F16, -0x400},
            {-0.0F, F32, INT_MIN}};
        for (const auto& [value, type, bits] : cases) {
            const std::array parts{DigestPart{{F32, std::as_bytes(std::span(&value, 1))}, 1, 1}};
            QCOMPARE(static_cast<std::int64_t>(digestOfParts(parts, F32, type, {})[0]), bits);
        }
    }

    void aDigestNumbersRowsThatAreLongerThanABlock() {
        constexpr std::uint64_t columns = 5000;
        const std::vector<std::int16_t> ones(2 * columns, 1);
        std::array parts{DigestPart{{WeightType::BF16, std::as_bytes(std::span(ones))}, 2, columns}};
        QCOMPARE(digestOfParts(parts, WeightType::F32, WeightType::BF16, {}), (WeightDigest{2 * columns, 3 * columns}));
        parts[0].rowStep = 0;
        parts[0].columnStep = 1;
        QCOMPARE(digestOfParts(parts, WeightType::F32, WeightType::BF16, {})[1], columns * (columns + 1));
    }

    void unchangedWeightsAreEqualInAnyPrecisionAndArrangement() {
        const std::vector<std::tuple<SampleModel, std::string, std::string>> cases{
            {Llama, "llama", ""},     {Gpt2Half, "gpt2", ""},
            {Gpt2Bfloat, "gpt2", ""}, {Gpt2Widened, "gpt2", ""},
            {GptOss, "gpt_oss", ""},  {Qwen3Moe, "qwen3_moe", ""},
            {Untrained, "llama", ""}, {Adapted, "llama", "adapters/llama"}};
        for (const auto& [index, name, adapter] : cases) {
            const WeightDifferences differences = differencesOf(sample(index), name, adapter);
            QCOMPARE(differences.changed, Names());
            QCOMPARE(differences.uncompared, Names());
            QCOMPARE(differences.compared, std::ssize(sample(index).weights));
        }
    }

    void oneChangedElementAndTwoSwappedRowsAreFound() {
        QCOMPARE(differencesOf(sample(Edited), "llama").changed,
                 (Names{"model.layers.0.self_attn.q_proj.weight", "model.layers.1.mlp.up_proj.weight"}));

        // A stack whose elements have the right sum may only be arranged in a way that we do not know.
        const std::string stack = "model.layers.1.mlp.experts.gate_up_proj";
        RecordedModel experts = sample(GptOss);
        ++weightOf(experts, stack).digest->at(1);
        QCOMPARE(differencesOf(experts, "gpt_oss").uncompared, Names{stack});
        ++weightOf(experts, stack).digest->at(0);
        QCOMPARE(differencesOf(experts, "gpt_oss").changed, Names{stack});
    }

    void anAdapterOnOneSideIsAChangeUnlessItMayBeMerged() {
        QVERIFY(areAllLora(differencesOf(sample(Adapted), "llama").changed));
        QVERIFY(areAllLora(differencesOf(sample(Llama), "llama", "adapters/llama").changed));
        const WeightDifferences merged = differencesOf(sample(Merged), "llama", "adapters/llama");
        QVERIFY(merged.changed.empty() && !merged.uncompared.empty());
        QVERIFY(!differencesOf(sample(Merged), "llama").changed.empty());
    }

    void quantisedWeightsAccuseNoScript() {
        const WeightDifferences converted = differencesOf(sample(Llama), "gguf/llama.gguf");
        QVERIFY(converted.changed.empty() && !converted.uncompared.empty());
        RecordedModel packed = sample(Edited);
        packed.quantisation = "bitsandbytes";
        weightOf(packed, "model.layers.0.mlp.up_proj.weight") = {"model.layers.0.mlp.up_proj.weight", "uint8", {9, 1}};
        const WeightDifferences differences = differencesOf(packed, "llama");
        QCOMPARE(differences.changed, Names());
        QCOMPARE(differences.uncompared.size(), 3U);
    }

    void anotherModelIsChangedAndAnotherVocabularyIsResized() {
        QVERIFY(differencesOf(sample(Llama), "gpt2").changed.size() > 20);
        RecordedModel shorter = sample(Llama);
        std::erase_if(shorter.weights, [](const auto& weight) { return weight.name.starts_with("model.layers.1."); });
        shorter.weights.push_back({"model.vision_tower.patch.weight", "float32", {2}, WeightDigest{}});
        weightOf(shorter, "model.norm.weight").shape = {7};
        const WeightDifferences differences = differencesOf(shorter, "llama");
        QCOMPARE(differences.changed.size(), 10U);
        QCOMPARE(differences.changed[0], "model.norm.weight");
        QCOMPARE(differences.uncompared, Names());

        const WeightDifferences grown = differencesOf(sample(Grown), "llama");
        QCOMPARE(grown.changed, Names());
        QCOMPARE(grown.resized.at(0), "model.embed_tokens.weight");
    }

    void comparingWeightsCanBeStopped() {
        const std::stop_source source;
        source.request_stop();
        QVERIFY_THROWS_EXCEPTION(Cancelled, differencesOf(sample(Llama), "llama", "", source.get_token()));
    }
};

QTEST_GUILESS_MAIN(ScriptRunTest)
#include "script_run_test.moc"
