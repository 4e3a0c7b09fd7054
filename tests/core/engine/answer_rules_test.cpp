// What ends an answer and what shows in it: stop strings, thinking tags, and the rules that a model's files set.
#include "capture/capture_file.h"
#include "chat/thought_block.h"
#include "diagnose/diagnostics.h"
#include "diagnose/model_checks.h"
#include "diagnose/playback.h"
#include "files.h"
#include "protocol/json_lines.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <thread>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Tokens = std::vector<TokenId>;

const Tokens question{0, 40, 41, 42, 43, 44, 45, 46};

std::unique_ptr<Engine> engineWith(const std::function<void(GenerationConfig&)>& edit) {
    Model model = openModel(toUtf8(modelPath("llama")), ModelParts::ChatTemplate, {});
    edit(model.generation);
    return std::make_unique<Engine>(std::move(model), EngineOptions{.device = testDevice(), .threads = 1});
}

// They get the ids from 300 on.
std::unique_ptr<Engine> engineWithSpecialTokens(const ModelCopy& copy, const std::vector<std::string>& contents) {
    Json file = readJsonFile(copy.path() / "tokenizer.json");
    TokenId id = 300;
    for (const std::string& content : contents) {
        Json token = file["added_tokens"][0];
        token.update({{"id", id++}, {"content", content}, {"special", true}});
        file["added_tokens"].push_back(token);
    }
    copy.write("tokenizer.json", file.dump());
    return loadEngine(copy.path());
}

// What OpenAI's formula adds to a token's logit after these tokens of the answer.
float adjustmentOf(const LogitAdjustments& adjustments, std::span<const TokenId> answer, TokenId id) {
    const auto count = std::ranges::count(answer, id);
    return (adjustments.bias.contains(id) ? adjustments.bias.at(id) : 0) -
           count * adjustments.frequencyPenalty.value_or(0) - (count > 0 ? adjustments.presencePenalty.value_or(0) : 0);
}

// Checks each greedy choice and its verdicts against the formula, applied to the logits of a pass over the whole text.
void verifyAdjustedChoices(Engine& engine, const Capture& capture) {
    const CapturedSequence& sequence = capture.sequences[0];
    const std::vector<float> logits = logitsOf(engine, sequence.tokens);
    for (const CapturedStep& step : capture.steps) {
        const StepRecord& record = *step.feeds[0].record;
        if (!record.generated) {
            continue;
        }
        const auto answer = std::span(sequence.tokens).first(record.position + 1).subspan(sequence.promptTokens);
        const auto scoreOf = [&](TokenId id) {
            return logits[record.position * fixtureVocabulary + id] + adjustmentOf(sequence.adjustments, answer, id);
        };
        const float chosenScore = scoreOf(record.generated->chosen.id);
        for (TokenId id = 0; engine.model().tokenizer->hasToken(id); ++id) {
            QCOMPARE_LE(scoreOf(id), chosenScore + (testDevice() == "cpu" ? 1e-4 : 0.05));
        }
        QCOMPARE(std::ssize(record.generated->top), topCandidateCount);
        for (const ScoredToken& token : record.generated->top) {
            const float expected = adjustmentOf(sequence.adjustments, answer, token.id);
            QVERIFY(token.verdict->cutBy == CutBy::Mask || std::abs(token.verdict->penalty + expected) < 1e-4);
        }
    }
}

const Prompt chat = std::vector<Message>{{"user", "Is it?"}};

// The fixture with the tokens and the template of one format. Its own tokens include <|start|>, and <|end|> as EOS.
struct ReasoningModel {
    std::unique_ptr<Engine> load(const ModelCopy& copy) const {
        copy.write("chat_template.jinja", chatTemplate);
        return engineWithSpecialTokens(copy, tokens);
    }

    std::vector<std::string> tokens;
    std::string chatTemplate;
    std::string thoughtStart;
    std::string replyStart;
    std::string replyEnd;
    std::string answerEnd;
};

