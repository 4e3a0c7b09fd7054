// Branches, saved conversations and their list, through the real window.
#include "chat/conversation_export.h"
#include "chat/conversation_file.h"
#include "chat/request_body.h"
#include "history_driver.h"
#include "protocol/message.h"

#include <QDockWidget>
#include <QProcess>

#include <cstdio>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

std::vector<Message> exportedMessages(const std::filesystem::path& file) {
    return std::get<std::vector<Message>>(readRequestFile(file).prompt);
}

// Streams an answer that never ends, a token every 10 ms, and prints how many it has shown.
int streamUntilKilled(const fs::path& home) {
    Keeper user(home);
    if (!user.load()) {
        return 1;
    }
    user.backend.takeOver();
    user.state.chat.send("Go on for ever");
    for (int step = 0;; ++step) {
        const StepRecord record{.position = step, .generated = GeneratedToken{.step = step, .text = "word "}};
        user.deliver(std::make_shared<const StepRecord>(record));
        std::printf("%d\n", step + 1);
        if (std::fflush(stdout) != 0) {
            return 1;
        }
        QTest::qWait(10);
    }
}

}  // namespace

class HistoryTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() { hideOffscreenWarnings(); }

    void editsAndRegenerationsMakeBranchesThatKeepTheirLaterTurns() {
        Keeper user;
        QVERIFY(user.load() && user.ask("One") && user.ask("Two"));
        const Texts first = user.texts();

        user.state.settings.setChatSettings({.answer = {.sampling = {.seed = 2}, .maxTokens = 9, .ignoreEos = true}});
        user.state.chat.regenerateTurn(1);
        QVERIFY(user.settle() && user.turns().size() == 2 && user.ask("Three"));
        const Texts second = user.texts();
        QVERIFY(user.place(1) == (BranchPlace{1, 2}) && second[1] != first[1]);

        user.state.chat.editMessage(1, "Mine");
        QCOMPARE(user.texts(), (Texts{"One", "Mine"}));
        QVERIFY(user.turns()[1].isEdited && user.turns()[1].tokens.empty());
        user.state.chat.switchBranch(1, -2);
        QCOMPARE(user.texts(), first);
        user.state.selection.selectToken(TokenRef{3, 2});
        user.state.chat.switchBranch(1, 1);
        QCOMPARE(user.texts(), second);
        QVERIFY(!user.state.selection.selectedToken());

        user.state.chat.editMessage(0, "Uno");
        QVERIFY(user.settle() && user.texts().size() == 2 && user.turns()[1].tokens.size() == 9);
        user.state.chat.switchBranch(0, 1);
        QCOMPARE(user.turns()[0].text, "Uno");
        user.state.chat.switchBranch(0, -1);
        QCOMPARE(user.texts(), second);
        VERIFY_CONTAINS(user.chatText(), "Three");
    }

    void aBranchThatComesToNothingGivesTheOldTurnsBack() {
        Keeper user;
        QVERIFY(user.load() && user.ask("One") && user.ask("Two"));
        const Texts before = user.texts();
        user.backend.takeOver();
        user.click("regenerate");
        user.deliver(Answer{.finish = Finish::Cancelled});  // as after a Stop before the first token
        QCOMPARE(user.texts(), before);
        QCOMPARE(user.place(3).count, 1);

        user.set("seed", "many");
        user.state.chat.editMessage(0, "Refused");
        QCOMPARE(user.texts(), before);
        QCOMPARE(user.place(0).count, 1);
        QCOMPARE(user.composer()->toPlainText(), "Refused");
    }

    void aKeptCandidatesRivalsBecomeItsSiblings() {
        Keeper user;
        user.state.settings.setAnswerCount(3);
        QVERIFY(user.load() && user.ask("One"));
        const Texts all = user.texts();
        user.click("keep2");
        QVERIFY(user.place(1) == (BranchPlace{1, 3}));
        user.state.chat.switchBranch(1, 1);
        QCOMPARE(user.texts(), (Texts{"One", all[3]}));
    }

    void theLastConversationReopensWithItsBranchesTokensAndSettings() {
        const Home home;
        std::vector<Turn> before;
        std::vector<TokenId> continued;
        {
            Keeper user(home.path());
            QVERIFY(user.load() && user.ask("Earlier"));
            user.click("newConversation");
            user.set("temperature", "0.3");
            user.set("maxTokens", "5");
            user.set("seed", "4");
            QTest::keyClicks(user.find<QPlainTextEdit>("systemPrompt"), "Be brief.");
            QVERIFY(user.ask("One") && user.ask("Two"));
            before = user.turns();
            user.state.chat.editMessage(1, "Mine");
            user.state.chat.switchBranch(1, -1);
            QVERIFY(user.history.saveAndWait());
            const Home untouched;
            fs::copy(home.path(), untouched.path(), fs::copy_options::recursive);
            user.state.steering.continueAnswer(3);
            QVERIFY(user.settle() && user.history.saveAndWait());
            continued = idsOf(user.turns()[3]);
            fs::copy(untouched.path(), home.path(), fs::copy_options::recursive | fs::copy_options::overwrite_existing);
        }
        for (const fs::path& made : {home.folder(), home.files().at(0), home.files().at(1)}) {
            QVERIFY((fs::status(made).permissions() & ~fs::perms::owner_all) == fs::perms::none);
        }
        Keeper user(home.path());
        user.history.reopenLast();
        QVERIFY(user.rest());
        QCOMPARE(user.listed(), (QStringList{"One", "Earlier"}));
        QVERIFY(user.turns().size() == 4 && user.place(1) == (BranchPlace{0, 2}));
        QCOMPARE(user.find<QLineEdit>("temperature")->text(), "0.3");
        QCOMPARE(user.find<QPlainTextEdit>("systemPrompt")->toPlainText(), "Be brief.");
        const Turn& answer = user.turns()[3];
        QVERIFY(answer.text == before[3].text && answer.modelName == before[3].modelName && answer.seed == 4U);
        QCOMPARE(idsOf(answer), idsOf(before[3]));
        for (int token = 0; token < std::ssize(answer.tokens); ++token) {
            QCOMPARE(answer.tokens[token].end, before[3].tokens[token].end);
            QCOMPARE(answer.tokens[token].record->generated->chosen.probability,
                     before[3].tokens[token].record->generated->chosen.probability);
        }
        QCOMPARE(answer.prompts.size(), 1U);
        QCOMPARE(answer.prompts[0]->size(), before[3].prompts[0]->size());
        for (int position = 0; position < answer.prompts[0]->size(); ++position) {
            QVERIFY(answer.prompts[0]->at(position) == before[3].prompts[0]->at(position));
        }
        user.state.selection.selectToken(TokenRef{3, 1});
        for (QDockWidget* dock : user.window.findChildren<QDockWidget*>()) {
            user.window.docks().bringForward(dock->objectName());
            QVERIFY(!dock->grab().isNull());  // each panel copes with a record that has no layers
        }
        QVERIFY(user.open(fixtureModel("llama")));
        user.state.steering.continueAnswer(3);
        QVERIFY(user.settle() && continued.size() > before[3].tokens.size());
        QCOMPARE(idsOf(user.turns()[3]), continued);
    }

    void promptsThatAFullContextShiftedAreSavedWhole() {
        const Home home;
        Keeper user(home.path(), {.device = "cpu", .threads = 1, .contextTokens = 96, .onFull = OnFull::Shift});
        QVERIFY(user.load() && user.ask("One"));
        user.fixAnswerLength(150);
        QVERIFY(user.ask("Two") && user.history.saveAndWait());
        const std::vector<SharedPromptLayout>& live = user.turns().at(3).prompts;
        QVERIFY(live.back()->droppedMessages == 2 && live.back()->droppedAnswerTokens > 0);
        const SavedConversation saved = parsed(bytesOf(home.files().at(0)));
        QCOMPARE(saved.content.turns.at(3).prompts.size(), live.size());
        QCOMPARE(encoded(saved), bytesOf(home.files().at(0)));
    }

    void settingsFollowTheConversationAndANewOneStartsFromTheLast() {
        const Home home;
        const fs::path cities = home.put("cities.json", firstVersion());
        Keeper user(home.path());
        QVERIFY(user.load());
        user.set("maxTokens", "3");
        QVERIFY(user.ask("Short") && user.rest() && user.pick("Cities"));
        QCOMPARE(user.find<QLineEdit>("maxTokens")->text(), "64");
        QCOMPARE(user.find<QPlainTextEdit>("regexText")->toPlainText(), "[A-Z].*");
        QCOMPARE(user.state.settings.constraint()->text, "[A-Z].*");
        QVERIFY(user.list->hasFocus());
        user.click("newConversation");
        QVERIFY(user.turns().empty() && user.state.settings.chatSettings().systemPrompt == "Be brief.");
        QVERIFY(user.pick("Short"));
        QVERIFY(!user.state.settings.constraint() && user.state.settings.chatSettings().systemPrompt.empty());
        user.set("topK", "many");
        QVERIFY(user.pick("Cities") && user.pick("Short"));
        QVERIFY(user.find<QLineEdit>("maxTokens")->text() == "3" && user.find<QLineEdit>("topK")->text().isEmpty());
        QCOMPARE(bytesOf(cities), firstVersion());
        QCOMPARE(home.files().size(), 2U);
    }

    void settingsTypedIntoAnEmptyChatOutlastALookAtAnother() {
        const Home home;
        const fs::path cities = home.put("cities.json", firstVersion());
        Keeper user(home.path());
        auto* prompt = user.find<QPlainTextEdit>("systemPrompt");
        auto* schema = user.find<QPlainTextEdit>("schemaText");
        user.set("topK", "7");
        QTest::keyClicks(prompt, "Rhyme.");
        user.click("constraintToggle");
        user.click("schemaConstraint");
        QTest::keyClicks(schema, "{}");
        QVERIFY(user.pick("Cities"));
        QVERIFY(prompt->toPlainText() == "Be brief." && schema->toPlainText() == "{}");
        user.click("newConversation");
        QVERIFY(prompt->toPlainText() == "Rhyme." && user.find<QLineEdit>("topK")->text() == "7");
        QCOMPARE(user.state.settings.constraint().value().text, "{}");
        QVERIFY(user.rest() && bytesOf(cities) == firstVersion());
        QTest::keySequence(prompt, QKeySequence::Undo);
        QCOMPARE(user.state.settings.chatSettings().systemPrompt, "Be brief.");
    }

    void aFailureInMidAnswerKeepsWhatWasWritten() {
        const Home home;
        Keeper user(home.path());
        QVERIFY(user.load());
        user.backend.takeOver();
        user.state.chat.send("Go on");
        user.deliver(std::make_shared<const StepRecord>(StepRecord{.generated = GeneratedToken{.text = "So far"}}));
        user.deliver(RequestEnded{Failure{.message = "Out of memory."}});
        QCOMPARE(user.texts(), (Texts{"Go on", "So far"}));
        VERIFY_CONTAINS(user.chatText(), "Out of memory.");
        QVERIFY(user.settle() && user.history.saveAndWait());
        const Turn saved = parsed(bytesOf(home.files().at(0))).content.turns.at(1);
        QVERIFY(saved.text == "So far" && saved.finish == Finish::Error && saved.error == "Out of memory.");
    }

    void aHeldDeleteKeyDeletesOneConversation() {
        const Home home;
        home.put("cities.json", firstVersion());
        home.put("towns.json", replaced(firstVersion(), "Cities", "Towns"));
        Keeper user(home.path());
        QVERIFY(user.pick("Cities"));
        user.list->setCurrentIndex(user.list->model()->index(static_cast<int>(user.listed().indexOf("Towns")), 0));
        for (const bool isRepeat : {false, true}) {
            QTest::simulateEvent(user.list, true, Qt::Key_Delete, {}, {}, isRepeat);
            QVERIFY(user.rest() && user.list->currentIndex().isValid());
            QCOMPARE(user.listed(), QStringList{"Cities"});
        }
    }

    void theTextOfAFileWithDamagedTokensCanBeExported() {
        const Home home;
        const std::string damaged = replaced(firstVersion(), "[901,198,185,17,2]", "[901]");
        const fs::path file = home.put("cities.json", damaged);
        Keeper user(home.path());
        QVERIFY(user.pick("Cities") && user.turns().empty());
        VERIFY_CONTAINS(user.banner("historyFailure"), "cities.json");
        user.chooseFromMenu("exportMarkdown");
        QVERIFY(user.chooseFile(home.path() / "out.md") && user.rest());
        VERIFY_CONTAINS(bytesOf(home.path() / "out.md"), "Malmö.");
        QCOMPARE(bytesOf(file), damaged);
    }

    void aFileChangedByHandBetweenSavesIsNotOverwritten() {
        const Home home;
        const fs::path file = home.put("cities.json", firstVersion());
        Keeper user(home.path());
        QVERIFY(user.pick("Cities"));
        user.state.chat.editMessage(1, "Mine");
        QVERIFY(user.history.saveAndWait());
        const std::string byHand = replaced(bytesOf(file), "Mine", "By hand");
        home.put("cities.json", byHand);
        user.state.chat.editMessage(1, "Mine again");
        QVERIFY(user.history.saveAndWait() && bytesOf(file) == byHand && home.files().size() == 2);
    }

    void switchingInMidAnswerStopsItAndKeepsItsText() {
        const Home home;
        home.put("cities.json", firstVersion());
        Keeper user(home.path(), {.device = "cpu", .threads = 1, .cache = CacheMode::Off});
        QVERIFY(user.load() && user.startEndlessAnswer("Endless"));
        std::string text;
        connect(
            &user.state.chat, &ChatState::conversationEnding, this, [&] { text += user.turns().back().text; },
            Qt::SingleShotConnection);
        QVERIFY(user.pick("Cities") && user.settle());
        QCOMPARE(user.turns().at(0).text, "Name a city.");
        QVERIFY(user.pick("Endless"));
        QCOMPARE(user.turns().at(1).text, text);
        QVERIFY(user.turns()[1].finish == Finish::Cancelled && !user.turns()[1].isInterrupted);
    }

    void anAnswerCutOffByAKillReopensAsInterrupted() {
        const Home home;
        QProcess other;
        other.start(QCoreApplication::applicationFilePath(), {"--stream-into", pathText(home.path())});
        const auto savedTokens = [&]() -> std::size_t {
            const auto files = home.files();  // whenever it is there, it is whole
            return files.empty() ? 0 : parsed(bytesOf(files[0])).content.turns.back().tokens.size();
        };
        QVERIFY(eventually([&] { return savedTokens() > 0; }));
        const std::size_t firstSaved = savedTokens();
        QVERIFY(eventually([&] { return savedTokens() > firstSaved; }));
        other.kill();
        QVERIFY(other.waitForFinished(patienceMilliseconds) && other.exitStatus() == QProcess::CrashExit);
        home.put(toUtf8(home.files()[0].filename()) + ".0badf00d.partial", "{");

        Keeper user(home.path());
        user.history.reopenLast();
        QVERIFY(user.rest());
        const Turn& answer = user.turns().at(1);
        QVERIFY(answer.isInterrupted && answer.tokens.size() > firstSaved);
        QCOMPARE(answer.text, QString("word ").repeated(std::ssize(answer.tokens)).toStdString());
        VERIFY_CONTAINS(user.chatText(), "ended while this answer was being written");
        QCOMPARE(user.banner("historyNote"), "");  // the lock died with its holder
        for (const fs::directory_entry& entry : fs::directory_iterator(home.folder())) {
            QVERIFY(entry.path().extension() != ".partial");
        }
    }

    void damagedAndNewerFilesAreNamedAndLeftAlone() {
        const Home home;
        const std::string cut = firstVersion().substr(0, 700);
        const std::string newer = replaced(firstVersion(), "\"version\":1", "\"version\":3");
        const fs::path cutFile = home.put("cut.json", cut);
        const fs::path newerFile = home.put("newer.json", newer);
        {
            Keeper user(home.path());
            QVERIFY(user.listed(ConversationList::DetailRole).contains("From a newer KVScope"));
            QVERIFY(user.load() && user.ask("Mine") && user.pick("cut.json"));
            VERIFY_CONTAINS(user.banner("historyFailure"), "cut.json is not valid JSON");
            QVERIFY(user.pick("newer.json"));
            VERIFY_CONTAINS(user.banner("historyFailure"), "newer.json has version 3");
            user.press(Qt::Key_F2);
            QVERIFY(user.list->findChild<QLineEdit*>() == nullptr);
            QCOMPARE(user.turns().at(0).text, "Mine");
        }
        QVERIFY(bytesOf(cutFile) == cut && bytesOf(newerFile) == newer && home.files().size() == 3);
    }

    void aFailedSaveIsShownAndTriedAgain() {
        const Home home;
        Keeper user(home.path());
        const fs::path obstacle = home.write("kvscope", "a file where the folder should be");
        QVERIFY(user.load() && user.ask("First") && user.rest());
        VERIFY_CONTAINS(user.banner("saveFailure"), "not saved");
        const Texts first = user.texts();
        user.click("newConversation");
        QVERIFY(user.ask("Second") && user.rest() && user.pick("First"));
        QCOMPARE(user.texts(), first);
        QVERIFY(!user.window.close());
        QVERIFY(user.find<QPushButton>("quitUnsaved")->isVisible());

        fs::remove(obstacle);
        QVERIFY(eventually([&] { return user.banner("saveFailure").empty(); }));
        QCOMPARE(home.files().size(), 2U);
        QVERIFY(user.window.close());
    }

    void aSecondCopyNeverOverwritesTheFirst_data() {
        QTest::addColumn<bool>("firstHasLeft");
        QTest::newRow("while both have it open") << false;
        QTest::newRow("from a stale copy") << true;
    }

    void aSecondCopyNeverOverwritesTheFirst() {
        QFETCH(bool, firstHasLeft);
        const Home home;
        const fs::path file = home.put("cities.json", firstVersion());
        Keeper first(home.path());
        QVERIFY(first.pick("Cities"));
        Keeper second(home.path());
        QVERIFY(second.pick("Cities"));
        VERIFY_CONTAINS(second.banner("historyNote"), "open in another");
        second.state.chat.switchBranch(1, 1);
        QVERIFY(second.rest() && home.files().size() == 1);
        second.history.exportTo("cities.json", ExportFormat::Messages, pathText(home.path() / "out.json"));
        QVERIFY(second.rest());
        QCOMPARE(exportedMessages(home.path() / "out.json").back().content, "Quito.");

        const auto writeInFirst = [&] {
            first.state.chat.editMessage(1, "By the first");
            return first.history.saveAndWait();
        };
        if (firstHasLeft) {
            QVERIFY(writeInFirst());
            first.click("newConversation");
            QVERIFY(first.rest());
        }
        second.state.chat.editMessage(1, "By the second");
        QVERIFY(second.rest() && (firstHasLeft || writeInFirst()));
        VERIFY_CONTAINS(second.banner("historyNote"), "Cities (copy)");
        QCOMPARE(home.files().size(), 2U);
        QCOMPARE(parsed(bytesOf(file)).content.turns.back().text, "By the first");
        const fs::path copy = home.folder() / second.history.openName().toStdString();
        QCOMPARE(parsed(bytesOf(copy)).content.turns.back().text, "By the second");
        if (!firstHasLeft) {
            second.history.remove("cities.json");
            QVERIFY(second.rest() && fs::exists(file));
            VERIFY_CONTAINS(second.banner("historyFailure"), "open in another");
        }
    }

    void renameSearchDeleteAndUndo() {
        const Home home;
        const fs::path file = home.put("cities.json", firstVersion());
        Keeper user(home.path());
        QVERIFY(user.load() && user.ask("About <b>rivers</b>") && user.rest());
        QCOMPARE(user.listed(), (QStringList{"About <b>rivers</b>", "Cities"}));
        QVERIFY(user.listed(ConversationList::DetailRole)[1].startsWith("1 March") ||
                user.listed(ConversationList::DetailRole)[1].startsWith("28 February"));

        user.list->setFocus();
        user.press(Qt::Key_Down);
        user.press(Qt::Key_F2);
        QTest::keyClicks(user.find<QLineEdit>("conversationTitle"), "Towns");
        user.press(Qt::Key_Return);
        QVERIFY(eventually([&] { return user.listed().last() == "Towns"; }));
        QCOMPARE(bytesOf(file), replaced(firstVersion(), "Cities", "Towns"));
        QCOMPARE(user.turns().size(), 2U);

        auto* search = user.find<QLineEdit>("conversationSearch");
        QTest::keyClicks(search, "QUITO");  // in a branch that is not shown
        QCOMPARE(user.listed(), QStringList{"Towns"});
        QCOMPARE(user.listed(ConversationList::DetailRole), QStringList{"Quito."});
        QTest::keyClicks(search, "x");
        QVERIFY(user.listed().isEmpty() && user.find<QLabel>("noConversations")->isVisible());
        search->clear();
        QTest::keyClicks(search, "town");
        QTest::keyClick(search, Qt::Key_Return);
        QVERIFY(user.rest() && user.turns().size() == 4);

        const std::string bytes = bytesOf(file);
        for (const bool byKey : {true, false}) {
            user.list->setFocus();
            user.press(Qt::Key_Delete);
            QVERIFY(user.rest() && user.turns().empty() && user.listed().isEmpty() && !fs::exists(file));
            byKey ? user.press(Qt::Key_Z, Qt::ControlModifier) : user.click("undoDelete");
            QVERIFY(user.rest() && user.turns().size() == 4 && user.banner("conversationDeleted").empty());
            QCOMPARE(bytesOf(file), bytes);
        }
    }

    void theShownBranchIsExported() {
        const Home home;
        home.put("cities.json", firstVersion());
        Keeper user(home.path());
        QVERIFY(user.pick("Cities"));
        user.state.chat.editMessage(1, "```c\nint cut");
        user.chooseFromMenu("exportMessages");
        QVERIFY(user.chooseFile(home.path() / "out.json") && user.rest());
        QVERIFY(
            exportedMessages(home.path() / "out.json") ==
            (std::vector<Message>{{"system", "Be brief."}, {"user", "Name a city."}, {"assistant", "```c\nint cut"}}));
        user.chooseFromMenu("exportMarkdown");
        QVERIFY(user.chooseFile(home.path() / "out.md") && user.rest());
        QCOMPARE(bytesOf(home.path() / "out.md"),
                 "# Cities\n\n## System prompt\n\nBe brief.\n\n## You\n\nName a city.\n\n"
                 "## owner/model + owner/adapter (edited)\n\n```c\nint cut\n```\n");
    }
};

int main(int argc, char** argv) {
    const QApplication application(argc, argv);
    if (const QStringList arguments = QApplication::arguments(); arguments.value(1) == "--stream-into") {
        return streamUntilKilled(pathFromUtf8(arguments.value(2).toStdString()));
    }
    HistoryTest test;
    return QTest::qExec(&test, argc, argv);
}

#include "history_test.moc"
