// What each family's config means: public configs against Transformers, other spellings, and what is refused.
#include "files.h"
#include "support/model_support.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

ModelSpec specOf(const std::string& modelType, const std::string& keys = {}) {
    const std::string text = fmt::format(R"({{"model_type": "{}"{}{}}})", modelType, keys.empty() ? "" : ", ", keys);
    return parseModelSpec(parseConfigJson(text, "config"), "config.json");
}

// For each layer, R if it is recurrent, its window and head size if it attends, the layer it reads, and E for experts.
std::string layersOf(const ModelSpec& spec) {
    std::vector<std::string> layers;
    for (const LayerSpec& layer : spec.layers) {
        const LayerMemory memory = layer.memory();
        std::string& text = layers.emplace_back(memory.stateFloats.empty() ? "" : "R");
        text += memory.attends() ? fmt::format("{}:{}x{}", memory.windowTokens, memory.kvHeads, memory.headDim) : "";
        text += memory.sourceLayer != noValue ? fmt::format("<{}", memory.sourceLayer) : "";
        text += layer.experts() != nullptr ? "E" : text.empty() ? "-" : "";
    }
    return fmt::to_string(fmt::join(layers, " "));
}

// Counts the elements of the tensors that a model asks for, and hands out none.
class CountedTensors final : public TensorSource {
public:
    bool contains(const std::string& /*name*/) const override { return false; }

    Tensor get(const std::string& /*name*/, const Shape& shape) override {
        elements += std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
        return {};
    }

    std::int64_t elements = 0;
};

void addSampled(const std::vector<float>& frequencies, Json& list) {
    for (std::size_t eighth = 0; eighth <= 8 && !frequencies.empty(); ++eighth) {
        list.push_back(frequencies[eighth * (frequencies.size() - 1) / 8]);
    }
}

// This and `mixedValuesOf` give the forms that make_config_expected.py writes.
Json alikeValuesOf(const ModelSpec& spec) {
    Json values{{"sizes",
                 {spec.vocabulary, spec.hidden, denseOf(spec).width, attentionOf(spec).heads, attentionOf(spec).kvHeads,
                  attentionOf(spec).headDim, spec.maxContextTokens}},
                {"flags",
                 {{"gelu", denseOf(spec).activation == Activation::GeluTanh},
                  {"tied", spec.tiedEmbeddings},
                  {"attention_bias", attentionOf(spec).inputBias},
                  {"output_bias", attentionOf(spec).outputBias},
                  {"query_norm", attentionOf(spec).queryKeyNorms},
                  {"post_norms", spec.postNorms}}},
                {"epsilon_and_caps", {spec.normEpsilon, attentionOf(spec).softCap, spec.logitSoftCap}}};
    for (const LayerSpec& layer : spec.layers) {
        values["windows"].push_back(layer.memory().windowTokens);
    }
    const bool hasLongRange = longestShortRopeSequence(spec) < spec.maxContextTokens;
    for (const auto& [layer, range] : {std::pair(0, RopeRange::Original), std::pair(5, RopeRange::Original),
                                       std::pair(0, hasLongRange ? RopeRange::Long : RopeRange::Original)}) {
        const RopeSpec& rope = attentionOf(spec, layer).rope;
        const std::vector<float> frequencies = inverseFrequencies(rope, attentionOf(spec).headDim, range);
        values["rotations"].push_back(attentionOf(spec).scale * rope.attentionFactor * rope.attentionFactor);
        addSampled(frequencies, values["rotations"]);
    }
    return values;
}

Json valuesOfLayer(const LayerSpec& layer) {
    const auto tapsOf = [](const auto& mixer) {
        if constexpr (requires { mixer.taps; }) {
            return mixer.taps;
        } else {
            return 0;
        }
    };
    Json values{std::visit(tapsOf, layer.mixer), layer.experts() != nullptr ? layer.experts()->routing.chosen : 0};
    if (const auto* attention = std::get_if<AttentionSpec>(&layer.mixer)) {
        const Json cache{attention->kvHeads, attention->headDim, attention->windowTokens,
                         attention->sourceLayer != noValue ? 1 : 0,
                         attention->scale * attention->rope.attentionFactor * attention->rope.attentionFactor};
        values.insert(values.end(), cache.begin(), cache.end());
        addSampled(inverseFrequencies(attention->rope, attention->headDim), values);
    }
    return values;
}

