// GGUF files that llama.cpp wrote, against Transformers. tests/fixtures/make_gguf_models.py makes them.
#include "files.h"
#include "model/tensor_placer.h"
#include "support/model_support.h"

#include <cmath>
#include <cstring>
#include <set>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr std::array quantisedFixtures{"llama-q4_0", "llama-q3_k_m", "llama-iq2_m", "gemma3-q4_k_m"};

// What comes before a hyphen is the fixture whose weights the file holds.
constexpr std::array familyFiles{"qwen3_5",        "qwen3_5-ollama",
                                 "qwen3_5_moe",    "qwen3_5_moe-fused",
                                 "qwen3_moe",      "qwen3_vl",
                                 "qwen3_vl_moe",   "gemma4",
                                 "gemma4_moe",     "gemma4_moe-ollama",
                                 "gpt_oss",        "gpt_oss-fused",
                                 "gpt_oss-ollama", "lfm2",
                                 "lfm2_moe",       "lfm3",
                                 "ministral3",     "ministral3-ollama",
                                 "granite",        "granite4",
                                 "smollm3",        "phi4_mini",
                                 "nemotron_h",     "nemotron_h_moe",
                                 "inkling2_loop"};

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

Reference referenceOf(const std::string& file) {
    return Reference(file.substr(0, file.find('-')));
}

// A source that gets one thing about the file wrong.
class MisreadTensors final : public TensorSource {
public:
    using Edit = std::function<void(std::span<float> values, const Shape& shape)>;

    explicit MisreadTensors(std::unique_ptr<TensorSource> source) : source_(std::move(source)) {}

    bool contains(const std::string& name) const override { return source_->contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        std::string asked = name;
        for (const auto& [from, to] : {swapped, std::pair(swapped.second, swapped.first)}) {
            if (!from.empty() && name.find(from) != std::string::npos) {
                asked.replace(name.find(from), from.size(), to);
            }
        }
        const Tensor tensor = source_->get(asked, shape);
        if (!edit || !name.ends_with(edited)) {
            return tensor;
        }
        std::vector<float>& values = copies_.emplace_back(tensor.bytes.size() / sizeof(float));
        std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
        edit(values, shape);
        return {WeightType::F32, std::as_bytes(std::span(values))};
    }

    std::pair<std::string, std::string> swapped;  // parts of names
    std::string edited;                           // the end of the names of some F32 tensors
    Edit edit;

private:
    std::unique_ptr<TensorSource> source_;
    std::vector<std::vector<float>> copies_;
};

using GgufMistake = std::function<void(ModelSpec&, MisreadTensors&)>;

template <typename Mixer>
GgufMistake inMixers(void (*change)(Mixer&)) {
    return [change](ModelSpec& spec, MisreadTensors& /*tensors*/) {
        for (LayerSpec& layer : spec.layers) {
            if (auto* mixer = std::get_if<Mixer>(&layer.mixer)) {
                change(*mixer);
            }
        }
    };
}

GgufMistake swapping(const char* one, const char* other) {
    return [=](ModelSpec& /*spec*/, MisreadTensors& tensors) { tensors.swapped = {one, other}; };
}

GgufMistake editing(const char* ending, const MisreadTensors::Edit& edit) {
    return [=](ModelSpec& /*spec*/, MisreadTensors& tensors) {
        tensors.edited = ending;
        tensors.edit = edit;
    };
}

void leaveExponentiated(std::span<float> values, const Shape& /*shape*/) {
    std::ranges::transform(values, values.begin(), [](float value) { return -std::exp(value); });
}

void leaveTransposed(std::span<float> values, const Shape& shape) {
    std::ranges::copy(transposed(values, static_cast<int>(shape.front())), values.begin());
}

