// The prefix cache: what an answer reuses, and what it says when it cannot.
#include "diagnose/diagnostics.h"
#include "support/model_support.h"

#include <fmt/core.h>

#include <array>
#include <utility>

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

constexpr std::array recurrentFixtures{"qwen3_5", "qwen3_5_moe", "lfm2", "lfm3", "nemotron_h", "inkling2_loop"};

int wholeBlocksOf(int tokens) {
    return tokens / pageTokens * pageTokens;
}

// The memory of this many of the qwen3_5 fixture's checkpoints, and half of one more.
double mebibytesOfCheckpoints(int count) {
    const auto engine = loadEngine(modelPath("qwen3_5"));
    return (count + 0.5) * static_cast<double>(engine->decoder().cache().states().slotBytes()) / (1 << 20);
}

// An engine whose every answer must have the very logits that a cold cache gives.
struct CheckedEngine {
    CheckedEngine(const char* fixture, EngineOptions options)
        : warm(loadEngine(modelPath(fixture), options)), cold(loadEngine(modelPath(fixture), std::move(options))) {}

    // As reuseOf, but without the miss's position.
    std::string reuse(const Prompt& prompt, const AnswerOptions& options = greedy(3)) {
        const auto logitsIn = [](const Transcript& run) {
            std::vector<float> logits;
            for (const StepRecord& record : run.records) {
                const GeneratedToken generated = record.generated.value_or(GeneratedToken());
                for (const ScoredToken& token : generated.top) {
                    logits.push_back(token.logit);
                }
            }
            return logits;
        };
        cold->sequences().resident().rewind(0);
        cold->sequences().forgetPrefixes();
        const Transcript run(*warm, prompt, options);
        last = run.answer;
        if (last.fault || logitsIn(run).empty() || logitsIn(run) != logitsIn(Transcript(*cold, prompt, options))) {
            return "not as with a cold cache";
        }
        return std::to_string(last.cachedTokens) +
               (last.cacheMiss ? fmt::format(", {}", nameOf(last.cacheMiss->cause)) : "");
    }

    Tokens tokensOf(const Messages& messages) const {
        return warm->model().tokenizer->encodePrompt(warm->model().chatTemplate->render(messages).prompt);
    }

    // The position of the token with this byte of a message, which is a digit.
    int positionOf(const Messages& messages, int message, int byte) const {
        Messages changed = messages;
        changed[message].content[byte] = '#';
        return commonLength(tokensOf(messages), tokensOf(changed));
    }

