// Synthetic models: their mixes of types, their values, and their GGUF files.
#include "cpu/rows.h"
#include "files.h"
#include "model/synthetic.h"
#include "support/model_support.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr int hidden = 576;  // of SmolLM2-135M, whose down projections alone have rows of whole K blocks
constexpr int feedForward = 1536;

Tensor downOf(const Model& model, int layer) {
    return model.tensors->get(fmt::format("layers.{}.mlp.down_proj.weight", layer), {hidden, feedForward});
}

Tensor valuesOf(const Model& model, int layer) {
    return model.tensors->get(fmt::format("layers.{}.self_attn.v_proj.weight", layer), {192, hidden});
}

}  // namespace

class SyntheticTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    // The expected values are those of a file that llama-quantize wrote for these shapes.
    void theMixQ4KMIsThatOfLlamaCpp() {
        const Model model = makeSyntheticModel("smollm2-135m", {WeightMix::Q4_K_M, true});
        const std::vector finer{0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 26, 27, 28, 29};
        for (int layer = 0; layer < 30; ++layer) {
            const bool isFiner = std::ranges::count(finer, layer) > 0;
            QCOMPARE(downOf(model, layer).type, isFiner ? WeightType::Q6_K : WeightType::Q4_K);
            QCOMPARE(valuesOf(model, layer).type, isFiner ? WeightType::Q8_0 : WeightType::Q5_0);
        }
        const std::uint64_t ropeBytes = 30 * 32 * sizeof(float);  // which are not in a file
        QCOMPARE(model.weights.totalBytes, 103'668'480 + ropeBytes);
    }

    void quantisedWeightsKeepAProductsSumsNearOne() {
        const Model model = makeSyntheticModel("smollm2-135m", {WeightMix::Q4_K_M, true});
        for (const auto& [tensor, columns] : {std::pair{downOf(model, 0), feedForward},
                                              {downOf(model, 3), feedForward},
                                              {valuesOf(model, 0), hidden},
                                              {valuesOf(model, 3), hidden}}) {
            constexpr int rows = 192;
            std::vector<float> weights(static_cast<std::size_t>(rows) * columns);
            widenRow(tensor.bytes.data(), tensor.type, 0, weights);
            const double squaresPerRow =
                std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0) / rows;
            const double scaledMean = std::accumulate(weights.begin(), weights.end(), 0.0) / rows / std::sqrt(columns);
            QVERIFY2(std::abs(squaresPerRow - 1) < 0.15 && std::abs(scaledMean) < 0.1, factsOf(tensor.type).name);
        }
    }

    void matricesShareTheirMemoryOnlyWhenAsked() {
        for (const bool shares : {false, true}) {
            const Model model = makeSyntheticModel("smollm2-135m", {WeightMix::Q4_K_M, shares});
            QCOMPARE(downOf(model, 0).bytes.data() == downOf(model, 1).bytes.data(), shares);
        }
    }

    void aSavedModelComputesWhatTheSyntheticOneDoes() {
        const ScratchFolder folder;
        std::vector<TokenId> tokens(40);  // more than the sliding window
        std::iota(tokens.begin(), tokens.end(), 100);
        for (const WeightMix mix : {WeightMix::BF16, WeightMix::Q8_0, WeightMix::Q4_K_M}) {
            Engine synthetic(makeSyntheticModel("tiny", {mix}), {.device = "cpu"});
            writeSyntheticGguf(synthetic.model(), folder.path() / "tiny.gguf");
            Engine saved(openModel(toUtf8(folder.path() / "tiny.gguf"), ModelParts::Weights), {.device = "cpu"});
            QVERIFY(logitsOf(saved, tokens) == logitsOf(synthetic, tokens));
        }
    }
};

QTEST_GUILESS_MAIN(SyntheticTest)
#include "synthetic_test.moc"
