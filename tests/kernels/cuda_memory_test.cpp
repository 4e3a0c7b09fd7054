// A GPU's memory: copies, running out of it, and the budget that says whether a model fits.
#include "cpu/cpu_device.h"
#include "kernels/cuda_test.h"
#include "kernels/hollow_tensors.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;
using emulator::statistics;

namespace {

constexpr std::uint64_t mebibyte = 1 << 20;

Engine hollowEngineOn(std::uint64_t gpuMebibytes, const QByteArray& config, int contextTokens) {
    qputenv("KVSCOPE_EMU_LAUNCH_ONLY", "1");
    qputenv("KVSCOPE_CUBLAS", "off");
    qputenv("KVSCOPE_EMU_MEMORY_MB", std::to_string(gpuMebibytes).c_str());
    Model model{
        "hollow", parseModelSpec(Json::parse(config.toStdString()), "hollow"), {}, std::make_unique<HollowTensors>()};
    model.weights = checkWeights(model.spec, *model.tensors);
    return {std::move(model), {.device = "cuda", .contextTokens = contextTokens}};
}

}  // namespace

class CudaMemoryTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void init() { resetEmulator(); }

    void cleanup() {
        QCOMPARE(statistics().lastViolation, "");
        QCOMPARE(statistics().callsAfterLoss, 0U);
    }

    void runningOutOfMemoryLeavesTheDeviceWorking() {
        qputenv("KVSCOPE_EMU_MEMORY_MB", "16");
        const auto device = makeCudaDevice(0);
        const std::uint64_t before = device->freeBytes();
        const DeviceFailure failure = failureOf([&] { device->allocate(20 << 20); });
        QCOMPARE(failure.kind, FaultKind::OutOfMemory);
        QCOMPARE(failure.what(), "cuda:0 is out of memory: 20.0 MiB more was needed, and 12.0 MiB is free.");
        QVERIFY(device->allocate(before) != nullptr);
        QCOMPARE(device->freeBytes(), before);
        QVERIFY(device->measureReadBandwidth() > 0);
    }

    void aLargeAllocationTakesWholePages() {
        const auto device = makeCudaDevice(0);
        for (const auto& [bytes, taken] : {std::pair<std::uint64_t, std::uint64_t>{1, 512},
                                           {mebibyte, mebibyte},
                                           {mebibyte + 1, 2 * mebibyte},
                                           {4 * mebibyte, 4 * mebibyte},
                                           {4 * mebibyte + 1, 6 * mebibyte}}) {
            const std::uint64_t before = device->freeBytes();
            const Buffer memory = device->allocate(bytes);
            QCOMPARE(before - device->freeBytes(), taken);
            QCOMPARE(device->takenBytes(bytes), taken);
        }
    }

    void aModelThatJustFitsLoadsAndFillsItsContext_data() {
        QTest::addColumn<QByteArray>("config");
        // Its matrices are 0.6, 2.25 and 15.2 MiB, and its layers form a sliding group and a full one.
        QTest::newRow("gemma-3-1b") << QByteArray(R"({"model_type": "gemma3_text", "vocab_size": 262144,
            "hidden_size": 1152, "intermediate_size": 6912, "num_hidden_layers": 26, "num_attention_heads": 4,
            "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512, "max_position_embeddings": 32768})");
        // A page of its cache is just over 2 MiB, as one of Llama 3 8B's is.
        QTest::newRow("wide-cache") << QByteArray(R"({"model_type": "llama", "vocab_size": 1000, "hidden_size": 1024,
            "intermediate_size": 600, "num_hidden_layers": 32, "num_attention_heads": 8, "num_key_value_heads": 8,
            "max_position_embeddings": 32768})");
    }
    void aModelThatJustFitsLoadsAndFillsItsContext() {
        QFETCH(QByteArray, config);
        constexpr int contextTokens = 5000;
        const MemoryBudget ample = hollowEngineOn(8192, config, contextTokens).decoder().budgets()[0];
        const std::uint64_t needed = (ample.weightBytes + ample.activationBytes + ample.cacheBytes - 1) / mebibyte + 1;
        QVERIFY(!hollowEngineOn(needed - 1, config, contextTokens).decoder().budgets()[0].fitsWhole());

        Engine engine = hollowEngineOn(needed, config, contextTokens);
        QVERIFY(engine.decoder().budgets()[0].fitsWhole());
        AnswerOptions options = greedy(8);
        options.adjustments.presencePenalty = 1;
        const Answer answer = engine.generate(std::vector<TokenId>(contextTokens - 8, 9), options);
        QVERIFY2(!answer.fault, answer.fault ? answer.fault->message.c_str() : "");
        QCOMPARE(answer.tokens.size(), 8U);
        QCOMPARE_LT(engine.decoder().parts()[0].device->freeBytes(), 2 * mebibyte);

        // Rounding costs the slabs at most a 32nd, and a page more for the last slab of each of two groups.
        const std::uint64_t pageBytes =
            cacheBytesFor(engine.model().spec, {.contextTokens = contextTokens}, 512, contextTokens);
        QCOMPARE_LE(ample.cacheBytes, pageBytes * 32 / 31 + 4 * mebibyte);
    }

    void expertsThatDoNotFitStayInRamAndTheRestGoesToTheGpu() {
        const Json config = Json::parse(R"({"model_type": "qwen3_moe", "vocab_size": 1000, "hidden_size": 512,
            "moe_intermediate_size": 256, "num_experts": 64, "num_experts_per_tok": 4, "num_hidden_layers": 8,
            "num_attention_heads": 4, "num_key_value_heads": 1, "max_position_embeddings": 8192})");
        Model model{"hollow", parseModelSpec(config, "hollow"), {}, std::make_unique<HollowTensors>()};
        model.weights = checkWeights(model.spec, *model.tensors);
        const auto placeOn = [&](int mebibytes) {
            qputenv("KVSCOPE_EMU_MEMORY_MB", std::to_string(mebibytes).c_str());
            return placeModel(model, {}, {.contextTokens = 8192});
        };
        QVERIFY(placeOn(1024).parts.at(0).expertHost == nullptr);

        const Placement tight = placeOn(400);  // each layer's experts take 48 MiB
        const LayerRange layers = tight.parts.at(0).layers;
        QVERIFY(tight.parts.size() == 1 && tight.parts[0].expertHost != nullptr && layers.first == 0);
        QCOMPARE(tight.shape.contextTokens, 8192);
        VERIFY_CONTAINS(tight.note, "stay in RAM");
        const std::uint64_t freeBytes = tight.parts[0].device->freeBytes();
        const auto fitsWith = [&](int layersInRam) {
            return MemoryBudget(*tight.parts[0].device, model, {0, 8, layersInRam}, tight.shape, tight.chunkTokens,
                                freeBytes - desktopReserveOf(freeBytes))
                .fitsWhole();
        };
        QVERIFY(layers.hostExpertsEnd < 8 && fitsWith(layers.hostExpertsEnd) && !fitsWith(layers.hostExpertsEnd - 1));
    }

    void aPackedGpuKeepsRoomForCheckpointsAndMakesNoMoreThanFit() {
        const Json config = Json::parse(R"({"model_type": "qwen3_5_moe_text", "vocab_size": 1000, "hidden_size": 512,
            "moe_intermediate_size": 256, "shared_expert_intermediate_size": 256, "num_experts": 32,
            "num_experts_per_tok": 4, "num_hidden_layers": 8, "num_attention_heads": 4, "num_key_value_heads": 1,
            "head_dim": 128, "linear_num_key_heads": 8, "linear_num_value_heads": 16, "linear_key_head_dim": 128,
            "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "full_attention_interval": 4,
            "max_position_embeddings": 8192})");
        Model model{"hollow", parseModelSpec(config, "hollow"), {}, std::make_unique<HollowTensors>()};
        model.weights = checkWeights(model.spec, *model.tensors);
        qputenv("KVSCOPE_CUBLAS", "off");
        qputenv("KVSCOPE_EMU_MEMORY_MB", "300");  // each layer's experts take 24 MiB, and a state takes 8
        Placement placement = placeModel(model, {}, {.contextTokens = 4096});
        QVERIFY(placement.parts.size() == 1 && placement.parts[0].expertHost != nullptr);
        Decoder decoder(std::move(placement), model);
        const MemoryBudget& budget = decoder.budgets()[0];
        const int checkpoints = decoder.cache().groups().back().checkpoints.most();
        QCOMPARE_GE(checkpoints, 4);
        QCOMPARE_LE(budget.weightBytes + budget.activationBytes + budget.cacheBytes +
                        (checkpoints + 3) * decoder.cache().states().slotBytes(),
                    budget.freeBytes - desktopReserveOf(budget.freeBytes));
    }

    void expertsInRamMatchTransformersAndReportTheirFaults() {
        const Reference reference("qwen3_5_moe");
        Model model = openModel(modelPath("qwen3_5_moe").string(), ModelParts::Weights);
        Placement placement{.shape = {.contextTokens = 64}, .chunkTokens = 19};
        placement.parts.push_back({makeCudaDevice(0), {0, allLayersOf(model.spec).end, 2}, makeCpuDevice(1)});
        Decoder decoder(std::move(placement), model);
        const auto sequence = decoder.makeSequence();
        std::vector<float> logits;
        StepProbe probe{
            .onLogits = [&](std::span<const float> rows) { logits.insert(logits.end(), rows.begin(), rows.end()); }};
        const auto feed = [&](std::size_t count) {
            const auto tokens = std::span(reference.tokens).subspan(sequence->tokens().size(), count);
            return decoder.step(std::array{Feed{sequence.get(), tokens}}, Sampling::Skip, probe).front();
        };
        for (const std::size_t count : {19, 1, 1}) {
            QCOMPARE(feed(count).fault.site.kind, FaultKind::None);
        }
        QCOMPARE(logits.size(), 21U * fixtureVocabulary);
        QCOMPARE_LT(worstRowError(logits, reference.logits), 0.05);

        probe.afterRouting = [](Device& device, int layer, RoutedExpert* routes) {
            if (layer == 1) {
                const RoutedExpert absent{999, 1};
                device.upload(routes, std::as_bytes(std::span(&absent, 1)));
            }
        };
        const StepOutcome spoilt = feed(1);
        QVERIFY(spoilt.fault.site.kind == FaultKind::ExpertOutOfRange && spoilt.fault.site.layer == 1);
        QCOMPARE(spoilt.device->description().id, "cpu");
        QCOMPARE(sequence->tokens().size(), 21U);
    }

    void expertsInRamNoticeThatTheirFileWasCutShort() {
        const ModelCopy copy("qwen3_5_moe");
        Model model = openModel(copy.path().string(), ModelParts::Weights);
        Placement placement{.shape = {.contextTokens = 64}, .chunkTokens = 19};
        placement.parts.push_back({makeCudaDevice(0), {0, allLayersOf(model.spec).end, 2}, makeCpuDevice(1)});
        Decoder decoder(std::move(placement), model);
        const auto sequence = decoder.makeSequence();
        std::filesystem::resize_file(copy.path() / "model.safetensors", 100);
        const std::array<TokenId, 1> token{9};
        VERIFY_CONTAINS(errorOf([&] { decoder.step(std::array{Feed{sequence.get(), token}}, Sampling::Skip, {}); }),
                        "model.safetensors was cut from");
    }

    void copiesLargerThanTheStagingMemoryArriveWhole() {
        const auto device = makeCudaDevice(0);
        std::string sent(19 << 20, '\0');
        for (std::size_t index = 0; index < sent.size(); index += 4099) {
            sent[index] = static_cast<char>(index % 251);
        }
        const Buffer memory = device->allocate(sent.size());
        const auto bytes = std::as_bytes(std::span(sent));
        device->upload(memory.get(), bytes.first(5));
        device->upload(memory.get() + 5, bytes.subspan(5));
        std::string received(sent.size(), 'x');
        device->download(std::as_writable_bytes(std::span(received)), memory.get());
        QVERIFY(received == sent);
    }
};

QTEST_APPLESS_MAIN(CudaMemoryTest)
#include "cuda_memory_test.moc"