    std::unique_ptr<Engine> warm;
    std::unique_ptr<Engine> cold;
    Answer last;
};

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

    void aRecurrentChatGoesOnRetriesAndEditsFromItsCheckpoints() {
        AnswerOptions spelledBack = greedy(30);
        spelledBack.constraint = Constraint{Constraint::Kind::Regex, "[#%]{20}"};
        for (const char* fixture : recurrentFixtures) {
            CheckedEngine engine(fixture, {.chunkTokens = 19, .interactive = true});
            Messages chat{{"system", longQuestion}, {"user", longQuestion + longQuestion}};
            QCOMPARE(engine.reuse(chat, spelledBack), "0");
            const int firstTurn = engine.last.promptTokens + 20;
            chat.insert(chat.end(), {{"assistant", engine.last.text}, {"user", longQuestion + longQuestion}});
            QCOMPARE(engine.reuse(chat, greedy(40)), std::to_string(firstTurn));
            const int beforeLastToken = wholeBlocksOf(engine.last.promptTokens - 1);
            QCOMPARE(engine.reuse(chat), std::to_string(beforeLastToken));

            for (const int message : {3, 1}) {
                chat.resize(message + 1);
                const int start = wholeBlocksOf(engine.positionOf(chat, message, 0));
                const int middle = wholeBlocksOf(engine.positionOf(chat, message, 45));
                chat[message].content[45] = '8';
                QCOMPARE(engine.reuse(chat), fmt::format("{}, no_checkpoint", start));
                chat[message].content[45] = '7';
                QCOMPARE(engine.reuse(chat), fmt::format("{}, edit", middle));
                chat[message].content[0] = '7';
                QCOMPARE(engine.reuse(chat), fmt::format("{}, edit", start));
            }
        }
    }

    void droppedReasoningCostsARecurrentModelLessThanABlock() {
        const ScratchFolder folder;
        folder.write("drops.jinja", "{% for m in messages %}{{ m.role ~ ':' ~ m.content.split('</think>')[-1] ~ ';' }}"
                                    "{% endfor %}{% if add_generation_prompt %}assistant:<think>{% endif %}");
        for (std::size_t extra = 0; extra < pageTokens; ++extra) {
            CheckedEngine engine(recurrentFixtures[extra % recurrentFixtures.size()],
                                 {.chatTemplate = {folder.path() / "drops.jinja"}, .interactive = extra % 2 == 0});
            Messages chat{{"user", longQuestion + std::string(extra, '7')}};
            const Tokens first = engine.tokensOf(chat);
            QCOMPARE(engine.reuse(chat, greedy(20)), "0");
            chat.insert(chat.end(), {{"assistant", "<think>12</think>34"}, {"user", "56"}});
            const int common = commonLength(first, engine.tokensOf(chat));
            QVERIFY(common + 1 < std::ssize(first));
            // A chat's history sees that this is not the answer that was given.
            QCOMPARE(engine.reuse(chat), fmt::format("{}{}", wholeBlocksOf(common), extra % 2 == 0 ? ", edit" : ""));
        }
    }

    void thePrefixCacheKeepsTheStateAfterASystemPromptAPromptAndAnAnswer() {
        for (const char* fixture : recurrentFixtures) {
            CheckedEngine engine(fixture, {});
            Messages chat{{"system", longQuestion}, {"user", longQuestion}};
            Tokens text = engine.tokensOf(chat);
            QCOMPARE(engine.reuse(chat, greedy(60)), "0");
            const int prompt = engine.last.promptTokens;
            text.insert(text.end(), engine.last.tokens.begin(), engine.last.tokens.end());

            chat[1].content[0] = '7';
            QCOMPARE(engine.reuse(chat), std::to_string(wholeBlocksOf(engine.positionOf(chat, 1, 0))));
            QCOMPARE(engine.reuse(withEnd(text, 9, 5)), std::to_string(wholeBlocksOf(prompt + 59)));

            // A branch in the middle of the answer goes back to the prompt's end, and a second one does not.
            text.resize(prompt + 36);
            QCOMPARE(engine.reuse(withEnd(text, 7, 20)), fmt::format("{}, no_checkpoint", wholeBlocksOf(prompt)));
            QCOMPARE(engine.reuse(withEnd(text, 8, 20)), std::to_string(wholeBlocksOf(prompt + 36)));
        }
    }

    void aShiftOfARecurrentContextKeepsTheSystemPrompt() {
        CheckedEngine engine("lfm3", {.contextTokens = 160, .onFull = OnFull::Shift});
        const Messages chat{{"system", longQuestion}, {"user", longQuestion}, {"assistant", "1"}, {"user", "2"}};
        QCOMPARE(engine.reuse(chat, greedy(60)), "0");
        const CapturedFeed& afterShift = engine.last.capture->steps.front().feeds.front();
        QCOMPARE(afterShift.position, wholeBlocksOf(engine.positionOf(chat, 1, 0)));
    }

    void checkpointsStayWithinTheirMemory() {
        CheckedEngine engine("qwen3_5", {.checkpointMebibytes = mebibytesOfCheckpoints(3)});
        for (TokenId id = 4; id < 12; ++id) {
            QCOMPARE(engine.reuse(Tokens(40, id), greedy(20)), "0");
        }
        QCOMPARE(engine.warm->decoder().cache().groups().back().pool.size(), 3 + 2);
        QCOMPARE(engine.reuse(Tokens(40, 11)), "32");
        QCOMPARE(engine.reuse(Tokens(40, 4)), "0, no_checkpoint");

        CheckedEngine without("qwen3_5", {.checkpointMebibytes = 0});
        QCOMPARE(without.reuse(Tokens(40, 4)), "0");
        Tokens longer(40, 4);
        longer.insert(longer.end(), without.last.tokens.begin(), without.last.tokens.end());
        QCOMPARE(without.reuse(longer), "42");
        QCOMPARE(without.reuse(Tokens(40, 4)), "0, no_checkpoint");
        QCOMPARE(without.warm->decoder().cache().groups().back().pool.size(), 2);
    }

    void interleavedConversationsEachKeepWhatTheirNextTurnNeeds() {
        for (const std::size_t count : {6, 8, 10}) {
            const auto engine = loadEngine(modelPath("qwen3_5"), {.checkpointMebibytes = mebibytesOfCheckpoints(16)});
            std::vector<Messages> chats(count);
            std::vector<int> promptTokens(count);
            for (int turn = 0; turn < 4; ++turn) {
                for (std::size_t index = 0; index < count; ++index) {
                    // The questions are short enough for the prefix cache to keep every conversation's pages.
                    const Answer answer = say(*engine, chats[index], std::to_string(index) + longQuestion.substr(20));
                    const int before = std::exchange(promptTokens[index], answer.promptTokens);
                    // Six have room for their answers' ends as well. More resume at least from their last question.
                    QCOMPARE_GE(answer.cachedTokens, count == 6 ? wholeBlocksOf(before + 3) : before - 2 * pageTokens);
                }
            }
        }
    }

    void aLongChatTakesOverTheCheckpointsOfStaleTexts() {
        const auto engine = loadEngine(modelPath("qwen3_5"), {.checkpointMebibytes = mebibytesOfCheckpoints(16)});
        for (TokenId id = 4; id < 20; ++id) {
            engine->generate(Tokens(17, id), greedy(1));
        }
        for (int retry = 0; retry < 32; ++retry) {
            engine->generate(Tokens(2, 3), greedy(1));
        }
        Messages chat;
        const int firstPrompt = say(*engine, chat, longQuestion).promptTokens;
        for (int turn = 1; turn < 4; ++turn) {
            say(*engine, chat, longQuestion);
        }
        chat.resize(2);
        QCOMPARE_GE(say(*engine, chat, "7").cachedTokens, wholeBlocksOf(firstPrompt));
    }

    void aGuestBorrowsTheNearestCheckpointAndLeavesTheChatsAlone() {
        const auto engine = loadEngine(modelPath("lfm3"), {.interactive = true});
        Tokens text = Reference("lfm3").firstTokens(40);
        const Tokens answer = engine->generate(text, greedy(45)).tokens;
        text.insert(text.end(), answer.begin(), answer.end());
        PageTables& chat = engine->sequences().resident().tables();
        QCOMPARE(chat.checkpointPositions(), (std::vector{32, 80}));
        for (const auto& [wanted, held] : {std::pair(31, 0), {32, 32}, {79, 32}, {83, 80}}) {
            const HeldPrefix prefix = engine->sequences().peek(text, wanted, false);
            QCOMPARE(prefix.tokens, held);
            const auto guest = engine->makeGuestSequence();
            guest->adopt(text, prefix.pages);
            QVERIFY(!engine->feedAll({guest.get(), std::span(text).subspan(held)}, {}));
        }
        QCOMPARE(chat.checkpointPositions(), (std::vector{32, 80}));
        QCOMPARE(reuseOf(*engine, withEnd(text, 9, 2)), "84");
    }

    void aBenchmarkFillsARecurrentModelsDepthOnce() {
        const BenchmarkPlan plan{.promptTokens = 40, .decodeTokens = 4, .depthTokens = 97, .repeats = 3};
        const int warmUp = 40 + 1;
        const int repeat = 1 + 40 + 1 + 4;
        QCOMPARE(runBenchmark(*loadEngine(modelPath("qwen3_5_moe")), plan, {}).computedTokens,
                 warmUp + 96 + 3 * repeat);
    }
};

QTEST_APPLESS_MAIN(ReuseTest)
#include "reuse_test.moc"
