// The server's wire formats on scripted events: what a request comes to, and what reply its events make.
#include "server/exchange.h"
#include "support/test_support.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Kind = AnswerPiece::Kind;
using Events = std::vector<Event::Content>;

constexpr const char* chatPath = "/v1/chat/completions";
constexpr const char* textPath = "/v1/completions";
constexpr const char* responsesPath = "/v1/responses";
constexpr const char* messagesPath = "/v1/messages";

Json jsonOf(std::string_view text) {
    return Json::parse(text);
}

// `keys` go over a small request that the route accepts.
std::unique_ptr<Exchange> exchangeFor(std::string_view path, const std::string& keys,
                                      const AnswerOptions& defaults = {}) {
    Json body =
        jsonOf(path == textPath        ? R"({"prompt": "Hi"})"
               : path == responsesPath ? R"({"input": "Hi"})"
                                       : R"({"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]})");
    body.update(jsonOf("{" + keys + "}"));
    return std::ranges::find(routes(), path, &Route::path)->open(body.dump(), {{.name = "a/b"}, defaults, {}, "X1"});
}

Generate commandOf(std::string_view path, const std::string& keys, const AnswerOptions& defaults = {}) {
    return std::get<Generate>(exchangeFor(path, keys, defaults)->takeCommands().at(0));
}

std::string play(Exchange& exchange, const Events& events, int command = 0) {
    std::string sent;
    for (const Event::Content& event : events) {
        sent += exchange.take(command, event);
    }
    return sent;
}

Json replyTo(std::string_view path, const std::string& keys, const Events& events) {
    const auto exchange = exchangeFor(path, keys);
    const std::string sent = play(*exchange, events);
    return jsonOf(sent + exchange->finish());
}

// The data of each event. [DONE] becomes a string.
std::vector<Json> dataOf(const std::string& stream) {
    std::vector<Json> data;
    for (std::size_t start = stream.find("data: "); start != std::string::npos; start = stream.find("data: ", start)) {
        start += 6;
        const std::string line = stream.substr(start, stream.find("\n\n", start) - start);
        data.push_back(line == "[DONE]" ? Json(line) : jsonOf(line));
    }
    return data;
}

std::vector<Json> streamOf(std::string_view path, const std::string& keys, const Events& events) {
    const auto exchange = exchangeFor(path, R"("stream": true)" + (keys.empty() ? "" : ", " + keys));
    const std::string sent = play(*exchange, events);
    return dataOf(sent + exchange->finish());
}

std::string typesOf(const std::vector<Json>& events) {
    std::string types;
    for (const Json& event : events) {
        types += event.at("type").get<std::string>().append(" ");
    }
    return types;
}

Answer answerOf(Finish finish, int tokens, int sequence = 0) {
    return {.tokens = std::vector<TokenId>(tokens),
            .promptTokens = 10,
            .cachedTokens = 4,
            .finish = finish,
            .sequence = sequence};
}

// Reasoning, a reply and a call, which lacks its last token unless the answer ends by itself.
Events callingAnswer(Finish finish = Finish::Eos) {
    Events events{AnswerStarted{0, 10, 4}, AnswerDelta{0, 1}, AnswerDelta{0, 2, {{Kind::Reasoning, "Hm."}}},
                  AnswerDelta{0, 3, {{Kind::Reply, "Añ"}}},
                  AnswerDelta{0, 4, {{Kind::CallStart, "add", "abc123XYZ"}, {Kind::Arguments, R"({"a":)"}}}};
    if (finish == Finish::Eos) {
        events.emplace_back(AnswerDelta{0, 5, {{Kind::Arguments, "1}"}}});
    }
    Answer answer = answerOf(finish, 6);
    answer.toolCalls = {{.isComplete = finish == Finish::Eos}};
    answer.cacheMiss = {.cause = CacheMiss::Cause::Edit, .token = 4, .diff = PromptDiff{.removed = "secret"}};
    events.emplace_back(answer);
    return events;
}

PositionLogprobs scored(const std::string& bytes, float logprob) {
    return {{1, bytes, logprob}, {{2, "top", -0.25F}}};
}

}  // namespace

