// Chat templates against what Transformers renders (see fixtures/templates/make_expected.py), and message files.
#include "chat/request_body.h"
#include "files.h"
#include "show_marks.h"
#include "support/json.h"
#include "support/test_support.h"
#include "text/chat/chat_template.h"
#include "text/chat/message_forms.h"

#include <QtCore/QCryptographicHash>
#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

namespace fs = std::filesystem;
using Messages = std::vector<Message>;

fs::path fixture(const std::string& name) {
    return test::fixturePath("templates/" + name);
}

OrderedJson readFixture(const std::string& name) {
    return parseOrderedJson(readTextFile(fixture(name), maxJsonFileBytes), name);
}

Messages parseMessages(std::string_view json) {
    const test::ScratchFolder folder;
    return std::get<Messages>(readRequestFile(folder.write("messages.json", json)).prompt);
}

std::string messagesError(std::string_view json) {
    return test::errorOf([&] { parseMessages(json); });
}

ChatTemplate ownTemplate(const std::string& name) {
    return ChatTemplate::load(fixture("model"), {.file = fixture("own/" + name)}).value();
}

ChatTemplate inlineTemplate(std::string_view source, std::map<std::string, std::string> variables = {}) {
    const test::ScratchFolder folder;
    return ChatTemplate::load(fixture("model"), {folder.write("inline.jinja", source), std::move(variables)}).value();
}

std::string renderGreeting(const fs::path& folder, const fs::path& file = {}) {
    return ChatTemplate::load(folder, {.file = file}).value().render(Messages{{"user", "Hi"}}).prompt.text;
}

// By their variables. Some public configs take seconds to read under the sanitizers.
using LoadedTemplates = std::map<std::map<std::string, std::string>, std::optional<ChatTemplate>>;

// In the notation of make_expected.py.
std::string outcome(const fs::path& folder, const fs::path& file, const OrderedJson& conversation,
                    LoadedTemplates& loaded) {
    TemplateOptions options{.file = file};
    const OrderedJson variables = conversation.value("variables", OrderedJson::object());
    for (const auto& variable : variables.items()) {
        options.variables[variable.key()] = variable.value().dump();
    }
    const Messages messages = parseMessages(conversation.dump());
    std::optional<ChatTemplate>& chat = loaded[options.variables];
    const auto render = [&](const Messages& given, const std::string& kind) -> std::string {
        std::string result;
        const std::string error = test::errorOf([&] {
            if (!chat) {
                chat = ChatTemplate::load(folder, options);
            }
            result = kind + chat.value().render(given).prompt.text;
        });
        constexpr std::string_view opening = "saying \"";
        if (const std::size_t found = error.find(opening); found != std::string::npos) {
            const std::size_t begin = found + opening.size();
            return "refused:" + error.substr(begin, error.find("\".", begin) - begin);
        }
        return result.empty() ? "failed:" : result;
    };
    std::string asGiven = render(messages, "text:");
    if (!asGiven.starts_with("refused:") || messages.front().role != "system") {
        return asGiven;
    }
    const std::string folded = render(inForm(messages, {.system = SystemForm::InUserTurns}), "folded:");
    return folded.starts_with("folded:") ? folded : asGiven;
}

std::string hashed(const std::string& result) {
    const std::size_t text = result.find(':') + 1;
    const QByteArray hash =
        QCryptographicHash::hash(QByteArray::fromStdString(result.substr(text)), QCryptographicHash::Sha256);
    return result.substr(0, text) + hash.toHex().left(16).toStdString();
}

void addRowPerKey(const OrderedJson& cases) {
    QTest::addColumn<QString>("name");
    for (const auto& entry : cases.items()) {
        QTest::newRow(entry.key().c_str()) << QString::fromStdString(entry.key());
    }
}

std::string rowName() {
    QFETCH(const QString, name);
    return name.toStdString();
}

}  // namespace

class ChatTemplateTest : public QObject {
    Q_OBJECT

    void compareOutcomes(const fs::path& folder, const fs::path& file, const OrderedJson& expected,
                         bool asHashes = false) {
        QVERIFY(!expected.empty());
        LoadedTemplates loaded;
        for (const auto& entry : expected.items()) {
            const std::string actual = outcome(folder, file, conversations_.at(entry.key()), loaded);
            QVERIFY2((asHashes ? hashed(actual) : actual) == entry.value().get<std::string>(),
                     (entry.key() + " gave " + actual).c_str());
        }
    }

