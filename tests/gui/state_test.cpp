// Tests each of the window's state objects with no widgets and no engine, against a scripted backend.
#include "gui/scripted_backend.h"
#include "state/capture_files.h"
#include "state/chat_state.h"
#include "state/inspection.h"
#include "state/steering.h"
#include "state/tools.h"
#include "support/test_support.h"

#include <QSignalSpy>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Controls = std::vector<Control>;

ModelSummary summaryOf(const std::string& source) {
    return {.name = source, .contextTokens = 64, .layers = {{}, {}}, .source = source, .fingerprint = source};
}

SharedStepRecord stepThatSamples(int position, const std::string& text, int sequence = 0) {
    StepRecord record{.position = position, .generated = GeneratedToken{.text = text}};
    record.sequence = sequence;
    record.generated->chosen.id = 100 + position;
    return std::make_shared<const StepRecord>(std::move(record));
}

// The question "Hi" as a prompt of two tokens.
PromptLayout promptOfHi() {
    return {.ownTokens = {{1, "H", 0, 0, 1}, {2, "i", 0, 1, 2}}, .model = "tiny"};
}

SharedCapture captureWithFault() {
    Capture capture{.model = summaryOf("tiny")};
    CapturedSequence& sequence = capture.sequences.emplace_back();
    sequence.tokens = {1, 2};
    sequence.pieces = {"H", "i"};
    sequence.promptTokens = 2;
    capture.fault = Fault{.kind = FaultKind::NonFinite, .position = 1};
    return std::make_shared<const Capture>(std::move(capture));
}

// Each fixture adds to the one before it only what the next objects under test depend on.
struct WithBackend {
    ScriptedBackend& backend = *new ScriptedBackend;  // `requests` owns it
    Requests requests{std::unique_ptr<Backend>(&backend)};

    template <typename... Contents>
    void deliver(Contents... contents) {
        (backend.give(std::move(contents)), ...);
        requests.deliverEvents();
    }
};

struct WithModel : WithBackend {
    WithModel() {
        model.open("tiny");
        deliver(ModelLoaded{summaryOf("tiny")}, RequestEnded{});
    }

    ModelState model{requests, {}};
};

struct WithSelection : WithModel {
    // Adds the question "Hi" and the finished answer "ab", of two tokens.
    void addExchange() {
        conversation.append({.role = Turn::Role::User, .text = "Hi"});
        conversation.append({.role = Turn::Role::Assistant, .contextTokens = 64});
        conversation.addPrompt(conversation.rowCount() - 1, promptOfHi());
        conversation.addSteps({stepThatSamples(1, "a"), stepThatSamples(2, "b")});
        conversation.finish({.text = "ab", .finish = Finish::Length});
    }

    ConversationModel conversation;
    Selection selection{conversation, model};
};

struct WithStream : WithSelection {
    void ask() {
        conversation.append({.role = Turn::Role::User, .text = "Hi"});
        stream.answerLastQuestion();
    }

    AnswerSettings settings{model};
    AnswerStream stream{requests, model, settings, conversation, selection};
};

struct WithInspection : WithStream {
    WithInspection() {
        addExchange();
        panel.setProperty("visible", true);
        inspection.want(&panel, {.lens = true});
    }

    Inspection inspection{requests, model, selection, stream};
    QObject panel;
};

}  // namespace

class GuiStateTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aSlotHearsOnlyItsOwnRequestAndItsRecordsInRuns() {
        WithBackend given;
        RequestSlot first(given.requests);
        RequestSlot second(given.requests);
        std::vector<std::size_t> runs;
        connect(&first, &RequestSlot::stepped, this, [&](const auto& records) { runs.push_back(records.size()); });
        first.start(Generate{});
        second.start(Generate{});
        for (const RequestId request : {1, 1, 2, 1}) {
            given.backend.give(request, stepThatSamples(0, "a"));
        }
        given.deliver(RequestEnded{});
        QCOMPARE(runs, (std::vector<std::size_t>{2, 1}));
        QVERIFY(first.isRunning() && !second.isRunning() && given.backend.controlsOf(1).empty());
    }

    void aSlotCancelsTheRequestThatItSupersedesAndIgnoresItsEnd() {
        WithBackend given;
        RequestSlot slot(given.requests);
        slot.start(UnloadModel{});
        slot.start(UnloadModel{});
        QVERIFY(given.backend.controlsOf(1) == Controls{Control::Cancel});
        given.backend.give(1, RequestEnded{.wasCancelled = true});
        given.deliver();
        QVERIFY(slot.isRunning());
    }

    void aLoadIsInteractiveAndNamesACaptureFolder() {
        const WithModel given;
        const auto& load = given.backend.newestCommand<LoadModel>();
        QVERIFY(load.model == "tiny" && load.options.interactive && !load.options.captureFolder.empty());
        QVERIFY(given.model.isReady());
    }

    void aFailedLoadKeepsTheOldModelUnlessTheBackendHasDroppedIt() {
        WithModel given;
        std::vector<ErrorKind> kinds;
        connect(&given.model, &ModelState::loadFailed, this,
                [&](const Failure& failure) { kinds.push_back(failure.kind); });
        given.model.open("gated");
        given.deliver(RequestEnded{Failure{ErrorKind::NeedsAccessToken, "No."}});
        QVERIFY(given.model.isReady() && given.model.currentChoice().source == "tiny");

        given.model.open("huge");
        given.deliver(ModelUnloaded{});
        QVERIFY(given.model.summary() && !given.model.isReady());
        given.deliver(RequestEnded{Failure{.message = "It does not fit."}});
        QVERIFY(given.model.isUnloaded() && given.model.requestedChoice().source == "huge");
        QVERIFY(kinds == (std::vector{ErrorKind::NeedsAccessToken, ErrorKind::BadInput}));
    }

    void aSupersededLoadThatSucceedsStillCounts() {
        WithModel given;
        given.model.open("first");
        given.backend.give(ModelLoaded{summaryOf("first")});
        given.backend.give(RequestEnded{});
        given.model.open("second");
        given.deliver();
        QVERIFY(given.model.isLoading());
        given.deliver(RequestEnded{.wasCancelled = true});
        QCOMPARE(given.model.currentChoice().source, "first");
    }

    void theNumberOfAnswersIsLimitedByTheEngine() {
        WithModel given;
        AnswerSettings settings(given.model);
        settings.setAnswerCount(4);
        const QSignalSpy changes(&settings, &AnswerSettings::changed);
        given.model.setEngineOptions({.parallel = 2});
        QVERIFY(settings.answerCount() == 2 && changes.count() == 1);
    }

    void settingsSayWhenTheyAreGreedyOrUnusable() {
        WithModel given;
        AnswerSettings settings(given.model);
        QVERIFY(!settings.samplesGreedily() && settings.problem().isEmpty());
        settings.replace({.answer = {.sampling = {.topK = 1}}}, Constraint{Constraint::Kind::Regex, ""});
        QVERIFY(settings.samplesGreedily());
        VERIFY_CONTAINS(settings.problem().toStdString(), "The constraint is empty");
    }

    void theSelectionMovesWithinAnAnswerAndFromThePromptIntoIt() {
        WithSelection given;
        given.addExchange();
        Selection& selection = given.selection;
        QVERIFY(selection.inspectedPosition() == 3 && !selection.canSelectBeside(1));
        selection.selectBeside(-1);
        QVERIFY(selection.selectedToken() == (TokenRef{1, 0}) && selection.inspectedStep().record->position == 1);
        selection.selectText(0, 1);
        QCOMPARE(selection.selectedPromptToken().value().position, 1);
        selection.selectBeside(1);
        QVERIFY(selection.selectedToken() == (TokenRef{1, 0}) && !selection.selectedPromptToken());
    }

    void noAnswerIsLiveAfterALoad() {
        WithSelection given;
        given.addExchange();
        QCOMPARE(given.selection.liveAnswer(), &given.conversation.turns()[1]);
        given.model.reload();
        given.deliver(ModelUnloaded{}, ModelLoaded{summaryOf("tiny")}, RequestEnded{});
        QVERIFY(given.selection.liveAnswer() == nullptr);
    }

    void anAnswerStreamsIntoTheConversationUntilItEnds() {
        WithStream given;
        given.ask();
        given.deliver(PromptLaidOut{promptOfHi()}, stepThatSamples(1, "a"), Notice{"Turns were dropped."});
        const Turn& answer = given.conversation.turns().at(1);
        QVERIFY(given.stream.isRunning() && answer.text == "a" && answer.notices.size() == 1);
        given.stream.stop();
        QVERIFY(given.backend.controlsOf(given.backend.newest()) == Controls{Control::Cancel});
        given.deliver(stepThatSamples(2, "b"), Answer{.text = "ab"}, RequestEnded{});
        QVERIFY(given.stream.canStart() && answer.tokens.size() == 2 && answer.finish == Finish::Cancelled);
    }

    void aRefusedQuestionComesBackAsADraft() {
        WithStream given;
        const QSignalSpy refusals(&given.stream, &AnswerStream::refused);
        given.ask();
        given.deliver(RequestEnded{Failure{.message = "Too long."}});
        QVERIFY(given.conversation.turns().empty() && given.stream.canStart());
        QCOMPARE(refusals.value(0), (QVariantList{"Too long.", "Hi"}));
    }

    void aPauseHoldsTheNextAnswerAndEndsWithIt() {
        WithStream given;
        given.stream.setPaused(true);
        given.ask();
        QVERIFY(given.backend.newestCommand<Generate>().allowedTokens == 0);
        given.stream.allowOneToken();
        QVERIFY(given.backend.controlsOf(given.backend.newest()) == Controls{Control::StepOneToken});
        given.deliver(Answer{}, RequestEnded{});
        given.ask();
        QVERIFY(!given.stream.isPaused() && !given.backend.newestCommand<Generate>().allowedTokens);
    }

    void aLoadAbandonsTheAnswerAndItsLateTokens() {
        WithStream given;
        given.ask();
        given.deliver(stepThatSamples(1, "a"));
        given.backend.give(stepThatSamples(2, "b"));
        given.model.open("other");
        given.deliver();
        const Turn& answer = given.conversation.turns().at(1);
        QVERIFY(!given.stream.isRunning() && answer.text == "a" && answer.finish == Finish::Cancelled);
    }

    void anEditedQuestionIsAnsweredInANewBranch() {
        WithStream given;
        ChatState chat(given.conversation, given.selection, given.stream);
        given.addExchange();
        chat.editMessage(0, "Hello");
        const auto& messages = std::get<std::vector<Message>>(given.backend.newestCommand<Generate>().prompt);
        QVERIFY(messages.size() == 1 && messages[0].content == "Hello");
        chat.switchBranch(0, -1);
        QVERIFY(!given.stream.isRunning() && given.conversation.turns().at(1).text == "ab");
        QCOMPARE(given.conversation.placeOf(0).count, 2);
    }

    void theChatWaitsUntilACandidateIsKept() {
        WithStream given;
        ChatState chat(given.conversation, given.selection, given.stream);
        const QSignalSpy refusals(&chat, &ChatState::refused);
        given.settings.setAnswerCount(2);
        chat.send("Hi");
        QCOMPARE(given.backend.newestCommand<Generate>().count, 2);
        given.deliver(Answer{.text = "b", .finish = Finish::Eos, .sequence = 1});
        chat.send("More");
        QCOMPARE(refusals.count(), 1);
        chat.keepCandidate(1);
        QVERIFY(given.backend.controlsOf(given.backend.newest()) == Controls{Control::Cancel});
        given.deliver(Answer{}, RequestEnded{});
        QVERIFY(chat.canRegenerate() && given.conversation.turns().back().text == "b");
    }

    void aBranchOpensWithTheTokensBeforeItAndTheAlternative() {
        WithStream given;
        Steering steering(given.model, given.settings, given.selection, given.stream);
        given.addExchange();
        steering.branchFrom({1, 1}, {.id = 7});
        QCOMPARE(given.backend.newestCommand<Generate>().options.opening.tokens, (std::vector<TokenId>{101, 7}));
        QCOMPARE(given.conversation.placeOf(1).count, 2);
    }

    void aStepContinuesTheLastAnswerInPlaceByOneToken() {
        WithStream given;
        Steering steering(given.model, given.settings, given.selection, given.stream);
        given.addExchange();
        steering.stepOneToken();
        const auto& command = given.backend.newestCommand<Generate>();
        QVERIFY(command.allowedTokens == 1 && command.options.opening.tokens == (std::vector<TokenId>{101, 102}));
        QCOMPARE(given.conversation.placeOf(1).count, 1);
    }

    void anotherTokenCancelsTheInspectionOfTheLast() {
        WithInspection given;
        const RequestId first = given.backend.newest();
        QCOMPARE(given.backend.newestCommand<InspectionRequest>().position, 2);
        given.selection.selectToken(TokenRef{1, 0});
        QVERIFY(given.backend.controlsOf(first) == Controls{Control::Cancel});
        given.backend.give(first, std::make_shared<const Findings>());
        given.deliver();
        QVERIFY(given.inspection.state() == Inspection::State::Computing);
        given.deliver(std::make_shared<const Findings>(Findings{.lens = {LensLayer{}}}), RequestEnded{});
        QVERIFY(given.inspection.state() == Inspection::State::Ready && given.inspection.findings().lens.size() == 1);
    }

    void anInspectionIsAskedForAgainAfterALoad() {
        WithInspection given;
        given.selection.selectToken(TokenRef{1, 0});
        given.model.reload();
        QVERIFY(given.inspection.state() == Inspection::State::Unavailable);
        given.deliver(ModelUnloaded{}, ModelLoaded{summaryOf("tiny")}, RequestEnded{});
        QCOMPARE(given.backend.newestCommand<InspectionRequest>().position, 1);
    }

    void anInspectionThatFindsTheEngineBusyIsTriedAgain() {
        WithInspection given;
        given.deliver(RequestEnded{Failure{ErrorKind::Busy, "An answer needed the memory."}});
        QCOMPARE(given.inspection.reason(), "An answer needed the memory.");
        const int before = given.backend.requestCount();
        QTRY_COMPARE_WITH_TIMEOUT(given.backend.requestCount(), before + 1, 60'000);
        QVERIFY(given.inspection.state() == Inspection::State::Computing);
    }

    void anAnswersFaultIsListedAndShownInTheChat() {
        WithStream given;
        const FaultList faults(given.selection, given.stream);
        const SharedCapture capture = captureWithFault();
        given.ask();
        given.deliver(Answer{.finish = Finish::Fault, .fault = capture->fault, .capture = capture});
        QVERIFY(faults.rowCount() == 1 && faults.at(0).origin == "Chat");
        QVERIFY(given.selection.inspectsFault() && !given.selection.shownCapture());
    }

    void aCaptureThatCannotBeOpenedIsReported() {
        WithStream given;
        FaultList faults(given.selection, given.stream);
        CaptureFiles files(faults);
        const QSignalSpy failures(&files, &CaptureFiles::failed);
        files.open("missing.kvcap");
        QVERIFY(files.isBusy());
        QTRY_VERIFY_WITH_TIMEOUT(!files.isBusy(), 60'000);
        VERIFY_CONTAINS(failures.value(0).value(0).toString().toStdString(), "missing.kvcap");
    }

    void theLabRunsBesideAnAnswer() {
        WithStream given;
        FaultList faults(given.selection, given.stream);
        Tools tools(given.requests, faults);
        given.ask();
        const RequestId answer = given.backend.newest();
        tools.runLab("nan");
        given.backend.give(answer, stepThatSamples(1, "a"));
        given.deliver(LabResult{.capture = captureWithFault()}, RequestEnded{});
        QVERIFY(faults.rowCount() == 1 && given.selection.shownCapture() && !tools.lab.isRunning());
        QVERIFY(given.stream.isRunning() && given.backend.controlsOf(answer).empty());
        QCOMPARE(given.conversation.turns().at(1).text, "a");
    }
};

QTEST_GUILESS_MAIN(GuiStateTest)
#include "state_test.moc"