// moc cannot read an escaped quote in a raw string, so JSON within JSON spells it \u0022.
class WireTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aConversationMakesTheSamePromptOnEveryRoute() {
        const Generate chat = commandOf(chatPath, R"("messages": [{"role": "system", "content": "S"},
            {"role": "user", "content": [{"type": "text", "text": "Q", "cache_control": {}}]},
            {"role": "assistant", "content": null, "reasoning_content": "T", "tool_calls":
             [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{\u0022a\u0022: 1}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "R"}, {"role": "user", "content": "U"}],
            "tools": [{"type": "function", "cache_control": {}, "function": {"name": "f", "parameters": {}}}],
            "tool_choice": "required", "parallel_tool_calls": false, "reasoning_effort": "low",
            "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": {"const": 1}}})");
        const Generate anthropic = commandOf(messagesPath, R"("system": [{"type": "text", "text": "S"}], "messages": [
            {"role": "user", "content": "Q"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "T", "signature": "s"},
                                              {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "R"},
                                         {"type": "text", "text": "U"}]}],
            "tools": [{"name": "f", "input_schema": {}}], "thinking": {"type": "enabled", "budget_tokens": 1024},
            "tool_choice": {"type": "any", "disable_parallel_tool_use": true},
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {"const": 1}}},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]})");
        const Generate response = commandOf(responsesPath, R"("instructions": "S", "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Q"}]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "T"}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{\u0022a\u0022: 1}"},
            {"type": "function_call_output", "call_id": "c", "output": "R"}, {"role": "user", "content": "U"}],
            "tools": [{"type": "function", "name": "f", "parameters": {}, "strict": false}], "store": false,
            "tool_choice": "required", "parallel_tool_calls": false, "reasoning": {"effort": "low", "summary": "auto"},
            "include": ["reasoning.encrypted_content"], "prompt_cache_key": "k",
            "text": {"format": {"type": "json_schema", "name": "x", "schema": {"const": 1}}})");
        const auto summaryOf = [](const Generate& command) {
            Json summary{{"schema", command.options.constraint.value().text}};
            for (const Message& message : std::get<std::vector<Message>>(command.prompt)) {
                summary["messages"].push_back(
                    {message.role, message.content,
                     Json::parse(message.otherFields.empty() ? "null" : message.otherFields)});
            }
            for (const auto& [name, value] : command.prompt.variables) {
                summary[name] = jsonOf(value);
            }
            return summary.dump();
        };
        VERIFY_CONTAINS(summaryOf(chat), R"("enable_thinking":true)");
        for (const Generate& other : {anthropic, response}) {
            QCOMPARE(summaryOf(other), summaryOf(chat));
            QVERIFY(other.options.toolChoice == (ToolChoice{true, "", false}) && other.givesDeltas);
        }
    }

    void aBodyIsParsedAsTheLibraryWouldParseIt() {
        for (const char* text : {R"({"b": 1, "a": [-1, 0.5, null, true, {}, [[]]], "b": {"z": "ñ", "y": 1e2}})",
                                 "18446744073709551615", "[]"}) {
            QCOMPARE(parseOrderedJson(text, "body").dump(), OrderedJson::parse(text).dump());
        }
        for (const char* text : {"", "[1,", "{} 1", "1e999"}) {
            VERIFY_CONTAINS(errorOf([text] { parseOrderedJson(text, "body"); }), "body is not valid JSON");
        }
    }

    void aRequestsOptionsGoOverTheServers() {
        const AnswerOptions defaults{.sampling = {.temperature = 0.5F, .topK = 3}};
        const Generate chat =
            commandOf(chatPath, R"("n": 3, "temperature": 0, "logprobs": true, "top_logprobs": 20)", defaults);
        QVERIFY(chat.count == 3 && chat.options.logprobs == 20);
        QVERIFY(chat.options.sampling.temperature == 0.0F && chat.options.sampling.topK == 3);
        QVERIFY(commandOf(responsesPath, R"("truncation": "auto")").options.onFull == OnFull::Shift);
        QCOMPARE(commandOf(chatPath, R"("reasoning_effort": "none")").prompt.variables.at("enable_thinking"), "false");

        const auto commands = exchangeFor(textPath, R"("prompt": ["a", [1, 2]], "n": 2, "best_of": 2)")->takeCommands();
        QCOMPARE(commands.size(), 2U);
        QCOMPARE(std::get<std::string>(std::get<Generate>(commands[0]).prompt), "a");
        QCOMPARE(std::get<std::vector<TokenId>>(std::get<Generate>(commands[1]).prompt).size(), 2U);
        QVERIFY(std::get<Generate>(commands[1]).options.maxTokens == 16);
    }

    void whatCannotBeHonouredIsRefusedByName() {
        struct Refusal {
            const char* path;
            std::string keys;
            const char* named;
        };
        const std::string manyStops = Json(std::vector<std::string>(65, "a")).dump();
        for (const auto& [path, keys, named] : std::vector<Refusal>{
                 {chatPath, R"("messages": null)", "no messages"},
                 {chatPath, R"("messages": [{"role": "user", "content": [{"type": "image_url"}]}])", "image_url"},
                 {chatPath, R"("tools": [{"type": "custom"}])", "tools[0].type"},
                 {chatPath, R"("tools": [{"type": "function", "function": {}}])", "tools[0].function.name"},
                 {chatPath, R"("n": 129)", "n is 129"},
                 {chatPath, R"("logprobs": true, "top_logprobs": 21)", "top_logprobs is 21"},
                 {chatPath, R"("top_logprobs": 1)", "unless logprobs"},
                 {chatPath, R"("stream": "yes")", "stream is"},
                 {chatPath, R"("chat_template": "t.jinja")", "chat_template"},
                 {chatPath, R"("lora": [{"id": 0}])", "lora"},
                 {chatPath, R"("stop": )" + manyStops, "at most 64 stop strings"},
                 {chatPath, R"("user": )" + std::string(200, '[') + std::string(200, ']'), "128 levels"},
                 {textPath, R"("prompt": [])", "prompt is"},
                 {textPath, R"("prompt": ["a", {}])", "prompt[1]"},
                 {textPath, R"("prompt": ["a", "b"], "n": 65)", "at most 128 answers"},
                 {textPath, R"("best_of": 2)", "best_of"},
                 {textPath, R"("suffix": "z")", "suffix"},
                 {textPath, R"("system": "z")", "system needs a conversation"},
                 {responsesPath, R"("previous_response_id": "r")", "previous_response_id"},
                 {responsesPath, R"("conversation": "c")", "conversation"},
                 {responsesPath, R"("background": true)", "background"},
                 {responsesPath, R"("prompt": {"id": "p"})", "prompt is"},
                 {responsesPath, R"("tools": [{"type": "web_search"}])", "web_search"},
                 {responsesPath, R"("input": [{"type": "item_reference"}])", "item_reference"},
                 {responsesPath, R"("input": [{"role": "user", "content": [{"type": "input_file"}]}])", "input_file"},
                 {messagesPath, R"("max_tokens": null)", "no max_tokens"},
                 {messagesPath, R"("messages": [{"role": "user", "content": [{"type": "image"}]}])", "content[0].type"},
                 {messagesPath, R"("tools": [{"type": "bash_20250124", "name": "bash"}])", "bash_20250124"},
                 {messagesPath, R"("mcp_servers": [{}])", "mcp_servers"},
                 {messagesPath, R"("context_management": {"edits": [{"type": "compact"}]})", "context_management"}}) {
            VERIFY_CONTAINS(errorOf([path = path, keys = keys] { exchangeFor(path, keys); }), named);
        }
    }

    void aChatCompletionHasItsPartsItsUsageAndItsCacheMiss() {
        const Json reply = replyTo(chatPath, R"("user": "u", "store": true)", callingAnswer());
        QCOMPARE(reply["choices"], jsonOf(R"([{"index": 0, "logprobs": null, "finish_reason": "tool_calls", "message":
            {"role": "assistant", "content": "Añ", "refusal": null, "reasoning_content": "Hm.", "tool_calls":
             [{"id": "abc123XYZ", "type": "function", "function": {"name": "add", "arguments": "{\u0022a\u0022:1}"}}]}}])"));
        QCOMPARE(reply["usage"], jsonOf(R"({"prompt_tokens": 10, "completion_tokens": 6, "total_tokens": 16,
            "prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 2}})"));
        QCOMPARE(reply["kvscope"]["cache_miss"],
                 jsonOf(R"({"token": 4, "cause": "edit", "change": "other", "recomputed_tokens": 0})"));
        QCOMPARE(reply["model"], "a/b");
        const Json older = replyTo(chatPath, R"("functions": [{"name": "add"}], "temprature": 0)", callingAnswer());
        QCOMPARE(older["choices"][0]["message"]["function_call"]["name"], "add");
        VERIFY_CONTAINS(older["kvscope"]["notes"].dump(), "temprature");
    }

    void eachEndHasItsReasonInEveryFormat() {
        const auto stoppedAt = [](const char* stop) {
            Answer answer = answerOf(Finish::Stop, 1);
            answer.stopString = stop;
            return Events{answer};
        };
        for (const auto& [events, reasons] : std::vector<std::pair<Events, std::string>>{
                 {{answerOf(Finish::Eos, 1)}, R"(["stop","end_turn",null,"completed"])"},
                 {stoppedAt("END"), R"(["stop","stop_sequence","END","completed"])"},
                 {stoppedAt("the model's own"), R"(["stop","end_turn",null,"completed"])"},
                 {{answerOf(Finish::Length, 0)}, R"(["length","max_tokens",null,"incomplete"])"},
                 {{answerOf(Finish::ContextFull, 1)},
                  R"(["length","model_context_window_exceeded",null,"incomplete"])"},
                 {callingAnswer(), R"(["tool_calls","tool_use",null,"completed"])"},
                 {callingAnswer(Finish::Length), R"(["length","max_tokens",null,"incomplete"])"}}) {
            const Json message = replyTo(messagesPath, R"("stop_sequences": ["END"])", events);
            QCOMPARE(Json::array({replyTo(chatPath, "", events)["choices"][0]["finish_reason"], message["stop_reason"],
                                  message["stop_sequence"], replyTo(responsesPath, "", events)["status"]})
                         .dump(),
                     reasons);
        }
    }

    void aChatStreamOpensItsChoicesInOrderAndEndsWithItsUsage() {
        const std::vector<Json> chunks = streamOf(chatPath, R"("n": 2, "stream_options": {"include_usage": true})",
                                                  {AnswerStarted{1, 10, 9}, AnswerDelta{1, 1, {{Kind::Reply, "b"}}},
                                                   answerOf(Finish::Eos, 2, 1), answerOf(Finish::Length, 0)});
        Json seen;
        for (const Json& chunk : std::span(chunks).first(5)) {
            seen.push_back(
                {chunk["choices"][0]["index"], member(chunk["choices"][0]["delta"], "content"), chunk["usage"]});
        }
        QCOMPARE(seen.dump(), R"([[0,null,null],[1,null,null],[1,"b",null],[1,null,null],[0,"",null]])");
        QVERIFY(chunks.at(5)["choices"].empty() && chunks.at(5)["usage"]["total_tokens"] == 12);
        QCOMPARE(chunks.at(6), "[DONE]");
    }

    void logprobsKeepPartialCharactersAsBytes() {
        const float impossible = -std::numeric_limits<float>::infinity();
        const Events events{AnswerStarted{}, AnswerDelta{0, 1, {}, scored("\xC3", impossible)},
                            AnswerDelta{0, 2, {{Kind::Reply, "ñ"}}, scored("\xB1", -0.1F)},
                            AnswerDelta{0, 3, {}, scored("</s>", -1)}, answerOf(Finish::Eos, 3)};
        const Json whole = replyTo(chatPath, R"("logprobs": true)", events)["choices"][0]["logprobs"]["content"];
        QCOMPARE(whole[0], jsonOf(R"({"id": 1, "token": "bytes:\\xc3", "logprob": -9999, "bytes": [195], "top_logprobs":
            [{"id": 2, "token": "top", "logprob": -0.25, "bytes": [116, 111, 112]}]})"));
        QVERIFY(whole[1]["logprob"] == -0.1 && whole[2]["bytes"].empty());
        const std::vector<Json> chunks = streamOf(chatPath, R"("logprobs": true)", events);
        QCOMPARE(chunks.at(1)["choices"][0]["logprobs"]["content"], Json::array({whole[0], whole[1]}));
        QCOMPARE(chunks.at(2)["choices"][0]["logprobs"]["content"], Json::array({whole[2]}));
        QCOMPARE(replyTo(responsesPath, R"("top_logprobs": 1)", events)["output"][0]["content"][0]["logprobs"],
                 Json::array({whole[0], whole[1]}));
    }

    void anEchoGivesEveryAnswerThePromptsLogprobs() {
        const std::string keys = R"("prompt": "ñb", "echo": true, "logprobs": 1, "n": 2)";
        QVERIFY(commandOf(textPath, keys).options.scoresPrompt);
        const Events events{
            AnswerStarted{1}, AnswerDelta{1, 1, {{Kind::Reply, "c"}}, scored("c", -3)}, answerOf(Finish::Length, 1, 1),
            PromptLogprobs{{{{0, "<s>"}}, scored(" ñ", -1), scored("b", -2)}}, answerOf(Finish::Length, 0)};
        const Json choices = replyTo(textPath, keys, events)["choices"];
        QCOMPARE(choices[0]["text"], "ñb");
        QCOMPARE(choices[1], jsonOf(R"({"index": 1, "text": "ñbc", "finish_reason": "length", "logprobs":
            {"tokens": ["<s>", " ñ", "b", "c"], "token_logprobs": [null, -1, -2, -3], "text_offset": [0, 0, 1, 2],
             "top_logprobs": [null, {"top": -0.25, " ñ": -1}, {"top": -0.25, "b": -2}, {"top": -0.25, "c": -3}]}})"));
        QCOMPARE(streamOf(textPath, keys, events).at(1)["choices"][0], choices[1]);
        QCOMPARE(replyTo(textPath, R"("prompt": [0, 1, 1], "echo": true, "n": 2)", events)["choices"][1]["text"],
                 "<s> ñbc");
    }

    void aStreamSendsNothingBeforeItsAnswerStarts() {
        const auto exchange = exchangeFor(textPath, R"("prompt": [1], "echo": true, "stream": true)");
        QCOMPARE(play(*exchange, {Notice{"n"}, PromptLogprobs{{scored("a", 0)}}}), "");
        QCOMPARE(dataOf(play(*exchange, {AnswerStarted{}})).at(0)["choices"][0]["text"], "a");
    }

    void anAnthropicMessageIsMadeOfBlocks() {
        const Json message = replyTo(messagesPath, "", callingAnswer());
        QCOMPARE(message["content"], jsonOf(R"([{"type": "thinking", "thinking": "Hm.", "signature": "kvscope"},
            {"type": "text", "text": "Añ"}, {"type": "tool_use", "id": "abc123XYZ", "name": "add", "input": {"a": 1}}])"));
        QVERIFY(message["usage"]["input_tokens"] == 6 && message["usage"]["cache_read_input_tokens"] == 4);
        const std::vector<Json> events = streamOf(messagesPath, "", callingAnswer());
        QCOMPARE(typesOf(events), "message_start content_block_start content_block_delta content_block_delta "
                                  "content_block_stop content_block_start content_block_delta content_block_stop "
                                  "content_block_start content_block_delta content_block_delta content_block_stop "
                                  "message_delta message_stop ");
        QVERIFY(events[0]["message"]["stop_reason"].is_null() && events[0]["message"]["usage"]["input_tokens"] == 6);
        QCOMPARE(events[12]["usage"], message["usage"]);
    }

    void aResponseIsMadeOfItems() {
        const std::vector<Json> events = streamOf(responsesPath, "", callingAnswer());
        QCOMPARE(QString::fromStdString(typesOf(events)).remove("response."),
                 "created in_progress output_item.added content_part.added reasoning_text.delta reasoning_text.done "
                 "content_part.done output_item.done output_item.added content_part.added output_text.delta "
                 "output_text.done content_part.done output_item.done output_item.added function_call_arguments.delta "
                 "function_call_arguments.delta function_call_arguments.done output_item.done completed ");
        QCOMPARE(events.back()["sequence_number"], events.size() - 1);
        QCOMPARE(events.back()["response"]["output"], replyTo(responsesPath, "", callingAnswer())["output"]);
        QCOMPARE(replyTo(responsesPath, "", callingAnswer(Finish::Length))["output"][2]["status"], "incomplete");

        const Json call =
            replyTo(responsesPath,
                    R"("tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]}])",
                    {AnswerDelta{0, 1, {{Kind::CallStart, "n__f", "c"}}}, answerOf(Finish::Length, 1)})["output"][0];
        QVERIFY(call["namespace"] == "n" && call["name"] == "f");
    }

    void aFaultEndsAStreamWithItsKind() {
        Answer faulty = answerOf(Finish::Fault, 0);
        faulty.fault = {.kind = faultKindNamed("cache_overflow").value(), .message = "It overflowed."};
        const HttpError error = httpErrorOf(faulty).value();
        QCOMPARE(error.status, 500);
        for (const char* path : {chatPath, textPath, responsesPath, messagesPath}) {
            const auto exchange = exchangeFor(path, R"("stream": true)");
            play(*exchange, {AnswerStarted{}});
            QCOMPARE(dataOf(exchange->abort(error)).at(0).at("error").at("code"), "cache_overflow");
        }
        QVERIFY(!httpErrorOf(answerOf(Finish::Length, 1)));
    }

    void anErrorHasItsStatusAndItsDialectsShape() {
        const HttpError tooLong = httpErrorOf(Failure{ErrorKind::PromptTooLong, "Long."});
        QCOMPARE(tooLong.status, 400);
        QCOMPARE(jsonOf(errorBody(Dialect::OpenAi, tooLong))["error"]["code"], "context_length_exceeded");
        QCOMPARE(jsonOf(errorBody(Dialect::Anthropic, {401, "", "\xFF"}))["error"]["type"], "authentication_error");
    }
};

QTEST_GUILESS_MAIN(WireTest)
#include "wire_test.moc"
