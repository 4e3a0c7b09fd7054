// Answers that start with given tokens or text, the layouts of prompts, and what records say of the samplers.
#include "capture/capture_file.h"
#include "chat/token_sources.h"
#include "diagnose/diagnostics.h"
#include "support/model_support.h"

#include <fmt/core.h>

#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Messages = std::vector<Message>;
using Tokens = std::vector<TokenId>;

Tokens joined(Tokens first, std::span<const TokenId> second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

AnswerOptions openedWith(AnswerOptions options, std::span<const TokenId> tokens, int drawn) {
    options.opening.tokens = joined({}, tokens);
    options.maxTokens = drawn;
    return options;
}

std::vector<GeneratedToken> drawsOf(const Transcript& run) {
    std::vector<GeneratedToken> draws;
    for (const StepRecord& record : run.records) {
        if (record.generated) {
            draws.push_back(*record.generated);
        }
    }
    return draws;
}

std::vector<float> topLogitsOf(const GeneratedToken& token) {
    std::vector<float> logits;
    std::ranges::transform(token.top, std::back_inserter(logits), &ScoredToken::logit);
    return logits;
}

struct LaidOutAnswer {
    LaidOutAnswer(Engine& engine, const Prompt& prompt, const AnswerOptions& options)
        : answer(engine.generate(prompt, options,
                                 {.onLayout = [this](PromptLaidOut each) { layouts.push_back(std::move(each)); }})) {}

    std::vector<PromptLaidOut> layouts;
    Answer answer;
};

// "s:Be brief|0:Hello": what the tokens cover of each message, in their order.
std::string coverageOf(std::span<const PromptToken> tokens, const Messages& messages) {
    const int system = messages.front().role == "system" ? 1 : 0;
    std::string text;
    int message = PromptToken::fromTemplate;
    int end = 0;
    for (const PromptToken& token : tokens) {
        if (token.message == PromptToken::fromTemplate) {
            continue;
        }
        const bool isSystems = token.message == PromptToken::fromSystemPrompt;
        if (std::exchange(message, token.message) != token.message) {
            text += fmt::format("{}{}:", text.empty() ? "" : "|", isSystems ? "s" : std::to_string(message));
            end = 0;
        }
        const int begin = std::max(token.begin, end);
        end = token.end;
        text += messages.at(isSystems ? 0 : message + system).content.substr(begin, end - begin);
    }
    return text;
}

}  // namespace

class SteeringTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aBranchFromAForcedTokenEqualsAColdRun_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<int>("kept");
        QTest::newRow("full layers") << "llama" << 5;
        QTest::newRow("the window has slid past the branch") << "gemma3" << 3;
        QTest::newRow("and past the prompt before it") << "gemma3" << 19;
    }

    void aBranchFromAForcedTokenEqualsAColdRun() {
        const QFETCH(QString, fixture);
        const QFETCH(int, kept);
        const bool isExact = testDevice() == "cpu";
        const auto path = modelPath(fixture.toStdString());
        const auto engine = loadEngine(path, {.interactive = true});
        const Tokens prompt = Reference(fixture.toStdString()).firstTokens(20);
        AnswerOptions options{.sampling = {.temperature = 1, .repeatPenalty = 1.5F, .seed = 4},
                              .maxTokens = isExact ? 60 : 22,
                              .ignoreEos = true};
        const Transcript first(*engine, prompt, options);
        const GeneratedToken replaced = drawsOf(first)[kept];
        Tokens forced(first.answer.tokens.begin(), first.answer.tokens.begin() + kept);
        forced.push_back(replaced.top[replaced.top[0].id == replaced.chosen.id ? 1 : 0].id);

        options.maxTokens = isExact ? 24 : 3;
        const Transcript branch(*engine, prompt, openedWith(options, forced, *options.maxTokens));
        const Transcript cold(*loadEngine(path, {.interactive = true}), joined(prompt, forced), options);
        QVERIFY(branch.answer.cachedTokens >= 19 && cold.answer.cachedTokens == 0);
        QCOMPARE(branch.answer.tokens, joined(forced, cold.answer.tokens));
        const auto ours = drawsOf(branch);
        const auto theirs = drawsOf(cold);
        QCOMPARE(ours.front().step, kept + 1);
        for (std::size_t index = 0; index < theirs.size(); ++index) {
            const double error = worstRowError(topLogitsOf(ours[index]), topLogitsOf(theirs[index]), topCandidateCount);
            QVERIFY(error <= (isExact ? 0 : tolerance()));
            QVERIFY(!isExact || ours[index].entropy == theirs[index].entropy);
            QVERIFY(!isExact || ours[index].chosen.verdict == theirs[index].chosen.verdict);
        }

        const ScratchFolder folder;
        writeCapture(*branch.answer.capture, folder.path() / "branch.kvcap");
        const Capture capture = readCapture(folder.path() / "branch.kvcap");
        QVERIFY(capture.steps.back().feeds[0].record->generated->top.back().verdict == ours.back().top.back().verdict);
        const ReplayResult result = replay(*engine, capture);
        QVERIFY2(result.steps >= *options.maxTokens && !result.firstDivergence && !result.fault,
                 result.summary.c_str());
    }

    void anOpeningGoesThroughTheConstraintAndTheStopStrings() {
        const auto engine = loadEngine(modelPath("llama"));
        const Messages chat{{"user", "the keys"}};
        AnswerOptions options = greedy(20);
        options.constraint = Constraint{Constraint::Kind::Regex, "#%7#é"};
        const Tokens start = engine->model().tokenizer->encode("#%");
        const Answer whole = engine->generate(chat, openedWith(options, start, 20));
        QCOMPARE(whole.text, "#%7#é");
        QCOMPARE(whole.finish, Finish::Eos);

        const auto toMidCharacter = std::span(whole.tokens).first(whole.tokens.size() - 2);
        QCOMPARE(engine->generate(chat, openedWith(options, toMidCharacter, 20)).text, whole.text);
        const LaidOutAnswer ended(*engine, chat, openedWith(options, joined(whole.tokens, start), 20));
        QCOMPARE(ended.answer.finish, Finish::Eos);
        QCOMPARE(ended.answer.tokens, whole.tokens);

        options.stopStrings = {"%7"};
        const LaidOutAnswer stopped(*engine, chat, openedWith(options, start, 20));
        QCOMPARE(stopped.answer.finish, Finish::Stop);
        QCOMPARE(stopped.answer.text, "#");
        QCOMPARE(*stopped.layouts[0].openingPieces, (std::vector<std::string>{"#", ""}));

        options.opening = {.text = "#%7"};
        const LaidOutAnswer fromText(*engine, chat, options);
        QCOMPARE(fromText.answer.text, whole.text);
        QCOMPARE(coverageOf(fromText.layouts[0].layout.ownTokens, {chat[0], {"assistant", "#%7"}}), "0:the keys|1:#%7");
    }

    void anOpeningThatCannotBeUsedIsRefused() {
        const auto engine = loadEngine(modelPath("llama"), {.contextTokens = 16});
        const auto refusalOf = [&](const AnswerOptions& options) {
            return errorOf([&] { engine->generate(Tokens{0, 9}, options); });
        };
        QVERIFY(refusalOf(openedWith({}, Tokens{320}, 1)).starts_with("The answer has id 320"));
        QVERIFY(refusalOf(openedWith({}, Tokens(15, 40), 1)).starts_with("The prompt and the answer so far"));
        QCOMPARE(engine->generate(Tokens{0, 9}, openedWith({}, Tokens(14, 40), 1)).finish, Finish::ContextFull);
        QVERIFY(refusalOf({.constraint = Constraint{Constraint::Kind::Regex, "7+"}, .opening = {.text = "7#"}})
                    .starts_with("The constraint does not allow \"#\" at position 3"));
    }

    void layoutsFollowAShiftingContext() {
        if (testDevice() != "cpu") {
            QSKIP("Layouts do not depend on the device");
        }
        const Messages chat{{"system", "#"}, {"user", "the keys"}, {"assistant", "7 7 7"}, {"user", "a page"}};
        const int wholePrompt = loadEngine(modelPath("llama"))->generate(chat, greedy(1)).promptTokens;
        const auto engine = loadEngine(modelPath("llama"), {.contextTokens = wholePrompt + 4, .onFull = OnFull::Shift});
        for (const Prompt& prompt : {Prompt(chat), Prompt(std::string("the keys of a page"))}) {
            for (const std::string opening : {"", "7 7"}) {
                AnswerOptions options = greedy(2 * wholePrompt);
                options.opening.text = opening;
                for (const int tokens : {10, wholePrompt, 2 * wholePrompt}) {
                    options.maxTokens = tokens;
                    const LaidOutAnswer run(*engine, prompt, options);
                    const PromptLayout& last = run.layouts.back().layout;
                    Tokens seen;
                    std::ranges::transform(last.ownTokens, std::back_inserter(seen), &PromptToken::id);
                    QCOMPARE(joined(seen, std::span(run.answer.tokens).subspan(last.droppedAnswerTokens)),
                             run.answer.capture->sequences[0].tokens);
                    QCOMPARE(last.firstAnswerToken, run.answer.capture->steps.back().feeds[0].record->generated->step +
                                                        1 - drawsIn(*run.answer.capture));
                }
            }
        }
        const LaidOutAnswer run(*engine, chat, greedy(2 * wholePrompt));
        QCOMPARE(coverageOf(run.layouts[0].layout.ownTokens, chat), "s:#|0:the keys|1:7 7 7|2:a page");
        QCOMPARE(coverageOf(run.layouts[1].layout.ownTokens, chat), "s:#|2:a page");
        QCOMPARE(run.layouts[1].layout.droppedMessages, 2);
        QVERIFY(run.layouts.back().layout.droppedAnswerTokens > 0);

        const auto half = std::span(run.answer.tokens).first(wholePrompt);
        QCOMPARE(engine->generate(chat, openedWith(greedy(0), half, wholePrompt)).tokens, run.answer.tokens);

        const AnswerOptions drawn{
            .sampling = {.temperature = 2, .seed = 4}, .maxTokens = 2 * wholePrompt, .ignoreEos = true};
        const Tokens whole = engine->generate(chat, drawn).tokens;
        QCOMPARE(engine->generate(chat, openedWith(drawn, std::span(whole).first(wholePrompt), wholePrompt)).tokens,
                 whole);
    }

    void tokensAreTracedThroughTemplatesAndTokenizers() {
        const Messages chat{{"system", "Yes,"},
                            {"user", "  Yes, né 東京 e\u0301e\u0301 x\n"},
                            {"assistant", "<think>Yes</think>Yes"},
                            {"user", ""},
                            {"user", "Yes"}};
        const ScratchFolder folder;
        folder.write("moved.jinja", "{{ bos_token }}{% for m in messages[1:] %}[{{ m.role }}] {% if loop.last %}"
                                    "{{ messages[0].content }}\n\n{% endif %}"
                                    "{{ m.content.split('</think>')[-1] | trim }}{{ eos_token }}{% endfor %}");
        for (const char* name : {"gemma", "llama2", "llama3", "phi3", "sentencepiece", "smollm", "unigram"}) {
            const auto place = fixturePath("tokenizers") / name;
            const Tokenizer tokenizer(place);
            const MarkedText text = ChatTemplate::load(place, {folder.path() / "moved.jinja"})->render(chat).prompt;
            const auto tokens = traceTokens(tokenizer, tokenizer.encodePrompt(text), text, chat, 0);
            VERIFY_CONTAINS(name + coverageOf(tokens, chat), "0:Yes, né 東京 e\u0301e\u0301 x|1:Yes|s:Yes,|3:Yes");
            QCOMPARE(std::ranges::find(tokens, 1, &PromptToken::message)->begin, 18);
        }
    }

    void layoutsShareTheirStarts() {
        const auto layoutOf = [](const Tokens& ids, const SharedPromptLayout& base) {
            PromptLayout whole;
            std::ranges::transform(ids, std::back_inserter(whole.ownTokens),
                                   [](TokenId id) { return PromptToken{id}; });
            return std::make_shared<const PromptLayout>(sharingWith(whole, base));
        };
        const auto second = layoutOf({1, 2, 3, 7, 8}, layoutOf({1, 2, 3, 4}, nullptr));
        QVERIFY(!layoutOf({9}, second)->base);
        for (const auto& [ids, own] : {std::pair(Tokens{1, 2, 3, 7, 9, 9}, 2), {{1, 2, 5}, 1}, {{1, 2}, 0}}) {
            const auto layout = layoutOf(ids, second);
            QCOMPARE(std::ssize(layout->ownTokens), own);
            Tokens found;
            for (const std::span<const PromptToken> run : layout->runs()) {
                for (const PromptToken& token : run) {
                    QCOMPARE(&layout->at(static_cast<int>(found.size())), &token);
                    found.push_back(token.id);
                }
            }
            QCOMPARE(found, ids);
        }
    }

    void recordsNameTheSamplerThatCutEachToken() {
        const auto engine = loadEngine(modelPath("llama"));
        const Tokens prompt = Reference("llama").firstTokens(10);
        const auto stepWith = [&](const SamplingOptions& sampling, const std::optional<Constraint>& constraint = {}) {
            return drawsOf({*engine, prompt, {.sampling = sampling, .maxTokens = 1, .constraint = constraint}})[0];
        };
        const auto cutsOf = [](const GeneratedToken& token) {
            std::string letters;
            for (const ScoredToken& candidate : token.top) {
                letters += ".cgkpm"[static_cast<int>(candidate.verdict->cutBy)];
            }
            return letters;
        };
        const GeneratedToken free = stepWith({.temperature = 0});
        QCOMPARE(cutsOf(free), ".ggggggggg");
        QCOMPARE(free.chosen.verdict->chance, 1.0F);
        QCOMPARE(cutsOf(stepWith({.temperature = 0}, Constraint{Constraint::Kind::Regex, "\x01"})), "cccccccccc");

        std::vector<double> sums{0};  // of the likeliest tokens' weights at temperature 2
        for (const ScoredToken& token : free.top) {
            sums.push_back(sums.back() + std::exp((token.logit - free.top[0].logit) / 2));
        }
        const GeneratedToken cut = stepWith({.temperature = 2,
                                             .topK = 8,
                                             .topP = static_cast<float>((sums[4] + sums[5]) / 2 / sums[8]),
                                             .minP = static_cast<float>((sums[3] - sums[1]) / 2)});
        QCOMPARE(cutsOf(cut), "..mmmpppkk");
        QVERIFY(std::abs(cut.top[0].verdict->chance - 1 / sums[2]) < 1e-2);
        QVERIFY(std::abs(cut.top[0].verdict->chance + cut.top[1].verdict->chance - 1) < 1e-5);

        const Transcript repeated(*engine, Reference("llama").firstTokens(60),
                                  {.sampling = {.repeatPenalty = 2}, .maxTokens = 1});
        int penalised = 0;
        for (const ScoredToken& token : repeated.records.back().generated->top) {
            const bool seen = std::ranges::count(Reference("llama").firstTokens(60), token.id) > 0;
            penalised += seen ? 1 : 0;
            QCOMPARE(token.verdict->penalty, seen && token.verdict->cutBy != CutBy::Mask ? token.logit / 2 : 0);
        }
        QVERIFY(penalised > 0);
    }

private:
    static int drawsIn(const Capture& capture) {
        return static_cast<int>(std::ranges::count_if(capture.steps, &CapturedStep::draws));
    }
};

QTEST_APPLESS_MAIN(SteeringTest)
#include "steering_test.moc"
