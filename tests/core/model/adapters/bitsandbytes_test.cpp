// Weights that are rearranged as they are read: bitsandbytes' 4-bit ones, and GPT-2's transposed ones.
#include "cpu/rows.h"
#include "files.h"
#include "model/safetensors.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

const std::string upWeight = "model.layers.0.mlp.up_proj.weight";
const std::string upState = upWeight + ".quant_state.bitsandbytes__nf4";

std::string loadError(const ModelCopy& model) {
    return errorOf([&] { openModel(toUtf8(model.path()), ModelParts::Weights); });
}

std::string errorWithHeader(const std::function<void(Json&)>& edit) {
    const ModelCopy model("bitsandbytes/nf4");
    model.editHeader(edit);
    return loadError(model);
}

std::string errorWithState(std::string_view state) {
    const ModelCopy model("bitsandbytes/nf4");
    model.editTensor(upState, [&](std::span<char> bytes) {
        std::ranges::fill(bytes, ' ');
        std::ranges::copy(state, bytes.begin());
    });
    return loadError(model);
}

std::string safetensorsOf(const Json& header, std::string_view data) {
    const std::string text = header.dump();
    const std::uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(text).append(data);
}

Json entryOf(const char* type, const Shape& shape, std::int64_t begin, std::int64_t end) {
    return {{"dtype", type}, {"shape", shape}, {"data_offsets", {begin, end}}};
}

struct Expected {
    std::string name;
    Shape shape;
    WeightType type;
};

// In the order of reference_last_rows.npy.
std::vector<Expected> packedWeightsOf(std::string_view fixture) {
    using enum WeightType;
    std::vector<Expected> weights;
    for (const int layer : {0, 1}) {
        const auto add = [&](const char* module, std::int64_t rows, std::int64_t columns, WeightType type) {
            weights.push_back({fmt::format("{}.{}.{}.weight", fixture == "nf4" ? "layers" : "h", layer, module),
                               {rows, columns},
                               type});
        };
        if (fixture == "fp4") {
            add("attn.c_attn", 192, 64, FP4);
            add("attn.c_proj", 64, 64, FP4);
            add("mlp.c_fc", 80, 64, FP4);
            add("mlp.c_proj", 64, 80, F32);
            continue;
        }
        add("mlp.down_proj", 64, 320, NF4);  // layer 1's has blocks of 128
        add("mlp.gate_proj", 320, 64, NF4);
        add("mlp.up_proj", 320, 64, NF4);
        add("self_attn.k_proj", 64, 64, NF4);
        if (layer == 0) {
            add("self_attn.o_proj", 64, 64, NF4);
        }
        add("self_attn.q_proj", 64, 64, NF4);
        add("self_attn.v_proj", 64, 64, layer == 0 ? NF4 : F32);  // and this one of 32
    }
    return weights;
}

}  // namespace

class BitsandbytesTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void weightsAreThoseThatBitsandbytesDequantises() {
        for (const char* fixture : {"nf4", "fp4"}) {
            const auto folder = modelPath("bitsandbytes") / fixture;
            const std::vector<float> reference = readNpy(folder / "reference_last_rows.npy");
            const auto tensors = openSafetensors(folder);
            std::size_t next = 0;
            for (const auto& [name, shape, type] : packedWeightsOf(fixture)) {
                const Tensor tensor = tensors->get(name, shape);
                QCOMPARE(tensor.type, type);
                std::vector<float> row(shape[1]);
                widenRow(tensor.bytes.data(), type, (shape[0] - 1) * shape[1], row);
                for (const float weight : row) {
                    QVERIFY2(std::abs(weight - reference.at(next++)) < 1e-6F, name.c_str());
                }
            }
            QCOMPARE(next, reference.size());
        }
    }

    void aLayerLeftIn16BitsIsReadInPlaceAndTheOthersAreCopiedOnce() {
        const auto tensors = openSafetensors(modelPath("bitsandbytes/nf4"));
        QCOMPARE(tensors->get("layers.1.self_attn.o_proj.weight", {64, 64}).type, WeightType::BF16);
        QCOMPARE(tensors->copiedBytes(), 0);
        const Tensor packed = tensors->get("layers.0.self_attn.o_proj.weight", {64, 64});
        QVERIFY(tensors->get("layers.0.self_attn.o_proj.weight", {64, 64}).bytes.data() == packed.bytes.data());
        QCOMPARE(tensors->copiedBytes(), 64 * 36);
    }

    // It is large enough to be shared among threads, and has no prefix, as in openai-community/gpt2.
    void aGpt2ProjectionIsTransposedInItsOwnPrecision() {
        constexpr std::int64_t rows = 1031;
        constexpr std::int64_t columns = 1021;
        std::vector<std::uint16_t> stored(columns * rows);
        std::iota(stored.begin(), stored.end(), 0);
        const std::string_view bytes(reinterpret_cast<const char*>(stored.data()), 2 * stored.size());
        const ScratchFolder folder;
        folder.write(
            "model.safetensors",
            safetensorsOf({{"h.0.mlp.c_fc.weight", entryOf("F16", {columns, rows}, 0, std::ssize(bytes))}}, bytes));
        const auto tensors = openSafetensors(folder.path());
        const Tensor tensor = tensors->get("h.0.mlp.c_fc.weight", {rows, columns});
        QCOMPARE(tensor.type, WeightType::F16);
        std::vector<std::uint16_t> expected(stored.size());
        for (std::int64_t index = 0; index < rows * columns; ++index) {
            expected[index] = stored[index % columns * rows + index / columns];
        }
        QVERIFY(std::ranges::equal(tensor.bytes, std::as_bytes(std::span(expected))));
    }

    void copiesThatWouldNotFitAreRefusedBeforeAnyIsMade() {
        constexpr std::int64_t terabytes = std::int64_t{4} << 40;
        const std::string start = safetensorsOf(
            {{upWeight, entryOf("U8", {terabytes, 1}, 0, terabytes)}, {upState, entryOf("U8", {0}, 0, 0)}}, "");
        const ScratchFolder folder;
        std::error_code failure;
        std::filesystem::resize_file(folder.write("model.safetensors", start), start.size() + terabytes, failure);
        const std::string error = errorOf([&] { openSafetensors(folder.path()); });
        if (failure || error.find("Cannot") != std::string::npos) {
            QSKIP("This system cannot hold or map a sparse file of 4 TiB.");
        }
        VERIFY_CONTAINS(error, "must be rearranged in RAM, which takes 4.5 TiB more");
    }

    void stopCancelsTheCopying() {
        std::stop_source stop;
        const auto tensors = openSafetensors(modelPath("bitsandbytes/nf4"), stop.get_token());
        stop.request_stop();
        QVERIFY_THROWS_EXCEPTION(Cancelled, tensors->get("layers.0.mlp.up_proj.weight", {320, 64}));
    }

    void anotherMethodIsRefusedByName_data() {
        QTest::addColumn<QString>("settings");
        QTest::addColumn<QString>("expected");
        for (const char* method : {"gptq", "awq", "hqq"}) {
            QTest::newRow(method) << QString(R"({"quant_method": "%1"})").arg(method) << method;
        }
        QTest::newRow("8 bits") << R"({"load_in_4bit": false, "load_in_8bit": true})" << "load_in_8bit is true";
        QTest::newRow("MLX") << R"({"quant_method": null, "group_size": 64, "bits": 4})" << "MLX";
    }

    void anotherMethodIsRefusedByName() {
        QFETCH(QString, settings);
        QFETCH(QString, expected);
        const ModelCopy model("bitsandbytes/nf4");
        model.patch("config.json", R"({"quantization_config": )" + settings.toStdString() + "}");
        VERIFY_CONTAINS(loadError(model), expected.toStdString());
        VERIFY_CONTAINS(loadError(model), "Use a GGUF, bitsandbytes 4-bit or unquantised version");
    }

    void otherValuesForTheCodesAreRefused() {
        const ModelCopy model("bitsandbytes/nf4");
        model.editTensor(upWeight + ".quant_map", [](std::span<char> bytes) {
            const float value = 0.5F;
            std::memcpy(&bytes[3 * sizeof value], &value, sizeof value);
        });
        VERIFY_CONTAINS(loadError(model),
                        "up_proj.weight.quant_map gives code 3 the value 0.5, but in NF4 it is -0.39");
    }

    void aMissingOrShortPartIsNamed() {
        for (const char* suffix : {".absmax", ".nested_absmax", ".nested_quant_map", ".quant_map"}) {
            VERIFY_CONTAINS(errorWithHeader([&](Json& header) { header.erase(upWeight + suffix); }),
                            upWeight + suffix + " is missing");
        }
        for (const char* suffix : {"", ".absmax", ".nested_absmax", ".nested_quant_map", ".quant_map"}) {
            VERIFY_CONTAINS(errorWithHeader([&](Json& header) {
                                Json& end = header[upWeight + suffix]["data_offsets"][1];
                                end = end.get<int>() - 4;
                            }),
                            upWeight + suffix + " takes");
        }
        VERIFY_CONTAINS(errorWithHeader([](Json& header) { header.erase(upState); }), upWeight + " is of type U8");
    }

    void aDamagedStateIsNamed() {
        VERIFY_CONTAINS(errorWithState("{\xFF"), upState + " is damaged");
        VERIFY_CONTAINS(errorWithState("[]"), "must be a JSON object");
        VERIFY_CONTAINS(errorWithState(R"({"shape": [64, 320]})"), "[64, 320], but config.json calls for [320, 64]");
        VERIFY_CONTAINS(errorWithState(R"({"shape": [320, 64], "blocksize": 0})"), "blocksize is 0");
        VERIFY_CONTAINS(errorWithState(R"({"shape": [320, 64], "blocksize": 64})"), "takes 320 bytes of U8");
        VERIFY_CONTAINS(errorWithState(R"({"shape": [320, 64], "blocksize": 64, "nested_blocksize": 256})"),
                        "nested_offset is missing");
    }
};

QTEST_GUILESS_MAIN(BitsandbytesTest)
#include "bitsandbytes_test.moc"
