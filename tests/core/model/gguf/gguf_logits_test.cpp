// GGUF files that llama.cpp wrote, against Transformers. tests/fixtures/make_gguf_models.py makes them.
#include "files.h"
#include "support/model_support.h"

#include <set>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr std::array quantisedFixtures{"llama-q4_0", "llama-q3_k_m", "gemma3-q4_k_m"};

std::filesystem::path ggufPath(const std::string& name) {
    return modelPath("gguf") / (name + ".gguf");
}

double errorOf(Model model, const Reference& reference) {
    Engine engine(std::move(model), {.device = testDevice(), .threads = 1});
    const double error = worstRowError(logitsOf(engine, reference.tokens), reference.logits);
    qInfo("error %.5f", error);
    return error;
}

Model weightsOf(const std::string& name) {
    return openModel(toUtf8(ggufPath(name)), ModelParts::Weights);
}

}  // namespace

class GgufLogitsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void matchTransformers_data() {
        QTest::addColumn<QString>("file");
        QTest::addColumn<QString>("reference");
        QTest::addColumn<double>("limit");
        for (const char* name :
             {"llama", "llama-linear", "gemma", "gemma2", "phi3", "phi3-longrope", "qwen2", "qwen3", "gpt2"}) {
            QTest::newRow(name) << name << name << tolerance();
        }
        QTest::newRow("split, with rope_freqs") << "llama3-00002-of-00003" << "llama3" << tolerance();
        QTest::newRow("gemma3") << "gemma3-bf16" << "gguf/gemma3-bf16" << tolerance();
        for (const char* name : quantisedFixtures) {
            QTest::newRow(name) << name << QString("gguf/") + name << quantisedTolerance;
        }
    }

    void matchTransformers() {
        QFETCH(QString, file);
        QFETCH(QString, reference);
        QFETCH(double, limit);
        QVERIFY(errorOf(weightsOf(file.toStdString()), Reference(reference.toStdString())) < limit);
    }

    void fixturesHoldEveryTypeAsItIsStored() {
        std::set<WeightType> types;
        for (const char* name :
             {"gpt2", "llama3-00001-of-00003", "llama", quantisedFixtures[0], quantisedFixtures[1]}) {
            const Model model = weightsOf(name);
            types.insert(model.weights.types.begin(), model.weights.types.end());
        }
        QCOMPARE(std::ssize(types), static_cast<int>(WeightType::IQ4_XS) + 1);
    }

    void longRopeTakesItsShortFactorsWithinTheOriginalContext() {
        const std::vector<float> expected = readNpy(modelPath("phi3-longrope") / "reference_short_logits.npy");
        const auto tokens = Reference("phi3-longrope").firstTokens(40);
        QVERIFY(worstRowError(logitsOf(*loadEngine(ggufPath("phi3-longrope")), tokens), expected) < tolerance());
    }

    void fixturesCatchWhatIsPeculiarToGguf() {
        if (testDevice() != "cpu") {
            QSKIP("This tests the fixtures, for which one device is enough");
        }
        const auto errorWith = [](const char* file, const char* reference, void (*mistake)(ModelSpec&)) {
            Model model = weightsOf(file);
            mistake(model.spec);
            return errorOf(std::move(model), Reference(reference));
        };
        const auto halves = [](ModelSpec& spec) {
            for (LayerSpec& layer : spec.layers) {
                std::get<AttentionSpec>(layer.mixer).interleavedRope = false;
            }
        };
        const auto offset = [](ModelSpec& spec) { spec.normOffset = 1; };
        const auto noDivisors = [](ModelSpec& spec) {
            for (LayerSpec& layer : spec.layers) {
                std::get<AttentionSpec>(layer.mixer).rope.divisors.clear();
            }
        };
        QVERIFY(errorWith("llama-q4_0", "gguf/llama-q4_0", halves) > 0.2);
        QVERIFY(errorWith("llama-q3_k_m", "gguf/llama-q3_k_m", halves) > 0.2);
        QVERIFY(errorWith("gemma3-bf16", "gguf/gemma3-bf16", offset) > 0.2);
        QVERIFY(errorWith("gemma3-q4_k_m", "gguf/gemma3-q4_k_m", offset) > 0.2);
        QVERIFY(errorWith("llama3-00001-of-00003", "llama3", noDivisors) > 0.2);
    }

    void chatGoesAsWithTheFolder() {
        const Prompt prompt = std::vector<Message>{{"user", "the keys <|end|> and values"}};
        const Answer expected = Transcript(*loadEngine(modelPath("qwen3")), prompt, greedy(6)).answer;
        const Answer answer = Transcript(*loadEngine(ggufPath("qwen3")), prompt, greedy(6)).answer;
        QCOMPARE(answer.promptTokens, expected.promptTokens);
        QCOMPARE(answer.tokens, expected.tokens);
        QCOMPARE(answer.text, expected.text);
    }

    void stories260KTellsItsStory() {
        if (!publicDataFolder()) {
            QSKIP("KVSCOPE_TEST_DATA is not set");
        }
        const auto folder = *publicDataFolder() / "models/stories260K";
        const std::string expected = " " + readFile(folder / "expected_greedy_200.txt", 4096);
        const int tokens = testDevice() == "cpu" ? 200 : 30;  // the emulator is slow
        const auto engine = loadEngine(folder / "stories260K.gguf");
        const std::string story = Transcript(*engine, std::vector<TokenId>{1}, greedy(tokens)).answer.text;
        QVERIFY(story.size() > 60);
        QCOMPARE(story, tokens == 200 ? expected : expected.substr(0, story.size()));
    }
};

QTEST_GUILESS_MAIN(GgufLogitsTest)
#include "gguf_logits_test.moc"
