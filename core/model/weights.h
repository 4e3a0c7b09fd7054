// A model's weights, in the form and at the addresses in which a device reads them.
#pragma once

#include "device.h"
#include "model/layer_weights.h"
#include "model/spec.h"
#include "model/tensor_source.h"

namespace kvscope {

// The weights of a range of layers.
struct Weights {
    Matrix embedding;
    Adapter embeddingAdapter;
    Matrix positions;
    Norm embeddingNorm;
    Matrix layerInputTable;  // [vocabulary, layers * layerInputWidth]
    Linear layerInputProjection;
    Norm layerInputNorm;
    std::vector<LayerWeights> layers;
    Norm finalNorm;
    Linear head;
    std::vector<Buffer> buffers;  // what was copied; a device that shares the host's memory reads matrices in place
};

struct WeightFacts {
    // piecesOf returns the size of each allocation on a device that runs these layers, and bytesOf returns their sum.
    std::vector<std::uint64_t> piecesOf(LayerRange layers) const;
    std::uint64_t bytesOf(LayerRange layers) const;

    std::uint64_t totalBytes = 0;
    std::uint64_t bytesPerToken = 0;  // read for each decoded token: not whole tables, and only the routed experts
    std::vector<std::uint64_t> embeddingPieces;
    std::uint64_t layerInputTableBytes = 0;  // the piece among them that holds Gemma 4's per-layer embeddings
    std::vector<std::vector<std::uint64_t>> layerPieces;
    std::vector<std::vector<std::uint64_t>> expertPieces;  // for each layer, those of its routed experts
    std::vector<std::uint64_t> headPieces;
    std::uint64_t tiedBytes = 0;    // the table that the head shares, unless the two are on different devices
    std::vector<WeightType> types;  // the types of the matrices, the one with the most bytes first
    int adapterRank = 0;            // the highest rank in the adapter

    // A hash of each matrix's size, start and end, and of a whole adapter. It tells models apart, but misses damage.
    std::uint64_t fingerprint = 0;
};

// Checks every tensor against the spec without touching a device. Throws an Error that names the first bad one.
// The sizes follow from the types and shapes, so the tensors need have no bytes.
WeightFacts checkWeights(const ModelSpec& spec, TensorSource& tensors);

// The result must not outlive `spec`, `tensors` or `device`. Throws DeviceFailure.
// `onBytes` is told of each piece that has arrived. `host` is the CPU, which takes the experts that stay in RAM.
Weights placeWeights(const ModelSpec& spec, TensorSource& tensors, LayerRange layers, Device& device, Device* host,
                     const std::function<void(std::uint64_t)>& onBytes);

}  // namespace kvscope
