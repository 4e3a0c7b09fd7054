// The local Backend, as a client on another thread sees it.
#include "files.h"
#include "service/backend.h"
#include "support/model_support.h"

#include <atomic>
#include <deque>
#include <latch>
#include <map>
#include <semaphore>
#include <thread>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Tokens = std::vector<TokenId>;

constexpr int endless = std::numeric_limits<int>::max();

Generate chatOf(int tokens) {
    return {std::vector<Message>{{"user", "the keys"}}, greedy(tokens)};
}

Generate batchLine(int number, int tokens) {
    Generate line{Reference("gemma3").firstTokens(20 + 9 * number), greedy(tokens), 1, number, {}, Origin::Batch};
    line.options.sampling = {.temperature = 1, .seed = number};
    if (number == 1) {
        line.options.constraint = Constraint{Constraint::Kind::Regex, "[a-z ]{400}"};
    }
    return line;
}

Generate served(Generate command) {
    command.origin = Origin::Server;
    command.isInspected = false;
    command.givesDeltas = true;
    return command;
}

InspectionRequest inspectionAt(int position) {
    return {Reference("llama").firstTokens(60), 60, position, {.attention = {1}, .lens = true}};
}

class Client {
public:
    // `onWake` is called by the backend's threads, as part of the listener.
    explicit Client(
        std::function<void()> onWake = [] {}, std::unique_ptr<Backend> given = startLocalBackend())
        : backend(std::move(given)) {
        backend->setListener([this, onWake = std::move(onWake)](bool /*canWait*/) {
            arrived_.release();
            onWake();
        });
    }

    // Returns the request's next event of this type, and skips those before it.
    template <typename Content>
    Content await(RequestId request) {
        for (std::deque<Event::Content>& events = events_[request];; events.pop_front()) {
            while (events.empty()) {
                arrived_.acquire();
                for (Event& event : backend->takeEvents()) {
                    events_[event.request].push_back(std::move(event.content));
                }
            }
            if (const auto* found = std::get_if<Content>(&events.front())) {
                Content content = *found;
                events.pop_front();
                return content;
            }
            if (const auto* ended = std::get_if<RequestEnded>(&events.front())) {
                throw Error("The request ended early. {}", ended->failure.value_or(Failure()).message);
            }
        }
    }

    template <typename Content>
    Content run(Command command) {
        return await<Content>(backend->submit(std::move(command)));
    }

    Failure failureOf(Command command) { return run<RequestEnded>(std::move(command)).failure.value_or(Failure()); }

    void awaitToken(RequestId request) {
        while (!await<SharedStepRecord>(request)->generated) {
        }
    }

    static LoadModel loadOf(const std::filesystem::path& model, EngineOptions options = {}) {
        options.device = testDevice();
        options.threads = 2;
        options.onFull = OnFull::Shift;
        options.interactive = true;
        return {toUtf8(model), options};
    }

    ModelSummary load(const char* fixture, const EngineOptions& options = {}) {
        return run<ModelLoaded>(loadOf(modelPath(fixture), options)).model;
    }

private:
    std::counting_semaphore<> arrived_{0};
    std::map<RequestId, std::deque<Event::Content>> events_;

public:
    std::unique_ptr<Backend> backend;  // last, so that its threads end first
};

}  // namespace

class ServiceTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aRequestWaitsForTheLoadBeforeIt() {
        Client client;
        const RequestId load = client.backend->submitAll({Client::loadOf(modelPath("gemma3")), chatOf(5)});
        QCOMPARE(client.await<ModelOpened>(load).layers, 4);
        QCOMPARE(client.await<ModelLoaded>(load).model.layers, (std::vector<LayerSummary>{{16}, {16}, {0}, {16}}));
        const auto first = client.await<SharedStepRecord>(load + 1);
        QCOMPARE(client.await<Answer>(load + 1).tokens.front(), first->generated->chosen.id);
        QVERIFY(!client.await<RequestEnded>(load + 1).failure);
    }

    void aSecondClientHasItsOwnEventsAndTakesItsRequestsAway() {
        Client window;
        window.load("gemma3");
        const RequestId chat = window.backend->submit(chatOf(endless));
        window.awaitToken(chat);
        {
            Client server([] {}, window.backend->connect());
            const RequestId request = server.backend->submit(served(chatOf(endless)));
            server.await<AnswerDelta>(request);
            server.backend->control(chat, Control::Cancel);  // it is not this client's to cancel
            server.await<AnswerDelta>(request);
            for (const Event& event : server.backend->takeEvents()) {
                QCOMPARE(event.request, request);
                QVERIFY(!std::holds_alternative<SharedStepRecord>(event.content));
            }
        }
        while (window.await<SharedStepRecord>(chat)->pages->holders.size() < 2) {
        }
        while (window.await<SharedStepRecord>(chat)->pages->holders.size() > 1) {
        }
        window.backend->control(chat, Control::Cancel);
        QCOMPARE(window.await<Answer>(chat).finish, Finish::Cancelled);
        QCOMPARE(window.run<EngineMetrics>(ReadMetrics{}).values.at("kvscope:kv_pages_used"), 0);
    }

    void aServedRequestMayHaveMoreAnswersThanRunAtOnce() {
        if (testDevice() != "cpu") {
            QSKIP("Only the CPU gives the same bits in any batch");
        }
        Client client;
        client.load("gemma3", {.parallel = 2});
        Generate five = served(chatOf(6));
        five.count = 5;
        five.options.sampling = {.temperature = 1, .seed = 7};
        const RequestId request = client.backend->submit(five);
        std::map<int, Tokens> answers;
        while (std::ssize(answers) < five.count) {
            const auto answer = client.await<Answer>(request);
            answers[answer.sequence] = answer.tokens;
        }
        QVERIFY(!client.await<RequestEnded>(request).failure);
        Generate last = five;
        last.count = 1;
        last.options.sampling.seed = 11;
        QCOMPARE(client.run<Answer>(last).tokens, answers[4]);

        five.options.maxTokens = endless;
        const RequestId cancelled = client.backend->submit(five);
        client.await<AnswerDelta>(cancelled);
        client.backend->control(cancelled, Control::Cancel);
        for (int answer = 0; answer < five.count; ++answer) {
            QCOMPARE(client.await<Answer>(cancelled).finish, Finish::Cancelled);
        }
        client.await<RequestEnded>(cancelled);
    }

    void aCancelledServedRequestStopsPreparingItsAnswers() {
        std::latch isHeld(1);
        std::latch isCancelled(1);
        std::atomic<bool> holds = false;
        Client client([&] {
            if (holds.exchange(false)) {
                isHeld.count_down();
                isCancelled.wait();
            }
        });
        client.load("gemma3");
        Generate many = served(chatOf(1));
        many.count = mostServedAnswers;
        many.isInspected = true;  // so that each answer gives its layout once it is prepared
        holds = true;
        const RequestId request = client.backend->submit(many);
        isHeld.wait();
        client.backend->control(request, Control::Cancel);
        isCancelled.count_down();
        QVERIFY(client.await<RequestEnded>(request).wasCancelled);
    }

    void theChatGoesAheadOfTheServersQueue() {
        Client client;
        client.load("gemma3", {.parallel = 1});
        const RequestId running = client.backend->submit(served(chatOf(endless)));
        client.await<AnswerDelta>(running);
        // The first of these may slip in while the chat's prompt is still being prepared.
        client.backend->submitAll({served(chatOf(400)), served(chatOf(endless))});
        const RequestId chat = client.backend->submit(chatOf(3));
        client.await<PromptLaidOut>(chat);
        client.backend->control(running, Control::Cancel);
        QCOMPARE(client.await<Answer>(chat).finish, Finish::Length);
    }

    void sampledTokensHaveTheLogprobsThatTheyGetAsAPrompt() {
        Client client;
        client.load("llama");
        Tokens text = Reference("llama").firstTokens(20);
        Generate command = served({text, greedy(1)});
        command.options.logprobs = mostTopCandidates;
        const auto sampled = client.run<AnswerDelta>(command).logprobs.value();
        QCOMPARE(sampled.alternatives.size(), mostTopCandidates);

        text.push_back(sampled.token.id);
        command.prompt = text;
        command.options.maxTokens = 0;
        command.options.scoresPrompt = true;
        const auto scores = client.run<PromptLogprobs>(command).positions;
        QCOMPARE(scores.size(), text.size());
        const float tolerance = testDevice() == "cpu" ? 1e-4F : 0.1F;
        for (int place = 0; place < mostTopCandidates; ++place) {
            QCOMPARE_LT(std::abs(scores.back().alternatives[place].logprob - sampled.alternatives[place].logprob),
                        tolerance);
        }
        QCOMPARE_LT(std::abs(scores.back().token.logprob - sampled.token.logprob), tolerance);
    }

    // The chat and the last line never end by themselves, so everything else happens while they stream.
    void aChatABatchAndAnInspectionEachGetWhatTheyGetAlone() {
        if (testDevice() != "cpu") {
            QSKIP("Only the CPU gives the same bits in any batch");
        }
        const EngineOptions options{.chunkTokens = 8, .parallel = 4};
        Client client;
        client.load("gemma3", options);
        const RequestId chat = client.backend->submit(chatOf(endless));
        client.awaitToken(chat);
        constexpr int lines = 6;
        std::vector<Command> batch{batchLine(0, endless)};
        for (int number = 1; number < lines; ++number) {
            batch.emplace_back(batchLine(number, 30));
        }
        const RequestId firstLine = client.backend->submitAll(batch);
        const RequestId inspection = client.backend->submit(inspectionAt(50));
        const RequestId dropped = client.backend->submit(inspectionAt(59));
        const RequestId comparison = client.backend->submit(
            CompareLogits{Reference("gemma3").tokens, modelPath("gemma3") / "reference_logits.npy", tolerance()});
        const RequestId lab = client.backend->submit(RunLab{"stale-page"});
        client.backend->control(dropped, Control::Cancel);
        client.awaitToken(firstLine);
        client.backend->control(firstLine, Control::Cancel);

        const auto findings = client.await<SharedFindings>(inspection);
        QVERIFY(!client.await<Comparison>(comparison).firstDivergence);
        QVERIFY(client.await<LabResult>(lab).recovered);
        std::vector<Answer> answers;
        answers.reserve(lines);
        for (int number = 0; number < lines; ++number) {
            answers.push_back(client.await<Answer>(firstLine + number));
            QCOMPARE(answers.back().finish, number == 0 ? Finish::Cancelled : Finish::Length);
        }
        client.backend->control(chat, Control::Cancel);
        const auto chatAnswer = client.await<Answer>(chat);
        QCOMPARE(chatAnswer.finish, Finish::Cancelled);
        QVERIFY(chatAnswer.tokens.size() > 60);  // it shared every step of the batch

        const auto alone = [&](Command command) {
            client.load("gemma3", options);
            return client.backend->submit(std::move(command));
        };
        QCOMPARE(client.await<Answer>(alone(chatOf(static_cast<int>(chatAnswer.tokens.size())))).tokens,
                 chatAnswer.tokens);
        for (int number = 0; number < lines; ++number) {
            const Tokens& tokens = answers[number].tokens;
            QCOMPARE(client.await<Answer>(alone(batchLine(number, static_cast<int>(tokens.size())))).tokens, tokens);
        }
        const auto expected = client.await<SharedFindings>(alone(inspectionAt(50)));
        QVERIFY(findings->attention.at(1).heads == expected->attention.at(1).heads);
        QVERIFY(findings->lens.back().prediction.entropy == expected->lens.back().prediction.entropy);
    }

    void aPauseHoldsOneRequestAndLetsThroughOneTokenAtATime() {
        Client client;
        client.load("llama", {.chunkTokens = 4});
        Generate paused = chatOf(endless);
        paused.allowedTokens = 0;
        const RequestId request = client.backend->submit(paused);
        for (int token = 0; token < 3; ++token) {
            QCOMPARE(client.run<Answer>(chatOf(5)).tokens.size(), 5U);
            client.backend->control(request, Control::StepOneToken);
            client.awaitToken(request);
        }
        client.backend->control(request, Control::Cancel);
        QCOMPARE(client.await<Answer>(request).tokens.size(), 3U);

        paused.options.maxTokens = 5;
        const RequestId next = client.backend->submit(paused);
        client.backend->control(next, Control::Resume);
        QCOMPARE(client.await<Answer>(next).tokens.size(), 5U);
        client.run<PromptLaidOut>(paused);  // the backend must be able to close while it is paused
    }

    void aPausedAnswerGivesUpItsPagesToOneThatRuns() {
        Client client;
        client.load("llama", {.cacheTokens = 48});
        const Generate held{Tokens(30, 9), greedy(6), 1, 0, 1};
        const RequestId request = client.backend->submit(held);
        client.awaitToken(request);
        QCOMPARE(client.run<Answer>(Generate{Tokens(30, 8), greedy(6)}).finish, Finish::Length);
        client.backend->control(request, Control::Resume);
        QCOMPARE(client.await<Answer>(request).tokens.size(), 6U);
    }

    // The constrained request's first event comes from the thread that has compiled its grammar, which is held there.
    void aRequestThatIsBeingPreparedHoldsUpNoOther() {
        std::atomic<std::thread::id> worker;
        std::atomic<bool> holdsNextEvent = true;
        std::latch isHeld(1);
        std::latch mayGoOn(1);
        Client client([&] {
            if (worker.load() == std::thread::id()) {
                worker = std::this_thread::get_id();  // which gives the load's events
            } else if (worker.load() != std::this_thread::get_id() && holdsNextEvent.exchange(false)) {
                isHeld.count_down();
                mayGoOn.wait();
            }
        });
        client.load("gemma3");
        Generate line = batchLine(1, 3);
        line.origin = Origin::Chat;
        const RequestId constrained = client.backend->submit(line);
        isHeld.wait();
        const auto other = client.run<Answer>(chatOf(5));
        mayGoOn.count_down();
        QCOMPARE(other.tokens.size(), 5U);
        QCOMPARE(client.await<Answer>(constrained).tokens.size(), 3U);
    }

    void requestsBeyondTheLimitWaitAndCanBeCancelledThere() {
        Client client;
        client.load("llama", {.parallel = 2});
        Generate both = chatOf(endless);
        both.count = 2;
        const RequestId first = client.backend->submit(both);
        client.awaitToken(first);
        const RequestId waiting = client.backend->submitAll({chatOf(2), chatOf(3)});
        client.backend->control(waiting, Control::Cancel);
        QVERIFY(client.await<RequestEnded>(waiting).wasCancelled);
        client.backend->control(first, Control::Cancel);
        QCOMPARE(client.await<Answer>(waiting + 1).tokens.size(), 3U);
        const auto answer = client.await<Answer>(first);
        QCOMPARE(client.await<Answer>(first).seed, answer.seed + 1);
        both.count = 3;
        VERIFY_CONTAINS(client.failureOf(both).message, "from 1 to 2");
    }

    void aRequestThatWaitsForAPausedOneHoldsUpNoOther() {
        Client client;
        client.load("llama", {.parallel = 2});
        Generate both = chatOf(2);
        both.count = 2;
        client.awaitToken(client.backend->submit(Generate{Tokens{0}, greedy(9), 1, 0, 1}));
        client.run<PromptLaidOut>(both);
        QCOMPARE(client.run<Answer>(chatOf(3)).tokens.size(), 3U);
    }

    void theLinesOfABatchJoinInOrderEvenWithAGrammar() {
        Client client;
        client.load("llama");
        const Generate line = batchLine(1, 2);
        const RequestId first = client.backend->submitAll(std::vector<Command>(8, line));
        for (int number = 0; number < 8; ++number) {
            QCOMPARE(client.await<Answer>(first + number).cachedTokens > 0, number > 0);
        }
    }

    void aDiagnosticWithoutRoomSaysSoAndDoesNotBlameTheModel() {
        Client client;
        client.load("llama", {.cacheTokens = 48});
        client.awaitToken(client.backend->submit(Generate{Tokens(40, 9), greedy(6), 1, 0, 1}));
        QCOMPARE(client.failureOf(RunLab{"nan"}).kind, ErrorKind::Busy);
    }

    void anotherModelCancelsTheRequestsOfTheOldOne() {
        Client client;
        client.load("llama");
        const RequestId answer = client.backend->submit(chatOf(endless));
        client.awaitToken(answer);
        client.run<SharedFindings>(inspectionAt(3));  // its pages are kept, and must go before the model does
        const RequestId load = client.backend->submitAll({Client::loadOf(modelPath("gemma3")), inspectionAt(5)});
        QCOMPARE(client.await<Answer>(answer).finish, Finish::Cancelled);
        client.await<ModelUnloaded>(load);
        QCOMPARE(client.await<ModelLoaded>(load).model.family, "Gemma 3");
        QCOMPARE(client.await<SharedFindings>(load + 1)->lens.size(), std::size_t{4});
    }

    void anInspectionInAPauseGivesItsPagesBackBeforeTheNextStep() {
        Client client;
        QCOMPARE(client.failureOf(inspectionAt(3)).kind, ErrorKind::NoModel);
        client.load("llama");
        Generate paused = chatOf(endless);
        paused.allowedTokens = 1;
        const RequestId request = client.backend->submit(paused);
        client.awaitToken(request);
        VERIFY_CONTAINS(client.failureOf(inspectionAt(60)).message, "no position 60");
        QCOMPARE(client.run<SharedFindings>(inspectionAt(19))->lens.size(), std::size_t{2});
        client.backend->control(request, Control::StepOneToken);
        const auto pages = client.await<SharedStepRecord>(request)->pages;
        QCOMPARE(std::ranges::count(pages->groups[0].pages, PageUse::Own),
                 std::ranges::count_if(pages->holders[0].pages[0],
                                       [&pages](int page) { return pages->groups[0].pages[page] == PageUse::Own; }));
    }

    void closingInMidAnswerReturns() {
        auto client = std::make_unique<Client>();
        client->load("llama");
        QVERIFY(client->run<SharedStepRecord>(chatOf(endless))->generated);
        client->backend->submit(inspectionAt(59));
        client.reset();
    }

    void aBadModelLeavesTheLoadedOneInPlace() {
        Client client;
        QCOMPARE(client.failureOf(chatOf(1)).kind, ErrorKind::NoModel);
        client.load("llama");
        const ScratchFolder empty;
        VERIFY_CONTAINS(client.failureOf(Client::loadOf(empty.path())).message, "config.json");
        VERIFY_CONTAINS(client.failureOf(Client::loadOf(modelPath("llama"), {.contextTokens = 9999})).message, "512");
        QCOMPARE(client.run<Answer>(chatOf(2)).finish, Finish::Length);
        client.run<ModelUnloaded>(UnloadModel{});
        QCOMPARE(client.failureOf(chatOf(1)).kind, ErrorKind::NoModel);
    }
};

QTEST_APPLESS_MAIN(ServiceTest)
#include "service_test.moc"
