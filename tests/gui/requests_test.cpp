// The served requests: their log and the one that is shown with no widgets, and then the window with a real server.
#include "chat/turn_passages.h"
#include "gui/window_driver.h"
#include "inspector/page_view.h"
#include "shell/preferences.h"
#include "startup.h"
#include "support/saved_conversations.h"

#include <QClipboard>
#include <QComboBox>
#include <QDockWidget>
#include <QNetworkProxy>
#include <QTableView>
#include <QTcpServer>
#include <QTcpSocket>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Messages = std::vector<Message>;
using State = ServedRequest::State;

SharedStepRecord sampled(int position, const std::string& text, int sequence = 0) {
    StepRecord record{.position = position, .layers = std::vector<LayerRecord>(30), .sequence = sequence};
    record.generated = GeneratedToken{.chosen = {.id = position}, .text = text};
    return std::make_shared<const StepRecord>(std::move(record));
}

SharedCapture faultyCapture() {
    Capture capture;
    capture.sequences.push_back({.tokens = {1}, .pieces = {"H"}, .promptTokens = 1});
    capture.fault = Fault{.kind = FaultKind::NonFinite, .position = 0};
    return std::make_shared<const Capture>(std::move(capture));
}

// The state objects that served requests need. The test plays the server's part.
struct Served {
    explicit Served(ServedLimits limits = {}) : list(model, faults, limits) {
        list.log().setModel(ModelSummary{.name = "tiny", .contextTokens = 64});
    }

    void arrive(std::uint64_t number, Prompt prompt, int count = 1) {
        list.log().add({.request = {.number = number}, .commands = {{.prompt = std::move(prompt), .count = count}}});
    }

    // The engine's id of request n is 100 + n.
    void tell(std::uint64_t number, State state, const std::vector<Event::Content>& events = {}, int command = 0) {
        RequestUpdate update{.request = {.number = number, .state = state}};
        update.request.error = state == State::Refused ? "Too <b>long</b>." : "";
        for (const Event::Content& content : events) {
            update.events.push_back({command, {static_cast<RequestId>(100 + number), content}});
        }
        list.log().add(std::move(update));
    }

    // A whole request whose answer has `tokens` tokens.
    void serve(std::uint64_t number, int tokens) {
        arrive(number, Messages{{"user", "Hi"}});
        for (int token = 0; token < tokens; ++token) {
            tell(number, State::Decoding, {sampled(token, "a")});
        }
        tell(number, State::Done, {Answer{.text = std::string(tokens, 'a'), .finish = Finish::Eos}});
    }

    const std::vector<Turn>& turns() const { return selection.shown().turns(); }

    Requests requests{std::make_unique<ScriptedBackend>()};
    ModelState model{requests, {}};
    AnswerSettings settings{model};
    ConversationModel conversation;
    Selection selection{conversation, model};
    AnswerStream stream{requests, model, settings, conversation, selection};
    FaultList faults{selection, stream};
    ServedList list;
    ShownRequest shown{list, selection};
    QAbstractItemModelTester tester{&list};
};

// Returns the whole reply, with its status line.
std::string post(const Driver& user, const QByteArray& path, const QByteArray& body) {
    const QUrl address(user.state.server.address());
    QTcpSocket socket;
    socket.setProxy(QNetworkProxy::NoProxy);
    socket.connectToHost(address.host(), static_cast<quint16>(address.port()));
    socket.write("POST " + path + " HTTP/1.1\r\nHost: " + address.authority().toUtf8() +
                 "\r\nUser-Agent: <i>test</i>/1\r\nConnection: close\r\nContent-Type: application/json\r\n"
                 "Content-Length: " +
                 QByteArray::number(body.size()) + "\r\n\r\n" + body);
    const bool hasEnded = eventually([&] { return socket.state() == QAbstractSocket::UnconnectedState; });
    return hasEnded ? socket.readAll().toStdString() : "";
}

