// FP8, NVFP4 and MXFP4 checkpoints and their GGUF conversions, against Transformers on the dequantised weights.
// tests/fixtures/make_quantised_models.py makes the checkpoints.
#include "cpu/rows.h"
#include "files.h"
#include "model/quantisation_config.h"
#include "model/safetensors.h"
#include "model/tensor_copies.h"
#include "platform/system.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <thread>

using namespace kvscope;
using namespace kvscope::test;

namespace {

const std::string expertUp = "model.layers.0.mlp.experts.1.up_proj.weight";
const std::string fusedFp8Experts = "model.language_model.layers.0.mlp.experts.gate_up_proj";

Model weightsAt(const std::filesystem::path& path) {
    return openModel(toUtf8(path), ModelParts::Weights);
}

double errorAgainst(const std::string& fixture, Model model) {
    const Reference reference("quantised/" + fixture);
    Engine engine(std::move(model), {.device = testDevice(), .threads = 1});
    const double error = worstRowError(logitsOf(engine, reference.tokens), reference.logits);
    qInfo("error %.5f", error);
    return error;
}

std::string refusalWith(const std::string& fixture, const std::function<void(Json&)>& edit) {
    const ModelCopy model("quantised/" + fixture);
    model.editHeader(edit);
    return errorOf([&] { weightsAt(model.path()); });
}

void swapNibbles(std::span<char> bytes) {
    for (char& byte : bytes) {
        byte = static_cast<char>(byte << 4 | (byte >> 4 & 15));
    }
}

// Gives each scale its neighbour's value.
template <int ScaleBytes>
void shiftScales(std::span<char> bytes) {
    std::ranges::rotate(bytes, bytes.begin() + ScaleBytes);
}

// Gives every expert the scale of the first one that is asked for, or with `drops` gives no matrix any.
class WrongScales final : public TensorSource {
public:
    WrongScales(std::unique_ptr<TensorSource> base, bool drops) : base_(std::move(base)), drops_(drops) {}

    bool contains(const std::string& name) const override { return base_->contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        Tensor tensor = base_->get(name, shape);
        if (drops_) {
            tensor.rowScales = {};
        } else if (name.find(".experts.") != std::string::npos) {
            tensor.rowScales =
                firstScales_.emplace(name.substr(name.rfind('.', name.size() - 8)), tensor.rowScales).first->second;
        }
        return tensor;
    }

private:
    std::unique_ptr<TensorSource> base_;
    bool drops_;
    std::map<std::string, std::span<const float>> firstScales_;  // by projection
};

std::string refusalOfSettings(const std::string& settings, const char* pattern = R"({{"quantization_config": {}}})") {
    const Json config = Json::parse(fmt::format(fmt::runtime(pattern), settings));
    return errorOf([&] { requireKnownQuantisation(JsonSection(config, "config.json")); });
}

std::string compressedWeights(std::string_view weights) {
    return fmt::format(R"({{"quant_method": "compressed-tensors", "format": "float-quantized",
                           "config_groups": {{"group_0": {{"weights": {}}}}}}})",
                       weights);
}

}  // namespace

class ScaledFloatsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void matchTransformers_data() {
        QTest::addColumn<QString>("path");
        QTest::addColumn<QString>("fixture");
        for (const char* name : {"fp8", "mxfp4", "modelopt", "compressed_tensors"}) {
            QTest::newRow(name) << QString("quantised/") + name << name;
        }
        QTest::newRow("MXFP4 in GGUF") << "gguf/gpt_oss-mxfp4.gguf" << "mxfp4";
        QTest::newRow("NVFP4 and FP8 in GGUF") << "gguf/qwen3_moe-nvfp4.gguf" << "modelopt";
    }

    void matchTransformers() {
        QFETCH(QString, path);
        QFETCH(QString, fixture);
        QCOMPARE_LT(errorAgainst(fixture.toStdString(), weightsAt(modelPath(path.toStdString()))), quantisedTolerance);
    }

    void fixturesCatchMisreadCodesAndScales() {
        if (testDevice() != "cpu") {
            QSKIP("This tests the fixtures, for which one device is enough");
        }
        struct Mistake {
            std::string fixture;
            std::string tensor;
            void (*edit)(std::span<char>);
        };
        for (const auto& [fixture, tensor, edit] : {
                 Mistake{"fp8", fusedFp8Experts + "_scale_inv", shiftScales<4>},
                 {"mxfp4", "model.layers.0.mlp.experts.gate_up_proj_blocks", swapNibbles},
                 {"mxfp4", "model.layers.0.mlp.experts.down_proj_scales", shiftScales<1>},
                 {"modelopt", expertUp, swapNibbles},
                 {"modelopt", "lm_head.weight_scale", shiftScales<1>},
                 {"compressed_tensors", "model.layers.0.self_attn.v_proj.weight_scale", shiftScales<2>},
                 {"compressed_tensors", "model.layers.0.mlp.down_proj.weight_packed", swapNibbles},
             }) {
            const ModelCopy model("quantised/" + fixture);
            model.editTensor(tensor, edit);
            QVERIFY2(errorAgainst(fixture, weightsAt(model.path())) > quantisedTolerance, tensor.c_str());
        }
        for (const char* path : {"quantised/modelopt", "gguf/qwen3_moe-nvfp4.gguf"}) {
            for (const bool drops : {true, false}) {
                Model model = weightsAt(modelPath(path));
                model.tensors = std::make_unique<WrongScales>(std::move(model.tensors), drops);
                QCOMPARE_GT(errorAgainst("modelopt", std::move(model)), quantisedTolerance);
            }
        }
    }

    void llamaCppRepacksIntoTheSameBlocks() {
        const auto verifySame = [](const char* folder, const char* file, const std::string& name, const Shape& shape) {
            const Model ours = weightsAt(modelPath("quantised") / folder);
            const Model theirs = weightsAt(modelPath("gguf") / file);
            const Tensor repacked = ours.tensors->get(name, shape);
            const Tensor converted = theirs.tensors->get(name, shape);
            QVERIFY(isQuantised(repacked.type) && repacked.type == converted.type);
            QVERIFY(std::ranges::equal(repacked.bytes, converted.bytes));
            QVERIFY(std::ranges::equal(repacked.rowScales, converted.rowScales));
        };
        verifySame("mxfp4", "gpt_oss-mxfp4.gguf", "layers.1.mlp.experts.2.up_proj.weight", {32, 64});
        verifySame("modelopt", "qwen3_moe-nvfp4.gguf", "layers.0.mlp.experts.2.down_proj.weight", {64, 64});
        verifySame("modelopt", "qwen3_moe-nvfp4.gguf", "layers.0.self_attn.o_proj.weight", {64, 64});
    }

    void weightsKeepTheirSizeUnlessARowIsNotWholeBlocks() {
        using enum WeightType;
        const auto typesOf = [](const char* fixture) {
            const Model model = weightsAt(modelPath("quantised") / fixture);
            return std::set(model.weights.types.begin(), model.weights.types.end());
        };
        QVERIFY(typesOf("mxfp4") == (std::set{BF16, MXFP4}));
        QVERIFY(typesOf("modelopt") == (std::set{BF16, NVFP4, F8_E4M3}));
        QVERIFY(typesOf("fp8") == (std::set{F16, BF16, F8_E4M3, F8_B128}));
        QVERIFY(typesOf("compressed_tensors") == (std::set{F16, BF16, NVFP4, F8_E4M3}));
    }

    void rowsThatBreakFp8sBlocksTakeTwoBytesAWeight() {
        constexpr int rows = 130;
        constexpr int columns = 704;
        constexpr int count = rows * columns;
        const std::vector<float> scales{3e-4F, 1e-4F, 7e-4F, 2e-5F, -9e-4F, 5e-4F, 0.3F, 11, 0, 700, 0.9F, 41};
        std::string codes(count, 0);
        for (int index = 0; index < count; ++index) {
            codes[index] = static_cast<char>(index * 7 % 127 + index % 2 * 128);
        }
        const Json entries = {
            {"up.weight", {{"dtype", "F8_E4M3"}, {"shape", {rows, columns}}, {"data_offsets", {0, count}}}},
            {"up.weight_scale_inv", {{"dtype", "F32"}, {"shape", {2, 6}}, {"data_offsets", {count, count + 48}}}}};
        const std::string header = fmt::format("{:248}", entries.dump());
        const ScratchFolder folder;
        folder.write("model.safetensors", fmt::format("{:c}{}{}{}{}", '\xF8', std::string(7, 0), header, codes,
                                                      std::string(reinterpret_cast<const char*>(scales.data()), 48)));
        QCOMPARE(measureSafetensors(folder.path()).copiedBytes, 2 * count);
        const auto tensors = openSafetensors(folder.path());
        const Tensor tensor = tensors->get("up.weight", {rows, columns});
        QCOMPARE(tensor.bytes.size(), 2 * count);
        std::vector<float> unscaled(count);
        std::vector<float> widened(count);
        widenRow(codes.data(), WeightType::F8_E4M3, 0, unscaled);
        widenRow(tensor.bytes.data(), tensor.type, 0, widened);
        for (int index = 0; index < count; ++index) {
            const float exact = unscaled[index] * scales[index / columns / 128 * 6 + index % columns / 128];
            const float rowScale = tensor.rowScales[index / columns];
            // Half a step of F16, among its normal numbers or among the subnormal ones.
            QVERIFY(std::abs(widened[index] * rowScale - exact) <= std::abs(exact) * 0x1p-11F + rowScale * 0x1p-24F);
        }
    }

    void copiesAreCountedBeforeTheyAreMade() {
        for (const char* fixture : {"quantised/fp8", "quantised/mxfp4", "quantised/modelopt",
                                    "quantised/compressed_tensors", "bitsandbytes/nf4", "gpt_oss", "gpt2"}) {
            const auto made = static_cast<double>(weightsAt(modelPath(fixture)).tensors->copiedBytes());
            const double share = static_cast<double>(measureSafetensors(modelPath(fixture)).copiedBytes) / made;
            QVERIFY2(share > 0.95 && share <= 1, fixture);  // the rows' scales are not counted
        }
    }

    void manyCopiesShareOneMeasurementAndOnePool() {
        int measurements = 0;
        std::atomic<int> threads = 0;
        TensorCopies copies("m", {}, [&] { return ++measurements == 1 ? 1 << 30 : 0; });
        const auto copy = [&](int number) {
            copies.makeOnce(std::to_string(number), WeightType::F32, {1024, 2048}, [&](RowRange, std::byte*) {
                thread_local bool isCounted = false;
                threads += std::exchange(isCounted, true) ? 0 : 1;
                std::this_thread::sleep_for(std::chrono::milliseconds(2));  // so that one thread does not take all
            });
        };
        for (int number = 0; number < 32; ++number) {
            copy(number);
        }
        QCOMPARE(measurements, 1);
        QCOMPARE_LE(threads.load(), usableCoreCount());
        VERIFY_CONTAINS(errorOf([&] { copy(32); }), "must be rearranged in RAM");
    }

    void fp8WithAScaleForEachRowIsReadInPlace() {
        const auto tensors = openSafetensors(modelPath("quantised/compressed_tensors"));
        QCOMPARE(tensors->get("layers.0.self_attn.q_proj.weight", {64, 64}).rowScales.size(), 64);
        QCOMPARE(tensors->copiedBytes(), 64 * sizeof(float));
    }

    void aNegativeScaleOfNvfp4NegatesItsWeights() {
        const auto firstRowIn = [](const std::filesystem::path& folder) {
            const auto tensors = openSafetensors(folder);
            std::vector<float> row(64);
            widenRow(tensors->get("lm_head.weight", {320, 64}).bytes.data(), WeightType::NVFP4, 0, row);
            return row;
        };
        const ModelCopy model("quantised/modelopt");
        std::vector<float> expected = firstRowIn(model.path());
        std::transform(expected.begin() + 16, expected.begin() + 32, expected.begin() + 16, std::negate());
        model.editTensor("lm_head.weight_scale", [](std::span<char> bytes) { bytes[1] ^= '\x80'; });
        QVERIFY(firstRowIn(model.path()) == expected);
    }

    void aMissingShortOrMisshapenPartIsNamed() {
        const std::string blocks = "model.layers.0.mlp.experts.down_proj_blocks";
        const std::string scales = "model.layers.0.mlp.experts.down_proj_scales";
        for (const auto& entry : {std::pair<std::string, std::string>{"modelopt", expertUp},
                                  {"modelopt", expertUp + "_scale"},
                                  {"modelopt", expertUp + "_scale_2"},
                                  {"modelopt", "model.layers.0.self_attn.q_proj.weight_scale"},
                                  {"fp8", fusedFp8Experts},
                                  {"fp8", fusedFp8Experts + "_scale_inv"},
                                  {"mxfp4", blocks},
                                  {"mxfp4", scales}}) {
            const std::string& name = entry.second;
            const auto shorten = [&](Json& header) {
                Json& end = header[name]["data_offsets"][1];
                end = end.get<int>() - 4;
            };
            VERIFY_CONTAINS(refusalWith(entry.first, shorten), name + " takes");
            VERIFY_CONTAINS(refusalWith(entry.first, [&](Json& header) { header[name]["shape"] = {1LL << 61, 3}; }),
                            name + " has the shape");
            if (name.find("scale") != std::string::npos) {
                VERIFY_CONTAINS(refusalWith(entry.first, [&](Json& header) { header.erase(name); }),
                                "is missing, without which " + name.substr(0, name.find("_scale")));
            }
        }
        VERIFY_CONTAINS(refusalWith("mxfp4", [&](Json& header) { header[scales]["dtype"] = "I8"; }), "bytes of I8");
    }

    void aScaleOfTheInputsColumnsIsNotDropped() {
        const std::string name = "model.layers.0.self_attn.q_proj.pre_quant_scale";
        VERIFY_CONTAINS(refusalWith("modelopt", [&](Json& header) { header[name] = header["model.norm.weight"]; }),
                        name);
    }

    void settingsThatCannotRunAreRefusedByName() {
        for (const auto& [settings, expected] : std::initializer_list<std::pair<std::string, const char*>>{
                 {R"({"quant_method": "fp8", "fmt": "e5m2"})", "e5m2"},
                 {R"({"quant_method": "fp8", "weight_block_size": [1, 32]})", "weight_block_size is [1,32]"},
                 {R"({"quant_method": "fp8", "expert_dtype": "fp4"})", "expert_dtype"},
                 {R"({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"})", "NVFP4_AWQ"},
                 {R"({"quant_algo": "NVFP4", "group_size": 32})", "group_size is 32"},
                 {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP8"}}})", "MXFP8"},
                 {R"({"quant_method": "compressed-tensors", "transform_config": {"u": 1}})", "transform_config"},
                 {R"({"quant_method": "compressed-tensors", "sparsity_config": {"format": "bitmask"}})", "bitmask"},
                 {compressedWeights(R"({"type": "int", "num_bits": 8})"), "type is"},
                 {compressedWeights(R"({"type": "float", "symmetric": false})"), "symmetric is false"},
                 {compressedWeights(R"({"type": "float", "num_bits": 4, "group_size": 32})"), "group_size is 32"},
                 {compressedWeights(R"({"type": "float", "strategy": "group"})"), "strategy is"},
             }) {
            VERIFY_CONTAINS(refusalOfSettings(settings), expected);
        }
        VERIFY_CONTAINS(
            refusalOfSettings(R"({"quant_method": "awq"})", R"({{"text_config": {{"quantization_config": {}}}}})"),
            "awq");
    }

    void theLibraryNamesACheckpointForItsSmallestType() {
        for (const auto& [fixture, name] :
             {std::pair{"fp8", "FP8"}, {"mxfp4", "MXFP4"}, {"modelopt", "NVFP4"}, {"compressed_tensors", "NVFP4"}}) {
            const Json config = readJsonFile(modelPath("quantised") / fixture / "config.json");
            QCOMPARE(quantisationNameOf(JsonSection(config, fixture)), name);
        }
    }
};

QTEST_GUILESS_MAIN(ScaledFloatsTest)
#include "scaled_floats_test.moc"
