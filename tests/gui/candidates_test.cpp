// Several answers, their pages, reuse and constraints, in the real window with the real engine on the tiny models.
#include "capture/capture_file.h"
#include "chat/turn_captions.h"
#include "gui/window_driver.h"
#include "inspector/logits_model.h"
#include "inspector/page_view.h"
#include "startup.h"

#include <QComboBox>
#include <QJsonDocument>
#include <QJsonObject>
#include <QListWidget>
#include <QScrollBar>
#include <QTableView>

using namespace kvscope;
using namespace kvscope::test;
namespace {

constexpr const char* longQuestion = "Tell me, in as many words as it takes, all that there is to know about pages.";

class Chooser : public Driver {
public:
    using Driver::Driver;

    std::span<const Turn> candidates() const { return state.conversation.candidates(); }
    TranscriptView* card(int number) const { return find<TranscriptView>(QString("candidate%1").arg(number)); }
    QRect areaOf(int number) const { return {card(number)->mapTo(&window, QPoint()), card(number)->size()}; }
    int inspectedSequence() const { return state.selection.inspectedStep().record->sequence; }

    void wantAnswers(int count) const {
        auto* box = find<QComboBox>("answerCount");
        QTest::keyClick(box, Qt::Key_Home);
        for (int step = 1; step < count; ++step) {
            QTest::keyClick(box, Qt::Key_Down);
        }
    }

    // A button's shortcut acts after a moment.
    [[nodiscard]] bool keepByKey(Qt::Key digit) const {
        QTest::keyClick(composer(), digit, Qt::ControlModifier);
        return eventually([this] { return candidates().empty(); });
    }

    [[nodiscard]] bool allHaveBegun() const {
        return eventually([this] {
            return std::ranges::all_of(candidates(),
                                       [](const Turn& turn) { return turn.finish || turn.tokens.size() >= 3; });
        });
    }

    void clickToken(TranscriptView* view, int turn) const {
        int token = 0;
        while (token < 5 && view->tokenRect({turn, token}).width() < 3) {
            ++token;
        }
        view->showText(view->spanOf(TokenRef{turn, token}));
        QTest::mouseClick(view->viewport(), Qt::LeftButton, {}, view->tokenRect({turn, token}).center());
    }

    QPlainTextEdit* constrain(Constraint::Kind kind, const QString& text) const {
        if (!find<QWidget>("constraintEditor")->isVisible()) {
            click("constraintToggle");
        }
        const bool isRegex = kind == Constraint::Kind::Regex;
        click(isRegex ? "regexConstraint" : "schemaConstraint");
        auto* box = find<QPlainTextEdit>(isRegex ? "regexText" : "schemaText");
        box->selectAll();
        box->insertPlainText(text);
        return box;
    }

    [[nodiscard]] bool isEnforced() const {
        const auto* status = find<QLabel>("constraintStatus");
        return eventually([status] { return status->isVisible() && status->text().contains("is enforced"); });
    }
};

}  // namespace

class CandidatesTest : public QObject {
    Q_OBJECT

    ScratchFolder scratch_;
    ScratchFolder longModel_;

    // Recomputing every step of a long context, an answer lasts for hours unless it is stopped. A step has room
    // for all of the answers, so that none waits for an older one.
    static EngineOptions slowEngine() {
        return {.device = "cpu", .threads = 1, .chunkTokens = 4096, .cache = CacheMode::Off};
    }

    bool startEndlessAnswers(const Chooser& user, int count) const {
        user.fixAnswerLength(std::nullopt);
        user.wantAnswers(count);
        if (!user.open(pathText(longModel_.path()))) {
            return false;
        }
        user.send("Hello");
        return user.allHaveBegun() && std::ssize(user.candidates()) == count;
    }

