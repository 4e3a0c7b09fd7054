// Many answers at once: each gets what it gets alone, whatever the company and however few the pages.
#include "capture/capture_file.h"
#include "diagnose/diagnostics.h"
#include "engine/scheduler.h"
#include "files.h"
#include "support/model_support.h"

#include <fmt/core.h>

#include <map>
#include <random>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Tokens = std::vector<TokenId>;

bool onCpu() {
    return testDevice() == "cpu";
}

// In the order of the requests, which it numbers.
std::vector<Answer> runBatch(Engine& engine, std::vector<Request> requests, int parallel,
                             Origin origin = Origin::Batch) {
    std::vector<Answer> answers(requests.size());
    int active = 0;
    for (int next = 0; next < std::ssize(requests) || active > 0; engine.scheduler().step()) {
        for (; next < std::ssize(requests) && active < parallel; ++next, ++active) {
            requests[next].number = next;
            requests[next].origin = origin;
            requests[next].id = next + 1;
            requests[next].listener.onEnd = [&, next](Answer answer) {
                answers[next] = std::move(answer);
                --active;
            };
            engine.scheduler().add(std::make_unique<Generation>(engine, requests[next]));
        }
    }
    return answers;
}

void emptyTheCache(Engine& engine) {
    engine.sequences().resident().rewind(0);
    engine.sequences().forgetPrefixes();
}

Answer aloneAndCold(Engine& engine, const Prompt& prompt, const AnswerOptions& options) {
    emptyTheCache(engine);
    return engine.generate(prompt, options);
}

int pagesUsedBy(const PageMap& map, PageUse use) {
    int pages = 0;
    for (const PageMap::Group& group : map.groups) {
        pages += static_cast<int>(std::ranges::count(group.pages, use));
    }
    return pages;
}

// The worst error among an answer's top logits, against a CPU's pass over its whole text.
double errorAgainst(Engine& cpu, Tokens text, const Answer& answer) {
    text.insert(text.end(), answer.tokens.begin(), answer.tokens.end());
    const std::vector<float> logits = logitsOf(cpu, text);
    double worst = 0;
    for (const CapturedStep& step : answer.capture->steps) {
        if (const SharedStepRecord& record = step.feeds.front().record; record->generated) {
            worst = std::max(worst, topLogitsError(*record, logits));
        }
    }
    return worst;
}

// The worst difference between a prompt's logprobs and those that follow from its logits.
double scoreErrorAgainst(Engine& reference, const Tokens& prompt, const PromptLogprobs& scores) {
    const std::vector<float> logits = logitsOf(reference, prompt);
    PromptScorer scorer(reference.model(), prompt, 0);
    const std::size_t vocabulary = reference.model().spec.vocabulary;
    for (int position = 0; position < std::ssize(prompt); ++position) {
        scorer.add(position, std::span(logits).subspan(position * vocabulary, vocabulary));
    }
    const PromptLogprobs expected = scorer.take();
    double worst = 0;
    for (std::size_t position = 0; position < prompt.size(); ++position) {
        worst = std::max<double>(
            worst, std::abs(scores.positions.at(position).token.logprob - expected.positions[position].token.logprob));
    }
    return worst;
}

// Drives the scheduler by hand, and notes what each of its steps fed in.
class Stepper {
public:
    explicit Stepper(EngineOptions options, const char* fixture = "llama")
        : engine(loadEngine(modelPath(fixture), std::move(options))) {}

    // The answers are numbered from 0.
    void add(const Tokens& prompt, const AnswerOptions& options, Origin origin = Origin::Server) {
        const auto number = static_cast<int>(stops.size());
        const AnswerListener listener{.onStep =
                                          [this](const SharedStepRecord& record) {
                                              fed_ += fmt::format(" {}:{}", record->sequence, record->fedTokens);
                                          },
                                      .onEnd = [this, number](Answer answer) { answers[number] = std::move(answer); }};
        engine->scheduler().add(std::make_unique<Generation>(*engine, Request{.prompt = prompt,
                                                                              .options = options,
                                                                              .listener = listener,
                                                                              .stop = stops.emplace_back().get_token(),
                                                                              .number = number,
                                                                              .origin = origin,
                                                                              .id = stops.size()}));
    }

