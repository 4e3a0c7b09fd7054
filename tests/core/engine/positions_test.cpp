// Models whose positions are more than one rotation: LongRoPE's two ranges, and GPT-2's table.
#include "diagnose/diagnostics.h"
#include "support/model_support.h"

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr int originalContext = 40;

}  // namespace

class PositionsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void longRopeFollowsTheWholeLengthAndNeverTheChunk() {
        const Reference reference("phi3-longrope");
        const std::vector<float> shortLogits = readNpy(modelPath("phi3-longrope") / "reference_short_logits.npy");
        const auto engine = loadEngine(modelPath("phi3-longrope"), {.chunkTokens = 16});
        QVERIFY(worstRowError(shortLogits, reference.logits) > 0.3);
        QVERIFY(worstRowError(logitsOf(*engine, reference.firstTokens(originalContext)), shortLogits) < tolerance());
        QVERIFY(worstRowError(logitsOf(*engine, reference.firstTokens(originalContext + 1)), reference.logits) <
                tolerance());
    }

    void noPrefixIsReusedAcrossTheCrossing() {
        const Reference reference("phi3-longrope");
        const std::vector<float> shortLogits = readNpy(modelPath("phi3-longrope") / "reference_short_logits.npy");
        const auto engine = loadEngine(modelPath("phi3-longrope"));
        for (const auto& [length, reused] : {std::pair(30, 0), {40, 30}, {41, 0}, {50, 41}, {35, 32}}) {
            const Transcript run(*engine, reference.firstTokens(length), greedy(1));
            QCOMPARE(run.answer.cachedTokens, reused);
            QVERIFY(topLogitsError(run.records.back(), length > originalContext ? reference.logits : shortLogits) <
                    tolerance());
        }
    }

    void anAnswerIsRecomputedAtTheCrossingAndReplays() {
        std::vector<TokenId> text = Reference("phi3-longrope").firstTokens(originalContext - 2);
        const auto engine = loadEngine(modelPath("phi3-longrope"), {.chunkTokens = 16});
        const Transcript run(*engine, text, greedy(6));
        QCOMPARE(run.notices.size(), 1U);
        VERIFY_CONTAINS(run.notices[0], "Past 40 tokens");

        text.insert(text.end(), run.answer.tokens.begin(), run.answer.tokens.end() - 1);
        QVERIFY(topLogitsError(run.records.back(), logitsOf(*engine, text)) <=
                (testDevice() == "cpu" ? 0 : tolerance()));
        const ReplayResult again = replay(*engine, *run.answer.capture, {});
        QVERIFY2(!again.firstDivergence && !again.fault, again.summary.c_str());
    }

    void theEndOfLearnedPositionsIsACleanContextFull() {
        const auto engine = loadEngine(modelPath("gpt2"));
        const Answer answer = engine->generate(std::vector<TokenId>(108, 9), greedy(50));
        QCOMPARE(answer.finish, Finish::ContextFull);
        QCOMPARE(answer.tokens.size(), 4U);
        VERIFY_CONTAINS(errorOf([] { loadEngine(modelPath("gpt2"), {.contextTokens = 113}); }), "at most 112");
    }
};

QTEST_APPLESS_MAIN(PositionsTest)
#include "positions_test.moc"
