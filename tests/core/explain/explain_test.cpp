// Explaining a script's run. tests/scripts does this end to end; these need no Python, and also run on the emulator.
#include "capture/script_run_reader.h"
#include "engine/logprobs.h"
#include "error.h"
#include "explain/explain.h"
#include "files.h"
#include "support/model_support.h"

#include <numeric>
#include <random>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Rows = std::vector<std::vector<TokenId>>;

constexpr TokenId padId = 300;
constexpr TokenId bosId = 301;
constexpr TokenId eosId = 302;

// A run as the recorder would see it. Each call returns, and predicts token 50.
struct MadeUpRun {
    explicit MadeUpRun(std::string_view fixture = "llama") {
        run.models = {{.embeddingRows = fixtureVocabulary,
                       .config = readTextFile(modelPath(fixture) / "config.json", maxJsonFileBytes)}};
        run.tokens = {{padId}, {bosId}, {eosId}};
        run.hasEnded = true;
    }

    RecordedCall& start(const Rows& rows, int firstSlot = 0) {
        const auto call = std::make_shared<RecordedCall>();
        *call = {.columns = static_cast<int>(rows.front().size()), .firstSlot = firstSlot};
        call->result = {.vocabulary = fixtureVocabulary};
        for (const std::vector<TokenId>& ids : rows) {
            call->result->logits.push_back({static_cast<int>(call->rows.size()), call->columns - 1, 1, 0, {50}, {1}});
            RecordedRow& row = call->rows.emplace_back(ids, std::vector<int>(ids.size()));
            std::iota(row.positions.begin(), row.positions.end(), firstSlot);
        }
        run.calls.push_back(call);
        return *call;
    }

    // Goes on with the last call's cache, of which `kept` slots are left if that is given.
    RecordedCall& goOn(const Rows& rows, std::optional<int> kept = {}) {
        const RecordedCall& last = *run.calls.back();
        RecordedCall& call = start(rows, kept.value_or(last.firstSlot + last.columns));
        call.cache = {"DynamicCache", call.firstSlot, {{call.firstSlot}}};
        call.origin = {static_cast<int>(run.calls.size()) - 2, std::vector<int>(rows.size())};
        std::iota(call.origin->rows.begin(), call.origin->rows.end(), 0);
        return call;
    }

    // Feeds a fixture's reference tokens one by one, with the logits that Transformers gave for them.
    void feedReference(std::string_view fixture, int count) {
        const Reference reference(fixture);
        for (int position = 0; position < count; ++position) {
            const Rows rows{{reference.tokens[position]}};
            const auto logits =
                std::span(reference.logits).subspan(std::size_t{fixtureVocabulary} * position, fixtureVocabulary);
            RecordedLogits summary{.logSumExp = static_cast<float>(logSumExpOf(logits)),
                                   .ids = likeliestIdsOf(logits, 16)};
            std::ranges::transform(summary.ids, std::back_inserter(summary.logits),
                                   [&](TokenId id) { return logits[id]; });
            (position == 0 ? start(rows) : goOn(rows)).result->logits = {summary};
        }
    }

    ScriptRun run;
};

Explanation explanationOf(const ScriptRun& run, const std::filesystem::path& model = {}) {
    return explainRun({std::make_shared<const ScriptRun>(run), toUtf8(model), {.device = testDevice(), .threads = 1}});
}

// "right", or the cause with its call, row and position.
std::string verdictOf(const Explanation& explanation) {
    if (!explanation.diagnosis) {
        return "right";
    }
    const Diagnosis& diagnosis = *explanation.diagnosis;
    const RunPlace place = diagnosis.place.value_or(RunPlace{-1});
    return fmt::format("{} {} {} {}{}", nameOf(diagnosis.cause), place.call, place.row, place.position,
                       diagnosis.isReproduced ? " reproduced" : "");
}

std::string verdictOf(const std::function<void(MadeUpRun&)>& script, std::string_view fixture = "llama") {
    MadeUpRun made(fixture);
    script(made);
    return verdictOf(explanationOf(made.run));
}

