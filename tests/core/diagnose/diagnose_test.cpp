// The fault lab, replay, the doctor and compare.
#include "capture/capture_file.h"
#include "diagnose/compared_text.h"
#include "diagnose/diagnostics.h"
#include "diagnose/distribution_distance.h"
#include "diagnose/npy.h"
#include "support/model_support.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Messages = std::vector<Message>;

// Through a file, on an engine of its own.
ReplayResult replayOn(const std::filesystem::path& model, const Capture& capture) {
    const ScratchFolder folder;
    writeCapture(capture, folder.path() / "a.kvcap");
    const Capture read = readCapture(folder.path() / "a.kvcap");
    return replay(*loadForCapture(model, read), read);
}

// "failed: the message"
std::string finding(const ModelCopy& model, std::string_view check, std::optional<std::vector<TokenId>> tokens = {}) {
    const EngineOptions options{.device = testDevice(), .threads = 1, .contextTokens = 40};
    for (const DoctorCheck& found : examineModel({toUtf8(model.path()), options, std::move(tokens)}).checks) {
        if (found.name == check) {
            return fmt::format("{}: {}", nameOf(found.status), found.message);
        }
    }
    return "no such check";
}

Comparison compareOn(Engine& engine, std::span<const float> theirs, CompareLogits request) {
    const ScratchFolder folder;
    request.logitsFile = folder.path() / "theirs.npy";
    NpyWriter file(request.logitsFile, request.tokens.size(), fixtureVocabulary);
    file.append(theirs);
    file.finish();
    return compareLogits(engine, request);
}

Comparison compareWith(std::span<const float> theirs, std::span<const TokenId> tokens) {
    return compareOn(*loadEngine(modelPath("gemma3")), theirs, {{tokens.begin(), tokens.end()}});
}

// What another engine may do to a row of logits before it is saved.
using RowChange = std::function<void(std::span<float>)>;

RowChange rounded(int digits) {
    return [digits](std::span<float> row) {
        for (float& value : row) {
            int exponent = 0;
            const float fraction = std::frexp(value, &exponent);
            value = std::ldexp(std::round(std::ldexp(fraction, digits)), exponent - digits);
        }
    };
}

RowChange shifted(float offset) {
    return [offset](std::span<float> row) { std::ranges::for_each(row, [offset](float& value) { value += offset; }); };
}

// As much as layers in bf16 add to the logits of a real model.
void addNoise(std::span<float> row) {
    for (float& value : row) {
        value += 0.1F * std::sin(1000 * value);
    }
}

void takeLogSoftmax(std::span<float> row) {
    double total = 0;
    for (const float value : row) {
        total += std::exp(double{value});
    }
    shifted(static_cast<float>(-std::log(total)))(row);
}

void takeSoftmax(std::span<float> row) {
    takeLogSoftmax(row);
    std::ranges::for_each(row, [](float& value) { value = std::exp(value); });
}

std::vector<float> changed(std::vector<float> logits, const std::vector<RowChange>& changes, std::size_t firstRow = 0) {
    for (std::size_t offset = firstRow * fixtureVocabulary; offset < logits.size(); offset += fixtureVocabulary) {
        for (const RowChange& change : changes) {
            change(std::span(logits).subspan(offset, fixtureVocabulary));
        }
    }
    return logits;
}

template <typename Value>
std::vector<Value> afterCopies(std::size_t count, Value filler, std::vector<Value> values) {
    values.insert(values.begin(), count, filler);
    return values;
}

}  // namespace

#define REQUIRE_CPU()                                                                                                  \
    if (testDevice() != "cpu")                                                                                         \
    QSKIP("This does not depend on the device, and runs on the CPU")

class DiagnoseTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void eachMistakeIsCaughtByItsGuardAndReplays_data() {
        QTest::addColumn<QString>("scenario");
        QTest::addColumn<QString>("expected");  // kind, operation, sequence, layer, position, index, limit
        QTest::addColumn<QString>("kernel");
        const auto row = [](const char* scenario, const char* expected, const char* kernel) {
            QTest::newRow(scenario) << scenario << expected << kernel;
        };
        row("cache-overflow", "cache_overflow cache_write 0 0 5 5 5", "rotateAndStoreHeads");
        row("bad-token", "token_out_of_range embedding 0 -1 5 320 320", "embedTokens");
        row("mask-mismatch", "mask_mismatch sample 0 -1 5 1 320", "summariseLogits");
        row("stale-page", "stale_page attention 3 0 33 -1 -1", "attendSplit");
        row("empty-cache", "cache_not_filled attention 0 0 5 0 -1", "attendSplit");
        row("wrong-position", "position_mismatch attention 1 0 9 9 5", "attendSplit");
        row("nan", "non_finite cache_write 0 2 5 64 -1", "rotateAndStoreHeads");
    }

    void eachMistakeIsCaughtByItsGuardAndReplays() {
        QFETCH(QString, scenario);
        QFETCH(QString, expected);
        QFETCH(QString, kernel);
        const LabResult result = runLab(*loadEngine(modelPath("gemma3")), scenario.toStdString());
        QVERIFY2(result.caught && result.recovered, result.summary.c_str());
        const Fault& fault = *result.capture->fault;
        QCOMPARE(fmt::format("{} {} {} {} {} {} {}", nameOf(fault.kind), *fault.operation, fault.sequence,
                             fault.layer.value_or(-1), *fault.position,
                             fault.kind == FaultKind::StalePage ? -1 : *fault.index, fault.limit.value_or(-1)),
                 expected.toStdString());
        QVERIFY(fault.tokenText);
        QCOMPARE(fault.kernel.value_or(""), testDevice() == "cpu" ? "" : kernel.toStdString());
        QVERIFY(testDevice() == "cpu" || (fault.block >= 0 && fault.thread >= 0 && fault.hits > 0));

        const ReplayResult again = replayOn(modelPath("gemma3"), *result.capture);
        QVERIFY2(again.sameFault && !again.firstDivergence, again.summary.c_str());
    }

    void theLabRunsOnEveryModelAndCacheMode() {
        REQUIRE_CPU();
        for (const char* fixture : {"llama", "llama3", "llama-linear", "gemma3-multimodal", "gemma3-large-activations",
                                    "qwen3_5_moe", "gemma4", "gpt_oss", "lfm3", "nemotron_h", "inkling2_loop"}) {
            for (const CacheMode mode : {CacheMode::Hybrid, CacheMode::Off}) {
                const auto engine = loadEngine(modelPath(fixture), {.chunkTokens = 1, .cache = mode});
                for (const LabScenario& scenario : labScenarios()) {
                    if (!canRunOn(scenario, engine->summary())) {
                        VERIFY_CONTAINS(errorOf([&] { runLab(*engine, scenario.name); }), "needs a model with");
                        continue;
                    }
                    const LabResult result = runLab(*engine, scenario.name);
                    QVERIFY2(result.caught && result.recovered, fmt::format("{} {}", fixture, scenario.name).c_str());
                }
            }
        }
    }

    void aStaleStateAndABadExpertAreCaughtAndReplay() {
        const auto engine = loadEngine(modelPath("nemotron_h_moe"));  // Mamba-2, experts, attention, experts
        const int experts = engine->model().spec.layers[1].experts()->routing.experts;
        for (const auto& [scenario, operation, message] :
             {std::tuple("stale-state", "recurrence",
                         std::string("In layer 0 at position 5, the sequence's recurrent")),
              {"empty-cache", "recurrence", "In layer 0 at position 5, the recurrent state after position 4 is needed"},
              {"bad-expert", "experts",
               fmt::format("In layer 1 at position 5, the token is routed to expert {},", experts)}}) {
            const LabResult result = runLab(*engine, scenario);
            QVERIFY2(result.caught && result.recovered, result.summary.c_str());
            QCOMPARE(*result.capture->fault->operation, operation);
            VERIFY_CONTAINS(result.capture->fault->message, message);
            const ReplayResult again = replayOn(modelPath("nemotron_h_moe"), *result.capture);
            QVERIFY2(again.sameFault && !again.firstDivergence, again.summary.c_str());
        }
        VERIFY_CONTAINS(errorOf([&] { replayOn(modelPath("llama"), *runLab(*engine, "bad-expert").capture); }),
                        "bad-expert needs a model with experts, and llama has none");
    }

    void theLabRunsOnAModelWithoutAttention() {
        Model model = openModel(toUtf8(modelPath("nemotron_h")), ModelParts::Tokenizer);
        model.spec.layers[3].mixer = NoBlock{};
        Engine engine(std::move(model), {.device = testDevice(), .threads = 1});
        QCOMPARE(engine.decoder().cache().groups().size(), 1U);
        for (const char* scenario : {"cache-overflow", "empty-cache", "stale-state"}) {
            const LabResult result = runLab(engine, scenario);
            QVERIFY2(result.caught && result.recovered, scenario);
        }
        VERIFY_CONTAINS(errorOf([&] { runLab(engine, "stale-page"); }), "needs a model with attention layers");
        const std::vector<TokenId> prompt(20, 9);
        engine.generate(prompt, greedy(2));
        QCOMPARE(engine.generate(prompt, greedy(2)).cachedTokens, 16);
    }

    void recurrentSharingAndExpertModelsPassTheDoctorAndReplay() {
        REQUIRE_CPU();
        for (const char* fixture : {"qwen3_5_moe", "gemma4", "gpt_oss", "lfm3", "inkling2_loop"}) {
            const ModelCopy model(fixture);
            VERIFY_CONTAINS(finding(model, "tensors"), "ok: ");
            VERIFY_CONTAINS(finding(model, "cache"), "cached and recomputed logits are identical");

            const auto engine = loadEngine(model.path(), {.chunkTokens = 10});
            const std::vector<TokenId> prompt = Reference(fixture).firstTokens(40);
            engine->generate(prompt, greedy(1));
            const ReplayResult result = replayOn(model.path(), *engine->generate(prompt, greedy(12)).capture);
            QVERIFY2(result.exact && result.steps == 12 && !result.firstDivergence && !result.fault, fixture);
        }
    }

    void theLabLeavesTheChatsCacheAlone() {
        const auto engine = loadEngine(modelPath("llama"));
        const Messages chat{{"user", "the keys"}};
        const Answer before = engine->generate(chat, greedy(2));
        QVERIFY(runLab(*engine, "nan").recovered);
        QCOMPARE(engine->generate(chat, greedy(2)).cachedTokens, before.promptTokens - 1);
    }

    void anAnswerReplaysWhateverItReusedOrDropped() {
        REQUIRE_CPU();
        for (const CacheMode mode : {CacheMode::Hybrid, CacheMode::Off}) {
            const auto engine = loadEngine(
                modelPath("gemma3"),
                {.contextTokens = 64, .chunkTokens = 10, .cache = mode, .onFull = OnFull::Shift, .interactive = true});
            for (const int tokens : {20, 20, 70}) {
                const AnswerOptions options{
                    .sampling = {.repeatPenalty = 1.3F}, .maxTokens = tokens, .ignoreEos = true};
                const Answer answer = engine->generate(Messages{{"user", "the keys"}}, options);
                const ReplayResult result = replayOn(modelPath("gemma3"), *answer.capture);
                QVERIFY2(result.exact && result.steps > 0 && !result.firstDivergence && !result.fault,
                         result.summary.c_str());
            }
        }
    }

    void replayNamesTheFirstStepThatDiffers() {
        const Answer answer =
            loadEngine(modelPath("gemma3"))->generate(Reference("gemma3").firstTokens(10), greedy(10));
        const ModelCopy wrongWindow("gemma3");
        wrongWindow.patch("config.json", R"({"sliding_window": 13})");
        const ReplayResult result = replayOn(wrongWindow.path(), *answer.capture);
        QCOMPARE(result.exact, testDevice() == "cpu");
        QCOMPARE(std::pair(result.firstDivergence->step, result.firstDivergence->position), std::pair(4, 13));
    }

    void onTheSameBuildOneBitOfOneWeightIsNoticed() {
        REQUIRE_CPU();
        const Answer answer = loadEngine(modelPath("gemma3"))->generate(Reference("gemma3").firstTokens(10), greedy(3));
        const ModelCopy nudged("gemma3");
        nudged.editTensor("model.layers.1.mlp.up_proj.weight", [](std::span<char> bytes) { bytes[0] ^= 1; });
        const ReplayResult exact = replayOn(nudged.path(), *answer.capture);
        QVERIFY(exact.firstDivergence && !exact.sameModel);
        Capture otherBuild = *answer.capture;
        otherBuild.environment.build = "another";
        QVERIFY(!replayOn(nudged.path(), otherBuild).firstDivergence);
    }

    void aCaptureOfFormatVersion1StillReplays() {
        const ReplayResult result = replayOn(modelPath("gemma3"), readCapture(fixturePath("captures/version-1.kvcap")));
        QVERIFY2(result.sameFault && result.sameModel && !result.firstDivergence, result.summary.c_str());
    }

    void theDoctorComparesCachedLogitsPastTheWindow() {
        VERIFY_CONTAINS(finding(ModelCopy("gemma3"), "cache"), "ok: At position 39, past the window,");
    }

    void theDoctorNamesEveryBadTensor() {
        REQUIRE_CPU();
        const ModelCopy model("gemma3");
        model.editTensor("model.layers.3.mlp.up_proj.weight",
                         [](std::span<char> bytes) { bytes[14] = bytes[15] = '\xFF'; });
        model.editHeader([](Json& header) {
            header.erase("model.layers.0.input_layernorm.weight");
            header["model.layers.1.self_attn.o_proj.weight"]["shape"] = {64, 48};
        });
        const std::string found = finding(model, "tensors");
        for (const char* part :
             {"failed: ", "no tensor layers.0.input_layernorm.weight", "o_proj.weight has the shape [64, 48]",
              "layers.3.mlp.up_proj.weight is not finite: element 7"}) {
            VERIFY_CONTAINS(found, part);
        }
        VERIFY_CONTAINS(finding(model, "cache"), "skipped");
    }

    void theDoctorChecksTheTokenizerAndTemplate() {
        REQUIRE_CPU();
        const ModelCopy model("llama");
        VERIFY_CONTAINS(finding(model, "tokenizer"), "ok: ");
        VERIFY_CONTAINS(finding(model, "eos"), "ok: ");
        VERIFY_CONTAINS(finding(model, "bos"), "warning: ");
        model.patch("tokenizer_config.json", R"({"eos_token": "<|stop|>", "add_bos_token": false})");
        VERIFY_CONTAINS(finding(model, "eos"),
                        R"(ok: Answers end at 1 "<|stop|>", 2 "<|end|>". The template ends a turn with 2)");
        VERIFY_CONTAINS(finding(model, "bos"), "ok: ");
        model.write("chat_template.jinja", "{{ bos_token }}{{ bos_token }}{{ messages[0].content }}");
        VERIFY_CONTAINS(finding(model, "bos"), "failed: The template starts with 0");
        model.patch("tokenizer.json", R"({"model": {"vocab": {"zz": 325}}})");
        VERIFY_CONTAINS(finding(model, "tokenizer"),
                        R"(failed: The embedding table has 320 rows, and these tokens lie past it: 325 "zz")");
    }

    void theDoctorChecksAUsersOwnIds() {
        REQUIRE_CPU();
        const ModelCopy model("llama");
        VERIFY_CONTAINS(finding(model, "tokens", {{0, 319}}), "ok: ");
        VERIFY_CONTAINS(finding(model, "tokens", {{0, -100, 320}}), "-100 at position 1, 320 at position 2");
        VERIFY_CONTAINS(finding(model, "tokens", std::vector<TokenId>(41, 9)), "41 ids, and the context holds 40");
        VERIFY_CONTAINS(finding(model, "tokens", {{0, 0, 9}}), "double BOS");
    }

    void theDoctorTellsPaddingFromADoubleBos() {
        REQUIRE_CPU();
        const ModelCopy model("llama");  // 0 is its BOS, 1 an EOS, and 3 another special token
        model.patch("config.json", R"({"pad_token_id": 7})");
        for (const auto& [tokens, expected] : std::vector<std::pair<std::vector<TokenId>, const char*>>{
                 {{1, 1, 0, 9}, "warning: They start with 2 tokens of left padding, 1 "},
                 {{7, 0, 9}, "warning: They start with one token of left padding, 7 "},
                 {{3, 3, 3, 9}, "warning: They start with 3 tokens of left padding, 3 "},
                 {{0, 0, 0, 0, 9}, "warning: They start with 3 tokens of left padding, 0 "},
                 {{9, 9, 9, 8}, "ok: "}}) {
            const std::string found = finding(model, "tokens", tokens);
            VERIFY_CONTAINS(found, expected);
            QVERIFY2(found.find("double BOS") == std::string::npos, found.c_str());
        }
        VERIFY_CONTAINS(finding(model, "tokens", {{1, 1, 0, 0, 9}}), R"(after it starts with 0 "<|begin|>" twice)");
        model.patch("tokenizer_config.json", R"({"pad_token": "<|begin|>"})");
        VERIFY_CONTAINS(finding(model, "tokens", {{0, 0, 9}}), "one token of left padding");
        VERIFY_CONTAINS(finding(model, "tokens", {{0, 9}}), "ok: ");
    }

    void compareCatchesAWrongWindow() {
        const Reference reference("gemma3");
        const auto tokens = reference.firstTokens(24);
        QVERIFY(
            !compareWith(std::span(reference.logits).first(tokens.size() * fixtureVocabulary), tokens).firstDivergence);
        for (const auto& [window, position] : {std::pair(15, 15), std::pair(500, 16)}) {
            const ModelCopy theirs("gemma3");
            theirs.patch("config.json", fmt::format(R"({{"sliding_window": {}}})", window));
            const Comparison comparison = compareWith(logitsOf(*loadEngine(theirs.path()), tokens), tokens);
            QCOMPARE(comparison.firstDivergence, position);
            QCOMPARE(comparison.windowTokens, 16);
        }
    }

    void compareCatchesALeftPaddedRow() {
        const auto tokens = Reference("gemma3").firstTokens(8);
        std::vector<TokenId> padded(3, 5);
        padded.insert(padded.end(), tokens.begin(), tokens.end());
        const std::vector<float> logits = logitsOf(*loadEngine(modelPath("gemma3")), padded);
        const Comparison comparison = compareWith(std::span(logits).last(tokens.size() * fixtureVocabulary), tokens);
        QCOMPARE(comparison.firstDivergence, 0);
        VERIFY_CONTAINS(comparison.summary, "left padding");
    }

    void compareTellsWhatAFileHoldsAndFindsACliffInIt() {
        REQUIRE_CPU();
        struct Case {
            std::vector<RowChange> changes;
            Precision precision;
            const char* message;
        };
        const RowChange bf16 = rounded(8);
        const RowChange fp16 = rounded(11);
        const auto engine = loadEngine(modelPath("gemma3"));
        const Reference reference("gemma3");
        const std::vector<float> wrong =
            changed(reference.logits, {[](std::span<float> row) { std::ranges::reverse(row); }}, 70);
        for (const Case& each : std::vector<Case>{
                 {{}, Precision::Fp32, "float32, which the file's values show"},
                 {{shifted(-100)}, Precision::Fp32, "float32"},
                 {{takeLogSoftmax}, Precision::Fp32, "holds logprobs"},
                 {{takeSoftmax}, Precision::Fp32, "holds probabilities"},
                 {{fp16}, Precision::Fp16, "float16"},
                 {{fp16, takeLogSoftmax}, Precision::Fp16, "holds logprobs"},
                 {{addNoise, bf16}, Precision::Bf16, "bfloat16, which the file's values show"},
                 {{addNoise, bf16, takeLogSoftmax}, Precision::Bf16, "bfloat16, which the file's values show"},
                 {{addNoise, bf16, takeSoftmax}, Precision::Bf16, "bfloat16, which the file's values show"},
                 {{shifted(-200), bf16}, Precision::Bf16, "bfloat16"},  // in steps of 1, as GPT-2's are
                 {{addNoise, takeLogSoftmax, fp16}, Precision::Bf16, "do not show their precision"},
                 {{addNoise, takeSoftmax, fp16}, Precision::Bf16, "do not show their precision"},
                 {{addNoise}, Precision::Bf16, "give --precision float32"}}) {
            const Comparison right = compareOn(*engine, changed(reference.logits, each.changes), {reference.tokens});
            QVERIFY2(!right.firstDivergence && right.precision == each.precision, right.summary.c_str());
            VERIFY_CONTAINS(right.summary, each.message);
            QCOMPARE(compareOn(*engine, changed(wrong, each.changes), {reference.tokens}).firstDivergence, 70);
        }
        const Comparison strict = compareOn(*engine, changed(reference.logits, {addNoise}),
                                            {.tokens = reference.tokens, .precision = Precision::Fp32});
        QCOMPARE(strict.firstDivergence, 0);
        QCOMPARE(strict.tolerance, 0.1);
    }

    void compareSeesUnlikelyTokensButLetsThemBeRuledOut() {
        REQUIRE_CPU();
        const auto engine = loadEngine(modelPath("gemma3"));
        const Reference reference("gemma3");
        const auto fromRow9 = [&](const RowChange& change) {
            return compareOn(*engine, changed(reference.logits, {change}, 9), {reference.tokens});
        };
        QCOMPARE(fromRow9([](std::span<float> row) { *std::ranges::min_element(row) -= 2; }).firstDivergence, 9);
        for (const float mask : {-INFINITY, -9999.0F}) {
            QVERIFY(!fromRow9([mask](std::span<float> row) { *std::ranges::min_element(row) = mask; }).firstDivergence);
            VERIFY_CONTAINS(fromRow9([mask](std::span<float> row) { *std::ranges::max_element(row) = mask; }).summary,
                            "At position 9, their logits rule out tokens");
        }
    }

    void aToleranceComparesRawLogitsAndIgnoresPadding() {
        REQUIRE_CPU();
        const auto engine = loadEngine(modelPath("llama"));
        const CompareLogits request{.tokens = {1, 1, 0, 9}, .tolerance = 0.1};
        const std::vector<float> logits = logitsOf(*engine, request.tokens);
        QCOMPARE(compareOn(*engine, logits, request).summary,
                 "All 4 positions agree: the largest error is 0, and the tolerance 0.1.");
        const Comparison doubled = compareOn(
            *engine,
            changed(logits,
                    {[](std::span<float> row) { std::ranges::for_each(row, [](float& value) { value *= 2; }); }}, 2),
            request);
        QCOMPARE(doubled.summary, "The logits first part at position 2, by 1 (the tolerance is 0.1).");
        QVERIFY(!doubled.precision);
    }

    void compareLeavesOutPaddingAndSaysIfItWasAttendedTo() {
        REQUIRE_CPU();
        const ModelCopy model("llama");
        model.patch("config.json", R"({"pad_token_id": 3})");
        const auto engine = loadEngine(model.path());
        const std::vector<TokenId> text = afterCopies(1, 0, Reference("llama").firstTokens(12));
        const std::vector<float> right = logitsOf(*engine, text);
        const auto masked = [&right](std::size_t count) {
            return afterCopies<float>(count * fixtureVocabulary, NAN, right);
        };

        // The pad token, an EOS and the BOS.
        for (const auto& [pad, count] : {std::pair(3, 1), {3, 4}, {1, 4}, {0, 4}}) {
            const std::vector<TokenId> row = afterCopies(count, pad, text);
            const Comparison agreed = compareOn(*engine, masked(count), {row});
            QVERIFY2(!agreed.firstDivergence && agreed.paddingTokens == count, agreed.summary.c_str());
            QCOMPARE(agreed.errors, std::vector<double>(row.size()));
            const Comparison attended = compareOn(*engine, logitsOf(*engine, row), {row});
            QVERIFY2(attended.attendsToPadding, attended.summary.c_str());
            // Under RoPE, a BOS that attends only to copies of itself still gives the right logits.
            QCOMPARE(attended.firstDivergence, pad == text.front() ? count + 1 : count);
            VERIFY_CONTAINS(attended.summary, "attends to the padding");
            const Comparison other = compareOn(
                *engine, changed(masked(count), {[](std::span<float> logits) { std::ranges::reverse(logits); }}),
                {row});
            QVERIFY(!other.attendsToPadding && other.firstDivergence == count);
            VERIFY_CONTAINS(other.summary, "position_ids");
        }

        // Only the logits show that these are padding: one BOS more, and a token that no file names.
        for (const auto& [pad, count] : {std::pair(0, 1), {8, 3}}) {
            const Comparison agreed = compareOn(*engine, masked(count), {afterCopies(count, pad, text)});
            QVERIFY2(!agreed.firstDivergence && agreed.paddingTokens == count, agreed.summary.c_str());
        }
        const std::vector<TokenId> afterAnEos = afterCopies(1, 1, text);
        const Comparison onPurpose = compareOn(*engine, logitsOf(*engine, afterAnEos), {afterAnEos});
        QVERIFY2(!onPurpose.firstDivergence && onPurpose.paddingTokens == 0, onPurpose.summary.c_str());

        std::vector<TokenId> rightPadded = text;
        rightPadded.resize(text.size() + 3, 3);
        std::vector<float> logits = right;
        logits.resize(rightPadded.size() * fixtureVocabulary);
        const Comparison trailing = compareOn(*engine, logits, {rightPadded});
        QVERIFY(!trailing.firstDivergence);
        VERIFY_CONTAINS(trailing.summary, "From position 13 on there is only padding");
    }

    void theDistanceSeesUnlikelyTokensAndMissingProbability() {
        const std::vector<float> ours{-0.0001F, -10.3F, -11.7F, -12.0001F};  // a range of 12, so a sharpness of 3
        const auto isNear = [](double value, double expected) { return std::abs(value - expected) < 1e-4; };
        QCOMPARE(distanceBetween(ours, ours), 0.0);
        QVERIFY(isNear(distanceBetween(std::vector{-0.0001F, -10.3F, -11.7F, -14.0001F}, ours), std::sqrt(0.75) / 3));
        // We find all of their likeliest tokens less likely, in the same proportion.
        QVERIFY(isNear(distanceBetween(std::vector{-1.1F, -2.3F, -2.9F}, std::vector{-3.1F, -4.3F, -4.9F}), 2));
        QVERIFY(std::isinf(distanceBetween(std::vector{-0.1F, NAN, -3.0F, -4.0F}, ours)));
    }

    void aDivergenceIsALargeDistanceOrALastingOne() {
        const ModelSummary dense{.layers = {{}}, .deviceId = "cpu"};
        const ModelSummary routed{.layers = {{.experts = 8}}, .deviceId = "cpu"};
        const auto firstIn = [](const ModelSummary& model, Precision precision, double usual,
                                std::vector<double> later) {
            const std::vector<double> distances = afterCopies(20, usual, std::move(later));
            const auto first = firstDivergenceIn(distances, distanceToleranceOf(precision, model), model);
            return first ? static_cast<int>(*first) : noValue;
        };
        QCOMPARE(firstIn(dense, Precision::Bf16, 0.1, {0.8, 0.1, 0.1, 0.5}), noValue);
        QCOMPARE(firstIn(dense, Precision::Bf16, 0.1, {0.1, 1.6}), 21);
        QCOMPARE(firstIn(dense, Precision::Bf16, 0.1, {0.8, 0.1, 0.1, 0.1, 0.1, 0.6, 0.6, 0.6, 0.6}), 25);
        QCOMPARE(firstIn(dense, Precision::Bf16, 0.02, {0.02, 0.15, 0.18, 2}), 21);
        QCOMPARE(firstIn(dense, Precision::Fp32, 0.001, {0.2}), 20);
        QCOMPARE(firstIn(routed, Precision::Fp32, 0.001, {1.5, 0.1, 1, 0.05}), noValue);
        QCOMPARE(firstIn(routed, Precision::Fp32, 0.001, {0.5, 0.5, 0.5, 0.5}), 20);
        QCOMPARE(firstIn(routed, Precision::Bf16, 0.1, {INFINITY}), 20);

        QCOMPARE(distanceToleranceOf(Precision::Fp32, {.deviceId = "cuda:0"}), 0.8);
        QCOMPARE(distanceToleranceOf(Precision::Fp32, {.deviceId = "cpu", .weightTypes = "BF16, Q8_0"}), 0.1);
        QCOMPARE(distanceToleranceOf(Precision::Fp32, {.deviceId = "cpu", .weightTypes = "Q8_0, F32"}), 2.5);
    }

    void quantisedWeightsWidenTheToleranceOnlyIfTheFirstTokensDiffer() {
        const auto allowanceOf = [](double first, double later) {
            ComparedText text{.rows = std::vector(20, RowComparison{.distance = later, .precision = Precision::Fp32})};
            text.rows.front().distance = first;
            return allowanceFor(text, std::nullopt, {.deviceId = "cpu", .weightTypes = "Q4_K"});
        };
        QCOMPARE(allowanceOf(0.001, 0.5).tolerance, 0.1);
        QCOMPARE(allowanceOf(0.5, 0.5).tolerance, 6.0);
        QCOMPARE(allowanceOf(2.5, 2.5).tolerance, 0.1);
        VERIFY_CONTAINS(allowanceOf(2.5, 2.5).reason, "If their weights are not Q4_K too");
    }

    void compareCountsANanAsParting() {
        Reference reference("gemma3");
        reference.logits.resize(std::size_t{5} * fixtureVocabulary);
        reference.logits[std::size_t{3} * fixtureVocabulary] = NAN;
        QCOMPARE(compareWith(reference.logits, reference.firstTokens(5)).firstDivergence, 3);
    }
};

QTEST_APPLESS_MAIN(DiagnoseTest)
#include "diagnose_test.moc"
