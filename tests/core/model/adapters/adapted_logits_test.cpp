// Adapters and bitsandbytes checkpoints through the engine, against Transformers and PEFT.
#include "diagnose/diagnostics.h"
#include "files.h"
#include "support/model_support.h"

#include <algorithm>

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
