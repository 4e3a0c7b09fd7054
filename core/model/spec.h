// A model's architecture as plain data. A family is a set of values here, never a branch in the forward pass.
#pragma once

#include "model/layer_spec.h"
#include "model/module_names.h"

#include <string>

namespace kvscope {

inline constexpr int maxLayers = 1024;

// How a family's tensors are stored, beyond their names.
enum class TensorLayout { Llama, Phi3, Gpt2 };

// The stored layers [first, end) run `passes` times, each time with caches of their own. ModelSpec::layers lists every
// run. Each pass starts from the loop's input, and mixes in the pass before it through gates.
struct LoopSpec {
    int length() const { return end - first; }

    // These take an index into ModelSpec::layers. Outside the loop, the pass is 0.
    int passOf(int layer) const;
    int firstRunOf(int layer) const { return layer - passOf(layer) * length(); }
    int storedLayerOf(int layer) const;

    int first = 0;
    int end = 0;
    int passes = 1;
    int gateRank = 0;
};

struct ModelSpec {
    std::string family;
    int vocabulary = 0;  // rows of the embedding table, and logits
    int hidden = 0;
    int maxContextTokens = 0;
    std::vector<LayerSpec> layers;

    float normEpsilon = 0;
    float normOffset = 0;  // added to every stored norm weight, except those of recurrent layers' results
    float embeddingScale = 1;
    bool postNorms = false;  // each block's result is normalised before it joins the residual stream
    bool tiedEmbeddings = false;
    bool layerNorms = false;  // norms subtract the mean and have a bias; otherwise they are RMS norms
    bool learnedPositions = false;
    float logitSoftCap = 0;
    TensorLayout layout = TensorLayout::Llama;
    ModuleNames names;

    float residualScale = 1;  // of attention's and dense blocks' results
    float logitScale = 1;
    int paddingRows = 0;  // the stored embedding table has this many rows past the vocabulary
    bool embeddingNorm = false;

    // Gemma 4: each layer gates an embedding of this width, which is its own, into the residual stream.
    int layerInputWidth = 0;
    Activation layerInputActivation = Activation::GeluTanh;
    bool layerScales = false;  // a stored number multiplies each layer's whole output

    // Inkling: the residual stream starts afresh every so many layers, and layers read a blend of the finished blocks.
    int blockLayers = 0;
    LoopSpec loop;
};

// The layers [first, end). The embedding goes with layer 0, and the head with the model's last layer.
struct LayerRange {
    // A loop's later passes use the experts of its first, wherever those are.
    bool keepsExpertsOnHost(const ModelSpec& spec, int layer) const {
        return spec.loop.firstRunOf(layer) < hostExpertsEnd;
    }

    int first = 0;
    int end = 0;
    int hostExpertsEnd = 0;  // the routed experts of the layers below this one stay in RAM, and run on the CPU
};

inline LayerRange allLayersOf(const ModelSpec& spec) {
    return {0, static_cast<int>(spec.layers.size())};
}

// Whether another device may take over at `layer`. A layer stays with the one whose cache or weights it shares.
bool canSplitBefore(const ModelSpec& spec, int layer);

// How many experts a token is routed to in each layer that has any, or 0.
int routesPerTokenOf(const ModelSpec& spec);

enum class RopeRange { Original, Long };

// The radians per position of each pair in a head's rotated part; empty where the model has no such rotation.
std::vector<float> inverseFrequencies(const RopeSpec& rope, int headDim, RopeRange range = RopeRange::Original);

// A sequence longer than this uses LongRoPE's long frequencies, at all of its positions.
int longestShortRopeSequence(const ModelSpec& spec);

}  // namespace kvscope
