// The Layers panel, and the inspections behind it.
#include "gui/window_driver.h"
#include "inspector/layers_model.h"
#include "state/inspection.h"

#include <QTableView>

using namespace kvscope;
using namespace kvscope::test;

namespace {

class LayersUser : public Driver {
public:
    LayersUser() {
        QObject::connect(&state.requests, &Requests::received, &window, [this](const Event& event) {
            inspections += std::holds_alternative<SharedFindings>(event.content) ? 1 : 0;
        });
    }

    Inspection& inspection = state.inspection;
    QTableView* table = find<QTableView>("layersTable");
    QAbstractItemModel* layers = table->model();
    int inspections = 0;

    std::string cell(int row, int column) const { return layers->index(row, column).data().toString().toStdString(); }

    // Empty while the table is shown.
    std::string placeholder() const { return table->isVisible() ? "" : label("layersPlaceholder"); }

    [[nodiscard]] bool awaitLens() const {
        return eventually([this] { return inspection.state() == Inspection::State::Ready && table->isVisible(); });
    }

    [[nodiscard]] bool chatWith(const char* fixture) const {
        fixAnswerLength(20);
        return open(fixtureModel(fixture)) && ask("the keys");
    }

private:
    QAbstractItemModelTester layersTester_{layers};
};

}  // namespace

class GuiLayersTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() { hideOffscreenWarnings(); }

    void theLensFollowsTheSelectedTokenWhileItIsInSight() {
        LayersUser user;
        QVERIFY(user.chatWith("gemma3"));
        QVERIFY(user.ask("a page"));
        QCOMPARE(user.inspections, 0);

        user.showPanel("Layers");
        for (const int token : {19, 18, 17}) {
            QVERIFY(user.awaitLens());
            const StepRecord& step = *user.turns()[3].tokens[token].record;
            const Prediction& last = user.inspection.findings().lens.back().prediction;
            QCOMPARE(user.inspection.position(), step.position);
            QCOMPARE(last.actual->id, step.generated->chosen.id);
            QVERIFY(last.actual->logit == step.generated->chosen.logit);
            QCOMPARE(user.layers->rowCount(), 4);
            QCOMPARE(user.cell(3, LayersModel::Rank), std::to_string(last.rank));
            VERIFY_CONTAINS(user.label("formingLayer"),
                            last.rank == 1 ? "is the likeliest from layer" : "ends at rank");
            user.state.selection.selectToken(TokenRef{3, token});
            QTest::keyClick(user.find<TranscriptView>("transcript"), Qt::Key_Left);
        }
        QVERIFY(user.awaitLens());

        user.showPanel("Logits");
        const int before = user.inspections;
        user.state.selection.selectToken(TokenRef{1, 2});
        QVERIFY(user.ask("more"));
        QCOMPARE(user.inspections, before);
        QVERIFY(user.inspection.findings().lens.empty());
    }

    void theCacheIsCheckedOnceForEachClick() {
        LayersUser user;
        user.showPanel("Layers");
        QVERIFY(user.chatWith("gemma3") && user.awaitLens());
        QVERIFY(user.table->isColumnHidden(LayersModel::Difference));
        for (int click = 0; click < 2; ++click) {
            user.click("checkCache");
            VERIFY_CONTAINS(user.label("cacheVerdict"), "Recomputing");
            QVERIFY(user.awaitLens());
            VERIFY_CONTAINS(user.label("cacheVerdict"), "matches a recomputation bit for bit");
            QVERIFY(!user.table->isColumnHidden(LayersModel::Difference));
            QCOMPARE(user.cell(2, LayersModel::Difference), "0");
        }
        user.state.selection.selectToken(TokenRef{1, 3});
        QVERIFY(user.awaitLens());
        QVERIFY(!user.inspection.findings().cacheCheck && !user.find<QLabel>("cacheVerdict")->isVisible());
    }

    void aCheckWithNoRoomLeavesTheLensAlone() {
        LayersUser user;
        user.state.model.setEngineOptions({.device = "cpu", .threads = 1, .contextTokens = 64, .cacheTokens = 80});
        user.showPanel("Layers");
        QVERIFY(user.chatWith("llama") && user.awaitLens());
        user.click("checkCache");
        QVERIFY(user.awaitLens());
        QVERIFY(!user.inspection.findings().cacheCheck && !user.inspection.checkFailure().isEmpty());
        QCOMPARE(user.label("cacheVerdict"), user.inspection.checkFailure().toStdString());
    }

    void aLiveInspectorWaitsForAPauseOrASelection() {
        LayersUser user;
        user.state.model.setEngineOptions({.device = "cpu", .threads = 1, .onFull = OnFull::Shift});
        user.showPanel("Layers");
        QVERIFY(user.open(fixtureModel("llama")));
        user.fixAnswerLength(std::numeric_limits<int>::max());
        user.send("the keys");
        QVERIFY(eventually([&] { return user.turns().back().tokens.size() > 3; }));
        VERIFY_CONTAINS(user.placeholder(), "waits for the answer to end");
        QCOMPARE(user.inspections, 0);

        user.state.stream.setPaused(true);
        QVERIFY(user.awaitLens());
        user.state.stream.setPaused(false);
        VERIFY_CONTAINS(user.placeholder(), "waits for the answer to end");
        user.state.selection.selectToken(TokenRef{1, 2});
        QVERIFY(user.awaitLens());
        QCOMPARE(user.inspection.position(), user.turns()[1].tokens[2].record->position);
        QVERIFY(user.state.stream.isRunning());
    }

    void whatCannotBeInspectedSaysWhy() {
        LayersUser user;
        user.showPanel("Layers");
        QVERIFY(eventually([&] { return !user.placeholder().empty(); }));
        VERIFY_CONTAINS(user.placeholder(), "none is loaded");
        QVERIFY(user.chatWith("gemma3") && user.awaitLens());
        user.state.selection.selectPosition(*user.state.selection.inspectedContext(), 0);
        VERIFY_CONTAINS(user.placeholder(), "first token");
        user.state.selection.showRecording(user.turns()[1].capture);
        VERIFY_CONTAINS(user.placeholder(), "A recording");
        user.state.selection.closeRecording();

        user.state.selection.selectToken(TokenRef{1, 2});
        QVERIFY(user.open(fixtureModel("llama")));
        VERIFY_CONTAINS(user.placeholder(), "Another model");
        QVERIFY(user.open(fixtureModel("gemma3")) && user.awaitLens());
        user.click("checkCache");
        QVERIFY(user.awaitLens());
        VERIFY_CONTAINS(user.label("cacheVerdict"), "nothing to check");
    }

    void theModelMarksWhereTheTokenFormsAndTheFirstBadLayer() {
        Findings findings{.cacheCheck = CacheCheck{.layers = {{}, {0.01, 0.5, 7}, {0.02}, {0.03}}, .firstBadLayer = 1}};
        for (const int rank : {1, 9, 1, 1}) {
            const ScoredToken token{.label = "<b>"};
            findings.lens.push_back({{.top = {token}, .actual = token, .rank = rank}, 2});
        }
        LayersModel model;
        const QAbstractItemModelTester tester(&model);
        model.setFindings(findings);
        QCOMPARE(model.formingLayer().value_or(-1), 2);
        const QModelIndex bad = model.index(1, LayersModel::Difference);
        QVERIFY(bad.data(LayersModel::IsBadRole).toBool() &&
                !bad.siblingAtRow(2).data(LayersModel::IsBadRole).toBool());
        QCOMPARE(bad.data().toString(), "0.5");
        VERIFY_CONTAINS(bad.data(Qt::ToolTipRole).toString().toStdString(), "at position 7");
        VERIFY_CONTAINS(model.index(1, 0).data(Qt::ToolTipRole).toString().toStdString(), "9. &lt;b&gt;");
    }
};

QTEST_MAIN(GuiLayersTest)
#include "layers_test.moc"
