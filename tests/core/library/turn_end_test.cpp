// A turn ends where the chat template ends it, whatever the configs call the end of a text.
#include "files.h"
#include "model/model.h"
#include "model/turn_end.h"
#include "support/test_support.h"

#include <nlohmann/json.hpp>

#include <set>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

// The fixture's tokens 0 to 3 are <|begin|>, <|stop|>, <|end|> and <|start|>. Here its files name only <|stop|> as EOS.
GenerationConfig generationWith(const std::string& eachMessage, ModelParts parts = ModelParts::ChatTemplate) {
    const ScratchFolder folder;
    folder.copyFrom(fixturePath("models/llama"));
    folder.write("tokenizer_config.json", R"({"bos_token": "<|begin|>", "eos_token": "<|stop|>"})");
    folder.write("chat_template.jinja", "{% for m in messages %}" + eachMessage + "{% endfor %}");
    return openModel(toUtf8(folder.path()), parts).generation;
}

std::set<TokenId> endsWith(const std::string& eachMessage, ModelParts parts = ModelParts::ChatTemplate) {
    const std::vector<TokenId> tokens = generationWith(eachMessage, parts).endTokens;
    return {tokens.begin(), tokens.end()};
}

// A tokenizer whose special tokens are these, and in which no token ends an answer yet.
void writeTokenizerWith(const ScratchFolder& folder, const std::set<std::string>& specialTokens) {
    Json tokenizer = readJsonFile(fixturePath("models/llama/tokenizer.json"));
    std::size_t id = tokenizer["model"]["vocab"].size();
    for (const std::string& token : specialTokens) {
        tokenizer["added_tokens"].push_back(
            {{"id", id++}, {"content", token}, {"special", true}, {"normalized", false}});
    }
    folder.write("tokenizer.json", tokenizer.dump());
    folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
}

}  // namespace

class TurnEndTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theTokenAfterAnAnswerEndsAChatsTurnButNotRawText() {
        const std::string chatMl = "<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n";
        QCOMPARE(endsWith(chatMl), (std::set{1, 2}));
        QCOMPARE(endsWith(chatMl, ModelParts::Tokenizer), std::set{1});
        QCOMPARE(endsWith("{{ m.role }}: {{ m.content }} \n<|end|><|stop|>"), (std::set{1, 2}));
    }

    void theNextTurnsOpeningEndsOneThatIsNeverClosed() {
        QCOMPARE(endsWith("<|start|>{{ m.role }}\n{{ m.content }}\n"), (std::set{1, 3}));
    }

    void nothingIsAddedAfterEosOrText() {
        for (const char* message : {"<|start|>{{ m.content }}<|stop|>", "{{ m.role }}:<|start|>{{ m.content }}\n",
                                    "<a>{{ m.content }}</a><|stop|>", "{{ raise_exception('No.') }}"}) {
            QCOMPARE(endsWith(message), std::set{1});
            QVERIFY(generationWith(message).stopStrings.empty());
        }
    }

    void aTokenThatAlsoClosesTheReasoningDoesNotEndTheTurn() {
        const std::string parts = "{% if m.thinking %}{{ m.thinking }}<|end|>{% endif %}"
                                  "{% for call in m.tool_calls or [] %}{{ call.function.name }}{% endfor %}"
                                  "{{ m.role }}: {{ m.content }}<|end|>";
        QCOMPARE(endsWith(parts), std::set{1});
        QVERIFY(generationWith(parts).stopStrings.empty());
        QCOMPARE(endsWith(parts + "<|begin|>"), (std::set{0, 1}));
    }

    void aTagThatIsNoTokenBecomesAStopString() {
        QCOMPARE(generationWith("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n").stopStrings,
                 std::vector<std::string>{"<|im_end|>"});
    }

    void publicTemplatesEndWhereTheirModelsDo() {
        const auto data = publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA is not set.");
        }
        // By a part of the file's name; the first match counts. gpt-oss ends a turn with a token that no history shows.
        const std::vector<std::pair<std::string, std::string>> ends{{"gptoss", ""},
                                                                    {"Inkling", "<|content_model_end_sampling|>"},
                                                                    {"DeepSeek-R1", "<｜end▁of▁sentence｜>"},
                                                                    {"deepseek-coder", "<|EOT|>"},
                                                                    {"gemma4", "<turn|>"},
                                                                    {"gemma", "<end_of_turn>"},
                                                                    {"granite", "<|end_of_text|>"},
                                                                    {"Phi-4", "<|end|>"},
                                                                    {"phi3", "<|end|>"},
                                                                    {"mistral", "</s>"},
                                                                    {"llama-2", "</s>"},
                                                                    {"trl-llama3", "<|eot_id|>"},
                                                                    {"Hermes", "<|im_end|>"},
                                                                    {"SmolLM3", "<|im_end|>"},
                                                                    {"LFM3", "<|im_end|>"},
                                                                    {"lfm2", "<|im_end|>"},
                                                                    {"nemotron", "<|im_end|>"},
                                                                    {"wen", "<|im_end|>"}};
        std::set<std::string> specialTokens{"<s>",     "<|end_message|>", "<|message_user|>", "<|im_start|>",
                                            "<|turn>", "<start_of_turn>", "<|user|>",         "[INST]",
                                            "<think>", "</think>"};
        for (const auto& end : ends) {
            specialTokens.insert(end.second);
        }
        specialTokens.erase("");
        specialTokens.erase("<|end|>");  // the fixture has it
        const ScratchFolder folder;
        writeTokenizerWith(folder, specialTokens);
        const Tokenizer tokenizer(folder.path());
        QStringList wrong;
        int checked = 0;
        for (const auto& file : fs::directory_iterator(*data / "templates")) {
            const std::string name = toUtf8(file.path().filename());
            const auto expected =
                std::ranges::find_if(ends, [&](const auto& end) { return name.find(end.first) != std::string::npos; });
            if (expected == ends.end()) {
                continue;
            }
            TemplateOptions options{.file = file.path()};
            if (name.find("tool_use") != std::string::npos) {
                options.variables["tools"] = "[]";
            }
            GenerationConfig generation;
            addTurnEnd(ChatTemplate::load(folder.path(), options).value(), tokenizer, generation);
            const std::string found = tokenizer.decode(generation.endTokens);
            if (found != expected->second || !generation.stopStrings.empty()) {
                wrong << fmt::format("{}: {}", name, found).c_str();
            }
            ++checked;
        }
        QCOMPARE(wrong.join(", "), "");
        QVERIFY(checked > 0);
    }
};

QTEST_GUILESS_MAIN(TurnEndTest)
#include "turn_end_test.moc"
