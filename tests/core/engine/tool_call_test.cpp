// Tool calls in every format: what is parsed, what the grammar allows, and what the real templates make of them.
#include "chat/answer_message.h"
#include "chat/answer_splitter.h"
#include "files.h"
#include "protocol/answer_parts.h"
#include "protocol/json_lines.h"
#include "support/model_support.h"
#include "text/chat/chat_prompt.h"
#include "utf8.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <random>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Messages = std::vector<Message>;
using Pieces = std::vector<AnswerPiece>;
using enum AnswerPiece::Kind;

// Single quotes stand for double ones, which moc cannot count in a raw string.
std::string withQuotes(std::string text) {
    std::ranges::replace(text, '\'', '"');
    return text;
}

const std::string tools = withQuotes(R"([
    {'type': 'function', 'function': {'name': 'forecast', 'description': 'Weather', 'parameters': {
        'type': 'object', 'required': ['city', 'days'], 'properties': {
            'city': {'type': 'string', 'description': 'a'}, 'days': {'type': 'integer', 'description': 'b'},
            'zip': {'type': 'string', 'description': 'c'}, 'exact': {'type': 'boolean', 'description': 'd'},
            'unit': {'type': 'string', 'enum': ['K', 'C'], 'description': 'e'},
            'stops': {'type': 'array', 'description': 'f', 'items': {'type': 'object', 'properties': {
                'name': {'type': 'string'}, 'at': {'type': 'array', 'items': {'type': 'number'}}}}}}}}},
    {'type': 'function', 'function': {'name': 'now', 'description': 'Time',
                                      'parameters': {'type': 'object', 'properties': {}}}}])");

// The keys are not in the schema's order.
const std::string arguments = withQuotes(R"({'days': 73, 'city': 'Tromsø \'歪\' }) <tool_call>\nend', 'exact': true,
    'zip': '9008', 'unit': 'C', 'stops': [{'at': [1.5, -2], 'name': 'a, b: c'}, {}]})");

struct Family {
    std::string file;
    std::vector<std::string> specialTokens;  // the first ends an answer
    std::vector<std::string> plainTokens;
    int calls = 2;
    bool writesReasoning = false;
    bool writesText = true;  // before its calls
};

std::vector<Family> families() {
    const std::vector<std::string> chatMl{"<|im_end|>", "<|im_start|>"};
    const std::vector<std::string> tags{"<tool_call>", "</tool_call>", "<think>", "</think>"};
    const std::vector<std::string> lfm{"<|im_end|>", "<|im_start|>", "<|tool_call_start|>", "<|tool_call_end|>"};
    const std::vector<std::string> llama{"<|eot_id|>", "<|eom_id|>", "<|python_tag|>", "<|end_header_id|>"};
    const std::vector<std::string> granite{"<|end_of_text|>", "<|end_of_role|>", "<|tool_call|>"};
    const std::vector<std::string> gemma{"<|tool_response>", "<turn|>",      "<|turn>",      "<|channel>",
                                         "<channel|>",       "<|tool_call>", "<tool_call|>", "<|\"|>"};
    return {
        {"ollama-qwen3_8", chatMl, tags, 2, true},
        {"trl-qwen3_5_think", chatMl, tags, 2, true},
        {"trl-nemotron_3_nano", chatMl, tags, 2, true},
        {"LFM3", chatMl, tags, 2, true},
        {"trl-qwen3", chatMl, tags, 2, true},
        {"trl-qwen3_vl", chatMl, tags},
        {"trl-qwen2_5", chatMl, {}},  // its markers are spelled in letters
        {"HuggingFaceTB-SmolLM3-3B-tools", chatMl, tags},
        {"ibm-granite-granite-4.1", granite, tags},
        {"ibm-granite-granite-3.3-2B-Instruct", granite, {}},
        {"ollama-gemma4-e2b", gemma, {}, 2, true, false},
        {"trl-gptoss", {"<|call|>", "<|return|>", "<|channel|>", "<|message|>", "<|constrain|>"}, {}, 1, true, false},
        {"trl-lfm2", lfm, {}},
        {"trl-lfm2_2_5", lfm, {"<think>", "</think>"}, 2, true},
        {"trl-llama3_1", llama, {}, 1, false, false},
        {"mistralai-Mistral-Nemo-Instruct-2407", {"<|end|>", "[TOOL_CALLS]", "[/INST]"}, {}, 2, false, false},
        {"mistralai-Ministral-3-14B-Reasoning-2512", {"<|end|>", "[TOOL_CALLS]", "[ARGS]", "[/INST]"}, {}},
        {"thinkingmachines-Inkling-2-Small",
         {"<|content_model_end_sampling|>", "<|message_model|>", "<|message_user|>", "<|content_thinking|>",
          "<|content_text|>", "<|end_message|>", "<|content_invoke_tool_json|>"},
         {},
         2,
         true}};
}