Json mixedValuesOf(const ModelSpec& spec) {
    CountedTensors tensors;
    checkWeights(spec, tensors);
    Json values{{"sizes", {spec.vocabulary, spec.hidden, spec.maxContextTokens, tensors.elements}},
                {"epsilon_and_caps", {spec.normEpsilon, spec.logitSoftCap}},
                {"kinds", Json::array()}};
    std::map<std::string, std::size_t> kinds;
    std::string layers;
    for (const LayerSpec& layer : spec.layers) {
        const Json kind = valuesOfLayer(layer);
        const auto [known, isNew] = kinds.try_emplace(kind.dump(), kinds.size());
        if (isNew) {
            values["kinds"].insert(values["kinds"].end(), kind.begin(), kind.end());
        }
        layers += std::to_string(known->second);
    }
    values["layers"] = layers;
    return values;
}

bool isClose(const Json& left, const Json& right) {
    return std::abs(left.get<double>() - right.get<double>()) <= 1e-5 * right.get<double>();
}

}  // namespace

class FamiliesTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyPublicConfigResolvesAsInTransformers() {
        const auto data = publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA does not name a folder of public files");
        }
        const Json everyExpected = readJsonFile(fixturePath("public_configs.json"));
        std::size_t compared = 0;
        for (const std::filesystem::path& path : pathsIn(*data / "configs")) {
            const std::string name = toUtf8(path.filename());
            if (!name.ends_with(".config.json")) {
                continue;
            }
            QVERIFY2(everyExpected.contains(name), name.c_str());
            const Json& expected = everyExpected[name];
            const ModelSpec spec = parseModelSpec(readConfigJson(path), name);
            const Json ours = expected.contains("kinds") ? mixedValuesOf(spec) : alikeValuesOf(spec);
            for (const auto& [key, value] : expected.items()) {
                if (key == "epsilon_and_caps" || key == "rotations" || key == "kinds") {
                    QVERIFY2(std::ranges::equal(ours[key], value, isClose), (name + ours[key].dump()).c_str());
                } else {
                    QCOMPARE(name + ours[key].dump(), name + value.dump());
                }
            }
            ++compared;
        }
        QCOMPARE(compared, everyExpected.size());
    }

    void layersFollowFromTheKeys_data() {
        QTest::addColumn<QString>("modelType");
        QTest::addColumn<QString>("keys");
        QTest::addColumn<QString>("layers");
        QTest::newRow("qwen's interval") << "qwen3_5_text" << R"("num_hidden_layers": 3, "full_attention_interval": 2)"
                                         << "R 0:4x256 R";
        QTest::newRow("qwen's dense layers")
            << "qwen3_moe" << R"("num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3])"
            << "0:4x64 0:4x64E 0:4x64 0:4x64";
        QTest::newRow("gemma's last layer is full")
            << "gemma4_text" << R"("num_hidden_layers": 2)" << "512:4x256 0:4x512";
        QTest::newRow("gemma's shapes by layer")
            << "gemma4_text"
            << R"("num_hidden_layers": 2, "per_layer_config": {"01": {"head_dim": 64, "num_key_value_heads": 2}})"
            << "512:4x256 0:2x64";
        QTest::newRow("gemma's global heads need K=V")
            << "gemma4_text" << R"("num_hidden_layers": 1, "num_global_key_value_heads": 2)" << "0:4x512";
        QTest::newRow("unified gemma")
            << "gemma4_unified"
            << R"("text_config": {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "attention_k_eq_v": true,
            "num_global_key_value_heads": 2,
            "layer_types": ["full_attention", "sliding_attention", "sliding_attention", "full_attention"]})"
            << "0:2x512 1024:4x256 1024:4x256<1 0:2x512<0";
        QTest::newRow("gpt-oss") << "gpt_oss" << R"("num_hidden_layers": 2)" << "128:8x64E 0:8x64E";
        QTest::newRow("lfm2's older key")
            << "lfm2_vl" << R"("text_config": {"num_hidden_layers": 3, "full_attn_idxs": [1]})" << "R 0:8x80 R";
        QTest::newRow("lfm3") << "lfm3_vl" << R"("text_config": {"num_hidden_layers": 5})" << "R R 0:4x128 R 256:4x128";
        QTest::newRow("mistral small") << "mistral3"
                                       << R"("text_config": {"num_hidden_layers": 1, "sliding_window": null})"
                                       << "0:8x128";
        QTest::newRow("smollm3 slides where it has no rope")
            << "smollm3"
            << R"("num_hidden_layers": 2, "no_rope_layer_interval": 2, "use_sliding_window": true, "sliding_window": 7)"
            << "0:4x128 7:4x128";
        QTest::newRow("nemotron's list")
            << "nemotron_h" << R"("layers_block_type": ["mamba", "mlp", "attention", "moe", "linear_attention"])"
            << "R - 0:8x128 E R";
        QTest::newRow("nemotron omni") << "nemotron_h_omni"
                                       << R"("llm_config": {"hybrid_override_pattern": "*M", "attention_head_dim": 64})"
                                       << "0:8x64 R";
        QTest::newRow("inkling's loop")
            << "inkling2_loop_text"
            << R"("num_hidden_layers": 3, "n_layers_per_attn_res_block": 1, "loop_layer_index_start": 1,
            "loop_layer_index_end": 2, "loop_config": {"num_passes": 2}, "local_layer_ids": [1], "sliding_window": 9)"
            << "R0:8x128E R9:8x128E R9:8x128E R0:8x128E";
    }

    void layersFollowFromTheKeys() {
        QFETCH(QString, modelType);
        QFETCH(QString, keys);
        QFETCH(QString, layers);
        QCOMPARE(layersOf(specOf(modelType.toStdString(), keys.toStdString())), layers.toStdString());
    }

    void inklingMiniHasFortyEightCaches() {
        const ModelSpec spec = specOf("inkling2_loop");
        QCOMPARE(spec.layers.size(), 48U);
        QCOMPARE(spec.vocabulary, 200058);
        QCOMPARE(spec.layers[47].memory().stateFloats.size(), 4U);
    }

    void anInfiniteLimitIsReadInBothSpellings() {
        for (const char* infinity : {"Infinity", R"({"__float__": "Infinity"})"}) {
            const ModelSpec spec = specOf("nemotron_h", fmt::format(R"("time_step_limit": [0.5, {}])", infinity));
            QCOMPARE(std::get<Mamba2Spec>(spec.layers[0].mixer).leastStep, 0.5F);
            QCOMPARE(std::get<Mamba2Spec>(spec.layers[0].mixer).mostStep, FLT_MAX);
        }
        QCOMPARE(parseConfigJson(R"(["Infinity"])", "config")[0].get<std::string>(), "Infinity");
    }

    void whatCannotRunIsRefusedByItsKey_data() {
        QTest::addColumn<QString>("modelType");
        QTest::addColumn<QString>("keys");
        QTest::addColumn<QString>("expected");
        const auto add = [](const char* modelType, const char* keys, const char* expected) {
            QTest::addRow("%s: %s", modelType, expected) << modelType << keys << expected;
        };
        add("mistral3", R"("text_config": {"model_type": "mistral4"})", R"(text_config: model_type is "mistral4")");
        add("qwen3_5_text", R"("num_hidden_layers": 3)", "at least one layer with attention");
        add("qwen3_5_text", R"("linear_key_head_dim": 257)", "linear_key_head_dim is 257");
        add("qwen3_5_text", R"("linear_num_key_heads": 5)", "a divisor of the 32");
        add("qwen3_5_text", R"("linear_conv_kernel_dim": 9)", "linear_conv_kernel_dim is 9");
        add("qwen3_5_text", R"("output_gate_type": "sigmoid")", "output_gate_type is");
        add("qwen3_5_text", R"("head_dim": 12)", "a whole number of pairs in a head of 12");
        add("qwen3_moe", R"("num_experts": 1025)", "num_experts is 1025");
        add("qwen3_moe", R"("num_experts_per_tok": 33)", "num_experts_per_tok is 33");
        add("qwen3_moe", R"("num_local_experts": 4)", "from 1 to 4");
        add("gemma4_text", R"("global_head_dim": 514)", "global_head_dim is 514");
        add("gemma4_text", R"("num_kv_shared_layers": 30)", "num_kv_shared_layers is 30");
        add("gemma4_text", R"("num_kv_shared_layers": 26)", "shape that layer 5 reads");
        add("gemma4_text", R"("num_kv_shared_layers": 2, "per_layer_config": {"28": {"head_dim": 8}})",
            "shape that layer 28 reads");
        add("gemma4_text", R"("per_layer_config": {"1": {"sliding_window": 8}})", "sliding_window is 8");
        add("gemma4_text", R"("per_layer_config": {"30": {}})", "keys from 0 to 29");
        add("gemma4_text", R"("use_bidirectional_attention": "all")", "use_bidirectional_attention is");
        add("gemma4_text", R"("vocab_size_per_layer_input": 9)", "vocab_size_per_layer_input is 9");
        add("gemma4_text", R"("enable_moe_block": true)", "num_experts is missing");
        add("granitemoehybrid", R"("num_local_experts": 0)", "attention in every layer");
        add("granitemoehybrid", R"("num_hidden_layers": 1, "layer_types": ["mamba"])", R"(layer_types is ["mamba"])");
        add("granitemoehybrid", R"("num_hidden_layers": 1, "layer_types": ["attention"])", "without experts");
        add("lfm2", R"("block_ffn_dim_multiplier": 1e20)", "block_ffn_dim_multiplier is");
        add("lfm2", R"("conv_L_cache": 1)", "conv_L_cache is 1");
        add("smollm3", R"("no_rope_layers": [1])", "36 entries");
        add("nemotron_h", R"("n_group": 2)", "n_group is 2");
        add("nemotron_h", R"("hybrid_override_pattern": "M*X")", "hybrid_override_pattern is");
        add("nemotron_h", R"("hybrid_override_pattern": "M-")", "at least one layer with attention");
        add("nemotron_h", R"("time_step_limit": [2, 1])", "time_step_limit is");
        add("nemotron_h", R"("mamba_hidden_act": "gelu")", "mamba_hidden_act is");
        add("inkling2_loop_text", R"("loop_config": {"core_start": 7})", "a multiple of a block's 6 layers");
        add("inkling2_loop_text", R"("loop_layer_index_end": 30)", "loop_layer_index_end is 30");
        add("inkling2_loop_text", R"("loop_num_passes": 85)", "loop_num_passes is 85");
        add("inkling2_loop_text", R"("num_hidden_layers": 32, "n_layers_per_attn_res_block": 1)", "res_block is 1");
        add("inkling2_loop_text", R"("unpadded_vocab_size": 300000)", "unpadded_vocab_size is");
        add("inkling2_loop_text", R"("n_shared_experts": 1)", "n_shared_experts is 1");
    }

    void whatCannotRunIsRefusedByItsKey() {
        QFETCH(QString, modelType);
        QFETCH(QString, keys);
        QFETCH(QString, expected);
        VERIFY_CONTAINS(errorOf([&] { specOf(modelType.toStdString(), keys.toStdString()); }), expected.toStdString());
    }
};

QTEST_APPLESS_MAIN(FamiliesTest)
#include "families_test.moc"
