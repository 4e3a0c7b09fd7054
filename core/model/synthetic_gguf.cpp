// The part of synthetic.h that writes a GGUF file.
#include "model/synthetic.h"

#include "cpu/rows.h"
#include "error.h"
#include "files.h"
#include "model/gguf_names.h"
#include "model/gguf_tensors.h"
#include "plain_text.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace kvscope {
namespace {

// Notes the name and the shape of every tensor that a model asks for.
class TensorLister final : public TensorSource {
public:
    explicit TensorLister(TensorSource& source) : source_(source) {}

    bool contains(const std::string& name) const override { return source_.contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        shapes[name] = shape;
        return source_.get(name, shape);
    }

    std::map<std::string, Shape> shapes;

private:
    TensorSource& source_;
};

// A part of a GGUF header: the settings, or the list of tensors.
struct GgufRecords {
    template <typename Number>
    void append(Number number) {
        bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
    }

    void appendText(std::string_view text) {
        append<std::uint64_t>(text.size());
        bytes += text;
    }

    void start(std::string_view name) {
        ++count;
        appendText(name);
    }

    // A setting's value follows GGUF's number for its type: 4 for uint32, 6 for float32 and 8 for a string.
    template <typename Number>
    void addNumber(std::string_view key, Number number) {
        start(key);
        append<std::uint32_t>(std::is_integral_v<Number> ? 4 : 6);
        append(static_cast<std::conditional_t<std::is_integral_v<Number>, std::uint32_t, float>>(number));
    }

    void addText(std::string_view key, std::string_view text) {
        start(key);
        append<std::uint32_t>(8);
        appendText(text);
    }

    std::string bytes;
    std::uint64_t count = 0;
};

GgufRecords ggufSettingsOf(const ModelSpec& spec) {
    const std::string architecture = spec.postNorms ? "gemma3" : "llama";
    GgufRecords settings;
    settings.addText("general.architecture", architecture);
    settings.addText("tokenizer.ggml.model", "none");
    const auto add = [&](const char* key, auto value) { settings.addNumber(architecture + '.' + key, value); };
    add("vocab_size", spec.vocabulary);
    add("context_length", spec.maxContextTokens);
    add("block_count", spec.layers.size());
    add("embedding_length", spec.hidden);
    add("feed_forward_length", std::get<DenseSpec>(spec.layers[0].feedForward).width);
    const auto& attention = std::get<AttentionSpec>(spec.layers[0].mixer);
    add("attention.head_count", attention.heads);
    add("attention.head_count_kv", attention.kvHeads);
    add("attention.key_length", attention.headDim);
    add("attention.value_length", attention.headDim);
    add("attention.layer_norm_rms_epsilon", spec.normEpsilon);
    const auto firstFull =
        std::ranges::find(spec.layers, 0, [](const LayerSpec& layer) { return layer.memory().windowTokens; });
    add("rope.freq_base", std::get<AttentionSpec>(firstFull->mixer).rope.theta);
    if (firstFull != spec.layers.begin()) {
        add("attention.sliding_window", attention.windowTokens);
        add("attention.sliding_window_pattern", firstFull - spec.layers.begin() + 1);
    }
    return settings;
}

std::uint64_t ggufPaddingAfter(std::uint64_t bytes) {
    constexpr std::uint64_t alignment = 32;
    return (alignment - bytes % alignment) % alignment;
}

}  // namespace

void writeSyntheticGguf(const Model& model, const std::filesystem::path& path, const std::stop_token& stop) {
    TensorLister lister(*model.tensors);
    checkWeights(model.spec, lister);

    const GgufNames names(model.spec, {});
    GgufRecords tensors;
    std::vector<std::span<const std::byte>> contents;
    std::vector<std::vector<float>> norms;
    std::uint64_t offset = 0;
    for (const auto& [name, shape] : lister.shapes) {
        Tensor tensor = model.tensors->get(name, shape);
        if (shape.size() == 1) {  // GGUF has norms in fp32, with Gemma's 1 already added
            std::vector<float>& norm = norms.emplace_back(shape[0]);
            widenRow(tensor.bytes.data(), tensor.type, 0, norm);
            std::ranges::for_each(norm, [&](float& value) { value += model.spec.normOffset; });
            tensor = {WeightType::F32, std::as_bytes(std::span(norm))};
        }
        tensors.start(names.placeOf(name).value().name);
        tensors.append(static_cast<std::uint32_t>(shape.size()));
        for (const std::int64_t length : shape | std::views::reverse) {
            tensors.append(length);
        }
        tensors.append(ggmlNumberOf(tensor.type));
        tensors.append(offset);
        offset += tensor.bytes.size() + ggufPaddingAfter(tensor.bytes.size());
        contents.push_back(tensor.bytes);
    }

    const GgufRecords settings = ggufSettingsOf(model.spec);
    GgufRecords header{.bytes = "GGUF"};
    header.append<std::uint32_t>(3);  // the format's version
    header.append(tensors.count);
    header.append(settings.count);
    header.bytes += settings.bytes + tensors.bytes;
    contents.insert(contents.begin(), std::as_bytes(std::span(header.bytes)));

    AtomicFile file(path);
    for (const std::span<const std::byte> bytes : contents) {
        throwIfCancelled(stop);
        file.write(asText(bytes));
        file.write(std::string(ggufPaddingAfter(bytes.size()), '\0'));
    }
    file.commit();
}

}  // namespace kvscope