std::string shown(const Pieces& pieces) {
    std::string text;
    for (const AnswerPiece& piece : pieces) {
        text += fmt::format("[{}]{}", std::array{"thought", "reply", "call", "arguments"}[static_cast<int>(piece.kind)],
                            piece.text);
    }
    return text;
}

void join(Pieces& pieces, const Pieces& more) {
    for (const AnswerPiece& piece : more) {
        QVERIFY(!piece.text.empty() && !findInvalidUtf8(piece.text));
        if (!pieces.empty() && pieces.back().kind == piece.kind && piece.kind != CallStart) {
            pieces.back().text += piece.text;
        } else {
            pieces.push_back(piece);
        }
    }
}

struct Streamed {
    Answer answer;
    Pieces pieces;  // joined
    std::vector<std::string> notices;
    std::vector<bool> wasMasked;  // for each sampled token
};

// The fixture with the template and the tokens of one family.
class Caller {
public:
    Caller(const std::string& chatTemplate, const Family& family) : endToken_(family.specialTokens.front()) {
        Json file = readJsonFile(copy_.path() / "tokenizer.json");
        TokenId id = 300;
        for (const auto* names : {&family.specialTokens, &family.plainTokens}) {
            for (const std::string& name : *names) {
                Json token = file["added_tokens"][0];
                token.update({{"id", id}, {"content", name}, {"special", names == &family.specialTokens}});
                if (name != "<|end|>") {  // the fixture has it
                    file["added_tokens"].push_back(token);
                    ++id;
                }
            }
        }
        copy_.write("tokenizer.json", file.dump());
        copy_.write("chat_template.jinja", chatTemplate);
        copy_.patch("config.json", withQuotes("{'max_position_embeddings': 8192}"));
        Model opened = openModel(toUtf8(copy_.path()), ModelParts::ChatTemplate, {});
        opened.generation.endTokens.push_back(opened.tokenizer->encode(endToken_).back());
        engine = std::make_unique<Engine>(std::move(opened), EngineOptions{.device = "cpu", .threads = 1});
        prompt.variables = {{"tools", tools}, {"enable_thinking", "true"}};
    }

    const Model& model() const { return engine->model(); }

    Streamed generate(const AnswerOptions& options) const {
        Streamed result;
        AnswerListener listener;
        listener.onDelta = [&](const AnswerDelta& delta) { join(result.pieces, delta.pieces); };
        listener.onNotice = [&](const std::string& notice) { result.notices.push_back(notice); };
        listener.onStep = [&](const SharedStepRecord& record) {
            if (record->generated) {
                result.wasMasked.push_back(record->generated->blockedProbability.has_value());
            }
        };
        result.answer = engine->generate(prompt, options, listener);
        return result;
    }