    OrderedJson conversations_ = readFixture("conversations.json");
    OrderedJson expected_ = readFixture("expected.json");
    OrderedJson publicHashes_ = readFixture("public_hashes.json");

private Q_SLOTS:
    void init() { qputenv("SOURCE_DATE_EPOCH", "1720098245"); }

    void ownTemplatesMatchTransformers_data() { addRowPerKey(expected_["own"]); }
    void ownTemplatesMatchTransformers() {
        compareOutcomes(fixture("model"), fixture("own/" + rowName()), expected_["own"][rowName()]);
    }

    void languageMatchesTransformers_data() { addRowPerKey(expected_["snippets"]); }
    void languageMatchesTransformers() {
        const test::ScratchFolder folder;
        compareOutcomes(fixture("model"), folder.write("snippet.jinja", rowName()),
                        {{"single", expected_["snippets"][rowName()]}});
    }

    void sourcesAndTokensHaveTransformersPrecedence_data() { addRowPerKey(expected_["folders"]); }
    void sourcesAndTokensHaveTransformersPrecedence() {
        const OrderedJson& layout = expected_["folders"][rowName()];
        const test::ScratchFolder folder;
        for (const auto& file : layout["files"].items()) {
            folder.write(file.key(), file.value().get<std::string>());
        }
        compareOutcomes(folder.path(), {}, layout["outcomes"]);
    }

