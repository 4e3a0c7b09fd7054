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

bool isStoredMatrix(const Piece& piece) {
    return piece.role != Piece::Role::Update && piece.role != Piece::Role::Vector;
}

std::uint64_t matrixBytesOf(const Matrix& matrix) {
    return weightBytes(matrix.type, std::int64_t{matrix.rows} * matrix.columns);
}

std::uint64_t alignedForMatrix(std::uint64_t bytes) {
    return (bytes + 255) / 256 * 256;
}

// Experts share one allocation, since a GPU rounds each one up. It starts with the list of their addresses.
std::uint64_t placedBytesOf(const Piece& piece) {
    const std::size_t experts = piece.experts.size();
    const std::uint64_t bytes = matrixBytesOf(piece.shape);
    return experts == 0 ? bytes : alignedForMatrix(experts * sizeof(void*)) + experts * alignedForMatrix(bytes);
}

void addToFingerprint(const Piece& piece, std::uint64_t& fingerprint) {
    const auto add = [&fingerprint](std::span<const std::byte> bytes) {
        for (const std::byte byte : bytes) {
            fingerprint = scramble(fingerprint ^ std::to_integer<std::uint64_t>(byte));
        }
    };
    if (isStoredMatrix(piece)) {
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

using BytesCallback = std::function<void(std::uint64_t)>;

// Copies `bytes` to `placed`, or only brings them into memory if that is where they lie already.
void fillMatrix(Device& device, const Matrix& placed, std::span<const std::byte> bytes, const BytesCallback& onBytes) {
    constexpr std::int64_t batchBytes = 32 << 20;
    const std::int64_t rowBytes = weightBytes(placed.type, placed.columns);
    const auto batchRows = static_cast<int>(std::max<std::int64_t>(batchBytes / rowBytes, 1));
    for (int row = 0; row < placed.rows; row += batchRows) {
        const auto rows = bytes.subspan(row * rowBytes, std::min(batchRows, placed.rows - row) * rowBytes);
        if (placed.data == bytes.data()) {
            bringIntoMemory(rows);
        } else {
            device.uploadRows(placed, row, rows);
        }
        onBytes(rows.size());
    }
}

const void* placeOn(Device& device, const Piece& piece, std::vector<Buffer>& buffers, const BytesCallback& onBytes) {
    const bool inPlace = device.description().sharesHostMemory && isStoredMatrix(piece);
    Matrix placed = piece.shape;
    if (inPlace && piece.role == Piece::Role::Table) {
        onBytes(piece.bytes.size());
        return piece.bytes.data();
    }
    if (piece.role != Piece::Role::Experts) {
        placed.data = inPlace ? piece.bytes.data() : buffers.emplace_back(device.allocate(piece.bytes.size())).get();
        fillMatrix(device, placed, piece.bytes, onBytes);
        return placed.data;
    }
    const std::uint64_t listBytes = alignedForMatrix(piece.experts.size() * sizeof(void*));
    std::byte* list = buffers.emplace_back(device.allocate(inPlace ? listBytes : placedBytesOf(piece))).get();
    std::vector<const void*> addresses;
    for (const std::span<const std::byte> bytes : piece.experts) {
        placed.data = inPlace ? bytes.data() : list + listBytes + addresses.size() * alignedForMatrix(bytes.size());
        fillMatrix(device, placed, bytes, onBytes);
        addresses.push_back(placed.data);
    }
    device.upload(list, std::as_bytes(std::span(addresses)));
    onBytes(placedBytesOf(piece) - piece.experts.size() * piece.bytes.size());
    return list;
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
        if (layer >= layers.hostExpertsEnd) {
            pieces.insert(pieces.end(), expertPieces[layer].begin(), expertPieces[layer].end());
        }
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
    std::vector<std::uint64_t> newExpertPieces;
    int matrices = 0;
    Assembler assembler(spec, tensors, [&](const Piece& piece) {
        const std::uint64_t bytes = placedBytesOf(piece);
        (piece.isRouted ? newExpertPieces : newPieces).push_back(bytes);
        facts.layerInputTableBytes += piece.role == Piece::Role::Table ? bytes : 0;
        addToFingerprint(piece, facts.fingerprint);
        if (isStoredMatrix(piece)) {
            bytesByType[piece.shape.type] += bytes;
            ++matrices;
        }
        return piece.bytes.data();
    });
    Weights weights;
    assembler.addEmbedding(weights);
    facts.embeddingPieces = std::exchange(newPieces, {});
    facts.bytesPerToken = matrixBytesOf(weights.layerInputProjection.weight);
    for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
        assembler.addLayer(layer, weights);
        facts.layerPieces.push_back(std::exchange(newPieces, {}));
        facts.expertPieces.push_back(std::exchange(newExpertPieces, {}));
        const int firstRun = spec.loop.firstRunOf(layer);
        facts.bytesPerToken += sumOfPieces(facts.layerPieces[firstRun]);
        if (const ExpertsSpec* experts = spec.layers[layer].experts()) {
            facts.bytesPerToken +=
                sumOfPieces(facts.expertPieces[firstRun]) / experts->routing.experts * experts->routing.chosen;
        }
    }
    const int matricesBeforeHead = matrices;
    assembler.addHead(weights);
    facts.headPieces = newPieces;
    tensors.requireNoneLeftOver();

    if (matrices == matricesBeforeHead) {
        facts.tiedBytes = matrixBytesOf(weights.embedding);
    }
    facts.totalBytes = facts.bytesOf(allLayersOf(spec));
    facts.bytesPerToken += sumOfPieces(facts.headPieces) + facts.tiedBytes;
    for (const auto& [type, bytes] : bytesByType) {
        facts.types.push_back(type);
    }
    std::ranges::stable_sort(facts.types, std::greater(), [&](WeightType type) { return bytesByType[type]; });
    facts.adapterRank = assembler.highestAdapterRank();
    return facts;
}

Weights placeWeights(const ModelSpec& spec, TensorSource& tensors, LayerRange layers, Device& device, Device* host,
                     const std::function<void(std::uint64_t)>& onBytes) {
    Weights weights;
    bool expertsAreOnHost = false;
    Assembler assembler(spec, tensors, [&](const Piece& piece) {
        return placeOn(piece.isRouted && expertsAreOnHost ? *host : device, piece, weights.buffers, onBytes);
    });
    if (layers.first == 0) {
        assembler.addEmbedding(weights);
    }
    for (int layer = layers.first; layer < layers.end; ++layer) {
        expertsAreOnHost = layers.keepsExpertsOnHost(spec, layer);
        assembler.addLayer(layer, weights);
    }
    if (layers.end == std::ssize(spec.layers)) {
        assembler.addHead(weights);
    }
    tensors.requireIntact();
    return weights;
}

}  // namespace kvscope