    // The answer in which the model writes `text`, special tokens and all. Each token must pass the grammar.
    Streamed write(std::string_view text, AnswerOptions options = {}) const {
        options.opening.tokens = model().tokenizer->encode(text);
        options.maxTokens = options.maxTokens.value_or(0);
        options.sampling.seed = options.sampling.seed.value_or(1);
        return generate(options);
    }

    bool refuses(std::string_view text, const AnswerOptions& options = {}) const {
        return errorOf([&] { write(text, options); }).find("does not allow") != std::string::npos;
    }

    // What the template writes for this answer to the prompt, when the results of its calls follow.
    std::string turnOf(const Message& answer) const {
        Messages messages = std::get<Messages>(prompt);
        const auto render = [&] {
            return renderChatPrompt(*model().chatTemplate, messages, prompt.variables).prompt.text;
        };
        const std::string before = render();
        messages.push_back(answer);
        const Json fields = Json::parse(answer.otherFields);
        for (const Json& call : fields["tool_calls"]) {
            messages.push_back({"tool", "Rain", Json{{"tool_call_id", call["id"]}}.dump()});
        }
        const std::string whole = render();
        const std::string rest = whole.substr(std::ranges::mismatch(before, whole).in2 - whole.begin());
        return rest.substr(0, rest.find(endToken_)) + endToken_;
    }

    std::unique_ptr<Engine> engine;
    Prompt prompt = Messages{{"user", "Weather?"}};

private:
    ModelCopy copy_{"llama"};
    std::string endToken_;
};

// A short template in the format of Qwen3, so that sampling is quick.
Caller taggedCaller(const std::string& format = withQuotes("<tool_call> 'arguments'")) {
    return {"{# " + format + " #}{{ tools | length if tools }}{% for m in messages %}<|start|>{{ m.content }}<|end|>" +
                "{% endfor %}<|start|>",
            {.specialTokens = {"<|end|>"}, .plainTokens = {"<tool_call>", "</tool_call>", "<think>", "</think>"}}};
}

const std::string xmlFormat = "<tool_call> <function= <parameter=";
const std::string callOfNow = withQuotes("<tool_call>\n{'name': 'now', 'arguments': {}}\n</tool_call>");

std::string replaced(std::string text, std::string_view from, std::string_view to) {
    const std::size_t place = text.rfind(from);
    return place == std::string::npos ? text : text.replace(place, from.size(), to);
}

// Gives a finished answer's text to a splitter in random parts.
Pieces piecesInRandomParts(const Caller& caller, const Answer& answer, std::mt19937& random) {
    AnswerOptions options;
    auto setting = callSettingOf(caller.model(), {caller.prompt, {}, options}, {});
    const CallFormat& format = setting->offered.format;
    AnswerSplitter splitter(setting);
    using Section = AnswerSplitter::Section;
    if (const auto& thought = answer.thought) {
        splitter.mark(0, Section::Marker);
        splitter.mark(thought->begin, Section::Reasoning);
        splitter.mark(thought->end, Section::Marker);
        splitter.mark(thought->reply, Section::Reply);
    }
    for (const ToolCall& call : answer.toolCalls) {
        if (format.isMessage() || (!format.rules->isWholeAnswer && format.tokenOf(format.rules->opening))) {
            splitter.mark(call.begin, Section::Call);
        }
    }
    Pieces pieces;
    for (std::string_view rest = answer.text; !rest.empty();) {
        std::size_t length = std::min<std::size_t>(rest.size(), 1 + random() % (random() % 8 == 0 ? 200 : 9));
        while (length < rest.size() && (rest[length] & 0xC0) == 0x80) {
            ++length;
        }
        splitter.push(rest.substr(0, length));
        join(pieces, splitter.takePieces());
        rest.remove_prefix(length);
    }
    splitter.finish();
    join(pieces, splitter.takePieces());
    return pieces;
}

