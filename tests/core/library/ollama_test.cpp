// Ollama's models, with the template, the system prompt and the parameters that their manifests add.
#include "core/library/library_fixture.h"
#include "engine/engine.h"
#include "model/model.h"

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

using Layers = std::vector<std::pair<std::string, std::string>>;  // the end of each media type, and the content

constexpr const char* goTemplate = "<|start|>user\n{{ .Prompt }}<|end|>";

// The fixture with one of its keys misspelt, so that it has no such key.
std::string ggufWithout(const char* key, std::string bytes = ggufBytes()) {
    bytes[bytes.find(key)] = 'x';
    return bytes;
}

struct Store : ScratchFolder {
    std::string addBlob(const std::string& bytes) const {
        const std::string hash = FakeHub::hashOf(weightsName, bytes);
        write("blobs/sha256-" + hash, bytes);
        return "sha256:" + hash;
    }

    std::string manifestOf(const Layers& layers) const {
        std::string listed = fmt::format(R"({{"mediaType": "{}model", "digest": "{}", "from": "{}"}})", typePrefix,
                                         addBlob(gguf), parent);
        for (const auto& [kind, bytes] : layers) {
            listed += fmt::format(R"(, {{"mediaType": "{}{}", "digest": "{}"}})", typePrefix, kind, addBlob(bytes));
        }
        return fmt::format(R"({{"config": {{"digest": "{}"}}, "layers": [{}]}})", addBlob(config), listed);
    }

    std::string add(const std::string& name, const Layers& layers) const {
        return toUtf8(write("manifests/registry.ollama.ai/library/" + name + "/latest", manifestOf(layers)));
    }

    Model open(const Layers& layers, ModelParts parts = ModelParts::ChatTemplate,
               const ModelOptions& options = {}) const {
        return openModel(add("tiny", layers), parts, options);
    }

    std::string failure(const Layers& layers) const {
        return errorOf([&] { open(layers); });
    }

    GenerationConfig generationWith(const char* parameters) const { return open({{"params", parameters}}).generation; }
    std::string blob() const { return toUtf8(path() / "blobs" / ("sha256-" + FakeHub::hashOf(weightsName, gguf))); }
    std::vector<LibraryEntry> entries() const { return findModels({{path()}}).entries; }

    static constexpr const char* typePrefix = "application/vnd.ollama.image.";
    std::string gguf = ggufBytes();
    std::string config = "{}";
    std::string parent;
};

}  // namespace

class OllamaTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theSystemPromptAndParametersAreApplied() {
        const Store store;
        const std::string manifest = store.add(
            "tiny", {{"system", "Be brief."},
                     {"license", "MIT"},
                     {"params", R"({"temperature": 0.25, "top_k": 7, "top_p": 0.5, "min_p": 0.125, "num_ctx": 64,
                                    "repeat_penalty": 1.5, "repeat_last_n": 32, "stop": ["<|start|>", "", "User:"],
                                    "mirostat": 0, "mirostat_tau": 5, "num_predict": -1})"}});
        for (const std::string& name : {manifest, store.blob()}) {
            const Model model = openModel(name, ModelParts::ChatTemplate);
            const GenerationConfig& generation = model.generation;
            QCOMPARE(model.name, "tiny:latest");
            QCOMPARE(model.source, name);
            QCOMPARE(generation.systemPrompt, "Be brief.");
            QCOMPARE(generation.sampler.temperature, 0.25F);
            QCOMPARE(generation.sampler.topK, 7);
            QCOMPARE(generation.sampler.topP, 0.5F);
            QCOMPARE(generation.sampler.minP, 0.125F);
            QCOMPARE(generation.sampler.repeatPenalty, 1.5F);
            QCOMPARE(generation.penaltyRangeTokens, 32);
            QCOMPARE(generation.stopStrings, (std::vector<std::string>{"<|start|>", "User:"}));
            QVERIFY(model.notes.empty());
        }
    }

    void whatTheParametersLeaveOutIsOllamasDefault() {
        Store store;
        store.gguf = ggufWithout("general.sampling.temp", ggufWithout("general.sampling.top_k"));
        const GenerationConfig generation = store.generationWith(R"({"min_p": 0.1, "repeat_penalty": 1.2})");
        QVERIFY(generation.choosesSampling);
        QCOMPARE(generation.sampler.temperature, 0.8F);
        QCOMPARE(generation.sampler.topK, 40);
        QCOMPARE(generation.sampler.topP, 0.9F);
        QCOMPARE(generation.penaltyRangeTokens, 64);
        QVERIFY(!store.generationWith(R"({"stop": ["x"]})").choosesSampling);
        QCOMPARE(store.generationWith(R"({"repeat_penalty": 1.2, "repeat_last_n": 0})").sampler.repeatPenalty, 1.0F);
        QCOMPARE(store.generationWith(R"({"repeat_penalty": 1.2, "repeat_last_n": -1})").penaltyRangeTokens, 0);
    }

    void numPredictLimitsAnAnswerThatHasNoLimitOfItsOwn() {
        const Store store;
        Engine engine(openModel(store.add("tiny", {{"params", R"({"num_predict": 3})"}}), ModelParts::Tokenizer),
                      {.device = "cpu"});
        QCOMPARE(engine.generate(std::vector<TokenId>{1}, {.ignoreEos = true}).tokens.size(), 3U);
        QCOMPARE(engine.generate(std::vector<TokenId>{1}, {.maxTokens = 5, .ignoreEos = true}).tokens.size(), 5U);
    }

