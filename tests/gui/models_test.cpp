// Opening, swapping, placing and unloading models and adapters in the real window.
#include "capture/capture_file.h"
#include "common/wording.h"
#include "gui/window_driver.h"
#include "inspector/cache_map.h"
#include "inspector/logits_model.h"
#include "startup.h"

#include <QComboBox>
#include <QTableView>

using namespace kvscope;
using namespace kvscope::test;

namespace {

QStringList devicesShown(const Driver& user) {
    const auto* map = user.find<CacheMap>();
    QStringList devices;
    for (int layer = 0; layer < std::ssize(map->layers()); ++layer) {
        devices << map->deviceOf(layer);
    }
    return devices;
}

float firstLogit(const Driver& user) {
    return user.turns().back().tokens.front().record->generated->top.front().logit;
}

bool onEmulator() {
    return qgetenv("KVSCOPE_TEST_DEVICE") == "cuda";
}

}  // namespace

class ModelsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
        qputenv("HF_HUB_OFFLINE", "1");
    }

    void aGgufFileOpensByDialogOrDrop() {
        Driver user;
        user.click("openFile");
        QVERIFY(user.chooseFile(fixturePath("models/gguf/gemma3-q4_k_m.gguf")) && user.settle());
        VERIFY_CONTAINS(user.label("modelFacts"), "Q5_0");
        QVERIFY(drop(user.window, QUrl::fromLocalFile(fixtureModel("gguf/llama-q4_0.gguf"))) && user.settle());
        VERIFY_CONTAINS(user.find<QPushButton>("model")->toolTip().toStdString(), "Q4_0");
        user.fixAnswerLength(3);
        QVERIFY(user.ask("Hello"));
        QCOMPARE(user.turns().at(1).tokens.size(), 3U);
    }

    void anAdapterIsSwitchedOnAndOffUnderOneChat() {
        Driver user;
        user.fixAnswerLength(3);
        QVERIFY(user.open(fixtureModel("llama")) && user.ask("Hello"));
        const float plain = firstLogit(user);
        const auto logitAgain = [&] {
            const bool loaded = user.settle();
            user.click("regenerate");
            return loaded && user.settle() ? firstLogit(user) : 0;
        };
        auto* toggle = user.find<QAbstractButton>("adapterSwitch");
        QVERIFY(!toggle->isVisible());

        user.choose("model", "chooseAdapter");
        QTest::keyClicks(user.find<QLineEdit>("adapterSource"), fixtureModel("adapters/llama"));
        user.click("applyAdapter");
        const float tuned = logitAgain();
        QVERIFY(toggle->isChecked() && tuned != plain);
        QCOMPARE(user.turns().at(1).modelName, "llama + llama");
        user.click("adapterSwitch");
        QCOMPARE(logitAgain(), plain);
        QVERIFY(!toggle->isChecked());
        user.click("adapterSwitch");
        QCOMPARE(logitAgain(), tuned);

        user.choose("model", "removeAdapter");
        QCOMPARE(logitAgain(), plain);
        QVERIFY(!toggle->isVisible());
        QCOMPARE(user.turns().size(), 2U);
    }

    void anAdapterStaysWithItsOwnModelOnly() {
        Driver user;
        QVERIFY(drop(user.window, QUrl::fromLocalFile(fixtureModel("adapters/llama"))) && user.settle());
        QCOMPARE(user.state.model.summary()->source, fixtureModel("llama").toStdString());
        QCOMPARE(user.find<QLineEdit>("adapter")->text(), fixtureModel("adapters/llama"));

        QVERIFY(!user.open(fixtureModel("absent")));
        user.set("context", "100");
        user.click("applyEngine");
        QVERIFY(user.settle());
        QCOMPARE(titleOf(*user.state.model.summary()), "llama + llama");

        QVERIFY(user.open(fixtureModel("llama-linear")));  // which it would fit
        QVERIFY(!user.find<QAbstractButton>("adapterSwitch")->isVisible());
        user.click("applyEngine");
        QVERIFY(user.settle());
        QCOMPARE(titleOf(*user.state.model.summary()), "llama-linear");
    }

    void anAdapterThatDoesNotFitIsRefusedAndTheModelStays() {
        Driver user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.set("adapter", fixtureModel("adapters/phi3"));
        user.click("applyEngine");
        QVERIFY(user.settle());
        QVERIFY(!user.banner("loadFailure").empty());
        QVERIFY(user.state.stream.canStart() && !user.state.model.adapter());
    }

    void aRestartKeepsTheSplitAndTheAdapter() {
        const QStringList arguments = argumentsOf(parseOptions({{"split", "cuda:0=1,cpu=1"}, {"lora", "a/b"}}).engine);
        QVERIFY(arguments.contains("--split=cuda:0=1,cpu=1") && arguments.contains("--lora=a/b"));
        VERIFY_CONTAINS(errorOf([] { parseOptions({{"split", "gpu=1"}}); }), "gpu=1");
    }

    void unloadingKeepsTheChatAndTheAdapter() {
        Driver user;
        user.fixAnswerLength(3);
        QVERIFY(user.open(fixtureModel("adapters/llama")) && user.ask("Hello"));
        user.choose("model", "unload");
        QVERIFY(user.settle());
        QVERIFY(!user.state.model.summary() && !user.state.stream.canStart());
        QCOMPARE(user.label("deviceLabel"), "");
        user.state.selection.selectToken(TokenRef{1, 0});
        QCOMPARE(devicesShown(user), QStringList({"cpu", "cpu"}));

        user.click("loadAgain");
        QVERIFY(user.settle() && user.ask("More"));
        QCOMPARE(user.banner("unloaded"), "");
        QCOMPARE(user.turns().at(3).modelName, "llama + llama");
    }

    void applyRetriesTheLoadThatFailedAfterAnUnloading() {
        const ScratchFolder folder;
        Driver user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.choose("model", "unload");
        QVERIFY(user.settle() && !user.open(pathText(folder.path())));
        std::filesystem::copy(fixturePath("models/gemma3"), folder.path());
        user.set("context", "100");
        user.click("applyEngine");
        QVERIFY(user.settle());
        QCOMPARE(user.state.model.summary().value().source, toUtf8(folder.path()));
    }

    void aModelFreedByAFailedLoadCanBeLoadedAgain() {
        Driver user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.state.model.setEngineOptions({.device = "cuda:99"});
        QVERIFY(user.settle() && !user.state.model.summary());
        VERIFY_CONTAINS(user.banner("unloaded"), "is unloaded");
        user.click("loadAgain");
        QCOMPARE(user.state.model.requestedChoice().source, fixtureModel("llama"));
    }

    void anAdapterWhoseRemovalFailsKeepsItsSwitch() {
        const ScratchFolder folder;
        std::filesystem::copy(fixturePath("models/llama"), folder.path());
        Driver user;
        user.state.model.open(pathText(folder.path()), fixtureModel("adapters/llama"));
        QVERIFY(user.settle());
        std::filesystem::remove(folder.path() / "config.json");
        user.choose("model", "removeAdapter");
        QVERIFY(user.settle() && !user.banner("loadFailure").empty());
        const auto* toggle = user.find<QAbstractButton>("adapterSwitch");
        QVERIFY(toggle->isVisible() && toggle->isChecked());
    }

    void aRegenerationThatWritesNothingGivesTheOldAnswerBack() {
        Driver user;
        user.fixAnswerLength(3);
        QVERIFY(user.open(fixtureModel("llama")) && user.ask("Hello"));
        const SharedCapture old = user.turns().at(1).capture;
        user.state.chat.regenerate();
        QVERIFY(user.open(fixtureModel("gemma3")));
        QVERIFY(user.turns().at(1).capture == old && user.turns().at(1).tokens.size() == 3);

        user.set("temperature", "warm");
        user.click("regenerate");
        QVERIFY(user.turns().at(1).capture == old);
        QVERIFY(user.state.selection.liveAnswer() == nullptr);  // another model wrote it
    }

    void anotherModelInMidAnswerStopsItAndTokenizesTheChatAfresh() {
        Driver user({.device = "cpu", .threads = 1, .cache = CacheMode::Off});
        user.fixAnswerLength(20);
        QVERIFY(user.open(fixtureModel("llama")));
        connect(&user.state.stream, &AnswerStream::stepped, this, [&] {
            if (user.turns().size() == 2 && user.turns()[1].tokens.size() >= 12) {
                QVERIFY(drop(user.window, QUrl::fromLocalFile(fixtureModel("gemma3"))));
            }
        });
        QVERIFY(user.ask("Hello"));
        const Turn stopped = user.turns().at(1);
        QVERIFY(stopped.finish == Finish::Cancelled && !stopped.tokens.empty());
        QCOMPARE(user.state.model.summary()->name, "gemma3");
        QVERIFY(user.ask("More"));
        QCOMPARE(user.turns().at(1).text, stopped.text);

        // The prompt is that of an engine which never saw the first model.
        std::vector<Message> messages = user.state.conversation.messages({});
        messages.pop_back();
        Requests requests(startLocalBackend());
        RequestSlot load(requests);
        RequestSlot generation(requests);
        std::optional<Answer> expected;
        generation.on<Answer>(this, [&](const Answer& answer) { expected = answer; });
        load.start(LoadModel{fixtureModel("gemma3").toStdString(), {.device = "cpu", .threads = 1}});
        generation.start(Generate{.prompt = messages, .options = {.maxTokens = 1}});
        QVERIFY(eventually([&] { return expected.has_value(); }));
        const auto promptOf = [](const SharedCapture& capture) {
            const CapturedSequence& sequence = capture->sequences.front();
            return std::vector(sequence.tokens.begin(), sequence.tokens.begin() + sequence.promptTokens);
        };
        QVERIFY(promptOf(user.turns().at(3).capture) == promptOf(expected->capture));

        auto* view = user.find<TranscriptView>("transcript");
        const auto visible = std::ranges::find_if(stopped.tokens, [&](const AnswerToken& token) {
            return token.end > token.begin && std::isalpha(static_cast<unsigned char>(stopped.text[token.begin])) != 0;
        });
        QVERIFY(visible != stopped.tokens.end());
        const TokenRef old{1, static_cast<int>(visible - stopped.tokens.begin())};
        QTest::mouseClick(view->viewport(), Qt::LeftButton, {}, view->tokenRect(old).center());
        VERIFY_CONTAINS(user.label("inspecting"), "by an earlier model");
        QCOMPARE(devicesShown(user).size(), 2);  // where Gemma has 4 layers
        const auto* logits = static_cast<LogitsModel*>(user.find<QTableView>("logitsTable")->model());
        QCOMPARE(logits->index(logits->chosenRow(), LogitsModel::Token).data().toString(),
                 visibleToken(visible->record->generated->chosen.label));
    }

    void anOldCaptureShowsNoDevices() {
        Driver user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        Capture capture = readCapture(fixturePath("captures/version-1.kvcap"));
        capture.model.layerDevices.clear();
        user.state.faults.addCapture(std::make_shared<const Capture>(capture));
        QVERIFY(!devicesShown(user).isEmpty());
        QCOMPARE(devicesShown(user).join(""), "");
    }

    void aPlacementIsALastingNote() {
        Driver user;
        user.fixAnswerLength(2);
        QVERIFY(user.open(fixtureModel("llama")));
        ModelSummary model = *user.state.model.summary();
        model.placement = "One layer did not fit.";
        model.notes = {"A tensor is not used.", "A parameter is not applied."};
        user.deliver(ModelLoaded{model});
        QVERIFY(user.ask("Hello"));
        user.click("newChat");
        QCOMPARE(user.banner("placement"),
                 "One layer did not fit.\nA tensor is not used.\nA parameter is not applied.");
        QVERIFY(user.open(fixtureModel("gemma3")));
        QCOMPARE(user.banner("placement"), "");
    }

    void gpusAreListedAndASplitIsShown() {
        if (!onEmulator()) {
            QSKIP("It needs two emulated GPUs, which gui_models_test_emulated has.");
        }
        Driver user({.threads = 1, .contextTokens = 128});
        user.fixAnswerLength(2);
        user.set("split", "cuda:1=1,cuda:0=2,cpu=1");
        user.click("applyEngine");
        QVERIFY(user.open(fixtureModel("gemma3")) && user.ask("Hi"));
        const QStringList split{"cuda:1", "cuda:0", "cuda:0", "cpu"};
        QCOMPARE(devicesShown(user), split);
        QCOMPARE(user.label("deviceLabel"), "CUDA:1 ×1 + CUDA:0 ×2 + CPU ×1");

        auto* devices = user.find<QComboBox>("device");
        QVERIFY(eventually([devices] { return devices->count() == 4; }));
        QTest::keyClick(devices, Qt::Key_End);
        VERIFY_CONTAINS(devices->currentText().toStdString(), "cuda:1 · Emulated GPU");
        user.click("applyEngine");
        VERIFY_CONTAINS(user.label("engineProblem"), "Leave one out");
        user.set("split", "");
        user.click("applyEngine");
        QVERIFY(user.settle());
        QCOMPARE(devicesShown(user), QStringList(4, "cuda:1"));
        user.state.selection.selectToken(TokenRef{1, 0});
        QCOMPARE(devicesShown(user), split);
    }
};

QTEST_MAIN(ModelsTest)
#include "models_test.moc"
