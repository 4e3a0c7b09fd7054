// Uses the real window, with the real engine on the tiny models.
#include "gui/window_driver.h"
#include "inspector/cache_map.h"
#include "inspector/logits_model.h"
#include "platform/system.h"

#include <QApplication>
#include <QFileDialog>
#include <QJsonDocument>
#include <QJsonObject>
#include <QTableView>
#include <QTcpServer>

using namespace kvscope;
using namespace kvscope::test;

class WindowTest : public QObject {
    Q_OBJECT

    ScratchFolder longModel_;
    ScratchFolder hubCache_;
    QTcpServer silentHub_;  // accepts and never answers, so a download lasts until it is stopped

    // Recomputing every step of a long context, an answer lasts for hours unless it is stopped.
    static EngineOptions slowEngine() { return {.device = "cpu", .threads = 1, .cache = CacheMode::Off}; }

    bool startEndlessAnswer(const Driver& user) const {
        user.fixAnswerLength(std::nullopt);
        if (!user.open(pathText(longModel_.path()))) {
            return false;
        }
        user.send("Hello");
        return eventually([&] { return !user.turns().empty() && user.turns().back().tokens.size() >= 3; });
    }

    bool startEndlessDownload(const Driver& user) {
        while (silentHub_.nextPendingConnection() != nullptr) {
        }
        user.click("starter");
        return eventually([this] { return silentHub_.hasPendingConnections(); });
    }

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
        QVERIFY(silentHub_.listen(QHostAddress::LocalHost));
        qputenv("HF_ENDPOINT", "http://127.0.0.1:" + QByteArray::number(silentHub_.serverPort()));
        qputenv("HF_HOME", pathText(hubCache_.path()).toUtf8());
        qputenv("no_proxy", "127.0.0.1");
        for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"}) {
            qunsetenv(name);
        }

        std::filesystem::copy(fixturePath("models/llama"), longModel_.path());
        const std::string text = readFile(longModel_.path() / "config.json", 1 << 20);
        QJsonObject config = QJsonDocument::fromJson(QByteArray::fromStdString(text)).object();
        config["max_position_embeddings"] = 8192;
        longModel_.write("config.json", QJsonDocument(config).toJson().toStdString());
    }

    void aSentMessageIsAnsweredAndInspected() {
        Driver user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        QCOMPARE(user.find<QAbstractButton>("model")->text(), "gemma3");
        VERIFY_CONTAINS(user.label("deviceLabel"), "CPU");
        user.fixAnswerLength(40);
        QTest::keyClicks(user.composer(), "Hello");
        QTest::keyClick(user.composer(), Qt::Key_Return, Qt::ShiftModifier);
        QTest::keyClicks(user.composer(), "there");
        QVERIFY(user.turns().empty());
        user.click("send");
        QVERIFY(user.settle());

        QCOMPARE(user.turns().size(), 2U);
        QCOMPARE(user.turns()[0].text, "Hello\nthere");
        QCOMPARE(user.turns()[1].tokens.size(), 40U);
        QVERIFY(user.composer()->toPlainText().isEmpty());
        VERIFY_CONTAINS(user.chatText(), "Max tokens");

        const int position = user.turns()[1].latestStep->position;
        const LayerRecord& layer = user.find<CacheMap>()->layers().front();
        QCOMPARE(layer.last, position);
        QCOMPARE(layer.first, position - 15);
        QCOMPARE(user.label("contextUse"), "Context " + std::to_string(position + 1) + " / 512");
        VERIFY_CONTAINS(user.label("speed"), "Answer");

        QVERIFY(user.ask("More"));
        QVERIFY(user.turns()[3].latestStep->cachedTokens > 0);
    }

    void anAnswerStreamsUntilItIsStopped_data() {
        QTest::addColumn<bool>("byKey");
        QTest::newRow("button") << false;
        QTest::newRow("escape") << true;
    }

    void anAnswerStreamsUntilItIsStopped() {
        QFETCH(bool, byKey);
        Driver user(slowEngine());
        QVERIFY(startEndlessAnswer(user));
        const std::string shown = user.chatText();
        const std::string context = user.label("contextUse");
        QVERIFY(eventually([&] { return user.chatText() != shown && user.label("contextUse") != context; }));
        user.send("Too early");
        QCOMPARE(user.turns().size(), 2U);

        byKey ? QTest::keyClick(user.composer(), Qt::Key_Escape) : user.click("stop");
        QVERIFY(user.settle());
        QVERIFY(user.turns()[1].finish == Finish::Cancelled);
        QVERIFY(!user.turns()[1].text.empty());
        QCOMPARE(user.composer()->toPlainText(), "Too early");
    }

    void regenerateReplacesTheAnswerUsingTheSettings() {
        Driver user;
        QVERIFY(user.open(fixtureModel("llama")));
        VERIFY_CONTAINS(user.find<QLineEdit>("temperature")->placeholderText().toStdString(), "(default)");
        user.set("maxTokens", "12");
        user.set("temperature", "1.5");
        user.set("seed", "1");
        QVERIFY(user.ask("Hello"));
        const Turn first = user.turns()[1];
        QVERIFY(first.seed == 1U && first.tokens.size() <= 12);

        const auto regenerateWithSeed = [&](const QString& seed) {
            user.set("seed", seed);
            user.click("regenerate");
            return user.settle() && user.turns().size() == 2;
        };
        QVERIFY(regenerateWithSeed("2"));
        QVERIFY(user.turns()[1].text != first.text);
        QVERIFY(regenerateWithSeed("1"));
        QCOMPARE(user.turns()[1].text, first.text);

        QVERIFY(regenerateWithSeed("many"));
        VERIFY_CONTAINS(user.banner("refusal"), "Seed cannot be \"many\"");
        QCOMPARE(user.turns()[1].text, first.text);

        QTest::keyClicks(user.find<QPlainTextEdit>("systemPrompt"), "Be brief.");
        QVERIFY(regenerateWithSeed("1"));
        QVERIFY(user.turns()[1].latestStep->promptTokens > first.latestStep->promptTokens);
    }

    void aClickedTokenIsInspectedUntilBackToLive() {
        Driver user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        auto* logits = static_cast<LogitsModel*>(user.find<QTableView>("logitsTable")->model());
        const QAbstractItemModelTester tester(logits);
        user.fixAnswerLength(30);
        QVERIFY(user.ask("Hello"));
        const auto shows = [&](int token) {
            const StepRecord& step = *user.turns()[1].tokens[token].record;
            return user.find<CacheMap>()->layers().front().last == step.position &&
                   logits->index(logits->chosenRow(), LogitsModel::Id).data().toInt() == step.generated->chosen.id;
        };
        QVERIFY(shows(29));

        auto* view = user.find<TranscriptView>("transcript");
        const auto& tokens = user.turns()[1].tokens;
        const auto word = std::find_if(tokens.begin() + 2, tokens.end() - 2, [](const AnswerToken& token) {
            const std::string& text = token.record->generated->text;
            return !text.empty() && text.front() >= 'a' && text.front() <= 'z';
        });
        QVERIFY(word != tokens.end() - 2);
        const int index = static_cast<int>(word - tokens.begin());
        QTest::mouseClick(view->viewport(), Qt::LeftButton, {}, view->tokenRect({1, index}).center());
        QVERIFY(shows(index));
        QCOMPARE(user.label("inspecting"), "Token " + std::to_string(index + 1) + " of 30");

        QTest::keyClick(view, Qt::Key_Left);
        QVERIFY(shows(index - 1));
        user.click("nextToken");
        QVERIFY(shows(index));
        user.click("backToLive");
        QVERIFY(shows(29));

        user.click("previousToken");
        QVERIFY(shows(28));
        user.click("regenerate");
        QVERIFY(!user.state.selection.selectedToken());
    }

    void aRefusedPromptKeepsTheDraft() {
        Driver user({.device = "cpu", .threads = 1, .contextTokens = 64});
        QVERIFY(user.open(fixtureModel("llama")));
        const QString draft = QString("q z ").repeated(60);
        QVERIFY(!user.ask(draft));
        VERIFY_CONTAINS(user.banner("refusal"), "64");
        QCOMPARE(user.composer()->toPlainText(), draft);
        QVERIFY(user.turns().empty());

        user.composer()->clear();
        user.fixAnswerLength(std::nullopt);
        QVERIFY(user.ask("Hi"));
        VERIFY_CONTAINS(user.chatText(), "The context is full at 64 tokens.");
    }

    void enterBelongsToAnInputMethodWhileItComposes() {
        Driver user;
        QVERIFY(user.open(fixtureModel("llama3")));
        QTest::keyClicks(user.composer(), "a");
        QInputMethodEvent composing("にほん", {});
        QApplication::sendEvent(user.composer(), &composing);
        QTest::keyClick(user.composer(), Qt::Key_Return);
        QVERIFY(user.turns().empty());

        QInputMethodEvent commit;
        commit.setCommitString("日本");
        QApplication::sendEvent(user.composer(), &commit);
        QTest::keyClick(user.composer(), Qt::Key_Return);
        QCOMPARE(user.turns().at(0).text, "a日本");
    }

    void aFirstPromptWaitsForTheModel() {
        Driver user;
        user.fixAnswerLength(3);
        user.state.model.open(fixtureModel("llama"));
        user.window.sendWhenReady("Hello");
        QVERIFY(eventually([&] { return user.turns().size() == 2 && user.turns()[1].finish; }));
        QCOMPARE(user.turns()[0].text, "Hello");
    }

    void theDoctorAndTheLabRunWhileAnAnswerStreams() {
        Driver user(slowEngine());
        QVERIFY(startEndlessAnswer(user));
        user.choose("diagnose", "runDoctor");
        user.choose("lab", QString::fromStdString(std::string(labScenarios().front().name)));
        QVERIFY(eventually([&] { return !user.state.tools.doctor.isRunning() && !user.state.tools.lab.isRunning(); }));
        VERIFY_CONTAINS(user.label("toolVerdict"), "passed");
        QCOMPARE(user.state.faults.rowCount(), 1);
        const std::size_t written = user.turns().at(1).tokens.size();
        QVERIFY(eventually([&] { return user.turns()[1].tokens.size() > written; }));
        QVERIFY(user.state.stream.isRunning());
    }

    void newChatDropsTheAnswerUnderWay() {
        Driver user(slowEngine());
        QVERIFY(startEndlessAnswer(user));
        user.click("newChat");
        QVERIFY(user.turns().empty());
        user.fixAnswerLength(2);
        QVERIFY(user.ask("Again"));
        QCOMPARE(user.turns()[1].tokens.size(), 2U);
        QVERIFY(user.turns()[1].finish == Finish::Length);
    }

    void aModelDroppedInMidAnswerTakesOverTheChat() {
        Driver user(slowEngine());
        QVERIFY(startEndlessAnswer(user));
        QVERIFY(!drop(user.window, QUrl("https://example.invalid/model")));
        QVERIFY(drop(user.window, QUrl::fromLocalFile(fixtureModel("gemma3") + "/config.json")));
        QVERIFY(user.settle());
        QCOMPARE(user.state.model.summary()->name, "gemma3");
        QVERIFY(user.turns()[1].finish == Finish::Cancelled);
    }

    void engineSettingsReloadAndKeepTheChat() {
        Driver user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.fixAnswerLength(3);
        QVERIFY(user.ask("Hello"));
        user.set("context", "lots");
        user.click("applyEngine");
        VERIFY_CONTAINS(user.label("engineProblem"), "\"lots\"");

        user.set("context", "200");
        user.click("applyEngine");
        QVERIFY(user.settle());
        QCOMPARE(user.label("contextUse"), "Context 0 / 200");
        QVERIFY(user.ask("More"));
        QCOMPARE(user.turns().size(), 4U);
    }

    void aBadModelIsNamedAndTheOldOneStays() {
        Driver user;
        user.click("openFolder");
        auto* folders = user.find<QFileDialog>();
        auto* name = folders->findChild<QLineEdit*>("fileNameEdit");
        name->setText(fixtureModel("llama"));
        QTest::keyClick(name, Qt::Key_Return);
        QVERIFY(eventually([&] { return user.state.stream.canStart(); }));

        const ScratchFolder scratch;
        const auto config = scratch.write("<b>broken/config.json", "{");
        QVERIFY(!user.open(pathText(config.parent_path())));
        VERIFY_CONTAINS(user.banner("loadFailure"), "<b>broken");
        for (const QLabel* label : user.window.findChildren<QLabel*>()) {
            QVERIFY2(label->window() != &user.window || label->textFormat() == Qt::PlainText,
                     qPrintable(label->text()));
        }
        user.fixAnswerLength(2);
        QVERIFY(user.ask("Still there?"));
        QCOMPARE(user.turns().at(1).modelName, "llama");
    }

    void theFallbackBannerNeedsAGpuAndLasts() {
        Driver user({.device = "auto", .threads = 1});
        QVERIFY(user.open(fixtureModel("llama")));
        if (user.state.model.summary()->deviceId != "cpu") {
            QSKIP("This machine has a GPU that works.");
        }
        user.fixAnswerLength(2);
        QVERIFY(user.ask("Hello"));
        user.click("newChat");
        const bool hasGpu = hasNvidiaCard() || qEnvironmentVariableIsSet("KVSCOPE_EMU_DRIVER_VERSION");
        QCOMPARE(user.banner("deviceFallback").empty(), !hasGpu);
        QCOMPARE(user.banner("deviceFallback"), user.state.model.summary()->deviceFallback);

        user.state.model.setEngineOptions({.device = "cpu", .threads = 1});
        QVERIFY(user.settle());
        QCOMPARE(user.banner("deviceFallback"), "");
    }

    void aDownloadCanBeCancelled() {
        Driver user;
        QVERIFY(startEndlessDownload(user));
        user.click("cancelLoad");
        QVERIFY(user.settle());
        QCOMPARE(user.banner("loadFailure"), "");
        QVERIFY(user.find<QAbstractButton>("starter")->isVisible());
    }

    // Neither request ends by itself, so these two hang unless closing cancels it.
    void closingInMidAnswerStopsIt() {
        Driver user(slowEngine());
        QVERIFY(startEndlessAnswer(user));
        QVERIFY(user.state.stream.isRunning());
        QVERIFY(user.window.close());
    }

    void closingInMidLoadStopsIt() {
        Driver user;
        QVERIFY(startEndlessDownload(user));
        QVERIFY(user.state.model.isLoading());
        QVERIFY(user.window.close());
    }
};

QTEST_MAIN(WindowTest)
#include "window_test.moc"