    void whatCannotBeAppliedIsRefusedByName() {
        const Store store;
        for (const char* key : {"mirostat", "typical_p", "tfs_z", "presence_penalty", "frequency_penalty"}) {
            VERIFY_CONTAINS(store.failure({{"params", fmt::format(R"({{"{}": 2}})", key)}}),
                            fmt::format("PARAMETER {} 2", key));
            QCOMPARE(store.entries().at(0).support, Support::No);
        }
        VERIFY_CONTAINS(store.failure({{"adapter", "GGUF"}}), "ADAPTER");
        VERIFY_CONTAINS(store.failure({{"model", "GGUF"}}), "several files of weights");
        VERIFY_CONTAINS(store.failure({{"controlvector", "GGUF"}}), "controlvector");
        VERIFY_CONTAINS(store.failure({{"params", R"({"stop": [7]})"}}), "stop is [7]");
        VERIFY_CONTAINS(store.failure({{"system", "\xFF"}}), "The system layer of Ollama's tiny:latest");

        const Layers history{{"messages", R"([{"role": "user", "content": "Hi"}])"}};
        VERIFY_CONTAINS(store.failure(history), "MESSAGE");
        QVERIFY(store.open(history, ModelParts::Tokenizer).tokenizer);

        // The remedy that the refusals name.
        fs::create_symlink(store.blob(), store.path() / "alone.gguf");
        QVERIFY(openModel(toUtf8(store.path() / "alone.gguf"), ModelParts::ChatTemplate).chatTemplate);
    }

    void theFilesJinjaTemplateIsUsedWithANote() {
        const Store store;
        const Model model = store.open({{"template", goTemplate}});
        QVERIFY(model.chatTemplate);
        QCOMPARE(model.notes.size(), 1);
        VERIFY_CONTAINS(model.notes[0], "Jinja chat template in the GGUF file, not Ollama's");
        QVERIFY(store.open({{"template", goTemplate}}, ModelParts::Tokenizer).notes.empty());
    }

    void aGoTemplateAloneIsRefusedOnlyForAChatWithNoOtherTemplate() {
        Store store;
        store.gguf = ggufWithout("tokenizer.chat_template");
        const Layers layers{{"template", goTemplate}};
        VERIFY_CONTAINS(store.failure(layers),
                        "Go template that Ollama uses for it. Give a Jinja template with --chat");
        QVERIFY(store.open(layers, ModelParts::Tokenizer).tokenizer);
        const ModelOptions options{{.file = store.write("own.jinja", "{{ messages[0].content }}")}};
        const Model model = store.open(layers, ModelParts::ChatTemplate, options);
        QVERIFY(model.chatTemplate && model.notes.empty());

        const Layers baseModel{{"template", "{{ .Prompt }}"}};
        QVERIFY(!store.open(baseModel).chatTemplate);
        store.config = R"({"renderer": "qwen3-coder"})";
        VERIFY_CONTAINS(store.failure(baseModel), "RENDERER");
    }

    void modelsThatShareWeightsKeepTheirOwnSettings() {
        Store store;
        store.add("tiny", {});
        store.parent = "tiny:latest";
        store.add("pirate", {{"system", "Arr."}});
        const auto entries = store.entries();
        QCOMPARE(linesOf(entries),
                 (QStringList{"pirate:latest|GGUF|Q4_0|Llama|whole|yes", "tiny:latest|GGUF|Q4_0|Llama|whole|yes"}));
        QCOMPARE(openModel(entries[0].source, ModelParts::ChatTemplate).generation.systemPrompt, "Arr.");
        QCOMPARE(openModel(entries[1].source, ModelParts::ChatTemplate).generation.systemPrompt, "");
        QCOMPARE(openModel(store.blob(), ModelParts::ChatTemplate).name, "tiny:latest");

        store.parent = "";
        const std::string other = store.add("other", {{"system", "Hm."}});
        VERIFY_CONTAINS(errorOf([&] { openModel(store.blob(), ModelParts::ChatTemplate); }), other);
    }

    void theNewerFolderOfManifestsIsReadAndWins() {
        const Store store;
        const auto link = [&](const std::string& name, const std::string& manifest) {
            const fs::path path = store.path() / "manifests-v2" / name;
            fs::create_directories(path.parent_path());
            fs::create_symlink("../../../../blobs/" + store.addBlob(manifest).replace(6, 1, "-"), path);
        };
        link("ollama.com/library/tiny/latest", store.manifestOf({{"system", "New."}}));
        link("box%3A5000/me/listed/1b",
             fmt::format(R"({{"manifests": [{{"runner": "mlx", "digest": "sha256:{}"}},
                                            {{"runner": "ggml", "digest": "{}"}},
                                            {{"runner": "llamacpp", "digest": "{}"}}]}})",
                         std::string(64, '0'), store.addBlob(store.manifestOf({{"system", "Older form."}})),
                         store.addBlob(store.manifestOf({{"system", "Listed."}}))));
        const auto prompts = [&] {
            QStringList lines;
            for (const LibraryEntry& entry : store.entries()) {
                const Model model = openModel(entry.source, ModelParts::ChatTemplate);
                lines << fmt::format("{} {}", entry.name, model.generation.systemPrompt).c_str();
            }
            return lines;
        };
        const QStringList expected{"box:5000/me/listed:1b Listed.", "tiny:latest New."};
        QCOMPARE(prompts(), expected);
        store.add("tiny", {{"system", "Old."}});
        QCOMPARE(prompts(), expected);
    }
};

QTEST_GUILESS_MAIN(OllamaTest)
#include "ollama_test.moc"
