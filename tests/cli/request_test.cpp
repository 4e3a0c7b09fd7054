// Requests as users bring them: each key is used or refused, and no output overwrites an input.
#include "chat/request_body.h"
#include "cli/shell.h"
#include "files.h"
#include "text/token_list.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Messages = std::vector<Message>;

RequestBody bodyOf(const std::string& json, const PromptDefaults& defaults = {}) {
    return readRequestBody(parseOrderedJson(json, "body"), "body", defaults);
}

RequestBody greetingWith(const std::string& keys) {
    return bodyOf(R"({"messages": [{"role": "user", "content": "Hi"}], )" + keys + "}");
}

Messages messagesOf(const RequestBody& body) {
    return std::get<Messages>(body.prompt);
}

}  // namespace

class RequestTest : public QObject, Shell {
    Q_OBJECT

    static constexpr const char* generate = R"(cli generate -m "$LLAMA" --device cpu --temp 0 -n 3 --json )";

    Run runBatch(const std::string& text) {
        folder.write("b.json", text);
        return run(generate + std::string("--batch b.json"));
    }

private Q_SLOTS:
    void theKeysBesideMessagesAreAllUsed() {
        folder.write("t.jinja",
                     "{{ tools | tojson if tools }}{{ mood }}{% for m in messages %}|{{ m.content }}{% endfor %}");
        const std::string request =
            R"({"system": "Be brief.", "tools": [{"name": "f"}], "chat_template_kwargs": {"mood": "calm"}, )"
            R"("response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": [7]}}}, )"
            R"("messages": [{"role": "user", "content": "Hi"}]})";
        folder.write("m.json", request);
        QCOMPARE(run(R"(cli template -m "$LLAMA" --chat-template t.jinja --messages m.json)").output,
                 R"([{"name": "f"}]calm|Be brief.|Hi)");
        const std::string command = generate + std::string("-n 30 --chat-template t.jinja ");
        const Json alone = run(command + "--messages m.json").json();
        QCOMPARE(Json::parse(alone["text"].get<std::string>()), 7);

        folder.write("b.jsonl", request + "\n{\"prompt\": \"Hi\"}\n");
        const std::vector<Json> results = run(command + "--batch b.jsonl").jsonLines();
        QCOMPARE(results.at(0)["tokens"], alone["tokens"]);
        QCOMPARE(results.at(0)["prompt_tokens"], alone["prompt_tokens"]);
        QCOMPARE(results.at(1)["prompt_tokens"], run(command + "--prompt Hi").json()["prompt_tokens"]);
    }

    void callsAndLogprobsReachResultsAndTheChat() {
        folder.write("t.jinja", "{# [TOOL_CALLS] [ARGS] #}{{ tools | length }}{% for m in messages %}|{{ m.content }}"
                                "{% endfor %}");
        const Json request{{"prompt", "Hi"},       {"tools", Json::array({{{"name", "f"}}})},
                           {"tool_choice", "any"}, {"parallel_tool_calls", false},
                           {"logprobs", true},     {"top_logprobs", 2},
                           {"max_tokens", 200}};
        folder.write("m.json", request.dump());
        for (const char* input : {"--messages", "--batch"}) {
            const Json line = run(std::string(R"(cli generate -m "$LLAMA" --temp 0 --json --chat-template t.jinja )") +
                                  input + " m.json")
                                  .json();
            QCOMPARE(line["tool_calls"].at(0)["function"]["name"].get<std::string>(), "f");
            QVERIFY(line["reply"].get<std::string>().empty());
            QCOMPARE(line["logprobs"].size(), line["tokens"].size());
            QCOMPARE(line["logprobs"].at(0)["id"], line["tokens"][0]);
            QCOMPARE(line["logprobs"].at(0)["top_logprobs"].size(), 2U);
        }

        // The expression makes the reply a call, whichever of the two the model takes it for.
        const Run chat = run(R"(echo Hi | cli chat -m "$LLAMA" --chat-template t.jinja -n 200 )"
                             R"(--temp 0 --template-var 'tools=[{"name":"f"}]' --regex '\[TOOL_CALLS\]f\[ARGS\]\{\}')");
        QVERIFY2(chat.output.starts_with("[call] f {") && chat.exitCode == 0, chat.output.c_str());
        VERIFY_CONTAINS(chat.errors, "/result TEXT gives the result of f.");
    }