void reverseRows(std::span<float> values, const Shape& shape) {
    std::ranges::reverse(values);
    const std::size_t rowSize = values.size() / shape.front();
    for (std::size_t start = 0; start < values.size(); start += rowSize) {
        std::ranges::reverse(values.subspan(start, rowSize));
    }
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

    void familiesMatchTransformers_data() {
        QTest::addColumn<QString>("file");
        QTest::addColumn<int>("chunk");
        for (const char* file : familyFiles) {
            if (testDevice() != "cpu" && std::string_view(file).ends_with("-ollama")) {
                continue;  // a device gets the same bytes as from llama.cpp's file
            }
            for (const int chunk : {1, 19}) {
                QTest::addRow("%s, chunks of %d", file, chunk) << file << chunk;
            }
        }
    }

    void familiesMatchTransformers() {
        QFETCH(QString, file);
        QFETCH(int, chunk);
        const Reference reference = referenceOf(file.toStdString());
        // The emulator is slow. Fourteen tokens pass every window, and forty pass Ministral's first step in scale.
        const auto tokens = testDevice() == "cpu" ? reference.tokens : reference.firstTokens(chunk == 1 ? 14 : 40);
        const auto engine = loadEngine(ggufPath(file.toStdString()), {.threads = 1, .chunkTokens = chunk});
        const double error = worstRowError(logitsOf(*engine, tokens), reference.logits);
        qInfo("error %.5f", error);
        QVERIFY(error < tolerance());
    }

    void familiesCatchWhatIsPeculiarToGguf_data() {
        QTest::addColumn<QString>("file");
        QTest::addColumn<GgufMistake>("mistake");
        const auto add = [](const char* what, std::initializer_list<const char*> files, const GgufMistake& mistake) {
            for (const char* file : files) {
                QTest::addRow("%s: %s", file, what) << file << mistake;
            }
        };
        add("value heads in Transformers' order", {"qwen3_5", "qwen3_5_moe"},
            inMixers<DeltaNetSpec>([](DeltaNetSpec& spec) { spec.keyHeadsAlternate = false; }));
        add("1 added twice", {"qwen3_5"}, [](ModelSpec& spec, MisreadTensors& /*tensors*/) { spec.normOffset = 1; });
        add("ssm_a taken for A_log", {"qwen3_5", "nemotron_h"}, editing("A_log", leaveExponentiated));
        add("beta and alpha swapped", {"qwen3_5"}, swapping("in_proj_a", "in_proj_b"));
        add("fused experts' halves swapped", {"gemma4_moe", "qwen3_5_moe-fused", "inkling2_loop"},
            swapping("experts.0.gate_proj", "experts.0.up_proj"));
        add("fused keys and values swapped", {"gpt_oss-fused"}, swapping("k_proj", "v_proj"));
        add("stacked experts swapped", {"qwen3_moe"}, swapping("experts.1.", "experts.2."));
        add("rows not interleaved", {"granite", "granite4", "smollm3", "ministral3"},
            inMixers<AttentionSpec>([](AttentionSpec& spec) { spec.interleavedRope = false; }));
        add("rope_freqs ignored", {"gemma4", "lfm3"}, inMixers<AttentionSpec>([](AttentionSpec& spec) {
                spec.rope.divisors.clear();
                spec.rope.stillPairs = 0;
            }));
        add("YaRN's bounds rounded", {"gpt_oss-ollama"},
            inMixers<AttentionSpec>([](AttentionSpec& spec) { spec.rope.roundsBlend = true; }));
        add("YaRN's usual attention factor", {"ministral3"}, inMixers<AttentionSpec>([](AttentionSpec& spec) {
                spec.rope.attentionFactor = 1 + 0.1 * std::log(spec.rope.factor);
            }));
        add("taps not reversed", {"inkling2_loop"}, editing("static_weight", reverseRows));
        add("distance keys not transposed", {"inkling2_loop"}, editing("bias.proj", leaveTransposed));
        add("the loop's queries out of order", {"inkling2_loop"}, editing("message_input.query", reverseRows));
    }

    void familiesCatchWhatIsPeculiarToGguf() {
        if (testDevice() != "cpu") {
            QSKIP("This tests the fixtures, for which one device is enough");
        }
        QFETCH(QString, file);
        QFETCH(GgufMistake, mistake);
        Model model = weightsOf(file.toStdString());
        auto tensors = std::make_unique<MisreadTensors>(std::move(model.tensors));
        mistake(model.spec, *tensors);
        model.tensors = std::move(tensors);
        QVERIFY(errorOf(std::move(model), referenceOf(file.toStdString())) > 5 * tolerance());
    }

    void fixturesHoldEveryTypeAsItIsStored() {
        std::set<WeightType> types;
        for (const char* name : {"gpt2", "llama3-00001-of-00003", "llama", quantisedFixtures[0], quantisedFixtures[1],
                                 quantisedFixtures[2], "gpt_oss-mxfp4", "qwen3_moe-nvfp4"}) {
            const Model model = weightsOf(name);
            types.insert(model.weights.types.begin(), model.weights.types.end());
        }
        QCOMPARE(std::ssize(types), ggufTypeCount);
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
