// The prefix cache: what an answer reuses, and what it says when it cannot.
#include "diagnose/diagnostics.h"
#include "support/model_support.h"

#include <fmt/core.h>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Messages = std::vector<Message>;
using Tokens = std::vector<TokenId>;

// "32" or "16, eviction at 16"
std::string reuseOf(Engine& engine, const Prompt& prompt, int answerTokens = 1) {
    const Answer answer = engine.generate(prompt, greedy(answerTokens));
    const auto& miss = answer.cacheMiss;
    return std::to_string(answer.cachedTokens) +
           (miss ? fmt::format(", {} at {}", nameOf(miss->cause), miss->token) : "");
}

Tokens withEnd(Tokens tokens, TokenId id, int count) {
    tokens.insert(tokens.end(), count, id);
    return tokens;
}

// Its answer is text that gives the same tokens again.
Answer say(Engine& engine, Messages& chat, const std::string& question) {
    AnswerOptions options = greedy(9);
    options.constraint = Constraint{Constraint::Kind::Regex, "[#%]{4}"};
    chat.push_back({"user", question});
    Answer answer = engine.generate(chat, options);
    chat.push_back({"assistant", answer.text});
    return answer;
}

const std::string longQuestion = "0123456789 0123456789 0123456789 0123456789";

}  // namespace

class ReuseTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void anExactRepeatIsAHitAfterTheWindowAndOtherPromptsHaveMovedOn() {
        for (const char* fixture : {"gemma3", "mistral"}) {
            for (const int length : {64, 65, 79}) {
                const auto engine = loadEngine(modelPath(fixture));
                const Tokens prompt = Reference(fixture).firstTokens(length);
                const Answer first = engine->generate(prompt, greedy(60));
                engine->generate(Tokens(50, 9), greedy(1));
                const Answer again = engine->generate(prompt, greedy(60));
                QCOMPARE(again.cachedTokens, (length - 1) / 16 * 16);
                QVERIFY(!again.cacheMiss);
                QCOMPARE(again.tokens, first.tokens);
            }
        }
    }

    void aWindowThatHadMovedOnIsNamedAndKeptForTheNext() {
        const auto engine = loadEngine(modelPath("gemma3"));
        const Tokens stem = Reference("gemma3").firstTokens(50);
        QCOMPARE(reuseOf(*engine, withEnd(stem, 7, 60)), "0");
        QCOMPARE(reuseOf(*engine, withEnd(stem, 8, 60)), "0, window_moved_on at 0");
        QCOMPARE(reuseOf(*engine, withEnd(stem, 9, 60)), "48");
    }

    void anEvictionOnTheWayDoesNotLoseTheWindowWhereTwoPromptsPart() {
        const auto engine = loadEngine(modelPath("gemma3"), {.chunkTokens = 16, .cacheTokens = 9 * 16});
        const Tokens stem = Reference("gemma3").firstTokens(50);
        for (TokenId id = 4; id < 14; ++id) {
            engine->generate(Tokens(17, id), greedy(1));
        }
        engine->generate(withEnd(stem, 7, 60), greedy(1));
        engine->generate(withEnd(stem, 8, 60), greedy(1));
        QCOMPARE(reuseOf(*engine, withEnd(stem, 9, 60)), "48");
    }

    void anAnswersEndIsKeptWhereTheWindowIsNoWholeNumberOfPages() {
        const auto engine = loadEngine(modelPath("mistral"));
        Tokens text{0, 9};
        const Tokens answer = engine->generate(text, greedy(46)).tokens;
        text.insert(text.end(), answer.begin(), answer.end());
        engine->generate(Tokens(5, 8), greedy(1));
        QCOMPARE(reuseOf(*engine, text), "32");
    }

    void theLeastRecentlyUsedPrefixIsEvictedFromItsEnd() {
        const auto engine = loadEngine(modelPath("llama"), {.cacheTokens = 6 * 16});
        QCOMPARE(reuseOf(*engine, Tokens(33, 7)), "0");
        QCOMPARE(reuseOf(*engine, Tokens(33, 8)), "0");
        QCOMPARE(reuseOf(*engine, Tokens(33, 7)), "32");
        QCOMPARE(reuseOf(*engine, Tokens(33, 9)), "0");
        QCOMPARE(reuseOf(*engine, Tokens(33, 7)), "32");
        QCOMPARE(reuseOf(*engine, Tokens(33, 8)), "16, eviction at 16");
    }

    void idlePrefixesTakeBoundedMemory() {
        const auto engine = loadEngine(modelPath("mistral"));
        for (TokenId id = 4; id < 300; ++id) {
            engine->generate(Tokens(17, id), greedy(1));
        }
        QVERIFY(engine->decoder().cache().groups()[0].pool.size() <= 128 + 4);
        QCOMPARE(reuseOf(*engine, Tokens(17, 200)), "16");
        QCOMPARE(reuseOf(*engine, Tokens(17, 4)), "0, eviction at 0");
    }

    void aBenchmarkFillsItsDepthOnceAndComputesEveryTimedToken() {
        const BenchmarkPlan plan{.promptTokens = 40, .decodeTokens = 4, .depthTokens = 97, .repeats = 3};
        const BenchmarkResult result = runBenchmark(*loadEngine(modelPath("gemma3")), plan, {});
        const int warmUp = 40 + 1;
        const int repeat = 1 + 40 + 1 + 4;  // each part starts from the depth's last whole page
        QCOMPARE(result.computedTokens, warmUp + 96 + 3 * repeat);
    }

    void aBenchmarksSequencesShareTheirDepthAndASecondPlanReusesNothing() {
        const BenchmarkPlan plan{
            .promptTokens = 0, .decodeTokens = 4, .depthTokens = 100, .repeats = 2, .sequences = 8};
        const auto engine = loadEngine(modelPath("gemma3"));
        const int warmUp = 1 + 1;
        const int repeat = 1 + 8 * (1 + 4);
        for (int run = 0; run < 2; ++run) {
            QCOMPARE(runBenchmark(*engine, plan, {}).computedTokens, warmUp + 96 + 2 * repeat);
        }
    }

    void withTheCacheOffNothingIsReused() {
        const auto engine = loadEngine(modelPath("llama"), {.cache = CacheMode::Off});
        QCOMPARE(reuseOf(*engine, Tokens(33, 7)), "0");
        QCOMPARE(reuseOf(*engine, Tokens(33, 7)), "0");
    }

    void aConversationIsStillCachedAfterAnother() {
        const auto engine = loadEngine(modelPath("gemma3"), {.interactive = true});
        Messages first;
        Messages second;
        const Answer opening = say(*engine, first, longQuestion);
        const Answer other = say(*engine, second, "other " + longQuestion);
        for (const auto& [chat, before] : {std::pair(&first, &opening), {&second, &other}}) {
            const Answer back = say(*engine, *chat, "more");
            QCOMPARE(back.cachedTokens, (before->promptTokens + 4) / 16 * 16);
            QVERIFY(!back.cacheMiss);
        }
    }

    void anEditAndAChangedSystemPromptAreNamedWithTheirToken() {
        const auto engine = loadEngine(modelPath("llama"), {.interactive = true});
        Messages chat{{"system", "12"}};
        const Answer first = say(*engine, chat, longQuestion);
        const Answer second = say(*engine, chat, "34");
        QCOMPARE(second.cachedTokens, first.promptTokens + 4);
        QVERIFY(!second.cacheMiss);

        const auto tokensOf = [&](const Messages& messages) {
            return engine->model().tokenizer->encodePrompt(engine->model().chatTemplate->render(messages).prompt);
        };
        chat.pop_back();
        for (const auto& [message, cause] : {std::pair(3, "edit"), {0, "system_prompt"}}) {
            const Tokens before = tokensOf(chat);
            chat[message].content.back() = '9';
            const int token = commonLength(before, tokensOf(chat));
            QCOMPARE(reuseOf(*engine, chat), fmt::format("{}, {} at {}", token / 16 * 16, cause, token));
        }
    }

    void aTemplateThatRewritesTheHistoryIsNamed() {
        const ScratchFolder folder;
        folder.write("forgetful.jinja",
                     "{% for m in messages %}{{ m.content if m.role == 'user' else '-' ~ m.content }}{% endfor %}");
        const auto engine =
            loadEngine(modelPath("llama"), {.chatTemplate = {folder.path() / "forgetful.jinja"}, .interactive = true});
        Messages chat;
        const int firstPrompt = say(*engine, chat, longQuestion).promptTokens;
        const Answer second = say(*engine, chat, "34");
        QCOMPARE(second.cachedTokens, firstPrompt);
        QCOMPARE(
            explain(*second.cacheMiss),
            fmt::format("The cache missed at token {}: the template rewrote the history, or an answer's text gives "
                        "other tokens.",
                        firstPrompt));
    }

    void droppedTurnsAndTheLongRopeCrossingAreNamed() {
        const auto engine =
            loadEngine(modelPath("llama"), {.contextTokens = 100, .onFull = OnFull::Shift, .interactive = true});
        Messages chat;
        say(*engine, chat, longQuestion);
        QCOMPARE(nameOf(say(*engine, chat, "9" + longQuestion).cacheMiss->cause), "dropped_turns");

        const auto phi = loadEngine(modelPath("phi3-longrope"));
        QCOMPARE(reuseOf(*phi, Tokens(39, 7)), "0");
        QCOMPARE(reuseOf(*phi, Tokens(45, 7)), "0, rope_range at 0");
    }
};

QTEST_APPLESS_MAIN(ReuseTest)
#include "reuse_test.moc"
