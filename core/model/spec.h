// A model's architecture as plain data. A family is a set of values here, never a branch in the forward pass.
#pragma once

#include "arguments.h"

#include <string>
#include <variant>
#include <vector>

namespace kvscope {

inline constexpr int maxLayers = 1024;

struct RopeSpec {
    enum class Kind { None, Default, Linear, Llama3, Yarn, LongRope };

    Kind kind = Kind::Default;
    double theta = 10000;
    double factor = 1;
    double lowFrequencyFactor = 1;   // Llama 3 and YaRN: a pair that made fewer turns in the original context is
    double highFrequencyFactor = 4;  // stretched by `factor`, one that made more is kept, and those between are blended
    int originalContextTokens = 0;
    bool roundsBlend = true;           // YaRN: the blend starts and ends at whole pairs
    std::vector<double> divisors;      // they divide each pair's frequency, after all of the above; may be empty
    std::vector<double> longDivisors;  // LongRoPE: used instead for a sequence longer than the original context
    double attentionFactor = 1;        // YaRN and LongRoPE scale queries and keys by it
};

// What a layer caches for each token: pages of keys and values. Code that shows, sizes or checks a cache must use this,
// and never the kind of mixer.
struct LayerMemory {
    std::int64_t pageBytes() const { return layerPageBytes(kvHeads, headDim); }
    std::int64_t tokenBytes() const { return (pageBytes() - pageTagBytes) / pageTokens; }  // without the guards' tags

    int kvHeads = 0;
    int headDim = 0;
    int windowTokens = 0;  // 0 if it keeps every token
};

struct AttentionSpec {
    LayerMemory memory() const { return {kvHeads, headDim, windowTokens}; }

    int heads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int windowTokens = 0;  // 0 for full attention
    RopeSpec rope;
    float scale = 1;
    float softCap = 0;
    bool queryKeyNorms = false;
    bool inputBias = false;  // of queries, keys and values
    bool outputBias = false;
    bool interleavedRope = false;  // query and key rows are ordered as in Llama's GGUF files
};

struct DenseSpec {
    int width = 0;
    Activation activation = Activation::Silu;
    bool gated = true;  // it multiplies two projections
    bool bias = false;
};

// The mixer lets a token see the tokens before it. The feed-forward block then works on each token alone.
struct LayerSpec {
    LayerMemory memory() const {
        return std::visit([](const auto& kind) { return kind.memory(); }, mixer);
    }

    std::variant<AttentionSpec> mixer;
    std::variant<DenseSpec> feedForward;
};

// How a family's tensors are named and grouped.
enum class TensorLayout { Llama, Phi3, Gpt2 };

struct ModelSpec {
    std::string family;
    int vocabulary = 0;  // rows of the embedding table, and logits
    int hidden = 0;
    int maxContextTokens = 0;
    std::vector<LayerSpec> layers;

    float normEpsilon = 0;
    float normOffset = 0;  // added to every stored norm weight
    float embeddingScale = 1;
    bool postNorms = false;  // each block's result is normalised before it joins the residual stream
    bool tiedEmbeddings = false;
    bool layerNorms = false;  // norms subtract the mean and have a bias; otherwise they are RMS norms
    bool learnedPositions = false;
    float logitSoftCap = 0;
    TensorLayout layout = TensorLayout::Llama;
};

// The layers [first, end). The embedding goes with layer 0, and the head with the model's last layer.
struct LayerRange {
    int first = 0;
    int end = 0;
};

inline LayerRange allLayersOf(const ModelSpec& spec) {
    return {0, static_cast<int>(spec.layers.size())};
}

enum class RopeRange { Original, Long };

// [headDim / 2] radians per position; empty where the model has no such rotation.
std::vector<float> inverseFrequencies(const RopeSpec& rope, int headDim, RopeRange range = RopeRange::Original);

// A sequence longer than this uses LongRoPE's long frequencies, at all of its positions.
int longestShortRopeSequence(const ModelSpec& spec);

}  // namespace kvscope
