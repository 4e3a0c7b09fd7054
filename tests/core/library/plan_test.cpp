// Planning a model's memory from its config or its headers, against real runs.
#include "core/library/library_fixture.h"
#include "gguf/gguf_header.h"
#include "library/find_outline.h"
#include "library/plan.h"
#include "support/model_support.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <numeric>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

constexpr MemoryRoom ampleRam{0, std::uint64_t{1} << 50};

MemoryPlan planOf(const fs::path& path, const EngineOptions& options = {}) {
    return planMemory(findOutline(toUtf8(path)), options, ampleRam);
}

// The layers' bytes by their kind, at the last token of an answer that fills the context.
std::array<std::uint64_t, cacheKindNames.size()> tracedBytes(Engine& engine, int promptTokens) {
    const std::vector<TokenId> prompt(promptTokens, 9);
    const Transcript run(engine, prompt, greedy(engine.options().contextTokens));
    std::array<std::uint64_t, cacheKindNames.size()> bytes{};
    for (const LayerRecord& layer : run.records.back().layers) {
        bytes[static_cast<std::size_t>(cacheKindOf(layer))] += layer.bytes;
    }
    return bytes;
}

}  // namespace

class PlanTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aPlanFromTheConfigAloneEqualsARealRun_data() {
        QTest::addColumn<QString>("fixture");
        for (const char* group : {"", "quantised/", "bitsandbytes/"}) {
            for (const fs::path& folder : pathsIn(modelPath(group))) {
                if (const std::string name = group + toUtf8(folder.filename()); isPresent(folder / "config.json")) {
                    QTest::newRow(name.c_str()) << name.c_str();
                }
            }
        }
    }

    void aPlanFromTheConfigAloneEqualsARealRun() {
        QFETCH(QString, fixture);
        const fs::path folder = modelPath(fixture.toStdString());
        Json config = readConfigJson(folder / "config.json");
        if (fixture == "llama-linear") {
            config["dtype"] = "float32";  // its config does not say so
        }
        // One matrix of this fixture is in blocks of 32, which no config shows, and is widened from NF4 to F32.
        const int unforeseenBytes = fixture == "bitsandbytes/nf4" ? 64 * 64 * 4 - 64 * 36 : 0;
        const ScratchFolder alone;
        alone.write("config.json", config.dump());
        const int tokens = std::min(200, planOf(alone.path()).maxContextTokens);
        for (const CacheMode cache : {CacheMode::Hybrid, CacheMode::Full}) {
            const EngineOptions options{.device = "cpu", .threads = 1, .contextTokens = tokens, .cache = cache};
            const MemoryPlan plan = planOf(alone.path(), options);
            const auto engine = loadEngine(folder, options);
            QVERIFY(plan.isFromConfig);
            QCOMPARE(plan.weightBytes + unforeseenBytes, engine->summary().weightBytes);
            const auto traced = tracedBytes(*engine, tokens - 1);
            for (std::size_t kind = 0; kind < traced.size(); ++kind) {
                QCOMPARE(plan.layerKinds[kind].cacheBytes, traced[kind]);
            }
            QCOMPARE(plan.cacheBytes, std::reduce(traced.begin(), traced.end()));
            QCOMPARE_GE(plan.peakCacheBytes, plan.cacheBytes);
        }
        const ModelOutline fromHeaders = findOutline(toUtf8(folder));
        const Model model = openModel(toUtf8(folder), ModelParts::Weights);
        QVERIFY(!fromHeaders.isFromConfig);
        QCOMPARE(fromHeaders.weights.totalBytes, model.weights.totalBytes);
        QCOMPARE(fromHeaders.weights.tiedBytes, model.weights.tiedBytes);
        QCOMPARE(fromHeaders.copiedBytes, model.tensors->copiedBytes());
    }

    void aLongAnswerHoldsThePlannedCacheAndAChatAddsACheckpoint() {
        const auto heldBytes = [](const EngineOptions& options) {
            const auto traced = tracedBytes(*loadEngine(modelPath("gemma3"), options), 100);
            return std::reduce(traced.begin(), traced.end());
        };
        for (const int tokens : {192, 193, 200}) {
            EngineOptions options{.device = "cpu", .threads = 1, .contextTokens = tokens};
            const MemoryPlan plan = planOf(modelPath("gemma3"), options);
            QCOMPARE(heldBytes(options), plan.cacheBytes);
            options.interactive = true;
            const std::uint64_t inChat = heldBytes(options);
            QCOMPARE_GT(inChat, plan.cacheBytes);
            QCOMPARE_LE(inChat, plan.cacheBytes + plan.checkpointBytes);
        }
    }

    void theWindowsOfARecurrentModelsCheckpointsArePlanned() {
        const ModelCopy model("lfm3");
        model.patch("config.json", R"({"max_position_embeddings": 4096, "sliding_window": 64})");
        // These leave room for all four checkpoints, for three, and for none.
        for (const std::optional<double> mebibytes : {std::optional<double>(), {0.04}, {0.0}}) {
            const EngineOptions options{
                .device = "cpu", .threads = 1, .contextTokens = 1600, .checkpointMebibytes = mebibytes};
            const MemoryPlan plan = planOf(model.path(), options);
            const auto traced = tracedBytes(*loadEngine(model.path(), options), 1599);
            QCOMPARE(plan.cacheBytes, std::reduce(traced.begin(), traced.end()));
            QCOMPARE_GE(plan.peakCacheBytes, plan.cacheBytes);
        }
    }

    void aGgufFileIsPlannedFromItsHeaderAlone() {
        const ScratchFolder headers;
        std::vector<fs::path> files = pathsIn(modelPath("gguf"));
        std::erase_if(files, [](const fs::path& path) { return path.extension() != ".gguf"; });
        for (const fs::path& file : files) {
            const std::string bytes = readFile(file, 1 << 20);
            const GgufHeader header(std::as_bytes(std::span(bytes)), "");
            headers.write(toUtf8(file.filename()), bytes.substr(0, header.dataOffset()));
        }
        QVERIFY(!files.empty());
        for (const fs::path& file : files) {
            const auto planned = static_cast<double>(planOf(headers.path() / file.filename()).weightBytes);
            const auto loaded = static_cast<double>(openModel(toUtf8(file), ModelParts::Weights).weights.totalBytes);
            // How many of RoPE's frequencies are used can depend on a tensor's values.
            QVERIFY2(std::abs(planned / loaded - 1) < 0.001,
                     fmt::format("{}: {} for {}", toUtf8(file.filename()), planned, loaded).c_str());
        }
    }

    void everyPublicConfigIsPlanned() {
        const auto data = publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA is not set.");
        }
        for (const fs::path& file : pathsIn(*data / "configs")) {
            if (toUtf8(file).ends_with(".config.json")) {
                QCOMPARE(errorOf([&] { planOf(file); }), "(no error)");
            }
        }
        // Llama 3.1 8B has 8,030,261,248 parameters, and 128 KiB of keys and values for each token.
        const MemoryPlan llama = planOf(*data / "configs/Llama-3.1-8B.config.json", {.contextTokens = 131072});
        QCOMPARE_LT(std::abs(static_cast<double>(llama.weightBytes) / (2 * 8'030'261'248.0) - 1), 1e-4);
        QCOMPARE(llama.cacheBytes, std::uint64_t{16} << 30);
    }

    void aConfigsListsSayWhichModulesAreQuantised() {
        const auto bytesWith = [](const char* quantisation) {
            Json config = Json::parse(R"({"model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": 12,
                "hidden_size": 256, "num_attention_heads": 2, "intermediate_size": 256, "vocab_size": 256})");
            config["quantization_config"] = Json::parse(quantisation);
            return outlineFromConfig(config, "config").weights.totalBytes;
        };
        // Every matrix has the same shape, and saves this much as FP8 with row scales.
        constexpr int savedBytes = 256 * 256 - 256 * 4;
        const std::vector<std::pair<const char*, int>> quantisedMatrices{
            {R"({"quant_algo": "FP8"})", 84},
            {R"({"quant_algo": "FP8", "ignore": []})", 85},
            {R"({"quant_algo": "FP8", "ignore": ["lm_head", "model.layers.1"]})", 77},
            {R"({"quant_algo": "FP8", "exclude_modules": ["lm_head", "model.layers.1*.mlp*"]})", 75},
            {R"({"quant_method": "fp8", "modules_to_not_convert": ["self_attn", "gate", "mtp.layers.0"]})", 36},
            {R"({"quant_method": "compressed-tensors", "format": "float-quantized", "ignore": ["re:model.*[qk]_proj$"],
                 "config_groups": {"a": {"targets": ["Linear"], "weights": {"type": "float"}}}})",
             61}};
        for (const auto& [quantisation, count] : quantisedMatrices) {
            QCOMPARE(bytesWith("null") - bytesWith(quantisation), std::uint64_t{savedBytes} * count);
        }
    }

    void theContextThatFitsIsTheLargest() {
        const ModelOutline outline = findOutline(toUtf8(modelPath("gemma3")));
        const auto planAt = [&](int tokens, const MemoryRoom& room) {
            return planMemory(outline, {.threads = 1, .contextTokens = tokens, .chunkTokens = 32}, room);
        };
        const std::uint64_t needed = planAt(208, ampleRam).totalBytes();
        QCOMPARE(planAt(208, {0, needed}).fit, Fit::Ram);
        QCOMPARE(planAt(208, {0, needed - 1}).fit, Fit::No);
        QCOMPARE(planAt(512, {0, needed}).fittingContextTokens, 208);
        QCOMPARE(planAt(512, {0, needed}).gpuContextTokens, 0);
        QCOMPARE(planAt(512, {0, outline.weights.totalBytes}).fittingContextTokens, 0);
        const MemoryPlan split = planAt(512, {needed, ampleRam.ramBytes});
        QCOMPARE(split.fit, Fit::PartlyGpu);
        QCOMPARE(split.gpuContextTokens, 208);
        QCOMPARE(split.fittingContextTokens, 512);
        const EngineOptions named{.device = "cuda", .threads = 1, .chunkTokens = 32};
        QCOMPARE(planMemory(outline, named, split.room).fittingContextTokens, 208);
        QCOMPARE_LT(planAt(512, ampleRam).peakCacheBytes, planOf(modelPath("gemma3")).peakCacheBytes);
    }

    void aPlanFollowsTheConfigIfTheWeightsAreUnreadable() {
        const ModelCopy copy("gemma3");
        copy.write("model.safetensors", "version https://git-lfs.github.com/spec/v1");
        const MemoryPlan plan = planOf(copy.path() / "config.json");
        QCOMPARE(plan.weightBytes, planOf(modelPath("gemma3")).weightBytes);
        VERIFY_CONTAINS(plan.notes.back(), "model.safetensors");
    }

    void whatCannotBePlannedIsRefusedByName() {
        const ScratchFolder root;
        writeAll(root, "adapter", adapterFiles());
        const fs::path gemma = modelPath("gemma3");
        const std::vector<std::tuple<fs::path, EngineOptions, const char*>> refusals{
            {gemma, {.contextTokens = 513}, "at most 512 positions"},
            {gemma, {.adapter = "x"}, "--lora"},
            {gemma, {.split = "cpu=3"}, "--split"},
            {gemma, {.cacheTokens = 64}, "--cache-tokens"},
            {root.path() / "adapter", {}, "-m acme/base"},
            {root.path() / "adapter/adapter_config.json", {}, "-m acme/base"},
            {root.path(), {}, "has no config.json"},
            {root.path() / "gone.json", {}, "does not exist"},
            {root.write("a/config.json", R"({"model_type": "bert"})"), {}, "bert"},
            {root.write("b/config.json", "[]"), {}, "config.json"},
            {root.write("c/config.json", R"({"model_type": "llama", "quantization_config": {"quant_method": "awq"}})"),
             {},
             "awq"},
            {root.write("d/config.json", R"({"model_type": "qwen3_moe", "hidden_size": 1048576, "head_dim": 64})"),
             {},
             "far larger"}};
        for (const auto& refusal : refusals) {
            VERIFY_CONTAINS(errorOf([&] { planOf(std::get<0>(refusal), std::get<1>(refusal)); }), std::get<2>(refusal));
        }
    }
};

QTEST_GUILESS_MAIN(PlanTest)
#include "plan_test.moc"
