// The prefix cache: what an answer reuses, and what it says when it cannot.
#include "diagnose/diagnostics.h"
#include "engine/scheduler.h"
#include "engine/text_change.h"
#include "support/model_support.h"
#include "utf8.h"

#include <fmt/core.h>

#include <array>
#include <numeric>
#include <random>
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

// Answers as for a client of the server. What AnswerStarted said must still hold at the end.
Answer serve(Engine& engine, const Prompt& prompt, const AnswerOptions& options = greedy(1), RequestId id = 1) {
    std::optional<Answer> answer;
    std::string atStart;
    const auto sentenceOf = [](const std::optional<CacheMiss>& miss) { return miss ? explain(*miss) : "no miss"; };
    const AnswerListener listener{
        .onEnd = [&](Answer ended) { answer = std::move(ended); },
        .onStart = [&](const AnswerStarted& start) { atStart = sentenceOf(start.cacheMiss); }};
    engine.scheduler().add(std::make_unique<Generation>(
        engine,
        Request{.prompt = prompt, .options = options, .listener = listener, .origin = Origin::Server, .id = id}));
    while (!answer) {
        engine.scheduler().step();
    }
    if (atStart != sentenceOf(answer->cacheMiss)) {
        throw std::logic_error("The answer started with: " + atStart);
    }
    return std::move(*answer);
}

// Text that shares no run of tokens with that of another seed.
std::string prose(unsigned seed, int letters) {
    std::mt19937 random(seed);
    std::string text;
    for (int index = 1; index <= letters; ++index) {
        text += index % 6 == 0 && index < letters ? ' ' : static_cast<char>('A' + random() % 26);
    }
    return text;
}

Prompt withVariables(Messages messages, TemplateVariables variables) {
    Prompt prompt = std::move(messages);
    prompt.variables = std::move(variables);
    return prompt;
}

