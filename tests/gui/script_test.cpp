// A script's recording in the window: its texts and steps, how its file is followed, and what the panels show of it.
#include "gui/window_driver.h"
#include "inspector/cache_map.h"
#include "inspector/logits_model.h"
#include "inspector/timeline_plot.h"
#include "script/slot_grid.h"
#include "state/script_view.h"

#include <QDockWidget>
#include <QFile>
#include <QSignalSpy>
#include <QTableView>
#include <QTextEdit>
#include <fmt/format.h>

#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using RowIds = std::vector<std::vector<TokenId>>;

// Builds a run in memory. Each call has logits for its last column.
struct MadeRun {
    // With `parents`, the call continues those rows of the call before it.
    MadeRun& call(const RowIds& ids, const std::vector<int>& parents = {}, const std::vector<TokenId>& chosen = {}) {
        RecordedCall made{
            .columns = static_cast<int>(ids.front().size()), .result = RecordedResult{}, .chosen = chosen};
        if (!parents.empty()) {
            made.origin = CacheOrigin{static_cast<int>(run.calls.size()) - 1, parents};
            made.firstSlot = run.calls.back()->firstSlot + run.calls.back()->columns;
        }
        for (const std::vector<TokenId>& row : ids) {
            made.result->logits.push_back({.row = static_cast<int>(made.rows.size()), .column = made.columns - 1});
            made.rows.push_back({.ids = row, .positions = std::vector<int>(row.size())});
        }
        run.calls.push_back(std::make_shared<const RecordedCall>(std::move(made)));
        return *this;
    }

    Recording laidOut(std::optional<ScriptStep> focus = {}) const {
        return recordingOf(ScriptSteps(std::make_shared<const ScriptRun>(run), nullptr), focus);
    }

    ScriptRun run{.models = {{}}};
};

// Each text as its prompt, a bar and its answer.
std::string textsOf(const std::vector<Turn>& turns) {
    std::string texts;
    for (const Turn& turn : turns) {
        texts += turn.text + (turn.role == Turn::Role::User ? " |" : ";");
    }
    return texts;
}

std::string recordLine(std::string json) {
    std::ranges::replace(json, '\'', '"');
    return json + '\n';
}

std::string startOfRun(const std::string& created = "2026-01-01T00:00:00Z") {
    return recordLine("{'format': 'kvrec', 'version': 1, 'created': '" + created + "', 'script': '<b>a.py'}") +
           recordLine("{'type': 'model', 'model': 0, 'class': 'Tiny', 'dtype': 'float32', 'config': {}}");
}

std::string staticCacheOf(int length) {
    return fmt::format("{{'class': 'StaticCache', 'length': {0}, 'layers': [[{0}, 5, null], [{0}, 5, null]]}}", length);
}

// Call 0 reads two rows of three tokens, of which row 1 is padded. Call n then feeds 10 + n and 20 + n into slot 2 + n.
std::string callLine(int call) {
    const std::string input = call == 0
                                  ? "'ids': [[1, 2, 3], [0, 4, 5]], 'positions': [[0, 1, 2], [0, 0, 1]], 'slot': 0"
                                  : fmt::format("'ids': [[{0}], [{1}]], 'positions': [[{2}], [{2}]], 'slot': {2}, "
                                                "'origin': {{'call': {3}, 'rows': [0, 1]}}",
                                                10 + call, 20 + call, 2 + call, call - 1);
    return recordLine(fmt::format("{{'type': 'call', 'call': {}, 'model': 0, 'via': 'forward', 'line': 'a.py:7', {}, "
                                  "'mask': {{'length': {}, 'hidden': [[], [[0, 1]]]}}, 'cache': {}}}",
                                  call, input, 3 + call, staticCacheOf(call == 0 ? 0 : 2 + call)));
}

// Each row gives 75% to the token that is fed in next, and 25% to token 9.
std::string returnedCall(int call) {
    const auto logitsOf = [call](int row) {
        return fmt::format("{{'row': {}, 'column': {}, 'ids': [{}, 9], 'logits': [{}, 0], 'logsumexp': {}, "
                           "'entropy': 0.56}}",
                           row, call == 0 ? 2 : 0, 10 * (row + 1) + call + 1, std::log(3.0), std::log(4.0));
    };
    return callLine(call) +
           recordLine(fmt::format("{{'type': 'result', 'call': {}, 'seconds': 0.1, 'vocabulary': 99, 'cache': {}, "
                                  "'logits': [{}, {}]}}",
                                  call, staticCacheOf(3 + call), logitsOf(0), logitsOf(1))) +
           recordLine(fmt::format(
               "{{'type': 'processor', 'call': {}, 'name': 'TopK', 'shape': [2, 99], 'allowed': [7, 8]}}", call));
}

