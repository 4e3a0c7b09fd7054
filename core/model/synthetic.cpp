#include "model/synthetic.h"

#include "cpu/rows.h"
#include "error.h"
#include "platform/system.h"
#include "sampling_math.h"
#include "units.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <ranges>

namespace kvscope {
namespace {

struct SyntheticShape {
    std::string_view name;
    std::string_view config;
};

// The two large shapes allow more positions than their models were trained for, so that they can be timed at depth.
constexpr std::array shapes{
    SyntheticShape{"tiny", R"({"model_type": "gemma3_text", "vocab_size": 512, "hidden_size": 64, "head_dim": 32,
        "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,
        "max_position_embeddings": 2048, "sliding_window": 12, "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 32})"},
    SyntheticShape{"smollm2-135m", R"({"model_type": "llama", "vocab_size": 49152, "hidden_size": 576,
        "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
        "max_position_embeddings": 8192, "tie_word_embeddings": true})"},
    SyntheticShape{"gemma-3-1b", R"({"model_type": "gemma3_text", "vocab_size": 262144, "hidden_size": 1152,
        "intermediate_size": 6912, "num_hidden_layers": 26, "num_attention_heads": 4, "num_key_value_heads": 1,
        "max_position_embeddings": 131072, "sliding_window": 512})"},
    SyntheticShape{"llama-3-8b", R"({"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096,
        "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 131072, "rope_theta": 500000})"},
};

// Q4_K_M gives more bits to the head, and to the values and the down projection of half of the layers: the first
// eighth, the last eighth, and every third one between them.
bool getsMoreBits(const std::string& name, const ModelSpec& spec) {
    if (!name.starts_with("layers.")) {
        return name.starts_with("lm_head") || spec.tiedEmbeddings;
    }
    if (!name.ends_with("v_proj.weight") && !name.ends_with("down_proj.weight")) {
        return false;
    }
    const int layer = std::stoi(name.substr(name.find('.') + 1));
    const auto layers = static_cast<int>(spec.layers.size());
    const int middleStart = layers / 8;
    const int middleEnd = layers * 7 / 8;
    return layer < middleStart || layer >= middleEnd || (layer - middleStart + 1) % 3 == 0;
}

WeightType matrixTypeIn(WeightMix mix, const std::string& name, std::int64_t columns, const ModelSpec& spec) {
    if (mix != WeightMix::Q4_K_M) {
        return mix == WeightMix::BF16 ? WeightType::BF16 : WeightType::Q8_0;
    }
    // Rows that are not whole K blocks, such as most of Gemma 3 1B's, take the next larger type with blocks of 32.
    const bool fitsKBlocks = columns % factsOf(WeightType::Q4_K).blockWeights == 0;
    if (getsMoreBits(name, spec)) {
        return fitsKBlocks ? WeightType::Q6_K : WeightType::Q8_0;
    }
    return fitsKBlocks ? WeightType::Q4_K : WeightType::Q5_0;
}

// Turns random bytes into quantised weights with a mean near 0 and this deviation, by setting each block's scales.
void setBlockScales(std::span<std::byte> blocks, WeightType type, float deviation) {
    const auto set = [&](int offset, float factor) {
        std::uint16_t half = 0;
        narrowRowToHalf(std::array{deviation * factor}, &half);
        for (std::size_t start = offset; start < blocks.size(); start += factsOf(type).blockBytes) {
            std::memcpy(&blocks[start], &half, sizeof(half));
        }
    };
    // Each divisor is the deviation of the type's random codes times its random sub-scales.
    switch (type) {
    case WeightType::Q8_0: set(0, 1 / 74.0F); break;
    case WeightType::Q5_0: set(0, 1 / 9.2F); break;
    case WeightType::Q6_K: set(208, 1 / 1370.0F); break;
    default: set(0, 1 / 260.0F); set(2, 7.5F / 260);  // Q4_K's minimum takes off the mean of its codes
    }
}

class RandomTensors final : public TensorSource {
public:
    RandomTensors(ModelSpec spec, const SyntheticOptions& options) : spec_(std::move(spec)), options_(options) {}

    // Only a tied head is ever asked about, and it has no tensor of its own.
    bool contains(const std::string& name) const override { return tensors_.contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        const bool isMatrix = shape.size() == 2;
        const WeightType type = isMatrix ? matrixTypeIn(options_.mix, name, shape[1], spec_) : WeightType::BF16;
        const std::int64_t bytes = weightBytes(type, isMatrix ? shape[0] * shape[1] : shape[0]);
        std::vector<std::uint64_t>& words =
            tensors_[isMatrix && options_.sharesMatrices
                         ? fmt::format("{} {}x{}", factsOf(type).name, shape[0], shape[1])
                         : name];
        if (words.empty()) {
            if (static_cast<std::uint64_t>(bytes) > availableMemoryBytes()) {
                throw Error("The synthetic weights do not fit in RAM: {} needs {}. Choose a smaller model.", name,
                            formatBytes(bytes));
            }
            // This magnitude keeps a product's sums near 1.
            words = draw(type, bytes, isMatrix ? 1 / std::sqrt(static_cast<float>(shape[1])) : 0.5F);
        }
        return {type, std::as_bytes(std::span(words)).first(bytes)};
    }

private:
    std::vector<std::uint64_t> draw(WeightType type, std::int64_t bytes, float magnitude) {
        std::vector<std::uint64_t> words((bytes + 7) / 8);
        std::ranges::generate(words, [counter = counter_]() mutable { return scramble(counter++); });
        counter_ += words.size();
        if (isQuantised(type)) {
            setBlockScales(std::as_writable_bytes(std::span(words)).first(bytes), type, magnitude);
            return words;
        }
        // A word is four BF16 values, which keep their random signs and fractions and get the same exponent.
        const std::uint64_t exponents =
            (std::bit_cast<std::uint32_t>(magnitude) >> 16 & 0x7F80) * 0x0001000100010001ULL;
        for (std::uint64_t& word : words) {
            word = (word & 0x807F807F807F807FULL) | exponents;
        }
        return words;
    }

    ModelSpec spec_;
    SyntheticOptions options_;
    std::map<std::string, std::vector<std::uint64_t>> tensors_;  // by name, or by type and shape if they are shared
    std::uint64_t counter_ = 0;
};

}  // namespace

std::string syntheticModelNames() {
    return fmt::to_string(fmt::join(shapes | std::views::transform(&SyntheticShape::name), ", "));
}

std::string_view syntheticModelConfig(const std::string& name) {
    for (const SyntheticShape& shape : shapes) {
        if (shape.name == name) {
            return shape.config;
        }
    }
    throw Error("--synthetic {} is not known. Choose one of {}.", name, syntheticModelNames());
}

Model makeSyntheticModel(const std::string& name, const SyntheticOptions& options) {
    const ModelSpec spec = parseModelSpec(parseJson(syntheticModelConfig(name), name), name);
    Model model{name, spec, {}, std::make_unique<RandomTensors>(spec, options)};
    model.weights = checkWeights(model.spec, *model.tensors);
    return model;
}

}  // namespace kvscope
