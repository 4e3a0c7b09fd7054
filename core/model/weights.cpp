#include "model/weights.h"

#include "model/assembler.h"
#include "sampling_math.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

namespace kvscope {
namespace {

void addToFingerprint(const Piece& piece, std::uint64_t& fingerprint) {
    const auto add = [&fingerprint](std::span<const std::byte> bytes) {
        for (const std::byte byte : bytes) {
            fingerprint = scramble(fingerprint ^ std::to_integer<std::uint64_t>(byte));
        }
    };
    if (piece.role == Piece::Role::Weight) {
        const std::size_t sampled = std::min<std::size_t>(piece.bytes.size(), 64);
        fingerprint = scramble(fingerprint ^ piece.bytes.size());
        add(piece.bytes.first(sampled));
        add(piece.bytes.last(sampled));
    } else if (piece.role == Piece::Role::Update) {
        fingerprint = scramble(fingerprint ^ std::bit_cast<std::uint32_t>(piece.scale));
        add(piece.bytes);
    }
}

// Reads the mapped pages from the disk now, behind a progress bar, rather than during the first answer.
void bringIntoMemory(std::span<const std::byte> bytes) {
    constexpr std::size_t smallestPageBytes = 4096;
    for (std::size_t offset = 0; offset < bytes.size(); offset += smallestPageBytes) {
        [[maybe_unused]] const volatile std::byte touched = bytes[offset];
    }
}

std::uint64_t sumOfPieces(std::span<const std::uint64_t> pieces) {
    return std::accumulate(pieces.begin(), pieces.end(), std::uint64_t{0});
}

}  // namespace

std::vector<std::uint64_t> WeightFacts::piecesOf(LayerRange layers) const {
    const bool embeds = layers.first == 0;
    std::vector<std::uint64_t> pieces = embeds ? embeddingPieces : std::vector<std::uint64_t>();
    for (int layer = layers.first; layer < layers.end; ++layer) {
        pieces.insert(pieces.end(), layerPieces[layer].begin(), layerPieces[layer].end());
    }
    if (layers.end == std::ssize(layerPieces)) {
        pieces.insert(pieces.end(), headPieces.begin(), headPieces.end());
        if (!embeds && tiedBytes > 0) {
            pieces.push_back(tiedBytes);
        }
    }
    return pieces;
}

std::uint64_t WeightFacts::bytesOf(LayerRange layers) const {
    return sumOfPieces(piecesOf(layers));
}

WeightFacts checkWeights(const ModelSpec& spec, TensorSource& tensors) {
    WeightFacts facts;
    std::map<WeightType, std::uint64_t> bytesByType;
    std::vector<std::uint64_t> newPieces;
    Assembler assembler(spec, tensors, [&](const Piece& piece) {
        newPieces.push_back(piece.bytes.size());
        addToFingerprint(piece, facts.fingerprint);
        if (piece.role == Piece::Role::Weight) {
            bytesByType[piece.shape.type] += piece.bytes.size();
        }
        return piece.bytes.data();
    });
    Weights weights;
    assembler.addEmbedding(weights);
    facts.embeddingPieces = std::exchange(newPieces, {});
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        assembler.addLayer(layer, weights);
        facts.layerPieces.push_back(std::exchange(newPieces, {}));
    }
    assembler.addHead(weights);
    facts.headPieces = newPieces;
    tensors.requireNoneLeftOver();

    if (const Matrix& table = weights.embedding; weights.head.weight.data == table.data) {
        facts.tiedBytes = weightBytes(table.type, std::int64_t{table.rows} * table.columns);
    }
    facts.totalBytes = facts.bytesOf(allLayersOf(spec));
    facts.bytesPerToken = facts.totalBytes - sumOfPieces(facts.embeddingPieces) + facts.tiedBytes;
    for (const auto& [type, bytes] : bytesByType) {
        facts.types.push_back(type);
    }
    std::ranges::stable_sort(facts.types, std::greater(), [&](WeightType type) { return bytesByType[type]; });
    facts.adapterRank = assembler.highestAdapterRank();
    return facts;
}

Weights placeWeights(const ModelSpec& spec, TensorSource& tensors, LayerRange layers, Device& device,
                     const std::function<void(std::uint64_t)>& onBytes) {
    constexpr std::int64_t batchBytes = 32 << 20;
    Weights weights;
    Assembler assembler(spec, tensors, [&](const Piece& piece) {
        const bool inPlace = device.description().sharesHostMemory && piece.role == Piece::Role::Weight;
        Matrix placed = piece.shape;
        placed.data =
            inPlace ? piece.bytes.data() : weights.buffers.emplace_back(device.allocate(piece.bytes.size())).get();
        const std::int64_t rowBytes = weightBytes(placed.type, placed.columns);
        const auto batchRows = static_cast<int>(std::max<std::int64_t>(batchBytes / rowBytes, 1));
        for (int row = 0; row < placed.rows; row += batchRows) {
            const auto rows = piece.bytes.subspan(row * rowBytes, std::min(batchRows, placed.rows - row) * rowBytes);
            if (inPlace) {
                bringIntoMemory(rows);
            } else {
                device.uploadRows(placed, row, rows);
            }
            onBytes(rows.size());
        }
        return placed.data;
    });
    if (layers.first == 0) {
        assembler.addEmbedding(weights);
    }
    for (int layer = layers.first; layer < layers.end; ++layer) {
        assembler.addLayer(layer, weights);
    }
    if (layers.end == std::ssize(spec.layers)) {
        assembler.addHead(weights);
    }
    tensors.requireIntact();
    return weights;
}

}  // namespace kvscope