std::string endOfRun() {
    return recordLine("{'type': 'end'}");
}

// Row 1 goes wrong in call 1.
SharedExplanation wrongPositions() {
    const RunPlace place{.call = 1, .row = 1, .position = 2};
    Explanation found{.diagnosis = Diagnosis{.cause = Cause::PositionMismatch,
                                             .place = place,
                                             .message = "<b>Row 1 skips a position.",
                                             .remedy = "Count from `<b>mask`, not ` alone.",
                                             .isReproduced = true},
                      .calls = 3,
                      .model = ModelSummary{.layers = {{}, {}}},
                      .spellings = {{21, {" is", " is"}}, {22, {"<i>", "<i>"}}}};
    found.compared = {{.place = {.row = 1, .column = 2}, .distance = 0.001, .tolerance = 0.01, .logprobs = {-0.3F, -1}},
                      {.place = place,
                       .distance = 2,
                       .tolerance = 0.01,
                       .logprobs = {std::log(0.1F), std::log(0.2F)},
                       .top = {{.id = 50, .label = " Paris", .probability = 0.6F}}}};
    return std::make_shared<const Explanation>(std::move(found));
}

struct FollowedRun {
    explicit FollowedRun(const std::string& lines) : file(folder.write("run.kvrec", lines)) {
        script.open(pathText(file));
    }

    [[nodiscard]] bool append(const std::string& lines) {
        QFile output(pathText(file));
        const bool isWritten = output.open(QIODevice::Append) && output.write(lines.c_str()) > 0 && output.flush();
        script.readMore();
        return isWritten;
    }

    [[nodiscard]] bool shows(int calls) const {
        return eventually([&] { return selection.shownScript() && steps().callCount() == calls; });
    }

    [[nodiscard]] bool explain(const SharedExplanation& explanation) {
        backend.give(explanation);
        backend.give(RequestEnded{});
        requests.deliverEvents();
        return eventually([&] { return steps().explanation() == explanation; });
    }

    const ScriptSteps& steps() const { return selection.shownScript()->steps; }

    ScratchFolder folder;
    std::filesystem::path file;
    ScriptedBackend& backend = *new ScriptedBackend;  // `requests` owns it
    Requests requests{std::unique_ptr<Backend>(&backend)};
    ModelState model{requests, {}};
    ConversationModel conversation;
    Selection selection{conversation, model};
    ShownScript script{requests, model, selection};
};

[[nodiscard]] bool dropRun(Driver& user, const ScratchFolder& folder, const std::string& lines) {
    user.backend.takeOver();
    return drop(user.window, QUrl::fromLocalFile(pathText(folder.write("run.kvrec", lines)))) &&
           eventually([&] { return user.state.script.isExplaining(); });
}

std::string cardText(const Driver& user, const char* name) {
    return user.find<QTextEdit>(name)->toPlainText().toStdString();
}

QString cellText(const Driver& user, const char* table, int row, int column) {
    return user.find<QTableView>(table)->model()->index(row, column).data().toString();
}

}  // namespace

class GuiScriptTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
    }

    void callsAreJoinedIntoTexts() {
        const std::vector<std::pair<MadeRun, std::string>> cases{
            {MadeRun().call({{1, 2}}).call({{3}}, {0}, {4}), " #1 #2 | #3 #4;"},
            // Without a cache, and with the rows changing places.
            {MadeRun().call({{1, 2}, {5, 6}}).call({{5, 6, 7}, {1, 2, 3}}), " #5 #6 | #7; #1 #2 | #3;"},
            // The beam with token 4 is given up.
            {MadeRun().call({{1}, {1}}).call({{3}, {4}}, {0, 0}).call({{5}, {6}}, {0, 0}), " #1 | #3 #5; #1 | #3 #6;"},
            // Row 0 finishes, and leaves the batch.
            {MadeRun().call({{1}, {2}}).call({{3}, {4}}, {0, 1}).call({{5}}, {1}), " #1 | #3; #2 | #4 #5;"},
            {MadeRun().call({{1}}, {}, {2}).call({{7}}, {}, {8}), " #1 | #2; #7 | #8;"},
            {MadeRun(), ";"}};
        for (const auto& [run, texts] : cases) {
            QCOMPARE(textsOf(run.laidOut().turns), texts);
        }
        const SharedScriptView cacheless =
            MadeRun().call({{1, 2}}).call({{1, 2, 3}}).call({{1, 2, 3, 4}}).laidOut().script;
        QVERIFY(cacheless->stepBefore(1, 2) == ScriptStep(0, 0, 1) &&
                cacheless->stepBefore(1, 3) == ScriptStep(1, 0, 2));
        VERIFY_CONTAINS(textsOf(cases[2].first.laidOut(ScriptStep{1, 1, 0}).turns), " #1 | #4;");
    }

    void onlyTheTextsNearTheFocusOfALargeRunAreLaidOut() {
        MadeRun batch;
        batch.call(RowIds(100, std::vector<TokenId>(1000, 1)));
        const Recording middle = batch.laidOut(ScriptStep{0, 50, 0});
        QCOMPARE(middle.turns.size(), 2U * 16);
        QVERIFY(middle.script->turnOf({0, 50, 0}) && !middle.script->turnOf({0, 99, 0}));
        VERIFY_CONTAINS(middle.turns[*middle.script->turnOf({0, 50, 0})].notices.at(0), "100 texts");

        const Recording start = MadeRun().call({std::vector<TokenId>(40'000, 1)}).laidOut(ScriptStep{0, 0, 5});
        QVERIFY(start.script->turnOf({0, 0, 5}) && !start.script->turnOf({0, 0, 30'000}));
        QCOMPARE(start.turns[0].text.size(), 3U * 16'385);
    }

    void theFirstBadStepIsSelectedUnlessTheUserHasSelected() {
        const std::string lines = startOfRun() + returnedCall(0) + returnedCall(1) + returnedCall(2) + endOfRun();
        FollowedRun given(lines);
        QVERIFY(given.shows(3) && !given.selection.selectedScriptStep());
        QCOMPARE(textsOf(given.selection.shown().turns()), " #1 #2 #3 | #11 #12; #4 #5 | #21 #22;");
        QVERIFY(given.explain(wrongPositions()));
        QCOMPARE(textsOf(given.selection.shown().turns()), " #1 #2 #3 | #11 #12; #4 #5 | is<i>;");
        QVERIFY(given.selection.selectedScriptStep() == ScriptStep(1, 1, 0));
        QVERIFY(given.selection.selectedToken() == TokenRef(3, 1));  // the token that the bad logits led to
        QCOMPARE(given.selection.faultToken()->end, 3);
        given.selection.selectBeside(-1);
        QVERIFY(given.selection.selectedScriptStep() == ScriptStep(0, 1, 2) && !given.selection.faultToken());

        FollowedRun chosen(lines);
        QVERIFY(chosen.shows(3));
        chosen.selection.selectToken(TokenRef{1, 0});
        QVERIFY(chosen.explain(wrongPositions()));
        QVERIFY(chosen.selection.selectedScriptStep() == ScriptStep(0, 0, 2));
        QVERIFY(chosen.selection.selectedToken() == TokenRef(1, 0));
    }

    void aGrowingRunIsExplainedOneRequestAtATime() {
        FollowedRun given(startOfRun());
        QVERIFY(given.shows(0) && given.backend.requestCount() == 0);
        QVERIFY(given.append(returnedCall(0)) && given.shows(1));
        QVERIFY(given.append(returnedCall(1)) && given.shows(2));
        QCOMPARE(given.backend.requestCount(), 1);
        QCOMPARE(given.selection.inspectedStep().record->layers[0].last, 3);

        given.backend.give(RequestEnded{});
        given.requests.deliverEvents();
        QCOMPARE(given.backend.requestCount(), 1);  // it rests first
        QVERIFY(eventually([&] { return given.backend.requestCount() == 2; }));
        QVERIFY(given.append(returnedCall(2) + endOfRun()) && given.shows(3));
        QVERIFY(given.explain(wrongPositions()));
        QCOMPARE(given.backend.requestCount(), 3);  // but not after the end
        QVERIFY(given.backend.newestCommand<ExplainRun>().run->hasEnded);

        const RequestId ofTheOldRun = given.backend.newest();
        given.folder.write("run.kvrec", startOfRun("2026-01-02T00:00:00Z") + returnedCall(0));
        QVERIFY(given.shows(1) && !given.steps().explanation() && !given.selection.selectedScriptStep());
        QVERIFY(given.backend.controlsOf(ofTheOldRun) == std::vector{Control::Cancel});
        QCOMPARE(given.backend.requestCount(), 4);
        given.selection.closeRecording();
        QVERIFY(given.backend.controlsOf(given.backend.newest()) == std::vector{Control::Cancel});
    }

    void damageKeepsWhatWasReadAndABadFileOpensNothing() {
        FollowedRun given(startOfRun() + returnedCall(0));
        QVERIFY(given.shows(1) && given.append("nonsense\n" + endOfRun()));
        QVERIFY(eventually([&] { return !given.script.readFailure().isEmpty(); }));
        QSignalSpy failures(&given.script, &ShownScript::failed);
        given.script.open(pathText(given.folder.path() / "missing.kvrec"));
        QVERIFY(eventually([&] { return failures.size() == 1; }));
        QCOMPARE(given.steps().callCount(), 1);
    }

    void thePanelsShowTheBadStep() {
        Driver user;
        const ScratchFolder folder;
        QVERIFY(dropRun(user, folder, startOfRun() + returnedCall(0) + returnedCall(1) + returnedCall(2) + endOfRun()));
        QVERIFY(user.label("scriptVerdict") == "Not explained yet" && user.find<SlotGrid>()->isVisible());
        user.deliver(wrongPositions());
        user.deliver(RequestEnded{});
        QVERIFY(eventually([&] { return user.label("scriptVerdict") == "It went wrong: position_mismatch"; }));
        QCOMPARE(user.find<QPushButton>("goToBadStep")->text(), "Call 1, row 1, position 2");
        QCOMPARE(user.label("scriptEvidence"), "a.py:7 · reproduced in our engine");
        QCOMPARE(cardText(user, "scriptMessage"), "<b>Row 1 skips a position.");
        QCOMPARE(cardText(user, "scriptRemedy"), "Count from <b>mask, not ` alone.");
        const QTextDocument* remedy = user.find<QTextEdit>("scriptRemedy")->document();
        QCOMPARE(remedy->find("<b>mask").charFormat().font().families(), codeFont({}).families());
        QVERIFY(remedy->find("alone").charFormat().font().families() != codeFont({}).families());
        QVERIFY(user.find<QPushButton>("chooseScriptModel")->isHidden());
        for (const QLabel* label : user.find<QFrame>("scriptCard")->findChildren<QLabel*>()) {
            QCOMPARE(label->textFormat(), Qt::PlainText);
        }

        QCOMPARE(user.label("cacheSummary"), "StaticCache after call 1");
        QCOMPARE(cellText(user, "logitsTable", 0, LogitsModel::Token), "<i>");
        QCOMPARE(cellText(user, "logitsTable", 0, LogitsModel::Probability), "75.0%");
        QCOMPARE(cellText(user, "logitsTable", 0, LogitsModel::Ours), "10.0%");
        QCOMPARE(user.label("logitsDistance"),
                 "Distance from ours: 2, above the tolerance of 0.01. Our likeliest is “␣Paris”, at 60.0%.");
        VERIFY_CONTAINS(user.label("blocking"), "TopK\u00a08");
        QCOMPARE(cellText(user, "callsTable", 1, 2), "! 2");

        auto* grid = user.find<SlotGrid>();
        VERIFY_CONTAINS(grid->describeCell({1, 0}).toStdString(), "position 0 · hidden");
        VERIFY_CONTAINS(grid->describeCell({1, 3}).toStdString(), "“␣is” · position 3 · first bad step");
        QTest::mouseClick(grid->viewport(), Qt::LeftButton, {}, grid->pointOf(0, 2));
        QVERIFY(user.state.selection.selectedToken() == TokenRef(1, 0));
        QVERIFY(user.find<QTableView>("logitsTable")->isColumnHidden(LogitsModel::Ours));
        VERIFY_CONTAINS(grid->describeCell({0, 4}).toStdString(), "“#12” · position 4 · call 2");
        QTest::keyClick(user.find<QTableView>("callsTable"), Qt::Key_Down);
        QCOMPARE(user.label("inspecting"), "Call 1, row 1, slot 3");

        user.showPanel("Timeline");
        auto* plot = user.find<TimelinePlot>();
        QVERIFY(eventually([&] { return plot->shownPoint() == 3; }));
        QVERIFY(plot->placeOf(StepMeasure::Distance, 3).y() < plot->placeOf(StepMeasure::Distance, 2).y());
        QCOMPARE(user.window.size(), QSize(1280, 720));
        user.showPanel("Layers");
        QVERIFY(eventually([&] { return user.state.inspection.reason().contains("The recorder does not keep"); }));
        QCOMPARE(user.backend.requestCount(), 1);
        user.click("leaveScript");
        QVERIFY(user.find<QDockWidget>("Script")->isHidden() && user.find<QFrame>("scriptCard")->isHidden());
    }

    void theNewestCallIsInViewAndClosingBringsTheTimelineBack() {
        Driver user;
        const ScratchFolder folder;
        std::string lines = startOfRun();
        for (int call = 0; call < 40; ++call) {
            lines += returnedCall(call);
        }
        QVERIFY(dropRun(user, folder, lines + endOfRun()));
        const auto* calls = user.find<QTableView>("callsTable");
        const auto showsNewest = [calls] {
            return calls->viewport()->rect().contains(calls->visualRect(calls->model()->index(39, 0)).center());
        };
        QVERIFY(eventually(showsNewest));
        user.click("leaveScript");
        QVERIFY(eventually([&] { return user.find<TimelinePlot>()->isVisible(); }));
    }

    void aWritePastTheCacheIsMarkedWithoutAnExplanation() {
        Driver user({}, {}, true);
        const ScratchFolder folder;
        const std::string error = "{'type': 'error', 'stage': 'forward', 'exception': 'IndexError', 'message': 'Oh'}";
        QVERIFY(dropRun(user, folder,
                        startOfRun() + returnedCall(0) + returnedCall(1) + returnedCall(2) + callLine(3) +
                            recordLine(error) + endOfRun()));
        user.deliver(RequestEnded{.failure = Failure{.message = "A remote engine cannot do this."}});
        QCOMPARE(user.label("scriptState"), "A remote engine cannot do this.");
        VERIFY_CONTAINS(cardText(user, "scriptNotes"), "The script raised IndexError: Oh");
        QCOMPARE(cellText(user, "callsTable", 3, 2), "failed");
        QCOMPARE(user.label("cacheSummary"), "StaticCache before call 3");
        const auto* map = user.find<CacheMap>();
        QVERIFY(map->isVisible() && map->faultMark() == CacheMark(0, 5, true) && map->layers()[1].slots == 5);
    }

    void aNoteThatNamesAFlagOffersTheButtonAndAnErrorIsQuotedOnce() {
        Driver user;
        const ScratchFolder folder;
        const std::string error = "{'type': 'error', 'stage': 'script', 'exception': 'KeyError', 'message': 'Oh'}";
        QVERIFY(dropRun(user, folder, startOfRun() + returnedCall(0) + recordLine(error) + endOfRun()));
        user.deliver(std::make_shared<const Explanation>(
            Explanation{.notes = {"It raised KeyError: Oh", "Save it, and name it with -m."},
                        .calls = 1,
                        .model = ModelSummary{}}));
        user.deliver(RequestEnded{});
        QVERIFY(eventually([&] { return user.find<QPushButton>("chooseScriptModel")->isVisible(); }));
        QCOMPARE(cardText(user, "scriptNotes"), "It raised KeyError: Oh\nSave it, and name it with -m.");
    }

    void anotherModelCanBeChosenWhenTheWeightsAreMissing() {
        Driver user;
        const ScratchFolder folder;
        QVERIFY(user.open(fixtureModel("llama")) && dropRun(user, folder, startOfRun() + returnedCall(0) + endOfRun()));
        user.deliver(std::make_shared<const Explanation>(Explanation{.calls = 1}));
        user.deliver(RequestEnded{});
        QVERIFY(eventually([&] { return user.label("scriptVerdict") == "No logits were compared"; }));
        QVERIFY(user.find<QPushButton>("chooseScriptModel")->isVisible());
        user.choose("scriptModel", "explainWithLoaded");
        QCOMPARE(QString::fromStdString(user.backend.newestCommand<ExplainRun>().model),
                 user.state.model.currentChoice().source);
        user.click("stopExplaining");
        QVERIFY(user.backend.controlsOf(user.backend.newest()) == std::vector{Control::Cancel});
    }
};

QTEST_MAIN(GuiScriptTest)
#include "script_test.moc"
