// The forward pass against Transformers, and against itself in every way that a step can be cut.
#include "engine/decoder.h"
#include "files.h"
#include "support/model_support.h"

#include <hwy/targets.h>

#include <algorithm>
#include <functional>
#include <type_traits>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr std::array fixtures{
    "llama", "llama3", "llama-linear", "gemma3", "gemma3-multimodal", "gemma3-large-activations"};

// These differ from the others in their arithmetic, and not in how a prompt is cut.
constexpr std::array otherFamilies{"gemma", "gemma2", "mistral", "phi3", "phi3-longrope", "qwen2", "qwen3", "gpt2"};

// These have recurrent layers, experts, shared caches or scales of their own.
constexpr std::array laterFamilies{"qwen3_5",   "qwen3_5_moe", "qwen3_moe",      "qwen3_vl",     "qwen3_vl_moe",
                                   "gemma4",    "gemma4_moe",  "gpt_oss",        "lfm2",         "lfm2_moe",
                                   "lfm3",      "ministral3",  "granite",        "granite4",     "smollm3",
                                   "phi4_mini", "nemotron_h",  "nemotron_h_moe", "inkling2_loop"};

using SpecMistake = std::function<void(ModelSpec&)>;

// Makes a mistake in every mixer or feed-forward block of one kind.
template <typename Block>
SpecMistake inEvery(void (*mistake)(Block&)) {
    return [mistake](ModelSpec& spec) {
        const auto plant = [mistake](auto& block) {
            if constexpr (std::is_same_v<decltype(block), Block&>) {
                mistake(block);
            }
        };
        for (LayerSpec& layer : spec.layers) {
            std::visit(plant, layer.mixer);
            std::visit(plant, layer.feedForward);
        }
    };
}

// A decoder for several sequences, beneath the engine.
struct Batch {
    explicit Batch(const char* fixture, int contextTokens = 512)
        : model(openModel(toUtf8(modelPath(fixture)), ModelParts::Weights)),
          decoder(placeModel(model, {.device = testDevice(), .threads = 2, .chunkTokens = 128},
                             {.contextTokens = contextTokens, .sequences = 3}),
                  model) {}

    // Keeps every token's logits.
    std::vector<StepOutcome> step(std::initializer_list<Feed> feeds) {
        logits.clear();
        const auto append = [this](std::span<const float> rows) {
            logits.insert(logits.end(), rows.begin(), rows.end());
        };
        return decoder.step(feeds, Sampling::Skip, {.onLogits = append});
    }

    std::vector<float> logits;
    Model model;
    Decoder decoder;
};

std::span<const float> rowsOf(const std::vector<float>& logits, std::size_t first, std::size_t count) {
    return std::span(logits).subspan(first * fixtureVocabulary, count * fixtureVocabulary);
}

bool isExactDevice() {
    return testDevice() == "cpu";
}

}  // namespace

class LogitsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void cleanup() { hwy::SetSupportedTargetsForTest(0); }

    void matchTransformers_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<int>("chunk");
        for (const char* fixture : fixtures) {
            for (const int chunk : {1, 7, 37, 100}) {  // 37 is longer than every window
                QTest::addRow("%s, chunks of %d", fixture, chunk) << fixture << chunk;
            }
        }
        for (const char* fixture : otherFamilies) {
            // The last chunk of 49 has two tokens, which a GPU multiplies as it does in decoding.
            for (const int chunk : isExactDevice() ? std::vector{1, 49} : std::vector{49}) {
                QTest::addRow("%s, chunks of %d", fixture, chunk) << fixture << chunk;
            }
        }
    }

    void matchTransformers() {
        QFETCH(QString, fixture);
        QFETCH(int, chunk);
        const Reference reference(fixture.toStdString());
        const auto engine = loadEngine(modelPath(fixture.toStdString()), {.chunkTokens = chunk});
        const std::vector<float> logits = logitsOf(*engine, reference.tokens);
        QCOMPARE(logits.size(), reference.logits.size());
        const double error = worstRowError(logits, reference.logits);
        qInfo("error %.5f", error);
        QVERIFY(error < tolerance());
    }

    void laterFamiliesMatchTransformers_data() {
        QTest::addColumn<QString>("fixture");
        for (const char* fixture : laterFamilies) {
            QTest::newRow(fixture) << fixture;
        }
    }

    // The emulator is slow, so it takes fewer tokens: enough to pass every window, and the end of a page.
    void laterFamiliesMatchTransformers() {
        QFETCH(QString, fixture);
        const Reference reference(fixture.toStdString());
        const auto run = [&](int tokens, const EngineOptions& options) {
            return logitsOf(*loadEngine(modelPath(fixture.toStdString()), options), reference.firstTokens(tokens));
        };
        const std::vector<float> decoded = run(isExactDevice() ? 100 : 17, {.threads = 1, .chunkTokens = 1});
        const std::vector<float> prefilled = run(isExactDevice() ? 100 : 40, {.threads = 2, .chunkTokens = 19});
        const double decodedError = worstRowError(decoded, reference.logits);
        const double prefilledError = worstRowError(prefilled, reference.logits);
        qInfo("error %.5f, and %.5f in chunks of 19", decodedError, prefilledError);
        QVERIFY(decodedError < tolerance());
        QVERIFY(prefilledError < tolerance());
        if (isExactDevice()) {
            QCOMPARE(decoded.size(), reference.logits.size());
            QVERIFY(prefilled == decoded);
            QVERIFY(run(100, {.threads = 3, .chunkTokens = 100, .cache = CacheMode::Full}) == decoded);
        }
    }

    void eachFixtureCatchesAPlantedMistake_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<QString>("mistake");
        QTest::newRow("theta") << "llama" << R"({"rope_theta": 600})";
        QTest::newRow("no llama3 scaling") << "llama3" << R"({"rope_parameters": {"rope_type": "default"}})";
        QTest::newRow("no linear scaling") << "llama-linear" << R"({"rope_scaling": null})";
        QTest::newRow("window one short") << "gemma3" << R"({"sliding_window": 15})";
        QTest::newRow("window one long") << "gemma3" << R"({"sliding_window": 17})";
        QTest::newRow("attention scale") << "gemma3" << R"({"query_pre_attn_scalar": 32})";
        QTest::newRow("unscaled full layers") << "gemma3-multimodal" << R"({"text_config": {"rope_scaling": null}})";
        QTest::newRow("window of a later layer") << "gemma3-large-activations" << R"({"sliding_window": 9})";
        QTest::newRow("gemma's activation") << "gemma" << R"({"hidden_act": "silu"})";
        QTest::newRow("no cap on attention") << "gemma2" << R"({"attn_logit_softcapping": 0})";
        QTest::newRow("no cap on logits") << "gemma2" << R"({"final_logit_softcapping": 0})";
        QTest::newRow("mistral's window") << "mistral" << R"({"sliding_window": 12})";
        QTest::newRow("phi's window") << "phi3" << R"({"sliding_window": 16})";
        QTest::newRow("short factors") << "phi3-longrope" << R"({"original_max_position_embeddings": 100})";
        QTest::newRow("unscaled longrope") << "phi3-longrope" << R"({"rope_scaling": {"attention_factor": 1}})";
        QTest::newRow("a window not in use") << "qwen2" << R"({"use_sliding_window": true})";
        QTest::newRow("yarn's blend") << "qwen3" << R"({"rope_scaling": {"beta_fast": 8}})";
        QTest::newRow("gpt-2's scale") << "gpt2" << R"({"scale_attn_weights": false})";
        const auto add = [](const char* fixture, const char* mistake) {
            QTest::addRow("%s with %s", fixture, mistake) << fixture << mistake;
        };
        add("qwen3_5", R"({"text_config": {"rope_parameters": {"partial_rotary_factor": 1}}})");
        add("qwen3_5", R"({"text_config": {"rope_parameters": {"rope_type": "proportional"}}})");
        add("qwen3_5_moe", R"({"text_config": {"num_experts_per_tok": 3}})");
        add("qwen3_moe", R"({"norm_topk_prob": false})");
        add("qwen3_vl", R"({"text_config": {"rope_theta": null}})");
        add("gemma4", R"({"text_config": {"sliding_window": 13}})");
        add("gemma4", R"({"text_config": {"rope_parameters": {"full_attention": {"partial_rotary_factor": 1}}}})");
        add("gpt_oss", R"({"swiglu_limit": 1000})");
        add("gpt_oss", R"({"swiglu_alpha": 0.5})");
        add("gpt_oss", R"({"rope_scaling": {"truncate": true}})");
        add("lfm2_moe", R"({"norm_topk_prob": false})");
        add("lfm3", R"({"rope_parameters": {"full_attention": {"partial_rotary_factor": 1}}})");
        add("ministral3", R"({"text_config": {"rope_parameters": {"llama_4_scaling_beta": 0}}})");
        add("granite", R"({"embedding_multiplier": 1})");
        add("granite", R"({"attention_multiplier": 0.25})");
        add("granite", R"({"residual_multiplier": 1})");
        add("granite", R"({"logits_scaling": 0.5})");
        add("granite4", R"({"position_embedding_type": "nope"})");
        add("smollm3", R"({"no_rope_layers": [1, 1, 1, 1]})");
        add("phi4_mini", R"({"rope_scaling": {"attention_factor": 1}})");
        add("nemotron_h", R"({"time_step_limit": [0.001, 0.1]})");
        add("nemotron_h", R"({"mlp_hidden_act": "silu"})");
        add("nemotron_h_moe", R"({"routed_scaling_factor": 1})");
        add("inkling2_loop", R"({"text_config": {"loop_config": {"num_passes": 2}}})");
        add("inkling2_loop", R"({"text_config": {"log_scaling_alpha": 0}})");
        add("inkling2_loop", R"({"text_config": {"qk_l2_clip_threshold": 100}})");
        add("inkling2_loop", R"({"text_config": {"rel_l2_clip_threshold": 100}})");
        add("inkling2_loop", R"({"text_config": {"mlp_gate_softcap": 100}})");
    }

    void eachFixtureCatchesAPlantedMistake() {
        QFETCH(QString, fixture);
        QFETCH(QString, mistake);
        if (!isExactDevice() && std::ranges::count(fixtures, fixture) == 0) {
            QSKIP("This is about the fixture, and the CPU has shown it");
        }
        const ModelCopy copy(fixture.toStdString());
        copy.patch("config.json", mistake.toStdString());
        const Reference reference(fixture.toStdString());
        const double error = worstRowError(logitsOf(*loadEngine(copy.path()), reference.tokens), reference.logits);
        qInfo("error %.5f", error);
        QVERIFY(error > 0.1);
    }

    // No key of a config makes these mistakes, so they are made in the model's spec, or by zeroing some of its tensors.
    void eachFixtureCatchesAMistakeInItsLayers_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<SpecMistake>("mistake");
        QTest::addColumn<QString>("zeroed");  // a part of the tensors' names
        const auto add = [](const char* fixture, const char* name, const SpecMistake& mistake) {
            QTest::addRow("%s with %s", fixture, name) << fixture << mistake << "";
        };
        const auto zero = [](const char* fixture, std::initializer_list<const char*> names) {
            for (const char* name : names) {
                QTest::addRow("%s without %s", fixture, name) << fixture << SpecMistake() << name;
            }
        };
        add("qwen3_5", "GGUF's order of heads",
            inEvery<DeltaNetSpec>([](DeltaNetSpec& spec) { spec.keyHeadsAlternate = true; }));
        add("qwen3_5", "plain norms", [](ModelSpec& spec) { spec.normOffset = 0; });
        add("qwen3_5_moe", "sigmoid scores",
            inEvery<ExpertsSpec>([](ExpertsSpec& spec) { spec.routing.scoring = ExpertScoring::Sigmoid; }));
        add("qwen3_vl_moe", "raw scores",
            inEvery<ExpertsSpec>([](ExpertsSpec& spec) { spec.routing.renormalises = false; }));
        add("gemma4", "the first layer of a kind shared", inEvery<AttentionSpec>([](AttentionSpec& spec) {
                spec.sourceLayer -= spec.sourceLayer == noValue ? 0 : 2;
            }));
        add("gemma4", "no layer scales", [](ModelSpec& spec) { spec.layerScales = false; });
        add("gemma4_moe", "raw values", inEvery<AttentionSpec>([](AttentionSpec& spec) { spec.valueNorm = false; }));
        add("gpt_oss", "no sinks", inEvery<AttentionSpec>([](AttentionSpec& spec) { spec.sinks = false; }));
        add("lfm3", "no gate", inEvery<AttentionSpec>([](AttentionSpec& spec) { spec.outputGate = OutputGate::None; }));
        add("lfm3", "no post-norms", [](ModelSpec& spec) { spec.postNorms = false; });
        add("ministral3", "a smooth scale",
            inEvery<AttentionSpec>([](AttentionSpec& spec) { spec.queryScale.inSteps = false; }));
        add("nemotron_h", "RoPE", inEvery<AttentionSpec>([](AttentionSpec& spec) { spec.rope = {}; }));
        zero("qwen3_5", {"A_log", "dt_bias", "in_proj_b"});
        zero("qwen3_5_moe", {"shared_expert_gate"});
        zero("gemma4", {"embed_tokens_per_layer", "per_layer_model_projection"});
        zero("gemma4_moe", {"router.scale"});
        zero("gpt_oss", {"gate_up_proj_bias", "down_proj_bias", "router.bias"});
        zero("lfm2", {"layers.2.conv.conv"});
        zero("lfm2_moe", {"expert_bias"});
        zero("nemotron_h", {"mixer.D", "A_log", "conv1d.bias"});
        zero("nemotron_h_moe", {"e_score_correction_bias", "shared_experts"});
        zero("inkling2_loop",
             {"attn_sink_proj", "weight_proj", "attn_queries", "cross_pass_kv_queries", "forget_weight"});
    }

    void eachFixtureCatchesAMistakeInItsLayers() {
        QFETCH(QString, fixture);
        QFETCH(SpecMistake, mistake);
        QFETCH(QString, zeroed);
        if (!isExactDevice()) {
            QSKIP("This is about the fixture, and the CPU has shown it");
        }
        const ModelCopy copy(fixture.toStdString());
        for (const auto& [name, shape] : copy.tensorShapes()) {
            if (!mistake && name.find(zeroed.toStdString()) != std::string::npos) {
                copy.editTensor(name, [](std::span<char> bytes) { std::ranges::fill(bytes, 0); });
            }
        }
        Model model = openModel(toUtf8(copy.path()), ModelParts::Weights);
        if (mistake) {
            mistake(model.spec);
        }
        Engine engine(std::move(model), {.device = "cpu", .threads = 1});
        const Reference reference(fixture.toStdString());
        const double error = worstRowError(logitsOf(engine, reference.tokens), reference.logits);
        qInfo("error %.5f", error);
        QVERIFY(error > 0.1);
    }

    void positionsStayAbsoluteAroundTheWindowsEdge() {
        const Reference reference("gemma3");
        const auto engine = loadEngine(modelPath("gemma3"));
        for (const int length : {15, 16, 17, 48}) {
            const StepRecord record = Transcript(*engine, reference.firstTokens(length), greedy(1)).records.back();
            QCOMPARE(record.position, length - 1);
            QCOMPARE(record.layers[0].first, std::max(0, length - 16));
            QCOMPARE(record.layers[0].last, length - 1);
            QCOMPARE(record.layers[2].first, 0);
            QVERIFY(worstRowError(logitsOf(*engine, reference.firstTokens(length)), reference.logits) < tolerance());
        }
    }

    void cpuResultsAreBitIdenticalOnEverySimdTarget() {
        if (!isExactDevice()) {
            QSKIP("Only the CPU promises identical bits");
        }
        for (const std::int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSSE3, HWY_STATIC_TARGET}) {
            hwy::SetSupportedTargetsForTest(0);
            if ((hwy::SupportedTargets() & target) == 0) {
                continue;
            }
            hwy::SetSupportedTargetsForTest(target);
            for (const char* fixture :
                 {"llama3", "llama-linear", "gemma3", "gemma2", "gpt2", "qwen3_5_moe", "nemotron_h"}) {
                const Reference reference(fixture);
                const auto tokens = reference.firstTokens(53);
                const auto run = [&](const EngineOptions& options) {
                    return logitsOf(*loadEngine(modelPath(fixture), options), tokens);
                };
                const std::vector<float> expected = run({.threads = 1, .chunkTokens = 1});
                QVERIFY2(worstRowError(expected, reference.logits) < tolerance(), hwy::TargetName(target));
                QVERIFY(run({.threads = 3, .chunkTokens = 53}) == expected);
                QVERIFY(run({.threads = 2, .chunkTokens = 10, .cache = CacheMode::Full}) == expected);
                QVERIFY(run({.threads = 1, .chunkTokens = 23, .cache = CacheMode::Off}) == expected);
            }
        }
    }

    void aRaggedBatchGivesEachSequenceWhatItGetsAlone() {
        const Reference reference("gemma3");
        const std::span<const TokenId> tokens = reference.tokens;
        const std::vector<float> alone = logitsOf(*loadEngine(modelPath("gemma3")), tokens);
        Batch batch("gemma3");
        const auto decoding = batch.decoder.makeSequence();
        const auto longPrompt = batch.decoder.makeSequence();
        const auto shortPrompt = batch.decoder.makeSequence();
        batch.step({{decoding.get(), tokens.first(40)}});
        batch.step({{longPrompt.get(), tokens.first(70)},
                    {decoding.get(), tokens.subspan(40, 1)},
                    {shortPrompt.get(), tokens.first(3)}});
        std::vector<float> together = batch.logits;
        const double allowed = isExactDevice() ? 0 : tolerance();
        QVERIFY(worstRowError(rowsOf(together, 0, 70), alone) <= allowed);
        QVERIFY(worstRowError(rowsOf(together, 70, 1), rowsOf(alone, 40, 1)) <= allowed);
        QVERIFY(worstRowError(rowsOf(together, 71, 3), alone) <= allowed);

        batch.step({{longPrompt.get(), tokens.subspan(70, 1)}, {shortPrompt.get(), tokens.subspan(3, 1)}});
        together = batch.logits;
        QVERIFY(worstRowError(rowsOf(together, 0, 1), rowsOf(alone, 70, 1)) <= allowed);
        QVERIFY(worstRowError(rowsOf(together, 1, 1), rowsOf(alone, 3, 1)) <= allowed);
    }

    void aSharedPrefixOutlivesTheSequenceThatWroteIt() {
        const Reference reference("gemma3");
        const std::span<const TokenId> tokens = reference.tokens;
        Batch batch("gemma3");
        const auto writer = batch.decoder.makeSequence();
        const auto reader = batch.decoder.makeSequence();
        batch.step({{writer.get(), tokens.first(37)}});
        QCOMPARE(reader->sharePrefix(*writer), 32);
        writer->rewind(0);
        batch.step({{writer.get(), tokens.last(60)}, {reader.get(), tokens.subspan(32, 10)}});
        QVERIFY(worstRowError(rowsOf(batch.logits, 60, 10), rowsOf(reference.logits, 32, 10)) < tolerance());
    }

    void aFaultStopsItsOwnSequenceAndNoOther() {
        const Reference reference("gemma3");
        const std::span<const TokenId> tokens = reference.tokens;
        Batch batch("gemma3");
        const auto faulty = batch.decoder.makeSequence();
        const auto sound = batch.decoder.makeSequence();
        const std::vector<TokenId> pastTheTable{5, 6, 999, 400};
        const auto outcomes = batch.step({{faulty.get(), pastTheTable}, {sound.get(), tokens.first(20)}});
        const FaultSite& site = outcomes[0].fault.site;
        QCOMPARE(site.kind, FaultKind::TokenOutOfRange);
        QCOMPARE(std::tuple(site.position, site.index, site.limit), std::tuple(2, 999, fixtureVocabulary));
        QCOMPARE(outcomes[1].fault.site.kind, FaultKind::None);
        QVERIFY(worstRowError(rowsOf(batch.logits, 4, 20), reference.logits) < tolerance());

        QCOMPARE(faulty->tables().heldPages(0), 0);
        batch.step({{faulty.get(), tokens.first(9)}});
        QVERIFY(worstRowError(batch.logits, reference.logits) < tolerance());
    }

    void aWritePastTheContextIsACacheOverflow() {
        const std::vector<TokenId> tokens{5, 6, 7, 8, 9};
        Batch batch("gemma3", 5);
        const auto sequence = batch.decoder.makeSequence();
        batch.step({{sequence.get(), tokens}});
        const FaultSite site = batch.step({{sequence.get(), std::span(tokens).first(1)}})[0].fault.site;
        QCOMPARE(site.kind, FaultKind::CacheOverflow);
        QCOMPARE(site.operation, Operation::CacheWrite);
        QCOMPARE(std::tuple(site.layer, site.position, site.index, site.limit), std::tuple(0, 5, 5, 5));
        QCOMPARE(sequence->tokens().size(), 5U);
    }
};

QTEST_APPLESS_MAIN(LogitsTest)
#include "logits_test.moc"