[[nodiscard]] bool listsEnded(const Driver& user, int count) {
    const ServedList& list = user.state.served;
    return eventually([&] { return list.rowCount() == count && list.at(count - 1).request.hasEnded(); });
}

void clickRequest(const Driver& user, int row) {
    auto* table = user.find<QTableView>("requestsTable");
    const QModelIndex index = user.state.served.index(row, ServedList::Question);
    table->scrollTo(index);
    QTest::mouseClick(table->viewport(), Qt::LeftButton, {}, table->visualRect(index).center());
}

void turnServerOn(const Driver& user) {
    QCOMPARE(user.state.server.setOptions({.port = 0}), "");
    user.click("serverSwitch");
}

}  // namespace

class GuiRequestsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        qunsetenv("KVSCOPE_API_KEY");
    }

    void aRequestIsFollowedLiveAndTheChatStays() {
        Served given;
        given.conversation.assign({{.text = "Mine"}, {.role = Turn::Role::Assistant, .finish = Finish::Eos}});
        given.arrive(1, Messages{{"system", "Be"}, {"user", "A"}, {"user", "B\n C"}, {"assistant", "So"}}, 2);
        given.list.refresh();
        QCOMPARE(given.list.index(0, ServedList::Question).data().toString(), "B C");
        given.shown.show({.request = 1, .answer = 1});
        QVERIFY(given.turns().size() == 4 && !given.turns().back().finish);

        const PromptLayout layout{
            .ownTokens = {{1, "Be", PromptToken::fromSystemPrompt, 0, 2}, {2, "B", 1, 0, 1}, {3, "So", 2, 0, 2}}};
        given.tell(1, State::Decoding, {PromptLaidOut{layout, 1}, sampled(2, "x", 0), sampled(2, " y", 1)});
        QVERIFY(eventually([&] { return given.turns().back().text == "So y"; }));
        QCOMPARE(given.selection.inspectedStep().record->sequence, 1);
        for (const auto& [position, row] : {std::pair(0, 0), std::pair(1, 2), std::pair(2, 3), std::pair(3, 3)}) {
            QCOMPARE(given.selection.inspectedContext()->spanAt(position)->turn, row);
        }
        QVERIFY(!given.shown.continuationProblem().isEmpty());

        given.tell(1, State::Done, {Answer{.text = " y", .finish = Finish::Eos, .sequence = 1}});
        given.list.refresh();
        QVERIFY(given.turns().back().text == "So y" && given.shown.continuationProblem().isEmpty());
        given.selection.closeRecording();
        QVERIFY(!given.shown.answer() && given.turns().front().text == "Mine");
    }

    void theVariablesOfTheLastMessageDoNotReachTheChat() {
        Served given;
        std::uint64_t number = 0;
        for (const auto& [name, answer] :
             {std::pair("continue_final_message", "So be it"), std::pair("add_generation_prompt", " be it")}) {
            Prompt prompt = Messages{{"user", "Hi"}, {"assistant", "So"}};
            prompt.variables = {{name, "true"}, {"mood", "calm"}};
            given.arrive(++number, std::move(prompt));
            given.tell(number, State::Done, {Answer{.text = " be it", .finish = Finish::Eos}});
            given.shown.show({.request = number});
            const std::vector<Turn> turns = given.shown.turnsToContinue();
            QCOMPARE(turns.back().text, answer);
            QVERIFY(turns.front().variables == (TemplateVariables{{"mood", "calm"}}));
        }
    }

    void textsIdsAndRefusalsAreShown() {
        Served given;
        given.list.log().add({.request = {.number = 1},
                              .commands = {{.prompt = std::string("Once")}, {.prompt = std::vector<TokenId>{7, 8}}}});
        given.tell(1, State::Prefilling, {PromptLaidOut{{.ownTokens = {{7, "up"}, {8, "on"}}}}}, 1);
        given.tell(1, State::Disconnected);
        given.tell(2, State::Refused);
        given.shown.show({.request = 1});
        QVERIFY(given.turns()[0].text == "Once" && given.turns()[1].finish == Finish::Cancelled);
        given.shown.show({.request = 1, .answer = 1});
        QVERIFY(given.turns()[0].text == "upon" && !given.shown.continuationProblem().isEmpty());
        given.shown.show({.request = 2});
        QVERIFY(given.turns().size() == 1 && given.turns()[0].error == "Too <b>long</b>.");
        given.list.refresh();
        VERIFY_CONTAINS(given.list.index(1, 0).data(Qt::ToolTipRole).toString().toStdString(), "&lt;b&gt;long");
        given.list.clear();
        QVERIFY(given.list.rowCount() == 0 && !given.selection.showsRecording() && given.list.log().heldBytes() == 0);
    }

    void theOldestLoseTheirRecordsAndThenGoButTheShownOneStays() {
        Served given({.requests = 6, .recordBytes = 100'000});
        given.serve(1, 10);
        given.shown.show({.request = 1});
        for (std::uint64_t number = 2; number <= 20; ++number) {
            given.serve(number, 10);
        }
        given.list.refresh();
        QVERIFY(given.list.rowCount() == 6 && given.list.rowOf(1) && given.list.rowOf(16) && !given.list.rowOf(15));
        for (const auto& [number, tokens] : {std::pair(1U, 10U), std::pair(16U, 0U), std::pair(20U, 10U)}) {
            given.shown.show({.request = number});
            QCOMPARE(given.turns().back().tokens.size(), tokens);
            QCOMPARE(given.turns().back().text, "aaaaaaaaaa");
        }
    }

    void aFloodStaysWithinTheLimitsWhileTheWindowIsBlocked() {
        const ServedLimits limits{.textBytes = 1 << 20, .recordBytes = 100'000};
        Served given(limits);
        const std::string huge(1 << 20, 'x');
        for (std::uint64_t number = 1; number <= 200; ++number) {
            given.arrive(number, number % 3 == 0 ? Prompt(huge) : Prompt(Messages{{"user", huge}}));
            if (number % 2 == 0) {
                given.tell(number, State::Refused);
            } else {
                given.tell(number, State::Decoding, {sampled(0, "a"), sampled(1, "b")});
            }
            QVERIFY(given.list.log().heldBytes() <= limits.textBytes + limits.recordBytes);
        }
        given.shown.show({.request = 199});
        VERIFY_CONTAINS(given.turns().back().notices.front(), "too large to keep whole");
    }

    void faultsAreListedWithinALimitAndLeaveTheViewAlone() {
        Served given;
        for (std::uint64_t number = 1; number <= 30; ++number) {
            given.arrive(number, std::string("H"));
            given.tell(number, State::Failed, {Answer{.finish = Finish::Fault, .capture = faultyCapture()}});
            given.list.refresh();
        }
        QCOMPARE(given.faults.rowCount(), mostServedFaults);
        QCOMPARE(given.faults.at(mostServedFaults - 1).origin, "Request 30");
        QVERIFY(!given.selection.showsRecording() && !given.selection.inspectsFault());
    }

    void aLostGpuOrWeightsFileIsToldToTheWindow() {
        Served given;
        const Answer lost{.finish = Finish::Error, .error = "The file has changed."};
        given.arrive(1, std::string("H"));
        given.arrive(2, std::string("H"));
        given.tell(1, State::Failed, {lost});
        given.list.log().setModel(ModelSummary{.name = "reloaded"});
        given.tell(2, State::Failed, {lost});
        given.list.refresh();
        QVERIFY(!given.model.needsReload());

        given.arrive(3, std::string("H"));
        given.tell(3, State::Failed, {lost});
        given.list.refresh();
        QVERIFY(given.model.needsReload() && given.model.restartReason().isEmpty());

        const Fault fault{.kind = FaultKind::DeviceLost, .message = "The GPU is gone.", .remedy = "Restart."};
        given.arrive(4, std::string("H"));
        given.tell(4, State::Failed, {Answer{.finish = Finish::Fault, .fault = fault}});
        given.list.refresh();
        QCOMPARE(given.model.restartReason(), "The GPU is gone. Restart.");
        QVERIFY(given.model.needsReload());

        given.arrive(5, std::string("H"));
        given.tell(5, State::Done, {Answer{.tokens = {1}, .finish = Finish::Eos}});
        given.list.refresh();
        QVERIFY(!given.model.needsReload());
    }

    void requestsCountOnWhenTheServerStartsAgain() {
        Served given;
        given.serve(1, 1);
        given.list.log().noteNewServer();
        given.serve(1, 2);
        given.list.refresh();
        QVERIFY(given.list.rowCount() == 2 && given.list.at(1).request.number == 2);
    }

    void toolCallsAreShownAsCalls() {
        const std::vector<Turn> turns = parsed(bytesOf(fixturePath("conversations/version-2.json"))).content.turns;
        const std::vector<Passage> given = passagesOf(turns[2], false);
        QVERIFY(given.size() == 1 && given[0].language == "Tool call · weather" && given[0].text.contains("Oslo"));
        const std::vector<Passage> written = passagesOf(turns[4], false);
        QVERIFY(written.size() == 2 && written[0].text == "And Ur?" && written[1].text == "{\"city\": \"Ur\"}");
        QCOMPARE(turns[4].text[written[1].sources.front()], '{');
    }

    void pagesOfOtherRequestsHaveRowsOfTheirOwn() {
        const PageMap map{.groups = {{.pages = {PageUse::Own, PageUse::Own}}},
                          .holders = {{.pages = {{0}}, .request = 4}, {.pages = {{1}}, .request = 5}}};
        PageView view;
        view.resize(500, 300);
        view.setStep(std::make_shared<StepRecord>(StepRecord{.pages = std::make_shared<PageMap>(map), .request = 5}), 0,
                     {});
        VERIFY_CONTAINS(view.describe(view.pointOf(0, 0)).toStdString(), "Page 1");
        VERIFY_CONTAINS(view.describe(view.pointOf(0, 0)).toStdString(), "This answer");
        VERIFY_CONTAINS(view.describe(view.pointOf(1, 0)).toStdString(), "Other request");
    }

    void aLayoutFromBeforeThePanelStillRestores() {
        Driver user;
        const Preferences old(pathText(fixturePath("settings/layout-without-requests.ini")));
        QVERIFY(user.window.docks().restore(old.layout()));
        auto* panel = user.find<QDockWidget>("Requests");
        QVERIFY(user.find<QDockWidget>("Conversations")->isHidden() && !panel->isHidden());
        QVERIFY(eventually(
            [&] { return user.window.tabifiedDockWidgets(user.find<QDockWidget>("Timeline")).contains(panel); }));
        panel->close();
        QVERIFY(user.window.docks().restore(user.window.docks().save()) && panel->isHidden());
    }

    void theSwitchExplainsWhyTheServerCannotStart() {
        Driver user;
        QVERIFY(!user.state.server.isOn());
        QTcpServer taken;
        taken.setProxy(QNetworkProxy::NoProxy);
        QVERIFY(taken.listen(QHostAddress::LocalHost));
        QCOMPARE(user.state.server.setOptions({.port = taken.serverPort()}), "");
        user.click("serverSwitch");
        VERIFY_CONTAINS(user.banner("serverProblem"), "already in use");
        QVERIFY(!user.find<QAbstractButton>("serverSwitch")->isChecked());

        user.click("mendServerOptions");
        user.find<QLineEdit>("serverPort")->setText("0");
        user.find<QLineEdit>("serverKey")->clear();
        user.find<QLineEdit>("serverHost")->setText("0.0.0.0");
        user.click("applyServerOptions");
        VERIFY_CONTAINS(user.label("serverOptionsProblem"), "“API key”");
        QVERIFY(user.label("serverOptionsProblem").find("--") == std::string::npos && !user.state.server.isOn());
        user.find<QLineEdit>("serverHost")->clear();
        user.click("applyServerOptions");
        QVERIFY(user.state.server.isOn() && user.banner("serverProblem").empty());
        user.click("copyAddress");
        QCOMPARE(QApplication::clipboard()->text(), user.state.server.address());
        VERIFY_CONTAINS(post(user, "/v1/completions", "{\"prompt\": \"Hi\"}"), " 503 ");

        user.deliver(ModelLoaded{{.name = "far", .remoteAddress = "http://far.example"}});
        QVERIFY(!user.state.server.isOn() && !user.find<QAbstractButton>("serverSwitch")->isEnabled());
        VERIFY_CONTAINS(user.find<QAbstractButton>("serverSwitch")->toolTip().toStdString(), "another server");
    }

    void theOptionsAreRememberedButNotTheKeyOrTheSwitch() {
        const ScratchFolder home;
        const std::filesystem::path file = home.path() / "kvscope.ini";
        const Preferences preferences(pathText(file));
        {
            Driver user;
            startWindow(user.window, {}, preferences);
            serveAtStart(user.state.server, user.state.model, 0);
            QVERIFY(user.state.server.isOn() && preferences.server().port == ServerOptions().port);
            user.click("serverSwitch");
            QCOMPARE(user.state.server.setOptions({.host = "0.0.0.0",
                                                   .port = 4321,
                                                   .apiKey = "sesame",
                                                   .allowedHosts = {"desk.local", "desk:80"},
                                                   .allowedOrigins = {"*"}}),
                     "");
        }
        QVERIFY(bytesOf(file).find("sesame") == std::string::npos);
        Driver user;
        startWindow(user.window, {}, preferences);
        const ServerOptions& options = user.state.server.options();
        QVERIFY(!user.state.server.isOn() && options.host == "0.0.0.0" && options.port == 4321);
        QVERIFY(options.allowedHosts == (std::vector<std::string>{"desk.local", "desk:80"}));
        QVERIFY(options.allowedOrigins == std::vector<std::string>{"*"} && options.apiKey.empty());
        user.click("serverSwitch");
        VERIFY_CONTAINS(user.banner("serverProblem"), "“API key”");
        QVERIFY_THROWS_EXCEPTION(Error, serveAtStart(user.state.server, user.state.model, {}));

        home.write("typed.ini", "[server]\nport=99999\nallowed-hosts=a, b\n");
        const ServerOptions typed = Preferences(pathText(home.path() / "typed.ini")).server();
        QVERIFY(typed.port == ServerOptions().port && typed.allowedHosts.size() == 2);
        home.write("invalid.ini", "[server]\nhost=nowhere\n");
        QCOMPARE(Preferences(pathText(home.path() / "invalid.ini")).server().host, ServerOptions().host);
    }

    void aMissIsExplainedAndItsRequestContinuesAsAChat() {
        const ScratchFolder home;
        const auto bodyAt = [](const QByteArray& time) {
            return "{\"max_tokens\": 4, \"temperature\": 0, \"chat_template_kwargs\": {\"mood\": \"calm\"}, "
                   "\"messages\": [{\"role\": \"system\", \"content\": \"It is " +
                   time +
                   " now. Answer in few words, be kind, and never guess what you do not know.\"}, "
                   "{\"role\": \"user\", \"content\": \"Name a city.\"}]}";
        };
        std::vector<Message> continued;
        {
            Driver user({.device = "cpu", .threads = 1}, home.path());
            turnServerOn(user);
            QVERIFY(user.open(fixtureModel("llama")));
            user.state.settings.setChatSettings({.systemPrompt = "Mine.", .answer = {.maxTokens = 2}});
            QVERIFY(user.ask("Hello"));
            VERIFY_CONTAINS(post(user, "/v1/chat/completions", bodyAt("09:30:15")), " 200 ");
            VERIFY_CONTAINS(post(user, "/v1/chat/completions", bodyAt("09:31:47")), " 200 ");
            QVERIFY(listsEnded(user, 2));

            const std::string chatsContext = user.label("contextUse");
            clickRequest(user, 1);
            const Selection& selection = user.state.selection;
            const CacheMiss miss = user.state.shownRequest.miss().value();
            QCOMPARE(user.label("missExplanation"), explain(miss));
            VERIFY_CONTAINS(user.find<QWidget>("promptDiff")->accessibleDescription().toStdString(), "1:47");
            VERIFY_CONTAINS(user.label("requestFacts"), "<i>test</i>");
            QVERIFY(selection.shown().rowCount() == 3 && selection.inspectedStep().record->generated);
            VERIFY_CONTAINS(user.label("contextUse"),
                            fmt::format("Context {} /", selection.inspectedStep().record->position + 1));
            QVERIFY(user.label("contextUse") != chatsContext);
            user.showPanel("Attention");
            QVERIFY(eventually([&] { return !user.state.inspection.findings().attention.empty(); }));
            user.showPanel("Logits");
            user.click("goToMissedToken");
            QCOMPARE(selection.inspectedPosition(), miss.token);
            QCOMPARE(selection.inspectedContext()->spanAt(miss.token)->turn, 0);
            user.click("goToEarlierRequest");
            VERIFY_CONTAINS(user.label("requestTitle"), "Request 1");
            user.click("leaveRequest");
            QCOMPARE(user.label("contextUse"), chatsContext);
            QVERIFY(!selection.showsRecording() && user.turns().size() == 2 && user.turns()[0].text == "Hello");

            clickRequest(user, 1);
            const int promptTokens = user.state.served.at(1).request.promptTokens;
            user.click("continueAsChat");
            QVERIFY(!selection.showsRecording() && user.ask("Another."));
            QCOMPARE(user.backend.newestCommand<Generate>().prompt.variables.count("mood"), 1U);
            QVERIFY(user.turns().back().firstStep->cachedTokens > promptTokens - 16);
            continued = user.state.conversation.messages({});
            QCOMPARE(continued.size(), 5U);
            QVERIFY(user.window.history().saveAndWait());
        }
        Driver user({.device = "cpu", .threads = 1}, home.path());
        user.window.history().reopenLast();
        QVERIFY(eventually([&] { return !user.turns().empty(); }));
        QVERIFY(user.state.conversation.messages(user.state.settings.chatSettings().systemPrompt) == continued);
        QVERIFY(user.state.conversation.variables().contains("mood") && !user.turns()[2].prompts.empty());
    }

    void severalAnswersAndAFaultReachThePanels() {
        Driver user;
        QVERIFY(user.open(fixtureModel("llama")));
        turnServerOn(user);
        VERIFY_CONTAINS(post(user, "/v1/completions", "{\"prompt\": [\"A\", \"B\"], \"n\": 2, \"max_tokens\": 2}"),
                        " 200 ");
        VERIFY_CONTAINS(post(user, "/v1/completions", "{\"prompt\": [1, 999999]}"), "token_out_of_range");
        QVERIFY(listsEnded(user, 2));
        QVERIFY(user.state.faults.rowCount() == 1 && !user.state.selection.showsRecording());
        clickRequest(user, 0);
        auto* answers = user.find<QComboBox>("requestAnswers");
        QCOMPARE(answers->itemText(3), "Prompt 2 · Answer 2");
        QTest::keyClick(answers, Qt::Key_End);
        const std::vector<Turn>& turns = user.state.selection.recording().turns();
        QVERIFY(turns[0].text == "B" && !turns[1].tokens.empty());
        QTest::keyClick(user.find<QTableView>("requestsTable"), Qt::Key_Down);
        QVERIFY(turns.back().fault && turns.back().fault->kind == FaultKind::TokenOutOfRange);
    }
};

QTEST_MAIN(GuiRequestsTest)
#include "requests_test.moc"
