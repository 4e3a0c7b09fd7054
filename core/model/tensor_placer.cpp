#include "model/tensor_placer.h"

#include "cpu/rows.h"
#include "error.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace kvscope {
namespace {

Piece rowsOf(Piece::Role role, const Tensor& tensor, int firstRow, int rows, int columns) {
    const std::size_t rowBytes = weightBytes(tensor.type, columns);
    // The doctor substitutes an empty tensor for a bad one, so that it can continue. An outline has no bytes.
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

std::vector<float> widened(const Tensor& tensor, std::int64_t elements) {
    std::vector<float> values(elements);
    if (!tensor.bytes.empty()) {
        widenRow(tensor.bytes.data(), tensor.type, 0, values);
    }
    for (int row = 0; row < std::ssize(tensor.rowScales); ++row) {
        scaleRow(rowOf(values.data(), row, static_cast<int>(elements / std::ssize(tensor.rowScales))),
                 tensor.rowScales[row]);
    }
    return values;
}

// Returns the scales of some of a tensor's rows, times `factor`, or nothing if they are all 1.
std::vector<float> rowScalesOf(const Tensor& tensor, int firstRow, int rows, float factor = 1) {
    const std::span<const float> own = tensor.rowScales;
    std::vector<float> scales(own.empty() && factor == 1 ? 0 : rows, factor);
    for (int row = 0; row < rows && !own.empty(); ++row) {
        scales[row] *= own[own.size() == 1 ? 0 : firstRow + row];
    }
    return scales;
}

}  // namespace

std::vector<float> transposed(std::span<const float> values, int rows) {
    const std::size_t columns = values.size() / rows;
    std::vector<float> result(values.size());
    for (std::size_t index = 0; index < values.size(); ++index) {
        result[index % columns * rows + index / columns] = values[index];
    }
    return result;
}

Linear TensorPlacer::linear(const std::string& module, int rows, int columns, bool hasBias, float scale) {
    Linear result;
    addModule(module, columns, hasBias, std::array{LinearPart{.linear = &result, .rows = rows, .scale = scale}});
    return result;
}

void TensorPlacer::addLinears(const std::string& prefix, std::span<const char* const> modules, int columns,
                              bool hasBias, std::span<const LinearPart> parts) {
    const std::size_t partsEach = parts.size() / modules.size();
    for (std::size_t index = 0; index < modules.size(); ++index) {
        addModule(prefix + modules[index], columns, hasBias, parts.subspan(index * partsEach, partsEach));
    }
}

void TensorPlacer::addModule(const std::string& module, int columns, bool hasBias, std::span<const LinearPart> parts) {
    int rows = 0;
    for (const LinearPart& part : parts) {
        rows += part.rows;
    }
    const Tensor weight = tensors_.get(module + ".weight", {rows, columns});
    std::vector<float> bias = hasBias ? floats(module + ".bias", {rows}) : std::vector<float>();
    const std::optional<LowRankUpdate> update = tensors_.updateOf(module, rows, columns);
    int firstRow = 0;
    for (const LinearPart& part : parts) {
        const std::span<float> ownBias = hasBias ? std::span(bias).subspan(firstRow, part.rows) : std::span<float>();
        scaleRow(ownBias, part.scale);
        *part.linear = {.weight = placePiece(rowsOf(Piece::Role::Weight, weight, firstRow, part.rows, columns)),
                        .bias = place(ownBias),
                        .adapter = update ? adapter(*update, columns, firstRow, part) : Adapter{},
                        .rowScales = place(rowScalesOf(weight, firstRow, part.rows, part.scale))};
        firstRow += part.rows;
    }
}

ExpertLinears TensorPlacer::expertLinears(const std::string& experts, int count, const char* projection, int rows,
                                          int columns, bool hasBias) {
    std::vector<std::span<const std::byte>> matrices;
    std::vector<float> bias;
    std::vector<float> rowScales;
    Tensor first;
    for (int expert = 0; expert < count; ++expert) {
        const std::string module = fmt::format("{}.{}.{}", experts, expert, projection);
        const Tensor weight = tensors_.get(module + ".weight", {rows, columns});
        first = expert == 0 ? weight : first;
        const bool isAlike = weight.type == first.type && weight.rowScales.empty() == first.rowScales.empty();
        if (!isAlike && !weight.bytes.empty() && !first.bytes.empty()) {
            throw Error("{} is stored as {}, and in another way than the layer's first expert, which is {}. Get a "
                        "conversion whose experts are all stored alike.",
                        module, factsOf(weight.type).name, factsOf(first.type).name);
        }
        matrices.push_back(weight.bytes);
        std::ranges::copy(rowScalesOf(weight, 0, rows), std::back_inserter(rowScales));
        if (hasBias) {
            std::ranges::copy(floats(module + ".bias", {rows}), std::back_inserter(bias));
        }
    }
    const Piece piece{.role = Piece::Role::Experts,
                      .shape = {nullptr, first.type, rows, columns},
                      .bytes = first.bytes,
                      .experts = matrices,
                      .isRouted = true};
    return {.shape = piece.shape,
            .matrices = static_cast<const void* const*>(place_(piece)),
            .bias = place(bias, true),
            .rowScales = place(rowScales, true)};
}

Matrix TensorPlacer::matrix(Piece::Role role, const std::string& module, int rows, int storedRows, int columns,
                            const float** rowScales) {
    const Tensor tensor = tensors_.get(module + ".weight", {storedRows, columns});
    if (rowScales != nullptr) {
        *rowScales = place(rowScalesOf(tensor, 0, rows));
    } else if (!tensor.rowScales.empty()) {
        throw Error("{} is an embedding table in {} with separate scales, which KVScope cannot look up. Get a "
                    "conversion that keeps the table in another type.",
                    module, factsOf(tensor.type).name);
    }
    return placePiece(rowsOf(role, tensor, 0, rows, columns));
}

Adapter TensorPlacer::tableAdapter(const std::string& module, int tokens, int width) {
    const auto update = tensors_.updateOf(module, width, tokens);
    if (!update) {
        return {};
    }
    const auto byToken = transposed(widened(update->down, std::int64_t{update->rank} * tokens), update->rank);
    const Tensor down{WeightType::F32, std::as_bytes(std::span(byToken))};
    return {placePiece(rowsOf(Piece::Role::Update, down, 0, tokens, update->rank)),
            placeUp(*update, 0, {.rows = width}), update->scale};
}

Adapter TensorPlacer::matrixAdapter(const std::string& module, int rows, int columns) {
    const auto update = tensors_.updateOf(module, rows, columns);
    return update ? adapter(*update, columns, 0, {.rows = rows}) : Adapter{};
}

Adapter TensorPlacer::adapter(const LowRankUpdate& update, int columns, int firstRow, const LinearPart& part) {
    return {placePiece(rowsOf(Piece::Role::Update, update.down, 0, update.rank, columns)),
            placeUp(update, firstRow, part), update.scale * part.scale};
}

Matrix TensorPlacer::placeUp(const LowRankUpdate& update, int firstRow, const LinearPart& part) {
    Piece up = rowsOf(Piece::Role::Update, update.up, firstRow, part.rows, update.rank);
    up.scale = update.scale;
    highestAdapterRank_ = std::max(highestAdapterRank_, update.rank);
    std::vector<std::byte> reordered;
    if (part.interleavedHeadDim > 0) {
        reordered = interleaveRows(up, part.interleavedHeadDim);
        up.bytes = reordered;
    }
    return placePiece(up);
}

std::vector<float> TensorPlacer::floats(const std::string& name, const Shape& shape) {
    const Tensor tensor = tensors_.get(name, shape);
    return widened(tensor, std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
}

const float* TensorPlacer::place(std::span<const float> values, bool isRouted) {
    const Piece piece{.role = Piece::Role::Vector,
                      .shape = {nullptr, WeightType::F32, 1, static_cast<std::int32_t>(values.size())},
                      .bytes = std::as_bytes(values),
                      .isRouted = isRouted};
    return values.empty() ? nullptr : static_cast<const float*>(place_(piece));
}

Matrix TensorPlacer::placePiece(const Piece& piece) {
    Matrix placed = piece.shape;
    placed.data = place_(piece);
    return placed;
}

}  // namespace kvscope