void verifyPiecesJoinToParts(const Streamed& streamed) {
    const Answer& answer = streamed.answer;
    std::string reasoning;
    std::string reply;
    std::vector<ToolCall> calls;
    for (const AnswerPiece& piece : streamed.pieces) {
        if (piece.kind == CallStart) {
            calls.push_back({piece.callId, piece.text});
        } else {
            (piece.kind == Reasoning ? reasoning : piece.kind == Reply ? reply : calls.back().arguments) += piece.text;
        }
    }
    QCOMPARE(reasoning, std::string(answer.thought ? answer.thought->reasoningIn(answer.text) : ""));
    QCOMPARE(reply, replyOf(answer.text, answer.thought, answer.toolCalls));
    QCOMPARE(toolCallsJson(calls).dump(), toolCallsJson(answer.toolCalls).dump());
}

}  // namespace

class ToolCallTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void eachRealTemplatesCallsAreParsedAndAllowed_data() {
        QTest::addColumn<int>("index");
        for (int index = 0; const Family& family : families()) {
            QTest::newRow(family.file.c_str()) << index++;
        }
    }

    void eachRealTemplatesCallsAreParsedAndAllowed() {
        const auto data = publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA does not name the folder of public templates.");
        }
        QFETCH(int, index);
        const Family family = families()[index];
        const Caller caller(readFile(*data / "templates" / (family.file + ".jinja"), 1 << 20), family);
        std::vector<ToolCall> calls{{"call00001", "forecast", Json::parse(arguments).dump()},
                                    {"call00002", "now", "{}"}};
        calls.resize(family.calls);
        const auto turnWith = [&](const std::string& content) {
            OrderedJson fields{{"tool_calls", toolCallsJson(calls)}};
            if (family.writesReasoning) {
                fields["reasoning_content"] = "Is <tool_call> right?";
            }
            return caller.turnOf({"assistant", content, fields.dump()});
        };
        const std::string turn = turnWith(family.writesText ? "Wait." : "");
        const Streamed streamed = caller.write(turn);
        const Answer& answer = streamed.answer;
        QVERIFY2(answer.finish == Finish::Eos && !answer.incomplete && streamed.notices.size() <= 1, turn.c_str());
        QVERIFY2(answer.toolCalls.size() == calls.size(), turn.c_str());
        for (std::size_t at = 0; at < calls.size(); ++at) {
            const ToolCall& call = answer.toolCalls[at];
            QCOMPARE(call.name, calls[at].name);
            QCOMPARE(Json::parse(call.arguments).dump(), calls[at].arguments);
            QCOMPARE(call.id == calls[at].id, family.file.find("Nemo-") != std::string::npos);
        }
        const Json line = Json::parse(answerLine(answer));
        QCOMPARE(line["reply"].get<std::string>(), family.writesText ? "Wait." : "");
        QVERIFY2(!family.writesReasoning || line["reasoning"] == "Is <tool_call> right?", turn.c_str());
        QCOMPARE(line["tool_calls"].size(), calls.size());
        verifyPiecesJoinToParts(streamed);

        // The parsed answer goes back to the template as the same turn.
        const Message message = messageOfAnswer(answer.text, answer.thought, answer.toolCalls);
        const std::vector<ToolCall> again = caller.write(caller.turnOf(message)).answer.toolCalls;
        QCOMPARE(again.size(), calls.size());
        QCOMPARE(Json::parse(again[0].arguments).dump(), calls[0].arguments);

        std::mt19937 random(index);
        for (int run = 0; run < 20; ++run) {
            QCOMPARE(shown(piecesInRandomParts(caller, answer, random)), shown(streamed.pieces));
        }

        const AnswerOptions required{.toolChoice = {.isRequired = true}};
        // Harmony's template names the recipient before the channel, and its models after it.
        const std::string bare = replaced(turnWith(""), " to=functions.forecast<|channel|>commentary ",
                                          "<|channel|>commentary to=functions.forecast <|constrain|>");
        QCOMPARE(caller.write(bare, required).answer.toolCalls.size(), calls.size());
        QVERIFY(caller.refuses(replaced(bare, "forecast", "forecost"), required));
        QVERIFY(caller.refuses(replaced(turn, "days", "dais")));
        QVERIFY(caller.refuses(replaced(turn, "73", "7.5")));
        QVERIFY(calls.size() == 1 || caller.refuses(turn, {.toolChoice = {.allowsSeveral = false}}));
        if (!family.file.starts_with("trl-llama")) {
            QVERIFY(caller.refuses(replaced(turn, "forecast", "forecost")));
        } else {
            QVERIFY(caller.write(replaced(turn, "forecast", "forecost")).answer.toolCalls.empty());
            QVERIFY(caller.refuses(withQuotes("{'name': 'forecast', 'parameters': 1")));
            const Answer tagged = caller.write("<|python_tag|>" + replaced(turn, "<|eot_id|>", "<|eom_id|>")).answer;
            QVERIFY(tagged.finish == Finish::Eos && tagged.toolCalls.size() == 1);
        }
    }

    void textStandsBeforeBetweenAndAfterCalls() {
        const Caller caller = taggedCaller();
        const Streamed streamed =
            caller.write("<think>\nHm.\n</think>\n\nA \n" + callOfNow + "\nB\n" + callOfNow + " C ");
        QCOMPARE(shown(streamed.pieces), "[thought]Hm.[reply]A[call]now[arguments]{}[reply]\n\nB[call]now[arguments]{}"
                                         "[reply]\n\nC ");
        verifyPiecesJoinToParts(streamed);
        const std::vector<ToolCall>& calls = streamed.answer.toolCalls;
        QCOMPARE(streamed.answer.text.substr(calls[1].begin, calls[1].end - calls[1].begin), callOfNow);
        QVERIFY(calls[0].id.size() == 9 && calls[0].id != calls[1].id);
        QCOMPARE(caller.write(callOfNow).answer.toolCalls[0].id, calls[0].id);
        QVERIFY(caller.write(callOfNow, {.sampling = {.seed = 2}}).answer.toolCalls[0].id != calls[0].id);
    }

    void withoutToolsOrAConversationAllIsReply() {
        Caller caller = taggedCaller();
        caller.prompt.variables.clear();
        QCOMPARE(shown(caller.write(" \n" + callOfNow + "\n").pieces), "[reply] \n" + callOfNow + "\n");
        caller.prompt = std::string("Text");
        QCOMPARE(shown(caller.write("<think>a</think> b").pieces), "[reply]<think>a</think> b");
    }

    void anAnswerThatIsCutAnywhereLosesNothing() {
        const std::string json =
            withQuotes("Hi <tool_call>\n{'name': 'forecast', 'arguments': {'city': 'A', 'days': 1}}\n</tool_call>");
        const std::string xml = "Hi <tool_call>\n<function=forecast>\n<parameter=city>\nA\n</parameter>\n"
                                "<parameter=days>\n1\n</parameter>\n</function>\n</tool_call>";
        for (const std::string& text : {json, xml}) {
            const Caller caller = text == xml ? taggedCaller(xmlFormat) : taggedCaller();
            for (std::size_t length = text.find('\n'); length < text.rfind('<'); length += 3) {
                const Streamed streamed = caller.write(text.substr(0, length));
                verifyPiecesJoinToParts(streamed);
                for (const ToolCall& call : streamed.answer.toolCalls) {
                    QCOMPARE(call.isComplete, Json::accept(call.arguments));
                    QCOMPARE(streamed.answer.incomplete, !call.isComplete);
                }
            }
            const Streamed stopped = caller.write(text, {.stopStrings = {"never", "days"}});
            QCOMPARE(stopped.answer.stopString, "days");
            QVERIFY(!stopped.answer.toolCalls.at(0).isComplete &&
                    stopped.answer.text.find("days") == std::string::npos);
            verifyPiecesJoinToParts(stopped);
            QVERIFY(caller.write(text, {.stopStrings = {"</tool_call>"}}).answer.toolCalls.at(0).isComplete);
        }
    }

    void anXmlParameterGetsItsTypeFromTheSchema() {
        Caller caller = taggedCaller(xmlFormat);
        caller.prompt.variables["tools"] =
            withQuotes(R"([{'name': 'f', 'parameters': {'$defs': {'n': {'type': 'number'}},
            'properties': {'text': {'type': 'string'}, 'number': {'$ref': '#/$defs/n'}, 'any': {},
                           'maybe': {'anyOf': [{'type': 'string'}, {'type': 'null'}]}}}}])");
        const std::string digits(50, '1');
        const std::vector<std::array<std::string, 3>> cases{
            {"text", "12", "'12'"},      {"text", " [1]\n", "' [1]\\n'"},
            {"text", "", "''"},          {"number", "12", "12"},
            {"maybe", "None", "null"},   {"maybe", "12", "'12'"},
            {"any", "[1, 2]", "[1, 2]"}, {"any", "[1, 2", "'[1, 2'"},
            {"any", "True", "true"},     {"any", digits, "'" + digits + "'"}};
        for (const auto& [key, value, json] : cases) {
            const std::string text = fmt::format(
                "<tool_call>\n<function=f>\n<parameter={}>\n{}\n</parameter>\n</function>\n</tool_call>", key, value);
            QCOMPARE(caller.write(text).answer.toolCalls.at(0).arguments,
                     withQuotes(fmt::format("{{'{}':{}}}", key, json)));
        }
    }

    void freeTextHasNoMaskUntilACallBegins() {
        Caller caller = taggedCaller();
        AnswerOptions options{.sampling = {.temperature = 1, .seed = 3}, .maxTokens = 40, .ignoreEos = true};
        options.adjustments.bias[300] = -100;  // <tool_call>
        const Streamed free = caller.generate(options);
        QCOMPARE(free.wasMasked, std::vector(40, false));
        Caller without = taggedCaller("no format");
        const Streamed unparsed = without.generate(options);
        QCOMPARE(unparsed.answer.tokens, free.answer.tokens);
        VERIFY_CONTAINS(unparsed.notices.back(), "stays in the reply");

        options = {.sampling = {.seed = 3}, .maxTokens = 300, .toolChoice = {.name = "now"}};
        options.adjustments.bias[300] = 100;
        const Streamed called = caller.generate(options);
        QVERIFY(called.answer.toolCalls.size() > 1 && called.answer.toolCalls[0].isComplete);
        for (std::size_t at = 0; at < called.wasMasked.size(); ++at) {
            QCOMPARE(called.wasMasked[at], called.answer.tokens[at] != 300);
        }
    }

    void aRequiredCallIsSampledWholeInEachSyntax() {
        for (const std::string& format : {withQuotes("<tool_call> 'arguments'"), xmlFormat, std::string("<|tool_call>"),
                                          std::string("<|tool_call_start|>"), std::string("[TOOL_CALLS]")}) {
            Caller caller = taggedCaller(format);
            caller.prompt.variables["tools"] = withQuotes(R"([{'name': 'g'}, {'name': 'f', 'input_schema': {
                'required': ['a', 'b', 'c'], 'properties': {'a': {'enum': ['x', 1, null, [true]]},
                'b': {'type': 'integer', 'minimum': 3, 'maximum': 9}, 'c': {'type': 'string', 'pattern': '^[xy]{2}$'}}}}])");
            for (std::uint64_t seed = 0; seed < 3; ++seed) {
                AnswerOptions options{.sampling = {.temperature = 2, .topK = 0, .seed = seed}, .maxTokens = 900};
                options.toolChoice = {.isRequired = true, .name = "f", .allowsSeveral = false};
                options.adjustments.bias[302] = -100;  // <think>
                const Answer answer = caller.generate(options).answer;
                QVERIFY2(answer.finish == Finish::Eos && answer.toolCalls.size() == 1, answer.text.c_str());
                const Json given = Json::parse(answer.toolCalls[0].arguments);
                QVERIFY2(
                    given.size() == 3 && given["b"] >= 3 && given["b"] <= 9 &&
                        given["c"].get<std::string>().size() == 2 &&
                        std::ranges::count(std::array<Json, 4>{"x", 1, nullptr, Json::array({true})}, given["a"]) == 1,
                    answer.text.c_str());
            }
        }
    }

    void aChoiceThatCannotBeHonouredIsRefused() {
        Caller caller = taggedCaller();
        const AnswerOptions required{.toolChoice = {.isRequired = true}};
        QVERIFY(caller.refuses("Hi", required));
        QVERIFY(caller.refuses(callOfNow, {.toolChoice = {.name = "forecast"}}));
        VERIFY_CONTAINS(errorOf([&] { caller.write("", {.toolChoice = {.name = "x"}}); }),
                        "none of the request's tools");
        VERIFY_CONTAINS(errorOf([&] { taggedCaller("<|tool|>").write("", required); }), "shows no format");
        caller.prompt.variables.clear();
        VERIFY_CONTAINS(errorOf([&] { caller.write("", required); }), "no conversation with tools");
    }

    void aConstrainedReplyOrACallMayCome() {
        const Caller caller = taggedCaller();
        const AnswerOptions options{.constraint = Constraint{.text = withQuotes("{'type': 'array'}")}};
        const std::string json = withQuotes("['<tool_call>']");
        QCOMPARE(shown(caller.write("<think>a</think>\n\n" + json + "<|end|>", options).pieces),
                 "[thought]a[reply]" + json);
        QCOMPARE(caller.write("<think>a</think>\n\n" + callOfNow + "<|end|>", options).answer.toolCalls.size(), 1U);
        QVERIFY(caller.refuses(callOfNow + "[", options));
        QVERIFY(caller.refuses("Hi", options));
    }

    void sloppySchemasAreEnforcedAsFarAsTheyCanBe() {
        Caller caller = taggedCaller();
        Json list = Json::parse(withQuotes(R"([{'name': 'circle', 'parameters': {'$ref': '#'}},
            {'name': 'f', 'parameters': {'$schema': 'x', 'type': 'object', 'required': ['n'], 'if': {}, 'properties': {
                'n': {'type': 'integer', 'default': 1, 'not': {'const': 4}}, 'o': 'string', 'p': {'type': 'int'},
                'q': {'type': 'string', 'pattern': '(?=a)', 'format': 'path', 'nullable': true},
                'r': {'$ref': 'other.json'}, 's': {'oneOf': [{'type': 'integer'}, {'type': 'number'}]}}}}])"));
        for (int index = 0; index < 38; ++index) {
            list.push_back(list[1]);
            list.back()["name"] = fmt::format("f{}", index);
        }
        caller.prompt.variables["tools"] = list.dump();
        const auto call = [](const std::string& given) {
            return withQuotes("<tool_call>{'name': 'f37', 'arguments': {" + given + "}}</tool_call>");
        };
        const Streamed streamed = caller.write(call("'s': 1, 'q': null, 'n': 4, 'o': [], 'p': 'x', 'r': {'a': 1}"));
        QVERIFY(streamed.answer.toolCalls.at(0).isComplete);
        VERIFY_CONTAINS(streamed.notices.back(), withQuotes("parameters of 'circle'; '$ref', 'format', 'if', 'not'"));
        QVERIFY(caller.refuses(call("'n': true")));
        QVERIFY(caller.refuses(call("'s': 1")));
    }
};

QTEST_APPLESS_MAIN(ToolCallTest)
#include "tool_call_test.moc"