std::string verdictOfPrompts(const Rows& rows) {
    return verdictOf([&rows](MadeUpRun& made) { made.start(rows); });
}

}  // namespace

class ExplainTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void paddingIsToldFromText() {
        QCOMPARE(verdictOfPrompts({{5, 6, 7}, {padId, 8, 9}}), "padding_attended 0 1 0");
        QCOMPARE(verdictOfPrompts({{5, 6, 7}, {eosId, eosId, 9}}), "padding_attended 0 1 0");
        QCOMPARE(verdictOfPrompts({{5, 6, 7}, {0, 0, 9}}), "padding_attended 0 1 0");
        QCOMPARE(verdictOfPrompts({{padId, padId, 9}}), "padding_attended 0 0 0");
        QCOMPARE(verdictOfPrompts({{bosId, bosId, 9}}), "double_bos 0 0 1");
        QCOMPARE(verdictOfPrompts({{bosId, 6, 7}, {bosId, bosId, 9}}), "double_bos 0 1 1");
        QCOMPARE(verdictOfPrompts({{5, 6, 7}, {eosId, 8, 9}}), "right");      // a chunk of a corpus
        QCOMPARE(verdictOfPrompts({{5, 6, 7}, {8, padId, padId}}), "right");  // it is only scored
        QCOMPARE(verdictOfPrompts({{padId, padId, padId}}), "right");         // a warm-up
        QCOMPARE(verdictOfPrompts({{bosId, bosId, bosId}}), "right");
        QCOMPARE(verdictOfPrompts({{padId, 8, 9}}), "right");                       // a start token
        QCOMPARE(verdictOfPrompts({{padId, 301, 302}, {303, 304, 305}}), "right");  // torch.arange
    }

    void aLoopMustNotGoOnFromRightPadding() {
        const auto withoutCache = [](TokenId id) {
            return verdictOf([=](MadeUpRun& made) {
                made.start({{5, 6, 7}, {8, padId, padId}});
                made.start({{5, 6, 7, 50}, {8, padId, padId, id}});
            });
        };
        QCOMPARE(withoutCache(50), "padding_attended 1 1 3");
        QCOMPARE(withoutCache(padId), "right");  // the row has finished

        const auto masked = [](TokenId first, TokenId second) {
            return verdictOf([=](MadeUpRun& made) {
                RecordedCall& prefill = made.start({{5, 6, 7}, {8, padId, padId}});
                prefill.rows[1].hidden = {{1, 3}};
                prefill.result->logits[1].column = 0;
                for (const int position : {1, 2}) {
                    RecordedRow& row = made.goOn({{first}, {position == 1 ? second : 50}}).rows[1];
                    row.positions = {position};
                    row.hidden = {{1, 3}};
                }
            });
        };
        QCOMPARE(masked(50, 9), "padding_attended 1 1 1");
        QCOMPARE(masked(50, 50), "right");  // it took the logits of the last real token
        QCOMPARE(masked(9, 9), "right");    // the tokens are given, and not chosen
    }

    void aMaskMustGoOnHidingAllOfThePadding() {
        const auto hiding = [](const std::vector<PositionRange>& hidden) {
            return verdictOf([&](MadeUpRun& made) {
                made.start({{padId, padId, padId, 5}}).rows[0].hidden = {{0, 3}};
                made.goOn({{50}}).rows[0].hidden = hidden;
            });
        };
        QCOMPARE(hiding({{0, 3}}), "right");
        QCOMPARE(hiding({{1, 3}}), "padding_attended 1 0 1");
        QCOMPARE(hiding({{0, 2}}), "padding_attended 1 0 1");
        QCOMPARE(hiding({{0, 1}, {2, 3}}), "padding_attended 1 0 1");
    }

    void readingTheIndicesCanBeCancelled() {
        MadeUpRun made;
        made.start({{5, 6, 7}});
        std::stop_source stop;
        stop.request_stop();
        QVERIFY_THROWS_EXCEPTION(Cancelled,
                                 explainRun({std::make_shared<const ScriptRun>(made.run)}, {}, stop.get_token()));
    }

    void aHiddenEosInsideAPromptGetsANote() {
        MadeUpRun made;
        RecordedRow& row = made.start({{5, eosId, 7}}).rows[0];
        row.positions = {0, 0, 1};
        row.hidden = {{1, 2}};
        const Explanation explanation = explanationOf(made.run);
        QCOMPARE(verdictOf(explanation), "right");
        QVERIFY(explanation.notes.front().find("hides an EOS token") != std::string::npos);
    }

    void aShiftedRowIsRightOnlyUnderRope() {
        const auto shifted = [](MadeUpRun& made) { made.start({{5, 6, 7}}).rows[0].positions = {10, 11, 12}; };
        QCOMPARE(verdictOf(shifted), "right");
        QCOMPARE(verdictOf(shifted, "gpt2"), "position_mismatch 0 0 0");
    }

    void aLoneTokenHasDroppedItsCacheOnlyIfItContinuesAText() {
        const auto after = [](TokenId id, int position = 0) {
            return verdictOf([=](MadeUpRun& made) {
                made.start({{bosId, 6, 7}});
                made.start({{id}}).rows[0].positions = {position};
            });
        };
        QCOMPARE(after(50), "cache_dropped 1 0 3");
        QCOMPARE(after(51, 3), "cache_dropped 1 0 3");
        QCOMPARE(after(51), "right");
        QCOMPARE(after(bosId), "right");
    }

    void aLoopFromOneTokenIsToldFromASweep() {
        const auto feeding = [](const std::vector<TokenId>& ids) {
            return verdictOf([&](MadeUpRun& made) {
                for (const TokenId id : ids) {
                    made.start({{id}});
                }
            });
        };
        QCOMPARE(feeding({bosId, 50, 50}), "cache_dropped 1 0 1");
        QCOMPARE(feeding({49, 50, 51}), "right");
        QCOMPARE(feeding({50, 50, 50}), "right");
    }

    void aChunkWhosePositionsGoOnHasDroppedItsCache() {
        const auto after = [](const Rows& rows, int position) {
            return verdictOf([&](MadeUpRun& made) {
                made.start({{5, 7}});
                made.start(rows).rows[0].positions = {position, position + 1};
            });
        };
        QCOMPARE(after({{8, 6}}, 2), "cache_dropped 1 0 2");
        QCOMPARE(after({{8, 6}}, 9), "right");
        QCOMPARE(after({{5, 7}}, 2), "right");  // the same text, shifted
    }

    void goingBackIsToldFromTrimming() {
        const auto after = [](TokenId id, int position) {
            return verdictOf([=](MadeUpRun& made) {
                made.start({{5, 6, 7, 8}});
                made.goOn({{id}}, 2).rows[0].positions = {position};
            });
        };
        QCOMPARE(after(9, 2), "right");
        QCOMPARE(after(9, 4), "wrong_window 1 0 4");
        QCOMPARE(after(50, 2), "wrong_window 1 0 4");

        const auto candidatesAfterOnePrompt = [](MadeUpRun& made) {
            made.start({{5, 6, 7, 8}}).result->logits[0].ids = {60};
            made.goOn({{49}});
            made.goOn({{50}}, 4);
        };
        QCOMPARE(verdictOf(candidatesAfterOnePrompt), "right");
        const auto answerStartedAgain = [](MadeUpRun& made) {
            made.start({{5, 6, 7, 8}});
            made.goOn({{50}}).result->logits[0].ids = {60};
            made.goOn({{60}});
            made.goOn({{50}}, 4);
        };
        QCOMPARE(verdictOf(answerStartedAgain), "right");
    }

    void aCacheOfAnotherPromptIsStale() {
        const auto assuming = [](const std::vector<TokenId>& ids) {
            return verdictOf([&](MadeUpRun& made) {
                made.start({{5, 6, 7}});
                made.goOn({{8, 9}}).rows[0].assumed = ids;
            });
        };
        QCOMPARE(assuming({5, 6, 7}), "right");
        QCOMPARE(assuming({5, 16, 17}), "stale_page 1 0 1");
    }

    void errorsAreNamedByWhatTheyShow() {
        using Stage = RecordedError::Stage;
        const auto after = [](Stage stage, const char* message) {
            return verdictOf([=](MadeUpRun& made) {
                made.start({{5, 6, 7}});
                made.run.errors = {{.stage = stage, .calls = 1, .exception = "RuntimeError", .message = message}};
            });
        };
        QCOMPARE(after(Stage::Script, "index 9 is out of bounds for dimension 0 with size 1"), "mask_mismatch 0 0 2");
        QCOMPARE(after(Stage::Script, "index 99 is out of bounds for dimension 0 with size 12"), "right");
        QCOMPARE(after(Stage::Generate, "CUDA out of memory. Tried to allocate"), "out_of_memory 0 0 2");
        QCOMPARE(after(Stage::Generate, "CUDA error: unspecified launch failure"), "device_lost 0 0 2");
        QCOMPARE(after(Stage::Forward, "mat1 and mat2 must have the same dtype"), "unknown 0 0 0");
    }

    void badIndicesMeetOurOwnGuards() {
        MadeUpRun overflow;
        overflow.feedReference("llama", 3);
        RecordedCall& call = overflow.goOn({{5}});
        call.cache->layers = {{.length = 3, .capacity = 3}};
        call.result.reset();
        QCOMPARE(verdictOf(explanationOf(overflow.run, modelPath("llama"))), "cache_overflow 3 0 3 reproduced");

        MadeUpRun badToken;
        badToken.start({{5, 6}, {7, 315}}).result.reset();
        badToken.run.models[0].embeddingRows = 310;  // the files have that id, so our guard lets it pass
        QCOMPARE(verdictOf(explanationOf(badToken.run, modelPath("llama"))), "token_out_of_range 0 1 1");
        badToken.run.calls.clear();
        badToken.start({{5, 6}, {7, 320}}).result.reset();
        QCOMPARE(verdictOf(explanationOf(badToken.run, modelPath("llama"))), "token_out_of_range 0 1 1 reproduced");
    }

    void aRightRunIsComparedAtEveryPosition() {
        MadeUpRun made("gemma3");
        made.feedReference("gemma3", 20);
        const Explanation explanation = explanationOf(made.run, modelPath("gemma3"));
        QCOMPARE(verdictOf(explanation), "right");
        QCOMPARE(explanation.compared.size(), std::size_t{20});
        QVERIFY(explanation.summary.starts_with("The run is right."));
    }

    void transformersOwnLogitsReturnWithTheirMistake_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<QString>("verdict");
        QTest::newRow("shared-positions") << "llama" << "position_mismatch 1 1 2 reproduced";
        QTest::newRow("shared-learned-positions") << "gpt2" << "position_mismatch 1 1 2 reproduced";
        QTest::newRow("mask-forgotten-sdpa") << "llama" << "padding_attended 1 1 2 reproduced";
        QTest::newRow("mask-forgotten-eager") << "llama" << "padding_attended 1 1 2 reproduced";
    }

    void transformersOwnLogitsReturnWithTheirMistake() {
        QFETCH(QString, fixture);
        QFETCH(QString, verdict);
        const std::filesystem::path model = modelPath(fixture.toStdString());
        ScriptRun run = readScriptRun(model / fmt::format("../../recordings/{}.kvrec", QTest::currentDataTag()));
        QCOMPARE(verdictOf(explanationOf(run, model)), verdict.toStdString());

        // With the other row's logits, the indices show the same mistake, but it no longer accounts for them.
        auto last = std::make_shared<RecordedCall>(*run.calls.back());
        last->result->logits[1] = last->result->logits[0];
        last->result->logits[1].row = 1;
        run.calls.back() = last;
        QCOMPARE(verdictOf(explanationOf(run, model)) + " reproduced", verdict.toStdString());
    }

    // The recorded config is the changed one too, so nothing but the logits shows the mistake.
    void aMistakeThatLeavesNoTraceIsFoundByTrial() {
        if (testDevice() != "cpu") {
            QSKIP("The emulator would take minutes for the trials, which have no device code of their own.");
        }
        const auto verdictWith = [](const char* fixture, const char* patch) {
            const ModelCopy files(fixture);
            files.patch("config.json", patch);
            MadeUpRun made(fixture);
            made.feedReference(fixture, 24);
            made.run.models[0].config = readTextFile(files.path() / "config.json", maxJsonFileBytes);
            return verdictOf(explanationOf(made.run, files.path()));
        };
        QCOMPARE(verdictWith("mistral", R"({"sliding_window": null})"), "wrong_window 11 0 11 reproduced");
        QCOMPARE(verdictWith("mistral", R"({"sliding_window": 12})"), "wrong_window 11 0 11 reproduced");
        QCOMPARE(verdictWith("llama", R"({"rope_scaling": {"type": "linear", "factor": 4}})"),
                 "wrong_rope 1 0 1 reproduced");
        QCOMPARE(verdictWith("llama", R"({"rms_norm_eps": 0.5})"), "unknown 0 0 0");
    }

    // The fixture's base is 500, and the files' is so near that the logits stay within the tolerance.
    void aRecordedMistakeIsNamedWithinTheTolerance() {
        if (testDevice() != "cpu") {
            QSKIP("A mistake this small is lost in the rounding of the GPU's prefill.");
        }
        const ModelCopy files("llama");
        files.patch("config.json", R"({"rope_theta": 520.0})");
        MadeUpRun made;
        made.feedReference("llama", 8);
        const Explanation explanation = explanationOf(made.run, files.path());
        QVERIFY2(verdictOf(explanation).starts_with("wrong_rope"), verdictOf(explanation).c_str());
        QVERIFY(explanation.diagnosis->isReproduced);

        // A config that was changed after the model had read it has no effect.
        made.run.models[0].config = readTextFile(files.path() / "config.json", maxJsonFileBytes);
        QCOMPARE(verdictOf(explanationOf(made.run, modelPath("llama"))), "right");
        QCOMPARE(verdictOf(explanationOf(made.run, files.path())), "right");  // the logits alone do not show it
    }

    void aRecordingNeverStartsADownload() {
        MadeUpRun made;
        made.start({{5, 6, 7}});
        made.run.models[0].source = "kvscope-tests/no-such-model";
        const Explanation explanation = explanationOf(made.run);
        QVERIFY(explanation.compared.empty());
        QCOMPARE(explanation.notes.size(), std::size_t{1});
        QVERIFY(explanation.notes.front().find("is not on this computer") != std::string::npos);
    }

    void anyRunGetsAPlaceWithinIt() {
        std::mt19937 random(17);
        const auto below = [&random](int end) { return static_cast<int>(random() % end); };
        for (int trial = 0; trial < (testDevice() == "cpu" ? 60 : 0) + 2; ++trial) {
            MadeUpRun made;
            const int rowCount = 1 + below(2);
            for (int number = 0; number < 4; ++number) {
                Rows rows(rowCount, std::vector<TokenId>(1 + below(3)));
                for (std::vector<TokenId>& ids : rows) {
                    std::ranges::generate(ids, [&] { return std::array{5, 50, padId, bosId, -100}[below(5)]; });
                }
                RecordedCall& call = number == 0 || below(4) == 0
                                         ? made.start(rows)
                                         : made.goOn(rows, below(3) == 0 ? std::optional(below(6)) : std::nullopt);
                call.rows[0].positions[0] = std::array{call.firstSlot, call.firstSlot, INT32_MIN, INT32_MAX}[below(4)];
                call.rows.back().hidden.assign(below(2), {0, 1 + below(3)});
            }
            if (const auto diagnosis = explanationOf(made.run, modelPath("llama")).diagnosis) {
                const RunPlace& place = diagnosis->place.value();
                QVERIFY(place.row < rowCount && place.column < made.run.calls.at(place.call)->columns);
                QVERIFY(!diagnosis->message.empty() && !diagnosis->remedy.empty());
            }
        }
    }
};

QTEST_GUILESS_MAIN(ExplainTest)
#include "explain_test.moc"