// Harmony, Inkling, Gemma 4 and Granite 3.3.
std::vector<ReasoningModel> reasoningModels() {
    const auto loop = [](const std::string& body) { return "{% for m in messages %}" + body + "{% endfor %}"; };
    return {
        {.tokens = {"<|channel|>", "<|message|>", "<|constrain|>", "<|return|>", "<|call|>"},
         .chatTemplate =
             loop("<|start|>{{ m.role }}<|channel|>final<|message|>{{ m.content }}<|end|>") + "<|start|>assistant",
         .thoughtStart = "<|channel|>analysis<|message|>",
         .replyStart = "<|end|><|start|>assistant<|channel|>final<|message|>",
         .answerEnd = "<|return|>"},
        {.tokens = {"<|message_model|>", "<|content_thinking|>", "<|content_text|>", "<|end_message|>",
                    "<|content_invoke_tool_json|>", "<|content_model_end_sampling|>"},
         .chatTemplate = "{# <|content_thinking|> #}" + loop("<|start|><|content_text|>{{ m.content }}<|end_message|>"),
         .thoughtStart = "<|message_model|><|content_thinking|>",
         .replyStart = "<|end_message|><|message_model|><|content_text|>",
         .replyEnd = "<|end_message|>",
         .answerEnd = "<|content_model_end_sampling|>"},
        {.tokens = {"<|channel>", "<channel|>", "<turn|>", "<|tool_call>", "<tool_call|>", "<|\"|>",
                    "<|tool_response>"},
         .chatTemplate = "{# <|channel> #}" + loop("{{ m.content }}<turn|>") + "<|start|>model",
         .thoughtStart = "<|channel>thought\n",
         .replyStart = "<channel|>",
         .answerEnd = "<turn|>"},
        {.chatTemplate = "Use <think></think> and <response></response>." + loop("{{ m.content }}<|end|>"),
         .thoughtStart = "<think>",
         .replyStart = "</think><response>",
         .answerEnd = "<|end|>"}};
}

// The answer in which the model writes `text`, special tokens and all.
Answer answerWriting(Engine& engine, std::string_view text, AnswerOptions options = {},
                     const Prompt& prompt = question) {
    options.opening.tokens = engine.model().tokenizer->encode(text);
    options.maxTokens = 0;
    return engine.generate(prompt, options);
}

// "thought|reply" for an answer with these tokens, which are set apart by slashes that have a space on either side.
std::string splitOf(const QString& tokens, const std::optional<PromptLayout>& prompt = PromptLayout()) {
    std::string text;
    std::vector<ByteRange> places;
    for (const QString& token : tokens.split(" / ")) {
        places.push_back({text.size(), text.size() + token.size()});
        text += token.toStdString();
    }
    const auto thought = findThought(text, prompt ? &*prompt : nullptr,
                                     [&](ByteRange bytes) { return std::ranges::count(places, bytes) > 0; });
    return thought ? text.substr(thought->begin, thought->end - thought->begin) + "|" + text.substr(thought->reply)
                   : "none";
}

}  // namespace

class AnswerRulesTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aStopStringMatchesSpecialTokens() {
        const auto engine = loadEngine(modelPath("llama"));
        for (const char* stop : {"<|start|>", "<|start|>user", "\n<|start|>"}) {
            const Answer answer = answerWriting(*engine, "yes\n<|start|>user: no", {.stopStrings = {stop}});
            QCOMPARE(answer.finish, Finish::Stop);
            QCOMPARE(answer.text, stop[0] == '\n' ? "yes" : "yes\n");
        }
    }

    void aSpecialTokenThatStopsNothingStaysHidden() {
        const auto engine = loadEngine(modelPath("llama"));
        for (const char* stop : {"start", "<|start|>user", "<|start|>no more"}) {
            const Answer answer = answerWriting(*engine, "yes<|start|>no", {.stopStrings = {stop}});
            QCOMPARE(answer.finish, Finish::Length);
            QCOMPARE(answer.text, "yesno");
        }
        QCOMPARE(answerWriting(*engine, "a ST<|start|>OP", {.stopStrings = {"STOP"}}).text, "a ");
    }

    void aModelsStopStringsHoldBesideTheUsers() {
        const auto engine = engineWith([](GenerationConfig& config) { config.stopStrings = {"User:"}; });
        QCOMPARE(answerWriting(*engine, "a User: b;", {.stopStrings = {";"}}).text, "a ");
        QCOMPARE(answerWriting(*engine, "a; User: b", {.stopStrings = {";"}}).text, "a");
        QCOMPARE(answerWriting(*engine, "a User: b", {.ignoreEos = true}).text, "a User: b");
    }

    void thinkingTagsShowEvenAsSpecialTokens() {
        for (const std::vector<std::string>& tags :
             {std::vector<std::string>{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}}) {
            const ModelCopy copy("llama");
            const auto engine = engineWithSpecialTokens(copy, tags);
            const std::string text = tags[0] + "Hm, no." + tags[1] + "yes";
            AnswerOptions options{.constraint = Constraint{Constraint::Kind::Regex, "yes"}};
            const Answer written = answerWriting(*engine, text, options);
            QCOMPARE(written.text, text);
            QVERIFY(!written.incomplete);

            // An answer that goes on from its text gets the same tokens back.
            options.opening.text = text;
            const Answer continued = engine->generate(question, options);
            QCOMPARE(continued.finish, Finish::Eos);
            const Tokens& fed = continued.capture->sequences[0].tokens;
            QCOMPARE(Tokens(fed.begin() + std::ssize(question), fed.end() - 1), written.tokens);
        }
    }

    void eachFormatsReasoningComesOutBetweenThinkingTags() {
        for (const ReasoningModel& model : reasoningModels()) {
            const ModelCopy copy("llama");
            const auto engine = model.load(copy);
            const std::string written = model.thoughtStart + "Hm, no." + model.replyStart + "yes";
            const std::string text = "<think>Hm, no.</think>yes";
            AnswerOptions options{.constraint = Constraint{Constraint::Kind::Regex, "yes"}};
            const Answer answer = answerWriting(*engine, written + model.replyEnd + model.answerEnd, options, chat);
            QCOMPARE(answer.text, text);
            QCOMPARE(answer.finish, Finish::Eos);
            const Json line = Json::parse(answerLine(answer));
            QVERIFY(line["reasoning"] == "Hm, no." && line["reply"] == "yes");
            VERIFY_CONTAINS(errorOf([&] { answerWriting(*engine, written + "no", options, chat); }), "does not allow");

            // Wherever the answer is cut, the text so far shows nothing of a marker.
            const Tokens tokens = engine->model().tokenizer->encode(written);
            for (auto end = tokens.begin(); end != tokens.end(); ++end) {
                std::string shown;
                const AnswerListener listener{.onLayout = [&](const PromptLaidOut& laidOut) {
                    std::ranges::for_each(*laidOut.openingPieces, [&](const std::string& piece) { shown += piece; });
                }};
                AnswerOptions branch = greedy(0);
                branch.opening.tokens.assign(tokens.begin(), end + 1);
                engine->generate(chat, branch, listener);
                QVERIFY2(text.starts_with(shown), shown.c_str());
            }

            // An answer that goes on from its text gets the model's own markers back.
            options.opening.text = text;
            const Answer continued = engine->generate(chat, options);
            const Tokens& fed = continued.capture->sequences[0].tokens;
            QVERIFY(
                engine->model().tokenizer->decode(std::span(fed).subspan(continued.promptTokens)).starts_with(written));
            QCOMPARE(continued.text, text);
            QVERIFY(continued.thought == answer.thought);
            QCOMPARE(continued.finish, Finish::Eos);
        }
    }

    void severalMessagesAndToolCallsKeepTheirText() {
        const auto textOf = [](const ReasoningModel& model, const std::string& written) {
            const ModelCopy copy("llama");
            const Answer answer = answerWriting(*model.load(copy), written, {}, chat);
            return answer.text + (answer.finish == Finish::Eos ? "." : "…");
        };
        const std::vector<ReasoningModel> models = reasoningModels();
        const std::string next = "<|end|><|start|>assistant";
        QCOMPARE(textOf(models[0], "<|channel|>analysis<|message|>a" + next + "<|channel|>analysis<|message|>b" + next +
                                       "<|channel|>commentary<|message|>c" + next +
                                       "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>"),
                 "<think>a\n\nb</think>c\n\nfunctions.f {}.");
        QCOMPARE(textOf(models[0], " to=functions.f<|channel|>commentary json<|message|>{}"), "functions.f {}…");
        QCOMPARE(textOf(models[0], "No channel."), "No channel.…");
        QCOMPARE(textOf(models[1], "<|message_model|>f<|content_invoke_tool_json|>{}<|end_message|>"), "{}…");
        const std::string call = "<|tool_call>call:f{a:<|\"|>b<|\"|>}<tool_call|>";
        QCOMPARE(textOf(models[2], call + "<|tool_response>"), call + ".");
        QCOMPARE(textOf(models[3], "<think>a</think>\n<response>b</response>"), "<think>a</think>\nb…");
        QCOMPARE(textOf(models[3], "<r>b</response>"), "<r>b</response>…");
    }

    void aStopStringCanCutTheReasoningShort() {
        const ModelCopy copy("llama");
        const ReasoningModel model = reasoningModels()[0];
        const auto engine = model.load(copy);
        const std::string written = model.thoughtStart + "a b" + model.replyStart + "c";
        const Answer cut = answerWriting(*engine, written, {.stopStrings = {"analysis", " b"}}, chat);
        QCOMPARE(cut.text, "<think>a");
        QVERIFY(cut.thought == (Thought{.begin = 7, .end = 8, .reply = 8}));
        QCOMPARE(answerWriting(*engine, written, {.stopStrings = {"<|end|>"}}, chat).text, "<think>a b");
    }

    void theDoctorKnowsATokenThatEndsOnlyAMessage() {
        for (const ReasoningModel& model : reasoningModels()) {
            const ModelCopy copy("llama");
            const DoctorCheck check = checkEndTokens(model.load(copy)->model());
            QVERIFY2(check.status == DoctorCheck::Status::Ok, check.message.c_str());
        }
    }

    void aThoughtThatATokenOpenedEndsOnlyAtAToken() {
        QCOMPARE(splitOf("<think> / a / </ / think> / b / </think> / c"), "a</think>b|c");
        QCOMPARE(splitOf("[THINK] / a</think> / [/THINK] / c", std::nullopt), "a</think>|c");
        QCOMPARE(splitOf("< / think> / a / </ / think> / c"), "a|c");
        QCOMPARE(splitOf("< / think> / a / </think> / c", PromptLayout{.hasThinkingTokens = true}), "none");
        QCOMPARE(splitOf("a / [/THINK] / c"), "none");
        QCOMPARE(splitOf("a / [/THINK] / c", std::nullopt), "a|c");
        const PromptLayout opened{.ownTokens = {{.label = "[THINK]"}, {.label = "\n"}}};
        QCOMPARE(splitOf("a / [/ / THINK] / [/THINK] / c", opened), "a[/THINK]|c");
    }

    void suppressedTokensAreNeverDrawn() {
        AnswerOptions constrained = greedy(12);
        constrained.constraint = Constraint{Constraint::Kind::Regex, "[a-z]{40}"};
        for (const AnswerOptions& options : {greedy(12), constrained}) {
            const Tokens usual = loadEngine(modelPath("llama"))->generate(question, options).tokens;
            const auto engine = engineWith([&](GenerationConfig& config) {
                config.suppressedTokens = usual;
                config.suppressedTokens.insert(config.suppressedTokens.end(), {-1, 999});
            });
            const Tokens drawn = engine->generate(question, options).tokens;
            QCOMPARE(drawn.size(), 12U);
            QVERIFY(std::ranges::find_first_of(drawn, usual) == drawn.end());
        }
    }

    void tokensSuppressedAtTheStartMayComeLater() {
        const auto plain = loadEngine(modelPath("llama"));
        const Tokens usual = plain->generate(question, greedy(2)).tokens;
        const auto engine = engineWith([&](GenerationConfig& config) { config.suppressedAtStart = usual; });
        QCOMPARE(std::ranges::count(usual, engine->generate(question, greedy(1)).tokens[0]), 0);
        AnswerOptions second = greedy(1);
        second.opening.tokens = {usual[0]};
        QCOMPARE(engine->generate(question, second).tokens, usual);

        const auto onlyLater = engineWith([&](GenerationConfig& config) { config.suppressedAtStart = {usual[1]}; });
        QCOMPARE(onlyLater->generate(question, greedy(2)).tokens, usual);
    }

    void theRepeatPenaltyCountsOnlyTheTokensInItsRange() {
        constexpr int range = 3;
        AnswerOptions options = greedy(60);
        options.sampling.repeatPenalty = 1.05F;
        const Transcript run(*engineWith([](GenerationConfig& config) { config.penaltyRangeTokens = range; }), question,
                             options);
        const std::span text(run.answer.capture->sequences[0].tokens);
        int penalised = 0;
        int forgiven = 0;
        for (const StepRecord& record : run.records) {
            const auto seen = text.first(record.position + 1);
            for (const ScoredToken& token : record.generated->top) {
                if (token.verdict->cutBy != CutBy::Mask) {
                    const bool isInRange = std::ranges::count(seen.last(range), token.id) > 0;
                    QCOMPARE(token.verdict->penalty > 0, isInRange);
                    penalised += isInRange ? 1 : 0;
                    forgiven += !isInRange && std::ranges::count(seen, token.id) > 0 ? 1 : 0;
                }
            }
        }
        QVERIFY(penalised > 0 && forgiven > 0);
    }

    // One engine gives every answer, so each starts on a sequence that the one before has used.
    void theBiasAndThePenaltiesOfTheAnswersOwnTokensDecideEachChoice() {
        const auto engine = loadEngine(modelPath("llama"), {.contextTokens = 40, .onFull = OnFull::Shift});
        const Tokens usual = engine->generate(question, greedy(12)).tokens;
        const LogitAdjustments mixed{0.4F, 0.7F, {{usual[0], -100}, {question[1], 6}, {question[2], 6}}};
        struct Case {
            LogitAdjustments adjustments;
            int tokens = 12;
            Tokens opening;
        };
        for (const Case& each : {Case{mixed},
                                 {{.presencePenalty = -2}},
                                 {{.frequencyPenalty = -1}},
                                 {mixed, 6, {question[1], question[1], question[2]}},
                                 {mixed, 45}}) {  // the context shifts
            AnswerOptions options = greedy(each.tokens);
            options.adjustments = each.adjustments;
            options.opening.tokens = each.opening;
            options.logprobs = mostTopCandidates;
            const Answer answer = engine->generate(question, options);
            QCOMPARE(answer.finish, Finish::Length);
            QVERIFY(answer.tokens != usual && answer.capture->sequences[0].adjustments == each.adjustments);
            verifyAdjustedChoices(*engine, *answer.capture);
        }
        AnswerOptions forcing{.sampling = {.temperature = 1}, .maxTokens = 5, .adjustments = {.bias = {{77, 100}}}};
        QCOMPARE(engine->generate(question, forcing).tokens, Tokens(5, 77));
        QCOMPARE(engine->generate(question, greedy(12)).tokens, usual);
    }

    void aStepThatIsTakenBackLeavesNoPenalty() {
        const auto engine = loadEngine(modelPath("llama"));
        const auto sequence = engine->decoder().makeSequence();
        const LogitAdjustments adjustments{0.5F, 1, {{77, 100}}};
        sequence->setSampler({.temperature = 0});
        sequence->setAdjustments(adjustments, 2);
        const auto addedAfter = [&](const Tokens& tokens, const StepProbe& probe = {}) {
            const Feed feed{sequence.get(), tokens};
            const auto results = engine->step({&feed, 1}, Sampling::Draw, probe);
            const Candidate chosen = std::get<StepOutcome>(results[0]).sample.chosen;
            return chosen.id == 77 ? chosen.score - chosen.logit : 0;
        };
        QCOMPARE(addedAfter({77, 77}), 100.0F);  // the prompt does not count
        QCOMPARE(addedAfter({77}), 98.5F);
        QCOMPARE(addedAfter({77}, {.beforeSampling = [&] { sequence->abandonStep(); }}), 97.5F);
        QCOMPARE(addedAfter({9}), 98.5F);
        QCOMPARE(addedAfter({77, 77}), 96.5F);
        sequence->rewind(2);
        QCOMPARE(addedAfter({9}), 100.0F);
    }

    void aReplayDrawsUnderTheModelsRules() {
        AnswerOptions options = greedy(30);
        options.sampling.repeatPenalty = 3;
        options.adjustments = {0.1F, 1.3F, {{50, 7.7F}, {60, -100}}};
        const Tokens usual = loadEngine(modelPath("llama"))->generate(question, options).tokens;
        const auto engine = engineWith([&](GenerationConfig& config) {
            config.suppressedAtStart = {usual[0]};
            config.suppressedTokens = {usual[1], usual[2]};
            config.penaltyRangeTokens = 2;
        });
        const Answer answer = engine->generate(question, options);
        QVERIFY(!replay(*engine, *answer.capture, {}).firstDivergence);
        const ScratchFolder folder;
        writeCapture(*answer.capture, folder.path() / "answer.kvcap");
        const Capture saved = readCapture(folder.path() / "answer.kvcap");
        QVERIFY(saved.sequences[0].adjustments == options.adjustments);
        Playback playback(*engine, saved, 0, {});
        playback.run();
        Tokens drawn;
        for (const CapturedStep& step : playback.recording().steps) {
            drawn.push_back(step.feeds[0].record->generated->chosen.id);
        }
        QCOMPARE(drawn, answer.tokens);
    }

    void aFinishedAnswerThatBreaksItsSchemaSaysSo() {
        const auto engine = loadEngine(modelPath("llama"));
        const AnswerOptions options{.constraint = Constraint{Constraint::Kind::JsonSchema, "{\"uniqueItems\":true}"}};
        const Answer broken = answerWriting(*engine, "[1,1]", options);
        QVERIFY(!broken.incomplete);
        VERIFY_CONTAINS(Json::parse(answerLine(broken))["violation"].get<std::string>(), "\"uniqueItems\" at the root");
        QVERIFY(!answerWriting(*engine, "[1,2]", options).violation);
        QVERIFY(!answerWriting(*engine, "[1,1", options).violation);
    }

    // So many branches are open after the brace that the first mask takes many seconds.
    void aSlowMaskCanBeCancelled() {
        Json branches;
        for (int number = 0; number < 900; ++number) {
            branches.push_back({{"type", "object"}, {"properties", {{std::to_string(number), {{"type", "null"}}}}}});
        }
        const auto engine = loadEngine(modelPath("llama"));
        AnswerOptions options{.constraint = Constraint{Constraint::Kind::JsonSchema, Json{{"anyOf", branches}}.dump()}};
        options.opening.tokens = engine->model().tokenizer->encode("{");
        std::stop_source source;
        std::jthread user;
        const auto cancelSoon = [&](const PromptLaidOut&) {
            user = std::jthread([&] {
                std::this_thread::sleep_for(std::chrono::milliseconds(100));
                source.request_stop();
            });
        };
        const Answer answer = engine->generate(question, options, {.onLayout = cancelSoon}, source.get_token());
        QCOMPARE(answer.finish, Finish::Cancelled);
        QCOMPARE(answer.text, "{");
        QVERIFY(answer.incomplete && !answer.fault);
        QCOMPARE(engine->generate(question, greedy(3)).tokens.size(), 3U);
    }
};

QTEST_APPLESS_MAIN(AnswerRulesTest)
#include "answer_rules_test.moc"
