// All of a conversation reaches the model, or it is refused by name.
#include "files.h"
#include "show_marks.h"
#include "support/test_support.h"
#include "text/chat/chat_prompt.h"
#include "text/chat/message_json.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <random>

namespace kvscope {
namespace {

namespace fs = std::filesystem;
using Messages = std::vector<Message>;

ChatTemplate templateIn(const fs::path& file) {
    return ChatTemplate::load(test::fixturePath("templates/model"), {.file = file}).value();
}

ChatTemplate ownTemplate(const std::string& name) {
    return templateIn(test::fixturePath("templates/own/" + name));
}

// `turn` writes the message `m`.
ChatTemplate templateWithTurn(const std::string& turn) {
    const test::ScratchFolder folder;
    return templateIn(folder.write("t.jinja", "{% for m in messages %}" + turn +
                                                  "{% endfor %}{{ '[assistant]' if add_generation_prompt }}"));
}

ChatTemplate templateForRoles(const std::string& roles) {
    return templateWithTurn("{% if m.role in [" + roles + "] %}[{{ m.role }}]{{ m.content }};{% endif %}");
}

Messages messagesIn(std::string_view json) {
    OrderedJson list = parseOrderedJson(json, "messages");
    return readMessages(list, "messages");
}

std::string promptOf(const ChatTemplate& chat, const Messages& messages, const TemplateVariables& variables = {}) {
    std::string text;
    const std::string error = test::errorOf([&] { text = renderChatPrompt(chat, messages, variables).prompt.text; });
    return text.empty() ? "refused: " + error : text;
}

Messages callWith(const OrderedJson& content, const OrderedJson& arguments) {
    const OrderedJson call{{"type", "function"}, {"function", {{"name", "f"}, {"arguments", arguments}}}};
    OrderedJson list{{{"role", "assistant"}, {"content", content}, {"tool_calls", OrderedJson::array({call})}},
                     {{"role", "user"}, {"content", "ok"}}};
    return readMessages(list, "messages");
}

// Each text, call and result has a word of its own.
class MixedConversation {
public:
    explicit MixedConversation(unsigned seed) : random_(seed) {
        for (int count = below(3); count > 0; --count) {
            say({"system", "System", "developer"});
        }
        for (int turns = 1 + below(3); turns > 0; --turns) {
            say({"user", "User", "human"});
            if (below(10) == 0) {
                say({"narrator"});
            }
            if (below(4) == 0) {
                callTool();
            }
            if (turns > 1 || below(4) == 0) {
                say({"assistant", "ASSISTANT", "gpt"});
            }
            if (below(5) == 0) {
                say({"system", "developer"});
            }
        }
    }

    OrderedJson list = OrderedJson::array();
    std::vector<std::string> words;
    bool isOrdinary = true;  // no tools, no unknown roles

private:
    int below(std::size_t bound) { return static_cast<int>(random_() % bound); }

    std::string word() { return words.emplace_back(fmt::format("word{}x", words.size())); }

    void say(const std::vector<std::string>& roles) {
        isOrdinary = isOrdinary && roles.front() != "narrator";
        list.push_back({{"role", roles[below(roles.size())]}, {"content", word()}});
    }

    void callTool() {
        isOrdinary = false;
        const OrderedJson content = below(3) == 0   ? OrderedJson(word())
                                    : below(2) == 0 ? OrderedJson("")
                                                    : OrderedJson();
        const OrderedJson arguments{{"city", word()}};
        const OrderedJson call{
            {"id", "call00001"},
            {"type", "function"},
            {"function", {{"name", "f"}, {"arguments", below(2) == 0 ? arguments : OrderedJson(arguments.dump())}}}};
        list.push_back({{"role", "assistant"}, {"content", content}, {"tool_calls", OrderedJson::array({call})}});
        const OrderedJson result = below(2) == 0 ? OrderedJson(word()) : OrderedJson{{"sky", word()}};
        list.push_back({{"role", "tool"}, {"tool_call_id", "call00001"}, {"name", "f"}, {"content", result}});
    }

    std::mt19937 random_;
};

}  // namespace

class ChatPromptTest : public QObject {
    Q_OBJECT

