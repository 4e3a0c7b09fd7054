// Adapters and bitsandbytes checkpoints through the engine, against Transformers and PEFT.
#include "cpu/rows.h"
#include "diagnose/diagnostics.h"
#include "files.h"
#include "plain_text.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>

using namespace kvscope;
using namespace kvscope::test;

namespace {

EngineOptions withAdapter(const std::filesystem::path& folder) {
    EngineOptions options;
    options.adapter = toUtf8(folder);
    return options;
}

double errorAgainst(const Reference& reference, Engine& engine) {
    return worstRowError(logitsOf(engine, reference.tokens), reference.logits, engine.model().spec.vocabulary);
}

// Writes an update of rank 1 for each of a fixture's projections that `isAdapted` picks by its stored name.
void writeAdapter(const ScratchFolder& folder, const char* fixture, bool (*isAdapted)(const std::string&)) {
    Json header;
    std::vector<float> values;
    const auto add = [&](const std::string& name, std::int64_t rows, std::int64_t columns) {
        const std::size_t start = values.size();
        while (values.size() < start + rows * columns) {
            values.push_back(0.1F * std::sin(static_cast<float>(values.size() * values.size() % 1009)));
        }
        header["base_model.model." + name] = {
            {"dtype", "F32"}, {"shape", {rows, columns}}, {"data_offsets", {4 * start, 4 * values.size()}}};
    };
    for (const auto& [name, shape] : ModelCopy(fixture).tensorShapes()) {
        if (shape.size() == 2 && name.ends_with(".weight") && name.find(".layers.") != std::string::npos &&
            isAdapted(name)) {
            add(name.substr(0, name.rfind('.')) + ".lora_A.weight", 1, shape[1]);
            add(name.substr(0, name.rfind('.')) + ".lora_B.weight", shape[0], 1);
        }
    }
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    folder.write("adapter_model.safetensors", std::string(asText(std::as_bytes(std::span(&length, 1)))) + text +
                                                  std::string(asText(std::as_bytes(std::span(values)))));
    folder.write("adapter_config.json", R"({"peft_type": "LORA", "r": 1, "lora_alpha": 2})");
}

bool isOfAnExpert(const std::string& name) {
    return name.find(".experts.") != std::string::npos;
}

// Adds an adapter's updates of rank 1 into the weights, as PEFT's merge_and_unload() does.
class MergedTensors final : public TensorSource {
public:
    explicit MergedTensors(std::unique_ptr<TensorSource> adapted) : adapted_(std::move(adapted)) {}

    bool contains(const std::string& name) const override { return adapted_->contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        const Tensor base = adapted_->get(name, shape);
        const auto update = shape.size() == 2
                                ? adapted_->updateOf(name.substr(0, name.rfind('.')), static_cast<int>(shape[0]),
                                                     static_cast<int>(shape[1]))
                                : std::nullopt;
        if (!update) {
            return base;
        }
        const auto widened = [](const Tensor& tensor, std::int64_t count) {
            std::vector<float> values(count);
            widenRow(tensor.bytes.data(), tensor.type, 0, values);
            return values;
        };
        const std::vector<float> up = widened(update->up, shape[0]);
        const std::vector<float> down = widened(update->down, shape[1]);
        std::vector<float> sum = widened(base, shape[0] * shape[1]);
        for (std::size_t index = 0; index < sum.size(); ++index) {
            sum[index] += update->scale * up[index / down.size()] * down[index % down.size()];
        }
        return {WeightType::F32, std::as_bytes(std::span(merged_.try_emplace(name, sum).first->second))};
    }

private:
    std::unique_ptr<TensorSource> adapted_;
    std::map<std::string, std::vector<float>> merged_;
};

}  // namespace

class AdaptedLogitsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void matchTransformers_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<QString>("base");  // empty where the fixture finds its own, or needs none
        QTest::addColumn<bool>("quantised");
        for (const char* name : {"llama", "phi3", "gpt2", "gemma-table-update", "gemma-tied-update", "gemma-table-copy",
                                 "llama-grown", "qwen2-grown", "llama-shrunk"}) {
            QTest::newRow(name) << QString("adapters/") + name << "" << false;
        }
        for (const char* name : {"bitsandbytes/nf4", "bitsandbytes/fp4", "adapters/nf4", "adapters/llama-q4_0"}) {
            QTest::newRow(name) << name << "" << true;
        }
        QTest::newRow("interleaved GGUF rows") << "adapters/llama" << "gguf/llama.gguf" << false;
        QTest::newRow("fused GGUF tensors") << "adapters/phi3" << "gguf/phi3.gguf" << false;
        QTest::newRow("a grown, tied GGUF table") << "adapters/qwen2-grown" << "gguf/qwen2.gguf" << false;
    }

    void matchTransformers() {
        QFETCH(QString, fixture);
        QFETCH(QString, base);
        QFETCH(bool, quantised);
        const Reference reference(fixture.toStdString());
        const auto folder = modelPath(fixture.toStdString());
        EngineOptions options = base.isEmpty() ? EngineOptions() : withAdapter(folder);
        options.chunkTokens = 15;  // which leaves the last token to the decode path
        const auto engine = loadEngine(base.isEmpty() ? folder : modelPath(base.toStdString()), options);
        QCOMPARE(reference.tokens.size() * engine->model().spec.vocabulary, reference.logits.size());
        const double error = errorAgainst(reference, *engine);
        qInfo("error %.5f", error);
        QVERIFY(error < (quantised ? quantisedTolerance : tolerance()));
    }

    // The fixtures' script makes sure that each is far from its base.
    void theFixtureCatchesAnOptionThatIsLeftOut_data() {
        QTest::addColumn<QString>("mistake");
        QTest::newRow("use_rslora") << R"({"use_rslora": false})";
        QTest::newRow("alpha_pattern") << R"({"alpha_pattern": null})";
    }

    void theFixtureCatchesAnOptionThatIsLeftOut() {
        QFETCH(QString, mistake);
        const ModelCopy adapter("adapters/llama");
        adapter.patch("adapter_config.json", mistake.toStdString());
        const auto engine = loadEngine(modelPath("llama"), withAdapter(adapter.path()));
        QVERIFY(errorAgainst(Reference("adapters/llama"), *engine) > 0.3);
    }

    void anotherAdapterReusesNothingAndHasAnotherFingerprint() {
        const ModelCopy weaker("adapters/llama");
        weaker.patch("adapter_config.json", R"({"lora_alpha": 1})");
        const std::vector<TokenId> prompt = Reference("llama").firstTokens(20);
        std::vector<std::string> fingerprints;
        std::vector<float> firstLogits;
        for (const auto& folder : {modelPath("adapters/llama"), weaker.path(), std::filesystem::path()}) {
            const auto engine = loadEngine(modelPath("llama"), withAdapter(folder));
            const Transcript cold(*engine, prompt, greedy(1));
            QCOMPARE(cold.answer.cachedTokens, 0);
            QVERIFY(engine->generate(prompt, greedy(1)).cachedTokens > 0);
            QCOMPARE(std::ranges::count(fingerprints, engine->summary().fingerprint), 0);
            fingerprints.push_back(engine->summary().fingerprint);
            QCOMPARE(std::ranges::count(firstLogits, cold.records.back().generated->chosen.logit), 0);
            firstLogits.push_back(cold.records.back().generated->chosen.logit);
        }
    }

    void anAdapterOnEveryOrdinaryProjectionEqualsTheMergedModel() {
        if (testDevice() != "cpu") {
            QSKIP("This is about the names and the layers, which are the same on every device.");
        }
        for (const char* fixture :
             {"qwen3_5_moe", "gemma4_moe", "gpt_oss", "lfm3", "granite4", "nemotron_h_moe", "inkling2_loop"}) {
            const ScratchFolder adapter;
            writeAdapter(adapter, fixture, [](const std::string& name) { return !isOfAnExpert(name); });
            Model merged =
                openModel(toUtf8(modelPath(fixture)), ModelParts::Weights, {.adapter = toUtf8(adapter.path())});
            merged.tensors = std::make_unique<MergedTensors>(std::move(merged.tensors));
            merged.weights = checkWeights(merged.spec, *merged.tensors);
            Engine mergedEngine(std::move(merged), {.device = "cpu", .threads = 1});

            const Reference reference(fixture);
            const std::vector<TokenId> tokens = reference.firstTokens(20);
            const std::vector<float> logits =
                logitsOf(*loadEngine(modelPath(fixture), withAdapter(adapter.path())), tokens);
            const double error = worstRowError(logits, logitsOf(mergedEngine, tokens));
            qInfo("%s: error %.5f", fixture, error);
            QVERIFY(error < tolerance());
            QVERIFY(worstRowError(logits, reference.logits) > 0.1);
        }
    }

    void anAdapterOnRoutedExpertsIsRefusedByName() {
        const ScratchFolder adapter;
        writeAdapter(adapter, "qwen3_moe", isOfAnExpert);
        VERIFY_CONTAINS(errorOf([&] { loadEngine(modelPath("qwen3_moe"), withAdapter(adapter.path())); }),
                        "experts.0.down_proj.lora_A.weight changes routed experts");
    }

    void theDoctorPassesAnAdapterOnAQuantisedBase() {
        if (testDevice() != "cpu") {
            QSKIP("The doctor reads tensors on the host.");
        }
        ExamineModel request{toUtf8(modelPath("adapters/nf4"))};
        request.options.device = "cpu";
        for (const DoctorCheck& check : examineModel(request).checks) {
            QVERIFY2(check.status != DoctorCheck::Status::Failed && check.status != DoctorCheck::Status::Skipped,
                     check.message.c_str());
        }

        request.model = toUtf8(modelPath("llama"));
        request.options.adapter = toUtf8(modelPath("adapters/nf4"));
        const DoctorCheck tensors = examineModel(request).checks.front();
        QCOMPARE(tensors.status, DoctorCheck::Status::Failed);
        VERIFY_CONTAINS(tensors.message, "k_proj.lora_A.weight has the shape [4, 64]");
    }
};

QTEST_GUILESS_MAIN(AdaptedLogitsTest)
#include "adapted_logits_test.moc"