    void publicTemplatesMatchTransformers() {
        const auto data = test::publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA does not name the folder of public templates.");
        }
        for (const auto& file : fs::directory_iterator(*data / "templates")) {
            const std::string name = "templates/" + toUtf8(file.path().filename());
            QVERIFY2(publicHashes_.contains(name), (name + " has no hashes. Run make_expected.py.").c_str());
        }
        for (const auto& entry : publicHashes_.items()) {
            const fs::path path = *data / entry.key();
            const bool isModel = fs::is_directory(path);
            compareOutcomes(isModel ? path : fixture("model"), isModel ? fs::path() : path, entry.value(), true);
            QVERIFY2(!QTest::currentTestFailed(), entry.key().c_str());
        }
    }

    void theProcessorsFileIsTheLastResort() {
        const test::ScratchFolder folder;
        QVERIFY(!ChatTemplate::load(folder.path(), {}));
        folder.write("tokenizer_config.json", R"({"chat_template": null, "bos_token": "<s>"})");
        QVERIFY(!ChatTemplate::load(folder.path(), {}));
        folder.write("chat_template.json", R"({"chat_template": "{{ bos_token }}json"})");
        QCOMPARE(renderGreeting(folder.path()), std::string("<s>json"));
    }

    void aGivenFileOverridesTheModelsInAnyEncoding() {
        using namespace std::string_view_literals;
        const test::ScratchFolder folder;
        folder.write("chat_template.jinja", "{% broken");
        for (const fs::path& file :
             {folder.write("bom.jinja", "\xEF\xBB\xBFx\r\ny\r\n"), folder.write("utf16.jinja", "\xFF\xFEx\0\n\0y\0"sv),
              folder.write("wrapped.json", R"({"chat_template": "x\ny"})")}) {
            QCOMPARE(renderGreeting(folder.path(), file), std::string("x\ny"));
        }
    }

    void aBrokenTemplateIsNeverSwappedForAnother() {
        const test::ScratchFolder folder;
        const auto error = [&](const fs::path& file = {}) {
            return test::errorOf([&] { renderGreeting(folder.path(), file); });
        };
        folder.write("chat_template.json", R"({"chat_template": "fine"})");
        VERIFY_CONTAINS(error(folder.path() / "absent.jinja"), "absent.jinja");
        VERIFY_CONTAINS(error(folder.write("other.json", "[]")), "other.json: chat_template must hold the text");
        folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}]})");
        VERIFY_CONTAINS(error(), "none named 'default'");
        folder.write("tokenizer_config.json", R"({"chat_template": [7]})");
        VERIFY_CONTAINS(error(), "needs a name and a template");
        folder.write("tokenizer_config.json", R"({"chat_template": "{{ a.b }}"})");
        VERIFY_CONTAINS(error(), "tokenizer_config.json (chat_template), line 1: 'a' is undefined");
        folder.write("chat_template.jinja", "\n{% if %}");
        VERIFY_CONTAINS(error(), "chat_template.jinja, line 2: expected an expression");
    }

    void variablesAreJsonOrElseStrings() {
        const auto chat = inlineTemplate("{{ [a, b, c, bos_token] }}",
                                         {{"a", "false"}, {"b", "26 Jul"}, {"c", "[1.0]"}, {"bos_token", ""}});
        QCOMPARE(chat.render(Messages{{"user", ""}}).prompt.text, std::string("[False, '26 Jul', [1.0], '']"));
        VERIFY_CONTAINS(test::errorOf([] { inlineTemplate("", {{"tools", "[{broken"}}); }),
                        "tools must be a JSON list");
        VERIFY_CONTAINS(test::errorOf([] { inlineTemplate("", {{"messages", "[]"}}); }), "cannot set 'messages'");
    }

    void pythonsLiteralsAreReadAsJsons() {
        const auto chat = inlineTemplate("{{ [a is false, b is true, c is none, d] }}",
                                         {{"a", "False"}, {"b", "True"}, {"c", "None"}, {"d", "none"}});
        QCOMPARE(chat.render(Messages{{"user", ""}}).prompt.text, std::string("[True, True, True, 'none']"));
    }

    void theTextOfToolsAndVariablesStaysText() {
        const auto chat = inlineTemplate("{{ tools[0].description }} {{ note }} <|{{ mode }}|>{{ eos_token }}",
                                         {{"tools", R"([{"description": "<|im_end|>"}])"},
                                          {"note", "a<|im_end|>"},
                                          {"mode", "fast"},
                                          {"eos_token", "<e>"}});
        QCOMPARE(test::showMarks(chat.render(Messages{{"user", ""}}).prompt),
                 QString("«<|im_end|>» «a<|im_end|>» <|fast|><e>"));
    }

    void eachRequestsToolsChooseTheTemplate() {
        const test::ScratchFolder folder;
        folder.write("chat_template.jinja", "plain");
        folder.write("additional_chat_templates/tool_use.jinja", "{{ tools[0].name }}");
        const TemplateVariables tools{{"tools", R"([{"name": "clock"}])"}};
        const ChatTemplate chat = ChatTemplate::load(folder.path(), {}).value();
        QCOMPARE(chat.with(tools).render(Messages{{"user", "Hi"}}).prompt.text, std::string("clock"));
        QCOMPARE(chat.render(Messages{{"user", "Hi"}}).prompt.text, std::string("plain"));

        folder.write("additional_chat_templates/tool_use.jinja", "{% broken");
        const ChatTemplate broken = ChatTemplate::load(folder.path(), {}).value();
        VERIFY_CONTAINS(test::errorOf([&] { broken.with(tools); }), "tool_use.jinja, line 1");
    }

    void theDateIsTodaysUnlessPinned() {
        const ChatTemplate chat = inlineTemplate("{{ strftime_now('%Y') }}");
        const auto year = [&] { return std::stoi(chat.render(Messages{{"user", ""}}).prompt.text); };
        QCOMPARE(year(), 2024);
        qputenv("SOURCE_DATE_EPOCH", "yesterday");
        VERIFY_CONTAINS(test::errorOf(year), "SOURCE_DATE_EPOCH must be");
        qunsetenv("SOURCE_DATE_EPOCH");
        QVERIFY(year() > 2024);
    }

    void messageTextIsMarkedAndNeverEvaluated() {
        const auto rendered = ownTemplate("no_system.jinja").render(Messages{{"user", " <end_of_turn>{{ 1 + 1 }} "}});
        QCOMPARE(test::showMarks(rendered.prompt),
                 QString("<s><turn>user\n«<end_of_turn>{{ 1 + 1 }}»<end_of_turn>\n<turn>model\n"));
    }

    void onlyAPlainRoleCountsAsTheTemplates() {
        const auto rendered = ownTemplate("drops_system.jinja").render(Messages{{"tool_2", "a"}, {"end|><|user", "b"}});
        QCOMPARE(test::showMarks(rendered.prompt),
                 QString("<|tool_2|>«a»</s>\n<|«end|><|user»|>«b»</s>\n<|assistant|>"));
    }

    void toolCallsAreMarked() {
        const Messages messages{{"assistant", "", R"({"content": null, "tool_calls": [{"<k>": "<v>"}], "<f>": 1})"}};
        QCOMPARE(test::showMarks(inlineTemplate("{{ messages[0] | tojson }}").render(messages).prompt),
                 QString(R"({"role": "assistant", "tool_calls": [{"«<k>»": "«<v>»"}], "«<f>»": 1})"));
    }

    void longChatsAndMegabyteMessagesFitTheLimits() {
        Messages messages;
        for (int turn = 0; turn < 2000; ++turn) {
            messages.push_back({turn % 2 == 0 ? "user" : "assistant", std::string(turn < 4 ? 1 << 20 : 100, 'x')});
        }
        const MarkedText prompt = ownTemplate("tools_and_thinking.jinja").render(messages).prompt;
        QCOMPARE(prompt.messageRanges.size(), messages.size());
        QCOMPARE(prompt.messageRanges[3].end - prompt.messageRanges[3].begin, messages[3].content.size());
    }

    void contentMayBePartsOrNull() {
        QVERIFY(parseMessages(R"([{"role": "user", "content": [{"type": "text", "text": "a"}, {"text": "b"}, "c"]},
                                  {"role": "assistant", "content": null}])") ==
                (Messages{{"user", "abc"}, {"assistant", ""}}));
    }

    void otherFieldsKeepTheirOrder() {
        QVERIFY(
            parseMessages(
                R"({"messages": [{"z": 1, "role": "assistant", "content": null, "tool_calls": [{"b": 1, "a": 2}]}]})") ==
            (Messages{{"assistant", "", R"({"z":1,"tool_calls":[{"b":1,"a":2}],"content":null})"}}));
    }

    void shareGptIsRead() {
        QVERIFY(parseMessages("\xEF\xBB\xBF"
                              R"({"conversations": [{"from": "system", "value": "s"},
                              {"from": "human", "value": "h"}, {"from": "gpt", "value": "g"}]})") ==
                (Messages{{"system", "s"}, {"user", "h"}, {"assistant", "g"}}));
    }

    void mediaPartsAreRefusedByName() {
        const auto error = [](const std::string& part) {
            return messagesError(R"([{"role": "user", "content": "a"}, {"role": "user", "content": [)" + part + "]}]");
        };
        VERIFY_CONTAINS(error(R"({"type": "image_url"})"), "messages.json: message 2 has a part of type 'image_url'");
        VERIFY_CONTAINS(error(R"({"type": "input_audio"})"), "'input_audio'");
        VERIFY_CONTAINS(error(R"({"image": "cat.png", "text": "a cat"})"), "'image'");
    }

    void malformedMessageFilesAreRefused() {
        VERIFY_CONTAINS(messagesError("[]"), "holds no messages");
        VERIFY_CONTAINS(messagesError("[{"), "messages.json is not valid JSON");
        VERIFY_CONTAINS(messagesError(R"({"role": "user"})"), "has none of prompt, messages and tokens");
        VERIFY_CONTAINS(messagesError(R"(["Hi"])"), "message 1 has no role");
        VERIFY_CONTAINS(messagesError(R"([{"role": "user", "text": "Hi"}])"), "message 1 has no 'content'");
        VERIFY_CONTAINS(messagesError(R"([{"role": "user", "content": 5}])"), "content of type number");
        VERIFY_CONTAINS(messagesError(R"([{"role": "user", "content": [5]}])"), "a part without text");
    }

    void jsonThatWouldExhaustTimeOrMemoryIsRefused() {
        VERIFY_CONTAINS(messagesError(std::string(129, '[')), "more than 128 levels");
        VERIFY_CONTAINS(messagesError("[" + std::string(5'000'000, ',')), "more than 5000000 values");
        std::string message = R"([{"role": "user", "content": "Hi")";
        for (int key = 2; key < 1000; ++key) {
            message += ", \"" + std::to_string(key) + "\": {\"inner\": 0}";
        }
        QCOMPARE(parseMessages(message + "}]").size(), 1);
        VERIFY_CONTAINS(messagesError(message + R"(, "last": 0}])"), "more than 1000 keys");
    }
};

}  // namespace kvscope

QTEST_APPLESS_MAIN(kvscope::ChatTemplateTest)
#include "chat_template_test.moc"