    void anOptionGoesOverAMessagesFileAndALineOverAnOption() {
        folder.write("m.json",
                     R"({"messages": [{"role": "user", "content": "a"}], "max_tokens": 5, "ignore_eos": true})");
        QCOMPARE(run(R"(cli generate -m "$LLAMA" --json --messages m.json)").json()["tokens"].size(), 5U);
        QCOMPARE(run(generate + std::string("--messages m.json")).json()["tokens"].size(), 3U);
        QCOMPARE(run(generate + std::string("--batch m.json")).json()["tokens"].size(), 5U);
    }

    void openAisSettingsAreRead() {
        const RequestBody body =
            greetingWith(R"("model": "m", "temperature": 0.5, "top_p": 0.25, "top_k": -1, "seed": 9,
            "max_completion_tokens": 12, "stop": "END", "n": 1, "presence_penalty": 0.0, "logit_bias": {}, "tools": [],
            "tool_choice": "auto", "stream": false, "response_format": {"type": "json_object"}, "reasoning_effort": "low",
            "extra_body": {"repetition_penalty": 1.5})");
        const SamplingOptions& sampling = body.options.sampling;
        QVERIFY(sampling.temperature == 0.5F && sampling.topP == 0.25F && sampling.topK == 0 && sampling.seed == 9U);
        QVERIFY(sampling.repeatPenalty == 1.5F && !sampling.minP && body.options.maxTokens == 12);
        QCOMPARE(body.options.stopStrings, std::vector<std::string>{"END"});
        QCOMPARE(body.options.constraint.value().text, R"({"type":"object"})");
        QVERIFY(body.prompt.variables == (TemplateVariables{{"reasoning_effort", R"("low")"}}));
        QVERIFY(body.notes.empty());
        QCOMPARE(greetingWith(R"("tools": [{"name": "f"}], "tool_choice": "none")").prompt.variables.at("tools"),
                 "null");
    }

    void penaltiesBiasesAndSignedSeedsAreRead() {
        const AnswerOptions own =
            greetingWith(R"("presence_penalty": 0, "logit_bias": {"5": -100, "7": 1.5}, "seed": -2)").options;
        const AnswerOptions options = overridden({.adjustments = {1, 2, {{5, 3}, {6, 4}}}}, own);
        QVERIFY(options.adjustments == (LogitAdjustments{0, 2, {{5, -100}, {6, 4}, {7, 1.5}}}));
        QCOMPARE(options.sampling.seed.value(), ~std::uint64_t{1});
        QCOMPARE(greetingWith(R"("logit_bias": [[5, 2]])").options.adjustments.bias.at(5), 2.0F);
        QVERIFY(!greetingWith(R"("seed": -1)").options.sampling.seed);
    }

