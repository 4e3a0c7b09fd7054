// Where a model's tensors come from, whatever the format.
#pragma once

#include "arguments.h"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvscope {

using Shape = std::vector<std::int64_t>;

struct Tensor {
    WeightType type = WeightType::F32;
    std::span<const std::byte> bytes;  // valid as long as the source
    std::span<const float> rowScales;  // none, one for the whole matrix, or one for each row; valid as `bytes` is
};

// What a LoRA adapter adds to a module's weight: scale * up * down. Neither tensor is quantised.
struct LowRankUpdate {
    Tensor down;  // [rank, columns]
    Tensor up;    // [rows, rank], in Transformers' order of rows
    int rank = 0;
    float scale = 0;
};

// Names are those of Transformers for the model's family, without the prefix of the text model:
// "layers.0.mlp.up_proj.weight", Phi-3's "layers.0.self_attn.qkv_proj.weight", GPT-2's "h.0.attn.c_attn.weight".
// Each expert's projections are asked for by themselves, as "layers.0.mlp.experts.3.up_proj.weight".
// A projection's shape is always [outputs, inputs], though GPT-2's safetensors hold the transpose.
class TensorSource {
public:
    virtual ~TensorSource() = default;

    virtual bool contains(const std::string& name) const = 0;

    // Throws an Error that names the tensor if it is missing, of another shape or of a type that cannot be run.
    virtual Tensor get(const std::string& name, const Shape& shape) = 0;

    // `module` is a tensor's name without ".weight". An embedding table counts as a projection from its tokens, as in
    // PEFT: `rows` is its width and `columns` its number of tokens. Throws an Error for an update of another shape.
    virtual std::optional<LowRankUpdate> updateOf(const std::string& /*module*/, int /*rows*/, int /*columns*/) {
        return std::nullopt;
    }

    // Call this after all of the model's tensors have been requested. Throws an Error that names an unused tensor, if
    // leaving it out would change the results.
    virtual void requireNoneLeftOver() const {}

    // Whether a converter may have rounded or reordered the values that Transformers saved, as it does for GGUF.
    virtual bool isConverted() const { return false; }

    // Returns the RAM taken by the tensors handed out so far that are copies, rather than parts of a mapped file.
    virtual std::uint64_t copiedBytes() const { return 0; }

    // Throws an Error that names the file if tensors that were handed out have been changed or lost since.
    virtual void requireIntact() const {}
};

}  // namespace kvscope
