// Answers share the engine with inspections, diagnostics and slow grammars, and none of those may hold them up.
#include "engine/scheduler.h"
#include "error.h"
#include "inspect/inspector.h"
#include "support/model_support.h"

#include <latch>
#include <thread>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Tokens = std::vector<TokenId>;

// The caller holds the engine's turn. Returns once another thread is waiting for it, to run `work`.
std::jthread queueFor(Engine& engine, std::function<void()> work) {
    std::jthread thread([&engine, work = std::move(work)] {
        const std::lock_guard turn(engine.turns());
        work();
    });
    while (!engine.turns().isWanted()) {
        std::this_thread::yield();
    }
    return thread;
}

// Allows the ids from 32 to 63. Its third mask waits for the latch.
class SlowMatcher final : public TokenMatcher {
public:
    explicit SlowMatcher(std::latch& mayFinish) : mayFinish_(mayFinish) {}

    void fillMask(std::span<std::uint32_t> words) override {
        if (accepted_ == 2) {
            mayFinish_.wait();
        }
        words[1] = ~0U;
    }

    void accept(TokenId /*id*/) override { ++accepted_; }
    bool isComplete() const override { return true; }
    std::optional<std::string> violation() const override { return std::nullopt; }

private:
    std::latch& mayFinish_;
    int accepted_ = 0;
};

void addSlowlyMasked(Engine& engine, std::latch& mayFinish, std::optional<Answer>& ended) {
    // The third token is sampled at the end of a page, where a sliding layer gives up an older one.
    Request request{Reference("gemma3").firstTokens(29), greedy(6)};
    request.options.constraint = Constraint{Constraint::Kind::Regex, "a+"};
    request.listener.onEnd = [&ended](Answer answer) { ended = std::move(answer); };
    auto generation = std::make_unique<Generation>(engine, request);
    *generation->mask() = AnswerMask(std::make_unique<SlowMatcher>(mayFinish), fixtureVocabulary);
    engine.scheduler().add(std::move(generation));
}

}  // namespace

class SharingTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aComparisonLetsAnAnswerRunBetweenItsChunks() {
        const Reference reference("gemma3");
        const auto engine = loadEngine(modelPath("gemma3"), {.chunkTokens = 6});
        std::vector<float> logits;
        std::size_t logitsBeforeAnswer = 0;
        std::jthread answering;
        const auto onRows = [&](std::span<const float> rows) {
            logits.insert(logits.end(), rows.begin(), rows.end());
            if (!answering.joinable()) {
                answering = queueFor(*engine, [&] {
                    engine->generate(Tokens(20, 9), greedy(3));
                    logitsBeforeAnswer = logits.size();
                });
            }
        };
        const std::lock_guard turn(engine->turns());
        QVERIFY(!engine->computeLogits(reference.firstTokens(24), onRows));
        QCOMPARE(logitsBeforeAnswer, std::size_t{6} * fixtureVocabulary);
        QVERIFY(worstRowError(logits, reference.logits) < tolerance());
    }

    void anInspectionLetsAWaitingAnswerGoFirst() {
        const auto engine = loadEngine(modelPath("llama"));
        std::optional<Answer> answer;
        std::jthread answering;
        const std::lock_guard turn(engine->turns());
        answering = queueFor(*engine, [&] { answer = engine->generate(Tokens(20, 9), greedy(3)); });
        QCOMPARE(Inspector(*engine).inspect({Tokens(9, 8), 9, 8, {.lens = true}}).lens.size(), std::size_t{2});
        QVERIFY(answer.has_value());
    }

    void anAnswerThatNeedsAGuestsPagesTakesThem() {
        const auto engine = loadEngine(modelPath("llama"), {.cacheTokens = 48});
        std::optional<Answer> answer;
        std::jthread answering;
        const std::lock_guard turn(engine->turns());
        const auto guest = engine->makeGuestSequence();
        QVERIFY(!engine->feedAll({guest.get(), Tokens(30, 8)}, {}));
        answering = queueFor(*engine, [&] { answer = engine->generate(Tokens(30, 9), greedy(3)); });
        VERIFY_CONTAINS(errorOf([&] { engine->giveWay({}); }), "An answer needed this request's memory");
        QCOMPARE(answer->finish, Finish::Length);
    }

    void aSlowMaskHoldsUpOnlyItsOwnAnswer() {
        const auto engine = loadEngine(modelPath("gemma3"));
        std::latch mayFinish(1);
        std::optional<Answer> held;
        addSlowlyMasked(*engine, mayFinish, held);
        const Answer other = engine->generate(Tokens(5, 9), greedy(9));
        const bool endedEarly = held.has_value();
        mayFinish.count_down();
        std::optional<Answer> unheld;
        for (const bool isSecondRun : {false, true}) {
            if (isSecondRun) {
                addSlowlyMasked(*engine, mayFinish, unheld);
            }
            while (engine->scheduler().step()) {
            }
        }
        QVERIFY(!endedEarly);
        QCOMPARE(other.tokens.size(), 9U);
        QCOMPARE(held->finish, Finish::Length);
        QVERIFY(std::ranges::all_of(held->tokens, [](TokenId id) { return id >= 32 && id < 64; }));
        QVERIFY(testDevice() != "cpu" || held->tokens == unheld->tokens);
        QCOMPARE(held->capture->steps.size(), std::size_t{6});  // nothing was prefilled again
    }
};

QTEST_APPLESS_MAIN(SharingTest)
#include "sharing_test.moc"