    static bool askFor(const Chooser& user, int count) {
        user.fixAnswerLength(12);
        user.wantAnswers(count);
        return user.open(fixtureModel("llama")) && user.ask(longQuestion) && std::ssize(user.candidates()) == count;
    }

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
        qputenv("XDG_STATE_HOME", pathText(scratch_.path()).toUtf8());
        std::filesystem::copy(fixturePath("models/llama"), longModel_.path());
        const std::string text = readFile(longModel_.path() / "config.json", 1 << 20);
        QJsonObject config = QJsonDocument::fromJson(QByteArray::fromStdString(text)).object();
        config["max_position_embeddings"] = 8192;
        longModel_.write("config.json", QJsonDocument(config).toJson().toStdString());
    }

    void theKeptCandidateBecomesTheAnswer_data() {
        QTest::addColumn<bool>("byKey");
        QTest::newRow("mouse") << false;
        QTest::newRow("keyboard") << true;
    }

    void theKeptCandidateBecomesTheAnswer() {
        QFETCH(bool, byKey);
        Chooser user;
        QVERIFY(askFor(user, 3));
        const Turn second = user.candidates()[1];
        QVERIFY(second.seed == 2U && second.tokens.size() == 12 && second.text != user.candidates()[0].text);
        QCOMPARE(user.chatText(), longQuestion);
        user.clickToken(user.card(3), 0);
        QVERIFY(user.state.selection.selectedToken() && user.inspectedSequence() == 2);
        QVERIFY(user.find<QPushButton>("inspect3")->isChecked());

        if (byKey) {
            QVERIFY(user.keepByKey(Qt::Key_2));
        } else {
            user.click("keep2");
        }
        QCOMPARE(user.turns().size(), 2U);
        QCOMPARE(user.turns()[1].text, second.text);
        QVERIFY(!user.card(2)->isVisible() && user.composer()->hasFocus());
        user.clickToken(user.find<TranscriptView>("transcript"), 1);
        QVERIFY(user.state.selection.selectedToken());
        QCOMPARE(user.state.selection.inspectedStep().record,
                 second.tokens[user.state.selection.selectedToken()->token].record);
        QCOMPARE(user.state.conversation.messages("").back().content, second.text);
        QVERIFY(user.ask("More"));
        QCOMPARE(user.candidates().size(), 3U);
        QVERIFY(user.candidates()[0].latestStep->cachedTokens >= 32);
    }

    void nothingIsLostBeforeOneIsKept() {
        Chooser user(slowEngine());
        QVERIFY(startEndlessAnswers(user, 2));
        QVERIFY(user.open(fixtureModel("gemma3")));
        QCOMPARE(user.candidates().size(), 2U);
        const Turn second = user.candidates()[1];
        QVERIFY(second.finish == Finish::Cancelled && second.tokens.size() >= 3);

        user.send("Next");
        VERIFY_CONTAINS(user.banner("refusal"), "Keep one");
        QCOMPARE(user.composer()->toPlainText(), "Next");
        user.set("temperature", "warm");
        user.click("regenerate");
        VERIFY_CONTAINS(user.banner("refusal"), "warm");
        QCOMPARE(user.candidates().size(), 2U);

        user.click("keep2");
        QCOMPARE(user.turns().at(1).text, second.text);
        QCOMPARE(user.banner("refusal"), "");
    }

    void stopEndsAllAndRegenerateReplacesAll() {
        Chooser user(slowEngine());
        QVERIFY(startEndlessAnswers(user, 3));
        QCOMPARE(user.inspectedSequence(), 0);
        user.click("inspect3");
        QCOMPARE(user.inspectedSequence(), 2);
        QTest::mouseClick(user.card(2)->viewport(), Qt::LeftButton, {}, {2, 2});
        QCOMPARE(user.inspectedSequence(), 1);
        const int position = user.state.selection.inspectedStep().record->position;
        QVERIFY(eventually([&] { return user.state.selection.inspectedStep().record->position > position; }));
        QTest::keyClick(user.composer(), Qt::Key_3, Qt::AltModifier);
        QVERIFY(eventually([&] { return user.inspectedSequence() == 2; }));

        user.click("stop");
        QVERIFY(user.settle());
        QCOMPARE(std::ranges::count(user.candidates(), Finish::Cancelled, &Turn::finish), 3);
        user.fixAnswerLength(2);
        user.wantAnswers(2);
        QTest::keyClick(user.composer(), Qt::Key_R, Qt::ControlModifier);
        QVERIFY(eventually([&] { return user.candidates().size() == 2; }) && user.settle());
        QVERIFY(user.turns().size() == 3 && user.candidates()[1].tokens.size() == 2 && !user.card(3)->isVisible());
        user.click("newChat");
        QVERIFY(user.turns().empty() && !user.card(1)->isVisible());
    }

    void aCandidateKeptInMidAnswerGoesOn() {
        Chooser user(slowEngine());
        QVERIFY(startEndlessAnswers(user, 2));
        user.click("keep2");
        const std::size_t written = user.turns().at(1).tokens.size();
        QVERIFY(eventually([&] { return user.turns()[1].tokens.size() > written + 2; }));
        user.click("stop");
        QVERIFY(user.settle());
        for (int token = 0; const AnswerToken& drawn : user.turns()[1].tokens) {
            QVERIFY(drawn.record->sequence == 1 && drawn.record->generated->step == token++);
        }
    }

    void keepingOneThatEndedEarlyStopsTheRest() {
        Chooser user(slowEngine());
        user.constrain(Constraint::Kind::Regex, "[a-m]|[n-z][a-z]{2000}");
        user.composer()->setFocus();
        QVERIFY(startEndlessAnswers(user, 8));
        QVERIFY(!user.find<QWidget>("constraintEditor")->isVisible());
        const auto ended = std::ranges::find(user.candidates(), Finish::Eos, &Turn::finish);
        QVERIFY(ended != user.candidates().end() && user.state.stream.isRunning());
        QVERIFY(!user.candidates()[user.inspectedSequence()].finish);
        const std::string text = ended->text;
        const auto* pages = user.find<PageView>();
        QVERIFY(eventually([&] { return pages->describe(pages->pointOf(ended->sequence, 0)).contains("had ended"); }));
        user.click(QString("keep%1").arg(ended->sequence + 1));
        QVERIFY(user.settle());
        QCOMPARE(user.turns().at(1).text, text);
    }

    void aCandidateWithAFaultIsReportedAndCanBeKept() {
        const auto file = scratch_.write("picture.jinja", "{{ messages[0].content }}<image_soft_token>");
        Chooser user({.device = "cpu", .threads = 1, .chatTemplate = {.file = file}});
        user.wantAnswers(2);
        QVERIFY(user.open(fixtureModel("gemma3")) && user.ask("Look"));
        QCOMPARE(user.state.faults.rowCount(), 2);
        VERIFY_CONTAINS(user.state.faults.at(1).outcome.toStdString(), "Answer 2 stopped");
        QCOMPARE(user.find<TranscriptView>("transcript")->faultText(), "Look");
        QTest::keySequence(user.card(2), QKeySequence::SelectAll);
        VERIFY_CONTAINS(user.card(2)->selectedText().toStdString(), "Fault: token_out_of_range");

        user.click("keep1");
        VERIFY_CONTAINS(user.chatText(), "Fault: token_out_of_range");
        user.state.faults.choose(1);
        VERIFY_CONTAINS(user.banner("recording"), "A recording of");
    }

    void aFaultSharedWithADiscardedCandidateComesForward() {
        Chooser user;
        QVERIFY(askFor(user, 2));
        Capture capture = *user.candidates()[1].capture;
        user.backend.takeOver();
        user.click("regenerate");
        user.click("keep2");
        Answer answer;
        answer.text = "So far";
        answer.fault = capture.fault = Fault{.kind = FaultKind::NonFinite};
        answer.capture = std::make_shared<const Capture>(capture);
        for (answer.sequence = 0; answer.sequence < 2; ++answer.sequence) {
            QVERIFY(!user.state.selection.inspectsFault());
            user.deliver(answer);
        }
        QVERIFY(user.state.selection.inspectsFault());
        QCOMPARE(user.state.faults.rowCount(), 1);
        VERIFY_CONTAINS(user.state.faults.at(0).outcome.toStdString(), "The answer stopped there");
    }

    void greedySamplingIsSaidToGiveIdenticalAnswers() {
        Chooser user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.set("temperature", "0");
        QCOMPARE(user.banner("greedy"), "");
        user.wantAnswers(2);
        VERIFY_CONTAINS(user.banner("greedy"), "2 answers would be identical");
        user.set("temperature", "1");
        QCOMPARE(user.banner("greedy"), "");
        user.set("topK", "1");
        VERIFY_CONTAINS(user.banner("greedy"), "identical");
    }

    void cardsWrapWhenTheChatIsNarrow() {
        Chooser user;
        user.window.resize(1600, 720);
        QVERIFY(askFor(user, 3));
        QVERIFY(eventually([&] { return user.areaOf(3).left() > user.areaOf(2).right(); }));
        QCOMPARE(user.areaOf(3).top(), user.areaOf(1).top());
        user.window.resize(1280, 720);
        QVERIFY(eventually([&] { return user.areaOf(3).top() > user.areaOf(1).bottom(); }));
        QCOMPARE(user.areaOf(3).left(), user.areaOf(1).left());
    }

    void parallelAndCacheTokensAreEngineOptions() {
        Chooser user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.wantAnswers(8);
        user.set("parallel", "3");
        user.set("cacheTokens", "256");
        user.click("applyEngine");
        QVERIFY(user.settle());
        QCOMPARE(user.find<QComboBox>("answerCount")->count(), 3);
        QCOMPARE(user.find<QComboBox>("answerCount")->currentText(), "3 answers");
        const QStringList arguments = argumentsOf(user.state.model.engineOptionsFor({}));
        QVERIFY(arguments.contains("--parallel=3") && arguments.contains("--cache-tokens=256"));
        user.set("parallel", "0");
        user.click("applyEngine");
        VERIFY_CONTAINS(user.label("engineProblem"), "from 1 to 256");
    }

    void thePromptsPagesAreShownAsShared() {
        Chooser user;
        QVERIFY(askFor(user, 3));
        auto* pages = user.find<PageView>();
        QVERIFY(pages->isVisible());
        user.clickToken(user.card(3), 0);
        const int shared = (user.candidates()[0].latestStep->promptTokens - 1) / 16;
        QVERIFY(shared >= 2);
        QCOMPARE(user.label("sharedPages"), std::to_string(shared) + " shared");
        const std::string first = pages->describe(pages->pointOf(1, 0)).toStdString();
        VERIFY_CONTAINS(first, "Positions 0 to 15");
        VERIFY_CONTAINS(first, "Used by: Answer 1, Answer 2, Answer 3");
        VERIFY_CONTAINS(pages->describe(pages->pointOf(1, shared)).toStdString(), ": private");
        const QImage picture = pages->viewport()->grab().toImage();
        QCOMPARE(picture.pixelColor(pages->pointOf(2, 0) - QPoint(5, 5)), theme().reused);
        QCOMPARE(picture.pixelColor(pages->pointOf(2, shared)), theme().generated);

        QTest::mouseClick(pages->viewport(), Qt::LeftButton, {}, pages->pointOf(1, 0));
        QVERIFY(!user.state.selection.selectedToken() && user.inspectedSequence() == 1);
        user.click("keep1");
        QVERIFY(!pages->isVisible());

        user.wantAnswers(1);
        user.click("newChat");
        QVERIFY(user.ask("Hi"));
        QCOMPARE(user.label("sharedPages"), "0 shared");
        QVERIFY(pages->countOf(PageUse::Cached) >= shared - 1);
    }

    void aLongSequenceFitsItsRowAndItsPoolScrolls() {
        constexpr int count = 100'000;
        PageMap map{.groups = {{.pages = std::vector(count, PageUse::Own)}},
                    .holders = {{.pages = {std::vector<int>(count)}}}};
        map.groups[0].pages.back() = PageUse::Cached;
        PageView view;
        view.resize(500, 300);
        view.show();
        view.setStep(std::make_shared<StepRecord>(StepRecord{.pages = std::make_shared<PageMap>(map)}), 0, {});
        QVERIFY(view.pointOf(0, count - 1).x() < view.width());
        QCOMPARE(view.viewport()->grab().toImage().pixelColor(view.pointOf(0, count / 2)), theme().generated);
        QCOMPARE(view.countOf(PageUse::Cached), 1);
        QVERIFY(view.verticalScrollBar()->maximum() > 10 * view.height());
    }

    void anAnswerSaysWhatWasReusedAndWhyNot() {
        Chooser user;
        user.fixAnswerLength(4);
        QVERIFY(user.open(fixtureModel("llama")) && user.ask(longQuestion));
        const auto footer = [&] { return footerOf(user.turns().back()).toStdString(); };
        const int prompt = user.turns()[1].latestStep->promptTokens;
        VERIFY_CONTAINS(footer(), "0 of " + std::to_string(prompt) + " prompt tokens reused");
        user.click("regenerate");
        QVERIFY(user.settle());
        VERIFY_CONTAINS(footer(), std::to_string(prompt - 1) + " of " + std::to_string(prompt));

        user.click("newChat");
        QVERIFY(user.ask("Something else"));
        QVERIFY(!user.turns()[1].cacheMiss);
        user.state.settings.setChatSettings({.systemPrompt = "Be brief.", .answer = {.maxTokens = 2}});
        QVERIFY(user.ask("More"));
        VERIFY_CONTAINS(footer(), "The cache missed at token " +
                                      std::to_string(user.turns()[3].cacheMiss.value().token) +
                                      ": the system prompt has changed; ");
    }

    void answersThatWerePausedStillCountOnlyTheirPrompt() {
        Chooser user({.device = "cpu", .threads = 1, .cacheTokens = 256});
        user.fixAnswerLength(150);
        user.wantAnswers(3);
        QVERIFY(user.open(fixtureModel("llama")) && user.ask(longQuestion));
        const auto lastHolderAt = [](const AnswerToken& token) { return token.record->pages->holders.back(); };
        QVERIFY(!lastHolderAt(user.candidates()[0].tokens[5]).pages[0].empty());
        QVERIFY(lastHolderAt(user.candidates()[0].tokens.back()).pages[0].empty());  // paused
        const int shared = (user.candidates()[0].latestStep->promptTokens - 1) / 16 * 16;
        for (const Turn& turn : user.candidates().subspan(1)) {
            QCOMPARE(turn.latestStep->cachedTokens, shared);
            QCOMPARE(footerOf(turn), QString("150 tokens · %1 reused").arg(shared));
        }
    }

    void theEditorPointsAtProblemsAsTheyAreTyped() {
        Chooser user;
        QPlainTextEdit* box = user.constrain(Constraint::Kind::JsonSchema, "{\"const\": \"é😀\",\n");
        QTest::keyClicks(box, " !}");
        auto* problems = user.find<QListWidget>("constraintProblems");
        QVERIFY(eventually([&] { return problems->isVisible() && !box->extraSelections().isEmpty(); }));
        QCOMPARE(box->extraSelections().front().cursor.selectedText(), "!");
        QCOMPARE(user.find<QPushButton>("constraintToggle")->property("look"), "wrong");
        QTest::mouseClick(problems->viewport(), Qt::LeftButton, {},
                          problems->visualItemRect(problems->item(0)).center());
        QCOMPARE(box->textCursor().position(), box->toPlainText().indexOf('!'));

        user.constrain(Constraint::Kind::JsonSchema, "{\"type\": \"string\", \"format\": \"postcode\"}");
        QVERIFY(eventually([&] { return problems->isVisible(); }));
        VERIFY_CONTAINS(problems->item(0)->text().toStdString(), "postcode");
        QCOMPARE(user.find<QPushButton>("constraintToggle")->property("look"), "on");
    }

    void everyExampleAndAFileCanBeUsed() {
        Chooser user;
        QMenu* examples = user.find<QPushButton>("constraintExamples")->menu();
        for (int index = 0; const QAction* example : examples->actions()) {
            user.constrain(index++ < 3 ? Constraint::Kind::JsonSchema : Constraint::Kind::Regex, "(");
            user.choose("constraintExamples", example->objectName());
            QVERIFY(user.isEnforced());
        }
        user.click("openConstraint");
        QVERIFY(user.chooseFile(scratch_.write("regex.txt", "\xef\xbb\xbf"
                                                            "é+\r\n")));
        QVERIFY(eventually([&] { return user.state.settings.constraint()->text == "é+"; }));
        user.click("closeConstraint");
        QCOMPARE(user.find<QPushButton>("constraintToggle")->text(), "Regex");
        user.click("constraintToggle");
        user.click("noConstraint");
        QVERIFY(!user.state.settings.constraint());
    }

    void constrainedTextIsVerbatimAndMarkedWhenCutOff() {
        Chooser user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.constrain(Constraint::Kind::Regex, "\\*\\*bold\\*\\* `x`");
        QVERIFY(user.ask("Hello"));
        QCOMPARE(user.chatText(), "Hello\n\n**bold** `x`");

        user.clickToken(user.find<TranscriptView>("transcript"), 1);
        const GeneratedToken& token = *user.state.selection.inspectedStep().record->generated;
        const auto* logits = static_cast<LogitsModel*>(user.find<QTableView>("logitsTable")->model());
        QCOMPARE(logits->chosenRow(), 10);
        QVERIFY(logits->index(0, 0).data(LogitsModel::BlockedRole).toBool());
        QVERIFY(!logits->index(10, 0).data(LogitsModel::BlockedRole).toBool());
        QCOMPARE(user.label("blocking"), blockingOf(token).toStdString());
        VERIFY_CONTAINS(user.label("blocking"), "10 of the top 10");

        user.fixAnswerLength(2);
        user.click("regenerate");
        QVERIFY(user.settle());
        VERIFY_CONTAINS(user.chatText(), "Incomplete: it ended before it matched the regular expression.");
    }

    void theRemovedProbabilityIsNeverRoundedToAll() {
        GeneratedToken token{.top = {{.blocked = true}, {}, {}}};
        QCOMPARE(blockingOf(token), "");
        token.blockedProbability = 0.25F;
        QCOMPARE(blockingOf(token), "The constraint removed 25.0% of the probability, blocking 1 of the top 3");
        token.blockedProbability = 0.99999F;
        VERIFY_CONTAINS(blockingOf(token).toStdString(), ">99.9%");
    }

    void aRefusedOrStoppedConstraintKeepsTheDraft() {
        Chooser user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.wantAnswers(2);
        user.constrain(Constraint::Kind::JsonSchema, "{\"$ref\": \"other.json\"}");
        QVERIFY(!user.ask("Hello"));
        VERIFY_CONTAINS(user.banner("refusal"), "$ref");
        QVERIFY(user.turns().empty() && user.composer()->toPlainText() == "Hello");

        user.constrain(Constraint::Kind::Regex, "[ab]*a[ab]{40}");  // its automaton grows until it is refused
        // On a busy machine the refusal may come before the click does.
        for (int attempt = 0; attempt < 20 && !user.banner("refusal").empty(); ++attempt) {
            user.click("send");
            user.click("stop");
            QVERIFY(user.settle());
        }
        QCOMPARE(user.banner("refusal"), "");
        QVERIFY(user.turns().empty() && user.composer()->toPlainText() == "Hello");
    }

    void aBatchsCaptureOpensAtItsFault() {
        constexpr int length = 2000;
        Capture capture{
            .model = {.name = "batch", .contextTokens = 4096, .layers = std::vector<LayerSummary>(1), .vocabulary = 9},
            .chunkTokens = 64,
            .fault = Fault{.kind = FaultKind::NonFinite, .sequence = 20, .position = length - 1}};
        capture.sequences.assign(40,
                                 {std::vector<TokenId>(length), std::vector<std::string>(length, "a "), length - 2});
        capture.sequences[20].pieces.back() = "here";
        const auto record =
            std::make_shared<StepRecord>(StepRecord{.position = 15, .fedTokens = 16, .layers = {{.last = 15}}});
        capture.steps = {{.draws = true, .feeds = {{20, length - 1, 1, nullptr}, {39, 0, 16, record, true}}}};
        const auto file = scratch_.path() / "batch.kvcap";
        writeCapture(capture, file);

        Chooser user;
        QVERIFY(drop(user.window, QUrl::fromLocalFile(pathText(file))));
        QVERIFY(eventually([&] { return !user.state.captureFiles.isBusy(); }));
        QCOMPARE(user.banner("commandFailure"), "");
        VERIFY_CONTAINS(user.banner("recording"), "40 sequences ran side by side, and sequence 20 met the fault");
        auto* view = user.find<TranscriptView>("recordedTranscript");
        QCOMPARE(view->faultText(), "here");
        QVERIFY(eventually([&] { return view->viewport()->rect().contains(view->tokenRect({41, 1})); }));
        const std::vector<Turn>& turns = user.state.selection.recording().turns();
        QCOMPARE(turns[40].text.size(), 2U * (length - 2));
        QVERIFY(turns[0].text.size() < length);
        VERIFY_CONTAINS(turns[79].notices.at(0), "after 16 of its 1,998 tokens");
        QTest::keyClick(view, Qt::Key_Left);
        QCOMPARE(user.state.selection.selectedToken()->turn, 41);
    }
};

QTEST_MAIN(CandidatesTest)
#include "candidates_test.moc"
