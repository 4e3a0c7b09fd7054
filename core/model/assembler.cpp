#include "model/assembler.h"

#include "cpu/rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace kvscope {

// If a list has one name for several projections, that module holds their rows concatenated.
struct ModuleNames {
    const char* embedding = "embed_tokens";
    const char* layers = "layers";
    const char* attentionNorm = "input_layernorm";
    std::vector<const char*> queryKeyValue{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
    const char* output = "self_attn.o_proj";
    const char* secondNorm = "post_attention_layernorm";
    std::vector<const char*> gateAndUp{"mlp.gate_proj", "mlp.up_proj"};
    const char* down = "mlp.down_proj";
    const char* finalNorm = "norm";
};

// A projection that takes some of a module's rows.
struct Assembler::Part {
    Linear* linear = nullptr;
    int rows = 0;
    int interleavedHeadDim = 0;  // if set, its rows are stored interleaved within each head, and an adapter's are not
};

namespace {

const ModuleNames& namesOf(TensorLayout layout) {
    static const ModuleNames llama;
    static const ModuleNames phi3{.queryKeyValue = {"self_attn.qkv_proj"}, .gateAndUp = {"mlp.gate_up_proj"}};
    static const ModuleNames gpt2{"wte",  "h",          "ln_1",       {"attn.c_attn"}, "attn.c_proj",
                                  "ln_2", {"mlp.c_fc"}, "mlp.c_proj", "ln_f"};
    return layout == TensorLayout::Llama ? llama : layout == TensorLayout::Phi3 ? phi3 : gpt2;
}

Piece rowsOf(Piece::Role role, const Tensor& tensor, int firstRow, int rows, int columns) {
    const std::size_t rowBytes = weightBytes(tensor.type, columns);
    // The doctor substitutes an empty tensor for a bad one, so that it can continue.
    const auto bytes = tensor.bytes.empty() ? tensor.bytes : tensor.bytes.subspan(firstRow * rowBytes, rows * rowBytes);
    return {role, {nullptr, tensor.type, rows, columns}, bytes};
}

// Reorders each head's rows so that row i of the first half and row i of the second half become neighbours.
std::vector<std::byte> interleaveRows(const Piece& piece, int headDim) {
    const std::size_t rowBytes = piece.bytes.size() / piece.shape.rows;
    std::vector<std::byte> rows;
    rows.reserve(piece.bytes.size());
    for (int row = 0; row < piece.shape.rows; ++row) {
        const int inHead = row % headDim;
        const auto source =
            piece.bytes.subspan((row - inHead + inHead / 2 + inHead % 2 * headDim / 2) * rowBytes, rowBytes);
        rows.insert(rows.end(), source.begin(), source.end());
    }
    return rows;
}

std::vector<float> transposed(const Tensor& tensor, int rows, int columns) {
    std::vector<float> result(static_cast<std::size_t>(rows) * columns);
    std::vector<float> values(columns);
    for (std::int64_t row = 0; row < rows; ++row) {
        widenRow(tensor.bytes.data(), tensor.type, row * columns, values);
        for (std::int64_t column = 0; column < columns; ++column) {
            result[column * rows + row] = values[column];
        }
    }
    return result;
}

}  // namespace

Assembler::Assembler(const ModelSpec& spec, TensorSource& tensors, Place place)
    : spec_(spec), names_(namesOf(spec.layout)), tensors_(tensors), place_(std::move(place)) {}

void Assembler::addEmbedding(Weights& weights) {
    weights.embedding = matrix(names_.embedding, spec_.vocabulary, spec_.hidden);
    if (const auto update = tensors_.updateOf(names_.embedding, spec_.hidden, spec_.vocabulary)) {
        const std::vector<float> byToken = transposed(update->down, update->rank, spec_.vocabulary);
        const Tensor down{WeightType::F32, std::as_bytes(std::span(byToken))};
        weights.embeddingAdapter = {place(rowsOf(Piece::Role::Update, down, 0, spec_.vocabulary, update->rank)),
                                    placeUp(*update, 0, {.rows = spec_.hidden}), update->scale};
    }
    if (spec_.learnedPositions) {
        weights.positions = matrix("wpe", spec_.maxContextTokens, spec_.hidden);
    }
}

void Assembler::addLayer(int index, Weights& weights) {
    const std::string prefix = fmt::format("{}.{}.", names_.layers, index);
    LayerWeights& layer = weights.layers.emplace_back();
    std::visit([&](const auto& spec) { layer.mixer = assemble(spec, prefix); }, spec_.layers[index].mixer);
    std::visit([&](const auto& spec) { layer.feedForward = assemble(spec, prefix); }, spec_.layers[index].feedForward);
}

AttentionWeights Assembler::assemble(const AttentionSpec& spec, const std::string& prefix) {
    const int queryWidth = spec.heads * spec.headDim;
    const int keyWidth = spec.kvHeads * spec.headDim;
    const int interleaved = spec.interleavedRope ? spec.headDim : 0;
    AttentionWeights block{&spec, norm(prefix + names_.attentionNorm, spec_.hidden)};
    const std::array queryKeyValue{Part{&block.query, queryWidth, interleaved}, Part{&block.key, keyWidth, interleaved},
                                   Part{&block.value, keyWidth}};
    addLinears(prefix, names_.queryKeyValue, spec_.hidden, spec.inputBias, queryKeyValue);
    addLinears(prefix + names_.output, queryWidth, spec.outputBias, std::array{Part{&block.output, spec_.hidden}});
    block.inverseFrequencies = placeFloats(inverseFrequencies(spec.rope, spec.headDim));
    block.longInverseFrequencies = placeFloats(inverseFrequencies(spec.rope, spec.headDim, RopeRange::Long));
    if (spec.queryKeyNorms) {
        block.queryNorm = norm(prefix + "self_attn.q_norm", spec.headDim);
        block.keyNorm = norm(prefix + "self_attn.k_norm", spec.headDim);
    }
    if (spec_.postNorms) {
        block.postNorm = norm(prefix + names_.secondNorm, spec_.hidden);
    }
    return block;
}

DenseWeights Assembler::assemble(const DenseSpec& spec, const std::string& prefix) {
    // In a model without post-norms, "post_attention_layernorm" names the norm before the feed-forward block.
    DenseWeights block{
        &spec, norm(prefix + (spec_.postNorms ? "pre_feedforward_layernorm" : names_.secondNorm), spec_.hidden)};
    if (spec_.postNorms) {
        block.postNorm = norm(prefix + "post_feedforward_layernorm", spec_.hidden);
    }
    const std::array gateAndUp{Part{&block.gate, spec.width}, Part{&block.up, spec.width}};
    addLinears(prefix, names_.gateAndUp, spec_.hidden, spec.bias, std::span(gateAndUp).first(spec.gated ? 2 : 1));
    addLinears(prefix + names_.down, spec.width, spec.bias, std::array{Part{&block.down, spec_.hidden}});
    return block;
}

void Assembler::addHead(Weights& weights) {
    weights.finalNorm = norm(names_.finalNorm, spec_.hidden);
    const bool tied = headIsEmbedding();
    weights.head.weight = tied && weights.embedding.rows > 0
                              ? weights.embedding
                              : matrix(tied ? names_.embedding : "lm_head", spec_.vocabulary, spec_.hidden);
    if (const auto update = tensors_.updateOf("lm_head", spec_.vocabulary, spec_.hidden)) {
        weights.head.adapter = adapter(*update, spec_.hidden, 0, {.rows = spec_.vocabulary});
    }
}

void Assembler::addLinears(const std::string& prefix, std::span<const char* const> modules, int columns, bool hasBias,
                           std::span<const Part> parts) {
    const std::size_t partsEach = parts.size() / modules.size();
    for (std::size_t index = 0; index < modules.size(); ++index) {
        addLinears(prefix + modules[index], columns, hasBias, parts.subspan(index * partsEach, partsEach));
    }
}

void Assembler::addLinears(const std::string& module, int columns, bool hasBias, std::span<const Part> parts) {
    int rows = 0;
    for (const Part& part : parts) {
        rows += part.rows;
    }
    const Tensor weight = tensors_.get(module + ".weight", {rows, columns});
    const std::vector<float> bias = hasBias ? floats(module + ".bias", rows) : std::vector<float>();
    const std::optional<LowRankUpdate> update = tensors_.updateOf(module, rows, columns);
    int firstRow = 0;
    for (const Part& part : parts) {
        *part.linear = {place(rowsOf(Piece::Role::Weight, weight, firstRow, part.rows, columns)),
                        hasBias ? placeFloats(std::span(bias).subspan(firstRow, part.rows)) : nullptr,
                        update ? adapter(*update, columns, firstRow, part) : Adapter{}};
        firstRow += part.rows;
    }
}

Adapter Assembler::adapter(const LowRankUpdate& update, int columns, int firstRow, const Part& part) {
    return {place(rowsOf(Piece::Role::Update, update.down, 0, update.rank, columns)), placeUp(update, firstRow, part),
            update.scale};
}

Matrix Assembler::placeUp(const LowRankUpdate& update, int firstRow, const Part& part) {
    Piece up = rowsOf(Piece::Role::Update, update.up, firstRow, part.rows, update.rank);
    up.scale = update.scale;
    highestAdapterRank_ = std::max(highestAdapterRank_, update.rank);
    std::vector<std::byte> reordered;
    if (part.interleavedHeadDim > 0) {
        reordered = interleaveRows(up, part.interleavedHeadDim);
        up.bytes = reordered;
    }
    return place(up);
}

// A fine-tune may keep the tying flag and yet bring a head of its own, which Transformers then uses too.
bool Assembler::headIsEmbedding() {
    if (!spec_.tiedEmbeddings || !tensors_.contains("lm_head.weight")) {
        return spec_.tiedEmbeddings;
    }
    const Shape shape{spec_.vocabulary, spec_.hidden};
    return std::ranges::equal(tensors_.get("lm_head.weight", shape).bytes,
                              tensors_.get(std::string(names_.embedding) + ".weight", shape).bytes);
}

Matrix Assembler::matrix(const std::string& module, int rows, int columns) {
    return place(rowsOf(Piece::Role::Weight, tensors_.get(module + ".weight", {rows, columns}), 0, rows, columns));
}

Norm Assembler::norm(const std::string& module, int size) {
    std::vector<float> scale = floats(module + ".weight", size);
    for (float& value : scale) {
        value += spec_.normOffset;
    }
    return {placeFloats(scale), spec_.normEpsilon,
            spec_.layerNorms ? placeFloats(floats(module + ".bias", size)) : nullptr};
}

std::vector<float> Assembler::floats(const std::string& name, int size) {
    const Tensor tensor = tensors_.get(name, {size});
    std::vector<float> values(size);
    widenRow(tensor.bytes.data(), tensor.type, 0, values);
    return values;
}

const float* Assembler::placeFloats(std::span<const float> values) {
    const Matrix shape{nullptr, WeightType::F32, 1, static_cast<std::int32_t>(values.size())};
    return values.empty() ? nullptr
                          : static_cast<const float*>(place_({Piece::Role::Vector, shape, std::as_bytes(values)}));
}

Matrix Assembler::place(const Piece& piece) {
    Matrix placed = piece.shape;
    placed.data = place_(piece);
    return placed;
}

}  // namespace kvscope