    void everyDialectsToolChoiceIsRead() {
        const std::string tools = R"("tools": [{"name": "f"}, {"function": {"name": "g"}}], )";
        for (const auto& [keys, choice] :
             {std::pair(R"("tool_choice": "required")", ToolChoice{true}),
              {R"("tool_choice": {"type": "function", "function": {"name": "g"}})", {true, "g", false}},
              {R"("tool_choice": {"type": "function", "name": "f"})", {true, "f", false}},
              {R"("function_call": {"name": "f"})", {true, "f", false}},
              {R"("tool_choice": {"type": "tool", "name": "f"})", {true, "f"}},
              {R"("tool_choice": {"type": "any", "disable_parallel_tool_use": true})", {true, "", false}},
              {R"("parallel_tool_calls": false)", {false, "", false}}}) {
            QVERIFY2(greetingWith(tools + keys).options.toolChoice == choice, keys);
        }
        const RequestBody some = greetingWith(
            tools + R"("tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"name": "f"}]})");
        QCOMPARE(some.prompt.variables.at("tools"), R"([{"name":"f"}])");
        QVERIFY(some.options.toolChoice.isRequired);
    }

    void whatWouldChangeTheAnswerIsRefusedByName() {
        for (const auto& [keys, named] :
             {std::pair(R"("n": 3)", "body: n is 3"),
              {R"("echo": true)", "echo is true"},
              {R"("top_n_sigma": 1)", "top_n_sigma is 1"},
              {R"("frequency_penalty": 2.5)", "frequency_penalty is 2.5"},
              {R"("logit_bias": {"five": -100})", "logit_bias"},
              {R"("logit_bias": {"5": -101})", "logit_bias[5] is -101"},
              {R"("text": {"verbosity": "low"})", "text.verbosity"},
              {R"("tool_choice": "required")", "tool_choice"},
              {R"("tool_choice": {"type": "function", "function": {"name": "f"}})", "tool_choice"},
              {R"("tools": [{"name": "f"}], "tool_choice": {"type": "tool", "name": "g"})", "tool_choice"},
              {R"("tools": [{}], "parallel_tool_calls": 0)", "parallel_tool_calls"},
              {R"("tools": "weather")", "tools is"},
              {R"("temperature": "hot")", "temperature is"},
              {R"("stop": [1])", "stop is"},
              {R"("response_format": {"type": "yaml"})", "response_format"},
              {R"("response_format": {"type": "json_schema", "json_schema": {"name": "x"}})", "response_format"},
              {R"("response_format": {"type": "json_object"}, "regex": "a")", "both regex and response_format"},
              {R"("max_tokens": 1, "max_completion_tokens": 2)", "both max_tokens and max_completion_tokens"},
              {R"("seed": 1, "extra_body": {"seed": 2})", "seed twice"},
              {R"("instruction": "Sum up.")", "both messages and instruction"}}) {
            VERIFY_CONTAINS(errorOf([&, keys = keys] { greetingWith(keys); }), named);
        }
        VERIFY_CONTAINS(errorOf([] { bodyOf(R"({"tokens": [1], "system": "a"})"); }), "system needs a conversation");
        VERIFY_CONTAINS(errorOf([] { bodyOf(R"([{"role": "user", "content": "a", "images": ["x"]}])"); }), "'images'");
    }

    void aDataSetsLabelsAreNeverRefused() {
        const RequestBody body =
            greetingWith(R"("url": 5, "label": 1, "options": ["a"], "think": "hm", "format": "long")");
        QVERIFY(messagesOf(body) == (Messages{{"user", "Hi"}}));
        QCOMPARE(body.notes.size(), 4U);
    }

    void alpacasOutputIsNoPartOfThePrompt() {
        QVERIFY(messagesOf(bodyOf(R"({"instruction": "Add.", "input": "2, 3", "output": "5"})")) ==
                (Messages{{"user", "Add.\n\n2, 3"}}));
        QVERIFY(messagesOf(bodyOf(R"({"instruction": "Go.", "input": "", "system": "s", "history": [["q", "a"]]})",
                                  {.systemPrompt = "default"})) ==
                (Messages{{"system", "s"}, {"user", "q"}, {"assistant", "a"}, {"user", "Go."}}));
    }

    void openAisLinesAreReadByTheirEndpoint() {
        const Run result =
            runBatch(R"({"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions", "body": {"model": "m", )"
                     R"("messages": [{"role": "user", "content": "the"}]}})"
                     "\n"
                     R"({"custom_id": "r2", "url": "/v1/completions", "body": {"prompt": "the"}})"
                     "\n"
                     R"({"custom_id": "r3", "url": "/v1/responses", "body": {"input": "the"}})");
        QCOMPARE(result.errors, "");
        const std::vector<Json> results = result.jsonLines();
        const Json chat = run(generate + std::string("--prompt the")).json();
        const Json raw = run(generate + std::string("--prompt the --raw")).json();
        for (const char* key : {"tokens", "prompt_tokens"}) {
            QVERIFY(results.at(0)[key] == chat[key] && results.at(1)[key] == raw[key] &&
                    results.at(2)[key] == chat[key]);
        }
        QCOMPARE(results.at(1).at("custom_id"), "r2");
    }

    void anIdIsCopiedDigitForDigit() {
        const std::string digits = "123456789012345678901234567890";
        const Run result = runBatch(fmt::format("{{\"x\": {{\"id\": 1}}, \"id\" : {0}, \"tokens\": [1]}}\n"
                                                "{{\"id\": [\"a, \\\"}}\", {0}.50], \"tokens\": 1}}",
                                                digits));
        VERIFY_CONTAINS(result.output, ",\"id\":" + digits + "}\n");
        VERIFY_CONTAINS(result.output, ",\"id\":[\"a, \\\"}\"," + digits + ".50]}\n");
    }

    void aBatchMayBeOneArrayOrIndentedObjects() {
        const OrderedJson entries{{{"prompt", "a, ] \" 歪"}, {"id", 1}}, {{"tokens", {0, 9}}, {"id", 2}}};
        const std::string expected = runBatch(entries[0].dump() + '\n' + entries[1].dump()).output;
        QCOMPARE(std::ranges::count(expected, '\n'), 2);
        for (const std::string& text : {entries.dump(), "\xEF\xBB\xBF\n" + entries.dump(2) + '\n',
                                        entries[0].dump(2) + '\n' + entries[1].dump(2)}) {
            QCOMPARE(runBatch(text).output, expected);
        }
        folder.write("b.json", entries.dump(2));
        QCOMPARE(run(fmt::format("iconv -f UTF-8 -t UTF-16 b.json | {} --batch -", generate)).output, expected);

        const Run cut = runBatch("[7, " + entries[0].dump() + ',');
        QCOMPARE(cut.exitCode, 3);
        VERIFY_CONTAINS(cut.errors, "b.json, entry 1 holds a value of type number");
        QVERIFY(cut.jsonLines().at(1)["error"].is_null());
        VERIFY_CONTAINS(cut.errors, "entry 3 is missing: the file ends before its array is closed");
    }

    void pythonsPrintoutsOfIdsAreRead() {
        for (const char* text :
             {"tensor([[1, 50, 260]], device='cuda:0')", "tensor([  1,  50,\n        260], dtype=torch.int32)",
              "array([[  1,  50, 260]], shape=(1, 3), dtype=int32)", "[[  1  50 260]]", "(1, 50, 260)",
              "[np.int64(1), np.int64(50), np.int64(260)]", "[tensor(1, device='cuda:0'), tensor(50), tensor(260)]",
              "{'input_ids': tensor([[1, 50, 260]]), 'attention_mask': tensor([[1, 1, 1]])}"}) {
            QCOMPARE(parseTokenList(text, "ids"), (std::vector<TokenId>{1, 50, 260}));
        }
        for (const auto& [text, named] : {std::pair("tensor([[1, 2, ..., 9]])", "\"...\" in place of some ids"),
                                          {"[1 2 ... 9]", "\"...\""},
                                          {"tensor([[1, 2],\n [3, 4]])", "more than one row"},
                                          {"[1, 2]\n[3, 4]", "more than one row"},
                                          {"tensor([1, 2", "before its closing ]"},
                                          {"torch.Size([1, 3])", "shape"},
                                          {"tensor([1.5])", "\"1.5\""}}) {
            VERIFY_CONTAINS(errorOf([text = text] { parseTokenList(text, "ids"); }), named);
        }
    }

    void anAssistantsLastMessageIsContinuedWithItsSpace() {
        folder.write("m.json",
                     R"([{"role": "user", "content": "a"}, {"role": "assistant", "content": "The answer is"}])");
        QCOMPARE(run(R"(cli template -m "$LLAMA" --messages m.json)").output,
                 "<|begin|><|start|>user\na<|end|><|start|>assistant\nThe answer is");

        // This tokenizer writes a space before each text, which an answer that starts a text leaves out.
        folder.write("t.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
        Model model = openModel(toUtf8(modelPath("llama")), ModelParts::ChatTemplate, {{folder.path() / "t.jinja"}});
        model.tokenizer = std::make_unique<Tokenizer>(fixturePath("tokenizers/llama2"));
        const std::vector<TokenId> spaceAndLetter{35, 307};
        const AnswerOptions forced{.maxTokens = 0, .opening = {.tokens = spaceAndLetter}};
        Engine engine(std::move(model), {.device = "cpu"});
        QCOMPARE(engine.generate(Messages{{"user", "a"}}, forced).text, "a");
        QCOMPARE(engine.generate(Messages{{"user", "a"}, {"assistant", "in"}}, forced).text, " a");
    }

    void theModelsSystemPromptServesAConversationWithNone() {
        Model model = openModel(toUtf8(modelPath("llama")), ModelParts::ChatTemplate);
        model.generation.systemPrompt = "keys";
        const auto textOf = [&model](const Prompt& prompt) {
            return model.tokenizer->decode(ContextWindow(model, prompt, 99, OnFull::Stop, {}).tokens());
        };
        const std::string rest = "<|end|><|start|>user\na<|end|><|start|>assistant\n";
        QCOMPARE(textOf(Messages{{"user", "a"}}), "<|begin|><|start|>system\nkeys" + rest);
        QCOMPARE(textOf(Messages{{"developer", "own"}, {"user", "a"}}), "<|begin|><|start|>system\nown" + rest);
    }

    void anOllamaModelsNoteIsPrintedOnceAndItsSystemPromptShown() {
        folder.write("m.json", R"([{"role": "user", "content": "a"}])");
        folder.write("b.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"b\"}");
        Json layers;
        for (const auto& [kind, bytes] : {std::pair("model", readFile(modelPath("gguf/llama.gguf"), 1 << 24)),
                                          {"system", "keys"},
                                          {"template", "{{ .Prompt }}"}}) {
            const std::string hash = fmt::format("{:064}", layers.size());
            folder.write("store/blobs/sha256-" + hash, bytes);
            layers.push_back(
                {{"mediaType", fmt::format("application/vnd.ollama.image.{}", kind)}, {"digest", "sha256:" + hash}});
        }
        const std::string manifest = "store/manifests/registry.ollama.ai/library/tiny/latest";
        folder.write(manifest, Json{{"layers", layers}}.dump());
        const std::string model = " -m " + manifest;
        VERIFY_CONTAINS(run("cli template --messages m.json" + model).output, "system\nkeys");
        const Run batch = run("cli generate --device cpu -n 1 --batch b.jsonl" + model);
        VERIFY_CONTAINS(batch.errors, "template");
        QCOMPARE(std::ranges::count(batch.errors, '\n'), 1);
    }

    void aToolsWordsAreNotTakenForAMessages() {
        folder.write("t.jinja", "{{ tools | tojson }}{{ eos_token }}{{ messages[0].content }}");
        const Model model = openModel(toUtf8(modelPath("llama")), ModelParts::ChatTemplate,
                                      {{folder.path() / "t.jinja", {{"tools", R"([{"keys": "<|end|>"}])"}}}});
        const Prompt prompt = Messages{{"user", "the keys"}};
        const ContextWindow context(model, prompt, 99, OnFull::Stop, {});
        QCOMPARE(std::ranges::count(context.tokens(), model.tokenizer->encode("<|end|>").front()), 1);
        std::string quoted;
        for (const PromptToken& token : context.layout({}, "").ownTokens) {
            quoted += token.message == 0 ? model.tokenizer->bytesOf(token.id) : "";
        }
        QCOMPARE(quoted, "the keys");
    }

    void anOutputNeverOverwritesAnInputByAnyPath() {
        folder.write("m.json", R"({"messages": [{"role": "user", "content": "a"}]})");
        folder.write("s.json", "{}");
        folder.write("t.jinja", "{{ messages[0].content }}");
        QCOMPARE(run(R"(cp -r "$GEMMA" model && ln m.json hard && ln -s model/model.safetensors soft)").exitCode, 0);
        const std::string contents = "cat m.json s.json t.jinja model/* | cksum";
        const std::string before = run(contents).output;
        for (const std::string command :
             {"generate --messages m.json --trace ./m.json", "generate --messages m.json --capture hard",
              "generate --batch m.json --trace model/../m.json", "generate --batch - --trace m.json <m.json",
              "generate --prompt a --json-schema s.json --trace s.json",
              "generate --prompt a --chat-template t.jinja --capture t.jinja", "generate --prompt a --trace soft",
              "generate --prompt a --trace new --capture ./new", "logits --tokens 1 -o model/model.safetensors",
              "logits --tokens 1 -o model/tokenizer.json", "lab bad-token --capture model/config.json"}) {
            const Run result = run("cli " + command + " -m model");
            VERIFY_CONTAINS(result.errors, "would overwrite");
            QCOMPARE(result.exitCode, 2);
        }
        QCOMPARE(run(contents).output, before);
        const std::string besideTheModel = "cli generate -m model --prompt a -n 1 --trace model/trace.json";
        QCOMPARE(run(besideTheModel + " && " + besideTheModel).exitCode, 0);
    }

    void onlyTheOwnerCanReadATrace() {
        folder.write("b.jsonl", R"({"prompt": "a"})");
        QCOMPARE(run(fmt::format("umask 022; touch old; {0} --prompt a --trace old >/dev/null; "
                                 "{0} --batch b.jsonl --trace fresh >/dev/null; stat -c %a old fresh",
                                 generate))
                     .output,
                 "600\n600\n");
    }
};

QTEST_GUILESS_MAIN(RequestTest)
#include "request_test.moc"