    static void checkMixedConversations(const fs::path& folder) {
        const TemplateVariables tools{{"tools", R"([{"type": "function", "function": {"name": "f", "description": "d",
            "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "c"}}}}}])"}};
        QVERIFY(!fs::is_empty(folder));
        for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
            const ChatTemplate chat = templateIn(file.path());
            const bool needsTools = toUtf8(file.path()).ends_with("tool_use.jinja");
            for (unsigned seed = 0; seed < 25; ++seed) {
                MixedConversation mixed(seed);
                const std::string given = mixed.list.dump();
                const std::string prompt =
                    promptOf(chat, readMessages(mixed.list, "mixed"), needsTools ? tools : TemplateVariables());
                const std::string report = fmt::format("{} with {} gave {}", toUtf8(file.path()), given, prompt);
                const auto holds = [&](std::string_view part) { return prompt.find(part) != std::string::npos; };
                if (prompt.starts_with("refused: ")) {
                    QVERIFY2(!mixed.isOrdinary, report.c_str());
                    QVERIFY2(holds("has no place for") || holds("may not know the role") || holds("template refuses"),
                             report.c_str());
                    continue;
                }
                QVERIFY2(std::ranges::all_of(mixed.words, holds), report.c_str());
                QVERIFY2(!holds(R"(\"city\")") && !holds(R"(\"sky\")"), report.c_str());
            }
        }
    }

private Q_SLOTS:
    void ownTemplatesKeepEachMessageOrNameIt() { checkMixedConversations(test::fixturePath("templates/own")); }

