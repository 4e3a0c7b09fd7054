// Finding an adapter, its base and its text files, and refusing what cannot be applied.
#include "core/hub/hub_fixture.h"
#include "model/adapter_config.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <cmath>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

constexpr const char* weightsFile = "adapter_model.safetensors";
const std::string query = "base_model.model.model.layers.0.self_attn.q_proj";

class AdapterCopy : public ModelCopy {
public:
    explicit AdapterCopy(const std::string& fixture = "llama") : ModelCopy("adapters/" + fixture) {}

    void configure(std::string_view mergePatch) const { patch(adapterConfigName, mergePatch); }
    void nameBase(const std::string& name) const { configure(Json{{"base_model_name_or_path", name}}.dump()); }

    void editTensors(const std::function<void(Json&)>& edit) const {
        fs::rename(path() / weightsFile, path() / "model.safetensors");
        editHeader(edit);
        fs::rename(path() / "model.safetensors", path() / weightsFile);
    }

    Model openOn(std::string_view base, ModelParts parts = ModelParts::Weights) const {
        return openModel(toUtf8(modelPath(base)), parts, {.adapter = toUtf8(path())});
    }

    std::string errorOn(std::string_view base) const {
        return errorOf([&] { openOn(base); });
    }
};

ModelPlaces placesOf(const fs::path& model, ModelFiles needed = ModelFiles::All) {
    return locateModelPlaces(toUtf8(model), "", needed);
}

std::string missingBaseMessageOf(const fs::path& adapter) {
    try {
        placesOf(adapter);
    } catch (const Error& error) {
        return error.kind() == ErrorKind::NeedsBaseModel ? error.what() : "(another kind of error)";
    }
    return "(no error)";
}

std::string promptOf(const Model& model) {
    return model.chatTemplate->render(std::vector<Message>{{"user", "the"}}).prompt.text;
}

}  // namespace

class AdapterTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { hub_.emplace(); }  // so that no name is ever looked up on the real hub

    void anAdapterAloneFindsItsBaseAndTheSourceOpensTheBaseAlone() {
        const Model model = openModel(toUtf8(modelPath("adapters/llama") / weightsFile), ModelParts::Weights);
        QCOMPARE(model.name, "llama");
        QCOMPARE(model.adapterName, "llama");
        QVERIFY(fs::equivalent(model.adapterSource, modelPath("adapters/llama")));
        const Model base = openModel(model.source, ModelParts::Weights);
        QCOMPARE(base.adapterName, "");
        QCOMPARE(base.weights.fingerprint,
                 openModel(toUtf8(modelPath("llama")), ModelParts::Weights).weights.fingerprint);
        QCOMPARE(openModel(model.source, ModelParts::Weights, {.adapter = model.adapterSource}).weights.fingerprint,
                 model.weights.fingerprint);
    }

    void aBaseIsFoundBesideTheAdapterOrByItsWholePath() {
        const AdapterCopy adapter;
        const ModelCopy base("llama");
        for (const fs::path& name : {base.path().filename(), base.path()}) {
            adapter.nameBase(toUtf8(name));
            QVERIFY(fs::equivalent(placesOf(adapter.path()).base, base.path()));
        }
    }

    void aBaseOnTheHubIsDownloadedAndKeepsItsId() {
        const AdapterCopy adapter;
        for (const char* name : {hubId, "/elsewhere/hub/models--acme--tiny/snapshots/0123abcd/"}) {
            adapter.nameBase(name);
            const ModelPlaces places = placesOf(adapter.path());
            QCOMPARE(places.source, hubId);
            QCOMPARE(displayNameOf(places.base), hubId);
        }
    }

    void anAdapterOnTheHubIsDownloadedAndKeepsItsId() {
        hub_->server.commit(filesIn(modelPath("adapters/llama")));
        const Model model = openModel(toUtf8(modelPath("llama")), ModelParts::Weights, {.adapter = hubId});
        QCOMPARE(model.adapterName, hubId);
        QCOMPARE(model.adapterSource, hubId);
    }

    void aGgufFileIsCalledByItsStemAndKeepsItsChoice() {
        QCOMPARE(displayNameOf(modelPath("gguf/llama3-00002-of-00003.gguf")), "llama3");
        hub_->server.commit({{"tiny-Q4_0.gguf", readFile(modelPath("gguf/llama-q4_0.gguf"), 1 << 20)}});
        const Model model = openModel("acme/tiny:Q4_0", ModelParts::Weights);
        QCOMPARE(model.name, "tiny-Q4_0");
        QCOMPARE(model.source, "acme/tiny:Q4_0");
    }

    void aBaseThatCannotBeFoundIsAskedFor() {
        hub_->server.commit({});
        const AdapterCopy adapter;
        for (const std::string& name : {std::string("/nowhere/base"), std::string("acme/absent"), std::string(),
                                        toUtf8(adapter.path()), toUtf8(hub_->home.path())}) {
            adapter.nameBase(name);
            const std::string message = missingBaseMessageOf(adapter.path());
            VERIFY_CONTAINS(message, name.empty() ? "does not name its base" : "an adapter for " + name);
            VERIFY_CONTAINS(message, "-m BASE --lora " + toUtf8(adapter.path()));
        }
    }

    void whatIsNoAdapterOrNoBaseIsRefused() {
        const auto errorFor = [](const char* base, const char* adapter) {
            return errorOf(
                [&] { locateModelPlaces(toUtf8(modelPath(base)), toUtf8(modelPath(adapter)), ModelFiles::All); });
        };
        VERIFY_CONTAINS(errorFor("llama", "gemma"), "gemma has no adapter_config.json");
        VERIFY_CONTAINS(errorFor("llama", "gguf/llama.gguf"), "is a GGUF file");
        VERIFY_CONTAINS(errorFor("adapters/nf4", "adapters/llama"), "nf4 is an adapter");
    }

    void weightsBesideAnAdapterDoNotGetItsUpdateUnasked() {
        const ModelCopy merged("llama");
        merged.copyFrom(modelPath("adapters/phi3"));
        QCOMPARE(placesOf(merged.path()).adapter, fs::path());
    }

    void theAdaptersOwnTokenizerTemplateAndEndTokensAreUsed() {
        const Model model = AdapterCopy("llama-grown").openOn("gguf/llama.gguf", ModelParts::ChatTemplate);
        QCOMPARE(model.spec.vocabulary, 328);
        QCOMPARE(promptOf(model), "<|ask|>the<|over|>");
        QCOMPARE(model.tokenizer->encode("<|ask|><|over|>"), (std::vector<TokenId>{320, 321}));
        for (const TokenId id : {320, 321, 2}) {  // of its generation_config.json, its tokenizer and the base
            QVERIFY(std::ranges::count(model.generation.endTokens, id) > 0);
        }
    }

    void eachTextFileFallsBackToTheBases() {
        const std::string basePrompt = "<|begin|><|start|>user\nthe<|end|><|start|>assistant\n";
        const AdapterCopy plain;
        QCOMPARE(promptOf(plain.openOn("gguf/llama.gguf", ModelParts::ChatTemplate)), basePrompt);
        plain.write("chat_template.jinja", "{{ bos_token }}own");
        QCOMPARE(promptOf(plain.openOn("llama", ModelParts::ChatTemplate)), "<|begin|>own");
        plain.write("chat_template.jinja", "{% if %}");
        QCOMPARE(plain.errorOn("llama"), "(no error)");
        VERIFY_CONTAINS(errorOf([&] { plain.openOn("llama", ModelParts::ChatTemplate); }), "chat_template.jinja");

        const AdapterCopy grown("llama-grown");
        fs::remove(grown.path() / "chat_template.jinja");
        const Model model = grown.openOn("llama", ModelParts::ChatTemplate);
        QCOMPARE(promptOf(model), basePrompt);
        QCOMPARE(model.tokenizer->size(), 322);
    }

    void anAdaptersOwnTextFilesNeedNoBase() {
        const AdapterCopy adapter("llama-grown");
        adapter.nameBase(hubId);
        QCOMPARE(placesOf(adapter.path(), ModelFiles::Tokenizer).chatTemplate, adapter.path());
        QCOMPARE(hub_->server.takeRequests().size(), 0);
        adapter.nameBase("/nowhere");
        fs::remove(adapter.path() / "chat_template.jinja");
        QCOMPARE(placesOf(adapter.path(), ModelFiles::Tokenizer).tokenizer, adapter.path());
    }

    void theFirstPatternInTheFileDecidesAndMatchesWholeNames() {
        const ScratchFolder folder;
        folder.write(adapterConfigName, R"({"peft_type": "LORA", "r": 4, "lora_alpha": 8, "use_rslora": true,)"
                                        R"("rank_pattern": {"v_proj": 16, "1.self_attn.v_proj": 9, "proj": 1},)"
                                        R"("alpha_pattern": {"q_proj|v_proj": 2}})");
        const AdapterConfig config(folder.path());
        QCOMPARE(config.rankOf("model.layers.1.self_attn.v_proj"), 16);
        QCOMPARE(config.scaleOf("model.layers.1.self_attn.v_proj"), 0.5F);
        QCOMPARE(config.scaleOf("model.layers.1.self_attn.qkv_proj"), 4.0F);
    }

    void aPublishedConfigIsRead() {
        if (!publicDataFolder()) {
            QSKIP("KVSCOPE_TEST_DATA is not set.");
        }
        const ScratchFolder folder;
        fs::copy_file(*publicDataFolder() / "configs/Qwen2-7B.adapter_config.json", folder.path() / adapterConfigName);
        QCOMPARE(AdapterConfig(folder.path()).scaleOf("model.embed_tokens"), 2.0F);
        VERIFY_CONTAINS(missingBaseMessageOf(folder.path()), "/data_public/Qwen2-7B");
    }

    void anOptionThatIsNotAppliedIsRefusedByName_data() {
        QTest::addColumn<QString>("key");
        QTest::addColumn<QString>("value");
        const std::pair<const char*, const char*> options[] = {{"use_dora", "true"},
                                                               {"use_a_later_variant", "true"},
                                                               {"kasa_config", R"({"beta": 1})"},
                                                               {"lora_bias", "true"},
                                                               {"layer_replication", "[[0, 2], [1, 2]]"},
                                                               {"alora_invocation_tokens", "[5]"},
                                                               {"trainable_token_indices", "[0]"},
                                                               {"target_parameters", R"(["mlp.weight"])"},
                                                               {"init_lora_weights", R"("pissa_niter_4")"},
                                                               {"peft_type", R"("IA3")"},
                                                               {"r", "0"},
                                                               {"lora_alpha", R"("16")"},
                                                               {"rank_pattern", R"({"*": 4})"},
                                                               {"modules_to_save", "[1]"}};
        for (const auto& [key, value] : options) {
            QTest::newRow(key) << key << value;
        }
    }

    void anOptionThatIsNotAppliedIsRefusedByName() {
        QFETCH(QString, key);
        QFETCH(QString, value);
        const AdapterCopy adapter;
        adapter.configure(QString(R"({"%1": %2})").arg(key, value).toStdString());
        VERIFY_CONTAINS(adapter.errorOn("llama"), "adapter_config.json: " + key.toStdString() + " is ");
    }

    void anAdapterForAnotherBaseNamesTheTensorAndBothShapes() {
        VERIFY_CONTAINS(AdapterCopy("nf4").errorOn("llama"),
                        query + ".lora_A.weight has the shape [4, 64], but this base calls for [4, 48]");
        VERIFY_CONTAINS(AdapterCopy("llama-grown").errorOn("llama-linear"),
                        "has the shape [328, 48], but this base calls for [320, 30]");
        VERIFY_CONTAINS(AdapterCopy("phi3").errorOn("llama"), "gate_up_proj.lora_A.weight has no place in this base");
    }

    void noTensorIsSkippedButThoseOfAVisionTower() {
        const auto errorWithOneMore = [](const std::string& name) {
            const AdapterCopy adapter;
            adapter.editTensors([&](Json& header) { header[name] = header[query + ".lora_A.weight"]; });
            return adapter.errorOn("llama");
        };
        for (const std::string& name : {query + ".lora_magnitude_vector", query + ".lora_B.bias",
                                        query + ".base_layer.bias", std::string("base_model.model.score.weight"),
                                        std::string("base_model.model.model.layers.2.mlp.up_proj.lora_A.weight")}) {
            VERIFY_CONTAINS(errorWithOneMore(name), name + " has no place");
        }
        VERIFY_CONTAINS(errorWithOneMore(query + ".weight"),
                        "would replace the base's layers.0.self_attn.q_proj.weight");
        VERIFY_CONTAINS(errorWithOneMore("layers.0.self_attn.q_proj.lora_A.weight"), "under two names");
        QCOMPARE(errorWithOneMore("base_model.model.model.vision_tower.encoder.q_proj.lora_A.weight"), "(no error)");
    }

    // Gemma's GGUF norms hold one more than PEFT's.
    void aSavedNormIsRefusedOnAGgufBase() {
        const AdapterCopy adapter("gemma-table-copy");
        adapter.editTensors([](Json& header) {
            for (const auto& entry : Json(header).get<Json::object_t>()) {
                if (entry.first.find("layers.") != std::string::npos) {
                    header.erase(entry.first);
                }
            }
        });
        QCOMPARE(adapter.errorOn("gemma"), "(no error)");
        VERIFY_CONTAINS(adapter.errorOn("gguf/gemma.gguf"), "model.norm.weight would replace");
    }

    void anUpdateOfRowsThatTheConverterReorderedIsRefused() {
        const auto errorOn = [](const char* base, const std::string& module) {
            const AdapterCopy adapter;
            adapter.editTensors([&](Json& header) {
                header = {
                    {"base_model.model.model.layers." + module + ".lora_A.weight", header[query + ".lora_A.weight"]}};
            });
            return adapter.errorOn(base);
        };
        VERIFY_CONTAINS(errorOn("gguf/qwen3_5.gguf", "0.linear_attn.in_proj_z"),
                        "changes layers.0.linear_attn.in_proj_z, whose weights a GGUF file holds in another order");
        VERIFY_CONTAINS(errorOn("gguf/nemotron_h.gguf", "3.mixer.k_proj"), "holds in another order");
        VERIFY_CONTAINS(errorOn("gguf/qwen3_5.gguf", "1.self_attn.q_proj"), "lacks its B matrix");
        VERIFY_CONTAINS(errorOn("qwen3_5", "0.linear_attn.in_proj_z"), "lacks its B matrix");
    }

    void aMissingPartIsNamed() {
        const AdapterCopy halved;
        halved.editTensors([](Json& header) { header.erase(query + ".lora_B.weight"); });
        VERIFY_CONTAINS(halved.errorOn("llama"), query + ".lora_A.weight lacks its B matrix");
        halved.editTensors([](Json& header) { header = Json::object(); });
        VERIFY_CONTAINS(halved.errorOn("llama"), "holds no tensor");

        const AdapterCopy mixed;
        mixed.configure(R"({"r": 8})");
        VERIFY_CONTAINS(mixed.errorOn("llama"), "has the rank 4, but adapter_config.json gives it 8");
        mixed.configure(R"({"modules_to_save": ["lm_head"]})");
        VERIFY_CONTAINS(mixed.errorOn("llama"), "lists lm_head in modules_to_save");

        const AdapterCopy grown("qwen2-grown");
        const ModelCopy untied("qwen2");
        untied.patch("config.json", R"({"tie_word_embeddings": false})");
        VERIFY_CONTAINS(grown.errorOn(toUtf8(untied.path())),
                        "has 323 tokens and its base has 320, but it lacks a resized lm_head");
    }

    void aDamagedOrForeignFileIsNamed() {
        const AdapterCopy adapter;
        fs::resize_file(adapter.path() / weightsFile, 9000);
        VERIFY_CONTAINS(adapter.errorOn("llama"), "adapter_model.safetensors is cut short");
        adapter.write(weightsFile, "version https://git-lfs.github.com/spec/v1\n");
        VERIFY_CONTAINS(adapter.errorOn("llama"), "Git LFS pointer");
        fs::rename(adapter.path() / weightsFile, adapter.path() / "adapter_model.bin");
        VERIFY_CONTAINS(adapter.errorOn("llama"), "PyTorch pickle (adapter_model.bin)");
        adapter.write(adapterConfigName, R"({"lora_parameters": {"rank": 8}})");
        VERIFY_CONTAINS(adapter.errorOn("llama"), "MLX adapter");
        adapter.write(adapterConfigName, "{");
        VERIFY_CONTAINS(adapter.errorOn("llama"), "adapter_config.json is not valid JSON");
    }

    void anAdapterThatIsCutShortAfterLoadingIsNoticed() {
        const AdapterCopy adapter;
        const Model model = adapter.openOn("llama");
        fs::resize_file(adapter.path() / weightsFile, 100);
        VERIFY_CONTAINS(errorOf([&] { model.tensors->requireIntact(); }), weightsFile);
    }

private:
    std::optional<HubFixture> hub_;
};

QTEST_GUILESS_MAIN(AdapterTest)
#include "adapter_test.moc"