    // "0:16 1:1" if answer 0 fed in 16 tokens, and answer 1 a single one.
    std::string step() {
        engine->scheduler().step();
        return std::string(trimmed(std::exchange(fed_, "")));
    }

    void finish() {
        while (!engine->scheduler().isIdle()) {
            step();
        }
    }

    std::unique_ptr<Engine> engine;
    std::vector<std::stop_source> stops;
    std::map<int, Answer> answers;

private:
    std::string fed_;
};

AnswerOptions scoredOnly() {
    AnswerOptions options = greedy(0);
    options.scoresPrompt = true;
    return options;
}

Tokens joined(Tokens start, const Tokens& end) {
    start.insert(start.end(), end.begin(), end.end());
    return start;
}

// Requests whose prompts often start alike, with all that can differ among them.
class Workload {
public:
    Workload(unsigned seed, int mostRequests, int mostTokens) : random_(seed) {
        const Tokens stem = randomTokens(70);
        for (int count = between(2, mostRequests); count > 0; --count) {
            Tokens prompt(stem.begin(), stem.begin() + std::ptrdiff_t{between(0, 2)} * between(0, 35));
            const Tokens tail = randomTokens(between(1, 30));
            prompt.insert(prompt.end(), tail.begin(), tail.end());
            const bool repeats = !requests.empty() && between(0, 5) == 0;
            requests.push_back({repeats ? requests.back().prompt : prompt, randomOptions(mostTokens)});
            if (between(0, 5) == 0) {
                std::stop_source stop;
                requests.back().stop = stop.get_token();
                requests.back().listener.onStep = [stop, left = between(1, 12)](const SharedStepRecord&) mutable {
                    if (--left == 0) {
                        stop.request_stop();
                    }
                };
            }
        }
    }

    int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

    std::vector<Request> requests;

private:
    Tokens randomTokens(int count) {
        Tokens tokens(count);
        std::ranges::generate(tokens, [this] { return between(4, 299); });
        return tokens;
    }

    AnswerOptions randomOptions(int mostTokens) {
        AnswerOptions options{.sampling = {.temperature = between(0, 3) * 0.5F,
                                           .repeatPenalty = between(0, 1) * 0.3F + 1,
                                           .seed = random_()},
                              .maxTokens = between(1, mostTokens),
                              .ignoreEos = true};
        const std::array constraints{
            Constraint{Constraint::Kind::Regex, "[a-z]{3,20}( [0-9]+)?"},
            Constraint{Constraint::Kind::JsonSchema, R"({"type": "array", "items": {"type": "integer"}})"},
            Constraint{Constraint::Kind::JsonSchema, R"({"type": "object", "required": ["a"],
                "properties": {"a": {"enum": [1, "key"]}}, "additionalProperties": false})"}};
        if (const int choice = between(0, 8); choice < std::ssize(constraints)) {
            options.constraint = constraints[choice];
        }
        if (const std::uint64_t seed = *options.sampling.seed; seed % 3 == 0) {  // the bias makes a token repeat
            options.adjustments = {0.5F, 1, {{static_cast<TokenId>(seed % 299), 9}}};
        }
        return options;
    }

    std::mt19937 random_;
};

}  // namespace

class BatchTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void promptsOf3And300TokensAreEachAsAlone() {
        const auto engine = loadEngine(modelPath("gemma3"), {.chunkTokens = 64});
        Engine cpu(openModel(toUtf8(modelPath("gemma3")), ModelParts::Tokenizer), {.device = "cpu", .threads = 1});
        const Reference reference("gemma3");
        Tokens longPrompt;
        for (int part = 0; part < 3; ++part) {
            longPrompt.insert(longPrompt.end(), reference.tokens.begin(), reference.tokens.end());
        }
        const std::vector<Tokens> prompts{reference.firstTokens(3), longPrompt};
        std::string order;
        const auto onStep = [&order](const SharedStepRecord& record) { order += std::to_string(record->sequence); };
        const auto answers =
            runBatch(*engine, {{prompts[0], greedy(6), {onStep}}, {prompts[1], greedy(2), {onStep}}}, 2);
        QCOMPARE(order, "010101010101");  // the short one decodes while the long one's five chunks go by
        for (const int index : {0, 1}) {
            QVERIFY(errorAgainst(cpu, prompts[index], answers[index]) <= (onCpu() ? 0 : tolerance()));
        }
    }

    void randomWorkloadsGiveEachSequenceWhatItGetsAloneAndLeakNoPage_data() {
        QTest::addColumn<QByteArrayList>("fixtures");
        QTest::addColumn<int>("seeds");
        QTest::newRow("pages") << QByteArrayList{"gemma3", "llama", "mistral", "phi3-longrope"} << 200;
        QTest::newRow("state") << QByteArrayList{"qwen3_5_moe", "lfm3", "nemotron_h", "inkling2_loop", "gemma4"} << 40;
    }

    void randomWorkloadsGiveEachSequenceWhatItGetsAloneAndLeakNoPage() {
        QFETCH(QByteArrayList, fixtures);
        QFETCH(int, seeds);
        std::map<std::string, std::unique_ptr<Engine>> alone;
        int reused = 0;
        int recomputed = 0;
        for (int seed = 0; seed < (onCpu() ? seeds : 2); ++seed) {
            const char* fixture = fixtures[seed % fixtures.size()].constData();
            if (!alone[fixture]) {
                alone[fixture] = std::make_unique<Engine>(openModel(toUtf8(modelPath(fixture)), ModelParts::Tokenizer),
                                                          EngineOptions{.device = "cpu", .threads = 1});
            }
            Workload workload(seed, onCpu() ? 9 : 5, onCpu() ? 28 : 6);
            // The longest sequence, of 128 tokens, always fits alone.
            const auto engine = loadEngine(modelPath(fixture), {.chunkTokens = workload.between(1, 6) * 11,
                                                                .cacheTokens = workload.between(8, 14) * pageTokens});
            const auto answers = runBatch(*engine, workload.requests, workload.between(2, 8));
            for (std::size_t index = 0; index < answers.size(); ++index) {
                const Answer& answer = answers[index];
                const Request& request = workload.requests[index];
                const std::string where = fmt::format("seed {}, request {}", seed, index);
                QVERIFY2(!answer.fault && !answer.error, where.c_str());
                if (onCpu()) {
                    Tokens expected = aloneAndCold(*alone[fixture], request.prompt, request.options).tokens;
                    expected.resize(answer.finish == Finish::Cancelled ? answer.tokens.size() : expected.size());
                    QVERIFY2(answer.tokens == expected, where.c_str());
                } else {
                    QVERIFY(errorAgainst(*alone[fixture], std::get<Tokens>(request.prompt), answer) < tolerance());
                }
                reused += answer.cachedTokens > 0 ? 1 : 0;
                recomputed += wasRecomputed(answer) && std::string_view(fixture) != "phi3-longrope" ? 1 : 0;
            }
            const PageMap pages = engine->sequences().mapPages();
            QCOMPARE(pagesUsedBy(pages, PageUse::Own) + pagesUsedBy(pages, PageUse::Shared), 0);
            engine->sequences().forgetPrefixes();
            for (const CacheGroup& group : engine->decoder().cache().groups()) {
                QCOMPARE(group.pool.usedCount(), 0);
            }
        }
        qInfo("%d answers reused a prefix, and %d were paused and recomputed", reused, recomputed);
        QVERIFY(!onCpu() || (reused > seeds / 2 && recomputed > seeds / 10));
    }

    void servedAndScoredPromptsGetWhatTheyGetAloneWhenCachedBatchedOrPreempted() {
        const std::array fixtures{"gemma3", "lfm3", "llama", "mistral", "phi3-longrope", "qwen3_5_moe", "gemma4"};
        int preemptedWhileScored = 0;
        for (int index = 0; index < (onCpu() ? std::ssize(fixtures) : 1); ++index) {
            Engine cpu(openModel(toUtf8(modelPath(fixtures[index])), ModelParts::Tokenizer),
                       {.device = "cpu", .threads = 1});
            for (int seed = 0; seed < (onCpu() ? 6 : 1); ++seed) {
                Workload workload(10 * index + seed, onCpu() ? 9 : 3, onCpu() ? 20 : 2);
                std::vector<Request>& requests = workload.requests;
                std::map<std::size_t, PromptLogprobs> scores;
                for (std::size_t number = 0; number < requests.size(); number += 2) {
                    requests[number].options.scoresPrompt = true;
                    requests[number].options.maxTokens = number % 4 == 0 ? 0 : requests[number].options.maxTokens;
                    requests[number].stop = {};
                    requests[number].listener.onStep = [](const SharedStepRecord&) {};
                    requests[number].listener.onPromptLogprobs = [&scores, number](PromptLogprobs all) {
                        scores[number] = std::move(all);
                    };
                }
                const auto engine = loadEngine(modelPath(fixtures[index]), {.chunkTokens = workload.between(1, 4) * 11,
                                                                            .cacheTokens = 8 * pageTokens});
                engine->generate(requests.front().prompt, greedy(1));
                const auto answers = runBatch(*engine, requests, 8, Origin::Server);
                for (std::size_t number = 0; number < answers.size(); ++number) {
                    const Answer& answer = answers[number];
                    const Tokens& prompt = std::get<Tokens>(requests[number].prompt);
                    const std::string where = fmt::format("{}, seed {}, request {}", fixtures[index], seed, number);
                    QVERIFY2(!answer.fault && !answer.error, where.c_str());
                    AnswerOptions unscored = requests[number].options;
                    if (std::exchange(unscored.scoresPrompt, false)) {
                        QVERIFY2(scoreErrorAgainst(cpu, prompt, scores[number]) <= (onCpu() ? 0 : tolerance()),
                                 where.c_str());
                        preemptedWhileScored += answer.tokens.empty() && wasRecomputed(answer) ? 1 : 0;
                    }
                    Tokens expected = aloneAndCold(cpu, prompt, unscored).tokens;
                    expected.resize(answer.finish == Finish::Cancelled ? answer.tokens.size() : expected.size());
                    QVERIFY2(!onCpu() || answer.tokens == expected, where.c_str());
                }
                emptyTheCache(*engine);
                for (const CacheGroup& group : engine->decoder().cache().groups()) {
                    QCOMPARE(group.pool.usedCount(), 0);
                }
            }
        }
        qInfo("%d prompts were preempted while they were scored", preemptedWhileScored);
        QVERIFY(!onCpu() || preemptedWhileScored > 0);
    }

    void theChatAndAShortServedPromptOvertakeALongOne() {
        Stepper run({.chunkTokens = 16});
        run.add(Tokens(70, 7), greedy(1));
        QCOMPARE(run.step(), "0:16");
        run.add(Tokens(11, 8), greedy(1));
        QCOMPARE(run.step(), "0:8 1:8");
        QCOMPARE(run.step(), "0:13 1:3");
        run.add(Tokens(6, 9), greedy(2), Origin::Chat);
        QCOMPARE(run.step(), "2:6 0:10");
        QCOMPARE(run.step(), "2:1 0:15");
    }

    void aPromptWaitsOnlyForThePrefixThatItShares() {
        for (const char* fixture : {"mistral", "lfm3"}) {
            for (const bool isScored : {false, true}) {
                Stepper run({.chunkTokens = 16}, fixture);
                run.add(Tokens(100, 7), isScored ? scoredOnly() : greedy(1));
                run.add(joined(Tokens(32, 7), {8, 9}), greedy(1));
                QCOMPARE(run.step(), "0:16");
                for (int steps = 0; steps < 2; ++steps) {
                    run.step();
                }
                QCOMPARE(run.answers.at(1).cachedTokens, 32);
            }
        }
    }

    void aPromptTakesOverFromTheCancelledOwnerOfItsPrefix() {
        Stepper run({.chunkTokens = 16});
        run.add(Tokens(60, 7), greedy(1));
        run.add(Tokens(40, 7), greedy(1));
        run.add(Tokens(40, 7), greedy(1));
        QCOMPARE(run.step(), "0:16");
        run.stops[0].request_stop();
        run.stops[2].request_stop();
        run.finish();
        QCOMPARE(run.answers.at(1).cachedTokens, 16);
        QCOMPARE(run.answers.at(1).finish, Finish::Length);
        QCOMPARE(run.answers.at(2).finish, Finish::Cancelled);
    }

    void aServedAnswerGivesItsPagesToTheChatAndCanBeCancelledMeanwhile() {
        Stepper run({.chunkTokens = 48, .cacheTokens = 3 * pageTokens});
        run.add(Tokens(20, 7), greedy(20));
        QCOMPARE(run.step(), "0:20");
        run.add(Tokens(20, 8), greedy(3), Origin::Chat);
        QCOMPARE(run.step(), "");
        QCOMPARE(run.step(), "1:20");
        run.stops[0].request_stop();
        QCOMPARE(run.step(), "1:1");
        QCOMPARE(run.answers.at(0).finish, Finish::Cancelled);
        run.finish();
        const PageMap pages = run.engine->sequences().mapPages();
        QCOMPARE(pagesUsedBy(pages, PageUse::Own) + pagesUsedBy(pages, PageUse::Shared), 0);
    }

    void aPreemptedAnswerGoesOnBeforeLaterScoredPrompts() {
        Stepper run({.chunkTokens = 48, .cacheTokens = 3 * pageTokens});
        run.add(Tokens(20, 7), greedy(2));
        run.add(Tokens(20, 8), greedy(1));
        QCOMPARE(run.step(), "");
        QCOMPARE(run.step(), "0:20");
        run.add(Tokens(9, 9), scoredOnly());
        run.add(Tokens(9, 6), scoredOnly());
        QCOMPARE(run.step(), "0:1");
        VERIFY_CONTAINS(run.step(), "1:20");
    }

    void aServedFaultEndsOneRequestAndNoCaptureHoldsAnothersText() {
        Stepper run({.chunkTokens = 32});
        const Tokens bad{7, 7, 999};
        run.add(Tokens(5, 8), greedy(3), Origin::Chat);
        run.add(bad, greedy(3), Origin::Chat);
        run.add(Tokens(5, 9), greedy(3));
        run.add(joined({6}, bad), greedy(3));
        run.finish();
        QCOMPARE(run.answers.at(0).finish, Finish::Length);
        QCOMPARE(run.answers.at(2).finish, Finish::Length);
        const std::vector<CapturedSequence>& users = run.answers.at(1).capture->sequences;
        QVERIFY(users.size() == 2 && users[0].tokens.front() == 8 && users[1].tokens == bad);
        const Capture& clients = *run.answers.at(3).capture;
        QVERIFY(clients.sequences.size() == 1 && clients.sequences[0].tokens == joined({6}, bad));
        QVERIFY(replay(*loadForCapture(modelPath("llama"), clients), clients, {}).sameFault);
    }

    void candidatesComputeTheirPromptOnceAndShareItsPages() {
        const auto engine = loadEngine(modelPath("llama"), {.interactive = true});
        int fedTokens = 0;
        PageMap last;
        const auto onStep = [&](const SharedStepRecord& record) {
            fedTokens += record->fedTokens;
            last = record->sequence == 2 && record->generated && record->generated->step == 0 ? *record->pages : last;
        };
        const auto answers =
            runBatch(*engine, std::vector<Request>(3, {Reference("llama").firstTokens(37), greedy(3), {onStep}}), 3);
        QCOMPARE(fedTokens, 37 + 2 * 5 + 3 * 2);
        QCOMPARE(answers[2].cachedTokens, 32);
        QCOMPARE(pagesUsedBy(last, PageUse::Shared), 2);
        QCOMPARE(pagesUsedBy(last, PageUse::Own), 3);
        QCOMPARE(last.holders[1].pages[0][1], last.holders[2].pages[0][1]);
        const PageMap after = engine->sequences().mapPages();
        QCOMPARE(pagesUsedBy(after, PageUse::Cached), 2);
        QCOMPARE(pagesUsedBy(after, PageUse::Free), 3);
    }

    void candidatesOfARecurrentModelStartFromOneCheckpoint() {
        const auto engine = loadEngine(modelPath("lfm3"), {.chunkTokens = 24});
        int fedTokens = 0;
        const auto onStep = [&](const SharedStepRecord& record) { fedTokens += record->fedTokens; };
        runBatch(*engine, std::vector<Request>(3, {Reference("lfm3").firstTokens(48), greedy(3), {onStep}}), 3);
        QCOMPARE(fedTokens, 48 + 2 * 16 + 3 * 2);
    }

    void aRecurrentAnswersRecordsShareTheirPageMapWithinABlock() {
        const auto engine = loadEngine(modelPath("lfm3"), {.interactive = true});
        const Transcript run(*engine, Tokens(33, 9), greedy(15));
        const PageMap& map = *run.records.back().pages;
        for (const StepRecord& record : std::span(run.records).last(14)) {  // the first step has no free slot yet
            QVERIFY(record.pages.get() == &map);
        }
        const std::vector<int>& slots = map.holders.at(0).pages.back();
        QVERIFY(slots.size() == 3 && slots[0] == noValue && slots[1] != slots[2]);
        const std::vector<PageUse>& uses = map.groups.back().pages;
        QVERIFY(uses.at(slots[1]) == PageUse::Own && uses.at(slots[2]) == PageUse::Own);
        QCOMPARE(std::ranges::count(uses, PageUse::Free), std::ssize(uses) - 2);
    }

    void aPreemptedRecurrentAnswerResumesFromItsCheckpoint() {
        const auto engine = loadEngine(modelPath("lfm2"), {.cacheTokens = 6 * pageTokens});
        std::vector<int> starts;
        const auto onStep = [&](const SharedStepRecord& record) {
            if (record->fedTokens > 1) {
                starts.push_back(record->position + 1 - record->fedTokens);
            }
        };
        const auto answers = runBatch(*engine, {{Tokens(30, 8), greedy(25)}, {Tokens(20, 9), greedy(30), {onStep}}}, 2);
        QCOMPARE(starts, (std::vector{0, 32}));
        QVERIFY(!onCpu() || answers[1].tokens == aloneAndCold(*engine, Tokens(20, 9), greedy(30)).tokens);
    }

    void aSequenceThatCannotFitAloneFailsAlone() {
        const auto engine = loadEngine(modelPath("llama"), {.cacheTokens = 32});
        const auto answers = runBatch(*engine, {{Tokens(30, 9), greedy(9)}, {Tokens(10, 8), greedy(20)}}, 2);
        QCOMPARE(answers[0].fault->kind, FaultKind::OutOfMemory);
        QCOMPARE(answers[0].tokens.size(), 3U);
        VERIFY_CONTAINS(answers[0].fault->message, "limit of 32 tokens (--cache-tokens)");
        QCOMPARE(answers[1].finish, Finish::Length);
    }

    void aFaultInMidBatchStopsOneSequenceAndReplaysFromItsCapture() {
        const auto engine = loadEngine(modelPath("gemma3"), {.chunkTokens = 16});
        const Reference reference("gemma3");
        Tokens bad(20, 7);
        bad[18] = 999;
        std::vector<Request> requests{{Tokens{0, 9}, greedy(1)}};
        for (const Tokens& prompt :
             {Tokens{0, 8}, Tokens{0, 7}, Tokens{0, 6}, Tokens{0, 5}, bad, reference.firstTokens(40)}) {
            requests.push_back({prompt, greedy(6)});
        }
        const auto answers = runBatch(*engine, requests, 7);
        QCOMPARE(std::ranges::count(answers, Finish::Length, &Answer::finish), 6);
        QCOMPARE(answers[5].fault->sequence, 5);
        QCOMPARE(answers[5].fault->position, 18);

        const ScratchFolder folder;
        writeCapture(*answers[5].capture, folder.path() / "batch.kvcap");
        const Capture capture = readCapture(folder.path() / "batch.kvcap");
        QCOMPARE(capture.sequences.size(), 6U);
        const ReplayResult result = replay(*loadEngine(modelPath("gemma3"), {.chunkTokens = 16}), capture, {});
        QVERIFY2(result.sameFault && !result.firstDivergence && result.steps >= 3, result.summary.c_str());
    }

    void aBatchWithMoreSequencesThanContextReplaysWithItsPrefixShared() {
        const auto engine = loadEngine(modelPath("llama"), {.contextTokens = 40, .parallel = 100});
        std::vector<Request> requests(5, {Tokens(36, 7), greedy(3)});
        for (const int index : {1, 2}) {
            requests[index].prompt = Tokens(30, 7 + index);
        }
        std::get<Tokens>(requests.back().prompt).back() = 999;
        const Capture capture = *runBatch(*engine, requests, 5).back().capture;
        QCOMPARE(capture.sequences.back().sharesWith, 0);
        const auto replayer = loadForCapture(modelPath("llama"), capture);
        const ReplayResult result = replay(*replayer, capture, {});
        QVERIFY2(result.sameFault && !result.firstDivergence, result.summary.c_str());
    }

    void idsWithoutATokenAreNeverDrawnUnderAConstraint() {
        const AnswerOptions flat{.sampling = {.temperature = 50, .topK = 0, .seed = 1},
                                 .maxTokens = 80,
                                 .constraint = Constraint{Constraint::Kind::Regex, "[a-z ]{400}"}};
        const Transcript run(*loadEngine(modelPath("llama")), Tokens{0}, flat);
        QCOMPARE(run.answer.tokens.size(), 80U);
        QVERIFY(std::ranges::max(run.answer.tokens) < 300);
        QCOMPARE(run.answer.text.find_first_not_of("abcdefghijklmnopqrstuvwxyz "), std::string::npos);
        QVERIFY(run.answer.incomplete);
    }

    void recordsSayWhatTheConstraintBlocked() {
        const Reference reference("llama");
        const auto engine = loadEngine(modelPath("llama"));
        AnswerOptions options = greedy(9);
        options.constraint = Constraint{Constraint::Kind::Regex, "7"};
        const Transcript run(*engine, reference.firstTokens(10), options);
        QCOMPARE(run.answer.text, "7");
        QCOMPARE(run.answer.finish, Finish::Eos);
        QVERIFY(!run.answer.incomplete);
        const GeneratedToken& token = *run.records[0].generated;
        QVERIFY(std::abs(*token.blockedProbability + token.chosen.probability - 1) < 1e-4);
        for (const ScoredToken& candidate : token.top) {
            QCOMPARE(candidate.blocked, candidate.id != token.chosen.id);
        }
        // The next answer on that sequence is free again.
        const Transcript next(*engine, reference.firstTokens(10), greedy(1));
        QCOMPARE(next.answer.tokens[0], token.top[0].id);
        QVERIFY(!next.records[0].generated->blockedProbability);
    }

private:
    static bool wasRecomputed(const Answer& answer) {
        int reached = 0;
        for (const CapturedStep& step : answer.capture->steps) {
            if (std::exchange(reached, step.feeds[0].position + step.feeds[0].count) > step.feeds[0].position) {
                return true;
            }
        }
        return false;
    }
};

QTEST_APPLESS_MAIN(BatchTest)
#include "batch_test.moc"
