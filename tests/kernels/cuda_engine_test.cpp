// What a decoded token asks of the driver, counted around the whole engine.
#include "cuda/kernel_table.h"
#include "kernels/cuda_test.h"
#include "kernels/hollow_tensors.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

using namespace kvscope;
using namespace kvscope::test;
using emulator::Statistics;
using emulator::statistics;

namespace {

// For the emulator's launch-only mode.
std::unique_ptr<Engine> hollowEngine(const QByteArray& config) {
    Model model{
        "hollow", parseModelSpec(Json::parse(config.toStdString()), "hollow"), {}, std::make_unique<HollowTensors>()};
    model.weights = checkWeights(model.spec, *model.tensors);
    const EngineOptions options{.device = "cuda", .contextTokens = model.spec.maxContextTokens};
    return std::make_unique<Engine>(std::move(model), options);
}

// Far apart in the vocabulary, so that the repeat penalty's mask changes all over.
std::vector<TokenId> scatteredTokens(const Engine& engine, int count) {
    std::vector<TokenId> tokens(count);
    for (std::size_t index = 0; index < tokens.size(); ++index) {
        tokens[index] = static_cast<TokenId>((index + 1) * 7919 % engine.model().spec.vocabulary);
    }
    return tokens;
}

// Holds the steps between neighbouring counts to what a decoded token may cost.
void verifyTokens(const std::vector<Statistics>& counts, const Engine& engine, int layerKernels) {
    constexpr std::size_t outsideLayers = 11;  // the embedding, the logits, and nine to sample
    QCOMPARE_GT(std::ssize(counts), 2 * pageTokens);
    for (std::size_t step = 1; step < counts.size(); ++step) {
        const Statistics& before = counts[step - 1];
        const Statistics& after = counts[step];
        QCOMPARE(after.graphLaunches - before.graphLaunches, 1U);
        QCOMPARE(after.synchronisations - before.synchronisations, 1U);
        QCOMPARE(after.allocations, before.allocations);
        QCOMPARE(after.graphsBuilt, before.graphsBuilt);
        QCOMPARE(after.ungraphedKernels, before.ungraphedKernels);
        QCOMPARE(after.gemms, before.gemms);
        QCOMPARE_LT(after.copiedBytes - before.copiedBytes, 8000U);
        QCOMPARE_LE(after.kernels[0] - before.kernels[0],
                    engine.model().spec.layers.size() * layerKernels + outsideLayers);
    }
}

// A first answer gives the cache its slabs, and the second is counted from its first token on.
void verifyAnswer(Engine& engine, int promptTokens, int layerKernels) {
    const std::vector<TokenId> prompt = scatteredTokens(engine, promptTokens);
    const AnswerOptions options{
        .sampling = {.temperature = 0.8F, .topK = 40, .topP = 0.9F, .repeatPenalty = 1.1F, .seed = 1},
        .maxTokens = 35,
        .ignoreEos = true,
        .adjustments = {.presencePenalty = 0.5F, .frequencyPenalty = 0.5F, .bias = {{7, -100}}}};
    QCOMPARE(engine.generate(prompt, options).finish, Finish::Length);
    engine.sequences().forgetPrefixes();
    std::vector<Statistics> counts;
    const auto count = [&counts](const SharedStepRecord& record) {
        if (record->generated) {
            counts.push_back(statistics());
        }
    };
    QCOMPARE(engine.generate(prompt, options, {.onStep = count}).finish, Finish::Length);
    verifyTokens(counts, engine, layerKernels);
    QCOMPARE(statistics().graphsBuilt, 1U);
}

// The launch-only mode always draws token 0, so this feeds tokens that the penalty has not seen.
void verifyNewTokens(Engine& engine, int layerKernels) {
    const std::vector<TokenId> tokens = scatteredTokens(engine, 40);
    const auto sequence = engine.decoder().makeSequence();
    sequence->setSampler({.repeatPenalty = 1.1F});
    QVERIFY(!engine.feedAll({sequence.get(), tokens}, {}));
    sequence->rewind(0);
    std::vector<Statistics> counts;
    for (const TokenId& token : tokens) {
        const Feed feed{sequence.get(), {&token, 1}};
        QVERIFY(!faultOf(engine.step({&feed, 1}, Sampling::Draw).front()));
        counts.push_back(statistics());
    }
    verifyTokens(counts, engine, layerKernels);
}

// Every matrix goes to one matrix-vector kernel, which the test of loads shows to read it once.
void verifyWeightsPassOnce(Engine& engine, int batch) {
    const TokenId token = 1;
    std::vector<std::unique_ptr<Sequence>> sequences;
    std::vector<Feed> feeds;
    while (std::ssize(feeds) < batch) {
        feeds.push_back({sequences.emplace_back(engine.decoder().makeSequence()).get(), {&token, 1}});
    }
    std::set<const void*> matrices;
    std::uint64_t bytes = 0;
    for (const auto& launch : emulator::trace([&] { engine.step(feeds, Sampling::Draw); }).launches) {
        if (launch.kernel.starts_with("matvec")) {
            for (const Linear& linear : argumentOf<gpu::FusedProductArguments>(launch).product.linears) {
                const Matrix& weight = linear.weight;
                QVERIFY(weight.rows == 0 || matrices.insert(weight.data).second);
                bytes += weightBytes(weight.type, std::int64_t{weight.rows} * weight.columns);
            }
        }
    }
    const Model& model = engine.model();
    QCOMPARE(matrices.size(), 7 * model.spec.layers.size() + 1);
    QCOMPARE_LE(bytes, model.weights.bytesPerToken);
    QCOMPARE_GT(bytes, model.weights.bytesPerToken / 1000 * 999);  // the rest are the norms
}

}  // namespace

class CudaEngineTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }
    void cleanup() { QCOMPARE(statistics().lastViolation, ""); }

    void aTokenOfARealShapeIsOneGraphLaunch_data() {
        QTest::addColumn<QByteArray>("config");
        QTest::addColumn<int>("layerKernels");
        QTest::newRow("gemma-3-1b") << QByteArray(R"({"model_type": "gemma3_text", "vocab_size": 262144,
            "hidden_size": 1152, "intermediate_size": 6912, "num_hidden_layers": 26, "num_attention_heads": 4,
            "num_key_value_heads": 1, "max_position_embeddings": 32768, "sliding_window": 512})")
                                    << 9;
        QTest::newRow("llama-3-8b") << QByteArray(R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096,
            "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
            "max_position_embeddings": 131072})")
                                    << 7;
    }
    void aTokenOfARealShapeIsOneGraphLaunch() {
        QFETCH(QByteArray, config);
        QFETCH(int, layerKernels);
        qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "80000");
        qputenv("KVSCOPE_EMU_MULTIPROCESSORS", "132");
        const auto engine = hollowEngine(config);
        for (const int depth : {5, 500, engine->summary().contextTokens - 40}) {
            verifyAnswer(*engine, depth, layerKernels);
        }
        verifyNewTokens(*engine, layerKernels);
        verifyWeightsPassOnce(*engine, 1);
        verifyWeightsPassOnce(*engine, 8);
    }

    void aTokenThatIsComputedIsOneGraphLaunch() {
        Engine engine(openModel(modelPath("gemma3").string(), ModelParts::Tokenizer), {.device = "cuda"});
        verifyAnswer(engine, 10, 9);
    }

    // A recurrent state changes its slot with every token, and the experts change too. Neither needs a new graph.
    void aTokenWithStateOrExpertsIsOneGraphLaunch_data() {
        QTest::addColumn<int>("layerKernels");
        QTest::newRow("qwen3_5_moe") << 17;
        QTest::newRow("gemma4_moe") << 19;
        QTest::newRow("gpt_oss") << 12;
        QTest::newRow("nemotron_h_moe") << 9;
        QTest::newRow("inkling2_loop") << 45;
    }
    void aTokenWithStateOrExpertsIsOneGraphLaunch() {
        QFETCH(int, layerKernels);
        const std::string fixture = QTest::currentDataTag();
        if (fixture != "qwen3_5_moe") {  // computing one of them is enough, and the others take seconds
            qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
        }
        Engine engine(openModel(modelPath(fixture).string(), ModelParts::Tokenizer), {.device = "cuda"});
        verifyAnswer(engine, 10, layerKernels);
    }
};

QTEST_APPLESS_MAIN(CudaEngineTest)
#include "cuda_engine_test.moc"