    void publicTemplatesKeepEachMessageOrNameIt() {
        const auto data = test::publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA does not name the folder of public templates.");
        }
        checkMixedConversations(*data / "templates");
    }

    void letterCaseAndSynonymsOfRolesAreMapped() {
        const Messages messages{{"developer", "a"}, {"User", "b"}, {"GPT", "c"}, {"function", "d"}, {"human", "e"}};
        QCOMPARE(promptOf(templateForRoles("'system', 'user', 'assistant', 'tool'"), messages),
                 "[system]a;[user]b;[assistant]c;[tool]d;[user]e;[assistant]");
        QCOMPARE(promptOf(templateForRoles("'system', 'developer', 'user'"), {{"Developer", "a"}, {"user", "b"}}),
                 "[developer]a;[user]b;[assistant]");
    }

    void aRoleThatRendersNothingIsRefusedByName() {
        const Messages messages{{"user", "same"}, {"Narrator", "same"}, {"user", "b"}};
        VERIFY_CONTAINS(promptOf(templateForRoles("'user'"), messages),
                        "t.jinja has no place for message 2 (role \"Narrator\")");
        VERIFY_CONTAINS(promptOf(ownTemplate("no_system.jinja"), {{"Narrator", "a"}}),
                        "role \"Narrator\" of message 1");
        QCOMPARE(promptOf(templateWithTurn("[{{ m.role }}]{{ m.content }}"), messages),
                 "[user]same[Narrator]same[user]b[assistant]");
    }

    void aDroppedSystemMessageJoinsItsNeighbour() {
        const Messages messages{{"system", "a"}, {"system", "b"}, {"user", "c"},  {"assistant", "d"},
                                {"system", "e"}, {"user", "f"},   {"system", "g"}};
        QCOMPARE(promptOf(templateForRoles("'user', 'assistant'"), messages),
                 "[user]a\n\nb\n\nc;[assistant]d;[user]e\n\nf\n\ng;[assistant]");
        const ChatTemplate firstOnly =
            templateWithTurn("{% if loop.first or m.role != 'system' %}[{{ m.role }}]{{ m.content }};{% endif %}");
        QCOMPARE(promptOf(firstOnly, messages), "[system]a\n\nb;[user]c;[assistant]d;[user]e\n\nf\n\ng;[assistant]");
        QCOMPARE(renderChatPrompt(firstOnly, messages).notes.size(), 1U);
        QCOMPARE(promptOf(templateForRoles("'user'"), {{"system", "a"}}), "[user]a;[assistant]");
    }

    void aRefusedSystemTurnOpensTheFirstUserTurn() {
        const auto rendered =
            renderChatPrompt(ownTemplate("no_system.jinja"), Messages{{"system", "Be brief."}, {"user", "Hi"}});
        QCOMPARE(rendered.notes, std::vector<std::string>{foldedSystemTurnNotice});
        QCOMPARE(test::showMarks(rendered.prompt),
                 QString("<s><turn>user\n«Be brief.\n\nHi»<end_of_turn>\n<turn>model\n"));
    }

    void aRefusalThatFoldingDoesNotCureIsReported() {
        const ChatTemplate chat = ownTemplate("no_system.jinja");
        VERIFY_CONTAINS(promptOf(chat, {{"system", "a"}, {"user", "b"}, {"user", "c"}}), "Turn 2 is out of order");
        VERIFY_CONTAINS(promptOf(chat, {}), "at least one message");
        VERIFY_CONTAINS(promptOf(chat, {{"user", "\xFF"}}), "message 1 is not valid UTF-8");
    }

    void foldingNeverHidesAnErrorInTheTemplate() {
        const ChatTemplate chat = templateWithTurn("{{ oops.x if m.role == 'system' else m.content }}");
        VERIFY_CONTAINS(promptOf(chat, {{"system", "a"}, {"user", "b"}}), "'oops' is undefined");
    }

    void oldReasoningIsDroppedAsTheTemplateHasIt() {
        const ChatTemplate chat = templateWithTurn("[{{ m.content.split('</think>')[-1].split('<think>')[0] }}]");
        QCOMPARE(promptOf(chat, {{"assistant", "<think>a</think>b"}, {"assistant", "<think>cut"}, {"user", "c"}}),
                 "[b][][c][assistant]");
        VERIFY_CONTAINS(promptOf(chat, {{"user", "a"}, {"assistant", "<think>b</think>c"}}),
                        "no place for the reasoning in message 2");
    }

    void anAnswersReasoningGoesWhereItsTemplateExpectsIt() {
        const Message answer{
            .role = "assistant", .content = "<think>\na\n</think>\nb", .thought = Thought{7, 10, 18, true}};
        const auto marksOf = [&](const std::string& turn) {
            const Messages messages{answer, {"user", "c"}};
            return test::showMarks(renderChatPrompt(templateWithTurn(turn), messages).prompt);
        };
        QCOMPARE(marksOf("{{ m.thinking }};{{ m.content }}"), QString("«a»;«b»;«c»[assistant]"));
        QCOMPARE(marksOf("{{ m.content }};"), QString("<think>«\na\n»</think>«\nb»;«c»;[assistant]"));
        QCOMPARE(marksOf("{# <response></response> #}{{ m.content }};"),
                 QString("<think>«\na\n»</think><response>«\nb</response>»;«c»;[assistant]"));
    }

    void publicTemplatesGetAnAnswersReasoningInTheirOwnForm() {
        const auto data = test::publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA does not name the folder of public templates.");
        }
        const Messages messages{
            {"user", "a"},
            {.role = "assistant", .content = "<think>Hm.</think>Yes.", .thought = Thought{7, 10, 18, true}},
            {"user", "b"}};
        for (const auto& [name, turn] : std::map<std::string, std::string>{
                 {"trl-gptoss", "<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|end|>"},
                 {"ollama-gemma4-e2b", "<|turn>model\nYes.<turn|>"},
                 {"trl-qwen3_5_think", "assistant\nYes.<|im_end|>"},
                 {"LFM3", "assistant\n<think></think>Yes.<|im_end|>"},
                 {"ibm-granite-granite-3.3-2B-Instruct", "<think>Hm.</think><response>Yes.</response><|end_of_text|>"},
                 {"thinkingmachines-Inkling-2-Small",
                  "<|content_thinking|>Hm.<|end_message|><|message_model|><|content_text|>Yes.<|end_message|>"}}) {
            const auto chat = ChatTemplate::load(test::fixturePath("templates/model"),
                                                 {.file = *data / "templates" / (name + ".jinja")});
            VERIFY_CONTAINS(renderChatPrompt(*chat, messages).prompt.text, turn);
        }
    }

    void aCallIsRenderedOnceInTheFormThatTheTemplateExpects() {
        const std::string calls = "{% for c in m.tool_calls %}";
        const OrderedJson object{{"a", 1}};
        for (const std::string& turn :
             {"{{ m.content }}" + calls + "{{ c.function.arguments | tojson }}{% endfor %}",
              "{{ m.content + '' }}" + calls + "{{ '' + c.function.arguments }}{% endfor %}",
              "{{ m.content }}" + calls + "{{ c.function.arguments }}{% endfor %}",
              "{% if m.content is none %}" + calls +
                  "{{ c.function.arguments }}{% endfor %}{% else %}{{ m.content }}{% endif %}"}) {
            const ChatTemplate chat = templateWithTurn(turn);
            for (const OrderedJson& arguments : {object, OrderedJson(R"({"a": 1})")}) {
                QCOMPARE(promptOf(chat, callWith(nullptr, arguments)), R"({"a": 1}ok[assistant])");
                QCOMPARE(promptOf(chat, callWith("", arguments)), R"({"a": 1}ok[assistant])");
                QCOMPARE(promptOf(chat, callWith("Wait.", arguments)), R"(Wait.{"a": 1}ok[assistant])");
            }
        }
        VERIFY_CONTAINS(promptOf(templateWithTurn("{{ m.content }}"), callWith("Wait.", object)),
                        "no place for tool call 1 of message 1");
    }

    void aCallThatWasCutShortReachesATemplateThatNeedsAnObject() {
        const std::string calls = "{{ m.content }}{% for c in m.tool_calls %}";
        const ChatTemplate needsObject = templateWithTurn(
            calls +
            "{% for key, value in c.function.arguments.items() %}{{ key }}={{ value }};{% endfor %}{% endfor %}");
        QCOMPARE(promptOf(needsObject, callWith("", "{1")), "invalid_json={1;ok[assistant]");
        QCOMPARE(promptOf(templateWithTurn(calls + "{{ c.function.arguments }}{% endfor %}"), callWith("", "{1")),
                 "{1ok[assistant]");
    }

    void aToolGetsAnEmptyDescriptionOnlyIfTheTemplateNeedsOne() {
        const TemplateVariables tools{{"tools", R"([{"function": {"name": "f"}}])"}};
        const auto promptWith = [&](const std::string& expression) {
            return promptOf(templateWithTurn("{% for t in tools %}{{ " + expression + " }}{% endfor %}{{ m.content }}"),
                            {{"user", "a"}}, tools);
        };
        QCOMPARE(promptWith("t.function.name + ':' + t.function.description"), "f:a[assistant]");
        QCOMPARE(promptWith("t.function | length"), "1a[assistant]");
    }

    void anEmptyListOfCallsIsNoCall() {
        const ChatTemplate chat = templateWithTurn("{{ 'call' if 'tool_calls' in m else m.content }}");
        QCOMPARE(promptOf(chat, messagesIn(R"([{"role": "assistant", "content": "a", "tool_calls": []},
                                               {"role": "user", "content": "b"}])")),
                 "ab[assistant]");
    }

    void aToolsResultIsRenderedAsJson() {
        for (const std::string result : {R"({"a": [1, {}], "b": "x,\n"})", R"([{"a": 1}, 2])"}) {
            const Messages messages = messagesIn(R"([{"role": "tool", "content": )" + result + "}]");
            QCOMPARE(promptOf(templateWithTurn("{{ m.content }}"), messages), result + "[assistant]");
            QCOMPARE(promptOf(templateWithTurn("{{ m.content | tojson }}"), messages), result + "[assistant]");
        }
        QCOMPARE(messagesIn(R"([{"role": "tool", "content": [{"type": "text", "text": "a"}]}])")[0].content, "a");
    }

    void toolsThatTheTemplateIgnoresAreRefused() {
        const TemplateVariables tools{{"tools", R"([{"name": "f"}])"}};
        const Messages question{{"user", "a"}};
        VERIFY_CONTAINS(promptOf(templateForRoles("'user'"), question, tools), "no place for tools");
        QCOMPARE(promptOf(templateWithTurn("{{ tools | tojson }}{{ m.content }}"), question, tools),
                 R"([{"name": "f"}]a[assistant])");
        VERIFY_CONTAINS(test::errorOf([&] { renderPlainPrompt(question, tools); }), "never see the tools");
        VERIFY_CONTAINS(test::errorOf([] { renderPlainPrompt(callWith("", "{}")); }), "tool calls of message 1");
    }

    void aVariableThatTheTemplateLacksIsNamed() {
        const auto rendered = renderChatPrompt(ownTemplate("tools_and_thinking.jinja"), Messages{{"user", "a"}},
                                               {{"enable_thinking", "false"}, {"enable_thnking", "false"}});
        QCOMPARE(rendered.notes.size(), 1U);
        VERIFY_CONTAINS(rendered.notes[0], "enable_thnking");
    }

    void aLastMessageOfTheAssistantsIsContinued() {
        const ChatTemplate chat = templateForRoles("'user', 'assistant'");
        const Messages messages{{"user", "2 + 2?"}, {"assistant", "The answer is "}};
        const RenderedPrompt rendered = renderChatPrompt(chat, messages);
        QVERIFY(rendered.continuesMessage);
        QCOMPARE(test::showMarks(rendered.prompt), QString("[user]«2 + 2?»;[assistant]«The answer is »"));
        QCOMPARE(promptOf(templateWithTurn("<{{ m.content | trim }}>"), messages), "<2 + 2?><The answer is");
        QCOMPARE(promptOf(chat, {{"user", "a"}, {"assistant", ""}}), "[user]a;[assistant]");
    }

    void aLastMessageCanBeClosedInstead() {
        const ChatTemplate chat = templateForRoles("'user', 'assistant'");
        const Messages messages{{"user", "a"}, {"assistant", "b"}};
        const std::string closed = "[user]a;[assistant]b;";
        QCOMPARE(promptOf(chat, messages, {{"add_generation_prompt", "true"}}), closed + "[assistant]");
        QCOMPARE(promptOf(chat, messages, {{"continue_final_message", "false"}}), closed + "[assistant]");
        QCOMPARE(promptOf(chat, messages, {{"add_generation_prompt", "false"}}), closed);
        VERIFY_CONTAINS(
            promptOf(chat, messages, {{"add_generation_prompt", "true"}, {"continue_final_message", "true"}}),
            "both true");
    }
};

}  // namespace kvscope

QTEST_APPLESS_MAIN(kvscope::ChatPromptTest)
#include "chat_prompt_test.moc"