// "system_prompt timestamp", or "none"
std::string kindOf(const std::optional<CacheMiss>& miss) {
    return miss ? fmt::format("{} {}", nameOf(miss->cause), nameOf(miss->change)) : "none";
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

    void aDiffHasWholeWordsAndNamesTheKindOfChange() {
        const std::string start = "The same start. ";
        const std::string end = " and the same end, at some length.";
        const std::vector<std::array<std::string, 3>> cases{
            {"2026-12-31T10:15:48Z", "2026-12-31T10:16:02Z", "timestamp"},
            {"Thu, 31 Dec 2026 10:15 UTC", "Thu, 31 Dec 2026 10:16 UTC", "timestamp"},
            {"December 30, 2026", "December 31, 2026", "timestamp"},
            {"Monday", "Tuesday", "timestamp"},
            {"10:12", "12:10", "timestamp"},
            {"1798712148.25", "1798712150.75", "timestamp"},
            {"2026年12月30日", "2026年12月31日", "timestamp"},
            {"3f2b8c1e-77aa-4c0d-9e21-5b6d0f4a8c33", "3f90d2aa-1234-4b7e-8c55-0a1b2c3d4e5f", "identifier"},
            {"call_8fK2mQ9x", "call_Zp41LmN0", "identifier"},
            {"41", "1042", "number"},
            {"a b", "a\n\tb", "white_space"},
            {"one, two", "two, one", "order"},
            {"café", "cafè", "other"},
            {"may", "march", "other"}};
        for (const auto& [earlier, later, kind] : cases) {
            const TextChange change =
                compareTexts(fmt::format("{}{}{}", start, earlier, end), fmt::format("{}{}{}", start, later, end));
            const PromptDiff& diff = change.diff.value();
            QCOMPARE(
                fmt::format("{}[{}|{}]{} {}", diff.before, diff.removed, diff.added, diff.after, nameOf(change.kind)),
                fmt::format("{}[{}|{}]{} {}", start, earlier, later, end, kind));
        }
        QVERIFY(!compareTexts(start, start).diff);
    }

    void aDiffOfAnyBytesIsShortAndValidAndQuotesBothTexts() {
        const std::array<std::string_view, 12> pieces{"a", "7", " ",  ", ", ":",    "-",
                                                      "é", "è", "語", "誤", "\xE8", "\x80"};
        std::mt19937 random(1);
        for (int round = 0; round < 600; ++round) {
            const std::size_t choices = round % 2 == 0 ? pieces.size() : pieces.size() - 2;
            const auto some = [&] {
                std::string text;
                for (auto count = random() % 4 == 0 ? random() % 250 : random() % 8; count > 0; --count) {
                    text += pieces[random() % choices];
                }
                return text;
            };
            const std::string start = some();
            const std::string end = some();
            const std::string earlier = fmt::format("{}{}{}", start, some(), end);
            const std::string later = fmt::format("{}{}{}", start, some(), end);
            const PromptDiff diff = compareTexts(earlier, later).diff.value_or(PromptDiff());
            for (const std::string& part : {diff.before, diff.removed, diff.added, diff.after}) {
                QVERIFY(part.size() < 500 && !findInvalidUtf8(part));
            }
            if (choices < pieces.size()) {
                VERIFY_CONTAINS(earlier, diff.before + diff.removed + diff.after);
                VERIFY_CONTAINS(later, diff.before + diff.added + diff.after);
                QCOMPARE(diff.removed == diff.added, earlier == later);
            }
        }
    }

    void aServedMissIsSetAgainstThePromptWithTheMostInCommon() {
        for (const char* fixture : {"llama", "gemma3", "lfm3"}) {
            const auto engine = loadEngine(modelPath(fixture));
            const auto at = [](const char* time, unsigned agent) {
                return Messages{{"system", fmt::format("{} It is {}. {}", prose(0, 40), time, prose(1, 60))},
                                {"user", prose(agent, 150)}};
            };
            serve(*engine, at("10:15:41", 2), greedy(1), 11);
            serve(*engine, at("10:15:42", 3), greedy(1), 12);
            const Answer answer = serve(*engine, at("10:15:43", 2), greedy(1), 13);
            const CacheMiss& miss = answer.cacheMiss.value();
            const int computed = answer.promptTokens - answer.cachedTokens;
            QCOMPARE(explain(miss),
                     fmt::format("The system prompt has a timestamp at token {}; {} tokens were computed again.",
                                 miss.token, computed - 1));
            QCOMPARE(miss.diff->earlierRequest, 11U);
            QCOMPARE(miss.diff->removed + " " + miss.diff->added, "10:15:41 10:15:43");
        }
        QCOMPARE(explain({.cause = CacheMiss::Cause::Eviction, .token = 32, .recomputedTokens = 1006200}),
                 "The cache missed at token 32: its pages had been evicted; 1,006,200 tokens were computed again.");
    }

    void aServedMissSaysWhereThePromptsPartAndOtherPromptsAreNoMisses() {
        const ScratchFolder folder;
        folder.write("dated.jinja", "Today is {{ today | default('1 May 2026') }}. {{ tools | default([]) | tojson }}"
                                    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>");
        const Message system{"system", prose(1, 90)};
        const Message question{"user", prose(2, 60)};
        const Message other{"user", prose(3, 60)};
        const Message reply{"assistant", prose(4, 40)};
        const auto tool = [](unsigned seed) {
            return fmt::format(R"({{"type": "function", "function": {{"name": "f{}", "description": "{}"}}}})", seed,
                               prose(seed, 30));
        };
        const auto withTools = [&](const Message& last, unsigned first, unsigned second) {
            return withVariables({system, last}, {{"tools", fmt::format("[{}, {}]", tool(first), tool(second))}});
        };
        const auto after = [](const std::string& start, const Message& message) {
            return Message{message.role, start + message.content};
        };
        Tokens ids(80);
        std::iota(ids.begin(), ids.end(), 40);
        Tokens otherIds = ids;
        otherIds[20] = 300 - 1;
        const std::vector<std::tuple<Prompt, Prompt, std::string>> cases{
            {Messages{after("Run 3f2b8c1e ", system), question}, Messages{after("Run 9a01bb7c ", system), other},
             "system_prompt identifier"},
            {Messages{system, question}, Messages{after("Be brief. ", system), question}, "system_prompt other"},
            {Messages{system, after("Step 9 ", question)}, Messages{system, after("Step 10 ", question)},
             "edit number"},
            {Messages{system, after("Go: ", question)}, Messages{system, after("Go:\n", question)}, "edit white_space"},
            {withTools(question, 5, 6), withTools(other, 6, 5), "tools order"},
            {withTools(question, 5, 6), withTools(question, 5, 7), "tools number"},
            {Messages{system, question}, withVariables({system, other}, {{"today", "2 May 2026"}}),
             "template_rewrite timestamp"},
            {Messages{system, question, reply, other}, Messages{system, other}, "dropped_turns other"},
            {"At 9:41 " + system.content, "At 9:42 " + system.content, "edit timestamp"},
            {ids, otherIds, "edit other"},
            {Messages{system, question}, Messages{{"system", prose(5, 90)}, other}, "none"},
            {Messages{system, question}, Messages{system, other}, "none"},
            {Messages{system, question}, Messages{system, question, reply, other}, "none"},
            {Messages{system, question}, Messages{system, question}, "none"}};
        for (const auto& [earlier, later, kind] : cases) {
            const auto engine = loadEngine(modelPath("llama"), {.chatTemplate = {folder.path() / "dated.jinja"}});
            serve(*engine, earlier, greedy(3));
            QCOMPARE(kindOf(serve(*engine, later).cacheMiss), kind);
        }
    }

    void aTemplateThatDropsAClientsReasoningCostsTheReply() {
        const ScratchFolder folder;
        folder.write("drops.jinja", "{% for m in messages %}{{ m.role ~ ':' ~ m.content.split('</think>')[-1] ~ ';' }}"
                                    "{% endfor %}assistant:");
        const auto engine = loadEngine(modelPath("llama"), {.chatTemplate = {folder.path() / "drops.jinja"}});
        AnswerOptions options = greedy(1);
        options.opening.text = fmt::format("<think>{}</think>{}", prose(1, 200), prose(2, 40));
        Messages chat{{"user", prose(3, 30)}};
        const Answer first = serve(*engine, chat, options);
        chat.insert(chat.end(), {{"assistant", first.text}, {"user", prose(4, 200)}});
        const std::optional<CacheMiss> miss = serve(*engine, chat).cacheMiss;
        QCOMPARE(kindOf(miss), "template_rewrite other");
        QCOMPARE(miss->token, first.promptTokens);
        QVERIFY(miss->recomputedTokens >= 40 && miss->recomputedTokens <= 40 + pageTokens);
    }

    void neitherAScoredPromptNorTheUsersChatIsSetAgainstAClients() {
        const auto engine = loadEngine(modelPath("llama"), {.interactive = true});
        const auto at = [](const char* time) { return Messages{{"system", time + prose(1, 90)}, {"user", "Hi"}}; };
        engine->generate(at("9:41 "), greedy(1));
        QCOMPARE(kindOf(serve(*engine, at("9:42 ")).cacheMiss), "none");
        AnswerOptions scored = greedy(1);
        scored.scoresPrompt = true;
        QCOMPARE(kindOf(serve(*engine, at("9:43 "), scored).cacheMiss), "none");
        QCOMPARE(kindOf(serve(*engine, at("9:44 ")).cacheMiss), "system_prompt timestamp");
    }

    void theHistoryHasPromptsUnderWayAndForgetsTheOldest() {
        for (const std::size_t length : {std::size_t{64}, PromptHistory::mostTokens / 4}) {
            const auto textOf = [length](std::size_t number, TokenId first) {
                Tokens tokens(length);
                std::iota(tokens.begin(), tokens.end(), static_cast<TokenId>(number * length));
                tokens.front() = first;
                return tokens;
            };
            PromptHistory history(nullptr, PromptHistory::Reports::CostlyChanges);
            const Prompt ids = Tokens();
            const std::size_t count = length == 64 ? PromptHistory::mostPrompts + 1 : 6;
            for (std::size_t number = 0; number < count; ++number) {
                QVERIFY(!history.start({ids, textOf(number, 1), 0, number}, 0));
            }
            const CacheMiss miss = history.start({ids, textOf(1, 2)}, 0).value();
            QCOMPARE(miss.diff->earlierRequest, 1U);
            QCOMPARE(miss.recomputedTokens, static_cast<int>(length) - 1);
            QVERIFY(!history.start({ids, textOf(0, 2)}, 0));
        }
    }

    void eachClientHasAContextsWorthOfThePrefixCacheAndNoMore() {
        constexpr int contextPages = 128;
        const ModelCopy longContext("llama");
        longContext.patch("config.json", R"({"max_position_embeddings": 2048})");
        const auto engine = loadEngine(longContext.path(), {.parallel = 2});
        const PagePool& pool = engine->decoder().cache().groups()[0].pool;
        const auto promptOf = [](int number) { return withEnd({number % 200, number / 200}, 7, 15); };
        for (int number = 0; number < 300; ++number) {
            serve(*engine, promptOf(number));
        }
        QCOMPARE(pool.usedCount(), 2 * contextPages);
        QVERIFY(pool.size() <= 2 * contextPages + 2);
        QCOMPARE(serve(*engine, promptOf(300 - 2 * contextPages)).cachedTokens, 16);
        QCOMPARE(explain(serve(*engine, promptOf(0)).cacheMiss.value()),
                 "The cache missed at token 0: its pages had been evicted; 16 tokens were computed again.");

        MemoryBudget budget = engine->decoder().budgets().front();
        budget.freeBytes =
            budget.weightBytes + budget.activationBytes + budget.cacheBytes + 7 * budget.idleContextBytes;
        QCOMPARE(budget.spareContexts(0), 2U);
        QCOMPARE(budget.spareContexts(5 * budget.idleContextBytes), 0U);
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
