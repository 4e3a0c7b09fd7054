// The text of a conversation that is in none of its messages: its draft, and the captures of its faults.
#include "capture/capture_file.h"
#include "capture/fault_captures.h"
#include "history_driver.h"

#include <QProcess>
#include <QRegularExpression>

#include <csignal>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

constexpr fs::perms ownerOnly = fs::perms::owner_read | fs::perms::owner_write;

// The shipped program, with all its files in `home`. Its text waits in the message box for a model that never comes.
void startWithDraft(QProcess& program, const Home& home, const QString& limits = {}) {
    auto environment = QProcessEnvironment::systemEnvironment();
    for (const char* variable : {"HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"}) {
        environment.insert(variable, pathText(home.path()));
    }
    program.setProcessEnvironment(environment);
    program.start("bash", {"-c", limits + R"(exec "$0" --prompt "Half a thought")", KVSCOPE_WINDOW});
}

// A chat in which each question that mentions a picture meets a fault.
class FaultyChat : public Keeper {
public:
    explicit FaultyChat(const Home& home) : Keeper(home.path(), optionsIn(home)) {
        fixAnswerLength(2);
        QVERIFY(open(fixtureModel("gemma3")));
    }

    // The file of its capture.
    fs::path fail(const QString& question) const {
        return ask(question) && rest() ? turns().back().capture->file : fs::path();
    }

private:
    static EngineOptions optionsIn(const Home& home) {
        qputenv("XDG_STATE_HOME", pathText(home.path() / "state").toUtf8());
        const auto file = home.write("picture.jinja", "{% for m in messages %}{{ m.content }}"
                                                      "{% if 'picture' in m.content %}<image_soft_token>{% endif %}"
                                                      "{% endfor %}");
        return {.device = "cpu", .threads = 1, .chatTemplate = {.file = file}};
    }
};

}  // namespace

class DraftsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() { hideOffscreenWarnings(); }

    void aDraftStaysWithItsConversation() {
        const Home home;
        const fs::path cities = home.put("cities.json", firstVersion());
        Keeper user(home.path());
        QTest::keyClicks(user.composer(), "A new idea");
        QVERIFY(user.pick("Cities"));
        QCOMPARE(user.composer()->toPlainText(), "");
        QVERIFY(!user.composer()->document()->isUndoAvailable());
        QTest::keyClicks(user.composer(), "And a river?");
        QVERIFY(user.pick("A new idea"));
        QVERIFY(user.turns().empty());
        QCOMPARE(user.composer()->toPlainText(), "A new idea");
        QVERIFY(user.pick("Cities"));
        QCOMPARE(user.composer()->toPlainText(), "And a river?");

        user.composer()->clear();
        QVERIFY(user.pick("A new idea"));
        QCOMPARE(bytesOf(cities), firstVersion());
        user.composer()->clear();
        QVERIFY(user.rest());
        QCOMPARE(user.listed(), QStringList{"Cities"});
        QCOMPARE(home.files().size(), 1U);
    }

    void aDraftIsThereAtTheNextStartUntilItIsSent() {
        const Home home;
        const QString draft = "Two\u00a0lines, \"é😀\"\n  and 2*3*4 ";
        {
            Keeper user(home.path());
            user.composer()->setPlainText(draft);
            QVERIFY(user.window.close());
        }
        QCOMPARE(fs::status(home.files().at(0)).permissions(), ownerOnly);
        {
            Keeper user(home.path());
            user.history.reopenLast();
            QVERIFY(user.rest() && user.load() && user.ask(""));
            QCOMPARE(user.turns().at(0).text, draft.toStdString());
        }
        Keeper user(home.path());
        user.history.reopenLast();
        QVERIFY(user.rest());
        QCOMPARE(user.turns().size(), 2U);
        QCOMPARE(user.composer()->toPlainText(), "");
        QCOMPARE(home.files().size(), 1U);
    }

    void anOpenEditIsKeptAsADraftUnlessItIsCancelled() {
        const Home home;
        const fs::path cities = home.put("cities.json", firstVersion());
        {
            Keeper user(home.path());
            QVERIFY(user.pick("Cities"));
            auto* view = user.find<TranscriptView>("transcript");
            view->edit(1, "Never mind");
            QVERIFY(user.rest());
            user.click("cancelEdit");
            QVERIFY(user.rest());
            QCOMPARE(bytesOf(cities), firstVersion());
            QTest::keyClicks(user.composer(), "Next");
            view->edit(1, "My own answer");
            QVERIFY(user.window.close());
        }
        Keeper user(home.path());
        QVERIFY(user.pick("Cities"));
        QCOMPARE(user.composer()->toPlainText(), "My own answer\nNext");
    }

    void aPromptThatWaitsForTheModelSendsNoOtherDraft() {
        const Home home;
        home.put("cities.json", firstVersion());
        Keeper user(home.path());
        user.window.sendWhenReady("Soon");
        QVERIFY(user.pick("Cities"));
        QTest::keyClicks(user.composer(), "Not yet");
        QVERIFY(user.load());
        QCOMPARE(user.composer()->toPlainText(), "Not yet");
        QVERIFY(user.listed().contains("Soon"));
    }

    void aSignalQuitsAsTheMenuDoes_data() {
        QTest::addColumn<int>("signal");
        QTest::newRow("SIGTERM") << SIGTERM;
        QTest::newRow("SIGINT") << SIGINT;
    }

    void aSignalQuitsAsTheMenuDoes() {
        QFETCH(int, signal);
        const Home home;
        QProcess program;
        startWithDraft(program, home);
        QVERIFY(eventually([&] { return !home.files().empty(); }));
        QCOMPARE(kill(static_cast<pid_t>(program.processId()), signal), 0);
        QVERIFY(program.waitForFinished(patienceMilliseconds));
        QVERIFY(program.exitStatus() == QProcess::NormalExit && program.exitCode() == 0);
        VERIFY_CONTAINS(bytesOf(home.path() / "kvscope" / "kvscope.ini"), "geometry");
        QVERIFY(fs::is_empty(home.path() / "kvscope" / "running" / "kvscope"));

        Keeper user(home.path());
        user.history.reopenLast();
        QVERIFY(user.rest());
        QCOMPARE(user.composer()->toPlainText(), "Half a thought");
    }

    void theWindowOutlivesAFileSizeLimit() {
        const Home home;
        home.write("kvscope/kvscope.log", std::string(5000, '\n'));
        QProcess program;
        startWithDraft(program, home, "ulimit -f 1; ");
        QVERIFY(eventually([&] { return !home.files().empty() || program.state() == QProcess::NotRunning; }));
        program.terminate();
        QVERIFY(program.waitForFinished(patienceMilliseconds));
        QCOMPARE(program.exitStatus(), QProcess::NormalExit);
        VERIFY_CONTAINS(bytesOf(home.files().at(0)), "Half a thought");
    }

    void deletingAConversationTakesItsCapturesAndUndoBringsThemBack() {
        const Home home;
        fs::path secret;
        {
            const FaultyChat user(home);
            secret = user.fail("my secret picture");
        }
        const std::string bytes = bytesOf(secret);
        FaultyChat user(home);
        const fs::path other = user.fail("another picture");
        const fs::path saved = home.write("state/kvscope/captures/mine.kvcap", bytes);

        QVERIFY(user.pick("my secret picture"));
        QTest::keyClicks(user.composer(), "more");
        user.history.remove(user.history.openName());
        QVERIFY(user.rest());
        QVERIFY(!fs::exists(secret) && fs::exists(other) && fs::exists(saved));

        user.history.undoDelete();
        QVERIFY(user.rest());
        QCOMPARE(user.composer()->toPlainText(), "more");
        QCOMPARE(bytesOf(secret), bytes);
        QCOMPARE(fs::status(secret).permissions(), ownerOnly);
        user.history.remove(user.history.openName());
        QVERIFY(user.rest() && !fs::exists(secret));
    }

    void capturesThatAConversationDoesNotNameAreFoundByTheirText() {
        const Home home;
        std::vector<fs::path> captures;
        {
            FaultyChat user(home);
            for (const char* question : {"my secret picture", "another picture"}) {
                user.workbench.newChat();
                const fs::path file = user.fail(question);
                const std::string time = listFaultCaptures(file.parent_path()).back().time;
                captures.push_back(file.parent_path() / ("fault-" + time + '-' + question[0] + ".kvcap"));
                fs::rename(file, captures.back());
            }
        }
        for (const fs::path& file : home.files()) {
            const QString text = QString::fromStdString(bytesOf(file)).remove(QRegularExpression(",\n\"captures.*\\]"));
            home.put(toUtf8(file.filename()), text.toStdString());
        }
        Keeper user(home.path());
        QVERIFY(user.pick("my secret picture"));
        user.history.remove(user.history.openName());
        QVERIFY(user.rest() && !fs::exists(captures[0]) && fs::exists(captures[1]));
    }

    void aConversationCannotNameOtherFilesForDeletion() {
        const Home home;
        const fs::path victim = home.write("state/kvscope/fault-1-2-3.kvcap", "");
        qputenv("XDG_STATE_HOME", pathText(home.path() / "state").toUtf8());
        fs::create_directory(defaultCaptureFolder());
        home.put("odd.json", R"({"captures": ["../fault-1-2-3.kvcap"],)" + firstVersion().substr(1));
        Keeper user(home.path());
        QVERIFY(user.pick("Cities"));
        user.history.remove("odd.json");
        QVERIFY(user.rest() && home.files().empty() && fs::exists(victim));
    }
};

QTEST_MAIN(DraftsTest)
#include "drafts_test.moc"
